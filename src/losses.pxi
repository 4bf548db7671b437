# The losses, across the rows of a tile. Each turns scores z into weighted residuals dloss/dz in place,
# and returns the weighted loss, lane by lane. Loss comes from the scores, never from log(probability),
# and 1 - p is formed without subtracting from 1, so a confident row keeps its digits.
#
# A score that is NaN or infinite makes the loss so too: each formula multiplies by the score itself.

cpdef enum Loss:
    SQUARED
    SIGMOID
    SOFTMAX


cdef struct Batch:  # one tile's scores and what they are judged against
    Panel scores
    Panel targets  # a line an output, or one line of class numbers
    bint labelled, unweighted
    const real* weights  # 0 past the last row
    Py_ssize_t outputs, vectors


cdef inline vec weighted(vec weight, vec x) noexcept nogil:
    """A row of weight 0 counts for nothing, even if its scores overflow."""
    return vif_less(vset(0), weight, vmul(weight, x), vset(0))


cdef vec squared_residuals(Batch batch) noexcept nogil:
    """loss = mean over outputs of (z - y)^2"""
    cdef Py_ssize_t k, v
    cdef vec error, weight, loss = vset(0), share = vset(<real>(1.0 / batch.outputs))
    cdef real* z
    for k in range(batch.outputs):
        for v in range(batch.vectors):
            z = batch.scores.data + k * batch.scores.stride + v * LANES
            weight = vmul(vload(batch.weights + v * LANES), share)
            error = vsub(vload(z), vload(batch.targets.data + k * batch.targets.stride + v * LANES))
            loss = vadd(loss, weighted(weight, vmul(error, error)))
            vstore(z, weighted(weight, vadd(error, error)))
    return loss


cdef inline vec exp_of_minus_abs(vec z) noexcept nogil:
    return vexp(vmin(z, vsub(vset(0), z)))


cdef vec sigmoid_residuals(Batch batch) noexcept nogil:
    """loss = log(1 + exp(z)) - y z = ([z >= 0] - y) z + log1p(exp(-|z|))

    Rows of equal weight share one logarithm, that of the product of their 1 + exp(-|z|).
    """
    cdef Py_ssize_t v
    cdef vec z, e, slope, lesser, weight, zero = vset(0), one = vset(1), loss = vset(0), excess = vset(0)
    cdef real* exponentials = batch.scores.data + batch.scores.stride
    for v in range(batch.vectors):  # two short loops overlap their iterations better than one long one
        vstore(exponentials + v * LANES, exp_of_minus_abs(vload(batch.scores.data + v * LANES)))
    for v in range(batch.vectors):
        z, weight = vload(batch.scores.data + v * LANES), vload(batch.weights + v * LANES)
        slope = vsub(vif_less(z, zero, zero, one), vload(batch.targets.data + v * LANES))
        e = vload(exponentials + v * LANES)
        lesser = vdiv(e, vadd(one, e))
        if batch.unweighted and batch.vectors <= 64:  # with more, the product could overflow
            loss = vadd(loss, weighted(weight, vmul(slope, z)))
            e = weighted(weight, e)
            excess = vfma(excess, vadd(one, e), e)
        else:
            loss = vadd(loss, weighted(weight, vfma(slope, z, vlog1p(e))))
        vstore(
            batch.scores.data + v * LANES,
            weighted(weight, vif_less(z, zero, vadd(slope, lesser), vsub(slope, lesser))),
        )
    return vadd(loss, vlog1p(excess))


cdef inline vec highest_score(const real* z, Py_ssize_t stride, Py_ssize_t classes) noexcept nogil:
    cdef Py_ssize_t k
    cdef vec highest = vload(z)
    for k in range(1, classes):
        highest = vmax(highest, vload(z + k * stride))
    return highest


cdef inline vec class_target(const Batch* batch, Py_ssize_t k, Py_ssize_t v) noexcept nogil:
    cdef vec distance
    if not batch.labelled:
        return vload(batch.targets.data + k * batch.targets.stride + v * LANES)
    distance = vsub(vload(batch.targets.data + v * LANES), vset(<real>k))
    return vif_less(vmul(distance, distance), vset(0.5), vset(1), vset(0))


cdef vec softmax_residuals(Batch batch) noexcept nogil:
    """loss = log(sum of exp(z)) - y . z = log1p(rest) + y . (max z - z), where 1 + rest = sum of exp(z - max z)"""
    cdef Py_ssize_t k, v, stride = batch.scores.stride
    cdef vec highest, below, e, y, rest, ties, margin, inverse, weight, lead
    cdef vec zero = vset(0), one = vset(1), loss = vset(0)
    cdef real* z
    for v in range(batch.vectors):
        z, weight = batch.scores.data + v * LANES, vload(batch.weights + v * LANES)
        highest = highest_score(z, stride, batch.outputs)
        rest, ties, margin = zero, vset(-1), zero
        for k in range(batch.outputs):
            below = vsub(vload(z + k * stride), highest)
            e = vexp(below)
            vstore(z + k * stride, e)
            rest = vadd(rest, vif_less(e, one, e, zero))
            ties = vadd(ties, vif_less(e, one, zero, one))
            margin = vfma(class_target(&batch, k, v), below, margin)
        rest = vadd(rest, ties)
        loss = vadd(loss, weighted(weight, vsub(vlog1p(rest), margin)))
        inverse = vdiv(one, vadd(one, rest))
        lead = vmul(rest, inverse)  # 1 - p of the likeliest class
        for k in range(batch.outputs):
            e, y = vload(z + k * stride), class_target(&batch, k, v)
            e = vif_less(e, one, vsub(vmul(e, inverse), y), vsub(vsub(one, y), lead))
            vstore(z + k * stride, weighted(weight, e))
    return loss


cdef inline vec residuals(Loss loss, Batch batch) noexcept nogil:
    if loss == SQUARED:
        return squared_residuals(batch)
    return sigmoid_residuals(batch) if loss == SIGMOID else softmax_residuals(batch)


cdef void sigmoid_probabilities(Panel scores, Py_ssize_t vectors, bint logarithm) noexcept nogil:
    """One line of scores becomes two lines of probabilities: of class 0, and of class 1."""
    cdef Py_ssize_t v
    cdef vec z, e, greater, lesser, zero = vset(0), one = vset(1)
    for v in range(vectors):
        z = vload(scores.data + v * LANES)
        e = exp_of_minus_abs(z)
        if logarithm:
            greater = vsub(zero, vlog1p(e))
            lesser = vadd(greater, vmin(z, vsub(zero, z)))
        else:
            greater = vdiv(one, vadd(one, e))
            lesser = vmul(e, greater)
        vstore(scores.data + v * LANES, vif_less(z, zero, greater, lesser))
        vstore(scores.data + scores.stride + v * LANES, vif_less(z, zero, lesser, greater))


cdef void softmax_probabilities(Panel scores, Py_ssize_t classes, Py_ssize_t vectors, bint logarithm) noexcept nogil:
    cdef Py_ssize_t k, v
    cdef vec highest, below, e, rest, ties, scale, zero = vset(0), one = vset(1)
    cdef real* z
    for v in range(vectors):
        z = scores.data + v * LANES
        highest = highest_score(z, scores.stride, classes)
        rest, ties = zero, vset(-1)
        for k in range(classes):
            below = vsub(vload(z + k * scores.stride), highest)
            e = vexp(below)
            vstore(z + k * scores.stride, below if logarithm else e)
            rest = vadd(rest, vif_less(e, one, e, zero))
            ties = vadd(ties, vif_less(e, one, zero, one))
        rest = vadd(rest, ties)
        scale = vlog1p(rest) if logarithm else vdiv(one, vadd(one, rest))
        for k in range(classes):
            e = vload(z + k * scores.stride)
            vstore(z + k * scores.stride, vsub(e, scale) if logarithm else vmul(e, scale))


cdef void curvatures(Loss loss, Panel scores, Py_ssize_t outputs, Py_ssize_t vectors) noexcept nogil:
    """Scores become the second derivative of the loss in each score."""
    cdef Py_ssize_t k, v
    cdef vec p
    cdef real* z
    if loss == SIGMOID:
        sigmoid_probabilities(scores, vectors, False)
    elif loss == SOFTMAX:
        softmax_probabilities(scores, outputs, vectors, False)
    for k in range(outputs):
        for v in range(vectors):
            z = scores.data + k * scores.stride + v * LANES
            p = vload(z)
            if loss == SQUARED:
                vstore(z, vset(<real>(2.0 / outputs)))
            else:
                vstore(z, vmul(p, vload(z + scores.stride) if loss == SIGMOID else vsub(vset(1), p)))
