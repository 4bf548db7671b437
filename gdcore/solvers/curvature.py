"""Which preconditioner to use, and when to build it again.

A run starts with the best one that costs only a few passes. It moves up once it has spent as much as the
next one would cost, so it never loses much to the choice that hindsight would make.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gdcore._native import SOFTMAX, SQUARED
from gdcore.objective import CentredObjective, Point
from gdcore.solvers.damping import Damping
from gdcore.solvers.preconditioners import (
    RIDGE,
    Blocks,
    Diagonal,
    Preconditioner,
    build_seconds,
    whole_hessian,
)
from gdcore.solvers.sample import Sample

DIAGONAL, BLOCKS, WHOLE = range(3)
MOST_CELLS = 1 << 26  # of the factors: half a gigabyte, or 8,192 parameters
START_PASSES = 3  # what the first preconditioner may cost
PATIENT_PASSES = 150  # no build is put off for longer, so that a hard fit gets it within max_iter
FREE_SECONDS = 6e-4  # an exact Hessian that costs less is built at every step
COSTLY_SECONDS = 0.05  # a whole Hessian that costs more is damped, and not built again for one bad step
DIAGONAL_PASSES = 8  # between builds of the diagonal, each of which clears what L-BFGS has learnt
FAST_FALL = 0.02  # of J since the last build: the curvature has changed
EFFORT_GROWTH, MOST_EFFORT = 4, 1024
REDRAW_UNEVENNESS = 3.0  # times the variance of a fresh sample
SINGLE_WEAKEST = 1e-6  # a squared pivot that float32 cannot resolve


def ladder(objective: CentredObjective) -> dict[int, float]:
    """The nominal cost of each preconditioner that fits in memory."""
    problem = objective.problem
    width, classes = problem.columns + 1, problem.outputs
    costs = {DIAGONAL: 2 * problem.pass_seconds}
    if problem.loss != SOFTMAX:
        if width**2 <= MOST_CELLS:
            costs[WHOLE] = build_seconds(objective, 1, 1, width)
        return costs
    if classes * width**2 <= MOST_CELLS:
        costs[BLOCKS] = build_seconds(objective, classes, classes, width)
    if ((classes - 1) * width) ** 2 <= MOST_CELLS:
        costs[WHOLE] = build_seconds(objective, classes * (classes - 1) // 2, 1, (classes - 1) * width)
    return costs


class Curvature:
    """A preconditioner and its sample, kept fresh as the parameters move."""

    def __init__(self, objective: CentredObjective) -> None:
        self.objective = objective
        self.costs = ladder(objective)
        budget = max(START_PASSES * objective.problem.pass_seconds, FREE_SECONDS)
        self.rung = max(rung for rung, cost in self.costs.items() if cost <= budget)
        self.spent = self.age = 0.0  # nominal seconds: on this rung, and since the last build
        self.preconditioner: Preconditioner | None = None
        self._effort = 1
        problem = objective.problem
        damped = problem.loss == SOFTMAX and problem.l2 > 0 and self.costs.get(WHOLE, np.inf) > COSTLY_SECONDS
        self._damping = Damping(float(damped))
        self._sample: Sample | None = None
        self._drawn_at: tuple[np.ndarray, float] | None = None
        self._built_at: tuple[np.ndarray, float] | None = None

    def charge(self, seconds: float, length: float) -> None:
        """For a step of this length."""
        if self.rung != DIAGONAL:
            self._damping = self._damping.after(length)
        self.spent += seconds
        self.age += seconds

    def sample(self, point: Point) -> Sample:
        if self._sample is None:
            self._drawn_at = self._drawn_at or point[:2]
            self._sample = Sample(self.objective, *self._drawn_at, self._effort)
        return self._sample

    def unsettle(self) -> None:
        """The whole Hessian did not foresee a step, so the curvature has changed, however little J has."""
        if self.rung == WHOLE and self._built_at is not None:
            self._built_at = self._built_at[0], np.inf

    def doubt(self) -> None:
        """The whole Hessian has badly misjudged a step: it is to be built again, from more rows."""
        if self.rung == WHOLE and not self._damping.level:
            self._effort = min(self._effort * EFFORT_GROWTH, MOST_EFFORT)
            self._sample = self._drawn_at = self._built_at = None

    @property
    def is_blurred(self) -> bool:
        """Whether the ridge outweighs the curvature in some direction."""
        return self.preconditioner is not None and self.preconditioner.weakest < 100 * RIDGE

    def is_stale(self, point: Point) -> bool:
        return self._built_at is None or self._built_at[0] is not point.parameters

    def climb(self) -> bool:
        """Move to the next preconditioner, if there is one."""
        higher = [rung for rung in self.costs if rung > self.rung]
        if higher:
            self.rung, self.spent = min(higher), 0.0
        return bool(higher)

    def is_due(self, point: Point, quick: bool) -> bool:
        """While the descent is `quick`, a build that costs more than a pass cannot repay itself."""
        if self._built_at is None:
            return True
        constant = self.objective.problem.loss == SQUARED
        if self.rung == WHOLE and self.costs[WHOLE] <= FREE_SECONDS and self.sample(point).whole:
            return not constant
        if quick and self.costs[self.rung] > self.objective.problem.pass_seconds:
            return False
        pass_seconds = self.objective.problem.pass_seconds
        waits = {rung: min(cost, PATIENT_PASSES * pass_seconds) for rung, cost in self.costs.items()}
        if any(rung > self.rung and wait <= self.spent for rung, wait in waits.items()):
            return self.climb()
        if constant:
            return False
        changed = point.loss < (1 - FAST_FALL) * self._built_at[1]
        if self.rung == DIAGONAL:
            return changed and self.age >= DIAGONAL_PASSES * pass_seconds
        return self.age >= (waits[self.rung] if changed else max(3 * waits[self.rung], 10 * pass_seconds))

    def build(self, point: Point) -> None:
        """Build at `point`. If float32 cannot resolve the result, the objective goes over to float64."""
        self._damping = self._damping.renewed()
        self._build(point, may_redraw=self._drawn_at is not None)
        assert self.preconditioner is not None
        if self.preconditioner.weakest < SINGLE_WEAKEST and not self.objective.hypothesis.double:
            self.objective.use_double()
            self._build(point, may_redraw=False)
        self.age = 0.0

    def _build(self, point: Point, may_redraw: bool) -> None:
        self._built_at, self.preconditioner = point[:2], None  # which frees the old factors first
        if self.rung == DIAGONAL:
            self.preconditioner = Diagonal(self.objective, point.parameters)
            return
        sample, probabilities = self.sample(point), None
        if self.objective.problem.loss != SQUARED:
            probabilities = sample.probabilities(point.parameters)
            if may_redraw and not sample.whole and sample.unevenness(probabilities) > REDRAW_UNEVENNESS:
                self._sample = self._drawn_at = None
                return self._build(point, may_redraw=False)
        build = Blocks if self.rung == BLOCKS else whole_hessian
        penalty = self.objective.problem.l2 + self._damping.diagonal(self.objective)
        self.preconditioner = build(sample, probabilities, sample.weights * sample.boosts, True, penalty)

    def memory(self) -> dict[str, Any]:
        """What `restore` needs to build the same preconditioner again."""
        memory: dict[str, Any] = {"rung": self.rung, "spent": self.spent, "age": self.age}
        memory["effort"], memory["damping"] = self._effort, list(self._damping)
        for name, place in (("drawn", self._drawn_at), ("built", self._built_at)):
            if place is not None:
                memory[f"{name}_at"], memory[f"{name}_loss"] = place
        return memory

    def restore(self, memory: dict[str, Any]) -> None:
        self.rung, self.spent, self.age = memory["rung"], memory["spent"], memory["age"]
        self._effort, self._damping = memory["effort"], Damping(*memory["damping"])
        if "drawn_at" in memory:
            self._drawn_at = memory["drawn_at"], memory["drawn_loss"]
        if "built_at" in memory:
            self._build(Point(memory["built_at"], memory["built_loss"], memory["built_at"]), may_redraw=False)
