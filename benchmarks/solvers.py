"""The peers of the default fit, each at the loosest tolerance that gets it close enough to the optimum."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from glum import GeneralizedLinearRegressor
from report import duration
from scipy import sparse
from scipy.special import logsumexp
from sklearn import linear_model
from threadpoolctl import ThreadpoolController

import gdcore

CLOSE = 1e-6  # to the minimum, relatively
FINE_TOLERANCES = (1, 0.3, 0.1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7)
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-7)
SMALL_CELLS = 10**6
RETRY_SECONDS = 5
BLAS = ThreadpoolController().select(user_api="blas")
Maker = Callable[[float, int], Any]  # of an estimator, from a tolerance and a limit on iterations


class Attempt(NamedTuple):
    seconds: float
    gap: float
    call: Callable[[], Any]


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

    makers = {solver: partial(scikit_learn, solver) for solver in ("newton-cholesky", "lbfgs", "newton-cg", "sag")}
    return makers | {"glum": glum, "intelex": intelex, "liblinear": liblinear}


def regressors() -> dict[str, Maker]:
    def intelex(tol: float, max_iter: int) -> Any:
        from sklearnex.linear_model import LinearRegression

        return LinearRegression()

    return {
        "intelex": intelex,
        "Ridge": lambda tol, max_iter: linear_model.Ridge(1e-9, copy_X=True),
        "LinearRegression": lambda tol, max_iter: linear_model.LinearRegression(),
    }


def fit_with(model: Any, X: Any, y: np.ndarray, serial_blas: bool) -> None:
    """NumPy's and SciPy's BLAS threads get in each other's way, so some peers are faster with one."""
    with BLAS.limit(limits=1) if serial_blas else nullcontext():
        model.fit(X, y)


def timed(call: Callable[[], Any], limit: float) -> float | None:
    """The seconds that a call takes, or None if it is cut off at `limit`."""

    def give_up(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    start = time.perf_counter()
    try:
        signal.setitimer(signal.ITIMER_REAL, limit)
        call()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except (TimeoutError, SystemError):  # Numba turns the first into the second
        return None
    return time.perf_counter() - start


def loosest(fit: Callable[..., Any], gap_of: Callable[[Any], float]) -> tuple[float, float]:
    """The loosest tolerance at which a peer's `fit` comes close enough, and its gap there."""
    low, high, gaps = -1, len(FINE_TOLERANCES), {}
    while high - low > 1:
        middle = (low + high + 1) // 2
        gaps[middle] = gap_of(fit(FINE_TOLERANCES[middle]))
        assert gaps[middle] > -1e-8, "a peer found a lower J than gdcore's tightest fit"
        low, high = (low, middle) if gaps[middle] <= CLOSE else (middle, high)
    assert high in gaps, "a peer never came close enough"
    return FINE_TOLERANCES[high], gaps[high]


def race_to_optimum(
    race: Any,
    work: str,
    data: tuple[Any, np.ndarray],
    names: list[str] | None = None,
    *,
    close: float = CLOSE,
    patience: float = 10.0,
    most_ratio: float = np.inf,
    max_iter: int = 200,
    tolerances: tuple[float, ...] = TOLERANCES,
    **options: Any,
) -> Any:
    """A peer is given up once one fit takes `patience` seconds, or `most_ratio` times gdcore's, or twice the best's."""
    X, y = data
    linear = y.dtype.kind == "f"
    ours = (gdcore.LinearRegression if linear else gdcore.LogisticRegression)().fit(X, y)
    if most_ratio < np.inf:
        patience = most_ratio * timed(lambda: ours.fit(X, y), 1e6) + 0.05
    least = objective(type(ours)(tol=1e-9).fit(X, y), X, y, ours.l2_)
    our_gap = objective(ours, X, y, ours.l2_) / least - 1
    assert ours.converged_ and our_gap < 1e-6
    makers, peers, known, notes = regressors() if linear else classifiers(len(y)), {}, {}, [f"gap {our_gap:.0e}"]
    serial = sparse.issparse(X) or X.size < SMALL_CELLS

    def attempt(name: str, tol: float, serial_blas: bool, limit: float) -> Attempt | None:
        model = makers[name](tol, max_iter)
        call = partial(fit_with, model, X, y, serial_blas)
        if (took := timed(call, limit)) is None:
            return None
        gap = objective(model, X, y, ours.l2_) / least - 1
        assert gap > -1e-8, f"{name} found a lower J than gdcore's tightest fit"
        return Attempt(took, gap, call)

    for name in names or [name for name in makers if name != "sag"]:
        limit, last = min([patience, *(2 * took + 0.05 for took in known.values())]), None
        for tol in tolerances:
            if (found := attempt(name, tol, serial, limit)) is None or (last := found).gap <= close:
                break
        if last is None or last.gap > close:
            notes.append(f"{name} over {duration(limit)}" if last is None else f"{name} only to {last.gap:.0e}")
            continue
        if last.seconds < min([RETRY_SECONDS, *(1.5 * took for took in known.values())]):  # it may be the best
            for other in (attempt(name, 3 * tol, serial, last.seconds), attempt(name, tol, not serial, last.seconds)):
                last = other if other and other.gap <= close and other.seconds < last.seconds else last
        label = f"{name} (gap {last.gap:.0e})"
        peers[label], known[label] = last.call, last.seconds
    result = race(work, lambda: ours.fit(X, y), peers, known=known, **options)
    if not peers:  # if they were cut off, the ratio is a lower bound
        result.peers["none close enough within"] = patience
    result.notes += notes
    return result
