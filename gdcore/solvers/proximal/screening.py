"""Leaving out the columns that are sure to get no weight: the empty ones, and under L1 the rare words of a text.

A weight is 0 at the minimum if its gradient cannot reach the L1 threshold. Where the loss's slope has a bound, a
column's gradient is at most that bound times the column's mean size.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gdcore.matrices import Moments
from gdcore.objective import Dataset, Objective
from gdcore.solvers.solver import Optimiser, Reduced, State
from gdcore.sources.source import MemorySource

MOST_KEPT = 0.5  # of the columns: with more, a copy is not repaid


def screened(objective: Objective, emphasis: float = 1.0) -> tuple[Objective, np.ndarray] | None:
    """A centred objective with the same minimum and far fewer columns, if there is one; and those columns.

    It holds for any stronger L1 too, and for fits in which rows count up to `emphasis` times as much.
    """
    data, penalty, block = objective.data, objective.penalty, objective.blocks.in_memory()
    if block is None or not block.X.has_quick_columns:
        return None
    moments = data.moments
    sizes = np.where((moments.lowest < 0) & (moments.highest > 0), objective.sizes, np.abs(moments.mean))
    kept = np.flatnonzero(sizes > penalty.lasso(data.columns)[:-1] / (emphasis * objective.loss.slope_bound))
    if not 0 < len(kept) <= MOST_KEPT * data.columns:
        return None
    narrow = Dataset(MemorySource(replace(block, X=block.X.subset(kept))), data.outputs, data.class_totals, data.soft)
    lines = moments.mean, moments.squares, moments.lowest, moments.highest
    narrow.moments = Moments(moments.weight, *(line[kept] for line in lines))
    factors, scales = (None if line is None else line[kept] for line in (penalty.factors, penalty.scales))
    penalty = penalty._replace(factors=factors, scales=scales)
    return Objective(narrow, objective.loss, penalty, objective.fit_intercept).centred(), kept


class Screened(Reduced):
    def __init__(
        self,
        objective: Objective,
        start: State,
        narrow: Objective,
        kept: np.ndarray,
        solver_for: Callable[[Objective, State], Optimiser],
    ) -> None:
        super().__init__(objective, start)
        self._places = np.append(kept, -1)
        self.inner = solver_for(narrow, State(start.about(objective.centre).take(self._places, 1), narrow.centre))

    def parameters(self) -> np.ndarray:
        parameters = np.zeros(self.state.parameters.shape)
        parameters[:, self._places] = self.inner.parameters()
        return parameters
