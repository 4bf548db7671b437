"""`partial_fit` with no learning rate, which must do as well as one fit to all the rows."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import log_link_targets, made_up
from scipy import sparse
from sklearn import linear_model, metrics
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer

import gdcore
from gdcore import GammaRegression, LinearRegression, LogisticRegression, PoissonRegression, TweedieRegression

FAMILIES = {
    "linear": LinearRegression(),
    "logistic": LogisticRegression(),
    "softmax": gdcore.SoftmaxRegression(),
    "poisson": PoissonRegression(),
    "tweedie": TweedieRegression(),
    "gamma": GammaRegression(),
}
POWERS = {"linear": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}


def rows_of(kind, rng, rows=12_000):
    """X, and a true linear predictor."""
    numbers = rng.standard_normal((rows, 6)) + 3 * rng.standard_normal((rows, 1))
    scores = (numbers[:, 0] - numbers[:, 1] + 0.1 * numbers[:, 2]) / 3
    raw = (numbers + 20) * 10.0 ** np.arange(-2, 4)
    if kind == "raw":
        return raw, scores
    if kind == "frame":
        town = rng.integers(30, size=rows)
        frame = pd.DataFrame(raw).add_prefix("x").assign(town=[f"t{k}" for k in town])
        return frame, scores + rng.normal(0, 0.5, 30)[town]
    codes = np.column_stack([rng.integers(1 << 18, size=n)[(rng.zipf(1.5, rows) - 1) % n] for n in (5, 30, 100, 300)])
    X = sparse.csr_array((np.ones(codes.size), codes.ravel(), 4 * np.arange(rows + 1)), (rows, 1 << 18))
    return X, X @ rng.normal(0, 0.4, 1 << 18)


def targets(family, rng, scores):
    if family in ("logistic", "softmax"):
        scores = np.outer(scores, [0, 2, -1] if family == "softmax" else [0, 2])
        return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    if family == "linear":
        return scores + rng.standard_normal(len(scores))
    return log_link_targets(rng, POWERS[family], np.exp(scores))


def loss_on(family, model, X, y):
    if family in POWERS:
        return metrics.mean_tweedie_deviance(y, model.predict(X), power=POWERS[family])
    return metrics.log_loss(y, model.predict_proba(X))


def in_batches(model, X, y, size, start=0, stop=None):
    extra = {"classes": np.unique(y)} if hasattr(model, "predict_proba") else {}
    for first in range(start, stop := stop or len(y), size):
        rows = slice(first, min(first + size, stop))
        model.partial_fit(X[rows], y[rows], **extra)
    return model


@pytest.mark.parametrize("kind", ["raw", "frame", "hashed"])
@pytest.mark.parametrize("family", FAMILIES)
def test_batches_predict_new_rows_as_well_as_one_fit(rng, family, kind):
    X, scores = rows_of(kind, rng)
    y, model = targets(family, rng, scores), clone(FAMILIES[family])
    if kind == "hashed" and family in POWERS:
        model.set_params(l2=1e-3)
    whole = loss_on(family, clone(model).fit(X[:8000], y[:8000]), X[8000:], y[8000:])
    fitted = clone(model).fit(X[:2000], y[:2000])
    for start, size, earlier in ((0, 100, clone(model)), (0, 4000, clone(model)), (2000, 500, fitted)):
        assert loss_on(family, in_batches(earlier, X, y, size, start, 8000), X[8000:], y[8000:]) < 1.01 * whole


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 40), st.sampled_from([0, 0.3]), st.booleans(), st.sampled_from([0, 1e6]))
def test_least_squares_is_exact(seed, size, l2, intercept, origin):
    X, y = made_up(80, 4, 0, seed)
    X, Y = X * [1, 10, 0.1, 1] + [0, 0, 0, origin * intercept], np.c_[y, y**2]
    weights, model = np.random.default_rng(seed).uniform(0.1, 3, 80), LinearRegression(l2=l2, fit_intercept=intercept)
    for first in range(0, 80, size):
        model.partial_fit(*(array[first : first + size] for array in (X, Y, weights)))
    peer = linear_model.Ridge(l2 * weights.sum(), fit_intercept=intercept, solver="svd").fit(X, Y, weights)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-6)


def test_one_row_at_a_time_learns_raw_columns():
    X, y = load_breast_cancer(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X[order], y[order]
    online, whole = in_batches(LogisticRegression(), X, y, 1, stop=450), LogisticRegression().fit(X[:450], y[:450])
    assert loss_on("logistic", online, X[450:], y[450:]) < 1.1 * loss_on("logistic", whole, X[450:], y[450:])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_l1_keeps_zeros_exact(rng, form):
    X = rng.standard_normal((6000, 30))
    y = (X[:, 0] - X[:, 1] + rng.logistic(size=6000) > 0) * 1
    model = in_batches(LogisticRegression(l1=0.03), form(X), y, 200)
    assert np.flatnonzero(model.coef_).tolist() == [0, 1]
    np.testing.assert_allclose(model.coef_, LogisticRegression(l1=0.03).fit(X, y).coef_, atol=0.03)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize("library", [pd, pl])
def test_a_level_first_seen_later_is_learnt(library, first, tmp_path):
    model, means = LinearRegression(), {"Lima": 1.0, "Oslo": 3.0, "Bern": 8.0, None: 5.0}
    for call, cities in ((first, ["Lima", "Oslo"] * 50), ("partial_fit", ["Bern", None, "Oslo"] * 50)):
        getattr(model, call)(library.DataFrame({"city": cities}), [means[city] for city in cities])
    gdcore.save(model, tmp_path / "model.npz")
    predictions = gdcore.load(tmp_path / "model.npz").predict(library.DataFrame({"city": list(means)}))
    np.testing.assert_allclose(predictions, list(means.values()), atol=0.15 if first == "fit" else 1e-6)


def test_levels_with_no_events_in_the_first_fit_recover(rng):
    town = np.r_[rng.integers(5, size=2000), np.arange(5, 10), rng.integers(10, size=20_000)]
    X, y = pl.DataFrame({"town": town.astype(str)}), rng.poisson(0.05, len(town)) * (np.arange(len(town)) // 5 != 400)
    with pytest.warns(UserWarning, match="town"):
        model = PoissonRegression().fit(X[:2005], y[:2005])
    np.testing.assert_allclose(in_batches(model, X, y, 500, 2005).predict(X), 0.05, rtol=0.5)


@pytest.mark.parametrize("name", ["l1", "l2"])
@pytest.mark.parametrize("first", [20, 1000])
def test_a_penalty_from_cv_weakens_as_rows_arrive(name, first):
    X, y = made_up(9000, 40, strength=0.7)
    model = LogisticRegression(**{name: "cv"}).partial_fit(X[:first], y[:first])
    chosen = getattr(model, f"{name}_") * first
    in_batches(model, X, y, 500, first, 6000)
    assert getattr(model, f"{name}_") * 6000 == pytest.approx(chosen if first > 100 else chosen ** (first / 6000))
    whole = LogisticRegression().fit(X[:6000], y[:6000])
    assert loss_on("logistic", model, X[6000:], y[6000:]) < 1.01 * loss_on("logistic", whole, X[6000:], y[6000:])


@pytest.mark.parametrize("kind", ["raw", "frame", "hashed"])
def test_a_saved_model_goes_on_to_the_bit_and_does_not_grow(rng, kind, tmp_path):
    X, scores = rows_of(kind, rng, 3000)
    y = targets("logistic", rng, scores)
    model = in_batches(LogisticRegression(), X, y, 500, stop=1000)
    size = len(pickle.dumps(model))
    gdcore.save(model, tmp_path / "model.npz")
    loaded = in_batches(gdcore.load(tmp_path / "model.npz"), X, y, 500, 1000)
    np.testing.assert_array_equal(loaded.coef_, in_batches(model, X, y, 500, 1000).coef_)
    assert len(pickle.dumps(model)) < size + 1000


@pytest.mark.parametrize("version", [1, 2, 3])
def test_it_goes_on_from_a_file_of_any_version(version):
    """Rows that the model already fits change nothing, and others move it part of the way."""
    model, X = gdcore.load(Path(__file__).parent / f"data/version_{version}_descent.npz"), [[-1], [1]]
    y = model.set_params(learning_rate="auto", momentum=0.0, solver="auto").predict(X)
    np.testing.assert_allclose(model.partial_fit(X, y).predict(X), y)
    np.testing.assert_allclose(model.partial_fit(X, 4 * y).predict(X), 2 * y)


@pytest.mark.parametrize("kind", ["raw", "frame", "hashed"])
def test_a_call_that_fails_leaves_the_model_as_it_was(rng, kind):
    X, scores = rows_of(kind, rng, 400)
    model = LinearRegression(l2=0.01).partial_fit(X[:200], scores[:200])
    spared = pickle.loads(pickle.dumps(model))
    for y, message in ((np.r_[scores[201:], np.nan], "NaN"), (1e200 * scores[200:], "overflow|large")):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(X[200:], y)
    np.testing.assert_array_equal(*(each.partial_fit(X[200:], scores[200:]).coef_ for each in (model, spared)))


def test_offsets_weights_blanks_and_streams(rng, tmp_path):
    table = pl.DataFrame({"age": rng.uniform(20, 80, 6000), "years": rng.uniform(0.1, 2, 6000)})
    table = table.with_columns(claims=rng.poisson(table["years"] * np.exp(table["age"] / 50 - 1)), w=pl.col("age") / 50)
    table = table.with_columns(pl.when(pl.int_range(6000) % 50 > 0).then("age"))
    model = PoissonRegression(exposure="years", missing="mean", standardize=True, l2=0.05)
    whole = clone(model).fit(table, "claims", "w")
    for day, rows in enumerate(table.iter_slices(2000)):
        rows.write_parquet(tmp_path / f"{day}.parquet")
        with gdcore.scan_table(tmp_path / f"{day}.parquet", target="claims") as stream:
            model.partial_fit(stream, sample_weight="w")
    np.testing.assert_allclose(model.predict(table), whole.predict(table), rtol=0.01)
    np.testing.assert_allclose(model.feature_importances_, whole.feature_importances_, rtol=0.02)


def test_it_takes_turns_with_steps_and_with_fit():
    X, y = made_up(4000, 5)
    best = LogisticRegression().fit(X, y)
    model = LogisticRegression(learning_rate=1.0, max_iter=200, tol=None).fit(X[:1000], y[:1000])
    model.set_params(learning_rate="auto").partial_fit(X[1000:2000], y[1000:2000])
    model.set_params(learning_rate=0.1).partial_fit(X[2000:2100], y[2000:2100])
    model.set_params(learning_rate="auto").partial_fit(X[2100:], y[2100:])
    np.testing.assert_allclose(model.coef_, best.coef_, rtol=0.05, atol=0.01)
    np.testing.assert_allclose(model.set_params(warm_start=True, tol="auto").fit(X, y).coef_, best.coef_, atol=1e-6)


def test_rows_sorted_by_class_are_warned_of():
    X, y = made_up(3000, 10)
    with pytest.warns(ConvergenceWarning, match="sorted by class"):
        in_batches(LogisticRegression(), X[np.argsort(y)], np.sort(y), 200)


@pytest.mark.parametrize("family", ["logistic", "poisson", "tweedie", "gamma"])
def test_a_rate_that_falls_during_the_rows_is_averaged_as_one_fit_would(rng, family):
    X = rng.standard_normal((20_000, 3))
    y = targets(family, rng, X[:, 0] / 4 + np.where(np.arange(20_000) < 1000, 1, -2))
    online, whole = in_batches(clone(FAMILIES[family]), X, y, 250), clone(FAMILIES[family]).fit(X, y)
    assert loss_on(family, online, X, y) < 1.01 * loss_on(family, whole, X, y)


@pytest.mark.parametrize("family", ["logistic", "poisson", "gamma"])
def test_a_column_that_begins_in_tiny_units_does_no_lasting_harm(rng, family):
    X = rng.standard_normal((8000, 3))
    y, model = targets(family, rng, X.sum(axis=1) / 4), clone(FAMILIES[family]).set_params(l2=0)
    X[:300, 0] *= 1e-6
    assert loss_on(family, in_batches(clone(model), X, y, 100), X, y) < 1.01 * loss_on(family, model.fit(X, y), X, y)


def test_a_softmax_under_l1_keeps_a_zero_in_each_column():
    X, y = made_up(4000, 8, 3)
    assert (in_batches(LogisticRegression(l1=1e-4), X, y, 100).coef_ == 0).any(axis=0).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_few_more_rows_keep_a_strong_penalty_from_cv(seed):
    X, y = np.random.default_rng(seed).standard_normal((2010, 50)), np.arange(2010) % 3
    model = PoissonRegression(l2="cv").fit(X[:2000], y[:2000])
    before, chosen = model.predict(X), model.l2_
    assert chosen > 0.1 and model.partial_fit(X[2000:], y[2000:]).l2_ > 0.9 * chosen
    np.testing.assert_allclose(model.predict(X), before, rtol=0.03)


def documents(rng, rows=4000, words=15_000):
    """Separable rows of unit length, whose words follow Zipf's law."""
    shares = 1 / np.arange(1, words + 1)
    codes = rng.choice(words, (rows, 60), p=shares / shares.sum())
    X = sparse.csr_array((np.ones(codes.size), codes.ravel(), 60 * np.arange(rows + 1)), (rows, words))
    X.sum_duplicates()
    X = TfidfTransformer().fit_transform(X)
    return X, X @ (rng.standard_normal(words) * np.sqrt(shares * 200).clip(0, 1)) > 0


@pytest.mark.parametrize("options", [{"l2": 0}, {"standardize": True}])
def test_separable_text_under_next_to_no_penalty_does_not_run_away(rng, options):
    X, y = documents(rng)
    model = in_batches(LogisticRegression(**options), X, y, 250, stop=3000)
    assert loss_on("logistic", model, X[3000:], y[3000:]) < np.log(2)


def test_a_tiny_first_batch_is_not_taken_for_sorted_rows(rng):
    X, y = rng.standard_normal((305, 40)), rng.integers(10, size=305)
    model = LogisticRegression(l2=1e-6).partial_fit(X[:15], y[:15], classes=range(10))
    assert model.partial_fit(2 * X[15:], y[15:]).history_.loss[-1] > 2 + np.log(10)  # and no warning is raised


@pytest.mark.parametrize("smooth", [True, [0]])
def test_curves_need_a_large_first_batch(smooth):
    X, y = made_up(30, 3)
    with pytest.warns(UserWarning, match="30 rows are too few"):
        LogisticRegression(smooth=smooth).partial_fit(X, y)


def test_a_column_that_only_the_first_fit_had_keeps_its_coefficient(rng):
    """Standardised, its penalty falls as rows arrive, and they show nothing of its curvature."""
    X = np.column_stack([rng.standard_normal(20_000), np.arange(20_000) < 4])
    y = (X[:, 0] + rng.logistic(size=20_000) > 0) | (X[:, 1] > 0)
    model = LogisticRegression(l1=[2e-3, 1e-3], standardize=True).fit(X[:2000], y[:2000])
    in_batches(model, X, y, 1000, 2000)
    whole = LogisticRegression(l1=model.l1_, standardize=True).fit(X, y)
    assert model.coef_[0, 1] == pytest.approx(whole.coef_[0, 1], abs=2)
