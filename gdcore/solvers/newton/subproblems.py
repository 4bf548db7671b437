"""The step s that minimises ``g . s + s^T H s / 2 + penalty(w + s)`` on a working set of columns.

H comes from a sample. `places` are the working columns and then the intercept, and every array here has just those.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from gdcore import _native
from gdcore._native import MEANS
from gdcore.curvature.factors import Cholesky
from gdcore.curvature.sample import Sample
from gdcore.curvature.schur import Arrowhead, sum_over_pairs
from gdcore.matrices.passes import RowInputs, passes_on_predictors
from gdcore.objective import Squared, move_origin
from gdcore.objective.penalty import least_subgradient
from gdcore.solvers.newton.proof import Kept

COLUMNS_PER_PRODUCT = 32  # if each step takes more products than that, the Gram matrix costs less
MOST_BACKTRACKS = 8
INEXACT = 1e-3  # of what the iterations have gained: the model itself is no truer


class WorkingSet(NamedTuple):
    coefficients: np.ndarray
    gradient: np.ndarray  # of the loss alone
    ridge: np.ndarray
    lasso: np.ndarray  # infinite for a coefficient that is held at 0

    def rise(self, step: np.ndarray) -> float:
        """Return the rise of J along a step, but for the loss's curvature."""
        penalty = _native.f64.penalty_along(self.coefficients, step, 1.0, self.ridge, self.lasso)[0]
        return float(np.vdot(self.gradient, step) + penalty)


class Accuracy(NamedTuple):
    """An iterative solution ends when it meets any one of these."""

    gain: float  # of J, in one iteration
    share: float = INEXACT
    violation: float = 0.0  # the largest least subgradient, as a share of its threshold


class GramSubproblem:
    """The subproblem with H formed whole. It is solved exactly, and may serve again for later steps."""

    is_exact = True

    def __init__(self, matrix: np.ndarray, places: np.ndarray) -> None:
        """`matrix` is for all the outputs if they are coupled, and else for any one."""
        self.matrix, self.places = matrix, places

    @classmethod
    def of(cls, sample: Sample, parameters: np.ndarray, places: np.ndarray, kept: Kept | None) -> GramSubproblem:
        """Estimate H from the sample or, given `kept`, bound it from below with just those rows."""
        shares, loss = sample.sampling_weights if kept is None else kept, sample.objective.loss
        sample, parameters, partition = sample.narrowed(parameters, places)

        def gram(weights: np.ndarray) -> np.ndarray:
            return sample.block.X.gram(weights if shares is None else weights * shares, sample.exact, None, partition)

        if not loss.is_coupled:
            return cls(gram(sample.curvatures(parameters)[0]), places)
        means, order = sample.means(parameters).T, list(range(loss.outputs))
        return cls(
            sum_over_pairs(
                lambda w: Arrowhead.of(gram(w)), means * sample.weights, means, order, len(order), np.zeros(len(places))
            ).core,
            places,
        )

    def step(self, working: WorkingSet, accuracy: Accuracy) -> np.ndarray:
        coefficients, gradient, ridge, lasso = working
        shape, repeats = (-1, len(self.matrix)), len(self.matrix) // len(ridge)
        if repeats > 1:
            ridge, lasso = np.tile(ridge, repeats), np.tile(lasso, repeats)
        vectors, slopes = coefficients.reshape(shape), gradient.reshape(shape)
        if len(lasso) > 64 and not np.count_nonzero(lasso[free := lasso < np.inf]):  # for LAPACK
            matrix = self.matrix + np.diag(ridge)
            return -Cholesky(matrix, matrix.diagonal(), ~free).solve(slopes + ridge * vectors).reshape(gradient.shape)
        moved = vectors.copy()
        for vector, slope in zip(moved, slopes, strict=True):
            _native.f64.minimise_on_gram(self.matrix, slope, ridge, lasso, vector)
        return moved.reshape(coefficients.shape) - coefficients

    def correlation(self) -> float:
        """Return the mean over columns of the sum of their squared correlations with the others."""
        sums, mass = self.matrix[-1, :-1], self.matrix[-1, -1] + 1e-150
        centred = self.matrix[:-1, :-1] - np.outer(sums, sums / mass)
        deviations = np.sqrt(np.maximum(centred.diagonal(), 1e-12 * self.matrix.diagonal()[:-1] + 1e-150))
        return float(np.square(centred / deviations / deviations[:, None]).sum() / len(sums) - 1)

    def correct(self, step: np.ndarray, change: np.ndarray) -> None:
        """Apply the BFGS update, so that H times `step` is the `change` in the gradient that it brought."""
        if step.size == len(self.matrix):
            step, change = step.ravel(), change.ravel()
            foreseen = self.matrix.dot(step)
            if (expected := foreseen.dot(step)) > 0 and 0.25 < (found := change.dot(step)) / expected < 4:
                for vector, factor in ((change, 1 / found), (foreseen, -1 / expected)):
                    blas.dger(factor, vector, vector, a=self.matrix.T, overwrite_a=True)


class ColumnSubproblem:
    """The subproblem by coordinate descent on the sample's columns, with Anderson's extrapolation."""

    def __init__(self, sample: Sample, parameters: np.ndarray, places: np.ndarray, kept: Kept | None) -> None:
        self.is_exact = True  # until it runs out of sweeps
        loss, transposed = sample.objective.loss, sample.block.X.transposed(sample.exact.shift)
        self._transposed, self._means = transposed, None
        self.choose(places)
        passes, intercepts = passes_on_predictors(transposed.serial(), loss, sample.block.inputs, parameters)
        if loss.is_coupled:
            self._means = np.ascontiguousarray(passes.predict(intercepts, MEANS)[0].T)
            self._masses = self._means * sample.weights
        else:
            self._masses = passes.curvatures(intercepts)[0][None] / (sample.objective.data.extent.weight * loss.outputs)
        if (shares := sample.sampling_weights if kept is None else kept) is not None:
            self._masses *= shares

    def choose(self, places: np.ndarray) -> None:
        self._columns, rows = self._transposed.sparse_rows(places[:-1])
        self.places, self._rows = places, np.append(rows, -1)
        self._state: np.ndarray | None = None  # where the last sweeps ended

    def step(self, working: WorkingSet, accuracy: Accuracy) -> np.ndarray:
        """A second call goes on from the first, and must be for the same point."""
        chosen = (working.coefficients != 0) | (np.abs(working.gradient) >= 0.8 * working.lasso)
        outputs, columns = np.nonzero(chosen)
        places = np.array([outputs, self._rows[columns]], np.intp)
        terms = np.array([working.gradient[chosen], working.ridge[columns], working.lasso[columns]])
        start = working.coefficients[chosen]
        if self._state is None:
            self._state = np.concatenate([start, np.zeros((len(chosen) + 1) * self._masses.shape[1])])
        _, self.is_exact = _native.f64.descend_columns(
            self._columns, places, terms, self._masses, self._means, self._state, *accuracy
        )
        step = np.zeros(chosen.shape)
        step[chosen] = self._state[: len(start)] - start
        if self._means is not None:
            moved = working.coefficients + step
            crowded = np.flatnonzero((2 * np.count_nonzero(moved, axis=0) >= len(moved)) & (working.lasso > 0))
            moved = moved[:, crowded]
            moved -= _cheapest_origin(moved, working.ridge[crowded], working.lasso[crowded])
            step[:, crowded] = moved - working.coefficients[:, crowded]
        if self._means is not None and accuracy.violation and working.lasso[-1] == 0:  # the intercepts keep no slope
            changes = self._state[len(start) :].reshape(len(chosen) + 1, -1)
            slopes = working.gradient[:, -1] + np.vecdot(self._masses, changes[:-1] - changes[-1])
            hessian = np.diag(self._masses.sum(axis=1)) - self._masses @ self._means.T
            step[:, -1] -= np.linalg.lstsq(hessian, slopes, rcond=1e-12)[0]
        return step


class ProductSubproblem:
    """The subproblem on all the columns, by conjugate gradients that stop a coefficient where it crosses 0.

    Each product with H is a pass over the sample, so it needs no copy and runs on every thread. The columns are
    centred, which eliminates the intercept, and scaled. The outputs must not be coupled.
    """

    def __init__(self, sample: Sample, parameters: np.ndarray, places: np.ndarray, kept: Kept | None) -> None:
        X, shares, outputs = sample.block.X, sample.sampling_weights if kept is None else kept, len(parameters)
        masses = sample.curvatures(parameters)[0] * (1 if shares is None else shares)
        inputs = RowInputs(np.zeros((len(masses), outputs)), masses * outputs / 2)
        self._passes, moments = X.passes(Squared(outputs), sample.exact, inputs), X.moments(masses)
        means, centres = moments.mean - sample.objective.centre, sample.objective.fit_intercept
        self._means, self._mass = np.append(means * centres, 0), moments.weight + 1e-150
        self._diagonal = np.append(moments.variance + (0 if centres else means**2), 1) * self._mass + 1e-150
        self.places, self.is_exact, self._length = places, True, 0.0
        self._step, self._bend = np.zeros((2, *parameters.shape))  # s and H s, for centred columns

    def restart(self) -> None:
        self._step[:], self._bend[:] = 0, 0

    def _times(self, step: np.ndarray) -> np.ndarray:
        product = self._passes.sums(self._uncentred(step))[1]
        return product - product[:, -1:] * self._means

    def _uncentred(self, step: np.ndarray) -> np.ndarray:
        return move_origin(step, -self._means[:-1])

    def step(self, working: WorkingSet, accuracy: Accuracy) -> np.ndarray:
        """A second call goes on from the first, and must be for the same point."""
        working = working._replace(gradient=working.gradient - working.gradient[:, -1:] * self._means)
        start, gradient, ridge, lasso = working
        direction, last, last_size, gained = np.zeros(start.shape), np.zeros(start.shape), np.inf, 0.0
        self.is_exact = True
        for _ in range(len(self.places) // COLUMNS_PER_PRODUCT):
            moved = start + self._step
            slopes = least_subgradient(moved, gradient + self._bend + ridge * moved, lasso)
            scaled = slopes / (self._diagonal + ridge)
            gained += (size := np.vdot(scaled, slopes)) / 2
            is_within = (np.abs(slopes) <= accuracy.violation * np.minimum(lasso, 1e300))[:, :-1].all()
            if is_within or size / 2 <= max(accuracy.gain, accuracy.share * gained):
                break
            direction = max((size - np.vdot(scaled, last)) / last_size, 0) * direction - scaled  # Polak and Ribiere
            direction[(moved == 0) & (direction * slopes >= 0)] = 0
            last, last_size = slopes, size
            if not self._advance(working, direction, float(np.vdot(slopes, direction))):
                last_size = np.inf
        else:
            self.is_exact = False
        if lasso[-1] == 0:
            self._step[:, -1] = -gradient[:, -1] / self._mass
        return self._uncentred(self._step)

    def _advance(self, working: WorkingSet, direction: np.ndarray, slope: float) -> bool:
        """Go to the lowest point along a direction. Returns whether the next one may be conjugate to it.

        If the last length would stop some coefficients at 0, it serves again, which saves a product.
        """
        moved = working.coefficients + self._step
        here = working._replace(coefficients=moved, gradient=working.gradient + self._bend)

        def crossings() -> np.ndarray:
            return ((moved + self._length * direction) * moved < 0) & (working.lasso > 0)

        if not crossings().any():
            bend = self._times(direction)
            self._length = -slope / float(np.vdot(direction, bend + working.ridge * direction) + 1e-150)
            if not crossings().any():
                self._step += self._length * direction
                self._bend += self._length * bend
                return True
        for attempt in range(MOST_BACKTRACKS):
            crosses = crossings()
            step = np.where(crosses, -moved, self._length * direction)
            bend = self._times(step)
            rise, curvature = here.rise(step), float(np.vdot(step, bend))
            if rise + curvature / 2 < 0:
                self._step = np.where(crosses, -working.coefficients, self._step + step)
                self._bend += bend
                self._length *= min(-rise / (curvature + 1e-150), 2)
                return attempt == 0
            self._length /= 4
        return False


def _cheapest_origin(coefficients: np.ndarray, ridge: np.ndarray, lasso: np.ndarray) -> np.ndarray:
    """Return the shift of each column's softmax coefficients that minimises the penalty.

    Coordinate descent finds it only slowly. It is the median of the coefficients and of the points where the slope
    would be 0 between each two of them.
    """
    balances = (2 * np.arange(len(coefficients) + 1)[:, None] - len(coefficients)) / len(coefficients)
    levels = np.where(ridge > 0, coefficients.mean(axis=0), 0) + balances * lasso / (ridge + 1e-150)
    return np.median(np.concatenate([coefficients, levels]), axis=0)


Subproblem = GramSubproblem | ColumnSubproblem | ProductSubproblem
