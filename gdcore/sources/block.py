"""Some rows in the form that the kernels read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gdcore import _native
from gdcore._native import CLASS_NUMBERS, SCORES, SIGMOID

Matrix = Any  # a two-dimensional float32 or float64 array, or a canonical CSR matrix of those


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """How parameters apply to rows: ``scores = (x - shift - offset) @ W.T + b``.

    Parameters are one float64 array with a row for each output: its weights W, and then its intercept b.
    The shift is subtracted from each cell as it is loaded. The offset is folded into b, which is free.
    """

    loss: int
    outputs: int
    double: bool = False  # compute on float32 rows in float64
    shift: np.ndarray | None = None
    offset: np.ndarray | None = None


class Extent(NamedTuple):
    """How much there is of some rows."""

    rows: int
    cells: int  # that are stored
    weight: float
    lightest: float  # weight above 0
    single: bool  # whether the float32 kernels can take them
    sparse: bool

    def merge(self, other: Extent) -> Extent:
        return Extent(
            self.rows + other.rows,
            self.cells + other.cells,
            self.weight + other.weight,
            min(self.lightest, other.lightest),
            self.single and other.single,
            self.sparse or other.sparse,
        )


@dataclass(eq=False)
class Block:
    """Rows with their targets (int32 class numbers, or a column of floats an output) and weights."""

    X: Matrix
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    start: int = 0  # the position of the first row among all the rows
    threads: int = 1
    _rows: dict[bool, Any] = field(default_factory=dict, init=False, repr=False)
    _last_pass: tuple[Hypothesis, int, Any] | None = field(default=None, init=False, repr=False)

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.X, self.y, self.weights, self.start, self.threads)

    def __sizeof__(self) -> int:
        """Dask moves a task's input to another worker if it seems small."""
        return int(self.X.size * self.X.dtype.itemsize)

    @property
    def sparse(self) -> bool:
        return not isinstance(self.X, np.ndarray)

    @property
    def single(self) -> bool:
        return not self.sparse and self.X.itemsize == 4

    def extent(self) -> Extent:
        weight, lightest = float(len(self)), 1.0
        if self.weights is not None:
            weight = float(self.weights.sum())
            lightest = float(self.weights.min(where=self.weights > 0, initial=np.inf))
        return Extent(len(self), int(self.X.size), weight, lightest, self.single, self.sparse)

    def take(self, rows: np.ndarray | slice) -> Block:
        y, weights = (None if values is None else values[rows] for values in (self.y, self.weights))
        return Block(self.X[rows], y, weights, self.start, self.threads)

    def labelled(self, y: np.ndarray | None, weights: np.ndarray | None) -> Block:
        """The same rows, already checked, with other targets and weights."""
        block = Block(self.X, y, weights, self.start, self.threads)
        block._rows = self._rows
        return block

    def native(self, double: bool) -> tuple[Any, Any]:
        """The kernels to use, and their view of the rows."""
        double = double or not self.single
        kernels = _native.kernels(double)
        if double not in self._rows:
            self._rows[double] = kernels.Rows(self.X)
        return kernels, self._rows[double]

    def passes(self, hypothesis: Hypothesis, batch_rows: int = 0) -> Any:
        """A native Pass. The last one is kept, with its working memory."""
        if self._last_pass is None or self._last_pass[:2] != (hypothesis, batch_rows):
            kernels, rows = self.native(hypothesis.double)
            self._last_pass = hypothesis, batch_rows, kernels.Pass(
                rows, hypothesis.loss, hypothesis.outputs, self.threads, self.y, self.weights,
                hypothesis.shift, hypothesis.offset, batch_rows,
            )  # fmt: skip
        return self._last_pass[2]

    def sums(self, hypothesis: Hypothesis, parameters: np.ndarray, summand: int) -> tuple[float, np.ndarray]:
        """The weighted sums over rows of the loss and of `summand`."""
        out = np.empty(parameters.shape)
        return self.passes(hypothesis).sums(np.ascontiguousarray(parameters), summand, out), out

    def predict(self, hypothesis: Hypothesis, parameters: np.ndarray, link: int) -> tuple[np.ndarray, bool]:
        """A row of results for each row, and whether all their scores were finite."""
        width = hypothesis.outputs
        if link == CLASS_NUMBERS:
            width = 1
        elif link != SCORES and hypothesis.loss == SIGMOID:
            width = 2
        out = np.empty((len(self), width), np.float32 if self.single and not hypothesis.double else np.float64)
        return out, self.passes(hypothesis).predict(np.ascontiguousarray(parameters), link, out)

    def gram(self, shift: np.ndarray | None, double: bool, order: np.ndarray | None = None) -> np.ndarray:
        """The sum of ``weight * a a^T``, where ``a = (x - shift, 1)``, over the rows in `order` or all."""
        kernels, rows = self.native(double)
        out = np.empty((self.X.shape[1] + 1,) * 2)
        kernels.gram(rows, self.weights, shift, order, self.threads, out)
        return out


def stack(blocks: list[Block]) -> Block:
    """The rows of several blocks as one, stored row by row."""
    first = blocks[0]
    if first.sparse:
        X = sparse.vstack([block.X for block in blocks], format="csr")
    else:
        X = np.empty((sum(map(len, blocks)), first.X.shape[1]), np.result_type(*{b.X.dtype for b in blocks}))
        np.concatenate([block.X for block in blocks], out=X)
    y, weights = (
        None if arrays[0] is None else np.concatenate(arrays)
        for arrays in zip(*((block.y, block.weights) for block in blocks), strict=True)
    )
    return Block(X, y, weights, 0, first.threads)
