"""The parameters of the models: their documentation, their checks, and their equivalents in scikit-learn."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import compress
from numbers import Integral, Real
from operator import attrgetter, is_not
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gdcore.encoding.libraries import is_a
from gdcore.encoding.term import OFFSETS
from gdcore.encoding.terms import Terms
from gdcore.estimator import TableEstimator
from gdcore.schedules import ReduceOnPlateau

TOTAL_WEIGHT = "With n as the sum of the rows' weights, or their number if they have none,"


def _equivalents(formulas: str) -> dict[str, str]:
    advice = f"The penalty is l1 * sum(abs(coef_)) + l2 / 2 * sum(coef_ ** 2), beside the mean loss. {formulas}"
    return TableEstimator._equivalents | dict.fromkeys(("C", "penalty", "alpha", "l1_ratio"), advice)


OF_A_MEAN_LOSS = _equivalents("Use l2=alpha, or l1=alpha * l1_ratio and l2=alpha * (1 - l1_ratio). For none, use l2=0.")
OF_CLASSIFIERS = _equivalents(
    f'{TOTAL_WEIGHT} C is l2=1 / (C * n), or with penalty="l1", l1=1 / (C * n). LogisticRegression\'s alpha is '
    "l2=alpha / n, and SGDClassifier's is l2=alpha * rows / n. Under an elastic net, l1 takes the share l1_ratio of "
    "the strength and l2 the rest. For no penalty, use l2=0."
)
OF_LEAST_SQUARES = _equivalents(
    "scikit-learn halves the squared error, so Lasso's alpha is l1=2 * alpha, and ElasticNet's is "
    f"l1=2 * alpha * l1_ratio and l2=2 * alpha * (1 - l1_ratio). {TOTAL_WEIGHT} Ridge's is l2=2 * alpha / n, and "
    'SGDRegressor\'s is l2=2 * alpha * rows / n, of which l1 takes all with penalty="l1", and the share l1_ratio with '
    'penalty="elasticnet". '
    "Divide them by the number of outputs, if y has several."
)


PARAMETERS = """The penalty is ``l1 * sum(abs(coef_)) + l2 / 2 * sum(coef_ ** 2)``.

    Parameters
    ----------
    l2 : float, "auto", "cv" or a list
        The ridge penalty. "auto" is 1 / total weight for a classifier, and 0 for a regression, beside `l1`, or
        when a `learning_rate` is given.
    l1 : float, "cv" or a list
        The lasso penalty, which sets coefficients to exactly 0.
    cv : int, splitter or list of (train, test) indices
        The folds by which a penalty that is "cv" or a list is chosen. A count, up to 2,000, gives shuffled folds,
        stratified by class. `path_` keeps the held-out losses. `partial_fit` chooses on its first call only.
    cv_rule : "min" or "1se"
        Choose the lowest mean held-out loss, or the strongest penalty within one standard error of it.
    standardize : bool
        Fit as if a StandardScaler had scaled the columns of numbers. `coef_` stays in their own units.
    penalty_factor : dict or array, optional
        A factor for each column's penalty. 0 leaves it unpenalised.
    fit_intercept : bool
    offset : str or int, optional
        The name or position of a column of X to add to the linear predictor. It is no feature. For one output only.
    solver : "auto", "gd" or "qn"
        Gradient descent, or preconditioned quasi-Newton descent; under `l1`, their proximal forms. "auto" is
        "gd" when `learning_rate`, `batch_size` or `momentum` is set.
    learning_rate : float, schedule, callable or "auto"
        A rate gives textbook steps on the columns as they are. "auto" is stable whatever their scales.
    batch_size : int, optional
        Rows in a mini-batch; all of them by default.
    shuffle : bool
        Draw the mini-batches in a new order each epoch.
    momentum : float
        Heavy-ball momentum, as in Keras.
    max_iter, max_steps : int
        Limits on iterations (for "gd", passes over the rows) and on updates.
    tol : float, "auto" or None
        How far the objective may be above its minimum, relatively. For "qn", "auto" is working precision up to
        about a million cells; otherwise it is 1e-6. None runs to the limit, and does not warn for being unfinished.
    init : "zeros" or "normal"
    random_state : int, generator or None
        Seeds `init`, the shuffles, the folds and the validation split.
    early_stopping : bool
        Stop when `patience` iterations bring no lower validation loss, and keep the best coefficients.
    validation_fraction : float
        The share of the rows that early stopping holds out, if `fit` gets no `X_val`.
    patience : int
    missing : "error" or "mean"
        What to do with a missing number.
    categorical : list of names or positions, optional
        Columns to one-hot encode besides those of text.
    smooth : list of names or positions, or True, optional
        Columns of numbers that get a curve in place of a slope. True takes all that have 10 distinct values. Each
        curve's smoothness is chosen by restricted maximum likelihood, and `l1` and `l2` leave it alone.
    interactions : list of pairs of names or positions, optional
        Two categories give a coefficient for each pair of levels that occurs, a category and a number a slope for
        each level, and two numbers their product.
    warm_start : bool
        Go on from where the last fit ended, for `max_iter` more iterations. Only "gd" does so to the bit.
    n_threads : int, optional
        By default, every core that OMP_NUM_THREADS and threadpoolctl allow. The result does not depend on it.
    verbose : bool
        Show a progress bar."""


def _is_number(value: Any, below: float = math.inf) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < below


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _is_one_of(value: Any, *words: str) -> bool:
    return isinstance(value, str) and value in words


def _is_strength(value: Any) -> bool:
    if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1:
        return len(value) > 0 and all(map(_is_number, value))
    return _is_number(value) or _is_one_of(value, "cv")


def _is_folds(value: Any) -> bool:
    if _is_count(value):
        return value > 1
    return not isinstance(value, str) and (hasattr(value, "split") or isinstance(value, Iterable))


def _is_columns(value: Any) -> bool:
    if isinstance(value, str) or not isinstance(value, Collection) or getattr(value, "ndim", 1) != 1:
        return False
    return all(isinstance(column, str | Integral) and not isinstance(column, bool) for column in value)


def _is_pairs(value: Any) -> bool:
    return isinstance(value, Collection) and all(_is_columns(pair) and len(pair) == 2 for pair in value)


def is_searched(strength: Any) -> bool:
    return strength == "cv" if isinstance(strength, str) else hasattr(strength, "__len__")


_STRENGTH = '"cv", a finite number that is not negative, or a list of one or more such numbers'
_SWITCH = (lambda v: isinstance(v, bool | np.bool_ | int), "True or False")
_COUNT = (_is_count, "a positive integer")
_OPTIONAL_COUNT = (lambda v: v is None or _is_count(v), "a positive integer or None")
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "l2": (lambda v: _is_one_of(v, "auto") or _is_strength(v), f'"auto", {_STRENGTH}'),
    "l1": (_is_strength, _STRENGTH),
    "cv": (_is_folds, "a count of 2 or more, a scikit-learn splitter, or a list of (train, test) indices"),
    "cv_rule": (lambda v: _is_one_of(v, "min", "1se"), '"min" or "1se"'),
    "solver": (lambda v: _is_one_of(v, "auto", "gd", "qn"), '"auto", "gd" or "qn"'),
    "learning_rate": (
        lambda v: _is_one_of(v, "auto") or _is_number(v) or callable(v) or isinstance(v, ReduceOnPlateau),
        '"auto", a finite number that is not negative, a schedule or a callable',
    ),
    "momentum": (lambda v: _is_number(v, below=1), "at least 0 and less than 1"),
    "tol": (
        lambda v: v is None or _is_one_of(v, "auto") or (_is_number(v) and v > 0),
        '"auto", None or a number above 0',
    ),
    "init": (lambda v: _is_one_of(v, "zeros", "normal"), '"zeros" or "normal"'),
    "validation_fraction": (lambda v: _is_number(v, below=1) and v > 0, "between 0 and 1"),
    "missing": (lambda v: _is_one_of(v, "error", "mean"), '"error" or "mean"'),
    "smooth": (
        lambda v: v is None or isinstance(v, str | int | np.bool_) or (_is_columns(v) and not isinstance(v, Mapping)),
        "True, None or a list of the names or positions of columns",
    ),
    "interactions": (lambda v: v is None or _is_pairs(v), 'None or a list of pairs of columns, such as [("a", "b")]'),
    "max_iter": _COUNT,
    "patience": _COUNT,
    "batch_size": _OPTIONAL_COUNT,
    "max_steps": _OPTIONAL_COUNT,
    **dict.fromkeys(("fit_intercept", "standardize", "shuffle", "early_stopping", "warm_start", "verbose"), _SWITCH),
}
_values_of = attrgetter(*_RULES)


def check_parameters(model: Any) -> None:
    """Check each parameter that is not the class's default, so that a default fit pays nothing for it."""
    for name in compress(_RULES, map(is_not, _values_of(model), _values_of(type(model)))):
        is_valid, expected = _RULES[name]
        if not is_valid(value := getattr(model, name)):
            raise ValueError(f"{name} must be {expected}, not {value!r}.")
    for role, column in offset_columns(model).items():
        if isinstance(column, bool) or not isinstance(column, str | Integral):
            raise ValueError(
                f"{role} must be the name or position of a column of X, not a {type(column).__name__}. "
                "Put its values in X, so that they follow the rows."
            )
    if model.solver == "qn" and (chosen := descent_options(model)):
        raise ValueError(f'solver="qn" chooses its own steps, so it takes no {chosen[0]}. Use solver="gd".')
    if model.smooth is not None and np.size(model.smooth) and model.smooth is not False:
        for option in descent_options(model) or ['solver="gd"'] * (model.solver == "gd"):
            raise ValueError(f"smooth needs the default solver, to choose each curve's smoothness. Leave out {option}.")


def offset_columns(model: Any) -> dict[str, Any]:
    """The model's `offset` and `exposure`, if they are set."""
    return {role: column for role in OFFSETS if (column := getattr(model, role, None)) is not None}


def descends(model: Any) -> bool:
    """Whether the model trains by gradient descent, and not by the default solver."""
    return model.solver == "gd" or bool(descent_options(model))


def descent_options(model: Any) -> list[str]:
    """The names of the parameters that are set, among those that only gradient descent takes."""
    chosen = not isinstance(model.learning_rate, str), model.batch_size is not None, model.momentum != 0
    return list(compress(("learning_rate", "batch_size", "momentum"), chosen))


def draw_seed(model: Any) -> int:
    """The seed of all that is random in a fit."""
    state = model.random_state
    if state is None and model.init == "zeros" and model.batch_size is None and not model.early_stopping:
        return 0  # nothing is random, so NumPy's global generator is left alone
    if isinstance(state, np.random.Generator):
        return int(state.integers(2**31))
    if isinstance(state, Integral) and int(state) >= 0:
        return int(state)
    return int(check_random_state(state).randint(2**31))


def labelled(penalty_factor: Any) -> Any:
    """`penalty_factor` as a dict if it is a pandas Series whose labels do not merely count from 0."""
    if not is_a(penalty_factor, "pandas", "Series") or list(penalty_factor.index) == list(range(len(penalty_factor))):
        return penalty_factor
    if not (labels := penalty_factor.index).is_unique:
        raise ValueError(f"penalty_factor lists {labels[labels.duplicated()][0]!r} more than once.")
    return penalty_factor.to_dict()


def factors_of(penalty_factor: Any, terms: Terms) -> np.ndarray | None:
    """The factor of each coefficient's penalty, or None if they are all 1. Curves have a penalty of their own."""
    factors = _given_factors(penalty_factor, terms)
    if terms.curves:
        factors = np.ones(terms.width) if factors is None else factors
        for index in terms.curves:
            factors[terms.span(index)] = 0
    return factors


def _given_factors(penalty_factor: Any, terms: Terms) -> np.ndarray | None:
    if penalty_factor is None:
        return None
    penalty_factor = labelled(penalty_factor)
    try:
        given = penalty_factor.values() if isinstance(penalty_factor, Mapping) else penalty_factor
        factors = np.array(list(given), dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"penalty_factor must be a dict or a list of numbers, not {penalty_factor!r}.") from None
    if not ((factors >= 0) & (factors < np.inf)).all():
        raise ValueError(f"penalty_factor must be finite and not negative, but it is {penalty_factor!r}.")
    if isinstance(penalty_factor, Mapping):
        if len(factors) == terms.width and penalty_factor.keys() == set(names := terms.encoded_names()):
            return np.array([penalty_factor[name] for name in names], np.float64)
        by_term = np.ones(len(terms))
        named = {term.name: index for index, term in terms.interactions.items()}
        columns = iter(terms.positions([key for key in penalty_factor if key not in named], "penalty_factor"))
        by_term[[named[key] if key in named else next(columns) for key in penalty_factor]] = factors
        return by_term.repeat(terms.widths)
    if factors.shape == (terms.width,):
        return factors
    widths = terms.widths[terms.widths > 0]
    if factors.shape != widths.shape:
        kinds = "columns and interactions" if terms.interactions else "columns"
        raise ValueError(f"penalty_factor has shape {factors.shape}, but X has {len(widths):,} {kinds}.")
    return factors.repeat(widths)
