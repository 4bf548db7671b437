"""One table from one or more files: its columns are matched by name, and its rows are parsed a part at a time."""

from __future__ import annotations

import difflib
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import accumulate
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from gdcore.readers.arguments import Files, Key, ReadOptions, as_tuple, check_unchanged, fingerprint, is_parquet
from gdcore.readers.columns import Column, DroppedColumn, FilePart, LateText, ParsedPart, find_codes
from gdcore.readers.parquet import ParquetFile
from gdcore.readers.spelling import loose_name, quoted
from gdcore.readers.text.cells import DecimalMarks
from gdcore.readers.text.delimited import DelimitedFile

OnProgress = Callable[[int, int], None]
Result = TypeVar("Result")

LISTED_NAMES = 12  # in a message


def parse(files: Files, options: ReadOptions, consume: Callable[[FileTable], Result]) -> Result:
    """Call `consume` on the files' table, and again on a new one whenever a column of numbers turns out to be text."""
    late: dict[str, bool] = {}
    while True:
        table = FileTable(files, options)
        for name, as_text in late.items():
            table.column(name, "text").become_text(as_text)
        try:
            return consume(table)
        except LateText as found:
            late.update([found.args])


class FileTable:
    """The table that some files hold: its features and targets, whose types it learns while `parts` is read."""

    def __init__(self, files: Files, options: ReadOptions) -> None:
        self.files, self.options = files, options
        self.paths = [path for path, _ in files]
        self._numbers = {path: number for number, path in enumerate(self.paths)}
        self.fingerprints = [fingerprint(path) for path in self.paths]
        self._float_type = pl.Float32() if np.dtype(options.dtype) == np.float32 else pl.Float64()
        self._decimals = DecimalMarks()
        opened = map(self._open, self.paths)
        self._first = next((file for file in opened if file.header), None) or self._open(self.paths[0])
        names = distinct_names(self._first.header)
        # Row labels after the last column, and the keys of folders, have names but no positions.
        width = max((index + 1 for index in range(len(names)) if index not in self._first.labels), default=0)
        self._keys = list(dict.fromkeys(key for _, keys in files for key in keys if key not in names))
        names += self._keys
        self._names = Names(names + self._dropped_later(names), width, self.paths[0])
        as_text = {self._names.index(key, "text") for key in as_tuple(options.text)}
        wanted = as_text | {self._names.index(key, "target") for key in as_tuple(options.target)}
        self._dropped = {self._names.index(key, "drop") for key in as_tuple(options.drop)}
        self._dropped |= self._first.labels - wanted
        self._columns = [
            (DroppedColumn if index in self._dropped else Column)(
                name, options.null_values, index in as_text, self._float_type
            )
            for index, name in enumerate(self._names.names)
        ]
        self.targets = [self.column(key, "target") for key in as_tuple(options.target)]
        targets = set(self.targets)
        if options.target is not None and (not targets or len(targets) < len(self.targets)):
            raise ValueError(f"target={options.target!r} must name each column once. For no target, pass None.")
        for column in self.targets:
            if isinstance(column, DroppedColumn):
                raise ValueError(f"Column {column.name!r} is both the target and in drop. Name another target.")
        self.features = [c for c in self._columns if c not in targets and not isinstance(c, DroppedColumn)]

    def column(self, key: Key, option: str) -> Column:
        """The column that a name or a position, given for an option, stands for."""
        return self._columns[self._names.index(key, option)]

    def read(self) -> tuple[pl.DataFrame, Any]:
        """Read all the features and targets into memory."""
        targets = set(self.targets)
        rows = join([{c: part[c] for c in self.features + self.targets} for part in self.parts()])
        rows = {c: c.finish(values, as_feature=c not in targets) for c, values in rows.items()}
        if self.options.drop_missing and (complete := complete_rows(rows.values())) is not None:
            self.check_kept(len(complete), height(rows), {c.name: values.null_count() for c, values in rows.items()})
            rows = {column: values[complete] for column, values in rows.items()}
        return frame({column: rows[column] for column in self.features}), self.target(rows)

    def parts(self, progress: OnProgress | None = None) -> Iterator[ParsedPart]:
        """Yield the rows of all the files. Types are final only when the last part has been taken."""
        n_rows, waiting = 0, deque(self.paths)
        offsets = [0, *accumulate(size for size, _ in self.fingerprints)]
        total, keys = offsets[-1], self._key_values()
        while waiting:
            first = len(self.paths) - len(waiting)
            path = waiting.popleft()
            try:
                file = self._first if path == self._first.path else self._open(path)
                if not file.header:  # an empty file among the others
                    continue
                with closing(file.parts(self._match(file, path), waiting)) as parts:
                    for part in parts:
                        n_rows += height(part.rows)
                        yield self._completed(part, keys)
                        if progress:
                            end = offsets[len(self.paths) - len(waiting)]
                            progress(
                                end if part.bytes_read is None else min(offsets[first] + part.bytes_read, end), total
                            )
            except ValueError:
                self._check_unchanged(first, len(self.paths) - len(waiting))  # the likelier cause
                raise
            self._check_unchanged(first, len(self.paths) - len(waiting))
        self._check_complete(n_rows)
        if progress:
            progress(total, total)

    def target(self, rows: ParsedPart) -> pl.Series | pl.DataFrame | None:
        """Return `y`: a series for one target, a frame for a list of them, or None for no target."""
        if self.options.target is None:
            return None
        y = frame({column: rows[column] for column in self.targets})
        return y if isinstance(self.options.target, tuple) else y.to_series()

    def check_kept(self, kept: int, n_rows: int, gaps: Mapping[str, int]) -> None:
        """Raise if drop_missing keeps no row, and warn if it keeps under half. `gaps` counts each column's nulls."""
        if 2 * kept >= n_rows:
            return
        emptiest = max(gaps, key=gaps.__getitem__)
        cause = f"Column {emptiest!r} is missing in {gaps[emptiest]:,} of the {n_rows:,} rows."
        if empty := [column.name for column in self.features if gaps[column.name] == n_rows]:
            cause = f"Pass drop={empty!r}: they have no values."
        elif any(column.name == emptiest for column in self.features):
            cause += f' Pass drop={emptiest!r}, or leave out drop_missing and give the model missing="mean".'
        if not kept:
            raise ValueError(f"Every row of {self.paths[0]} has a missing value, so drop_missing leaves none. {cause}")
        warnings.warn(
            f"drop_missing keeps only {kept:,} row{'s' * (kept > 1)} of {self.paths[0]}. {cause}", stacklevel=5
        )

    def _open(self, path: Path) -> DelimitedFile | ParquetFile:
        return ParquetFile(path) if is_parquet(path) else DelimitedFile(path, self.options, self._decimals)

    def _check_unchanged(self, start: int, stop: int) -> None:
        for path, before in zip(self.paths[start:stop], self.fingerprints[start:stop], strict=True):
            check_unchanged(path, before)

    def _match(self, file: DelimitedFile | ParquetFile, path: Path) -> list[Column]:
        """Find the table's column for each of a file's. Row labels that the first file lacks are dropped."""
        names = distinct_names(file.header)
        spare = [names[index] for index in file.labels if self._names.find(names[index]) is None]
        optional = self._dropped.union(self._names.index(key, "source") for key in self._keys)
        indices = iter(self._names.match([name for name in names if name not in spare], path, optional))
        return [
            DroppedColumn(name, None, False, self._float_type) if name in spare else self._columns[next(indices)]
            for name in names
        ]

    def _key_values(self) -> dict[Column, pl.Series]:
        """Make a column for each key of folders such as shop=Oslo, with one value for each file."""
        values = {}
        for key in self._keys:
            column = self.column(key, "source")
            text = pl.Series([keys.get(key) for _, keys in self.files], dtype=pl.String)
            casts = (text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64) if not find_codes([text], True))
            typed = next((numbers for numbers in casts if numbers.count() == text.count()), text)
            values[column] = column.take_declared(typed, lambda row: str(self.paths[row]))
        return values

    def _completed(self, part: FilePart, keys: dict[Column, pl.Series]) -> ParsedPart:
        """Add the folders' keys to a part, and nulls for the columns that its file lacks."""
        rows = part.rows
        if keys:
            files = np.repeat([self._numbers[path] for path, _ in part.files], [n for _, n in part.files])
            rows = {column: values[files] for column, values in keys.items()} | rows
        return {
            column: rows[column] if column in rows else pl.repeat(None, height(rows), dtype=pl.String, eager=True)
            for column in self._columns
        }

    def _dropped_later(self, first: list[str]) -> list[str]:
        """The names in `drop` that only later files have."""
        wanted = {loose_name(key): key for key in as_tuple(self.options.drop) if isinstance(key, str)}
        return [
            wanted[key]
            for key in sorted(wanted.keys() - map(loose_name, first))
            if any(key in map(loose_name, self._open(path).header) for path in self.paths[1:])
        ]

    def _check_complete(self, n_rows: int) -> None:
        """Make the checks that need every row, and leave out columns with neither a name nor a value."""
        if not n_rows:
            raise ValueError(
                f"{self.paths[0]} has a header but no rows of data. If that line is data, pass header=False."
            )
        for column in self._columns:
            column.check()
        if len(self._columns) == 1 and self.targets and self.targets[0].kind == "text":
            raise ValueError(
                f"{self.paths[0]} reads as one column of text, {quoted(self.targets[0].name)}, which leaves "
                "no features. Pass its separator, another sheet of a workbook, or target=None."
            )
        unnamed = {self._columns[index] for index, name in enumerate(self._first.header) if not name}
        self.features = [column for column in self.features if column.kind or column not in unnamed]


def height(rows: ParsedPart) -> int:
    return len(next(iter(rows.values()), ()))


def join(parts: Sequence[ParsedPart]) -> ParsedPart:
    """Put parts end to end."""
    return {column: column.join([rows[column] for rows in parts]) for column in parts[0]}


def frame(rows: ParsedPart) -> pl.DataFrame:
    """Make a frame of a part, in which the columns have their names."""
    return pl.DataFrame([values.alias(column.name) for column, values in rows.items()])


def complete_rows(columns: Iterable[pl.Series]) -> np.ndarray | None:
    """The positions of the rows that have a value in every column, or None if all have."""
    present = [values.alias("").is_not_null().to_numpy() for values in columns if values.has_nulls()]
    return np.flatnonzero(np.logical_and.reduce(present)) if present else None


class Names:
    """Finds a table's columns by name or position. The first `width` names are those of the file at `path`."""

    def __init__(self, names: list[str], width: int, path: Path) -> None:
        self.names, self._width, self._path = names, width, path
        self._exact = {name: index for index, name in enumerate(names)}
        self._alike: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._alike.setdefault(loose_name(name), []).append(index)

    def find(self, name: str) -> int | None:
        """Find the column of this name or, failing that, the only one that differs just in case and spacing."""
        alike = self._alike.get(loose_name(name), [])
        return self._exact.get(name, alike[0] if len(alike) == 1 else None)

    def index(self, key: Key, option: str) -> int:
        """The column that a name or a position, given for an option, stands for."""
        if isinstance(key, str):
            if (index := self.find(key)) is not None:
                return index
            close = difflib.get_close_matches(key, self.names, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Its columns are {_listed(self.names)}."
            raise ValueError(f"{option} names {key!r}, which is not a column of {self._path}. {hint}")
        if isinstance(key, bool) or not isinstance(key, Integral):
            raise TypeError(f"{option} takes names or positions of columns, not {key!r}.")
        if not -self._width <= key < self._width:
            raise ValueError(f"{option} names position {key}, but {self._path} has {self._width} columns.")
        return int(key) % self._width

    def match(self, names: list[str], path: Path, optional: set[int]) -> list[int]:
        """The index of each column of a file, which must have all but the optional ones, and no more."""
        found = {name: self.find(name) for name in names}
        indices = [index for index in found.values() if index is not None]
        covered = optional.union(indices)
        faults = []
        if extra := [name for name, index in found.items() if index is None]:
            faults.append(f"has {_listed(extra)}")
        if absent := [name for index, name in enumerate(self.names) if index not in covered]:
            faults.append(f"lacks {_listed(absent)}")
        if len(set(indices)) < len(indices):
            faults.append("has one of them twice")
        if faults:
            raise ValueError(
                f"{path} does not have the columns of {self._path}: it {' and '.join(faults)}. Correct its "
                "header, or name such columns in drop."
            )
        return indices


def distinct_names(header: list[str]) -> list[str]:
    """Call a column with no name column_N, and the second one called x, x_2."""
    names: dict[str, None] = {}
    given, copies = set(header), dict.fromkeys(header, 1)
    for number, written in enumerate(header, 1):
        name = stem = written or f"column_{number}"
        while name in names or (name != written and name in given):
            copies[written] += 1
            name = f"{stem}_{copies[written]}"
        names[name] = None
    return list(names)


def _listed(names: list[str]) -> str:
    more = len(names) - LISTED_NAMES
    return ", ".join(map(quoted, names[:LISTED_NAMES])) + (f" and {more} more" if more > 0 else "")
