"""Frames with categories, beside the peers that were built for them."""

from __future__ import annotations

import tracemalloc
from functools import cache, partial
from typing import Any

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyfixest
import pytest
from conftest import seconds
from glum import GeneralizedLinearRegressor
from sklearn import compose, linear_model, pipeline, preprocessing
from solvers import BLAS, CLOSE, loosest, objective

import gdcore

TARGETS = {"policies": 5, "flights": 10, "flights with tailnum": 30}


@cache
def labelled(name: str) -> datasets.Data:
    if name == "policies":
        X, outcomes = datasets.policies()
        return X, (outcomes["ClaimNb"] > 0).to_numpy(np.int64)
    X, delays = datasets.flights(*name.split()[2:])
    return X, (delays > 15).astype(np.int64)


def glum(X: pd.DataFrame, y: np.ndarray, tol: float, serial: bool = True) -> Any:
    with BLAS.limit(limits=1 if serial else None):
        return GeneralizedLinearRegressor(family="binomial", alpha=1 / len(y), gradient_tol=tol).fit(X, y)


@cache
def tuned_glum(name: str) -> tuple[float, float, bool]:
    """Its loosest tolerance, its gap there, and whether it is faster with one BLAS thread."""
    X, y = labelled(name)
    loss = partial(objective, X=datasets.one_hot(X), y=y, l2=1 / len(y))
    least, ours = loss(gdcore.LogisticRegression(tol=1e-10).fit(X, y)), gdcore.LogisticRegression().fit(X, y)
    assert ours.converged_ and loss(ours) <= least * (1 + CLOSE)
    tol, gap = loosest(partial(glum, X, y), lambda model: loss(model) / least - 1)
    return tol, gap, min((True, False), key=lambda serial: seconds(partial(glum, X, y, tol, serial)))


@pytest.mark.parametrize("form", ["categories", "text", "Python strings", "Polars text"])
@pytest.mark.parametrize("name", TARGETS)
def test_logistic(race: Any, name: str, form: str) -> None:
    """glum gets pandas categories, and pays for making them from text."""
    (X, y), (tol, gap, serial) = labelled(name), tuned_glum(name)
    names = X.select_dtypes("category").columns
    if form != "categories":
        X = X.astype(dict.fromkeys(names, "str"))
    if form == "Python strings":
        X = X.astype(dict.fromkeys(names, object))
    given, model = pl.from_pandas(X) if form == "Polars text" else X, gdcore.LogisticRegression()
    peers = {f"glum (gap {gap:.0e})": lambda: glum(X.astype(dict.fromkeys(names, "category")), y, tol, serial)}
    work = f"logistic, {name}" + f", as {form}" * (form != "categories")
    options = {"target": TARGETS[name], "headline": work if form == "categories" else None}
    result = race(work, lambda: model.fit(given, y), peers, rounds=3 if "tailnum" in name else 5, **options)
    if form == "categories":
        tracemalloc.start()
        model.fit(X, y)
        result.notes.append(f"extra memory {tracemalloc.get_traced_memory()[1] / X.memory_usage().sum():.0%} of X")
        tracemalloc.stop()


@pytest.mark.parametrize("large", [("tailnum",), ("tailnum", "flight")], ids=str)
def test_linear(race: Any, large: tuple[str, ...]) -> None:
    X, y = datasets.flights(*large)
    ours, frame = gdcore.LinearRegression().fit(X, y), X.assign(y=y)
    least = np.mean((datasets.one_hot(X) @ ours.coef_ + ours.intercept_ - y) ** 2)
    formula = f"y ~ {' + '.join(X.select_dtypes('number'))} | {' + '.join(X.select_dtypes('category'))}"

    def fixest(tol: float) -> Any:
        demeaner = pyfixest.LsmrDemeaner(fixef_atol=tol, fixef_btol=tol)
        return pyfixest.feols(formula, frame, vcov="iid", fixef_rm="none", demeaner=demeaner, copy_data=False)

    tol, gap = loosest(fixest, lambda fit: np.mean(fit.resid() ** 2) / least - 1)
    work, peers = f"linear, flights with {' and '.join(large)}", {f"pyfixest (gap {gap:.0e})": partial(fixest, tol)}
    race(work, lambda: ours.fit(X, y), peers, target=2, headline=work, rounds=9)


def test_predict_proba(race: Any) -> None:
    X, y = labelled("flights")
    ours, theirs = gdcore.LogisticRegression().fit(X, y), glum(X, y, 1e-6)
    np.testing.assert_allclose(ours.predict_proba(X)[:, 1], theirs.predict(X), atol=5e-3)
    race("predict_proba, flights", lambda: ours.predict_proba(X), {"glum": lambda: theirs.predict(X)}, target=2)


@pytest.mark.parametrize(("form", "target"), [("dict", 30), ("one-row frame", 5)])
def test_one_record(race: Any, form: str, target: float) -> None:
    """Five columns of numbers and five of text."""
    X, y = datasets.made_up(2000, 10, dtype=np.float64)
    letters = np.array(list("abcdefghij"))
    frame = pd.DataFrame(
        {f"x{i}": c if i < 5 else letters[np.round(2 * c).astype(int) % 10] for i, c in enumerate(X.T)}
    )
    encoder = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), list(frame)[5:]), remainder="passthrough"
    )
    theirs = pipeline.make_pipeline(encoder, linear_model.LogisticRegression(tol=1e-8, max_iter=1000)).fit(frame, y)
    ours, row = gdcore.LogisticRegression().fit(frame, y), frame[:1]
    record = row.iloc[0].to_dict() if form == "dict" else row
    np.testing.assert_allclose(ours.predict_proba(record).ravel(), theirs.predict_proba(row)[0], atol=1e-4)
    peers = {"scikit-learn's pipeline": lambda: theirs.predict_proba(row)}
    race(f"predict_proba of one record, as a {form}", lambda: ours.predict_proba(record), peers, target=target)
