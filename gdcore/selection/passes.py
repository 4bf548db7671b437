"""The losses of several fits, each on its own rows and without a penalty."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gdcore.matrices import Arithmetic, Passes
from gdcore.objective import Loss, Objective
from gdcore.selection.folds import Folds
from gdcore.sources.block import Block

SHARED_SIZE, MOST_FITS = 1 << 21, 64  # parameters and fits in one pass; with more, it no longer waits on the rows
SLICE_CELLS = 1 << 18  # of held-out rows that are gathered at a time
MOST_GRAM_COLUMNS, MOST_GRAM_CELLS = 2048, 1 << 26


@dataclass(eq=False)
class FoldedBlock:
    block: Block
    codes: np.ndarray
    _passes: dict[int, Passes] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[type, tuple[Block, np.ndarray]]:
        return FoldedBlock, (self.block, self.codes)

    def sums(
        self, loss: Loss, arithmetic: Arithmetic, parameters: np.ndarray, table: np.ndarray, gradient: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        if (fits := len(table)) not in self._passes:
            inputs = self.block.inputs._replace(codes=self.codes, fold_fits=fits)
            self._passes[fits] = self.block.X.passes(loss, arithmetic, inputs)
        return self._passes[fits].fold_sums(parameters, table, gradient)

    def weighted(self, table_row: np.ndarray) -> Block:
        shares = table_row[self.codes]
        return self.block.weighted(shares if self.block.weights is None else shares * self.block.weights)


def _add(a: tuple[np.ndarray, np.ndarray], b: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return a[0] + b[0], a[1] + b[1]


class RowPasses:
    def __init__(self, objective: Objective, folds: Folds) -> None:
        self.objective, self.folds = objective, folds
        codes_of, count = folds.codes_of, folds.train.shape[1]
        self.blocks = objective.blocks.map(lambda block: FoldedBlock(block, codes_of(block)))
        totals = self.blocks.reduce(lambda item: np.bincount(item.codes, item.block.weights, count), operator.add)
        train, test = folds.train @ totals, folds.test @ totals
        if not (filled := np.minimum(train[: len(test)], test) > 0).all():
            raise ValueError(f"Fold {filled.argmin()} of cv has no rows with weight to train on, or none to test on.")
        self._weights, self._test = train, folds.test / test[:, None]
        largest = (folds.train / train[:, None]).max()
        self.emphasis = float(largest * totals.sum())  # the most by which a fit multiplies a row's share
        self.most_fits = min(max(SHARED_SIZE // objective.null_model[0].size, 1), MOST_FITS)

    def hessian(self, fit: int) -> np.ndarray | None:
        """A fit's Hessian, if it is constant and known."""
        return None

    def sums(self, fits: list[int], parameters: Sequence[np.ndarray]) -> list[tuple[float, np.ndarray]]:
        """As `Objective.sums`, for each fit on its own rows."""
        losses, gradients = self._sums(np.concatenate(parameters), self.folds.train[fits])
        return list(zip(losses.tolist(), gradients.reshape(len(fits), *parameters[0].shape), strict=True))

    def held_out(self, candidates: list[list[np.ndarray]]) -> np.ndarray:
        """The mean loss on each fold's test rows, candidates x folds, from the parameters of each of those fits."""
        folds = len(self._test)
        if len(candidates) == 1 and folds <= self.most_fits:  # one pass costs less than gathering the folds' rows
            loss, arithmetic, table = self.objective.loss, self.objective.arithmetic, self._test
            stacked = np.concatenate(candidates[0][:folds])
            losses = self.blocks.reduce(
                lambda item: item.sums(loss, arithmetic, stacked, table, False)[0], operator.add
            )
            return losses[None]
        return np.transpose([self._of_fold(fold, [fits[fold] for fits in candidates]) for fold in range(folds)])

    def _of_fold(self, fold: int, parameters: Sequence[np.ndarray]) -> np.ndarray:
        loss, arithmetic, stacked = self.objective.loss, self.objective.arithmetic, np.concatenate(parameters)
        table = np.tile(self._test[fold], (len(parameters), 1))

        def losses(item: FoldedBlock) -> np.ndarray:
            if item.block.X.goes_by_column(len(stacked), arithmetic, len(table)):  # which cannot leave rows out
                return item.sums(loss, arithmetic, stacked, table, gradient=False)[0]
            rows, total = np.flatnonzero((table[0] > 0)[item.codes]), np.zeros(len(table))
            step = max(SLICE_CELLS, 8 * stacked.shape[1]) * len(item.block) // (item.block.X.cells + 1) + 1
            for start in range(0, len(rows), step):
                piece = FoldedBlock(item.block.take(some := rows[start : start + step]), item.codes[some])
                total += piece.sums(loss, arithmetic, stacked, table, gradient=False)[0]
            return total

        return self.blocks.reduce(losses, operator.add)

    def _sums(self, parameters: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loss, arithmetic = self.objective.loss, self.objective.arithmetic
        return self.blocks.reduce(lambda item: item.sums(loss, arithmetic, parameters, table), _add)


class GramPasses(RowPasses):
    """A quadratic loss is all in its value, gradient and Hessian at one point, so the rows are needed only once."""

    @staticmethod
    def suits(objective: Objective, folds: Folds) -> bool:
        data, (fits, codes) = objective.data, folds.train.shape
        if not objective.loss.is_quadratic or data.columns > min(MOST_GRAM_COLUMNS, data.extent.rows // 2):
            return False
        return codes <= MOST_FITS and (codes + 2 * fits) * data.columns**2 <= MOST_GRAM_CELLS

    def __init__(self, objective: Objective, folds: Folds) -> None:
        super().__init__(objective, folds)
        self._origin, count = objective.null_model[0], folds.train.shape[1]
        self._losses, gradients = self._sums(np.tile(self._origin, (count, 1)), np.eye(count))
        self._gradients = gradients.reshape(count, *self._origin.shape)
        self._hessians = self.blocks.reduce(partial(_grams, objective.arithmetic, count), operator.add)
        self._hessians *= objective.loss.curvature_bound
        self._expansions, self._tests = (list(map(self._expansion, table)) for table in (folds.train, self._test))

    def hessian(self, fit: int) -> np.ndarray:
        return self._expansions[fit][2] / self._weights[fit]

    def sums(self, fits: list[int], parameters: Sequence[np.ndarray]) -> list[tuple[float, np.ndarray]]:
        return [self._at(values, *self._expansions[fit]) for fit, values in zip(fits, parameters, strict=True)]

    def held_out(self, candidates: list[list[np.ndarray]]) -> np.ndarray:
        return np.array(
            [[self._at(p, *test)[0] for p, test in zip(fits, self._tests, strict=False)] for fits in candidates]
        )

    def _expansion(self, shares: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        return (
            float(shares @ self._losses),
            np.tensordot(shares, self._gradients, 1),
            np.tensordot(shares, self._hessians, 1),
        )

    def _at(
        self, parameters: np.ndarray, loss: float, gradient: np.ndarray, hessian: np.ndarray
    ) -> tuple[float, np.ndarray]:
        step = parameters - self._origin
        there = gradient + step.dot(hessian)
        return max(loss + float((gradient + there).ravel().dot(step.ravel())) / 2, 0.0), there


def _grams(arithmetic: Arithmetic, count: int, item: FoldedBlock) -> np.ndarray:
    X, weights = item.block.X, item.block.weights
    return np.array([X.gram(weights, arithmetic, np.flatnonzero(item.codes == code)) for code in range(count)])
