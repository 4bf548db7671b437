"""The distinct values of a column of any type, and each row's number among them."""

from __future__ import annotations

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from gdcore._native import scans

TEXT = (nw.String, nw.Categorical, nw.Enum)
FIRST_CAPACITY = 256  # distinct values; the table grows 32-fold each time that proves too few


class Numbered(NamedTuple):
    values: np.ndarray  # in order of appearance
    codes: np.ndarray  # int32

    def totals(self, weights: np.ndarray | None) -> np.ndarray:
        """The weight of the rows of each value."""
        totals = np.zeros(len(self.values))
        scans.add_by_code(self.codes, weights, totals)
        return totals

    def look_up(self, table: np.ndarray) -> np.ndarray:
        """``table[codes]``, for an int32 or float64 entry for each value."""
        out = np.empty(len(self.codes), table.dtype)
        scans.look_up(self.codes, table, out)
        return out


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas.NA, the last of which is neither equal nor unequal to itself."""
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def number(column: np.ndarray | nw.Series[Any]) -> Numbered:
    if isinstance(column, nw.Series):
        if column.implementation.is_polars() and column.dtype in TEXT:  # without a Python string a row
            column = column.cast(nw.String)
            values = column.unique(maintain_order=True).to_list()
            numbers = column.replace_strict(values, list(range(len(values))), return_dtype=nw.Int32)
            return Numbered(np.array(values, dtype=object), np.ascontiguousarray(numbers.to_numpy()))
        column = column.to_numpy()
    codes = np.empty(len(column), np.int32)
    if column.dtype.kind in "OT" or column.itemsize not in (1, 2, 4, 8):
        distinct = scans.number_objects(np.require(column, object, "W"), codes)
        return Numbered(np.fromiter(distinct, object, len(distinct)).astype(column.dtype), codes)
    words, capacity = np.require(column, requirements="A").view(f"u{column.itemsize}"), FIRST_CAPACITY
    while True:
        firsts = np.empty(capacity, np.int64)
        found = scans.number_values(words, np.zeros(4 * capacity, np.int32), firsts, codes)
        if found >= 0:
            return Numbered(column[firsts[:found]], codes)
        capacity = min(32 * capacity, 1 << len(column).bit_length())
