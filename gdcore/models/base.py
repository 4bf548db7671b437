"""What all the models do: fit, predict, explain and summarise."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from gdcore._native import MEANS
from gdcore.encoding.encoder import MODEL_REMEDIES, Encoder
from gdcore.encoding.frames import Table, as_table
from gdcore.encoding.messages import warn
from gdcore.encoding.parts import Part, is_dask, map_rows, open_parts, threads_for
from gdcore.encoding.schema import Choices, keep_terms, learn_terms, with_new_levels
from gdcore.encoding.targets import in_learnt_order, target_names
from gdcore.encoding.terms import Terms
from gdcore.estimator import TableEstimator
from gdcore.fitted import Fitted, LinearMap
from gdcore.models.explanation import check_reader, contributions, importances
from gdcore.models.narrow_steps import stepped_narrowly
from gdcore.models.online import solved
from gdcore.models.parameters import (
    OF_A_MEAN_LOSS,
    check_parameters,
    descends,
    draw_seed,
    factors_of,
    is_searched,
    offset_columns,
)
from gdcore.models.summarising import summarise
from gdcore.models.training import (
    Context,
    Targets,
    Training,
    Validation,
    encode_rows,
    hold_out,
    record_of,
    start_of,
    tune,
    with_smoothness,
)
from gdcore.objective import Dataset, Loss, Objective, Penalty
from gdcore.progress import load_with_bar
from gdcore.reports import Diagnosis
from gdcore.reports.summary.request import Request
from gdcore.reports.summary.table import Summary
from gdcore.reports.verdicts import diagnose
from gdcore.schedules import ReduceOnPlateau
from gdcore.selection.path import Path
from gdcore.solvers.default import default_solver
from gdcore.solvers.descent.gradient_descent import DescentSettings, GradientDescent
from gdcore.solvers.driver import LIMITS, Run, Watch, drive
from gdcore.solvers.solver import DEFAULT_TOL, Solver, State
from gdcore.sources.source import Source
from gdcore.streams.stream import Stream, as_stored
from gdcore.threads import serial_blas


class Progress(NamedTuple):
    """What a callback is given after each iteration."""

    iteration: int  # done so far, over warm starts too
    step: int  # updates made so far
    loss: float  # the iteration's entry in `history_.loss`
    coef: np.ndarray
    intercept: Any


def recorded(field: str) -> Any:
    """A property that reads, and lets the user replace, one field of the fitted record."""

    def assign(model: Model, value: Any) -> None:
        model._record = model._fitted._replace(**{field: value})

    return property(lambda model: getattr(model._fitted, field), assign)


@dataclass(kw_only=True, eq=False, repr=False)
class Model(TableEstimator):
    """A generalised linear model. A subclass says what y is, and with that which loss to minimise."""

    l2: float | Sequence[float] | Literal["auto", "cv"] = "auto"
    l1: float | Sequence[float] | Literal["cv"] = 0.0
    cv: Any = 5
    cv_rule: Literal["min", "1se"] = "min"
    standardize: bool = False
    penalty_factor: Mapping[str | int, float] | ArrayLike | None = None
    fit_intercept: bool = True
    offset: str | int | None = None
    solver: Literal["auto", "gd", "qn"] = "auto"
    learning_rate: float | Callable[[int], float] | ReduceOnPlateau | Literal["auto"] = "auto"
    batch_size: int | None = None
    shuffle: bool = True
    momentum: float = 0.0
    max_iter: int = 1000
    max_steps: int | None = None
    tol: float | Literal["auto"] | None = "auto"
    init: Literal["zeros", "normal"] = "zeros"
    random_state: int | np.random.Generator | np.random.RandomState | None = None
    early_stopping: bool = False
    validation_fraction: float = 0.1
    patience: int = 10
    missing: Literal["error", "mean"] = "error"
    categorical: Sequence[str | int] | None = None
    smooth: Sequence[str | int] | bool | None = None
    interactions: Sequence[tuple[str | int, str | int]] | None = None
    warm_start: bool = False
    n_threads: int | None = None
    verbose: bool = False

    _equivalents = OF_A_MEAN_LOSS
    _is_penalised = False  # whether l2="auto" is 1 / total weight
    _on_batch = None  # set on a plot's own copy of a model, to follow its mini-batch steps
    _check_options = check_parameters

    # Fitting

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        callback: Callable[[Progress], Any] | None = None,
    ) -> Self:
        """Minimise the objective. A fit that fails leaves the model as it was.

        Parameters
        ----------
        X : array, memory map, dataframe, sparse matrix, Stream or Dask collection
        y : array, series or str
            A string names a column of X, which is then no feature. None for a Stream, which carries its own.
        sample_weight : array or str, optional
        coef_init, intercept_init : array, optional
            The start, shaped as `coef_` and `intercept_`.
        X_val, y_val : optional
            Rows for ``history_.val_loss``, for early stopping, and for choosing a penalty in place of folds. If y
            names a column, y_val is by default the same column of X_val.
        callback : callable, optional
            Gets the `iteration`, `step`, `loss`, `coef` and `intercept` after each iteration. It stops the
            fit by returning True.
        """
        self._check_options()
        if X_val is None and y_val is not None:
            raise ValueError("y_val was given without X_val.")
        if y_val is None and not (X_val is None or isinstance(X_val, Stream)):
            if not isinstance(y, str):
                raise ValueError("X_val was given without y_val. Pass its targets, or the name of their column.")
            y_val = y
        context = self._context(y, resumes=bool(self.warm_start))
        with serial_blas():
            parts = self._open(X, y, sample_weight, context.target_names)
            try:
                held_out = None if X_val is None else self._open(X_val, y_val, None, context.target_names)
            except ValueError as error:  # which speaks of X and y
                raise ValueError(f"In X_val and y_val: {error}") from error
            if self.early_stopping and held_out is None:
                parts, held_out = hold_out(parts, self.validation_fraction, context.seed, is_classifier(self))
            training = self._training(X, parts, context)
            validation = None if held_out is None else Validation(training, held_out)
            del parts, held_out  # Dask's workers may now drop the unconverted partitions
            training, near = with_smoothness(self, training)
            if is_searched(self.l1) or is_searched(self.l2):
                training, near = tune(self, training, X, None if X_val is None else validation)
            start = start_of(training, self.init, self.early_stopping, coef_init, intercept_init)
            if near is not None and not (context.descends or self.early_stopping):
                start = replace(start, parameters=near, centre=0 * start.centre)
            tol = self.tol if self.tol is None or isinstance(self.tol, str) else float(self.tol)
            solver: Solver
            if context.descends:
                steps = self._steps(DEFAULT_TOL if isinstance(tol, str) else tol)
                solver = GradientDescent(training.objective, start, steps, validation)
            else:
                solver = default_solver(training.objective, start, tol)
            run = drive(solver, self._watch(training, validation, callback))
            diagnosis = self._keep(training, solver, run)
        unfinished = diagnosis.status == "stopped" and run.ending in LIMITS and self.tol is not None
        if unfinished or diagnosis.status not in ("converged", "stopped"):
            warn(str(diagnosis), ConvergenceWarning)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        self._check_options()
        if isinstance(self.learning_rate, ReduceOnPlateau):
            raise ValueError("ReduceOnPlateau cannot compare the losses of different rows. Give partial_fit a decay.")
        context = self._context(y, resumes=True)._replace(is_partial=True, classes=classes)
        with serial_blas():
            parts = self._open(X, y, sample_weight, context.target_names)
            if not context.descends:
                self._record = solved(self, X, context, *self._encoded(X, parts, context))
                return self
            training = self._training(X, parts, context)
            if is_searched(self.l1) or is_searched(self.l2):  # the first call chooses, and later ones keep to that
                if (previous := context.previous) is None:
                    training, _ = tune(self, training, X)
                else:
                    training = training.penalised(previous.l1, previous.l2, previous.path)
            steps = self._steps(None, context.earlier_weight / training.targets.weight)
            if (record := stepped_narrowly(training, steps)) is not None:
                self._record = record
                return self
            solver = GradientDescent(training.objective, start_of(training, self.init), steps, None)
            run = drive(solver, Watch(max_iter=1))
            diagnosis = self._keep(
                training, solver, run._replace(ending="partial_fit") if run.ending in LIMITS else run
            )
        if diagnosis.status != "stopped":
            warn(str(diagnosis), ConvergenceWarning)
        return self

    def _context(self, y: Any, resumes: bool) -> Context:
        if resumes and self.__sklearn_is_fitted__():
            previous = self._fitted
            return Context(previous, descends(self), previous.state.seed, previous.target_names)
        return Context(None, descends(self), draw_seed(self), target_names(y))

    def _open(self, X: Any, y: Any, weights: Any, names: tuple[str, ...] | None) -> Source[Part]:
        """The rows as parts. `names` is the order in which to take the columns of a frame y."""
        if self.verbose and isinstance(X, Stream):
            load_with_bar(X)
        y = in_learnt_order(y, names) if names else y
        return open_parts(X, y, weights, mixed=self.categorical is not None, needs_y=type(self).__name__)

    def _find_targets(self, parts: Source[Part], context: Context) -> Targets:
        """Read y, and choose the loss for it."""
        raise NotImplementedError

    def _encoded(self, X: Any, parts: Source[Part], context: Context) -> tuple[Targets, Encoder, Dataset, Loss]:
        """Learn the targets and the terms, and encode the rows."""
        targets, previous = self._find_targets(parts, context), context.previous
        if not 0 < targets.weight < np.inf:
            raise ValueError(f"The weights must not all be zero, or overflow; their sum is {targets.weight}.")
        choices = Choices(
            self.categorical,
            offset_columns(self),
            self.missing == "mean",
            context.is_partial,
            self.smooth,
            self.interactions,
        )
        if choices.offsets and targets.loss.outputs > 1:
            raise ValueError(
                f"offset needs a model with one output, but this has {targets.loss.outputs}. Use LinearRegression "
                "with one column of y, or LogisticRegression with two classes."
            )
        if previous is None:
            terms = learn_terms(parts, choices, targets.rows)
        else:
            terms = keep_terms(previous.terms, parts, choices)
        if previous is not None and context.solves_partially:
            terms = with_new_levels(terms, parts)
        encoder = self._encoder(X, terms, targets, context)
        return targets, encoder, *encode_rows(parts, encoder, targets, context)

    def _training(self, X: Any, parts: Source[Part], context: Context) -> Training:
        """Encode the rows, and set up the objective."""
        (targets, encoder, data, loss), previous = self._encoded(X, parts, context), context.previous
        if context.is_partial and previous is not None and (earlier := previous.moments) is not None:
            data.earlier = earlier.reweighted(previous.weight_seen * encoder.scale) if self.standardize else earlier
        penalty = self._penalty(data, encoder.terms, context.earlier_weight + targets.weight)
        return Training(context, targets, encoder, Objective(data, loss, penalty, bool(self.fit_intercept)))

    def _encoder(self, X: Any, terms: Terms, targets: Targets, context: Context) -> Encoder:
        trained, totals = None, targets.totals
        drops_classes = targets.loss.is_coupled and not (context.descends or context.is_partial)
        if drops_classes and totals is not None and 0 in totals.tolist():
            trained = totals > 0
        return Encoder(
            owner=type(self).__name__,
            terms=terms,
            threads=threads_for(X, self.n_threads),
            order="F" if self.batch_size is None else "C",
            labels=targets.labels,
            class_weights=targets.class_weights,
            trained=trained,
            soft=targets.soft,
            scale=1.0 if context.solves_partially else targets.rows / targets.weight,
        )

    def _strengths(self, weight: float) -> tuple[float, float]:
        """l1 and l2 for rows of this total weight. A strength that is yet to be chosen is 0."""
        l1: Any = 0.0 if is_searched(self.l1) else self.l1
        l2: Any = 0.0 if is_searched(self.l2) else self.l2
        if isinstance(l2, str):
            has_l1 = is_searched(self.l1) or l1
            l2 = 1 / weight if self._is_penalised and isinstance(self.learning_rate, str) and not has_l1 else 0.0
        return float(l1), float(l2)

    def _penalty(self, data: Dataset, terms: Terms, weight: float) -> Penalty:
        (l1, l2), scales = self._strengths(weight), data.scales if self.standardize else None
        return Penalty(l2, l1, factors_of(self.penalty_factor, terms), scales, data.columns)

    def _steps(self, tol: float | None, earlier_calls: float | None = None) -> DescentSettings:
        batch_size = self.batch_size and int(self.batch_size)
        momentum, shuffle = float(self.momentum), bool(self.shuffle)
        return DescentSettings(self.learning_rate, momentum, batch_size, shuffle, tol, earlier_calls, self._on_batch)

    def _watch(self, training: Training, validation: Validation | None, callback: Any) -> Watch:
        def report(state: State, loss: float) -> Any:
            shown = training.coef_and_intercept(training.for_every_class(state.uncentred()))
            return callback(Progress(state.iteration, state.step, loss, *shown))

        return Watch(
            max_iter=int(self.max_iter),
            max_steps=self.max_steps and int(self.max_steps),
            validation=validation,
            patience=self.patience if self.early_stopping else None,
            callback=None if callback is None else report,
            verbose=bool(self.verbose),
        )

    def _keep(self, training: Training, solver: Solver, run: Run) -> Diagnosis:
        """Diagnose the run and store its record. This is the only place where a fit changes the model."""
        label = training.encoder.terms.encoded_label
        try:
            diagnosis = diagnose(solver, run, label)
        except KeyboardInterrupt:  # the run is whole, and only its examination is lost
            if run.ending == "diverged":
                raise
            run = run._replace(ending="interrupt")
            diagnosis = diagnose(solver, run, label)
        self._record = record_of(training, solver, run, diagnosis)
        if run.ending == "interrupt":
            raise KeyboardInterrupt
        return diagnosis

    # What a fit has learnt

    intercept_, l2_, l1_ = recorded("intercept"), recorded("l2"), recorded("l1")
    diagnosis_, history_ = recorded("diagnosis"), recorded("history")

    @property
    def coef_(self) -> np.ndarray:
        """The coefficients, one for each of `encoded_feature_names_`."""
        check_reader(self, "coef_")
        return self._fitted.coef

    @coef_.setter
    def coef_(self, coef: np.ndarray) -> None:
        self._record = self._fitted._replace(coef=coef)

    def __sklearn_is_fitted__(self) -> bool:
        return "_record" in vars(self)

    @property
    def _fitted(self) -> Fitted:
        self._check_fitted()
        return self._record

    @property
    def _terms(self) -> Terms:
        return self._fitted.terms

    @property
    def path_(self) -> Path:
        """The candidates of cross-validation: `l1`, `l2`, `val_loss` and, under L1, `coef`."""
        if (path := self._fitted.path) is None:
            raise AttributeError('Only a fit with l1 or l2 as "cv" or a list has a path_.')
        return path

    @property
    def n_iter_(self) -> int:
        """The length of `history_`."""
        return len(self._fitted.history)

    @property
    def converged_(self) -> bool:
        """Whether J is proven to be within `tol` of its minimum or, where no proof is affordable, is at working
        precision."""
        return self._fitted.diagnosis.status == "converged"

    @property
    def encoded_feature_names_(self) -> np.ndarray:
        """A name for each column of `coef_`: "age", or "colour=red" for a level."""
        return self._terms.encoded_names()

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each of `feature_names_in_`, and then each interaction, its contribution's deviation in training.

        Over several outputs it is the root mean square. An offset or exposure is put just above the greatest, so that
        a selector keeps it.

        Examples
        --------
        >>> from gdcore import LinearRegression
        >>> LinearRegression().fit([[50], [70]], [200, 260]).feature_importances_.round(9)
        array([30.])
        """
        check_reader(self, "feature_importances_")
        return importances(self._fitted)

    @property
    def penalty(self) -> str:
        """The word "l1", if the model has an L1 penalty. By it SelectFromModel keeps the nonzero coefficients."""
        if not (is_searched(self.l1) or self.l1):
            raise AttributeError("Only a model with an l1 has this attribute. The strengths are l1 and l2.")
        return "l1"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "mean"
        tags.input_tags.sparse &= self.smooth is None and self.interactions is None
        return tags

    # Prediction and inference

    def predict_batches(self, stream: Stream, keep: Sequence[str] = ()) -> Iterator[Any]:
        """Yield Polars frames of predictions, for a stream of any size.

        Each has the columns named in `keep`, then "prediction" and, from a classifier, "probability_<class>".
        """
        import polars as pl

        if not isinstance(stream, Stream):
            raise TypeError(f"predict_batches takes a Stream, not {type(stream).__name__}. Use predict.")
        fitted, start = self._fitted, 0
        linear_map = self._map(fitted, stream)
        for X, kept in as_stored(stream).parts_with(keep):
            predictions = self._prediction_columns(fitted, linear_map.apply(as_table(X), start, MEANS))
            if clashes := [name for name in kept.columns if name in predictions]:
                raise ValueError(f"keep lists {clashes[0]!r}, which is also the name of a prediction.")
            lists = {name: v.tolist() if v.dtype == object else v for name, v in predictions.items()}
            yield pl.DataFrame(kept.to_dict() | lists)
            start += X.shape[0]

    def _prediction_columns(self, fitted: Fitted, means: np.ndarray) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def _map(self, fitted: Fitted, X: Any) -> LinearMap:
        """The caller passes the record that it has read, since another thread may replace it at any time."""
        is_lazy = isinstance(X, Stream) or is_dask(X)
        return LinearMap(
            type(self).__name__,
            fitted.terms,
            fitted.loss,
            np.array(fitted.coef, ndmin=2, copy=is_lazy or None),
            np.array(fitted.intercept),
            fitted.precise,
            threads_for(X, self.n_threads),
            MODEL_REMEDIES,
            fitted.unseen,
        )

    def _predict(
        self, fitted: Fitted, X: Any, prediction: int, finish: Callable[[np.ndarray, Table], np.ndarray]
    ) -> Any:
        """``finish(the kernel's results, the table)`` for all of X: an array, which is lazy for a Dask collection."""
        linear_map, width = self._map(fitted, X), fitted.terms.width

        def compute(table: Table, start: int) -> np.ndarray:
            return finish(linear_map.apply(table, start, prediction), table)

        def example(dtype: Any) -> np.ndarray:
            row = np.zeros((1, width), dtype)
            return finish(linear_map._replace(terms=Terms(width), unseen=None).apply(row, 0, prediction), row)

        return map_rows(compute, X, example, mixed=bool(fitted.terms.categories))

    def contributions(self, X: Any, output: Any = None) -> Any:
        """Each original column's part of each row's linear predictor, about its training mean.

        A row adds up to its linear predictor, which is the prediction before the link. Textbook steps (a
        `learning_rate`) may measure no means, and the parts are then measured from 0.

        Parameters
        ----------
        X : any table that `predict` takes
        output : label, str or int, optional
            Which linear predictor, if there are several: a class, or the name or position of a column of y. With two
            classes it is the log-odds of that class, by default the second.

        Returns
        -------
        polars.DataFrame
            ``intercept``, which is the linear predictor at the means, the columns, and any interactions. With an
            offset or an exposure, the last is ``offset``: what they add.

        Examples
        --------
        >>> from gdcore import LinearRegression
        >>> model = LinearRegression().fit([{"area": 50}, {"area": 70}], [200, 260])
        >>> {name: round(part, 9) for name, part in model.contributions({"area": 80}).row(0, named=True).items()}
        {'intercept': 230.0, 'area': 60.0}
        """
        return contributions(self._fitted, X, output, type(self).__name__)

    def summary(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        cov: str = "classical",
        cluster: Any = None,
        absorb: Any = None,
        level: float = 0.95,
        reference: Mapping[Any, Any] | None = None,
    ) -> Summary:
        """Estimates with standard errors, p-values and intervals. The model does not change.

        For the Hessian H of the summed loss, and the gradient g of each row's or cluster's loss, the covariance is

        - classical: ``dispersion * inv(H)``
        - quasi: the same, with Pearson's dispersion for Poisson and the classifiers, whose classical one is 1
        - robust (HC1): ``n / (n - rank) * inv(H) @ sum(g g^T) @ inv(H)``
        - clustered: ``G / (G - 1) * (n - 1) / (n - rank) * inv(H) @ sum(g g^T) @ inv(H)``, for G clusters.
          For two ways, the sum is that of each less that of their intersections, and G is the smaller count.

        Levels nested in the clusters do not count in the rank, and a level's only row counts nowhere.
        Under L2 the intervals are the posterior's, with no p-values. Under L1, or if the fit did not converge, there
        are estimates only.

        Parameters
        ----------
        X, y, sample_weight : optional
            What `fit` was given. Without them there are estimates only. A row of weight w counts as the mean of w
            observations, and n is the number of rows whose weight is above 0.
        cov : "classical", "quasi" or "robust"
        cluster : str, array or a pair of them, optional
            A column of X, or a label for each row. The errors are then clustered, whatever `cov` is.
        absorb : str or list, optional
            Categorical columns whose levels, with the intercept, get no terms: fixed effects. The other terms' errors
            then take a few solves, however many levels there are. By default, those of over 100 levels are absorbed
            if errors for all levels would take seconds or be refused. An empty list absorbs none.
        level : float
            Of the intervals.
        reference : dict, optional
            For a column, the level or the number from which its effect is measured. The intercept, and the own terms
            of any column that it interacts with, hold there. By default it is 0, or the first level in the order that
            the column's type declares, if any. The key "output" chooses a classifier's reference class.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import polars as pl
        >>> from gdcore import LogisticRegression
        >>> X, y = pl.DataFrame({"city": ["Lima"] * 4 + ["Oslo"] * 4}), [1, 0, 0, 0, 1, 1, 1, 0]
        >>> oslo = LogisticRegression(l2=0).fit(X, y).summary(X, y).table.row(1, named=True)
        >>> oslo["term"], round(oslo["ratio"], 6), round(oslo["std_error"] ** 2, 6)
        ('city=Oslo', 9.0, 2.666667)
        """
        fitted, target = self._fitted, y if isinstance(y, str) else getattr(y, "name", None)
        request = Request(
            owner=type(self).__name__,
            fitted=fitted,
            has_intercept=bool(self.fit_intercept),
            has_dispersion=fitted.loss.has_dispersion or "power" in self.get_params(),  # Tweedie has one at power 1 too
            cov=cov,
            is_clustered=cluster is not None,
            level=level,
            reference={} if reference is None else reference,
            target=target,
        )
        return summarise(self, request, X, y, sample_weight, cluster, absorb)
