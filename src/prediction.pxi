# Passes that give a result for each row: predictions, and the importance by which rows are sampled.

cpdef enum Link:
    SCORES
    PROBABILITIES
    LOG_PROBABILITIES
    CLASS_NUMBERS


cdef struct PredictionJob:
    const Plan* plan
    Link link
    Py_ssize_t width
    real* out


cdef void best_classes(Loss loss, Panel scores, Py_ssize_t classes, Py_ssize_t vectors) noexcept nogil:
    """The first line of scores becomes the number of the first class with the highest score."""
    cdef Py_ssize_t k, v
    cdef vec highest, best, z
    for v in range(vectors):
        highest, best = vload(scores.data + v * LANES), vset(0)
        if loss == SIGMOID:
            best = vif_less(best, highest, vset(1), best)
        for k in range(1, classes):
            z = vload(scores.data + k * scores.stride + v * LANES)
            best, highest = vif_less(highest, z, vset(<real>k), best), vmax(highest, z)
        vstore(scores.data + v * LANES, best)


cdef void prediction_chunk(
    const void* job_, Py_ssize_t start, Py_ssize_t stop, char* scratch, double* sums
) noexcept nogil:
    """sums[0] becomes NaN if any score is NaN or infinite."""
    cdef const PredictionJob* job = <const PredictionJob*>job_
    cdef const Plan* plan = job.plan
    cdef real* lanes = <real*>(scratch + plan.lane_sums)
    cdef real* line
    cdef real* out
    cdef Py_ssize_t k, r, v, width = job.width
    cdef Lookahead ahead
    cdef Tile tile
    cdef vec probe = vset(0)
    ahead.calls = 0
    while start < stop:
        score_tile(plan, start, stop, True, scratch, &ahead, &tile)
        for k in range(plan.outputs):
            line = tile.scores.data + k * tile.scores.stride
            for r in range(tile.count, tile.vectors * LANES):
                line[r] = 0
            for v in range(tile.vectors):
                probe = vfma(vload(line + v * LANES), vset(0), probe)
        if job.link == CLASS_NUMBERS:
            best_classes(plan.loss, tile.scores, plan.outputs, tile.vectors)
        elif job.link != SCORES and plan.loss == SIGMOID:
            sigmoid_probabilities(tile.scores, tile.vectors, job.link == LOG_PROBABILITIES)
        elif job.link != SCORES:
            softmax_probabilities(tile.scores, plan.outputs, tile.vectors, job.link == LOG_PROBABILITIES)
        out = job.out + start * width
        if width <= 2:
            for k in range(width):
                for r in range(tile.count):
                    out[r * width + k] = tile.scores.data[k * tile.scores.stride + r]
        else:
            for r in range(tile.count):
                for k in range(width):
                    out[r * width + k] = tile.scores.data[k * tile.scores.stride + r]
        start += tile.count
    vstore(lanes, probe)
    flush_lanes(lanes, 1, sums)


cdef struct ImportanceJob:
    const Plan* plan
    Panel inverse_squares  # 1 / mean square of each column
    double floor
    uint64_t position
    float* importance
    float* priority


cdef inline float uniform_at(uint64_t position) noexcept nogil:
    """A number in (0, 1] that depends on the position alone."""
    return (<float><int32_t>(bits_at(position + 1) >> 33) + <float>1) * <float>(1.0 / 2147483648.0)


cdef void importance_chunk(
    const void* job_, Py_ssize_t start, Py_ssize_t stop, char* scratch, double* sums
) noexcept nogil:
    """importance = weight * (curvature + floor) * (1 + squared standardised length); priority = that / uniform."""
    cdef const ImportanceJob* job = <const ImportanceJob*>job_
    cdef const Plan* plan = job.plan
    cdef Panel lengths = lines_at(plan, scratch, plan.target_lines)
    cdef const real* weights
    cdef Py_ssize_t k, r, v
    cdef Lookahead ahead
    cdef Tile tile
    cdef vec curvature
    ahead.calls = 0
    while start < stop:
        score_tile(plan, start, stop, True, scratch, &ahead, &tile)
        curvatures(plan.loss, tile.scores, plan.outputs, tile.vectors)
        square_cells(plan, &tile, scratch)
        fill(lengths.data, tile.vectors, 1)
        add_scores(plan, &tile, job.inverse_squares, 1, lengths, &ahead)
        weights = load_weights(plan, &tile, scratch)
        for v in range(tile.vectors):
            curvature = vset(<real>job.floor)
            for k in range(plan.outputs):
                curvature = vadd(curvature, vload(tile.scores.data + k * tile.scores.stride + v * LANES))
            curvature = vmul(curvature, vload(lengths.data + v * LANES))
            vstore(lengths.data + v * LANES, weighted(vload(weights + v * LANES), curvature))
        for r in range(tile.count):
            job.importance[start + r] = <float>lengths.data[r]
            job.priority[start + r] = <float>lengths.data[r] / uniform_at(job.position + start + r)
        start += tile.count
