"""Learning the columns of a data set: names, levels and fill values."""

from __future__ import annotations

import operator
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gdcore._native import scans
from gdcore.encoding.classes import listed
from gdcore.encoding.columns import Columns
from gdcore.encoding.frames import column_of, names_of, text_positions
from gdcore.encoding.levels import Level, check_categorical, check_level_count, in_order, level_of
from gdcore.encoding.numbering import number
from gdcore.encoding.parts import Part
from gdcore.sources.source import Source

Counts = dict[int, Counter[Level]]


def _layout(part: Part) -> tuple[Columns, set[int]]:
    return Columns(part.X.shape[1], names_of(part.X)), set(text_positions(part.X))


def plain_columns(parts: Source[Part]) -> Columns:
    """The columns, all taken for numbers."""
    return parts.reduce(_layout, lambda first, _: first)[0]


def learn_columns(parts: Source[Part], categorical: Any, fill: bool, known: Columns | None) -> Columns:
    """A model that goes on training keeps the columns that are `known`, since its weights belong to them."""
    columns, text = parts.reduce(_layout, lambda a, b: (a[0], a[1] | b[1]))
    if known is not None:
        return _kept(parts, known, columns, categorical, fill)
    chosen = set() if categorical is None else set(columns.positions(categorical))
    if text or chosen:
        counts = _count_levels(parts, columns, sorted(text | chosen))
        for position in sorted(text - chosen):
            check_categorical(columns.title(position), counts[position])
        columns = replace(columns, levels={position: in_order(found) for position, found in counts.items()})
    return replace(columns, fills=_means(parts, columns)) if fill else columns


def _kept(parts: Source[Part], known: Columns, given: Columns, categorical: Any, fill: bool) -> Columns:
    if categorical is not None and not known.levels.keys() >= set(known.positions(categorical)):
        raise ValueError("categorical lists a column that the model has learnt as numbers. Fit a fresh model.")
    if known.names and given.names and (new := sorted(set(given.names) - set(known.names))):
        warnings.warn(f"The model has no weight for the new column {listed(new)}, and leaves it out.", stacklevel=2)
    if fill == (known.fills is not None):
        return known
    matched = parts.map(lambda part: replace(part, X=known.match(part.X, "the model")))
    return replace(known, fills=_means(matched, known) if fill else None)


def _count_levels(parts: Source[Part], columns: Columns, positions: list[int]) -> Counts:
    def count(part: Part) -> Counts:
        if sparse.issparse(part.X):
            raise ValueError("X is sparse, so it cannot have categorical columns. Pass a frame or an array.")
        counts: Counts = {}
        for position in positions:
            numbered = number(column_of(part.X, position))
            check_level_count(columns.title(position), len(numbered.values))
            counts[position] = Counter()
            for value, rows in zip(numbered.values, numbered.totals(None).tolist(), strict=True):
                counts[position][level_of(value)] += int(rows)
        return counts

    def merge(counts: Counts, more: Counts) -> Counts:
        for position, found in counts.items():
            found.update(more[position])
            check_level_count(columns.title(position), len(found))
        return counts

    return parts.reduce(count, merge)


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
        for position in range(columns.count):
            if position not in columns.levels:
                totals[:, position] = scans.find_gaps(columns.numbers(part.X, position, part.start), part.weights)[4:]
        return totals

    totals, weights = parts.reduce(sums, operator.add)
    if not (weights > 0).all():
        raise ValueError(f"{columns.title(int(np.argmin(weights > 0)))} has no values, so it has no mean. Drop it.")
    return totals / weights
