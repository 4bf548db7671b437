# The link functions and the check for NaN and inf, by themselves, for `gdcore.kernels`.

cdef enum:
    LINK_ROWS = 64  # a tile, in whole vectors


def probabilities(const real[:, :] scores not None, Loss loss, real[:, ::1] out not None):
    """Write the softmax of each row of scores, or the sigmoid of a single column."""
    cdef Py_ssize_t tile, start, count, r, k, rows = scores.shape[0], width = scores.shape[1]
    cdef Buffer buffer = Buffer((width + 1) * LINK_ROWS * sizeof(real))
    cdef Panel lines = Panel(<real*>buffer.data, LINK_ROWS, 1)
    cdef const real* result = lines.data + (LINK_ROWS if loss == SIGMOID else 0)
    check_length("out", out.shape[0], rows)
    check_length("A row of out", out.shape[1], width)
    check_length("A row of scores", width, 1 if loss == SIGMOID else max(width, 1))
    with nogil:
        for tile in range(ceil_div(rows, LINK_ROWS)):
            start = tile * LINK_ROWS
            count = min(LINK_ROWS, rows - start)
            for k in range(width):
                for r in range(count):
                    lines.data[k * LINK_ROWS + r] = scores[start + r, k]
            if loss == SIGMOID:
                sigmoid_probabilities(lines, ceil_div(count, LANES), False)
            else:
                softmax_probabilities(lines, width, ceil_div(count, LANES), False)
            for k in range(width):
                for r in range(count):
                    out[start + r, k] = result[k * LINK_ROWS + r]


def all_finite(const real[::1] values not None):
    """x * 0 is 0 for a finite x, and NaN for any other."""
    cdef Py_ssize_t i, whole = values.shape[0] // LANES
    cdef real lanes[16]
    cdef vec probe = vset(0)
    cdef double total = 0
    with nogil:
        for i in range(whole):
            probe = vfma(vload(&values[i * LANES]), vset(0), probe)
        vstore(lanes, probe)
        flush_lanes(lanes, 1, &total)
        for i in range(whole * LANES, values.shape[0]):
            total += values[i] * 0
    return total == 0
