# Squared error.

@cython.final
cdef class Squared(Loss):
    def __cinit__(self, Py_ssize_t outputs):
        self.formulas = Formulas(squared_residuals, squared_curvatures, NULL, outputs, outputs, True, 0)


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


cdef void squared_curvatures(Batch batch) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(batch.outputs):
        fill(batch.scores.data + k * batch.scores.stride, batch.vectors, <real>(2.0 / batch.outputs))
