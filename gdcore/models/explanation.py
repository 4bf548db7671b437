"""Each term's contribution and importance, and what scikit-learn's selectors may read of them."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from gdcore.encoding.encoder import MODEL_REMEDIES, checked_moments
from gdcore.encoding.messages import listed
from gdcore.encoding.parts import Part, open_parts
from gdcore.encoding.term import OFFSETS
from gdcore.encoding.terms import Terms
from gdcore.fitted import Fitted
from gdcore.matrices import matrix_of
from gdcore.models.parameters import offset_columns
from gdcore.sources.block import Block
from gdcore.sources.source import MemorySource

SELECTORS = "sklearn.feature_selection."


def contributions(fitted: Fitted, X: Any, output: Any, owner: str) -> Any:
    """A frame of ``coefficient * (x - mean)`` for each term, summed over a category's levels."""
    import polars as pl

    terms, parameters = fitted.terms, _chosen(fitted, output)
    coef, means = parameters[:-1], np.zeros(terms.width) if fitted.moments is None else fitted.moments.mean

    def split(part: Part) -> np.ndarray:
        features, offsets = terms.read(part.X, owner, part.start)
        matrix = matrix_of(features)
        values = matrix.terms(coef, means)
        if not np.isfinite(values).all():
            checked_moments(MemorySource(Block(matrix, start=part.start)), terms, MODEL_REMEDIES)
        return values if offsets is None else np.column_stack([values, offsets])

    values = np.concatenate(open_parts(X, mixed=bool(terms.categories)).collect(split))
    names = [term.label for term in terms if term.width]
    if terms.offsets:
        names.append(_unused("offset", names))
    intercept = np.full(len(values), parameters[-1] + coef @ means)
    return pl.DataFrame({_unused("intercept", names): intercept} | dict(zip(names, values.T, strict=True)))


def importances(fitted: Fitted) -> np.ndarray:
    """The standard deviation of each term's contribution over the training rows."""
    if (moments := fitted.moments) is None:
        raise AttributeError(
            "feature_importances_ needs the columns' moments, which textbook steps do not measure and a version 1 "
            'file may lack. Fit again, with learning_rate="auto".'
        )
    terms, coef = fitted.terms, _scores(fitted)[:, :-1]
    variances, is_feature = np.zeros(len(terms)), terms.widths > 0
    variances[is_feature] = ((coef**2).mean(axis=0) * moments.variance)[terms.firsts[is_feature]]
    for index, curve in terms.curves.items():
        variances[index] = (coef[:, terms.span(index)] ** 2 @ curve.variances).mean()
    for index in terms.interactions.keys() - terms.one_hot.keys():  # a row has a value in one of the columns at most
        own, means = coef[:, terms.span(index)], moments.mean[terms.span(index)]
        between = own**2 @ means**2 - (own @ means) ** 2
        variances[index] = max((own**2 @ moments.variance[terms.span(index)] + between).mean(), 0)
    for index in terms.one_hot:
        own, shares = coef[:, terms.span(index)], moments.mean[terms.span(index)]
        mean, unknown = own @ shares, 1 - shares.sum()  # the share of levels that only a later partial_fit has met
        variances[index] = ((own - mean[:, None]) ** 2 @ shares + (unknown > 1e-12) * unknown * mean**2).mean()
    deviations = np.sqrt(variances)
    return np.where(is_feature, deviations, 1.000001 * deviations.max() or 1.0)


def _unused(name: str, names: list[str]) -> str:
    return _unused(f"{name}_", names) if name in names else name


def _scores(fitted: Fitted) -> np.ndarray:
    """The parameters of each linear predictor. Two classes have one, as in `decision_function`."""
    parameters = fitted.effects()
    return np.diff(parameters, axis=0) if fitted.classes is not None and len(parameters) == 2 else parameters


def _chosen(fitted: Fitted, output: Any) -> np.ndarray:
    scores = _scores(fitted)
    if output is None and len(scores) == 1:
        return scores[0]
    if fitted.classes is not None:
        outputs = list(fitted.classes)
        scores = np.vstack([-scores, scores]) if len(outputs) == 2 else scores
    elif fitted.target_names is None or isinstance(output, Integral):
        outputs = list(range(len(scores)))
    else:
        outputs = list(fitted.target_names)
    if output not in outputs:
        raise ValueError(f"output must say which linear predictor to split: one of {listed(outputs)}, not {output!r}.")
    return scores[outputs.index(output)]


def check_reader(model: Any, attribute: str) -> None:
    """Stop a scikit-learn selector that would go wrong by `attribute`, whose property calls this function.

    The selectors take `coef_` to have an entry for each column of X, without a check, and have no way for a model to
    say otherwise. So a model has to see who is asking.
    """
    reader = sys._getframe(2)
    if not reader.f_globals.get("__name__", "").startswith(SELECTORS):
        return
    terms = model._terms
    if reader.f_back is not None and reader.f_back.f_globals.get("__name__") == f"{SELECTORS}_rfe":
        _check_elimination(model, terms)
    if terms.interactions:
        raise ValueError("A selector cannot weigh the columns of a model with interactions. Select without them.")
    if attribute == "coef_" and (terms.is_coded or terms.offsets):
        raise AttributeError(  # by default, the selector then reads feature_importances_
            'coef_ does not have one entry for each column of X. Use importance_getter="feature_importances_".'
        )


def _check_elimination(model: Any, terms: Terms) -> None:
    """Refuse options that give a column by position, since RFE moves the columns. An offset at an end stays there."""
    if terms.fit_only:
        raise ValueError("RFE would take the column of weights for a feature. Drop it from X, and pass its values.")
    chosen = {role: [column] for role, column in offset_columns(model).items() if column not in (0, -1)}
    if model.categorical is not None:
        chosen["categorical"] = np.array(model.categorical, object, ndmin=1).tolist()
    if model.smooth is not None and not isinstance(model.smooth, bool):
        chosen["smooth"] = np.array(model.smooth, object, ndmin=1).tolist()
    if isinstance(model.penalty_factor, Mapping):
        chosen["penalty_factor"] = list(model.penalty_factor)
    for option, columns in chosen.items():
        if any(isinstance(column, Integral) for column in columns):
            remedy = f"Put it first in X, with {option}=0" if option in OFFSETS else "Use SelectFromModel"
            raise ValueError(f"{option} gives a column by its position, which changes as RFE drops others. {remedy}.")
