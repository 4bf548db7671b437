"""An offset, an exposure, and a y or weights given by name follow their rows everywhere."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from reference import half_deviances, log_link_targets, row_losses
from scipy import sparse, special
from sklearn.base import clone
from sklearn.model_selection import KFold
from test_summary import FEATURES, assert_matches, design, made_up

import gdcore
from gdcore import (
    GammaRegression,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
    SoftmaxRegression,
    TweedieRegression,
)

TABLE = made_up().assign(shift=np.random.default_rng(1).normal(size=600) / 2)
MODELS = {
    "linear": (LinearRegression(offset="shift"), sm.families.Gaussian()),
    "logistic": (LogisticRegression(l2=0, offset="shift"), sm.families.Binomial()),
    "poisson": (PoissonRegression(offset="shift", exposure="years"), sm.families.Poisson()),
    "gamma": (GammaRegression(offset="shift"), sm.families.Gamma(sm.families.links.Log())),
    "tweedie": (TweedieRegression(exposure="years"), sm.families.Tweedie(var_power=1.5)),
}
each_model = pytest.mark.parametrize("name", MODELS)


def problem(name, **options):
    """The model, its X with the added columns among the features, and what they add to the scores."""
    model = clone(MODELS[name][0]).set_params(**options)
    has_offset, has_exposure = model.offset is not None, getattr(model, "exposure", None) is not None
    X = TABLE[["years"] * has_exposure + FEATURES[:2] + ["shift"] * has_offset + FEATURES[2:]]
    return model, X, has_offset * TABLE["shift"] + has_exposure * np.log(TABLE.years)


def means(model, X):
    return np.asarray(model.predict_proba(X))[:, 1] if hasattr(model, "classes_") else np.asarray(model.predict(X))


@each_model
def test_statsmodels_means_and_errors(name):
    model, X, offsets = problem(name)
    fit = sm.GLM(TABLE[name], design(TABLE[FEATURES]), MODELS[name][1], offsets, var_weights=TABLE.weight)
    fit = fit.fit(tol=1e-11, tol_criterion="params", use_t=name in ("linear", "gamma", "tweedie"))
    model.fit(X, TABLE[name], TABLE.weight)
    np.testing.assert_allclose(means(model, TABLE), fit.mu, rtol=1e-7)
    assert_matches((summary := model.summary(TABLE, name, "weight")).table, fit)
    assert summary.deviance == pytest.approx(fit.deviance) and len(model.feature_importances_) == X.shape[1]
    assert list(model.feature_names_in_) == list(X.columns) and model.n_features_in_ == X.shape[1]


@each_model
@pytest.mark.parametrize(
    "options", [{}, {"l1": [0.01, 0.001]}, {"learning_rate": 1e-9, "max_iter": 2, "tol": None}], ids=str
)
@pytest.mark.filterwarnings("ignore:Training stalled")
def test_every_kind_of_frame_with_y_and_weights_by_name(name, options, tmp_path, monkeypatch):
    monkeypatch.setattr("gdcore.sources.dask.JOINED_CELLS", 100)
    model, X, _ = problem(name, **options)
    expected = means(model.fit(X, TABLE[name], TABLE.weight), X)
    score, whole = model.score(X, TABLE[name], TABLE.weight), TABLE[[name, *X, "weight"]]
    for i in range(3):
        whole[200 * i : 200 * i + 200].to_parquet(tmp_path / f"{i}.parquet")
    frames = (
        whole,
        pl.from_pandas(whole),
        pa.Table.from_pandas(whole),
        whole.to_dict("records"),
        dd.from_pandas(whole, 2),
    )
    with gdcore.scan_table(tmp_path / "*.parquet", target=name) as stream:
        for rows, y in [*((frame, name) for frame in frames), (stream, None)]:
            fitted = clone(model).fit(rows, y, "weight")
            np.testing.assert_allclose(means(fitted, rows), expected, rtol=1e-6)
            np.testing.assert_allclose(means(fitted, X), expected, rtol=1e-6)
            assert fitted.score(rows, y, "weight") == pytest.approx(score)


def test_several_classes_by_name():
    X, whole = TABLE[FEATURES], TABLE[["softmax", *FEATURES, "weight"]]
    for model in (LogisticRegression(class_weight="balanced"), SoftmaxRegression(early_stopping=True, random_state=0)):
        expected = model.fit(X, TABLE.softmax, TABLE.weight).predict_proba(X)
        np.testing.assert_array_equal(model.fit(whole, "softmax", "weight").predict_proba(X), expected)


@each_model
@pytest.mark.parametrize(
    "form",
    [np.ascontiguousarray, np.float32, sparse.csr_array, sparse.csc_matrix, lambda X: da.from_array(X, (250, 99))],
)
def test_every_kind_of_array_with_columns_by_position(name, form):
    model, X, _ = problem(name)
    expected, numbers = means(model.fit(X, TABLE[name]), X), design(X, constant=False)
    places = {
        role: list(numbers).index(column) for role in ("offset", "exposure") if (column := getattr(model, role, None))
    }
    rows = form(numbers.to_numpy())
    model.set_params(**places).fit(rows, TABLE[name].to_numpy())
    np.testing.assert_allclose(means(model, rows), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["linear", "poisson", "gamma", "tweedie"])
def test_shuffled_batches_and_partial_fit_keep_rows_and_offsets_together(name):
    """With no noise in y, only a row that met another's offset could keep the steps from the exact fit."""
    model, X, _ = problem(name)
    whole = X.assign(y=model.fit(X, TABLE[name]).predict(X))
    online = clone(model.set_params(batch_size=16, random_state=0, max_iter=40, tol=None))
    for _ in range(40):
        online.partial_fit(whole, "y")
    for fitted in (online, model.fit(whole, "y")):
        np.testing.assert_allclose(fitted.predict(X), whole.y, rtol=1e-3, atol=1e-3)


def test_sparse_steps_on_a_wide_sparse_matrix(rng):
    X = sparse.random_array((200, 20_000), density=2e-4, random_state=rng, format="csr")
    offsets = rng.normal(size=200)
    y = rng.poisson(np.exp(offsets))
    options = {"learning_rate": 0.05, "l2": 0.01, "batch_size": 10, "shuffle": False, "max_iter": 1, "tol": None}
    model = PoissonRegression(offset=0, **options).fit(sparse.hstack([offsets[:, None], X], "csr"), y)
    weights, intercept = np.zeros(20_000), 0.0
    for rows in np.split(np.arange(200), 20):
        slopes = (np.exp(X[rows] @ weights + intercept + offsets[rows]) - y[rows]) / 10
        weights, intercept = weights - 0.05 * (slopes @ X[rows] + 0.01 * weights), intercept - 0.05 * slopes.sum()
    np.testing.assert_allclose(model.coef_, weights, atol=1e-12)


@each_model
@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize(
    ("shape", "form"), [((240, 6), np.asarray), ((45, 500), np.asarray), ((45, 500), sparse.csr_array)]
)
def test_cross_validation_is_a_fit_to_each_fold(rng, name, penalty, shape, form, monkeypatch):
    """Tall least squares goes by Gram matrices, and wide tables by column."""
    monkeypatch.setattr("gdcore.matrices.sparse.CACHED_COEFFICIENTS", 100)
    X, power = rng.normal(size=shape), {"poisson": 1, "tweedie": 1.5, "gamma": 2}.get(name)
    scores, weights = X[:, 0] + X[:, 1] / 2, rng.uniform(0.5, 2, len(X))
    if name == "linear":
        y = scores + rng.normal(size=len(X))
    else:
        y = log_link_targets(rng, power, np.exp(scores)) if power else 1 * (rng.random(len(X)) < special.expit(scores))
    model, strengths, folds = type(MODELS[name][0])(offset=0, tol=1e-12), [0.3, 0.05], KFold(3)
    path = clone(model).set_params(cv=folds, **{penalty: strengths}).fit(form(X), y, weights).path_
    for i, strength in enumerate(strengths):
        for k, (train, test) in enumerate(folds.split(X)):
            model.set_params(**{penalty: strength}).fit(X[train], y[train], weights[train])
            z = X[test, 1:] @ model.coef_.ravel() + model.intercept_ + X[test, 0]
            kind = "squared" if name == "linear" else "sigmoid"
            losses = half_deviances(power, y[test], z) if power else row_losses(kind, z[:, None], y[test])
            assert path.val_loss[i, k] == pytest.approx(np.average(losses[0], weights=weights[test]), 1e-4)


@each_model
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_searched_range_starts_from_the_offsets_alone(name, penalty):
    model, X, _ = problem(name, standardize=True, **{penalty: "cv"})
    path = model.fit(X, TABLE[name]).path_
    chosen = clone(model).set_params(l1=model.l1_, l2=model.l2_).fit(X, TABLE[name])
    np.testing.assert_allclose(means(model, X), means(chosen, X), rtol=1e-5)
    assert path.val_loss.mean(axis=1).argmin() > 0
    assert penalty == "l2" or path.coef[[0]].nnz == 0 < path.coef[[1]].nnz


@each_model
def test_saving_records_and_contributions(name, tmp_path):
    model, X, offsets = problem(name, missing="mean")
    X = X.assign(age=X.age.where(X.index != 1))
    expected = means(model.fit(X.assign(y=TABLE[name]), "y"), X)
    gdcore.save(model, tmp_path / "model.npz")
    for copy in (gdcore.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(means(copy, X), expected)
        np.testing.assert_allclose(means(copy, X[:3].to_dict("records")), expected[:3], rtol=1e-12)
        assert means(copy, X.iloc[0].to_dict()) == pytest.approx(expected[:1])
        assert str(copy.summary(X, TABLE[name])) == str(model.summary(X, TABLE[name]))
    parts, inverse = model.contributions(X), {"linear": np.asarray, "logistic": special.expit}.get(name, np.exp)
    assert parts.columns == ["intercept", *FEATURES, "offset"]
    np.testing.assert_allclose(parts["offset"], offsets, atol=1e-15)
    np.testing.assert_allclose(inverse(parts.sum_horizontal().to_numpy()), expected, rtol=1e-10)


@each_model
@pytest.mark.parametrize("as_array", [False, True])
def test_onnx(name, as_array, tmp_path):
    onnxruntime, (model, X, _) = pytest.importorskip("onnxruntime"), problem(name, missing="mean")
    X = X.assign(age=X.age.where(X.index != 1))
    if as_array:
        X = X.drop(columns=["city", "plan"])
        model.set_params(**{r: list(X).index(c) for r in ("offset", "exposure") if (c := getattr(model, r, None))})
        feed = {"X": (X := X.to_numpy())}
        model.fit(X, TABLE[name])
    else:
        feed = {column: X[column].to_numpy() for column in X}
        model.fit(TABLE[[name, "weight"]].join(X), name, "weight")
    gdcore.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [given.name for given in session.get_inputs()] == list(feed)
    found = session.run(None, feed)[-1]
    np.testing.assert_allclose(found[:, 1] if name == "logistic" else found, means(model, X), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("name", ["linear", "logistic", "poisson", "gamma"])
@pytest.mark.parametrize("size", [-200, 1e4])
def test_a_constant_in_the_offset_goes_into_the_intercept(name, size, dtype):
    X = np.c_[TABLE.age, np.round(4 * TABLE["shift"]) / 4].astype(dtype)
    model = type(MODELS[name][0])(offset=1, l2=0)
    expected, X = means(model.fit(X, TABLE[name]), X), X + np.array([0, size], dtype)
    np.testing.assert_allclose(means(model.fit(X, TABLE[name]), X), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("years", 0, r"exposure \(column 'years'\) is 0 in row 407, but it must be finite and above 0"),
        ("years", -1, "is -1 in row 407"),
        ("years", np.nan, r"missing \(NaN\) in row 407"),
        ("shift", np.inf, r"offset \(column 'shift'\) is inf in row 407"),
        ("poisson", -1, "y is -1 in row 407"),
    ],
)
def test_a_wrong_cell_is_an_error_with_its_row(column, value, message, monkeypatch):
    monkeypatch.setattr("gdcore.sources.dask.JOINED_CELLS", 100)
    model, X, _ = problem("poisson", missing="mean")
    wrong = TABLE[[*X, "poisson"]].copy()
    wrong.loc[407, column] = value
    for rows in (wrong, dd.from_pandas(wrong, 3)):
        with pytest.raises(ValueError, match=message):
            model.fit(rows, "poisson")
    if column in X:
        with pytest.raises(ValueError, match=message):
            model.fit(X, TABLE.poisson).predict(wrong)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (PoissonRegression(exposure="days"), "poisson", "exposure is 'days', which is no column's name"),
        (PoissonRegression(exposure="city"), "poisson", "exposure.*'city'"),
        (PoissonRegression(exposure=TABLE.years), "poisson", "name or position"),
        (PoissonRegression(exposure="years", categorical=["years"]), "poisson", "is the exposure, and no feature"),
        (PoissonRegression(exposure="poisson"), "poisson", "both"),
        (PoissonRegression(exposure="years", offset="years"), "poisson", "both"),
        (PoissonRegression(offset="large"), "poisson", "use exposure="),
        (PoissonRegression(), "claims", "y is 'claims', which is no column's name"),
        (LogisticRegression(offset="shift"), "softmax", "one output"),
    ],
)
def test_wrong_columns(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(TABLE.assign(large=1000 * TABLE.years), y)


def test_predicting_needs_the_exposure_and_going_on_needs_the_same_one():
    model, X, _ = problem("tweedie")
    model.fit(X, TABLE.tweedie)
    with pytest.raises(ValueError, match="lacks the column 'years'"):
        model.predict(TABLE[FEATURES])
    with pytest.raises(ValueError, match="Fit a fresh model"):
        model.set_params(exposure=None).partial_fit(X, TABLE.tweedie)
