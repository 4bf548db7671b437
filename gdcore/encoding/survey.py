"""Learning the columns of a data set: names, levels and fill values."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gdcore._native import scans
from gdcore.encoding.columns import NOT_NUMBERS, Columns
from gdcore.encoding.frames import as_table, names_of
from gdcore.encoding.levels import Level, Tally, check_level_count, objection
from gdcore.encoding.messages import listed, warn
from gdcore.encoding.parts import Part
from gdcore.encoding.refusal import refusal
from gdcore.encoding.series import Frame
from gdcore.sources.source import Source

NOT_CATEGORIES = (
    "Drop it (read_table takes drop=), or convert it to numbers. "
    "If its values really are categories, list it in categorical=."
)


class Findings(NamedTuple):
    """What one pass over some rows shows. Columns go by position."""

    columns: Columns
    chosen: set[int]  # by categorical=
    tallies: dict[int, Tally]
    declared: dict[int, set[Level]]
    faults: dict[int, str]  # of columns that are neither text nor numbers
    uneven: set[int]  # text in some parts only

    def merge(self, other: Findings) -> Findings:
        uneven = self.uneven | other.uneven | (self.tallies.keys() ^ other.tallies.keys())
        for position, more in other.tallies.items():
            if (tally := self.tallies.setdefault(position, more)) is not more:
                tally.add(more)
            check_level_count(self.columns.title(position), len(tally))
        for position, levels in other.declared.items():
            self.declared.setdefault(position, set()).update(levels)
        return self._replace(faults=other.faults | self.faults, uneven=uneven)


def _layout(part: Part) -> Columns:
    return Columns(part.X.shape[1], names_of(part.X))


def plain_columns(parts: Source[Part]) -> Columns:
    """The columns, all taken for numbers."""
    return parts.reduce(_layout, lambda first, _: first)


def learn_columns(
    parts: Source[Part], categorical: Any, fill: bool, known: Columns | None, online: bool = False
) -> Columns:
    """A model that goes on training keeps the columns that are `known`, since its weights belong to them.

    If it is `online`, more rows will come, so it also learns the levels that a column's type declares.
    """
    if known is not None:
        return _kept(parts, known, categorical, fill)
    found = parts.reduce(lambda part: _survey(part, categorical, online, set()), Findings.merge)
    columns, chosen, tallies, declared, faults, uneven = found
    if uneven:  # where a part has only blanks, the others decide
        text = {position for position in uneven if tallies[position].ordered()[0] != (None,)}
        if text:
            found = parts.reduce(lambda part: _survey(part, categorical, online, text), Findings.merge)
        tallies = {position: tally for position, tally in found.tallies.items() if position not in uneven - text}
        faults = found.faults
    if tallies:
        levels = {position: tallies[position].ordered()[0] for position in sorted(tallies)}
        for position in levels.keys() - chosen:
            if problem := objection(*tallies[position].ordered()):
                faults[position] = f"{columns.title(position)} {problem}. {NOT_CATEGORIES}"
        for position, more in declared.items():
            names = [*levels[position], *more]
            levels[position] = Tally.of(names, np.zeros(len(names)))[0].ordered()[0]
        columns = replace(columns, levels=levels)
    if faults:
        raise refusal(parts, columns, faults, chosen, fill)
    return replace(columns, fills=_means(parts, columns)) if fill else columns


def _survey(part: Part, categorical: Any, online: bool, text: set[int]) -> Findings:
    columns = _layout(part)
    found = Findings(columns, set(() if categorical is None else columns.positions(categorical)), {}, {}, {}, set())
    if found.chosen and sparse.issparse(part.X):
        raise ValueError("X is sparse, so it cannot have categorical columns. Pass a frame or an array.")
    if not (found.chosen or isinstance(part.X, Frame)):
        return found
    for position, series in enumerate(as_table(part.X, mixed=True).series):
        if position in found.chosen or position in text or series.is_text():
            found.tallies[position] = series.tally()
            check_level_count(columns.title(position), len(found.tallies[position]))
            if online and (declared := series.declared_levels()):
                found.declared[position] = set(declared)
        elif series.dtype is None:
            try:
                series.numbers(columns.title(position), part.start, NOT_NUMBERS)
            except ValueError as error:
                found.faults[position] = str(error)
    return found


def _kept(parts: Source[Part], known: Columns, categorical: Any, fill: bool) -> Columns:
    if categorical is not None and not known.levels.keys() >= set(known.positions(categorical)):
        raise ValueError("categorical lists a column that the model has learnt as numbers. Fit a fresh model.")
    if known.names and (new := sorted(set(plain_columns(parts).names or ()) - set(known.names))):
        warn(f"The model has no weight for the new column {listed(new)}, and leaves it out.")
    if fill == (known.fills is not None):
        return known
    matched = parts.map(lambda part: replace(part, X=known.match(part.X, "the model")))
    return replace(known, fills=_means(matched, known) if fill else None)


def _means(parts: Source[Part], columns: Columns) -> np.ndarray:
    """The weighted mean of the numbers that each column has."""

    def sums(part: Part) -> np.ndarray:
        if sparse.issparse(part.X):
            weights = np.ones(len(part)) if part.weights is None else part.weights
            gaps, known = part.X.copy(), part.X.copy()
            gaps.data = np.isnan(gaps.data)
            known.data[~np.isfinite(known.data)] = 0
            return np.array([weights @ known, weights.sum() - weights @ gaps])
        totals = np.ones((2, columns.count))
        for position, series in enumerate(as_table(part.X, mixed=True).series):
            if position not in columns.levels:
                values = series.floats(columns.title(position), part.start, NOT_NUMBERS)
                totals[:, position] = scans.find_gaps(values, part.weights)[4:]
        return totals

    totals, weights = parts.reduce(sums, operator.add)
    if not (weights > 0).all():
        raise ValueError(f"{columns.title(int(np.argmin(weights > 0)))} has no values, so it has no mean. Drop it.")
    return totals / weights
