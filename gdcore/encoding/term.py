"""The kinds of term in a linear predictor, and how each encodes its own columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, filterfalse, repeat
from typing import Any

import numpy as np

from gdcore._native import scans
from gdcore.encoding.frames import Table, series_at
from gdcore.encoding.levels import Level, Spellings, Tally, by_plain_level, plain_levels, time_in
from gdcore.encoding.messages import listed, warn
from gdcore.encoding.numbering import contiguous, look_up, number, totals
from gdcore.encoding.series import Frame, Series

FEATURE = "feature"
OFFSETS = ("offset", "exposure")  # the roles of terms that enter the linear predictor without a coefficient
PAIR_BASE = 1 << 32  # above any level's number
NOT_NUMBERS = "Drop or convert the column. A model can also one-hot encode it, if it is listed in categorical=."


@dataclass(eq=False)
class Term:
    """One part of the linear predictor: a number, a category, an offset or an exposure."""

    name: str | int  # its column's position, if X had no names
    columns: tuple[int, ...]  # the positions of the input columns that it is computed from
    role: str = FEATURE  # or one of OFFSETS
    levels: tuple[Level, ...] = ()  # a category has a coefficient for each
    order: tuple[int, ...] = ()  # the numbers of the levels, if the column's type declares them in another order
    fill: np.floating[Any] | None = None  # what a missing number becomes

    @property
    def width(self) -> int:
        """The number of its coefficients."""
        return (len(self.levels) or 1) if self.role == FEATURE else 0

    @property
    def label(self) -> str:
        """Its name in results, where an unnamed column is x0, x1 and so on."""
        return self.name if isinstance(self.name, str) else f"x{self.name}"

    @property
    def title(self) -> str:
        """Its name at the start of a message."""
        return f"Column {self.name!r}" if self.role == FEATURE else f"The {self.role} (column {self.name!r})"

    @property
    def is_one_hot(self) -> bool:
        """Whether each row takes just one of its coefficients, as it is."""
        return bool(self.levels)

    @cached_property
    def level_order(self) -> np.ndarray:
        """The numbers of a category's levels, as declared or else sorted: `partial_fit` learns them as they come."""
        return np.array(self.order) if self.order else Tally.of(self.levels, np.zeros(self.width))[1].argsort()

    def encoded_names(self) -> list[str]:
        """A name for each of its coefficients."""
        label = self.label
        return [f"{label}={'<missing>' if level is None else level}" for level in self.levels] or [label] * self.width

    def encode(self, frame: Frame, start: int) -> np.ndarray:
        """A feature's value in each row, which for a category is the number of the row's level."""
        series = frame.series[self.columns[0]]
        if self.levels:
            codes, unseen = self.codes(series)
            if unseen:
                warn(
                    f"{self.title} has levels that were not seen in training: {listed(unseen)}. "
                    "They count as an average level."
                )
            return codes
        values = contiguous(series.numbers(self.title, start, NOT_NUMBERS))
        return values if self.fill is None else filled(values, self.fill)

    def offsets(self, table: Table, start: int) -> np.ndarray:
        """What an offset or an exposure adds to each row's linear predictor."""
        numbers = series_at(table, self.columns[0]).numbers(self.title, start, "Convert it.")
        values = np.require(numbers, np.float64, ["C", "A"])
        floor, rule = (0.0, "finite and above 0") if self.role == "exposure" else (-np.inf, "finite")
        if not (values.min() > floor and values.max() < np.inf):
            row = int(np.argmin((values > floor) & (values < np.inf)))
            raise ValueError(
                f"{self.title} is {'missing (NaN)' if np.isnan(values[row]) else f'{values[row]:g}'} in row "
                f"{start + row:,}, but it must be {rule}. Correct or drop such rows."
            )
        return np.log(values) if self.role == "exposure" else values

    def with_levels(self, new: tuple[Level, ...]) -> Term:
        """The same category, with more levels after its own."""
        numbers = range(len(self.levels), len(self.levels) + len(new))
        other = replace(self, levels=self.levels + new, order=self.order and (*self.order, *numbers))
        other._level_numbers = self._level_numbers | dict(zip(new, numbers, strict=True))
        other._spellings = by_plain_level(new, self._spellings)
        return other

    def codes(self, series: Series) -> tuple[np.ndarray, list[Level]]:
        """The number of each row's level, or the count of levels for one that is unknown; and those unknown ones."""
        levels, (names, codes) = self.levels, self._levelled(series)
        unknown, dtype = len(levels), np.min_scalar_type(len(levels))
        if names is levels or names == levels[: len(names)]:
            return codes.astype(dtype, copy=False), []
        numbers = list(map(self._level_numbers.get, names, repeat(unknown)))
        table, unseen = np.array(numbers, dtype), []
        if unknown in numbers:
            unseen = [names[i] for i in np.flatnonzero((table == unknown) & (totals(codes, len(names)) > 0)).tolist()]
            if matches := self.matches(unseen):
                table = np.array(list(map(matches.get, names, numbers)), dtype)
                unseen = [name for name in unseen if name not in matches]
        return look_up(codes, table), list(dict.fromkeys(unseen))

    def matches(self, names: Collection[Level]) -> dict[Level, int]:
        """For those of these names, which are no levels, that spell a level in another way: that level's number.

        One file may be read as numbers and the next as text. So a name matches its plain form ("01" matches "1"), and
        a plain name matches the only level that has that form ("1" matches "01").
        """
        numbers, spellings, times = self._level_numbers, self._spellings, self._time_numbers
        found = {name: numbers[plain] for name, plain in plain_levels(names).items() if plain in numbers}
        found |= {name: numbers[spellings[name][0]] for name in spellings.keys() & names if len(spellings[name]) == 1}
        if times:
            found |= {name: times[time] for name in names if (time := time_in(name)) in times}
        return found

    def names_in(self, series: Series) -> dict[Level, None]:
        """The names of the levels that occur in a column, as the keys of a dict."""
        names, codes = self._levelled(series)
        return dict.fromkeys(compress(names, totals(codes, len(names)).tolist()))

    def new_levels(self, names: Collection[Level]) -> tuple[Level, ...]:
        """Those of a batch's names that stand for no level. As in a fit, spellings that occur together stay apart."""
        matches = self.matches(new := list(filterfalse(self._level_numbers.__contains__, names)))
        counts = Counter(matches.values())
        known = {name for name, number in matches.items() if counts[number] == 1 and self.levels[number] not in names}
        return tuple(filterfalse(known.__contains__, new))

    def _levelled(self, series: Series) -> tuple[tuple[Level, ...], np.ndarray]:
        is_times = isinstance(series.native, np.ndarray) and series.native.dtype.kind in "mM"
        if is_times and (self.levels[0] or "").lstrip("-").isdigit():  # older models took an array of dates for counts
            series = Series(series.native.astype(np.float64))
        return series.levelled()

    @cached_property
    def _level_numbers(self) -> dict[Level, int]:
        return dict(zip(self.levels, range(len(self.levels)), strict=True))

    @cached_property
    def _spellings(self) -> Spellings:
        return by_plain_level(self.levels, {})

    @cached_property
    def _time_numbers(self) -> dict[str | None, int]:
        """The numbers of the levels that are dates or durations, which text and older model files spell variously."""
        times = map(time_in, self.levels if time_in(self.levels[0]) is not None else ())
        return {time: number for number, time in enumerate(times) if time is not None}


@dataclass(eq=False, kw_only=True)
class Curve(Term):
    """A number whose effect is straight between `knots`. Its coefficients are a slope, and then those of its bends.

    Each bend is a column of `basis`, which holds its values at the knots. On the rows that the curve was learnt from,
    the bends have means of 0 and are uncorrelated with the number and with each other. The sum of the squares of their
    coefficients is the curve's roughness.
    """

    knots: np.ndarray
    basis: np.ndarray
    variances: np.ndarray  # of the number and of each bend, on those rows

    @property
    def width(self) -> int:
        return len(self.variances)

    def encoded_names(self) -> list[str]:
        return [self.label, *(f"{self.label}~{bend}" for bend in range(1, self.width))]

    def at(self, values: np.ndarray) -> np.ndarray:
        """For a few values of the number, what multiplies each coefficient."""
        pieces, fractions = pieces_of(values, self.knots)
        return np.column_stack([values, self.basis[pieces] + np.diff(self.basis, axis=0)[pieces] * fractions[:, None]])


def pieces_of(values: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The piece between knots that each value lies on, and the fraction of the way along it."""
    pieces, fractions = np.empty(len(values), np.uint8), np.empty(len(values))
    scans.find_pieces(as_doubles(values), knots, pieces, fractions)
    return pieces, fractions


def as_doubles(values: np.ndarray) -> np.ndarray:
    return contiguous(values.astype(np.float64, copy=False))


@dataclass(eq=False, kw_only=True)
class Interaction(Term):
    """The product of two columns: a coefficient for each pair of levels, a slope for each level, or one slope."""

    pairs: np.ndarray | None = None  # of two categories: the `pair_keys` of those that have a coefficient
    sides: tuple[Term, ...] = ()  # the two columns' own terms, which `Terms` fills in

    @property
    def width(self) -> int:
        return max(len(side.levels) or 1 for side in self.sides) if self.pairs is None else len(self.pairs)

    @property
    def title(self) -> str:
        return f"The interaction {self.name!r}"

    @property
    def is_one_hot(self) -> bool:
        return self.pairs is not None

    def side_levels(self) -> tuple[np.ndarray, np.ndarray]:
        """For each side, the number of each coefficient's level, which for a number is 0."""
        if self.pairs is not None:
            return np.divmod(self.pairs, PAIR_BASE)
        first, second = (np.arange(self.width) * bool(side.levels) for side in self.sides)
        return first, second

    def encoded_names(self) -> list[str]:
        first, second = (side.encoded_names() for side in self.sides)
        return [f"{first[a]}:{second[b]}" for a, b in zip(*self.side_levels(), strict=True)]

    def product(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, int, np.ndarray | None]:
        """From its sides' encoded values: its column of a coded matrix, the count of its levels, and their values."""
        if self.pairs is not None:
            keys, codes, _ = number(pair_keys(first, second))
            numbers = map(self._pair_numbers.get, keys.tolist(), repeat(self.width))
            return look_up(codes, np.fromiter(numbers, np.min_scalar_type(self.width))), self.width, None
        if self.sides[0].levels:
            return first, self.width, as_doubles(second)
        if self.sides[1].levels:
            return second, self.width, as_doubles(first)
        with np.errstate(invalid="ignore", over="ignore"):  # which the columns' moments report
            return np.multiply(first, second, dtype=np.float64), 0, None

    @cached_property
    def _pair_numbers(self) -> dict[int, int]:
        return {key: place for place, key in enumerate(np.asarray(self.pairs).tolist())}


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One integer for each row's two level numbers."""
    keys = np.multiply(first, PAIR_BASE, dtype=np.int64)
    return np.add(keys, second, out=keys)


def filled(values: np.ndarray, fills: Any) -> np.ndarray:
    """The values with `fills` in place of NaN. They are copied only if they hold one, which makes their minimum NaN."""
    if values.dtype.kind != "f" or not np.isnan(values.min()):
        return values
    return np.where(np.isnan(values), fills.astype(values.dtype), values)
