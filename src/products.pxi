# The two matrix products that all dense work is made of. Both add to `out`, and both run over whole
# vectors, so their operands are padded.
#
#     dot_rows:      out[i, j] += sum over t of a[i, t] * b[j, t]     vectors along t, summed at the end
#     combine_rows:  out[i, t] += sum over j of a[i, j] * b[j, t]     vectors along t, a[i, j] broadcast

cdef enum:
    DOT_SPAN = 1024  # numbers of a row at a time, so that a group of rows of `a` stays in L1
    COMBINE_SPAN = 128  # rows of `b` at a time, so that a panel of them stays in L1


cdef struct Panel:  # element [i, j] is data[i * stride + j * step]
    real* data
    Py_ssize_t stride, step


cdef inline Py_ssize_t even_share(Py_ssize_t left, Py_ssize_t most) noexcept nogil:
    """The size of the next group: ten rows go as five and five, not as six and a slow four."""
    if left <= most:
        return left
    return most if left >= 2 * most else (left + 1) // 2


cdef inline unrolled dot_tile(
    const int height, Panel a, Panel b, Py_ssize_t b_rows, Py_ssize_t vectors, Panel out, Lookahead* ahead
) noexcept nogil:
    """`height` rows of `a` against all of `b`, four rows at a time."""
    cdef vec sums[6][4]
    cdef vec left[6]
    cdef vec right[4]
    cdef const real* rows[4]
    cdef Py_ssize_t group, t
    cdef int i, j
    for group in range(ceil_div(b_rows, 4)):
        fetch_some(ahead)
        for j in range(4):
            rows[j] = b.data + min(4 * group + j, b_rows - 1) * b.stride
            for i in range(height):
                sums[i][j] = vset(0)
        for t in range(vectors):
            if height >= 4:  # hold the shorter side in registers
                for j in range(4):
                    right[j] = vload(rows[j] + t * LANES)
                for i in range(height):
                    left[0] = vload(a.data + i * a.stride + t * LANES)
                    for j in range(4):
                        sums[i][j] = vfma(left[0], right[j], sums[i][j])
            else:
                for i in range(height):
                    left[i] = vload(a.data + i * a.stride + t * LANES)
                for j in range(4):
                    right[0] = vload(rows[j] + t * LANES)
                    for i in range(height):
                        sums[i][j] = vfma(left[i], right[0], sums[i][j])
        for i in range(height):
            vsum4(sums[i][0], sums[i][1], sums[i][2], sums[i][3], out.data + i * out.stride + 4 * group)


cdef outlined dot_rows(
    Panel a, Py_ssize_t a_rows, Panel b, Py_ssize_t b_rows, Py_ssize_t length, Panel out, Lookahead* ahead
) noexcept nogil:
    cdef Py_ssize_t i, t = 0, vectors, height
    cdef Panel left = a, right = b, sums = out
    while t < length:
        vectors = even_share(ceil_div(length - t, LANES), DOT_SPAN // LANES)
        right.data = b.data + t
        i = 0
        while i < a_rows:
            height = even_share(a_rows - i, 6 if REGISTERS == 32 else 3)
            left.data, sums.data = a.data + i * a.stride + t, out.data + i * out.stride
            if height == 1:
                dot_tile(1, left, right, b_rows, vectors, sums, ahead)
            elif height == 2:
                dot_tile(2, left, right, b_rows, vectors, sums, ahead)
            elif height == 3 or REGISTERS < 32:
                dot_tile(3, left, right, b_rows, vectors, sums, ahead)
            elif height == 4:
                dot_tile(4, left, right, b_rows, vectors, sums, ahead)
            elif height == 5:
                dot_tile(5, left, right, b_rows, vectors, sums, ahead)
            else:
                dot_tile(6, left, right, b_rows, vectors, sums, ahead)
            i += height
        t += vectors * LANES


cdef inline unrolled combine_step(
    const int height, const int width, const real* a, Py_ssize_t stride, const real* b, vec* sums
) noexcept nogil:
    cdef vec row[4]
    cdef vec factor
    cdef int i, v
    for v in range(width):
        row[v] = vload(b + v * LANES)
    for i in range(height):
        factor = vset(a[i * stride])
        for v in range(width):
            sums[i * width + v] = vfma(factor, row[v], sums[i * width + v])


cdef inline unrolled combine_tile(
    const int height, const int width, Panel a, Panel b, Py_ssize_t b_rows, Panel out
) noexcept nogil:
    """`height` rows by `width` vectors of `out`."""
    cdef vec sums[24]
    cdef vec odd_sums[4]
    cdef const real* factors = a.data
    cdef const real* row = b.data
    cdef real* target
    cdef Py_ssize_t _
    cdef int i, v
    for i in range(height):
        for v in range(width):
            sums[i * width + v] = vset(0)
    if height * width <= 4:  # too few sums to hide the latency of an fma: keep odd rows apart
        for i in range(height * width):
            odd_sums[i] = vset(0)
        for _ in range(b_rows // 2):
            combine_step(height, width, factors, a.stride, row, sums)
            combine_step(height, width, factors + a.step, a.stride, row + b.stride, odd_sums)
            factors += 2 * a.step
            row += 2 * b.stride
        for i in range(height * width):
            sums[i] = vadd(sums[i], odd_sums[i])
        b_rows %= 2
    for _ in range(b_rows):
        combine_step(height, width, factors, a.stride, row, sums)
        factors += a.step
        row += b.stride
    for i in range(height):
        for v in range(width):
            target = out.data + i * out.stride + v * LANES
            vstore(target, vadd(vload(target), sums[i * width + v]))


cdef inline unrolled combine_panel(
    const int width, Panel a, Py_ssize_t a_rows, Panel b, Py_ssize_t b_rows, Panel out, Lookahead* ahead
) noexcept nogil:
    """Every row of `out`, `width` vectors wide."""
    cdef Py_ssize_t height
    cdef bint tall = REGISTERS == 32 or width <= 2
    while a_rows > 0:
        fetch_some(ahead)
        height = even_share(a_rows, 6 if tall else 2)
        if height == 1:
            combine_tile(1, width, a, b, b_rows, out)
        elif height == 2 or not tall:
            combine_tile(2, width, a, b, b_rows, out)
        elif height == 3:
            combine_tile(3, width, a, b, b_rows, out)
        elif height == 4:
            combine_tile(4, width, a, b, b_rows, out)
        elif height == 5:
            combine_tile(5, width, a, b, b_rows, out)
        else:
            combine_tile(6, width, a, b, b_rows, out)
        a.data += height * a.stride
        out.data += height * out.stride
        a_rows -= height


cdef outlined combine_rows(
    Panel a, Py_ssize_t a_rows, Panel b, Py_ssize_t b_rows, Py_ssize_t length, Panel out,
    bint upper_only, Lookahead* ahead,
) noexcept nogil:
    """With `upper_only`, most of what lies below the diagonal of `out` is skipped."""
    cdef Py_ssize_t j = 0, t, depth, width, height
    cdef Panel left = a, right = b, sums = out
    while j < b_rows:
        depth = even_share(b_rows - j, COMBINE_SPAN)
        left.data = a.data + j * a.step
        t = 0
        while t < length:
            width = even_share(ceil_div(length - t, LANES), 4 if REGISTERS == 32 or a_rows <= 2 else 2)
            height = min(a_rows, t + width * LANES) if upper_only else a_rows
            right.data, sums.data = b.data + j * b.stride + t, out.data + t
            if width == 1:
                combine_panel(1, left, height, right, depth, sums, ahead)
            elif width == 2:
                combine_panel(2, left, height, right, depth, sums, ahead)
            elif width == 3:
                combine_panel(3, left, height, right, depth, sums, ahead)
            else:
                combine_panel(4, left, height, right, depth, sums, ahead)
            t += width * LANES
        j += depth
