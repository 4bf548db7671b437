"""Counts, amounts and standard errors, against the fastest peer that gets equally close to the optimum."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pytest
from conftest import seconds
from glum import GeneralizedLinearRegressor, TweedieDistribution
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import log_loss, mean_tweedie_deviance
from solvers import BLAS, CLOSE, loosest

import gdcore

policies = cache(datasets.policies)


@pytest.mark.parametrize(
    ("name", "power", "target"), [("Poisson", 1, 6), ("Gamma", 2, 5), ("Tweedie", 1.5, 5)], ids=str
)
def test_policies(race: Any, name: str, power: float, target: float) -> None:
    """Claims a year, the mean amount of a claim, and the amount a year."""
    X, outcomes = policies()
    claims, years, amounts = (outcomes[column].to_numpy(float) for column in ("ClaimNb", "Exposure", "ClaimAmount"))
    if name == "Gamma":
        X, amounts, claims = X[amounts > 0], amounts[amounts > 0], claims[amounts > 0]
    totals, weights = {"Poisson": (claims, years), "Gamma": (amounts, claims), "Tweedie": (amounts, years)}[name]
    y, ours = totals / weights, gdcore.TweedieRegression(power=power)
    data = X, y, weights
    if name == "Poisson":  # the same optimum as for rates that are weighted by exposure
        ours, data = gdcore.PoissonRegression(exposure="years"), (X.assign(years=years), claims)

    def deviance(model: Any, rows: Any) -> float:
        return mean_tweedie_deviance(y, model.predict(rows), sample_weight=weights, power=power)

    least = deviance(gdcore.TweedieRegression(power=power, tol=None).fit(X, y, weights), X)
    our_gap = deviance(ours.fit(*data), X.assign(years=1.0)) / least - 1
    assert ours.converged_ and our_gap < CLOSE

    def glum(tol: float) -> Any:
        family = {"Poisson": "poisson", "Gamma": "gamma"}.get(name) or TweedieDistribution(power)
        return GeneralizedLinearRegressor(family=family, link="log", drop_first=True, gradient_tol=tol)

    def newton(tol: float) -> Any:
        return TweedieRegressor(power=power, link="log", alpha=0, solver="newton-cholesky", tol=tol)

    peers, known = {}, {}
    dummies = pd.get_dummies(X, drop_first=True, sparse=True, dtype=float).astype(pd.SparseDtype(float, 0))
    for peer, make, rows in (("glum", glum, X), ("newton-cholesky", newton, dummies.sparse.to_coo().tocsr())):

        def fit(tol: float, serial: bool = True, make: Any = make, rows: Any = rows) -> Any:
            with BLAS.limit(limits=1 if serial else None):
                return make(tol).fit(rows, y, sample_weight=weights)

        tol, gap = loosest(fit, lambda model, rows=rows: deviance(model, rows) / least - 1)
        took, serial = min((seconds(partial(fit, tol, serial)), serial) for serial in (True, False))
        label = f"{peer} (gap {gap:.0e})"
        peers[label], known[label] = partial(fit, tol, serial), took
    options = {
        "target": target,
        "headline": "Poisson, policies" * (power == 1),
        "rounds": 9 if power == 2 else 3,
    }
    result = race(f"{name}, {len(y):,} policies", lambda: ours.fit(*data), peers, known=known, **options)
    result.notes.append(f"gap {our_gap:.0e}")


def test_standard_errors(race: Any) -> None:
    X, y = datasets.made_up(10**6, 100, dtype=np.float64)
    model = gdcore.LogisticRegression(l2=0)

    def ours() -> Any:
        return model.fit(X, y).summary(X, y)

    def glum(tol: float) -> Any:
        return GeneralizedLinearRegressor(family="binomial", gradient_tol=tol).fit(X, y)

    def with_errors(tol: float) -> Any:
        errors[:] = glum(tol).std_errors(X, y, robust=False, dispersion=1.0)

    summary, errors = ours(), np.empty(101)
    tol, gap = loosest(glum, lambda peer: log_loss(y, peer.predict(X)) * -len(y) / summary.log_likelihood - 1)
    options = {"target": 10, "headline": "logistic with standard errors, 1M x 100 (synthetic)", "rounds": 2}
    race(
        "logistic with standard errors, 1,000,000 x 100",
        ours,
        {f"glum (gap {gap:.0e})": partial(with_errors, tol)},
        **options,
    )
    np.testing.assert_allclose(summary.table["std_error"], errors, rtol=1e-3)
