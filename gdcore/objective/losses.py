"""The loss of a row, as a function of its scores z and its target y. Each has its kernel in ``src/losses``."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from gdcore.objective.dataset import Dataset
from gdcore.sources.block import Block

EPSILON = float(np.finfo(np.float64).eps)
SINGLE_EPSILON = float(np.finfo(np.float32).eps)


class Goodness(NamedTuple):
    """Of a fit, where a row of weight w is the mean of w observations."""

    deviance: float
    log_likelihood: float | None
    dispersion: float | None = None


@dataclass(frozen=True)
class Loss(ABC):
    """Convex in z, and never below 0."""

    outputs: int = 1

    link: ClassVar[str]  # the name of the function that takes a row's means to its scores
    is_quadratic: ClassVar[bool] = False
    # Coupled outputs compete: a row's Hessian is diag(p) - p p^T for its means p, and moving all alike does nothing.
    is_coupled: ClassVar[bool] = False
    ratio: ClassVar[str | None] = None  # what exp(weight) is called, if it means anything

    @property
    def has_dispersion(self) -> bool:
        """Whether the variance of y has a factor that its mean does not settle."""
        return False

    @property
    def is_canonical(self) -> bool:
        """Whether the curvature is the same for any y, and so is the expected information."""
        return True

    @property
    def mean_count(self) -> int:
        """How many means a row has."""
        return self.outputs

    @property
    @abstractmethod
    def curvature_bound(self) -> float:
        """The largest second derivative in any direction of the scores."""

    @abstractmethod
    def kernel(self, kernels: Any) -> Any:
        """The loss in one build of the kernels."""

    @abstractmethod
    def best_constant(self, data: Dataset) -> tuple[np.ndarray, float]:
        """The intercepts that do best with no weights, and their mean loss."""

    @abstractmethod
    def at_zero(self, data: Dataset) -> float:
        """The mean loss when every score is 0."""

    @abstractmethod
    def dual_shrinkage(self, means: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """How much of the way to the edge of its domain each row's dual variable goes, to first order, when the
        scores fall by `changes`. It is at most twice the largest change."""

    def goodness(self, data: Dataset, total: float, pearson: np.ndarray, freedom: float | None) -> Goodness:
        """From the summed loss, each output's sum of ``residual ** 2 / information``, and the rows less the rank."""
        raise NotImplementedError

    def score_unit(self, data: Dataset) -> float:
        """A change of score that matters."""
        return 1.0

    def rounding(self, data: Dataset, double: bool) -> float:
        """What is left of the mean loss when the fit is exact."""
        return 0.0

    def separates(self, data: Dataset, loss: float) -> bool:
        """Whether so low a mean loss proves that it has no finite minimum."""
        return False


@dataclass(frozen=True)
class Squared(Loss):
    """``mean((z - y) ** 2)`` over the outputs."""

    link = "identity"
    is_quadratic = True

    @property
    def has_dispersion(self) -> bool:
        return True

    @property
    def curvature_bound(self) -> float:
        return 2 / self.outputs

    def kernel(self, kernels: Any) -> Any:
        return kernels.Squared(self.outputs)

    def best_constant(self, data: Dataset) -> tuple[np.ndarray, float]:
        return data.target_moments.mean, self._variance(data)

    def at_zero(self, data: Dataset) -> float:
        return self._variance(data) + self._squared_mean(data)

    def dual_shrinkage(self, means: np.ndarray, changes: np.ndarray) -> np.ndarray:
        return np.zeros(len(means))

    def goodness(self, data: Dataset, total: float, pearson: np.ndarray, freedom: float | None) -> Goodness:
        """The likelihood is that of independent normal outputs, each at its likeliest variance."""

        def tally(block: Block) -> np.ndarray:
            weights = block.row_weights[block.row_weights > 0]
            return np.array([len(weights), np.log(weights).sum()])

        squares, (rows, logs) = pearson / self.curvature_bound, data.blocks.reduce(tally, operator.add)
        with np.errstate(divide="ignore"):  # for an exact fit
            likelihood = float(np.sum(logs - rows * (np.log(2 * np.pi * squares / rows) + 1))) / 2
        deviance = float(squares.sum())
        return Goodness(deviance, likelihood, deviance / freedom if freedom and self.outputs == 1 else None)

    def score_unit(self, data: Dataset) -> float:
        return self._variance(data) ** 0.5

    def rounding(self, data: Dataset, double: bool) -> float:
        share = EPSILON if double else (16 * SINGLE_EPSILON) ** 2
        return share * self._variance(data) + (16 * EPSILON) ** 2 * self._squared_mean(data)

    def _variance(self, data: Dataset) -> float:
        return sum(data.target_moments.squares.tolist()) / data.target_moments.weight / self.outputs

    def _squared_mean(self, data: Dataset) -> float:
        return sum(mean * mean for mean in data.target_moments.mean.tolist()) / self.outputs


@dataclass(frozen=True)
class Softmax(Loss):
    """``log(sum(exp(z))) - y . z``, the cross-entropy of ``p = exp(z) / sum(exp(z))``."""

    link = "multinomial logit"
    is_coupled = True
    ratio = "odds ratio"

    @property
    def curvature_bound(self) -> float:
        return 0.5

    def kernel(self, kernels: Any) -> Any:
        return kernels.SoftmaxCrossEntropy(self.outputs)

    def best_constant(self, data: Dataset) -> tuple[np.ndarray, float]:
        assert data.class_totals is not None
        shares = np.maximum(data.class_totals / data.class_totals.sum(), 1e-100)
        logs = np.log(shares)
        return self._scores_of(logs), float(-shares @ logs)

    def _scores_of(self, logs: np.ndarray) -> np.ndarray:
        return logs - logs.sum() / len(logs)

    def at_zero(self, data: Dataset) -> float:
        return float(np.log(self.mean_count))

    def dual_shrinkage(self, means: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """The largest share of a probability that is lost."""
        lost = changes - (means * changes).sum(axis=1, keepdims=True)
        return lost.max(axis=1, where=means > 0, initial=0)

    def goodness(self, data: Dataset, total: float, pearson: np.ndarray, freedom: float | None) -> Goodness:
        def entropy(block: Block) -> float:
            return float(block.row_weights @ special.entr(block.y).sum(axis=1))

        return Goodness(2 * (total - (data.blocks.reduce(entropy, operator.add) if data.soft else 0)), -total)

    def separates(self, data: Dataset, loss: float) -> bool:
        """Under log 2 times the lightest row's share, every row is on its own side."""
        return not data.soft and loss < 0.693 * data.extent.lightest / data.extent.weight


@dataclass(frozen=True)
class Sigmoid(Softmax):
    """``log(1 + exp(z)) - y z``: the softmax of two classes, the first of which scores 0."""

    link = "logit"
    is_coupled = False

    @property
    def mean_count(self) -> int:
        return 2

    @property
    def curvature_bound(self) -> float:
        return 0.25

    def kernel(self, kernels: Any) -> Any:
        return kernels.SigmoidCrossEntropy()

    def _scores_of(self, logs: np.ndarray) -> np.ndarray:
        return logs[1:] - logs[0]

    def dual_shrinkage(self, means: np.ndarray, changes: np.ndarray) -> np.ndarray:
        falls, (first, second) = changes[:, 0], means.T
        return np.maximum(falls * first * (second > 0), -falls * second * (first > 0))
