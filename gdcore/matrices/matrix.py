"""What every way of storing a matrix can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from gdcore import _native
from gdcore.matrices.moments import Moments
from gdcore.matrices.passes import DOUBLE, Arithmetic, ColumnPasses, Passes, RowInputs, times_columns

NO_COLUMNS = np.empty(0, np.intp)


class Partition(NamedTuple):
    """Columns as a `core`, whose Gram matrix is formed whole, and one-hot `groups`, whose own are diagonal."""

    size: int  # of the core
    core: np.ndarray | None = None  # rising; None is every column
    groups: tuple[slice, ...] = ()

    @classmethod
    def without(cls, columns: int, groups: Sequence[slice]) -> Partition:
        """Return the partition of so many columns whose core is all but these groups."""
        if not groups:
            return cls(columns)
        in_core = np.ones(columns, bool)
        for group in groups:
            in_core[group] = False
        core = np.flatnonzero(in_core)
        return cls(len(core), core, tuple(groups))

    @property
    def levels(self) -> int:
        return sum(group.stop - group.start for group in self.groups)

    @property
    def places(self) -> np.ndarray | slice:
        """The positions of the core's columns and then the intercept, in a row of parameters."""
        return slice(None) if self.core is None else np.append(self.core, -1)

    def gram_rows(self, columns: int) -> np.ndarray:
        """Return each column's row in the result of `Matrix.gram`, or -1 if it has none."""
        rows, first = np.full(columns, -1, np.int32), self.size + 1
        rows[slice(None) if self.core is None else self.core] = np.arange(self.size)
        for group in self.groups:
            rows[group] = np.arange(first, first + group.stop - group.start)
            first += group.stop - group.start
        return rows


class Matrix(ABC):
    shape: tuple[int, int]
    cells: int  # that are stored
    single = False  # whether the float32 kernels can take it
    groups: tuple[slice, ...] = ()  # of columns that are one category's levels
    is_coded = False  # whether it holds a frame's own columns
    has_quick_columns = False  # whether its transpose costs little, and a Gram matrix much
    product_seconds: float  # the nominal cost of multiplying two of a row's cells, in a Gram matrix

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._rows: dict[ModuleType, Any] = {}
        self._transposed: list[Any] = []  # the last shift, and what it gave

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": {}, "_transposed": []}

    def serial(self) -> Self:
        """Return a matrix that shares these cells and works on one thread."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), threads=1)
        return other

    def native(self, double: bool) -> tuple[Any, Any]:
        """The kernels to use, and their view of the rows."""
        kernels = _native.kernels(double or not self.single)
        if kernels not in self._rows:
            self._rows[kernels] = self._view(kernels)
        return kernels, self._rows[kernels]

    def passes(self, loss: Any, arithmetic: Arithmetic, inputs: RowInputs, batch_rows: int = 0) -> Passes:
        by_column = self.goes_by_column(loss.outputs * (inputs.fold_fits or 1), arithmetic, inputs.fold_fits)
        if by_column and inputs.y is not None and not batch_rows:
            return ColumnPasses(self, loss, arithmetic, inputs)
        return Passes(self, loss, loss.outputs, arithmetic, inputs, batch_rows)

    def expect_many_passes(self) -> None:  # noqa: B027
        """Make any index that speeds up later passes with one output. It serves all row weights, and is made once."""

    def goes_by_column(self, outputs: int, arithmetic: Arithmetic, fold_fits: int = 0) -> bool:
        """Whether a fit's passes repay a transposed copy."""
        return False

    def transposed(self, shift: Any) -> Matrix:
        """Return the transpose of ``X - shift`` in float64. The latest one is cached."""
        if not (self._transposed and (self._transposed[0] is shift or np.array_equal(self._transposed[0], shift))):
            self._transposed[:] = shift, self._transpose(shift)
        return self._transposed[1]

    def combine_rows(self, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """``factors @ X[rows]``, perhaps with one more column."""
        return self.take(rows).transpose_dot(factors.T)

    def sparse_rows(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        """The kernels' view of a CSR matrix, and where these rows are in it."""
        return _native.f64.SparseRows(sparse.csr_array(self.take(rows).to_array())), np.arange(len(rows))

    def scores(self, parameters: np.ndarray, arithmetic: Arithmetic = DOUBLE) -> np.ndarray:
        """Return the linear predictors, ``(X, 1) @ parameters.T``."""
        return Passes(self, None, len(parameters), arithmetic, RowInputs()).predict(parameters)[0]

    def transpose_dot(self, factors: np.ndarray, arithmetic: Arithmetic = DOUBLE) -> np.ndarray:
        """``factors.T @ (X, 1)``"""
        if self.goes_by_column(factors.shape[1], arithmetic):
            passes = Passes(self.transposed(arithmetic.shift), None, factors.shape[1], DOUBLE, RowInputs())
            vectors = np.zeros((factors.shape[1], len(factors) + 1))
            vectors[:, :-1] = factors.T
            return times_columns(passes, vectors, factors.sum(axis=0))
        out = np.empty((factors.shape[1], self.shape[1] + 1))
        passes = Passes(self, None, len(out), arithmetic, RowInputs(factors))
        passes.kernels.transpose_dot(passes.native, out)
        return out

    def cluster_sums(self, clusters: np.ndarray, count: int, factors: np.ndarray) -> list[Any]:
        """For each row of `factors`, sum ``factor * x`` by cluster. Each sum is [cluster, column], dense or sparse."""
        kernels, rows = self.native(double=True)
        sums = np.zeros((len(factors), count, self.shape[1]))
        kernels.add_by_cluster(rows, np.ascontiguousarray(factors), clusters, sums)
        return list(sums)

    def terms(self, coefficients: np.ndarray, means: np.ndarray) -> np.ndarray:
        """``(X - means) * coefficients``, with each group's columns summed into one."""
        return (self.to_array() - means) * coefficients

    def narrowed(self, kept: np.ndarray = NO_COLUMNS, sweeps: int = 1) -> tuple[Self, np.ndarray | slice]:
        """Return the matrix without the empty columns that are not `kept`, and the columns that are left.

        It drops none unless that saves time, in work that goes over the coefficients `sweeps` times.
        """
        return self, slice(None)

    def squared_lengths(self, factors: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        """``1 + (X - shift) ** 2 @ factors``, to float32's digits."""
        passes = Passes(self, None, 1, arithmetic, RowInputs())
        return passes.rank(np.zeros((1, len(factors) + 1)), factors, 1.0, 0)[0].astype(np.float64)

    def moments(self, weights: np.ndarray | None = None) -> Moments:
        kernels, rows = self.native(double=True)
        statistics = np.empty((4, self.shape[1]))
        return Moments(kernels.moments(rows, weights, self.threads, statistics), *statistics)

    def gram(
        self,
        weights: np.ndarray | None,
        arithmetic: Arithmetic,
        order: np.ndarray | None = None,
        partition: Partition | None = None,
    ) -> np.ndarray:
        """The sum of ``weight * a a^T``, where ``a = (x - shift, 1)``, over the rows in `order` or all.

        With a partition, `a` has the core's columns alone, and each level of the groups adds a row below: the sum
        of ``weight * a`` over its rows.
        """
        partition = partition or Partition(self.shape[1])
        if self.is_coded or partition.core is not None:
            return self._partial_gram(weights, arithmetic, order, partition)
        return self._gram(self.shape[1], weights, arithmetic, order)

    def _gram(
        self,
        size: int,
        weights: np.ndarray | None,
        arithmetic: Arithmetic,
        order: np.ndarray | None,
        places: np.ndarray | None = None,
    ) -> np.ndarray:
        kernels, rows = self.native(arithmetic.double)
        out = np.empty((size + 1, size + 1))
        kernels.gram(rows, weights, arithmetic.shift, order, self.threads, out, places)
        return out

    def categories(self, groups: Sequence[slice]) -> Matrix:
        """Return a matrix of just these `groups`, in this order, which shares their cells."""
        raise NotImplementedError

    def partitions(self, cells: int) -> list[Partition]:
        """Return the partitions worth factoring for a table with so many cells. The last has at most one group."""
        return [Partition(self.shape[1])]

    def subset(self, columns: np.ndarray) -> Self:
        """A copy of just these columns, for a matrix that is not coded."""
        raise NotImplementedError

    def dense_columns(self) -> np.ndarray:
        """The few columns that most rows have, if the others are far emptier."""
        return np.empty(0, np.intp)

    def shiftable(self, moments: Moments) -> np.ndarray | bool:
        """Whether each column is stored in every row, so that a shift can be subtracted from it."""
        return True

    @property
    def centrable(self) -> np.ndarray | bool:
        """Whether standardising centres each column: it leaves one-hot columns and sparse matrices their zeros."""
        return True

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays()[0])

    @property
    @abstractmethod
    def epsilon(self) -> float | np.ndarray:
        """The relative spacing of the numbers that each column can hold."""

    @abstractmethod
    def rounded_columns(self) -> np.ndarray:
        """Whether each column may carry float32's rounding. Whole numbers that float32 holds exactly carry none."""

    @abstractmethod
    def cell_seconds(self, outputs: int) -> float:
        """The nominal cost of a stored cell in a pass."""

    @abstractmethod
    def take(self, rows: np.ndarray | slice) -> Self: ...

    @abstractmethod
    def stack(self, others: Sequence[Self]) -> Self:
        """Return these rows and then the others', in a layout from which rows are quick to draw."""

    @abstractmethod
    def column(self, index: int) -> np.ndarray:
        """One column, as floats."""

    @abstractmethod
    def to_array(self) -> np.ndarray: ...

    @abstractmethod
    def arrays(self) -> tuple[Sequence[np.ndarray], Callable[..., Self]]:
        """Return the arrays that hold the cells, and a function that rebuilds the matrix from copies of them."""

    @abstractmethod
    def _transpose(self, shift: np.ndarray | None) -> Matrix: ...

    @abstractmethod
    def _view(self, kernels: Any) -> Any: ...

    @abstractmethod
    def _partial_gram(
        self, weights: np.ndarray | None, arithmetic: Arithmetic, order: np.ndarray | None, partition: Partition
    ) -> np.ndarray: ...
