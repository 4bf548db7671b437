"""Fitting and prediction, for all three models."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from gdcore._native import SOFTMAX, SQUARED
from gdcore.diagnosis import Diagnosis, DivergenceError, diagnose
from gdcore.diagnosis.verdicts import LIMITS
from gdcore.inputs.columns import Columns
from gdcore.inputs.encoder import Encoder
from gdcore.inputs.faults import MODEL_REMEDIES
from gdcore.inputs.holdout import hold_out
from gdcore.inputs.parts import Part, is_dask, open_parts, threads_for
from gdcore.inputs.survey import learn_columns
from gdcore.inputs.tables import as_table
from gdcore.linear_map import LinearMap
from gdcore.models.options import Options
from gdcore.models.training import Targets, Training, Validation
from gdcore.solvers.driver import Run, Watch, drive, progress_bar
from gdcore.solvers.gradient_descent import GradientDescent, Steps
from gdcore.solvers.minimum import default_solver
from gdcore.solvers.solver import DEFAULT_TOL, Solver, State
from gdcore.sources.block import Hypothesis
from gdcore.sources.source import Source
from gdcore.tables import Stream
from gdcore.threads import serial_blas

SINGLE_SCORE = 300.0  # float32 predictions whose terms are this large would lose their fifth digit


class Progress(NamedTuple):
    """What a callback is given after each iteration."""

    iteration: int  # done so far, over warm starts too
    step: int  # updates made so far
    loss: float  # the iteration's entry in `history_.loss`
    coef: np.ndarray
    intercept: Any


@dataclass(kw_only=True, eq=False, repr=False)
class Model(Options):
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
        y : array or series
            None for a Stream, which carries its own.
        sample_weight : array, optional
        coef_init, intercept_init : array, optional
            The start, shaped as `coef_` and `intercept_`.
        X_val, y_val : optional
            Rows for ``history_.val_loss`` and for early stopping.
        callback : callable, optional
            Gets the `iteration`, `step`, `loss`, `coef` and `intercept` after each iteration. True stops the fit.
        """
        self._check_options()
        if X_val is None and y_val is not None:
            raise ValueError("y_val was given without X_val.")
        descends = self.solver == "gd" or bool(self._descent_options())
        resumes = bool(self.warm_start) and self.__sklearn_is_fitted__()
        seed = self._state.seed if resumes else self._draw_seed()
        with serial_blas():
            parts = self._open(X, y, sample_weight)
            held_out = None if X_val is None else self._open(X_val, y_val, None)
            if self.early_stopping and held_out is None:
                parts, held_out = hold_out(
                    parts, self.validation_fraction, seed, self._estimator_kind == "classifier"
                )
            columns = (
                self._columns if resumes else learn_columns(parts, self.categorical, self.missing == "mean")
            )
            targets = self._find_targets(parts, resumes)
            training = self._training(parts, columns, targets, targets.weight, descends, X)
            validation = None if held_out is None else Validation(training, held_out)
            del parts, held_out
            start = self._start(training, seed, resumes, coef_init, intercept_init)
            tol = self.tol if self.tol is None or isinstance(self.tol, str) else float(self.tol)
            solver: Solver
            if descends:
                steps = self._steps(DEFAULT_TOL if isinstance(tol, str) else tol)
                solver = GradientDescent(training.problem, start, steps, validation)
            else:
                solver = default_solver(training.problem, start, tol)

            def report(state: State, loss: float) -> Any:
                weights = _split(training.for_every_class(state.uncentred()), targets.flat)
                return callback and callback(Progress(state.iteration, state.step, float(loss), *weights))

            watch = Watch(
                int(self.max_iter), self.max_steps and int(self.max_steps), validation,
                self.patience if self.early_stopping else None, callback and report, bool(self.verbose),
            )  # fmt: skip
            run = drive(solver, watch)
            diagnosis = diagnose(solver, run, columns.encoded_label, examine=True)
        self._keep(training, solver, run, diagnosis, targets.weight)
        unfinished = diagnosis.status == "stopped" and run.ending in LIMITS and self.tol is not None
        if unfinished or diagnosis.status not in ("converged", "stopped"):
            warnings.warn(str(diagnosis), ConvergenceWarning, stacklevel=2)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        self._check_options()
        resumes = self.__sklearn_is_fitted__()
        seen = self._weight_seen if resumes else 0.0
        with serial_blas():
            parts = self._open(X, y, sample_weight)
            columns = (
                self._columns if resumes else learn_columns(parts, self.categorical, self.missing == "mean")
            )
            targets = self._find_targets(parts, resumes, online=True, classes=classes)
            training = self._training(parts, columns, targets, seen + targets.weight, True, X)
            start = self._start(
                training, self._state.seed if resumes else self._draw_seed(), resumes, None, None
            )
            steps = replace(self._steps(None), earlier_calls=seen / targets.weight)
            solver = GradientDescent(training.problem, start, steps, None)
            run = drive(solver, Watch(max_iter=1))
            run = run._replace(ending="partial_fit") if run.ending in LIMITS else run
            diagnosis = diagnose(solver, run, columns.encoded_label, examine=False)
        if resumes:
            run = run._replace(history=self.history_.extended(run.history.table))
        self._keep(training, solver, run, diagnosis, seen + targets.weight)
        return self

    _estimator_kind = "regressor"

    def _find_targets(
        self, parts: Source[Part], resumes: bool, online: bool = False, classes: Any = None
    ) -> Targets:
        raise NotImplementedError

    def _open(self, X: Any, y: Any, weights: Any) -> Source[Part]:
        if isinstance(X, Stream) and self.verbose:
            with ExitStack() as stack:
                bars: list[Any] = []

                def show(done: int, total: int) -> None:
                    if not bars:
                        bars.append(
                            stack.enter_context(
                                progress_bar(True, total=total, desc="read", unit="B", unit_scale=True)
                            )
                        )
                    bars[0].update(done - bars[0].n)

                X.load(show)
        return open_parts(X, y, weights, mixed=self.categorical is not None, needs_y=type(self).__name__)

    def _training(
        self, parts: Source[Part], columns: Columns, targets: Targets, weight: float, descends: bool, X: Any
    ) -> Training:
        if not 0 < targets.weight < np.inf:
            raise ValueError(
                f"The rows' weights must not all be zero or overflow, but their sum is {targets.weight}."
            )
        l2 = self.l2
        if isinstance(l2, str):
            l2 = 1 / weight if targets.loss != SQUARED and isinstance(self.learning_rate, str) else 0.0
        trained = None
        if (
            not descends
            and targets.loss == SOFTMAX
            and targets.totals is not None
            and not targets.totals.all()
        ):
            trained = targets.totals > 0
        encoder = Encoder(
            type(self).__name__, columns, threads_for(X, self.n_threads), "F" if self.batch_size is None else "C", targets.labels,
            targets.class_weights, trained, targets.soft, targets.rows / targets.weight,
        )  # fmt: skip
        return Training.of(parts, encoder, targets, float(l2), bool(self.fit_intercept))

    def _steps(self, tol: float | None) -> Steps:
        batch_size = self.batch_size and int(self.batch_size)
        return Steps(self.learning_rate, float(self.momentum), batch_size, bool(self.shuffle), tol)

    def _start(self, training: Training, seed: int, resumes: bool, coef: Any, intercept: Any) -> State:
        outputs, width = training.targets.outputs, training.problem.columns
        if resumes:
            parameters = self._parameters()
        elif self.init == "normal":
            parameters = np.random.default_rng(seed).standard_normal((outputs, width + 1))
        else:
            parameters = np.zeros((outputs, width + 1))
        for name, given, room in (
            ("coef_init", coef, parameters[:, :-1]),
            ("intercept_init", intercept, parameters[:, -1]),
        ):
            if given is not None:
                values = np.asarray(given, dtype=np.float64)
                if values.shape != room.shape and not (outputs == 1 and values.shape == room.shape[1:]):
                    raise ValueError(f"{name} has shape {values.shape}, but {room.shape} is needed.")
                if not np.isfinite(values).all():
                    raise ValueError(f"{name} holds NaN or inf.")
                room[...] = values
        if not self.fit_intercept:
            if intercept is not None and parameters[:, -1].any():
                raise ValueError("intercept_init was given, but fit_intercept is False.")
            parameters[:, -1] = 0
        if training.encoder.trained is not None:
            parameters = parameters[training.encoder.trained]
        if not resumes:
            return State(parameters, np.zeros(width), seed=seed)
        if np.array_equal(self._state.result(), parameters):
            return self._state
        return State(parameters, np.zeros(width), self._state.iteration, self._state.step, seed)

    def _keep(
        self, training: Training, solver: Solver, run: Run, diagnosis: Diagnosis, weight: float
    ) -> None:
        """The only place where a fit changes the model."""
        if diagnosis.status == "diverged":
            raise DivergenceError(run.state.step, run.history, diagnosis)
        parameters, problem = training.for_every_class(run.state.result()), training.problem
        coef, intercept = _split(parameters, training.targets.flat)
        # Large terms that cancel, as when columns sit far from 0, need float64 whatever X is.
        terms = np.abs(parameters[:, :-1] * run.state.centre).sum(axis=1) + np.abs(parameters[:, -1])
        unit = np.sqrt(problem.null_model[1]) if problem.loss == SQUARED else 1.0
        precise = not problem.extent.single or bool(terms.max() > SINGLE_SCORE * unit)
        labels = {} if training.targets.labels is None else {"classes_": training.targets.labels}
        vars(self).update(
            labels, coef_=coef, intercept_=intercept, l2_=problem.l2, n_iter_=len(run.history),
            converged_=diagnosis.status == "converged", diagnosis_=diagnosis, history_=run.history,
            _state=run.state, _weight_seen=weight, _precise=precise, _learnt_columns=training.encoder.columns,
        )  # fmt: skip
        if run.ending == "interrupt":
            raise KeyboardInterrupt

    @property
    def encoded_feature_names_(self) -> np.ndarray:
        """A name for each column of `coef_`: "age", or "colour=red" for a level."""
        return self._columns.encoded_names()

    def _parameters(self) -> np.ndarray:
        coef = np.atleast_2d(self.coef_)
        parameters = np.empty((len(coef), coef.shape[1] + 1))
        parameters[:, :-1], parameters[:, -1] = coef, self.intercept_
        return parameters

    def _loss_of(self, outputs: int) -> int:
        raise NotImplementedError

    def _map(self, X: Any) -> LinearMap:
        columns, parameters = self._columns, self._parameters()
        hypothesis = Hypothesis(self._loss_of(len(parameters)), len(parameters), self._precise)
        return LinearMap(
            type(self).__name__,
            columns,
            hypothesis,
            parameters,
            threads_for(X, self.n_threads),
            MODEL_REMEDIES,
        )

    def _for_rows(self, X: Any, link: int, finish: Callable[[np.ndarray, Any], np.ndarray]) -> Any:
        """``finish(the kernel's results, the table)``: an array, or a lazy one for a Dask collection."""
        linear_map = self._map(X)
        mixed = bool(linear_map.columns.levels)

        def compute(part: Any, start: int) -> np.ndarray:
            table = as_table(part, mixed)
            return finish(linear_map.apply(table, start, link), table)

        if isinstance(X, Stream):
            parts = open_parts(X, mixed=mixed)
            return np.concatenate(parts.collect(lambda part: compute(part.X, part.start)))
        if is_dask(X):
            from gdcore.inputs.partitions import map_lazily

            zeros = np.zeros(
                (1, linear_map.columns.width),
                np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64,
            )
            example = finish(
                linear_map._replace(columns=Columns(zeros.shape[1])).apply(zeros, 0, link), zeros
            )
            return map_lazily(compute, X, example.shape[1:], example.dtype)
        return compute(X, 0)

    def _prediction_columns(self, X: Any, start: int) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def predict_batches(self, stream: Stream, keep: Sequence[str] = ()) -> Iterator[Any]:
        """Yield Polars frames of predictions, for a stream of any size.

        Each has the columns named in `keep`, then "prediction" and, for a classifier, "probability_<class>".
        """
        import polars as pl

        if not isinstance(stream, Stream):
            raise TypeError(
                f"predict_batches takes a Stream from scan_table, not {type(stream).__name__}. Use predict."
            )
        start = 0
        for X, kept in stream.parts_with(keep):
            predictions = self._prediction_columns(X, start)
            if clashes := [name for name in kept.columns if name in predictions]:
                raise ValueError(
                    f"keep lists {clashes[0]!r}, which is also the name of a column of predictions."
                )
            yield pl.DataFrame(
                [
                    *kept,
                    *(
                        pl.Series(name, v.tolist() if v.dtype == object else v)
                        for name, v in predictions.items()
                    ),
                ]
            )
            start += X.shape[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "mean"
        return tags


def _split(parameters: np.ndarray, flat: bool) -> tuple[np.ndarray, Any]:
    """`coef_` and `intercept_`, in scikit-learn's shapes."""
    if flat:
        return parameters[0, :-1].copy(), parameters[0, -1]
    return parameters[:, :-1].copy(), parameters[:, -1].copy()
