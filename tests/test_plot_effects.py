"""The pictures of a rating table, and of actual against expected."""

import dask.dataframe as dd
import numpy as np
import pytest
from matplotlib import pyplot as plt
from test_summary import made_up

import gdcore
from gdcore import LinearRegression, LogisticRegression, PoissonRegression, SoftmaxRegression, plot

TABLE = made_up()
X = TABLE[["age", "plan", "years"]]
MODEL = PoissonRegression(exposure="years").fit(X, TABLE.poisson, TABLE.weight)


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def labels(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def test_an_effect_is_drawn_over_its_weight():
    summary = MODEL.summary(X, TABLE.poisson, TABLE.weight)
    ax, effect = plot.effect(summary, "plan"), summary.effect("plan")
    np.testing.assert_allclose(ax.lines[1].get_ydata(), effect["ratio"])
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], np.exp(effect["low", "high"]))
    heights = [bar.get_height() for bar in ax.child_axes[0].patches]
    np.testing.assert_allclose(heights, (TABLE.weight * TABLE.years).groupby(X.plan).sum())
    ages, ratios = (ax := plot.effect(summary, "age")).lines[1].get_data()
    origin = ages[np.abs(np.log(ratios)).argmin()]
    median = np.quantile(X.age, 0.5, weights=TABLE.weight * TABLE.years, method="inverted_cdf")
    assert origin == ages[np.abs(ages - median).argmin()]
    np.testing.assert_allclose(ratios, summary.table["ratio"][1] ** (ages - origin))
    assert f"against {origin:.6g}" in ax.get_ylabel()


def test_a_column_in_large_units_stands_clear_of_the_line():
    income = X.assign(age=X.age * 5000)
    summary = PoissonRegression(exposure="years").fit(income, TABLE.poisson).summary(income, TABLE.poisson)
    ax = plot.coefficients(summary)
    assert ax.get_yticklabels()[0].get_text() == "age (per 10,000)"
    assert ax.lines[1].get_xdata()[0] == pytest.approx(summary.table["ratio"][1] ** 10_000)


@pytest.mark.parametrize("place", ["memory", "stream", "dask"])
@pytest.mark.parametrize("by", ["plan", "city", "third"])
def test_calibration_divides_weighted_outcomes_by_weighted_exposure(by, place, tmp_path):
    table = TABLE.assign(third=(TABLE.firm % 3).where(TABLE.firm > 2))
    rows = (dd.from_pandas(table, 3) if place == "dask" else table, "poisson")
    if place == "stream":
        table.to_parquet(tmp_path / "rows.parquet", row_group_size=170)
        rows = (gdcore.scan_table(tmp_path / "rows.parquet", target="poisson"), None)
    ax = plot.calibration(MODEL, *rows, by, sample_weight="weight")
    weighted = table[["poisson", "years"]].assign(expected=MODEL.predict(X)).mul(table.weight, axis=0)
    sums = weighted.groupby(table[by], dropna=False).sum()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), sums.poisson / sums.years)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), sums.expected / sums.years)
    assert labels(ax) == (["0", "1", "2", "<missing>"] if by == "third" else list(sums.index))


def test_bands_are_of_the_rate_and_hold_equal_exposure():
    rates, ax = MODEL.predict(X) / X.years, plot.calibration(MODEL, X, TABLE.poisson, bands=2)
    ranked = TABLE.iloc[np.argsort(rates)]
    sums = ranked[["poisson", "years"]].groupby(ranked.years.cumsum() - ranked.years > X.years.sum() / 2).sum()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), sums.poisson / sums.years)
    plans = PoissonRegression(exposure="years").fit(X[["plan", "years"]], TABLE.poisson)
    assert len(plot.calibration(plans, X, TABLE.poisson).lines[0].get_xdata()) == 3


def test_calibration_shows_what_class_weights_do():
    model = LogisticRegression(class_weight={0: 1, 1: 9}).fit(X, TABLE.logistic)
    (point,) = plot.calibration(model, X, TABLE.logistic, bands=1).lines[0].get_xydata()
    np.testing.assert_allclose(point, [model.predict_proba(X)[:, 1].mean(), TABLE.logistic.mean()])


@pytest.mark.parametrize("model", [SoftmaxRegression(), LinearRegression()])
def test_names_stay_text_with_several_outputs(model):
    odd, names = r"$\nonsense$", ["$\\a$", "_b", "c"]
    rows = X.assign(plan=X.plan.replace("a", odd)).rename(columns={"plan": odd, "age": odd * 2})
    y = TABLE[["linear", "gamma", "poisson"]].set_axis(names, axis=1)
    y = np.array(names)[TABLE.softmax] if isinstance(model, SoftmaxRegression) else y
    summary = model.fit(rows, y).summary(rows, y)
    drawn = [plot.calibration(model, rows, y, by) for by in (None, odd, odd * 2)]
    for ax in [*drawn, plot.effect(summary, odd), plot.effect(summary, odd * 2)]:
        ax.figure.canvas.draw()
        assert [text.get_text() for text in ax.get_legend().get_texts()][-2:] == names[1:]


def test_wrong_columns_are_named():
    with pytest.raises(ValueError, match="by is 'town'"):
        plot.calibration(MODEL, X, TABLE.poisson, "town")
    with pytest.raises(ValueError, match="which is the exposure"):
        plot.effect(MODEL.summary(), "years")


def test_an_effect_says_where_it_holds():
    model = PoissonRegression(exposure="years", interactions=[("plan", "age")]).fit(X, TABLE.poisson)
    assert plot.effect(model.summary(X, TABLE.poisson), "plan").get_xlabel() == "plan, where age=0"
    summary = model.summary(X, TABLE.poisson, reference={"age": 45, "plan": "b"})
    assert plot.effect(summary, "plan").get_xlabel() == "plan, where age=45"
    ax = plot.effect(summary, "age")
    assert ax.get_xlabel() == "age, where plan=b" and "against 45" in ax.get_ylabel()
    np.testing.assert_allclose(ax.lines[1].get_ydata(), summary.effect("age")["ratio"])


def test_the_knots_of_a_curve_leave_even_weight_even():
    x = np.linspace(0, 1, 5000)[:, None]
    ax = plot.effect(LinearRegression(smooth=True).fit(x, np.sin(9 * x[:, 0])).summary(x, np.sin(9 * x[:, 0])), 0)
    np.testing.assert_allclose([bar.get_height() for bar in ax.child_axes[0].patches], [50, *[100] * 49, 50], atol=2)


def test_no_line_leads_to_the_missing_values():
    ax = plot.calibration(MODEL, X.assign(third=(TABLE.firm % 3).where(TABLE.firm > 2)), TABLE.poisson, "third")
    (joined,) = (line.get_ydata() for line in ax.lines if line.get_linestyle() != "None")
    assert np.isnan(joined).tolist() == [False, False, False, True]


@pytest.mark.parametrize("columns", [["age"], ["age", "plan"]])
def test_a_path_leaves_out_the_curves(columns):
    model = LinearRegression(smooth=["age"], l1=[1e-3, 1e-2]).fit(X[columns], np.sin(X.age / 5) + (X.plan == "b"))
    names = [text.get_text() for text in plot.path(model).figure.axes[-1].get_legend().get_texts()]
    assert ("plan=b" in names) == ("plan" in columns) and not any(name.startswith("age") for name in names)
