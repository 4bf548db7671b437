"""Validation loss, early stopping, ReduceOnPlateau and the progress bar."""

import numpy as np
import polars as pl
import pytest
from reference import gap, made_up
from sklearn.metrics import log_loss

import gdcore
from gdcore import LinearRegression, LogisticRegression


@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.5}, {"learning_rate": 0.1, "batch_size": 16}])
def test_early_stopping_keeps_the_best_weights(options):
    X, y = made_up(600, 40, strength=2)
    model = LogisticRegression(l2=1e-5, early_stopping=True, patience=4, random_state=0, **options)
    losses = model.fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:]).history_.val_loss
    assert model.diagnosis_.status == "stopped" and losses.argmin() == len(losses) - 5
    assert log_loss(y[100:], model.predict_proba(X[100:])) == pytest.approx(losses.min())


def test_held_out_rows_take_no_part_in_training():
    X, y = np.eye(40), np.arange(1.0, 41)  # each row has a weight of its own
    options = {"early_stopping": True, "validation_fraction": 0.25, "fit_intercept": False}
    model = LinearRegression(random_state=0, **options).fit(X, y)
    held = model.coef_ == 0
    assert held.sum() == 10 and model.history_.val_loss[-1] == pytest.approx(np.mean(y[held] ** 2))
    np.testing.assert_allclose(model.coef_[~held], y[~held])
    assert (held != (LinearRegression(random_state=1, **options).fit(X, y).coef_ == 0)).any()


def test_the_split_is_stratified_and_keeps_a_lone_row_for_training():
    y = np.array([0] * 80 + [1] * 20 + [2])
    model = LogisticRegression(early_stopping=True, validation_fraction=0.5, random_state=0)
    shares = model.fit(np.zeros((101, 1)), y).predict_proba([[0.0]])[0]
    np.testing.assert_allclose(shares * 51, [40, 10, 1], atol=1.01)
    assert shares[2] > 0.01


def test_validation_rows_are_checked():
    X, y = made_up(50, 2)
    with pytest.raises(ValueError, match="y_val has the label 2"):
        LogisticRegression().fit(X, y, X_val=X, y_val=y + 1)
    with pytest.raises(ValueError, match="Column 1 of X_val"):
        LogisticRegression().fit(X, y, X_val=X * [1, np.nan], y_val=y)
    with pytest.raises(ValueError, match="no rows to validate on"):
        LogisticRegression(early_stopping=True).fit([[0], [1]], [0, 1])


def test_reduce_on_plateau_brings_noisy_steps_to_the_minimum():
    X, y = made_up(500, 5, 0)
    options = {"batch_size": 8, "max_iter": 80, "tol": None, "random_state": 0}
    decayed = LinearRegression(learning_rate=gdcore.ReduceOnPlateau(0.05, 0.5, 3), **options).fit(X, y)
    assert set(np.round(decayed.history_.learning_rate[1:] / decayed.history_.learning_rate[:-1], 9)) == {
        1,
        0.5,
    }
    assert gap(decayed, X, y) < 1e-3 < gap(LinearRegression(learning_rate=0.05, **options).fit(X, y), X, y)


def test_reduce_on_plateau_watches_the_validation_loss_if_there_is_one():
    X, y = made_up(100, 2, 0)
    model = LinearRegression(learning_rate=gdcore.ReduceOnPlateau(0.01, 0.5, 2), max_iter=6, tol=None)
    assert model.fit(X, y).history_.learning_rate[-1] == 0.01
    assert model.fit(X, y, X_val=X, y_val=-y).history_.learning_rate[-1] == 0.0025


def test_the_progress_bar_shows_loss_and_rate(capsys):
    model = LinearRegression(learning_rate=0.125, max_iter=7, tol=None, verbose=True).fit(*made_up(50, 2, 0))
    shown = capsys.readouterr().err
    assert "7/7" in shown and f"loss={model.history_.loss[-1]:.6g}, rate=0.125" in shown


def test_y_val_is_by_default_the_column_that_y_names():
    frame, held_out = pl.DataFrame({"x": [0, 1], "y": [1, 3]}), pl.DataFrame({"x": [2], "y": [8]})
    assert LinearRegression().fit(frame, "y", X_val=held_out).history_.val_loss[-1] == pytest.approx(9)
    with pytest.raises(ValueError, match=r"X_val.*'y', which is no column"):
        LinearRegression().fit(frame, "y", X_val=held_out.drop("y"))
    with pytest.raises(ValueError, match="without y_val"):
        LinearRegression().fit(frame.drop("y"), [1, 3], X_val=held_out)
