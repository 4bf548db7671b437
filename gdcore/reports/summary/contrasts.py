"""What a summary reports: linear combinations of a row of parameters, and the outputs that have them."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import permutations
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gdcore.encoding.levels import level_of
from gdcore.encoding.messages import listed
from gdcore.encoding.term import Curve, Interaction
from gdcore.encoding.terms import Terms

INTERCEPT = "intercept"
OUTPUT = "output"  # the key of `reference` that chooses a class


class Contrasts(NamedTuple):
    names: np.ndarray
    contrasts: sparse.csr_array  # a row for each term, and a column for each weight and then the intercept
    references: list[str]  # the reference levels, and then the values chosen for numbers
    slots: np.ndarray  # the encoded column that each term is named for
    absorbed: tuple[int, ...]  # the indices of the categories that have no terms here
    origins: dict[int, float]  # by index, the value that was chosen for a number to be measured from
    conditions: dict[int, list[str]]  # for a column in interactions, the other columns' values at which its terms hold


class Outputs(NamedTuple):
    """Rows of parameters, as they are reported."""

    names: list[str] | None  # None for a model with only one
    reference: int | None = None  # the class that the others are measured from
    sign: float = 1.0  # -1 measures the first of two classes from the second
    title: str | None = None

    def differences(self, parameters: np.ndarray) -> np.ndarray:
        if self.reference is None:
            return self.sign * parameters
        return np.delete(parameters - parameters[self.reference], self.reference, axis=0)


def categories(terms: Terms) -> dict[int, slice]:
    """The places of the coefficients of each categorical term, by its index."""
    return {index: terms.span(index) for index in terms.categories}


def contrasts_of(
    terms: Terms, has_intercept: bool, chosen: Mapping[Any, Any], merits: np.ndarray | None, absorbed: tuple[int, ...]
) -> Contrasts:
    """Treatment coding. Without an intercept, the first categorical column keeps all its levels, as in R.

    A reference that is not `chosen` is the first of the levels that have the highest of the `merits`. Categories that
    are `absorbed` take in the intercept. A number is measured from the value `chosen`, or else from 0.
    """
    groups, width, is_shown = categories(terms), terms.width, np.ones(terms.width, bool)
    slots, origins = _chosen_references(terms, chosen)
    for position in absorbed:
        if position in slots:
            raise ValueError(
                f"{terms[position].title} is absorbed, so it has no reference level. Leave it out of reference=, "
                "or pass an absorb= that does not list it."
            )
        is_shown[groups.pop(position)] = False
    base = slice(width, width + 1)  # the terms that take in the reference levels
    if groups and not (has_intercept or absorbed):
        base = groups.pop(first := min(groups))
        if first in slots:
            raise ValueError(
                f"{terms[first].title} has no reference level, since it stands in for the intercept. "
                "Leave it out of reference=, or fit with fit_intercept=True."
            )
    order, references = np.arange(width), []
    for position, term in terms.categories.items():
        if position not in absorbed:
            order[terms.span(position)] = terms.firsts[position] + term.level_order
    for position, group in groups.items():
        best = 0 if merits is None else merits[order[group]].argmax()
        references.append(slots.get(position, int(order[group][best])))
    is_shown[references] = False
    anchors = {index: int(order[span.start]) for index, span in categories(terms).items()}
    anchors |= dict(zip(groups, references, strict=True))
    additions = []  # to the contrasts, with a row for each parameter
    for index, interaction in terms.interactions.items():
        if any(side.levels for side in interaction.sides):
            added, at_reference = _crossed(terms, index, interaction, anchors, base)
            is_shown[at_reference] = False
            additions.append(added)
            sides = zip(terms.firsts[list(interaction.columns)], interaction.side_levels(), strict=True)
            ranks = [order.argsort()[first + numbers] for first, numbers in sides]
            order[terms.span(index)] = terms.firsts[index] + np.lexsort(ranks[::-1])
    shown, moved = order[is_shown[order]], dict.fromkeys(terms.curves, 0.0) | origins
    if not absorbed and (has_intercept or (moved and base.start == width)):  # else nothing would hold what is moved
        shown = np.append(width, shown)
    contrasts = sparse.csr_array((np.ones(len(shown)), shown, np.arange(len(shown) + 1)), (len(shown), width + 1))
    for group, slot in zip(groups.values(), references, strict=True):
        for span, sign in ((group, -1.0), (base, 1.0)):
            rows = np.flatnonzero((span.start <= shown) & (shown < span.stop))
            contrasts += sparse.csr_array((np.full(len(rows), sign), (rows, np.full(len(rows), slot))), contrasts.shape)
    for added in additions:
        contrasts += added[shown]
    if moved:
        contrasts += contrasts @ _shift(terms, moved, base)

    def name(index: int) -> str:
        if index in anchors:
            return terms.encoded_name(anchors[index])
        return f"{terms.name(index)}={origins.get(index, 0):.15g}"

    conditions: dict[int, list[str]] = {}
    for interaction in terms.interactions.values():
        for own, other in permutations(interaction.columns):
            conditions.setdefault(own, []).append(name(other))
    names = [name(index) for index in (*groups, *origins)]
    return Contrasts(_names(terms, absorbed)[shown], contrasts, names, shown, absorbed, origins, conditions)


def _shift(terms: Terms, origins: dict[int, float], base: slice) -> sparse.csr_array:
    """What each parameter gains from the others when numbers are measured from their `origins`.

    The `base` gains each term's value there. An interaction with a number also adds to its other column's own terms.
    """
    width = terms.width
    values, shift = np.zeros(width + 1), sparse.csr_array((width + 1, width + 1))
    for index, origin in origins.items():
        term = terms[index]
        values[terms.span(index)] = term.at(np.array([origin]))[0] if isinstance(term, Curve) else origin
    for index, interaction in terms.interactions.items():
        own, sides = np.arange(width)[terms.span(index)], [origins.get(column, 0.0) for column in interaction.columns]
        values[own] = sides[0] * sides[1]
        for column, numbers, other in zip(interaction.columns, interaction.side_levels(), sides[::-1], strict=True):
            shift += sparse.csr_array((np.full(len(own), other), (terms.firsts[column] + numbers, own)), shift.shape)
    return sparse.csr_array(shift + _marks(base, width).T @ sparse.csr_array(values[None]))


def _names(terms: Terms, absorbed: tuple[int, ...]) -> np.ndarray:
    """Return each parameter's name, or None for the levels of the `absorbed` categories, which may be millions."""
    names = np.full(terms.width + 1, None)
    for index, term in enumerate(terms):
        if index not in absorbed:
            names[terms.span(index)] = term.encoded_names()
    names[-1] = INTERCEPT
    return names


def _marks(span: slice, width: int) -> sparse.csr_array:
    """A row of parameters that is 1 in the span."""
    places = np.arange(span.start, span.stop)
    return sparse.csr_array((np.ones(len(places)), (0 * places, places)), (1, width + 1))


def _crossed(
    terms: Terms, index: int, term: Interaction, anchors: dict[int, int], base: slice
) -> tuple[sparse.csr_array, list[int]]:
    """What an interaction adds to the contrasts, and those of its coefficients that are left with no row.

    A coefficient at a reference level belongs to the other column's main effect, or with two such levels to the `base`.
    Whichever it belongs to, it is taken off the terms that are measured from there. `anchors` are the references.
    """
    span, levels = terms.span(index), term.side_levels()
    own = np.arange(span.start, span.stop)
    mains = [terms.firsts[column] + numbers for column, numbers in zip(term.columns, levels, strict=True)]
    at_reference = [slots == anchors.get(column, -1) for column, slots in zip(term.columns, mains, strict=True)]
    is_inner, is_corner = ~np.logical_or(*at_reference), np.logical_and(*at_reference)

    def entries(rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (terms.width + 1,) * 2)

    additions, inner = entries(own[:0], own[:0]), entries(own[:0], own[:0])
    for column, slots, is_edge in zip(term.columns, mains, at_reference[::-1], strict=True):
        to_main = entries(slots[is_edge], own[is_edge])
        for corner in own[is_corner]:
            to_main -= _marks(terms.span(column), terms.width).T @ _marks(slice(corner, corner + 1), terms.width)
        additions += to_main
        inner -= entries(own[is_inner], slots[is_inner]) @ to_main
    for corner in own[is_corner]:
        taken = _marks(base, terms.width) - _marks(span, terms.width)
        additions += taken.T @ _marks(slice(corner, corner + 1), terms.width)
    return sparse.csr_array(additions + inner), own[~is_inner].tolist()


def _chosen_references(terms: Terms, chosen: Mapping[Any, Any]) -> tuple[dict[int, int], dict[int, float]]:
    """Return, by column, the place of the coefficient of each category's chosen level, and each number's value."""
    slots, origins = {}, {}
    for position, value in zip(terms.positions(list(chosen), "reference"), chosen.values(), strict=True):
        term = terms[position]
        if term.levels:
            level = level_of(value)
            number = term.levels.index(level) if level in term.levels else term.matches([level]).get(level)
            if number is None:
                raise ValueError(f"{term.title} has no level {value!r}. Choose among {listed(term.levels)}.")
            slots[position] = terms.span(position).start + number
        elif isinstance(value, Real | np.bool_) and np.isfinite(float(value)):
            origins[position] = float(value)
        else:
            raise ValueError(f"{term.title} holds numbers, so its reference must be a finite number, not {value!r}.")
    return slots, origins


def class_outputs(classes: np.ndarray, is_coupled: bool, chosen: Any = None) -> Outputs:
    """Classes against the `chosen` one, or else the first."""
    names = [str(level_of(label)) for label in classes]
    if chosen is not None and level_of(chosen) not in names:
        raise ValueError(f"The reference {chosen!r} is not a class that has rows. Choose among {listed(classes)}.")
    index = 0 if chosen is None else names.index(str(level_of(chosen)))
    reference = names.pop(index)
    title = f"{names[0] if len(names) == 1 else 'each class'} against {reference}"
    if is_coupled:
        return Outputs(names if len(names) > 1 else None, index, title=title)
    return Outputs(None, sign=-1.0 if index else 1.0, title=title)
