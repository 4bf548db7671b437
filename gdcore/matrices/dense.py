"""A float32 or float64 array, with any strides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, final

import numpy as np

from gdcore import _native
from gdcore._native import scans
from gdcore.matrices.matrix import Matrix, Partition
from gdcore.matrices.moments import Moments
from gdcore.matrices.passes import Arithmetic

WIDE, MOST_TRANSPOSED_CELLS = 8, 1 << 26  # columns a row; half a gigabyte
SHORT_COLUMN, SPAN = 256, 256  # the rows of one tile, and the columns that then fill a cache of half a megabyte


@final
class Dense(Matrix):
    def __init__(self, array: np.ndarray, threads: int = 1) -> None:
        super().__init__(threads)
        self.array, self.shape, self.cells, self.single = array, array.shape, array.size, array.itemsize == 4
        self.product_seconds = 5e-12 if self.single else 1e-11

    @property
    def epsilon(self) -> float:
        return 2.0**-23 if self.single else 2.0**-52

    def rounded_columns(self) -> np.ndarray:
        marks = np.zeros(self.shape[1], np.uint8)
        if self.single:
            scans.find_rounded(self.array, np.empty(0, np.int32), marks)
        return marks.view(bool)

    def cell_seconds(self, outputs: int) -> float:
        return (1e-10 if self.single else 2e-10) * max(1, outputs / 5)

    def take(self, rows: np.ndarray | slice) -> Dense:
        return Dense(self.array[rows], self.threads)

    def stack(self, others: Sequence[Dense]) -> Dense:
        if not others:
            return Dense(np.ascontiguousarray(self.array), self.threads)
        arrays = [matrix.array for matrix in (self, *others)]
        out = np.empty((sum(map(len, arrays)), self.shape[1]), np.result_type(*{array.dtype for array in arrays}))
        return Dense(np.concatenate(arrays, out=out), self.threads)

    def subset(self, columns: np.ndarray) -> Dense:
        return Dense(self.array[:, columns], self.threads)

    def goes_by_column(self, outputs: int, arithmetic: Arithmetic, fold_fits: int = 0) -> bool:
        return fold_fits > 0 and self.shape[1] > WIDE * self.shape[0] and self.cells <= MOST_TRANSPOSED_CELLS

    def _transpose(self, shift: np.ndarray | None) -> Dense:
        return Dense(
            np.subtract(self.array.T, 0 if shift is None else shift[:, None], dtype=float, order="C"), self.threads
        )

    def moments(self, weights: np.ndarray | None = None) -> Moments:
        """Short columns that are stored whole go a span at a time, so that the kernel's tile stays in cache."""
        rows, columns = self.shape
        if rows > SHORT_COLUMN or columns <= SPAN or not self.array.flags.f_contiguous or rows <= 1:
            return super().moments(weights)
        kernels, statistics = _native.f64, []
        for first in range(0, columns, SPAN):
            span = self.array[:, first : first + SPAN]
            statistics.append(np.empty((4, span.shape[1])))
            weight = kernels.moments(kernels.DenseRows(span), weights, self.threads, statistics[-1])
        return Moments(weight, *np.hstack(statistics))

    def column(self, index: int) -> np.ndarray:
        return self.array[:, index]

    def to_array(self) -> np.ndarray:
        return self.array

    def arrays(self) -> tuple[Sequence[np.ndarray], Callable[..., Dense]]:
        return [self.array], partial(Dense, threads=self.threads)

    def _view(self, kernels: Any) -> Any:
        return kernels.DenseRows(self.array)

    def _partial_gram(
        self, weights: np.ndarray | None, arithmetic: Arithmetic, order: np.ndarray | None, partition: Partition
    ) -> np.ndarray:
        shift = None if arithmetic.shift is None else arithmetic.shift[partition.core]
        assert partition.core is not None
        return self.subset(partition.core).gram(weights, Arithmetic(arithmetic.double, shift), order)
