"""The variances and directions of PCA.

A plain decomposition is exact only relative to the largest variance. Where that is not enough for the components
that are wanted, the columns are standardised, so that their rank can be judged, and the factor that results is
scaled back and decomposed by one-sided Jacobi rotations, whose accuracy does not depend on the columns' scales.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg

from gdcore.encoding.columns import Columns
from gdcore.encoding.faults import PLAIN_REMEDIES, checked_moments
from gdcore.matrices import Arithmetic, Dense
from gdcore.matrices.moments import ROUNDING, TINY_DEVIATION
from gdcore.objective.objective import FLOAT32_SIZES
from gdcore.sources.block import Block, Extent, stack
from gdcore.sources.source import Source

PILOT_ROWS = 1024
SMALL_CELLS = 1 << 22  # a table that takes no time in float64
SINGLE_ROUNDING = 1.2e-7  # of a float32 value: one or two units in its last place
RESOLVED = 1e-8  # of the largest eigenvalue or singular value: a smaller one keeps under half its digits
SINGLE_RESOLVED = 1e-4  # the same for float32 products
DEPENDENT = 1e-11  # of its columns' deviations: what rounding in a direction can leak into it, eps / sqrt(RESOLVED)


class Spectrum(NamedTuple):
    mean: np.ndarray
    deviations: np.ndarray  # about the mean, falling; exactly 0 where there is only rounding
    directions: np.ndarray  # a row for each


class Scatter(NamedTuple):
    rows: int
    mean: np.ndarray
    products: np.ndarray  # the sum of outer products about the mean
    double: bool  # whether they were all formed in float64

    @classmethod
    def of(cls, block: Block, double: bool = False) -> Scatter:
        """Summed about the mean of a few rows from all over the block, which is near enough to lose no digits."""
        X = block.X
        pilot = X.take(slice(None, None, len(block) // PILOT_ROWS + 1)).moments()
        if X.shiftable(pilot) is not True:  # only all the rows can tell which columns are stored in each
            pilot = X.moments()
        shift = (pilot.mean.astype(np.float32).astype(np.float64) if X.single else pilot.mean) * X.shiftable(pilot)
        spreads = np.sqrt(pilot.variance[pilot.variance > 0])
        alike = len(spreads) and FLOAT32_SIZES[0] < spreads.max() < min(FLOAT32_SIZES[1], 100 * spreads.min())
        double = double or not (X.single and alike) or X.cells < SMALL_CELLS
        gram = X.gram(None, Arithmetic(double, shift))
        sums = gram[-1, :-1]
        return cls(len(block), shift + sums / len(block), gram[:-1, :-1] - np.outer(sums, sums / len(block)), double)

    def merge(self, other: Scatter) -> Scatter:
        rows, distance = self.rows + other.rows, other.mean - self.mean
        products = self.products + other.products + np.outer(distance, distance * (self.rows * other.rows / rows))
        return Scatter(rows, self.mean + distance * (other.rows / rows), products, self.double and other.double)


class Scales:
    """The columns' deviations, with 0 for a constant, and the rounding of their values."""

    def __init__(self, mean: np.ndarray, variance: np.ndarray, extent: Extent) -> None:
        spread = np.sqrt(np.maximum(variance, 0))
        self._rounding = (SINGLE_ROUNDING if extent.single else ROUNDING) * np.hypot(mean, spread)
        self.varies = spread > np.maximum(self._rounding, TINY_DEVIATION)
        self.spread = spread * self.varies
        self.inverse = np.divide(1, spread, out=np.zeros_like(spread), where=self.varies)
        self._mean, self._most = mean, min(int(self.varies.sum()), extent.rows - 1)

    def plain(self, deviations: np.ndarray, directions: np.ndarray, wanted: int, floor: float) -> Spectrum | None:
        """The spectrum, if the first `wanted` deviations stand clear of rounding, and of `floor` times the first."""
        deviations[self._most :] = 0
        first = slice(min(wanted, self._most))
        noise = np.maximum(np.abs(directions[first]) @ (self._rounding * self.varies), floor * deviations[0])
        return Spectrum(self._mean, deviations, directions) if (deviations[first] > noise).all() else None

    def graded(self, deviations: np.ndarray, directions: np.ndarray) -> Spectrum:
        """The spectrum, from that of the standardised columns."""
        real = deviations > np.abs(directions) @ (self._rounding * self.inverse) + DEPENDENT
        factor, rank = (deviations * real)[:, None] * directions * self.spread, min(int(real.sum()), self._most)
        _, deviations, directions = linalg.svd(factor, full_matrices=False, check_finite=False)
        if rank and deviations[rank - 1] < RESOLVED * deviations[0]:
            # Pivot rows and columns, keep the whole range of values, and find the left vectors alone.
            deviations, left, _, work, _, failed = linalg.lapack.dgejsv(factor.T, joba=2, jobv=3, jobr=0, jobp=0)
            if failed:
                raise ValueError("PCA's columns differ too much in size. Scale them first, with StandardScaler.")
            deviations, directions = deviations * (work[0] / work[1]), left.T
            # The last digit of a weight on a huge column could swamp a small coordinate, so decorrelate them.
            triangle = linalg.qr(factor @ directions[:rank].T, mode="r", check_finite=False)[0][:rank]
            leaks = triangle / triangle.diagonal()[:, None]
            directions[:rank] = linalg.solve_triangular(leaks, directions[:rank], trans="T")
        deviations[rank:] = 0
        return Spectrum(self._mean, deviations, directions)


def by_covariance(blocks: Source[Block], columns: Columns, extent: Extent, wanted: int) -> Spectrum:
    """One pass, and another for directions in which nearly dependent columns cancel."""
    with np.errstate(invalid="ignore", over="ignore"):
        rows, mean, products, double = blocks.reduce(Scatter.of, Scatter.merge)
    if not np.isfinite(products).all():
        checked_moments(blocks, columns, PLAIN_REMEDIES)
        raise ValueError("X has values too large to square in float32. Pass it as float64.")
    scales, floor = Scales(mean, products.diagonal() / rows, extent), RESOLVED if double else SINGLE_RESOLVED
    products *= np.outer(scales.varies, scales.varies)
    if spectrum := scales.plain(*_principal(products / rows), wanted, floor**0.5):
        return spectrum
    if not double:
        products = blocks.reduce(partial(Scatter.of, double=True), Scatter.merge).products
    deviations, directions = _principal(products / rows * scales.inverse * scales.inverse[:, None])
    if (flat := deviations**2 < RESOLVED * deviations[0] ** 2).any():
        weights = directions[flat] * scales.inverse
        again = blocks.reduce(partial(_scatter_along, np.column_stack([weights, -weights @ mean])), Scatter.merge)
        deviations[flat], rotation = _principal(again.products / rows)
        directions[flat] = rotation @ directions[flat]
    return scales.graded(deviations, directions)


def by_svd(blocks: Source[Block], columns: Columns, extent: Extent, wanted: int) -> Spectrum:
    """For rows that are few enough to gather."""
    moments = checked_moments(blocks, columns, PLAIN_REMEDIES)
    scales = Scales(moments.mean, moments.variance, extent)
    rows = np.asarray(stack(blocks.collect(lambda block: block)).X.to_array() - moments.mean)
    rows *= scales.varies / np.sqrt(extent.rows)
    svd = partial(linalg.svd, full_matrices=False, check_finite=False)
    _, deviations, directions = svd(rows)
    return scales.plain(deviations, directions, wanted, RESOLVED) or scales.graded(*svd(rows * scales.inverse)[1:])


def _principal(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    variances, directions = np.linalg.eigh(covariance)
    return np.sqrt(np.maximum(variances[::-1], 0)), directions.T[::-1]


def _scatter_along(parameters: np.ndarray, block: Block) -> Scatter:
    """Of the rows' scores, which are dense, and so are made a few rows at a time."""
    parameters, step = np.ascontiguousarray(parameters), SMALL_CELLS // len(parameters) + 1
    pieces = block.slices(step)
    scores = (Block(Dense(piece.X.scores(parameters), block.X.threads)) for piece in pieces)
    return reduce(Scatter.merge, map(Scatter.of, scores))
