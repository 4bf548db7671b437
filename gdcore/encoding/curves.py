"""Learning a curve's knots, and a basis in which its roughness is a plain sum of squares."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from gdcore._native import scans
from gdcore.encoding.numbering import totals
from gdcore.encoding.parts import Part, input_columns
from gdcore.encoding.term import Curve, pieces_of
from gdcore.encoding.terms import NOT_SPARSE, Terms
from gdcore.sources.source import Source

MOST_PIECES, FEWEST_PIECES = 32, 4
ALL_PIECES = 1024  # of all the curves: choosing their smoothness takes the cube of this
FEWEST_VALUES, ROWS_PER_CURVE = 10, 5  # that smooth=True asks for
SAMPLE_ROWS = 1 << 15  # which place the knots
TAIL_SHARE = 0.5  # of the knots, that crowd towards the ends
FAR_LEVELS, TAIL_VALUES = (1 / 200, 1 / 1000), 4  # a long tail gets these quantiles too, if so many values lie beyond
MOST_LENGTH_RATIO = 100  # of neighbouring pieces, in the roughness: or a wide gap would flatten the rows beside it
LEAST_STIFFNESS = 1e-3  # of a bend, over the median's: or bends out to far values would dwarf those among the rows
LEAST_SHARE = 1e-14  # of the weight, that a knot is taken to have
RESOLUTION = 1e-12  # of a value: one that is closer to it differs only by rounding


def is_automatic(smooth: Any) -> bool:
    return isinstance(smooth, bool | np.bool_) and bool(smooth)


def chosen_columns(terms: Terms, smooth: Any) -> list[int]:
    """The positions of the columns that a model's `smooth` lists or, if that is True, of all that hold numbers."""
    if is_automatic(smooth):
        return [i for i in range(terms.count) if i not in terms.categories and i not in terms.offsets]
    chosen = [] if smooth is None or isinstance(smooth, bool | np.bool_) else terms.positions(smooth, "smooth")
    if wrong := [terms[index].name for index in chosen if index in terms.categories]:
        raise ValueError(
            f"smooth lists {wrong[0]!r}, which is categorical. A curve needs numbers: convert the column, or "
            "leave it out of smooth=."
        )
    return sorted(set(chosen))


def exposures(terms: Terms, table: Any, start: int) -> np.ndarray:
    """Return the exposure of each row of a matched table, which is 1 if the model has none."""
    logs = [term.offsets(table, start) for term in terms.offsets.values() if term.role == "exposure"]
    return np.exp(logs[0]) if logs else np.ones(table.shape[0])


def with_curves(terms: Terms, parts: Source[Part], smooth: Any, rows: int) -> Terms:
    """The terms of a new model, with curves in place of the slopes that `smooth` chooses."""
    if not (chosen := chosen_columns(terms, smooth)):
        return terms
    distinct = _distinct_values(terms, parts, chosen, rows)
    if is_automatic(smooth):
        distinct = {index: found for index, found in distinct.items() if len(found[0]) >= FEWEST_VALUES}
        if rows < ROWS_PER_CURVE * len(distinct):
            return terms
    for index, (values, _) in distinct.items():
        if len(values) < 3:
            fault = "has only two values" if len(values) == 2 else "is constant"
            raise ValueError(f"{terms[index].title} {fault}, so it can have no curve. Leave it out of smooth=.")
    if not distinct:
        return terms
    if (count := min(ALL_PIECES // len(distinct), MOST_PIECES)) < FEWEST_PIECES:
        raise ValueError(
            f"smooth asks for {len(distinct):,} curves, and the limit is {ALL_PIECES // FEWEST_PIECES}. "
            "List the columns that need one."
        )
    knots = {index: _knots(*found, count) for index, found in distinct.items()}

    def products(part: Part) -> list[np.ndarray]:
        frame = input_columns(part, terms)
        grams = []
        for index, own in knots.items():
            pieces, fractions = pieces_of(terms[index].encode(frame, part.start), own)
            frame.series[index].pieces = own, pieces, fractions
            grams.append(_products(pieces, fractions, part.weights, len(own) - 1))
        return grams

    curves = {}
    for (index, own), gram in zip(
        knots.items(), parts.reduce(products, lambda a, b: list(map(np.add, a, b))), strict=True
    ):
        basis, variances = _basis(own, gram / gram.sum())
        curves[index] = Curve(terms[index].name, (index,), knots=own, basis=basis, variances=variances)
    return terms.with_terms(curves)


def _distinct_values(
    terms: Terms, parts: Source[Part], chosen: list[int], rows: int
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each column, its extremes and the distinct values of some rows, in order; and the weight of each.

    The rows are drawn by position, so they are the same however the table is cut into parts.
    """
    drawn = np.sort(np.random.default_rng(0).choice(rows, min(rows, SAMPLE_ROWS), replace=False))

    def draw(part: Part) -> list[np.ndarray]:
        if sparse.issparse(part.X):
            raise ValueError(NOT_SPARSE)
        frame, (first, last) = input_columns(part, terms), drawn.searchsorted([part.start, part.start + len(part)])
        own, samples = drawn[first:last] - part.start, []
        weights = exposures(terms, frame, part.start)[own] * (1 if part.weights is None else part.weights[own])
        weights = np.append(weights, [1e-300, 1e-300])
        counted = slice(None) if part.weights is None or part.weights.all() else part.weights > 0
        for index in chosen:
            values = terms[index].encode(frame, part.start)
            some = values[counted]
            ends = [np.fmin.reduce(some), np.fmax.reduce(some)] if len(some) else [np.nan, np.nan]
            is_end = np.arange(len(weights)) >= len(own)
            sample = np.array([np.append(values[own], ends), weights, is_end])
            samples.append(sample[:, np.isfinite(sample[0]) & (weights > 0)])
        return samples

    found = {}
    for index, samples in zip(chosen, zip(*parts.collect(draw), strict=True), strict=True):
        values, weights, is_end = np.hstack(samples)
        if len(values):  # a part's own extremes count only if they are the table's
            kept = (is_end == 0) | (values == values.min()) | (values == values.max())
            values, weights = values[kept], weights[kept]
        values, places = np.unique(values, return_inverse=True)
        is_new = np.diff(values, prepend=-np.inf) > RESOLUTION * np.abs(values)
        found[index] = values[is_new], np.bincount((is_new.cumsum() - 1)[places], weights)
    return found


def _knots(values: np.ndarray, weights: np.ndarray, pieces: int) -> np.ndarray:
    """Quantiles, a few more of them in the tails. A common value, such as 0, does not use up the others' knots."""
    if len(values) <= pieces + 1:
        return values
    weights = np.maximum(weights, 1e-6 * weights.mean())
    for _ in range(pieces):
        weights = np.minimum(weights, weights.sum() / pieces)
    ranks, even = weights.cumsum() - weights / 2, np.linspace(0, 1, pieces + 1)
    levels = (1 - TAIL_SHARE) * even + TAIL_SHARE * (1 - np.cos(np.pi * even)) / 2
    extra = [level for level in FAR_LEVELS if pieces == MOST_PIECES and level * len(values) >= TAIL_VALUES]
    levels = np.concatenate([levels, extra, np.subtract(1, extra)])
    places = np.interp(ranks[0] + levels * (ranks[-1] - ranks[0]), ranks, np.arange(len(values)))
    return values[np.unique((places + 0.499).astype(np.intp))]  # not a half, where rounding errors would decide


def _products(pieces: np.ndarray, fractions: np.ndarray, weights: np.ndarray | None, count: int) -> np.ndarray:
    """The Gram matrix of the curves that are 1 at one knot and 0 at the others."""
    sums = np.zeros((count, 4))
    scans.value_moments(pieces, fractions, weights, sums)
    first, second = sums[:, 0], sums[:, 1]
    diagonal = np.append(totals(pieces, len(sums), weights) - 2 * first + second, 0) + np.append(0, second)
    return np.diag(diagonal) + np.diag(first - second, 1) + np.diag(first - second, -1)


def _basis(knots: np.ndarray, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A curve's `basis` and `variances`.

    Roughness is the sum of the squared changes of slope, each times the length of the pieces beside it. So it has no
    units of the column, and a curve may turn sharply where the rows are dense.
    """
    span, shares = knots[-1] - knots[0], gram.sum(axis=0)
    lengths, line = np.diff(knots) / span, (knots - shares @ knots) / span
    shorter, longer = np.sort([lengths[:-1], lengths[1:]], axis=0)
    slopes = np.diff(np.eye(len(knots)), axis=0) / lengths[:, None]
    turns = np.diff(slopes, axis=0) * (shorter * np.sqrt(np.minimum(longer / shorter, MOST_LENGTH_RATIO)))[:, None]

    root = np.linalg.cholesky(gram + LEAST_SHARE * np.eye(len(knots))).T
    rotation = np.linalg.qr(root @ np.column_stack([np.ones(len(knots)), line]), "complete")[0]
    bends = np.linalg.solve(root, rotation[:, 2:])  # of variance 1, and uncorrelated with the line and with each other
    _, stiffness, rotation = np.linalg.svd(turns @ bends)
    stiffness = np.maximum(stiffness[::-1], LEAST_STIFFNESS * np.median(stiffness))
    deviations = stiffness[0] / stiffness
    basis = bends @ rotation[::-1].T * deviations
    basis *= np.where(basis[0] < 0, -1, 1)
    return basis, np.append(line @ gram @ line * span**2, deviations**2)
