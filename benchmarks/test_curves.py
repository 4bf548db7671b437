"""Five curves on the policies, against a plain fit of the same frame and against the fastest peer."""

from __future__ import annotations

from typing import Any

import datasets
import numpy as np
from sklearn.metrics import mean_poisson_deviance
from superglm import Categorical, Spline, SuperGLM

import gdcore

NUMBERS = ["VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"]
MOST_TIMES_PLAIN = 6


def claims() -> tuple[Any, np.ndarray]:
    X, outcomes = datasets.policies()
    X = X.astype(dict.fromkeys(NUMBERS, float)).assign(years=outcomes["Exposure"])
    return X, outcomes["ClaimNb"].to_numpy(float)


def test_against_a_plain_fit(race: Any) -> None:
    X, y = claims()
    plain, curved = (gdcore.PoissonRegression(exposure="years", smooth=smooth) for smooth in (None, NUMBERS))
    peers = {"gdcore with no curves": lambda: plain.fit(X, y)}
    race(f"five curves, {len(y):,} policies", lambda: curved.fit(X, y), peers, target=1 / MOST_TIMES_PLAIN)
    assert curved.converged_


def test_against_superglm(race: Any) -> None:
    X, y = claims()
    ours, table, offsets = (
        gdcore.PoissonRegression(exposure="years", smooth=NUMBERS),
        X.drop(columns="years"),
        np.log(X["years"].to_numpy()),
    )
    fitted = []

    def theirs() -> None:
        features = {name: Spline() if name in NUMBERS else Categorical() for name in table}
        model = SuperGLM(family="poisson", selection_penalty=0, discrete=True, features=features)
        fitted[:] = [model.fit_reml(table, y, offset=offsets)]

    theirs()  # which compiles its loops
    work, headline = f"five curves by REML, {len(y):,} policies", "Poisson with five curves, policies"
    result = race(work, lambda: ours.fit(X, y), {"superglm": theirs}, target=5, rounds=3, headline=headline)
    deviances = [
        mean_poisson_deviance(y, means) for means in (ours.predict(X), fitted[0].predict(table, offset=offsets))
    ]
    result.notes.append("deviance {:.4f} against {:.4f}".format(*deviances))
    assert deviances[0] < 1.001 * deviances[1]
