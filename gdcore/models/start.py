"""Where a fit starts."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gdcore.objective import Objective, move_origin
from gdcore.solvers.solver import State


def fresh_parameters(init: str, seed: int, outputs: int, objective: Objective) -> np.ndarray:
    shape = (outputs, objective.data.columns + 1)
    if init != "normal":
        return np.zeros(shape)
    parameters = np.random.default_rng(seed).standard_normal(shape)
    if objective.penalty.scales is not None:  # they were drawn for the standardised columns
        parameters[:, :-1] /= objective.penalty.scales
    return move_origin(parameters, -objective.standardised().centre)


def overwrite(parameters: np.ndarray, coef: Any, intercept: Any, fit_intercept: bool) -> None:
    """Put in the user's `coef_init` and `intercept_init`."""
    for name, given, place in (("coef_init", coef, slice(-1)), ("intercept_init", intercept, -1)):
        if given is not None:
            values, room = np.asarray(given, dtype=np.float64), parameters[:, place]
            if values.shape != room.shape and not (len(room) == 1 and values.shape == room.shape[1:]):
                raise ValueError(f"{name} has shape {values.shape}, but {room.shape} is needed.")
            if not np.isfinite(values).all():
                raise ValueError(f"{name} holds NaN or inf.")
            room[...] = values
    if not fit_intercept:
        if intercept is not None and parameters[:, -1].any():
            raise ValueError("intercept_init was given, but fit_intercept is False.")
        parameters[:, -1] = 0


def resumed(last: State, parameters: np.ndarray, stops_early: bool) -> State:
    """The last state, unless the weights have been changed since, or are its best and not its latest."""
    if np.array_equal(last.result() if stops_early else last.uncentred(), parameters):
        return last if stops_early or last.kept is None else replace(last, kept=None)
    return State(parameters, np.zeros_like(last.centre), last.iteration, last.step, last.seed)
