"""The names of a table's columns, and which of them a user or another file means."""

from __future__ import annotations

import difflib
from numbers import Integral
from pathlib import Path

from gdcore.readers.options import Key
from gdcore.readers.spelling import folded, quoted

LISTED_NAMES = 12  # in a message


class Names:
    """Distinct names, of which the first `width` are those of the file at `path`."""

    def __init__(self, names: list[str], width: int, path: Path) -> None:
        self.names, self._width, self._path = names, width, path
        self._exact = {name: index for index, name in enumerate(names)}
        self._alike: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._alike.setdefault(folded(name), []).append(index)

    def find(self, name: str) -> int | None:
        """The column of this name, or else the only one that is nearly so called."""
        alike = self._alike.get(folded(name), [])
        return self._exact.get(name, alike[0] if len(alike) == 1 else None)

    def index(self, key: Key, option: str) -> int:
        """The column that a name or a position, given for an option, stands for."""
        if isinstance(key, str):
            if (index := self.find(key)) is not None:
                return index
            close = difflib.get_close_matches(key, self.names, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Its columns are {_listed(self.names)}."
            raise ValueError(f"{option} names {key!r}, which is not a column of {self._path}. {hint}")
        if isinstance(key, bool) or not isinstance(key, Integral):
            raise TypeError(f"{option} takes names or positions of columns, not {key!r}.")
        if not -self._width <= key < self._width:
            raise ValueError(f"{option} names position {key}, but {self._path} has {self._width} columns.")
        return int(key) % self._width

    def match(self, names: list[str], path: Path, optional: set[int]) -> list[int]:
        """The index of each column of a file, which must have all but the optional ones, and no more."""
        found = {name: self.find(name) for name in names}
        indices = [index for index in found.values() if index is not None]
        covered = optional.union(indices)
        faults = []
        if extra := [name for name, index in found.items() if index is None]:
            faults.append(f"has {_listed(extra)}")
        if absent := [name for index, name in enumerate(self.names) if index not in covered]:
            faults.append(f"lacks {_listed(absent)}")
        if len(set(indices)) < len(indices):
            faults.append("has one of them twice")
        if faults:
            raise ValueError(
                f"{path} does not have the columns of {self._path}: it {' and '.join(faults)}. Correct its "
                "header, or name such columns in drop."
            )
        return indices


def distinct(header: list[str]) -> list[str]:
    """Call a column with no name column_N, and the second one called x, x_2."""
    names: dict[str, None] = {}
    given, copies = set(header), dict.fromkeys(header, 1)
    for number, written in enumerate(header, 1):
        name = stem = written or f"column_{number}"
        while name in names or (name != written and name in given):
            copies[written] += 1
            name = f"{stem}_{copies[written]}"
        names[name] = None
    return list(names)


def _listed(names: list[str]) -> str:
    more = len(names) - LISTED_NAMES
    return ", ".join(map(quoted, names[:LISTED_NAMES])) + (f" and {more} more" if more > 0 else "")
