"""The user's X as a table, which is an array, a sparse matrix or a frame. Records (dicts) are read as a frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import itemgetter, length_hint
from textwrap import shorten
from typing import Any

import numpy as np
from scipy import sparse

from gdcore.encoding.arrays import as_array, as_matrix
from gdcore.encoding.levels import Level
from gdcore.encoding.libraries import as_frame, is_a
from gdcore.encoding.numbering import Numbered, objects
from gdcore.encoding.series import Frame, Objects, Series

Table = Any  # an array, a CSR matrix or a Frame

SEQUENCES = (np.ndarray, list, tuple)
_NARROW_FLOATS = {np.dtype(np.float32), np.dtype(np.float16)}
_EXACT_IN_FLOAT32 = _NARROW_FLOATS | {np.dtype(name) for name in ("bool", "int8", "uint8", "int16", "uint16")}


def as_table(X: Any, mixed: bool = False) -> Table:
    """Any X as a table. With `mixed`, an array becomes a frame, since its categorical columns may hold text."""
    if isinstance(X, SEQUENCES):
        if not isinstance(X, np.ndarray) and X and isinstance(X[0], Mapping):
            return Records(X)
        if not isinstance(X, np.ndarray) and X and isinstance(X[0], str):
            X = objects(X)  # NumPy would pad every document to the length of the longest
    else:
        if isinstance(X, Mapping) and not hasattr(X, "shape"):  # SciPy's DOK is a dict
            return Records([X])
        if (frame := X if isinstance(X, Frame) else as_frame(X)) is not None:
            return frame
        if is_a(X, "polars", "LazyFrame") or is_a(X, "narwhals", "LazyFrame"):
            raise TypeError("X is a LazyFrame. Call .collect() on it, or read its files with scan_table.")
        X = as_array(X)
    if mixed and isinstance(X, SEQUENCES) and not isinstance(X, np.ma.MaskedArray):
        array = np.asarray(X) if isinstance(X, np.ndarray) else np.array(X, dtype=object)
        if array.ndim == 2 and array.size and array.dtype.kind in "fiubmMOSUT":
            return Frame.of_array(array)
    try:
        matrix = as_matrix(X)
    except ValueError as error:
        if "convert string" not in str(error):
            raise
        remedy = "Pass a frame, or list text columns in categorical=."
        if np.ndim(X) == 1:
            remedy = (
                "Turn documents into numbers with a vectoriser, such as scikit-learn's TfidfVectorizer. "
                "Pass categories as a frame, and a single row as a dict."
            )
        raise ValueError(f"X holds text: {shorten(str(error), 100, placeholder=' ..')}. {remedy}") from None
    return Frame.of_array(matrix) if mixed and isinstance(matrix, np.ndarray) else matrix


def names_of(table: Table) -> tuple[str, ...] | None:
    return table.names if isinstance(table, Frame) else None


def float_type(table: Table) -> type[np.floating[Any]]:
    """The type to compute in: float32 if some columns are float32 or float16, and it holds the others exactly."""
    dtypes = {series.dtype for series in table.series} if isinstance(table, Frame) else {table.dtype}
    return np.float32 if dtypes & _NARROW_FLOATS and dtypes <= _EXACT_IN_FLOAT32 else np.float64


def in_precision_of(results: np.ndarray, table: Table) -> np.ndarray:
    """The results as float32 if the table is float32, whatever precision they were computed in."""
    return results.astype(np.float32, copy=False) if float_type(table) is np.float32 else results


ONLY_ROW = np.zeros(1, np.uint8)  # its level's number


class Records(Frame):
    """A list of dicts as a frame. Its columns are the keys of the first and the fullest, and are read only if used."""

    is_ordered = False

    def __init__(self, records: Sequence[Mapping[Any, Any]]) -> None:
        if not records[0]:
            raise ValueError("X is an empty record. Give it a value for each column.")
        fullest = max(records, key=length_hint)  # or a fit would pass over a key that the first record lacks
        keys = list({**records[0], **fullest} if len(records) > 1 and isinstance(fullest, Mapping) else records[0])
        super().__init__([Field(records, key) for key in keys], keys, len(records))

    def call_without(self, labels: list[Any]) -> str:
        return f"[{{k: v for k, v in record.items() if k not in {labels}}} for record in X]"


class Field(Objects):
    """The values of one key in a list of records. A single plain value is read directly, for quick predictions."""

    def __init__(self, records: Sequence[Mapping[Any, Any]], key: Any) -> None:
        self.native, self.dtype, self._key = records, None, key

    def numbers(self, title: str, start: int, advice: str) -> np.ndarray:
        if len(self.native) == 1 and type(value := self.native[0][self._key]) in (float, int):
            return np.array([value], np.float64)
        return super().numbers(title, start, "A record has one number for it, or None if that is missing.")

    def levelled(self) -> tuple[tuple[Level, ...], np.ndarray]:
        if len(self.native) == 1 and type(value := self.native[0][self._key]) is str:
            return (value,), ONLY_ROW
        return super().levelled()

    def _read(self) -> tuple[np.ndarray, None]:
        try:
            return objects(list(map(itemgetter(self._key), self.native))), None
        except (LookupError, TypeError):
            row = next(i for i, r in enumerate(self.native) if not (isinstance(r, Mapping) and self._key in r))
            raise ValueError(
                f"Record {row:,} of X lacks the key {self._key!r}. Give it one, with None for a missing value."
            ) from None

    def _number(self) -> Numbered:
        try:
            return super()._number()
        except TypeError as error:
            raise TypeError(
                f"A record has one value for {self._key!r} ({error}). For several rows, pass a list of records."
            ) from None


def series_at(table: Table, position: int) -> Series:
    if isinstance(table, Frame):
        return table.series[position]
    return Series(table[:, [position]].toarray()[:, 0] if sparse.issparse(table) else table[:, position])
