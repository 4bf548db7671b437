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


def add_by_cluster(
    Rows rows not None, const double[:, ::1] factors not None, const int32_t[::1] clusters not None,
    double[:, :, ::1] sums not None,
):
    """Add to `sums`, which is [output, cluster, column]. The rows are dense or coded."""
    cdef const Storage* storage = &rows.storage
    cdef Selection every
    cdef LevelTile levels
    cdef Lookahead ahead
    cdef Py_ssize_t r, k, count, start = 0, used = 0, stride = packed_stride(CLUSTER_TILE_ROWS)
    if storage.kind == SPARSE:
        raise TypeError("Sparse rows have sparse sums.")
    check_shape("factors", factors, sums.shape[0], storage.cells.rows)
    check_length("clusters", clusters.shape[0], storage.cells.rows)
    check_length("A row of sums", sums.shape[2], storage.width)
    for r in range(clusters.shape[0]):
        if not 0 <= clusters[r] < sums.shape[1]:
            raise ValueError("A cluster is out of range.")
    _kept_alive = rows.select(&every, None, None)
    reserve(&used, padded(storage.cells.columns + 1) * stride * sizeof(double))
    cdef Py_ssize_t slots = reserve_levels(&used, storage, CLUSTER_TILE_ROWS)
    cdef Buffer scratch = Buffer(used)
    cdef Panel tile = Panel(<double*>scratch.data, stride, 1)
    ahead.calls = 0
    with nogil:
        while start < every.length and storage.width:
            count = min(CLUSTER_TILE_ROWS, every.length - start)
            look_at(&ahead, &every, start + count, CLUSTER_TILE_ROWS)
            pack_tile(&every, start, count, True, tile, &ahead)
            levels = load_levels(&every, start, count, <int32_t*>(scratch.data + slots), CLUSTER_TILE_ROWS)
            for k in range(sums.shape[0]):
                add_tile_by_cluster(storage, tile, levels, count, &factors[k, start], &clusters[start], &sums[k, 0, 0])
            start += count
