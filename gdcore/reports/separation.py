"""A loss with no finite minimum, and the columns that cause it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gdcore.objective import Objective

MOST_NAMED = 6


def separating_columns(objective: Objective) -> np.ndarray:
    """Return the unpenalised columns of one sign on whose rows some class never occurs, or y is always 0."""
    moments = objective.data.moments
    suspects = objective.penalty.unpenalised[:-1] & ((moments.lowest < 0) != (moments.highest > 0))
    if not suspects.any():
        return np.flatnonzero(suspects)
    totals = objective.observed_totals
    unobserved = (totals[totals[:, -1] > 0, :-1] == 0).any(axis=0)
    return np.flatnonzero(unobserved & suspects)


def separation_message(objective: Objective, label: Callable[[int], str]) -> str:
    cause, effect, symptom = objective.loss.separation
    is_penalised = objective.penalty.l1 or objective.penalty.l2  # by more than its curves' own ridge
    remedy = "Give every column a penalty_factor above 0." if is_penalised else "Set l2 above 0."
    if len(columns := separating_columns(objective)):
        names = " or ".join(label(int(column)) for column in columns[:MOST_NAMED])
        more = f", or any of {len(columns) - MOST_NAMED:,} more," * (len(columns) > MOST_NAMED)
        remedy = f"{symptom} where column {names}{more} is not 0. Merge such levels, or {remedy.lower()}"
    return (
        f"{cause}, so with l2=0 the loss has no finite minimum and the coefficients would grow for ever. "
        f"These coefficients are finite, but {effect}. {remedy}"
    )
