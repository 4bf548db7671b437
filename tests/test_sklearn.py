"""The estimators keep scikit-learn's protocol."""

import pickle

import numpy as np
import pytest
from sklearn import datasets, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import gdcore


@parametrize_with_checks(
    [
        gdcore.LinearRegression(),
        gdcore.LogisticRegression(),
        gdcore.SoftmaxRegression(),
        gdcore.PoissonRegression(),
        gdcore.GammaRegression(),
        gdcore.TweedieRegression(l2=1e-3),
        gdcore.LinearRegression(l1=1e-3, standardize=True),
        gdcore.LogisticRegression(l1=[1e-2, 1e-3], l2=1e-4, cv=2),
        gdcore.LinearRegression(l2="cv", cv=2),
        gdcore.StandardScaler(),
        gdcore.MinMaxScaler(),
        gdcore.PCA(),
    ]
)
def test_check_estimator(estimator, check):
    if "on_sparse_data" in repr(check) and not get_tags(estimator).input_tags.sparse:
        pytest.skip("scikit-learn 1.6 runs this check even on an estimator whose tags refuse sparse input")
    check(estimator)


def test_a_parallel_grid_search_scores_as_scikit_learns_model_does():
    X, y = datasets.load_wine(return_X_y=True)
    X, y = X[:177], y[:177]  # so that each fold trains on 118 rows
    penalties = np.array([1e-3, 0.1, 10])
    ours = make_pipeline(gdcore.StandardScaler(), gdcore.PCA(5), gdcore.LogisticRegression())
    theirs = make_pipeline(gdcore.StandardScaler(), gdcore.PCA(5), linear_model.LogisticRegression(tol=1e-10))
    ours = GridSearchCV(ours, {"logisticregression__l2": penalties}, cv=3, n_jobs=2, scoring="neg_log_loss")
    theirs = GridSearchCV(theirs, {"logisticregression__C": 1 / (118 * penalties)}, cv=3, scoring="neg_log_loss")
    scores = [search.fit(X, y).cv_results_["mean_test_score"] for search in (ours, theirs)]
    np.testing.assert_allclose(*scores, rtol=1e-4)
    assert np.array_equal(pickle.loads(pickle.dumps(ours)).predict_proba(X), ours.predict_proba(X))


@pytest.mark.parametrize("model", [gdcore.LogisticRegression, gdcore.SoftmaxRegression])
def test_calibration(model):
    X, y = datasets.load_breast_cancer(return_X_y=True)
    assert CalibratedClassifierCV(model(), cv=3).fit(X, y).score(X, y) > 0.94
