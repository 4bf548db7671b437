"""The default solver's speed, as counts of passes over all the rows, which no busy machine can change."""

import numpy as np
import pytest
import test_default_solver as hard
from reference import made_up
from scipy import sparse
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfTransformer
from test_many_levels import shops

from gdcore import LinearRegression, LogisticRegression
from gdcore.objective import Objective


def correlated(classes):
    X, y = made_up(100_000, 40, classes, dtype=np.float32, strength=2)
    return (np.cumsum(X, axis=1) + np.float32(3)) * np.geomspace(0.1, 1000, 40, dtype=np.float32), y


def text(rng, classes, tf_idf):
    shares = 1 / np.arange(10, 20_010)
    words = rng.choice(20_000, 5000 * 60, p=shares / shares.sum())
    X = sparse.csr_array((np.ones(len(words)), (np.arange(len(words)) // 60, words)), (5000, 20_000))
    X = TfidfTransformer().fit_transform(X) if tf_idf else X
    scores = X @ rng.standard_normal((20_000, classes))
    return X, (3 * (scores - scores.mean(axis=0)) / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)


def raw_pixels(rng):
    X, y = datasets.load_digits(return_X_y=True)
    X, y = 16 * np.tile(X, (3, 1)) * rng.uniform(0.5, 1, (3 * len(X), 64)), np.tile(y, 3)
    return X, (y + (rng.random(len(y)) < 0.03)) % 10


def frame(rng, levels, labels):
    X, _, scores = shops(rng, 100_000, levels, skew=0.7)
    y = scores + rng.logistic(size=len(scores))
    return X, (y > 0) * 1 if labels else y


def nearly_repeated(rng):
    X, y = made_up(20_000, 10)
    return 1e8 * np.column_stack([X, X[:, 0] + 1e-7 * (y + rng.standard_normal(len(y)))]), y


def huge_cells(rng):
    X, y = made_up(10_000, 50, 5)
    X[rng.integers(10_000, size=10), rng.integers(50, size=10)] = 1e6
    return X, y


BUDGETS = {
    "correlated and unscaled": (lambda rng: correlated(2), 9),
    "the same, softmax": (lambda rng: correlated(4), 9),
    "the same, least squares": (lambda rng: correlated(0), 3),
    "all but separable": (lambda rng: made_up(400_000, 20, dtype=np.float32, strength=30), 12),
    "sorted rows": (lambda rng: hard.sorted_by_label(*made_up(60_000, 10), rng), 7),
    "a rare column": (lambda rng: hard.rare_column(*made_up(60_000, 10), rng), 14),
    "rare positives": (lambda rng: hard.rare_positives(*made_up(60_000, 10), rng), 8),
    "outliers": (lambda rng: hard.outliers(*made_up(60_000, 10), rng), 17),
    "outlying rows": (lambda rng: hard.outlying_rows(*made_up(24_000, 4, 3), rng), 20),
    "huge cells among five classes": (huge_cells, 81),
    "a nearly repeated column": (nearly_repeated, 14),
    "raw pixels": (raw_pixels, 62),
    "breast cancer": (lambda rng: datasets.load_breast_cancer(return_X_y=True), 21),
    "wide": (lambda rng: made_up(100, 5000, 3), 20),
    "square": (lambda rng: made_up(1500, 1500, strength=2), 47),
    "many classes": (lambda rng: made_up(5000, 50, 100, strength=2), 21),
    "tf-idf": (lambda rng: text(rng, 2, True), 7),
    "word counts": (lambda rng: text(rng, 2, False), 39),
    "tf-idf, softmax": (lambda rng: text(rng, 20, True), 6),
    "small categories": (lambda rng: frame(rng, [3, 16, 100], True), 8),
    "a large category": (lambda rng: frame(rng, [3, 100, 9000], True), 25),
    "a large category, least squares": (lambda rng: frame(rng, [3, 100, 9000], False), 3),
    "two large categories": (lambda rng: frame(rng, [5000, 20, 4500], True), 15),
    "two large categories, least squares": (lambda rng: frame(rng, [5000, 20, 4500], False), 21),
}


@pytest.mark.parametrize("problem", BUDGETS)
def test_a_fit_keeps_within_its_passes(problem, rng, monkeypatch):
    make, budget = BUDGETS[problem]
    (X, y), evaluate, passes = make(rng), Objective.evaluate, []

    def counted(objective, parameters):
        passes.append(objective.blocks is objective.data.blocks)  # and not a sample's
        return evaluate(objective, parameters)

    monkeypatch.setattr(Objective, "evaluate", counted)
    model = (LinearRegression if y.dtype.kind == "f" else LogisticRegression)(tol=1e-6).fit(X, y)
    assert model.converged_ and 0 < sum(passes) <= budget
