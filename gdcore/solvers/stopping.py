"""A proven bound on how far J is above its minimum.

A small predicted decrease proves nothing: one outlier's curvature can hide the rest of the way down. So this
uses duality. Take any step s, and let q be each sampled row's probabilities, linearised along -s. If every q
is still a distribution, then

    J - min J  <=  s^T H s  +  |r|^2 / (2 l2)

where H is the Hessian of just those rows, not reweighted, and r = g - H s has no part in the intercepts.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from gdcore._native import SIGMOID, SQUARED
from gdcore.objective import Point
from gdcore.solvers.preconditioners import whole_hessian
from gdcore.solvers.sample import Sample

TRIES = 3
MOST_SHRINKAGE = 0.5  # of a probability; short of 1, so that the bound also proves that a minimum exists
UNRESOLVED = 1e-13  # a standardised gradient that the factor's ridge hides is more than rounding from here


def shrinkage(sample: Sample, probabilities: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The share of each probability that is lost, to first order, when the scores fall by `changes`."""
    if sample.objective.problem.loss == SIGMOID:
        return changes * probabilities[:, ::-1] * [-1, 1]
    return changes - (probabilities * changes).sum(axis=1, keepdims=True)


def hessian_bound(sample: Sample, point: Point) -> float:
    """With s = H^-1 g, which leaves no r. Rows whose q is no distribution are left out, and H is built again."""
    problem = sample.objective.problem
    probabilities = None if problem.loss == SQUARED else sample.probabilities(point.parameters)
    weights = sample.weights
    for _ in range(TRIES):
        hessian = whole_hessian(sample, probabilities, weights, boost=False, penalty=problem.l2)
        step = hessian.solve(point.gradient)
        if hessian.unresolved() > UNRESOLVED * np.sqrt(problem.null_model[1]):
            break
        if probabilities is None:
            return float(np.vdot(point.gradient, step)) / 2
        lost = shrinkage(sample, probabilities, sample.scores(step))
        broken = ((lost > MOST_SHRINKAGE) & (probabilities > 0)).any(axis=1) & (weights > 0)
        if not broken.any():
            return float(np.vdot(point.gradient, step))
        weights = weights * ~broken
    return np.inf


def penalty_estimate(point: Point, l2: float) -> float:
    """What `penalty_bound` comes to if the intercepts need no step."""
    return float(np.einsum("ij,ij", point.gradient[:, :-1], point.gradient[:, :-1])) / (2 * l2)


def penalty_bound(sample: Sample, point: Point) -> float:
    """With a step in the intercepts alone, which needs no large matrix, but needs l2 > 0."""
    problem, slopes = sample.objective.problem, point.gradient[:, -1]
    if problem.loss == SQUARED or not slopes.any():
        return penalty_estimate(point, problem.l2) + float(slopes @ slopes) / (2 * problem.most_curvature)
    probabilities = sample.probabilities(point.parameters)
    masses = sample.weights[:, None] * probabilities
    diagonal = sample.weights @ sample.curvatures(probabilities)
    if not diagonal.all():
        return np.inf
    step = slopes / diagonal
    if problem.loss != SIGMOID:
        totals, shape = masses.sum(axis=0), (len(slopes),) * 2
        hessian = LinearOperator(shape, lambda v: totals * v - (probabilities @ v) @ masses, dtype=float)
        jacobi = LinearOperator(shape, lambda v: v / diagonal, dtype=float)
        step, unfinished = cg(hessian, slopes - slopes.mean(), rtol=1e-8, M=jacobi)
        if unfinished:
            return np.inf
    lost = shrinkage(sample, probabilities, step[None])
    if lost.max() > MOST_SHRINKAGE:
        return np.inf
    rest = (point.gradient - sample.combine((masses * lost)[:, -problem.outputs :])) * sample.objective.free
    return float(step @ slopes) + penalty_estimate(point._replace(gradient=rest), problem.l2)
