# Counting the rows and clusters of categories' levels, for the errors of terms beside absorbed categories.

cdef struct LevelCountJob:
    const Storage* storage
    const uint8_t* kept
    Py_ssize_t* counts


cdef void count_levels(const void* job_, Py_ssize_t part, int thread) noexcept nogil:
    cdef LevelCountJob job = (<const LevelCountJob*>job_)[0]
    cdef Column column = job.storage.categories[part]
    cdef Py_ssize_t r, level
    for r in range(job.storage.cells.rows):
        level = level_at(&column, r)
        if level < column.levels:
            job.counts[column.first + level] += job.kept[r] != 0


def drop_singletons(CodedRows rows not None, uint8_t[::1] kept not None, Py_ssize_t[::1] counts not None, int threads):
    """Unmark each `kept` row that is alone in a level, until none is. Returns how many there were.

    `counts` starts at 0, and ends with the rows that are left in each level.
    """
    cdef const Storage* storage = &rows.storage
    cdef const Column* column
    cdef Py_ssize_t r, j, level, dropped = 0, alone = 0
    cdef bint is_alone
    check_length("kept", kept.shape[0], max(storage.cells.rows, 1))
    check_length("counts", counts.shape[0], max(storage.width, 1))
    cdef LevelCountJob job = LevelCountJob(storage, &kept[0], &counts[0])
    with nogil:
        in_parallel(count_levels, &job, storage.category_count, threads)
        for j in range(storage.width):
            alone += counts[j] == 1
    while alone:
        PyErr_CheckSignals()
        with nogil:
            for r in range(storage.cells.rows):
                is_alone = False
                for j in range(storage.category_count if kept[r] else 0):
                    column = storage.categories + j
                    level = level_at(column, r)
                    is_alone = is_alone or (level < column.levels and counts[column.first + level] == 1)
                if not is_alone:
                    continue
                kept[r] = False
                dropped += 1
                for j in range(storage.category_count):
                    column = storage.categories + j
                    level = level_at(column, r)
                    if level < column.levels:
                        level += column.first
                        counts[level] -= 1
                        alone += (counts[level] == 1) - (counts[level] == 0)
    return dropped


def nested_categories(CodedRows rows not None, const int32_t[::1] clusters not None, const uint8_t[::1] kept not None):
    """For each category, return whether each level's `kept` rows are all in one cluster."""
    cdef const Storage* storage = &rows.storage
    cdef Column column
    cdef Buffer buffer
    cdef int32_t* found  # each level's cluster, plus 1
    cdef Py_ssize_t r, j, level
    cdef bint is_nested
    check_length("clusters", clusters.shape[0], storage.cells.rows)
    check_length("kept", kept.shape[0], storage.cells.rows)
    out = []
    for j in range(storage.category_count):
        column, is_nested = storage.categories[j], True
        buffer = Buffer(column.levels * sizeof(int32_t))
        found = <int32_t*>buffer.data
        with nogil:
            for r in range(storage.cells.rows):
                level = level_at(&column, r)
                if kept[r] and level < column.levels and found[level] != clusters[r] + 1:
                    if found[level]:
                        is_nested = False
                        break
                    found[level] = clusters[r] + 1
        out.append(is_nested)
    return out
