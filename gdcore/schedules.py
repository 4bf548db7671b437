"""Learning rates that change with the step. Argument names and values are Keras's.

A schedule is a pure function of the number of updates made so far, and takes one step or an array of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def _check(name: str, value: Any, *, positive: bool = False, most: float = math.inf) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= most) or (
        positive and value == 0
    ):
        bounds = ("above 0" if positive else "at least 0") + (f" and at most {most}" if most < math.inf else "")
        raise ValueError(f"{name} must be a number {bounds}, not {value!r}.")


class Schedule:
    """What the decay schedules share: a call on a step gives a float, and on an array an array."""

    def __call__(self, step: ArrayLike) -> Any:
        rates = self._rates(np.asarray(step, dtype=np.float64))
        return rates if np.ndim(rates) else float(rates)

    def _rates(self, steps: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class _PeriodicDecay(Schedule):
    initial_learning_rate: float
    decay_steps: float
    decay_rate: float
    staircase: bool = False

    def __post_init__(self) -> None:
        _check("initial_learning_rate", self.initial_learning_rate)
        _check("decay_steps", self.decay_steps, positive=True)
        _check("decay_rate", self.decay_rate)

    def _periods(self, steps: np.ndarray) -> np.ndarray:
        return steps // self.decay_steps if self.staircase else steps / self.decay_steps


@dataclass(frozen=True)
class ExponentialDecay(_PeriodicDecay):
    """``initial_learning_rate * decay_rate ** (step / decay_steps)``

    With `staircase`, ``step / decay_steps`` is rounded down.

    Examples
    --------
    >>> ExponentialDecay(0.1, decay_steps=50, decay_rate=0.5, staircase=True)([0, 49, 50, 100])
    array([0.1  , 0.1  , 0.05 , 0.025])
    """

    def _rates(self, steps: np.ndarray) -> np.ndarray:
        return self.initial_learning_rate * self.decay_rate ** self._periods(steps)


@dataclass(frozen=True)
class InverseTimeDecay(_PeriodicDecay):
    """``initial_learning_rate / (1 + decay_rate * step / decay_steps)``

    With `staircase`, ``step / decay_steps`` is rounded down.

    Examples
    --------
    >>> InverseTimeDecay(0.1, decay_steps=10, decay_rate=1.0)(30)
    0.025
    """

    def _rates(self, steps: np.ndarray) -> np.ndarray:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(steps))


@dataclass(frozen=True)
class PolynomialDecay(Schedule):
    """``(initial_learning_rate - end_learning_rate) * (1 - step / decay_steps) ** power + end_learning_rate``

    After `decay_steps` the rate stays at its end or, with `cycle`, decays towards their next multiple.

    Examples
    --------
    >>> PolynomialDecay(1.0, decay_steps=4, end_learning_rate=0.0)([0, 1, 4, 9])
    array([1.  , 0.75, 0.  , 0.  ])
    """

    initial_learning_rate: float
    decay_steps: float
    end_learning_rate: float = 0.0001
    power: float = 1.0
    cycle: bool = False

    def __post_init__(self) -> None:
        _check("initial_learning_rate", self.initial_learning_rate)
        _check("decay_steps", self.decay_steps, positive=True)
        _check("end_learning_rate", self.end_learning_rate)
        _check("power", self.power)

    def _rates(self, steps: np.ndarray) -> np.ndarray:
        end = self.decay_steps * (np.maximum(np.ceil(steps / self.decay_steps), 1) if self.cycle else 1)
        left = (1 - np.minimum(steps / end, 1)) ** self.power
        return (self.initial_learning_rate - self.end_learning_rate) * left + self.end_learning_rate


@dataclass(frozen=True)
class CosineDecay(Schedule):
    """``peak * (alpha + (1 - alpha) * (1 + cos(pi * step / decay_steps)) / 2)``, and then ``peak * alpha``

    The peak is `initial_learning_rate`. With a `warmup_target`, the rate first climbs in a straight line
    to that peak, over `warmup_steps`.

    Examples
    --------
    >>> CosineDecay(0.1, decay_steps=100)([0, 50, 100])
    array([0.1 , 0.05, 0.  ])
    """

    initial_learning_rate: float
    decay_steps: float
    alpha: float = 0.0
    warmup_target: float | None = None
    warmup_steps: float = 0

    def __post_init__(self) -> None:
        _check("initial_learning_rate", self.initial_learning_rate)
        _check("decay_steps", self.decay_steps, positive=True)
        _check("alpha", self.alpha)
        _check("warmup_target", 0 if self.warmup_target is None else self.warmup_target)
        _check("warmup_steps", self.warmup_steps)

    def _rates(self, steps: np.ndarray) -> np.ndarray:
        start = self.initial_learning_rate
        peak, warmup = (start, 0.0) if self.warmup_target is None else (self.warmup_target, self.warmup_steps)
        angle = np.pi * np.clip((steps - warmup) / self.decay_steps, 0, 1)
        falling = peak * (self.alpha + (1 - self.alpha) * (1 + np.cos(angle)) / 2)
        return np.where(steps < warmup, start + (peak - start) * steps / (warmup or 1), falling)


@dataclass(frozen=True)
class PiecewiseConstantDecay(Schedule):
    """``values[0]`` up to and including step ``boundaries[0]``, then ``values[1]``, and so on.

    Examples
    --------
    >>> PiecewiseConstantDecay([10, 20], [1.0, 0.5, 0.1])([10, 11, 21])
    array([1. , 0.5, 0.1])
    """

    boundaries: Sequence[float]
    values: Sequence[float]

    def __post_init__(self) -> None:
        for name in ("boundaries", "values"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
            for number in getattr(self, name):
                _check(f"Each of {name}", number)
        if len(self.values) != len(self.boundaries) + 1:
            raise ValueError(
                f"{len(self.boundaries)} boundaries need {len(self.boundaries) + 1} values, not {len(self.values)}."
            )
        if np.any(np.diff(self.boundaries) <= 0):
            raise ValueError(f"boundaries must increase, but they are {self.boundaries}.")

    def _rates(self, steps: np.ndarray) -> np.ndarray:
        return np.array(self.values, dtype=np.float64)[np.searchsorted(self.boundaries, steps)]


@dataclass(frozen=True)
class ReduceOnPlateau:
    """Multiplies the rate by `factor` whenever `patience` iterations in a row bring no new lowest loss.

    It watches the validation loss if there is one, and else the training loss. Since it depends on the
    run, it cannot be called on a step; ``history_.learning_rate`` shows what it did.

    Examples
    --------
    >>> from gdcore import LinearRegression
    >>> model = LinearRegression(learning_rate=ReduceOnPlateau(1.0, 0.5, patience=2), max_iter=5, tol=None)
    >>> model.fit([[-1.0], [1.0]], [-1.0, 1.0]).history_.learning_rate
    array([1. , 1. , 1. , 0.5, 0.5])
    """

    initial_learning_rate: float
    factor: float = 0.1
    patience: int = 10

    def __post_init__(self) -> None:
        _check("initial_learning_rate", self.initial_learning_rate)
        _check("factor", self.factor, positive=True, most=1)
        _check("patience", self.patience, positive=True)
