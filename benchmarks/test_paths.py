"""L1, and choosing a penalty: five folds and then all the rows, with every fit within 1e-6 of its optimum."""

from __future__ import annotations

from functools import partial
from typing import Any

import datasets
import numpy as np
import pytest
from limits import extra_memory
from paths import PEERS, by_column, cross_validate, objective, strengths
from report import duration
from sklearn import linear_model
from sklearn.datasets import load_digits
from sklearn.model_selection import KFold
from solvers import CLOSE, timed
from solvers import objective as l2_objective

import gdcore

FOLDS = KFold(5, shuffle=True, random_state=0)
WHOLE_SECONDS = 4  # a peer whose one path takes longer is not run on the folds, but charged for five such paths


def tall(classes: int) -> datasets.Data:
    return datasets.made_up(200_000, 100, classes, np.float64, correlation=0.9)


def race_path(
    race: Any, work: str, data: datasets.Data, l1: np.ndarray, names: list[str], patience: float = 30, **options: Any
) -> Any:
    """With one strength there are no folds. Each peer's tolerance is tuned on the path over all the rows."""
    X, y = data
    columns, kind = by_column(X), gdcore.LinearRegression if y.dtype.kind == "f" else gdcore.LogisticRegression
    folds = list(FOLDS.split(y)) if len(l1) > 1 else []

    def model(tol: float) -> Any:
        return kind(l1=list(l1), cv=folds, tol=tol) if folds else kind(l1=l1[0], tol=tol)

    def our_path(tol: float) -> Any:
        fitted = model(tol).fit(X, y)
        if not folds:
            return [np.atleast_2d(fitted.coef_)]
        return (fitted.path_.coef[[i]].toarray().reshape(-1, X.shape[1]) for i in range(len(l1)))

    def losses(coefs: Any) -> np.ndarray:
        return np.array([objective(columns, y, coef, strength) for coef, strength in zip(coefs, l1, strict=False)])

    least = losses(our_path(CLOSE / 100))
    gap = (losses(our_path(CLOSE)) / least).max() - 1
    assert gap < CLOSE
    peers, known, notes = {}, {}, [f"gap {gap:.0e}"]
    for name in names:
        path, tolerances = PEERS[name]
        limit, fits = min([patience, *(took / max(len(folds), 1) * 1.5 + 0.02 for took in known.values())]), []
        path(by_column(X[:200, :50]), y[:200] if y.dtype.kind == "f" else np.arange(len(y[:200])) % 2, l1[:2], 1e-2)
        for tol in tolerances:
            took = timed(lambda path=path, tol=tol, fits=fits: fits.append(path(columns, y, l1, tol)), limit)
            if took is None:
                notes.append(f"{name} over {duration(limit)} a path")
                break
            found = losses(coef for coef, _ in fits.pop())
            gaps = found / least[: len(found)] - 1
            assert gaps.min() > -CLOSE / 10, f"{name} found a lower J than gdcore's tightest fit"
            if len(found) == len(l1) and gaps.max() <= CLOSE:
                label = f"{name} (gap {gaps.max():.0e}, {duration(took)} a path)"
                peers[label] = partial(cross_validate, path, X if folds else columns, y, l1, tol, folds)
                known[label] = 5 * took if folds and took > WHOLE_SECONDS else timed(peers[label], 1e4)
                break
        else:
            notes.append(f"{name} only to {gaps.max():.0e}")
    result = race(work, partial(model(CLOSE).fit, X, y), peers, known=known, **{"rounds": 3} | options)
    if not peers:  # the ratio is a lower bound
        result.peers["none close enough within"] = patience * max(len(folds), 1)
    result.notes += notes
    return result


def test_one_fit(race: Any) -> None:
    work, names = "one L1 logistic fit, 200,000 x 100", ["glum", "glmnet", "skglm", "LIBLINEAR"]
    race_path(race, work, tall(2), np.array([1e-3]), names, target=10, rounds=5)


def test_tall_l1(race: Any) -> None:
    X, y = data = tall(2)
    l1, options = strengths(X, y, 1e-3), {"target": 20, "headline": "L1 logistic CV, 200k x 100 (synthetic)"}
    result = race_path(race, "L1 logistic CV, 200,000 x 100", data, l1, ["glum", "glmnet", "skglm"], **options)
    result.notes.append(extra_memory(lambda: gdcore.LogisticRegression(l1=list(l1)).fit(X, y), X))


def test_tall_lasso(race: Any) -> None:
    X, y = tall(0)
    l1, columns = strengths(X, y, 1e-3), by_column(X)
    ours = gdcore.LinearRegression(l1=list(l1), cv=FOLDS).fit(X, y)
    least = objective(columns, y, ours.coef_[None], ours.l1_)
    for tol in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
        theirs = linear_model.LassoCV(alphas=l1 / 2, cv=FOLDS, tol=tol, n_jobs=2).fit(columns, y)
        if objective(columns, y, theirs.coef_[None], 2 * theirs.alpha_) <= least * (1 + CLOSE):
            break
    np.testing.assert_allclose(ours.path_.val_loss, theirs.mse_path_, rtol=1e-2)
    peers = {"LassoCV": lambda: theirs.fit(columns, y)}
    race("lasso CV, 200,000 x 100", lambda: ours.fit(X, y), peers, target=5)


def test_tall_ridge(race: Any) -> None:
    """RidgeCV leaves one row out at a time, in closed form, which is its fastest way."""
    X, y = tall(0)
    l2 = np.geomspace(10, 1e-6, 50)
    ours, theirs = gdcore.LinearRegression(l2=list(l2), cv=FOLDS), linear_model.RidgeCV(l2 * len(y) / 2)
    race("ridge CV, 200,000 x 100", lambda: ours.fit(X, y), {"RidgeCV": lambda: theirs.fit(X, y)}, target=10)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-5)


def test_tall_l2(race: Any) -> None:
    X, y = tall(2)
    l2 = np.geomspace(1, 1e-6, 10)
    ours, peers = gdcore.LogisticRegression(l2=list(l2), cv=FOLDS), {}
    for solver in ("newton-cholesky", "lbfgs"):
        for tol in (1e-3, 1e-4, 1e-5, 1e-6):
            model = linear_model.LogisticRegression(C=1 / (len(y) * l2[-1]), solver=solver, tol=tol, max_iter=1000)
            fits = model.fit(X, y), gdcore.LogisticRegression(l2=l2[-1]).fit(X, y)
            if np.divide(*(l2_objective(fit, X, y, l2[-1]) for fit in fits)) <= 1 + CLOSE:
                break
        options = {"cv": FOLDS, "solver": solver, "tol": tol, "max_iter": 1000, "scoring": "neg_log_loss"}
        search = linear_model.LogisticRegressionCV(Cs=1 / (0.8 * len(y) * l2), **options)
        peers[f"LogisticRegressionCV, {solver}"] = partial(search.fit, X, y)
    race("L2 logistic CV, 200,000 x 100, 10 penalties", lambda: ours.fit(X, y), peers, target=20, rounds=3)


@pytest.mark.parametrize(("name", "work"), [("riboflavin", "lasso"), ("singh", "L1 logistic")])
def test_genes(race: Any, name: str, work: str) -> None:
    data, work = datasets.genes(name), f"{work} CV, {name.title() if name == 'singh' else name} genes"
    race_path(race, work, data, strengths(*data, 1e-2), ["glmnet", "skglm"], target=2, rounds=9)


def test_two_halves_of_the_newsgroups(race: Any) -> None:
    X, y = datasets.newsgroups()
    data, work = (X, (y < 10).astype(np.int64)), "L1 logistic CV, newsgroups in two halves"
    race_path(race, work, data, strengths(*data, 1e-2), ["glmnet", "skglm", "LIBLINEAR"], target=2)


def test_digits(race: Any) -> None:
    X, y = load_digits(return_X_y=True)
    race_path(race, "L1 softmax CV, digits", (X / 16, y), strengths(X / 16, y, 1e-3), ["glmnet"], target=2)


def test_twenty_newsgroups(race: Any) -> None:
    X, y = data = datasets.newsgroups()
    l1 = strengths(X, y, 3e-2)
    result = race_path(race, "L1 softmax CV, 20 newsgroups", data, l1, ["glmnet"], patience=60, target=2, rounds=1)
    result.notes.append(extra_memory(lambda: gdcore.LogisticRegression(l1=list(l1[::7])).fit(X, y), X.data))
