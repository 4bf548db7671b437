"""Hessians from a sample: the sum over rows of ``weight * d2loss/dz2 (x) a a^T``, where ``a = (x - centre, 1)``."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from gdcore.curvature.crossed import Crossed
from gdcore.curvature.factors import Cholesky
from gdcore.curvature.pooled import MOST_TIERS
from gdcore.curvature.sample import FEWEST_ROWS, ROWS_PER_COLUMN, Sample, sample_size
from gdcore.curvature.schur import Arrowhead, Schur, sum_over_pairs
from gdcore.matrices import Partition
from gdcore.objective import CALL_SECONDS, Objective

MOST_CELLS = 1 << 26  # of the factors: half a gigabyte, or 8,192 parameters
FEWEST_ROWS_PER_COLUMN = 5  # with fewer, a sampled Gram matrix is too near singular to precondition
POOLED_OUTPUTS, POOLED_COLUMNS = 8, 16  # with fewer, a block for each is cheap enough to go to at once
CROSSED_PASSES = 10  # for each of several large categories: what conjugate gradients are taken to cost
MOST_CHANGE = 2.0  # of a linear predictor: a level that would move further alone is given more curvature
LONGEST_STEP = 1e6  # roughly, of a level that has no curvature of its own

# The part of a step's fall in J that conjugate gradients may leave:
ROUNDING = 1e-20  # of the null model's loss, which they never seek
ROUGH_SHARE = 1e-2  # of the fall, far from the minimum. Nearer, the share is that of the fall in J
STEADY_SHARE = 1e-4  # of the fall, if L-BFGS corrects the step, and so needs the same operator each time


class Form(NamedTuple):
    """Which of a Hessian's entries are formed."""

    partition: Partition
    coupled: bool  # with those between outputs
    is_exact: bool  # none is left out
    rows: int  # behind each Gram matrix
    seconds: float  # the nominal cost of a build
    is_pooled: bool = False  # all the outputs share one Gram matrix

    @property
    def is_crossed(self) -> bool:
        """Whether it has several large categories, and so is solved with by conjugate gradients."""
        return len(self.partition.groups) > 1


def forms_for(objective: Objective) -> list[Form]:
    """List the forms of the Hessian that fit in memory, from the cheapest to the most exact."""
    data, loss = objective.data, objective.loss
    partitions, blocks = data.extent.example.partitions(data.extent.cells), loss.outputs if loss.is_coupled else 1
    forms = []
    most_pooled_cells = min(MOST_CELLS / MOST_TIERS, data.extent.cells)  # so that solving costs less than a pass
    is_large = blocks >= POOLED_OUTPUTS and data.columns >= POOLED_COLUMNS
    if is_large and not partitions[-1].groups and data.columns**2 <= most_pooled_cells:
        cost = _cost(objective, partitions[-1], 1, 1, data.columns, sample_passes=1)
        forms.append(Form(partitions[-1], False, False, *cost, is_pooled=True))
    by_partition = []
    for partition in partitions:
        size = partition.size + 1
        if blocks * size * (size + partition.levels) <= MOST_CELLS:
            is_exact = len(partition.groups) <= 1 and not loss.is_coupled
            by_partition.append(Form(partition, False, is_exact, *_cost(objective, partition, blocks, blocks, size)))
    if by_partition:  # they have the same entries
        forms.append(min(by_partition, key=lambda form: form.seconds))
    if loss.is_coupled and (size := (blocks - 1) * (data.columns + 1)) ** 2 <= MOST_CELLS:
        whole = Partition(data.columns)
        forms.append(Form(whole, True, True, *_cost(objective, whole, blocks * (blocks - 1) // 2, 1, size)))
    return [form for i, form in enumerate(forms) if all(form.seconds < later.seconds for later in forms[i + 1 :])]


def _cost(
    objective: Objective, partition: Partition, grams: int, factors: int, size: int, sample_passes: int = 4
) -> tuple[int, float]:
    """Choose the rows of each Gram matrix, so that all cost about two passes, and estimate a build's seconds."""
    data, extent = objective.data, objective.data.extent
    row_seconds = (extent.cells / extent.rows + 8) ** 2 * extent.example.product_seconds
    affordable = 2 * data.pass_seconds / (grams * row_seconds)
    rows = int(min(max(affordable, FEWEST_ROWS_PER_COLUMN * data.columns), ROWS_PER_COLUMN * data.columns))
    rows = min(max(rows, FEWEST_ROWS * (2 if grams == 1 else 1)), extent.rows)
    if partition.groups:  # a rare level needs every row that it has
        rows = sample_size(objective, 1)
    gram = rows * (row_seconds + 4e-9) + partition.size * (partition.size + partition.levels) * 2e-9
    gram += partition.levels * partition.size**2 * 1e-11
    if len(partition.groups) > 1:
        gram += CROSSED_PASSES * len(partition.groups) * data.pass_seconds
    sampling = sample_passes * sample_size(objective, 1) / extent.rows * data.pass_seconds
    return rows, sampling + grams * (gram + CALL_SECONDS) + factors * (size**2 * (size * 4e-12 + 2e-9) + CALL_SECONDS)


class Hessian:
    """A factored estimate of the Hessian, from the sample.

    Given `kept`, it is instead a lower bound in float64, from just those rows without their sampling weights.
    Given the `gradient`, several categories have the steps of their levels kept short.
    """

    def __init__(
        self,
        sample: Sample,
        form: Form,
        parameters: np.ndarray,
        ridge: np.ndarray,
        kept: np.ndarray | bool | None = None,
        gradient: np.ndarray | None = None,
    ) -> None:
        self._objective = sample.objective
        self._sample, self._form, self._is_estimate = sample, form, kept is None
        self._shares = sample.sampling_weights if kept is None else kept
        self._blocks: list[Schur[Cholesky] | Crossed] = []  # one for each output, unless they are alike or coupled
        self.factors: list[Cholesky] = []
        self._flat_levels = 0
        if form.coupled:
            self.factors.append(self._couple(sample.means(parameters), ridge))
        else:
            for output, curvatures in enumerate(np.ascontiguousarray(sample.curvatures(parameters))):
                self._add_block(curvatures, ridge, None if gradient is None else gradient[output])
        self.weakest = min([factor.weakest for factor in self.factors])

    @property
    def deficiency(self) -> int:
        return sum(factor.deficiency for factor in self.factors) + self._flat_levels

    @property
    def is_iterative(self) -> bool:
        """Whether conjugate gradients solve with the true Hessian, so that a step needs no correction by L-BFGS."""
        return self._form.is_crossed and self._shares is None and not self._objective.loss.is_coupled

    def _weights(self, curvatures: np.ndarray) -> np.ndarray:
        return curvatures if self._shares is True or self._shares is None else curvatures * self._shares

    def _gram(self, curvatures: np.ndarray) -> np.ndarray:
        return self._sample.gram(self._weights(curvatures), self._form.partition, self._form.rows, self._is_estimate)

    def _add_block(self, curvatures: np.ndarray, ridge: np.ndarray, gradient: np.ndarray | None) -> None:
        objective, sample, partition, gram = self._objective, self._sample, self._form.partition, self._gram(curvatures)
        block: Schur[Cholesky] | Crossed
        if gradient is not None and not objective.loss.is_quadratic:
            if self._form.is_crossed:
                ridge = _restraining(ridge, gram, partition, gradient)
            elif len(groups := sample.block.X.groups) > 1:
                ridge = _with_floor(ridge, groups, gradient)
        if self._form.is_crossed:
            categories = sample.block.X.categories([partition.groups[-1], *partition.groups[:-1]])
            block = Crossed(
                categories, self._weights(curvatures), gram, partition, ridge, objective.free, objective.held
            )
        else:
            factor = partial(Cholesky, held=None if sample.held is None else sample.held[partition.places])
            block = Schur.of_gram(gram, partition, ridge, sample.held, factor, objective.data.threads)
        self._blocks.append(block)
        self.factors.append(block.factor)
        self._flat_levels += block.flat_levels

    def _goal(self, falls: np.ndarray) -> np.ndarray:
        """Return how much of each fall in J conjugate gradients may leave."""
        null_loss = self._objective.null_model[1]
        if not self.is_iterative:
            return STEADY_SHARE * falls
        shares = ROUNDING if self._objective.loss.is_quadratic else np.minimum(falls / (null_loss or 1), ROUGH_SHARE)
        return np.maximum(shares * falls, ROUNDING * null_loss)

    def _solve(self, block: Schur[Cholesky] | Crossed, gradient: np.ndarray) -> np.ndarray:
        return block.solve(gradient, self._goal) if isinstance(block, Crossed) else block.solve(gradient)

    def _couple(self, probabilities: np.ndarray, ridge: np.ndarray) -> Cholesky:
        """The output with the most curvature is held still, which removes the direction in which all move alike."""
        outputs, columns = probabilities.shape[1], probabilities.T
        masses = columns * self._sample.weights
        still = int(np.vecdot(masses, 1 - columns).argmax())
        self._moving, self._spread = _around(outputs, still)
        order, held = [*self._moving.tolist(), still], self._sample.held
        matrix = sum_over_pairs(lambda w: Arrowhead.of(self._gram(w)), masses, columns, order, outputs - 1, ridge).core
        return Cholesky(matrix, matrix.diagonal(), None if held is None else np.tile(held, outputs - 1))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """Coupled outputs get steps that sum to 0, since moving all alike changes only the penalty."""
        if not self._objective.loss.is_coupled:
            return self._solve(self._blocks[0], gradient)
        if self._form.coupled:
            solution = self.factors[0].solve(gradient.take(self._moving, 0).reshape(1, -1))
            return self._spread.dot(solution.reshape(len(self._moving), -1))
        step = np.vstack([self._solve(block, row[None]) for block, row in zip(self._blocks, gradient, strict=True)])
        return step - step.mean(axis=0)


def _restraining(ridge: np.ndarray, gram: np.ndarray, partition: Partition, gradient: np.ndarray) -> np.ndarray:
    """Add to the ridge of each level whose own Newton step is over MOST_CHANGE. Near a minimum, none is.

    Among very many levels some always have little curvature, and the line search would cut every level's step for them.
    """
    ridge, first = ridge.copy(), partition.size + 1
    for group in partition.groups:
        last = first + group.stop - group.start
        ridge[group] = np.maximum(ridge[group], np.abs(gradient[group]) / MOST_CHANGE - gram[first:last, -1])
        first = last
    return ridge


def _with_floor(ridge: np.ndarray, groups: Sequence[slice], gradient: np.ndarray) -> np.ndarray:
    """Give every level a little curvature, which vanishes with the gradient, as in Levenberg and Marquardt's method.

    Levels that separate rows together lose all of theirs, and their steps would grow until no digit of a sum is left.
    """
    ridge = ridge.copy()
    for group in groups:
        ridge[group] = np.maximum(ridge[group], np.abs(gradient[group]).max() / LONGEST_STEP)
    return ridge


@lru_cache(4)
def _around(outputs: int, still: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the outputs other than `still`, and the matrix that turns their steps into centred steps for all."""
    moving = np.flatnonzero(np.arange(outputs) != still)
    return moving, (np.eye(outputs) - 1 / outputs).take(moving, 1)
