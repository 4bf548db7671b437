"""Principal component analysis."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy import linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from gdcore._native import SCORES, SQUARED
from gdcore.encoding.columns import Columns
from gdcore.encoding.faults import PLAIN_REMEDIES, checked_moments
from gdcore.encoding.frames import Table, in_precision_of
from gdcore.encoding.parts import threads_for
from gdcore.linear_map import LinearMap
from gdcore.objective import EPSILON, FLOAT32_SIZES
from gdcore.sources.block import Block, Extent, Hypothesis, stack
from gdcore.sources.moments import Moments
from gdcore.sources.source import Source
from gdcore.transformers.transformer import Transformer

MOST_CELLS = 1 << 28  # of the covariance matrix, or of a wide table: 2 GB
PILOT_ROWS = 1024
SMALL_CELLS = 1 << 22  # a table that takes no time in float64


@dataclass(eq=False, repr=False)
class PCA(ClassNamePrefixFeaturesOutMixin, Transformer):
    """``(X - mean_) @ components_.T``: the coordinates along the directions in which the rows vary most.

    The directions come from the covariance matrix, in one pass, or from the SVD where columns outnumber rows.
    Attributes and signs are scikit-learn's.

    Parameters
    ----------
    n_components : int, float or None
        How many directions to keep: a count, a share of the variance between 0 and 1, or all.
    whiten : bool
        Scale each coordinate to a variance of 1.
    n_threads : int, optional

    Examples
    --------
    >>> PCA().fit([[20003.0, 20000.0], [20000.0, 20003.0]]).explained_variance_.round(9)
    array([9., 0.])
    """

    n_components: int | float | None = None
    _: KW_ONLY
    whiten: bool = False
    n_threads: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of an array, a frame, a sparse matrix, a Stream or a Dask collection."""
        blocks, columns = self._blocks(X, None, None)
        extent, width = blocks.reduce(Block.extent, Extent.merge), columns.count
        rows, most = extent.rows, min(extent.rows, width)
        self._check_size(rows, width)
        wide = width > rows and not (extent.sparse and width**2 <= MOST_CELLS)
        if width * (rows if wide else width) > MOST_CELLS:
            raise ValueError(
                f"X is {rows:,} x {width:,}. PCA's limit on columns x min(rows, columns) is {MOST_CELLS:,}."
            )
        mean, squares, components = (_by_svd if wide else _by_covariance)(blocks, columns)
        variances = np.maximum(squares[:most], 0) / (rows - 1)
        shares = variances / (variances.sum() or 1)
        count = most if self.n_components is None else self.n_components
        if not isinstance(count, Integral):
            count = min(int(np.searchsorted(np.cumsum(shares), count, side="right")) + 1, most)
        components = components[:count]
        signs = np.sign(components[np.arange(count), np.abs(components).argmax(axis=1)])
        self.__dict__.update(
            mean_=mean, components_=components * signs[:, None], n_components_=int(count), n_samples_=rows,
            explained_variance_=variances[:count], explained_variance_ratio_=shares[:count],
            singular_values_=np.sqrt(variances[:count] * (rows - 1)),
            noise_variance_=float(variances[count:].mean()) if count < most else 0.0, _learnt_columns=columns,
        )  # fmt: skip
        return self

    def transform(self, X: Any) -> Any:
        """The rows' coordinates; for a Stream or a Dask collection, lazily."""
        columns, sizes = self._columns, self._sizes()
        weights = self.components_ / np.where(sizes > 0, sizes, np.inf)[:, None]
        return self._project(X, columns, weights, -weights @ self.mean_)

    def inverse_transform(self, X: Any) -> Any:
        """The rows that have these coordinates."""
        sizes = self._sizes()
        return self._project(X, Columns(len(sizes)), self.components_.T * sizes, self.mean_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _sizes(self) -> np.ndarray:
        """What whitening divides by. A variance that is only rounding counts as 0, and is not blown up."""
        rounding = self._columns.count * EPSILON * self.explained_variance_[0]
        if not self.whiten:
            return np.ones(self.n_components_)
        return np.sqrt(self.explained_variance_) * (self.explained_variance_ > rounding)

    def _project(self, X: Any, columns: Columns, weights: np.ndarray, intercepts: np.ndarray) -> Any:
        hypothesis, threads = Hypothesis(SQUARED, len(weights), double=True), threads_for(X, self.n_threads)
        parameters = np.column_stack([weights, intercepts])
        linear_map = LinearMap("PCA", columns, hypothesis, parameters, threads, PLAIN_REMEDIES)

        def project(table: Table, start: int) -> np.ndarray:
            return in_precision_of(linear_map.apply(table, start, SCORES), table)

        return self._for_rows(X, project, len(weights))

    def _check_size(self, rows: int, width: int) -> None:
        wanted, most = self.n_components, min(rows, width)
        if rows < 2:
            raise ValueError("PCA needs two rows or more, but X has 1 sample.")
        if isinstance(wanted, Integral):
            valid = 1 <= int(wanted) <= most
        else:
            valid = wanted is None or (isinstance(wanted, Real) and 0 < wanted < 1)
        if not valid:
            raise ValueError(
                f"n_components must be a share between 0 and 1, None, or a count from 1 to {most} "
                f"(n_samples={rows}, n_features={width}), not {wanted!r}."
            )


Decomposition = tuple[np.ndarray, np.ndarray, np.ndarray]  # the mean; sums of squares, falling; their directions
Scatter = tuple[float, np.ndarray, np.ndarray]  # the rows' count, their mean, and the sum of outer products about it


def _scatter(block: Block) -> Scatter:
    """Summed about the mean of a few rows from all over the block, which is near enough to lose no digits."""
    shift, double = np.zeros(block.X.shape[1]), True
    if not block.sparse:
        pilot = Moments.of(block.take(slice(None, None, len(block) // PILOT_ROWS + 1)))
        shift = pilot.mean.astype(block.X.dtype).astype(np.float64)
        # float32 resolves variances down to 1e-6 of the largest, so columns must be alike in size.
        spreads = np.sqrt(pilot.variance[pilot.variance > 0])
        alike = len(spreads) and FLOAT32_SIZES[0] < spreads.max() < min(FLOAT32_SIZES[1], 100 * spreads.min())
        double = block.X.size < SMALL_CELLS or not alike
    gram = block.gram(shift, double)
    sums = gram[-1, :-1]
    return len(block), shift + sums / len(block), gram[:-1, :-1] - np.outer(sums, sums / len(block))


def _merge(a: Scatter, b: Scatter) -> Scatter:
    rows, distance = a[0] + b[0], b[1] - a[1]
    return (
        rows,
        a[1] + distance * (b[0] / rows),
        a[2] + b[2] + np.outer(distance, distance * (a[0] * b[0] / rows)),
    )


def _by_covariance(blocks: Source[Block], columns: Columns) -> Decomposition:
    with np.errstate(invalid="ignore", over="ignore"):
        _, mean, scatter = blocks.reduce(_scatter, _merge)
    if not np.isfinite(scatter).all():
        checked_moments(blocks, columns, PLAIN_REMEDIES)
        raise ValueError("X has values too large to square in float32. Pass it as float64.")
    squares, directions = np.linalg.eigh(scatter)
    return mean, squares[::-1], directions.T[::-1]


def _by_svd(blocks: Source[Block], columns: Columns) -> Decomposition:
    mean = checked_moments(blocks, columns, PLAIN_REMEDIES).mean
    rows = np.asarray(stack(blocks.collect(lambda block: block)).X - mean)
    _, sizes, directions = linalg.svd(rows, full_matrices=False, overwrite_a=True, check_finite=False)
    return mean, sizes**2, directions
