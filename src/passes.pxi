# The passes with weights, as Python calls them.

cdef enum:
    PACKED_COLUMNS = 32
    PACKED_BYTES = 1 << 18


@cython.final
cdef class Pass:
    """A loss on a block of rows, with the working memory for passes over it. One thread may use it at a time.

    Parameters are float64, a row of weights and then the intercept for each output, and apply to
    x - shift - offset. The shift is subtracted from each cell as it is loaded. The offset is folded into
    the intercepts, which is free but loses digits when it is large beside the spread of the column.
    """

    cdef Plan plan
    cdef Crew crew
    cdef Buffer parameters, packed_cells
    cdef Table packed_table
    cdef object kept_alive
    cdef const double* offset
    cdef Py_ssize_t batch_rows

    def __cinit__(
        self, Rows rows not None, Loss loss, Py_ssize_t outputs, int threads, y=None,
        const double[::1] weights=None, const double[::1] shift=None, const double[::1] offset=None,
        Py_ssize_t batch_rows=0,
    ):
        cdef Plan* plan = &self.plan
        if not SQUARED <= loss <= SOFTMAX or not 0 < outputs < 2**24 or (loss == SIGMOID and outputs > 1):
            raise ValueError(f"Loss {loss} cannot have {outputs} outputs.")
        shift_copy = rows.select(&plan.rows, shift, weights)
        plan.loss, plan.outputs, plan.columns = loss, outputs, rows.table.cells.columns
        self.offset = optional_vector("offset", offset, plan.columns)
        self.kept_alive = rows, weights, shift_copy, offset, None if y is None else self.view_targets(y)
        if y is not None and batch_rows <= 0:
            self.pack_if_small()
        lay_out(plan, batch_rows > 0)
        cdef Py_ssize_t used = 0
        reserve(&used, plan.weight_count * sizeof(real))
        self.parameters = Buffer(used + outputs * sizeof(double))
        plan.weights.data, plan.intercepts = <real*>self.parameters.data, <double*>(self.parameters.data + used)
        self.batch_rows = min(batch_rows, plan.rows.length) if batch_rows > 0 else plan.rows.length
        self.crew = Crew.hire(
            workload_of(plan, self.batch_rows, batch_rows > 0),
            plan.scratch_bytes,
            1 if y is None else plan.weight_count + outputs + 1,
            threads,
        )
        if batch_rows > 0 and self.crew.threads * self.crew.chunk_rows >= self.batch_rows:
            plan.skip = max(self.batch_rows - self.crew.chunk_rows, 0)

    cdef int pack_if_small(self) except -1:
        """A table that stays in cache runs fastest from a copy that is stored by column, already shifted."""
        cdef Selection* rows = &self.plan.rows
        cdef Py_ssize_t columns = self.plan.columns, stride = packed_stride(rows.length), size = sizeof(real)
        cdef Lookahead ahead
        if rows.table.sparse or columns > PACKED_COLUMNS or columns * stride * size > PACKED_BYTES:
            return 0
        self.packed_cells = Buffer(columns * stride * size)
        memset(&ahead, 0, sizeof(Lookahead))
        pack_tile(rows, 0, rows.length, True, Panel(<real*>self.packed_cells.data, stride, 1), &ahead)
        self.packed_table.cells = Matrix(self.packed_cells.data, rows.length, columns, size, stride * size, size == 8)
        self.packed_table.packed = True
        rows.table, rows.shifted = &self.packed_table, False
        return 0

    cdef object view_targets(self, y):
        """Class numbers (int32, one dimension), or a column of floats for each output."""
        cdef Plan* plan = &self.plan
        cdef const int32_t[::1] labels
        check_length("y", len(y), plan.rows.length)
        if y.ndim == 2:
            check_length("A row of y", y.shape[1], plan.outputs)
            return view_matrix(y, &plan.targets)
        if plan.loss == SQUARED:
            raise ValueError("Squared error needs a column of targets for each output.")
        labels = y  # compared with class numbers, and never used as an index
        if labels.shape[0]:
            plan.labels = &labels[0]
        return labels

    cdef int load(self, const double[:, ::1] parameters, bint with_targets) except -1:
        check_parameters("parameters", parameters, self.plan.outputs, self.plan.columns)
        if with_targets and self.crew.size == 1:
            raise ValueError("This pass has no targets.")
        reorder(&self.plan.rows, None)
        load_parameters(&self.plan, &parameters[0, 0], self.offset)
        return 0

    def sums(self, const double[:, ::1] parameters not None, Summand summand, double[:, ::1] out not None):
        """Write the weighted sum over rows of `summand`, and return that of the loss."""
        cdef GradientJob job = GradientJob(&self.plan, summand)
        self.load(parameters, True)
        check_parameters("out", out, self.plan.outputs, self.plan.columns)
        with nogil:
            self.crew.run(gradient_chunk, &job, 0, self.plan.rows.length)
        if summand == CURVATURE_OF_SQUARES:
            return unload_sums(&self.plan, self.crew.total, NULL, 1.0, &out[0, 0])
        return unload_sums(&self.plan, self.crew.total, self.offset, 1.0, &out[0, 0])

    def descend(
        self, Stepper stepper not None, const double[::1] rates not None, const Py_ssize_t[::1] order,
        double mean_weight, double[::1] losses not None, double[::1] norms not None,
    ):
        """Take a step for each rate, and return how many succeeded.

        With an `order`, each step takes the next batch of its rows. Without one, each takes every row.
        A step, even one that fails, records the objective and the gradient's length before its update.
        """
        cdef Plan* plan = &self.plan
        cdef GradientJob job = GradientJob(plan, GRADIENT)
        cdef Py_ssize_t step = 0, start, stop, steps = rates.shape[0]
        cdef Py_ssize_t stride = 0 if order is None else self.batch_rows
        cdef Buffer buffer = Buffer(plan.outputs * (plan.columns + 1) * sizeof(double))
        cdef double* gradient = <double*>buffer.data
        self.load(stepper.parameters, True)
        if order is not None and plan.rows.table.packed:
            raise ValueError("Only a pass that was made for batches takes an order.")
        reorder(&plan.rows, order)
        check_length("losses", losses.shape[0], steps)
        check_length("norms", norms.shape[0], steps)
        if (steps - 1) * stride >= plan.rows.length:
            raise ValueError(f"There are too few rows for {steps} steps.")
        with nogil:
            while step < steps:
                start = step * stride
                stop = min(start + self.batch_rows, plan.rows.length)
                load_parameters(plan, &stepper.parameters[0, 0], self.offset)
                self.crew.run(gradient_chunk, &job, start, stop)
                losses[step] = unload_sums(
                    plan, self.crew.total, self.offset, 1 / ((stop - start) * mean_weight), gradient
                )
                if not stepper.advance(rates[step], gradient, &losses[step], &norms[step]):
                    break
                step += 1
        return step

    def predict(self, const double[:, ::1] parameters not None, Link link, real[:, ::1] out not None):
        """Write a row of `out` for each row. Return whether every score was finite."""
        cdef PredictionJob job = PredictionJob(&self.plan, link, self.plan.outputs, NULL)
        if link == CLASS_NUMBERS:
            job.width = 1
        elif link != SCORES and self.plan.loss == SIGMOID:
            job.width = 2
        self.load(parameters, False)
        check_length("out", out.shape[0], self.plan.rows.length)
        check_length("A row of out", out.shape[1], job.width)
        if out.shape[0]:
            job.out = &out[0, 0]
        with nogil:
            self.crew.run(prediction_chunk, &job, 0, self.plan.rows.length)
        return self.crew.total[0] == 0

    def rank_rows(
        self, const double[:, ::1] parameters not None, const double[::1] inverse_squares not None,
        double floor, uint64_t position, float[::1] importance not None, float[::1] priority not None,
    ):
        """Write each row's importance to the Hessian, and its priority in a sample."""
        cdef Py_ssize_t c, columns = self.plan.columns
        cdef Buffer line = Buffer(padded(columns) * sizeof(real))
        cdef ImportanceJob job = ImportanceJob(&self.plan, Panel(<real*>line.data, 0, 1), floor, position, NULL, NULL)
        self.load(parameters, False)
        check_length("inverse_squares", inverse_squares.shape[0], columns)
        check_length("importance", importance.shape[0], self.plan.rows.length)
        check_length("priority", priority.shape[0], self.plan.rows.length)
        for c in range(columns):
            job.inverse_squares.data[c] = <real>inverse_squares[c]
        if importance.shape[0]:
            job.importance, job.priority = &importance[0], &priority[0]
        with nogil:
            self.crew.run(importance_chunk, &job, 0, self.plan.rows.length)
