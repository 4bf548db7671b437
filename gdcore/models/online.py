"""`partial_fit` with no learning rate: from the last fitted record and a batch of rows to the next record."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gdcore.encoding.curves import is_automatic
from gdcore.encoding.encoder import Encoder
from gdcore.encoding.interactions import to_main_effects
from gdcore.encoding.messages import warn
from gdcore.encoding.terms import Terms
from gdcore.fitted import Fitted
from gdcore.matrices import Dense, Moments
from gdcore.models.parameters import factors_of, is_searched
from gdcore.models.training import SINGLE_TERMS, Context, Targets, Training, tune, unseen_coefficients, with_smoothness
from gdcore.objective import Dataset, Loss, Objective, Penalty
from gdcore.reports import Diagnosis
from gdcore.solvers.driver import History
from gdcore.solvers.online import Earlier, Update
from gdcore.solvers.online.update import FAR
from gdcore.solvers.solver import State
from gdcore.sources.source import MemorySource

COPIED_SIZE = 1 << 16  # coefficients: a larger model's arrays are changed in place, since a copy would cost more
SURPRISE, SURPRISING_ROWS = 2.0, 50  # a log loss so far above chance, on so many rows, is no bad luck
FEWEST_ROWS_FOR_CURVES = 200  # about five for each knot
USUAL_STEPS = 8  # of a call on sparse rows, each of which goes over every coefficient
REFRESH_GROWTH = 1.1  # of the rows' weight, after which a fixed penalty has outgrown the coefficients that stood still


def solved(
    model: Any, X: Any, context: Context, targets: Targets, encoder: Encoder, data: Dataset, loss: Loss
) -> Fitted:
    """The record after this batch. Until its last steps, nothing of the earlier record changes."""
    previous, terms = context.previous, encoder.terms
    weight, factors = context.earlier_weight + targets.weight, factors_of(model.penalty_factor, terms)
    if previous is None:
        if (terms.curves or is_automatic(model.smooth)) and targets.rows < FEWEST_ROWS_FOR_CURVES:
            warn(
                f"The first call of partial_fit sets the curves' knots and smoothness for good, and {targets.rows} "
                f"rows are too few for that. Start a new model with at least {FEWEST_ROWS_FOR_CURVES}."
            )
        penalty = model._penalty(data, terms, weight)
        objective = Objective(data, loss, penalty, bool(model.fit_intercept))
        training = with_smoothness(model, Training(context, targets, encoder, objective))[0]
        if is_searched(model.l1) or is_searched(model.l2):
            training = tune(model, training, X)[0]
        penalty, path = training.objective.penalty, training.path
        l1, l2, smoothing = penalty.l1, penalty.l2, penalty.times(weight).smoothing
        coef, intercepts, earlier = _begun(training)
    else:
        l1, l2 = _later_strengths(model, previous, weight)
        path, smoothing = previous.path, _widened_smoothing(previous, terms)
        coef, intercepts, earlier = _carried_on(model, previous, terms, data, factors, smoothing)
    summed = Penalty(l2 * weight, l1 * weight, factors, None, terms.width, smoothing)  # on the sum of the losses
    groups = data.extent.example.groups
    narrow, used = _narrowed(data, earlier)
    update = Update(earlier, narrow, used, loss, bool(model.fit_intercept))
    own = summed if isinstance(used, slice) else summed.subset(used)
    if model.standardize:
        own = replace(own, scales=update.moments().scales(narrow.extent.example.groups))
    mean_loss, gradient_norm = update.solve(coef, intercepts, own, int(model.max_iter))
    _check_surprise(targets, previous, mean_loss)
    intercepts = update.commit(coef)

    is_fixed = any(not isinstance(s, str) and not is_searched(s) and s for s in (model.l1, model.l2))
    is_whole = len(earlier.core) == terms.width
    if (is_fixed or model.standardize) and not is_whole and weight > REFRESH_GROWTH * earlier.refreshed:
        scales = earlier.moments().scales(groups) if model.standardize else None
        earlier.refresh(coef, replace(summed, scales=scales), may_fall=not is_fixed)
    if terms.interactions and is_whole:
        to_main_effects(terms, coef, earlier.sums[0], summed.unpenalised)

    calls = 1 if previous is None else previous.state.iteration + 1
    terms_size = np.abs(coef[:, used]).dot(np.abs(narrow.moments.mean)).max() if data.extent.single else np.inf
    return Fitted(
        terms,
        coef[0] if targets.flat else coef,
        intercepts[0] if targets.flat else intercepts,
        loss=loss,
        classes=targets.labels,
        target_names=context.target_names,
        precise=bool(terms_size > SINGLE_TERMS or (previous is not None and previous.precise)),
        l2=l2,
        l1=l1,
        path=path,
        diagnosis=Diagnosis("stopped", f"partial_fit has learnt from rows that weigh {weight:,.10g} in all."),
        history=(History() if previous is None else previous.history).extended(
            np.array([[mean_loss], [1.0], [gradient_norm], [np.nan]])
        ),
        state=State.without_parameters(calls, calls, context.seed),
        weight_seen=weight,
        measured=None,
        unseen=unseen_coefficients(Penalty(l2, l1, factors), groups, earlier.sums[0], coef),
        earlier=earlier,
        smoothing=smoothing,
    )


def _begun(training: Training) -> tuple[np.ndarray, np.ndarray, Earlier]:
    """The coefficients, intercepts and quadratic before any rows."""
    objective, totals = training.objective, training.targets.totals
    data, loss = objective.data, objective.loss
    intercepts = np.zeros(loss.outputs)
    if objective.fit_intercept and (totals is None or totals.all()):  # or else the best one is infinite
        intercepts = objective.null_model[0][:, -1]
    earlier = Earlier.of(data, loss, objective.fit_intercept, data.moments)
    return np.zeros((loss.outputs, data.columns)), intercepts, earlier


def _later_strengths(model: Any, previous: Fitted, weight: float) -> tuple[float, float]:
    """l1 and l2 for rows of this total weight. One that was searched for keeps its strength on the summed loss.

    A search that found nothing better than the empty model, as on a few rows, says nothing of many more. That strength
    then fades towards the default of 1: twice the rows take its square root.
    """

    def carried(strength: float) -> float:
        summed = strength * previous.weight_seen
        if previous.path is not None and not previous.path.shows_signal:
            summed = min(summed, summed ** (previous.weight_seen / weight))
        return summed / weight

    l1, l2 = model._strengths(weight)
    return carried(previous.l1) if is_searched(model.l1) else l1, carried(previous.l2) if is_searched(model.l2) else l2


def _check_surprise(targets: Targets, previous: Fitted | None, mean_loss: float) -> None:
    if targets.labels is None or previous is None or min(targets.rows, previous.weight_seen) < SURPRISING_ROWS:
        return
    if mean_loss > SURPRISE + np.log(len(targets.labels)):
        warn(
            "The model predicted these rows far worse than chance, and will forget much of the earlier ones. If the "
            "rows are sorted by class, shuffle them, or give them all to fit as a stream.",
            ConvergenceWarning,
        )


def _widened_smoothing(previous: Fitted, terms: Terms) -> np.ndarray | None:
    """The curves keep the strengths that they began with, in their places among any new levels."""
    if previous.smoothing is None:
        return None
    smoothing = np.zeros(terms.width)
    for index in terms.curves:
        smoothing[terms.span(index)] = previous.smoothing[previous.terms.span(index)]
    return smoothing


def _carried_on(
    model: Any, previous: Fitted, terms: Terms, data: Dataset, factors: np.ndarray | None, smoothing: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, Earlier]:
    """The coefficients, intercepts and quadratic that this call may change, with a place for each new level."""
    coef, intercepts = np.array(previous.coef, np.float64, ndmin=2, copy=None), np.array(previous.intercept, ndmin=1)
    earlier, moments = previous.earlier, previous.measured
    if terms.width > previous.terms.width:
        counts = [term.width - previous.terms[index].width for index, term in terms.special.items()]
        places = np.repeat([previous.terms.span(index).stop for index in terms.special], counts)
        starts = np.zeros((len(coef), len(counts)))
        if previous.unseen is not None:
            starts[:, [index in terms.one_hot for index in terms.special]] = previous.unseen
        coef = np.insert(coef, places, starts.repeat(counts, axis=1), axis=1)
        earlier = earlier and earlier.with_columns(places)
        if moments is not None:
            columns = (
                np.insert(values, places, 0)
                for values in (moments.mean, moments.squares, moments.lowest, moments.highest)
            )
            moments = Moments(moments.weight, *columns)
    elif earlier is None or coef.size <= COPIED_SIZE or not (coef.flags.writeable and earlier.sums.flags.writeable):
        coef = coef.copy()
        earlier = earlier and replace(
            earlier, diagonal=earlier.diagonal.copy(), gradient=earlier.gradient.copy(), sums=earlier.sums.copy()
        )
    if earlier is not None:
        return coef, intercepts, replace(earlier)

    # The earlier rows were fitted otherwise. At their minimum, their gradient balanced the penalty's.
    if moments is None:  # textbook steps measure none, so this batch's stand in, and a column that it lacks is small
        least = data.moments.squares.min(where=data.moments.squares > 0, initial=data.moments.squares.max())
        moments = replace(data.moments, squares=np.maximum(data.moments.squares, least))
    weight, groups = previous.weight_seen, data.extent.example.groups
    if previous.diagnosis.status == "separable" and previous.unseen is not None:
        # No quadratic holds about a level that has run towards infinity. Bring it back to half an event in its rows.
        for group, usual in zip(groups, previous.unseen.T[:, :, None], strict=True):
            rises, limits = coef[:, group] - usual, np.log(2 * weight * moments.mean[group] + np.e)
            coef[:, group] = np.where(np.abs(rises) > FAR, usual + rises.clip(-limits, limits), coef[:, group])
    parameters = np.column_stack([coef, intercepts])
    scales = moments.scales(groups) if model.standardize else None
    penalty = Penalty(previous.l2 * weight, previous.l1 * weight, factors, scales, terms.width, smoothing)
    gradient = -penalty.gradient(parameters) - penalty.thresholds * np.sign(parameters)
    earlier = Earlier.of(data, previous.loss, bool(model.fit_intercept), moments)
    return coef, intercepts, earlier.after_fit(moments, weight, gradient, data, previous.loss, parameters)


def _narrowed(data: Dataset, earlier: Earlier) -> tuple[Dataset, np.ndarray | slice]:
    """The batch without the columns in which it has no value, if it is in memory and they are many."""
    if (block := data.blocks.in_memory()) is None:
        return data, slice(None)
    if block.X.has_quick_columns and earlier.centre is not None:  # the earlier rows were dense
        return data.with_blocks(MemorySource(replace(block, X=Dense(block.X.to_array(), data.threads)))), slice(None)
    X, used = block.X.narrowed(earlier.core, USUAL_STEPS * data.outputs)
    return data if X is block.X else data.with_blocks(MemorySource(replace(block, X=X))), used
