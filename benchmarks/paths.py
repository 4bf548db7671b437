"""The peers of a penalised path. Each takes gdcore's strengths, and gives the weights at each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import glmnet
import numpy as np
import skglm
from glmnet.paths.fastnet import FastNetControl
from glum import GeneralizedLinearRegressor
from scipy import sparse, special
from sklearn import linear_model

Fit = tuple[np.ndarray, Any]  # weights, a row for each output, and intercepts
Path = Callable[[Any, np.ndarray, np.ndarray, float], list[Fit]]  # from X, y, the strengths of L1 and a tolerance


def by_column(X: Any) -> Any:
    return sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)


def targets(y: np.ndarray) -> np.ndarray:
    return y[:, None] if y.dtype.kind == "f" or y.max() == 1 else np.eye(y.max() + 1)[y]


def strengths(X: Any, y: np.ndarray, span: float, count: int = 50) -> np.ndarray:
    """Down from the weakest L1 that leaves no weight."""
    Y = targets(y)
    return (
        np.abs(X.T @ (Y - Y.mean(axis=0))).max() / len(y) * (1 + (y.dtype.kind == "f")) * np.geomspace(1, span, count)
    )


def mean_loss(scores: np.ndarray, y: np.ndarray) -> float:
    if y.dtype.kind == "f":
        return float(np.mean((scores[:, 0] - y) ** 2))
    if scores.shape[1] == 1:
        return float(np.logaddexp(0, scores[:, 0] * (1 - 2 * y)).mean())
    return float(special.logsumexp(scores - np.take_along_axis(scores, y[:, None], 1), axis=1).mean())


def objective(X: Any, y: np.ndarray, coef: np.ndarray, l1: float) -> float:
    """J at the best intercepts for these weights. `X` is stored by column."""
    used, Y = np.flatnonzero(coef.any(axis=0)), targets(y)
    scores = X[:, used] @ coef[:, used].T
    scores -= scores.mean(axis=0)
    if y.dtype.kind == "f":
        scores += y.mean()
    for _ in range(0 if y.dtype.kind == "f" else 12):  # Newton's steps, cut to a length of 1
        p = special.expit(scores) if len(coef) == 1 else special.softmax(scores, axis=1)
        step = np.linalg.lstsq(np.diag(p.sum(axis=0)) - p.T @ p, (p - Y).sum(axis=0), rcond=1e-10)[0]
        scores -= step / max(np.abs(step).max(), 1)
    return mean_loss(scores, y) + l1 * np.abs(coef).sum()


def cross_validate(path: Path, X: Any, y: np.ndarray, l1: np.ndarray, tol: float, folds: list[Any]) -> None:
    for train, test in folds:
        held = X[test]
        for coef, intercept in path(by_column(X[train]), y[train], l1, tol):
            mean_loss(held @ coef.T + intercept, y[test])
    path(by_column(X), y, l1, tol)


def glmnet_path(X: Any, y: np.ndarray, l1: np.ndarray, tol: float) -> list[Fit]:
    linear = y.dtype.kind == "f"
    kind = glmnet.GaussNet if linear else glmnet.LogNet if y.max() == 1 else glmnet.MultiClassNet
    control = FastNetControl(fdev=0, devmax=1, thresh=tol, maxit=10**7)
    model = kind(lambda_values=l1 / (1 + linear), standardize=False, control=control).fit(X, y)
    return [(np.atleast_2d(coef.T), b) for coef, b in zip(model.coefs_, model.intercepts_, strict=True)]


def glum_path(X: Any, y: np.ndarray, l1: np.ndarray, tol: float) -> list[Fit]:
    model = GeneralizedLinearRegressor(family="binomial", l1_ratio=1, alpha_search=True, gradient_tol=tol)
    model.set_params(alpha=l1.tolist()).fit(X, y)
    return [(coef[None], b) for coef, b in zip(model.coef_path_, model.intercept_path_, strict=True)]


def skglm_path(X: Any, y: np.ndarray, l1: np.ndarray, tol: float) -> list[Fit]:
    linear = y.dtype.kind == "f"
    model = (skglm.Lasso if linear else skglm.SparseLogisticRegression)(tol=tol, warm_start=True, max_iter=200)
    fits = (model.set_params(alpha=strength / (1 + linear)).fit(X, y) for strength in l1)
    return [(np.array(fit.coef_, ndmin=2), fit.intercept_) for fit in fits]


def liblinear_path(X: Any, y: np.ndarray, l1: np.ndarray, tol: float) -> list[Fit]:
    """It has no warm start, and penalises the intercept unless that is scaled up."""
    options = {"l1_ratio": 1, "solver": "liblinear", "tol": tol, "intercept_scaling": 1e4, "max_iter": 1000}
    fits = (linear_model.LogisticRegression(C=1 / (len(y) * strength), **options).fit(X, y) for strength in l1)
    return [(fit.coef_, fit.intercept_) for fit in fits]


PEERS: dict[str, tuple[Path, tuple[float, ...]]] = {
    "glmnet": (glmnet_path, (1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12)),
    "glum": (glum_path, (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)),
    "skglm": (skglm_path, (1e-3, 1e-4, 1e-5, 1e-6, 1e-7)),
    "LIBLINEAR": (liblinear_path, (1e-3, 1e-4, 1e-5, 1e-6)),
}
