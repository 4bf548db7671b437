# One update of the parameters, in float64: the L2 penalty, momentum, and the check for NaN and inf.

cdef struct Rule:
    Py_ssize_t outputs, columns
    double l2, momentum
    const double* scale  # multiplies the step of each column and the intercept; 0 holds one still


cdef inline double sum_of_squares(const double* x, Py_ssize_t count) noexcept nogil:
    cdef double sums[8]  # kept apart, so that the compiler may use vectors
    cdef double total = 0
    cdef Py_ssize_t i, j
    for j in range(8):
        sums[j] = 0
    for i in range(count // 8):
        for j in range(8):
            sums[j] += x[8 * i + j] * x[8 * i + j]
    for i in range(count // 8 * 8, count):
        total += x[i] * x[i]
    return total + ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]))


cdef double add_penalty(const Rule* rule, const double* parameters, double* gradient, double* norm) noexcept nogil:
    """gradient += l2 W, and is 0 where W is held still. Return l2/2 |W|^2, and the gradient's length in `norm`."""
    cdef Py_ssize_t _, c, columns = rule.columns
    cdef double weights = 0, squares = 0, l2 = rule.l2, slope
    cdef const double* scale = rule.scale
    for _ in range(rule.outputs):
        if l2 != 0:
            weights += sum_of_squares(parameters, columns)
            for c in range(columns):
                gradient[c] += l2 * parameters[c]
        for c in range(columns + 1):
            slope = gradient[c]
            gradient[c] = 0 if scale[c] == 0 else slope
        squares += sum_of_squares(gradient, columns + 1)
        parameters += columns + 1
        gradient += columns + 1
    norm[0] = sqrt(squares)
    return 0.5 * l2 * weights


cdef bint take_step(
    const Rule* rule, double rate, const double* gradient, double* parameters, double* velocity
) noexcept nogil:
    """velocity = momentum * velocity - rate * gradient; parameters += velocity. False if one overflows `real`."""
    cdef Py_ssize_t k, c, i, width = rule.columns + 1, faults = 0
    cdef double momentum = rule.momentum
    for k in range(rule.outputs):
        for c in range(width):
            i = k * width + c
            velocity[i] = momentum * velocity[i] - rate * rule.scale[c] * gradient[i]
            parameters[i] += velocity[i]
            faults += overflows(parameters[i])
    return faults == 0


@cython.final
cdef class Stepper:
    """Heavy-ball descent on `parameters` and `velocity`, which it changes in place.

    A step is refused if the objective is NaN, infinite, or over `growth` times the larger of `least_loss`
    and `first_loss`. The first step sets `first_loss`, if that is NaN.
    """

    cdef Rule rule
    cdef double[:, ::1] parameters, velocity
    cdef const double[::1] scale
    cdef double growth, least_loss
    cdef readonly double first_loss

    def __cinit__(
        self, double[:, ::1] parameters not None, double[:, ::1] velocity not None,
        const double[::1] scale not None, double l2, double momentum,
        double growth=INFINITY, double least_loss=1, double first_loss=NAN,
    ):
        self.rule = Rule(parameters.shape[0], parameters.shape[1] - 1, l2, momentum, NULL)
        check_shape("parameters", parameters, max(parameters.shape[0], 1), max(parameters.shape[1], 1))
        check_shape("velocity", velocity, parameters.shape[0], parameters.shape[1])
        self.rule.scale = optional_vector("scale", scale, parameters.shape[1])
        self.parameters, self.velocity, self.scale = parameters, velocity, scale
        self.growth, self.least_loss, self.first_loss = growth, least_loss, first_loss

    cdef bint advance(self, double rate, double* gradient, double* loss, double* norm) noexcept nogil:
        loss[0] += add_penalty(&self.rule, &self.parameters[0, 0], gradient, norm)
        if isnan(self.first_loss):
            self.first_loss = loss[0]
        if not isfinite(loss[0] + norm[0]) or loss[0] > self.growth * max(self.first_loss, self.least_loss):
            return False
        return take_step(&self.rule, rate, gradient, &self.parameters[0, 0], &self.velocity[0, 0])

    def step(self, double rate, double loss, double[:, ::1] gradient not None):
        """One step, from the mean loss and its gradient. Returns (succeeded, objective, gradient norm)."""
        cdef double norm
        check_shape("gradient", gradient, self.rule.outputs, self.rule.columns + 1)
        succeeded = self.advance(rate, &gradient[0, 0], &loss, &norm)
        return succeeded, loss, norm
