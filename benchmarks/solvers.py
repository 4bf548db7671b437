"""The peers of the default fit, each at the loosest tolerance that gets it close enough to the optimum."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from glum import GeneralizedLinearRegressor
from report import duration
from scipy.special import logsumexp
from sklearn import linear_model

import gdcore

TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-7)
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
        return GeneralizedLinearRegressor(family="binomial", alpha=1 / rows, gradient_tol=tol, max_iter=max_iter)

    def liblinear(tol: float, max_iter: int) -> Any:  # which penalises the intercept unless that is scaled up
        return scikit_learn("liblinear", tol, max_iter).set_params(intercept_scaling=100)

    makers = {solver: partial(scikit_learn, solver) for solver in ("newton-cholesky", "lbfgs", "newton-cg")}
    return makers | {"glum": glum, "intelex": intelex, "liblinear": liblinear}


def regressors() -> dict[str, Maker]:
    def intelex(tol: float, max_iter: int) -> Any:
        from sklearnex.linear_model import LinearRegression

        return LinearRegression()

    return {"intelex": intelex, "Ridge": lambda tol, max_iter: linear_model.Ridge(1e-9, copy_X=True)}


def timed_fit(model: Any, X: Any, y: np.ndarray, limit: float) -> float | None:
    """The seconds that a fit takes, or None if it is cut off at `limit`."""

    def give_up(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    start = time.perf_counter()
    try:
        signal.setitimer(signal.ITIMER_REAL, limit)
        model.fit(X, y)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except TimeoutError:
        return None
    return time.perf_counter() - start


def race_to_optimum(
    race: Any,
    work: str,
    data: tuple[Any, np.ndarray],
    names: list[str] | None = None,
    *,
    close: float = 1e-6,
    patience: float = 10.0,
    max_iter: int = 200,
    tolerances: tuple[float, ...] = TOLERANCES,
    **options: Any,
) -> Any:
    """A peer is given up once one fit takes `patience` seconds, or twice the time of the best so far."""
    X, y = data
    linear = y.dtype.kind == "f"
    ours = (gdcore.LinearRegression if linear else gdcore.LogisticRegression)().fit(X, y)
    least = objective(type(ours)(tol=1e-10).fit(X, y), X, y, ours.l2_)
    our_gap = objective(ours, X, y, ours.l2_) / least - 1
    assert ours.converged_ and our_gap < 1e-6
    makers, peers, known, notes = regressors() if linear else classifiers(len(y)), {}, {}, [f"gap {our_gap:.0e}"]
    for name in names or makers:
        limit, note = min([patience, *(2 * took + 0.1 for took in known.values())]), ""
        for tol in tolerances:
            peer = makers[name](tol, max_iter)
            if (took := timed_fit(peer, X, y, limit)) is None:
                note = note or f"{name} over {duration(limit)}"
                break
            gap = objective(peer, X, y, ours.l2_) / least - 1
            assert gap > -1e-8, f"{name} found a lower J than gdcore's tightest fit"
            label, note = f"{name} (gap {gap:.0e})", f"{name} only to {gap:.0e} in {duration(took)}"
            if gap <= close:
                peers[label], known[label], note = partial(peer.fit, X, y), took, ""
                break
        notes += [note] if note else []
    if not peers:  # the ratio is then against a worse answer
        peers[f"{label}, not close enough"] = partial(peer.fit, X, y)
    result = race(work, lambda: ours.fit(X, y), peers, known=known, **options)
    result.notes += notes
    return result
