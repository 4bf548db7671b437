"""How far to go along a direction."""

from __future__ import annotations

import numpy as np

from gdcore.objective import EPSILON, SINGLE_EPSILON, Objective, Point

ARMIJO = 1e-4
TRIES = 12
MOST_FALL = 20.0  # J is never below 0, so a step whose slope promises this many times J is far too long
GROWTH, MOST_GROWTHS = 1.6, 6


def backtrack(
    objective: Objective, point: Point, direction: np.ndarray, length: float
) -> tuple[Point | None, float, int]:
    """A lower point (None if there is none), the length of the step to it, and the passes that it took."""
    slope = float(np.vdot(point.gradient, direction))
    if not -np.inf < slope < 0:
        return None, 0.0, 0
    rounding = (1e4 * EPSILON if objective.hypothesis.double else 4 * SINGLE_EPSILON) * point.loss
    length = min(length, MOST_FALL * point.loss / -slope)
    for passes in range(1, TRIES + 1):
        trial = objective.evaluate(point.parameters + length * direction)
        rise, end_slope = trial.loss - point.loss, float(np.vdot(trial.gradient, direction))
        if not np.isfinite(rise + end_slope):
            length /= 100
        elif abs(rise) > rounding or -length * slope > 10 * rounding:
            if rise <= ARMIJO * length * slope:
                return trial, length, passes
            length *= min(
                max(-slope * length / (2 * (rise - slope * length)), 0.01), 0.5
            )  # a parabola's lowest
        elif 0.99 * slope < end_slope < -0.9 * slope:  # the losses say nothing, but the slope has shrunk
            return trial, length, passes
        elif end_slope < 0 or passes > 2:
            break
        else:
            length *= slope / (slope - end_slope)
    return None, 0.0, passes


def first_length(stand_in: Objective, point: Point, direction: np.ndarray) -> float:
    """Where the slope turns, by a sample. Curvature falls as a classifier learns, so Newton steps fall short."""

    def sample_slope(length: float) -> float:
        return float(np.vdot(stand_in.evaluate(point.parameters + length * direction).gradient, direction))

    before = float(np.vdot(point.gradient, direction))
    correction = before - sample_slope(0.0)
    start, length = 0.0, 1.0
    for _ in range(MOST_GROWTHS):
        after = sample_slope(length) + correction
        if not after < 0:
            return start + (length - start) * before / (before - after) if after > before else 1.0
        start, before, length = length, after, length * GROWTH
    return start
