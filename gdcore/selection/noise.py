"""How noisy the rows are, which decides how much of a bend in a curve is believed.

That depends on what a weight means. It may count identical rows, say how many observations a row is the mean of, or be
a survey's sampling weight, whose row is a single draw however much it weighs. The data show which.
"""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from gdcore.objective import Dataset, Objective
from gdcore.sources.block import Block

ONE_EVENT = 0.999  # a rounded rate times its exposure may fall short of 1
HEAVY = 5.0  # times the noise that counts would have: less is too like repeated rows to be taken for a survey
BUCKETS = 4093  # among which rows are shared out by their linear predictors, so that identical ones are together


class Weights(NamedTuple):
    """What the rows' weights come to."""

    rows: int  # that have any
    total: float  # of the sample weights as they were given, less what unequal class weights waste
    effective: float  # Kish's count of equally weighted rows that would tell as much
    are_whole: bool  # whether each sample weight is a whole number
    has_whole_targets: bool  # whether y is labels or counts, and not shares or rates

    @classmethod
    def of(cls, data: Dataset, scale: float, class_weights: np.ndarray | None) -> Weights:
        """The blocks hold each sample weight times the `scale` and its class's weight."""

        def sums(block: Block) -> np.ndarray:
            weights, y = block.weights, np.asarray(block.y)
            is_fractional = y.ndim > 1 and (y != y.round()).any()
            if weights is None:
                return np.array([len(y), len(y), len(y), False, is_fractional])
            given, factors = weights / scale, 1.0
            if class_weights is not None:
                factors = class_weights[y] if y.ndim == 1 else y @ class_weights
                given = np.divide(given, factors, out=np.zeros(len(y)), where=factors > 0)
            fractions = np.abs(given - given.round()).max() > 1e-6, is_fractional
            return np.array([block.weighted_rows, (weights * factors).sum(), weights @ weights, *fractions])

        rows, by_class, squares, *fractions = data.blocks.reduce(sums, operator.add).tolist()
        squared = data.extent.weight**2
        return cls(int(rows), squared / by_class / scale, squared / squares, not fractions[0], not fractions[1])

    @property
    def most(self) -> float:
        """The most observations that the rows can stand for. However small its weight, a row is one."""
        return max(self.total, self.effective)


def noise_of(objective: Objective, parameters: np.ndarray, mean_loss: float, used: float, weights: Weights) -> float:
    """Return the variance of the mean loss's gradient, over its Hessian, for a fit that has `used` parameters."""
    loss, rows = objective.loss, weights.rows

    def spare(count: float) -> float:
        return max(count - used, count / 10)

    if not loss.has_dispersion and weights.has_whole_targets:
        are_repeats = weights.are_whole and (weights.total < HEAVY * rows or _cancel(objective, parameters, weights))
        observations = weights.total if are_repeats else weights.effective
        count = max(observations, rows)
        # Counts that vary more than Poisson's would pass noise off as bends.
        return (max(2 * mean_loss * count / spare(count), 1.0) if loss.link == "log" else 1.0) / observations
    if not loss.has_dispersion and loss.link != "log":  # shares of trials
        return 1 / weights.most
    deviance = 2 * mean_loss / spare(rows)
    if not loss.has_dispersion and _has_whole_events(objective.data, weights.total):
        return max(deviance, 1 / weights.total)
    pearson, sampled = _mean_squares(objective, parameters)
    if loss.has_dispersion:
        return max(pearson, sampled) / spare(rows)
    return max(deviance, min(pearson / spare(rows), 1 / weights.total))


def _mean_squares(objective: Objective, parameters: np.ndarray) -> tuple[float, float]:
    """Return Pearson's mean square, and what stands for it if the weights are a survey's and not precisions."""
    loss, data, arithmetic = objective.loss, objective.data, objective.arithmetic

    def sums(block: Block) -> np.ndarray:
        curvatures = block.curvatures(loss, arithmetic, parameters, expected=True)
        squares = np.square(block.passes(loss, arithmetic).residuals(parameters)).mean(axis=0)
        ratios = np.divide(squares, curvatures, out=np.zeros(len(block)), where=curvatures > 0)
        return np.array([ratios.sum(), ratios @ block.row_weights, block.weighted_rows])

    plain, weighted, rows = data.blocks.reduce(sums, operator.add).tolist()
    weight = data.extent.weight
    return max(plain / weight, loss.rounding(data, double=True), 1e-300), weighted * rows / weight**2


def _cancel(objective: Objective, parameters: np.ndarray, weights: Weights) -> bool:
    """Whether the residuals of identical rows cancel, as they do if the weights count them, and not in a survey."""
    loss, arithmetic = objective.loss, objective.arithmetic

    def sums(block: Block) -> np.ndarray:
        residuals = block.passes(loss, arithmetic).residuals(parameters)[-1]
        curvature = block.curvatures(loss, arithmetic, parameters, expected=True).sum()
        buckets = (block.X.scores(parameters, arithmetic)[:, -1] * 2**24).astype(np.int64) % BUCKETS
        return np.append([curvature, residuals @ residuals], np.bincount(buckets, residuals, BUCKETS))

    totals = objective.blocks.reduce(sums, operator.add)
    counted = totals[0] * objective.data.extent.weight / weights.total
    return bool(totals[2:] @ totals[2:] <= max(HEAVY * counted, totals[1] / HEAVY))


def _has_whole_events(data: Dataset, weight: float) -> bool:
    """Whether no row has a fraction of one event. Rates in small units do, and may vary far less than counts."""

    def least(block: Block) -> float:
        events = np.ravel(np.asarray(block.y)) * block.row_weights
        return float(events.min(where=events > 0, initial=np.inf))

    return data.blocks.reduce(least, min) * weight / data.extent.weight > ONE_EVENT
