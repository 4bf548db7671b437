import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import preprocessing

from gdcore import MinMaxScaler, StandardScaler

PAIRS = [
    (StandardScaler(), preprocessing.StandardScaler()),
    (StandardScaler(with_mean=False), preprocessing.StandardScaler(with_mean=False)),
    (StandardScaler(with_std=False), preprocessing.StandardScaler(with_std=False)),
    (MinMaxScaler(), preprocessing.MinMaxScaler()),
    (MinMaxScaler((-2, 3), clip=True), preprocessing.MinMaxScaler((-2, 3), clip=True)),
]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_matches_scikit_learn_and_inverts(ours, theirs, order, isa, dtype, rng):
    X = np.array(rng.standard_normal((300, 19)) * np.arange(1, 20) + 10, dtype, order=order)
    ours.fit(X[:200]), theirs.fit(X[:200].astype(np.float64))
    for name in vars(theirs).keys() - theirs.get_params().keys():
        value = getattr(theirs, name)
        assert getattr(ours, name) == (None if value is None else pytest.approx(value, rel=1e-12))
    tolerance = 200 * np.finfo(dtype).eps
    assert ours.transform(X).dtype == dtype
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X.astype(np.float64)), atol=tolerance)
    np.testing.assert_allclose(ours.inverse_transform(ours.transform(X[:200])), X[:200], atol=tolerance)


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler])
def test_a_constant_column_gives_zeros(scaler, isa, dtype):
    fitted = scaler().fit(X := np.full((1000, 1), 0.1, dtype))
    assert fitted.scale_ == 1 and not fitted.transform(X).any()


def test_known_moments(isa):
    tiny = StandardScaler().fit_transform([[1e-20], [2e-20], [3e-20]])
    np.testing.assert_allclose(tiny.ravel(), [-(1.5**0.5), 0, 1.5**0.5], atol=1e-12)
    scaler = StandardScaler().fit(np.tile(np.float32([[1000], [1001]]), (100_000, 1)))
    assert (scaler.mean_, scaler.scale_) == pytest.approx((1000.5, 0.5), rel=1e-14)
    scaler = StandardScaler().partial_fit([[1], [2]]).partial_fit(np.c_[3:8])
    assert (scaler.mean_, scaler.var_, scaler.n_samples_seen_) == (4, 4, 7)


@given(st.integers(2, 400), st.integers(1, 20), st.integers(1, 5), st.sampled_from([0, 1e9]), st.integers(0, 999))
def test_partial_fits_in_any_pieces_give_numpys_weighted_moments(rows, columns, pieces, offset, seed):
    rng = np.random.default_rng(seed)
    X, weights, scaler = rng.standard_normal((rows, columns)) + offset, rng.random(rows), StandardScaler()
    for piece in np.array_split(np.arange(rows), min(pieces, rows)):
        scaler.partial_fit(X[piece], sample_weight=weights[piece])
    mean = np.average(X - offset, axis=0, weights=weights)
    np.testing.assert_allclose(scaler.mean_ - offset, mean, atol=1e-6)
    np.testing.assert_allclose(scaler.var_, np.average((X - offset - mean) ** 2, axis=0, weights=weights), 1e-4)


def test_sparse_matrices_are_scaled_but_never_shifted(rng):
    X = sparse.random_array((50, 9), density=0.3, format="csr", random_state=rng)
    expected = preprocessing.StandardScaler(with_mean=False).fit_transform(X)
    np.testing.assert_allclose(StandardScaler(with_mean=False).fit_transform(X).toarray(), expected.toarray())
    with pytest.raises(ValueError, match="with_mean=False"):
        StandardScaler().fit(X)


def test_frames_keep_their_names_and_faults_are_named():
    X = pd.DataFrame({"a": [1.0, 3], "b": [10, 30]})
    scaler = MinMaxScaler().set_output(transform="pandas").fit(X)
    assert scaler.transform(pd.DataFrame({"b": [20], "a": [4]})).to_dict("list") == {"a": [1.5], "b": [0.5]}
    with pytest.raises(ValueError, match="'b' of X has 1 missing"):
        scaler.partial_fit(X.assign(b=[np.nan, 99]))
    with pytest.raises(ValueError, match="'a' must hold numbers"):
        scaler.transform(X.assign(a=["x", "y"]))
    assert scaler.data_max_.tolist() == [3, 30]


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler])
def test_a_column_that_varies_only_by_rounding_is_constant(scaler, dtype):
    fitted = scaler().fit(np.array([[0.3], [np.nextafter(dtype(0.3), 1)]], dtype))  # in float64, 0.1 + 0.2
    assert fitted.scale_ == 1 and fitted.transform([[0.31]]) == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize("ends", [(1e-200, 3e-200), (1e7, 1e7 + 1), (1.6e9, 1.6e9 + 1e-3)])
def test_a_narrow_range_is_not_taken_for_rounding(ends):
    assert MinMaxScaler().fit_transform(np.c_[list(ends)]).ravel().tolist() == [0, 1]
