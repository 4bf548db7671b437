# The elastic net, lasso * |w| + ridge / 2 * w^2, on a working set of weights.

def penalty_along(
    const double[:, ::1] weights not None, const double[:, ::1] step not None, double length,
    const double[::1] ridge not None, const double[::1] lasso not None,
):
    """The penalty's rise from `weights` to ``weights + length * step``, and its slope on arriving there."""
    cdef Py_ssize_t k, j, width = weights.shape[1]
    cdef double old, new, rise = 0, slope = 0
    check_shape("step", step, weights.shape[0], width)
    check_length("ridge", ridge.shape[0], width)
    check_length("lasso", lasso.shape[0], width)
    for k in range(weights.shape[0]):
        for j in range(width):
            if step[k, j] != 0:
                old = weights[k, j]
                new = old + length * step[k, j]
                rise += lasso[j] * (fabs(new) - fabs(old)) + ridge[j] * (new + old) / 2 * (new - old)
                slope += (copysign(lasso[j], new if new != 0 else old) + ridge[j] * new) * step[k, j]
    return rise, slope
