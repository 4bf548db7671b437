"""The default solver: L-BFGS, preconditioned by the data's own curvature, that stops on a proven bound."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg.blas import daxpy, ddot

from gdcore._native import SOFTMAX, SQUARED
from gdcore.objective import CALL_SECONDS, CentredObjective
from gdcore.solvers.curvature import DIAGONAL, FREE_SECONDS, WHOLE, Curvature
from gdcore.solvers.line_search import first_length, search
from gdcore.solvers.preconditioners import gram_rows
from gdcore.solvers.solver import DEFAULT_TOL, State, record
from gdcore.solvers.stopping import hessian_bound, penalty_bound, penalty_estimate

PAIRS = 20
PAIR_CELLS = 1 << 21  # large models keep fewer pairs, but at least five
FINISHED = 1e-13  # of J: a predicted decrease after which one Newton step reaches working precision
FAR = 1e-2  # of J: a predicted decrease at which the step's length is tried on the sample first
SURPRISE = 0.25  # of the slope, left at the end of a Newton step
QUICK = 4  # a descent whose steps gain this many times less each is nearly done
SLOW_ITERATIONS = 40  # with the whole Hessian, a run this long shows that its sample is poor
ESTIMATE_MARGIN = 1e4  # where no bound exists, the predicted decrease must be this many times under tol

Pair = tuple[np.ndarray, np.ndarray]  # a step, and the change in the gradient, both flat


class QuasiNewton:
    """`tol` is a number, "auto", or None to go on for as long as J falls."""

    def __init__(self, objective: CentredObjective, start: State, tol: float | str | None) -> None:
        self.objective, self.state = objective, start
        self.verdict: str | None = None
        problem = objective.problem
        self._curvature = Curvature(objective)
        cheap = problem.is_small and self._curvature.rung == WHOLE  # then: float64, and on to working precision
        if cheap or start.memory.get("double"):
            objective.use_double()
        self._tol = tol if isinstance(tol, float) else DEFAULT_TOL
        self._polish = tol is None or (tol == "auto" and cheap)
        self._pairs: list[Pair] = []
        self._most_pairs = min(max(PAIR_CELLS // start.parameters.size, 5), PAIRS)
        self._looseness = 1.0  # what the bound was last seen to be, in predicted decreases
        self._waited = 0.0  # nominal seconds spent near the minimum since the Hessian's bound was last tried
        parameters = start.about(objective.centre) * objective.free
        if not start.uncentred().any():
            parameters = problem.null_model[0]
        elif problem.loss == SOFTMAX and "rung" not in start.memory:
            parameters -= parameters.mean(axis=0)
        self._point = objective.evaluate(parameters)
        self._poor_start = not self._point.loss <= 1.01 * problem.null_model[1]
        if "rung" in start.memory and start.memory["loss"] == self._point.loss:  # the same problem
            self._curvature.restore(start.memory)
            self._pairs = list(zip(start.memory["steps"], start.memory["changes"], strict=True))
            self._looseness, self._waited = start.memory["looseness"], start.memory["waited"]

    def advance(self, iterations: int, steps: int) -> np.ndarray:
        before = self._point
        length = self._iterate()
        memory = {}
        if self.verdict is None:
            memory = self._curvature.memory() | {
                "loss": self._point.loss,
                "double": self.objective.hypothesis.double,
                "looseness": self._looseness,
                "waited": self._waited,
                "steps": [step for step, _ in self._pairs],
                "changes": [change for _, change in self._pairs],
            }
        self.state = replace(
            self.state,
            parameters=self._point.parameters,
            centre=self.objective.centre,
            iteration=self.state.iteration + 1,
            step=self.state.step + (length > 0),
            memory=memory,
        )
        return record(before.loss, length, before.gradient)

    @property
    def loss(self) -> float:
        return self._point.loss

    def _iterate(self) -> float:
        """Take a step and return its length, or give a verdict."""
        objective, curvature = self.objective, self._curvature
        problem = objective.problem
        if self._poor_start:  # where every row is saturated, there is no curvature to go by
            self._point, self._poor_start = objective.evaluate(problem.null_model[0]), False
            return 1.0
        if problem.is_separated_at(self._point.loss):
            self.verdict = "separable"
            return 0.0
        falls = [ddot(*pair) for pair in self._pairs[-3:]]  # each is about twice the fall of J in its step
        if curvature.is_due(self._point, quick=len(falls) == 3 and falls[2] < falls[0] / QUICK**2):
            self._rebuild()
        while True:
            direction = self._direction()
            decrease = -float(np.vdot(self._point.gradient, direction)) / 2
            self.verdict = self._judge(direction, decrease, stuck=False)
            if self.verdict is not None:
                return self._step(direction, decrease) if self._polish and self.verdict == "converged" else 0.0
            if length := self._step(direction, decrease):
                return length
            if not objective.hypothesis.double:
                objective.use_double()
                self._point = objective.evaluate(self._point.parameters)
            elif not (self._pairs or curvature.is_stale(self._point)):
                self.verdict = self._judge(direction, decrease, stuck=True)
                if self.verdict is not None or not curvature.climb():
                    self.verdict = self.verdict or "stalled"
                    return 0.0
            self._rebuild()
            self._pairs = []

    def _rebuild(self) -> None:
        was_double = self.objective.hypothesis.double
        self._curvature.build(self._point)
        if not self._curvature.is_blurred:  # else only the pairs know the weakest directions
            self._pairs = []
        if self.objective.hypothesis.double != was_double:
            self._point = self.objective.evaluate(self._point.parameters)

    def _direction(self) -> np.ndarray:
        """The two loops of L-BFGS, around the preconditioner."""
        preconditioner, shape = self._curvature.preconditioner, self._point.gradient.shape
        assert preconditioner is not None
        vector = -self._point.gradient.ravel()
        inverses = [1 / ddot(step, change) for step, change in self._pairs]
        factors = []
        for (step, change), inverse in zip(self._pairs[::-1], inverses[::-1], strict=True):
            factors.append(inverse * ddot(step, vector))
            vector = daxpy(change, vector, a=-factors[-1])
        vector = preconditioner.solve(vector.reshape(shape)).ravel()
        if self._pairs and self._curvature.rung != WHOLE:  # a partial Hessian has the wrong size
            change = self._pairs[-1][1]
            vector /= inverses[-1] * ddot(change, preconditioner.solve(change.reshape(shape)).ravel())
        for (step, change), inverse, factor in zip(self._pairs, inverses, factors[::-1], strict=True):
            vector = daxpy(step, vector, a=factor - inverse * ddot(change, vector))
        return vector.reshape(shape)

    def _step(self, direction: np.ndarray, decrease: float) -> float:
        point, curvature, length = self._point, self._curvature, 1.0
        if curvature.rung != DIAGONAL and decrease > FAR * point.loss:
            if not (sample := curvature.sample(point)).whole:
                length = first_length(sample.stand_in(), point, direction)
            elif curvature.rung == WHOLE and curvature.costs[WHOLE] > 2 * self.objective.problem.pass_seconds:
                length = first_length(self.objective, point, direction)
        (length, _, slope, reached), passes = search(self.objective, point, direction, length)
        curvature.charge(passes * self.objective.problem.pass_seconds + 4 * CALL_SECONDS, length)
        if reached is not None:
            step, change = (length * direction).ravel(), (reached.gradient - point.gradient).ravel()
            if ddot(step, change) > 1e-300:
                self._pairs = [*self._pairs, (step, change)][-self._most_pairs :]
            self._point = reached
            if passes > 2 or self.state.iteration % SLOW_ITERATIONS == SLOW_ITERATIONS - 1:
                curvature.doubt()
            elif passes > 1 or abs(slope) > SURPRISE * 2 * decrease:
                curvature.unsettle()
        return float(length)

    def _judge(self, direction: np.ndarray, decrease: float, stuck: bool) -> str | None:
        point, problem = self._point, self.objective.problem
        allowance = self.objective.allowance(point.loss, self._tol)
        finished = stuck or decrease <= FINISHED * point.loss
        if point.loss <= allowance and (finished or not self._polish):
            return "converged"
        if (self._polish and not finished) or decrease > allowance:
            return None
        gap = self._gap(decrease, allowance, stuck)
        if gap <= allowance:
            return "converged"
        if finished and not problem.l2 and problem.loss != SQUARED and self._curvature.rung == WHOLE:
            # J has all but stopped falling, and yet some rows' scores still march outwards.
            sample = self._curvature.sample(point)
            if np.abs(sample.scores(direction)[sample.weights > 0]).max() > 0.1:
                return "separable"
        return None

    def _gap(self, decrease: float, allowance: float, stuck: bool) -> float:
        """A bound on J - min J, where one is likely to pass and worth its cost; else infinity."""
        point, curvature, problem = self._point, self._curvature, self.objective.problem
        promising = problem.l2 and penalty_estimate(point, problem.l2) <= allowance
        if promising and (gap := penalty_bound(curvature.sample(point), point)) <= allowance:
            return gap
        if WHOLE not in curvature.costs:
            return np.inf if problem.l2 else ESTIMATE_MARGIN * decrease
        self._waited += 2 * problem.pass_seconds
        worth_it = not problem.l2 or curvature.costs[WHOLE] <= max(self._waited, FREE_SECONDS)
        if not stuck:
            understatement = problem.extent.rows / gram_rows(self.objective, 1)
            if not worth_it or decrease * max(self._looseness, understatement) > allowance:
                return np.inf
        gap = hessian_bound(curvature.sample(point), point)
        self._looseness = min(gap, 10 * allowance) / max(decrease, 1e-300)
        self._waited = 0.0
        return gap
