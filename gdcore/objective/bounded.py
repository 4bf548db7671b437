"""A stand-in for an objective whose curvature has no bound, from which learning rates can be measured."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gdcore.objective.losses import Squared
from gdcore.objective.objective import Objective
from gdcore.sources.block import Block

LEAST, MOST = 1e-150, 1e150  # of the mean curvature, and of a row's


@dataclass(frozen=True)
class Parabola(Squared):
    """Only its curvature is used."""

    curvature: float = 2.0

    @property
    def curvature_bound(self) -> float:
        return self.curvature


def bounded(objective: Objective, *starts: np.ndarray) -> Objective:
    """Each row weighs as the most curvature that it has on its way to being fitted, from any of the `starts`.

    They default to the null model. An objective whose loss has a bound is its own stand-in.
    """
    loss, arithmetic = objective.loss, objective.arithmetic
    if loss.curvature_bound < np.inf:
        return objective
    starts = starts or (objective.null_model[0],)

    def steepest(block: Block) -> np.ndarray:
        curvatures = (block.passes(loss, arithmetic).curvatures(start)[0] for start in starts)
        return np.fmin(loss.steepest(block, reduce(np.maximum, curvatures)), MOST)

    total = objective.blocks.reduce(lambda block: float(steepest(block).sum()), operator.add)
    mean = max(total / objective.data.extent.weight, LEAST)
    blocks = objective.blocks.map(lambda block: block.weighted(steepest(block) / mean))
    return objective.but(loss=Parabola(curvature=mean), blocks=blocks)
