"""The minimum of J, found by the default solver, as the yardstick for a run of gradient descent."""

from __future__ import annotations

import numpy as np

from gdcore.objective import Objective
from gdcore.solvers.default import default_solver
from gdcore.solvers.solver import DEFAULT_TOL, Optimiser, State

FEWEST_ITERATIONS, FEWEST_IF_SMALL = 10, 50  # that a search may take, however short the run


class Minimum:
    """Costs nothing until it is asked, and then goes only as far as the question needs."""

    def __init__(self, objective: Objective, tol: float | None) -> None:
        self._objective = objective
        self.tol = DEFAULT_TOL if tol is None else tol
        self._solver: Optimiser | None = None

    @property
    def verdict(self) -> str | None:
        return None if self._solver is None else self._solver.verdict

    def search(self, state: State, below: float = -np.inf) -> float:
        """The lowest J known, after a search that is no longer than the run, and ends early `below` a loss."""
        if self._solver is None:
            self._solver = default_solver(self._objective, State(state.parameters, state.centre), self.tol / 20)
        solver = self._solver
        limit = max(FEWEST_IF_SMALL if self._objective.data.is_small else FEWEST_ITERATIONS, state.iteration)
        while solver.verdict is None and not solver.loss < below and solver.state.iteration < limit:
            solver.advance(1, 1)
        return solver.loss

    def is_reached(self, state: State, loss: float, allowance: float) -> bool:
        """Whether `loss`, which is J at `state` or above it, is proven to be within `allowance`."""
        if loss <= allowance:
            return True
        lowest = self.search(state, below=loss - allowance)
        return self.verdict == "converged" and loss - lowest <= 0.95 * allowance
