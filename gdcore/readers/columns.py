"""The type of a column, learnt block by block.

A column starts with no kind. Its first values make it numbers or text, and after that it can only
go from integers to floats. So no block is ever parsed twice, and a word among numbers is an error
wherever it comes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

import polars as pl

from gdcore.readers.numerals import matches, to_numbers
from gdcore.readers.spelling import AMOUNT, MISSING_MARKS, MISSING_NUMBER, PADDING, TOTAL, folded, quoted

Place = Callable[[int], str]  # a row of a block -> its file and line

BOOLEANS = {"true": True, "false": False}


def totals_row(place: str, cell: str, name: str) -> ValueError:
    return ValueError(
        f"{place}: {quoted(cell)} looks like the start of a row of totals. "
        f"Delete the line, or pass text=[{name!r}] if it is data."
    )


class Column:
    """A feature or a target. `as_text` takes it for text whatever it holds."""

    def __init__(self, name: str, null_values: tuple[str, ...] | None, as_text: bool) -> None:
        self.name = name
        self.as_text = as_text
        self.kind: Literal["integer", "float", "text"] | None = "text" if as_text else None
        self._null_values = null_values
        self._all_boolean = not as_text
        self._n_numbers = self._n_words = 0
        self._first_word: tuple[str, str] | None = None
        self._words_vary = False

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("integer", "float")

    @property
    def dtype(self) -> pl.DataType:
        """The type in which blocks are held. Booleans stay text while a third word could still come."""
        return pl.Int64() if self.kind == "integer" else pl.Float64() if self.kind == "float" else pl.String()

    def take_numbers(self, numbers: pl.Series, place: Place, decimal: str | None) -> pl.Series:
        """Add a block of integers or floats."""
        if numbers.dtype.is_float() and math.isnan(numbers.sum()):
            numbers = numbers.fill_nan(None)
        if self._null_values:  # -999 also stands for -999.0
            marks = pl.Series(self._null_values)
            codes = to_numbers(marks, decimal).cast(pl.Float64).fill_null(marks.cast(pl.Float64, strict=False))
            numbers = numbers.set(numbers.cast(pl.Float64).is_in(codes.drop_nulls().to_list()), None)
        if numbers.null_count() == len(numbers):
            return numbers
        if self.kind == "text":
            if not self.as_text:
                raise self._mixed(place(0), "numbers", "text")
            return numbers.cast(pl.String)
        self.kind = "float" if numbers.dtype.is_float() or self.kind == "float" else "integer"
        return numbers

    def take_declared(self, values: pl.Series, place: Place) -> pl.Series:
        """Add a block to which its file has given a type."""
        dtype = values.dtype
        if dtype.is_numeric():
            integers = values.cast(pl.Int64, strict=False) if dtype.is_integer() else None
            if integers is not None and integers.null_count() == values.null_count():
                return self.take_numbers(integers, place, ".")
            return self.take_numbers(values if self.as_text else values.cast(pl.Float64), place, ".")
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            raise ValueError(
                f"{place(0)}: column {self.name!r} has the type {dtype}, which is neither numbers nor "
                f"text. Pass drop=[{self.name!r}]."
            )
        if values.count():
            if self.is_numeric:
                raise self._mixed(place(0), "text", "numbers")
            self.kind = "text"
            self._all_boolean &= dtype == pl.Boolean
        text = values.cast(pl.String)
        return text.set(text.is_in(self._null_values), None) if self._null_values else text

    def take_cells(self, cells: pl.Series, place: Place, decimal: str | None) -> pl.Series:
        """Add a block of cells as a file of text has them."""
        cells = cells.str.strip_chars(PADDING)
        marks = MISSING_MARKS if self._null_values is None else ("", *self._null_values)
        cells = cells.set(cells.is_in(marks), None)
        if self.kind != "text":
            numbers = to_numbers(cells, decimal)
            rows = (numbers.is_null() & cells.is_not_null()).arg_true()
            words = rows.filter(~self._is_missing_number(cells.gather(rows)))
            if words.is_empty():
                # Marks alone do not show whether "-" is a missing number or a level.
                return self.take_numbers(numbers, place, decimal) if len(rows) < cells.count() else cells
            if self.is_numeric or 2 * len(words) <= numbers.count() + len(words):
                raise self._not_a_number(place(words[0]), cells[words[0]])
            self.kind = "text"
        if not self.as_text:
            self._count_words(cells, place, decimal)
        is_ascii = cells.str.len_bytes().sum() == cells.str.len_chars().sum()
        return cells if is_ascii else cells.str.normalize("NFC").str.replace_all("\u00a0", " ")

    def check(self) -> None:
        """After the last block: refuse numbers among which one word, such as "unknown", is the rule."""
        if self._first_word and self._n_numbers and not self._words_vary:
            raise self._not_a_number(*self._first_word)

    def join(self, blocks: Sequence[pl.Series]) -> pl.Series:
        """Put blocks end to end, in the type known so far."""
        return pl.concat([_cast(values, self.dtype) for values in blocks], rechunk=False)

    def finish(self, values: pl.Series, float_type: pl.DataType | None = None) -> pl.Series:
        """Give a block the column's final type, or `float_type` if it has numbers or no values at all."""
        if self.kind != "text":
            values = _cast(values, pl.Int64() if self.kind == "integer" else pl.Float64())
            return _cast(_cast(values, pl.Float64()), float_type) if float_type else values
        text = _cast(values, pl.String())
        if not self._all_boolean:
            return text
        return text.str.to_lowercase().replace_strict(BOOLEANS, default=None, return_dtype=pl.Boolean)

    def _is_missing_number(self, cells: pl.Series) -> pl.Series:
        return matches(cells, MISSING_NUMBER if self._null_values is None else "(?i:nan)")

    def _count_words(self, cells: pl.Series, place: Place, decimal: str | None) -> None:
        """Watch for a column of numbers that has passed for text."""
        levels, counts = cells.drop_nulls().alias("level").value_counts()
        is_amount = matches(levels, AMOUNT)
        is_word = ~is_amount & ~self._is_missing_number(levels)
        words = levels.filter(is_word)
        self._n_numbers += int(counts.filter(is_amount).sum())
        self._n_words += int(counts.filter(is_word).sum())
        self._all_boolean = (
            self._all_boolean and not is_amount.any() and words.str.to_lowercase().is_in(list(BOOLEANS)).all()
        )
        if self._first_word is None:
            unread = levels.filter(is_word | (is_amount & to_numbers(levels, decimal).is_null()))
            if unread.is_empty():
                return
            row = cells.is_in(unread.to_list()).arg_true()[0]
            self._first_word = (place(row), cells[row])
        self._words_vary = self._words_vary or (words != self._first_word[1]).any()
        if self._n_numbers >= self._n_words:
            raise self._not_a_number(*self._first_word)

    def _not_a_number(self, place: str, cell: str) -> ValueError:
        if matches(pl.Series([cell]), TOTAL).item():
            return totals_row(place, cell, self.name)
        if folded(cell) == folded(self.name):
            return ValueError(f"{place}: {quoted(cell)} looks like the header again. Delete the line.")
        marks = [*(self._null_values or ()), cell[:100]]
        remedy = f"If it marks a missing value, pass null_values={marks!r}."
        if matches(pl.Series([cell]), AMOUNT).item():
            remedy = "Write it with digits and a sign only, or pass decimal= if the decimal mark was mistaken."
        return ValueError(
            f"{place}: {quoted(cell)} is not a number, but column {self.name!r} holds numbers. {remedy} "
            f"If the line is not data, delete it. Or pass text=[{self.name!r}] or drop=[{self.name!r}]."
        )

    def _mixed(self, place: str, here: str, before: str) -> ValueError:
        return ValueError(
            f"{place}: column {self.name!r} holds {here}, but {before} in an earlier file. "
            f"Pass text=[{self.name!r}] or drop=[{self.name!r}]."
        )


class DroppedColumn(Column):
    """A column that is only carried along, such as an identifier. Nothing in it is refused or changed.

    It comes back as integers if that loses no digit and no leading zero, and else as the text it was.
    """

    def __init__(self, name: str, null_values: tuple[str, ...] | None, as_text: bool) -> None:
        super().__init__(name, null_values, as_text)
        self.kind = "text"
        self._types: set[pl.DataType] = set()

    def take_declared(self, values: pl.Series, place: Place) -> pl.Series:
        self._types.add(values.dtype)
        return values

    def take_cells(self, cells: pl.Series, place: Place, decimal: str | None) -> pl.Series:
        cells = cells.str.strip_chars(PADDING).replace("", None)
        if pl.String() not in self._types:
            is_integer = cells.cast(pl.Int64, strict=False).cast(pl.String).equals(cells)
            self._types.add(pl.Int64() if is_integer else pl.String())
        return cells

    def join(self, blocks: Sequence[pl.Series]) -> pl.Series:
        return pl.concat(blocks) if len({values.dtype for values in blocks}) == 1 else super().join(blocks)

    def finish(self, values: pl.Series, float_type: pl.DataType | None = None) -> pl.Series:
        return values.cast(next(iter(self._types)) if len(self._types) == 1 else pl.String)


# Some rows of a table. Names go on last, as Polars reads "*" or "^a$" as a pattern.
TypedRows = dict[Column, pl.Series]


def _cast(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    # Not strict, as a block of numbers that holds only marks for missing is still text.
    return values if values.dtype == dtype else values.cast(dtype, strict=False)
