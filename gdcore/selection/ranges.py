"""The strengths that "cv" stands for, from strong to weak. Objectives here are centred."""

from __future__ import annotations

import numpy as np

from gdcore.objective import Objective
from gdcore.solvers.default import default_solver
from gdcore.solvers.solver import State

L1_COUNT = 50
L1_SPAN, WIDE_L1_SPAN = 1e-4, 1e-2  # of the strength that zeroes every weight; wide tables soon fit every row
L2_SPAN, WIDE_L2_SPAN = 1e-4, 1e-1  # of a usual column's curvature
FLAT = 1e-4  # of the held-out loss: a gain over the last decade that is not worth another


def l1_range(objective: Objective) -> list[float]:
    """Down from the weakest that keeps every penalised weight at 0."""
    data, parameters = objective.data, objective.null_model[0]
    units = objective.penalty._replace(l1=1.0).lasso(data.columns)
    if not (penalised := (units > 0) & objective.free).any():
        return [0.0]
    if (objective.free & ~penalised)[:-1].any():
        held = Objective(data, objective.loss, objective.penalty._replace(l1=1e100, l2=0.0), objective.fit_intercept)
        parameters = default_solver(held, State(parameters, objective.centre), 1e-9).finish(100).about(objective.centre)
    ratios = np.abs(objective.sums(parameters)[1]).max(axis=0)[penalised] / units[penalised] / data.extent.weight
    if not ratios.max():
        return [0.0]
    # A column on a far larger scale than most gets the first weight, and the others must still be reached.
    sizes = np.sqrt(objective.spread[penalised[:-1]]) / units[penalised]
    span = min(10 * np.median(sizes) / sizes[ratios.argmax()], 1.0) * L1_SPAN
    span = span if data.extent.rows > data.columns else WIDE_L1_SPAN
    return np.geomspace(ratios.max() * (1 + 1e-6), ratios.max() * span, L1_COUNT).tolist()


def l2_range(objective: Objective, per_decade: int) -> list[float]:
    """From where the penalty outweighs all the columns' curvature, to far under a usual column's."""
    data, loss, arithmetic, parameters = objective.data, objective.loss, objective.arithmetic, objective.null_model[0]
    units = objective.penalty._replace(l2=1.0).ridge(data.columns)[:-1]
    if not (penalised := (units > 0) & objective.free[:-1]).any():
        return [0.0]
    total = data.blocks.reduce(lambda block: block.passes(loss, arithmetic).curvatures(parameters)[1].max(), np.add)
    sizes = (total / data.extent.weight or 1.0) * objective.spread[penalised] / units[penalised]
    low = np.median(sizes) * (L2_SPAN if data.extent.rows > data.columns else WIDE_L2_SPAN)
    top, bottom = (int(np.ceil(np.log10(value) * per_decade)) for value in (10 * sizes.sum(), low))
    return (10.0 ** (np.arange(top, bottom - 1, -1) / per_decade)).tolist()


def widened(strengths: list[float], means: np.ndarray, upwards: bool) -> list[float]:
    """With one more decade, at an end that has the lowest held-out loss and is still gaining."""
    if len(strengths) < 2:
        return strengths
    ratio = strengths[1] / strengths[0]
    count = min(max(round(-1 / np.log10(ratio)), 1), len(strengths) - 1)
    if means[-1] == means.min() < (1 - FLAT) * means[-1 - count]:
        return strengths + [strengths[-1] * ratio**step for step in range(1, count + 1)]
    if upwards and means[0] == means.min() < (1 - FLAT) * means[count]:
        return [strengths[0] / ratio**step for step in range(count, 0, -1)] + strengths
    return strengths
