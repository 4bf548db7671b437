"""From cells of text to numbers."""

from __future__ import annotations

import polars as pl

from gdcore.readers.blocks import CellBlock
from gdcore.readers.spelling import AMOUNT, GROUPING, NUMBER, PADDING, UNIT, quoted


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


def find_codes(columns: list[pl.Series], by_zeros: bool) -> list[int]:
    """Which of some equally long columns have digits that numbers would lose: leading zeros, or more than 64 bits."""
    if not columns:
        return []
    cells = pl.concat(columns, rechunk=True)  # one search, as a table may have thousands
    rows = matches(cells, rf"\s*(?:[0-9]{{19,}}{'|0[0-9]{2,}' * by_zeros})\s*").arg_true()
    found = cells.gather(rows).str.strip_chars()
    rows = rows.filter(found.str.starts_with("0") | found.cast(pl.Int64, strict=False).is_null())
    indices = (rows // len(columns[0])).unique()
    return [index for index in indices if not columns[index].str.contains(r"^\s*-[0-9]|[0-9][.,][0-9]").any()]


def without_units(cells: pl.Series) -> pl.Series:
    """Amounts as bare numbers: -5 for ($5) or 5-, and 0 for the "$ -" of a spreadsheet's accounts."""
    if not cells.str.contains(rf"{UNIT}|\(|-$").any():
        return cells
    bare = cells.str.replace(rf"^{UNIT}\s*-$", "0").str.replace(
        rf"^([-+\u2212(]?){UNIT}\s*|\s*{UNIT}(\)?)$", "${1}${2}"
    )
    return bare.str.replace(r"^\((.*)\)$|^(.+)-$", "-${1}${2}")


def to_numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    """The column as integers or floats, with null for every cell that is not a number or an amount."""
    decimal = decimal or "."
    numbers = cells.cast(pl.Float64, strict=False)
    unread = numbers.is_null() & cells.is_not_null()
    if decimal == ",":
        unread |= cells.str.contains(".", literal=True).fill_null(False)
    rows = unread.arg_true()
    amounts = cells.gather(rows)
    written = without_units(amounts)
    thousands = "," if decimal == "." else "."
    plain = (
        written.set(~matches(written, NUMBER[decimal]), None)
        .str.replace_all(f"[{thousands}{GROUPING}]", "")
        .str.replace_many([",", "\u2212"], [".", "-"])
    )
    if (is_percent := amounts.str.contains("%", literal=True)).any():
        plain = (plain + "e-2").zip_with(is_percent, plain)  # rounded once, as the same number written out is
    numbers = numbers.scatter(rows, plain.cast(pl.Float64, strict=False)).fill_nan(None)
    if (numbers == numbers.floor()).all():
        integers = cells.cast(pl.Int64, strict=False).scatter(rows, plain.cast(pl.Int64, strict=False))
        if integers.null_count() == numbers.null_count():
            return integers
    return numbers


class DecimalMarks:
    """The decimal mark of a table's files. All those that have the same separator have the same mark.

    1.5 and 1,234.5 show one mark, and 1,5 and 1.234,5 the other. 1.234 and 1,234 show neither.
    """

    def __init__(self) -> None:
        self._marks: dict[str, str] = {}
        self._assumed: ValueError | None = None  # for when a later file belies an assumed point

    def find(self, block: CellBlock, positions: list[int], separator: str) -> str | None:
        """The mark, as known or as these columns show it, or None while no number has a point or a comma."""
        if separator not in self._marks and (mark := self._shown(block, positions, separator)):
            if mark == "," and self._assumed:
                raise self._assumed
            self._marks[separator] = mark
        return self._marks.get(separator)

    def _shown(self, block: CellBlock, positions: list[int], separator: str) -> str | None:
        unclear, is_safe = None, "," not in self._marks.values()
        for position in positions:
            written = block.columns[position].str.strip_chars(PADDING)
            if not written.str.contains("[.,]").any():
                continue
            if 2 * matches(written, AMOUNT).sum() < written.str.contains("[0-9]").sum():
                continue  # dates, addresses or the like
            cells = without_units(written)
            point, comma = matches(cells, NUMBER["."]), matches(cells, NUMBER[","])
            n_point, n_comma = (point & ~comma).sum(), (comma & ~point).sum()
            if n_point or n_comma:
                return "." if n_point >= n_comma else ","
            either = point & cells.str.contains("[.,]")
            if either.any():
                # Between commas, the point is the decimal mark. Elsewhere that is safe to assume only of
                # a column printed to three decimals, and not beside the semicolons or euros of a European export.
                fixed = separator != ";" and matches(cells.filter(point), r".*\.[0-9]{3}").all()
                in_euros = written.str.contains(r"€.*\.|\..*€").any()
                if is_safe or not unclear:
                    row = either.arg_true()[0]
                    unclear = ValueError(
                        f"{block.place(row)}: the mark in {quoted(written[row])} could start decimals or separate "
                        "thousands, and no number near it shows which. Pass decimal='.' or decimal=','."
                    )
                is_safe = is_safe and (separator == "," or fixed) and not in_euros
        if unclear and not is_safe:
            raise unclear
        self._assumed = self._assumed or unclear
        return "." if unclear else None
