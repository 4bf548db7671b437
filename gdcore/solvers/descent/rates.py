"""Learning rates from the curvature: the largest that is stable, and the automatic steps."""

from __future__ import annotations

import numpy as np

from gdcore.objective import Objective
from gdcore.solvers.curvature.sample import Sample

POWER_ITERATIONS = 30


def sharpness(sample: Sample, scale: np.ndarray, centred: bool) -> float:
    """The most curvature that J can have, in any direction, when each parameter's step is times `scale`."""
    objective = sample.objective
    root, centre = np.sqrt(scale), np.zeros(objective.data.columns) if centred else objective.centre
    weights = sample.weights if sample.boosts is None else sample.weights * sample.boosts
    weights = (weights * objective.loss.curvature_bound)[:, None]
    vector, value = np.random.default_rng(0).uniform(0.5, 1, len(scale)) * (scale > 0), 0.0
    vector[:-1] *= np.where(centre < 0, -1, 1)
    for _ in range(POWER_ITERATIONS):
        if not (length := np.abs(vector).max()):
            break
        vector /= length
        direction = root * vector
        direction[-1] += centre @ direction[:-1]
        product = sample.block.X.transpose_dot(weights * sample.scores(direction[None]), sample.exact)[0]
        product[:-1] += centre * product[-1] + objective.ridge[:-1] * direction[:-1]
        product *= root
        last, value = value, float(vector @ product / (vector @ vector))
        vector = product
        if value - last < 1e-3 * value:
            break
    return value


def longest_row(sample: Sample, scale: np.ndarray, centred: bool) -> float:
    """The most curvature that one row adds to a batch of one. The sample is sure to hold the long rows."""
    objective = sample.objective
    lengths = sample.block.X.squared_lengths(scale[:-1], objective.arithmetic) - 1 + scale[-1]
    if not centred and (shift := objective.arithmetic.shift) is not None:
        lengths = (np.sqrt(lengths) + np.sqrt(scale[:-1] @ shift**2)) ** 2
    return float((lengths * sample.weights).max()) * objective.data.extent.rows * objective.loss.curvature_bound


def safe_rate(objective: Objective, scale: np.ndarray, batch_size: int | None, centred: bool) -> tuple[float, float]:
    """The largest rate that is stable on all the rows at once, and a safe one for batches of this size."""
    data = objective.data
    sample = Sample(objective, np.zeros((data.outputs, data.columns + 1)), 1.0)
    curvature = sharpness(sample, scale, centred) or 1.0
    if batch_size is None or batch_size >= data.extent.rows:
        return 2 / curvature, 1 / curvature
    return 2 / curvature, 1 / (curvature + longest_row(sample, scale, centred) / batch_size)


def automatic_scale(objective: Objective, batch_size: int | None) -> np.ndarray:
    """A factor for each parameter's step that makes every column look standardised.

    A rare column is as large, in a batch that holds it, as its one cell there; so it steps more gently.
    """
    spread = objective.spread
    if batch_size is not None:
        spread = np.maximum(spread, objective.reach**2 / batch_size)
    sizes = np.append(spread, 1) + objective.ridge / objective.loss.curvature_bound
    return np.divide(1, sizes, out=np.zeros_like(sizes), where=objective.free)
