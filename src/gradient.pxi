# The fused pass: scores, loss, residuals and gradient of each tile while it is in cache.
#
# A chunk's sums are the weights' gradient (laid out as the weights are), then the intercepts', then the loss.

cdef enum:
    FLUSH_ROWS = 512  # rows that are summed in `real` before the sum moves to float64

cpdef enum Summand:  # what is summed over rows, for each output and column
    GRADIENT  # dloss/dz times x
    CURVATURE  # d2loss/dz2 times x
    CURVATURE_OF_SQUARES  # d2loss/dz2 times x^2: the Hessian's diagonal


cdef struct GradientJob:
    const Plan* plan
    Summand summand


cdef real ONES[MOST_TILE_ROWS + 16]  # and then a vector of zeros: the weights of any unweighted tile
fill(ONES, MOST_TILE_ROWS // LANES, 1)


cdef inline const real* load_weights(const Plan* plan, const Tile* tile, char* scratch) noexcept nogil:
    cdef real* weights = <real*>(scratch + plan.row_weights)
    cdef Py_ssize_t r
    if plan.rows.weights == NULL:
        return &ONES[MOST_TILE_ROWS - tile.count]
    for r in range(tile.count):
        weights[r] = <real>plan.rows.weights[row_at(&plan.rows, tile.start + r)]
    for r in range(tile.count, tile.vectors * LANES):
        weights[r] = 0
    return weights


cdef inline Panel load_targets(const Plan* plan, const Tile* tile, char* scratch) noexcept nogil:
    """For squared error the intercept comes off the target, in float64, so a large mean costs no digits."""
    cdef Panel lines = lines_at(plan, scratch, plan.target_lines)
    cdef Selection rows = plan.rows
    cdef Matrix targets = plan.targets
    cdef Py_ssize_t r, k, start = tile.start, count = tile.count
    cdef const int32_t* labels = plan.labels
    cdef const char* column
    cdef real* line
    cdef double intercept
    if labels != NULL:
        for r in range(count):
            lines.data[r] = <real>labels[row_at(&rows, start + r)]
        return lines
    for k in range(plan.outputs):
        intercept = plan.intercepts[k] if plan.loss == SQUARED else 0
        column, line = targets.data + k * targets.column_stride, lines.data + k * lines.stride
        for r in range(count):
            line[r] = <real>(
                number_at(column + row_at(&rows, start + r) * targets.row_stride, targets.is_double) - intercept
            )
    return lines


cdef inline void fetch_targets(const Plan* plan, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Shuffled rows would each miss the cache for their target and their weight."""
    cdef Py_ssize_t position, row
    for position in range(start, min(start + count, plan.rows.length)):
        row = plan.rows.order[position]
        if plan.labels != NULL:
            prefetch(plan.labels + row)
        else:
            prefetch(plan.targets.data + row * plan.targets.row_stride)
        if plan.rows.weights != NULL:
            prefetch(plan.rows.weights + row)


cdef inline void add_gradient(
    const Plan* plan, Tile* tile, bint squared, char* scratch, double* sums, Lookahead* ahead
) noexcept nogil:
    """gradient += residuals.T @ tile, with the residuals where the scores were."""
    cdef Panel gradient = plan.weights
    gradient.data = <real*>sums if sizeof(real) == sizeof(double) else <real*>(scratch + plan.gradient)
    if squared:
        square_cells(plan, tile, scratch)
    if plan.rows.table.sparse:
        sparse_gradient(tile.sparse, tile.count, tile.scores, plan.outputs, gradient)
    elif not plan.by_column:
        combine_rows(tile.scores, plan.outputs, tile.cells, tile.count, plan.columns, gradient, ahead)
    elif plan.outputs >= MANY_OUTPUTS and plan.columns >= 4 * LANES:
        combine_rows(
            tile.scores, plan.outputs, transposed(tile.cells), tile.count, plan.columns, gradient, ahead
        )
    else:
        dot_rows(tile.scores, plan.outputs, tile.cells, plan.columns, tile.count, gradient, ahead)


cdef inline vec sum_of_vectors(const real* x, Py_ssize_t vectors) noexcept nogil:
    cdef Py_ssize_t _
    cdef vec total = vset(0)
    for _ in range(vectors // 4):
        total = vadd(total, vadd(vadd(vload(x), vload(x + LANES)), vadd(vload(x + 2 * LANES), vload(x + 3 * LANES))))
        x += 4 * LANES
    for _ in range(vectors % 4):
        total = vadd(total, vload(x))
        x += LANES
    return total


cdef void flush(real* partial, Py_ssize_t count, double* sums) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        sums[i] += partial[i]
        partial[i] = 0


cdef void flush_lanes(real* lanes, Py_ssize_t lines, double* sums) noexcept nogil:
    cdef Py_ssize_t k, i
    cdef double total
    for k in range(lines):
        total = 0
        for i in range(LANES):
            total += lanes[k * LANES + i]
        sums[k] += total
    fill(lanes, lines, 0)


cdef void gradient_chunk(
    const void* job, Py_ssize_t start, Py_ssize_t stop, char* scratch, double* sums
) noexcept nogil:
    cdef const Plan* plan = (<const GradientJob*>job).plan
    cdef Summand summand = (<const GradientJob*>job).summand
    cdef real* lane_sums = <real*>(scratch + plan.lane_sums)
    cdef real* loss = lane_sums + plan.outputs * LANES
    cdef real* line
    cdef Py_ssize_t k, v, flushed = start
    cdef Lookahead ahead
    cdef Tile tile
    cdef Batch batch
    ahead.calls = 8  # a guess, so that the first tile is paced too
    batch.labelled, batch.outputs = plan.labels != NULL, plan.outputs
    while start < stop:
        score_tile(plan, start, stop, plan.loss != SQUARED, scratch, &ahead, &tile)
        start += tile.count
        batch.scores, batch.vectors, batch.weights = tile.scores, tile.vectors, load_weights(plan, &tile, scratch)
        batch.plain_vectors = tile.count // LANES if plan.rows.weights == NULL else 0
        if summand == GRADIENT:
            if plan.rows.order != NULL:
                fetch_targets(plan, next_start(plan, start, stop), plan.tile_rows)
            batch.targets = load_targets(plan, &tile, scratch)
            vstore(loss, vadd(vload(loss), residuals(plan.loss, batch)))
        else:
            curvatures(plan.loss, tile.scores, plan.outputs, tile.vectors)
        for k in range(plan.outputs):
            line = tile.scores.data + k * tile.scores.stride
            if summand != GRADIENT:
                for v in range(tile.vectors):
                    vstore(line + v * LANES, weighted(vload(batch.weights + v * LANES), vload(line + v * LANES)))
            vstore(lane_sums + k * LANES, vadd(vload(lane_sums + k * LANES), sum_of_vectors(line, tile.vectors)))
        add_gradient(plan, &tile, summand == CURVATURE_OF_SQUARES, scratch, sums, &ahead)
        if start == stop or start - flushed >= FLUSH_ROWS:
            flushed = start
            flush_lanes(lane_sums, plan.outputs + 1, sums + plan.weight_count)
            if sizeof(real) < sizeof(double):
                flush(<real*>(scratch + plan.gradient), plan.weight_count, sums)


cdef double unload_sums(
    const Plan* plan, const double* sums, const double* offset, double factor, double* out
) noexcept nogil:
    """Write factor * sums in the parameters' layout, for rows read as x - offset. Return factor * loss."""
    cdef Py_ssize_t k, c, columns = plan.columns, step = plan.weights.step
    cdef const double* line
    cdef double intercept
    for k in range(plan.outputs):
        line, intercept = sums + k * plan.weights.stride, sums[plan.weight_count + k]
        for c in range(columns):
            out[c] = factor * (line[c * step] - (0 if offset == NULL else offset[c] * intercept))
        out[columns] = factor * intercept
        out += columns + 1
    return factor * sums[plan.weight_count + plan.outputs]
