"""Contributions and importances, by original column."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import sklearn
from packaging.version import parse as parse_version
from reference import made_up
from scipy import sparse
from sklearn import linear_model
from sklearn.feature_selection import RFE, SelectFromModel

import gdcore
from gdcore import LinearRegression, LogisticRegression, SoftmaxRegression


@pytest.fixture
def flats(rng):
    """The price depends on the city and the area alone."""
    city, area = rng.integers(4, size=400), rng.normal(70, 10, 400)
    frame = pl.DataFrame({"noise": rng.normal(size=400) / 1000, "city": np.array(list("ABCD"))[city]})
    frame = frame.with_columns(shop=rng.choice(["u", "v"], 400), area=area)
    return frame, 30.0 * city + 2 * area + rng.normal(size=400)


def test_contributions_and_importances_are_those_of_centred_dummies(flats, rng):
    (frame, y), weights = flats, rng.random(400)
    dummies = frame.to_dummies(["city", "shop"], drop_first=True).to_numpy()
    terms = (dummies - np.average(dummies, 0, weights)) * linear_model.LinearRegression().fit(dummies, y, weights).coef_
    expected = np.add.reduceat(terms, [0, 1, 4, 5], axis=1)
    model = LinearRegression().fit(frame, y, weights)
    found = model.contributions(frame)
    assert found.columns == ["intercept", *frame.columns]
    np.testing.assert_allclose(found["intercept"], np.average(y, weights=weights))
    np.testing.assert_allclose(found.drop("intercept"), expected, atol=1e-7)
    np.testing.assert_allclose(model.feature_importances_, np.average(expected**2, 0, weights) ** 0.5, atol=1e-7)


@pytest.mark.parametrize("cls", [LogisticRegression, SoftmaxRegression])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_row_adds_up_to_its_score_with_gaps_and_unseen_levels(cls, classes, flats):
    frame, price = flats
    frame = frame.with_columns(pl.when(pl.col("area") < 80).then("area"))
    model = cls(missing="mean").fit(frame, np.array(["x", "y", "z"])[price.argsort().argsort() * classes // 400])
    outputs = [None] if classes == 2 else model.classes_
    parts = np.array([model.contributions(frame, output).drop("intercept").to_numpy() for output in outputs])
    np.testing.assert_allclose(model.feature_importances_, parts.var(axis=1).mean(axis=0) ** 0.5)
    later = frame.with_columns(pl.col("city").replace("A", "Z"))
    with pytest.warns(UserWarning, match="not seen"):
        scores = model.decision_function(later)
        for label, score in zip(model.classes_, [-scores, scores] if classes == 2 else scores.T, strict=True):
            np.testing.assert_allclose(model.contributions(later, label).sum_horizontal(), score, atol=1e-12)
    with pytest.raises(ValueError, match="one of 'x', 'y'"):
        model.contributions(frame, None if classes == 3 else "z")


def test_outputs_go_by_name_or_position_and_intercept_may_name_a_column(rng):
    X, y = pl.DataFrame({"intercept": rng.normal(size=9)}), pl.DataFrame(rng.normal(size=(9, 2)), ["p", "q"])
    model = LinearRegression().fit(X, y)
    assert model.contributions(X, "q").columns == ["intercept_", "intercept"]
    for output in ("q", 1):
        np.testing.assert_allclose(model.contributions(X, output).sum_horizontal(), model.predict(X)[:, 1])


@pytest.mark.parametrize(("rows", "kind"), [(80, np.asarray), (80, sparse.csr_array), (5, np.asarray)])
def test_arrays_wide_or_sparse(rows, kind):
    X, y = made_up(rows, 12, 0)
    model = LinearRegression().fit(kind(X), y)
    np.testing.assert_allclose(model.contributions(kind(X))[:, 1:], (X - X.mean(axis=0)) * model.coef_, atol=1e-12)
    np.testing.assert_allclose(model.feature_importances_, X.std(axis=0) * abs(model.coef_))
    X[3, 2] = np.nan
    with pytest.raises(ValueError, match=r"Column 2 of X has 1 missing.*row 3"):
        model.contributions(kind(X))


def test_streams_and_saved_models(flats, tmp_path):
    frame, y = flats
    frame.with_columns(y=y).write_csv(tmp_path / "flats.csv")
    stream, expected = gdcore.scan_table(tmp_path / "flats.csv"), LinearRegression().fit(frame, y)
    gdcore.save(LinearRegression().fit(stream), tmp_path / "model.npz")
    model = gdcore.load(tmp_path / "model.npz")
    np.testing.assert_allclose(model.contributions(stream), expected.contributions(frame), atol=1e-7)
    np.testing.assert_allclose(model.feature_importances_, expected.feature_importances_, atol=1e-7)
    old = gdcore.load(Path(__file__).parent / "data" / "version_1_table.npz")
    assert not hasattr(old, "feature_importances_")


def test_textbook_steps_measure_nothing():
    X, y = made_up(50, 2, 0)
    model = LinearRegression(learning_rate=0.1, max_iter=3, tol=None).fit(X, y)
    assert not hasattr(model, "feature_importances_")
    np.testing.assert_allclose(model.contributions(X)[:, 1:], X * model.coef_)
    assert hasattr(model.set_params(learning_rate="auto").fit(X, y), "feature_importances_")


def test_selectors_pick_original_columns(flats):
    frame, y = flats
    options = {"importance_getter": "feature_importances_"}
    selector = SelectFromModel(LinearRegression(), **options).set_output(transform="polars").fit(frame, y)
    assert selector.transform(frame).columns == ["city", "area"]
    if parse_version(sklearn.__version__) >= parse_version("1.10"):
        assert list(RFE(LinearRegression(), **options).fit(frame, y).get_feature_names_out()) == ["city", "area"]
    else:
        with pytest.raises(ValueError, match="could not convert string"):  # before the model sees X
            RFE(LinearRegression(), **options).fit(frame, y)
    numbers = frame.with_columns(pl.col("city", "shop").rank("dense"))
    assert numbers[:, RFE(LinearRegression(), **options).fit(numbers, y).support_].columns == ["city", "area"]
