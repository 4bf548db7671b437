"""Approximations H of the Hessian, from cheap to exact, each of which can solve ``H s = g``."""

from __future__ import annotations

from itertools import combinations

import numpy as np
from scipy.linalg import blas, lapack
from scipy.special import expit, softmax

from gdcore._native import CURVATURE, CURVATURE_OF_SQUARES, SIGMOID, SOFTMAX, SQUARED
from gdcore.objective import CALL_SECONDS, CentredObjective
from gdcore.solvers.sample import FEWEST_ROWS, ROWS_PER_COLUMN, Sample, sample_size
from gdcore.sources.moments import Moments

RIDGE = 1e-13  # on a unit diagonal: above rounding, so that dependent columns can be factored
NO_CURVATURE = 1e-30  # of a column's spread: stands in for a diagonal of 0
FEWEST_ROWS_PER_COLUMN = 5

Penalty = float | np.ndarray  # l2, or a figure for each column


class Preconditioner:
    """H is built for columns measured from `origin`, their mean where the curvature is.

    Outliers that the model already fits have no curvature, but can drag the plain mean far from there.
    """

    origin: np.ndarray  # beyond the objective's centre: one row, or a row for each output
    weakest = 1.0  # the least share of a column's size that nothing else explains; float32 needs 1e-6

    def __init__(self, objective: CentredObjective) -> None:
        self.objective = objective

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        moved = gradient.copy()
        moved[:, :-1] -= gradient[:, -1:] * self.origin
        step = self._solve(moved)
        step[:, -1] -= (step[:, :-1] * self.origin).sum(axis=1)
        if self.objective.problem.loss == SOFTMAX:  # moving every class alike changes only the penalty
            step -= step.mean(axis=0)
        return step

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Diagonal(Preconditioner):
    """The Hessian's exact diagonal, from two passes."""

    def __init__(self, objective: CentredObjective, parameters: np.ndarray) -> None:
        super().__init__(objective)
        problem = objective.problem
        if problem.loss == SQUARED or not parameters[:, :-1].any():  # every row has the same curvature
            self.origin = np.zeros(problem.columns)
            spread, curvature = objective.spread, np.array([problem.most_curvature])
            if problem.loss != SQUARED:
                shares = expit(parameters[:, -1]) if problem.loss == SIGMOID else softmax(parameters[:, -1])
                curvature = shares * (1 - shares) + NO_CURVATURE
            elif not problem.l2 and problem.columns >= problem.extent.rows:
                spread = np.full_like(spread, spread.mean())  # steps in the span of the rows: the least norm
            diagonal = np.outer(curvature, np.append(spread, 1))
        else:
            sums = objective.means(parameters, CURVATURE)[1]
            diagonal = objective.means(parameters, CURVATURE_OF_SQUARES)[1]
            total = diagonal[:, -1:] = np.maximum(diagonal[:, -1:], NO_CURVATURE)
            self.origin = sums[:, :-1] / total * problem.fit_intercept
            squares = diagonal[:, :-1]
            about_origin = squares - total * (self.origin + objective.offset) ** 2
            diagonal[:, :-1] = np.maximum(about_origin, 1e-6 * squares) + NO_CURVATURE * objective.spread
        diagonal[:, :-1] += problem.l2
        self._inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=objective.free)

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        return gradient * self._inverse


class Cholesky:
    """A factored matrix, which is overwritten. Parameters whose `sizes` are 0 are held still."""

    def __init__(self, matrix: np.ndarray, sizes: np.ndarray) -> None:
        diagonal = matrix.diagonal() + NO_CURVATURE * sizes
        self.scale = np.divide(1, np.sqrt(diagonal), out=np.zeros_like(sizes), where=sizes > 0)
        matrix *= self.scale
        matrix *= self.scale[:, None]
        ridge, failed = RIDGE, True
        while failed:  # a failure spoils one triangle, and the other restores it
            matrix.flat[:: len(matrix) + 1] = 1 + ridge
            self._factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
            if failed:
                matrix, ridge = np.nan_to_num(np.tril(matrix) + np.tril(matrix, -1).T), 1000 * ridge
        self.weakest = float(self._factor.diagonal().min()) ** 2 if ridge == RIDGE else 0.0
        self._ridge, self.unresolved = ridge, 0.0

    def solve(self, vector: np.ndarray) -> np.ndarray:
        half = blas.dtrsv(self._factor, vector * self.scale, lower=True, overwrite_x=True)
        solution = blas.dtrsv(self._factor, half, lower=True, trans=True, overwrite_x=True)
        if self.weakest < 1e4 * RIDGE:
            self.unresolved = max(self.unresolved, self._ridge * float(np.abs(solution).max()))
        return solution * self.scale


class Sampled(Preconditioner):
    """A Hessian from a sample whose rows have the given `weights`; without `boost`, it understates."""

    factors: list[Cholesky]

    def __init__(self, sample: Sample, weights: np.ndarray, curvatures: np.ndarray, boost: bool) -> None:
        super().__init__(objective := sample.objective)
        self._sample, self._boost = sample, boost
        self._shift = objective.shift
        self._sizes = np.append(objective.spread, 1) * objective.free
        if objective.problem.fit_intercept and not objective.problem.extent.sparse:
            moments = Moments.of(sample.block.labelled(None, weights * curvatures.sum(axis=1)))
            if moments.weight:
                self._shift = moments.mean.astype(sample.block.X.dtype).astype(np.float64)
                squares = moments.variance + objective.problem.l2 / moments.weight
                shares = squares / (squares + (moments.mean - objective.shift) ** 2 + 1e-300)
                self.weakest = float(shares.min(where=objective.free[:-1], initial=1))
        self.origin = self._shift - objective.centre

    def _gram(self, weights: np.ndarray, size: int) -> np.ndarray:
        double = self.objective.hypothesis.double or not self._boost
        return self._sample.gram(weights, self._shift, size, double, self._boost)

    def unresolved(self) -> float:
        """The largest standardised part of the gradient that the ridge, and not the curvature, answered."""
        return max(factor.unresolved for factor in self.factors)

    def _factored(self, matrix: np.ndarray) -> Cholesky:
        factor = Cholesky(matrix, np.tile(self._sizes, len(matrix) // len(self._sizes)))
        self.weakest = min(self.weakest, factor.weakest)
        return factor


def gram_rows(objective: CentredObjective, blocks: int) -> int:
    """The rows for each of several Gram matrices: as many as cost about two passes in all, within bounds."""
    problem = objective.problem
    affordable = 2 * problem.pass_seconds / (blocks * gram_row_seconds(objective))
    rows = min(max(affordable, FEWEST_ROWS_PER_COLUMN * problem.columns), ROWS_PER_COLUMN * problem.columns)
    return min(max(int(rows), FEWEST_ROWS * (2 if blocks == 1 else 1)), problem.extent.rows)


def gram_row_seconds(objective: CentredObjective) -> float:
    extent = objective.problem.extent
    return (extent.cells / extent.rows + 8) ** 2 * (4e-10 if extent.sparse else 5e-12 if extent.single else 1e-11)


def build_seconds(objective: CentredObjective, grams: int, factors: int, size: int) -> float:
    """The nominal cost of some Gram matrices, and of factoring some matrices of `size` rows."""
    gram = gram_rows(objective, grams) * (gram_row_seconds(objective) + 4e-9) + 2e-9 * objective.problem.columns**2
    sample_passes = 4 * sample_size(objective, 1) / objective.problem.extent.rows * objective.problem.pass_seconds
    return sample_passes + grams * (gram + CALL_SECONDS) + factors * (size**3 * 4e-12 + size**2 * 2e-9 + CALL_SECONDS)


class Blocks(Sampled):
    """A block for each output, which ignores how classes compete. Unless the loss is softmax, that is exact."""

    def __init__(
        self, sample: Sample, probabilities: np.ndarray | None, weights: np.ndarray, boost: bool, penalty: Penalty
    ) -> None:
        problem = sample.objective.problem
        if probabilities is None:
            curvatures = np.full((len(weights), 1), problem.most_curvature)
        else:
            curvatures = sample.curvatures(probabilities)
        super().__init__(sample, weights, curvatures, boost)
        size = gram_rows(self.objective, curvatures.shape[1])
        self.factors = []
        for curvature in curvatures.T:
            matrix = self._gram(weights * curvature, size)
            matrix.flat[: -1 : len(matrix) + 1] += penalty
            self.factors.append(self._factored(matrix))

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        return np.array([self.factors[k % len(self.factors)].solve(row) for k, row in enumerate(gradient)])


class Coupled(Sampled):
    """The whole softmax Hessian: the sum over pairs of classes of ``p_k p_l (e_k - e_l)(e_k - e_l)^T (x) x x^T``.

    In that form nothing cancels, and few rows matter to a pair. The class with the most curvature is held
    still, which removes the direction in which all classes move alike.
    """

    def __init__(
        self, sample: Sample, probabilities: np.ndarray, weights: np.ndarray, boost: bool, penalty: Penalty
    ) -> None:
        curvatures = sample.curvatures(probabilities)
        super().__init__(sample, weights, curvatures, boost)
        problem = self.objective.problem
        classes, width = problem.outputs, problem.columns + 1
        order = np.argsort(weights @ curvatures, kind="stable")
        self._moving = order[:-1]
        columns = np.ascontiguousarray(probabilities.T[order])
        size = gram_rows(self.objective, classes * (classes - 1) // 2)
        matrix = np.zeros((classes - 1, width, classes - 1, width))
        for k, other in combinations(range(classes), 2):
            gram = self._gram(weights * columns[k] * columns[other], size)
            matrix[k, :, k] += gram
            if other < classes - 1:
                matrix[other, :, other] += gram
                matrix[k, :, other] = matrix[other, :, k] = -gram
        slots = np.arange(problem.columns)
        matrix[:, slots, :, slots] += np.multiply.outer(penalty, np.eye(classes - 1) - 1 / classes)
        self.factors = [self._factored(matrix.reshape((classes - 1) * width, -1))]

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        step = np.zeros_like(gradient)
        step[self._moving] = self.factors[0].solve(gradient[self._moving].ravel()).reshape(len(self._moving), -1)
        return step


def whole_hessian(
    sample: Sample, probabilities: np.ndarray | None, weights: np.ndarray, boost: bool, penalty: Penalty
) -> Blocks | Coupled:
    if probabilities is not None and sample.objective.problem.loss == SOFTMAX:
        return Coupled(sample, probabilities, weights, boost, penalty)
    return Blocks(sample, probabilities, weights, boost, penalty)
