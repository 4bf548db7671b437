from enum import IntEnum
from typing import Any

from numpy import ndarray

class Loss(IntEnum):
    SQUARED = 0
    SIGMOID = 1
    SOFTMAX = 2

class Summand(IntEnum):
    GRADIENT = 0
    CURVATURE = 1
    CURVATURE_OF_SQUARES = 2

class Link(IntEnum):
    SCORES = 0
    PROBABILITIES = 1
    LOG_PROBABILITIES = 2
    CLASS_NUMBERS = 3

class Rows:
    canonical: bool
    def __init__(self, X: Any) -> None: ...

class Stepper:
    first_loss: float
    def __init__(
        self,
        parameters: ndarray,
        velocity: ndarray,
        scale: ndarray,
        l2: float,
        momentum: float,
        growth: float = ...,
        least_loss: float = ...,
        first_loss: float = ...,
    ) -> None: ...
    def step(self, rate: float, loss: float, gradient: ndarray) -> tuple[bool, float, float]: ...

class Pass:
    def __init__(
        self,
        rows: Rows,
        loss: int,
        outputs: int,
        threads: int,
        y: ndarray | None = None,
        weights: ndarray | None = None,
        shift: ndarray | None = None,
        offset: ndarray | None = None,
        batch_rows: int = 0,
    ) -> None: ...
    def sums(self, parameters: ndarray, summand: int, out: ndarray) -> float: ...
    def descend(
        self,
        stepper: Stepper,
        rates: ndarray,
        order: ndarray | None,
        mean_weight: float,
        losses: ndarray,
        norms: ndarray,
    ) -> int: ...
    def predict(self, parameters: ndarray, link: int, out: ndarray) -> bool: ...
    def rank_rows(
        self,
        parameters: ndarray,
        inverse_squares: ndarray,
        floor: float,
        position: int,
        importance: ndarray,
        priority: ndarray,
    ) -> None: ...

def gram(
    rows: Rows,
    weights: ndarray | None,
    shift: ndarray | None,
    order: ndarray | None,
    threads: int,
    out: ndarray,
) -> None: ...
def moments(rows: Rows, weights: ndarray | None, threads: int, out: ndarray) -> float: ...
def present_moments(rows: Rows, weights: ndarray | None, out: ndarray) -> None: ...
def rescale(X: ndarray, terms: ndarray, lowest: float, highest: float, threads: int, out: ndarray) -> bool: ...
def probabilities(scores: ndarray, loss: int, out: ndarray) -> None: ...
def all_finite(values: ndarray) -> bool: ...
