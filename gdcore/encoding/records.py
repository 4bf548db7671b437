"""Records: a dict from column names to values, or a list of such dicts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import itemgetter, length_hint
from typing import Any

import numpy as np

from gdcore.encoding.levels import Level
from gdcore.encoding.numbering import Numbered, objects
from gdcore.encoding.series import Frame, Objects

ONLY_ROW = np.zeros(1, np.uint8)  # its level's number


def as_records(X: Any) -> Records | None:
    """None, if it is no record or list of them."""
    if isinstance(X, list | tuple):
        return Records(X) if X and isinstance(X[0], Mapping) else None
    return Records([X]) if isinstance(X, Mapping) and not hasattr(X, "shape") else None  # SciPy's DOK is a dict


class Records(Frame):
    """The keys of the first record and the fullest are the columns. A column is read only if it is used."""

    is_ordered = False

    def __init__(self, records: Sequence[Mapping[Any, Any]]) -> None:
        if not records[0]:
            raise ValueError("X is an empty record. Give it a value for each column.")
        fullest = max(records, key=length_hint)  # or a fit would pass over a key that the first record lacks
        keys = list({**records[0], **fullest} if len(records) > 1 and isinstance(fullest, Mapping) else records[0])
        super().__init__([Field(records, key) for key in keys], keys, len(records))

    def call_without(self, labels: list[Any]) -> str:
        return f"[{{k: v for k, v in record.items() if k not in {labels}}} for record in X]"


class Field(Objects):
    """The values of one key. A lone record's plain number or text skips all that is meant for many."""

    def __init__(self, records: Sequence[Mapping[Any, Any]], key: Any) -> None:
        self.native, self.dtype, self._key = records, None, key

    def numbers(self, title: str, start: int, advice: str) -> np.ndarray:
        if len(self.native) == 1 and type(value := self.native[0][self._key]) in (float, int):
            return np.array([value], np.float64)
        return super().numbers(title, start, "A record has one number for it, or None if that is missing.")

    def levelled(self) -> tuple[tuple[Level, ...], np.ndarray]:
        if len(self.native) == 1 and type(value := self.native[0][self._key]) is str:
            return (value,), ONLY_ROW
        return super().levelled()

    def _read(self) -> tuple[np.ndarray, None]:
        try:
            return objects(list(map(itemgetter(self._key), self.native))), None
        except (LookupError, TypeError):
            row = next(i for i, r in enumerate(self.native) if not (isinstance(r, Mapping) and self._key in r))
            raise ValueError(
                f"Record {row:,} of X lacks the key {self._key!r}. Give it one, with None for a missing value."
            ) from None

    def _number(self) -> Numbered:
        try:
            return super()._number()
        except TypeError as error:
            raise TypeError(
                f"A record has one value for {self._key!r} ({error}). For several rows, pass a list of records."
            ) from None
