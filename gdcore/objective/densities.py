"""Tweedie's log-density of y when its mean is y. At any other mean it is less by the loss over the dispersion."""

from __future__ import annotations

import numpy as np
from scipy import special

NORMAL_SHAPE = 1e7  # from here the normal density has more digits than cancellation leaves of the exact one
TERMS = 64  # of the series: eight standard deviations to each side of the largest, or more
SLICE_ROWS = 2048  # whose terms stay in the cache


def saturated_likelihood(y: np.ndarray, weights: np.ndarray, power: float, dispersion: float) -> float:
    """The sum over rows, each of which is the mean of `weights` observations. A y of 0 is certain, and adds 0."""
    kept = (weights > 0) & (y > 0)
    y, weights = y[kept].astype(np.float64), weights[kept]
    if power == 1:
        return float(weights @ (y * np.log(y) - y - special.gammaln(y + 1)))
    shapes = weights * y ** (2 - power) / dispersion  # mean ** 2 / variance
    large, shapes = shapes[shapes > NORMAL_SHAPE], shapes[shapes <= NORMAL_SHAPE]
    total = np.log(large / (2 * np.pi)).sum() / 2 - np.log(y).sum()
    if power == 2:
        return float(total + (shapes * np.log(shapes) - shapes - special.gammaln(shapes)).sum())
    pieces = np.split(shapes / (2 - power), range(SLICE_ROWS, len(shapes), SLICE_ROWS))
    return float(total + sum(_compound(counts, (2 - power) / (power - 1)).sum() for counts in pieces))


def _compound(counts: np.ndarray, shape: float) -> np.ndarray:
    """The log-density at 1 of a sum, with mean 1, of a Poisson number j of Gamma amounts. `counts` are j's means.

    The terms are a smooth bell in j, so where that is wide, every few of them add up to the same.
    """
    strides = np.exp2(np.floor(np.log2(np.maximum(counts / (1 + shape), 4)) / 2) - 1)
    firsts = np.maximum(np.round(counts / strides) - TERMS // 2, 1) * strides
    ranges, places = np.unique(firsts + 1j * strides, return_inverse=True)  # few, so log-gammas are shared
    j = ranges.real[:, None] + ranges.imag[:, None] * np.arange(TERMS)
    terms = j[places] * (np.log(counts) + shape * np.log(counts * shape))[:, None]
    terms -= (special.gammaln(j + 1) + special.gammaln(j * shape))[places]
    largest = terms.max(axis=1)
    return largest + np.log(strides * np.exp(terms - largest[:, None]).sum(axis=1)) - counts * (1 + shape)
