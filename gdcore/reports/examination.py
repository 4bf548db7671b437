"""Why a run of gradient descent did not converge.

The history is read first. Only a run that looks wrong pays to have its curvature and its minimum measured,
and on a large table the search for the minimum ends as soon as it has settled the question.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from gdcore.matrices import Arithmetic
from gdcore.objective import Objective
from gdcore.objective.objective import bounded
from gdcore.reports.diagnosis import Diagnosis
from gdcore.reports.separation import separating_columns
from gdcore.solvers.descent.gradient_descent import RUNAWAY, GradientDescent
from gdcore.solvers.descent.rates import safe_rate, textbook_scale
from gdcore.solvers.driver import Run

HORIZON = 10_000  # iterations; a minimum that is further off than both of these is out of reach
HORIZON_RUNS = 20
MATERIAL = 0.05  # of what there is to gain: a gap that is worth an alarm
NOISY_MATERIAL = 0.25  # the same for the height at which mini-batches hover
USELESS = 1.01  # times the loss of the best constant
BLOWN_UP = 10  # times the first loss
EDGE = 0.98  # of the largest stable rate, which is measured to about that
LONG_RUN = 100  # iterations, beside which an examination costs little
SETTLING = 0.8  # what is left of the gradient after the last quarter of a run that is going well
SETTLING_SPAN = 250  # iterations; on a large table, a shorter quarter need only keep the pace of this one

Finding = Diagnosis | str | None  # an alarm, or an ending such as "converged", or nothing to add
ODD_SIZE = 30  # times the others: such a column alone costs about a thousand steps
HOPELESS_SIZES = 100  # the largest over the smallest: no single rate suits both within 10,000 steps
FAR_FROM_ZERO = 10  # deviations: a column that stays there is still hard to tell from a constant once it is scaled
FAR_TOO_SMALL = 5  # times under the suggested rate
NOISE_MARGIN = 4  # under a safe rate for mini-batches, at which they hover close to the minimum
DEFAULT_SOLVER = "leave solver, learning_rate, batch_size and momentum unset, for the default solver"


class Examination:
    """Classifies a run as converged, diverged, overshooting or stalled."""

    def __init__(self, solver: GradientDescent, run: Run, label: Callable[[int], str]) -> None:
        self._solver, self._state, self._history, self._label = solver, run.state, run.history, label
        self._objective, self._is_small = solver.objective, solver.objective.data.is_small
        self._losses = run.history.loss
        self._rate = float(run.history.learning_rate[-1])
        self._horizon = max(HORIZON, HORIZON_RUNS * run.state.iteration)
        self._decayed = bool(self._rate < 0.1 * run.history.learning_rate.max())
        self._affordable = len(self._losses) >= LONG_RUN or self._is_small

    def divergence(self) -> Diagnosis:
        history, step = self._history, self._state.step
        advice = Advice(self._solver, float(history.learning_rate[-2:].max()), self._label)  # checks X too
        if step or np.isfinite(history.loss[0] + history.gradient_norm[0]):
            return advice.too_large("diverged", f"Training diverged at step {step:,}")
        return Diagnosis(
            "diverged",
            "Training diverged at step 0: the loss overflows at the starting coefficients. Scale the columns and "
            "the target, pass float64, or leave learning_rate unset.",
        )

    def finding(self) -> Finding:
        if len(self._losses) == 1 and not self._rate and self._solver.steps.tol is None:  # it only measures the loss
            return None
        if self._has_decayed_away:
            return self._at_rest()
        if self._solver.is_noisy:
            return self._of_mini_batches() or self._out_of_reach()
        if self._state.step <= 2:  # too short to show a trend, so look at where it ended
            self._losses = np.append(self._losses, self._final_loss)
            if not self._losses[-1] <= RUNAWAY * max(self._losses[0], self._zero_loss):
                return self.divergence()
        return self._of_full_batches() or self._out_of_reach()

    def blow_up(self) -> Diagnosis | None:
        """Report a loss that is far above where training began. It needs no trend, so it suits short runs."""
        start = self._first_loss
        if self._solver.steps.automatic or self._losses[-1] <= BLOWN_UP * start or self._rate <= self._advice.stable:
            return None
        opening = f"Training is overshooting, with a loss that has jumped from {start:.3g} to {self._losses[-1]:.3g}"
        return self._advice.too_large("overshooting", opening)

    @property
    def has_separating_column(self) -> bool:
        """Whether a coefficient is on its way to infinity, which a loss that still falls briskly can hide."""
        objective = self._objective
        if not self._affordable or objective.loss.is_quadratic or objective.penalty.covers_all:
            return False
        return len(separating_columns(objective)) > 0

    @property
    def _has_decayed_away(self) -> bool:
        """Whether a schedule has left a rate with which no number of further steps would get anywhere."""
        rates = self._history.learning_rate
        return callable(self._solver.steps.learning_rate) and self._rate * self._horizon < rates.max()

    def _at_rest(self) -> Finding:
        """With no `tol`, a run that ends close to the minimum is no cause for alarm."""
        solver, loss, rates = self._solver, self._final_loss, self._history.learning_rate
        if solver.minimum.is_reached(self._state, loss, self._objective.allowance(loss, solver.minimum.tol)):
            return "converged"
        if solver.steps.tol is None and loss - self._lowest <= MATERIAL * self._to_gain:
            return "decay"
        cause = f"the rate has decayed to {self._rate:.3g}"
        if not self._rate:
            cause = f"the rate has been 0 since step {solver.pace.first_idle_step:,}"
        return Diagnosis(
            "stalled",
            f"Training stalled at a loss of {loss:.6g}: {cause}, from {rates.max():.3g}, so more iterations would "
            "change nothing. Use a slower decay, or leave learning_rate unset.",
        )

    def _of_full_batches(self) -> Finding:
        solver, loss, norms = self._solver, float(self._losses[-1]), self._history.gradient_norm
        allowance = solver.objective.allowance(loss, solver.minimum.tol)
        rises = self._recent[1:] - self._recent[:-1] > 10 * allowance
        jumpy = np.count_nonzero(rises) >= max(len(rises) / 10, 1)
        span = len(norms) - len(norms) * 3 // 4
        share = 1 if self._is_small else min(span / SETTLING_SPAN, 1)
        settling = norms[-1] < SETTLING**share * norms[len(norms) * 3 // 4 - 1]
        separable = "separable" if self._objective.is_separated_at(loss) else None
        if not jumpy and (settling or not self._is_flat or len(norms) < 2):
            return separable or self.blow_up()
        if self._objective.loss.is_quadratic and rises[-1] and loss > self._losses[0] and self._is_unstable:
            return self.divergence()
        gap = (self._recent.mean() if jumpy else loss) - self._lowest
        if gap <= allowance:
            return "converged" if solver.minimum.is_reached(self._state, self._final_loss, allowance) else None
        # A step that swings across the valley gains far less than its slope promises.
        if (jumpy or self._pace < 0.01 * self._rate * norms[-1] ** 2) and self._is_unstable:
            return self._overshooting()
        # Beside a loss near 0, a small gap still means wrong coefficients; a finished decay is judged more kindly.
        to_gain = self._to_gain if self._decayed else min(self._to_gain, loss)
        if not (jumpy or separable) and gap > MATERIAL * to_gain and gap > self._pace * self._horizon:
            return self._stalled(gap)
        return "separable" if solver.minimum.verdict == "separable" and solver.steps.tol else separable

    def _of_mini_batches(self) -> Finding:
        """At a steady rate, the loss hovers about ``rate * |batch gradient|^2 / 4`` above its minimum."""
        steps, objective, loss = self._solver.steps, self._objective, float(self._losses[-1])
        if steps.automatic:
            return None
        noise = self._rate * self._history.gradient_norm[-1] ** 2 / (4 * (1 - steps.momentum))
        null_loss, has_trend = objective.null_model[1], len(self._losses) >= 3
        if objective.loss.is_quadratic and has_trend and (np.diff(self._losses) > 0).all() and self._is_unstable:
            return self.divergence()
        if self._is_useless:
            rose = (np.diff([self._first_loss, *self._losses, self._final_loss]) > 0).any()
            if (rose or loss - null_loss < 4 * noise) and self._rate > self._advice.suggested:
                opening = f"Training is overshooting, with a loss above the {null_loss:.3g} of the best constant"
                return self._advice.too_large("overshooting", opening)
        if not has_trend:
            return self.blow_up()
        loud = noise > NOISY_MATERIAL * max(null_loss - loss, loss) / 2
        if not (loud or (self._is_flat and (self._affordable or loss > 0.98 * null_loss))):
            return None
        gap = self._recent[1:].mean() - self._lowest
        if gap < 4 * noise:
            return self._overshooting() if gap > NOISY_MATERIAL * self._to_gain else None
        if gap > MATERIAL * self._to_gain and gap > self._pace * self._horizon:
            return self._stalled(gap)
        return None

    def _out_of_reach(self) -> Diagnosis | None:
        """A loss that falls briskly along wide columns can hide narrow ones, whose coefficients never arrive.

        At a curvature of h, a coefficient needs about ``1 / (rate * h)`` steps, and gains ``gradient^2 / 2h``.
        """
        steps, state = self._solver.steps, self._state
        warming_up = callable(steps.learning_rate) and (np.diff(self._history.learning_rate[-2:]) > 0).all()
        if steps.automatic or warming_up or not (self._affordable or self._is_useless):
            return None
        reach, bound = self._rate * self._horizon * state.step / state.iteration, self._objective.loss.curvature_bound
        narrowest = (self._objective.data.moments.variance * self._solver.scale[:-1]).min(initial=1)
        if bound < np.inf and reach * bound * narrowest >= 1:  # no column is slow, and none need be centred
            return None
        objective = self._objective.centred(wholly=True)
        curvatures = (
            bounded(objective).loss.curvature_bound * np.append(objective.spread, 1) + objective.penalty.curvature
        )
        slow = objective.free & (reach * self._solver.scale * curvatures < 1 - steps.momentum)
        if not slow.any():
            return None
        parameters, loss, gradient = objective.evaluate(state.about(objective.centre))
        gradient = objective.penalty.least_subgradient(parameters, gradient)
        gain = (gradient[:, slow] ** 2 / (2 * curvatures[slow])).sum()
        if gain > MATERIAL * loss and min(gain, gap := loss - self._lowest) > MATERIAL * self._to_gain:
            return self._stalled(gap)
        return None

    def _overshooting(self) -> Diagnosis:
        low, high = f"{self._recent.min():.3g}", f"{self._recent.max():.3g}"
        span = f"at {low}" if low == high else f"between {low} and {high}"
        return self._advice.too_large("overshooting", f"Training is overshooting, with a loss that bounces {span}")

    def _stalled(self, gap: float) -> Diagnosis:
        opening = f"Training stalled at a loss of {self._losses[-1]:.6g}, where {self._lowest:.3g}"
        opening += " is the minimum" if self._solver.minimum.verdict == "converged" else " or less is possible"
        if 0 < self._pace < gap / self._horizon:
            opening += f", over {rounded(gap / self._pace)} iterations away at this pace"
        return self._advice.too_slow(opening, self._decayed)

    @cached_property
    def _recent(self) -> np.ndarray:
        return self._losses[-max(len(self._losses) // 4, 2) - 1 :]

    @cached_property
    def _pace(self) -> float:
        """The recent fall of the loss in an iteration."""
        recent = self._recent
        return float(recent[0] - recent[-1]) / (len(recent) - 1) if len(recent) > 1 else np.inf

    @property
    def _is_flat(self) -> bool:
        """J is never below 0, so a loss that is not flat has its minimum within reach.

        Where an examination would cost more than the run, the loss must be all but still.
        """
        return bool(self._pace * self._horizon < self._losses[-1] * (1 if self._affordable else MATERIAL))

    @property
    def _is_useless(self) -> bool:
        """Whether the last iteration, or the coefficients that it left, did worse than the best constant."""
        limit = USELESS * self._objective.null_model[1]
        if self._losses[-1] > limit:  # a first iteration's loss is mostly that of its start
            return len(self._losses) > 1 or self._final_loss > limit
        return self._is_small and self._final_loss > limit

    @property
    def _zero_loss(self) -> float:
        return self._objective.loss.at_zero(self._objective.data)

    @property
    def _first_loss(self) -> float:
        return float(max(self._state.memory["first_loss"], self._zero_loss))

    @property
    def _is_unstable(self) -> bool:
        return not self._solver.steps.automatic and self._rate > EDGE * self._advice.stable

    @cached_property
    def _final_loss(self) -> float:
        return self._solver.objective.evaluate(self._state.parameters).loss

    @cached_property
    def _advice(self) -> Advice:
        return Advice(self._solver, self._rate, self._label)

    @cached_property
    def _lowest(self) -> float:
        """The minimum of J or, for full batches of a large table, any J that is low enough to prove a stall."""
        if self._is_small or self._solver.is_noisy:
            return self._solver.minimum.search(self._state)
        loss = float(self._losses[-1])
        gap = max(self._pace * self._horizon, MATERIAL * max(loss, self._objective.null_model[1] * self._decayed))
        return self._solver.minimum.search(self._state, below=loss - gap)

    @property
    def _to_gain(self) -> float:
        """What the columns can explain or, where that is little, the loss itself."""
        return max(self._objective.null_model[1] - self._lowest, self._lowest)


def rounded(number: float) -> str:
    """Format a number with two significant digits."""
    number = float(f"{number:.2g}")
    return f"{number:,.0f}" if 10 <= number < 1e9 else f"{number:.2g}"


class Advice:
    """Names the cause of a bad run and its remedy. It measures the curvature, so it is for runs that look wrong."""

    def __init__(self, solver: GradientDescent, rate: float, label: Callable[[int], str]) -> None:
        self._steps, self._rate, self._label, self._noisy = solver.steps, rate, label, solver.is_noisy
        self._batch_size = solver.batch_size
        self._is_standardised = solver.objective.penalty.scales is not None
        self._objective = solver.objective.centred(wholly=True)
        if self._is_standardised:
            self.stable, self.suggested = self._standardised_rates(solver.objective)
        else:
            self.stable, self.suggested = self._rates(self._objective, solver.objective.free * 1.0, centred=False)

    def _rates(self, objective: Objective, scale: np.ndarray, centred: bool) -> tuple[float, float]:
        """Return the largest stable rate, and a rate to suggest."""
        steepest = bounded(objective, objective.null_model[0], 0 * objective.null_model[0])
        stable, safe = safe_rate(steepest, scale, self._batch_size, centred)
        momentum = self._steps.momentum
        return stable * (1 + momentum), float(f"{safe * ((1 - momentum) / NOISE_MARGIN if self._noisy else 1):.2g}")

    def _standardised_rates(self, objective: Objective) -> tuple[float, float]:
        objective = objective.standardised()
        objective = objective.replaced(arithmetic=Arithmetic(True, objective.centre))  # a row's length ignores a fold
        return self._rates(objective, textbook_scale(objective), centred=True)

    def _no_single_rate(self) -> str:
        """Advise scaling. It names `standardize=True` only if that leaves no column far from 0."""
        plain, remedy = self._objective, "(StandardScaler, MinMaxScaler)"
        scales = plain.data.scales
        scaled = Objective(plain.data, plain.loss, replace(plain.penalty, scales=scales), plain.fit_intercept)
        if (scaled.standardised().spread <= (FAR_FROM_ZERO * scales) ** 2).all():
            remedy = f"by standardize=True, with learning_rate={self._standardised_rates(scaled)[1]:g}"
        return f"No single rate suits these columns: scale the columns {remedy}, or leave learning_rate unset."

    def too_large(self, status: str, opening: str) -> Diagnosis:
        if self._steps.automatic:
            remedy = f"Use larger batches or less momentum, or {DEFAULT_SOLVER}"
            if self._steps.earlier_calls and self._objective.loss.curvature_bound == np.inf:
                remedy = (
                    "A value far beyond those of earlier calls can make a row's mean overflow. Clip such columns or "
                    "take their logarithms, or give all the rows to fit"
                )
            return Diagnosis(status, f"{opening}. {remedy}.")
        if self._rate > self.stable or not self._noisy:
            cause = f"is above the largest stable rate, about {rounded(self.stable)}"
        else:
            cause = f"is too large for batches of {self._steps.batch_size:,}"
        if self._noisy:
            self.suggested = min(self.suggested, float(f"{self._rate / NOISE_MARGIN:.2g}"))
        blame, hopeless = self._blame()
        remedy = f"Try learning_rate={self.suggested:g}, or leave it unset."
        if hopeless:
            remedy = f"{self._no_single_rate()} As they are, learning_rate={self.suggested:g} is stable, but slow."
        message = f"{opening}: learning_rate={self._rate:.3g} {cause}{blame and ', because ' + blame}. {remedy}"
        return Diagnosis(status, message, self.suggested, self.stable)

    def too_slow(self, opening: str, decayed: bool) -> Diagnosis:
        if self._steps.automatic:
            return Diagnosis("stalled", f"{opening}. The columns are strongly correlated: {DEFAULT_SOLVER}.")
        blame, hopeless = self._blame()
        too_small = FAR_TOO_SMALL * self._rate < self.suggested
        rate = f"the rate has decayed to {self._rate:.3g}" if decayed else f"learning_rate={self._rate:.3g}"
        stable = f"the largest stable rate is about {rounded(self.stable)}"
        if hopeless or (blame and not too_small):
            advice = f"{rate}, and {stable}, because {blame}. {self._no_single_rate()}"
        elif too_small:
            advice = f"{rate}{', which' * decayed} is far too small: {stable}. Try learning_rate={self.suggested:g}"
            advice += ", with a slower decay." if decayed else ", or leave it unset."
        else:
            remedy = "Add" if self._is_standardised else "Scale the columns (standardize=True), add"
            advice = (
                f"{rate} cannot be much larger, since {stable}, but the loss is nearly flat along some mix of "
                f"correlated columns. {remedy} l2 or momentum, or leave learning_rate unset."
            )
        return Diagnosis("stalled", f"{opening}: {advice}", self.suggested if too_small else None, self.stable)

    def _blame(self) -> tuple[str, bool]:
        """The columns whose scale is at fault, if any, and whether that rules out every rate."""
        objective = self._objective
        used = np.flatnonzero(objective.sizes)
        if self._is_standardised or not len(used):
            return "", False
        sizes = objective.sizes[used]
        spreads = np.where(objective.free[used], np.sqrt(objective.spread[used]), np.inf)
        moments = objective.data.moments
        halves = (moments.highest - moments.lowest) / 2 * ~np.asarray(objective.data.extent.example.shiftable(moments))
        spreads = np.maximum(spreads, halves[used])  # a rare word or level is small, and does no harm
        unit = [1.0] if objective.fit_intercept else []  # the intercept's column
        top = sizes.argmax()
        range_of_sizes = max([sizes[top], *unit]) / min([spreads.min(), *unit])
        hopeless = bool(range_of_sizes > HOPELESS_SIZES)
        typical = np.sort(sizes)[(len(sizes) - 1) // 2]
        if (large := sizes > ODD_SIZE * typical).any():
            ratio = rounded(sizes[top] / np.median(sizes[~large]))
            return f"{self._columns(used[large], -sizes[large])} {ratio} times the median size of the others", hopeless
        if sizes[top] > ODD_SIZE:
            large = sizes > ODD_SIZE
            return f"{self._columns(used[large], -sizes[large])} about {rounded(sizes[top])} in size", hopeless
        if hopeless:
            small = spreads * HOPELESS_SIZES < range_of_sizes * spreads.min()
            subject = self._columns(used[small], spreads[small])
            return f"{subject} nearly constant, varying by {rounded(spreads.min())}", hopeless
        return "", False

    def _columns(self, slots: np.ndarray, ranks: np.ndarray) -> str:
        names = ", ".join(self._label(int(slot)) for slot in slots[np.argsort(ranks)][:3])
        if len(slots) == 1:
            return f"column {names} is"
        return f"columns {names}{f' and {len(slots) - 3:,} more' if len(slots) > 3 else ''} are up to"
