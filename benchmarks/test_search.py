"""`"cv"` at its defaults, against each peer's own search at its defaults. Our model must predict new rows as well."""

from __future__ import annotations

from functools import partial
from typing import Any

import datasets
import glmnet
import numpy as np
import pytest
from liblinear import liblinearutil
from paths import by_column, mean_loss
from scipy import sparse
from sklearn import linear_model
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

import gdcore

AS_WELL = 1.02  # times the peer's loss on new rows


def compare(result: Any, ours: float, theirs: float) -> None:
    result.notes.append(f"loss on new rows {ours:.4f}, against {theirs:.4f}")
    assert ours < AS_WELL * theirs


def test_l2_on_text(race: Any) -> None:
    X, y = datasets.halves()
    model, found = gdcore.LogisticRegression(l2="cv"), []
    problem = liblinearutil.problem(y[::3], sparse.csr_matrix(X[::3]))

    def liblinear() -> None:
        C = liblinearutil.train(problem, "-s 0 -C -B 1 -m 2 -q")[0]
        found.append((C, liblinearutil.train(problem, f"-s 0 -c {C} -B 1 -m 2 -q")))

    fit, work = partial(model.fit, X[::3], y[::3]), "L2 cv, a third of the newsgroups"
    result = race(work, fit, {"LIBLINEAR -C": liblinear}, target=3, rounds=2, headline=work)
    C, quick = found[-1]
    close = liblinearutil.train(problem, f"-s 0 -c {C} -B 1 -m 2 -e 1e-5 -q")
    losses = []
    for fit in (quick, close):  # its default tolerance stops far from the minimum, which acts as a further penalty
        coef, intercept = fit.get_decfun(list(fit.get_labels()).index(1))
        losses.append(mean_loss((X[1::3, : len(coef)] @ np.array(coef) + intercept)[:, None], y[1::3]))
    compare(result, log_loss(y[1::3], model.predict_proba(X[1::3])), losses[1])
    result.notes.append(f"{losses[0]:.4f} at its default tolerance")


def glmnet_search(X: Any, y: np.ndarray, found: list[Any]) -> None:
    """Its default path on all the rows, and then the same penalties on five folds, as cv.glmnet does."""
    kind, losses = glmnet.GaussNet if y.dtype.kind == "f" else glmnet.LogNet, []
    whole = kind(standardize=False).fit(by_column(X), y)
    for train, test in KFold(5, shuffle=True, random_state=0).split(y):
        fold = kind(standardize=False, lambda_values=whole.lambda_values_).fit(by_column(X[train]), y[train])
        scores = X[test] @ fold.coefs_.T + fold.intercepts_
        losses.append([mean_loss(column[:, None], y[test]) for column in scores.T])
    best = np.mean([each[: min(map(len, losses))] for each in losses], axis=0).argmin()
    found.append((whole.coefs_[best], whole.intercepts_[best]))


def race_glmnet(race: Any, work: str, data: datasets.Data, new: datasets.Data | None, **options: Any) -> None:
    (X, y), found = data, []
    model = (gdcore.LinearRegression if y.dtype.kind == "f" else gdcore.LogisticRegression)(l1="cv")
    result = race(work, partial(model.fit, X, y), {"glmnet": partial(glmnet_search, X, y, found)}, **options)
    if new is not None:
        fits = (model.coef_.ravel(), model.intercept_), found[-1]
        compare(result, *(mean_loss((new[0] @ coef + intercept)[:, None], new[1]) for coef, intercept in fits))


def test_l1_on_a_third_of_the_text(race: Any) -> None:
    (X, y), work = datasets.halves(), "L1 cv, a third of the newsgroups"
    race_glmnet(race, work, (X[::3], y[::3]), (X[1::3], y[1::3]), target=3, rounds=2, headline=work)


def test_l1_on_all_the_text(race: Any) -> None:
    race_glmnet(race, "L1 cv, all the newsgroups", datasets.halves(), None, target=1, rounds=1)


@pytest.mark.parametrize("name", ["riboflavin", "singh"])
def test_l1_on_genes(race: Any, name: str) -> None:
    work = f"L1 cv, {name} genes"
    race_glmnet(race, work, datasets.genes(name), None, target=2, headline=work.replace("singh", "Singh"))


@pytest.mark.parametrize("classes", [0, 2])
def test_l1_on_a_wide_table(race: Any, classes: int) -> None:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 8000))
    y = X[:, :20] @ rng.standard_normal(20) + rng.logistic(size=2000)
    y, work = (y > 0) * 1 if classes else y, f"{'L1 logistic' if classes else 'lasso'} cv, 1,000 x 8,000"
    race_glmnet(race, work, (X[:1000], y[:1000]), (X[1000:], y[1000:]), target=2, rounds=2)


@pytest.mark.parametrize("shape", [(5000, 384, 20), (2000, 768, 5)])
def test_l2_on_embeddings(race: Any, shape: tuple[int, int, int]) -> None:
    """The peer is several times quicker with a fold to each core than with threads in BLAS."""
    rows = shape[0]
    X, y = datasets.embeddings(2 * rows, *shape[1:])
    models = gdcore.LogisticRegression(l2="cv"), linear_model.LogisticRegressionCV(n_jobs=-1)
    ours, theirs = (partial(model.fit, X[:rows], y[:rows]) for model in models)
    work = "L2 cv, embeddings, {:,} x {} x {}".format(*shape)
    result = race(work, ours, {"LogisticRegressionCV": theirs}, target=6, rounds=1)
    compare(result, *(log_loss(y[rows:], model.predict_proba(X[rows:])) for model in models))


def test_ridge_on_few_rows(race: Any) -> None:
    X, y = datasets.made_up(2300, 500, 0, np.float64)
    models = gdcore.LinearRegression(l2="cv"), linear_model.RidgeCV()
    ours, theirs = (partial(model.fit, X[:300], y[:300]) for model in models)
    result = race("ridge cv, 300 x 500", ours, {"RidgeCV": theirs}, target=1)
    compare(result, *(np.mean((model.predict(X[300:]) - y[300:]) ** 2) for model in models))


def test_l2_beside_thousands_of_levels(race: Any) -> None:
    X, delays = datasets.flights("tailnum")
    search, one = (partial(gdcore.LogisticRegression(l2=l2).fit, X, delays > 15) for l2 in ("cv", "auto"))
    race("L2 cv, flights with tailnum", search, {"one default fit": one}, target=1 / 25, rounds=3)
