"""Logistic and softmax regression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin

from gdcore._native import CLASS_NUMBERS, LOG_MEANS, MEANS, SCORES
from gdcore.encoding.frames import in_precision_of
from gdcore.encoding.messages import listed, warn
from gdcore.encoding.parts import Part
from gdcore.encoding.targets import Classes, class_numbers, is_binomial, warn_of_column_vector
from gdcore.fitted import Fitted
from gdcore.models.base import Model, recorded
from gdcore.models.parameters import OF_CLASSIFIERS, PARAMETERS
from gdcore.models.training import Context, Targets
from gdcore.objective import Sigmoid, Softmax
from gdcore.sources.source import Source

CLASSIFIER_PARAMETERS = f"""{PARAMETERS}
    class_weight : dict, "balanced" or None
        A factor for the weight of each class's rows. "balanced" makes the classes weigh alike."""


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, Model):
    """A model whose y is labels, shares of trials or rows of probabilities."""

    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None

    classes_ = recorded("classes")
    _sigmoid_for_two = True
    _is_penalised = True
    _equivalents = OF_CLASSIFIERS

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from these rows, beside the earlier ones. With a learning rate, take one pass of steps over them.

        The first call lists all the `classes`, unless its own rows show every one.
        """
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row."""
        labels = (fitted := self._fitted).classes
        return self._predict(fitted, X, CLASS_NUMBERS, lambda numbers, _: labels[numbers[:, 0].astype(np.intp)])

    def predict_proba(self, X: Any) -> Any:
        """A probability for each row and each of `classes_`."""
        return self._predict(self._fitted, X, MEANS, in_precision_of)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of `predict_proba`, which stay finite where that is 0."""
        return self._predict(self._fitted, X, LOG_MEANS, in_precision_of)

    def decision_function(self, X: Any) -> Any:
        """The linear predictor of each class. For two classes there is one: the log-odds of the second."""
        return self._predict(self._fitted, X, SCORES, lambda scores, X: in_precision_of(_one_for_two(scores), X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of rows that `predict` gets right. y may also be one-hot rows, or shares of trials."""
        fitted = self._fitted
        linear_map, labels = self._map(fitted, X), fitted.classes
        binomial = is_binomial(labels)

        def tally(part: Part) -> tuple[float, Classes]:
            numbered, from_rows, shares = part.labels.binomial() if binomial else part.labels
            predicted = linear_map.apply(part.X, part.start, CLASS_NUMBERS)[:, 0]
            if shares is None or from_rows:
                right = predicted == numbered.look_up(class_numbers(numbered.values, labels, from_rows))
            else:
                right = np.where(predicted, shares[:, 1], shares[:, 0])
            return float(right.sum() if part.weights is None else part.weights @ right), _classes_of(part, binomial)

        parts = self._open(X, y, sample_weight, fitted.target_names)
        right, found = parts.reduce(tally, lambda a, b: (a[0] + b[0], a[1].merge(b[1])))
        unknown = class_numbers(found.labels, labels, found.from_rows) < 0
        if unknown.any():
            mismatch = f"y has the labels {listed(found.labels[unknown])}, but the classes are {listed(labels)}."
            if unknown.all():
                raise ValueError(f"No label of y is a class that the model knows: {mismatch} Make them match.")
            warn(f"{mismatch} Those rows count as wrong.")
        if not found.totals.any():
            raise ValueError("The rows' weights must not all be zero.")
        return right / float(found.totals.sum())

    def _find_targets(self, parts: Source[Part], context: Context) -> Targets:
        if not (self.class_weight is None or isinstance(self.class_weight, Mapping) or self.class_weight == "balanced"):
            raise ValueError(f'class_weight must be a dict, "balanced" or None, not {self.class_weight!r}.')
        if context.is_partial and self.class_weight == "balanced":
            raise ValueError('partial_fit cannot know what class_weight="balanced" comes to. Pass a dict.')
        declared = None if context.classes is None else np.unique(np.asarray(context.classes))
        if context.previous is not None:
            if declared is not None and declared.tolist() != self.classes_.tolist():
                raise ValueError(f"classes is {listed(declared)}, but it was {listed(self.classes_)} before.")
            declared = self.classes_
        binomial = self._sigmoid_for_two if declared is None else is_binomial(declared)
        found = parts.reduce(partial(_classes_of, binomial=binomial), Classes.merge)
        if found.soft and not (found.from_rows or is_binomial(found.labels)):  # only some parts of y lie within [0, 1]
            found = parts.reduce(_classes_of, Classes.merge)
        if found.from_rows and self._sigmoid_for_two:
            raise ValueError("y has several columns. For one-hot rows or probabilities, use SoftmaxRegression.")
        if (part := parts.in_memory()) is not None and part.y.shape[1:] == (1,):
            warn_of_column_vector()
        if declared is None:
            found.check_discrete()
        else:
            found = found.among(declared)
        factors, totals = None, found.totals
        if self.class_weight is not None and totals.any():
            factors = found.weights(self.class_weight)
            totals = totals * factors
        present = found.labels if context.is_partial else found.labels[totals.nonzero()]
        if len(present) == 1:
            advice = (
                "List them all in classes=."
                if context.is_partial
                else "A classifier needs rows, with weight, of two or more."
            )
            raise ValueError(f"y has only one class: {listed(present)}. {advice}")
        loss = Sigmoid() if len(found.labels) == 2 and self._sigmoid_for_two else Softmax(len(found.labels))
        return Targets(loss, float(totals.sum()), found.rows, False, found.labels, totals, factors, found.soft)

    def _prediction_columns(self, fitted: Fitted, means: np.ndarray) -> dict[str, np.ndarray]:
        columns = {f"probability_{label}": p for label, p in zip(fitted.classes, means.T, strict=True)}
        return {"prediction": fitted.classes[means.argmax(axis=1)]} | columns


def _classes_of(part: Part, binomial: bool = False) -> Classes:
    return Classes.of(part.labels.binomial() if binomial else part.labels, part.weights)


def _one_for_two(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegression(Classifier):
    __doc__ = f"""Minimises ``mean(cross-entropy(sigmoid(X @ coef_.T + intercept_), y))`` plus the penalty.

    With three classes or more it uses the softmax. The default penalty is that of scikit-learn's ``C=1``.
    A float y from 0 to 1 that has fractions is the share of trials that succeeded, with their count as the weight.

    {CLASSIFIER_PARAMETERS}

    Examples
    --------
    >>> X, y = [[0], [0], [0], [0], [1], [1], [1], [1]], ["yes", "no", "no", "no", "yes", "yes", "yes", "no"]
    >>> LogisticRegression(l2=0).fit(X, y).predict_proba([[1]])
    array([[0.25, 0.75]])

    A strong L1 penalty leaves the coefficient at exactly 0, and cross-validation tries each strength in a list:

    >>> LogisticRegression(l1=1).fit(X, y).coef_
    array([[0.]])
    >>> LogisticRegression(l1=[0.01, 1], cv=4).fit(X, y).path_.val_loss.shape
    (2, 4)
    """


@dataclass(kw_only=True, eq=False, repr=False)
class SoftmaxRegression(Classifier):
    __doc__ = f"""Minimises ``mean(cross-entropy(softmax(X @ coef_.T + intercept_), y))`` plus the penalty.

    `coef_` has a row for each class, even for two. y is labels, one-hot rows, or rows of probabilities.

    {CLASSIFIER_PARAMETERS}

    Examples
    --------
    >>> model = SoftmaxRegression(l2=0).fit([[0], [1]], [[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]])
    >>> model.predict_proba([[1]])
    array([[0.1, 0.1, 0.8]])
    """

    _sigmoid_for_two = False
