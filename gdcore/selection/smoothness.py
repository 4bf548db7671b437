"""The choice of each curve's smoothness, by restricted maximum likelihood (REML).

A curve's strength s is the precision of a normal prior on the coefficients of its bends. About a fit, the summed loss
is nearly a quadratic in those. With all other coefficients eliminated, and the curve's own rotated so that its Hessian
is a diagonal d, that is ``sum(d * w ** 2 / 2 - b * w)``. Twice the log-likelihood of s, less that of a line, is then

    sum(b ** 2 / (dispersion * (d + s)) - log(1 + d / s))

Each curve in turn takes the best s on a grid, which costs no pass over the rows. The model is then fitted again, until
the strengths stay as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gdcore.curvature.factors import NO_CURVATURE, Cholesky
from gdcore.curvature.sample import Sample
from gdcore.matrices import Partition
from gdcore.objective import Objective, Point, move_origin
from gdcore.selection.noise import Weights, noise_of
from gdcore.solvers.default import default_solver
from gdcore.solvers.newton.model import REDRAW_UNEVENNESS
from gdcore.solvers.solver import Precision, State

GRID = 10.0 ** np.linspace(-12, 4, 321)  # of strengths, as shares of the rows' total curvature. The last is a line
FIRST_STRENGTH = 1e-4  # likewise: about ten degrees of freedom
LEAST_GAIN = 2.0  # a curve that gains less on a line does not pay for its strength, by Akaike's criterion
MOST_FITS, MOST_SWEEPS, MOST_ITERATIONS = 20, 10, 50
UNDAMPED_FITS = 6  # later changes are halved again and again, since curvature moves with a fit and may send it round
SETTLED = 0.25  # degrees of freedom, by which no curve changes
FIRST_TOL = 1e-3  # of the fit under the first strengths, which are only a guess
FIT_ERROR = 1.0  # of a fit's log-likelihood: the quadratic makes up for so much
QUICK_CELLS = 1 << 21  # of a Hessian
MOST_CORE = 4096  # coefficients, of which a dense Hessian is made


def smoothed(objective: Objective, bends: Sequence[slice], weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Return the penalty's `smoothing` with these `bends`' strengths filled in, and parameters near the minimum."""
    data, loss, penalty = objective.data, objective.loss, objective.penalty
    assert penalty.smoothing is not None
    centred, partition = objective.centred(), _partition(objective)
    places = np.concatenate([np.arange(bend.start, bend.stop) for bend in bends])
    sizes = [bend.stop - bend.start for bend in bends]
    rows, unit = weights.rows, loss.usual_curvature(data, objective.null_model[1])
    strengths = np.full(len(bends), unit * max(FIRST_STRENGTH, len(bends) / rows / 10))
    state, smoothing = State(np.zeros((loss.outputs, data.columns + 1)), centred.centre), penalty.smoothing.copy()
    sample = None
    for fits in range(MOST_FITS):
        smoothing[places] = np.repeat(strengths, sizes)
        current = centred.with_penalty(replace(penalty, smoothing=smoothing.copy()))
        precision = Precision(min(FIT_ERROR / rows, FIRST_TOL) if fits else FIRST_TOL, polish=False, prove=False)
        state = default_solver(current, state, precision).finish(MOST_ITERATIONS)
        point = current.evaluate(state.about(centred.centre))
        if sample is None or sample.unevenness(point.parameters) > REDRAW_UNEVENNESS:
            sample = Sample(current, point.parameters, point.loss)
        quadratic = Quadratic(current, point, _gram(sample, point, partition), partition, places, sizes, unit * GRID)
        before = quadratic.freedoms(strengths)
        used = quadratic.free - len(places) + before.sum()
        noise = noise_of(current, quadratic.parameters, quadratic.loss, used, weights)
        strengths *= (quadratic.best(strengths, noise) / strengths) ** 0.5 ** max(fits - UNDAMPED_FITS, 0)
        state = State(quadratic.minimum(strengths), centred.centre)
        if np.abs(quadratic.freedoms(strengths) - before).max() < SETTLED:
            break
    smoothing[places] = np.repeat(strengths, sizes)
    return smoothing, move_origin(state.parameters, -centred.centre)


def _partition(objective: Objective) -> Partition:
    """The largest category is eliminated. Other large ones, if the core has no room for them, are taken as known."""
    partitions = objective.data.extent.example.partitions(objective.data.extent.cells)
    whole = partitions[-1]
    partition = whole if whole.size * (whole.size + whole.levels) <= QUICK_CELLS else partitions[0]
    if partition.size > MOST_CORE:
        raise ValueError(
            f"smooth needs a dense matrix for the {partition.size:,} coefficients of the numbers, curves and slopes, "
            f"and the limit is {MOST_CORE:,}. Fit fewer columns, or leave out the interactions of large categories."
        )
    return partition._replace(groups=partition.groups[-1:])


def _gram(sample: Sample, point: Point, partition: Partition) -> np.ndarray:
    """The loss's Hessian, from a sample of the rows."""
    loss = sample.objective.loss
    curvatures = sample.curvatures(point.parameters).sum(axis=0) / (loss.outputs - 1 if loss.is_coupled else 1)
    weights = curvatures if sample.sampling_weights is None else curvatures * sample.sampling_weights
    return sample.block.X.gram(weights, sample.exact, None, partition)


class Quadratic:
    """J about a `point`, as a function of the bends' coefficients and strengths, with the rest eliminated.

    All outputs share the strengths, and one Hessian: for a softmax, the mean of its classes'.
    """

    def __init__(
        self,
        objective: Objective,
        point: Point,
        gram: np.ndarray,
        partition: Partition,
        places: np.ndarray,
        sizes: list[int],
        grid: np.ndarray,
    ) -> None:
        loss, parameters = objective.loss, point.parameters
        self.parameters, self.loss = parameters, point.loss - objective.penalty.value(parameters)
        self._places, self._sizes, self._grid, self._outputs = places, sizes, grid, loss.outputs - loss.is_coupled
        self._spans = [slice(stop - size, stop) for stop, size in zip(np.cumsum(sizes), sizes, strict=True)]
        ridge, held = objective.penalty.curvature.copy(), objective.held
        if objective.penalty.l1:  # a column that has a coefficient counts as free of L1, and any other as absent
            held = held | (~parameters.any(axis=0) & (objective.penalty.thresholds > 0))
        self.free = int(np.count_nonzero(~held))
        gradient, ridge[places] = point.gradient.copy(), 0
        gradient[:, places] -= objective.penalty.gradient(parameters)[:, places]

        core, (levels,) = np.arange(len(ridge))[partition.places], partition.groups or (slice(0),)
        matrix, cross = np.split(gram, [len(core)])
        diagonal = matrix.diagonal() + ridge[core]
        means = cross / np.where(held[levels], np.inf, cross[:, -1] + ridge[levels] + NO_CURVATURE)[:, None]
        matrix, slopes = (
            matrix + np.diag(ridge[core]) - cross.T @ means,
            gradient[:, core] - gradient[:, levels] @ means,
        )

        own = core.searchsorted(places)
        others = np.delete(np.arange(len(core)), own)
        factor = Cholesky(matrix[np.ix_(others, others)], diagonal[others], held[core[others]])
        self._others, self._response = core[others], factor.solve(matrix[np.ix_(own, others)])  # to each bend
        values, vectors = np.linalg.eigh(matrix[np.ix_(own, own)] - self._response @ matrix[np.ix_(others, own)])
        self._hessian = vectors * np.maximum(values, 0) @ vectors.T
        self._pull = parameters[:, places] @ self._hessian - slopes[:, own] + slopes[:, others] @ self._response.T  # b
        self._is_whole = not (partition.groups or objective.penalty.l1 or loss.is_coupled)

    def _inverse(self, strengths: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self._hessian + np.diag(np.repeat(strengths, self._sizes)))

    def freedoms(self, strengths: np.ndarray) -> np.ndarray:
        """The effective number of each curve's bends."""
        shrunk = self._inverse(strengths).diagonal() * np.repeat(strengths, self._sizes)
        return np.array([(1 - shrunk[span]).sum() for span in self._spans])

    def minimum(self, strengths: np.ndarray) -> np.ndarray:
        """Parameters from which to start a fit under these strengths."""
        parameters = self.parameters.copy()
        if self._is_whole:
            step = self._pull @ self._inverse(strengths) - parameters[:, self._places]
            parameters[:, self._places] += step
            parameters[:, self._others] -= step @ self._response
        return parameters

    def best(self, strengths: np.ndarray, noise: float) -> np.ndarray:
        """The likeliest strengths, starting from these. `noise` is the dispersion over the rows' weight."""
        strengths, grid = strengths.copy(), self._grid[:, None]
        for _ in range(MOST_SWEEPS):
            inverse, last = self._inverse(strengths), strengths.copy()
            for curve, span in enumerate(self._spans):
                values, rotation = np.linalg.eigh(inverse[span, span])
                values = values.clip(1e-16 * values[-1], 1 / last[curve])
                columns, own = inverse[:, span] @ rotation / values, np.maximum(1 / values - last[curve], 0)
                pulls = ((self._pull @ columns) ** 2).sum(axis=0)
                gains = (pulls / (own + grid) / noise - self._outputs * np.log1p(own / grid)).sum(axis=1)
                strengths[curve] = self._grid[gains.argmax() if gains.max() > LEAST_GAIN else -1]
                inverse += columns * (1 / (own + strengths[curve]) - values) @ columns.T
            if np.abs(np.log(strengths / last)).max() < 0.2:
                break
        return strengths
