"""Learning the interactions that a model asks for, and telling their part of a fit from the main effects'."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from gdcore.encoding.levels import MOST_LEVELS
from gdcore.encoding.numbering import number
from gdcore.encoding.parts import Part, input_columns
from gdcore.encoding.term import Interaction, pair_keys
from gdcore.encoding.terms import Terms
from gdcore.matrices.moments import Moments
from gdcore.sources.source import Source

MOST_CANCELLATION = 2e14  # a sum that is so many times smaller than its parts is mostly rounding


def chosen_pairs(terms: Terms, interactions: Any) -> list[tuple[int, ...]]:
    """The positions of the two columns of each of a model's `interactions`."""
    pairs: dict[frozenset[int], tuple[int, ...]] = {}
    for pair in () if interactions is None else interactions:
        positions = tuple(terms.positions(pair, "interactions"))
        if positions[0] == positions[1]:
            raise ValueError(f"interactions pairs {pair[0]!r} with itself. For a curve, list it in smooth=.")
        pairs.setdefault(frozenset(positions), positions)
    return list(pairs.values())


def with_interactions(terms: Terms, parts: Source[Part], interactions: Any) -> Terms:
    """The terms of a new model, and then its interactions."""
    added = {}
    for index, columns in enumerate(chosen_pairs(terms, interactions), terms.count):
        name = ":".join(map(terms.name, columns))
        if name in (terms.names or ()):
            raise ValueError(f"The interaction {name!r} has the name of a column of X. Rename or drop that column.")
        pairs = np.empty(0, np.int64) if terms.categories.keys() >= set(columns) else None
        added[index] = Interaction(name, columns, pairs=pairs)
    return with_new_pairs(terms.with_terms(added), parts)


def with_new_pairs(terms: Terms, parts: Source[Part]) -> Terms:
    """The terms, with the pairs of levels that these rows are the first to have at the end of each interaction."""
    crossed = {index: term for index, term in terms.interactions.items() if term.is_one_hot}
    if not crossed:
        return terms

    def checked(keys: Iterable[np.ndarray]) -> list[np.ndarray]:
        for term, own in zip(crossed.values(), keys := list(keys), strict=True):
            if len(own) > MOST_LEVELS:
                raise ValueError(
                    f"{term.title} has more than {MOST_LEVELS:,} pairs of levels, which is the limit. "
                    "Leave it out, or merge levels."
                )
        return keys

    def find(part: Part) -> list[np.ndarray]:
        series = input_columns(part, terms).series
        codes = ([side.codes(series[side.columns[0]])[0] for side in term.sides] for term in crossed.values())
        return checked(number(pair_keys(*both)).values for both in codes)

    found, changed = parts.reduce(find, lambda a, b: checked(map(np.union1d, a, b))), {}
    known = [np.asarray(term.pairs) for term in crossed.values()]
    every = checked(np.append(old, np.setdiff1d(keys, old)) for old, keys in zip(known, found, strict=True))
    for (index, term), pairs in zip(crossed.items(), every, strict=True):
        if len(pairs) > term.width:
            changed[index] = replace(term, pairs=pairs)
    return terms.with_terms(changed)


def check_origins(terms: Terms, moments: Moments) -> None:
    """Refuse an interaction whose numbers lie so far from 0, for their spread, that rounding would hide its effect."""
    if not moments.finite:
        return
    for term in terms.interactions.values():
        slots = [terms.span(side.columns[0]).start for side in term.sides if not side.levels]
        if not (slots and moments.varies[slots].all()):
            continue
        distances = np.abs(moments.mean[slots]) / np.sqrt(moments.variance[slots])
        if distances[0] * distances[-1] > MOST_CANCELLATION:  # the levels' slopes are solved from one number's squares
            slot = slots[distances.argmax()]
            raise ValueError(
                f"{term.title} would be lost in rounding: column {terms.encoded_label(slot)} lies "
                f"{distances.max():,.0f} standard deviations from 0. Subtract about {moments.mean[slot]:.15g} from it."
            )


def to_main_effects(terms: Terms, coef: np.ndarray, shares: np.ndarray, is_free: np.ndarray) -> None:
    """Move all that the main effects can express out of each interaction's coefficients, in place.

    With no penalty, any split between them fits the training rows alike. This is the one under which it is right for an
    unseen pair to add nothing. `shares` weigh the levels, and `is_free` marks the coefficients that have no penalty.
    """
    for index, term in terms.interactions.items():
        span, spans = terms.span(index), [terms.span(column) for column in term.columns]
        if term.is_one_hot:
            places = np.array([side.start + own for side, own in zip(spans, term.side_levels(), strict=True)])
            weights = shares[span]
        elif term.sides[0].levels or term.sides[1].levels:
            category, slope = spans if term.sides[0].levels else spans[::-1]
            places, weights = np.full((1, term.width), slope.start), shares[category]
        else:
            continue
        places = places[is_free[places].all(axis=1)]
        if not (len(places) and is_free[span].all()):
            continue
        mains, columns = np.unique(places.ravel(), return_inverse=True)
        design = sparse.csr_array((np.ones(places.size), (np.tile(np.arange(term.width), len(places)), columns)))
        roots, sizes = np.sqrt(weights), np.sqrt(weights @ design + 1e-300)
        scaled = sparse.diags_array(roots) @ design @ sparse.diags_array(1 / sizes)
        for row in coef:
            moved = lsqr(scaled, roots * row[span], atol=1e-13, btol=1e-13, iter_lim=500)[0] / sizes
            row[mains] += moved
            row[span] -= design @ moved
