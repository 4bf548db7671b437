"""A loss of one output on the rows' offsets and an intercept, with none of their columns."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING

import numpy as np

from gdcore.matrices import DOUBLE
from gdcore.objective.dataset import Dataset
from gdcore.sources.block import Block

if TYPE_CHECKING:
    from gdcore.objective.losses import Loss

MOST_STEPS = 200
FIRST_REACH = 4.0  # of a step. Where the loss is nearly straight, Newton's is far too long
SETTLED = 1e-9  # a step that leaves the loss as it is, to working precision


def loss_at(loss: Loss, data: Dataset, intercept: float) -> float:
    """The mean over the rows."""
    return _derivatives(loss, data, intercept, second=False)[0]


def best_intercept(loss: Loss, data: Dataset, guess: float) -> tuple[np.ndarray, float]:
    """With its mean loss, by the loss's own steps, or by bisection where those leave the bracket."""
    low, high, reach, intercept = -math.inf, math.inf, FIRST_REACH, guess
    for _ in range(MOST_STEPS):
        value, slope, curvature = _derivatives(loss, data, intercept, second=True)
        step = loss.intercept_step(slope, curvature) if 0 < curvature < math.inf else math.copysign(math.inf, -slope)
        if math.isnan(slope) or not slope or min(abs(step), high - low) <= SETTLED * max(1, abs(intercept)):
            break
        low, high = (low, intercept) if slope > 0 else (intercept, high)
        if not abs(step) <= reach:
            step, reach = math.copysign(reach, -slope), 2 * reach
        intercept = intercept + step if low < intercept + step < high else (low + high) / 2
    return np.array([intercept]), value


def _derivatives(loss: Loss, data: Dataset, intercept: float, second: bool) -> list[float]:
    parameters = np.array([[intercept]])

    def sums(block: Block) -> np.ndarray:
        passes = block.without_columns().passes(loss, DOUBLE)
        value, slope = passes.sums(parameters)
        return np.array([value, slope[0, 0], passes.curvatures(parameters)[1][0] if second else 0])

    return (data.blocks.reduce(sums, operator.add) / data.extent.weight).tolist()
