"""The function that every solver minimises:

    J(W, b) = weighted mean over rows of loss((x - centre) @ W.T + b, y)  +  l2 / 2 * sum(W ** 2)

Parameters are one float64 array of shape (outputs, columns + 1): a row of W, and then b. W is in the
user's own units. Centring changes only what b means.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdcore._native import GRADIENT, SIGMOID, SOFTMAX, SQUARED
from gdcore.sources.block import Block, Hypothesis
from gdcore.sources.moments import TINY_DEVIATION, Moments
from gdcore.sources.source import MemorySource, Source

SHIFT_RATIO = 2.0  # a mean of this many deviations is worth subtracting from each cell
FLOAT32_SIZES = (1e-12, 1e12)  # columns whose squares, and sums of them, are safe in float32
EPSILON = float(np.finfo(np.float64).eps)
SINGLE_EPSILON = float(np.finfo(np.float32).eps)
CALL_SECONDS = 2e-5  # the Python around a kernel
SMALL_SECONDS = 2e-4  # a pass that costs less is too quick to economise on


class Point(NamedTuple):
    parameters: np.ndarray
    loss: float
    gradient: np.ndarray


@dataclass(eq=False)
class Problem:
    """The rows, and what is asked of them. Each figure is found when it is first needed."""

    blocks: Source[Block]
    loss: int
    outputs: int
    columns: int
    l2: float
    fit_intercept: bool
    measure_columns: Callable[[], Moments]  # raises ValueError if a cell is NaN or inf
    class_totals: np.ndarray | None = None
    soft: bool = False  # targets are rows of probabilities

    def __post_init__(self) -> None:
        self.extent = self.blocks.reduce(Block.extent, lambda a, b: a.merge(b))

    @cached_property
    def moments(self) -> Moments:
        return self.measure_columns()

    @cached_property
    def target_moments(self) -> Moments:
        return self.blocks.reduce(lambda b: Moments.of(Block(b.y, None, b.weights, 0, b.threads)), Moments.merge)

    @property
    def most_curvature(self) -> float:
        """The largest second derivative that the loss has in any direction of the scores."""
        return {SQUARED: 2 / self.outputs, SIGMOID: 0.25, SOFTMAX: 0.5}[self.loss]

    @cached_property
    def null_model(self) -> tuple[np.ndarray, float]:
        """The best parameters that ignore X, and their loss."""
        parameters = np.zeros((self.outputs, self.columns + 1))
        if self.class_totals is None:
            targets = self.target_moments
            parameters[:, -1] = targets.mean * self.fit_intercept
            return parameters, float(np.mean(targets.variance + (targets.mean - parameters[:, -1]) ** 2))
        shares = np.maximum(self.class_totals / self.class_totals.sum(), 1e-100)
        if not self.fit_intercept:
            return parameters, float(np.log(len(shares)))
        logs = np.log(shares)
        parameters[:, -1] = logs[1] - logs[0] if self.loss == SIGMOID else logs - logs.mean()
        return parameters, float(-shares @ logs)

    def is_separated_at(self, loss: float) -> bool:
        """With no penalty, a J under log 2 times the lightest row's share has every row on its own side."""
        if self.l2 or self.loss == SQUARED or self.soft:
            return False
        return bool(loss < np.log(2) * self.extent.lightest / self.extent.weight)

    @property
    def zero_loss(self) -> float:
        """The loss when every parameter is 0."""
        if self.loss != SQUARED:
            return float(np.log(max(self.outputs, 2)))
        return float(np.mean(self.target_moments.variance + self.target_moments.mean**2))

    @cached_property
    def pass_seconds(self) -> float:
        """A nominal cost. Solvers weigh such costs and never read a clock, so that fits are repeatable."""
        extent, outputs = self.extent, self.outputs
        if extent.sparse:
            cell_seconds = 6e-10 * (1 + outputs // 4)
        else:
            cell_seconds = (1e-10 if extent.single else 2e-10) * max(1, outputs / 5)
        return extent.cells * cell_seconds + (extent.rows + 5 * self.columns) * outputs * 1e-9 + CALL_SECONDS

    @property
    def is_small(self) -> bool:
        return self.pass_seconds < SMALL_SECONDS


class Objective:
    """J on the columns as they are given."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.hypothesis = Hypothesis(problem.loss, problem.outputs, double=not problem.extent.single)
        self.blocks = problem.blocks
        self.centre = np.zeros(problem.columns)
        self.moments: Moments | None = None
        self.sizes = np.zeros(problem.columns)  # each column's root mean square, if it has been measured
        self.free = np.ones(problem.columns + 1, bool)  # the parameters of a row that may move
        self.free[-1] = problem.fit_intercept

    def evaluate(self, parameters: np.ndarray) -> Point:
        loss, gradient = self.means(parameters, GRADIENT)
        if l2 := self.problem.l2:
            weights = parameters[:, :-1]
            loss += 0.5 * l2 * float(np.einsum("ij,ij", weights, weights))
            gradient[:, :-1] += l2 * weights
        gradient *= self.free
        return Point(parameters, loss, gradient)

    def means(self, parameters: np.ndarray, summand: int) -> tuple[float, np.ndarray]:
        """One pass: the weighted means over rows of the loss, and of `summand`."""
        hypothesis, weight = self.hypothesis, self.problem.extent.weight
        loss, sums = self.blocks.reduce(
            lambda block: block.sums(hypothesis, parameters, summand), lambda a, b: (a[0] + b[0], a[1] + b[1])
        )
        sums /= weight
        return loss / weight, sums

    def allowance(self, loss: float, tol: float) -> float:
        """How far above its minimum J may be. An exact fit is done when only rounding is left of J."""
        if self.problem.loss != SQUARED:
            return tol * loss
        targets = self.problem.target_moments
        rounding = EPSILON if self.hypothesis.double else (16 * SINGLE_EPSILON) ** 2
        return tol * loss + float(np.mean(rounding * targets.variance + (16 * EPSILON * targets.mean) ** 2))


class CentredObjective(Objective):
    """J about the columns' means, if there is an intercept to take them up. Constant columns are held still."""

    def __init__(self, problem: Problem, moments: Moments | None = None) -> None:
        super().__init__(problem)
        self.moments = moments = problem.moments if moments is None else moments
        mean, variance = moments.mean, moments.variance
        shift = np.zeros(problem.columns)
        if problem.fit_intercept:
            self.centre = mean
            far = mean**2 > SHIFT_RATIO**2 * variance
            if problem.extent.sparse:  # only stored cells can be shifted
                far &= (moments.lowest > 0) | (moments.highest < 0)
            if far.any():
                shift = np.where(far, mean.astype(np.float32) if problem.extent.single else mean, shift)
        self.spread = variance + (mean - self.centre) ** 2  # each column's mean square about the centre
        self.free[:-1] = moments.varies if problem.fit_intercept else self.spread > TINY_DEVIATION**2
        self.sizes = np.hypot(mean, np.sqrt(variance))
        self.shift, self.offset = shift, self.centre - shift
        double = self.hypothesis.double
        if not double:
            spreads = np.sqrt(self.spread[self.free[:-1]])
            if problem.loss == SQUARED and problem.null_model[1]:
                spreads = np.append(spreads, np.sqrt(problem.null_model[1]))
            double = bool(((spreads < FLOAT32_SIZES[0]) | (spreads > FLOAT32_SIZES[1])).any())
        self.hypothesis = Hypothesis(problem.loss, problem.outputs, double, shift if shift.any() else None, self.offset)

    @property
    def reach(self) -> np.ndarray:
        """How far each column goes from the centre."""
        assert self.moments is not None
        return np.maximum(self.moments.highest - self.centre, self.centre - self.moments.lowest)

    def use_double(self) -> None:
        self.hypothesis = replace(self.hypothesis, double=True)

    def on(self, block: Block) -> CentredObjective:
        """The same function, with `block` standing in for all the rows."""
        other = copy.copy(self)
        other.blocks = MemorySource(block)
        return other


def move_origin(parameters: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The same scores, for columns measured from `distance` further on."""
    moved = parameters.copy()
    moved[:, -1] += np.einsum("ij,j", parameters[:, :-1], distance)
    return moved
