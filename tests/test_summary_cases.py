"""`summary` on awkward tables: levels with no events, rare flags, nested levels and few clusters."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import sparse, stats
from test_summary import KINDS, arguments, assert_same, made_up
from test_summary_validity import MODELS, without

import gdcore
from gdcore import GammaRegression, LinearRegression, LogisticRegression, PoissonRegression, TweedieRegression

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TABLE = made_up()
X = TABLE[["age", "city", "plan"]]
WITH_ZEROS = ["logistic", "softmax", "poisson", "tweedie"]


def summary_of(name, X, y, weights=None, **options):
    return MODELS[name](l2=0).fit(X, y, weights).summary(X, y, weights, **options)


def assert_same_where_given(summary, expected):
    assert_same(summary.table.drop_nulls("std_error"), expected.table, rtol=1e-5)
    assert summary.degrees_of_freedom == expected.degrees_of_freedom


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", WITH_ZEROS)
@pytest.mark.parametrize(("level", "term"), [("a shop", "city=a shop"), (None, "city=<missing>")])
def test_a_level_with_no_events_leaves_the_errors_of_the_other_rows(level, term, name, kind):
    rare, y = X.assign(city=[level] * 3 + list(X.city[3:])), TABLE[name] * (TABLE.index >= 3)
    summary = summary_of(name, rare, y, TABLE.weight, **arguments(kind, TABLE))
    expected = summary_of(name, X[3:], y[3:], TABLE.weight[3:], **arguments(kind, TABLE[3:]))
    assert_same_where_given(summary, expected)
    assert without(summary, "estimate") == without(summary, "p_value") == {term} and repr(term) in summary.notes[0]
    assert (summary.references, summary.rows) == (expected.references, 597)
    assert (summary.deviance, summary.aic) == pytest.approx((expected.deviance, expected.aic))


@pytest.mark.parametrize("name", WITH_ZEROS)
@pytest.mark.parametrize("coding", ["flag", "negative", "all but", "sum"])
def test_numbers_that_set_apart_rows_with_no_events(coding, name):
    apart = 1.0 * (TABLE.index < 9)
    extra = {"flag": apart, "negative": -TABLE.years * apart, "all but": 1 - apart, "sum": X.age + apart}[coding]
    y = TABLE[name] * (TABLE.index >= 9)
    summary, expected = summary_of(name, X.assign(extra=extra), y), summary_of(name, X[9:], y[9:]).table
    withheld = {"extra", *{"all but": ["intercept"], "sum": ["age"]}.get(coding, [])}
    assert without(summary, "std_error") == withheld
    assert_same(summary.table.drop_nulls(), expected.filter(~pl.col("term").is_in(withheld)), rtol=1e-5)


def test_a_level_that_has_one_class_once_another_is_left_out():
    rare = X.assign(city=["y"] * 3 + list(X.city[3:]), plan=["a", "a"] + ["z"] * 3 + list(X.plan[5:]))
    y = np.r_[0, 0, 0, 1, 1, TABLE.logistic[5:]]
    assert_same_where_given(summary_of("logistic", rare, y), summary_of("logistic", X[5:], y[5:]))


def test_an_unpenalised_level_with_no_events_beside_a_penalty():
    rare, y = X.assign(city=["a"] * 60 + list(X.city[60:])), TABLE.poisson * (TABLE.index >= 60)
    summary = PoissonRegression(l2=54 / 600, penalty_factor={"city": 0}).fit(rare, y).summary(rare, y)
    expected = PoissonRegression(l2=54 / 540, penalty_factor={"city": 0}).fit(X[60:], y[60:]).summary(X[60:], y[60:])
    assert_same_where_given(summary, expected)


@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize("absent", [0, 2])
def test_a_level_that_lacks_one_class_of_three_keeps_its_rows(absent, size):
    counts = np.array([[5 * size, 7 * size, 9], [8, 3, 4], [6, 2, 11]])
    counts[0, absent] = 0
    city, y = np.divmod(np.repeat(np.arange(9), counts.ravel()), 3)
    summary = summary_of("softmax", pd.DataFrame({"city": np.array(list("abc"))[city]}), y)
    assert summary.references == ("city=b",) and summary.rows == counts.sum()
    for k in (1, 2):
        found = summary.table.filter(output=str(k))["std_error"].to_list()
        cells = counts[:, [0, k]]
        expected = [cells[1], cells[:2], cells[1:]]  # a log odds ratio's variance is the sum of 1 / count
        assert found == [pytest.approx(np.sum(1 / each) ** 0.5, 1e-5) if each.all() else None for each in expected]


@pytest.mark.parametrize("name", ["linear", "poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("kind", ["robust", "clustered"])
@pytest.mark.parametrize(("usual", "odd"), [(0, 1), (1, 0), (2019, 2020), (-0.1, 0.7)])
def test_a_flag_that_sets_one_row_or_cluster_apart_is_withheld_as_text_is(usual, odd, kind, name):
    row = TABLE.poisson.argmax()
    apart = TABLE.index == row if kind == "robust" else TABLE.firm == 3
    text = summary_of(name, X.assign(flag=np.where(apart, "a", "b")), TABLE[name], **arguments(kind, TABLE))
    summary = summary_of(name, X.assign(flag=np.where(apart, odd, usual)), TABLE[name], **arguments(kind, TABLE))
    assert without(summary, "std_error") == ({"flag", "intercept"} if usual else {"flag"})
    assert_same(summary.table[1:-1], text.table[1:-1])


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("kind", ["robust", "clustered"])
def test_a_flag_of_one_row_in_an_array(form, kind):
    rows = form(np.column_stack([TABLE.age, TABLE.index == 5]))
    assert without(summary_of("linear", rows, TABLE.linear, **arguments(kind, TABLE)), "p_value") == {"x1"}


@pytest.mark.parametrize("kind", ["robust", "clustered"])
def test_columns_that_differ_in_only_one_row_or_cluster(kind):
    apart = TABLE.index == 5 if kind == "robust" else TABLE.firm == 3
    summary = summary_of("linear", X.assign(extra=X.age + apart), TABLE.linear, **arguments(kind, TABLE))
    assert without(summary, "p_value") == {"age", "extra"}


@pytest.mark.parametrize("usual", [0, 1])
@pytest.mark.parametrize("kind", ["robust", "clustered"])
def test_a_note_names_a_flag_that_only_a_few_rows_or_clusters_have(kind, usual):
    units = TABLE.index if kind == "robust" else TABLE.firm
    flags = X.assign(few=abs(usual - (units < 9)), enough=abs(usual - ((units >= 20) & (units < 30))))
    summary = summary_of("linear", flags, TABLE.linear, **arguments(kind, TABLE))
    assert "degrees of freedom: 'few' on 8. " in summary.notes[-1]
    few = summary.table.row(-2, named=True)
    assert few["p_value"] == pytest.approx(2 * stats.t.sf(abs(few["statistic"]), 8))


@pytest.mark.parametrize("rows", [2, 3, 6])
def test_a_flag_in_a_few_rows_is_seldom_significant_on_noise(rows, rng):
    flag = pd.DataFrame({"flag": np.arange(100) < rows})
    p_values = [summary_of("linear", flag, rng.normal(size=100), cov="robust").table["p_value"][1] for _ in range(150)]
    assert np.mean(np.array(p_values) < 0.05) < 0.12


def test_a_treatment_that_changes_within_only_one_firm():
    treated = (TABLE.firm < 10) | ((TABLE.firm == 20) & (TABLE.year > 2000))
    panel = TABLE[["age"]].assign(treated=1.0 * treated, firm=TABLE.firm.astype(str))
    summary = summary_of("linear", panel, TABLE.linear, cluster="firm")
    assert summary.table.drop_nulls()["term"].to_list() == ["age"]


def panel(singletons=0):
    """200 firms of two rows in 50 towns, over two years, and then firms of one row, each in a town of its own."""
    rng = np.random.default_rng(0)
    firm, town = np.r_[np.arange(400) // 2, -1 - np.arange(400)], np.r_[np.arange(400) // 8, -1 - np.arange(400)]
    table = pd.DataFrame({"firm": firm, "town": town, "year": np.arange(800) % 2}).astype(str)
    return table.assign(x=rng.normal(size=800), y=1.0 + rng.poisson(3, 800))[: 400 + singletons]


# From pyfixest's feols and fepois, with the firm or town as a fixed effect.
FIXEST = [
    ("linear", ["firm"], "firm", 0.1304074),
    ("linear", ["firm"], "town", 0.1318167),
    ("linear", ["firm", "year"], "firm", 0.1287423),
    ("linear", ["town"], "firm", 0.09520318),
    ("linear", ["firm"], None, 0.1302439),
    ("poisson", ["firm"], "firm", 0.03345169),
    ("poisson", ["firm"], "town", 0.03390627),
    ("poisson", ["firm", "year"], "firm", 0.03300299),
    ("poisson", ["town"], "firm", 0.02477769),
    ("poisson", ["firm"], None, 0.03345441),
]


@pytest.mark.parametrize("singletons", [0, 400])
@pytest.mark.parametrize(("name", "effects", "cluster", "error"), FIXEST)
def test_nested_levels_and_levels_of_one_row_give_fixests_errors(name, effects, cluster, error, singletons):
    table = panel(singletons)
    options = {"cluster": table[cluster]} if cluster else {"cov": "robust"}
    summary = summary_of(name, table[["x", *effects]], table.y, **options)
    assert summary.table.filter(term="x")["std_error"].item() == pytest.approx(error, 1e-5)
    if cluster:
        assert summary.degrees_of_freedom == panel()[cluster].nunique() - 1


def test_a_town_adds_nothing_to_the_firms_in_it():
    table = panel()
    both, firms = (
        summary_of("linear", table[["x", *more]], table.y, cluster=table.town) for more in (["firm", "town"], ["firm"])
    )
    assert_same(both.table.filter(term="x"), firms.table.filter(term="x"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_and_dask_leave_out_the_same_rows(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("gdcore.sources.dask.JOINED_CELLS", 100)
    table = panel(40).drop(columns="year").assign(flag=lambda t: 1.0 * (t.index != 300))
    table.loc[[0, 1, 200, 201], "y"] = 0
    features, options = ["x", "firm", "flag"], {"cluster": "town"} if kind == "clustered" else {"cov": kind}
    expected = PoissonRegression().fit(table[features], table.y).summary(table, table.y, **options)
    assert expected.table.filter(term="x")["p_value"].item() > 0 and expected.rows == 436
    lazy = dd.from_pandas(table, npartitions=3)
    for i in range(3):
        table[201 * i : 201 * i + 201].to_parquet(tmp_path / f"{i}.parquet", index=False)
    with gdcore.scan_table(tmp_path / "*.parquet", target="y", drop="town") as stream:
        for summary in (
            PoissonRegression().fit(stream).summary(stream, **options),
            PoissonRegression().fit(lazy[features], lazy.y).summary(lazy, lazy.y, **options),
        ):
            assert_same(summary.table.sort("term"), expected.table.sort("term"), rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("count", [2, 3])
def test_few_clusters_give_t_tests(name, count):
    summary = summary_of(name, X, TABLE[name], cluster=TABLE.firm % count)
    assert summary.degrees_of_freedom == count - 1
    np.testing.assert_allclose(summary.table["p_value"], 2 * stats.t.sf(summary.table["statistic"].abs(), count - 1))


def test_tweedie_estimates_its_dispersion_at_poissons_power_too():
    rows, y = [[0]] * 4 + [[1]] * 4, [0, 0, 2, 18, 0, 1, 9, 30]
    tweedie, poisson = (
        model.fit(rows, y).summary(rows, y) for model in (TweedieRegression(power=1), PoissonRegression())
    )
    assert (tweedie.table["std_error"][1], poisson.table["std_error"][1]) == pytest.approx((1.139, 0.274), abs=5e-4)
    assert (tweedie.dispersion, tweedie.log_likelihood) == (pytest.approx((228 / 5 + 582 / 10) / 6), None)
    assert poisson.dispersion == summary_of("logistic", X, TABLE.logistic).dispersion == 1.0


def test_a_column_of_noise_never_lowers_gammas_likelihood(rng):
    rows, y = rng.normal(size=(2000, 8)), rng.lognormal(0, 2, 2000)
    summaries = (GammaRegression().fit(rows[:, :k], y).summary(rows[:, :k], y) for k in range(1, 9))
    rises = np.diff([summary.log_likelihood for summary in summaries])
    assert 0 <= rises.min() < rises.max() < 100


@pytest.mark.parametrize("model", [gdcore.SoftmaxRegression, LogisticRegression])
def test_shares_of_trials_have_the_binomial_likelihood(model):
    rows, successes, trials = [[0], [1], [2], [3]], np.array([1, 4, 6, 9]), np.full(4, 10)
    y = successes / 10 if model is LogisticRegression else np.column_stack([10 - successes, successes]) / 10
    summary = model(l2=0).fit(rows, y, trials).summary(rows, y, trials)
    fit = sm.GLM(np.column_stack([successes, 10 - successes]), sm.add_constant(rows), sm.families.Binomial()).fit()
    assert summary.log_likelihood == pytest.approx(-4.86, abs=0.005)
    assert (summary.log_likelihood, summary.deviance, summary.aic) == pytest.approx((fit.llf, fit.deviance, fit.aic))
    np.testing.assert_allclose(summary.table["std_error"], fit.bse, rtol=1e-6)


@pytest.mark.parametrize("kind", ["categorical", "enum", "cut", "dask"])
def test_levels_keep_their_declared_order(kind):
    order, y = ["low", "mid", "high"], TABLE.linear.to_numpy()
    band = pd.cut(TABLE.years * 8, [0, 6, 11, 20], labels=None if kind == "cut" else order)
    order, rows = list(map(str, band.cat.categories)), pd.DataFrame({"band": band})
    if kind == "enum":
        rows = pl.DataFrame({"band": list(band)}, schema={"band": pl.Enum(order)})
    elif kind == "dask":
        rows = dd.from_pandas(rows.assign(y=y), npartitions=2)
        rows, y = rows[["band"]], rows.y
    model, means = LinearRegression().fit(rows, y), TABLE.linear.groupby(band, observed=True).mean().to_numpy()
    for summary in (model.summary(), model.summary(rows, y)):
        assert summary.references == (f"band={order[0]}",)
        assert summary.table["term"].to_list() == ["intercept", f"band={order[1]}", f"band={order[2]}"]
        np.testing.assert_allclose(summary.table["estimate"], [means[0], *(means[1:] - means[0])])


@pytest.mark.parametrize("classes", [2, 3])
def test_a_note_names_the_columns_that_the_default_penalty_shrinks(classes, rng):
    loans = pd.DataFrame({"age": rng.normal(40, 10, 3000), "rate": rng.normal(0.1, 0.03, 3000)})
    loans["area"] = rng.choice(["north", "south"], 3000)
    y = (np.outer(20 * (loans.rate - 0.1), range(classes)) + rng.gumbel(size=(3000, classes))).argmax(axis=1)
    note = LogisticRegression().fit(loans, y).summary(loans, y).notes[-1]
    assert "Shrunk" in note and "'rate'" in note and "'age'" not in note and "'area" not in note
    percent = loans.assign(rate=100 * loans.rate)
    assert "Shrunk" not in str(LogisticRegression().fit(percent, y).summary(percent, y))


def noise(name, rng, rows):
    if name in ("logistic", "softmax"):
        return rng.integers(2 if name == "logistic" else 3, size=rows)
    if name == "linear":
        return rng.normal(size=rows)
    counts = rng.poisson(3, rows)
    return counts if name == "poisson" else rng.gamma(counts if name == "tweedie" else 3, size=rows)


def p_values_on_noise(name, design, rng):
    """Of four columns of noise, a flag of 40 rows, and a flag of one row, if it has any."""
    rows = np.arange(400)
    table = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd"))
    table = table.assign(flag=1.0 * (rows % 10 == 0), once=1.0 * (rows == 1))
    if design == "nested":
        table["firm"] = (rows // (2 if name == "linear" else 20)).astype(str)
    options = {"nested": {"cluster": "firm"}, "few": {"cluster": rows * 3 // 400}}.get(design, {"cov": design})
    terms = summary_of(name, table, noise(name, rng, 400), **options).table
    return terms.filter(pl.col("term").is_in([*"abcd", "flag", "once"]))["p_value"].drop_nulls().to_numpy()


@pytest.mark.parametrize("design", ["classical", "robust", "nested", "few"])
@pytest.mark.parametrize("name", MODELS)
def test_on_noise_about_one_p_value_in_twenty_is_under_a_twentieth(name, design, rng):
    p_values = np.concatenate([p_values_on_noise(name, design, rng) for _ in range(60)])
    assert len(p_values) >= 300 and 0.01 < np.mean(p_values < 0.05) < 0.1
    assert 0.4 < np.mean(p_values < 0.5) < 0.6 and p_values.min() > 1e-6


@pytest.mark.parametrize("options", [{"cov": "robust"}, {"cluster": np.arange(120) // 2}])
@pytest.mark.parametrize("coding", [(1, 2), (-1, 1), (100, 0), (0.1, 0.7)])
def test_a_rare_flags_test_does_not_depend_on_its_coding(coding, options, rng):
    flag, y = np.arange(120) < 6, rng.normal(size=120)
    tables = (summary_of("linear", pd.DataFrame({"f": f}), y, **options).table for f in (flag, np.where(flag, *coding)))
    assert next(tables)["p_value"][1] == pytest.approx(next(tables)["p_value"][1])


def test_a_level_within_one_cluster_is_not_the_default_reference(rng):
    X, y = pd.DataFrame({"f": ["a"] * 4 + ["b", "c"] * 58}), rng.normal(size=120)
    summary = summary_of("linear", X, y, cluster=np.arange(120) // 4)
    assert summary.references == ("f=b",) and summary.table["std_error"].is_null().to_list() == [False, True, False]
