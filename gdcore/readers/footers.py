"""The end of a table in a file: notes below it, which are left out, and a row of totals, which is refused."""

from __future__ import annotations

import re

import numpy as np
import polars as pl

from gdcore.readers.blocks import CellBlock
from gdcore.readers.columns import Column, TypedRows, totals_row
from gdcore.readers.layout import Layout
from gdcore.readers.numerals import matches
from gdcore.readers.records import Record, records
from gdcore.readers.spelling import NOTE, PADDING, TOTAL, is_missing, is_value

FOOTER_BYTES = 1 << 16  # the most notes that are looked through, line by line
PROSE_WORDS = 4  # a line of so many may mention a year, and still be a note
ROUNDING = 1e-3  # a printed total may differ by this share from the sum of the printed cells
LEAST_TERMS = 3  # of a sum that is unlikely to be chance
LEAST_TERMS_ALONE = 5  # ... when neither a second sum nor an empty cell bears it out


def split_notes(data: bytes, layout: Layout) -> tuple[bytes, bytes]:
    """Cut whole lines in two: up to the last that could be a row, and the empty lines and notes after it."""
    end = len(data)
    while end > max(0, len(data) - FOOTER_BYTES):
        start = data.rfind(b"\n", 0, end - 1) + 1
        line = data[start:end].decode(errors="replace")
        record = next(records(line, layout.separator), None)
        if record and (line.count('"') % 2 or not _could_be_note(record, layout)):
            break
        end = start
    return data[:end], data[end:]


def without_footer(notes: bytes, layout: Layout) -> bytes:
    """The notes that end a file, down to where a footer plainly starts. Those above it must pass as rows."""
    lines = notes.splitlines(keepends=True)
    for number, line in enumerate(lines):
        record = next(records(line.decode(errors="replace"), layout.separator), None)
        if record is None or (re.match(NOTE, record.cells[0]) and record.extent < layout.extent):
            return b"".join(lines[:number])
    return notes


def _could_be_note(record: Record, layout: Layout) -> bool:
    cells = [cell.strip(PADDING) for cell in record.cells]
    if re.match(NOTE, cells[0]):
        return True
    values = [cell for cell in cells if is_value(cell)]
    if len(cells) < layout.extent or record.extent > layout.width:
        is_prose = len(record.text.split()) >= PROSE_WORDS and not is_value(cells[0])
        return not values or (is_prose and all(re.fullmatch(r"(19|20)\d\d\.?", value) for value in values))
    if values or " " not in record.text.strip():
        return False
    # It has the shape of a row, by chance or because a spreadsheet padded it.
    return record.extent == 1 < layout.extent or (layout.has_numbers and not any(map(is_missing, cells)))


def column_sums(rows: TypedRows) -> dict[Column, float]:
    return {column: float(values.sum()) for column, values in rows.items() if values.dtype.is_numeric()}


def check_no_totals(
    block: CellBlock, at: dict[int, Column], rows: TypedRows, ends: np.ndarray, above: dict[Column, float]
) -> None:
    """Refuse a row of totals at the end of a file, which would pass for one huge observation.

    `ends` has the last row of each file in the block, and `above` the sums of a file's earlier blocks.
    """
    starts = np.append(0, ends[:-1] + 1)
    for position, column in at.items():
        cells = block.columns[position]
        if column.kind == "text" and not column.as_text and cells.dtype == pl.String:
            for file in matches(cells[ends].str.strip_chars(PADDING), TOTAL).arg_true():
                end = int(ends[file])
                if (cells[int(starts[file]) : end + 1] == cells[end]).sum() == 1:
                    raise totals_row(block.place(end), cells[end], column.name)
    _check_no_sums(block, rows, starts, ends, above)


def _check_no_sums(
    block: CellBlock, rows: TypedRows, starts: np.ndarray, ends: np.ndarray, above: dict[Column, float]
) -> None:
    """Refuse a last row in which at least half of the numbers are the sums of their columns."""
    if len(ends) == 1:  # the usual case, settled without a copy
        pairs = ((total + above.get(column, 0), rows[column][-1] or 0) for column, total in column_sums(rows).items())
        if not any(abs(total - 2 * last) < ROUNDING * abs(last) for total, last in pairs):
            return
    n_numbers, n_sums, n_terms = np.zeros((3, len(ends)), int)
    for column, values in rows.items():
        if not values.dtype.is_numeric():
            continue
        numbers = values.to_numpy().astype(float)
        n_numbers += np.isfinite(numbers[ends])
        numbers[~np.isfinite(numbers)] = 0
        last = numbers[ends]
        numbers[ends] = 0
        with np.errstate(over="ignore", invalid="ignore"):
            error = np.abs(np.add.reduceat(numbers, starts) + above.get(column, 0) - last)
        if not (error < ROUNDING * np.abs(last)).any():
            continue
        size, largest = np.abs(last), np.maximum.reduceat(np.abs(numbers), starts)
        terms = np.add.reduceat(numbers != 0, starts, dtype=int) + LEAST_TERMS_ALONE * bool(above.get(column))
        # Terms of both signs come near any small number by chance, so that has to be their exact sum.
        is_sum = (error < np.where(size / 2 > largest, ROUNDING, 1e-9) * size) & (size > largest)
        n_sums += is_sum & (terms >= LEAST_TERMS)
        n_terms = np.maximum(n_terms, is_sum * terms)
    for file in np.flatnonzero((n_sums > 0) & (2 * n_sums >= n_numbers)):
        end = int(ends[file])
        if n_sums[file] > 1 or n_terms[file] >= LEAST_TERMS_ALONE or any(v[end] is None for v in rows.values()):
            raise ValueError(
                f"{block.place(end)}: the last row is the sum of the rows above it, so it looks like a row of "
                "totals. Delete the line, or move it up if it is data."
            )
