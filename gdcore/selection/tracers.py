"""The fit of each fold, and perhaps one to all the rows, carried from penalty to penalty.

Parameters are for columns measured from the centre of the shared objective.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gdcore.objective import Dataset, Objective, Penalty
from gdcore.selection.passes import FoldedBlock, RowPasses
from gdcore.solvers.default import default_solver
from gdcore.solvers.newton.l1_step import L1Model
from gdcore.solvers.newton.line_search import Evaluations
from gdcore.solvers.newton.loop import Newton
from gdcore.solvers.solver import Precision, State
from gdcore.sources.block import Block

MOST_KERNEL_ROWS, MOST_KERNEL_CELLS = 2048, 1 << 26
MOST_KERNEL_SPREAD = 1e9  # of the columns' variances: with more, the products of the rows lose the small columns

Mapper = Callable[..., Iterable[Any]]


class Tracer(ABC):
    """It has the first `count` of the fits that the folds' table of training rows lists."""

    def __init__(self, passes: RowPasses, count: int, precision: Precision, max_iter: int) -> None:
        self._passes, self._precision, self._max_iter = passes, precision, max_iter
        shared, data = passes.objective, passes.objective.data
        self._data = [
            Dataset(passes.blocks.map(partial(self._rows, shares)), data.outputs, data.class_totals, data.soft)
            for shares in passes.folds.train[:count]
        ]
        self._scales = [None if shared.penalty.scales is None else rows.scales for rows in self._data]
        self.unfinished = 0  # fits that did not converge
        self.start_from([shared.null_model[0]] * count)

    @staticmethod
    def _rows(shares: np.ndarray, item: FoldedBlock) -> Block:
        return item.weighted(shares)

    def _penalties(self, l1: float, l2: float) -> list[Penalty]:
        """Each fit standardises by its own rows."""
        return [replace(self._passes.objective.penalty, l1=l1, l2=l2, scales=scales) for scales in self._scales]

    @abstractmethod
    def start_from(self, parameters: list[np.ndarray]) -> None:
        """Have each fit go on from these, and not from its last."""

    @abstractmethod
    def solve(self, l1: float, l2: float, mapper: Mapper) -> list[np.ndarray]:
        """The parameters of each fit under this penalty. `mapper` may run fits in threads of their own."""


class SeparateTracer(Tracer):
    """Each fit runs the default solver by itself."""

    def start_from(self, parameters: list[np.ndarray]) -> None:
        self._latest = parameters

    def solve(self, l1: float, l2: float, mapper: Mapper) -> list[np.ndarray]:
        shared, results = self._passes.objective, []
        for data, penalty, start in zip(self._data, self._penalties(l1, l2), self._latest, strict=True):
            objective = Objective(data, shared.loss, penalty, shared.fit_intercept)
            solver = default_solver(objective, State(start, shared.centre), self._precision)
            results.append(solver.finish(self._max_iter).about(shared.centre))
            self.unfinished += solver.verdict != "converged"
        self._latest = results
        return results


class SharingTracer(Tracer):
    """The fits run proximal Newton in step, and share its passes."""

    @staticmethod
    def _rows(shares: np.ndarray, item: FoldedBlock) -> Block:
        return replace(item.weighted(shares), X=item.block.X.serial())

    def start_from(self, parameters: list[np.ndarray]) -> None:
        shared, precision = self._passes.objective, self._precision._replace(prove=False)
        self._solvers = [
            Newton(L1Model(shared.with_data(data), self._passes.hessian(fit)), start, precision)
            for fit, (data, start) in enumerate(zip(self._data, parameters, strict=True))
        ]

    def solve(self, l1: float, l2: float, mapper: Mapper) -> list[np.ndarray]:
        solvers, most = self._solvers, self._passes.most_fits
        runs = [s.follow(penalty, self._max_iter) for s, penalty in zip(solvers, self._penalties(l1, l2), strict=True)]
        latest: list[Any] = [None] * len(runs)
        running, sums = list(range(len(runs))), latest.copy()

        def advance(fit: int, found: tuple[float, np.ndarray] | None) -> bool:
            """Give a fit the sums that it asked for. Returns whether it asks for more."""
            run: Evaluations[np.ndarray] = runs[fit]
            try:
                latest[fit] = (
                    next(run) if found is None else run.send(solvers[fit].objective.point(latest[fit], *found))
                )
            except StopIteration as end:
                latest[fit] = end.value
                return False
            return True

        while running := [fit for fit, more in zip(running, mapper(advance, running, sums), strict=True) if more]:
            groups = (running[first : first + most] for first in range(0, len(running), most))
            sums = [found for group in groups for found in self._passes.sums(group, [latest[fit] for fit in group])]
        self.unfinished += sum(solver.verdict != "converged" for solver in solvers)
        return latest


class KernelRidge:
    """The held-out losses of ridge on few rows, from the products K of the rows with one another.

    A fold predicts ``K[test, train] (K[train, train] + c I)^-1 y``, where c is in proportion to l2. Once its K is
    tridiagonal, each penalty costs about as much as one prediction.
    """

    @staticmethod
    def suits(objective: Objective) -> bool:
        data, penalty = objective.data, replace(objective.penalty, l2=1.0, smoothing=None)
        rows = data.extent.rows
        if not (objective.loss.is_quadratic and penalty.covers_all and data.blocks.in_memory()):
            return False
        if not (rows <= min(MOST_KERNEL_ROWS, 2 * data.columns) and rows * data.columns <= MOST_KERNEL_CELLS):
            return False
        spreads = (objective.spread / penalty.curvature[:-1])[objective.free[:-1]]
        return len(spreads) > 0 and spreads.max() < MOST_KERNEL_SPREAD * spreads.min()

    def __init__(self, passes: RowPasses) -> None:
        objective, item = passes.objective, passes.blocks.in_memory()
        assert item is not None and item.block.y is not None
        X = (item.block.X.to_array() - objective.data.moments.mean * objective.fit_intercept) * objective.free[:-1]
        self._folds, products, self._curvature = [], None, objective.loss.curvature_bound
        for train, test in zip(passes.folds.train, passes.folds.test, strict=False):
            if products is None or objective.penalty.scales is not None:
                rows = Dataset(passes.blocks.map(partial(Tracer._rows, train)), objective.data.outputs)
                scales = None if objective.penalty.scales is None else rows.scales
                scaled = X / np.sqrt(replace(objective.penalty, l2=1.0, scales=scales).curvature[:-1])
                products = scaled @ scaled.T
            train, test = (item.weighted(shares).row_weights for shares in (train, test))
            self._folds.append(self._reduced(products, item.block.y, train, test, objective.fit_intercept))

    @staticmethod
    def _reduced(K: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray, centres: bool) -> tuple[Any, ...]:
        """The diagonals of the tridiagonal K; y and the test rows' K in its basis; and the test rows' y and shares."""
        train, test, used, held = train / train.sum(), test / test.sum(), np.flatnonzero(train), np.flatnonzero(test)
        roots, means = np.sqrt(train[used]), K @ train * centres
        y, columns = y - train @ y * centres, K[used] - means - (means - means @ train)[used, None]
        columns *= roots[:, None]
        work = 32 * len(used)
        reflectors, diagonal, beside, factors, _ = lapack.dsytrd((columns[:, used] * roots).T, 1, work, 1)
        sides = np.hstack([y[used] * roots[:, None], columns[:, held]])
        if len(used) > 1:
            sides[1:] = lapack.dormqr("L", "T", reflectors[1:, :-1], factors, sides[1:], max(work, 64 * len(sides.T)))[
                0
            ]
        return diagonal, beside, sides[:, : y.shape[1]], sides[:, y.shape[1] :].T, y[held], test[held]

    def held_out(self, l2: float) -> np.ndarray:
        losses = []
        for diagonal, beside, y, products, held_y, shares in self._folds:
            shifted = diagonal + max(l2 / self._curvature, 1e-14 * diagonal.max())
            duals = lapack.dgtsv(beside, shifted, beside, y)[3] if len(beside) else y / shifted
            losses.append(float((shares @ np.square(products @ duals - held_y)).mean()))
        return np.array(losses)
