"""The levels of a categorical column, and the columns that only look like one."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gdcore.encoding.numbering import is_missing

Level = str | None  # None is the level of a missing value

MOST_LEVELS = 2_000_000
FEW_LEVELS = 10  # so few are never refused, however short the table
IDENTIFIER_SHARE = 0.8  # of the rows, that bring a new value
PROSE_SHARE, PROSE_WORDS = 0.3, 5
_DATE = re.compile(
    r"(\d{4}([-/.]) ?\d\d?\2 ?\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?"
    r"|(\d\d?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ](\d\d?,? )?\d\d(\d\d)?)\b",
    re.IGNORECASE,
)


def level_of(value: Any) -> Level:
    """Levels are text, so that 7, 7.0 and "7" are one level however a later table was read."""
    if isinstance(value, str):
        return str(value)
    if is_missing(value):
        return None
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def _as_number(level: str) -> float:
    try:
        number = float(level)
    except ValueError:
        return math.inf
    return number if math.isfinite(number) else math.inf


def in_order(counts: Mapping[Level, float]) -> tuple[Level, ...]:
    """Numbers by size, then words, then the missing value."""
    words = sorted((level for level in counts if level is not None), key=lambda word: (_as_number(word), word))
    return (*words, None) if None in counts else tuple(words)


def check_level_count(title: str, count: int) -> None:
    if count > MOST_LEVELS:
        raise ValueError(f"{title} has more than {MOST_LEVELS:,} levels, which is the limit. Drop or convert it.")


def check_categorical(title: str, counts: Mapping[Level, float]) -> None:
    """Refuse a text column that no one would mean to one-hot encode."""
    words = [level for level in counts if level is not None]
    rows = sum(counts[word] for word in words)
    some = words[:1000]
    strays = [word for word in some if _as_number(word) == math.inf]
    if some and sum(bool(_DATE.match(word)) for word in some) > 0.9 * len(some):
        problem = f"holds dates, such as {some[0]!r}"
    elif len(words) <= FEW_LEVELS:
        return
    elif len(words) > IDENTIFIER_SHARE * rows and len(strays) > 0.1 * len(some):
        problem = f"looks like identifiers or free text: {len(words):,} different values in {rows:,.0f} rows"
    elif len(words) > PROSE_SHARE * rows and np.mean([len(word.split()) for word in some]) >= PROSE_WORDS:
        problem = f"looks like free text: {len(words):,} different values in {rows:,.0f} rows"
    elif 0 < len(strays) <= min(0.1 * len(some), 3):
        problem = f"holds numbers as text, and among them {strays[0]!r}"
    elif not strays and (len(words) > IDENTIFIER_SHARE * rows or any("." in word for word in some)):
        problem = f"holds numbers or identifiers as text, such as {some[0]!r}"
    else:
        return
    raise ValueError(
        f"{title} {problem}. Drop it (read_table takes drop=), or convert it to numbers. "
        "If its values really are categories, list it in categorical=."
    )
