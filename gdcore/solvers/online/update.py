"""One call of `partial_fit`: minimise this batch's loss beside the quadratic that stands for the earlier rows.

The batch's Hessian then joins the quadratic. That is exact for least squares, and needs no learning rate.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from gdcore import _native
from gdcore._native import MEANS
from gdcore.curvature.factors import NO_CURVATURE, Cholesky
from gdcore.matrices import Arithmetic, Matrix, Moments, Partition
from gdcore.objective import Dataset, Loss, Penalty
from gdcore.objective.shifts import Shift
from gdcore.solvers.online.earlier import Earlier, curvature_and_skew, shrunk
from gdcore.sources.block import Block

TOL, EXACT_TOL = 1e-6, 1e-22  # of the batch's loss, as a predicted decrease; and the same for dense least squares
ROUNDING = 1e-12  # of the batch's loss: a rise that is no rise
DAMPING = 1e-11  # of the diagonal, in the steps alone, so that collinear columns do not drift
STALE_FALL = 0.05  # of the batch's loss since its Hessian was made: the curvature has changed
PATIENCE = 5  # a step may raise J, if not above the highest of so many before it
FAR = 10.0  # a column's part in a linear predictor, beyond which the last coefficients may be no start at all


class _Value(NamedTuple):
    value: float  # J, less a constant
    gradient: np.ndarray  # of all of J but its L1 term
    loss: float  # the batch's own


class Update:
    """The problem of one call, on just the `used` columns, which include the core. `data` has only those.

    It is solved by proximal steps, scaled by the kept part of the Hessian. Where that is the whole Hessian, they are
    Newton's steps. Otherwise the curvature along the last step sets their length, by the rule of Barzilai and Borwein.
    """

    _squares: np.ndarray  # the batch's part of the diagonal, from `_measure`

    def __init__(self, earlier: Earlier, data: Dataset, used: np.ndarray | slice, loss: Loss, intercept: bool) -> None:
        self._earlier, self._data, self._used, self._loss, self._has_intercept = earlier, data, used, loss, intercept
        self._places = used if isinstance(used, slice) else np.append(used, -1)
        core = earlier.core if isinstance(used, slice) else used.searchsorted(earlier.core)
        self._is_dense = len(core) == data.columns
        self._partition = Partition(len(core), None if self._is_dense else core)
        self._core, self._is_exact = self._partition.places, self._is_dense and loss.is_quadratic
        self._centre = np.zeros(data.columns) if earlier.centre is None else earlier.centre[used]
        self._arithmetic = Arithmetic(True, None if earlier.centre is None else self._centre)
        moments = data.moments
        mean = moments.mean - self._centre
        self._sums = np.array([moments.weight * mean, moments.squares + moments.weight * mean * mean])
        self._targets = None
        if loss.link == "log":
            self._targets = (
                data.target_moments if earlier.targets is None else earlier.targets.merge(data.target_moments)
            )

    def moments(self) -> Moments:
        """Those of the used columns, over the earlier rows and this batch."""
        return self._earlier.moments(self._used).merge(self._data.moments)

    def _sizes(self) -> np.ndarray:
        """The mean square of each column, or for a column that is mostly 0, the square of its other values."""
        data, sizes = self._data, np.ones(self._data.columns + 1)
        moments, (total, squares) = data.moments, self._sums
        np.divide(squares, moments.weight, out=sizes[:-1])
        if not self._is_dense or data.extent.example.centrable is not True:
            is_signed = (total != 0) & (moments.lowest * moments.highest == 0) & (self._centre == 0)
            sizes[:-1][is_signed] = (squares[is_signed] / total[is_signed]) ** 2
            if self._earlier.weight:  # a column that this batch lacks needs its restraint too
                np.divide(self._earlier.sums[1, self._used], self._earlier.weight, out=sizes[:-1], where=squares == 0)
        return sizes

    def _restraint(self, sizes: np.ndarray) -> np.ndarray:
        """The curvature of one more row in each parameter, pulling towards where the call began.

        A few rows can often be fitted exactly, as when a level has no events yet. They would then have no curvature
        to be remembered by. The pull is not kept, so later calls go on from what it held back.
        Under a log link it is that of as many rows as give the mean to within its own size, since events may be rare.
        """
        extent, targets = self._data.extent, self._targets
        if self._is_exact:
            return 0 * sizes
        if targets is None or not targets.mean[0]:
            return sizes * (self._loss.usual_curvature(self._data, 0.25) * extent.weight / extent.rows)
        rows = max(targets.variance[0] / targets.mean[0] ** 2, 1)
        return sizes * (rows * self._loss.curvature_at(targets.mean[0]) * extent.weight / extent.rows)

    def _trusted(self, held_back: np.ndarray, restraint: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The gradient that was held back, up to a move of 1 in a linear predictor: no quadratic holds further."""
        if self._loss.is_quadratic:
            return held_back
        curvatures = self._diagonal + self._squares - restraint
        curvatures[:, self._core] += np.einsum("kii->ki", self._hessians + self._grams)
        most = curvatures / np.sqrt(np.maximum(sizes, NO_CURVATURE))
        shares = np.divide(
            most, np.abs(held_back), out=np.ones(held_back.shape), where=np.abs(held_back) > most.clip(0)
        )
        shares[:, self._core] = shares[:, self._core].min()  # all alike, or collinear columns would drift apart
        return held_back * shares.clip(0)

    def solve(self, coef: np.ndarray, intercept: np.ndarray, penalty: Penalty, iterations: int) -> tuple[float, float]:
        """Go on from the model's coefficients. Returns the batch's mean loss there, and the length of its gradient."""
        earlier, weight, sizes = self._earlier, self._data.extent.weight, self._sizes()
        start, restraint = np.empty((len(coef), self._data.columns + 1)), self._restraint(sizes)
        start[:, :-1] = coef[:, self._used]
        start[:, -1] = intercept + start[:, :-1].dot(self._centre)
        self._start, self._penalty, self._hessians = start, penalty, earlier.core_hessians()
        self._pull = earlier.gradient[:, self._places] + penalty.gradient(start)
        self._diagonal = np.zeros((len(earlier.diagonal), start.shape[1]))
        self._diagonal[:, :-1] = earlier.diagonal[:, self._used]
        self._diagonal += penalty.curvature + restraint
        is_skewed = self._has_intercept and len(coef) == 1 and not self._loss.is_quadratic
        self._total = float(self._hessians[0, -1, -1]) if is_skewed else 0.0  # the earlier rows' curvature

        anchor, first = start, self._evaluate(start)
        if not (self._is_exact or (first.value < np.inf and (start**2 * sizes)[:, :-1].max() < FAR**2)):
            anchor = self._tamed(sizes, first.loss)
            self._pull += restraint * (start - anchor)
            first = self._evaluate(anchor)
        self._measure(anchor)
        first_squares = self._squares
        self._parameters, gradient = self._minimum(anchor, first, iterations)
        # A row that was a surprise, and is now fitted all but exactly, would leave no curvature to be remembered by.
        self._squares = np.maximum(self._squares, (self._squares + first_squares) / 2)
        held_back = self._trusted(restraint * (self._parameters - anchor), restraint, sizes)
        self._gradient = gradient - held_back - penalty.gradient(self._parameters)
        self._skew, self._factor = self._skew_and_factor() if is_skewed else (0.0, 1.0)
        if self._loss.is_coupled and penalty.l1 and not penalty.l2:
            # Moving a column's coefficients alike changes only the penalty, which is least at their median.
            middles = np.sort(self._parameters[:, :-1], axis=0)[[(len(coef) - 1) // 2, len(coef) // 2]]
            self._parameters[:, :-1] -= np.clip(0, *middles)
        return first.loss / weight, float(np.vdot(first.gradient, first.gradient)) ** 0.5 / weight

    def _minimum(self, parameters: np.ndarray, at: _Value, iterations: int) -> tuple[np.ndarray, np.ndarray]:
        """Descend from the measured `parameters`, whose value is `at`. Returns the last ones, and their gradient."""
        penalty, stiffness, values, measured_at, scale = self._penalty, 1.0, [at.value], at.loss, at.loss
        for _ in range(iterations):
            step = self._step(parameters, at.gradient, stiffness)
            decrease = -float(np.vdot(at.gradient, step))
            if penalty.l1:
                decrease += penalty.l1_value(parameters) - penalty.l1_value(parameters + step)
            if not decrease * stiffness > (EXACT_TOL * scale if self._is_exact else TOL * at.loss):
                break
            trial = self._evaluate(parameters + step)
            bend = float(np.vdot(trial.gradient - at.gradient, step) / (np.vdot(self._metric_times(step), step) or 1))
            if not trial.value <= max(values[-PATIENCE:]) + ROUNDING * scale:
                stiffness = min(max(bend, 2 * stiffness), 10 * stiffness) if bend < np.inf else 10 * stiffness
                continue
            parameters, at = parameters + step, trial
            if self._is_exact and len(values) > 2 and decrease < ROUNDING * scale:
                break
            values.append(at.value)
            stiffness = 1.0 if self._is_exact else max(bend, 1e-4)
            if not self._loss.is_quadratic and abs(at.loss - measured_at) > STALE_FALL * measured_at + 0.1:
                self._measure(parameters)
                measured_at, stiffness = at.loss, 1.0 if self._is_dense and not self._loss.is_coupled else stiffness
        if not (at.value < np.inf and np.isfinite(self._grams).all()):
            raise ValueError("The loss of these rows overflows. Clip their extreme values, or take logarithms.")
        return parameters, at.gradient

    def _skew_and_factor(self) -> tuple[float, float]:
        """The skew of all the rows at the result, and the factor by which the earlier rows' curvature has changed."""
        total, skew = curvature_and_skew(self._data, self._loss, self._arithmetic, self._parameters)
        if not self._total:
            return skew, 1.0
        moved = self._shift(self._parameters - self._start)[1]
        share = 1 / (1 + total / (self._total * moved.curvature + NO_CURVATURE))
        return skew + share * (moved.skew - skew), moved.curvature

    def _tamed(self, sizes: np.ndarray, loss: float) -> np.ndarray:
        """The start, or a far better one: a column may now have values far beyond those that gave its coefficient."""
        is_intercept = np.arange(len(sizes)) == len(sizes) - 1
        for kept in (is_intercept | (self._start**2 * sizes < FAR**2), is_intercept):
            if (own := self._evaluate(self._start * kept).loss) < np.inf and not loss < 2 * own + 1:
                return self._start * kept
        return self._start

    def _shift(self, move: np.ndarray) -> tuple[float, Shift]:
        """How far a move takes the earlier rows' linear predictors, on average; and their loss in that direction."""
        shift = float(self._hessians[0, -1].dot(move[0, self._core])) / self._total
        return shift, self._loss.shifted(self._earlier.skew, shift)

    def commit(self, coef: np.ndarray) -> np.ndarray:
        """Write the result into `coef` and the quadratic. Nothing here can fail. Returns the intercepts."""
        earlier, used = self._earlier, self._used
        coef[:, used], earlier.gradient[:, self._places] = self._parameters[:, :-1], self._gradient
        earlier.sums[:, used], earlier.targets = earlier.sums[:, used] + self._sums, self._targets
        earlier.hessians, earlier.skew = earlier.hessians * self._factor + self._grams, self._skew
        earlier.guess, earlier.weight = earlier.guess * self._factor, earlier.weight + self._data.extent.weight
        if not self._is_dense:
            earlier.diagonal[:, used] += self._squares[:, :-1]
        return self._parameters[:, -1] - self._parameters[:, :-1].dot(self._centre)

    def _evaluate(self, parameters: np.ndarray) -> _Value:
        loss, arithmetic = self._loss, self._arithmetic
        own, gradient = self._data.blocks.reduce(
            lambda block: block.passes(loss, arithmetic).sums(parameters), lambda a, b: (a[0] + b[0], a[1] + b[1])
        )
        value = own + self._penalty.l1_value(parameters)
        if parameters is not self._start:
            move = parameters - self._start
            bend = self._times(self._hessians, self._diagonal, move)
            value += float(np.vdot(self._pull + bend / 2, move))
            gradient += bend
            if self._total:  # in one direction, something better than the quadratic is known
                shift, better = self._shift(move)
                value += self._total * (better.value - shift * shift / 2)
                gradient[0, self._core] += (better.slope - shift) * self._hessians[0, -1]
        gradient += self._pull
        gradient[:, -1] *= self._has_intercept
        return _Value(value, gradient, own)

    def _times(self, hessians: np.ndarray, diagonal: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        products = diagonal * vectors
        products[:, self._core] += np.matmul(vectors[:, None, self._core], hessians)[:, 0]
        return products

    def _metric_times(self, step: np.ndarray) -> np.ndarray:
        return self._times(self._hessians + self._grams, self._diagonal + self._squares, step)

    def _measure(self, parameters: np.ndarray) -> None:
        """Find the kept part of the batch's Hessian, and factor the core's beside the earlier rows'."""
        measure = partial(_curvature, self._loss, self._arithmetic, self._partition, len(self._hessians), parameters)
        self._grams, self._squares = self._data.blocks.reduce(measure, lambda a, b: (a[0] + b[0], a[1] + b[1]))
        self._matrices = self._hessians + self._grams
        if self._total and parameters is not self._start:
            row, curvature = self._hessians[0, -1], self._shift(parameters - self._start)[1].curvature
            self._matrices += np.outer(row, row * ((curvature - 1) / self._total))
        sizes = self._matrices.reshape(len(self._matrices), -1)[:, :: self._matrices.shape[1] + 1]
        sizes += self._diagonal[:, self._core] + DAMPING * sizes
        held = None if self._has_intercept else np.arange(sizes.shape[1]) == sizes.shape[1] - 1
        if not self._penalty.l1:
            self._factors = [
                Cholesky(matrix, size.copy(), held) for matrix, size in zip(self._matrices, sizes, strict=True)
            ]

    def _step(self, parameters: np.ndarray, gradient: np.ndarray, stiffness: float) -> np.ndarray:
        """The minimum of the L1 term plus a quadratic whose Hessian is `stiffness` times the kept part."""
        core, slopes, thresholds = self._core, gradient / stiffness, self._penalty.thresholds / stiffness
        step = np.empty(gradient.shape)
        if not self._is_dense:
            curvatures = np.maximum(self._diagonal + self._squares, NO_CURVATURE)
            step = shrunk(parameters - slopes / curvatures, thresholds / curvatures) - parameters
            step[:, :-1] *= self._sums[1] > 0  # a column that this batch lacks stays, as it would if it were dropped
        if self._penalty.l1:
            moved, limits = np.ascontiguousarray(parameters[:, core]).copy(), thresholds[core].copy()
            limits[-1] = 0 if self._has_intercept else np.inf
            for k, (row, own) in enumerate(zip(moved, np.ascontiguousarray(slopes[:, core]), strict=True)):
                _native.f64.minimise_on_gram(
                    self._matrices[k % len(self._matrices)], own, np.zeros(len(row)), limits, row
                )
            step[:, core] = moved - parameters[:, core]
        elif len(self._factors) == 1:
            step[:, core] = -self._factors[0].solve(slopes[:, core])
        else:
            step[:, core] = [-f.solve(row[None])[0] for f, row in zip(self._factors, slopes[:, core], strict=True)]
        return step


def _curvature(
    loss: Loss, arithmetic: Arithmetic, partition: Partition, blocks: int, parameters: np.ndarray, block: Block
) -> tuple[np.ndarray, np.ndarray]:
    """The core's Gram matrices under the rows' curvatures, and the other columns' sums of squares.

    A softmax's classes are kept apart. Their blocks are enlarged to make up for the curvature between them.
    """
    X: Matrix = block.X
    passes, outputs = block.passes(loss, arithmetic), loss.outputs
    if blocks > 1:
        means = np.ascontiguousarray(passes.predict(parameters, MEANS)[0].T)
        curvatures = means * (1 - means) * (block.row_weights * outputs / (outputs - 1))
    else:
        curvatures = passes.curvatures(parameters)[0][None] / (outputs - loss.is_coupled)
    squares = np.zeros((blocks, X.shape[1] + 1))
    for row, weights in zip(squares, curvatures if partition.core is not None else (), strict=False):
        moments = X.moments(weights)
        mean = moments.mean if arithmetic.shift is None else moments.mean - arithmetic.shift
        row[:-1] = moments.squares + moments.weight * mean**2
        row[partition.places] = 0
    return np.array([X.gram(weights, arithmetic, None, partition) for weights in curvatures]), squares
