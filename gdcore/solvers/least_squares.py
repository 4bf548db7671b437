"""Squared error has constant curvature, so one Newton step reaches the minimum, and more mend its rounding."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gdcore._native import SQUARED, scans
from gdcore.objective import EPSILON, CentredObjective, Point, Problem
from gdcore.solvers.gram_inverse import GramInverse
from gdcore.solvers.solver import DEFAULT_TOL, State, record

MOST_COLUMNS = 4096  # beyond this, the quasi-Newton solver takes over
CHANCE = 25  # times J / rows: the most that fitting a column of pure rounding would gain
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
        if objective.problem.is_small:
            objective.use_double()
        self._tol, self._polish = (tol, False) if isinstance(tol, float) else (DEFAULT_TOL, True)
        self._inverse = GramInverse(objective)
        self._parameters, self._decrease = objective.problem.null_model[0], np.inf
        memory = start.memory
        if "decrease" in memory and np.array_equal(start.centre, objective.centre):
            if memory["double"]:
                objective.use_double()
            if self._evaluate(memory["last"]).loss == memory["loss"]:  # the same problem
                self._parameters, self._decrease = start.parameters, memory["decrease"]

    def advance(self, iterations: int, steps: int) -> np.ndarray:
        point, double = self._evaluate(self._parameters), self.objective.hypothesis.double
        intercept_step = point.gradient[:, -1] / self.objective.problem.most_curvature
        step = np.column_stack([self._inverse.solve(point.gradient[:, :-1]), intercept_step])
        self._parameters, self.loss = self._parameters - step, point.loss
        self._judge(point, abs(float(np.vdot(point.gradient, step))) / 2)
        memory = {"last": point.parameters, "loss": point.loss, "decrease": self._decrease, "double": double}
        self.state = replace(
            self.state,
            parameters=self._parameters,
            centre=self.objective.centre,
            iteration=self.state.iteration + 1,
            step=self.state.step + 1,
            memory={} if self.verdict else memory,
        )
        return record(point.loss, 1.0, point.gradient)

    def _judge(self, point: Point, decrease: float) -> None:
        """`decrease` is the gap at `point`, which the step from there has all but closed."""
        objective, problem, double = self.objective, self.objective.problem, self.objective.hypothesis.double
        last, self._decrease = self._decrease, decrease
        allowance = objective.allowance(point.loss, self._tol) if double else self._tol * point.loss
        stuck, rounding = not decrease < last / 4, EPSILON**2 * problem.null_model[1]
        # Each step shrinks the error by about the factor that the last one did.
        polished = decrease <= 64 * rounding or decrease**2 <= last * rounding < np.inf
        if not (stuck or (decrease <= allowance and (polished or not (double and self._polish)))):
            return
        forgone, dropped = self._inverse.forgone(point.gradient[:, :-1])
        by_chance = min(CHANCE * dropped / problem.extent.rows, 1.0) * point.loss
        if decrease <= allowance and forgone <= allowance + by_chance:
            self.verdict = "converged"
        elif not double:
            objective.use_double()
        elif dropped:  # they were not null after all
            self._inverse.drop_nothing()
            self._parameters = problem.null_model[0]
        else:
            self.verdict = "stalled"
        self._decrease = np.inf

    def _evaluate(self, parameters: np.ndarray) -> Point:
        """Large residuals cancel in the gradient, and its rounding is all that limits the weights' digits."""
        objective, problem = self.objective, self.objective.problem
        point, block = objective.evaluate(parameters), objective.blocks.in_memory()
        if block is None or block.y is None or block.sparse or block.X.size * problem.outputs > COMPENSATED_CELLS:
            return point
        X, gradient = block.X.astype(np.float64, copy=False), np.empty(parameters.shape)
        for y, row, out in zip(block.y.T, np.ascontiguousarray(parameters), gradient, strict=True):
            scans.compensated_gradient(X, objective.centre, y.astype(np.float64), block.weights, row, out)
        gradient *= problem.most_curvature / problem.extent.weight
        gradient[:, :-1] += problem.l2 * parameters[:, :-1]
        return point._replace(gradient=gradient * objective.free)
