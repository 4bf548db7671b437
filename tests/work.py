"""Counts the arithmetic of a call, which no busy machine can change."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from scipy.linalg import lapack

from gdcore import _native
from gdcore.curvature.crossed import Crossed
from gdcore.matrices import Coded, Matrix, Passes
from gdcore.matrices.passes import ColumnPasses

SWEEPS = ("sums", "residuals", "fold_sums", "predict", "curvatures", "rank")


def gram_products(X, weights, arithmetic, order=None, partition=None):
    rows, stored = X.shape[0] if order is None else len(order), X.cells / max(X.shape[0], 1)
    if partition is not None and not X.groups:
        stored = min(stored, partition.size)
    return rows * (stored + 1) ** 2 / 2


@contextmanager
def counted_work():
    """Yields a Counter of multiply-adds.

    "passes" has all that reads the rows or a sample of them, sampling, dual epochs and steps on a table of pairs too.
    "grams" has the products of Gram matrices, "factors" those of factorisations, and "coordinates" counts the updates
    of coordinate descent. "sweeps" counts the parameters at each point that is evaluated.
    """
    work, open_calls, cells = Counter(), [], []

    def count(owner, name, kind, cost):
        function = getattr(owner, name)

        def counting(*arguments, **options):
            if not open_calls:  # what it calls in turn is part of its own cost
                work[kind] += cost(*arguments)
            open_calls.append(name)
            try:
                return function(*arguments, **options)
            finally:
                open_calls.pop()

        patch.setattr(owner, name, counting)

    def create(passes, X, loss, outputs, arithmetic, inputs, *rest, create=Passes.__init__):
        create(passes, X, loss, outputs, arithmetic, inputs, *rest)
        passes.cost = getattr(X, "cells", X.shape[0]) * outputs * (inputs.fold_fits or 1)
        cells.append(passes.cost)

    def ascend(*arguments, ascend=_native.f64.ascend_dual):
        work["passes"] += cells[-1] * ascend(*arguments)

    def descend(columns, places, *arguments, descend=_native.f64.descend_columns):
        sweeps, is_enough = descend(columns, places, *arguments)
        work["coordinates"] += sweeps * places.shape[1]
        return sweeps, is_enough

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_native.f64, "descend_columns", descend)
        patch.setattr(Passes, "__init__", create)
        patch.setattr(_native.f64, "ascend_dual", ascend)
        for owner in (Passes, ColumnPasses):
            for name in set(SWEEPS) & set(vars(owner)):
                count(owner, name, "passes", lambda passes, *_: passes.cost)
        count(Matrix, "moments", "passes", lambda X, *_: X.cells)
        count(Matrix, "transpose_dot", "passes", lambda X, factors, *_: X.cells * factors.shape[1])
        count(Crossed, "_precondition", "passes", lambda crossed, residuals: crossed._step_cost * len(residuals))
        for owner in (Matrix, Coded):
            count(owner, "gram", "grams", gram_products)
        for name in ("dpotrf", "dpstrf"):
            count(lapack, name, "factors", lambda matrix, *_: len(matrix) ** 3 / 6)
        count(lapack, "dgeqrt", "factors", lambda _, matrix: matrix.size * min(matrix.shape))
        count(_native.f64, "minimise_on_gram", "factors", lambda H, g, l2, l1, w: np.count_nonzero(w) ** 3 / 6 + H.size)
        count(_native.f64, "add_ridge", "sweeps", lambda parameters, *_: parameters.size)
        yield work
