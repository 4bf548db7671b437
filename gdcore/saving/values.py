"""Python values as JSON. Whatever JSON lacks is an object with one key, which names its kind."""

from __future__ import annotations

import datetime
import decimal
import math
from collections.abc import KeysView, Mapping
from functools import partial
from importlib import import_module
from inspect import signature
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn import model_selection

from gdcore import schedules
from gdcore.encoding.term import Curve, Interaction, Term
from gdcore.encoding.terms import Terms
from gdcore.matrices import Moments
from gdcore.objective import Sigmoid, Softmax, Squared, Tweedie
from gdcore.reports import Diagnosis
from gdcore.selection.path import Path
from gdcore.solvers.driver import History
from gdcore.solvers.online import Earlier
from gdcore.solvers.solver import State

Arrays = dict[str, np.ndarray]

LARGE = 1 << 12  # numbers: in an array of more, each 0 is stored as one bit


def saved_names(same: str, **renamed: str) -> dict[str, str]:
    """The attribute behind each name in a file. Those in `same` are spelt alike; others are ``in_file="attribute"``."""
    return {name: name for name in same.split()} | renamed


# The only records that a file can hold: each kind's class and fields. The kinds and the fields' names in the file are
# part of the format, and stay as they are when a class or an attribute is renamed.
RECORDS: dict[str, tuple[Any, dict[str, str]]] = {
    "Terms": (Terms, saved_names("count names special fills fit_only")),
    "Term": (Term, saved_names("name columns role levels order")),
    "Curve": (Curve, saved_names("name columns knots basis variances")),
    "Interaction": (Interaction, saved_names("name columns pairs")),
    "Diagnosis": (Diagnosis, saved_names("status message suggested_learning_rate largest_stable_rate overfitting")),
    "Moments": (Moments, saved_names("weight mean squares lowest highest")),
    "Path": (Path, saved_names("l1 l2 val_loss coef")),
    "State": (State, saved_names("parameters centre iteration step seed memory kept kept_iteration")),
    "Earlier": (
        Earlier,
        saved_names("core hessians diagonal gradient centre sums weight unmeasured guess refreshed skew targets"),
    ),
    "Squared": (Squared, saved_names("outputs")),
    "Sigmoid": (Sigmoid, saved_names("outputs")),
    "Softmax": (Softmax, saved_names("outputs")),
    "Tweedie": (Tweedie, saved_names("outputs power")),
    "CosineDecay": (
        schedules.CosineDecay,
        saved_names("initial_learning_rate decay_steps alpha warmup_target warmup_steps"),
    ),
    "ExponentialDecay": (
        schedules.ExponentialDecay,
        saved_names("initial_learning_rate decay_steps decay_rate staircase"),
    ),
    "InverseTimeDecay": (
        schedules.InverseTimeDecay,
        saved_names("initial_learning_rate decay_steps decay_rate staircase"),
    ),
    "PiecewiseConstantDecay": (schedules.PiecewiseConstantDecay, saved_names("boundaries values")),
    "PolynomialDecay": (
        schedules.PolynomialDecay,
        saved_names("initial_learning_rate decay_steps end_learning_rate power cycle"),
    ),
    "ReduceOnPlateau": (schedules.ReduceOnPlateau, saved_names("initial_learning_rate factor patience")),
}
KINDS = {cls: kind for kind, (cls, _) in RECORDS.items()}
FORMER_KINDS = ("Columns", "Aside")  # of versions 1 and 2, which are read as dicts for `migrations` to convert
AS_TEXT: dict[str, tuple[type, Any]] = {
    "float": (float, float),  # NaN and inf
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
}
# Labels such as pandas.cut makes, each with the arguments that make it again.
PANDAS: dict[str, Any] = {
    "Interval": lambda value: {"left": value.left, "right": value.right, "closed": value.closed},
    "Period": lambda value: {"ordinal": value.ordinal, "freq": value.freqstr},
    "Timedelta": lambda value: {"value": str(value)},
    "Timestamp": lambda value: {"ts_input": value.isoformat(), "tz": getattr(value.tz, "key", None)},
}
SPLITTERS = (
    "KFold", "LeaveOneOut", "LeavePOut", "PredefinedSplit", "RepeatedKFold", "RepeatedStratifiedKFold", "ShuffleSplit",
    "StratifiedKFold", "StratifiedShuffleSplit", "TimeSeriesSplit",
)  # fmt: skip
BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def encode(value: Any, arrays: Arrays, place: str) -> Any:
    """A value as JSON, whose arrays go into `arrays`. `place` names the value in the error, if it cannot be saved."""

    def each(items: Any) -> list[Any]:
        return [encode(item, arrays, place) for item in items]

    if isinstance(value, np.datetime64 | np.timedelta64):  # whose item() may be a bare count of nanoseconds
        return {"scalar": encode(np.asarray(value), arrays, place)}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"objects": each(value)}
        if value.dtype == np.float64 and value.size > LARGE and (is_stored := value.view(np.int64) != 0).mean() < 0.9:
            return {"zeros": each([np.packbits(is_stored), value[is_stored], list(value.shape)])}
        arrays[name := f"array_{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, list | range | set | frozenset | KeysView) or nw.dependencies.is_pandas_index(value):
        return each(value)
    if nw.dependencies.is_into_series(value):
        return each(nw.from_native(value, series_only=True).to_list())
    if (kind := type(value).__name__) in PANDAS and type(value).__module__.partition(".")[0] == "pandas":
        return {kind: encode(PANDAS[kind](value), arrays, place)}
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, Mapping):
        return {"dict": [each(pair) for pair in value.items()]}
    if isinstance(value, sparse.csr_array):
        return {"csr": each([value.data, value.indices, value.indptr, value.shape])}
    if (kind := type(value).__name__) in SPLITTERS and type(value) is getattr(model_selection, kind):
        given = vars(value) | getattr(value, "cvargs", {})  # a repeated one keeps its folds' arguments there
        return {kind: encode({name: given[name] for name in signature(type(value)).parameters}, arrays, place)}
    if isinstance(value, History):
        return {"History": encode(value.table, arrays, place)}
    if kind := KINDS.get(type(value), ""):
        names = RECORDS[kind][1]
        return {kind: {name: encode(getattr(value, attribute), arrays, place) for name, attribute in names.items()}}
    if isinstance(value, np.random.RandomState):
        return {"RandomState": encode(value.get_state(legacy=False), arrays, place)}
    if isinstance(value, np.random.Generator):
        return {"Generator": encode(value.bit_generator.state, arrays, place)}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    for kind, (cls, _) in AS_TEXT.items():
        if isinstance(value, cls):
            return {kind: str(value)}
    advice = "Give it as plain text, numbers or a list of them, through set_params."
    if place == "classes_":
        advice = "Fit on labels that are text or numbers, such as y.astype(str)."
    elif callable(value):
        advice = "Use a number or one of gdcore's schedules, through set_params."
    raise ValueError(f"Cannot save {place}: a model file holds no code, and so no {value!r}. {advice}")


def decode(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind in RECORDS:
        cls, attributes = RECORDS[kind]
        return cls(**{attributes[name]: decode(field, arrays) for name, field in content.items()})
    if kind in FORMER_KINDS:
        return {name: decode(field, arrays) for name, field in content.items()}
    if kind in AS_TEXT:
        return AS_TEXT[kind][1](content)
    readers: dict[str, Any] = {
        "objects": lambda items: np.fromiter(items, object, len(items)),
        "scalar": lambda array: array[()],
        "tuple": tuple,
        "dict": dict,
        "bytes": bytes.fromhex,
        "csr": _csr,
        "zeros": _with_zeros,
        "History": History,
        "RandomState": lambda state: np.random.RandomState(_bit_generator(state)),
        "Generator": lambda state: np.random.Generator(_bit_generator(state)),
    } | {name: partial(_from_pandas, name) for name in PANDAS}
    if kind in SPLITTERS:
        return getattr(model_selection, kind)(**decode(content, arrays))
    if kind not in readers:
        raise ValueError(f"it holds a value of the unknown kind {kind!r}")
    return readers[kind](decode(content, arrays))


def _with_zeros(parts: list[Any]) -> np.ndarray:
    is_stored, values, shape = np.unpackbits(parts[0]).view(bool), *parts[1:]
    array = np.zeros(len(is_stored))
    array[is_stored] = values
    return array[: math.prod(shape)].reshape(shape)


def _csr(parts: list[Any]) -> Any:
    matrix = sparse.csr_array(tuple(parts[:3]), parts[3])
    matrix.check_format(full_check=True)
    return matrix


def _from_pandas(kind: str, arguments: dict[str, Any]) -> Any:
    try:
        return getattr(import_module("pandas"), kind)(**arguments)
    except ImportError as error:
        raise ValueError(f"it holds a pandas.{kind}. Install pandas") from error


def _bit_generator(state: dict[str, Any]) -> Any:
    name, position = state["bit_generator"], state["state"].get("pos", 0)
    if name not in BIT_GENERATORS or not 0 <= position <= 624 or not 0 <= state.get("buffer_pos", 0) <= 4:
        raise ValueError("its random generator is not one of NumPy's")
    generator = getattr(np.random, name)(0)
    generator.state = state
    return generator
