"""The three models, as scikit-learn estimators.

options                      their parameters, and the checks on them
training                     from a fit's arguments to a problem, a start and a validation loss
model                        fit, partial_fit and prediction, for all three
regression, classification   what is particular to each
"""

from gdcore.models.classification import LogisticRegression, SoftmaxRegression
from gdcore.models.regression import LinearRegression

__all__ = ["LinearRegression", "LogisticRegression", "SoftmaxRegression"]
