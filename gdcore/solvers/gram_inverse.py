"""The pseudo-inverse of the least-squares Hessian, to the accuracy of a QR factorisation.

A Gram matrix squares the condition number, so it cannot tell a weak direction (high powers in a polynomial)
from one that is truly null (a repeated column). The strong directions are factored from it. The weak ones
are measured again on the rows themselves, and those that are only rounding are dropped.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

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

Inverse = Callable[[np.ndarray], np.ndarray]  # of a row of weights for each output


def gram_inverse(objective: CentredObjective) -> Inverse:
    """If float32 cannot resolve the matrix, the objective goes over to float64."""
    problem, free = objective.problem, objective.free[:-1]
    ridge = problem.l2 / problem.most_curvature
    scale = np.divide(1, np.sqrt(objective.spread + ridge), out=np.zeros(problem.columns), where=free)
    gram = centred_gram(objective.blocks, objective.shift, objective.offset, objective.hypothesis.double)
    gram.flat[:: len(gram) + 1] += ridge
    gram *= scale
    gram *= scale[:, None]
    weak_pivot = WEAK if objective.hypothesis.double else SINGLE_WEAK
    factor, order, rank, _ = lapack.dpstrf(gram.T, tol=weak_pivot, lower=True, overwrite_a=True)
    if rank < free.sum() and not objective.hypothesis.double:
        objective.use_double()
        return gram_inverse(objective)
    strong, is_weak = order[:rank] - 1, free[order[rank:] - 1]
    triangle = np.asfortranarray(factor[:rank, :rank])

    # Each weak column, less its best fit by the strong ones.
    directions = np.zeros((is_weak.sum(), problem.columns))
    directions[np.arange(len(directions)), order[rank:][is_weak] - 1] = 1
    weak = null = directions
    if len(directions):
        fits = linalg.solve_triangular(triangle, factor[rank:, :rank][is_weak].T, trans="T", lower=True)
        directions[:, strong] = -fits.T
        weak, null = _split_weak(objective, linalg.qr(directions.T, mode="economic")[0].T, scale, ridge)

    def solve(gradient: np.ndarray) -> np.ndarray:
        step = gradient @ weak.T @ weak
        if rank:
            scaled = (gradient * scale)[:, strong].T
            step[:, strong] += (
                linalg.cho_solve((triangle, True), scaled, check_finite=False).T * scale[strong]
            )
        return (step - step @ null.T @ null) / problem.most_curvature

    return solve


def _split_weak(
    objective: CentredObjective, directions: np.ndarray, scale: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """In the user's units: the weak directions, each of unit curvature, and an orthonormal basis of the null."""
    problem, shift, offset = objective.problem, objective.hypothesis.shift, objective.offset
    weights = directions * scale
    parameters = np.column_stack([weights, np.zeros(len(weights))])
    hypothesis = Hypothesis(SQUARED, len(weights), True, shift, offset)
    slice_rows = SLICE_CELLS // len(weights) + 1

    def gram_of_scores(block: Block) -> np.ndarray:
        total = np.zeros((len(weights) + 1,) * 2)
        for start in range(0, len(block), slice_rows):
            rows = block.take(slice(start, start + slice_rows))
            scores = rows.labelled(None, None).predict(hypothesis, parameters, SCORES)[0]
            total += Block(scores, None, rows.weights, 0, block.threads).gram(None, True)
        return total

    gram = objective.blocks.reduce(gram_of_scores, operator.add)
    curvatures, rotation = linalg.eigh(gram[:-1, :-1] / gram[-1, -1] + ridge * weights @ weights.T)
    directions = rotation.T @ directions
    # The cells themselves are rounded, in proportion to their size before centring.
    epsilon = SINGLE_EPSILON if problem.extent.single else EPSILON
    rounding = directions**2 @ (epsilon * objective.sizes * scale) ** 2
    is_null = curvatures <= np.maximum(rounding, max(NULL, 16 * EPSILON * curvatures[-1]))
    null = directions[is_null]
    null[np.abs(null) < 1e-12] = 0  # rounding in a small column would loom large in its own units
    null = linalg.qr((null * scale).T, mode="economic")[0].T if len(null) else null
    return directions[~is_null] * scale / np.sqrt(curvatures[~is_null, None]), null
