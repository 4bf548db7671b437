"""A parsed table on disk, in parts from which any rows can be read without reading the rest."""

from __future__ import annotations

import io
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from gdcore.readers.arguments import Files, ReadOptions, check_unchanged
from gdcore.readers.columns import Column, DroppedColumn, ParsedPart
from gdcore.readers.table import FileTable, OnProgress, complete_rows, frame, height, join, parse
from gdcore.streams.spool import Spool, StoredPart, StoredText

Selection = slice | np.ndarray  # rows of a part
Reader = Callable[[Selection], np.ndarray | StoredText | pl.Series]

# A part has between this size and twice it: large enough to hide the cost of a call, and small enough for any memory.
PART_BYTES = 12 << 20
CELL_BYTES = 8


class Cache:
    """The rows of some files, parsed on first use."""

    def __init__(self, files: Files, options: ReadOptions, directory: str | os.PathLike[str] | None) -> None:
        self.directory = directory
        self.table = FileTable(files, options)  # so that a wrong name fails at once
        self.lengths: list[int] = []
        self._parts: list[_CachedPart] = []
        self._spool: Spool | None = None
        self._closed = False
        self._lock = threading.RLock()

    def load(self, progress: OnProgress | None) -> None:
        """Parse the files, or check that they are still as they were parsed."""
        with self._lock:
            self._check_open()
            if self._spool is not None:
                for path, fingerprint in zip(self.table.paths, self.table.fingerprints, strict=True):
                    check_unchanged(path, fingerprint)
                return
            parse(self.table.files, self.table.options, lambda table: self._fill(table, progress))

    def _fill(self, table: FileTable, progress: OnProgress | None) -> None:
        spool = Spool(self.directory)
        try:
            parts = [_CachedPart(rows, table, spool) for rows in _regroup(table.parts(progress))]
            if table.options.drop_missing:  # only the final types show all that is missing
                n_rows, gaps = sum(part.n_rows for part in parts), Counter[str]()
                for part in parts:
                    X, y = _read_frames(table, [(part, slice(None))], table.targets)
                    gaps.update({values.name: values.null_count() for values in (*X, *y)})
                    if (complete := complete_rows([*X, *y])) is not None:
                        part.visible, part.n_rows = spool.add(complete), len(complete)
                table.check_kept(sum(part.n_rows for part in parts), n_rows, gaps)
        except BaseException:
            spool.close()
            raise
        self.table, self._parts, self.lengths = table, parts, [part.n_rows for part in parts]
        self._spool = spool

    def read(self, rows: dict[int, Selection], keep: Sequence[Column] | None) -> tuple[pl.DataFrame, Any]:
        """The features of some rows of some parts, beside their targets or else the columns in `keep`."""
        self._check_open()
        return _read_frames(self.table, [(self._parts[part], rows[part]) for part in rows], keep)

    def read_stored(self, number: int, rows: Selection, keep: Sequence[Column] | None) -> tuple[StoredPart, Any]:
        """Read rows of one part as `read` does, but leave the features and a single target as arrays."""
        self._check_open()
        table, part = self.table, self._parts[number]
        rows, numeric = part.stored_positions(rows), [column for column in table.features if column.is_numeric]
        matrix = part.numbers(rows, numeric)
        numbers = {column: values for column, values in zip(numeric, matrix, strict=True) if not column.stays_integer}
        X = StoredPart(
            {c.name: numbers[c] if c in numbers else part.stored(rows, c, True) for c in table.features}, matrix.T
        )
        if keep is None and not isinstance(table.options.target, tuple | None):
            return X, part.stored(rows, table.targets[0])
        return X, _read_beside(table, [(part, rows)], keep)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._parts = []
            if self._spool is not None:
                self._spool.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("The stream is closed. Call scan_table again.")


def _regroup(parts: Iterator[ParsedPart]) -> Iterator[ParsedPart]:
    """Join and cut the parser's parts, so that each has about `PART_BYTES`."""
    waiting, size = [], 0
    for rows in parts:
        waiting.append(rows)
        size += CELL_BYTES * height(rows) * len(rows)
        size += sum(int(values.str.len_bytes().sum()) for values in rows.values() if values.dtype == pl.String)
        if size >= PART_BYTES:
            joined = join(waiting)
            n_rows = height(joined)
            n_parts = min(size // PART_BYTES, n_rows)
            for start, stop in pairwise(n_rows * k // n_parts for k in range(n_parts + 1)):
                yield {column: values[start:stop] for column, values in joined.items()}
            waiting, size = [], 0
    if size:
        yield join(waiting)


class _CachedPart:
    """Some rows in a spool. The numeric features are one column-major matrix, with NaN for null.

    A part is written before the table's types are final, so they are applied as it is read.
    """

    def __init__(self, rows: ParsedPart, table: FileTable, spool: Spool) -> None:
        self.n_rows = height(rows)
        self.visible: np.ndarray | None = None  # the rows that drop_missing leaves
        self.with_nulls = {c for c in table.features if rows[c].has_nulls() or not c.is_numeric}
        self._numeric = [column for column in table.features if column.is_numeric]
        matrix = np.empty((self.n_rows, len(self._numeric)), table.options.dtype, order="F")
        exact_up_to = 2 ** (np.finfo(matrix.dtype).nmant + 1)
        others = dict(rows)
        for column, slot in zip(self._numeric, matrix.T, strict=True):
            values, floats = rows[column], column.finish(rows[column], as_feature=True)
            np.concatenate([chunk.to_numpy() for chunk in floats.get_chunks()], out=slot)
            # Integers that a float would round are also kept whole.
            if values.dtype.is_float() or not (np.abs(slot) >= exact_up_to).any():
                del others[column]
        self._matrix = spool.add(matrix)
        self._readers = {
            column: (_store_arrow if isinstance(column, DroppedColumn) else _store)(values, spool)
            for column, values in others.items()
        }

    def stored_positions(self, rows: Selection) -> Selection:
        return rows if self.visible is None else self.visible[rows]

    def numbers(self, rows: Selection, numeric: list[Column]) -> np.ndarray:
        """An array with a row for each of the table's numeric features."""
        stored = self._matrix.T
        stored = stored[:, rows] if isinstance(rows, slice) else stored.take(rows, axis=1)
        if len(numeric) == len(self._numeric):
            return stored
        # The others had no value until a later part.
        known = set(self._numeric)
        numbers = np.full((len(numeric), stored.shape[1]), np.nan, stored.dtype)
        numbers[[column in known for column in numeric]] = stored
        return numbers

    def stored(self, rows: Selection, column: Column, as_feature: bool = False) -> Any:
        """Read a column without a copy if it is stored in its final type, and otherwise convert it."""
        values = self._values(rows, column)
        if isinstance(values, StoredText):
            levels = column.finish(values.levels, as_feature)
            if levels.dtype == pl.String:
                return values
            if levels.dtype == pl.Boolean and not levels.has_nulls():
                return levels.to_numpy()[values.codes]
        if isinstance(values, np.ndarray) and (values.dtype.kind == "f") == (column.kind == "float"):
            return values
        return self.finished(rows, column, as_feature)

    def finished(self, rows: Selection, column: Column, as_feature: bool = False) -> pl.Series:
        values = self._values(rows, column)
        if isinstance(values, StoredText):
            return column.finish(values.levels, as_feature)[values.codes]
        return column.finish(pl.Series(values, nan_to_null=True), as_feature)

    def _values(self, rows: Selection, column: Column) -> np.ndarray | StoredText | pl.Series:
        if column in self._readers:
            return self._readers[column](rows)
        return self._matrix[rows, self._numeric.index(column)]


Selections = list[tuple[_CachedPart, Selection]]


def _read_frames(table: FileTable, selections: Selections, keep: Sequence[Column] | None) -> tuple[pl.DataFrame, Any]:
    selections = [(part, part.stored_positions(rows)) for part, rows in selections]
    numeric = [column for column in table.features if column.is_numeric]
    arrays = [part.numbers(rows, numeric) for part, rows in selections]
    numbers = dict(zip(numeric, arrays[0] if len(arrays) == 1 else np.hstack(arrays), strict=True))
    with_nulls = set().union(*(part.with_nulls for part, _ in selections))
    X = {
        c: pl.Series(numbers[c], nan_to_null=c in with_nulls)
        if c in numbers and not c.stays_integer
        else pl.concat(part.finished(rows, c, True) for part, rows in selections)
        for c in table.features
    }
    return frame(X), _read_beside(table, selections, keep)


def _read_beside(table: FileTable, selections: Selections, keep: Sequence[Column] | None) -> Any:
    columns = table.targets if keep is None else keep
    rest = {column: pl.concat(part.finished(rows, column) for part, rows in selections) for column in columns}
    return table.target(rest) if keep is None else frame(rest)


def _store(values: pl.Series, spool: Spool) -> Reader:
    """Store numbers as an array, and text as codes into its sorted values, which are mostly a model's codes too."""
    if values.dtype.is_integer() and values.has_nulls():
        return _store_arrow(values, spool)
    if values.dtype.is_numeric():
        return spool.add(values.to_numpy()).__getitem__
    distinct = values.unique().sort(nulls_last=True)
    numbers = values.cast(pl.Enum(distinct.drop_nulls())).to_physical().cast(pl.UInt32).fill_null(distinct.count())
    codes = spool.add(numbers.to_numpy().astype(np.min_scalar_type(len(distinct))))
    levels = _store_arrow(distinct, spool)
    return lambda rows: StoredText(levels(slice(None)), codes[rows])


def _store_arrow(values: pl.Series, spool: Spool) -> Reader:
    """Store a column of any type in Arrow's format, which is read back as a whole."""
    buffer = io.BytesIO()
    values.to_frame("values").write_ipc_stream(buffer)
    data = spool.add(np.frombuffer(buffer.getbuffer(), np.uint8))
    return lambda rows: pl.read_ipc_stream(data.tobytes()).to_series()[rows]
