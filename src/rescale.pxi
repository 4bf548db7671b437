# The scalers' kernels, in float64: the transform out = (x - before) / divisor * factor + after, and the moments of
# columns with missing values. Both pass over NaN.

cdef struct RescaleJob:
    Matrix cells, out
    const double* terms  # four lines: before, divisor, factor, after
    double lowest, highest


cdef inline unrolled rescale_run(
    const RescaleJob* job, const char* run, Py_ssize_t step, Py_ssize_t length, const double* terms,
    const Py_ssize_t term_step, real* out, Py_ssize_t* faults,
) noexcept nogil:
    cdef Py_ssize_t i, t, found = 0, columns = job.cells.columns
    cdef double x, lowest = job.lowest, highest = job.highest
    for i in range(length):
        x, t = (<const real*>(run + i * step))[0], i * term_step
        found += fabs(x) > DBL_MAX
        x = (x - terms[t]) / terms[columns + t] * terms[2 * columns + t] + terms[3 * columns + t]
        out[i] = <real>min(max(x, lowest), highest)
    faults[0] += found


cdef void rescale_chunk(
    const void* job_, Py_ssize_t start, Py_ssize_t stop, char* scratch, double* sums
) noexcept nogil:
    cdef const RescaleJob* job = <const RescaleJob*>job_
    cdef Matrix cells = job.cells
    cdef Py_ssize_t i, faults = 0, size = sizeof(real)
    cdef const char* run
    cdef real* out
    if stored_by_column(&job.out):
        for i in range(cells.columns):
            run = cells.data + start * cells.row_stride + i * cells.column_stride
            out = <real*>(job.out.data + i * job.out.column_stride) + start
            rescale_run(job, run, size, stop - start, job.terms + i, 0, out, &faults)
    else:
        for i in range(start, stop):
            run, out = cells.data + i * cells.row_stride, <real*>(job.out.data + i * job.out.row_stride)
            if cells.column_stride == size:
                rescale_run(job, run, size, cells.columns, job.terms, 1, out, &faults)
            else:
                rescale_run(job, run, cells.column_stride, cells.columns, job.terms, 1, out, &faults)
    sums[0] = faults


def rescale(
    const real[:, :] X not None, const double[:, ::1] terms not None, double lowest, double highest,
    int threads, real[:, :] out not None,
):
    """Write the result, clipped, to `out`: C-ordered, or Fortran-ordered if X is. Return whether X has no inf."""
    cdef RescaleJob job
    cdef Py_ssize_t size = sizeof(real)
    check_length("out", out.shape[0], X.shape[0])
    check_length("A row of out", out.shape[1], X.shape[1])
    check_parameters("terms", terms, 4, X.shape[1] - 1)
    if X.shape[0] == 0 or X.shape[1] == 0:
        return True
    if not (out.is_c_contig() or (out.is_f_contig() and X.strides[0] == size)):
        raise ValueError("out must be C-contiguous, or Fortran-contiguous like X.")
    job.cells = Matrix(<const char*>&X[0, 0], X.shape[0], X.shape[1], X.strides[0], X.strides[1], size == 8)
    job.out = Matrix(<const char*>&out[0, 0], X.shape[0], X.shape[1], out.strides[0], out.strides[1], size == 8)
    job.terms, job.lowest, job.highest = &terms[0, 0], lowest, highest
    cdef Crew crew = Crew.hire(Workload(X.shape[0], 16, 16, 4.0 * X.shape[1]), 0, 1, threads)
    with nogil:
        crew.run(rescale_chunk, &job, 0, X.shape[0])
    return crew.total[0] == 0


cdef enum:
    PRESENT_TILE_ROWS = 64  # read column by column, which stays in the cache in either order of storage

cdef struct PresentTally:  # of one column: sums about its first value, which lose no digits to a large mean
    double weight, origin, first, second, lowest, highest
    double stored_weight  # with the NaNs'
    Py_ssize_t stored_count


cdef inline void tally_present(PresentTally* column, double x, double weight) noexcept nogil:
    column.stored_weight += weight
    column.stored_count += weight > 0
    if weight > 0 and not isnan(x):
        if column.weight == 0:
            column.origin = column.lowest = column.highest = x
        column.weight += weight
        column.first += weight * (x - column.origin)
        column.second += weight * (x - column.origin) * (x - column.origin)
        column.lowest, column.highest = min(column.lowest, x), max(column.highest, x)
    elif fabs(x) > DBL_MAX:  # an inf shows even in a row of weight 0
        column.second = NAN


cdef void tally_stored(const Selection* rows, PresentTally* tallies) noexcept nogil:
    cdef const Table* table = rows.table
    cdef const Matrix* cells = &table.cells
    cdef Py_ssize_t r, c, i, start = 0, stop
    cdef double x
    cdef PresentTally column
    if table.sparse:
        for r in range(cells.rows):
            start = index_at(table.starts, r, table.long_indices)
            stop = index_at(table.starts, r + 1, table.long_indices)
            for i in range(start, stop):
                x = number_at(cells.data + i * item_size(cells), cells.is_double)
                tally_present(tallies + index_at(table.indices, i, table.long_indices), x, weight_at(rows, r))
        return
    while start < cells.rows:
        stop = min(start + PRESENT_TILE_ROWS, cells.rows)
        for c in range(cells.columns):
            column = tallies[c]
            for r in range(start, stop):
                x = number_at(cells.data + r * cells.row_stride + c * cells.column_stride, cells.is_double)
                tally_present(&column, x, weight_at(rows, r))
            tallies[c] = column
        start = stop


def present_moments(Rows rows not None, const double[::1] weights, double[:, ::1] out not None):
    """Write the lines weight, mean, squared deviations, minimum and maximum of the values that are not NaN.

    A column that has none gets zeros.
    """
    cdef Selection every
    cdef Py_ssize_t r, c, count = 0, columns = rows.table.cells.columns
    cdef double total = 0, distance
    cdef PresentTally* column
    if not rows.canonical:
        raise ValueError("Moments need sparse rows with no duplicates.")
    check_parameters("out", out, 5, columns - 1)
    _kept_alive = rows.select(&every, None, weights)
    cdef Buffer tallies = Buffer(columns * sizeof(PresentTally))
    with nogil:
        tally_stored(&every, <PresentTally*>tallies.data)
        for r in range(every.length):
            total += weight_at(&every, r)
            count += weight_at(&every, r) > 0
        for c in range(columns):
            column = <PresentTally*>tallies.data + c
            if column.stored_count < count:  # the implicit zeros
                tally_present(column, 0, total - column.stored_weight)
            distance = column.first / column.weight if column.weight else 0
            out[0, c], out[1, c] = column.weight, column.origin + distance
            out[2, c] = max(column.second - distance * column.first, 0.0)
            out[3, c], out[4, c] = column.lowest, column.highest
