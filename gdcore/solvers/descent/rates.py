"""Learning rates: that of each step, the largest that is stable, and the automatic ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from gdcore.curvature.sample import Sample
from gdcore.matrices.passes import Passes, RowInputs
from gdcore.objective import Objective
from gdcore.schedules import ReduceOnPlateau, Schedule

POWER_ITERATIONS, POWER_TOL = 30, 1e-3  # a rate needs only two digits
FIRST_DRAWS = np.random.default_rng(0).uniform(0.5, 1, 1024)  # seeding takes as long as a small table's iterations
TYPICAL_CURVATURE = 1 / 3  # of its bound, which a classifier's row has only while it is in doubt
STRETCH = 1.5  # a classifier's step over 1 / curvature; 2 is the edge of stability
MOST_MOMENTUM = 0.85  # with more, the swings of a few large batches outlast several epochs
SETTLING = 2.0  # the first epoch shrinks the error in the flattest direction by a factor of exp(this)
MEASURED_BATCHES, MEASURED_ROWS = 8, 256  # rows that curve at least as sharply as all do, and less so than a batch
NEW_LOW = 1 - 1e-9  # of the lowest loss so far: a smaller fall is rounding


class Pace:
    """Gives each step's rate, from a number, a schedule, a callable, or a ReduceOnPlateau."""

    def __init__(self, learning_rate: Any, memory: dict[str, Any]) -> None:
        self._rate = learning_rate
        self.watches_loss = isinstance(learning_rate, ReduceOnPlateau)
        self._cuts, self._waited, self._lowest = 0, 0, np.inf
        self.first_idle_step = 0  # from which a schedule has given only rates of 0
        if "plateau" in memory and memory["plateau"][0] == learning_rate:
            self._cuts, self._waited, self._lowest = memory["plateau"][1:]

    def rates(self, step: int, count: int) -> np.ndarray:
        rate = self._rate
        if self.watches_loss:
            return np.full(count, rate.initial_learning_rate * rate.factor**self._cuts, dtype=np.float64)
        if not callable(rate):
            return np.full(count, rate, dtype=np.float64)
        if isinstance(rate, Schedule):
            rates = rate(np.arange(step, step + count))
        else:
            rates = np.fromiter(map(rate, range(step, step + count)), np.float64, count)
        if not (rates.min() >= 0 and rates.max() < np.inf):
            wrong = int(np.argmin((rates >= 0) & (rates < np.inf)))
            raise ValueError(
                f"learning_rate gave {rates[wrong]} at step {step + wrong:,}. It must be finite and not negative."
            )
        if rates.any():
            self.first_idle_step = step + int(np.flatnonzero(rates)[-1]) + 1
        return rates

    def observe(self, loss: float) -> None:
        self._waited += 1
        if loss < NEW_LOW * self._lowest:
            self._waited, self._lowest = 0, loss
        elif self._waited >= self._rate.patience:
            self._waited, self._cuts = 0, self._cuts + 1

    def memory(self) -> dict[str, Any]:
        return {"plateau": [self._rate, self._cuts, self._waited, self._lowest]} if self.watches_loss else {}


def sharpness(sample: Sample, scale: np.ndarray, centred: bool) -> float:
    """The most curvature that J can have, in any direction, when each parameter's step is times `scale`."""
    objective, X, width = sample.objective, sample.block.X, len(scale)
    weights = sample.weights if sample.sampling_weights is None else sample.weights * sample.sampling_weights
    draws = FIRST_DRAWS[:width] if width <= len(FIRST_DRAWS) else np.random.default_rng(0).uniform(0.5, 1, width)
    vector, product, factors = draws * (scale > 0), np.empty(width), np.empty((len(weights), 1))
    if not centred:  # the sign of a mean that is only rounding must not change the result
        vector[:-1] *= np.where(objective.centre < -1e-6 * np.sqrt(objective.spread), -1, 1)
    predicting = Passes(X, None, 1, sample.exact, RowInputs())
    summing = Passes(X, None, 1, sample.exact, RowInputs(factors))
    ridge = objective.penalty.curvature
    predicting.kernels.power_iteration(
        predicting.native, summing.native, factors, weights * objective.loss.curvature_bound, np.sqrt(scale),
        ridge, None if centred else objective.centre, POWER_ITERATIONS, POWER_TOL, vector, product,
    )  # fmt: skip
    return float(vector.dot(product) / (vector.dot(vector) or 1))


def longest_row(sample: Sample, scale: np.ndarray, centred: bool) -> float:
    """The most curvature that one row adds to a batch of one. The sample is sure to hold the long rows."""
    objective = sample.objective
    lengths = sample.block.X.squared_lengths(scale[:-1], objective.arithmetic) - 1 + scale[-1]
    if not centred and (shift := objective.arithmetic.shift) is not None:
        lengths = (np.sqrt(lengths) + np.sqrt(scale[:-1] @ shift**2)) ** 2
    return float((lengths * sample.weights).max()) * objective.data.extent.rows * objective.loss.curvature_bound


def safe_rate(objective: Objective, scale: np.ndarray, batch_size: int | None, centred: bool) -> tuple[float, float]:
    """Return the largest stable rate for full batches, and a safe rate for batches of this size."""
    data = objective.data
    sample = Sample(objective, np.zeros((data.outputs, data.columns + 1)), 1.0)
    curvature = sharpness(sample, scale, centred) or 1.0
    if batch_size is None or batch_size >= data.extent.rows:
        return 2 / curvature, 1 / curvature
    return 2 / curvature, 1 / (curvature + longest_row(sample, scale, centred) / batch_size)


def brisk_steps(
    objective: Objective, scale: np.ndarray, batch_size: int, shares: np.ndarray | None, momentum: float
) -> tuple[float, float, float]:
    """Return the rate of a fit in mini-batches, its momentum, and the share of that rate at which it begins.

    A classifier's slope is bounded, so a step that is too long for one row cannot set off a divergence. Its rate suits
    a typical row, and a class of typical size. Any other loss gets a rate that is safe for every row.

    Two things limit a step: the curvature of J, which momentum eases, and a batch's noise, which it does not. So unless
    `momentum` is given, or the steps are sparse, there is as much of it as brings the first down to the second.

    A classifier's rate may be far more than a well-conditioned table needs, and then only adds noise. So it begins at
    what would settle the flattest direction, which is taken to be as far under the usual curvature as the sharpest is
    over it.
    """
    data, loss = objective.data, objective.loss
    sample = Sample(objective, np.zeros((data.outputs, data.columns + 1)), 1.0)
    if data.class_totals is None:
        row, spread_over = longest_row(sample, scale, centred=True), 1.0
    else:
        weights = sample.weights if sample.sampling_weights is None else sample.weights * sample.sampling_weights
        unevenness = float(np.sum(weights * sample.weights)) * data.extent.rows
        length = float(np.sum(scale[:-1] * objective.spread)) + 1
        row = TYPICAL_CURVATURE * loss.curvature_bound * unevenness * length
        spread_over = max(data.class_totals.sum() / data.class_totals.max() / 2, 1) * STRETCH
    stride = len(sample.block) // max(MEASURED_BATCHES * batch_size, MEASURED_ROWS)
    if stride > 1 and data.class_totals is not None and sample.sampling_weights is None:
        rows = np.random.default_rng(0).integers(len(weights), size=len(weights) // stride)
        sample.block, sample.weights = sample.block.take(rows), weights[rows] * stride
    decays = (scale * objective.penalty.curvature)[:-1] * (1 if shares is None else np.maximum(shares, 1))
    sharpest = sharpness(sample, scale, centred=True) or 1.0
    curvature = sharpest / spread_over + float(decays.max(initial=0))  # the penalty's slope has no bound
    noise = row / batch_size
    useful = min(MOST_MOMENTUM, 1 - batch_size / data.extent.rows)  # a velocity must fade within an epoch
    if not momentum and shares is None:
        momentum = float(np.clip(1 - noise / curvature, 0, useful))
    useful = min(useful, momentum)
    length = 1 / (curvature * (1 - useful) / (1 + useful) + noise)  # of a step, once its velocity has run out
    usual = float(scale[:-1] @ objective.spread / (np.count_nonzero(scale[:-1]) or 1)) or 1.0  # less for rare columns
    flattest = usual * loss.curvature_bound**2 / sharpest / spread_over
    enough = SETTLING * batch_size / (data.extent.rows * flattest) if data.class_totals is not None else length
    return (1 - momentum) * length, momentum, min(enough / length, 1)


def textbook_scale(objective: Objective) -> np.ndarray:
    """Return a factor for each parameter's step under a given rate: 1, or 1 / variance to standardise."""
    scale = np.ones(objective.data.columns + 1)
    scale[-1] = objective.fit_intercept
    if objective.penalty.scales is not None:
        scale[:-1] /= objective.penalty.scales**2
    return scale


def automatic_scale(objective: Objective, batch_size: int | None, shares: np.ndarray | None = None) -> np.ndarray:
    """A factor for each parameter's step that makes every column look standardised.

    A rare column is as large, in a batch that holds it, as its one cell there; so it steps more gently. So does one
    whose stored values carry large `shares` of its penalty.
    """
    spread = objective.spread
    if batch_size is not None:
        spread = np.maximum(spread, objective.reach**2 / batch_size)
    sizes = objective.penalty.curvature / objective.loss.curvature_bound
    if shares is not None:
        sizes[:-1] *= np.maximum(shares, 1)
    sizes[:-1] += spread
    sizes[-1] = 1
    return np.divide(1, sizes, out=np.zeros(len(sizes)), where=objective.free)
