# One sweep of coordinate descent on g . s + s^T H s / 2 + the elastic net of w + s, where H is too large to form.
#
# It keeps `changes`, the rows' scores of s. A row's Hessian is diag(masses), less masses means^T if its outputs are
# coupled; the last line of `changes` is then their average under the means.
#
# Where they are not, the intercept follows each weight, as if the column were centred. That move is kept apart
# until the sweep ends, so that it costs nothing.

cdef inline unrolled visit_column(
    const bint coupled, const bint moves, const int32_t* rows, const double* values, Py_ssize_t length,
    const double* masses, const double* means, double* changes, double* averages, double* result,
) noexcept nogil:
    """If it `moves`, add result[0] times the column to the changes. Else find the slope that they add."""
    cdef Py_ssize_t i, r
    cdef double total = 0, amount = result[0]
    for i in range(length):
        r = rows[i]
        if moves:
            changes[r] += amount * values[i]
            if coupled:
                averages[r] += amount * values[i] * means[r]
        else:
            total += values[i] * masses[r] * (changes[r] - averages[r] if coupled else changes[r])
    result[0] = total


def sweep_columns(
    SparseRows columns not None, const Py_ssize_t[:, ::1] places not None, const double[:, ::1] terms not None,
    const double[:, ::1] masses not None, const double[:, ::1] means, double[:, ::1] measures not None,
    double[::1] weights not None, double[:, ::1] changes not None,
):
    """Return the model's fall. `columns` has a float64 row for each column of X, and 32-bit indices.

    For each weight, `places` has its output and its row of `columns`, which is -1 for an intercept, and `terms`
    has its gradient, ridge and lasso. `measures` starts as zeros, and keeps its curvature and its column's mass.
    The weights go output by output, and each output ends with its intercept, unless that is held still.
    """
    cdef const Storage* storage = &columns.storage
    cdef Py_ssize_t i, j, k, line, first, length, count = weights.shape[0], n = storage.width
    cdef Py_ssize_t outputs = changes.shape[0] - 1
    cdef bint coupled = means is not None
    check_shape("terms", terms, 3, count)
    check_shape("changes", changes, max(outputs, 1) + 1, max(n, 1))
    check_shape("masses", masses, outputs if coupled else 1, n)
    check_shape("means", means if coupled else masses, masses.shape[0], n)
    check_shape("measures", measures, 2, count)
    if places.shape[0] != 2 or places.shape[1] != count or storage.long_indices or not storage.cells.is_double:
        raise ValueError("places or columns has the wrong form.")
    for j in range(count):
        if not (0 <= places[0, j] < outputs and -1 <= places[1, j] < storage.cells.rows):
            raise ValueError(f"The place of weight {j} is out of range.")
    cdef Buffer all_rows = Buffer(n * sizeof(int32_t)), ones = Buffer(n * sizeof(double))
    cdef const int32_t* rows
    cdef const double* values
    cdef const double* mass
    cdef const double* mean = NULL
    cdef double* averages = &changes[outputs, 0]
    cdef double old, new, slope = 0, curvature, column_mass, fall = 0, total = 0, follow = 0, drift = 0
    cdef Py_ssize_t intercept = -1
    with nogil:
        for i in range(n):
            (<int32_t*>all_rows.data)[i], (<double*>ones.data)[i] = <int32_t>i, 1
            total += masses[0, i]
        for j in range(count - 1, -1, -1):
            k, line, old = places[0, j], places[1, j], weights[j]
            rows, values, length = <int32_t*>all_rows.data, <double*>ones.data, n
            if line >= 0:
                first = (<const int32_t*>storage.starts)[line]
                rows, values = <const int32_t*>storage.indices + first, <const double*>storage.cells.data + first
                length = (<const int32_t*>storage.starts)[line + 1] - first
            mass = &masses[k if coupled else 0, 0]
            if coupled:
                mean = &means[k, 0]
                visit_column(True, False, rows, values, length, mass, mean, &changes[k, 0], averages, &slope)
            else:
                visit_column(False, False, rows, values, length, mass, mean, &changes[k, 0], averages, &slope)
            if measures[0, j] == 0:
                curvature = column_mass = 0
                for i in range(length):
                    column_mass += values[i] * mass[rows[i]]
                    curvature += values[i] * values[i] * mass[rows[i]] * (1 - mean[rows[i]] if coupled else 1)
                measures[0, j], measures[1, j] = curvature + terms[1, j] + 1e-150, column_mass
            curvature, column_mass = measures[0, j], measures[1, j]
            follow = column_mass / total if intercept >= 0 else 0
            curvature = max(curvature - follow * column_mass, 1e-10 * curvature)
            slope += terms[0, j] + terms[1, j] * old + drift * column_mass
            new = weights[j] = shrunk(old * curvature - slope, terms[2, j]) / curvature
            if new != old:
                fall += curvature * (new - old) * (new - old) / 2
                slope, drift = new - old, drift - follow * (new - old)
                if coupled:
                    visit_column(True, True, rows, values, length, mass, mean, &changes[k, 0], averages, &slope)
                else:
                    visit_column(False, True, rows, values, length, mass, mean, &changes[k, 0], averages, &slope)
            if line < 0 and not coupled and total > 0:
                intercept = j
            if intercept >= 0 and (j == 0 or places[0, j - 1] != k):
                for i in range(n):
                    changes[k, i] += drift
                weights[intercept] += drift
                intercept, drift = -1, 0
    return fall
