"""Passes over a matrix that has far more weights than scores, by way of its transpose.

Going by column, the weights stream past and the scores stay in cache. Weights that are 0 cost nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gdcore import _native
from gdcore._native import SCORES
from gdcore.matrices.passes import DOUBLE, Arithmetic, Labelling, Passes

FEW_WEIGHTS = 0.1  # of the columns


class NoColumns:
    """Rows whose scores are all in their offsets."""

    single = False

    def __init__(self, rows: int, threads: int) -> None:
        self.shape, self.threads = (rows, 0), threads

    def native(self, double: bool) -> tuple[Any, Any]:
        return _native.f64, _native.f64.DenseRows(np.empty(self.shape))


def scored_passes(
    transposed: Any, loss: Any, labelling: Labelling, parameters: np.ndarray
) -> tuple[Passes, np.ndarray]:
    """Passes over rows whose scores are found already, but for the intercepts; and those."""
    weights, rows = parameters[:, :-1], transposed.shape[1]
    if np.count_nonzero(weights[-1] != 0) < FEW_WEIGHTS * weights.shape[1]:
        used = (weights != 0).any(axis=0).nonzero()[0]
        scores = transposed.combine_rows(used, weights.take(used, 1))
    else:
        scores = transposed.transpose_dot(weights.T)
    if labelling.offsets is not None:
        scores[:, :rows] += labelling.offsets
    passes = Passes(NoColumns(rows, transposed.threads), loss, loss.outputs, DOUBLE, labelling._replace(offsets=scores))
    return passes, parameters[:, -1:].copy()


class ColumnPasses(Passes):
    def __init__(self, X: Any, loss: Any, arithmetic: Arithmetic, labelling: Labelling) -> None:
        super().__init__(X, loss, loss.outputs, arithmetic, labelling)
        self._transposed, self._labelling = X.transposed(arithmetic.shift), labelling
        self._back = Passes(self._transposed, None, self._outputs, DOUBLE, Labelling())

    def _scored(self, parameters: np.ndarray) -> tuple[Passes, np.ndarray]:
        return scored_passes(self._transposed, self._loss, self._labelling, parameters)

    def sums(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        passes, intercepts = self._scored(parameters)
        residuals, totals = np.zeros((self._outputs, self._rows + 1)), np.empty_like(intercepts)
        loss = passes.kernels.loss_and_gradient(passes.native, intercepts, totals, residuals)
        return loss, times_columns(self._back, residuals, totals[:, 0])

    def member_sums(self, parameters: np.ndarray, table: np.ndarray, gradient: bool) -> tuple[np.ndarray, Any]:
        passes, intercepts = self._scored(parameters)
        residuals, totals, losses = (
            np.zeros((self._outputs, self._rows + 1)),
            np.empty_like(intercepts),
            np.empty(len(table)),
        )
        passes.kernels.member_sums(passes.native, intercepts, table, losses, totals, residuals)
        return losses, times_columns(self._back, residuals, totals[:, 0]) if gradient else None

    def predict(self, parameters: np.ndarray, prediction: int = SCORES) -> tuple[np.ndarray, bool]:
        passes, intercepts = self._scored(parameters)
        return passes.predict(intercepts, prediction)

    def curvatures(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        passes, intercepts = self._scored(parameters)
        return passes.curvatures(intercepts)


def times_columns(transposed: Passes, lines: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """``(lines @ X, totals)``, for lines with a number for each row of X and then a 0."""
    out = np.empty((len(lines), len(transposed) + 1))
    transposed.kernels.hypothesis(transposed.native, lines, SCORES, out[:, :-1].T)
    out[:, -1] = totals
    return out
