"""Mini-batches and partial_fit."""

import numpy as np
import pytest
from reference import descend, gap, made_up
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import gdcore
from gdcore import LinearRegression, LogisticRegression, SoftmaxRegression

KINDS = [
    (LinearRegression, "squared", 0),
    (LogisticRegression, "sigmoid", 2),
    (SoftmaxRegression, "softmax", 3),
]


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(("model", "kind", "classes"), KINDS)
def test_batches_in_order_match_a_numpy_loop_and_schedules_count_updates(isa, dtype, form, model, kind, classes):
    decay = gdcore.InverseTimeDecay(0.02, 4, 1.0)
    for columns, size in [(2, 1), (3, 17), (21, 40), (170, 33)]:
        X, y = made_up(103, columns, classes, dtype=dtype)
        options = {
            "batch_size": size,
            "shuffle": False,
            "momentum": 0.3,
            "l2": 0.1,
            "max_iter": 2,
            "tol": None,
        }
        fitted = model(learning_rate=decay, **options).fit(form(X), y)
        steps, outputs = -(-103 // size), np.size(fitted.intercept_)
        coef = descend(kind, X, y, outputs, decay(np.arange(2 * steps)), 0.1, 0.3, None, size)[0]
        np.testing.assert_allclose(np.atleast_2d(fitted.coef_), coef, atol=100 * np.finfo(dtype).eps)
        np.testing.assert_allclose(fitted.history_.learning_rate, decay([0, steps]))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_short_last_batch_counts_by_its_rows(shuffle):
    model = LinearRegression(learning_rate=0.0, batch_size=4, max_iter=1, tol=None, shuffle=shuffle)
    assert model.fit(np.zeros((5, 1)), [1, 1, 1, 1, 4]).history_.loss[0] == 4.0


def test_shuffles_are_seeded_and_visit_each_row_once():
    X, y = np.eye(50), np.ones(50)  # each row has a weight of its own, which its one visit moves
    options = {
        "learning_rate": gdcore.InverseTimeDecay(0.5, 1, 1),
        "batch_size": 1,
        "max_iter": 1,
        "tol": None,
    }
    first, again, other = (
        LinearRegression(random_state=seed, fit_intercept=False, **options).fit(X, y).coef_ for seed in (1, 1, 2)
    )
    np.testing.assert_allclose(np.sort(1 / first), np.arange(1, 51))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("size", [1, 32, 500])
@pytest.mark.parametrize(("model", "kind", "classes"), KINDS)
def test_automatic_mini_batches_work_on_unscaled_columns(model, kind, classes, size):
    X, y = made_up(2001, 6, classes)
    X[:, 0] = np.arange(2001) % 700 == 0
    X[:, 1] = np.exp(1.5 * X[:, 1])
    X = X * np.geomspace(1e-2, 1e5, 6) + [0, 0, 100, -1e4, 0, 1e6]
    fitted = model(batch_size=size, max_iter=150, tol=None, random_state=0).fit(X, y)
    assert gap(fitted, X, y) < 1e-3


def test_automatic_mini_batches_can_converge():
    X, y = made_up(2000, 5)
    model = LogisticRegression(batch_size=32, random_state=0).fit(X, y)
    assert model.converged_ and gap(model, X, y) < 1e-6


def test_partial_fit_goes_on_with_the_schedule():
    X, y = made_up(60, 3)
    decay = gdcore.ExponentialDecay(0.5, 1, 0.8)
    model = LogisticRegression(learning_rate=decay, momentum=0.5)
    for start in range(0, 60, 10):
        model.partial_fit(X[start : start + 10], y[start : start + 10], classes=[0, 1])
    coef, _, losses = descend("sigmoid", X, y, 1, decay(np.arange(6)), momentum=0.5, batch_size=10)
    np.testing.assert_allclose(model.coef_, coef)
    np.testing.assert_allclose(model.history_.loss, losses)


@pytest.mark.parametrize("size", [1, 50])
@pytest.mark.parametrize(("model", "kind", "classes"), KINDS)
def test_partial_fit_with_defaults_learns_unscaled_columns(model, kind, classes, size):
    X, y = made_up(60 * size + 940, 3, classes)
    X = X * [1e4, 1, 30] + [1e6, 0, -500]
    fitted, options = model(), {"classes": range(classes)} if classes else {}
    for start in range(0, len(y), size):
        fitted.partial_fit(X[start : start + size], y[start : start + size], **options)
    assert fitted.l2_ == (1 / len(y) if classes else 0)
    assert gap(fitted, X, y) < (0.25 if size == 1 else 0.03)


def test_partial_fit_takes_one_class_of_three_and_refuses_a_stranger():
    model = SoftmaxRegression().partial_fit([[1.0], [2.0]], ["b", "b"], classes=["a", "b", "c"])
    assert model.predict([[1.5]]) == ["b"]
    intercept = model.intercept_.copy()
    with pytest.raises(ValueError, match="label 'd'"):
        model.partial_fit([[1.0], [2.0]], ["a", "d"])
    assert np.array_equal(model.intercept_, intercept) and model.n_iter_ == 1


def test_partial_fit_on_a_few_rows_does_not_wreck_a_full_fit():
    X, y = made_up(20_000, 5, 0)
    model = LinearRegression().fit(X, y).partial_fit(X[:10], y[:10])
    assert 0 < gap(model, X, y) < 0.01


def test_partial_fit_remembers_the_scales_of_a_full_fit():
    X, y = made_up(2000, 3, 0)
    batch = X[:20] * [1e-4, 1, 1]
    assert gap(LinearRegression().fit(X, y).partial_fit(batch, y[:20]), X, y) < 0.5


def test_partial_fit_and_short_runs_warn_of_a_loss_that_blows_up():
    X, y = made_up(200, 3)
    with pytest.warns(ConvergenceWarning, match="overshooting"):
        LogisticRegression(learning_rate=0.1, batch_size=32, max_iter=1, tol=None).fit(X * 1000, y)
    model = LogisticRegression(learning_rate=0.1).partial_fit(X + 1000, y)
    with pytest.warns(ConvergenceWarning, match="overshooting"):
        model.partial_fit(X + 1000, y)
    assert model.diagnosis_.suggested_learning_rate < 1e-5
    with pytest.raises(ValueError, match="ReduceOnPlateau"):
        LinearRegression(learning_rate=gdcore.ReduceOnPlateau(0.1)).partial_fit(X, y)
