"""Squared error has constant curvature, so one Newton step reaches the minimum, and more mend its rounding."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gdcore._native import SQUARED, scans
from gdcore.objective import EPSILON, SINGLE_EPSILON, CentredObjective, Point, Problem
from gdcore.solvers.gram_inverse import gram_inverse
from gdcore.solvers.quasi_newton import CHEAP_SECONDS
from gdcore.solvers.solver import DEFAULT_TOL, State, record

MOST_COLUMNS = 4096  # beyond this, the quasi-Newton solver takes over
COMPENSATED_CELLS = 1 << 14  # up to here, a gradient in twice the precision costs nothing noticeable


class LeastSquares:
    """Of the weights with the lowest J, it finds those with the least norm, wherever it starts."""

    @staticmethod
    def suits(problem: Problem) -> bool:
        return problem.loss == SQUARED and problem.columns <= MOST_COLUMNS

    def __init__(self, objective: CentredObjective, start: State, tol: float | str | None) -> None:
        self.objective, self.state = objective, start
        self.verdict: str | None = None
        self.loss = np.inf
        problem = objective.problem
        if problem.pass_seconds < CHEAP_SECONDS:
            objective.use_double()
        self._tol = tol
        self._solve = gram_inverse(objective)
        self._parameters, self._decrease = problem.null_model[0], np.inf
        if "decrease" in start.memory and np.array_equal(start.centre, objective.centre):
            if start.memory["double"]:
                objective.use_double()
            if self._evaluate(start.memory["last"]).loss == start.memory["loss"]:  # the same problem
                self._parameters, self._decrease = start.parameters, start.memory["decrease"]

    def advance(self, iterations: int, steps: int) -> np.ndarray:
        objective, problem = self.objective, self.objective.problem
        point = self._evaluate(self._parameters)
        step = np.column_stack(
            [self._solve(point.gradient[:, :-1]), point.gradient[:, -1] / problem.most_curvature]
        )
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

    def _evaluate(self, parameters: np.ndarray) -> Point:
        """Large residuals cancel in the gradient, and its rounding is all that limits the weights' digits."""
        objective, problem = self.objective, self.objective.problem
        point, block = objective.evaluate(parameters), objective.blocks.in_memory()
        if (
            block is None
            or block.y is None
            or block.sparse
            or block.X.size * problem.outputs > COMPENSATED_CELLS
        ):
            return point
        X, gradient = block.X.astype(np.float64, copy=False), np.empty_like(parameters)
        for y, row, out in zip(block.y.T, parameters, gradient, strict=True):
            scans.compensated_gradient(X, objective.centre, y.astype(np.float64), block.weights, row, out)
        gradient *= problem.most_curvature / problem.extent.weight
        gradient[:, :-1] += problem.l2 * parameters[:, :-1]
        return point._replace(gradient=gradient * objective.free)
