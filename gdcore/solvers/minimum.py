"""The minimum of J, found by the default solver, as the yardstick for a run of gradient descent."""

from __future__ import annotations

import numpy as np

from gdcore.objective import CentredObjective, Problem
from gdcore.solvers.least_squares import LeastSquares
from gdcore.solvers.quasi_newton import QuasiNewton
from gdcore.solvers.row_space import RowSpace
from gdcore.solvers.solver import DEFAULT_TOL, State

FEWEST_ITERATIONS, FEWEST_IF_SMALL = 10, 50  # that a search may take, however short the run

Optimiser = LeastSquares | QuasiNewton | RowSpace


def default_solver(problem: Problem, start: State, tol: float | str | None) -> Optimiser:
    if RowSpace.suits(problem):
        return RowSpace(problem, start, lambda narrow, state: default_solver(narrow, state, tol))
    solver = LeastSquares if LeastSquares.suits(problem) else QuasiNewton
    return solver(CentredObjective(problem), start, tol)


class Minimum:
    """Costs nothing until it is asked, and then goes only as far as the question needs."""

    def __init__(self, problem: Problem, tol: float | None) -> None:
        self._problem = problem
        self.tol = DEFAULT_TOL if tol is None else tol
        self._solver: Optimiser | None = None

    @property
    def verdict(self) -> str | None:
        return None if self._solver is None else self._solver.verdict

    def search(self, state: State, below: float = -np.inf) -> float:
        """The lowest J known, after a search that is no longer than the run, and ends early `below` a loss."""
        if self._solver is None:
            self._solver = default_solver(self._problem, State(state.parameters, state.centre), self.tol / 20)
        solver = self._solver
        limit = max(FEWEST_IF_SMALL if self._problem.is_small else FEWEST_ITERATIONS, state.iteration)
        while solver.verdict is None and not solver.loss < below and solver.state.iteration < limit:
            solver.advance(1, 1)
        return solver.loss

    def is_reached(self, state: State, loss: float, allowance: float) -> bool:
        """Whether `loss`, which is J at `state` or above it, is proven to be within `allowance`."""
        if loss <= allowance:
            return True
        lowest = self.search(state, below=loss - allowance)
        return self.verdict == "converged" and loss - lowest <= 0.95 * allowance
