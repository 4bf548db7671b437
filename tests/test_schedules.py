"""Values worked out by hand from the formulas in Keras's documentation."""

import pickle

import numpy as np
import pytest

import gdcore

VALUES = [
    (gdcore.ExponentialDecay(0.1, 50, 0.96), {0: 0.1, 25: 0.1 * 0.96**0.5, 100: 0.09216}),
    (gdcore.ExponentialDecay(0.1, 50, 0.96, staircase=True), {49: 0.1, 50: 0.096, 149: 0.09216}),
    (gdcore.InverseTimeDecay(0.1, 10, 0.5), {0: 0.1, 5: 0.08, 20: 0.05}),
    (gdcore.InverseTimeDecay(0.1, 10, 0.5, staircase=True), {9: 0.1, 29: 0.05}),
    (gdcore.PolynomialDecay(0.1, 100, 0.01, power=0.5), {0: 0.1, 75: 0.055, 100: 0.01, 500: 0.01}),
    (gdcore.PolynomialDecay(1.0, 10, 0.0, cycle=True), {0: 1.0, 10: 0.0, 15: 0.25, 21: 0.3}),
    (gdcore.CosineDecay(1.0, 90, alpha=0.2), {0: 1.0, 30: 0.8, 45: 0.6, 90: 0.2, 999: 0.2}),
    (
        gdcore.CosineDecay(0.0, 90, warmup_target=1.0, warmup_steps=10),
        {0: 0, 4: 0.4, 10: 1, 40: 0.75, 100: 0},
    ),
    (gdcore.PiecewiseConstantDecay([100, 110], [1.0, 0.5, 0.1]), {100: 1.0, 101: 0.5, 110: 0.5, 111: 0.1}),
]


@pytest.mark.parametrize(("schedule", "values"), VALUES)
def test_values_on_a_step_and_on_an_array(schedule, values):
    np.testing.assert_allclose(schedule(np.array(list(values))), list(values.values()), atol=1e-15)
    for step, value in values.items():
        assert type(schedule(step)) is float and schedule(step) == pytest.approx(value)
    assert {pickle.loads(pickle.dumps(schedule))} == {schedule}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gdcore.ExponentialDecay(-0.1, 10, 0.5), "initial_learning_rate"),
        (lambda: gdcore.InverseTimeDecay(0.1, 0, 0.5), "decay_steps"),
        (lambda: gdcore.CosineDecay(0.1, float("nan")), "decay_steps"),
        (lambda: gdcore.PiecewiseConstantDecay([1, 2], [1, 2]), "need 3 values"),
        (lambda: gdcore.PiecewiseConstantDecay([2, 1], [1, 2, 3]), "must increase"),
        (lambda: gdcore.ReduceOnPlateau(0.1, factor=2), "factor"),
        (
            lambda: gdcore.LinearRegression(learning_rate=lambda s: 0.1 - s).fit([[0], [1]], [0, 1]),
            "at step 1",
        ),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
