"""The pseudo-inverse of the least-squares Hessian, to the accuracy of a QR factorisation.

A Gram matrix squares the condition number, so it cannot tell a weak direction (high powers in a polynomial)
from one that is truly null (a repeated column). The strong directions are factored from it. The weak ones
are measured again on the rows themselves, and those that are only rounding are dropped.
"""

from __future__ import annotations

import operator

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from gdcore._native import SCORES, SQUARED
from gdcore.objective import EPSILON, SINGLE_EPSILON, CentredObjective
from gdcore.sources.block import Block, Hypothesis
from gdcore.sources.moments import centred_gram

WEAK = 1e-8  # a squared pivot, on a unit diagonal, that has lost half its digits
SINGLE_WEAK = 1e-4  # the same for sums in float32
NULL = 1e-24  # what rounding in the strong directions leaks into a null one
SLICE_CELLS = 1 << 20


class GramInverse:
    """If float32 cannot resolve the matrix, the objective goes over to float64."""

    def __init__(self, objective: CentredObjective) -> None:
        problem, free = objective.problem, objective.free[:-1]
        self._objective, self._ridge = objective, problem.l2 / problem.most_curvature
        self._scale = np.divide(1, np.sqrt(objective.spread + self._ridge), out=np.zeros(len(free)), where=free)
        factor, order, rank = self._factor(WEAK if objective.hypothesis.double else SINGLE_WEAK)
        if rank < free.sum() and not objective.hypothesis.double:
            objective.use_double()
            factor, order, rank = self._factor(WEAK)
        self._strong, is_weak = order[:rank], free[order[rank:]]
        self._triangle = np.asfortranarray(factor[:rank, :rank])
        # In the user's units: weak directions of unit curvature; dropped ones too; and those, orthonormal.
        self._weak = self._dropped = self._null = np.zeros((0, len(free)))
        if is_weak.any():  # each weak column, less its best fit by the strong ones
            directions = np.zeros((len(free), is_weak.sum()))
            directions[order[rank:][is_weak], np.arange(is_weak.sum())] = 1
            rest = factor[rank:, :rank][is_weak].T
            directions[self._strong] = -linalg.solve_triangular(self._triangle, rest, trans="T", lower=True)
            self._sort_weak(linalg.qr(directions, mode="economic")[0].T)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """The step of least norm, for a row of weights an output."""
        step, strong, scale = gradient @ self._weak.T @ self._weak, self._strong, self._scale
        if len(strong):
            solution = linalg.cho_solve((self._triangle, True), (gradient * scale)[:, strong].T, check_finite=False)
            step[:, strong] += solution.T * scale[strong]
        return (step - step @ self._null.T @ self._null) / self._objective.problem.most_curvature

    def forgone(self, gradient: np.ndarray) -> tuple[float, int]:
        """The fall in J that the dropped directions would bring, and how many they are."""
        slopes = gradient @ self._dropped.T
        return float(np.vdot(slopes, slopes)) / (2 * self._objective.problem.most_curvature), len(self._dropped)

    def drop_nothing(self) -> None:
        self._weak = np.vstack([self._weak, self._dropped[self._measurable]])
        self._dropped = self._null = self._null[:0]

    def _factor(self, weak_pivot: float) -> tuple[np.ndarray, np.ndarray, int]:
        """Cholesky's, strongest column first, for as long as the pivots are strong."""
        objective = self._objective
        gram = centred_gram(objective.blocks, objective.shift, objective.offset, objective.hypothesis.double)
        gram.flat[:: len(gram) + 1] += self._ridge
        gram *= self._scale
        gram *= self._scale[:, None]
        factor, order, rank, _ = lapack.dpstrf(gram.T, tol=weak_pivot, lower=True, overwrite_a=True)
        return factor, order - 1, rank

    def _sort_weak(self, directions: np.ndarray) -> None:
        objective, scale = self._objective, self._scale
        weights = directions * scale
        curvatures, rotation = linalg.eigh(_gram_of_scores(objective, weights) + self._ridge * weights @ weights.T)
        directions, floor = rotation.T @ directions, max(NULL, 16 * EPSILON * curvatures[-1])
        # The cells themselves are rounded, in proportion to their size before centring.
        epsilon = SINGLE_EPSILON if objective.problem.extent.single else EPSILON
        is_null = curvatures <= np.maximum(directions**2 @ (epsilon * objective.sizes * scale) ** 2, floor)
        units = directions * scale / np.sqrt(np.maximum(curvatures, floor))[:, None]
        self._weak, self._dropped, self._measurable = (
            units[~is_null],
            units[is_null],
            curvatures[is_null] > floor,
        )
        if is_null.any():
            null = directions[is_null]
            # Rounding, in a small column that takes no part, would loom large in that column's own units.
            null[:, np.abs(null).max(axis=0) < 10 * np.sqrt(max(curvatures[is_null].max(), NULL))] = 0
            self._null = linalg.qr((null * scale).T, mode="economic")[0].T


def _gram_of_scores(objective: CentredObjective, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of ``z z^T``, where ``z = weights @ (x - centre)``."""
    parameters = np.column_stack([weights, np.zeros(len(weights))])
    hypothesis = Hypothesis(SQUARED, len(weights), True, objective.hypothesis.shift, objective.offset)
    slice_rows = SLICE_CELLS // len(weights) + 1

    def of_block(block: Block) -> np.ndarray:
        total = np.zeros((len(weights) + 1,) * 2)
        for start in range(0, len(block), slice_rows):
            rows = block.take(slice(start, start + slice_rows))
            scores = rows.labelled(None, None).predict(hypothesis, parameters, SCORES)[0]
            total += Block(scores, None, rows.weights, 0, block.threads).gram(None, True)
        return total

    gram = objective.blocks.reduce(of_block, operator.add)
    return gram[:-1, :-1] / gram[-1, -1]
