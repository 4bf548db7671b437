"""How the weight of the rows lies along a column. A row's weight here is its sample weight times its exposure."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from gdcore.encoding.curves import exposures
from gdcore.encoding.frames import series_at
from gdcore.encoding.numbering import totals
from gdcore.encoding.parts import Part
from gdcore.encoding.term import NOT_NUMBERS
from gdcore.encoding.terms import Terms
from gdcore.sources.source import Source

MOST_VALUES = 120  # a column with no more distinct values, such as an age in years, keeps them all
GRID_POINTS = 51
MOST_SAVED = 200  # columns that are measured before the rows are dropped from a pickle


class Profile(NamedTuple):
    values: np.ndarray  # a category's level numbers; or rising numbers, and then NaN if some are missing
    weights: np.ndarray


class Profiles:
    """Measures an input column when it is first asked for. It refers to the user's rows, and copies none."""

    def __init__(self, terms: Terms, owner: str, parts: Source[Part] | None, origins: dict[int, float]) -> None:
        self._terms, self._owner, self._parts, self._origins = terms, owner, parts, origins
        self._measured: dict[int, Profile | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        columns = range(self._terms.count if self._terms.count <= MOST_SAVED else 0)
        measured = {column: self.of(column) for column in columns if column not in self._terms.offsets}
        return vars(self) | {"_parts": None, "_measured": self._measured | measured}

    def of(self, column: int) -> Profile | None:
        """Return a column's profile, or None if there are no rows."""
        if column not in self._measured:
            self._measured[column] = None if self._parts is None else self._measure(self._parts, column)
        return self._measured[column]

    def _measure(self, parts: Source[Part], column: int) -> Profile:
        terms, owner, term = self._terms, self._owner, self._terms[column]

        def read(part: Part) -> tuple[np.ndarray, np.ndarray]:  # Dask sends this to its workers: no self
            table = terms.match(part.X, owner)
            series, weights = series_at(table, column), exposures(terms, table, part.start)
            values = term.codes(series)[0] if term.levels else series.floats(term.title, part.start, NOT_NUMBERS)
            return values, weights if part.weights is None else weights * part.weights

        def of_levels(part: Part) -> np.ndarray:
            codes, weights = read(part)
            return totals(codes, len(term.levels) + 1, weights)[:-1]

        def distinct(part: Part) -> np.ndarray:
            values, weights = read(part)
            return _few(values[(weights > 0) & ~np.isnan(values)])

        def of_numbers(part: Part) -> np.ndarray:
            values, weights = read(part)
            nearest = np.where(np.isnan(values), len(grid), np.searchsorted((grid[1:] + grid[:-1]) / 2, values))
            return np.bincount(nearest, weights, len(grid) + 1)

        if term.levels:
            return Profile(np.arange(len(term.levels)), parts.reduce(of_levels, operator.add))
        grid = parts.reduce(distinct, lambda first, second: _few(np.append(first, second))).astype(np.float64)
        if len(grid) > MOST_VALUES:
            grid = np.linspace(grid[0], grid[-1], GRID_POINTS)
            if column in terms.curves:  # which is straight between its knots, so that interpolation is exact
                grid = np.union1d(grid, terms.curves[column].knots)
        if column in self._origins:
            grid = np.union1d(grid, self._origins[column])
        weights = parts.reduce(of_numbers, operator.add)
        return Profile(np.append(grid, np.nan), weights) if weights[-1] else Profile(grid, weights[:-1])


def _few(values: np.ndarray) -> np.ndarray:
    """Return the distinct values or, if they are too many, just enough to show that, with the least and greatest."""
    return np.delete(np.unique(values), slice(MOST_VALUES, -1))
