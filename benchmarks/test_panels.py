"""A fit beside fixed effects, with its clustered errors, from a frame whose ids are integers or categories."""

from __future__ import annotations

from functools import partial
from typing import Any

import datasets
import fereg
import numpy as np
import pytest

import gdcore

# A level with no events has no finite coefficient, and both programs say so.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:.*separation")


def flights() -> datasets.Data:
    X, y = datasets.flights("tailnum")
    return X[["dep_delay", "sched_dep_time", "tailnum", "dest", "month"]], y


PANELS = {
    "linear, 1,000,000 rows, person and year": (partial(datasets.panels, 10**6, None), 1.25),
    "the same with firms, at random": (partial(datasets.panels, 10**6), 1.25),
    "linear, 210,000 rows, firms in a cycle": (partial(datasets.panels, 210_000, "cycle"), 1.25),
    "flights, with tailnum, dest and month": (flights, 1.25),
    "Poisson, 210,000 rows, three effects": (partial(datasets.panels, 210_000, counts=True), 2),
    "linear, 10,000,000 rows, three effects": (partial(datasets.panels, 10**7), None),
}
HEADLINES = {
    "flights, with tailnum, dest and month": "fixed effects with errors, flights",
    "linear, 1,000,000 rows, person and year": "fixed effects with errors, 1M rows (synthetic)",
}


@pytest.mark.parametrize("name", PANELS)
def test_fixed_effects(race: Any, name: str) -> None:
    """The first two columns are numbers, the others are effects, and the first of those gives the clusters."""
    make, target = PANELS[name]
    X, y = make()
    numbers, effects, table = list(X.columns[:2]), list(X.columns[2:]), X.assign(y=y)
    model, fit = (
        (gdcore.PoissonRegression, fereg.fepois) if "Poisson" in name else (gdcore.LinearRegression, fereg.feols)
    )

    def ours() -> Any:
        return model(categorical=effects).fit(X, y).summary(X, y, absorb=effects, cluster=effects[0]).table

    def peer() -> Any:
        return fit(f"y ~ {' + '.join(numbers)} | {' + '.join(effects)}", table, vcov={"CRV1": effects[0]})

    figures, expected = ours(), peer()
    np.testing.assert_allclose(figures["estimate"], expected.coef(), rtol=1e-6)
    np.testing.assert_allclose(figures["std_error"], expected.se(), rtol=1e-5)
    race(name, ours, {"fereg": peer}, target=target, rounds=5 if target else 1, headline=HEADLINES.get(name))
