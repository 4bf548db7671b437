"""What to write in place of scikit-learn's parameters, for each family of models."""

from __future__ import annotations

from gdcore.estimator import TableEstimator


def _equivalents(formulas: str) -> dict[str, str]:
    advice = f"The penalty is l1 * sum(abs(coef_)) + l2 / 2 * sum(coef_ ** 2), beside the mean loss. {formulas}"
    return TableEstimator._equivalents | dict.fromkeys(("C", "penalty", "alpha", "l1_ratio"), advice)


OF_A_MEAN_LOSS = _equivalents("Use l2=alpha, or l1=alpha * l1_ratio and l2=alpha * (1 - l1_ratio). For none, use l2=0.")
OF_CLASSIFIERS = _equivalents(
    'On n rows, C is l2=1 / (C * n), or with penalty="l1", l1=1 / (C * n). LogisticRegression\'s alpha is '
    "l2=alpha / n, and SGDClassifier's is l2=alpha. With l1_ratio, l1 takes that share of the strength and l2 the "
    "rest. For no penalty, use l2=0."
)
OF_LEAST_SQUARES = _equivalents(
    "scikit-learn halves the squared error, so Lasso's alpha is l1=2 * alpha, and ElasticNet's or SGDRegressor's is "
    "l1=2 * alpha * l1_ratio and l2=2 * alpha * (1 - l1_ratio). On n rows, Ridge's is l2=2 * alpha / n. "
    "Divide them by the number of outputs, if y has several."
)
