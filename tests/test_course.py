"""The runs of Sung Kim's course (DeepLearningZeroToAll), whose losses TensorFlow printed."""

import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import gdcore

RUNS = json.loads((Path(__file__).parent / "data" / "course_runs.json").read_text())
MODELS = {
    "linear": gdcore.LinearRegression,
    "logistic": gdcore.LogisticRegression,
    "softmax": gdcore.SoftmaxRegression,
}


@pytest.mark.parametrize("name", RUNS)
def test_run_prints_the_same_losses_and_gets_its_status(name, dtype, isa, request):
    run = RUNS[name]
    if "file" in run:
        X, y = gdcore.read_table(request.getfixturevalue("reference_data") / "course" / run["file"], dtype=dtype)
    else:
        X, y = np.array(run["X"], dtype), run["y"]
    model = MODELS[run["model"]](learning_rate=run["learning_rate"], max_iter=run["max_iter"], tol=None)
    start = {"coef_init": run["coef_init"], "intercept_init": run["intercept_init"]}
    outcome = run.get("outcome", "stopped")
    if outcome == "diverged":
        with pytest.raises(gdcore.DivergenceError, match="6e-13, because column 2 ") as caught:
            model.fit(X, y, **start)
        history, diagnosis = caught.value.history, caught.value.diagnosis
    else:
        with pytest.warns(ConvergenceWarning, match=outcome) if "outcome" in run else nullcontext():
            model.fit(X, y, **start)
        history, diagnosis = model.history_, model.diagnosis_
    assert diagnosis.status == outcome
    np.testing.assert_allclose(history.loss[list(map(int, run["loss"]))], list(run["loss"].values()), run["rtol"])
    if "accuracy" in run:
        assert model.score(X, y) == pytest.approx(run["accuracy"])


def test_the_min_max_run_is_told_the_rate_that_would_reach_its_optimum():
    run = RUNS["stock_min_max"]
    with pytest.warns(ConvergenceWarning, match="0.00275 is the minimum"):
        model = gdcore.LinearRegression(learning_rate=1e-5, max_iter=101).fit(run["X"], run["y"])
    assert model.diagnosis_.largest_stable_rate == pytest.approx(0.52, abs=0.005)
