# Lazy updates, for the weights of columns that a batch does not hold. Each has a pair that follows a linear map:
#
#     (w, velocity)           velocity = momentum * velocity - rate * decay * w;  w += velocity
#     (|w|, scale * lasso)    |w| = (1 - rate * decay) |w| - rate * scale * lasso, until it is 0
#
# where decay = scale * ridge; the second is for a proximal rule, which must have no momentum. Columns of one decay
# are a family. A family keeps the product of its maps from each earlier step until now, so a column catches up in
# one multiplication, and nothing is inverted. It also keeps the sums of its pairs' products, which give its part of
# the penalty and of the gradient's length. A pair whose |w| will reach 0 is booked to leave the sums at that step.

cdef double LEAST_SHRINKAGE = 1e-250  # the product of (1 - rate * decay) that bookings can still be divided by

cdef struct Map:  # (a, b) becomes (aa * a + ab * b, ba * a + bb * b)
    double aa, ab, ba, bb


cdef struct PairProducts:  # sums over pairs (a, b)
    double aa, ab, bb


cdef struct PairSums:
    PairProducts penalty  # times 1 / scale
    PairProducts squares  # times metric / scale^2


cdef struct Family:
    double decay
    PairSums sums
    Map* since  # each step
    # For a proximal rule, at each step: |w| = shrinkage * (|w| at step 0 - scale * lasso * reach)
    double* shrinkage
    double* reach
    PairSums* leaving


cdef struct Standing:  # of a column
    int32_t family, step  # its weights are as they were before this step


cdef struct Backlog:
    const Rule* rule
    double* parameters
    double* velocity
    Standing* standings
    Family* families
    Py_ssize_t family_count, now
    Py_ssize_t horizon  # from this step on no column may be left behind
    double held_penalty  # of the columns that are held still


cdef inline Map map_of(const Rule* rule, double decay, double rate) noexcept nogil:
    if rule.is_proximal:
        return Map(1 - rate * decay, -rate, 0, 1)
    return Map(1 - rate * decay, rule.momentum, -rate * decay, rule.momentum)


cdef inline Map composed(Map m, Map first) noexcept nogil:
    return Map(
        m.aa * first.aa + m.ab * first.ba, m.aa * first.ab + m.ab * first.bb,
        m.ba * first.aa + m.bb * first.ba, m.ba * first.ab + m.bb * first.bb,
    )


cdef inline PairProducts mapped(Map m, PairProducts p) noexcept nogil:
    cdef Map half = composed(m, Map(p.aa, p.ab, p.ab, p.bb))
    return PairProducts(
        half.aa * m.aa + half.ab * m.ab, half.aa * m.ba + half.ab * m.bb, half.ba * m.ba + half.bb * m.bb
    )


cdef inline PairProducts plus(PairProducts p, PairProducts q) noexcept nogil:
    return PairProducts(p.aa + q.aa, p.ab + q.ab, p.bb + q.bb)


cdef inline void sum_pair(PairSums* sums, double penalty, double squares, double a, double b) noexcept nogil:
    sums.penalty = plus(sums.penalty, PairProducts(penalty * a * a, penalty * a * b, penalty * b * b))
    sums.squares = plus(sums.squares, PairProducts(squares * a * a, squares * a * b, squares * b * b))


cdef void look_ahead(Backlog* log, const double* rates, Py_ssize_t steps) noexcept nogil:
    """Set the horizon, and what bookings need up to there."""
    cdef Family* family
    cdef Py_ssize_t f, t
    log.horizon = steps
    for f in range(log.family_count if log.rule.is_proximal else 0):
        family = log.families + f
        family.shrinkage[0] = 1
        for t in range(log.horizon):
            family.shrinkage[t + 1] = family.shrinkage[t] * (1 - rates[t] * family.decay)
            if not family.shrinkage[t + 1] > LEAST_SHRINKAGE:
                log.horizon = t
                break
            family.reach[t + 1] = family.reach[t] + rates[t] / family.shrinkage[t + 1]


cdef void move_on(Backlog* log, double rate) noexcept nogil:
    """One step of every column that is behind."""
    cdef Family* family
    cdef Py_ssize_t f, t
    cdef Map step
    log.now += 1
    for f in range(log.family_count):
        family = log.families + f
        step = map_of(log.rule, family.decay, rate)
        family.since[log.now - 1] = step
        for t in range(log.now - 1):
            family.since[t] = composed(step, family.since[t])
        family.sums = PairSums(mapped(step, family.sums.penalty), mapped(step, family.sums.squares))
        if log.rule.is_proximal:
            family.sums.penalty = plus(family.sums.penalty, family.leaving[log.now].penalty)
            family.sums.squares = plus(family.sums.squares, family.leaving[log.now].squares)


cdef inline void catch_up(const Backlog* log, Py_ssize_t c, double* w, double* velocity) noexcept nogil:
    """Bring a weight of column `c` up to now."""
    cdef Standing standing = log.standings[c]
    if standing.step == log.now:
        return
    cdef Map m = log.families[standing.family].since[standing.step]
    if log.rule.is_proximal:
        w[0], velocity[0] = shrunk(m.aa * w[0], -m.ab * log.rule.scale[c] * log.rule.lasso[c]), 0
    else:
        w[0], velocity[0] = m.aa * w[0] + m.ab * velocity[0], m.ba * w[0] + m.bb * velocity[0]


cdef inline void enter(Backlog* log, Py_ssize_t c, double sign, double left, double w, double velocity) noexcept nogil:
    """Add a weight to the sums, or take it out. It was `left` at its column's step, and is `w` now."""
    cdef const Rule* rule = log.rule
    cdef Family* family = log.families + log.standings[c].family
    cdef double scale = rule.scale[c], ridge = rule.l2, lasso = 0, metric = 1
    if rule.ridge != NULL:
        ridge, lasso, metric = rule.ridge[c], rule.lasso[c], rule.metric[c]
    if (ridge == 0 and lasso == 0) or log.now >= log.horizon:
        return
    if scale == 0:
        log.held_penalty += sign * (lasso * fabs(w) + 0.5 * ridge * w * w)
        return
    cdef double penalty = sign / scale, squares = sign * metric / scale / scale
    if not rule.is_proximal:
        sum_pair(&family.sums, penalty, squares, w, velocity)
    elif left != 0 and book(log, family, log.standings[c].step, penalty, squares, fabs(left), scale * lasso):
        sum_pair(&family.sums, penalty, squares, fabs(w), scale * lasso)


cdef inline bint book(
    const Backlog* log, Family* family, Py_ssize_t step, double penalty, double squares, double size, double pull
) noexcept nogil:
    """Have a pair of that `step` leave the sums when its size reaches 0. False if that has happened."""
    cdef double end = family.reach[step] + size / (family.shrinkage[step] * pull)
    cdef Py_ssize_t half, remaining = log.horizon - step
    if not end <= family.reach[log.horizon]:
        return True
    while remaining > 1:
        half = remaining // 2
        step += half if family.reach[step + half] < end else 0
        remaining -= half
    step += remaining
    if step <= log.now:
        return False
    sum_pair(
        &family.leaving[step], -penalty, -squares, family.shrinkage[step] * pull * (end - family.reach[step]), pull
    )
    return True


cdef Measures measures_behind(const Backlog* log) noexcept nogil:
    """Of the weights that are in the sums, whose slope is (decay * w + scale * lasso) / scale."""
    cdef Measures total = Measures(log.held_penalty, 0)
    cdef const PairSums* sums
    cdef double decay
    cdef Py_ssize_t f
    if log.now >= log.horizon:
        return Measures(0, 0)
    for f in range(log.family_count):
        sums, decay = &log.families[f].sums, log.families[f].decay
        total.penalty += 0.5 * decay * sums.penalty.aa
        total.squares += decay * decay * sums.squares.aa
        if log.rule.is_proximal:
            total.penalty += sums.penalty.ab
            total.squares += 2 * decay * sums.squares.ab + sums.squares.bb
    return Measures(0 if total.penalty < 0 else total.penalty, 0 if total.squares < 0 else total.squares)
