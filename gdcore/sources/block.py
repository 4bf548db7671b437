"""Some rows in the form that the kernels read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gdcore._native import MEANS
from gdcore.matrices import Arithmetic, Dense, Matrix, Moments, Passes
from gdcore.matrices.passes import RowInputs


class Extent(NamedTuple):
    """The size of some rows: their count, their stored cells and their sample weights."""

    rows: int
    cells: int  # that are stored, which in a sparse matrix are the nonzeros
    weight: float
    lightest: float  # the smallest sample weight above 0
    example: Matrix  # an empty matrix of the same layout, which is float32 only if all the rows are
    has_offsets: bool

    @property
    def single(self) -> bool:
        return self.example.single

    def merge(self, other: Extent) -> Extent:
        return Extent(
            self.rows + other.rows,
            self.cells + other.cells,
            self.weight + other.weight,
            min(self.lightest, other.lightest),
            other.example if self.single else self.example,
            self.has_offsets,
        )


@dataclass(eq=False)
class Block:
    """Rows with their targets (int32 class numbers, or a column of floats an output), weights and offsets."""

    X: Matrix
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    start: int = 0  # the position of the first row among all the rows
    offsets: np.ndarray | None = None  # added to the linear predictor
    _last_passes: tuple[tuple[Any, ...], Passes] | None = field(default=None, init=False, repr=False)

    def __len__(self) -> int:
        return self.X.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.X, self.y, self.weights, self.start, self.offsets)

    def __sizeof__(self) -> int:
        """Dask moves a task's input to another worker if it seems small."""
        return self.X.nbytes

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def weighted_rows(self) -> int:
        """The number of rows whose weight is above 0."""
        return len(self) if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def row_arrays(self) -> tuple[np.ndarray | None, ...]:
        """The targets, sample weights and offsets."""
        return self.y, self.weights, self.offsets

    @property
    def inputs(self) -> RowInputs:
        return RowInputs(self.y, self.weights, None if self.offsets is None else self.offsets[None])

    def extent(self) -> Extent:
        weight, lightest = float(len(self)), 1.0
        if self.weights is not None:
            weight = float(self.weights.sum())
            lightest = float(self.weights.min(where=self.weights > 0, initial=np.inf))
        return Extent(len(self), self.X.cells, weight, lightest, self.X.take(slice(0)), self.offsets is not None)

    def moments(self) -> Moments:
        return self.X.moments(self.weights)

    def take(self, rows: np.ndarray | slice) -> Block:
        y, weights, offsets = (None if values is None else values[rows] for values in self.row_arrays)
        return Block(self.X.take(rows), y, weights, self.start, offsets)

    def slices(self, size: int) -> Iterator[Block]:
        """Yield the rows in order, in blocks of `size` rows."""
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    def weighted(self, weights: np.ndarray | None) -> Block:
        return Block(self.X, self.y, weights, self.start, self.offsets)

    def without_columns(self) -> Block:
        return replace(self, X=Dense(np.empty((len(self), 0)), self.X.threads))

    def passes(self, loss: Any, arithmetic: Arithmetic, batch_rows: int = 0) -> Passes:
        """Return the kernels that pass over these rows. They are reused, with their memory, for equal arguments."""
        key = loss, arithmetic, batch_rows
        if self._last_passes is None or self._last_passes[0] != key:
            self._last_passes = key, self.X.passes(loss, arithmetic, self.inputs, batch_rows)
        return self._last_passes[1]

    def curvatures(self, loss: Any, arithmetic: Arithmetic, parameters: np.ndarray, expected: bool) -> np.ndarray:
        """Return each row's sample weight times the loss's second derivative in the linear predictor.

        With `expected`, y is replaced by its fitted mean. The derivative is linear in y, so that gives its expectation.
        """
        if loss.is_quadratic:
            return self.row_weights * loss.curvature_bound
        passes = self.passes(loss, arithmetic)
        if expected and not loss.is_canonical:
            passes = replace(self, y=passes.predict(parameters, MEANS)[0]).passes(loss, arithmetic)
        return passes.curvatures(parameters)[0] / loss.outputs

    def pearson(self, loss: Any, arithmetic: Arithmetic, parameters: np.ndarray) -> np.ndarray:
        """Return the sum of ``residual * residual / curvature`` for each pair of outputs."""
        curvatures = self.curvatures(loss, arithmetic, parameters, expected=True)
        residuals = self.passes(loss, arithmetic).residuals(parameters)
        ratios = np.divide(residuals, curvatures, out=np.zeros(residuals.shape), where=curvatures > 0)
        return ratios @ residuals.T


def stack(blocks: list[Block]) -> Block:
    """Join the rows of several blocks into one block."""
    y, weights, offsets = (
        None if arrays[0] is None else np.concatenate(arrays)
        for arrays in zip(*(block.row_arrays for block in blocks), strict=True)
    )
    return Block(blocks[0].X.stack([block.X for block in blocks[1:]]), y, weights, 0, offsets)
