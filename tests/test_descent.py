"""Full-batch gradient descent."""

import pickle

import numpy as np
import pytest
from reference import G, descend, gap, loss_of, made_up
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import gdcore
from gdcore import LinearRegression, LogisticRegression, SoftmaxRegression

KINDS = [
    (LinearRegression, "squared", 0),
    (LogisticRegression, "sigmoid", 2),
    (SoftmaxRegression, "softmax", 4),
]


@pytest.mark.parametrize(("model", "kind", "classes"), KINDS)
def test_steps_match_a_numpy_loop(isa, dtype, rng, model, kind, classes):
    decay = gdcore.ExponentialDecay(0.1, 3, 0.7)
    for columns in range(1, 35):
        X, y = made_up(40 + columns, columns, classes, columns, dtype)
        weights = rng.random(len(y)) if columns % 2 else None
        fitted = model(learning_rate=decay, l2=0.05, momentum=0.5, max_iter=8, tol=None)
        fitted.fit(sparse.csr_array(X) if columns % 3 == 0 else X, y, weights)
        outputs = np.size(fitted.intercept_)
        coef, intercept, losses = descend(kind, X, y, outputs, decay(np.arange(8)), 0.05, 0.5, weights)
        tolerance = 100 * np.finfo(dtype).eps
        np.testing.assert_allclose(np.atleast_2d(fitted.coef_), coef, atol=tolerance)
        np.testing.assert_allclose(fitted.intercept_, intercept, atol=tolerance)
        np.testing.assert_allclose(fitted.history_.loss, losses, rtol=tolerance)


def test_history_has_the_rate_and_gradient_of_each_step_of_a_callable():
    model = LinearRegression(learning_rate=lambda step: 0.25 / (step + 1), max_iter=9, max_steps=3, tol=None)
    model.fit([[-1.0], [1.0]], [-2.0, 2.0])  # J = (w - 2) ** 2
    assert model.n_iter_ == 3
    np.testing.assert_allclose(model.history_.learning_rate, [0.25, 0.125, 0.25 / 3])
    np.testing.assert_allclose(model.history_.gradient_norm, [4, 2, 1.5])
    assert np.isnan(model.history_.val_loss).all()
    assert model.l2_ == 0


@pytest.mark.parametrize(("model", "kind", "classes"), KINDS)
@pytest.mark.parametrize("momentum", [0.0, 0.8])
def test_automatic_steps_converge_on_unscaled_columns(dtype, model, kind, classes, momentum):
    X, y = made_up(500, 6, classes)
    X = (X * np.geomspace(1e-3, 1e5, 6) + [5, 0, 100, -1e4, 0, 1e6]).astype(dtype)
    fitted = model(solver="gd", momentum=momentum).fit(X, y)
    assert fitted.converged_ and gap(fitted, X, y) < 1e-6
    assert momentum or (np.diff(fitted.history_.loss) < 1e-6).all()


@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_it_stops_within_tol_and_not_long_after(tol):
    X, y = made_up(300, 4)
    model = LogisticRegression(learning_rate=0.2, tol=tol, max_iter=10**12).fit(X, y)
    least = loss_of(model, X, y) / (1 + gap(model, X, y))
    assert model.converged_ and gap(model, X, y) < tol
    assert model.history_.loss[int(0.7 * model.n_iter_)] > least * (1 + tol)


def test_an_exact_fit_converges(dtype):
    X = made_up(50, 3)[0].astype(dtype)
    model = LinearRegression(learning_rate=0.2).fit(X, X @ [1.0, 2.0, 3.0] + 4)
    assert model.converged_
    np.testing.assert_allclose(model.coef_, [1, 2, 3], atol=1e-4)


def test_a_limit_warns_unless_tol_is_none():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not LogisticRegression(learning_rate=0.5, max_iter=5).fit(*G).converged_
    assert LogisticRegression(learning_rate=0.5, max_iter=5, tol=None).fit(*G).diagnosis_.status == "stopped"


@pytest.mark.parametrize(("rate", "steps"), [(0.01, 10), (0.01, 1), (3.1e-8, 30), (1e300, 5)])
def test_a_runaway_loss_is_an_error_that_leaves_the_model_whole(dtype, rate, steps):
    X = np.arange(100, 10_001, 100, dtype=dtype)[:, None]
    y = 3 * X[:, 0] + 7
    model = LinearRegression().fit(X, y)
    with pytest.raises(gdcore.DivergenceError, match=r"diverged at step \d") as caught:
        model.set_params(learning_rate=rate, max_iter=steps).fit(X, y)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.history.loss[0] == pytest.approx(np.mean(y.astype(float) ** 2))
    assert f"step {error.step}" in str(error) and error.diagnosis.status == "diverged"
    np.testing.assert_allclose([model.coef_[0], model.intercept_], [3, 7])


def test_callback_sees_each_iteration_and_can_stop_the_fit():
    seen = []
    model = LogisticRegression(learning_rate=0.5).fit(*G, callback=lambda s: seen.append(s) or s.iteration == 4)
    assert [(s.iteration, s.step) for s in seen] == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert [s.loss for s in seen] == model.history_.loss.tolist()
    np.testing.assert_allclose(seen[1].coef, descend("sigmoid", *G, 1, [0.5, 0.5])[0])
    assert model.diagnosis_.status == "stopped" and np.array_equal(seen[-1].coef, model.coef_)


def test_starts():
    X, y = made_up(30, 200, 0)
    still = {"learning_rate": 0.0, "max_iter": 1, "tol": None}
    first, again, other = (LinearRegression(init="normal", random_state=s, **still).fit(X, y) for s in (1, 1, 2))
    assert np.array_equal(first.coef_, again.coef_) and not np.array_equal(first.coef_, other.coef_)
    assert first.coef_.std() == pytest.approx(1, abs=0.2)
    for coef in (np.full(200, 0.5), np.full((1, 200), 0.5)):
        model = LinearRegression(**still).fit(X, y, coef_init=coef, intercept_init=2)
        assert (model.coef_ == 0.5).all() and model.intercept_ == 2
    with pytest.raises(ValueError, match=r"coef_init has shape \(200, 1\)"):
        LinearRegression(**still).fit(X, y, coef_init=np.ones((200, 1)))


@pytest.mark.parametrize("options", [{"learning_rate": 0.3}, {"solver": "gd"}, {}])
def test_without_an_intercept(options):
    X, y = made_up(200, 3)
    model = LogisticRegression(fit_intercept=False, init="normal", l2=0.01, **options).fit(X + 0.5, y)
    assert model.intercept_ == 0 and model.converged_ and gap(model, X + 0.5, y) < 1e-6
