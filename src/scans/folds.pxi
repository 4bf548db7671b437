# Dealing rows into folds.

def deal_folds(
    const int32_t[::1] classes, const double[::1] weights, int64_t[::1] dealt not None,
    const int64_t[::1] totals not None, int64_t folds, uint64_t seed, int32_t[::1] out not None,
):
    """Write each row's fold, given how many rows of each class came before (`dealt`, which is updated).

    Every round of `folds` rows of a class gives one to each fold, from a random start. The classes' last, short
    rounds follow on from one another. A row of no weight, or alone in its class, gets `folds` and is never held out.
    """
    cdef Py_ssize_t i, k
    cdef int64_t rank, first = 0
    cdef int64_t[::1] firsts = dealt.copy()
    check(totals.shape[0] == dealt.shape[0] and folds > 0, "Each class needs its counts.")
    check(classes is None or classes.shape[0] == out.shape[0], "classes must be as long as out.")
    check(weights is None or weights.shape[0] == out.shape[0], "weights must be as long as out.")
    for k in range(totals.shape[0]):
        firsts[k] = first
        first += totals[k] % folds if totals[k] > 1 else 0
    for i in range(out.shape[0]):
        k = 0 if classes is None else classes[i]
        check(0 <= k < totals.shape[0], "A class is out of range.")
        if totals[k] < 2 or (weights is not None and weights[i] == 0):
            out[i] = <int32_t>folds
            continue
        rank, first = dealt[k], firsts[k]
        dealt[k] += 1
        if rank < totals[k] - totals[k] % folds:
            first = <int64_t>(bits_at(bits_at(seed + <uint64_t>k) + <uint64_t>(rank // folds)) >> 33)
        out[i] = <int32_t>((first + rank) % folds)
