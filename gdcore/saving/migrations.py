"""The conversion of what earlier versions of the format stored to what the current one stores."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gdcore.encoding.term import OFFSETS, Term
from gdcore.encoding.terms import Terms
from gdcore.objective import Sigmoid, Softmax, Squared


def upgraded(name: str, fitted: dict[str, Any], version: int) -> dict[str, Any]:
    """The fields that the current version stores for the estimator whose class has this `name`."""
    if version <= 1:
        fitted = _from_version_1(name, fitted)
    if version <= 2:
        fitted = _from_version_2(fitted)
    return fitted


def _from_version_2(fitted: dict[str, Any]) -> dict[str, Any]:
    fitted = fitted | {"terms": _terms(**fitted["columns"])}
    if "state" in fitted:
        fitted["state"].memory.pop("backlog", None)  # lazy updates, all of which the state's parameters have had
        fitted |= {"moments": fitted["state"].memory.pop("moments", None), "unseen": None}
        fitted |= {"earlier": None, "smoothing": None}
    return fitted


def _terms(count: int, names: Any, levels: dict[int, Any], fills: Any, aside: Any = ()) -> Terms:
    """Older files numbered the features alone, and listed the other columns `aside`, by their positions in X."""
    offsets = {column["position"]: column for column in aside if column["role"] in OFFSETS}
    fit_only = {c["role"]: (c["position"], c["name"]) for c in aside if c["position"] not in offsets}
    dropped, special = {position for position, _ in fit_only.values()}, {}
    for position, column in sorted(offsets.items()):
        index = position - sum(other < position for other in dropped)
        special[index] = Term(index if names is None else column["name"], (index,), column["role"])
        names = names and (*names[:index], column["name"], *names[index:])
        fills = None if fills is None else np.insert(fills, index, 1.0)
        levels = {i + (i >= index): own for i, own in levels.items()}
    special |= {i: Term(i if names is None else names[i], (i,), levels=own) for i, own in levels.items()}
    return Terms(count + len(offsets), names, dict(sorted(special.items())), fills, fit_only)


def _from_version_1(name: str, fitted: dict[str, Any]) -> dict[str, Any]:
    if name == "PCA":
        variances = fitted["explained_variance"]
        rounding = fitted["columns"]["count"] * np.finfo(np.float64).eps * variances[0]
        return fitted | {"rank": int(np.count_nonzero(variances > rounding))}
    if name.endswith("Scaler"):
        return fitted | {"weight": fitted["moments"].weight, "single": False}
    outputs, state = np.size(fitted["intercept"]), fitted["state"]
    if "velocity" not in state.memory:  # the default solver's internals
        state = replace(state, memory={key: value for key, value in state.memory.items() if key == "moments"})
    loss = Squared(outputs) if name == "LinearRegression" else Sigmoid() if outputs == 1 else Softmax(outputs)
    return {"classes": None, "target_names": None, "l1": 0.0, "path": None} | fitted | {"loss": loss, "state": state}
