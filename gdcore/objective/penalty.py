"""The penalty, ``l2 / 2 * sum(W ** 2)``, which leaves the intercepts alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Penalty:
    l2: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.l2)

    def ridge(self, columns: int) -> np.ndarray:
        """Its curvature in each of a row of parameters."""
        ridge = np.full(columns + 1, self.l2)
        ridge[-1] = 0
        return ridge
