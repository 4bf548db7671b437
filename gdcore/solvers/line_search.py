"""How far to go along a direction."""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from gdcore.objective import EPSILON, SINGLE_EPSILON, Objective, Point
from gdcore.solvers.vectors import along, dot

ARMIJO, WOLFE = 1e-4, 0.9
TRIES = 40
STEEP = 100.0  # times the first slope: too much for rounding, so an outlier has turned it
MOST_FALL = 20.0  # J is never below 0, so a step whose slope promises this many times J is far too long
BENDING = 0.25  # of the bracket: tangents that meet so near its far end show an exponential
GROWTH, MOST_GROWTHS = 1.6, 6


class Probe(NamedTuple):
    length: float
    rise: float  # of J, from the start
    slope: float
    point: Point | None


def search(objective: Objective, point: Point, direction: np.ndarray, slope: float, length: float) -> tuple[Probe, int]:
    """A lower point, which is None if there is none, and the passes that it took to find."""
    threads, passes = objective.data.threads, 0
    lengths = trial_lengths(point.loss, slope, length, objective.arithmetic.double)
    try:
        length = next(lengths)
        while True:
            trial, passes = objective.evaluate(along(point.parameters, length, direction, threads)), passes + 1
            probe = Probe(length, trial.loss - point.loss, dot(trial.gradient, direction, threads), trial)
            if objective.loss.is_quadratic and 0.1 < (share := slope / ((slope - probe.slope) or np.inf)) < 10:
                return _interpolated(point, slope, probe, share, threads), passes
            length = lengths.send(probe)
    except StopIteration as end:
        return end.value, passes


def trial_lengths(loss: float, slope: float, length: float, double: bool) -> Generator[float, Probe, Probe]:
    """Yields lengths to probe, and returns the one to take, by Wolfe's conditions. That is 0 if none is lower.

    A step that must be cut is not cut so far that the slope is unchanged. An outlier that is safely on its own
    side has no curvature until a step nearly crosses it; only such a step shows it to the next Hessian.
    """
    low = start = Probe(0.0, 0.0, slope, None)
    if not -np.inf < slope < 0:
        return start
    rounding = (1e4 * EPSILON if double else 4 * SINGLE_EPSILON) * loss
    length, high = min(length, MOST_FALL * loss / -slope), None
    for passes in range(1, TRIES + 1):
        probe = yield length
        if not math.isfinite(probe.rise + probe.slope):
            length = low.length + (length - low.length) / 100
            continue
        blurred = abs(probe.rise) <= rounding and -length * slope <= 10 * rounding
        if blurred and 0.99 * slope < probe.slope < -WOLFE * slope:  # the losses say nothing
            return probe
        # J is convex, so while it still slopes down, no shorter step would have gained more.
        wanted = -rounding if probe.slope <= 0 else ARMIJO * length * slope
        if probe.slope < 0 if blurred else probe.rise <= wanted:
            if not blurred and (high is None or probe.slope > WOLFE * slope):
                return probe
            low = probe
        elif probe.slope > 0:
            high = probe
        else:  # only rounding can do this
            break
        steep = high is not None and high.slope > -STEEP * slope
        if high is None or (blurred and passes > 2 and not steep):
            break
        if steep and high.rise <= rounding:
            length = (low.length + high.length) / 2
        else:
            length = _between(low, high, smooth=passes == 1 or (blurred and not steep))
    return low if low.rise < -rounding else start


def _interpolated(point: Point, slope: float, probe: Probe, share: float, threads: int) -> Probe:
    """The lowest point of a parabola needs no pass, since its gradient is linear in the length."""
    assert probe.point is not None
    parameters, gradient = (
        along(first, share, second, threads, 1 - share)
        for first, second in ((point.parameters, probe.point.parameters), (point.gradient, probe.point.gradient))
    )
    loss = probe.point.loss + (share - 1) * probe.length * probe.slope / 2
    return Probe(share * probe.length, loss - point.loss, 0.0, Point(parameters, max(loss, 0.0), gradient))


def _between(low: Probe, high: Probe, smooth: bool) -> float:
    """Where the slope should be 0: on a parabola if one fits, and else on an exponential or at a corner."""
    width, bend = high.length - low.length, high.slope - low.slope
    corner = (high.rise - low.rise - low.slope * width) / bend  # where the tangents meet, back from `high`
    if not 0 < corner < width or (smooth and 0.25 < corner / width < 0.75):
        return low.length - width * low.slope / bend
    back = corner * max(np.log(bend / -low.slope), 1)
    if back >= 0.9 * width:  # the corner is a poor guess on a wall that is still bending: it gains one factor of e
        back = 0.9 * width if corner < BENDING * width else corner
    return high.length - back


def first_length(stand_in: Objective, point: Point, direction: np.ndarray, slope: float) -> float:
    """Where the slope turns, by a sample. Curvature falls as a classifier learns, so Newton steps fall short."""

    def sample_slope(length: float) -> float:
        return dot(stand_in.evaluate(point.parameters + length * direction).gradient, direction, 1)

    correction = 0.0 if stand_in.blocks is stand_in.data.blocks else slope - sample_slope(0.0)
    start, before, length = 0.0, slope, 1.0
    for _ in range(MOST_GROWTHS):
        after = sample_slope(length) + correction
        if not after < 0:
            turn = start + (length - start) * before / (before - after) if after > before else 1.0
            return max(turn, 0.5)  # a shorter step may be a wall, which `search` must find
        start, before, length = length, after, length * GROWTH
    return start
