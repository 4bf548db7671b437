"""What each estimator stores, and the checks that a loaded one is whole."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from gdcore import _native
from gdcore.encoding.term import FEATURE, OFFSETS, Curve, Interaction
from gdcore.encoding.terms import Terms
from gdcore.fitted import Fitted
from gdcore.models import (
    GammaRegression,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
    SoftmaxRegression,
    TweedieRegression,
)
from gdcore.models.parameters import labelled
from gdcore.reports import Diagnosis
from gdcore.saving.migrations import upgraded
from gdcore.saving.values import Arrays, decode, encode, saved_names
from gdcore.solvers.solver import State
from gdcore.transformers.pca import PCA
from gdcore.transformers.scalers import MinMaxScaler, StandardScaler

MOST_KNOTS = 65  # that the kernel searches
MODELS = (
    GammaRegression,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
    SoftmaxRegression,
    TweedieRegression,
)
# The attribute behind each name in a file: for a model, of its fitted record, and for a transformer, of itself.
_MODEL = saved_names(
    "terms coef intercept loss classes target_names precise l2 l1 path diagnosis history state weight_seen unseen "
    "earlier smoothing",
    moments="measured",
)
_SCALER = {"terms": "_learnt_terms", "moments": "_moments", "weight": "_weight", "single": "_single"}
_PCA = {"terms": "_learnt_terms", "rank": "_rank"} | {
    name: f"{name}_"
    for name in (
        "mean", "components", "n_components", "n_samples", "explained_variance", "explained_variance_ratio",
        "singular_values", "noise_variance",
    )
}  # fmt: skip
FIELDS: dict[type, dict[str, str]] = {StandardScaler: _SCALER, MinMaxScaler: _SCALER, PCA: _PCA}
FIELDS |= dict.fromkeys(MODELS, _MODEL)
CLASSES = {cls.__name__: cls for cls in FIELDS}  # by their public names


def _requests(obj: Any) -> dict[str, dict[str, bool | str]]:
    """What ``set_fit_request`` and its kin were told, by method."""
    if "_metadata_request" not in vars(obj):
        return {}
    methods = [found[1] for name in dir(type(obj)) if (found := re.fullmatch(r"set_(\w+)_request", name))]
    requests = {method: getattr(obj._metadata_request, method).requests for method in methods}
    return {method: {k: v for k, v in told.items() if v is not None} for method, told in requests.items()}


def foreign(obj: Any, verb: str) -> ValueError:
    """The error for an object or a step that is not gdcore's. `verb` is "save" or "export"."""
    return ValueError(
        f"Cannot {verb} {type(obj).__module__}.{type(obj).__name__}: it is no gdcore estimator, or Pipeline of them. "
        f"If it is a step of a Pipeline, {verb} the last step alone, pipeline[-1], and apply the others yourself. "
        'A model needs no step to one-hot encode, to fill (missing="mean") or to scale (standardize=True). '
        f"Of a search, {verb} its best_estimator_."
    )


def describe(obj: Any, arrays: Arrays) -> Any:
    cls = type(obj)
    if cls is not Pipeline and cls not in CLASSES.values():
        raise foreign(obj, "save")
    parameters = obj.get_params(deep=False)
    if cls in MODELS:
        parameters["penalty_factor"] = labelled(obj.penalty_factor)
    description: dict[str, Any] = {"class": cls.__name__, "requests": _requests(obj)}
    if cls is Pipeline:
        description["steps"] = [
            [name, None if step in (None, "passthrough") else describe(step, arrays)]
            for name, step in parameters.pop("steps")
        ]
    else:
        description.update(output=getattr(obj, "_sklearn_output_config", {}).get("transform"), fitted=None)
        if obj.__sklearn_is_fitted__():
            _check(obj)
            holder = obj._fitted if cls in MODELS else obj
            fitted = {name: getattr(holder, attribute) for name, attribute in FIELDS[cls].items()}
            if cls in MODELS:
                fitted["state"] = _without_copy(holder.state, holder.coef)
            description["fitted"] = {key: encode(value, arrays, f"{key}_") for key, value in fitted.items()}
    return description | {"parameters": {name: encode(value, arrays, name) for name, value in parameters.items()}}


def _without_copy(state: State, coef: np.ndarray) -> State:
    """The state with its intercepts alone, if its coefficients are the model's."""
    is_copy = np.array_equal(state.parameters[:, :-1], np.atleast_2d(coef))
    return replace(state, parameters=state.parameters[:, -1:]) if is_copy else state


def _with_copy(state: State, coef: np.ndarray) -> State:
    if state.parameters.shape[1:] != (1,) or len(state.parameters) != len(coef := np.atleast_2d(coef)):
        return state
    return replace(state, parameters=np.hstack([coef, state.parameters]))


def rebuild(description: Any, arrays: Arrays, version: int) -> Any:
    if description["class"] == "Pipeline":
        steps = [
            (name, rebuild(step, arrays, version) if step else "passthrough") for name, step in description["steps"]
        ]
        obj = Pipeline(steps, **_decoded(description.get("parameters", {}), arrays))
    else:
        obj = _rebuild_estimator(description, arrays, version)
    with config_context(enable_metadata_routing=True):
        for method, requests in description.get("requests", {}).items():
            getattr(obj, f"set_{method}_request")(**requests)
    return obj


def _decoded(values: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    return {name: decode(value, arrays) for name, value in values.items()}


def _rebuild_estimator(description: Any, arrays: Arrays, version: int) -> Any:
    cls = CLASSES.get(description["class"])
    if cls is None:
        raise ValueError(f"it holds the unknown class {description['class']!r}")
    obj = cls(**_decoded(description["parameters"], arrays))
    if description["output"] is not None:
        obj.set_output(transform=description["output"])
    if description["fitted"] is not None:
        fitted = upgraded(cls.__name__, _decoded(description["fitted"], arrays), version)
        attributes = {attribute: fitted[name] for name, attribute in FIELDS[cls].items()}
        if cls in MODELS:
            attributes["state"] = _with_copy(fitted["state"], fitted["coef"])
            obj._record = Fitted(**attributes)
        else:
            vars(obj).update(attributes)
        _check(obj)
    return obj


def _need(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(f"the model is inconsistent: {fault}")


def _need_floats(name: str, array: Any, shape: tuple[int, ...]) -> None:
    array = np.asarray(array)
    _need(array.shape == shape, f"{name} has shape {array.shape}, where {shape} is needed")
    _need(array.dtype.kind == "f" and np.isfinite(array).all(), f"{name} must hold finite floats")


def _check_terms(terms: Terms) -> None:
    names = terms.names
    _need(names is None or len(set(names)) == len(names) == terms.count, "the column names do not fit")
    _need(list(terms.special) == sorted(terms.special), "the terms are out of order")
    _need(list(terms.interactions) == list(range(terms.count, len(terms))), "the interactions are out of order")
    for index, term in terms.special.items():
        if isinstance(term, Interaction):
            _check_interaction(term, terms.count)
            continue
        _need(
            index in range(terms.count)
            and term.columns == (index,)
            and term.name == (names[index] if names else index),
            "the terms do not fit the columns",
        )
        if isinstance(term, Curve):
            _check_curve(term)
        _need(
            term.role == FEATURE if term.levels or index in terms.curves else term.role in OFFSETS,
            "a term's role does not fit",
        )
        _need(len(set(term.levels)) == len(term.levels), "the levels do not fit")
        _need(not term.order or sorted(term.order) == list(range(len(term.levels))), "the levels' order does not fit")
    _need(
        all(names and name not in names for _, name in terms.fit_only.values()),
        "the columns that are no features do not fit",
    )
    if terms.fills is not None:
        _need_floats("fills", terms.fills, (terms.count,))


def _check_curve(curve: Curve) -> None:
    count = len(curve.knots)
    for name, shape in (("knots", (count,)), ("basis", (count, count - 2)), ("variances", (count - 1,))):
        _need_floats(f"a curve's {name}", getattr(curve, name), shape)
    _need(2 < count <= MOST_KNOTS and (np.diff(curve.knots) > 0).all(), "a curve's knots do not fit")


def _check_interaction(term: Interaction, count: int) -> None:
    are_features = all(side.role == FEATURE and side.columns[0] in range(count) for side in term.sides)
    _need(len(set(term.columns)) == len(term.columns) == 2 and are_features, "an interaction does not fit the columns")
    _need(term.is_one_hot == all(side.levels for side in term.sides), "an interaction does not fit its columns' kinds")
    if (pairs := term.pairs) is not None:
        _need(pairs.dtype == np.int64 and pairs.shape == np.unique(pairs[pairs >= 0]).shape, "the pairs are malformed")
        for side, levels in zip(term.sides, term.side_levels(), strict=True):
            _need(levels.max() < len(side.levels), "an interaction's pairs do not fit the levels")


def _check(obj: Any) -> None:
    terms = obj._terms
    _check_terms(terms)
    if isinstance(obj, PCA):
        _need(obj._rank in range(obj.n_components_ + 1), "its rank does not fit n_components_")
        _need_floats("mean_", obj.mean_, (terms.count,))
        _need_floats("components_", obj.components_, (obj.n_components_, terms.count))
        for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
            _need_floats(name, getattr(obj, name), (obj.n_components_,))
    elif isinstance(obj, StandardScaler | MinMaxScaler):
        obj._check_options()
        weight = np.asarray(obj._moments.weight)
        _need(weight.shape in ((), (terms.count,)), "its weights do not fit the columns")
        counted = (weight >= 0).all() if weight.ndim else weight > 0  # a column may have had no values
        _need(counted and (obj._moments.squares >= 0).all(), "its moments are negative")
        for name in ("mean", "squares", "lowest", "highest"):
            _need_floats(name, getattr(obj._moments, name), (terms.count,))
    else:
        _check_model(obj, terms.width)


def _check_model(model: Any, width: int) -> None:
    model._check_options()
    outputs = np.size(model.intercept_)
    _need(model._fitted.loss.outputs == outputs, "intercept_ does not fit the loss")
    _need(outputs == 1 or not model._terms.offsets, "an offset does not fit several outputs")
    model._fitted.loss.kernel(_native.f64)  # which checks the loss's own fields
    flat = not is_classifier(model) and np.ndim(model.intercept_) == 0
    _need_floats("coef_", model.coef_, (width,) if flat else (outputs, width))
    _need_floats("intercept_", model.intercept_, () if flat else (outputs,))
    if is_classifier(model):
        _need(model.classes_.shape == (max(outputs, 2),), f"{len(model.classes_)} classes do not fit coef_")
    if (unseen := model._fitted.unseen) is not None:
        _need_floats("unseen", unseen, (outputs, len(model._terms.one_hot)))
    if model._terms.curves or model._fitted.smoothing is not None:
        _need_floats("smoothing", model._fitted.smoothing, (width,))
    state, table = model._fitted.state, model.history_.table
    if state.parameters.size:
        _need_floats("the state's centre", state.centre, (width,))
        _need_floats("the state's parameters", state.parameters, (min(len(state.parameters), outputs), width + 1))
    if (earlier := model._fitted.earlier) is not None:
        blocks, size = outputs if len(earlier.hessians) > 1 else 1, len(earlier.core) + 1
        _need(np.array_equal(earlier.core, np.unique(earlier.core.clip(0, width - 1))), "its core does not fit coef_")
        shapes = {"hessians": (blocks, size, size), "diagonal": (blocks, width), "gradient": (outputs, width + 1)}
        for name, shape in (
            shapes | {"sums": (2, width)} | ({} if earlier.centre is None else {"centre": (width,)})
        ).items():
            _need_floats(name, getattr(earlier, name), shape)
    for name, array in {"kept": state.kept, **{key: state.memory.get(key) for key in ("velocity", "anchor")}}.items():
        if array is not None:
            _need_floats(name, array, state.parameters.shape)
    _need(
        all(isinstance(count, int) and count >= 0 for count in (state.iteration, state.step, state.seed)),
        "its step count is invalid",
    )
    _need(len(table) == 5 and isinstance(model.diagnosis_, Diagnosis), "history_ or diagnosis_ is malformed")
