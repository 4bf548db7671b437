# Half the unit deviance of Tweedie's family, for a mean exp(z) and a power p from 1 (Poisson) to 2 (Gamma).
#
# With t = z - log(y), a = 2 - p, b = p - 1 and excess(x) = exp(x) - 1 - x,
#
#     loss = y^a (excess(a t) / a + excess(-b t) / b),    or exp(a z) / a where y = 0.
#
# Neither term is below 0, so nothing cancels near a perfect fit, and each goes smoothly to 0 with its a or b.

@cython.final
cdef class Tweedie(Loss):
    def __cinit__(self, double power):
        if not 1 <= power <= 2:
            raise ValueError(f"power must be from 1 to 2, not {power}.")
        self.formulas = Formulas(tweedie_residuals, tweedie_curvatures, tweedie_means, 1, 1, False, power)


cdef vec tweedie_residuals(Batch batch) noexcept nogil:
    """dloss/dz = y^a (exp(a t) - exp(-b t)) = y^a (t + excess(a t) - excess(-b t))"""
    cdef Py_ssize_t v
    cdef bint rises = batch.power < 2, falls = batch.power > 1
    cdef vec a = vset(<real>(2 - batch.power)), minus_b = vset(<real>(1 - batch.power))
    cdef vec over_a = vset(<real>(1 / (2 - batch.power) if rises else 0))
    cdef vec over_b = vset(<real>(1 / (batch.power - 1) if falls else 0))
    cdef vec zero = vset(0), least = vset(<real>(1e-30 if sizeof(real) == sizeof(float) else 1e-200))
    cdef vec y, t, size, weight, term, slope, grown = zero, above = zero, below = zero, loss = zero
    cdef real* scores = batch.scores.data
    cdef real* logs = scores + batch.scores.stride
    for v in range(batch.vectors):  # short loops overlap their iterations better than one long one
        y = vload(batch.targets.data + v * LANES)
        vstore(logs + v * LANES, vlog(vif_less(zero, y, vmax(y, least), vset(1) if rises else least)))
    for v in range(batch.vectors):
        y, weight = vload(batch.targets.data + v * LANES), vload(batch.weights + v * LANES)
        t = vsub(vload(scores + v * LANES), vload(logs + v * LANES))
        if rises:
            grown = vexp_and_excess(vmul(a, t), &above)
        if falls:
            vexp_and_excess(vmul(minus_b, t), &below)
        term, slope = vfma(above, over_a, vmul(below, over_b)), vadd(t, vsub(above, below))
        if rises:
            size = vexp(vmul(a, vload(logs + v * LANES))) if falls else vmax(y, least)
            term = vif_less(zero, y, vmul(size, term), vfma(grown, over_a, vmul(zero, t)))
            slope = vif_less(zero, y, vmul(size, slope), grown)
        loss = vadd(loss, weighted(weight, term))
        vstore(scores + v * LANES, weighted(weight, slope))
    return loss


cdef void tweedie_curvatures(Batch batch) noexcept nogil:
    """a exp(a z) + b y exp(-b z)"""
    cdef Py_ssize_t v
    cdef vec z, curvature, a = vset(<real>(2 - batch.power)), b = vset(<real>(batch.power - 1))
    for v in range(batch.vectors):
        z = vload(batch.scores.data + v * LANES)
        curvature = vmul(a, vexp(vmul(a, z))) if batch.power < 2 else vset(0)
        if batch.power > 1:
            z = weighted(vload(batch.targets.data + v * LANES), vexp(vmul(b, vsub(vset(0), z))))
            curvature = vfma(b, z, curvature)
        vstore(batch.scores.data + v * LANES, curvature)


cdef void tweedie_means(Batch batch, bint logarithm) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(0 if logarithm else batch.vectors):
        vstore(batch.scores.data + v * LANES, vexp(vload(batch.scores.data + v * LANES)))
