"""Mini-batches at the automatic rate, steps on wide sparse rows, and what a run of them saves."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference import descend, gap, made_up
from scipy import sparse
from sklearn.preprocessing import normalize

import gdcore
from gdcore import LinearRegression, LogisticRegression, PoissonRegression

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def documents(rows, columns, words=12):
    rng = np.random.default_rng(0)
    places = np.arange(rows).repeat(words), (columns * rng.random(rows * words) ** 4).astype(int)
    X = normalize(sparse.csr_array((np.ones(rows * words), places), (rows, columns)))
    return X, (3 * X @ rng.normal(size=columns) + rng.logistic(size=rows) > 0).astype(int)


@pytest.mark.parametrize("unit_length", [False, True])
def test_ten_epochs_on_embeddings_come_near_the_accuracy_of_the_optimum(unit_length):
    rng = np.random.default_rng(0)
    y = rng.integers(30, size=4000)
    X = 0.5 * rng.normal(size=(30, 96))[y] + rng.normal(size=(4000, 96))
    X = X * np.arange(1, 97) ** -0.6 @ np.linalg.qr(rng.normal(size=(96, 96)))[0] + 0.2 * rng.normal(size=96)
    X = normalize(X) if unit_length else X
    models = LogisticRegression(batch_size=32, max_iter=10, tol=None, random_state=0), LogisticRegression()
    ours, best = (model.fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) for model in models)
    assert ours > best - 0.04


@pytest.mark.parametrize("model", [LinearRegression, LogisticRegression])
def test_large_batches_of_correlated_columns_converge_in_tens_of_epochs(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 1)) + 0.4 * rng.normal(size=(4000, 20))
    y = (X[:, 0] - X[:, 1] + rng.logistic(size=4000) > 0).astype(int)
    ours = model(batch_size=500, max_iter=30, random_state=0).fit(X, y)
    assert ours.converged_
    np.testing.assert_allclose(ours.coef_, model().fit(X, y).coef_, atol=0.02)


def test_batches_of_nearly_all_the_rows_do_not_swing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1)) + 0.2 * rng.normal(size=(400, 20))
    model = LinearRegression(batch_size=399, max_iter=20, tol=None, random_state=0).fit(X, X[:, :5].sum(axis=1))
    assert np.all(np.diff(model.history_.loss) < 0)


@pytest.mark.parametrize("size", [1, 32])
def test_text_converges_in_tens_of_epochs(size):
    X, y = documents(2000, 5000)
    model, best = LogisticRegression(batch_size=size, max_iter=80, random_state=0), LogisticRegression()
    assert model.fit(X, y).converged_
    np.testing.assert_allclose(model.predict_proba(X), best.fit(X, y).predict_proba(X), atol=0.005)


@pytest.mark.parametrize("model", [LinearRegression, LogisticRegression, PoissonRegression])
def test_a_frame_with_raw_numbers_and_many_levels_converges(model):
    rng = np.random.default_rng(0)
    shop, area, town = rng.integers(20_000, size=6000), rng.normal(size=6000), rng.integers(3, size=6000)
    frame = pd.DataFrame({"shop": shop, "area": 900 + 30 * area, "town": town})
    y = rng.poisson(np.exp(0.3 * area + 0.2 * town - 0.5))
    y = y > 0 if model is LogisticRegression else y
    fitted = model(l2=1e-3, categorical=["shop", "town"], batch_size=16, max_iter=100, random_state=0).fit(frame, y)
    best = model(l2=1e-3, categorical=["shop", "town"]).fit(frame, y)
    assert fitted.converged_
    np.testing.assert_allclose(fitted.coef_, best.coef_, atol=0.01)


@pytest.mark.parametrize("size", [4, 200])
@pytest.mark.parametrize("l2", [0.01, 100.0])
def test_a_strong_penalty_on_many_classes_is_stable(l2, size):
    X, y = documents(400, 600, words=3)[0], np.arange(400) % 40
    model = LogisticRegression(l2=l2, batch_size=size, max_iter=300, random_state=0).fit(X, y)
    assert model.history_.loss.max() < 2 * np.log(40)
    np.testing.assert_allclose(model.predict_proba(X), LogisticRegression(l2=l2).fit(X, y).predict_proba(X), atol=1e-3)


@pytest.mark.parametrize(("model", "classes"), [(LinearRegression, 0), (LogisticRegression, 2)])
def test_batches_of_new_rows_spare_a_converged_model(model, classes):
    X, y = made_up(22_000, 30, classes)
    fitted = model().fit(X[:20_000], y[:20_000]).set_params(batch_size=8, random_state=0)
    for rows in np.arange(20_000, 22_000).reshape(2, -1):
        fitted.partial_fit(X[rows], y[rows])
    assert gap(fitted, X, y) < 1e-3


@pytest.mark.parametrize("l2", [0.0, 0.1])
@pytest.mark.parametrize("classes", [2, 3])
def test_partial_fit_on_few_rows_of_many_columns_takes_textbook_steps(classes, l2, tmp_path):
    X, y = documents(60, 70_000)[0], np.arange(60) % classes
    decay = gdcore.ExponentialDecay(0.5, 1, 0.8)
    model = LogisticRegression(learning_rate=decay, l2=l2)
    for rows in np.arange(60).reshape(6, 10):
        gdcore.save(model.partial_fit(X[rows], y[rows]), tmp_path / "model.npz")
        model = gdcore.load(tmp_path / "model.npz")
    kind, outputs = ("sigmoid", 1) if classes == 2 else ("softmax", 3)
    coef, intercept, losses = descend(kind, X.toarray(), y, outputs, decay(np.arange(6)), l2, batch_size=10)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-14)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-14)
    np.testing.assert_allclose(model.history_.loss, losses)
    before, X.data[5] = copy.deepcopy(model), np.nan
    with pytest.raises(ValueError, match=f"Column {X.indices[5]} of X"):
        model.partial_fit(X[:10], y[:10])
    np.testing.assert_array_equal(model.coef_, before.coef_)


def test_a_saved_run_holds_its_coefficients_once(tmp_path):
    X, y = documents(50, 1 << 16)
    model = LogisticRegression(learning_rate=0.1, init="normal", batch_size=8, max_iter=1, tol=None, random_state=0)
    gdcore.save(model.fit(X, y), tmp_path / "model.npz")
    assert (tmp_path / "model.npz").stat().st_size < 1.1 * model.coef_.nbytes


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_run_of_version_2_that_owed_lazy_updates_goes_on():
    """The file stopped after 5 of these 20 steps."""
    X = sparse.csr_array((np.ones(40), np.arange(40) % 7 * 500, np.arange(41)), (40, 4096))
    y = np.arange(40) % 3 == 0
    model = gdcore.load(Path(__file__).parent / "data" / "version_2_lazy.npz")
    coef = descend("sigmoid", X.toarray(), y * 1, 1, np.full(20, 0.5), 0.1, 0.5, batch_size=2)[0]
    np.testing.assert_allclose(model.set_params(max_steps=15).fit(X, y).coef_, coef, atol=1e-14)


@pytest.mark.parametrize("epochs", [1, 2, 3, 5])
@pytest.mark.parametrize("size", [4, 32, 256])
@pytest.mark.parametrize("classes", [2, 5])
def test_a_few_epochs_on_noisy_labels_end_near_the_minimum(classes, size, epochs, rng):
    X = rng.standard_normal((5000, 6))
    y = (X[:, :classes] / 2 + rng.gumbel(size=(5000, classes))).argmax(axis=1)
    assert gap(LogisticRegression(batch_size=size, max_iter=epochs, tol=None, random_state=0).fit(X, y), X, y) < 0.03
