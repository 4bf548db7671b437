"""The step without L1: L-BFGS, preconditioned by an approximate Hessian.

A run starts with the best approximation that costs only a few passes: the diagonal, one block that many classes
share, a block for each output, or the whole. It moves to the next once it has spent as much as that would cost, so it
never loses much to hindsight.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from gdcore.curvature.diagonal import Diagonal, collinear_columns
from gdcore.curvature.factors import ILL_CONDITIONED, JITTER
from gdcore.curvature.hessians import LONGEST_STEP, Form, Hessian, forms_for
from gdcore.curvature.pooled import Pooled
from gdcore.objective import CALL_SECONDS, Objective, Point
from gdcore.solvers.newton.lbfgs import Pairs
from gdcore.solvers.newton.model import Probe, QuadraticModel, Step
from gdcore.solvers.newton.proof import UNRESOLVED, Bound, Kept, duality_gap
from gdcore.solvers.solver import dot

# Costs, in passes or in nominal seconds:
START_PASSES = 3  # what the first Hessian may cost
LASTING_PASSES = 50  # ... or this for a quadratic loss, which never needs it built again
PATIENT_PASSES = 150  # no build is put off for longer, so that a hard fit gets it within max_iter
DIAGONAL_PASSES = 8  # between builds of the diagonal, each of which clears what L-BFGS has learnt
ROUGH_PASSES = 24  # ... or this for a flattened one, which leaves more to learn
FREE_SECONDS = 6e-4  # an exact Hessian that costs less is built at every step
COSTLY_SECONDS = 0.05  # a softmax Hessian that costs more is damped, and not built again for one bad step
PROOF_SECONDS = 0.1  # a proof that costs less, or no more than PATIENT_PASSES, is never done without

FAST_FALL = 0.02  # of J since the last build: the curvature has changed
SLOW_FALL = 1e-4  # ... or this on wide rows, where a few long ones change it and hardly move J
SURPRISE = 0.25  # of the slope, left at the end of a step: the same
FAR = 1e-2  # of J: a step that promises more has its length tried on the sample first
GROWTH, MOST_GROWTHS = 1.6, 6  # of that length, up to ten times
HIDDEN_FLOOR = 1e-3  # of every row's curvature: a proof may reuse a Hessian to which less was added
SINGLE_WEAKEST = 1e-6  # a squared pivot that float32 cannot resolve

# A pooled form is too rough to gain from small updates, and far better than the diagonal:
POOLED_PATIENCE = 3  # times the usual cost that it may start at, and the usual wait for a new build
POOLED_PACE = 8  # passes for each digit of J: while it is quicker than this, a better form would not repay its cost
POOLED_FALL = 0.3  # in place of FAST_FALL
POOLED_LENGTH = 0.5  # of the step after a build: it understates each class's own directions, until a pair rescales it


class Damping(NamedTuple):
    """Extra curvature on the diagonal of a costly softmax Hessian. The proof of convergence uses none.

    A rare cell has no curvature for a class that its row is far from, so Newton's step along it is huge, and the line
    search must cut the whole step. A cheap Hessian is simply built again. A costly one gets the curvature of `level`
    more rows at each column's furthest reach, and the level falls while steps go uncut.
    """

    level: float  # 0 for none
    balance: int = 0  # whole steps less cut ones, since the last build
    rises: int = 0

    def after(self, length: float) -> Damping:
        return self._replace(balance=self.balance + int(length >= 1) - int(length < 0.3))

    def renewed(self) -> Damping:
        """Steps that are still cut after five rises meet huge outliers, which damping only hides."""
        if self.balance >= 0:
            return Damping(self.level / (10 if self.balance else 1), 0, self.rises)
        return Damping(4 * self.level if self.rises < 5 else 0.0, 0, self.rises + 1)

    def curvature(self, objective: Objective) -> np.ndarray:
        """No column counts as reaching further than most, or one outlier would hold it still."""
        reach = np.minimum(objective.reach, np.median(objective.reach))
        return np.append(self.level * reach**2 / objective.data.extent.rows, 0)


def _patience(form: Form | None) -> int:
    return POOLED_PATIENCE if form is not None and form.is_pooled else 1


class SmoothModel(QuadraticModel):
    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._pass_seconds, forms = objective.data.pass_seconds, forms_for(objective)
        passes = LASTING_PASSES if objective.loss.is_quadratic else START_PASSES
        start_seconds = max(passes * self._pass_seconds, FREE_SECONDS)
        affordable = sum(form.seconds <= start_seconds * _patience(form) for form in forms)
        if affordable and forms[0].is_pooled and not forms[affordable - 1].is_exact:
            affordable = 1  # a sample has few rows for each of many blocks, so pooling them is also more accurate
        if forms and forms[0].is_crossed and (objective.loss.is_quadratic or not objective.penalty.covers_all):
            affordable = max(affordable, 1)  # without a penalty, the diagonal is slow on poorly connected levels
        self._form: Form | None = forms[affordable - 1] if affordable else None  # None is the diagonal
        self._better_forms = forms[affordable:]
        self._exact_form = forms[-1] if forms and forms[-1].is_exact else None
        is_costly = self._exact_form is None or self._exact_form.seconds > COSTLY_SECONDS
        self._damping = Damping(float(objective.loss.is_coupled and bool(objective.penalty) and is_costly))
        self._hessian: Diagonal | Pooled | Hessian | None = None
        self._pairs = Pairs(objective.null_model[0].size, objective.data.threads)
        self._has_exact_hessian = False  # whether the Hessian left out no entry and no row
        self._was_surprised = False  # whether an exact form has misjudged a step since it was built
        self._spent = self._age = self._waited = 0.0  # nominal seconds: on this form, since a build, since a proof
        self._keeps_pace = False  # whether a pooled form, or the diagonal before it, gains digits at POOLED_PACE
        self._looseness = 1.0  # what the proof's bound was last seen to be, in predicted decreases

    def step(self, point: Point, tolerance: float) -> Step:
        objective = self.objective
        if self._is_due(point):
            self._build(point)
        assert self._hessian is not None
        rescale = not (self._is_exact or objective.loss.is_quadratic)
        direction = self._pairs.direction(point.gradient, self._hessian.solve, rescale, self._is_rough)
        slope = dot(point.gradient, direction, objective.data.threads)
        return Step(direction, slope, -slope / 2)

    def _is_due(self, point: Point) -> bool:
        """Whether to build the Hessian again. It may move to a better form."""
        if self.built_at is None or self.built_at.parameters is point.parameters:
            return self.built_at is None
        is_constant = self.objective.loss.is_quadratic
        if self._is_newton or (self._hessian is not None and self._hessian.is_iterative):
            return not is_constant
        if self._better_forms and self._wait(self._better_forms[0]) <= self._spent and not self._keeps_pace:
            return self.improve()
        if is_constant:
            return False
        fall = POOLED_FALL if self._is_pooled else FAST_FALL
        if self._is_rough:
            has_fallen = point.loss < (1 - SLOW_FALL) * self.built_at.loss
            return has_fallen and self._age >= ROUGH_PASSES * self._pass_seconds
        has_changed = self._was_surprised or point.loss < (1 - fall) * self.built_at.loss
        if self._form is None:
            return has_changed and self._age >= DIAGONAL_PASSES * self._pass_seconds
        wait = self._wait(self._form)
        return self._age >= (wait if has_changed else max(3 * _patience(self._form) * wait, 10 * self._pass_seconds))

    def _wait(self, form: Form) -> float:
        return min(form.seconds, PATIENT_PASSES * self._pass_seconds)

    def _build(self, point: Point) -> None:
        """If float32 cannot resolve the Hessian, the objective goes over to float64."""
        objective, form = self.objective, self._form
        self.built_at, self._age, self._was_surprised, self._hessian = point, 0.0, False, None  # which frees it first
        if form is None:
            self._pairs.clear()  # to make room for the columns' moments
            self._hessian = Diagonal(objective, point.parameters, self._collinear)
        else:
            sample, curvature = self.even_sample(point), objective.penalty.curvature
            if self._is_damped:
                self._damping = self._damping.renewed()
                curvature = curvature + self._damping.curvature(objective)
            if form.is_pooled:
                build: Callable[[], Pooled | Hessian] = partial(Pooled, sample, form.rows, point.parameters)
            else:
                build = partial(Hessian, sample, form, point.parameters, curvature, gradient=point.gradient)
            self._hessian = build()
            if self._hessian.weakest < SINGLE_WEAKEST and not objective.arithmetic.double:
                objective.use_double()
                self._hessian = build()
            is_whole = not (self._damping.level or self.leaves_out_rows)
            is_solved = form.is_exact or (self._hessian.is_iterative and not self._is_ill_conditioned)
            self._has_exact_hessian = is_solved and is_whole and objective.arithmetic.double
        if not self._is_ill_conditioned or self._hessian.is_iterative:  # else only the pairs know the weak directions
            self._pairs.clear()

    @cached_property
    def _collinear(self) -> np.ndarray:
        return collinear_columns(self.objective)

    @property
    def _is_exact(self) -> bool:
        """Whether the form leaves no entry out, though it may be stale or from a sample."""
        return self._form is not None and self._form.is_exact

    @property
    def _is_pooled(self) -> bool:
        return self._form is not None and self._form.is_pooled

    @property
    def _is_damped(self) -> bool:
        """A pooled form needs no damping, since a rare cell has curvature there for every class."""
        return self._form is not None and not self._is_pooled and bool(self._damping.level)

    @property
    def _is_rough(self) -> bool:
        return isinstance(self._hessian, Diagonal) and self._hessian.is_flattened

    @property
    def _is_newton(self) -> bool:
        """Whether it is the true Hessian, and so cheap that every step gets its own."""
        return self._has_exact_hessian and self._form is not None and self._form.seconds <= FREE_SECONDS

    @property
    def _is_ill_conditioned(self) -> bool:
        return self._hessian is not None and self._hessian.weakest < ILL_CONDITIONED * JITTER

    @property
    def leaves_out_rows(self) -> bool:
        sample, form = self._sample, self._exact_form
        return (
            sample is not None and form is not None and (sample.sampling_weights is not None or sample.thins(form.rows))
        )

    @property
    def has_costly_steps(self) -> bool:
        return self._hessian is not None and self._hessian.is_iterative

    def mark_stale(self) -> None:
        super().mark_stale()
        self._pairs.clear()

    def is_fresh(self, point: Point) -> bool:
        return super().is_fresh(point) and not len(self._pairs)

    def has_exact_hessian(self, point: Point) -> bool:
        return self._has_exact_hessian and (self.objective.loss.is_quadratic or super().is_fresh(point))

    def improve(self) -> bool:
        if not self._better_forms:
            return False
        self._form, self._spent = self._better_forms.pop(0), 0.0
        return True

    def first_length(self, point: Point, step: Step) -> float:
        """Where the sample's slope turns. Curvature falls as a classifier learns, so Newton's steps fall short."""
        form, objective = self._form, self.objective
        if self._is_pooled:
            return 1.0 if len(self._pairs) or not point.parameters[:, :-1].any() else POOLED_LENGTH
        if form is None or step.decrease <= FAR * point.loss or objective.loss.is_quadratic:
            return 1.0
        sample = self.sample(point)
        if sample.sampling_weights is None and not (form.is_exact and form.seconds > 2 * self._pass_seconds):
            return 1.0
        stand_in = sample.stand_in()

        def slope(length: float) -> float:
            return step.slope_at(stand_in.evaluate(step.moved(point.parameters, length, 1)), objective)

        correction = 0.0 if sample.sampling_weights is None else step.slope - slope(0.0)
        start, before, length = 0.0, step.slope, 1.0
        for _ in range(MOST_GROWTHS):
            if not (after := slope(length) + correction) < 0:
                turn = start + (length - start) * before / (before - after) if after > before else 1.0
                return max(turn, 0.5)  # a shorter step may be a wall, which the line search must find
            start, before, length = length, after, length * GROWTH
        return start

    def learn(self, point: Point, step: Step, reached: Probe, passes: int) -> None:
        assert self._hessian is not None
        seconds = passes * self._pass_seconds + 4 * CALL_SECONDS
        self._spent, self._age = self._spent + seconds, self._age + seconds
        digits = self._spent / (POOLED_PACE * self._pass_seconds)
        is_paced = self._is_pooled or any(form.is_pooled for form in self._better_forms)
        self._keeps_pace = is_paced and (digits < 1 or step.decrease <= point.loss * 0.1**digits)
        if self._is_damped:
            self._damping = self._damping.after(reached.length)
        if reached.point is None:
            return
        if not self._hessian.is_iterative and (self._is_ill_conditioned or not self._is_newton):
            self._pairs.add(point, reached.point)
        if self._is_exact and passes > 2:
            if not (self._damping.level or self.enlarge_sample()):
                self.built_at = None
        elif self._is_exact and (passes > 1 or abs(reached.slope) > -SURPRISE * step.slope):
            self._was_surprised = True

    @property
    def can_prove(self) -> bool:
        form = self._exact_form
        return form is not None and form.seconds <= max(PROOF_SECONDS, PATIENT_PASSES * self._pass_seconds)

    def prove(self, point: Point, decrease: float, allowance: float, must: bool) -> Bound:
        """Under L2, a step in the intercepts alone may do, and needs no large matrix. Otherwise it takes Newton's."""
        objective, form, has_exact_hessian = self.objective, self._exact_form, self.has_exact_hessian(point)
        if (
            (form is None or not has_exact_hessian)
            and objective.penalty
            and objective.penalty.ridge_gap(point.gradient) <= allowance
        ):
            bound = duality_gap(self.sample(point), point, lambda kept: self._intercept_step(point, kept), False)
            if bound.gap <= allowance:
                return bound
        if form is None:
            return Bound()
        self._waited += 2 * self._pass_seconds
        is_cheap = has_exact_hessian or (form is self._form and not objective.penalty)
        is_cheap = is_cheap or form.seconds <= max(self._waited, FREE_SECONDS)
        looseness = max(self._looseness, 2 * objective.data.extent.rows / form.rows)
        if not ((must and self.can_prove) or (is_cheap and decrease * looseness <= allowance)):
            return Bound()
        bound = duality_gap(self.sample(point), point, lambda kept: self._newton_step(form, point, kept), True)
        self._looseness, self._waited = min(bound.gap, 10 * allowance) / max(decrease, 1e-300), 0.0
        return bound

    def _newton_step(self, form: Form, point: Point, kept: Kept) -> np.ndarray | Bound:
        objective, sample, hessian = self.objective, self.sample(point), self._hessian
        curvature, (null_parameters, null_loss) = objective.penalty.curvature, objective.null_model
        may_be_flat = not (objective.penalty.covers_all or objective.loss.is_quadratic)
        is_reusable = kept is True and self.has_exact_hessian(point)
        if is_reusable and may_be_flat and len(sample.block.X.groups) > 1:
            # Its levels got a floor, which must not show.
            least = sample.curvatures(point.parameters).min(where=sample.weights > 0, initial=np.inf)
            is_reusable = np.abs(point.gradient).max() / LONGEST_STEP < HIDDEN_FLOOR * least
        if not (is_reusable and isinstance(hessian, Hessian)):
            hessian = Hessian(sample, form, point.parameters, curvature, kept)
        deficiency = may_be_flat and hessian.deficiency
        if deficiency and deficiency > Hessian(sample, form, null_parameters, curvature, True).deficiency:
            return Bound(is_flat=True)
        for factor in hessian.factors:
            factor.unresolved = 0.0
        step = -hessian.solve(point.gradient)
        if max(factor.unresolved for factor in hessian.factors) > UNRESOLVED * null_loss**0.5:
            return Bound(is_flat=may_be_flat and kept is not True)  # only the rows left out had curvature that way
        return step

    def _intercept_step(self, point: Point, kept: Kept) -> np.ndarray | Bound:
        sample, slopes, step = self.sample(point), point.gradient[:, -1], np.zeros(point.gradient.shape)
        if kept is not True or not (diagonal := sample.curvatures(point.parameters).sum(axis=1)).all():
            return Bound()
        step[:, -1] = -slopes / diagonal
        if self.objective.loss.is_coupled and slopes.any():
            means, weights = sample.means(point.parameters), sample.weights
            totals, shape = weights @ means, (len(slopes),) * 2
            hessian = LinearOperator(shape, lambda v: totals * v - (weights * (means @ v)) @ means, dtype=float)
            jacobi = LinearOperator(shape, lambda v: v / diagonal, dtype=float)
            step[:, -1] = cg(hessian, slopes.mean() - slopes, rtol=0, atol=UNRESOLVED / 100, maxiter=100, M=jacobi)[0]
        return step
