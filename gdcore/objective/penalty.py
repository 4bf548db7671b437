"""The elastic net, which leaves the intercepts alone:

    sum over weights of  f * (l1 * |s W|  +  l2 / 2 * (s W) ** 2)

for each column's factor f and scale s.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Penalty(NamedTuple):
    l2: float = 0.0
    l1: float = 0.0
    factors: np.ndarray | None = None  # None: all 1
    scales: np.ndarray | None = None  # the deviations of standardised columns; None: all 1

    def __bool__(self) -> bool:
        return bool(self.l2 or self.l1)

    @property
    def covers_all(self) -> bool:
        """Whether no weight can grow for free."""
        return bool(self) and (self.factors is None or bool(self.factors.all()))

    @property
    def is_isotropic(self) -> bool:
        """Whether rotating the columns leaves it as it is."""
        return not self.l1 and (not self.l2 or (self.factors is None and self.scales is None))

    def ridge(self, columns: int) -> np.ndarray:
        """Its curvature in each of a row of parameters."""
        return self._by_parameter(self.l2, 2, columns)

    def lasso(self, columns: int) -> np.ndarray:
        """What multiplies the size of each of a row of parameters."""
        return self._by_parameter(self.l1, 1, columns)

    def value(self, parameters: np.ndarray) -> float:
        columns = parameters.shape[1] - 1
        return float((parameters**2 @ self.ridge(columns) / 2 + np.abs(parameters) @ self.lasso(columns)).sum())

    def _by_parameter(self, strength: float, power: int, columns: int) -> np.ndarray:
        values = np.zeros(columns + 1)
        if strength:
            values[:-1] = strength if self.factors is None else strength * self.factors
            if self.scales is not None:
                values[:-1] *= self.scales**power
        return values


def least_subgradient(weights: np.ndarray, gradient: np.ndarray, lasso: np.ndarray) -> np.ndarray:
    """Of J, from the `gradient` of all but its L1 term. It is 0 at the minimum."""
    return gradient + np.where(weights == 0, -gradient, np.copysign(np.inf, weights)).clip(-lasso, lasso)
