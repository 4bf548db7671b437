"""The arguments that `read_table` and `scan_table` share, checked once."""

from __future__ import annotations

import codecs
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

Key = str | int
Keys = Key | Iterable[Key]


@dataclass
class ReadOptions:
    """How to read a table: see `read_table`. None means that the reader works it out."""

    target: Keys | None = -1
    drop: Keys = ()
    drop_missing: bool = False
    dtype: Any = np.float64
    text: Keys = ()
    header: bool | None = None
    skip_lines: int | None = None
    separator: str | None = None
    decimal: str | None = None
    null_values: Any = None
    encoding: str | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        self.drop, self.text = as_tuple(self.drop), as_tuple(self.text)
        if isinstance(self.target, Iterable) and not isinstance(self.target, str):
            self.target = tuple(self.target)
        if self.null_values is not None:
            self.null_values = tuple(str(mark).strip() for mark in as_tuple(self.null_values))
        if np.dtype(self.dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {np.dtype(self.dtype)}.")
        if not isinstance(self.header, bool | None):
            raise ValueError(
                f"header must be True, False or None, not {self.header!r}. "
                "To pass over lines above the table, use skip_lines."
            )
        if self.skip_lines is not None and not (isinstance(self.skip_lines, Integral) and self.skip_lines >= 0):
            raise ValueError(f"skip_lines must be a number of lines, not {self.skip_lines!r}.")
        if (mark := self.separator) is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise ValueError(f"separator must be one ASCII character (' ' for runs of spaces), not {mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"encoding={self.encoding!r} is not an encoding that Python knows.") from None


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Take one item, several, or None for none."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else (value,)
