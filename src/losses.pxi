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
    bint labelled
    const real* weights  # 0 past the last row
    Py_ssize_t outputs, vectors
    Py_ssize_t plain_vectors  # the first ones, in which every weight is 1


cdef inline vec weighted(vec weight, vec x) noexcept nogil:
    """A row of weight 0 counts for nothing, even if its scores overflow."""
    return vwhere_less(vset(0), weight, vmul(weight, x))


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


cdef inline vec sigmoid_residual(vec z, vec slope, vec e) noexcept nogil:
    cdef vec lesser = vdiv(e, vadd(vset(1), e))
    return vif_less(z, vset(0), vadd(slope, lesser), vsub(slope, lesser))


cdef vec sigmoid_residuals(Batch batch) noexcept nogil:
    """loss = log(1 + exp(z)) - y z = ([z >= 0] - y) z + log1p(exp(-|z|))

    Rows of weight 1 share one logarithm, that of the product of their 1 + exp(-|z|).
    """
    cdef Py_ssize_t v, most_factors = 120 if sizeof(real) == sizeof(float) else 1000  # with more, it could overflow
    cdef Py_ssize_t plain = min(batch.plain_vectors, most_factors)
    cdef vec z, e, slope, weight, zero = vset(0), one = vset(1), loss = vset(0), excess = vset(0)
    cdef real* scores = batch.scores.data
    cdef real* exponentials = scores + batch.scores.stride
    for v in range(batch.vectors):  # short loops overlap their iterations better than one long one
        vstore(exponentials + v * LANES, exp_of_minus_abs(vload(scores + v * LANES)))
    for v in range(plain):
        z, e = vload(scores + v * LANES), vload(exponentials + v * LANES)
        slope = vsub(vunless_less(z, zero, one), vload(batch.targets.data + v * LANES))
        loss, excess = vfma(slope, z, loss), vfma(excess, vadd(one, e), e)
        vstore(scores + v * LANES, sigmoid_residual(z, slope, e))
    for v in range(plain, batch.vectors):
        z, e, weight = vload(scores + v * LANES), vload(exponentials + v * LANES), vload(batch.weights + v * LANES)
        slope = vsub(vunless_less(z, zero, one), vload(batch.targets.data + v * LANES))
        loss = vadd(loss, weighted(weight, vfma(slope, z, vlog1p(e))))
        vstore(scores + v * LANES, weighted(weight, sigmoid_residual(z, slope, e)))
    return vadd(loss, vlog1p(excess))


cdef inline vec highest_score(const real* z, Py_ssize_t stride, Py_ssize_t classes) noexcept nogil:
    cdef Py_ssize_t k
    cdef vec highest = vload(z)
    for k in range(1, classes):
        highest = vmax(highest, vload(z + k * stride))
    return highest


cdef inline vec class_target(const Batch* batch, Py_ssize_t k, vec number, Py_ssize_t v) noexcept nogil:
    """`number` is k in every lane."""
    cdef vec label
    if not batch.labelled:
        return vload(batch.targets.data + k * batch.targets.stride + v * LANES)
    label = vload(batch.targets.data + v * LANES)
    return vunless_less(label, number, vunless_less(number, label, vset(1)))


cdef vec softmax_residuals(Batch batch) noexcept nogil:
    """loss = log(sum of exp(z)) - y . z = log1p(rest) + y . (max z - z), where 1 + rest = sum of exp(z - max z)

    Each stage runs over the whole tile, so that it need not wait for the stage before.
    """
    cdef Py_ssize_t k, v, stride = batch.scores.stride
    cdef vec highest, below, e, y, rest, ties, margin, inverse, weight, lead, number
    cdef vec zero = vset(0), one = vset(1), loss = vset(0)
    cdef real* spare = batch.scores.data + batch.outputs * stride  # the highest scores, and then the rests
    cdef real* z
    for v in range(batch.vectors):
        vstore(spare + v * LANES, highest_score(batch.scores.data + v * LANES, stride, batch.outputs))
    for v in range(batch.vectors):
        z, highest = batch.scores.data + v * LANES, vload(spare + v * LANES)
        margin, number = zero, zero
        for k in range(batch.outputs):
            below = vsub(vload(z + k * stride), highest)
            margin, number = vfma(class_target(&batch, k, number, v), below, margin), vadd(number, one)
            vstore(z + k * stride, below)
        loss = vsub(loss, weighted(vload(batch.weights + v * LANES), margin))
    for k in range(batch.outputs):
        z = batch.scores.data + k * stride
        for v in range(batch.vectors):
            vstore(z + v * LANES, vexp(vload(z + v * LANES)))
    for v in range(batch.vectors):
        z, rest, ties = batch.scores.data + v * LANES, zero, vset(-1)
        for k in range(batch.outputs):
            e = vload(z + k * stride)
            rest, ties = vadd(rest, vwhere_less(e, one, e)), vadd(ties, vunless_less(e, one, one))
        vstore(spare + v * LANES, vadd(rest, ties))
    for v in range(batch.vectors):
        loss = vadd(loss, weighted(vload(batch.weights + v * LANES), vlog1p(vload(spare + v * LANES))))
    for v in range(batch.vectors):
        z, rest, weight = batch.scores.data + v * LANES, vload(spare + v * LANES), vload(batch.weights + v * LANES)
        inverse, number = vdiv(one, vadd(one, rest)), zero
        lead = vmul(rest, inverse)  # 1 - p of the likeliest class
        for k in range(batch.outputs):
            e, y, number = vload(z + k * stride), class_target(&batch, k, number, v), vadd(number, one)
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
            rest, ties = vadd(rest, vwhere_less(e, one, e)), vadd(ties, vunless_less(e, one, one))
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
