"""What the driver asks of a solver."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from gdcore.objective import Objective, move_origin

DEFAULT_TOL = 1e-6


@dataclass(frozen=True, eq=False)
class State:
    """Where a run stands between two iterations, and all that it needs to go on as if unbroken."""

    parameters: np.ndarray  # for columns measured from `centre`
    centre: np.ndarray
    iteration: int = 0
    step: int = 0
    seed: int = 0
    memory: dict[str, Any] = field(default_factory=dict)  # the solver's own arrays and numbers
    kept: np.ndarray | None = None  # under early stopping: the best parameters so far, uncentred
    kept_iteration: int = 0

    def uncentred(self) -> np.ndarray:
        return move_origin(self.parameters, -self.centre)

    def result(self) -> np.ndarray:
        """The parameters that the user gets."""
        return self.uncentred() if self.kept is None else self.kept

    def about(self, centre: np.ndarray) -> np.ndarray:
        """The parameters for columns measured from another centre."""
        return move_origin(self.parameters, centre - self.centre)


class Solver(Protocol):
    state: State

    @property
    def objective(self) -> Objective: ...

    @property
    def verdict(self) -> str | None:
        """Set once it can go no further: converged, separable, stalled or diverged."""

    def advance(self, iterations: int, steps: int) -> np.ndarray:
        """Run at least one iteration, within these limits, and come back within about a tenth of a second.

        Returns rows of losses, rates and gradient norms, with a column for each iteration.
        """


def record(loss: float, rate: float, gradient: np.ndarray) -> np.ndarray:
    """What `advance` returns for one iteration."""
    return np.array([[loss], [rate], [np.sqrt(np.vdot(gradient, gradient))]])
