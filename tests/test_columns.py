"""Text columns, missing values, and matching later tables by name."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import gdcore
from gdcore import LinearRegression, LogisticRegression

FRAMES = [
    pl.DataFrame,
    pd.DataFrame,
    pa.table,
    lambda data: pd.DataFrame(data).astype({"colour": "category"}),
]


@pytest.fixture
def data(rng):
    colours = np.array(["red", "green", "blue", None], dtype=object)
    return {
        "size": rng.normal(50, 9, 200),
        "colour": list(colours[rng.integers(4, size=200)]),
        "new": rng.random(200) < 0.3,
    }


def target(data):
    return data["size"] + 5 * data["new"] + [{"red": 3, "green": -1, "blue": 0, None: -2}[c] for c in data["colour"]]


@pytest.mark.parametrize("frame", FRAMES)
def test_text_is_one_hot_and_a_missing_value_is_a_level(frame, data):
    model = LinearRegression().fit(frame(data), target(data))
    expected = {
        "size": 1,
        "colour=blue": 0,
        "colour=green": -1,
        "colour=red": 3,
        "colour=<missing>": -2,
        "new": 5,
    }
    assert dict(zip(model.encoded_feature_names_, model.coef_, strict=True)) == pytest.approx(expected, abs=1e-9)
    assert model.feature_names_in_.tolist() == list(data) and model.n_features_in_ == 3


@pytest.mark.parametrize("frame", FRAMES)
def test_later_tables_are_matched_by_name(frame, data):
    model = LinearRegression().fit(pl.DataFrame(data), target(data))
    at_zero = model.intercept_
    later = {"id": [7, 8], "new": [True, False], "colour": ["red", "red"], "size": [1, 2]}
    np.testing.assert_allclose(model.predict(frame(later)) - at_zero, [9, 5])
    with pytest.warns(UserWarning, match="'colour' has levels that were not seen in training: 'pink'"):
        pink, red = model.predict(frame(later | {"colour": ["pink", "red"]}))
    everyone_alike = pl.DataFrame(data).with_columns(size=1, new=True)
    np.testing.assert_allclose([pink, red - at_zero], [model.predict(everyone_alike).mean(), 5])
    del later["size"]
    with pytest.raises(ValueError, match="lacks the column 'size'"):
        model.predict(frame(later))


def test_categorical_takes_names_and_positions_and_levels_outlive_their_type():
    codes, y = [10, 2, 7, 2, 10, 7], [1.0, 5, 3, 5, 1, 3]
    model = LinearRegression(categorical=["zone"]).fit(pl.DataFrame({"zone": codes}), y)
    assert model.encoded_feature_names_.tolist() == ["zone=2", "zone=7", "zone=10"]
    for later in ([7.0, 10.0], ["7", "10"]):
        np.testing.assert_allclose(model.predict(pl.DataFrame({"zone": later})), [3, 1])
    for X in (np.c_[codes], [[f"z{code}"] for code in codes]):
        np.testing.assert_allclose(LinearRegression(categorical=[0]).fit(X, y).predict(X), y)
    with pytest.raises(ValueError, match="categorical lists 'zome'"):
        LinearRegression(categorical=["zome"]).fit(pl.DataFrame({"zone": codes}), y)


def test_many_levels_take_little_memory(rng):
    shops = rng.integers(30_000, size=100_000)
    X, y = pl.DataFrame({"shop": np.char.add("s", shops.astype(str)), "x": rng.random(100_000)}), shops % 2
    tracemalloc.start()
    model = LogisticRegression().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6 and model.converged_ and model.score(X, y) == 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"user{i}" for i in range(100)], "identifiers"),
        ([f"this is review number {i % 50} of many" for i in range(100)], "free text"),
        (["2024-01-05", "2024-01-06"] * 50, "dates"),
        (["5/1/2024 10:30", "6/1/2024 11:00"] * 50, "dates"),
        (["Jan 5, 2024", "6 January 2024"] * 50, "dates"),
        (np.arange(100).astype("datetime64[D]"), "dates"),
        ([f"{i % 40}.5" for i in range(99)] + ["unknown"], "numbers as text, and among them 'unknown'"),
    ],
)
def test_columns_that_are_no_categories_are_refused(values, message):
    with pytest.raises(ValueError, match=f"Column 'odd' .*{message}.*Drop it.*convert"):
        LogisticRegression().fit(pl.DataFrame({"odd": values}), [0, 1] * 50)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, pl.DataFrame, sparse.csr_array])
def test_missing_numbers_get_the_weighted_training_mean(form):
    X, y, weights = np.array([[1.0], [np.nan], [4], [0]]), [2, 4, 8, 0], [2, 1, 1.5, 0.5]
    model = LinearRegression(missing="mean").fit(form(X), y, weights)
    assert np.isnan(X[1, 0]) and model.coef_ == pytest.approx([2])
    np.testing.assert_allclose(model.predict(form(np.array([[np.nan], [10.0]]))), [4, 20])


def test_by_default_a_missing_number_is_an_error_with_its_remedies():
    X = pl.DataFrame({"kind": list("abab"), "rooms": [1, None, 3, None]})
    with pytest.raises(ValueError, match=r"'rooms' of X has 2 missing.*row 1.*missing=.mean.*drop_missing=True"):
        LinearRegression().fit(X, [1, 2, 3, 4])


def test_adult_from_its_two_files(reference_data):
    model = LogisticRegression().fit(*gdcore.read_table(reference_data / "real" / "adult-train.csv"))
    X, y = gdcore.read_table(reference_data / "real" / "adult-test.csv")
    with pytest.raises(ValueError, match=r"'<=50K\.'"):
        model.score(X, y)
    assert model.score(X, y.str.strip_suffix(".")) == pytest.approx(0.85, abs=0.005)


def test_california_housing_has_blanks_and_a_text_column(reference_data):
    X, y = gdcore.read_table(reference_data / "real" / "california_housing.csv", "median_house_value")
    with pytest.raises(ValueError, match="'total_bedrooms' of X has 207 missing"):
        LinearRegression().fit(X, y)
    assert LinearRegression(missing="mean").fit(X, y).score(X, y) == pytest.approx(0.645, abs=0.002)


def test_the_numbers_that_pandas_gives_its_columns_are_names_too(rng):
    X = pd.DataFrame(rng.random((20, 3)))
    y = X[0] + 10 * X[2]
    for first, later in ((X, X[[2, 1, 0]]), (X[[2, 0, 1]], X)):
        np.testing.assert_allclose(LinearRegression().fit(first, y).predict(later), y)


@pytest.mark.parametrize(
    ("first", "second", "levels"),
    [
        ([1, 2], ["01", "02", "2A"], ["1", "2", "2A"]),
        (["01", "2A"], [1.0, 3.0], ["01", "2A", "3"]),
        ([0, -1.5], ["0.00", "-01.50", "10", "1.05"], ["-1.5", "0", "10", "1.05"]),
        ([1, 2], ["01", "1"], ["1", "2", "01"]),
        ([1, 2], ["01", "001"], ["1", "2", "01", "001"]),
        (["a", None], ["", "b"], ["a", "<missing>", "b"]),
    ],
)
def test_partial_fit_knows_a_level_read_as_another_type_but_keeps_a_batchs_spellings_apart(first, second, levels):
    model = LinearRegression(categorical=["code"])
    for codes in first, second:
        model.partial_fit(pl.DataFrame({"code": codes}, strict=False), np.arange(len(codes)))
    assert list(model.encoded_feature_names_) == [f"code={level}" for level in levels]


def test_a_code_that_partial_fit_adds_matches_its_number():
    model = LinearRegression().partial_fit([{"code": "2A"}], [1]).partial_fit([{"code": "07"}], [5])
    assert model.predict({"code": 7}) == pytest.approx(5)
