"""The user's X, array or frame, as something that has columns."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np

from gdcore.encoding.arrays import as_matrix
from gdcore.encoding.numbering import TEXT, is_missing

Table = Any  # a Matrix, a narwhals DataFrame, or an array of text and numbers

_EXACT_IN_FLOAT32 = (nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16)


def as_table(X: Any, mixed: bool = False) -> Table:
    """With `mixed`, an array may hold text."""
    if not isinstance(X, np.ndarray | list | tuple):
        if nw.dependencies.is_into_dataframe(X):
            return _as_frame(X)
        if nw.dependencies.is_polars_lazyframe(X):
            raise TypeError("X is a LazyFrame. Call .collect() on it, or read its files with scan_table.")
    elif mixed:
        array = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
        if array.ndim == 2 and array.size and array.dtype.kind in "OSUT":
            return array
    try:
        return as_matrix(X)
    except ValueError as error:
        if "convert string" in str(error):
            raise ValueError(f"X holds text: {error}. Pass a frame, or list text columns in categorical=.") from error
        raise


def _as_frame(X: Any) -> nw.DataFrame[Any]:
    try:
        frame: nw.DataFrame[Any] = nw.from_native(X, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        name = Counter(X.columns).most_common(1)[0][0]
        raise ValueError(f"X has more than one column named {name!r}. Rename or drop one.") from error
    if 0 in frame.shape:
        raise ValueError(f"X has no {'columns' if len(frame) else 'rows'}: its shape is {frame.shape}.")
    return frame


def is_frame(table: Table) -> bool:
    return isinstance(table, nw.DataFrame)


def names_of(table: Table) -> tuple[str, ...] | None:
    """Columns that are merely numbered from 0 have no names."""
    if not is_frame(table) or table.columns == list(range(table.shape[1])):
        return None
    return tuple(map(str, table.columns))


def column_of(table: Table, position: int) -> np.ndarray | nw.Series[Any]:
    return table.get_column(table.columns[position]) if is_frame(table) else table[:, position]


def text_positions(table: Table) -> list[int]:
    return [i for i, dtype in enumerate(table.schema.values()) if dtype in TEXT] if is_frame(table) else []


def float_type(table: Table, positions: list[int]) -> type[np.floating[Any]]:
    """float32, if some of these columns are, and it holds the others exactly."""
    if not is_frame(table):
        return np.float32 if table.dtype == np.float32 else np.float64
    dtypes = list(table.schema.values())
    chosen = {type(dtypes[i]) for i in positions}
    return np.float32 if nw.Float32 in chosen and chosen.issubset(_EXACT_IN_FLOAT32) else np.float64


def in_precision_of(results: np.ndarray, table: Table) -> np.ndarray:
    """float32 in, float32 out, whatever the arithmetic was."""
    single = float_type(table, list(range(table.shape[1])) if is_frame(table) else []) == np.float32
    return results.astype(np.float32, copy=False) if single else results


def numbers_of(column: np.ndarray | nw.Series[Any], title: str, start: int, advice: str) -> np.ndarray:
    """A column as floats, with NaN for what is missing."""
    if isinstance(column, nw.Series):
        dtype = column.dtype
        if dtype.is_temporal():
            raise ValueError(
                f"{title} holds dates or times ({dtype}). Drop it, or convert it to numbers such as the month "
                "or the days since a start."
            )
        if (dtype.is_numeric() and not dtype.is_float()) or dtype == nw.Boolean:
            column = column.cast(nw.Float64)
        column = column.to_numpy()
    if column.dtype.kind in "mM":
        raise ValueError(f"{title} holds dates or times. Convert them to numbers.")
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {title} holds some.")
    if column.ndim == 1 and column.dtype.kind in "fiub":
        return column if column.dtype in (np.float32, np.float64) else column.astype(np.float64)
    if column.ndim == 1:
        with suppress(TypeError, ValueError):
            return column.astype(np.float64)
    numbers = np.empty(len(column))
    for row, value in enumerate(column):
        try:
            numbers[row] = np.nan if np.ndim(value) == 0 and is_missing(value) else float(value)
        except (TypeError, ValueError):
            raise ValueError(
                f"{title} must hold numbers, but row {start + row:,} is {str(value)[:60]!r}. {advice}"
            ) from None
    return numbers
