"""The steps of a fit around its solver: the objective, validation, the start, the search and unseen levels."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from gdcore.encoding.encoder import MODEL_REMEDIES, Encoder, checked_moments
from gdcore.encoding.interactions import check_origins, to_main_effects
from gdcore.encoding.messages import warn
from gdcore.encoding.parts import Part
from gdcore.fitted import Fitted
from gdcore.matrices import DOUBLE
from gdcore.models.parameters import is_searched
from gdcore.objective import Dataset, Loss, Objective, Penalty, move_origin
from gdcore.progress import progress_bar
from gdcore.reports import Diagnosis, DivergenceError
from gdcore.reports.separation import separating_columns
from gdcore.selection.folds import NO_FOLDS, folds_of
from gdcore.selection.noise import Weights
from gdcore.selection.path import Path
from gdcore.selection.search import Search, Settings, Strengths
from gdcore.selection.smoothness import smoothed
from gdcore.solvers.driver import Run
from gdcore.solvers.solver import DEFAULT_TOL, Precision, Solver, State
from gdcore.sources.block import Block
from gdcore.sources.source import Source

MOST_PARAMETERS = 1 << 27  # a gigabyte each for the coefficients, the gradient and a few more
SINGLE_TERMS = 100.0  # of a score: in float32, larger ones would cost its fifth decimal
ABSENT_INTERCEPT = -100.0  # of a class that has no weight: its probability is as good as 0


class Context(NamedTuple):
    """What a call of `fit` or `partial_fit` knows before it reads a row."""

    previous: Fitted | None  # the fit that it goes on from
    descends: bool = False  # whether the solver is gradient descent
    seed: int = 0
    target_names: tuple[str, ...] | None = None  # of the columns of a frame y
    is_partial: bool = False  # whether it is partial_fit, whose rows are only some of all the rows
    classes: Any = None  # as partial_fit was given them

    @property
    def solves_partially(self) -> bool:
        """Whether it is `partial_fit` with no learning rate."""
        return self.is_partial and not self.descends

    @property
    def earlier_weight(self) -> float:
        """The weight of the earlier rows that `partial_fit` adds to."""
        return self.previous.weight_seen if self.is_partial and self.previous is not None else 0.0


class Targets(NamedTuple):
    """What a model has learnt of y: its loss, its size and, for a classifier, its classes."""

    loss: Loss
    weight: float  # of all the rows
    rows: int
    flat: bool = False  # a regression's y had one dimension
    labels: np.ndarray | None = None
    totals: np.ndarray | None = None  # each class's weight
    class_weights: np.ndarray | None = None
    soft: bool = False


def encode_rows(parts: Source[Part], encoder: Encoder, targets: Targets, context: Context) -> tuple[Dataset, Loss]:
    """The encoded rows, and their loss, which has an output for each class that is trained."""
    loss, totals, width = targets.loss, targets.totals, encoder.terms.width
    if loss.outputs * (width + 1) > MOST_PARAMETERS:
        raise ValueError(
            f"{loss.outputs:,} outputs of {width:,} columns have more than the limit of {MOST_PARAMETERS:,} "
            "coefficients."
        )
    if encoder.trained is not None and totals is not None:
        loss, totals = replace(loss, outputs=int(encoder.trained.sum())), totals[encoder.trained]
    blocks = parts.map(lambda part: loss.prepared(encoder(part), "y")).stored()
    explain = partial(checked_moments, blocks, encoder.terms, MODEL_REMEDIES)
    data = Dataset(blocks, loss.outputs, totals, targets.soft, explain)
    loss.check(data, not context.is_partial)
    if encoder.terms.interactions and not context.is_partial:
        check_origins(encoder.terms, data.moments)
    return data, loss


class Training(NamedTuple):
    """The problem that a fit hands to its solver, and what is needed to read the solver's answer."""

    context: Context
    targets: Targets
    encoder: Encoder
    objective: Objective
    path: Path | None = None  # if the penalty was cross-validated

    @property
    def weight_seen(self) -> float:
        """The weight of the rows, with those of earlier calls to `partial_fit`."""
        return self.context.earlier_weight + self.targets.weight

    def penalised(self, l1: float, l2: float, path: Path | None = None) -> Training:
        """The same problem under other strengths, which `path` may have chosen."""
        old = self.objective
        objective = Objective(old.data, old.loss, replace(old.penalty, l1=l1, l2=l2), old.fit_intercept)
        return self._replace(objective=objective, path=path)

    def for_every_class(self, parameters: np.ndarray) -> np.ndarray:
        """The parameters with rows for the classes that have no weight, which the default solver leaves out."""
        if self.encoder.trained is None:
            return parameters
        every = np.zeros((self.targets.loss.outputs, parameters.shape[1]))
        every[:, -1] = ABSENT_INTERCEPT
        every[self.encoder.trained] = parameters
        return every

    def coef_and_intercept(self, parameters: np.ndarray) -> tuple[np.ndarray, Any]:
        """`coef_` and `intercept_`, in scikit-learn's shapes."""
        if self.targets.flat:
            return parameters[0, :-1].copy(), parameters[0, -1]
        return parameters[:, :-1].copy(), parameters[:, -1].copy()

    def needs_double(self, parameters: np.ndarray, measured: Objective) -> bool:
        """Whether float32 rows must be predicted in float64, because large terms cancel when columns sit far from 0."""
        objective = self.objective
        if not objective.data.extent.single:
            return True
        squares = parameters[:, -1] ** 2
        if measured.moments is not None:
            squares += ((parameters[:, :-1] * measured.sizes) ** 2).sum(axis=1)
        return bool(squares.max() ** 0.5 > SINGLE_TERMS * objective.loss.score_unit(objective.data))


class Validation:
    """The mean loss of a state's parameters on some other rows, without the penalty."""

    def __init__(self, training: Training, parts: Source[Part]) -> None:
        encoder = replace(training.encoder, trained=None, soft=False, target_name="y_val")
        loss = training.targets.loss

        def encode(part: Part) -> Block:
            block = encoder(part)
            if block.y is not None and block.y.shape[1:] not in ((), (loss.mean_count,)):
                raise ValueError(f"y_val has {block.y.shape[1]} columns, but y has {loss.outputs}.")
            block = loss.prepared(block, "y_val")
            return block if block.weights is None else block.take(np.flatnonzero(block.weights))

        data = Dataset(parts.map(encode).stored(), loss.outputs)
        if not data.extent.weight:
            raise ValueError("There are no rows to validate on. Raise validation_fraction, or pass X_val and y_val.")
        if not data.moments.finite:  # rows that were held out are named by their place in X
            checked_moments(training.objective.blocks, encoder.terms, MODEL_REMEDIES)
            checked_moments(data.blocks, encoder.terms, MODEL_REMEDIES, "X_val")
        self._objective = Objective(data, loss, Penalty(), True).replaced(arithmetic=DOUBLE)
        self._training = training
        self._last: tuple[np.ndarray | None, float] = None, np.nan

    def __call__(self, state: State) -> float:
        if self._last[0] is not state.parameters:
            parameters = self._training.for_every_class(state.uncentred())
            self._last = state.parameters, self._objective.evaluate(parameters).loss
        return self._last[1]


def hold_out(parts: Source[Part], fraction: float, seed: int, by_class: bool) -> tuple[Source[Part], Source[Part]]:
    """The training and the validation rows, each as all the rows with weight 0 on the others."""

    def marked(part: Part) -> tuple[Part, np.ndarray]:
        rng = np.random.default_rng([seed, part.start])
        groups = (
            part.labels.numbered.codes if by_class and not part.labels.are_shares else np.zeros(len(part), np.int32)
        )
        order = rng.permutation(len(part))
        order = order[np.argsort(groups[order], kind="stable")]
        # Every so many rows along that order, but never the first of a class, which may be its only one.
        is_held = np.empty(len(part), bool)
        is_held[order] = np.diff(np.floor(fraction * np.arange(len(part) + 1) + 0.5)) > 0
        is_held[order[np.diff(groups[order], prepend=-1) > 0]] = False
        return part, is_held

    def keep(held: bool, item: tuple[Part, np.ndarray]) -> Part:
        part, is_held = item
        return replace(part, weights=(is_held == held) * (1.0 if part.weights is None else part.weights))

    both = parts.map(marked)
    return both.map(partial(keep, False)), both.map(partial(keep, True))


def start_of(
    training: Training, init: str, stops_early: bool = False, coef: Any = None, intercept: Any = None
) -> State:
    """The state from which the solver starts. `coef` and `intercept` are the user's own start, if given."""
    objective, previous, seed = training.objective, training.context.previous, training.context.seed
    if previous is None:
        parameters = _fresh_parameters(init, seed, training.targets.loss.outputs, objective)
    else:
        parameters = previous.parameters()
    if coef is not None or intercept is not None or not objective.fit_intercept:
        _overwrite(parameters, coef, intercept, objective.fit_intercept)
    if training.encoder.trained is not None:
        parameters = parameters[training.encoder.trained]
    if previous is None:
        return State(parameters, np.zeros(objective.data.columns), seed=seed)
    # The last state serves, unless the coefficients have been changed since, or are its best and not its latest.
    last, problem = previous.state, (objective.penalty.l2, objective.penalty.l1, training.weight_seen)
    keeps_best = stops_early and problem == (previous.l2, previous.l1, previous.weight_seen)
    if np.array_equal(last.result() if keeps_best else last.uncentred(), parameters):
        return last if keeps_best or last.kept is None else replace(last, kept=None)
    memory = {} if last.parameters.size else last.memory  # which is then not about any parameters
    return State(parameters, np.zeros(objective.data.columns), last.iteration, last.step, last.seed, memory)


def _fresh_parameters(init: str, seed: int, outputs: int, objective: Objective) -> np.ndarray:
    shape = (outputs, objective.data.columns + 1)
    if init != "normal":
        return np.zeros(shape)
    parameters = np.random.default_rng(seed).standard_normal(shape)
    if objective.penalty.scales is not None:  # they were drawn for the standardised columns
        parameters[:, :-1] /= objective.penalty.scales
    return move_origin(parameters, -objective.standardised().centre)


def _overwrite(parameters: np.ndarray, coef: Any, intercept: Any, fit_intercept: bool) -> None:
    """Write the user's `coef_init` and `intercept_init` into the parameters."""
    for name, given, place in (("coef_init", coef, slice(-1)), ("intercept_init", intercept, -1)):
        if given is not None:
            values, room = np.asarray(given, dtype=np.float64), parameters[:, place]
            if values.shape != room.shape and not (len(room) == 1 and values.shape == room.shape[1:]):
                raise ValueError(f"{name} has shape {values.shape}, but {room.shape} is needed.")
            if not np.isfinite(values).all():
                raise ValueError(f"{name} holds NaN or inf.")
            room[...] = values
    if not fit_intercept:
        if intercept is not None and parameters[:, -1].any():
            raise ValueError("intercept_init was given, but fit_intercept is False.")
        parameters[:, -1] = 0


def with_smoothness(options: Any, training: Training) -> tuple[Training, np.ndarray | None]:
    """The problem with each curve's smoothness chosen, and a start for it. With no curves there is no such start."""
    terms, objective = training.encoder.terms, training.objective
    if not terms.curves:
        return training, None
    moments = objective.data.moments
    if not (objective.fit_intercept or terms.categories or moments.mean[~moments.varies].any()):
        raise ValueError(
            "A curve does not pass through the origin, so it needs an intercept, a categorical column or a constant "
            "one to set its height. Leave out fit_intercept=False, or smooth=."
        )
    weights = Weights.of(objective.data, training.encoder.scale, training.targets.class_weights)
    penalty, smoothing, spans = objective.penalty, np.zeros(terms.width), list(map(terms.span, terms.curves))
    mild = 1 / weights.most if is_searched(options.l1) or is_searched(options.l2) else 0.0  # until those are chosen
    if penalty or mild:  # a model with a penalty has a minimum, so each slope gets one row's worth, which has no units
        smoothing[[span.start for span in spans]] = [c.variances[0] / weights.most for c in terms.curves.values()]
    trial = objective.with_penalty(replace(penalty, l2=penalty.l2 or mild, smoothing=smoothing))
    smoothing, near = smoothed(trial, [slice(span.start + 1, span.stop) for span in spans], weights)
    return training._replace(objective=objective.with_penalty(replace(penalty, smoothing=smoothing))), near


# The `tol` of the fits in a search, where it is "auto":
SMALL_TOL = 1e-9  # for a list, on a table whose passes cost nothing
SCAN_TOL = 1e-5  # for "cv", whose choice needs the held-out losses only to within their own noise


def tune(
    options: Any, training: Training, X: Any, validation: Validation | None = None
) -> tuple[Training, np.ndarray | None]:
    """The problem under the penalty that does best on the folds or the `validation` rows, and a start for it."""
    objective, seed = training.objective, 0 if options.random_state is None else training.context.seed
    data, penalty = objective.data, objective.penalty
    folds = folds_of(options.cv, X, data, objective.loss, seed) if validation is None else NO_FOLDS
    l1, l2 = _strengths(options.l1, penalty.l1), _strengths(options.l2, penalty.l2)
    if not (options.tol is None or isinstance(options.tol, str)):
        precision = Precision(float(options.tol), polish=False)
    elif "cv" in (l1, l2):
        precision = Precision(SCAN_TOL, polish=False, prove=False)
    else:
        precision = Precision(SMALL_TOL if data.is_small else DEFAULT_TOL, polish=False)
    total = None if "cv" in (l1, l2) else len(set(l1)) * len(set(l2))
    with progress_bar(desc="path", total=total, unit=" penalties") if options.verbose else nullcontext() as bar:
        report = (lambda: None) if bar is None else bar.update
        search = Search(
            objective, folds, Settings(l1, l2, options.cv_rule, precision, int(options.max_iter), validation, report)
        )
        path = search.run()
        if bar is not None:
            bar.total = bar.n
    if search.unfinished and options.tol is not None:
        warn(
            f"{search.unfinished:,} of the fits in cross-validation did not converge, so their held-out losses are "
            "inexact. Check that each fold trains on every class, leave out the weakest penalties, or raise max_iter.",
            ConvergenceWarning,
        )
    best = path.choice(options.cv_rule)
    if path.coef is not None and (trained := training.encoder.trained) is not None:
        spread = sparse.kron(sparse.eye_array(len(trained), format="csr")[trained], sparse.eye_array(data.columns))
        path = replace(path, coef=sparse.csr_array(path.coef @ spread))
    start = None if (near := search.start()) is None else move_origin(near, -search.objective.centre)
    return training.penalised(float(path.l1[best]), float(path.l2[best]), path), start


def _strengths(given: Any, otherwise: float) -> Strengths:
    if isinstance(given, str):
        return "cv" if given == "cv" else [otherwise]
    return np.atleast_1d(np.asarray(given, np.float64)).tolist()


def record_of(training: Training, solver: Solver, run: Run, diagnosis: Diagnosis) -> Fitted:
    """The fitted record of a run, or a DivergenceError if it diverged."""
    context, objective, history = training.context, solver.objective, run.history
    if context.is_partial and context.previous is not None:
        history = context.previous.history.extended(history.table)
    if diagnosis.status == "diverged":
        raise DivergenceError(run.state.step, history, diagnosis)
    parameters, moments, unseen = training.for_every_class(run.state.result()), objective.moments, None
    state, groups = run.state, objective.data.extent.example.groups
    if not context.descends and state.kept is None:
        state = State.without_parameters(state.iteration, state.step, state.seed)
    terms, penalty = training.encoder.terms, objective.penalty
    if _unpenalised(penalty, groups):
        moments = objective.data.moments
        infinite = separating_columns(objective) if diagnosis.status in ("separable", "stalled") else None
        if terms.interactions and not context.descends:
            parameters = parameters.copy()
            to_main_effects(terms, parameters, _finite(moments.mean, infinite), penalty.unpenalised)
        unseen = unseen_coefficients(penalty, groups, moments.mean, parameters, infinite)
        assert unseen is not None
        if not context.descends:  # a level with no weight is as good as unseen, unless later steps may yet meet it
            parameters = parameters.copy()
            for group, mean in zip(groups, unseen.T, strict=True):
                parameters[:, group][:, moments.mean[group] == 0] = mean[:, None]
    if moments is None and context.previous is not None:  # textbook steps measure none
        moments = context.previous.moments
    return Fitted(
        terms,
        *training.coef_and_intercept(parameters),
        loss=training.targets.loss,
        classes=training.targets.labels,
        target_names=context.target_names,
        precise=training.needs_double(parameters, objective),
        l2=training.objective.penalty.l2,
        l1=training.objective.penalty.l1,
        path=training.path,
        diagnosis=diagnosis,
        history=history,
        state=state,
        weight_seen=training.weight_seen,
        measured=moments,
        unseen=unseen,
        smoothing=None if penalty.smoothing is None else penalty.smoothing * training.weight_seen,
    )


def _unpenalised(penalty: Penalty, groups: tuple[slice, ...]) -> list[slice]:
    has_none, factors = not (penalty.l1 or penalty.l2), penalty.factors
    return [group for group in groups if has_none or (factors is not None and not factors[group].any())]


def _finite(shares: np.ndarray, infinite: np.ndarray | None) -> np.ndarray:
    return shares if infinite is None else np.where(np.isin(np.arange(len(shares)), infinite), 0, shares)


def unseen_coefficients(
    penalty: Penalty,
    groups: tuple[slice, ...],
    shares: np.ndarray,
    coef: np.ndarray,
    infinite: np.ndarray | None = None,
) -> np.ndarray | None:
    """The coefficient of a level that training never met, for each output and each category.

    A penalty draws the levels' coefficients towards 0, so 0 suits a new level too. Without one, 0 means nothing, since
    any constant can move between a column's levels and the intercept. A new level then gets the mean of the others, by
    training weight, leaving out those whose coefficients are on their way to infinity.
    """
    if not (unpenalised := _unpenalised(penalty, groups)):
        return None
    finite, means = _finite(shares, infinite), np.zeros((len(coef), len(groups)))
    for group, mean in zip(groups, means.T, strict=True):
        weights = finite[group] if finite[group].any() else shares[group]
        if group in unpenalised and weights.any():
            mean[:] = coef[:, group] @ weights / weights.sum()
    return means
