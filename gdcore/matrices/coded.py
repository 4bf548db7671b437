"""A frame's own columns: numbers of any type, beside categories that hold each row's level number.

It stands for the matrix in which each category is one-hot columns, which is never made.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, final

import numpy as np
from scipy import sparse

from gdcore._native import scans
from gdcore.matrices.dense import Dense
from gdcore.matrices.matrix import NO_COLUMNS, Matrix, Partition
from gdcore.matrices.moments import Moments
from gdcore.matrices.passes import Arithmetic
from gdcore.matrices.sparse import Sparse

QUICK_CORE = 320  # columns, which are factored in about a millisecond
CROSSED_CORE = 16  # columns beside several large categories, where every four cost a reading of the table of pairs
NARROWING_COST, NARROWING_ROW_COST = 10_000, 200  # for a category and for each row of it, in coefficients copied
FREE_CELLS = 1 << 22  # of the levels' rows in a Gram matrix; beyond this they may not outgrow the rows


@final
class Coded(Matrix):
    """`columns` are contiguous arrays, and `levels` has a count for each, or 0 if it holds numbers.

    Level numbers are unsigned. One that is past the last level counts as none of them. `values` has float64 for the
    position of each category whose levels are slopes: a row holds its value there, in place of a 1.
    """

    is_coded, product_seconds = True, 1e-10

    def __init__(
        self,
        columns: list[np.ndarray],
        levels: list[int],
        threads: int = 1,
        values: dict[int, np.ndarray] | None = None,
    ) -> None:
        super().__init__(threads)
        self.columns, self.levels, self.values = columns, levels, values or {}
        *self._firsts, width = accumulate((count or 1 for count in levels), initial=0)
        self.shape, self.cells = (len(columns[0]), width), len(columns[0]) * len(columns)
        self.groups = tuple(self.span(i) for i, count in enumerate(levels) if count and i not in self.values)

    def span(self, position: int) -> slice:
        """The columns of the matrix that one of `columns` stands for."""
        return slice(self._firsts[position], self._firsts[position] + (self.levels[position] or 1))

    def _cells(self, position: int) -> np.ndarray:
        """What each row holds in the column of its level."""
        return self.values[position] if position in self.values else np.ones(self.shape[0])

    def moments(self, weights: np.ndarray | None = None) -> Moments:
        moments = super().moments(weights)
        for position, values in self.values.items():
            span, sums = self.span(position), np.zeros((self.levels[position], 4))
            scans.value_moments(self.columns[position], values, weights, sums)
            totals, squares, moments.lowest[span], moments.highest[span] = sums.T
            moments.mean[span] = totals / (moments.weight or 1)
            with np.errstate(invalid="ignore", over="ignore"):  # which `finite` reports
                moments.squares[span] = np.maximum(squares - totals * moments.mean[span], 0)
        return moments

    @property
    def _numeric(self) -> np.ndarray:
        return np.array([i for i, count in zip(self._firsts, self.levels, strict=True) if not count], np.intp)

    def _partial_gram(
        self, weights: np.ndarray | None, arithmetic: Arithmetic, order: np.ndarray | None, partition: Partition
    ) -> np.ndarray:
        kernels, rows = self.native(double=True)
        size, gram_rows = partition.size + 1, partition.gram_rows(self.shape[1])
        out = np.zeros((size + partition.levels, size))
        kernels.level_gram(rows, weights, arithmetic.shift, order, self.threads, out, gram_rows)
        numeric = np.concatenate([gram_rows[self._numeric], [size - 1]])
        products, kept = self._gram(len(numeric) - 1, weights, arithmetic, order), numeric >= 0
        out[numeric[kept]] = out[:size, numeric[kept]].T
        out[np.ix_(numeric[kept], numeric[kept])] = products[np.ix_(kept, kept)]
        return out

    def categories(self, groups: Sequence[slice]) -> Coded:
        return self._only([self._firsts.index(group.start) for group in groups])

    def _only(self, positions: list[int]) -> Coded:
        values = {place: self.values[i] for place, i in enumerate(positions) if i in self.values}
        return Coded([self.columns[i] for i in positions], [self.levels[i] for i in positions], self.threads, values)

    def terms(self, coefficients: np.ndarray, means: np.ndarray) -> np.ndarray:
        out = np.empty((self.shape[0], len(self.columns)), order="F")
        for position, (values, term) in enumerate(zip(self.columns, out.T, strict=True)):
            own, mean = coefficients[self.span(position)], means[self.span(position)]
            if position in self.values:
                term[:] = np.append(own, 0)[values] * self.values[position] - own @ mean
            elif self.levels[position]:
                term[:] = (np.append(own, 0) - own @ mean)[values]
            else:
                term[:] = (values - mean[0]) * own[0]
        return out

    def narrowed(self, kept: np.ndarray = NO_COLUMNS, sweeps: int = 1) -> tuple[Coded, np.ndarray | slice]:
        """Drop the levels that these rows do not use, if the rows are few and the levels many."""
        if self.shape[1] < len(self.groups) * (NARROWING_COST + NARROWING_ROW_COST * self.shape[0] / sweeps):
            return self, slice(None)
        columns, levels, used = [], [], []
        for values, count, first in zip(self.columns, self.levels, self._firsts, strict=True):
            asked = kept[(first <= kept) & (kept < first + count)] - first
            own = np.unique(np.concatenate([values[values < count] if count else asked, asked, [0]]))  # never none
            columns.append(own.searchsorted(values).astype(values.dtype) if count else values)
            levels.append(count and len(own))
            used.append(first + own)
        return Coded(columns, levels, self.threads, self.values), np.concatenate(used)

    def partitions(self, cells: int) -> list[Partition]:
        """The smaller categories join the columns of numbers in the core: as many as are quick, or all but one."""
        groups = sorted(self.groups, key=lambda group: group.stop - group.start)
        counts = [group.stop - group.start for group in groups]
        sizes = self.shape[1] - sum(counts) + np.cumsum(counts)
        affordable = (sizes <= QUICK_CORE) & (sizes * (self.shape[1] - sizes) <= max(cells, FREE_CELLS))
        quick = int(np.logical_and.accumulate(affordable).sum())
        if quick >= len(groups) - 1:
            return [Partition.without(self.shape[1], groups[quick:])]
        few = min(quick, int(np.count_nonzero(sizes <= CROSSED_CORE)))
        return [Partition.without(self.shape[1], apart) for apart in (groups[few:], groups[-1:])]

    def dense_columns(self) -> np.ndarray:
        return self._numeric[:QUICK_CORE]

    def shiftable(self, moments: Moments) -> np.ndarray:
        return self.centrable

    @property
    def centrable(self) -> np.ndarray:
        return np.repeat(np.equal(self.levels, 0), np.maximum(self.levels, 1))

    @property
    def epsilon(self) -> np.ndarray:
        spacings = [2.0**-23 if column.dtype == np.float32 else 2.0**-52 for column in self.columns]
        return np.repeat(spacings, np.maximum(self.levels, 1))

    def rounded_columns(self) -> np.ndarray:
        marks = [c.dtype == np.float32 and Dense(c[:, None]).rounded_columns()[0] for c in self.columns]
        return np.repeat(marks, np.maximum(self.levels, 1))

    def cell_seconds(self, outputs: int) -> float:
        return 3e-10 * outputs

    def take(self, rows: np.ndarray | slice) -> Coded:
        arrays, rebuild = self.arrays()
        return rebuild(*(np.ascontiguousarray(array[rows]) for array in arrays))

    def stack(self, others: Sequence[Coded]) -> Coded:
        pieces = zip(*(matrix.arrays()[0] for matrix in (self, *others)), strict=True)
        return self.arrays()[1](*map(np.concatenate, pieces))

    def _transpose(self, shift: np.ndarray | None) -> Sparse:
        return Sparse(self.by_column(shift), self.threads)

    def by_column(self, shift: np.ndarray | None) -> Any:
        """The transpose of ``X - shift``, as CSR."""
        rows, pieces = np.arange(self.shape[0], dtype=np.int32), []
        for position, (values, count, first) in enumerate(zip(self.columns, self.levels, self._firsts, strict=True)):
            cells = self._cells(position) if count else values - np.float64(0 if shift is None else shift[first])
            levels = np.minimum(values, count).astype(np.int32) if count else 0 * rows
            pieces.append(sparse.csr_array((cells, (levels, rows)), ((count or 1) + 1, len(rows)))[:-1])
        return sparse.vstack(pieces, format="csr")

    def column(self, index: int) -> np.ndarray:
        position = int(np.searchsorted(self._firsts, index, side="right")) - 1
        if not self.levels[position]:
            return self.columns[position].astype(np.float64)
        return np.where(self.columns[position] == index - self._firsts[position], self._cells(position), 0.0)

    def cluster_sums(self, clusters: np.ndarray, count: int, factors: np.ndarray) -> list[Any]:
        """A category's sums are sparse if most of its pairs of a cluster and a level can have no row."""
        large = [i for i, levels in enumerate(self.levels) if count * levels > 2 * self.shape[0]]
        if not large:
            return super().cluster_sums(clusters, count, factors)
        small = [i for i in range(len(self.columns)) if i not in large]
        sums = [[self._sparse_sums(i, clusters, count, row) for i in large] for row in factors]
        if small:
            for pieces, dense in zip(sums, self._only(small).cluster_sums(clusters, count, factors), strict=True):
                pieces.append(sparse.csr_array(dense))
        order = np.r_[tuple(map(self.span, large + small))].argsort()
        return [sparse.hstack(pieces, format="csr")[:, order] for pieces in sums]

    def _sparse_sums(self, position: int, clusters: np.ndarray, count: int, factors: np.ndarray) -> Any:
        cells, levels = factors * self._cells(position), self.levels[position]
        codes = np.minimum(self.columns[position], levels)
        return sparse.csr_array((cells, (clusters, codes)), (count, levels + 1))[:, :levels]

    def to_array(self) -> np.ndarray:
        pairs = zip(self.columns, self.levels, strict=True)
        pieces = [np.equal.outer(values, np.arange(count)) if count else values[:, None] for values, count in pairs]
        for position, values in self.values.items():
            pieces[position] = pieces[position] * values[:, None]
        return np.concatenate(pieces, axis=1, dtype=np.float64)

    def arrays(self) -> tuple[Sequence[np.ndarray], Callable[..., Coded]]:
        levels, threads, valued = self.levels, self.threads, list(self.values)

        def rebuild(*arrays: np.ndarray) -> Coded:
            values = dict(zip(valued, arrays[len(levels) :], strict=True))
            return Coded(list(arrays[: len(levels)]), levels, threads, values)

        return [*self.columns, *self.values.values()], rebuild

    def _view(self, kernels: Any) -> Any:
        return kernels.CodedRows(self.columns, self.levels, self.values)
