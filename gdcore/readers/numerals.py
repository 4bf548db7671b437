"""From cells of text to numbers."""

from __future__ import annotations

import polars as pl

from gdcore.readers.blocks import CellBlock
from gdcore.readers.spelling import AMOUNT, GROUPING, NUMBER, PADDING, quoted


def matches(cells: pl.Series, pattern: str) -> pl.Series:
    """Which cells are, as a whole, of this pattern."""
    return cells.str.contains(f"^(?:{pattern})$").fill_null(False)


def plain_numbers(cells: pl.Series, decimal: str | None, known_floats: bool) -> pl.Series | None:
    """The column as integers or floats, if Polars can read every cell as it stands."""
    for dtype in [pl.Int64] * (not known_floats) + [pl.Float64] * (decimal == "."):
        numbers = cells.cast(dtype, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
    return None


def to_numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    """The column as integers or floats, with null for every cell that is not a number."""
    decimal = decimal or "."
    numbers = cells.cast(pl.Float64, strict=False)
    unread = numbers.is_null() & cells.is_not_null()
    if decimal == ",":
        unread |= cells.str.contains(".", literal=True).fill_null(False)
    rows = unread.arg_true()
    written = cells.gather(rows)
    thousands = "," if decimal == "." else "."
    plain = (
        written.set(~matches(written, NUMBER[decimal]), None)
        .str.replace_all(f"[{thousands}{GROUPING}]", "")
        .str.replace_many([",", "\u2212"], [".", "-"])
    )
    numbers = numbers.scatter(rows, plain.cast(pl.Float64)).fill_nan(None)
    if (numbers == numbers.floor()).all():
        integers = cells.cast(pl.Int64, strict=False).scatter(rows, plain.cast(pl.Int64, strict=False))
        if integers.null_count() == numbers.null_count():
            return integers
    return numbers


def find_decimal(block: CellBlock, positions: list[int], separator: str) -> str | None:
    """The decimal mark that these columns show, or None while no number has a point or a comma.

    1.5 and 1,234.5 show one mark, and 1,5 and 1.234,5 the other. 1.234 and 1,234 show neither.
    """
    unclear: tuple[int, str] | None = None
    assumed = None
    for position in positions:
        cells = block.columns[position].str.strip_chars(PADDING)
        if not cells.str.contains("[.,]").any():
            continue
        point, comma = matches(cells, NUMBER["."]), matches(cells, NUMBER[","])
        if 2 * matches(cells, AMOUNT).sum() < cells.str.contains("[0-9]").sum():
            continue  # dates, addresses or the like
        n_point, n_comma = (point & ~comma).sum(), (comma & ~point).sum()
        if n_point or n_comma:
            return "." if n_point >= n_comma else ","
        either = point & cells.str.contains("[.,]")
        if either.any():
            assumed, row = ".", either.arg_true()[0]
            # Between commas, the point is the decimal mark. Elsewhere that is safe to assume only of
            # a column printed to three decimals, and not beside the semicolons of a European export.
            fixed = separator != ";" and matches(cells.filter(point), r".*\.[0-9]{3}").all()
            if separator != "," and not fixed:
                unclear = unclear or (row, cells[row])
    if unclear:
        raise ValueError(
            f"{block.place(unclear[0])}: the mark in {quoted(unclear[1])} could start decimals or separate "
            "thousands, and no number near it shows which. Pass decimal='.' or decimal=','."
        )
    return assumed
