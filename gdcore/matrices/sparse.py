"""A CSR matrix with sorted indices and no duplicates. It is always computed on in float64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from scipy import sparse

from gdcore._native import scans
from gdcore.matrices.matrix import NO_COLUMNS, Matrix, Partition
from gdcore.matrices.moments import Moments
from gdcore.matrices.passes import Arithmetic

DENSE_SHARE, MOST_DENSE = 0.25, 64  # of the rows, that a dense column is stored in; and how many are sought
DRAWN_CELLS = 1 << 14  # that are looked at to find them
NARROWING_COST, NARROWING_CELL_COST = 20_000, 2  # of dropping the empty columns, in columns worked on
FEW_COLUMNS = 2048
CACHED_COEFFICIENTS = 1 << 18  # with more, a pass by row waits on memory for every stored value


@final
class Sparse(Matrix):
    product_seconds = 4e-10
    has_quick_columns = True

    def __init__(self, csr: Any, threads: int = 1) -> None:
        super().__init__(threads)
        self.csr, self.shape, self.cells = csr, csr.shape, int(csr.nnz)

    def expect_many_passes(self) -> None:
        if (rows := self.native(double=True)[1]).vocabularies is None:
            rows.find_vocabularies(self.threads)

    def goes_by_column(self, outputs: int, arithmetic: Arithmetic, fold_fits: int = 0) -> bool:
        rows, columns = self.shape
        if fold_fits:  # whose weights are mostly 0, if there are so many
            return arithmetic.folded is None and 4 * columns > rows and columns > FEW_COLUMNS
        return (
            arithmetic.folded is None and outputs > 1 and columns > 2 * rows and columns * outputs > CACHED_COEFFICIENTS
        )

    def _transpose(self, shift: np.ndarray | None) -> Sparse:
        csr = self.csr.T.tocsr()
        csr.data = csr.data.astype(np.float64, copy=False)
        if csr.nnz < 2**31:
            csr.indices, csr.indptr = csr.indices.astype(np.int32, copy=False), csr.indptr.astype(np.int32, copy=False)
        if shift is not None:
            for column in np.flatnonzero(shift):
                csr.data[csr.indptr[column] : csr.indptr[column + 1]] -= shift[column]
        return Sparse(csr, self.threads)

    def combine_rows(self, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
        (kernels, view), out = self.native(double=True), np.zeros((len(factors), self.shape[1]))
        kernels.combine_sparse_rows(view, rows, factors, out)
        return out

    def sparse_rows(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        return self.native(double=True)[1], rows

    def narrowed(self, kept: np.ndarray = NO_COLUMNS, sweeps: int = 1) -> tuple[Sparse, np.ndarray | slice]:
        if self.shape[1] < NARROWING_COST + NARROWING_CELL_COST * self.cells / sweeps:
            return self, slice(None)
        csr = self.csr
        used, places = np.unique(np.concatenate([csr.indices[: self.cells], kept, [0]]), return_inverse=True)
        arrays = csr.data[: self.cells], places[: self.cells].astype(csr.indptr.dtype), csr.indptr
        return Sparse(sparse.csr_array(arrays, (self.shape[0], len(used))), self.threads), used

    def dense_columns(self) -> np.ndarray:
        count = min(self.cells, DRAWN_CELLS)
        drawn = np.random.default_rng(0).integers(self.cells, size=count) if count < self.cells else slice(count)
        columns, counts = np.unique(self.csr.indices[drawn], return_counts=True)
        densest = np.argsort(-counts, kind="stable")[:MOST_DENSE]
        return np.sort(columns[densest[counts[densest] * self.cells >= DENSE_SHARE * self.shape[0] * count]])

    def shiftable(self, moments: Moments) -> np.ndarray:
        return (moments.lowest > 0) | (moments.highest < 0)

    @property
    def centrable(self) -> bool:
        return False

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.csr.dtype).eps)

    def rounded_columns(self) -> np.ndarray:
        marks = np.zeros(self.shape[1], np.uint8)
        if self.csr.dtype == np.float32 and self.cells:
            scans.find_rounded(self.csr.data[None], self.csr.indices, marks)
        return marks.view(bool)

    def cell_seconds(self, outputs: int) -> float:
        return 6e-10 * (1 + outputs // 4)

    def take(self, rows: np.ndarray | slice) -> Sparse:
        return Sparse(self.csr[rows], self.threads)

    def stack(self, others: Sequence[Sparse]) -> Sparse:
        return Sparse(sparse.vstack([matrix.csr for matrix in (self, *others)], format="csr"), self.threads)

    def subset(self, columns: np.ndarray) -> Sparse:
        return Sparse(self.csr[:, columns], self.threads)

    def column(self, index: int) -> np.ndarray:
        return self.csr[:, [index]].toarray()[:, 0]

    def cluster_sums(self, clusters: np.ndarray, count: int, factors: np.ndarray) -> list[Any]:
        if count * self.shape[1] <= self.cells:  # so dense sums are no larger than the rows
            return super().cluster_sums(clusters, count, factors)
        return [summing_matrix(clusters, count, row).tocsr() @ self.csr for row in factors]

    def to_array(self) -> np.ndarray:
        return self.csr.toarray()

    def arrays(self) -> tuple[Sequence[np.ndarray], Callable[..., Sparse]]:
        csr, shape, threads = self.csr, self.shape, self.threads
        return (csr.data, csr.indices, csr.indptr), lambda *arrays: Sparse(sparse.csr_array(arrays, shape), threads)

    def _view(self, kernels: Any) -> Any:
        return kernels.SparseRows(self.csr)

    def _partial_gram(
        self, weights: np.ndarray | None, arithmetic: Arithmetic, order: np.ndarray | None, partition: Partition
    ) -> np.ndarray:
        return self._gram(partition.size, weights, arithmetic, order, partition.gram_rows(self.shape[1]))


def summing_matrix(places: np.ndarray, count: int, factors: np.ndarray) -> sparse.csc_array:
    """Return the matrix S for which ``(S @ X)[j]`` sums ``factors[i] * X[i]`` over the rows whose place is j."""
    return sparse.csc_array((factors, places, np.arange(len(places) + 1)), (count, len(places)))
