"""The peers of the default fit, each at the loosest tolerance that gets it close enough to the optimum."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from glum import GeneralizedLinearRegressor
from scipy.special import logsumexp
from sklearn import linear_model

import gdcore

TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
Maker = Callable[[float, int], Any]  # of an estimator, from a tolerance and a limit on iterations


def objective(model: Any, X: Any, y: np.ndarray, l2: float) -> float:
    """J in float64, by NumPy."""
    coef, total = np.atleast_2d(model.coef_).astype(np.float64), 0.0
    for start in range(0, len(y), 20_000):
        rows = slice(start, start + 20_000)
        scores = X[rows].astype(np.float64) @ coef.T + model.intercept_
        if y.dtype.kind == "f":
            total += np.sum((scores[:, 0] - y[rows]) ** 2)
        elif len(coef) == 1:
            total += np.logaddexp(0, scores[:, 0] * (1 - 2 * y[rows])).sum()
        else:
            total += logsumexp(scores - np.take_along_axis(scores, y[rows, None], 1), axis=1).sum()
    return total / len(y) + l2 / 2 * np.sum(coef**2)


def classifiers(rows: int) -> dict[str, Maker]:
    def scikit_learn(solver: str, tol: float, max_iter: int) -> Any:
        return linear_model.LogisticRegression(solver=solver, tol=tol, max_iter=max_iter)

    def intelex(tol: float, max_iter: int) -> Any:
        from sklearnex.linear_model import LogisticRegression

        return LogisticRegression(tol=tol, max_iter=max_iter)

    def glum(tol: float, max_iter: int) -> Any:
        return GeneralizedLinearRegressor(
            family="binomial", alpha=1 / rows, gradient_tol=tol, max_iter=max_iter
        )

    def liblinear(tol: float, max_iter: int) -> Any:  # which penalises the intercept unless that is scaled up
        return scikit_learn("liblinear", tol, max_iter).set_params(intercept_scaling=100)

    makers = {solver: partial(scikit_learn, solver) for solver in ("newton-cholesky", "lbfgs", "newton-cg")}
    return makers | {"glum": glum, "intelex": intelex, "liblinear": liblinear}


def regressors() -> dict[str, Maker]:
    def intelex(tol: float, max_iter: int) -> Any:
        from sklearnex.linear_model import LinearRegression

        return LinearRegression()

    return {"intelex": intelex, "Ridge": lambda tol, max_iter: linear_model.Ridge(1e-9, copy_X=True)}


def race_to_optimum(
    race: Any,
    work: str,
    data: tuple[Any, np.ndarray],
    names: list[str] | None = None,
    *,
    close: float = 1e-6,
    patience: float = 5.0,
    max_iter: int = 200,
    tolerances: tuple[float, ...] = TOLERANCES,
    **options: Any,
) -> Any:
    """A peer is given up once a fit of it that is not `close` takes `patience` seconds, or longer than the best."""
    X, y = data
    linear = y.dtype.kind == "f"
    ours = (gdcore.LinearRegression if linear else gdcore.LogisticRegression)()
    l2 = ours.fit(X, y).l2_
    least = objective(type(ours)(tol=1e-10).fit(X, y), X, y, l2)
    makers, gaps = (
        regressors() if linear else classifiers(len(y)),
        [f"gap {objective(ours, X, y, l2) / least - 1:.0e}"],
    )
    assert ours.converged_ and objective(ours, X, y, l2) < least * (1 + 1e-6)
    reached, short, known = {}, {}, {}
    for name in names or makers:
        for tol in tolerances:
            peer, start = makers[name](tol, max_iter), time.perf_counter()
            took = peer.fit(X, y) and time.perf_counter() - start
            gap = objective(peer, X, y, l2) / least - 1
            assert gap > -1e-8, f"{name} found a lower J than gdcore's tightest fit"
            if gap <= close or took > min([patience, *(max(1.5 * known[best], 0.05) for best in reached)]):
                break
        label = f"{name} (gap {gap:.0e})"
        (reached if gap <= close else short)[label], known[label] = partial(peer.fit, X, y), took
    if not reached:
        gaps.append("no peer gets close enough")
    result = race(work, lambda: ours.fit(X, y), reached or short, known=known, **options)
    result.notes += [f"{label} gave up after {known[label]:.2g} s" for label in short if reached] + gaps
    return result
