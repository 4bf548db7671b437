"""An exported model gives in onnxruntime what it gives here."""

import errno
import os
import warnings

import numpy as np
import polars as pl
import pytest
from reference import made_up
from sklearn import preprocessing
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import gdcore
from gdcore import PCA, LinearRegression, LogisticRegression, MinMaxScaler, SoftmaxRegression, StandardScaler

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


@pytest.fixture
def run(tmp_path):
    def run(model, X):
        gdcore.to_onnx(model, path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        feed = {"X": X}
        if isinstance(X, pl.DataFrame):
            as_type = {"tensor(string)": lambda c: c.cast(str).fill_null(""), "tensor(double)": lambda c: c.cast(float)}
            feed = {given.name: as_type[given.type](X[given.name]).to_numpy() for given in session.get_inputs()}
        return {out.name: value for out, value in zip(session.get_outputs(), session.run(None, feed), strict=True)}

    return run


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-12, strict=True)


def assert_same(outputs, model, X):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of unseen levels
        if hasattr(model, "predict_proba"):
            assert list(outputs) == ["prediction", "probabilities"]
            assert outputs["prediction"].tolist() == model.predict(X).tolist()
            np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(X), rtol=1e-12, strict=True)
        else:
            assert list(outputs) == ["prediction"]
            assert_close(outputs["prediction"], model.predict(X))


def mixed(X, rng, cities):
    return pl.DataFrame(X, ["a", "b"]).with_columns(
        pl.when(pl.col("a") < 1).then("a"),
        city=pl.Series(rng.choice(np.array(cities, object), len(X)).tolist()),
        shop=rng.choice(["u", "v"], len(X)),
        zone=rng.integers(len(cities), size=len(X)),
        flag=rng.random(len(X)) < 0.5,
    )[["city", "a", "zone", "flag", "shop", "b"]]


@pytest.mark.parametrize(
    ("cls", "classes"),
    [(LinearRegression, 0), (LogisticRegression, 2), (LogisticRegression, 3), (SoftmaxRegression, 2)],
)
def test_a_frame_with_gaps_and_unseen_levels(cls, classes, run, rng):
    X, y = made_up(300, 2, classes)
    model = cls(missing="mean", categorical=["zone"]).fit(mixed(X, rng, ["Oslo", "Łódź", None]), y)
    later = mixed(X, rng, ["Oslo", "Łódź", None, "Lima"]).with_columns(shop=pl.when("flag").then("shop"))
    assert_same(run(model, later), model, later)


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [False, True], [-3, 7, 9], [0.5, 2.0], np.array([4, 5], object), np.uint8([1, 2])]
)
def test_labels_keep_their_type_and_probabilities_their_tails(labels, run):
    X, y = made_up(200, 3, len(labels))
    model = LogisticRegression().fit(X, np.asarray(labels)[y])
    outputs = run(model, X := np.vstack([X, 30 * X[:20]]))
    assert_same(outputs, model, X)
    assert type(outputs["prediction"].tolist()[0]) is type(np.asarray(labels).tolist()[0])


@pytest.mark.parametrize("outputs", [1, 3])
def test_several_outputs(outputs, run, rng):
    X = rng.normal(size=(30, 4))
    model = LinearRegression().fit(X, rng.normal(size=(30, outputs)))
    assert_same(run(model, X), model, X)


def test_categorical_columns_of_arrays(run, rng):
    X, y = np.c_[rng.choice([0.1, 2, 2**40 + 1, np.nan], 90), rng.normal(size=90)], rng.normal(size=90)
    model = LinearRegression(categorical=[0]).fit(X, y)
    X[:2, 0] = 2**40, 0.1 + 1e-12
    assert_same(run(model, X), model, X)
    words = rng.choice(["a", "b"], (90, 1))
    assert_same(run(model.fit(words, y), pl.DataFrame({"x0": words[:, 0]})), model, words)


@pytest.mark.parametrize("output", ["default", "polars"])
def test_pipelines(output, run):
    X, y = made_up(200, 4, 3)
    frame = pl.DataFrame(X * [1, 10, 100, 0.1] + 3, list("abcd"))
    inner = make_pipeline(MinMaxScaler((-1, 2), clip=True), "passthrough", StandardScaler(with_mean=False))
    pipeline = make_pipeline(inner, PCA(3, whiten=True), SoftmaxRegression()).set_output(transform=output)
    pipeline.fit(frame[:50], y[:50])
    assert_same(run(pipeline, frame), pipeline, frame)
    assert_close(run(pipeline[:-1], frame)["transformed"], np.asarray(pipeline[:-1].transform(frame)))
    gaps = frame.with_columns(pl.when(pl.col("a") < 4).then("a"))
    pipeline = make_pipeline(inner, LinearRegression(missing="mean")).fit(gaps[:50], X[:50, 0])
    assert_same(run(pipeline, gaps), pipeline, gaps)


def test_steps_that_pass_frames_match_columns_by_name(run):
    X, y = made_up(50, 3, 0)
    frame = pl.DataFrame(X, list("abc"))
    scaler = StandardScaler().set_output(transform="polars").fit(frame)
    pipeline = make_pipeline(scaler, LinearRegression().fit(frame[["c", "a"]], y))
    assert_same(run(pipeline, frame), pipeline, frame)


def test_a_gap_with_no_fill_value_gives_nan_and_empty_text_counts_as_missing(run):
    frame = pl.DataFrame({"x": [1.0, 2, 4, 8], "word": ["", None, "a", "a"]})
    model = LinearRegression().fit(frame, [1, 2, 3, 5])
    with pytest.warns(UserWarning, match="'word' had both"):
        got = run(model, pl.DataFrame({"x": [2, None], "word": ["", "a"]}))["prediction"]
    assert_close(got, np.array([2, np.nan]))


def test_what_cannot_be_exported_is_named(tmp_path):
    X, y = made_up(20, 1, 0)
    for model, error, message in (
        (LinearRegression(), NotFittedError, "not fitted"),
        (make_pipeline(preprocessing.StandardScaler(), LinearRegression()).fit(X, y), ValueError, "sklearn.*Scaler"),
        (LinearRegression().fit(pl.DataFrame(X, ["prediction"]), y), ValueError, "'prediction'.*Rename"),
    ):
        with pytest.raises(error, match=message):
            gdcore.to_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / "model.onnx").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.onnx"):
        gdcore.to_onnx(LinearRegression().fit(*made_up(20, 1, 0)), path)
    assert path.read_bytes() == b"earlier" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_levels_that_are_numbers_match_however_they_are_sent(dtype, run, tmp_path):
    values, y = np.array([1, 2, 0.1, np.nan], dtype), np.array([1.0, 2, 4, 8])
    model = LinearRegression(categorical=[0]).fit(values[:, None], y)
    np.testing.assert_allclose(run(model, values[:, None].astype(float))["prediction"], y)

    frame = pl.DataFrame({"c": values})
    np.testing.assert_allclose(run(model.fit(frame, y), frame)["prediction"], y)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for texts in values.astype(str), values.astype(float).astype(str), ["1", "2", "0.1", ""]:
        np.testing.assert_allclose(session.run(None, {"c": np.array(texts, object)})[0], y)


def test_columns_may_have_the_names_of_the_graphs_own_values(run, rng):
    X = pl.DataFrame(rng.random((9, 2)), ["gdcore/0", "gdcore/3"], orient="row")
    model = LinearRegression().fit(X, rng.random(9))
    assert_same(run(model, X), model, X)


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler])
def test_the_scale_of_a_single_column_keeps_its_digits(run, scaler):
    X, y = made_up(50, 1, 0)
    pipeline = make_pipeline(scaler(), LinearRegression()).fit(7 * X + 3, y)
    assert_same(run(pipeline, X), pipeline, X)


@pytest.mark.filterwarnings("ignore:.*not seen in training")
@pytest.mark.parametrize(
    ("levels", "texts", "expected"),
    [
        ([1.0, 6.0, None], ["01", "6.0", "00006", "", "nan", "7"], [1, 2, 2, 6, 6, 3]),
        (["01", "2A", "1.50"], ["1", "01", "001", "1.5", ""], [1, 1, 3, 6, 3]),
        (["01", "1", "2"], ["01", "1", "02"], [1, 2, 6]),
        (["01", "001", ""], ["1", ""], [3, 6]),
        (["0", "-3", "2A"], ["00", "-03", "0.0", "-3.0", "2A"], [1, 2, 1, 2, 6]),
        ([True, False, None], ["true", "FALSE", "True", ""], [1, 2, 1, 6]),
    ],
)
def test_other_spellings_of_a_level_match_as_in_predict(levels, texts, expected, run):
    model = LinearRegression(categorical=["code"]).fit(pl.DataFrame({"code": levels}), [1, 2, 6])
    later = pl.DataFrame({"code": texts})
    np.testing.assert_allclose(model.predict(later), expected)
    np.testing.assert_allclose(run(model, later)["prediction"], expected)


def test_a_missing_level_need_not_be_the_last(run):
    X = np.array([[1], [np.nan], [2]])
    model = LinearRegression(categorical=[0]).partial_fit(X[:2], [1, 2]).partial_fit(X[2:], [6])
    assert_same(run(model, X), model, X)


@pytest.mark.parametrize("write", [gdcore.save, gdcore.to_onnx])
def test_a_pipeline_with_a_vectoriser_is_told_to_write_its_last_step(write, tmp_path):
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(["good film", "bad film"], [1, 0])
    with pytest.raises(ValueError, match=r"TfidfVectorizer.*last step alone, pipeline\[-1\]"):
        write(pipeline, tmp_path / "model")
    write(pipeline[-1], tmp_path / "model")
