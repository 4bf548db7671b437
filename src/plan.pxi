# A pass over a block with given weights: the layouts that suit its shape, and the scores of a tile.

cdef enum:
    TILE_BYTES = 1 << 14  # with few outputs, this tile and the next stay in L1
    LARGE_TILE_BYTES = 1 << 18  # with more, a tile is reused from L2
    LONG_TILE_BYTES = 1 << 25
    STREAMS = 8  # columns that are read side by side: as many as a processor prefetches by itself
    FEW_OUTPUTS = 2
    MANY_OUTPUTS = 16  # from here, transposing a tile costs less than sums across lanes
    SPARSE_TILE_ROWS = 64
    MOST_TILE_ROWS = 1024
    CACHED_CELLS = 1 << 22


cdef struct Plan:
    Selection rows
    Loss loss
    Py_ssize_t columns, outputs, tile_rows
    Py_ssize_t skip  # rows from the end of a thread's chunk of one batch to its chunk of the next
    bint by_column  # the layout of a tile
    bint streamed  # long tiles, read a few columns at a time
    Panel weights  # [output, column]; the gradient has the same layout
    Py_ssize_t weight_count  # with padding
    double* intercepts
    const int32_t* labels  # or NULL, and then:
    Matrix targets
    # Offsets into a thread's scratch memory.
    Py_ssize_t tile, squares, scores, target_lines, row_weights, gradient, lane_sums, scratch_bytes
    SparseRoom sparse


cdef struct Tile:
    Py_ssize_t start, count, vectors
    Panel cells, scores
    SparseTile sparse


cdef void choose_layout(Plan* plan, bint shuffled) noexcept nogil:
    cdef const Matrix* cells = &plan.rows.table.cells
    cdef Py_ssize_t row_bytes = max(plan.columns, 1) * sizeof(real), outputs = plan.outputs
    cdef bint narrow = 2 * plan.columns <= LANES if outputs <= FEW_OUTPUTS else plan.columns < 2 * LANES
    plan.by_column = narrow or plan.rows.table.packed or (stored_by_column(cells) and not shuffled)
    plan.streamed = (
        stored_by_column(cells) and not (shuffled or plan.rows.table.packed or plan.rows.table.sparse)
        and not plan.rows.shifted and item_size(cells) == sizeof(real)  # so that no tile need be copied
        and plan.columns > STREAMS and outputs < MANY_OUTPUTS
    )
    if plan.rows.table.sparse:
        plan.tile_rows = SPARSE_TILE_ROWS
    elif plan.streamed:
        plan.tile_rows = max(min(LONG_TILE_BYTES // row_bytes, cells.rows // 8, MOST_TILE_ROWS) // 128 * 128, 256)
    elif outputs >= MANY_OUTPUTS:
        plan.tile_rows = 256 if 256 * outputs * sizeof(real) <= LARGE_TILE_BYTES else 128
    elif plan.by_column and outputs == 1 and plan.columns <= 8:
        plan.tile_rows = 64 * LANES if plan.rows.table.packed or plan.columns <= 4 else 32 * LANES
    elif plan.by_column:  # a very wide tile fits no cache anyway, and longer columns read faster
        plan.tile_rows = 256 if 256 * row_bytes <= 2 * LARGE_TILE_BYTES or row_bytes > TILE_BYTES else 64
    elif outputs <= FEW_OUTPUTS:
        plan.tile_rows = min(max(TILE_BYTES // row_bytes // 16 * 16, 16), 128)
    else:
        plan.tile_rows = min(max(LARGE_TILE_BYTES // row_bytes // 16 * 16, 16), 64)


cdef void lay_out(Plan* plan, bint shuffled) noexcept nogil:
    """Fill in the layouts and the offsets, given the rows and the number of outputs."""
    cdef Py_ssize_t used = 0, size = sizeof(real), tile_bytes, line_bytes
    choose_layout(plan, shuffled)
    line_bytes = packed_stride(plan.tile_rows) * size
    if plan.rows.table.sparse:
        plan.weights = Panel(NULL, 1, 1 if plan.outputs == 1 else round_up(plan.outputs, LANES))
        plan.weight_count = plan.columns * plan.weights.step
        plan.sparse = reserve_sparse(&used, plan.rows.table, plan.tile_rows)
    else:
        plan.weights = Panel(NULL, packed_stride(plan.columns), 1)
        plan.weight_count = plan.outputs * plan.weights.stride
        tile_bytes = max(plan.tile_rows * plan.weights.stride * size, plan.columns * line_bytes)
        plan.tile, plan.squares = reserve(&used, tile_bytes), reserve(&used, tile_bytes)
        plan.gradient = reserve(&used, plan.weight_count * size * (sizeof(real) < sizeof(double)))
    plan.scores = reserve(&used, (plan.outputs + 1) * line_bytes)
    plan.target_lines = reserve(&used, plan.outputs * line_bytes)
    plan.row_weights = reserve(&used, line_bytes)
    plan.lane_sums = reserve(&used, (plan.outputs + 1) * LANES * size)
    plan.scratch_bytes = used


cdef Workload workload_of(const Plan* plan, Py_ssize_t rows, bint shuffled) noexcept nogil:
    cdef const Table* table = plan.rows.table
    cdef double row_cells = plan.columns
    cdef Py_ssize_t fewest_rows = 256 if plan.outputs < MANY_OUTPUTS else 1024
    if table.sparse:
        row_cells = 1.0 + table.stored / <double>max(table.cells.rows, 1)
        fewest_rows = max(fewest_rows, <Py_ssize_t>(8 * plan.columns / row_cells))
        row_cells *= 16  # scalar work
    elif shuffled and table.cells.rows * row_cells > CACHED_CELLS:
        row_cells *= 24  # each row waits for memory
    return Workload(rows, plan.tile_rows, fewest_rows, (row_cells + 32) * (plan.outputs + 1) / 2)


cdef void load_parameters(Plan* plan, const double* parameters, const double* offset) noexcept nogil:
    """Take a row of weights and an intercept for each output. The rows are to be read as x - offset."""
    cdef Py_ssize_t k, c, columns = plan.columns
    cdef Panel weights = plan.weights
    cdef const double* row
    for k in range(plan.outputs):
        row = parameters + k * (columns + 1)
        for c in range(columns):
            weights.data[k * weights.stride + c * weights.step] = <real>row[c]
        plan.intercepts[k] = row[columns]
        if offset != NULL:
            for c in range(columns):
                plan.intercepts[k] -= offset[c] * weights.data[k * weights.stride + c * weights.step]


cdef inline Panel lines_at(const Plan* plan, char* scratch, Py_ssize_t offset) noexcept nogil:
    """Scratch memory for lines that run across the rows of a tile."""
    return Panel(<real*>(scratch + offset), packed_stride(plan.tile_rows), 1)


cdef inline Panel tile_at(const Plan* plan, char* scratch, Py_ssize_t offset) noexcept nogil:
    if plan.by_column:
        return lines_at(plan, scratch, offset)
    return Panel(<real*>(scratch + offset), plan.weights.stride, 1)


cdef outlined stream_scores(
    Panel weights, Py_ssize_t outputs, Panel cells, Py_ssize_t columns, Py_ssize_t rows, Panel scores, Lookahead* ahead
) noexcept nogil:
    while columns > 0:
        combine_rows(weights, outputs, cells, min(columns, STREAMS), rows, scores, ahead)
        weights.data += STREAMS
        cells.data += STREAMS * cells.stride
        columns -= STREAMS


cdef inline void add_scores(
    const Plan* plan, const Tile* tile, Panel weights, Py_ssize_t outputs, Panel scores, Lookahead* ahead
) noexcept nogil:
    if plan.rows.table.sparse:
        sparse_scores(tile.sparse, tile.count, weights, outputs, scores)
    elif plan.streamed:
        stream_scores(weights, outputs, tile.cells, plan.columns, tile.count, scores, ahead)
    elif plan.by_column:
        combine_rows(weights, outputs, tile.cells, plan.columns, tile.count, scores, ahead)
    elif outputs >= MANY_OUTPUTS:
        combine_rows(weights, outputs, transposed(tile.cells), plan.columns, tile.count, scores, ahead)
    else:
        dot_rows(weights, outputs, tile.cells, tile.count, plan.columns, scores, ahead)


cdef inline Py_ssize_t next_start(const Plan* plan, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    return start + plan.skip if start == stop else start


cdef inline void score_tile(
    const Plan* plan, Py_ssize_t start, Py_ssize_t stop, bint with_intercepts, char* scratch,
    Lookahead* ahead, Tile* tile,
) noexcept nogil:
    """The hypothesis: load the tile that begins at `start`, and compute its scores."""
    cdef Py_ssize_t k
    cdef Panel room = tile_at(plan, scratch, plan.tile)
    tile.start, tile.count = start, min(plan.tile_rows, stop - start)
    tile.vectors, tile.scores = ceil_div(tile.count, LANES), lines_at(plan, scratch, plan.scores)
    tile.cells, tile.sparse = room, SparseTile(NULL, NULL, NULL)
    look_at(ahead, &plan.rows, next_start(plan, start + tile.count, stop), 0 if plan.streamed else plan.tile_rows)
    if plan.rows.table.sparse:
        tile.sparse = load_sparse_tile(&plan.rows, start, tile.count, False, &plan.sparse, scratch)
    else:
        tile.cells = load_tile(&plan.rows, start, tile.count, plan.by_column, room, ahead)
    for k in range(plan.outputs):
        fill(
            tile.scores.data + k * tile.scores.stride,
            tile.vectors,
            <real>plan.intercepts[k] if with_intercepts else 0,
        )
    add_scores(plan, tile, plan.weights, plan.outputs, tile.scores, ahead)


cdef void square_cells(const Plan* plan, Tile* tile, char* scratch) noexcept nogil:
    cdef Panel squares = tile_at(plan, scratch, plan.squares)
    if plan.rows.table.sparse:
        tile.sparse = load_sparse_tile(&plan.rows, tile.start, tile.count, True, &plan.sparse, scratch)
    elif plan.by_column:
        square_tile(tile.cells, plan.columns, tile.count, squares)
    else:
        square_tile(tile.cells, tile.count, plan.columns, squares)
    tile.cells = squares
