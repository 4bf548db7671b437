"""The levels of a categorical column: how values and dates are spelt as levels, their order, and their checks."""

from __future__ import annotations

import datetime
import math
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import Any, cast

import numpy as np

from gdcore._native import scans
from gdcore.encoding.messages import listed
from gdcore.encoding.numbering import is_missing, objects
from gdcore.readers.spelling import PADDING, QUANTITY

Level = str | None  # None is the level of a missing value
Spellings = dict[Level, tuple[Level, ...]]

# The levels of the words by which the libraries write a missing value or a boolean.
PLAIN_WORDS: dict[Level, Level] = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}
PLAIN_WORDS |= dict.fromkeys(("", "nan", "NaN", "<NA>"))
# A number that starts with + or 0, or has a point. Its groups leave out the + and the zeros that add nothing.
_PADDED = re.compile(r"(?=\+|-?0|-?\d+\.)(?:\+|(-))?0*([1-9]\d*|0)(?:\.0*|(\.\d*[1-9])0*)?")

MOST_LEVELS = 2_000_000
FEW_LEVELS = 10  # so few are never refused, however short the table
IDENTIFIER_SHARE = 0.8  # of the rows, that bring a new value
PROSE_SHARE, PROSE_WORDS = 0.3, 5
STRAY_SHARE = 0.1  # of the values or of the rows: so few words do not make categories of numbers
FEW_STRAYS = 3  # more than this may be codes, such as V57 among 250 and 401
SAMPLE = 200  # of the values, by which their form is judged
_AMOUNT = re.compile(rf"[\s{PADDING}]*(?:{QUANTITY})[\s{PADDING}]*")
_CODE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S+")
_DATE = re.compile(
    r"(\d{4}([-/.]) ?\d\d?\2 ?\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?"
    r"|(\d\d?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ](\d\d?,? )?\d\d(\d\d)?)\b",
    re.IGNORECASE,
)


def level_of(value: Any) -> Level:
    """A value's level. Levels are text, so that 7, 7.0 and "7" are one level however a later table was read."""
    if isinstance(value, str):
        return str(value)
    if is_missing(value):
        return None
    if isinstance(value, TIMES):
        return time_level(value)
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def plain_levels(names: Collection[Level]) -> dict[Level, Level]:
    """The level that each name would have if read as a number, a boolean or a missing value, where that differs."""
    numbers = filter(None, map(_PADDED.fullmatch, filter(None, names)))
    found: dict[Level, Level] = {n[0]: plain for n in numbers if (plain := "".join(n.groups(""))) != n[0]}
    return found | {word: PLAIN_WORDS[word] for word in PLAIN_WORDS.keys() & names}


def by_plain_level(levels: Collection[Level], known: Spellings) -> Spellings:
    """A copy of `known`, with those of these levels that are not plain listed under their plain levels."""
    spellings = dict(known)
    for level, plain in plain_levels(levels).items():
        spellings[plain] = (*spellings.get(plain, ()), level)
    return spellings


def level_names(values: np.ndarray) -> tuple[Level, ...]:
    if values.dtype.kind in "iu" and np.can_cast(values.dtype, np.int64):
        return tuple(scans.spell_integers(values.astype(np.int64)))
    if values.dtype.kind in "iubU":
        return tuple(map(str, values.tolist()))
    each = values.tolist() if values.dtype.kind == "O" else values
    return tuple([value if type(value) is str else level_of(value) for value in each])


def are_many_integers(values: np.ndarray) -> bool:
    """Whether these are identifiers that are quicker to order as numbers, which gives the order of their levels."""
    return len(values) > SAMPLE and values.dtype.kind in "iu" and values.min() > -(2**53)


def _as_number(level: str) -> float:
    """The number that a level spells, or inf if it is a word."""
    if level[:1].isalpha():  # spares most words the cost of an exception
        return math.inf
    try:
        number = float(level)
    except ValueError:
        return math.inf
    return number if math.isfinite(number) else math.inf


class Tally:
    """Levels in their order, with the rows of each. Numbers come by size, then words, then the missing value."""

    def __init__(self, levels: tuple[Level, ...], rows: np.ndarray) -> None:
        self._ordered = levels, rows
        self._merged: dict[Level, float] = {}

    @classmethod
    def of(cls, names: Sequence[Level], rows: np.ndarray) -> tuple[Tally, np.ndarray]:
        """The tally of `names`, which may repeat and come in any order, and the place of each in it."""
        words = ["" if name is None else name for name in names]
        sizes = np.fromiter(map(_as_number, words), np.float64, len(words))
        sizes[[name is None for name in names] if None in names else []] = np.nan  # which sorts last
        order = np.array(sorted(range(len(words)), key=words.__getitem__), np.intp)
        order = order[sizes[order].argsort(kind="stable")]
        ordered, new = objects(names)[order], np.ones(len(order), bool)
        new[1:] = ordered[1:] != ordered[:-1]
        places = np.empty_like(order)
        places[order] = new.cumsum() - 1
        return cls(tuple(ordered[new].tolist()), np.bincount(places, rows)), places

    def __len__(self) -> int:
        return len(self._merged or self._ordered[0])

    def add(self, other: Tally) -> None:
        """Add another tally's rows. Sorting is put off, so that this takes time for the other's levels alone."""
        merged = self._merged = self._merged or dict(self._items())
        for level, rows in other._items():
            merged[level] = merged.get(level, 0) + rows

    def _items(self) -> Iterable[tuple[Level, float]]:
        return self._merged.items() or zip(self._ordered[0], self._ordered[1].tolist(), strict=True)

    def ordered(self) -> tuple[tuple[Level, ...], np.ndarray]:
        if self._merged:
            self._ordered = Tally.of(list(self._merged), np.array(list(self._merged.values())))[0]._ordered
            self._merged = {}
        return self._ordered


def check_level_count(title: str, count: int) -> None:
    if count > MOST_LEVELS:
        raise ValueError(f"{title} has more than {MOST_LEVELS:,} levels, which is the limit. Drop or convert it.")


def level_problem(levels: tuple[Level, ...], counts: np.ndarray) -> str | None:
    """Why no one would mean to one-hot encode a text column with these ordered levels and counts of rows."""
    words = cast("tuple[str, ...]", levels[:-1] if levels[-1] is None else levels)
    some = _sample(words)
    if some and sum(bool(_DATE.match(word)) for word in some) > 0.9 * len(some):
        return f"holds dates, such as {some[0]!r}"
    if len(words) <= FEW_LEVELS:
        return None
    rows, numbers = counts[: len(words)].sum(), bisect_left(words, math.inf, key=_as_number)  # which come first
    others = strays = words[numbers:]
    stray_rows = counts[numbers : len(words)]
    if any(map(_AMOUNT.fullmatch, _sample(others))):
        is_stray = [not _AMOUNT.fullmatch(word) for word in others]
        strays, stray_rows = tuple(compress(others, is_stray)), stray_rows[is_stray]
    variety = f"{len(words):,} different values in {rows:,.0f} rows"
    if len(words) > IDENTIFIER_SHARE * rows and len(strays) > STRAY_SHARE * len(words):
        return f"looks like identifiers or free text: {variety}"
    if len(words) > PROSE_SHARE * rows and np.mean([len(word.split()) for word in some]) >= PROSE_WORDS:
        return f"looks like free text: {variety}"
    if strays:
        few = len(strays) <= STRAY_SHARE * len(words) or (
            len(words) - len(strays) > FEW_LEVELS and stray_rows.sum() <= STRAY_SHARE * rows
        )
        if few and (len(strays) <= FEW_STRAYS or np.mean([bool(_CODE.fullmatch(w)) for w in _sample(strays)]) <= 0.5):
            return f"holds numbers as text, and among them {listed(strays, 3)}"
    elif others:
        return f"holds amounts as text, such as {others[0]!r}"
    elif len(words) > IDENTIFIER_SHARE * rows or "." in "".join(words):
        return f"holds numbers or identifiers as text, such as {some[0]!r}"
    return None


def _sample(words: tuple[str, ...]) -> tuple[str, ...]:
    return words[:: len(words) // SAMPLE + 1]


TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)

_INSTANT = re.compile(r"(\d{4}-\d\d(?:-\d\d(?:[T ]\d\d(?::\d\d){0,2}(?:\.\d{1,9})?)?)?)(?:([-+]\d\d):(\d\d))?")
# As Python and pandas write a duration: "2 days, 3:00:00" and "2 days 03:00:00".
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):(\d\d):(\d\d)(?:\.(\d{1,9}))?")
_SECOND = 10**9
_NANOSECONDS = {
    "weeks": 7 * 86_400 * _SECOND,
    "days": 86_400 * _SECOND,
    "hours": 3600 * _SECOND,
    "minutes": 60 * _SECOND,
    "seconds": _SECOND,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}
_COUNT = re.compile(rf"(-?\d+) ({'|'.join(_NANOSECONDS)})")  # as NumPy writes one


def time_level(value: Any) -> str:
    """A date or a duration in the coarsest unit that holds it exactly. A time in a zone is given in UTC."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return time_in(str(value)) or str(value)


def time_in(text: str | None) -> str | None:
    """The level of the date or duration that a text spells, if it spells one."""
    if text is None:
        return None
    if found := _INSTANT.fullmatch(text):
        local, hours, minutes = found.groups()
        try:
            instant = np.datetime64(local)
        except ValueError:  # such as the season 2023-24
            return None
        if hours:
            instant -= np.timedelta64(int(hours) * 60 + int(hours[0] + minutes), "m")
        return time_level(instant)
    if found := _COUNT.fullmatch(text):
        return _duration(int(found[1]) * _NANOSECONDS[found[2]])
    if found := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups()[:4])
        whole = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        return _duration(whole * _SECOND + int((found[5] or "").ljust(9, "0")))
    return None


def _duration(nanoseconds: int) -> str:
    unit = next(unit for unit, size in _NANOSECONDS.items() if unit != "weeks" and nanoseconds % size == 0)
    return f"{nanoseconds // _NANOSECONDS[unit]} {unit}"
