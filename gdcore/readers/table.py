"""One table from one or more files, block by block."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gdcore.readers.columns import Column, DroppedColumn, TypedRows
from gdcore.readers.delimited import DelimitedFile
from gdcore.readers.files import check_unchanged, fingerprint, is_parquet
from gdcore.readers.names import Names, distinct
from gdcore.readers.options import Key, ReadOptions, as_tuple
from gdcore.readers.parquet import ParquetFile
from gdcore.readers.spelling import folded, quoted

OnProgress = Callable[[int, int], None]


class FileTable:
    """The columns of some files, and their roles. It learns their types as `blocks` is read."""

    def __init__(self, paths: list[Path], options: ReadOptions) -> None:
        self.paths, self.options = paths, options
        self.fingerprints = [fingerprint(path) for path in paths]
        self.float_type = pl.Float32() if np.dtype(options.dtype) == np.float32 else pl.Float64()
        self._first = self._open(paths[0])
        names = distinct(self._first.header)
        self._names = Names(names + self._dropped_later(names), len(names), paths[0])
        self._dropped = {self._names.index(key, "drop") for key in as_tuple(options.drop)}
        as_text = {self._names.index(key, "text") for key in as_tuple(options.text)}
        self._columns = [
            (DroppedColumn if index in self._dropped else Column)(name, options.null_values, index in as_text)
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
        """All the features and targets, in memory."""
        rows = join([{c: block[c] for c in self.features + self.targets} for block in self.blocks()])
        rows = {c: c.finish(rows[c], self.float_type) for c in self.features} | {
            c: c.finish(rows[c]) for c in self.targets
        }
        if self.options.drop_missing and (complete := complete_rows(rows.values())) is not None:
            if not len(complete):
                raise self.nothing_left()
            rows = {column: values[complete] for column, values in rows.items()}
        return frame({column: rows[column] for column in self.features}), self.target(rows)

    def blocks(self, progress: OnProgress | None = None) -> Iterator[TypedRows]:
        """Yield the rows of all the files. Types are final only when the last block has been taken."""
        n_rows, done, total = 0, 0, sum(size for size, _ in self.fingerprints)
        for number, (path, before) in enumerate(zip(self.paths, self.fingerprints, strict=True)):
            try:
                file = self._open(path) if number else self._first
                columns = [self._columns[i] for i in self._names.match(file.header, path, self._dropped)]
                absent = set(self._columns).difference(columns)
                with closing(file.blocks(columns)) as blocks:
                    for rows, used in blocks:
                        n_rows += height(rows)
                        yield rows | {c: pl.repeat(None, height(rows), dtype=pl.String, eager=True) for c in absent}
                        if progress:
                            progress(min(done + used, total), total)
            except ValueError:
                check_unchanged(path, before)  # the likelier cause
                raise
            check_unchanged(path, before)
            done += before[0]
        self._settle(n_rows)
        if progress:
            progress(total, total)

    def target(self, rows: TypedRows) -> pl.Series | pl.DataFrame | None:
        """A series for one target, a frame for a list, or None."""
        if self.options.target is None:
            return None
        y = frame({column: rows[column] for column in self.targets})
        return y if isinstance(self.options.target, tuple) else y.to_series()

    def nothing_left(self) -> ValueError:
        """The error for when drop_missing has dropped every row."""
        empty = [column.name for column in self.features + self.targets if column.kind is None]
        remedy = f"Pass drop={empty!r}: they have no values." if empty else "Drop the emptiest columns instead."
        return ValueError(f"Every row of {self.paths[0]} has a missing value, so drop_missing leaves none. {remedy}")

    def _open(self, path: Path) -> DelimitedFile | ParquetFile:
        return ParquetFile(path) if is_parquet(path) else DelimitedFile(path, self.options)

    def _dropped_later(self, first: list[str]) -> list[str]:
        """The names in `drop` that only later files have."""
        wanted = {folded(key): key for key in as_tuple(self.options.drop) if isinstance(key, str)}
        return [
            wanted[key]
            for key in sorted(wanted.keys() - map(folded, first))
            if any(key in map(folded, self._open(path).header) for path in self.paths[1:])
        ]

    def _settle(self, n_rows: int) -> None:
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
                "no features. Pass its separator, or target=None."
            )
        unnamed = {self._columns[index] for index, name in enumerate(self._first.header) if not name}
        self.features = [column for column in self.features if column.kind or column not in unnamed]


def height(rows: TypedRows) -> int:
    return len(next(iter(rows.values()), ()))


def join(blocks: Sequence[TypedRows]) -> TypedRows:
    """Put blocks end to end."""
    return {column: column.join([rows[column] for rows in blocks]) for column in blocks[0]}


def frame(rows: TypedRows) -> pl.DataFrame:
    """The columns under their names."""
    return pl.DataFrame([values.alias(column.name) for column, values in rows.items()])


def complete_rows(columns: Iterable[pl.Series]) -> np.ndarray | None:
    """The positions of the rows that have a value in every column, or None if all have."""
    present = [values.alias("").is_not_null().to_numpy() for values in columns if values.has_nulls()]
    return np.flatnonzero(np.logical_and.reduce(present)) if present else None
