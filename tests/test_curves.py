"""Curves find the truth, and everything that takes a model takes them."""

import os
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error

import gdcore
from gdcore import GammaRegression, LinearRegression, LogisticRegression, PoissonRegression

SHAPES = {
    "wave": (lambda rng, n: rng.uniform(0, 10, n), np.sin),
    "logarithm": (lambda rng, n: rng.lognormal(0, 2, n), np.log),
    "mostly zeros": (lambda rng, n: rng.exponential(1, n) * (rng.random(n) < 0.1), lambda x: 2 * np.sqrt(x)),
    "timestamps": (lambda rng, n: 1.7e9 + rng.uniform(0, 600, n), lambda x: np.sin((x - 1.7e9) / 60)),
}


def table(rows=3000, seed=0):
    """A frame, and a linear predictor with a wave in `age`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"age": rng.uniform(0, 10, rows), "size": rng.normal(size=rows), "shop": rng.choice(list("abc"), rows)}
    )
    return X, (np.sin(X["age"]) + 0.5 * X["size"] + 0.4 * (X["shop"] == "b")).to_numpy(), rng


@pytest.mark.parametrize("shape", SHAPES)
def test_known_curves_are_found_to_well_within_the_noise(shape):
    (draw, truth), rng = SHAPES[shape], np.random.default_rng(0)
    x = draw(rng, 5000)
    model = LinearRegression(smooth=[0]).fit(x[:, None], truth(x) + rng.standard_normal(5000))
    assert model.converged_ and root_mean_squared_error(truth(x), model.predict(x[:, None])) < 0.12


def test_a_line_gives_the_plain_models_line():
    X, _, rng = table()
    lines = 0
    for _ in range(20):
        y = 2 * X["age"] + rng.standard_normal(len(X))
        gap = LinearRegression(smooth=["age"]).fit(X, y).predict(X) - LinearRegression().fit(X, y).predict(X)
        lines += np.abs(gap).max() < 1e-4
    assert lines >= 17


def test_the_strength_is_that_of_restricted_maximum_likelihood():
    rng = np.random.default_rng(1)
    x = rng.integers(0, 20, 200).astype(float)  # each value is a knot, so the penalty is on second differences
    y, design, bends = (
        np.sin(x / 3) + 0.4 * rng.standard_normal(200),
        np.eye(20)[x.astype(int)],
        np.diff(np.eye(20), 2, 0),
    )

    def fit(log_strength):
        hessian = design.T @ design + np.exp(log_strength) * bends.T @ bends
        heights = np.linalg.solve(hessian, design.T @ y)
        return 198 * np.log(y @ (y - design @ heights)) + np.linalg.slogdet(hessian)[1] - 18 * log_strength, heights

    heights = fit(optimize.minimize_scalar(lambda s: fit(s)[0], bounds=(-5, 10)).x)[1]
    ours = LinearRegression(smooth=True).fit(x[:, None], y).predict(np.arange(20.0)[:, None])
    np.testing.assert_allclose(ours, heights, atol=4e-3)


@pytest.mark.parametrize("family", ["logistic", "poisson", "gamma", "softmax", "outputs"])
def test_every_family_finds_the_wave(family):
    X, z, rng = table(20000)
    if family == "softmax":
        scores = np.column_stack([z, -z, 0 * z])
        model = LogisticRegression(smooth=True).fit(X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1))
        error = model.predict_proba(X) - softmax(scores, axis=1)
    elif family == "outputs":
        model = LinearRegression(smooth=True).fit(X, np.column_stack([z, -z]) + rng.standard_normal((len(z), 2)))
        error = model.predict(X) - np.column_stack([z, -z])
    elif family == "logistic":
        model = LogisticRegression(smooth=True).fit(X, rng.random(len(z)) < expit(z))
        error = model.predict_proba(X)[:, 1] - expit(z)
    else:
        kind, y = (
            (PoissonRegression, rng.poisson(np.exp(z)))
            if family == "poisson"
            else (GammaRegression, rng.gamma(2, np.exp(z) / 2))
        )
        model = kind(smooth=True).fit(X, y)
        error = np.log(model.predict(X)) - z
    assert model.converged_ and error.std() < 0.04


def test_a_curve_is_continuous_and_goes_on_straight():
    X, z, _ = table()
    model = LinearRegression(smooth=["age"]).fit(X, z)

    def at(ages):
        return model.predict([{"age": age, "size": 0, "shop": "a"} for age in ages])

    assert np.abs(np.diff(at(np.linspace(-1, 11, 5001)))).max() < 0.003
    for ages in ([11, 21, 31], [-1, -101, -201]):
        assert np.diff(at(ages), 2) == pytest.approx(0, abs=1e-9) and abs(np.diff(at(ages))[0]) > 1


@pytest.mark.parametrize("kind", [LinearRegression, LogisticRegression])
def test_units_and_threads_change_nothing(kind):
    X, z, rng = table(40000)
    y, other = (z + rng.logistic(size=len(z)) > 0) * 1, X.assign(age=X["age"] * 1e-6 + 1e-4)
    model = kind(smooth=["age"], tol=1e-12, n_threads=1).fit(X, y)
    assert np.array_equal(kind(smooth=["age"], tol=1e-12, n_threads=2).fit(X, y).coef_, model.coef_)
    parts = kind(smooth=["age"], tol=1e-12).fit(other, y).contributions(other)["age"]
    np.testing.assert_allclose(parts, model.contributions(X)["age"], atol=1e-5)


@pytest.mark.parametrize("penalty", [{"l2": 100.0}, {"l1": 100.0}, {"l2": "cv"}, {"l1": "cv"}], ids=str)
def test_l1_and_l2_leave_a_curve_alone(penalty):
    X, _, rng = table()
    truth = np.sin(X["age"]) + X["age"]
    model = LinearRegression(smooth=["age"], **penalty).fit(X, truth + 0.3 * rng.standard_normal(len(X)))
    assert model.converged_ and root_mean_squared_error(truth, model.predict(X)) < 0.04


def test_a_penalised_classifier_has_a_minimum_on_separable_rows():
    x = np.linspace(0, 1, 200)[:, None]
    assert LogisticRegression(smooth=True).fit(x, x[:, 0] > 0.5).converged_


def test_streams_and_dask_give_the_model_of_a_frame(tmp_path):
    X, z, rng = table(40000)
    X = X.assign(years=rng.uniform(0.5, 2, len(z)), w=rng.integers(0, 3, len(z)) * 1.0)
    X = X.assign(y=rng.poisson(np.exp(z) * X["years"]), age=X["age"].mask(rng.random(len(z)) < 0.02))
    options = {"smooth": True, "exposure": "years", "missing": "mean", "interactions": [("shop", "size")], "tol": 1e-12}
    expected = PoissonRegression(**options).fit(X, "y", "w").predict(X)
    for part in range(2):
        X[20000 * part : 20000 * (part + 1)].to_parquet(tmp_path / f"{part}.parquet", index=False)
    stream = gdcore.scan_table(tmp_path / "*.parquet", target="y", dtype="float64")
    for rows, y in ((stream, None), (dd.from_pandas(X, 3), "y")):
        np.testing.assert_allclose(PoissonRegression(**options).fit(rows, y, "w").predict(X), expected, rtol=1e-4)


def test_importances_are_the_deviations_of_the_contributions():
    X, z, rng = table()
    X = X.assign(day=rng.choice(["sat", "sun"], len(z)))
    pairs = [("shop", "day"), ("age", "shop"), ("age", "size")]
    model = LinearRegression(smooth=["age"], interactions=pairs, l2=0.01).fit(X, z + rng.standard_normal(len(z)))
    parts = model.contributions(X)
    assert parts.columns == ["intercept", *X.columns, "shop:day", "age:shop", "age:size"]
    np.testing.assert_allclose(parts.to_numpy().sum(axis=1), model.predict(X), atol=1e-12)
    np.testing.assert_allclose(model.feature_importances_, parts.to_numpy()[:, 1:].std(axis=0))


def test_partial_fit_and_warm_starts_keep_their_knots():
    X, z, rng = table(9000)
    y, first = z + 0.5 * rng.standard_normal(len(z)), slice(1500)
    online = LinearRegression(smooth=["age"]).partial_fit(X[first], y[first])
    warm = LinearRegression(smooth=["age"], warm_start=True).fit(X[first], y[first])
    knots, before = warm._terms[0].knots, root_mean_squared_error(z, warm.predict(X))
    X.loc[8990:, "shop"] = np.where(X["shop"][8990:] == "a", "new", X["shop"][8990:])
    for start in range(1500, 9000, 500):
        online.partial_fit(X[start : start + 500], y[start : start + 500])
    for model in (online, warm.fit(X[:8990], y[:8990])):
        assert np.array_equal(model._terms[0].knots, knots)
        assert root_mean_squared_error(z[:8990], model.predict(X[:8990])) < 0.7 * before
    with pytest.raises(ValueError, match="smooth differs"):
        warm.set_params(smooth=["size"]).fit(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smooth": ["shop"]}, "'shop', which is categorical"),
        ({"smooth": ["one"]}, "'one' is constant"),
        ({"smooth": ["weight"]}, "'weight', which is no column"),
        ({"smooth": ["size"], "offset": "size"}, "is the offset"),
        ({"smooth": 0.5}, "smooth must be"),
        ({"smooth": {"age": 3}}, "smooth must be"),
        ({"smooth": True, "batch_size": 8}, "Leave out batch_size"),
        ({"smooth": True, "solver": "gd"}, "Leave out solver"),
    ],
)
def test_what_can_have_no_curve_is_refused(options, message):
    X, z, _ = table(100)
    with pytest.raises(ValueError, match=message):
        LinearRegression(**options).fit(X.assign(one=1.0), z)


@pytest.mark.parametrize("options", [{"smooth": True}, {"interactions": [(0, 1)]}])
def test_a_sparse_matrix_is_refused(options):
    with pytest.raises(ValueError, match="X is sparse"):
        LinearRegression(**options).fit(sparse.csr_array(np.eye(20)), np.arange(20))


@pytest.mark.parametrize(("cell", "message"), [(np.nan, "missing"), (np.inf, "infinite")])
def test_a_bad_cell_is_named(cell, message):
    X, z, _ = table(100)
    bad, model = X.assign(age=X["age"].mask(X.index == 7, cell)), LinearRegression(smooth=True).fit(X, z)
    for call in (model.predict, lambda rows: model.fit(rows, z)):
        with pytest.raises(ValueError, match=f"'age' of X has 1 {message}.* row 7"):
            call(bad)


@pytest.mark.skipif("GDCORE_REFERENCE_DATA" not in os.environ, reason="needs the reference tables")
@pytest.mark.parametrize(("name", "least_gain"), [("policies", 0.0087), ("adult", 0.027), ("california", 0.11)])
def test_curves_gain_on_real_tables(name, least_gain):
    folder, options = Path(os.environ["GDCORE_REFERENCE_DATA"]), {}
    if name == "policies":
        X = pd.read_parquet(folder / "insurance/freMTPL2freq.parquet").drop(columns="IDpol")
        kind, y, metric, options = PoissonRegression, X.pop("ClaimNb"), mean_poisson_deviance, {"exposure": "Exposure"}
    elif name == "adult":
        X = pd.concat([pd.read_csv(folder / f"real/adult-{part}.csv", header=None) for part in ("test", "train")])
        kind, y, metric = LogisticRegression, X.pop(14).str.contains(">"), log_loss
    else:
        X, options = pd.read_csv(folder / "real/california_housing.csv"), {"missing": "mean"}
        kind, y, metric = LinearRegression, X.pop("median_house_value") / 1e5, root_mean_squared_error
    held = np.random.default_rng(0).random(len(X)) < 0.2
    models = (kind(smooth=smooth, **options).fit(X[~held], y[~held]) for smooth in (None, True))
    plain, curved = (metric(y[held], getattr(model, "predict_proba", model.predict)(X[held])) for model in models)
    assert plain - curved > least_gain


def test_a_few_rows_of_noise_are_not_interpolated_under_l1():
    X, _, rng = table(26)
    y = rng.standard_normal(26)
    model = LinearRegression(smooth=True, l1=0.01).fit(X, y)
    assert model.converged_ and model.score(X, y) < 0.6


def test_a_summary_has_one_line_for_a_curve_and_its_effects_add_up():
    X, z, rng = table()
    y = rng.poisson(np.exp(z))
    model = PoissonRegression(smooth=["age"]).fit(X, y)
    summary = model.summary(X, y)
    assert summary.table["term"].to_list() == ["intercept", "age", "size", "shop=b", "shop=c"]
    assert summary.covariance.shape == (5, 5) and "age (curve, " in str(summary)
    test = summary.tests.row(0, named=True)
    assert 6 < test["df"] < 20 and test["p_value"] == summary.table["p_value"][1] < 1e-50
    ages = [-1, 2.5, 7]
    expected = model.predict([{"age": age, "size": 0, "shop": "a"} for age in ages])
    np.testing.assert_allclose(summary.table["ratio"][0] * summary.effect("age", ages)["ratio"], expected, rtol=1e-5)


@pytest.mark.parametrize("errors", [{}, {"cov": "robust"}, {"cluster": np.arange(3000) % 60}], ids=str)
def test_a_curve_that_is_a_line_has_the_plain_models_errors(errors):
    X, _, rng = table()
    y = rng.poisson(np.exp(0.1 * X["age"]))
    curved, plain = (PoissonRegression(smooth=s).fit(X, y).summary(X, y, **errors) for s in (["age"], None))
    assert curved.curves["age"] == pytest.approx(1, abs=1e-3)
    assert curved.table["statistic"][1] == pytest.approx(plain.table["statistic"][1] ** 2, rel=1e-3)
    np.testing.assert_allclose(curved.table["std_error"][2:], plain.table["std_error"][2:], rtol=1e-3)


@pytest.mark.parametrize("height", [0, 1])
def test_bands_cover_the_truth_as_often_as_they_say(height):
    rng, grid, covered, p_values = np.random.default_rng(0), np.linspace(0.3, 9.7, 20), [], []
    truth = height * (np.sin(grid) - np.sin(5))
    for _ in range(100):
        x = rng.uniform(0, 10, (400, 1))
        y = height * np.sin(x[:, 0]) + rng.standard_normal(400)
        summary = LinearRegression(smooth=True).fit(x, y).summary(x, y, reference={0: 5})
        low, high = summary.effect(0, grid).select("low", "high").to_numpy().T
        covered.append((low <= truth) & (truth <= high))
        p_values.append(summary.tests["p_value"][0])
    assert 0.89 < np.mean(covered) < 0.99
    assert np.mean(np.less(p_values, 0.05)) == pytest.approx(1 if height else 0.05, abs=0.07)


@pytest.mark.parametrize("kind", [LinearRegression, LogisticRegression, PoissonRegression])
def test_weights_that_add_up_to_one_leave_the_curve(kind):
    X, z, rng = table()
    y = rng.poisson(np.exp(z)) if kind is PoissonRegression else (z + X["age"] / 5 + rng.logistic(size=len(z)) > 1) * 1
    models = (kind(smooth=["age"], l2=1e-4).fit(X, y, weights) for weights in (None, np.full(len(y), 1 / len(y))))
    np.testing.assert_allclose(*(model.contributions(X)["age"] for model in models), atol=0.02)


def test_rates_in_small_units_get_the_curve_of_their_counts():
    X, z, rng = table()
    y = rng.poisson(np.exp(z))
    counts, rates = (PoissonRegression(smooth=["age"]).fit(X, y * unit).predict(X) / unit for unit in (1, 1e-6))
    np.testing.assert_allclose(rates, counts, rtol=0.02)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 50}], ids=str)
def test_class_weights_do_not_pass_noise_off_as_bends(class_weight):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(5000, 6))
    model = LogisticRegression(smooth=True, class_weight=class_weight).fit(X, (rng.random(5000) < 0.02) * 1)
    assert model.decision_function(X).std() < 0.5


def test_a_wide_gap_between_two_clusters_does_not_flatten_the_curve_beside_it():
    rng = np.random.default_rng(0)
    within, is_far = rng.uniform(size=2000), rng.random(2000) < 0.5
    x, truth = (within + 1e6 * is_far)[:, None], np.sin(6 * within)
    model = LinearRegression(smooth=True).fit(x, truth + 0.3 * rng.standard_normal(2000))
    assert root_mean_squared_error(truth, model.predict(x)) < 0.07


@pytest.mark.parametrize(("size", "count"), [(1e9, 1), (1e15, 1), (999999, 100)])
def test_far_values_on_both_sides_leave_the_curve_between_them(size, count):
    X, z, rng = table()
    X.loc[: 2 * count - 1, "age"] = [size, -size] * count
    model = LinearRegression(smooth=["age"]).fit(X, z + 0.3 * rng.standard_normal(len(z)))
    assert model.converged_ and root_mean_squared_error(z[2 * count :], model.predict(X[2 * count :])) < 0.04


def test_a_curve_needs_something_to_set_its_height():
    X, z, _ = table()
    model, ages = LinearRegression(smooth=["age"], fit_intercept=False), X[["age", "size"]]
    with pytest.raises(ValueError, match="needs an intercept"):
        model.fit(ages, z)
    for frame in (X, ages.assign(one=1.0)):
        assert model.fit(frame, z).score(frame, z) > 0.9


@pytest.mark.parametrize("seed", [11, 12])
def test_a_pair_with_no_claims_is_separable_beside_a_curve(seed):
    rng, rows = np.random.default_rng(seed), 20000
    X = pd.DataFrame({"age": rng.integers(18, 80, rows), "area": rng.choice(list("ABCDEF"), rows)})
    X = X.assign(fuel=rng.choice(list("xyz"), rows, p=[0.5, 0.49, 0.01]), years=rng.uniform(0.01, 1, rows))
    y = rng.poisson(0.3 * X.years * np.exp(np.sin(X.age / 10))) * ((X.area != "F") | (X.fuel != "z"))
    model = PoissonRegression(exposure="years", smooth=["age"], interactions=[("area", "fuel")])
    with pytest.warns(match="'area=F:fuel=z' is not 0. Merge such levels, or set l2 above 0"):
        model.fit(X, y)
    assert model.diagnosis_.status == "separable" and model.summary(X, y).table["estimate"][-1] is None
    assert model.set_params(l2=1e-5).fit(X, y).converged_


def test_the_rating_table_of_a_skewed_curve_interpolates_exactly():
    rng = np.random.default_rng(0)
    x = rng.lognormal(5, 2, (3000, 1))
    y = rng.poisson(x[:, 0] ** 0.2)
    model = PoissonRegression(smooth=True, tol=1e-14).fit(x, y)
    summary = model.summary(x, y, reference={0: 100})
    effect = summary.effect(0)
    looked_up = summary.table["estimate"][0] + np.interp(x[:, 0], effect["value"], effect["estimate"])
    np.testing.assert_allclose(np.exp(looked_up), model.predict(x), rtol=1e-5)
    assert effect.filter(value=100)["ratio"].item() == 1 and effect["weight"].sum() == 3000


@pytest.mark.parametrize("unit", [1e-3, 1, 365])
def test_an_exposure_gives_the_curve_of_the_rate_with_weights(unit):
    X, _, rng = table(5000)
    years = unit * rng.uniform(0.1, 1, 5000) * np.exp(-X["age"] / 3)
    y = rng.poisson(10 * years / unit * np.exp(np.sin(2 * X["age"])) * rng.gamma(2, 0.5, 5000))
    counts = PoissonRegression(smooth=["age"], exposure="years").fit(X.assign(years=years), y)
    rates = PoissonRegression(smooth=["age"]).fit(X, y / years, years)
    np.testing.assert_allclose(counts.predict(X.assign(years=1.0)), rates.predict(X), rtol=0.02)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("decimals", [1, 9])
def test_large_survey_weights_leave_a_classifiers_curve(classes, decimals):
    X, z, rng = table()
    X, y = X[["age"]].round(decimals), (np.outer(z, range(classes)) + rng.gumbel(size=(len(z), classes))).argmax(axis=1)
    weights = rng.uniform(0.5, 1.5, len(z))
    plain, heavy = (LogisticRegression(smooth=True).fit(X, y, weights * w).predict_proba(X) for w in (1, 1000))
    np.testing.assert_allclose(heavy, plain, atol=0.01)


@pytest.mark.parametrize("base", [0, -5])
def test_counts_of_identical_rows_and_shares_of_trials_give_the_curve_of_the_rows(base):
    rng, ages = np.random.default_rng(0), np.arange(30.0)[:, None]
    x = ages.repeat(400, axis=0)
    y = rng.random(len(x)) < expit(base + np.sin(x[:, 0] / 3))
    expected, events = LogisticRegression(smooth=True).fit(x, y).predict_proba(ages), y.reshape(30, -1).sum(axis=1)
    counted = np.vstack([ages, ages]), np.arange(60) < 30, np.append(events, 400 - events)
    for rows in (counted, (ages, events / 400, np.full(30, 400))):
        np.testing.assert_allclose(LogisticRegression(smooth=True).fit(*rows).predict_proba(ages), expected, rtol=0.03)


@pytest.mark.parametrize("scale", [1, 3, 3000])
@pytest.mark.parametrize("kind", [LinearRegression, LogisticRegression, PoissonRegression])
def test_unequal_survey_weights_do_not_pass_noise_off_as_bends(kind, scale):
    freedoms = []
    for rng in map(np.random.default_rng, range(5)):
        X, y, weights = rng.random((2000, 1)), (rng.random(2000) < 0.2) * 1, scale * rng.lognormal(0, 1.2, 2000)
        freedoms.append(kind(l2=0, smooth=True).fit(X, y, weights).summary(X, y, weights, cov="robust").curves["x0"])
    assert np.mean(freedoms) < 2


def test_counts_of_identical_rows_give_the_poisson_curve_of_those_rows(rng):
    ages = rng.integers(18, 80, 20_000)
    rows = np.column_stack([ages, rng.poisson(np.exp(np.sin(ages / 8) / 2 - 2))])
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    raw = PoissonRegression(smooth=True).fit(rows[:, :1], rows[:, 1])
    counted = PoissonRegression(smooth=True).fit(distinct[:, :1], distinct[:, 1], counts)
    np.testing.assert_allclose(counted.predict(distinct[:, :1]), raw.predict(distinct[:, :1]), rtol=0.02)


def test_a_summary_says_when_a_curve_separates_the_classes(rng):
    X = rng.standard_normal((2000, 1))
    y = abs(X[:, 0]) > 1
    assert "all but separated" in str(LogisticRegression(l2=0, smooth=True).fit(X, y).summary(X, y))
