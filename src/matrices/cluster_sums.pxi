# Each cluster's gradient, for clustered standard errors:
#
#     for row in rows:
#         sums[output, cluster[row]] += factors[output, row] * X[row]

cdef enum:
    CLUSTER_TILE_ROWS = 64


cdef void add_tile_by_cluster(
    const Storage* storage, Panel tile, LevelTile levels, Py_ssize_t count, const double* factors,
    const int32_t* clusters, double* sums,
) noexcept nogil:
    cdef Py_ssize_t r, c, j, first, level, width = storage.width
    cdef Column column
    cdef const double* values
    for c in range(storage.cells.columns):
        first, values = storage.numbers[c].first if storage.kind == CODED else c, tile.data + c * tile.stride
        for r in range(count):
            sums[clusters[r] * width + first] += factors[r] * values[r]
    for j in range(levels.columns):
        column, values = storage.categories[j], own_values(&levels, j)
        for r in range(count):
            level = levels.slots[j * levels.stride + r] - column.slot
            if level < column.levels:
                sums[clusters[r] * width + column.first + level] += factors[r] * (1.0 if values == NULL else values[r])


cdef void add_sparse_by_cluster(
    const Storage* storage, const double* factors, const int32_t* clusters, double* sums
) noexcept nogil:
    cdef Py_ssize_t r, i, column, size = item_size(&storage.cells)
    cdef double value
    for r in range(storage.cells.rows):
        for i in range(row_start(storage, r), row_start(storage, r + 1)):
            column = index_at(storage.indices, i, storage.long_indices)
            value = number_at(storage.cells.data + i * size, storage.cells.is_double)
            sums[clusters[r] * storage.width + column] += factors[r] * value


def add_by_cluster(
    Rows rows not None, const double[:, ::1] factors not None, const int32_t[::1] clusters not None,
    double[:, :, ::1] sums not None,
):
    """Add to `sums`, which is [output, cluster, column]."""
    cdef const Storage* storage = &rows.storage
    cdef Selection every
    cdef LevelTile levels
    cdef Lookahead ahead
    cdef Py_ssize_t r, k, count, start = 0, used = 0, stride = packed_stride(CLUSTER_TILE_ROWS)
    check_shape("factors", factors, sums.shape[0], storage.cells.rows)
    check_length("clusters", clusters.shape[0], storage.cells.rows)
    check_length("A row of sums", sums.shape[2], storage.width)
    for r in range(clusters.shape[0]):
        if not 0 <= clusters[r] < sums.shape[1]:
            raise ValueError("A cluster is out of range.")
    if not (storage.cells.rows and storage.width):
        return
    if storage.kind == SPARSE:
        with nogil:
            for k in range(sums.shape[0]):
                add_sparse_by_cluster(storage, &factors[k, 0], &clusters[0], &sums[k, 0, 0])
        return
    _kept_alive = rows.select(&every, None, None)
    reserve(&used, padded(storage.cells.columns + 1) * stride * sizeof(double))
    cdef Py_ssize_t slots = reserve_levels(&used, storage, CLUSTER_TILE_ROWS)
    cdef Buffer scratch = Buffer(used)
    cdef Panel tile = Panel(<double*>scratch.data, stride, 1)
    ahead.calls = 0
    with nogil:
        while start < every.length:
            count = min(CLUSTER_TILE_ROWS, every.length - start)
            look_at(&ahead, &every, start + count, CLUSTER_TILE_ROWS)
            pack_tile(&every, start, count, True, tile, &ahead)
            levels = load_levels(&every, start, count, <int32_t*>(scratch.data + slots), CLUSTER_TILE_ROWS)
            for k in range(sums.shape[0]):
                add_tile_by_cluster(storage, tile, levels, count, &factors[k, start], &clusters[start], &sums[k, 0, 0])
            start += count
