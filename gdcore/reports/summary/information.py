"""The Hessian of the summed loss over every row, and the variances that its inverse gives.

It is formed in a `Basis`: coordinates in which it can be inverted even if columns are collinear.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from gdcore._native import MEANS
from gdcore.curvature.factors import PivotedCholesky
from gdcore.curvature.pseudo_inverse import PseudoInverse, cell_noise, gram_of_scores, hessian_times, in_slices
from gdcore.curvature.schur import Arrowhead, Schur, sum_over_pairs
from gdcore.encoding.terms import Terms
from gdcore.matrices import Partition
from gdcore.objective import Objective, Squared
from gdcore.solvers.least_squares import MOST_COLUMNS
from gdcore.sources.block import Block

MOST_CELLS = 1 << 25  # of the Hessian as it is stored; a few arrays of that size make a gigabyte
MOST_PROJECTED = 1 << 27  # cells of the columns that have absorbed levels projected out: a gigabyte
LARGE_LEVELS = 100  # a category with more is absorbed by default, where that saves much
SLOW_PRODUCTS = 4e9  # multiply-adds in the variances of all levels, which take about a second
MOST_COUPLED = 100  # classes, each pair of which costs a pass
ESTIMABLE = 1e-7  # the share of a standardised term that may lie in null directions, by rounding
WEAK = 1e-7  # a squared pivot that would leave the variances under nine digits
FLAT = 1e-13  # a squared pivot that is only rounding
LEAST_PROBABILITY = 1e-8  # of an absent class: less would cost the inverse more digits than this does


def default_absorbed(columns: Terms) -> tuple[int, ...]:
    """Return the large categories if errors for their levels are out of reach or would take seconds, or else none."""
    large = tuple(index for index, term in columns.categories.items() if term.width > LARGE_LEVELS)
    if not large:
        return ()
    levels = max(term.width for term in columns.one_hot.values())
    dense = columns.width - levels + 1
    is_slow = len(large) > 1 and dense * dense * columns.width > SLOW_PRODUCTS
    return large if is_slow or not _is_affordable(dense, levels, 1) else ()


def _is_affordable(dense: int, levels: int, coupled: int) -> bool:
    return dense <= MOST_COLUMNS + 1 and dense * (dense + coupled * levels) <= MOST_CELLS and coupled < MOST_COUPLED


def affordable_partition(columns: Terms, coupled: int) -> Partition:
    """Set the largest category apart from the core, or raise if the Hessian of `coupled` outputs is too large."""
    groups = sorted(map(columns.span, columns.one_hot), key=lambda group: group.start - group.stop)
    levels = groups[0].stop - groups[0].start if groups else 0
    size = columns.width - levels
    if not _is_affordable(dense := coupled * (size + 1), levels, coupled):
        beside = f", beside the {coupled * levels:,} of the largest categorical column" if groups else ""
        remedy = "List categorical columns in absorb=, fit" if groups and coupled == 1 else "Fit"
        raise ValueError(
            f"Standard errors need a dense matrix for {dense:,} coefficients{beside}. The limits are {MOST_COLUMNS:,} "
            f"such coefficients, {MOST_CELLS:,} for their number times that of all coefficients, and {MOST_COUPLED} "
            f"classes. {remedy} fewer columns, levels or classes, or call summary() without data for the estimates "
            "alone."
        )
    return Partition.without(columns.width, groups[:1])


def absorbing_partition(columns: Terms, absorbed: tuple[int, ...]) -> Partition:
    """Set the absorbed categories apart from the core, or raise if the core is too large to project."""
    partition = Partition.without(columns.width, [columns.span(index) for index in absorbed])
    if partition.size > MOST_COLUMNS or partition.size * columns.width > MOST_PROJECTED:
        raise ValueError(
            f"Standard errors are too costly for {partition.size:,} coefficients beside {partition.levels:,} absorbed "
            f"levels. The limits are {MOST_COLUMNS:,} such coefficients, and {MOST_PROJECTED:,} for their number times "
            "that of all coefficients. List more columns in absorb=, or fit fewer."
        )
    return partition


class Basis:
    """Coordinates for a row of parameters: the `size` of the dense core, and then the largest category's `levels`.

    `vectors` has a row of parameters for each. Constant columns and one level of each category are left out. A basis
    that `is_refined` also leaves out collinear directions. It replaces a nearly collinear column by what the others
    leave of it, and measures that on the rows, since a Gram matrix would lose its digits.
    """

    def __init__(self, objective: Objective, partition: Partition, is_refined: bool = False) -> None:
        self.partition, self.is_refined, width = partition, is_refined, objective.data.columns + 1
        self.centre, self._arithmetic = objective.centre, objective.arithmetic
        self._positions = np.append(partition.gram_rows(width - 1), partition.size)  # in a Gram matrix, by parameter
        moving, in_core = ~objective.held, self._positions <= partition.size
        self._strong, self.levels = np.flatnonzero(moving & in_core), np.flatnonzero(moving & ~in_core)
        self._weak = self._null = np.zeros((0, width))
        if is_refined:
            noise = cell_noise(objective.data.extent.example.epsilon) * objective.sizes
            inverse = PseudoInverse(objective.replaced(loss=Squared(), free=moving), partition, noise)
            self._strong, self._weak, self._null = inverse.directions()
        self.size, identity = len(self._strong) + len(self._weak), sparse.eye_array(width, format="csr")
        self.vectors = sparse.vstack([identity[self._strong], self._weak, identity[self.levels]], "csr")

    @property
    def has_null(self) -> bool:
        """Whether any collinear direction is left out."""
        return len(self._null) > 0

    def coordinates(self, contrasts: Any) -> Any:
        """Express sparse contrasts of the uncentred parameters in these coordinates."""
        return centred(contrasts, self.centre) @ self.vectors.T

    def gram(self, block: Block, weights: np.ndarray) -> Arrowhead:
        """Return a block's weighted Gram matrix in these coordinates."""
        if weights.min(initial=0) < 0:  # the kernel takes their roots
            plus, minus = (self.gram(block, np.maximum(signed, 0)) for signed in (weights, -weights))
            return Arrowhead(*map(np.subtract, plus, minus))
        order = None if weights.all() else np.flatnonzero(weights)
        whole = block.X.gram(weights, self._arithmetic, order, self.partition)
        strong, levels, count = self._positions[self._strong], self._positions[self.levels], len(self._strong)
        gram = np.empty((self.size + len(levels), self.size))
        gram[:count, :count], gram[self.size :, :count] = whole[np.ix_(strong, strong)], whole[np.ix_(levels, strong)]
        if len(self._weak):
            on_rows = self._weak, self._arithmetic, block.weighted(weights)
            gram[:, count:] = self.vectors @ in_slices(hessian_times, *on_rows).T
            gram[count : self.size, :count] = gram[:count, count:].T
            gram[count : self.size, count:] = in_slices(gram_of_scores, *on_rows)
        return Arrowhead.of(gram, whole[levels, -1])

    def coupled_gram(self, block: Block, first: np.ndarray, second: np.ndarray, order: list[int]) -> Arrowhead:
        """Return `sum_over_pairs` of a block's Gram matrices, for all the classes in `order` but the last."""
        return sum_over_pairs(partial(self.gram, block), first, second, order, len(order) - 1, np.zeros(self.size))

    def identifies(self, objective: Objective, contrasts: Any) -> np.ndarray:
        """Whether each contrast of the uncentred parameters has one value for given linear predictors."""
        constant, means = ~objective.free[:-1], objective.data.moments.mean
        slopes, intercepts = contrasts[:, :-1][:, constant], contrasts[:, [-1]]
        excess = slopes - intercepts @ sparse.csr_array(means[None, constant])  # such a column repeats the intercept's
        identified = abs(excess).sum(axis=1) <= ESTIMABLE * abs(slopes).sum(axis=1)
        if self.has_null:
            deviations = np.sqrt(np.append(objective.spread, 1))
            scales = np.divide(1, deviations, out=np.zeros(len(deviations)), where=objective.free)
            standardised = centred(contrasts, objective.centre) * scales
            null = linalg.qr((self._null * deviations).T, mode="economic")[0]
            lengths = np.sqrt((standardised * standardised).sum(axis=1))
            identified &= np.linalg.norm(standardised @ null, axis=1) <= ESTIMABLE * lengths
        return identified


def centred(rows: Any, centre: np.ndarray) -> sparse.csr_array:
    """Turn sparse rows ``(x, t)`` into ``(x - t * centre, t)``, which go with the parameters of centred columns."""
    return sparse.csr_array(rows - rows[:, [-1]] @ sparse.csr_array(np.append(centre, 0)[None]))


class Inverse:
    """The inverse of a Hessian H. It raises LinAlgError if a squared pivot, on a unit diagonal, is under `weak`."""

    def __init__(self, matrix: Arrowhead, weak: float, threads: int) -> None:
        self.core, (levels, self.outputs, width) = matrix.core, matrix.cross.shape
        self.diagonal = np.append(self.core.diagonal(), matrix.blocks.diagonal(0, 1, 2))
        if not (self.diagonal > 0).all():
            raise np.linalg.LinAlgError("A column has no curvature.")
        self.size = size = width // self.outputs

        def factor(complement: np.ndarray, sizes: np.ndarray) -> PivotedCholesky:
            return PivotedCholesky(complement.copy(), sizes**-0.5, weak)

        schur = Schur(matrix, factor, slice(size), slice(size, None), threads)
        if len(schur.factor.strong) < width:
            raise np.linalg.LinAlgError("Columns are collinear.")
        self.solve, self.solve_core = schur.solve, schur.factor.solve
        self.means = schur.means.to_array().reshape(matrix.cross.shape) if levels else matrix.cross
        self.blocks = schur.inverse_blocks if levels else matrix.blocks  # D^-1

    def trace(self, matrix: Arrowhead) -> float:
        """Return the trace of ``H^-1 @ matrix``."""
        return float(np.trace(self.solve_core(self.within(matrix).core)) + np.vdot(self.blocks, matrix.blocks))

    def variances(self, contrasts: Any, meat: Arrowhead | None = None) -> np.ndarray:
        """Return ``c H^-1 c``, or the sandwich ``c H^-1 meat H^-1 c``, for each output and each sparse row c.

        The meat's core is measured `within` levels.
        """
        size, levels = self.size, contrasts[:, self.size :]
        variances, blocks = np.empty((self.outputs, contrasts.shape[0])), self.blocks
        if meat is not None:
            cross, blocks = self.blocks @ meat.cross, self.blocks @ meat.blocks @ self.blocks
        for k in range(self.outputs):
            reduced = -(levels @ self.means[:, k])
            reduced[:, k * size : (k + 1) * size] += contrasts[:, :size].toarray()
            solved = self.solve_core(reduced)
            partner = reduced if meat is None else solved @ meat.core + 2 * (levels @ cross[:, k])
            variances[k] = np.vecdot(solved, partner) + (levels * levels) @ blocks[:, k, k]
        return variances

    def within(self, matrix: Arrowhead) -> Arrowhead:
        """Turn a sum over rows into what it would be if the core were measured from its mean in each level."""
        cross, axes = matrix.cross - matrix.blocks @ self.means, ([0, 1], [0, 1])
        core = matrix.core - np.tensordot(self.means, cross, axes) - np.tensordot(matrix.cross, self.means, axes)
        return Arrowhead(core, cross, matrix.blocks)


class Information:
    """The Hessian of an objective's summed loss and penalty.

    Each row of `systems` lists outputs that are solved for together: one alone, or all classes but the `reference`.
    All systems have the same Hessian. `absent` marks, by class and column, the coefficients that fall for ever because
    the class never occurs there.
    """

    inverse: Inverse  # at the parameters last given to `invert`
    exact_change = 1e-7  # of a linear predictor: a step that makes no more is not worth even a cheap new Hessian

    def __init__(self, objective: Objective, absent: np.ndarray, partition: Partition, reference: int | None) -> None:
        self.objective, self.absent, self.partition = objective, absent, partition
        self.precisions = objective.penalty.curvature * objective.data.extent.weight  # of the prior that L2 amounts to
        self.is_penalised, outputs = bool(self.precisions.any()), np.arange(objective.loss.outputs)
        self.is_shrunk = self.is_penalised and bool(objective.penalty.l2)  # by more than its curves' own penalty
        self.systems = outputs[:, None] if reference is None else np.delete(outputs, reference)[None]
        self._order = sorted(range(len(outputs)), key=lambda output: output == reference)  # the reference comes last

    @cached_property
    def basis(self) -> Basis:
        """The coordinates of the inverse, which `invert` may replace."""
        return Basis(self.objective, self.partition)

    def invert(self, parameters: np.ndarray, expected: bool = False) -> None:
        """Invert the observed Hessian, or its mean over y. It raises LinAlgError if curvature has been lost."""
        threads = self.objective.data.threads
        if not self.basis.is_refined:
            with suppress(np.linalg.LinAlgError):
                self.inverse = Inverse(self._hessian(parameters, expected), WEAK, threads)
                return
            self.basis = Basis(self.objective, self.partition, is_refined=True)
        self.inverse = Inverse(self._hessian(parameters, expected), FLAT, threads)

    def identifies_on(self, objective: Objective, contrasts: Any) -> np.ndarray:
        """Whether each contrast has one value for given linear predictors of another objective's rows."""
        return Basis(objective, self.partition, is_refined=True).identifies(objective, contrasts)

    def rank(self) -> float:
        """Return the number of parameters in one system, or under a penalty their effective number."""
        count = float(self.systems.shape[1] * self.basis.vectors.shape[0])
        return count - self.inverse.trace(self._penalty()) if self.is_penalised else count

    def newton_step(self, gradient: np.ndarray) -> np.ndarray:
        """Return the step for this gradient of the mean loss."""
        step, vectors = np.zeros(gradient.shape), self.basis.vectors
        for system in self.systems:
            step[system] = self.inverse.solve(gradient[system] @ vectors.T) @ vectors
        if self.objective.loss.is_coupled:
            step -= step.mean(axis=0)  # moving every output alike changes only the penalty
        return step * self.objective.data.extent.weight

    def robust_meat(self, parameters: np.ndarray, system: np.ndarray) -> Arrowhead:
        """Return the sum over rows of ``g g^T``, for a row's gradient g, with the core measured within levels."""
        loss, arithmetic, basis, order = self.objective.loss, self.objective.arithmetic, self.basis, self._order

        def of_block(block: Block) -> Arrowhead:
            residuals = block.passes(loss, arithmetic).residuals(parameters)
            if loss.is_coupled:  # a row's residuals add up to 0, so their outer product too is a sum over pairs
                return basis.coupled_gram(block, -residuals, residuals, order)
            return basis.gram(block, residuals[system[0]] ** 2)

        return self.inverse.within(self.objective.blocks.reduce(of_block, Arrowhead.plus))

    def _hessian(self, parameters: np.ndarray, expected: bool) -> Arrowhead:
        loss, arithmetic, basis, order = self.objective.loss, self.objective.arithmetic, self.basis, self._order
        signs = signs_of(self.objective, self.absent) if self.absent.any() else None

        def of_block(block: Block) -> Arrowhead:  # Dask sends this to its workers, so it must not refer to self
            if not loss.is_coupled:
                return basis.gram(block, block.curvatures(loss, arithmetic, parameters, expected))
            p = block.passes(loss, arithmetic).predict(parameters, MEANS)[0]
            if signs is not None:
                p += LEAST_PROBABILITY * (block.X.scores(signs) > 0)
                p /= p.sum(axis=1, keepdims=True)
            return basis.coupled_gram(block, p.T * block.row_weights, p.T, order)

        hessian = self.objective.blocks.reduce(of_block, Arrowhead.plus)
        return hessian.plus(self._penalty()) if self.is_penalised else hessian

    def prior(self) -> Arrowhead:
        """Return the penalty's Hessian for one output."""
        vectors, size = self.basis.vectors, self.basis.size
        whole = vectors @ sparse.diags_array(self.precisions) @ vectors.T
        return Arrowhead.of(whole[:, :size].toarray(), whole.diagonal()[size:])

    def _penalty(self) -> Arrowhead:
        """Return the penalty's Hessian. A softmax's is for the differences from the reference class."""
        loss, one = self.objective.loss, self.prior()
        shares = np.eye(self.systems.shape[1]) - loss.is_coupled / loss.outputs
        return Arrowhead(*(np.kron(shares, part) for part in one))


def signs_of(objective: Objective, marks: np.ndarray) -> np.ndarray:
    """Return coefficients whose linear predictor is above 0 just where a marked column, of one sign, is not 0."""
    return np.pad(marks * np.sign(objective.data.moments.mean), ((0, 0), (0, 1)))
