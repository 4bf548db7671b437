"""A warm start on other rows or with other options keeps the weights, and nothing that has gone stale."""

import numpy as np
import pandas as pd
import pytest
from reference import gap, made_up

from gdcore import LinearRegression, LogisticRegression, ReduceOnPlateau


def test_rows_of_another_scale_are_no_divergence():
    X, y = made_up(200, 3, 0)
    model = LinearRegression(learning_rate=0.1, warm_start=True).fit(X, y)
    assert gap(model.set_params(learning_rate="auto", solver="gd").fit(X * 1e4, y), X * 1e4, y) < 1e-6


def test_a_new_plateau_schedule_starts_at_its_own_rate():
    X, y = made_up(200, 3, 0)
    model = LinearRegression(learning_rate=ReduceOnPlateau(0.1, patience=1), batch_size=8, max_iter=20, tol=None)
    assert model.set_params(warm_start=True, random_state=0).fit(X, y).history_.learning_rate[-1] < 0.01
    assert model.set_params(learning_rate=ReduceOnPlateau(0.05)).fit(X, y).history_.learning_rate[0] == 0.05


def test_early_stopping_forgets_its_best_weights_when_the_penalty_changes():
    X, y = made_up(300, 3, strength=3)
    model = LogisticRegression(early_stopping=True, warm_start=True, random_state=0).fit(X, y)
    assert np.abs(model.coef_).max() > 1 and np.abs(model.set_params(l2=10).fit(X, y).coef_).max() < 0.2


def test_changes_to_the_columns_take_effect_or_are_told():
    X, y = pd.DataFrame({"a": [1.0, 2, 3, 6]}), [2, 4, 6, 12]
    model = LinearRegression(warm_start=True).fit(X, y)
    with pytest.warns(UserWarning, match="new column 'b'"):
        model.fit(X.assign(b=1), y)
    assert model.set_params(missing="mean").fit(X.replace(3, np.nan), y).coef_ == pytest.approx([2])
    with pytest.raises(ValueError, match="fresh model"):
        model.set_params(categorical=["a"]).fit(X, y)
