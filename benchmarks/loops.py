"""Gradient descent as a careful user of NumPy, PyTorch or JAX would write it.

Gradients are written by hand, which is faster than automatic differentiation. Unlike gdcore, these loops
compute no loss and check nothing. Their data is converted, and their code compiled, before the clock starts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from scipy.special import expit

jax.config.update("jax_enable_x64", True)

Loop = Callable[[], np.ndarray]  # returns the weights, a column for each output


def targets_of(X: np.ndarray, y: np.ndarray, classes: int) -> np.ndarray:
    return np.eye(classes, dtype=X.dtype)[y] if classes > 2 else y.astype(X.dtype)


def numpy_loop(X: np.ndarray, Y: np.ndarray, classes: int, rate: float, steps: int) -> Loop:
    step = X.dtype.type(rate / len(X) * (1 if classes else 2))
    targets = np.ascontiguousarray(Y.T)  # a row for each class: NumPy reduces over short rows slowly

    def run() -> np.ndarray:
        W, b = (
            np.zeros((*targets.shape[:-1], X.shape[1]), X.dtype),
            np.zeros((*targets.shape[:-1], 1), X.dtype),
        )
        for _ in range(steps):
            Z = W @ X.T
            Z += b
            if classes == 2:
                expit(Z, out=Z)
            elif classes:
                Z -= Z.max(axis=0)
                np.exp(Z, out=Z)
                Z /= Z.sum(axis=0)
            Z -= targets
            W -= step * (Z @ X)
            b -= step * Z.sum(axis=-1, keepdims=True)
        return W.T

    return run


def torch_loop(X: np.ndarray, Y: np.ndarray, classes: int, rate: float, steps: int) -> Loop:
    rows, targets, step = torch.from_numpy(X), torch.from_numpy(Y), rate / len(X) * (1 if classes else 2)

    @torch.inference_mode()
    def run() -> np.ndarray:
        W, b = rows.new_zeros((X.shape[1], *Y.shape[1:])), rows.new_zeros(Y.shape[1:])
        for _ in range(steps):
            Z = (rows @ W).add_(b)
            Z = Z.softmax(1) if classes > 2 else Z.sigmoid_() if classes else Z
            Z -= targets
            W.sub_(rows.T @ Z, alpha=step)
            b.sub_(Z.sum(0), alpha=step)
        return W.numpy()

    return run


def jax_loop(X: np.ndarray, Y: np.ndarray, classes: int, rate: float, steps: int) -> Loop:
    link = jax.nn.softmax if classes > 2 else jax.nn.sigmoid if classes else lambda Z: Z
    step, data = rate / len(X) * (1 if classes else 2), jax.device_put((X, Y))

    def descend(X: Any, Y: Any) -> Any:
        def update(parameters: Any, _: None) -> Any:
            W, b = parameters
            residuals = link(X @ W + b) - Y
            return (W - step * (residuals.T @ X).T, b - step * residuals.sum(0)), None

        start = jax.numpy.zeros((X.shape[1], *Y.shape[1:]), X.dtype), jax.numpy.zeros(Y.shape[1:], X.dtype)
        return jax.lax.scan(update, start, length=steps)[0][0]

    compiled = jax.jit(descend).lower(*data).compile()
    return lambda: np.asarray(compiled(*data))


def loops(X: np.ndarray, y: np.ndarray, classes: int, rate: float, steps: int) -> dict[str, Loop]:
    """With 0 classes, linear regression."""
    arguments = X, targets_of(X, y, classes), classes, rate, steps
    return {"NumPy": numpy_loop(*arguments), "PyTorch": torch_loop(*arguments), "JAX": jax_loop(*arguments)}
