from decimal import Decimal, localcontext

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import datasets, decomposition

from gdcore import PCA, scan_table


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("n_components", [3, 0.9])
@pytest.mark.parametrize("shape", [(200, 8), (12, 40)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_values_and_signs_are_scikit_learns(form, shape, n_components, whiten, rng):
    X = rng.standard_normal(shape) @ rng.standard_normal((shape[1], shape[1])) + 5
    ours = PCA(n_components, whiten=whiten).fit(form(X))
    theirs = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    for name in [name for name in vars(theirs) if name.endswith("_")]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    np.testing.assert_allclose(Z := ours.transform(form(X)), theirs.transform(X), atol=1e-9)
    np.testing.assert_allclose(ours.inverse_transform(Z), theirs.inverse_transform(Z), atol=1e-9)
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


def test_float32_far_from_zero(isa, rng):
    pca = PCA(whiten=True).fit(X := np.float32([[20003, 20000], [20000, 20003]]))
    np.testing.assert_allclose(pca.explained_variance_, [9, 0], atol=1e-12)
    assert pca.transform(X)[:, 1].tolist() == [0, 0]
    X = (rng.standard_normal((300_000, 15)) * np.arange(1, 16) + 1e4).astype(np.float32)
    expected = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    np.testing.assert_allclose(PCA().fit(X).explained_variance_, expected, rtol=1e-5)


def test_unscaled_columns_are_whitened():
    X = datasets.load_breast_cancer().data
    np.testing.assert_allclose(np.cov(PCA(whiten=True).fit_transform(X).T), np.eye(30), atol=1e-4)


def test_bad_requests_are_refused():
    with pytest.raises(ValueError, match="from 1 to 2"):
        PCA(3).fit(np.eye(5, 2))
    with pytest.raises(ValueError, match="Column 1 of X has 1 missing"):
        PCA().fit([[1, 2], [3, np.nan], [5, 7]])
    with pytest.raises(ValueError, match="limit"):
        PCA(2).fit(sparse.eye_array(100_000, format="csr"))


def beside_timestamps(rng, rows=500, columns=3, unit=1.0, place=0):
    """A table, and its small variances: in the limit, those of what the timestamps leave unexplained."""
    small, times = rng.standard_normal((rows, columns)), rng.uniform(0, 1, rows)
    basis = np.linalg.qr(np.column_stack([np.ones(rows), times]))[0]
    expected = np.linalg.svd(small - basis @ (basis.T @ small), compute_uv=False) ** 2 / (rows - 1)
    return np.insert(small, place, (1.6e9 + 1e8 * times) * unit, axis=1), expected[: rows - 2]


@pytest.mark.parametrize("unit", [1, 1e3, 1e9])
@pytest.mark.parametrize(("rows", "columns", "place"), [(500, 3, 0), (500, 3, 3), (500, 60, 20), (40, 90, 50)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_small_variances_keep_their_digits_beside_timestamps(form, rows, columns, place, unit, rng):
    X, expected = beside_timestamps(rng, rows, columns, unit, place)
    pca, rank = PCA(whiten=True).fit(form(X)), len(expected) + 1
    np.testing.assert_allclose(pca.explained_variance_[1:rank], expected, rtol=1e-8)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(pca.n_components_), atol=1e-12)
    whitened = np.diag(np.arange(pca.n_components_) < rank)
    np.testing.assert_allclose(np.cov(pca.transform(form(X)).T), whitened, atol=1e-7)


@pytest.mark.parametrize("source", ["dense", "sparse", "stream"])
def test_columns_far_from_zero_lose_nothing(source, rng, tmp_path):
    X, expected = beside_timestamps(rng)
    X += np.array([0, 1e8, -1e8, 0])
    for number, rows in enumerate(np.array_split(X, 4)):
        pd.DataFrame(rows, columns=list("abcd")).to_parquet(tmp_path / f"{number}.parquet")
    given = {"dense": X, "sparse": sparse.csr_array(X), "stream": scan_table(tmp_path / "*.parquet", target=None)}
    np.testing.assert_allclose(PCA().fit(given[source]).explained_variance_[1:], expected, rtol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_small_difference_of_two_huge_columns_is_found(form, rng):
    start = 1.6e9 + rng.uniform(0, 1e8, 300)
    X = np.column_stack([start, start + rng.uniform(0, 1, 300)])
    with localcontext(prec=60):
        exact = np.vectorize(Decimal)(X)
        exact -= exact.sum(axis=0) / 300
        (a, b), (_, c) = exact.T @ exact / 299
        expected = float((a + c) / 2 - (((a - c) / 2) ** 2 + b * b).sqrt())
    assert PCA().fit(form(X)).explained_variance_[1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("huge", [1, 1e12])
@pytest.mark.parametrize("rows", [200, 900_000])
def test_whitening_does_not_blow_up_rounding(rows, huge, dtype, rng):
    a, b, c = rng.standard_normal((3, rows)).astype(dtype) + 3
    constant = np.where(c > 3, dtype(0.3), np.nextafter(dtype(0.3), 1))
    X = np.column_stack([a, b, a + b, constant, c * huge])
    np.testing.assert_allclose(PCA(whiten=True).fit_transform(X).std(axis=0, ddof=1), [1, 1, 1, 0, 0], atol=5e-3)


def test_inverse_transform_matches_coordinates_by_name(rng):
    X = rng.standard_normal((20, 3))
    pca = PCA().set_output(transform="pandas").fit(X)
    Z = pca.transform(X)
    for frame in (Z[["pca2", "pca0", "pca1"]], Z.assign(id=1), Z.set_axis(["PC1", "PC2", "PC3"], axis=1)):
        np.testing.assert_allclose(pca.inverse_transform(frame), X)
    with pytest.raises(ValueError, match="lacks the column 'pca1'"):
        pca.inverse_transform(Z.rename(columns={"pca1": "other"}))


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(("rows", "count"), [(200, 2), (200, None), (5, 2)])
def test_the_probabilistic_model_is_scikit_learns_without_whitening(rows, count, whiten, rng):
    X, new = (rng.standard_normal((size, 6)) * np.arange(1, 7) + 5 for size in (rows, 30))
    ours, theirs = PCA(count, whiten=whiten).fit(X), decomposition.PCA(count).fit(X)
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-10)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-10)
    for given in (new, sparse.csr_array(new), da.from_array(new, (7, 6))):
        np.testing.assert_allclose(ours.score_samples(given), theirs.score_samples(new))
        assert ours.score(given) == pytest.approx(theirs.score(new))


def test_densities_keep_their_digits_beside_timestamps(rng):
    X = beside_timestamps(rng, unit=1e3)[0]
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = stats.multivariate_normal(cov=np.cov(Z.T)).logpdf(Z) - np.log(X.std(axis=0)).sum()
    np.testing.assert_allclose(PCA().fit(X).score_samples(X), expected)


@pytest.mark.parametrize("count", [None, 2])
def test_a_singular_covariance_has_no_density_and_the_remedy_works(count, rng):
    X = rng.standard_normal((50, 2)) @ [[1, 0, 1], [0, 1, 1]]
    with pytest.raises(ValueError, match=r"only 2 of 3 directions.*below 2"):
        PCA(count).fit(X).score(X)
    assert PCA(1).fit(X).score(X) == pytest.approx(decomposition.PCA(1).fit(X).score(X))
