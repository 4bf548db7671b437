"""Mini-batches of a wide matrix, where a weight is brought up to date only when a batch holds its column.

All are, at the end of each period of steps. Periods begin at fixed places in an epoch, and one that is cut short is
remembered as it stood, so that a continued run rounds as an unbroken one does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gdcore import _native
from gdcore.matrices import Passes
from gdcore.objective import Dataset, Objective

# Costs, in units of a dense step of one weight.
CELL_COST = 12  # of a batch's stored value, whose weight is not in cache
SETTLING_COST = 4  # of a weight, in each period
MAP_COST = 0.15  # in each step, of each family, for each step of the period
PERIOD_COST = 1 << 26  # about a fifth of a second, after which Ctrl-C is looked for
MOST_FAMILIES = 64  # of columns that decay alike; it takes odd penalty factors to make more
FEWEST_WEIGHTS = 1 << 12  # with which a dense step costs more than calling for a lazy one


def is_worthwhile(objective: Objective, batch_size: int, momentum: float) -> bool:
    """Under both L1 and momentum, a weight that is left behind has no closed form."""
    data = objective.data
    if (objective.penalty.l1 and momentum) or data.columns * data.outputs < FEWEST_WEIGHTS:
        return False
    steps = data.extent.rows / batch_size
    return (CELL_COST * data.extent.cells + SETTLING_COST * data.columns) / steps < data.columns


def in_few_families(scale: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """`scale`, lowered until each column's ``scale * ridge`` is a power of two."""
    return np.divide(np.ldexp(0.5, np.frexp(scale * ridge)[1]), ridge, out=scale.copy(), where=scale * ridge > 0)


class LazySteps:
    """Steps `stepper`, whose `arrays` are the parameters and the velocity. `decay` is each column's scale * ridge."""

    def __init__(
        self, data: Dataset, batch_size: int, stepper: Any, arrays: tuple[np.ndarray, np.ndarray], decay: np.ndarray
    ) -> None:
        self._stepper, self._arrays = stepper, arrays
        fractions, exponents = np.frexp(decay)
        decay = np.ldexp(fractions + 4 - 4, exponents)  # without the last bits, in which products that are equal differ
        self._decays = np.unique(decay) if np.ptp(decay) else decay[:1]
        self.is_affordable = len(self._decays) <= MOST_FAMILIES
        self._standings = np.zeros((data.columns, 2), np.int32)
        self._standings[:, 0] = np.searchsorted(self._decays, decay)
        cheapest = (SETTLING_COST * arrays[0].size / (MAP_COST * len(self._decays))) ** 0.5
        step_cost = CELL_COST * data.outputs * data.extent.cells * batch_size / data.extent.rows
        self.period = int(min(cheapest, max(PERIOD_COST, 10 * SETTLING_COST * arrays[0].size) / (step_cost + 1))) + 1
        self.backlog: list[np.ndarray] | None = None  # of a period that was cut short: rates, steps and arrays

    def resume(self, backlog: list[np.ndarray]) -> None:
        """Take it up, if it leads to the present weights. It does not once the penalty or the momentum has changed."""
        present = [array.copy() for array in self._arrays]
        self._open(backlog, np.empty(0)).settle()
        if all(map(np.array_equal, self._arrays, present)):
            self.backlog = backlog
        for array, values in zip(self._arrays, present, strict=True):
            array[...] = values

    def descend(
        self, passes: Passes, order: np.ndarray, mean_weight: float, records: np.ndarray, is_cut_short: bool
    ) -> int:
        """A period, or the rest of one. `records` has the rates, between the losses and norms that it is to get."""
        backlog, self.backlog, rates = self.backlog, None, records[1]
        lazy = self._open(backlog, rates)
        taken: int = lazy.descend(passes.native, order, mean_weight, records[0], records[2])
        if is_cut_short:
            every_rate = np.append([] if backlog is None else backlog[0], rates)
            self.backlog = [every_rate, self._standings[:, 1].copy(), *(array.copy() for array in self._arrays)]
        return taken if lazy.settle() else min(taken, len(rates) - 1)

    def _open(self, backlog: list[np.ndarray] | None, rates: np.ndarray) -> Any:
        earlier, self._standings[:, 1] = (np.empty(0), 0) if backlog is None else backlog[:2]
        if backlog is not None:
            self._arrays[0][...], self._arrays[1][...] = backlog[2:]
        every_rate = np.append(earlier, rates)
        return _native.f64.LazyStepper(self._stepper, self._decays, self._standings, every_rate, len(earlier))
