"""Prediction, scaling and PCA, against scikit-learn."""

from __future__ import annotations

from typing import Any

import datasets
import numpy as np
import pytest
from sklearn import decomposition, linear_model, preprocessing

import gdcore


@pytest.fixture(scope="module")
def data() -> datasets.Data:
    return datasets.made_up(10**6, 100, correlation=0.9)


@pytest.mark.parametrize("rows", [10**6, 1])
def test_predict_proba(race: Any, data: datasets.Data, rows: int) -> None:
    X, training = data[0][:rows], (data[0][:5000], data[1][:5000])
    ours = gdcore.LogisticRegression().fit(*training)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-6).fit(*training)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=2e-3)
    peers = {"scikit-learn": lambda: theirs.predict_proba(X)}
    race(f"predict_proba, {rows:,} x 100", lambda: ours.predict_proba(X), peers, target=2, rounds=9)


def test_standard_scaler(race: Any, data: datasets.Data) -> None:
    ours, theirs = gdcore.StandardScaler(), preprocessing.StandardScaler()
    peers = {"scikit-learn": lambda: theirs.fit(data[0])}
    race("StandardScaler.fit, 1,000,000 x 100", lambda: ours.fit(data[0]), peers, target=10)
    np.testing.assert_allclose(ours.var_, theirs.var_, rtol=1e-6)


def test_pca(race: Any, data: datasets.Data) -> None:
    ours, theirs = gdcore.PCA(10), decomposition.PCA(10)
    race(
        "PCA.fit, 1,000,000 x 100",
        lambda: ours.fit(data[0]),
        {"scikit-learn": lambda: theirs.fit(data[0])},
        target=1,
    )
    np.testing.assert_allclose(ours.explained_variance_, theirs.explained_variance_, rtol=1e-4)
