"""`summary` gives no figure that is not valid, says why, and shows names as text."""

import html

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from test_summary import FEATURES, KINDS, arguments, assert_same, made_up

import gdcore
from gdcore import GammaRegression, LinearRegression, LogisticRegression, PoissonRegression, TweedieRegression

TABLE = made_up()
X = TABLE[FEATURES]
MODELS = {"linear": LinearRegression, "logistic": LogisticRegression, "softmax": LogisticRegression}
MODELS |= {"poisson": PoissonRegression, "gamma": GammaRegression, "tweedie": TweedieRegression}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def assert_estimates_only(summary, why):
    assert summary.errors is None and why in " ".join(summary.notes) and "p_value" not in str(summary)
    assert summary.table["estimate"].null_count() == 0
    assert all(summary.table[name].is_null().all() for name in ("std_error", "statistic", "p_value", "low", "high"))


def without(summary, figure):
    return set(summary.table.filter(summary.table[figure].is_null())["term"])


def test_without_data_there_are_labelled_estimates():
    model = LogisticRegression().fit(X, TABLE.logistic)
    assert_estimates_only(summary := model.summary(), "pass the data")
    weights = dict(zip(model.encoded_feature_names_, model.coef_[0], strict=True))
    assert summary.table.filter(term="plan=c")["ratio"].item() == pytest.approx(
        np.exp(weights["plan=c"] - weights["plan=a"])
    )
    with pytest.raises(NotFittedError):
        LogisticRegression().summary()


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"max_iter": 1}, "did not converge"),
        ({"early_stopping": True}, "early stopping"),
        ({"class_weight": "balanced"}, "class_weight"),
        ({"l1": 0.01, "solver": "gd"}, "L1"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fits_that_have_no_valid_errors(options, why):
    model = LogisticRegression(l2=0, **options).fit(X, TABLE.logistic)
    assert_estimates_only(model.summary(X, TABLE.logistic), why)


def test_class_weights_are_sampling_weights_for_robust_errors():
    y, weights = TABLE.logistic, 1 + 2 * TABLE.logistic
    by_class = LogisticRegression(l2=0, class_weight={0: 1, 1: 3}).fit(X, y).summary(X, y, cov="robust")
    assert_same(by_class.table, LogisticRegression(l2=0).fit(X, y, weights).summary(X, y, weights, cov="robust").table)


@pytest.mark.parametrize("y", [TABLE.age > 40, TABLE.plan == "b"])
def test_wholly_separable_classes_have_no_errors(y):
    with pytest.warns(ConvergenceWarning):
        model = LogisticRegression(l2=0).fit(X, y)
    assert_estimates_only(model.summary(X, y), "separable")
    assert_estimates_only(model.summary(), "separable")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["linear", "logistic", "softmax", "tweedie"])
@pytest.mark.parametrize(
    ("extra", "unknown"),
    [
        (1e6 * X.age, {"age", "extra"}),
        (X.age - 3 * X.year, {"age", "year", "extra"}),
        (0, {"extra"}),
        (7, {"intercept", "extra"}),
        ((X.plan == "c") * 1, {"plan=c", "extra"}),
        (np.where(X.city > "c0002", "west", "east"), {"city=c0003", "city=c0004", "extra=west"}),
        ("all alike", set()),
    ],
)
def test_terms_that_are_not_identified_are_null_and_named(extra, unknown, name, kind):
    model, y, wider = MODELS[name](l2=0), TABLE[name], X.assign(extra=extra)
    plain = model.fit(X, y).summary(X, y, **arguments(kind, TABLE))
    summary = model.fit(wider, y).summary(wider, y, **arguments(kind, TABLE))
    assert without(summary, "estimate") == without(summary, "p_value") == unknown
    assert all(repr(term) in summary.notes[-1] for term in unknown) and summary.aic == pytest.approx(plain.aic)
    assert_same(summary.table.drop_nulls(), plain.table.filter(~plain.table["term"].is_in(list(unknown))))


def test_a_sandwich_has_no_error_for_a_level_of_one_row_or_cluster():
    rare, y = X.assign(plan=["z", *X.plan[1:]]), TABLE.linear
    model = LinearRegression().fit(rare, y)
    assert without(model.summary(rare, y), "p_value") == set()
    assert without(model.summary(rare, y, cov="robust"), "p_value") == {"plan=z"}
    levels = {f"city=c000{i}" for i in range(1, 5)}
    assert without(model.summary(rare, y, cluster="city"), "p_value") == {"intercept", "plan=z", *levels}


def test_as_many_parameters_as_rows():
    rows, y = [[0, 1], [1, 0], [2, 5]], [1, 2, 4]
    assert_estimates_only(LinearRegression().fit(rows, y).summary(rows, y), "no more rows")


def test_an_exact_fit_has_no_p_values():
    summary = LinearRegression().fit(X, 0.3 * X.age).summary(X, 0.3 * X.age)
    assert summary.table["p_value"].is_null().all() and summary.table["std_error"].max() < 1e-9


@pytest.mark.parametrize("name", ["gamma", "tweedie"])
def test_an_exact_fit_under_a_log_link_has_no_p_values(name):
    y = np.exp(0.1 * X.age)
    summary = MODELS[name]().fit(X, y).summary(X, y)
    assert summary.table["p_value"].is_null().all() and summary.table["std_error"].max() < 1e-9


@pytest.mark.parametrize("name", ["poisson", "gamma", "tweedie"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_log_link_fits_that_have_no_p_values(name):
    y = TABLE[name]
    for options, why in [({"max_iter": 1}, "did not converge"), ({"l1": 0.01}, "L1")]:
        assert_estimates_only(MODELS[name](**options).fit(X, y).summary(X, y), why)
    summary = MODELS[name](l2=0.01).fit(X, y).summary(X, y)
    assert summary.errors == "posterior" and summary.table["p_value"].is_null().all()


@pytest.mark.parametrize("name", ["gamma", "tweedie"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_an_amount_changes_only_the_intercept(name, unit):
    plain, scaled = (MODELS[name]().fit(X, y).summary(X, y) for y in (TABLE[name], unit * TABLE[name]))
    assert_same(scaled.table[1:], plain.table[1:])
    assert scaled.table["p_value"].null_count() == 0
    if name == "gamma":
        assert scaled.log_likelihood == pytest.approx(plain.log_likelihood - 600 * np.log(unit))


def test_a_penalty_says_that_the_errors_are_not_those_asked_for():
    with pytest.warns(UserWarning, match="not robust"):
        assert (
            LogisticRegression().fit(X, TABLE.logistic).summary(X, TABLE.logistic, cov="robust").errors == "posterior"
        )


@pytest.mark.parametrize("l2", [0, 0.1])
@pytest.mark.parametrize("name", ["linear", "logistic", "poisson", "gamma"])
def test_other_data_are_refused_and_another_order_is_not(name, l2):
    y, other = TABLE[name], made_up(seed=1)
    model = MODELS[name](l2=l2).fit(X, y)
    for data in [
        (X[:500], y[:500]),
        (other, other[name]),
        (X, y.max() + y.min() - y),
        (X, y, TABLE.weight),
        (X.assign(age=-X.age), y),
    ]:
        with pytest.raises(ValueError, match="not the data that the model was fitted to"):
            model.summary(*data)
    assert_same(model.summary(X[::-1], y[::-1]).table, model.summary(X, y).table)


def test_a_loaded_model_has_the_same_summary(tmp_path):
    model = LogisticRegression(standardize=True, penalty_factor={"plan": 0}).fit(X, TABLE.logistic)
    gdcore.save(model, tmp_path / "model.npz")
    assert str(gdcore.load(tmp_path / "model.npz").summary(X, TABLE.logistic)) == str(model.summary(X, TABLE.logistic))


def test_what_cannot_be_afforded_is_refused_before_a_row_is_read(rng):
    wide, y = sparse.random_array((50, 5000), density=0.01, random_state=rng), rng.normal(size=50)
    model = LinearRegression(l2=1).fit(wide, y)
    with pytest.raises(ValueError, match=r"5,001 coefficients.*without data"):
        model.summary("not even opened", y)
    assert len(model.summary().table) == 5001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "HC3"}, "cov must be"),
        ({"level": 95}, "level must lie"),
        ({"reference": "a"}, "must be a dict"),
        ({"reference": {"town": "a"}}, "no column's name"),
        ({"reference": {"plan": "d"}}, "no level 'd'. Choose among 'a', 'b', 'c'"),
        ({"reference": {"age": "old"}}, "holds numbers"),
        ({"reference": {"age": np.nan}}, "finite number"),
        ({"reference": {"output": 5}}, "not a class"),
        ({"cluster": "town"}, "no column's name"),
        ({"cluster": [1, 2]}, "600 rows"),
        ({"cluster": np.ones(600)}, "one cluster"),
        ({"cluster": TABLE.firm.where(TABLE.index != 17)}, "missing in row 17"),
        ({"cluster": TABLE.firm[::-1]}, "different orders"),
        ({"X": None}, "need X"),
        ({"y": None}, "requires y"),
        ({"X": X.assign(age=np.nan)}, "'age' of X has 600 missing"),
    ],
)
def test_wrong_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(l2=0).fit(X, TABLE.logistic).summary(**{"X": X, "y": TABLE.logistic} | options)


def test_names_stay_text():
    names = ["<b>age</b>", r"$\nonsense$", "_a&b"]
    odd = pd.DataFrame(dict(zip(names, [X.age, X.year, X.plan.replace("c", "<i>\n")], strict=True)))
    y = TABLE.softmax.map(dict(enumerate(["<u>", r"_$\x$", "z"])))
    summary = LogisticRegression(l2=0).fit(odd, y).summary(odd, y)
    page = summary._repr_html_()
    assert all(html.escape(name) in page and name in str(summary) for name in names)
    assert not any(tag in page for tag in ("<b>", "<i>", "<u>")) and r"<i>\n" in str(summary)
    ax = gdcore.plot.coefficients(summary)
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()][:2] == names[:2]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"_$\x$", "z"]


@pytest.mark.parametrize(("name", "scale"), [("linear", "linear"), ("logistic", "log"), ("poisson", "log")])
def test_the_plot_has_the_tables_intervals(name, scale):
    model = MODELS[name](l2=0).fit(X, TABLE[name])
    summary, shown = model.summary(X, TABLE[name], level=0.9), np.exp if scale == "log" else np.asarray
    ax = gdcore.plot.coefficients(summary, ["plan", "age"])
    rows = summary.table[[7, 8, 1]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["plan=b", "plan=c", "age"]
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), shown(rows["estimate"].to_numpy()))
    np.testing.assert_allclose(
        np.array(ax.collections[0].get_segments())[:, :, 0], shown(rows["low", "high"].to_numpy())
    )
    assert ax.get_xscale() == scale and "90%" in ax.get_xlabel()
    gdcore.plot.coefficients(model.summary(), ax=plt.subplots()[1]).figure.canvas.draw()
    with pytest.raises(ValueError, match="no term or column"):
        gdcore.plot.coefficients(summary, "town")
    with pytest.raises(TypeError, match=r"model\.summary"):
        gdcore.plot.coefficients(model)
