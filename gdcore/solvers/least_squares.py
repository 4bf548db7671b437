"""Squared error has constant curvature, so one Newton step reaches the minimum, and more mend its rounding."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gdcore._native import SQUARED
from gdcore.objective import EPSILON, SINGLE_EPSILON, CentredObjective, Problem
from gdcore.solvers.gram_inverse import from_columns, from_rows
from gdcore.solvers.quasi_newton import CHEAP_SECONDS
from gdcore.solvers.solver import DEFAULT_TOL, State, record

MOST_RANK = 4096  # beyond this, the quasi-Newton solver takes over
MOST_WIDE_CELLS = 1 << 26


def _is_wide(problem: Problem) -> bool:
    extent = problem.extent
    return not extent.sparse and 2 * extent.rows < problem.columns and extent.cells <= MOST_WIDE_CELLS


class LeastSquares:
    """Of the weights with the lowest J, it finds those with the least norm, wherever it starts."""

    @staticmethod
    def suits(problem: Problem) -> bool:
        rank = problem.extent.rows if _is_wide(problem) else problem.columns
        return problem.loss == SQUARED and rank <= MOST_RANK

    def __init__(self, objective: CentredObjective, start: State, tol: float | str | None) -> None:
        self.objective, self.state = objective, start
        self.verdict: str | None = None
        self.loss = np.inf
        problem = objective.problem
        if problem.pass_seconds < CHEAP_SECONDS or _is_wide(problem):
            objective.use_double()
        self._tol = tol
        self._solve = (from_rows if _is_wide(problem) else from_columns)(objective)
        self._parameters, self._decrease = problem.null_model[0], np.inf
        if "decrease" in start.memory and np.array_equal(start.centre, objective.centre):
            if start.memory["double"]:
                objective.use_double()
            if objective.evaluate(start.memory["last"]).loss == start.memory["loss"]:  # the same problem
                self._parameters, self._decrease = start.parameters, start.memory["decrease"]

    def advance(self, iterations: int, steps: int) -> np.ndarray:
        objective, problem = self.objective, self.objective.problem
        point = objective.evaluate(self._parameters)
        step = np.column_stack([self._solve(point.gradient[:, :-1]), point.gradient[:, -1] / problem.most_curvature])
        decrease, double = float(np.vdot(point.gradient, step)) / 2, objective.hypothesis.double
        stuck = not decrease < self._decrease / 4
        exact = decrease <= (8 * (EPSILON if double else SINGLE_EPSILON)) ** 2 * problem.null_model[1]
        tol = self._tol if isinstance(self._tol, float) else DEFAULT_TOL
        near = decrease <= (objective.allowance(point.loss, tol) if double else tol * point.loss)
        # A step this much shorter than the last leaves an error shorter by as much again.
        next_exact = decrease**2 <= self._decrease * EPSILON**2 * problem.null_model[1] < np.inf
        if near and (stuck or exact or next_exact or not double or isinstance(self._tol, float)):
            self.verdict = "converged"
        elif stuck and double:
            self.verdict = "stalled"
        self._parameters, self._decrease, self.loss = self._parameters - step, decrease, point.loss
        if stuck and not double and self.verdict is None:
            objective.use_double()
            self._decrease = np.inf
        memory = {"last": point.parameters, "loss": point.loss, "decrease": self._decrease, "double": double}
        self.state = replace(
            self.state,
            parameters=self._parameters,
            centre=objective.centre,
            iteration=self.state.iteration + 1,
            step=self.state.step + 1,
            memory={} if self.verdict else memory,
        )
        return record(point.loss, 1.0, point.gradient)
