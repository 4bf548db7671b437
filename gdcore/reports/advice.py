"""The cause of a bad run of gradient descent, in the user's terms, and its remedy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gdcore.matrices import Arithmetic
from gdcore.objective import Objective
from gdcore.objective.bounded import bounded
from gdcore.reports.diagnosis import Diagnosis
from gdcore.solvers.descent.gradient_descent import GradientDescent
from gdcore.solvers.descent.rates import safe_rate, textbook_scale

ODD_SIZE = 30  # times the others: such a column alone costs about a thousand steps
HOPELESS_SIZES = 100  # the largest over the smallest: no single rate suits both within 10,000 steps
FAR_FROM_ZERO = 10  # deviations: a column that stays there is still hard to tell from a constant once it is scaled
FAR_TOO_SMALL = 5  # times under the suggested rate
NOISE_MARGIN = 4  # under a safe rate for mini-batches, at which they hover close to the minimum
DEFAULT_SOLVER = "leave solver, learning_rate, batch_size and momentum unset, for the default solver"


def rounded(number: float) -> str:
    """Two digits, as a person would write them."""
    number = float(f"{number:.2g}")
    return f"{number:,.0f}" if 10 <= number < 1e9 else f"{number:.2g}"


class Advice:
    """Measures the curvature, so it is for runs that look wrong. `label` names a column."""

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
        """The largest that is stable, and one to suggest."""
        steepest = bounded(objective, objective.null_model[0], 0 * objective.null_model[0])
        stable, safe = safe_rate(steepest, scale, self._batch_size, centred)
        momentum = self._steps.momentum
        return stable * (1 + momentum), float(f"{safe * ((1 - momentum) / NOISE_MARGIN if self._noisy else 1):.2g}")

    def _standardised_rates(self, objective: Objective) -> tuple[float, float]:
        objective = objective.standardised()
        objective = objective.but(arithmetic=Arithmetic(True, objective.centre))  # a row's length ignores a fold
        return self._rates(objective, textbook_scale(objective), centred=True)

    def _no_single_rate(self) -> str:
        """Standardising does not help a column that lies far from 0, where it may not centre it."""
        plain, remedy = self._objective, "(StandardScaler, MinMaxScaler)"
        scales = plain.data.scales
        scaled = Objective(plain.data, plain.loss, plain.penalty._replace(scales=scales), plain.fit_intercept)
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
            return (
                f"{self._columns(used[large], -sizes[large])} {ratio} times the size of the others",
                hopeless,
            )
        if sizes[top] > ODD_SIZE:
            large = sizes > ODD_SIZE
            return (
                f"{self._columns(used[large], -sizes[large])} about {rounded(sizes[top])} in size",
                hopeless,
            )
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
