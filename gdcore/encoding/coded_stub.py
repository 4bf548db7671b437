"""A stand-in for the matrix that reads columns of numbers and of level numbers in place."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gdcore.sources.block import Matrix

DENSE_GROWTH = 4  # one-hot columns stay dense while they make the table at most this many times wider


def coded(columns: list[np.ndarray], levels: list[int]) -> Matrix:
    """The one-hot matrix. `levels` is 0 for a column of numbers; a level number equal to it is unknown."""
    rows, count = len(columns[0]), len(columns)
    firsts = np.cumsum([0, *(max(size, 1) for size in levels)]).tolist()
    width = firsts.pop()
    cells = (
        (column < size, np.minimum(column, size - 1).astype(np.int32) + first) if size else (column, first)
        for column, size, first in zip(columns, levels, firsts, strict=True)
    )
    if width > DENSE_GROWTH * count:
        values, slots = np.empty((rows, count)), np.empty((rows, count), np.int32)
        for position, (value, slot) in enumerate(cells):
            values[:, position], slots[:, position] = value, slot
        starts = np.arange(0, values.size + 1, count, dtype=np.int32 if values.size < 2**31 else np.int64)
        return sparse.csr_array((values.ravel(), slots.ravel(), starts), (rows, width))
    dtypes = [column.dtype for column, size in zip(columns, levels, strict=True) if not size]
    single = np.dtype(np.float32) in dtypes and np.result_type(*dtypes) == np.float32
    matrix = np.zeros((rows, width), np.float32 if single else np.float64, "F")
    for value, slot in cells:
        matrix[np.arange(rows) if np.ndim(slot) else slice(None), slot] = value
    return matrix
