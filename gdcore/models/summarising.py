"""From a fitted model and its rows to their `Summary`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gdcore.encoding.groups import read_clusters
from gdcore.encoding.parts import Part
from gdcore.models.parameters import factors_of
from gdcore.models.training import Context, encode_rows
from gdcore.objective import Objective, Penalty
from gdcore.reports.summary.inference import Inference, obstacle, without_data
from gdcore.reports.summary.information import default_absorbed
from gdcore.reports.summary.request import Request, absorbed_columns
from gdcore.reports.summary.sandwich import check_affordable
from gdcore.reports.summary.table import Summary
from gdcore.solvers.solver import DEFAULT_TOL
from gdcore.sources.source import Source
from gdcore.threads import serial_blas


def summarise(model: Any, request: Request, X: Any, y: Any, weights: Any, cluster: Any, absorb: Any) -> Summary:
    """Check all that can be checked without the rows, and then read them."""
    fitted, reason = request.fitted, obstacle(request, bool(model.early_stopping))
    if absorb is not None:
        request = replace(request, absorbed=absorbed_columns(absorb, fitted.terms))
    elif X is not None and not (reason or fitted.loss.is_coupled):
        request = replace(request, absorbed=default_absorbed(fitted.terms))
    if X is None:
        if not (y is None and weights is None and request.errors == "classical"):
            raise ValueError("y, sample_weight, cov and cluster need X. Pass the data that the model was fitted to.")
        return without_data(request, reason)
    request.terms(), request.outputs()  # which refuse a wrong reference
    partition = None if reason else request.partition()
    with serial_blas():
        parts = model._open(X, y, weights, fitted.target_names)
        if partition is None:
            return _inference(model, request, X, parts).estimates_alone(str(reason))
        clusters = [] if cluster is None else read_clusters(cluster, X, parts)
        for way in clusters:
            check_affordable(way, fitted.loss.outputs * (partition.size + 1))
        tol = DEFAULT_TOL if model.tol is None or isinstance(model.tol, str) else float(model.tol)
        return _inference(model, request, X, parts).with_errors(partition, tol, clusters)


def _inference(model: Any, request: Request, X: Any, parts: Source[Part]) -> Inference:
    """Encode the rows as the fit did, but with their weights as given, and set up the fit's objective."""
    fitted, context = request.fitted, Context(request.fitted)
    targets = model._find_targets(parts, context)
    if not targets.weight:
        raise ValueError("The rows' weights must not all be zero.")
    encoder = replace(model._encoder(X, fitted.terms, targets, context), order="F", scale=1.0)
    data, loss = encode_rows(parts, encoder, targets, context)
    scales = data.scales if model.standardize else None
    penalty = Penalty(fitted.l2, fitted.l1, factors_of(model.penalty_factor, fitted.terms), scales)
    if fitted.smoothing is not None:
        penalty = replace(penalty, smoothing=fitted.smoothing / fitted.weight_seen)
    return Inference(replace(request, parts=parts), Objective(data, loss, penalty, request.has_intercept), encoder)
