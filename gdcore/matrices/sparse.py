"""A CSR matrix with sorted indices and no duplicates. It is always computed on in float64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from scipy import sparse

from gdcore._native import SCORES
from gdcore.matrices.dense import Dense
from gdcore.matrices.matrix import Matrix, Partition
from gdcore.matrices.moments import Moments
from gdcore.matrices.passes import DOUBLE, Arithmetic, Labelling, Passes

DENSE_SHARE, MOST_DENSE = 0.25, 64  # of the rows, that a dense column is stored in; and how many are sought
DRAWN_CELLS = 1 << 14  # that are looked at to find them
CACHED_WEIGHTS = 1 << 18  # with more, a pass by row waits on memory for every stored value


@final
class Sparse(Matrix):
    product_seconds = 4e-10
    has_quick_columns = True

    def __init__(self, csr: Any, threads: int = 1) -> None:
        super().__init__(threads)
        self.csr, self.shape, self.cells = csr, csr.shape, int(csr.nnz)
        self._transposed: tuple[Any, Sparse] | None = None

    def transposed(self, shift: Any) -> Sparse:
        """Of ``X - shift``. The last one is kept."""
        if self._transposed is None or not np.array_equal(self._transposed[0], shift):
            csr = self.csr.T.tocsr()
            csr.data, index_type = csr.data.astype(np.float64, copy=False), np.int32 if csr.nnz < 2**31 else np.int64
            csr.indices, csr.indptr = (
                csr.indices.astype(index_type, copy=False),
                csr.indptr.astype(index_type, copy=False),
            )
            for column in () if shift is None else np.flatnonzero(shift):
                csr.data[csr.indptr[column] : csr.indptr[column + 1]] -= shift[column]
            self._transposed = shift, Sparse(csr, self.threads)
        return self._transposed[1]

    def by_column(self, columns: np.ndarray, shift: np.ndarray | None) -> tuple[Any, np.ndarray]:
        return self.transposed(shift).csr, columns

    def _goes_by_column(self, outputs: int, arithmetic: Arithmetic) -> bool:
        rows, columns = self.shape
        return arithmetic.folded is None and outputs > 1 and columns > 2 * rows and columns * outputs > CACHED_WEIGHTS

    def passes(self, loss: Any, arithmetic: Arithmetic, labelling: Labelling, batch_rows: int = 0) -> Passes:
        outputs = loss.outputs * (labelling.members or 1)
        if labelling.y is not None and not batch_rows and self._goes_by_column(outputs, arithmetic):
            return ColumnPasses(self, loss, arithmetic, labelling)
        return super().passes(loss, arithmetic, labelling, batch_rows)

    def transpose_dot(self, factors: np.ndarray, arithmetic: Arithmetic = DOUBLE) -> np.ndarray:
        if not self._goes_by_column(factors.shape[1], arithmetic):
            return super().transpose_dot(factors, arithmetic)
        lines = np.zeros((factors.shape[1], len(factors) + 1))
        lines[:, :-1] = factors.T
        return _by_column(self.transposed(arithmetic.shift), lines, factors.sum(axis=0))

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

    def cell_seconds(self, outputs: int) -> float:
        return 6e-10 * (1 + outputs // 4)

    def take(self, rows: np.ndarray | slice) -> Sparse:
        return Sparse(self.csr[rows], self.threads)

    def stack(self, others: Sequence[Sparse]) -> Sparse:
        return Sparse(sparse.vstack([matrix.csr for matrix in (self, *others)], format="csr"), self.threads)

    def column(self, index: int) -> np.ndarray:
        return self.csr[:, [index]].toarray()[:, 0]

    def mixed(self, mixer: Any) -> Any:
        return mixer.tocsr() @ self.csr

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
        return self._gram(partition.size, weights, arithmetic, order, partition.lines(self.shape[1]))


def _by_column(transposed: Sparse, lines: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """``(lines @ X, totals)``, for lines with a number for each row of X and then a 0."""
    out = np.empty((len(lines), transposed.shape[0] + 1))
    passes = Passes(transposed, None, len(lines), DOUBLE, Labelling())
    passes.kernels.hypothesis(passes.native, lines, SCORES, out[:, :-1].T)
    out[:, -1] = totals
    return out


class ColumnPasses(Passes):
    """For far more weights than scores. Going by column, the weights stream past and the scores stay in cache."""

    def __init__(self, X: Sparse, loss: Any, arithmetic: Arithmetic, labelling: Labelling) -> None:
        super().__init__(X, loss, loss.outputs, arithmetic, labelling)
        self._transposed, self._labelling = X.transposed(arithmetic.shift), labelling

    def _given_scores(self, parameters: np.ndarray) -> tuple[Passes, np.ndarray]:
        """Passes over rows that have no columns, but have their scores as offsets; and the intercepts."""
        scores = self._transposed.transpose_dot(parameters[:, :-1].T)
        if self._labelling.offsets is not None:
            scores[:, :-1] += self._labelling.offsets
        labelling = self._labelling._replace(offsets=scores)
        bare = Dense(np.empty((self._rows, 0)), self._transposed.threads)
        return bare.passes(self._loss, DOUBLE, labelling), parameters[:, -1:].copy()

    def sums(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        passes, intercepts = self._given_scores(parameters)
        residuals, totals = np.zeros((self._outputs, self._rows + 1)), np.empty_like(intercepts)
        loss = passes.kernels.loss_and_gradient(passes.native, intercepts, totals, residuals)
        return loss, _by_column(self._transposed, residuals, totals[:, 0])

    def member_sums(self, parameters: np.ndarray, table: np.ndarray, gradient: bool) -> tuple[np.ndarray, Any]:
        passes, intercepts = self._given_scores(parameters)
        residuals, totals, losses = (
            np.zeros((self._outputs, self._rows + 1)),
            np.empty_like(intercepts),
            np.empty(len(table)),
        )
        passes.kernels.member_sums(passes.native, intercepts, table, losses, totals, residuals)
        return losses, _by_column(self._transposed, residuals, totals[:, 0]) if gradient else None

    def predict(self, parameters: np.ndarray, prediction: int = SCORES) -> tuple[np.ndarray, bool]:
        passes, intercepts = self._given_scores(parameters)
        return passes.predict(intercepts, prediction)

    def curvatures(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        passes, intercepts = self._given_scores(parameters)
        return passes.curvatures(intercepts)
