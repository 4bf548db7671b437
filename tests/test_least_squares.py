"""The default fit of LinearRegression."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import gap, made_up
from scipy import sparse
from sklearn import linear_model, metrics

from gdcore import LinearRegression

DIGITS = dict.fromkeys(["Norris", "Pontius", "NoInt1", "NoInt2", "Longley"], 9)
DIGITS |= dict.fromkeys(["Wampler1", "Wampler2", "Wampler3", "Wampler4", "Wampler5", "Filip"], 6)


@pytest.mark.parametrize("name", DIGITS)
def test_nist_certified_values(name, reference_data, isa):
    facts = json.loads((reference_data / "nist" / "certified.json").read_text())[name]
    first, last = facts["data_lines"]
    table = np.loadtxt((reference_data / "nist" / f"{name}.dat").read_text().splitlines()[first - 1 : last])
    X = table[:, 1:] if table.shape[1] > 2 else table[:, 1:] ** np.arange(1, facts["degree"] + 1)
    model = LinearRegression(fit_intercept=facts["intercept"]).fit(X, table[:, 0])
    found = [model.intercept_] * facts["intercept"] + list(model.coef_)
    assert model.converged_
    np.testing.assert_allclose(found, facts["coef"], rtol=10.0 ** -DIGITS[name])


def test_an_ill_conditioned_polynomial_is_recovered(isa):
    X = np.arange(21.0)[:, None] ** np.arange(1, 10)
    model = LinearRegression().fit(X, X.sum(axis=1) + 1)  # exact in float64
    np.testing.assert_allclose([*model.coef_, model.intercept_], 1, rtol=1e-4)  # y reaches 5e11


def test_an_exact_line(dtype):
    x = np.arange(100, 10_001, 100, dtype=dtype)
    model = LinearRegression().fit(x[:, None], 3 * x + 7)
    assert model.converged_ and model.coef_[0] == pytest.approx(3, 1e-12) and model.intercept_ == pytest.approx(7, 1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(200, 6), (30, 45), (20, 300), (30_000, 40)])
def test_dependent_columns_get_the_least_norm(shape, form, rng):
    X, y = made_up(*shape, 0)
    X = np.column_stack([X, 10 * X[:, 0], X[:, 1] - X[:, 2], np.ones(len(X)), np.eye(3)[rng.integers(3, size=len(X))]])
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    model = LinearRegression(init="normal").fit(form(X), y)
    assert model.converged_
    np.testing.assert_allclose(model.coef_, expected, atol=1e-9)


def test_a_float32_sum_of_columns_is_dependent_despite_its_rounding():
    X, y = made_up(100_000, 30, 0, dtype=np.float32)
    plain = LinearRegression().fit(X, y).coef_
    coef = LinearRegression().fit(np.column_stack([X, X[:, 0] + X[:, 1]]), y).coef_
    assert coef[-1] == pytest.approx((plain[0] + plain[1]) / 3, abs=1e-5)


def test_a_column_that_differs_only_by_rounding_is_constant():
    X, y = made_up(50, 2, 0)
    X[:, 1] = np.where(X[:, 1] > 0, 0.1 + 0.2, 0.3)
    assert LinearRegression().fit(X, y).coef_[1] == 0


@pytest.mark.parametrize("shape", [(100, 5), (20, 100)])
def test_several_weighted_outputs_match_ridge(shape, rng):
    X, y, weights = rng.standard_normal(shape) + 3, rng.standard_normal((shape[0], 3)), rng.random(shape[0])
    ours = LinearRegression(l2=0.2).fit(X, y, weights)
    theirs = linear_model.Ridge(alpha=0.2 * weights.sum() * 3 / 2).fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-11)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10)
    assert ours.score(X, y, weights) == pytest.approx(metrics.r2_score(y, theirs.predict(X), sample_weight=weights))


@pytest.mark.parametrize("l2", [0, 1e-3])
def test_a_sparse_matrix_too_wide_to_factor(l2, rng):
    X = sparse.random_array((300, 9000), density=0.01, format="csr", random_state=rng)
    y = rng.standard_normal(300)
    centred = X.toarray() - X.mean(axis=0)
    expected = centred.T @ np.linalg.lstsq(centred @ centred.T + l2 * 150 * np.eye(300), y - y.mean(), 1e-10)[0]
    model = LinearRegression(l2=l2).fit(X, y)
    assert model.converged_
    np.testing.assert_allclose(model.coef_, expected, atol=1e-2 * np.abs(expected).max())


def test_float32_with_large_offsets_predicts_to_the_noise():
    X, y = made_up(300_000, 10, 0, dtype=np.float32)
    X, y = X + np.float32(1e5), y + 1e9
    model = LinearRegression().fit(X, y)
    assert gap(model, X, y) < 1e-6 and np.std(model.predict(X) - y) == pytest.approx(0.5, rel=0.01)


@given(
    rows=st.sampled_from([25, 400, 40_000]),
    columns=st.integers(1, 15),
    decades=st.integers(0, 8),
    offset=st.sampled_from([0, 1, 1e3]),
    form=st.sampled_from([np.float32, np.float64, sparse.csr_array]),
    l2=st.sampled_from([0, 1e-4, 10]),
    fit_intercept=st.booleans(),
    seed=st.integers(0, 10**6),
)
def test_random_scales_offsets_and_weights(rows, columns, decades, offset, form, l2, fit_intercept, seed):
    rng = np.random.default_rng(seed)
    X, y = made_up(rows, columns, 0, seed)
    X = form((X + offset * rng.standard_normal(columns)) * 10 ** rng.uniform(-decades, decades, columns))
    weights = rng.lognormal(size=rows)
    model = LinearRegression(l2=l2, fit_intercept=fit_intercept).fit(X, y, weights)
    assert model.converged_ and gap(model, X, y, weights) < 1e-8


def least_norm(X, y):
    return np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-11)[0]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_correlated_columns_that_outnumber_the_rows(form, rng):
    X = rng.normal(size=(200, 1)) + 0.03 * rng.normal(size=(200, 150))
    y = X[:, 0] + 0.1 * rng.normal(size=200)
    model = LinearRegression().fit(form(X[:100]), y[:100])
    np.testing.assert_allclose(model.coef_, least_norm(X[:100], y[:100]), atol=1e-10)
    assert model.converged_ and model.score(X[100:], y[100:]) > 0.9


@settings(max_examples=150)
@given(
    shape=st.sampled_from([(8, 5), (40, 39), (60, 90), (30, 400), (500, 60), (20_000, 25)]),
    rank=st.sampled_from([0.05, 0.5, 0.9, 1.0]),
    spread=st.sampled_from([1, 0.03, 1e-4]),
    decades=st.sampled_from([0, 1, 2]),
    offset=st.sampled_from([0, 1, 30]),
    form=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
    seed=st.integers(0, 10**6),
)
def test_any_rank_correlation_scale_and_shape_gives_numpys_weights(shape, rank, spread, decades, offset, form, seed):
    rng, (rows, columns) = np.random.default_rng(seed), shape
    sources = rng.normal(size=(rows, 1)) + spread * rng.normal(size=(rows, max(int(rank * columns), 1)))
    X = sources if rank == 1 else sources @ rng.normal(size=(sources.shape[1], columns))
    y = sources[:, 0] + 0.1 * rng.normal(size=rows)
    X = (X + offset * rng.normal(size=columns)) * 10 ** rng.uniform(-decades, decades, columns)
    model, expected = LinearRegression().fit(form(X), y), least_norm(X, y)
    assert model.converged_ and np.linalg.norm(model.coef_ - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shape", [(300, 8), (12, 40)])
def test_a_huge_column_does_not_make_the_others_look_like_rounding(shape, seed):
    X, y = made_up(*shape, 0)
    stamps = 1.7e18 + 1e16 * np.random.default_rng(seed).random(len(X))
    plain = np.column_stack([(stamps - 1.7e18) / 1e16, X])
    model = LinearRegression().fit(table := np.column_stack([X, stamps, stamps]), y)
    expected = (plain - plain.mean(axis=0)) @ least_norm(plain, y) + y.mean()
    np.testing.assert_allclose(model.predict(table), expected, atol=1e-8)
    assert model.converged_ and model.coef_[-1] == pytest.approx(model.coef_[-2], rel=1e-6)


def test_a_difference_near_float32s_rounding_is_kept_if_it_explains_y(rng):
    start = rng.integers(2**23, 2**24 - 9, 5000)
    X = np.column_stack([start, start + rng.integers(4, size=5000)]).astype(np.float32)
    y = (X[:, 1] - X[:, 0]) + 0.1 * rng.standard_normal(5000)
    np.testing.assert_allclose(LinearRegression().fit(X, y).coef_, [-1, 1], atol=0.01)
