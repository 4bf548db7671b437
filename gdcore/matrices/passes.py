"""A loss over the rows of one matrix, as the kernels run it.

Parameters are one float64 array with a row for each output: its coefficients W, and then its intercept b.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gdcore import _native
from gdcore._native import CLASS_NUMBERS, SCORES

FEW_NONZERO = 0.1  # share of the coefficients, under which it pays to skip those that are 0


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """How parameters apply to rows: ``z = (x - shift - folded) @ W.T + b``.

    The shift is subtracted from each cell as it is loaded. What is folded goes into b, which costs nothing.
    """

    double: bool = False  # compute on float32 rows in float64
    shift: np.ndarray | None = None
    folded: np.ndarray | None = None


DOUBLE = Arithmetic(double=True)


class RowInputs(NamedTuple):
    """What the rows have besides their cells: targets, weights, offsets and folds."""

    y: np.ndarray | None = None  # int32 class numbers, or a column of floats for each output
    weights: np.ndarray | None = None
    offsets: np.ndarray | None = None  # added to the linear predictors: one vector, or one for each output
    codes: np.ndarray | None = None  # int32, by which each of several fits weighs the rows
    fold_fits: int = 0  # how many such fits share a pass


class Passes:
    """The kernels' passes over one matrix. It holds their workspace, so only one thread may call it at a time."""

    def __init__(
        self, X: Any, loss: Any, outputs: int, arithmetic: Arithmetic, inputs: RowInputs, batch_rows: int = 0
    ) -> None:
        self.kernels, rows = X.native(arithmetic.double)
        outputs *= inputs.fold_fits or 1
        self._rows, self._loss, self._outputs = X.shape[0], loss, outputs
        self._dtype = np.float32 if X.single and not arithmetic.double else np.float64
        if loss and inputs.y is not None and inputs.y.ndim == 2:  # the sigmoid takes only the last column
            inputs = inputs._replace(y=inputs.y[:, -loss.outputs :])
        self.native = self.kernels.Pass(
            rows, outputs, X.threads, arithmetic.shift, arithmetic.folded, loss and loss.kernel(self.kernels),
            *inputs, batch_rows,
        )  # fmt: skip

    def __len__(self) -> int:
        return self._rows

    def sums(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The weighted sums over rows of the loss and of its gradient."""
        out = np.empty(parameters.shape)
        return self.kernels.loss_and_gradient(self.native, parameters, out), out

    def residuals(self, parameters: np.ndarray) -> np.ndarray:
        """Return each row's weight times the loss's first derivative, with shape (outputs, rows)."""
        residuals = np.empty((self._outputs, self._rows), self._dtype)
        self.kernels.loss_and_gradient(self.native, parameters, np.empty(parameters.shape), residuals)
        return residuals

    def fold_sums(self, parameters: np.ndarray, table: np.ndarray, gradient: bool) -> tuple[np.ndarray, Any]:
        """Return `sums` for fold fits with stacked parameters. A fit's row of `table` weighs the rows' codes."""
        losses, out = np.empty(len(table)), np.empty(parameters.shape) if gradient else None
        self.kernels.fold_sums(self.native, parameters, table, losses, out)
        return losses, out

    def predict(self, parameters: np.ndarray, prediction: int = SCORES) -> tuple[np.ndarray, bool]:
        """Return the predictions for each row, and whether all the linear predictors were finite."""
        width = self._outputs if prediction == SCORES else 1 if prediction == CLASS_NUMBERS else self._loss.mean_count
        out = np.empty((self._rows, width), self._dtype)
        return out, self.kernels.hypothesis(self.native, parameters, prediction, out)

    def curvatures(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weight times the loss's second derivative: its sum for each row, and for each output."""
        by_row, by_output = np.empty(self._rows), np.empty(self._outputs)
        self.kernels.curvatures(self.native, parameters, by_row, by_output)
        return by_row, by_output

    def rank(
        self, parameters: np.ndarray, factors: np.ndarray, floor: float, start: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's importance and priority for sampling.

        Importance is ``weight * (curvature + floor) * (1 + factors @ (x - shift) ** 2)``. Priority is that over a hash
        in (0, 1] of the row's position, counted from `start`.
        """
        importance, priority = np.empty((2, self._rows), np.float32)
        self.kernels.rank_rows(self.native, parameters, factors, floor, start, importance, priority)
        return importance, priority


class NoColumns:
    """A matrix with no columns, for rows whose linear predictors are given as offsets."""

    single = False

    def __init__(self, rows: int, threads: int) -> None:
        self.shape, self.threads = (rows, 0), threads

    def native(self, double: bool) -> tuple[Any, Any]:
        return _native.f64, _native.f64.DenseRows(np.empty(self.shape))


def passes_on_predictors(
    transposed: Any, loss: Any, inputs: RowInputs, parameters: np.ndarray
) -> tuple[Passes, np.ndarray]:
    """Compute ``X @ W.T`` from the transpose. Return passes that take it as their offsets, and the intercepts."""
    coefficients, rows = parameters[:, :-1], transposed.shape[1]
    if np.count_nonzero(coefficients[-1] != 0) < FEW_NONZERO * coefficients.shape[1]:
        used = (coefficients != 0).any(axis=0).nonzero()[0]
        z = transposed.combine_rows(used, coefficients.take(used, 1))
    else:
        z = transposed.transpose_dot(coefficients.T)
    if inputs.offsets is not None:
        z[:, :rows] += inputs.offsets
    passes = Passes(NoColumns(rows, transposed.threads), loss, loss.outputs, DOUBLE, inputs._replace(offsets=z))
    return passes, parameters[:, -1:].copy()


class ColumnPasses(Passes):
    """Passes by way of the transpose, for a matrix that has far more coefficients than linear predictors.

    The coefficients stream past while the linear predictors stay in cache, and those that are 0 cost nothing.
    """

    def __init__(self, X: Any, loss: Any, arithmetic: Arithmetic, inputs: RowInputs) -> None:
        super().__init__(X, loss, loss.outputs, arithmetic, inputs)
        self._transposed, self._inputs = X.transposed(arithmetic.shift), inputs
        self._transposed_passes = Passes(self._transposed, None, self._outputs, DOUBLE, RowInputs())

    def _on_predictors(self, parameters: np.ndarray) -> tuple[Passes, np.ndarray]:
        return passes_on_predictors(self._transposed, self._loss, self._inputs, parameters)

    def sums(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        passes, intercepts = self._on_predictors(parameters)
        residuals, totals = np.zeros((self._outputs, self._rows + 1)), np.empty_like(intercepts)
        loss = passes.kernels.loss_and_gradient(passes.native, intercepts, totals, residuals)
        return loss, times_columns(self._transposed_passes, residuals, totals[:, 0])

    def fold_sums(self, parameters: np.ndarray, table: np.ndarray, gradient: bool) -> tuple[np.ndarray, Any]:
        passes, intercepts = self._on_predictors(parameters)
        residuals, totals = np.zeros((self._outputs, self._rows + 1)), np.empty_like(intercepts)
        losses = np.empty(len(table))
        passes.kernels.fold_sums(passes.native, intercepts, table, losses, totals, residuals)
        return losses, times_columns(self._transposed_passes, residuals, totals[:, 0]) if gradient else None

    def predict(self, parameters: np.ndarray, prediction: int = SCORES) -> tuple[np.ndarray, bool]:
        passes, intercepts = self._on_predictors(parameters)
        return passes.predict(intercepts, prediction)

    def curvatures(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        passes, intercepts = self._on_predictors(parameters)
        return passes.curvatures(intercepts)


def times_columns(transposed: Passes, vectors: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return ``(vectors @ X, totals)``. Each vector has a number for each row of X, and then a 0."""
    out = np.empty((len(vectors), len(transposed) + 1))
    transposed.kernels.hypothesis(transposed.native, vectors, SCORES, out[:, :-1].T)
    out[:, -1] = totals
    return out
