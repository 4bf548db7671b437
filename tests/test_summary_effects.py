"""What follows from a summary's covariance: two-way and quasi errors, joint tests, and rating tables."""

import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, special, stats
from statsmodels.stats.sandwich_covariance import cov_cluster
from test_summary import FAMILIES, FEATURES, KINDS, arguments, assert_matches, design, made_up, statsmodels_fit

import gdcore
from gdcore import LinearRegression, LogisticRegression, PoissonRegression, SoftmaxRegression

pytestmark = pytest.mark.filterwarnings("ignore:cov_type not fully supported")
TABLE = made_up().assign(month=np.arange(600) % 31, row=np.arange(600) // 31)
X = TABLE[FEATURES]


def summary_of(model, X, y, weights=None, **options):
    return model.fit(X, y, weights).summary(X, y, weights, **options)


def family_of(name, **options):
    """Return a weighted model with any exposure, its columns, and statsmodels' arguments for them."""
    cls, own, family = FAMILIES[name]
    exposure = {"exposure": TABLE.years} if "exposure" in own else {}
    return cls(**own, **options), TABLE[FEATURES + ["years"] * len(exposure)], family, exposure


def assert_covariance(found, expected):
    deviations = np.outer(*[np.sqrt(np.diag(expected))] * 2)
    np.testing.assert_allclose(found / deviations, expected / deviations, atol=2e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", FAMILIES)
def test_covariance_tests_and_null_deviance_are_statsmodels(name, kind):
    model, columns, family, exposure = family_of(name)
    summary = summary_of(model, columns, TABLE[name], TABLE.weight, **arguments(kind, TABLE))
    fit, factor = statsmodels_fit(family, design(X), TABLE[name], TABLE.weight, kind, TABLE.firm, **exposure)
    terms, covariance = summary.table["term"].to_list(), factor**2 * fit.cov_params()
    assert_covariance(summary.covariance, covariance.loc[terms, terms].to_numpy())
    assert summary.null_deviance == pytest.approx(fit.centered_tss if family is None else fit.null_deviance, 1e-7)
    assert summary.tests.select("column", "df").rows() == [("city", 4), ("plan", 2)]
    for column, _, statistic, p_value in summary.tests.rows():
        rows = np.eye(len(terms))[fit.params.index.str.startswith(column)]
        test = fit.wald_test(rows, cov_p=covariance, use_f=family is None, scalar=True)
        assert (statistic, p_value) == pytest.approx((test.statistic, test.pvalue), rel=1e-5, abs=0)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("intercept", [False, True])
def test_the_null_model_has_an_intercept_and_the_offset(name, intercept):
    cls, options, family = FAMILIES[name]
    options = {key: value for key, value in options.items() if key != "exposure"}
    model = cls(**options, offset="years", fit_intercept=intercept)
    peer = sm.GLM(TABLE[name], np.ones(600), family, offset=TABLE.years, var_weights=TABLE.weight).fit(tol=1e-12)
    summary = summary_of(model, TABLE[["age", "years"]], TABLE[name], TABLE.weight)
    assert summary.null_deviance == pytest.approx(peer.deviance, 1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_classes_are_tested_together(kind):
    summary = summary_of(SoftmaxRegression(l2=0), X, TABLE.softmax, **arguments(kind, TABLE))
    columns = design(X)[summary.table["term"].to_list()[:9]]
    fit = sm.MNLogit(TABLE.softmax, columns).fit(disp=0)
    covariance, scores = fit.cov_params().to_numpy(), fit.model.score_obs(fit.params.to_numpy().ravel("F"))
    if kind != "classical":
        scores = pd.DataFrame(scores).groupby(TABLE.firm).sum().to_numpy() if kind == "clustered" else scores
        factor = 40 / 39 * 599 / 582 if kind == "clustered" else 600 / 582
        covariance = factor * covariance @ scores.T @ scores @ covariance
    assert_covariance(summary.covariance, covariance)
    own = summary.table["term"].str.starts_with("city").to_numpy()
    values = fit.params.to_numpy().ravel("F")[own]
    expected = values @ np.linalg.solve(covariance[np.ix_(own, own)], values)
    assert summary.tests.row(0)[1:] == pytest.approx((8, expected, stats.chi2.sf(expected, 8)), 1e-5)
    assert summary.null_deviance == pytest.approx(
        -2 * np.log(np.bincount(TABLE.softmax) / 600)[TABLE.softmax].sum(), 1e-7
    )


@pytest.mark.parametrize("kind", KINDS)
def test_each_column_of_y_has_its_own_tests(kind):
    y, options = TABLE[["linear", "gamma"]], arguments(kind, TABLE)
    both, alone = (summary_of(LinearRegression(), X, each, **options) for each in (y, y.gamma))
    assert_covariance(both.covariance[9:, 9:], alone.covariance)
    np.testing.assert_allclose(both.tests.filter(output="gamma")["statistic"], alone.tests["statistic"])
    np.testing.assert_allclose(both.effect("city").filter(output="gamma")["high"], alone.effect("city")["high"])
    assert both.null_deviance == pytest.approx(600 * y.var(ddof=0).sum())
    residuals = (y - LinearRegression().fit(X, y).predict(X)).to_numpy().T
    share = residuals[0] @ residuals[1] / (residuals[1] @ residuals[1]) if kind == "classical" else np.nan
    np.testing.assert_allclose(both.covariance[:9, 9:], share * alone.covariance, rtol=1e-6)


@pytest.mark.parametrize("ways", [("firm", "month"), ("month", "row")])  # the second pair sets each row apart
@pytest.mark.parametrize("name", ["linear", "logistic", "poisson"])
def test_two_way_clusters_add_both_and_take_off_their_overlap(name, ways):
    model, columns, family, exposure = family_of(name)
    first, second = (TABLE[way] for way in ways)
    summary = summary_of(model, columns, TABLE[name], cluster=(first, second))
    terms, count = summary.table["term"].to_list(), min(first.nunique(), second.nunique())
    fit, _ = statsmodels_fit(family, design(X)[terms], TABLE[name], None, "classical", None, **exposure)
    a, b, both = (cov_cluster(fit, way.to_numpy(), False) for way in (first, second, 100 * first + second))
    expected = count / (count - 1) * 599 / 591 * (a + b - both)
    assert_covariance(summary.covariance, expected)
    np.testing.assert_allclose(summary.table["std_error"] ** 2, np.diag(expected), rtol=1e-5)
    assert summary.degrees_of_freedom == count - 1


def test_a_negative_two_way_variance_is_null():
    a, b = np.arange(400) % 2, np.arange(400) // 2 % 2
    summary = summary_of(LinearRegression(), np.ones((400, 1)) * np.arange(400)[:, None] // 4, a ^ b, cluster=(a, b))
    assert summary.table["std_error"][0] is None and "negative" in str(summary)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (("city", TABLE.firm.where(TABLE.index != 7)), r"cluster\[1\] is missing in row 7"),
        (("city", "town"), "'town', which is no column"),
        (("city", "plan", "age"), "a pair of them"),
        (("city", np.zeros(600)), "one cluster"),
    ],
)
def test_wrong_clusters(cluster, message):
    with pytest.raises(ValueError, match=message):
        summary_of(LinearRegression(), X, TABLE.linear, cluster=cluster)


def test_overdispersion_is_noted_and_quasi_errors_allow_for_it():
    visits = sm.datasets.randhie.load_pandas()
    model = PoissonRegression().fit(visits.exog, visits.endog)
    fit = sm.GLM(visits.endog, visits.exog.assign(intercept=1.0), sm.families.Poisson()).fit(scale="X2", use_t=True)
    assert f"dispersion is {fit.scale:.3g}" in model.summary(visits.exog, visits.endog).notes[0]
    quasi = model.summary(visits.exog, visits.endog, cov="quasi")
    np.testing.assert_allclose(quasi.table["std_error"], fit.bse[quasi.table["term"].to_list()], rtol=1e-6)
    assert (quasi.errors, quasi.notes, quasi.aic, quasi.dispersion) == ("quasi", (), None, pytest.approx(fit.scale))
    assert not summary_of(PoissonRegression(), X, np.random.default_rng(0).poisson(3, 600)).notes


@pytest.mark.parametrize("name", FAMILIES)
def test_quasi_errors_of_every_family(name):
    model, columns, family, exposure = family_of(name)
    peer = sm.GLM(TABLE[name], design(X), family, var_weights=TABLE.weight, **exposure)
    options = {"tol": 1e-11, "tol_criterion": "params", "use_t": True}
    fit = peer.fit(scale=float(peer.fit(**options).pearson_chi2) / 591, **options)
    assert_matches(summary_of(model, columns, TABLE[name], TABLE.weight, cov="quasi").table, fit)


def test_a_row_of_three_classes_counts_twice_towards_the_dispersion():
    model = SoftmaxRegression(l2=0, tol=1e-12)
    quasi, shares = summary_of(model, X, TABLE.softmax, cov="quasi"), model.predict_proba(X)
    dispersion = ((np.eye(3)[TABLE.softmax] - shares) ** 2 / shares).sum() / (1200 - 18)
    assert quasi.dispersion == pytest.approx(dispersion, 1e-5)
    assert_covariance(quasi.covariance, dispersion * model.summary(X, TABLE.softmax).covariance)


def looked_up(summary, rows, output=None):
    """Add up the intercept and each column's effect, at the rows' own values."""
    chosen = {} if output is None else {"output": output}
    total = summary.table.filter(term="intercept", **chosen)["estimate"].sum()
    for name in FEATURES:
        effect = summary.effect(name, rows[name] if name in ("age", "year") else None)
        effect = effect.filter(**chosen) if chosen else effect
        by_value = dict(effect.select("value", "estimate").rows())
        total += np.array([by_value[None if pd.isna(value) else value] for value in rows[name]])
    return total


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"l2": 0.1}, {"l1": 0.01}])
@pytest.mark.parametrize("name", ["poisson", "gamma", "tweedie"])
def test_ratios_multiply_out_to_the_prediction(name, options):
    """The summary is at the optimum, so the two differ by what `tol` leaves the fit short of it."""
    model, columns, _, _ = family_of(name, missing="mean", tol=1e-14, **options)
    columns = columns.assign(age=X.age.where(X.index % 9 > 0), plan=X.plan.where(X.index % 7 > 0))
    summary = summary_of(model, columns, TABLE[name], TABLE.weight, reference={"plan": "b"})
    np.testing.assert_allclose(np.exp(looked_up(summary, columns)) * TABLE.years, model.predict(columns), rtol=1e-6)
    for column in ("age", "plan"):
        effect = summary.effect(column)
        np.testing.assert_allclose(effect["ratio"], np.exp(effect["estimate"]))
        assert effect["value"][-1] is None
        assert effect["weight"][-1] == pytest.approx((TABLE.weight * TABLE.years)[columns[column].isna()].sum())
        assert effect["weight"].sum() == pytest.approx(TABLE.weight @ TABLE.years)


def test_effects_of_classes_add_up_to_their_log_odds():
    model = SoftmaxRegression(tol=1e-14)
    summary = summary_of(model, X, TABLE.softmax)
    logs = np.column_stack([np.zeros(600), *(looked_up(summary, X, output) for output in "12")])
    np.testing.assert_allclose(special.softmax(logs, axis=1), model.predict_proba(X), rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_an_effect_has_the_intervals_of_the_table(kind):
    summary = summary_of(LogisticRegression(l2=0), X, TABLE.logistic, reference={"age": 40}, **arguments(kind, TABLE))
    figures, city = ["estimate", "low", "high"], summary.effect("city")
    assert city.row(0) == ("c0000", 120, 0, 0, 0, 1)
    np.testing.assert_allclose(city[1:][figures], summary.table[2:6][figures])
    estimate, low, high = summary.table[figures].row(1)
    expected = [[-2 * estimate, -2 * high, -2 * low], [0, 0, 0]]
    np.testing.assert_allclose(summary.effect("age", [38, 40])[figures], expected)


def test_null_terms_stay_null_and_are_not_tested():
    with pytest.warns(match="exactly"):
        summary = summary_of(PoissonRegression(), X, TABLE.poisson * (X.city != "c0002"))
    assert summary.effect("city").row(2) == ("c0002", 120, None, None, None, None)
    assert summary.tests["df"].to_list() == [3, 2]
    assert np.isnan(summary.covariance).sum() == 17
    twice = summary_of(LinearRegression(), X.assign(again=X.plan), TABLE.linear)
    assert twice.tests.row(2) == ("again", 0, None, None)
    few = summary_of(LinearRegression(), X, TABLE.linear, cluster=TABLE.firm % 3)
    assert few.tests.row(0) == ("city", 4, None, None)


def test_without_rows_there_are_ratios_alone():
    summary = PoissonRegression().fit(X, TABLE.poisson).summary()
    assert summary.covariance is None and summary.null_deviance is None
    assert summary.tests["p_value"].null_count() == 2
    assert summary.effect("plan").row(0) == ("a", None, 0, None, None, 1)
    with pytest.raises(ValueError, match="values="):
        summary.effect("age")


def test_a_number_with_few_values_keeps_them():
    effect = summary_of(LinearRegression(), sparse.csr_array(TABLE[["month", "age"]]), TABLE.linear).effect(0)
    assert effect.select("value", "weight").rows() == sorted(TABLE.month.value_counts().items())


@pytest.mark.parametrize("kind", ["classical", "robust"])
def test_thousands_of_levels_are_tested_without_a_square_matrix(kind):
    rng, level = np.random.default_rng(0), np.arange(100_000) % 10_000
    y = rng.normal(size=len(level))
    summary = summary_of(LinearRegression(categorical=[0]), level[:, None], y, cov=kind)
    tracemalloc.start()
    tests, effect, peak = summary.tests, summary.effect(0), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    means, variances = y.reshape(10, -1).mean(axis=0), y.reshape(10, -1).var(axis=0, ddof=1) / 10
    precisions = 1 / variances if kind == "robust" else np.full(10_000, 1 / variances.mean())
    expected = precisions @ (means - np.average(means, weights=precisions)) ** 2 / 9999
    assert (tests["statistic"][0], len(effect)) == (pytest.approx(expected), 10_000) and peak < 3e7
    with pytest.raises(ValueError, match="too large"):
        _ = summary.covariance


@pytest.mark.parametrize("place", ["stream", "dask"])
def test_rows_anywhere_give_the_same_and_stay_out_of_a_pickle(place, tmp_path):
    table, model = TABLE[[*FEATURES, "years", "poisson", "firm", "month"]], PoissonRegression(exposure="years")
    expected = summary_of(model, table, "poisson", cluster=("firm", "month"))
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=170)
    rows = (dd.from_pandas(table, 4), "poisson")
    if place == "stream":
        rows = (gdcore.scan_table(tmp_path / "rows.parquet", target="poisson"), None)
    found = pickle.loads(pickle.dumps(summary_of(model, *rows, cluster=("firm", "month"))))
    assert_covariance(found.covariance, expected.covariance)
    assert found.null_deviance == pytest.approx(expected.null_deviance)
    for column in ("age", "city", "month"):
        np.testing.assert_allclose(found.effect(column)[:, 1:], expected.effect(column)[:, 1:], rtol=1e-5)


def test_a_ratio_is_printed_for_a_change_of_the_columns_own_size():
    summary = summary_of(PoissonRegression(), X.assign(age=X.age * 5000), TABLE.poisson)
    cells = next(line for line in str(summary).splitlines() if line.startswith("age")).split()
    assert cells[5] == "10,000" and summary.units == {"age": 1e4}
    assert float(cells[6]) == pytest.approx(summary.table["ratio"][1] ** 10_000, 1e-4)


PAIRS = [("plan", "age"), ("age", "year"), ("city", "plan")]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("errors", [{}, {"cluster": TABLE.firm}, {"absorb": ["city"]}], ids=list)
def test_a_numbers_reference_is_as_if_it_were_subtracted(intercept, errors):
    model, chosen = PoissonRegression(interactions=PAIRS, fit_intercept=intercept), {"age": 40, "year": 2010}
    moved = summary_of(model, X, TABLE.poisson, reference=chosen, **errors)
    centred = summary_of(model, X.assign(age=X.age - 40, year=X.year - 2010), TABLE.poisson, **errors)
    assert moved.table["term"].equals(centred.table["term"]) and moved.references[-2:] == ("age=40", "year=2010")
    np.testing.assert_allclose(moved.table[:, 1:3], centred.table[:, 1:3], rtol=1e-4, atol=1e-7)


def test_ratios_multiply_out_beside_a_curve_and_an_interaction():
    model, rows = PoissonRegression(smooth=["age"], interactions=[("plan", "age")], tol=1e-14), X[["age", "plan"]]
    y = np.random.default_rng(0).poisson(np.exp(np.sin(X.age / 5)))
    summary = summary_of(model, rows, y, reference={"age": 40})
    ratios = dict(summary.table.select("term", "ratio").rows())
    assert ratios["intercept"] == pytest.approx(model.predict({"age": 40, "plan": "a"})[0], 1e-5)
    own = summary.effect("age", [55])["ratio"][0] * summary.effect("plan")["ratio"][1]
    expected = model.predict({"age": 55, "plan": "b"})[0]
    assert ratios["intercept"] * own * ratios["plan=b:age"] ** (55 - 40) == pytest.approx(expected, 1e-5)
    assert "'plan' at 'age=40'; 'age' at 'plan=a'" in summary.notes[0]


def test_a_reference_gives_a_model_through_the_origin_its_value_there():
    table = summary_of(LinearRegression(fit_intercept=False), X[["age"]], TABLE.linear, reference={"age": 40}).table
    np.testing.assert_allclose(table[0, 1:3], 40 * table[1, 1:3].to_numpy())


@pytest.mark.parametrize("options", [{}, {"learning_rate": 1e-9}])
def test_after_partial_fit_the_note_says_to_call_fit(options):
    model = LinearRegression(**options).partial_fit(X, TABLE.linear)
    for summary in (model.summary(), model.summary(X, TABLE.linear)):
        assert "partial_fit gives no standard errors. For those, call fit on all the rows." in summary.notes[0]


def test_levels_that_partial_fit_adds_take_their_places_in_order():
    model = LinearRegression(categorical=[0], interactions=[(0, 1)])
    summary = model.partial_fit([[13, 0], [15, 1]], [1, 2]).partial_fit([[14, 2], [9, 3]], [3, 4]).summary()
    assert summary.effect(0)["value"].to_list() == ["9", "13", "14", "15"]
    assert summary.table["term"].to_list()[1:] == ["x0=13", "x0=14", "x0=15", "x1", "x0=13:x1", "x0=14:x1", "x0=15:x1"]


def test_the_notes_on_rare_flags_suit_a_flag():
    flags = X[["age"]].assign(one=TABLE.firm == 1, three=TABLE.firm.isin([2, 3, 4]))
    *_, invalid, few = summary_of(LinearRegression(), flags, TABLE.linear, cluster=TABLE.firm).notes
    assert "No valid error: 'one'" in invalid and "reference" not in invalid and "'three' on 2." in few
