# Tiles of CSR rows, and their products, in float64. With several outputs, the weights and the gradient
# hold the outputs of a column side by side, so that a stored value costs one fma for a vector of them.
#
# A shift is subtracted from stored values only, so it must be 0 for a column that has implicit zeros.

cdef enum:
    SPARSE_AHEAD = 512  # stored values; prefetching past the end of an array is harmless

cdef struct SparseTile:
    Py_ssize_t* starts
    int32_t* columns
    real* values


cdef struct SparseRoom:  # offsets into a thread's scratch memory
    Py_ssize_t starts, columns, values


cdef SparseRoom reserve_sparse(Py_ssize_t* used, const Table* table, Py_ssize_t tile_rows) noexcept nogil:
    cdef Py_ssize_t cells = tile_rows * table.longest_row
    return SparseRoom(
        reserve(used, (tile_rows + 1) * sizeof(Py_ssize_t)),
        reserve(used, cells * sizeof(int32_t)),
        reserve(used, cells * sizeof(real)),
    )


cdef SparseTile load_sparse_tile(
    const Selection* rows, Py_ssize_t start, Py_ssize_t count, bint squared, const SparseRoom* room, char* scratch
) noexcept nogil:
    cdef const Table* table = rows.table
    cdef SparseTile tile = SparseTile(
        <Py_ssize_t*>(scratch + room.starts), <int32_t*>(scratch + room.columns), <real*>(scratch + room.values)
    )
    cdef bint is_long = table.long_indices, is_double = table.cells.is_double
    cdef Py_ssize_t r, i, row, first, length, size = item_size(&table.cells), filled = 0
    if rows.order == NULL and is_double and not (is_long or squared or rows.shifted):
        for r in range(count + 1):
            tile.starts[r] = (<const int32_t*>table.starts)[start + r]
        return SparseTile(tile.starts, <int32_t*>table.indices, <real*>table.cells.data)
    for r in range(count):
        row = row_at(rows, start + r)
        first = index_at(table.starts, row, is_long)
        length = index_at(table.starts, row + 1, is_long) - first
        tile.starts[r] = filled
        for i in range(length):
            tile.columns[filled + i] = <int32_t>index_at(table.indices, first + i, is_long)
        for i in range(length):
            tile.values[filled + i] = <real>number_at(table.cells.data + (first + i) * size, is_double)
        filled += length
    tile.starts[count] = filled
    if rows.shifted:
        for i in range(filled):
            tile.values[i] -= rows.shift[tile.columns[i]]
    if squared:
        for i in range(filled):
            tile.values[i] = <real>min(tile.values[i] * tile.values[i], DBL_MAX)
    return tile


cdef inline real sparse_dot(
    const real* values, const int32_t* columns, Py_ssize_t length, const real* weights
) noexcept nogil:
    cdef real sums[4]
    cdef Py_ssize_t i = 0
    cdef int j
    for j in range(4):
        sums[j] = 0
    while i + 4 <= length:
        prefetch(values + i + SPARSE_AHEAD)
        prefetch(columns + i + SPARSE_AHEAD)
        for j in range(4):
            sums[j] += values[i + j] * weights[columns[i + j]]
        i += 4
    for i in range(i, length):
        sums[0] += values[i] * weights[columns[i]]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef void sparse_scores(
    SparseTile tile, Py_ssize_t count, Panel weights, Py_ssize_t outputs, Panel scores
) noexcept nogil:
    cdef Py_ssize_t r, i, k, v, stop
    cdef real lanes[16]
    cdef vec sums
    for r in range(count):
        i, stop = tile.starts[r], tile.starts[r + 1]
        if outputs == 1:
            scores.data[r] += sparse_dot(tile.values + i, tile.columns + i, stop - i, weights.data)
            continue
        for v in range(ceil_div(outputs, LANES)):
            sums = vset(0)
            for i in range(tile.starts[r], stop):
                sums = vfma(
                    vset(tile.values[i]), vload(weights.data + tile.columns[i] * weights.step + v * LANES), sums
                )
            vstore(lanes, sums)
            for k in range(min(LANES, outputs - v * LANES)):
                scores.data[(v * LANES + k) * scores.stride + r] += lanes[k]


cdef void sparse_gradient(
    SparseTile tile, Py_ssize_t count, Panel residuals, Py_ssize_t outputs, Panel gradient
) noexcept nogil:
    cdef Py_ssize_t r, i, k, v
    cdef real residual
    cdef real lanes[16]
    cdef real* target
    cdef vec factors
    for r in range(count):
        if outputs == 1:
            residual = residuals.data[r]
            for i in range(tile.starts[r], tile.starts[r + 1]):
                gradient.data[tile.columns[i]] += residual * tile.values[i]
            continue
        for v in range(ceil_div(outputs, LANES)):
            for k in range(LANES):
                lanes[k] = residuals.data[min(v * LANES + k, outputs - 1) * residuals.stride + r]
            factors = vload(lanes)
            for i in range(tile.starts[r], tile.starts[r + 1]):
                target = gradient.data + tile.columns[i] * gradient.step + v * LANES
                vstore(target, vfma(vset(tile.values[i]), factors, vload(target)))
