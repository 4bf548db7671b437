"""Newton's method: minimise a quadratic model of J, search along that step, and stop on a proof.

An iteration is a generator that yields parameters and is sent their `Point`. So the folds of a cross-validation
can share each pass over the rows.
"""

from __future__ import annotations

import numpy as np

from gdcore.objective import Penalty, Point
from gdcore.solvers.newton.line_search import Evaluations, line_search
from gdcore.solvers.newton.model import QuadraticModel, Step
from gdcore.solvers.solver import Optimiser, Precision

# Predicted decreases, as shares of J:
SETTLED = 1e-13  # one step on the true Hessian reaches working precision
WORKING_PRECISION = 1e-18  # within 1e-6 of the minimum, even if the model is wrong by a factor of 1e12

MOST_RETRIES = 12  # of one iteration: enough to go to float64, try each Hessian and enlarge the sample to its limit
POOR_START = 1.01  # times the null model's loss. Where every row is saturated, there is no curvature to go by
LAST_STEP_GAIN = 10  # on a path: the last step is taken unchecked, and leaves no more than a tenth of its decrease
SURE_CHANGE = 1e-4  # of a linear predictor: a last step that makes no more needs no pass to check it
RUNAWAY_CHANGE = 0.1  # of a linear predictor, in a step that gains nothing: the coefficients are heading to infinity


class Newton(Optimiser):
    def __init__(self, model: QuadraticModel, start: np.ndarray, precision: Precision) -> None:
        """`start` is for columns measured from the centre of the model's objective."""
        super().__init__(model.objective)
        self._model, self._precision = model, precision
        self._latest = start  # the parameters of `_point`, or those after a last step that was not checked
        self._point: Point | None = None
        self._escape: np.ndarray | None = None  # a direction that the last proof has found

    def iteration(self) -> Evaluations[float]:
        """Step, or give a verdict, or both. Returns the length of the step."""
        objective, model, is_first = self.objective, self._model, self._point is None
        self._before = point = self._point or self._move_to((yield self._latest))
        if is_first and not point.loss <= POOR_START * objective.null_model[1]:
            self._move_to((yield objective.null_model[0]))
            return 1.0
        if objective.is_separated_at(point.loss):
            self.verdict = "separable"
            return 0.0
        if (is_first or model.has_costly_steps) and self._needs_no_step(point):
            self.verdict = "converged"
            return 0.0
        for _ in range(MOST_RETRIES):
            was_single = not objective.arithmetic.double
            step = model.step(point, 1e-3 * point.loss * self._step_tolerance)
            if was_single and (objective.arithmetic.double or self._needs_double(point, step)):
                objective.use_double()
                point = self._move_to((yield point.parameters))
                continue
            if step.is_complete and (verdict := self._judge(point, step, is_stuck=False)):
                self.verdict = verdict
                return (yield from self._last_step(point, step))
            if length := (yield from self._try_escape(point)) or (yield from self._search(point, step)):
                return length
            if was_single:
                objective.use_double()
                point = self._move_to((yield point.parameters))
            elif model.is_fresh(point):
                self.verdict = self._judge(point, step, is_stuck=True)
                if self.verdict or (self._escape is None and model.is_fresh(point) and not model.improve()):
                    break
            model.mark_stale()
        self.verdict = self.verdict or "stalled"
        return 0.0

    def _move_to(self, point: Point) -> Point:
        self._point, self._latest, self.loss = point, point.parameters, point.loss
        return point

    @property
    def _step_tolerance(self) -> float:
        return WORKING_PRECISION if self._precision.prove else self._precision.tol

    def _needs_no_step(self, start: Point) -> bool:
        """Whether L2 alone proves that a point is near enough to the minimum, so that no Hessian need be made."""
        objective, penalty, (tol, polish, prove) = self.objective, self.objective.penalty, self._precision
        if polish or not prove or penalty.l1 or not (penalty.covers_all and objective.arithmetic.double):
            return False
        allowance = objective.allowance(start.loss, tol)
        if not penalty.ridge_gap(start.gradient) <= allowance:
            return False
        return self._model.prove(start, np.inf, allowance, must=False).gap <= allowance

    def _needs_double(self, point: Point, step: Step) -> bool:
        """For the last digits, or because float32's rounding of the linear predictor is more than `tol` allows."""
        objective, wanted = self.objective, self._precision.tol * point.loss
        if self._precision.polish and step.decrease <= wanted:
            return True
        return objective.loss.rounding(objective.data, double=False) > wanted

    def _search(self, point: Point, step: Step) -> Evaluations[float]:
        reached, passes = yield from line_search(self.objective, point, step, self._model.first_length(point, step))
        self._model.learn(point, step, reached, passes)
        if reached.point is not None:
            self._move_to(reached.point)
        return float(reached.length)

    def _try_escape(self, point: Point) -> Evaluations[float]:
        """A huge cell's row limits each step to a change of 1 in its linear predictor, however well it is fitted."""
        direction, self._escape = self._escape, None
        if direction is None:
            return 0.0
        l1 = self.objective.penalty.l1_value
        slope = float(np.vdot(point.gradient, direction)) + l1(point.parameters + direction) - l1(point.parameters)
        step = Step(direction, slope, -slope, np.arange(direction.shape[1]))
        reached, _ = yield from line_search(self.objective, point, step, 1.0)
        if reached.point is not None:
            self._move_to(reached.point)
            self._model.mark_stale()
        return float(reached.length)

    def _last_step(self, point: Point, step: Step) -> Evaluations[float]:
        """After the verdict, a step may still add digits, or set a coefficient to exactly 0."""
        if self.verdict != "converged" or not step.slope:
            return 0.0
        _, polish, prove = self._precision
        if not (polish or step.places is not None or not prove):
            return 0.0
        moved = step.moved(point.parameters, 1.0, self.objective.data.threads)
        if not prove or (
            self._model.has_exact_hessian(point) and self.objective.largest_change(step.direction) <= SURE_CHANGE
        ):
            self._latest = moved
            return 1.0
        if polish or not np.array_equal(moved == 0, point.parameters == 0):
            return (yield from self._search(point, step))
        return 0.0

    def _judge(self, point: Point, step: Step, is_stuck: bool) -> str | None:
        """The verdict, if there is one yet. It `is_stuck` if a fresh model's step has gained nothing."""
        objective, model, (tol, polish, prove) = self.objective, self._model, self._precision
        allowance = objective.allowance(point.loss, tol)
        if step.decrease > allowance * (1 if prove else LAST_STEP_GAIN):
            return None
        is_settled = step.decrease <= objective.allowance(point.loss, SETTLED)
        is_finished = is_stuck or (is_settled and model.has_exact_hessian(point))
        is_finished |= objective.arithmetic.double and step.decrease <= WORKING_PRECISION * allowance / tol
        if polish and not is_finished:
            return None
        if not prove or point.loss <= allowance:
            return "converged"
        bound = model.prove(point, step.decrease, allowance, must=is_finished)
        if bound.gap <= allowance:
            return "converged"
        if bound.is_flat and (is_settled or is_stuck):
            return "separable"
        self._escape = bound.escape
        if is_finished and model.can_prove:  # the sample may be too small for a proof
            model.enlarge_sample()
        elif is_finished and is_settled:  # working precision stands in for one
            return "separable" if self._coefficients_run_away(point, step) else "converged"
        return None

    def _coefficients_run_away(self, point: Point, step: Step) -> bool:
        if self.objective.penalty.covers_all or self.objective.loss.is_quadratic:
            return False
        sample = self._model.sample(point)
        changes = sample.scores(step.moved(np.zeros(point.parameters.shape), 1.0, 1))
        return bool(np.abs(changes[sample.weights > 0]).max() > RUNAWAY_CHANGE)

    def iterate(self) -> tuple[Point, float]:
        """One iteration, with passes of its own."""
        iteration = self.iteration()
        try:
            parameters = next(iteration)
            while True:
                parameters = iteration.send(self.objective.evaluate(parameters))
        except StopIteration as end:
            parameters, loss, gradient = self._before
            return Point(parameters, loss, self.objective.penalty.least_subgradient(parameters, gradient)), end.value

    def follow(self, penalty: Penalty, iterations: int) -> Evaluations[np.ndarray]:
        """Go on to the minimum under another penalty, and return its parameters."""
        old, self.objective, self.verdict = self.objective, self.objective.with_penalty(penalty), None
        self._model.use(self.objective)
        if self._point is not None:
            self._move_to(self.objective.repenalised(self._point, old.penalty))
        for _ in range(iterations):
            yield from self.iteration()
            if self.verdict is not None:
                break
        return self._latest

    def parameters(self) -> np.ndarray:
        return self.objective.least_norm(self._latest)
