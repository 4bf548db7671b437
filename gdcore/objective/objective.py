"""The function that every solver minimises:

    J(W, b) = weighted mean over rows of loss((x - centre) @ W.T + b + offset, y)  +  penalty(W)

Parameters are one float64 array of shape (outputs, columns + 1): a row of W, and then b. W is in the
user's own units. Centring changes only what b means.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from gdcore.matrices import Arithmetic, Moments
from gdcore.matrices.moments import TINY_DEVIATION
from gdcore.objective.dataset import Dataset
from gdcore.objective.losses import EXACT_FIT, FLOAT32_SIZES, Loss, Squared
from gdcore.objective.penalty import Penalty
from gdcore.sources.block import Block

SHIFT_RATIO = 2.0  # a mean of this many deviations is worth subtracting from each cell
FLOAT32_OFFSETS = 30.0  # larger ones would cost a linear predictor its float32 digits, or exp its range
SLICE_CELLS = 1 << 22  # of the rows' means, that are made at a time
LEAST_CURVATURE, MOST_CURVATURE = 1e-150, 1e150  # bounds on the mean's and on a row's, against overflow


class Point(NamedTuple):
    parameters: np.ndarray
    loss: float
    gradient: np.ndarray  # of all but the L1 term


class Objective:
    """The function J, with its gradient. It takes the columns as they are given, until it is `centred`."""

    moments: Moments | None = None
    spread: np.ndarray  # once centred: each column's mean square about the centre

    def __init__(self, data: Dataset, loss: Loss, penalty: Penalty, fit_intercept: bool) -> None:
        self.data, self.blocks, self.loss, self.fit_intercept = data, data.blocks, loss, fit_intercept
        self.penalty = penalty if penalty.columns == data.columns else replace(penalty, columns=data.columns)
        self.arithmetic = Arithmetic(double=not data.extent.single)
        self.centre = np.zeros(data.columns)
        self.free = ~np.zeros(data.columns + 1, bool)  # the parameters of a row that may move
        self.free[-1] = fit_intercept

    def replaced(self, **changes: Any) -> Objective:
        """Return a copy with these attributes replaced."""
        other = object.__new__(Objective)
        vars(other).update(vars(self), **changes)
        return other

    def with_penalty(self, penalty: Penalty) -> Objective:
        """The same loss and rows under another penalty, which spares the same columns."""
        return self.replaced(penalty=replace(penalty, columns=self.data.columns))

    def with_data(self, data: Dataset) -> Objective:
        """J on the same rows under other weights, such as a fold's. The centre and the null model stay."""
        return self.replaced(data=data, blocks=data.blocks, _shares=self.free / data.extent.weight)

    def centred(self, wholly: bool | np.ndarray = False, among: bool | np.ndarray = True) -> Objective:
        """J with constant columns held still, and with those that lie far from 0 measured from their means.

        The others are too, where `wholly`. That costs digits when an outlier has dragged a mean along.
        Columns that are not `among` those to move stay as they are.
        """
        other = Objective(self.data, self.loss, self.penalty, self.fit_intercept)
        other.moments = moments = self.data.moments
        extent, mean, variance, shift, folded = self.data.extent, moments.mean, moments.variance, None, None
        if self.fit_intercept and among is not False:
            far = mean * mean > SHIFT_RATIO**2 * variance
            if np.count_nonzero(far) and (far := far & extent.example.shiftable(moments) & among).any():
                other.centre = shift = np.where(far, mean.astype(np.float32) if extent.single else mean, other.centre)
            if wholly is not False:
                centre = mean if wholly is among is True else np.where(wholly & among, mean, other.centre)
                other.centre, folded = centre, centre - other.centre
        other.spread = variance + (mean - other.centre) ** 2
        other.free[:-1] = moments.varies if self.fit_intercept else other.spread > TINY_DEVIATION**2
        double = not extent.single
        if not double:
            sizes = np.append(np.sqrt(other.spread[other.free[:-1]]), 1)
            double = not FLOAT32_SIZES[0] <= sizes.min() <= sizes.max() <= FLOAT32_SIZES[1]
            offsets = self.data.offset_moments
            double |= max(offsets.highest[0], -offsets.lowest[0]) > FLOAT32_OFFSETS
            double = bool(double or not self.loss.suits_single(self.data))
        other.arithmetic = Arithmetic(double, shift, folded)
        return other

    def standardised(self) -> Objective:
        """J, centred as a StandardScaler would centre the columns if the penalty has scales."""
        if self.penalty.scales is None:
            return self
        return self.centred(wholly=True, among=self.data.extent.example.centrable)

    def use_double(self) -> None:
        if not self.arithmetic.double:
            self.arithmetic = Arithmetic(True, self.arithmetic.shift, self.arithmetic.folded)

    def evaluate(self, parameters: np.ndarray) -> Point:
        return self.point(parameters, *self.sums(parameters))

    def point(self, parameters: np.ndarray, loss: float, gradient: np.ndarray) -> Point:
        """Add the penalty to the results of `sums`, overwriting their gradient."""
        penalty = self.penalty.add_to(gradient, self._shares, parameters, self.data.threads)
        return Point(parameters, loss / self.data.extent.weight + penalty, gradient)

    def repenalised(self, point: Point, old: Penalty) -> Point:
        """Convert a point that was evaluated under the `old` penalty to this one, with no pass over the rows."""
        parameters, loss, gradient = point
        if self.penalty.l2 != old.l2:
            gradient = gradient + (self.penalty.curvature - old.curvature) * parameters
        return Point(parameters, loss - old.value(parameters) + self.penalty.value(parameters), gradient)

    def sums(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """One pass: the weighted sums over rows of the loss and of its gradient."""
        loss, arithmetic = self.loss, self.arithmetic
        return self.blocks.reduce(
            lambda block: block.passes(loss, arithmetic).sums(parameters), lambda a, b: (a[0] + b[0], a[1] + b[1])
        )

    def allowance(self, loss: float, tol: float) -> float:
        """How far above its minimum J may be. An exact fit is done when only rounding is left of J."""
        return tol * loss + self.loss.rounding(self.data, self.arithmetic.double)

    def is_separated_at(self, loss: float) -> bool:
        """Beside a penalty, only a J that has all but vanished shows that the unpenalised columns separate."""
        if self.penalty and (self.penalty.covers_all or loss > EXACT_FIT * self.null_model[1]):
            return False
        return self.loss.separates(self.data, loss)

    def largest_change(self, step: np.ndarray) -> float:
        """Return a bound on how much a step changes any row's linear predictor."""
        sizes = np.abs(step)
        return float((sizes[:, :-1] @ self.reach + sizes[:, -1]).max())

    @cached_property
    def null_model(self) -> tuple[np.ndarray, float]:
        """The best parameters that ignore X, and their loss."""
        parameters = np.zeros((self.loss.outputs, self.data.columns + 1))
        if not self.fit_intercept:
            return parameters, self.loss.at_zero(self.data)
        parameters[:, -1], loss = self.loss.best_constant(self.data)
        return parameters, loss

    @property
    def observed_totals(self) -> np.ndarray:
        """For each class, or for y, its weighted sum times each column and then times 1."""
        loss = self.loss

        def masses(block: Block) -> np.ndarray:
            pieces = block.slices(SLICE_CELLS // loss.mean_count + 1)
            return reduce(np.add, (p.X.transpose_dot(loss.observed(p) * p.row_weights[:, None]) for p in pieces))

        return self.blocks.reduce(masses, operator.add)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each column's root mean square, or 0 if they have not been measured."""
        if self.moments is None:
            return np.zeros(self.data.columns)
        return np.hypot(self.moments.mean, np.sqrt(self.moments.variance))

    @cached_property
    def reach(self) -> np.ndarray:
        """How far each column goes from the centre."""
        assert self.moments is not None
        return np.maximum(self.moments.highest - self.centre, self.centre - self.moments.lowest)

    @cached_property
    def redundant_groups(self) -> list[slice]:
        """One-hot groups that add up to the intercept's column, with no penalty to settle which of them moves."""
        assert self.moments is not None
        groups, shares = list(self.data.extent.example.groups if self.fit_intercept else ()), self.moments.mean
        groups = [g for g in groups if self.free[g].any() and shares[g].sum() > 1 - 1e-12]
        return [g for g in groups if self.penalty.unpenalised[g].all()]

    def least_norm(self, parameters: np.ndarray) -> np.ndarray:
        """Return the same fit, with a sum of 0 over each redundant group and over a softmax's intercepts."""
        if not (self.redundant_groups or self.loss.is_coupled):
            return parameters
        parameters = parameters.copy()
        for group in self.redundant_groups:
            means = parameters[:, group].sum(axis=1) / self.free[group].sum()
            parameters[:, group] -= np.outer(means, self.free[group])
            parameters[:, -1] += means
        if self.loss.is_coupled:
            parameters[:, -1] -= parameters[:, -1].sum() / len(parameters)
        return parameters

    @cached_property
    def held(self) -> np.ndarray:
        """The parameters that a Hessian leaves out: the constant columns', and a level of each redundant group."""
        held = ~self.free
        for group in self.redundant_groups:
            held[group.start + self.data.moments.mean[group].argmax()] = True
        return held

    @cached_property
    def _shares(self) -> np.ndarray:
        return self.free / self.data.extent.weight


def move_origin(parameters: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Return the parameters that give the same linear predictors once `distance` is subtracted from the columns."""
    moved = parameters.copy()
    if np.count_nonzero(distance):
        moved[:, -1] += np.einsum("ij,j", parameters[:, :-1], distance)
    return moved


@dataclass(frozen=True)
class Parabola(Squared):
    """A quadratic loss with a given curvature, which is all that is used of it."""

    curvature: float = 2.0

    @property
    def curvature_bound(self) -> float:
        return self.curvature


def bounded(objective: Objective, *starts: np.ndarray) -> Objective:
    """Return a quadratic stand-in from which learning rates can be measured, if the loss's curvature has no bound.

    Each row is weighted by the most curvature that it has on its way to being fitted from any of the `starts`,
    which default to the null model.
    """
    loss, arithmetic = objective.loss, objective.arithmetic
    if loss.curvature_bound < np.inf:
        return objective
    starts = starts or (objective.null_model[0],)

    def steepest(block: Block) -> np.ndarray:
        curvatures = (block.passes(loss, arithmetic).curvatures(start)[0] for start in starts)
        return np.fmin(loss.steepest(block, reduce(np.maximum, curvatures)), MOST_CURVATURE)

    total = objective.blocks.reduce(lambda block: float(steepest(block).sum()), operator.add)
    mean = max(total / objective.data.extent.weight, LEAST_CURVATURE)
    blocks = objective.blocks.map(lambda block: block.weighted(steepest(block) / mean))
    return objective.replaced(loss=Parabola(curvature=mean), blocks=blocks)
