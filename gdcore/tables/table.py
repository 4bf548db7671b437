"""One table from one or more files, block by block."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from numbers import Integral
from pathlib import Path

import numpy as np
import polars as pl

from gdcore.tables import files
from gdcore.tables.blocks import Block, Types, decode, parse_block, parse_blocks
from gdcore.tables.columns import Column, DroppedColumn, Place, totals_row
from gdcore.tables.layout import find_layout
from gdcore.tables.numerals import find_decimal, matches, plain_numbers
from gdcore.tables.options import Key, Options, as_tuple
from gdcore.tables.prefetch import prefetched
from gdcore.tables.spelling import TOTAL, folded, quoted

# Columns by their index in the table. Names go on last, as Polars reads "*" or "^a$" as a pattern.
Rows = dict[int, pl.Series]
Progress = Callable[[int, int], None]

PARQUET_BLOCK_CELLS = 1 << 23  # 64 MB of floats: a row group is decoded again for each block that it spans
LISTED_NAMES = 12  # in a message


class Table:
    """The columns of some files, and their roles. It learns their types as `blocks` is read."""

    def __init__(self, paths: list[Path], options: Options, keep_dropped: bool) -> None:
        self.paths, self.options = paths, options
        self.float_type = pl.Float32() if np.dtype(options.dtype) == np.float32 else pl.Float64()
        self._keep_dropped = keep_dropped
        header = _header(paths[0], options)
        self.names: list[str] = []
        self._indices: dict[str, int] = {}
        self._alike: dict[str, list[int]] = {}
        for name in _unique_names(header):
            self._add_name(name)
        self._unnamed = {index for index, name in enumerate(header) if not name}
        self.targets = [self.index(key, "target") for key in as_tuple(options.target)]
        if options.target is not None and (not self.targets or len(set(self.targets)) < len(self.targets)):
            raise ValueError(
                f"target={options.target!r} must name each column once. For no target, pass None."
            )
        for key in options.drop:  # may be in a later file only
            if isinstance(key, str) and self._find(key) is None:
                later = (name for path in paths[1:] for name in _header(path, options))
                if any(folded(name) == folded(key) for name in later):
                    self._add_name(key)
        self.dropped = {
            i: DroppedColumn(self.names[i]) for i in (self.index(k, "drop") for k in options.drop)
        }
        for index in self.dropped.keys() & self.targets:
            raise ValueError(
                f"Column {self.names[index]!r} is both the target and in drop. Name another target."
            )
        self._as_text = {self.index(key, "text") for key in options.text}
        self.columns = {
            index: Column(name, options.null_values, index in self._as_text)
            for index, name in enumerate(self.names)
            if index not in self.dropped
        }
        self.features = [index for index in self.columns if index not in self.targets]

    def index(self, key: Key, option: str) -> int:
        """The column that a name or a position stands for."""
        if isinstance(key, str):
            if (index := self._find(key)) is not None:
                return index
            close = difflib.get_close_matches(key, self.names, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Its columns are {_listed(self.names)}."
            raise ValueError(f"{option} names {key!r}, which is not a column of {self.paths[0]}. {hint}")
        if isinstance(key, bool) or not isinstance(key, Integral):
            raise TypeError(f"{option} takes names or positions of columns, not {key!r}.")
        if not -len(self.names) <= key < len(self.names):
            raise ValueError(
                f"{option} names position {key}, but {self.paths[0]} has {len(self.names)} columns."
            )
        return int(key) % len(self.names)

    def blocks(self, progress: Progress | None = None) -> Iterator[Rows]:
        """Yield the rows of all the files. Types are final only when the last block has been taken."""
        self.fingerprints = [files.fingerprint(path) for path in self.paths]
        done, total = 0, sum(size for size, _ in self.fingerprints)
        n_rows = 0
        for path, before in zip(self.paths, self.fingerprints, strict=True):
            try:
                for rows, used in self._parquet(path) if files.is_parquet(path) else self._text(path):
                    n_rows += height(rows)
                    yield self._complete(rows)
                    if progress:
                        progress(min(done + used, total), total)
            except ValueError:
                check_unchanged(path, before)  # the likelier cause
                raise
            check_unchanged(path, before)
            done += before[0]
        if not n_rows:
            raise ValueError(
                f"{self.paths[0]} has a header but no rows of data. If that line is data, pass header=False."
            )
        for column in self.columns.values():
            column.check()
        if len(self.names) == 1 and self.targets and self.columns[0].kind == "text":
            raise ValueError(
                f"{self.paths[0]} reads as one column of text, {quoted(self.names[0])}, which leaves no "
                "features. Pass its separator, or target=None."
            )
        self.features = [i for i in self.features if self.columns[i].kind or i not in self._unnamed]
        if progress:
            progress(total, total)

    def join(self, blocks: Sequence[Rows]) -> Rows:
        """Put blocks end to end, in the types known so far."""
        joined = {}
        for index in blocks[0]:
            pieces = [rows[index] for rows in blocks]
            types = {piece.dtype for piece in pieces}
            dtype = types.pop() if index in self.dropped and len(types) == 1 else self.column(index).dtype
            pieces = [piece if piece.dtype == dtype else piece.cast(dtype, strict=False) for piece in pieces]
            joined[index] = pl.concat(pieces, rechunk=False)
        return joined

    def column(self, index: int) -> Column | DroppedColumn:
        return self.dropped.get(index) or self.columns[index]

    def finish(self, rows: Rows) -> Rows:
        """Give features and targets their final types."""
        features = {index: self.finish_feature(index, rows[index]) for index in self.features}
        return features | {index: self.columns[index].finish(rows[index]) for index in self.targets}

    def finish_feature(self, index: int, values: pl.Series) -> pl.Series:
        values = self.columns[index].finish(values)
        return values.cast(pl.Float64).cast(self.float_type) if values.dtype.is_numeric() else values

    def frame(self, rows: Rows, indices: Sequence[int]) -> pl.DataFrame:
        """These columns under their names."""
        return pl.DataFrame([rows[index].alias(self.names[index]) for index in indices])

    def target(self, rows: Rows) -> pl.Series | pl.DataFrame | None:
        """A series for one target, a frame for a list, or None."""
        if self.options.target is None:
            return None
        y = self.frame(rows, self.targets)
        return y if isinstance(self.options.target, tuple) else y.to_series()

    def nothing_left(self) -> ValueError:
        """The error for when drop_missing has dropped every row."""
        empty = [self.names[i] for i in self.features + self.targets if self.columns[i].kind is None]
        remedy = (
            f"Pass drop={empty!r}: they have no values." if empty else "Drop the emptiest columns instead."
        )
        return ValueError(
            f"Every row of {self.paths[0]} has a missing value, so drop_missing leaves none. {remedy}"
        )

    def _find(self, name: str) -> int | None:
        """The column of this name, or else the only one that is nearly so called."""
        if name in self._indices:
            return self._indices[name]
        alike = self._alike.get(folded(name), [])
        return alike[0] if len(alike) == 1 else None

    def _add_name(self, name: str) -> None:
        self._indices[name] = len(self.names)
        self._alike.setdefault(folded(name), []).append(len(self.names))
        self.names.append(name)

    def _match(self, header: list[str], path: Path) -> list[int]:
        """The table's index for each column of a file."""
        names = _unique_names(header)
        found = [self._find(name) for name in names]
        indices = [index for index in found if index is not None]
        extra = [name for name, index in zip(names, found, strict=True) if index is None]
        absent = [self.names[index] for index in sorted(self.columns.keys() - indices)]
        if extra or absent or len(set(indices)) < len(indices):
            differences = [f"has {_listed(extra)}"] * bool(extra) + [f"lacks {_listed(absent)}"] * bool(
                absent
            )
            raise ValueError(
                f"{path} does not have the columns of {self.paths[0]}: it "
                f"{' and '.join(differences) or 'has one of them twice'}. Correct its header, or name such "
                "columns in drop."
            )
        return indices

    def _complete(self, rows: Rows) -> Rows:
        if self._keep_dropped:
            for index in self.dropped.keys() - rows.keys():
                rows[index] = pl.repeat(None, height(rows), dtype=pl.String, eager=True)
        if self.options.drop_missing:  # most of the work, done before the rows are stored
            return without_missing(
                rows, [i for i in self.columns if self.columns[i].kind or i not in self._unnamed]
            )
        return rows

    def _text(self, path: Path) -> Iterator[tuple[Rows, int]]:
        with ExitStack() as stack:
            source = stack.enter_context(closing(files.text_blocks(path, self.options.encoding)))
            head, head_used = next(source, (b"", 0))
            layout = find_layout(decode(head, str(path), 1), self.options, str(path))
            indices = dict(zip(layout.names, self._match(list(layout.names.values()), path), strict=True))
            # The columns that Polars can parse without help. They affect speed only, so may lag a block.
            types: Types = {}
            body = head.split(b"\n", layout.first_line - 1)[-1]
            first = parse_block(body, layout.first_line, layout, types, str(path))
            # Reading, parsing and typing overlap, which keeps the cores as busy as one call of Polars does.
            texts = stack.enter_context(closing(prefetched(source)))
            later = parse_blocks(texts, first.next_line, layout, types, str(path))
            decimal, last = self.options.decimal, None
            for block, used in chain([(first, head_used)], stack.enter_context(closing(prefetched(later)))):
                if not len(block.lines):
                    continue
                if decimal is None:
                    decimal = find_decimal(block, self._maybe_numeric(block, indices), layout.separator)
                yield self._take_block(block, indices, types, decimal), used
                last = block
            if last:
                self._check_no_total(last, indices)

    def _maybe_numeric(self, block: Block, indices: dict[int, int]) -> list[int]:
        return [
            position
            for position, index in indices.items()
            if index in self.columns
            and self.columns[index].kind != "text"
            and block.columns[position].dtype == pl.String
        ]

    def _take_block(self, block: Block, indices: dict[int, int], types: Types, decimal: str | None) -> Rows:
        rows = {}
        for position, index in indices.items():
            cells = block.columns[position]
            if index in self.dropped:
                if self._keep_dropped:
                    rows[index] = self.dropped[index].take(cells, declared=False)
                continue
            column = self.columns[index]
            numbers = None if cells.dtype == pl.String else cells
            if numbers is None and column.kind != "text":
                numbers = plain_numbers(cells, decimal, known_floats=column.kind == "float")
            if numbers is None:
                rows[index] = column.take_cells(cells, block.place, decimal)
                types.pop(position, None)
            else:
                rows[index] = column.take_numbers(numbers, block.place, decimal)
                if column.is_numeric:
                    types[position] = numbers.dtype
        return rows

    def _check_no_total(self, block: Block, indices: dict[int, int]) -> None:
        """Refuse a row of totals at the end of a file, which would pass for one huge observation."""
        for position, index in indices.items():
            cells = block.columns[position]
            if cells.dtype != pl.String or not matches(cells.tail(1).str.strip_chars(), TOTAL).item():
                continue
            if (cells == cells[-1]).sum() == 1 and index not in self._as_text:
                raise totals_row(block.place(-1), cells[-1], self.names[index])

    def _parquet(self, path: Path) -> Iterator[tuple[Rows, int]]:
        indices = self._match(_header(path, self.options), path)
        scan, size = pl.scan_parquet(path, glob=False), path.stat().st_size
        step = max(1, PARQUET_BLOCK_CELLS // len(indices))
        try:
            n_rows = scan.select(pl.len()).collect().item()
            for start in range(0, n_rows, step):
                frame = scan.slice(start, step).collect()
                rows = {
                    index: self._take_declared(index, values.alias(""), lambda row: str(path))
                    for index, values in zip(indices, frame, strict=True)
                    if index in self.columns or self._keep_dropped
                }
                yield rows, size * (start + frame.height) // n_rows
        except pl.exceptions.PolarsError as error:
            raise _damaged(path, error) from error

    def _take_declared(self, index: int, values: pl.Series, place: Place) -> pl.Series:
        if index in self.dropped:
            return self.dropped[index].take(values, declared=True)
        column, dtype = self.columns[index], values.dtype
        if dtype.is_numeric():
            integers = values.cast(pl.Int64, strict=False) if dtype.is_integer() else None
            if integers is not None and integers.null_count() == values.null_count():
                return column.take_numbers(integers, place, ".")
            return column.take_numbers(values if column.as_text else values.cast(pl.Float64), place, ".")
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            raise ValueError(
                f"{place(0)}: column {column.name!r} has the type {dtype}, which is neither numbers nor "
                f"text. Pass drop=[{column.name!r}]."
            )
        return column.take_text(values, place)


def height(rows: Rows) -> int:
    return len(next(iter(rows.values()), ()))


def without_missing(rows: Rows, indices: Sequence[int]) -> Rows:
    """The rows that have a value in each of these columns."""
    present = [rows[index].is_not_null().to_numpy() for index in indices if rows[index].has_nulls()]
    if not present:
        return rows
    complete = pl.Series(np.logical_and.reduce(present))
    return {index: values.filter(complete) for index, values in rows.items()}


def check_unchanged(path: Path, fingerprint: tuple[int, int]) -> None:
    """Refuse a file that was written to. One that is gone has left its rows as they were."""
    if path.exists() and files.fingerprint(path) != fingerprint:
        raise ValueError(
            f"{path} has changed since reading began. Read or scan it again once it is complete."
        )


def _header(path: Path, options: Options) -> list[str]:
    if files.is_parquet(path):
        try:
            return pl.scan_parquet(path, glob=False).collect_schema().names()
        except pl.exceptions.PolarsError as error:
            raise _damaged(path, error) from error
    with closing(files.text_blocks(path, options.encoding)) as source:
        head, _ = next(source, (b"", 0))
    return list(find_layout(decode(head, str(path), 1), options, str(path)).names.values())


def _unique_names(header: list[str]) -> list[str]:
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


def _damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(f"{path} is a damaged Parquet file: {error}")
