"""Arithmetic on sets of parameters, by threaded kernels."""

from __future__ import annotations

import numpy as np

from gdcore import _native

THREADED_SIZE = 1 << 15  # for fewer numbers, NumPy is done before threads could start


def dot(a: np.ndarray, b: np.ndarray, threads: int) -> float:
    if a.size < THREADED_SIZE:
        return float(np.vdot(a, b))  # which, unlike dot, does not warn of a trial step that overflowed
    return _native.f64.dots(a.reshape(1, -1), b.ravel(), threads)[0]


def along(
    start: np.ndarray,
    length: float,
    direction: np.ndarray,
    threads: int,
    share: float = 1.0,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """``share * start + length * direction``"""
    if out is None and share == 1 and start.size < THREADED_SIZE:
        return start + length * direction
    out = np.empty(start.shape) if out is None else out
    _native.f64.combination(share, start.ravel(), np.array([length]), direction.reshape(1, -1), threads, out.ravel())
    return out
