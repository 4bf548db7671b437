"""Extra curvature on the diagonal of a costly softmax Hessian.

A rare cell has no curvature for a class that its row is far from, so Newton's step along it is huge, and
the line search must cut the whole step. A cheap Hessian is simply built again. A costly one is instead given
the curvature of `level` more rows at each column's furthest reach, and the level falls while steps go uncut.
Only the speed of the descent depends on this: the proof of convergence uses no damping.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gdcore.objective import Objective

FALL, RISE = 10.0, 4.0
CUT = 0.3  # of a step
MOST_RISES = 5  # steps that are still cut after these meet huge outliers, which damping only hides


class Damping(NamedTuple):
    level: float  # 0 for none
    balance: int = 0  # whole steps less cut ones, since the last build
    rises: int = 0

    def after(self, length: float) -> Damping:
        return self._replace(balance=self.balance + int(length >= 1) - int(length < CUT))

    def renewed(self) -> Damping:
        if self.balance >= 0:
            return Damping(self.level / (FALL if self.balance else 1), 0, self.rises)
        return Damping(self.level * RISE if self.rises < MOST_RISES else 0.0, 0, self.rises + 1)

    def ridge(self, objective: Objective) -> np.ndarray:
        """With the penalty's. No column counts as reaching further than most, or one outlier would hold it still."""
        if not self.level:
            return objective.ridge
        reach = np.minimum(objective.reach, np.median(objective.reach))
        return objective.ridge + np.append(self.level * reach**2 / objective.data.extent.rows, 0)
