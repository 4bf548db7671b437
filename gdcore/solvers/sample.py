"""A bounded sample of rows that stands in for all of them when curvature is measured.

A row's importance is its weight, times its curvature, times its squared standardised length. The length
finds rare columns and outliers, which a uniform sample misses. The rows with the highest importance / u are
taken, where u is a fixed hash of the position: so draws are repeatable, and blocks' draws can be merged.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdcore._native import CURVATURE_OF_SQUARES, GRADIENT, PROBABILITIES, SCORES, SIGMOID, SQUARED
from gdcore.objective import CentredObjective
from gdcore.sources.block import Block, Hypothesis, stack

FEWEST_ROWS = 2000
ROWS_PER_COLUMN = 100  # which puts the sample's Hessian within about a fifth of the true one
MOST_CELLS = 1 << 25  # of a sample that is copied, and of its probabilities
CURVATURE_FLOOR = 0.1  # of the loss: keeps some rows that look safe now, but may not stay so


class Ranking(NamedTuple):
    positions: np.ndarray
    importance: np.ndarray
    priority: np.ndarray

    @classmethod
    def best(cls, importance: np.ndarray, priority: np.ndarray, size: int, start: int = 0) -> Ranking:
        """The rows that could be in a sample of `size`, and the runner-up, in the order of their positions."""
        lowest = np.partition(priority, -size - 1)[-size - 1] if len(priority) > size else 0
        chosen = np.flatnonzero(priority >= lowest if lowest > 0 else priority > 0)
        return cls(chosen + start, importance[chosen], priority[chosen])

    def merge(self, other: Ranking, size: int) -> Ranking:
        positions, importance, priority = map(np.concatenate, zip(self, other, strict=True))
        best = Ranking.best(importance, priority, size)
        return best._replace(positions=positions[best.positions])

    def drawn(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions of `size` rows, and 1 / each one's chance of being drawn."""
        if len(self.positions) <= size:
            return self.positions, np.ones(len(self.positions))
        threshold = self.priority.min()
        chosen = self.priority > threshold
        return self.positions[chosen], np.maximum(float(threshold) / self.importance[chosen].astype(float), 1)


def rank(
    block: Block, hypothesis: Hypothesis, parameters: np.ndarray, inverse_squares: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """The importance and the priority of each row."""
    importance, priority = np.empty((2, len(block)), np.float32)
    parameters = np.ascontiguousarray(parameters)
    block.passes(hypothesis).rank_rows(parameters, inverse_squares, floor, block.start, importance, priority)
    return importance, priority


def sample_size(objective: CentredObjective, effort: int) -> int:
    """The number of rows to draw; all of them, if drawing would save little."""
    problem = objective.problem
    rows, cells = problem.extent.rows, problem.extent.cells
    wanted = effort * max(FEWEST_ROWS, ROWS_PER_COLUMN * problem.columns)
    uncopied = objective.blocks.in_memory() is not None
    if rows <= 2 * wanted and rows * problem.outputs + (0 if uncopied else cells) <= MOST_CELLS:
        return rows
    return min(rows, wanted, max(int(MOST_CELLS / (cells / rows + problem.outputs)), FEWEST_ROWS))


class Sample:
    """Rows with their own weights. Times `boosts`, those weights make sums that estimate the whole's.

    `effort` multiplies the number of rows, for a problem that has proved hard.
    """

    def __init__(self, objective: CentredObjective, parameters: np.ndarray, loss: float, effort: int = 1) -> None:
        self.objective, self.effort = objective, effort
        problem, size = objective.problem, sample_size(objective, effort)
        self.whole = size == problem.extent.rows
        squares = objective.spread + objective.offset**2
        if effort > 1:  # a huge outlier, once fitted, must not make the lesser ones of its column look short
            sums = objective.means(parameters, CURVATURE_OF_SQUARES)[1].sum(axis=0)
            squares = np.maximum(sums[:-1] / (sums[-1] or 1), 1e-20 * squares)
        self._inverse_squares = np.divide(1, squares, out=np.zeros_like(squares), where=objective.free[:-1])
        if self.whole:
            block = objective.blocks.in_memory()
            self.block = stack(objective.blocks.collect(lambda b: b)) if block is None else block
            self.boosts = np.ones(size)
        else:
            self.block, self.boosts = self._draw(parameters, CURVATURE_FLOOR * min(loss, 0.25), size)
        weights = np.ones(len(self.block)) if self.block.weights is None else self.block.weights
        self.weights = weights / problem.extent.weight
        hypothesis = objective.hypothesis
        self._exact = Hypothesis(problem.loss, problem.outputs, True, hypothesis.shift, hypothesis.offset)
        self._scorer = self.block.labelled(None, None)

    def _draw(self, parameters: np.ndarray, floor: float, size: int) -> tuple[Block, np.ndarray]:
        hypothesis, inverse_squares = self.objective.hypothesis, self._inverse_squares

        def best_of(block: Block) -> Ranking:
            return Ranking.best(*rank(block, hypothesis, parameters, inverse_squares, floor), size, block.start)

        def take(block: Block) -> Block:
            first, last = np.searchsorted(positions, [block.start, block.start + len(block)])
            return block.take(positions[first:last] - block.start)

        positions, boosts = self.objective.blocks.reduce(best_of, lambda a, b: a.merge(b, size)).drawn(size)
        return stack(self.objective.blocks.collect(take)), boosts

    def stand_in(self) -> CentredObjective:
        """An estimate of the objective, from these rows alone."""
        weights = self.boosts if self.block.weights is None else self.boosts * self.block.weights
        return self.objective.on(self.block.labelled(self.block.y, weights))

    def scores(self, parameters: np.ndarray) -> np.ndarray:
        hypothesis = self._exact if len(parameters) == self._exact.outputs else self._linear(len(parameters))
        return self._scorer.predict(hypothesis, parameters, SCORES)[0]

    def _linear(self, outputs: int) -> Hypothesis:
        return Hypothesis(SQUARED, outputs, True, self._exact.shift, self._exact.offset)

    def probabilities(self, parameters: np.ndarray) -> np.ndarray:
        """A column for each class, so two for the sigmoid."""
        return self._scorer.predict(self._exact, parameters, PROBABILITIES)[0]

    def curvatures(self, probabilities: np.ndarray) -> np.ndarray:
        """The second derivative of each row's loss in each of its scores."""
        if self.objective.problem.loss == SIGMOID:
            return probabilities[:, :1] * probabilities[:, 1:]
        return probabilities * (1 - probabilities)

    def combine(self, factors: np.ndarray) -> np.ndarray:
        """``factors.T @ (x - centre, 1)``, as the gradient of a squared error at 0."""
        outputs = factors.shape[1]
        zero = np.zeros((outputs, self.objective.problem.columns + 1))
        return self.block.labelled(factors, None).sums(self._linear(outputs), zero, GRADIENT)[1] * (-outputs / 2)

    def squared_lengths(self, factors: np.ndarray) -> np.ndarray:
        """``1 + sum(factors * (x - shift) ** 2)`` for each row."""
        hypothesis = Hypothesis(SQUARED, 1, self.objective.hypothesis.double, self._exact.shift)
        zero = np.zeros((1, len(factors) + 1))
        return rank(self.block.labelled(None, None), hypothesis, zero, factors, 0.0)[0] / np.float64(2)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.squared_lengths(self._inverse_squares)

    def unevenness(self, probabilities: np.ndarray) -> float:
        """The variance of the estimated Hessian's trace, relative to that of a fresh draw."""
        shares = self.weights * self.boosts * self.curvatures(probabilities).sum(axis=1) * self.lengths
        total = shares.sum()
        return float(len(shares) * ((shares / total) ** 2 @ (1 - 1 / self.boosts))) if total else np.inf

    def gram(self, weights: np.ndarray, shift: np.ndarray, size: int, double: bool, boost: bool) -> np.ndarray:
        """The weighted Gram matrix of at most `size` of the rows: an estimate if `boost`, else a lower bound."""
        order, size = None, size * self.effort
        if len(weights) > 1.5 * size:
            importance = weights * self.lengths
            order, boosts = Ranking.best(importance, importance / self._uniform, size).drawn(size)
            if boost:
                weights = weights.copy()
                weights[order] *= boosts
        largest = weights.max() or 1.0  # float32 has little range
        scaled = weights / largest
        scaled[scaled < 1e-30] = 0  # subnormal products are slow
        return self.block.labelled(None, scaled).gram(shift, double, order) * largest

    @cached_property
    def _uniform(self) -> np.ndarray:
        return 1 - np.random.default_rng(0).random(len(self.block))
