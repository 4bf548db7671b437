"""A bounded sample of rows that stands in for all of them when curvature is measured.

A row's importance is its weight, times its curvature, times its squared standardised length. The length
finds rare columns and outliers, which a uniform sample misses. The rows with the highest importance / u are
taken, where u is a fixed hash of the position: so draws are repeatable, and blocks' draws can be merged.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdcore._native import MEANS
from gdcore.matrices import Arithmetic, Moments, Partition
from gdcore.objective import Objective
from gdcore.sources.block import Block, stack
from gdcore.sources.source import MemorySource

OUTLYING = 0.05  # of a column's sum of squares, in one row
FEWEST_ROWS = 2000
ROWS_PER_COLUMN = 100  # which puts the sample's Hessian within about a fifth of the true one
MOST_CELLS = 1 << 25  # of a sample that is copied, and of its probabilities
CURVATURE_FLOOR = 0.1  # of the usual: keeps some rows that look safe now, but may not stay so


class Ranking(NamedTuple):
    """The rows that are candidates for a sample."""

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
        """Return the positions of `size` rows, and their sampling weights: 1 / the chance of being drawn."""
        if len(self.positions) <= size:
            return self.positions, np.ones(len(self.positions))
        threshold = self.priority.min()
        chosen = self.priority > threshold
        return self.positions[chosen], np.maximum(float(threshold) / self.importance[chosen].astype(float), 1)


def sample_size(objective: Objective, effort: int) -> int:
    """The number of rows to draw; all of them, if drawing would save little."""
    data = objective.data
    rows, cells = data.extent.rows, data.extent.cells
    wanted = effort * max(FEWEST_ROWS, ROWS_PER_COLUMN * data.columns)
    uncopied = objective.blocks.in_memory() is not None
    fits = rows * data.outputs + (0 if uncopied else cells) <= MOST_CELLS
    if rows <= 2 * wanted and (fits or _needs_every_row(objective)):
        return rows
    return min(rows, wanted, max(int(MOST_CELLS / (cells / rows + data.outputs)), FEWEST_ROWS))


def _needs_every_row(objective: Objective) -> bool:
    """Whether several large categories have unpenalised levels, which a single row may be all that connects."""
    extent = objective.data.extent
    return not objective.penalty.covers_all and len(extent.example.partitions(extent.cells)[0].groups) > 1


class Sample:
    """The drawn rows. Their own weights, times `sampling_weights`, give sums that estimate those of all the rows.

    `effort` multiplies the number of rows, for a problem that has proved hard.
    """

    def __init__(self, objective: Objective, parameters: np.ndarray, loss: float, effort: int = 1) -> None:
        self.objective, self.effort, self._drawn_at = objective, effort, parameters
        arithmetic, size = objective.arithmetic, sample_size(objective, effort)
        self._means: tuple[np.ndarray, np.ndarray] | None = None  # some parameters, and their means
        self.sampling_weights: np.ndarray | None = None  # None if it holds every row
        if size < objective.data.extent.rows:
            floor = CURVATURE_FLOOR * objective.loss.usual_curvature(objective.data, loss)
            self.block, self.sampling_weights = self._draw(parameters, floor, size)
        elif (block := objective.blocks.in_memory()) is None:
            self.block = stack(objective.blocks.collect(lambda block: block))
        else:
            self.block = block if arithmetic.double else block.weighted(block.weights)  # with passes of its own
        self.exact = arithmetic if arithmetic.double else Arithmetic(True, arithmetic.shift, arithmetic.folded)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each row's share of all the rows' weight."""
        weights = np.ones(len(self.block)) if self.block.weights is None else self.block.weights
        return weights / self.objective.data.extent.weight

    @cached_property
    def held(self) -> np.ndarray | None:
        """The parameters that the Hessian leaves out, or None if there are none."""
        return self.objective.held if np.count_nonzero(self.objective.held) else None

    @cached_property
    def _inverse_squares(self) -> np.ndarray:
        objective, folded = self.objective, self.objective.arithmetic.folded
        squares = objective.spread if folded is None else objective.spread + folded**2
        if self.effort > 1:  # a huge outlier, once fitted, must not make the lesser ones of its column look short
            loss, arithmetic, parameters = objective.loss, objective.arithmetic, self._drawn_at
            moments = objective.blocks.reduce(
                lambda block: block.X.moments(block.passes(loss, arithmetic).curvatures(parameters)[0]), Moments.merge
            )
            if moments.weight:
                squares = np.maximum(moments.variance + (moments.mean - objective.centre) ** 2, 1e-20 * squares)
        return np.divide(1, squares, out=np.zeros_like(squares), where=objective.free[:-1])

    def _draw(self, parameters: np.ndarray, floor: float, size: int) -> tuple[Block, np.ndarray]:
        loss, arithmetic, inverse_squares = self.objective.loss, self.objective.arithmetic, self._inverse_squares

        def best_of(block: Block) -> Ranking:
            ranks = block.passes(loss, arithmetic).rank(parameters, inverse_squares, floor, block.start)
            return Ranking.best(*ranks, size, block.start)

        def take(block: Block) -> Block:
            first, last = np.searchsorted(positions, [block.start, block.start + len(block)])
            return block.take(positions[first:last] - block.start)

        positions, sampling_weights = self.objective.blocks.reduce(best_of, lambda a, b: a.merge(b, size)).drawn(size)
        return stack(self.objective.blocks.collect(take)), sampling_weights

    @cached_property
    def _reweighted(self) -> Block:
        weights = self.block.weights
        return self.block.weighted(self.sampling_weights if weights is None else self.sampling_weights * weights)

    def stand_in(self) -> Objective:
        """An estimate of the objective, from these rows alone."""
        return (
            self.objective
            if self.sampling_weights is None
            else self.objective.replaced(blocks=MemorySource(self._reweighted))
        )

    def scores(self, parameters: np.ndarray) -> np.ndarray:
        return self.block.X.scores(parameters, self.exact)

    def means(self, parameters: np.ndarray) -> np.ndarray:
        """Return each row's means, which the caller must not change. The latest are kept, for a proof to reuse."""
        if self._means is None or self._means[0] is not parameters:
            self._means = None  # which frees them first
            self._means = parameters, self.block.passes(self.objective.loss, self.exact).predict(parameters, MEANS)[0]
        return self._means[1]

    def curvatures(self, parameters: np.ndarray) -> np.ndarray:
        """Return weight times the loss's second derivative, as (outputs, rows), or (1, rows) if outputs agree."""
        objective = self.objective
        if objective.loss.is_coupled:
            probabilities = self.means(parameters)
            curvatures = 1 - probabilities
            curvatures *= probabilities
            curvatures *= self.weights[:, None]
            return curvatures.T
        if objective.loss.is_quadratic:
            return (self.weights * objective.loss.curvature_bound)[None]
        by_row = self.block.passes(objective.loss, self.exact).curvatures(parameters)[0]
        by_row *= 1 / (objective.data.extent.weight * objective.loss.outputs)
        return by_row[None]

    def hessian_times(self, parameters: np.ndarray, step: np.ndarray, kept: np.ndarray | bool) -> np.ndarray:
        """Multiply `step` by the Hessian of the `kept` rows' loss, without the penalty."""
        changes = self.scores(step) if step[:, :-1].any() else np.tile(step[:, -1], (len(self.block), 1))
        if self.objective.loss.is_coupled:
            means = self.means(parameters)
            changes -= np.vecdot(means, changes)[:, None]
            changes *= means * (self.weights * kept)[:, None]
        else:
            changes *= (self.curvatures(parameters) * kept).T
        return self.block.X.transpose_dot(changes, self.exact)

    def narrowed(self, parameters: np.ndarray, places: np.ndarray) -> tuple[Sample, np.ndarray, Partition]:
        """Return the sample, parameters and partition that give the Gram matrix of `places` most quickly.

        The parameters must be 0 in all other columns.
        """
        columns, shift = places[:-1], self.exact.shift
        if len(places) == parameters.shape[1]:
            return self, parameters, Partition(len(columns))
        if (X := self.block.X).has_quick_columns or X.is_coded:  # which skip the other columns as they go
            return self, parameters, Partition(len(columns), columns)
        other = object.__new__(Sample)
        vars(other).update(
            vars(self),
            block=replace(self.block, X=X.subset(columns)),
            exact=Arithmetic(True, None if shift is None else shift[columns]),
        )
        return other, parameters.take(places, 1), Partition(len(columns))

    @cached_property
    def _lengths(self) -> np.ndarray:
        return self.block.X.squared_lengths(self._inverse_squares, self.objective.arithmetic)

    @cached_property
    def _outliers(self) -> np.ndarray:
        """Rows so long that even a trace of curvature in them matters."""
        lengths = self._lengths
        return np.flatnonzero(lengths > max(OUTLYING * self.objective.data.extent.rows, 20 * np.median(lengths)))

    def unevenness(self, parameters: np.ndarray) -> float:
        """The variance of the estimated Hessian's trace, relative to that of a fresh draw."""
        if self.sampling_weights is None:
            return 0.0
        shares = self.sampling_weights * self.curvatures(parameters).sum(axis=0) * self._lengths
        total = shares.sum()
        return float(len(shares) * ((shares / total) ** 2 @ (1 - 1 / self.sampling_weights))) if total else np.inf

    def thins(self, size: int) -> bool:
        """Whether a Gram matrix of about `size` rows leaves some of these out."""
        return len(self.block) > 1.5 * size * self.effort

    def gram(self, weights: np.ndarray, partition: Partition, size: int, estimates: bool) -> np.ndarray:
        """The weighted Gram matrix of about `size` of the rows: an estimate, or else a lower bound in float64."""
        order, arithmetic = None, self.objective.arithmetic
        arithmetic = arithmetic if estimates and not arithmetic.double else self.exact
        if self.thins(size):
            importance, size = weights * self._lengths, size * self.effort
            importance[self._outliers] += importance.sum() / 100
            order, sampling_weights = Ranking.best(importance, importance / self._uniform, size).drawn(size)
            if estimates:
                weights = weights.copy()
                weights[order] *= sampling_weights
        if arithmetic.double:
            return self.block.X.gram(weights, arithmetic, order, partition)
        largest = weights.max() or 1.0  # float32 has little range
        scaled = weights / largest
        scaled[scaled < 1e-30] = 0  # subnormal products are slow
        return self.block.X.gram(scaled, arithmetic, order, partition) * largest

    @cached_property
    def _uniform(self) -> np.ndarray:
        return 1 - np.random.default_rng(0).random(len(self.block))
