# A block of rows as the kernels see it, dense or CSR, and the checks that make its pointers safe.

cdef struct Matrix:  # float32 or float64, with any strides (in bytes)
    const char* data
    Py_ssize_t rows, columns, row_stride, column_stride
    bint is_double


cdef struct Table:
    Matrix cells  # of a sparse table: its shape, and its stored values
    bint sparse
    bint packed  # a small table's copy, by column, in whole vectors
    const void* indices
    const void* starts
    bint long_indices
    Py_ssize_t stored, longest_row


cdef struct Selection:  # which rows a job visits, and what it subtracts from them as it loads them
    const Table* table
    const Py_ssize_t* order  # NULL: every row, in place
    Py_ssize_t length
    const real* shift  # never NULL; padded with zeros
    bint shifted
    const double* weights  # NULL: all 1


cdef inline Py_ssize_t row_at(const Selection* rows, Py_ssize_t position) noexcept nogil:
    return position if rows.order == NULL else rows.order[position]


cdef inline double weight_at(const Selection* rows, Py_ssize_t position) noexcept nogil:
    return 1.0 if rows.weights == NULL else rows.weights[row_at(rows, position)]


cdef inline Py_ssize_t item_size(const Matrix* matrix) noexcept nogil:
    return sizeof(double) if matrix.is_double else sizeof(float)


cdef inline double number_at(const char* address, bint is_double) noexcept nogil:
    return (<const double*>address)[0] if is_double else (<const float*>address)[0]


cdef inline Py_ssize_t index_at(const void* indices, Py_ssize_t i, bint is_long) noexcept nogil:
    return (<const int64_t*>indices)[i] if is_long else (<const int32_t*>indices)[i]


cdef inline bint stored_by_column(const Matrix* matrix) noexcept nogil:
    return matrix.row_stride == item_size(matrix) and matrix.columns > 1 and matrix.rows > 1


cdef object view_matrix(array, Matrix* out):
    """Point `out` at a two-dimensional array. The result keeps the memory alive."""
    cdef const float[:, :] single
    cdef const double[:, :] double_
    if array.itemsize == sizeof(double):
        double_ = array
        out[0] = Matrix(NULL, double_.shape[0], double_.shape[1], double_.strides[0], double_.strides[1], True)
        if out.rows and out.columns:
            out.data = <const char*>&double_[0, 0]
        return double_
    single = array
    out[0] = Matrix(NULL, single.shape[0], single.shape[1], single.strides[0], single.strides[1], False)
    if out.rows and out.columns:
        out.data = <const char*>&single[0, 0]
    return single


cdef object view_indices(array, const void** out):
    cdef const int32_t[::1] short
    cdef const int64_t[::1] long_
    out[0] = NULL
    if array.itemsize == sizeof(int64_t):
        long_ = array
        if long_.shape[0]:
            out[0] = &long_[0]
        return long_
    short = array
    if short.shape[0]:
        out[0] = &short[0]
    return short


cdef int check_length(str name, Py_ssize_t length, Py_ssize_t expected) except -1:
    if length != expected:
        raise ValueError(f"{name} has length {length}, but {expected} is needed.")
    return 0


cdef const double* optional_vector(str name, const double[::1] vector, Py_ssize_t length) except? NULL:
    if vector is None:
        return NULL
    check_length(name, vector.shape[0], length)
    return &vector[0] if length else NULL


@cython.final
cdef class Rows:
    """A dense array or a CSR matrix, checked and ready for the kernels. Nothing is copied."""

    cdef Table table
    cdef object views
    cdef readonly bint canonical  # no row repeats a column or has its columns out of order

    def __cinit__(self, X):
        self.canonical = True
        if not hasattr(X, "indptr"):
            self.views = view_matrix(X, &self.table.cells)
        elif sizeof(real) == sizeof(double):
            self.view_sparse(X)
        else:
            raise TypeError("Sparse rows need the float64 kernels.")
        if self.table.cells.is_double and sizeof(real) < sizeof(double):
            raise TypeError("float64 rows need the float64 kernels.")

    cdef int view_sparse(self, X) except -1:
        cdef Table* table = &self.table
        if X.indices.itemsize != X.indptr.itemsize or not X.data.flags.c_contiguous:
            raise ValueError("The sparse matrix needs contiguous data, and indices and indptr of one type.")
        self.views = (
            view_matrix(X.data[:, None], &table.cells),
            view_indices(X.indices, &table.indices),
            view_indices(X.indptr, &table.starts),
        )
        table.sparse, table.long_indices = True, X.indices.itemsize == sizeof(int64_t)
        table.stored = min(table.cells.rows, len(X.indices))
        table.cells.rows, table.cells.columns = X.shape
        check_length("The sparse matrix's indptr", len(X.indptr), table.cells.rows + 1)
        if table.cells.columns >= 2**31:
            raise ValueError(f"X has {table.cells.columns:,} columns; the limit is 2**31 - 1.")
        cdef Py_ssize_t row
        with nogil:
            row = first_malformed_row(table, &self.canonical)
        if row >= 0:
            raise ValueError(f"The sparse matrix is malformed: row {row} has an index that is out of range.")
        return 0

    cdef Buffer select(self, Selection* out, const double[::1] shift, const double[::1] weights):
        """Select every row. The result holds the shift, and must outlive `out`, as must `weights`."""
        cdef Py_ssize_t c, columns = self.table.cells.columns
        cdef const double* given = optional_vector("shift", shift, columns)
        cdef Buffer copy = Buffer(padded(columns + 1) * sizeof(real))
        if given != NULL:
            for c in range(columns):
                (<real*>copy.data)[c] = <real>given[c]
        out[0] = Selection(&self.table, NULL, self.table.cells.rows, <real*>copy.data, given != NULL, NULL)
        out.weights = optional_vector("weights", weights, out.length)
        return copy


cdef int reorder(Selection* rows, const Py_ssize_t[::1] order) except -1:
    """Visit the rows in `order`, or in place if that is None."""
    cdef Py_ssize_t i
    rows.order, rows.length = NULL, rows.table.cells.rows
    if order is None:
        return 0
    for i in range(order.shape[0]):
        if not 0 <= order[i] < rows.length:
            raise ValueError(f"Row {order[i]} is out of range.")
    rows.length = order.shape[0]
    if rows.length:
        rows.order = &order[0]
    return 0


cdef Py_ssize_t first_malformed_row(Table* table, bint* canonical) noexcept nogil:
    """The first row with an index out of range, or -1. Measures the table on the way."""
    cdef Py_ssize_t row, i, start, stop = 0, column, previous
    cdef bint is_long = table.long_indices, increasing = True
    for row in range(table.cells.rows):
        start, stop = index_at(table.starts, row, is_long), index_at(table.starts, row + 1, is_long)
        if not 0 <= start <= stop <= table.stored:
            return row
        table.longest_row = max(table.longest_row, stop - start)
        previous = -1
        for i in range(start, stop):
            column = index_at(table.indices, i, is_long)
            if <size_t>column >= <size_t>table.cells.columns:
                return row
            increasing &= column > previous
            previous = column
    table.stored, canonical[0] = stop, increasing
    return -1
