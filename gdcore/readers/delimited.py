"""One file of delimited text, block by block."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

import polars as pl

from gdcore.readers.blocks import CellBlock, Types, decode, parse_block
from gdcore.readers.columns import Column, TypedRows, totals_row
from gdcore.readers.files import text_blocks
from gdcore.readers.layout import find_layout
from gdcore.readers.numerals import find_decimal, matches, plain_numbers
from gdcore.readers.options import ReadOptions
from gdcore.readers.prefetch import prefetched
from gdcore.readers.spelling import PADDING, TOTAL


class DelimitedFile:
    """`header` has the names of its columns, with "" for one that has none."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self._options, self._decimal = path, options, options.decimal
        with closing(text_blocks(path, options)) as texts:
            self._layout = find_layout(decode(next(texts)[0], str(path), 1), options, str(path))
        self.header = list(self._layout.names.values())
        self._types: Types = {}  # of the columns that Polars can parse without help, for speed alone

    def blocks(self, columns: list[Column]) -> Generator[tuple[TypedRows, int], None, None]:
        """Yield the rows, typed by a column for each name, and how many bytes they have used."""
        at = dict(zip(self._layout.names, columns, strict=True))
        last = None
        with closing(self._parsed()) as parsed:
            for block, used in parsed:
                if len(block.lines):
                    yield self._typed(block, at), used
                    last = block
        if last:
            _check_no_total(last, at)

    def _parsed(self) -> Generator[tuple[CellBlock, int], None, None]:
        line = self._layout.first_line

        def parse(texts: Iterator[tuple[bytes, int]]) -> Iterator[tuple[CellBlock, int]]:
            nonlocal line
            for data, used in texts:
                block = parse_block(data, line, self._layout, dict(self._types), str(self._path))
                line = block.next_line
                yield block, used

        with closing(text_blocks(self._path, self._options)) as texts:
            head, used = next(texts)
            with closing(prefetched(texts)) as ahead:
                # The head is typed before more is parsed. From then on reading, parsing and typing
                # overlap, which keeps the cores as busy as one call of Polars does.
                yield from parse(iter([(head.split(b"\n", line - 1)[-1], used)]))
                yield from prefetched(parse(ahead))

    def _typed(self, block: CellBlock, at: dict[int, Column]) -> TypedRows:
        if self._decimal is None:
            unparsed = [p for p in at if at[p].kind != "text" and block.columns[p].dtype == pl.String]
            self._decimal = find_decimal(block, unparsed, self._layout.separator)
        rows = {}
        for position, column in at.items():
            cells = block.columns[position]
            numbers = None if cells.dtype == pl.String else cells
            if numbers is None and column.kind != "text":
                numbers = plain_numbers(cells, self._decimal, known_floats=column.kind == "float")
            if numbers is None:
                rows[column] = column.take_cells(cells, block.place, self._decimal)
                self._types.pop(position, None)
            else:
                rows[column] = column.take_numbers(numbers, block.place, self._decimal)
                if column.is_numeric:
                    self._types[position] = numbers.dtype
        return rows


def _check_no_total(block: CellBlock, at: dict[int, Column]) -> None:
    """Refuse a row of totals at the end of a file, which would pass for one huge observation."""
    for position, column in at.items():
        cells = block.columns[position]
        if column.kind != "text" or column.as_text or cells.dtype != pl.String:
            continue
        if matches(cells.tail(1).str.strip_chars(PADDING), TOTAL).item() and (cells == cells[-1]).sum() == 1:
            raise totals_row(block.place(-1), cells[-1], column.name)
