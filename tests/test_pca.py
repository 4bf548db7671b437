import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, decomposition

from gdcore import PCA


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
