"""Pictures of a run of training: its losses, its response to the learning rate, and the path of its coefficients."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import astuple, is_dataclass
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gdcore import Diagnosis, DivergenceError, History, Stream
from gdcore.models.base import Model
from gdcore.models.parameters import descends, descent_options
from gdcore.models.training import Context
from gdcore.objective import Objective
from gdcore.plot.canvas import BELOW, add_legend, axes_or_new, label_axes

DEFAULT_SHARES = (0.001, 0.01, 0.1, 0.5, 5.0)  # of the largest stable rate: from too small to too large
HEADROOM = 1.3  # times the starting loss: enough to see a diverging curve leave, and it squashes no other
LARGEST_DRAWN = 1e100  # the margins and ticks of a log axis overflow well before float64 does
LOG_RANGE = 20  # losses that span a larger ratio get a log axis
FEW_POINTS = 30  # a curve this short shows its points


def history(model_or_history: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the training loss, the validation loss if there is one, and any learning rate on a second axis.

    Iteration 0 is the start. Beside a validation loss, both curves leave out the penalty, so that the gap between
    them is the overfitting. Alone, the training loss is the objective, with its penalty.
    A model of the default solver has no rate to draw. Its bare History shows the share of each Newton step taken.

    Parameters
    ----------
    model_or_history : fitted model, Pipeline that ends in one, History or DivergenceError
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
        Those of the loss.

    Examples
    --------
    >>> from gdcore import LinearRegression
    >>> model = LinearRegression(learning_rate=0.1).fit([[-1], [0], [1]], [1, 2, 4])
    >>> float(history(model).lines[0].get_ydata()[0])
    7.0
    """
    source = model_or_history[-1] if isinstance(model_or_history, Pipeline) else model_or_history
    record = _history_of(source)
    ax, iterations = axes_or_new(ax), np.arange(len(record))
    marker = "." if len(record) <= FEW_POINTS else ""
    training = np.where(np.isnan(record.train_loss), record.loss, record.train_loss)
    lines = ax.plot(iterations, _drawable(training), marker=marker, label="training loss")
    if not np.isnan(record.val_loss).all():  # it is measured after the update
        lines += ax.plot(iterations + 1, _drawable(record.val_loss), marker=marker, label="validation loss")
    if isinstance(model_or_history, DivergenceError):
        ax.set_title(f"diverged at step {model_or_history.step:,}")
    _finish(ax, _drawable(np.append(training, record.val_loss)))

    if not isinstance(source, Model) or descends(source):
        right = ax.twinx()
        lines += right.plot(iterations, record.learning_rate, ":", color="0.4", marker=marker, label="learning rate")
        right.set_ylabel("learning rate", color="0.4")
        right.set_ylim(0, 1.05 * record.learning_rate.max(initial=0) or 1)
        right.tick_params(colors="0.4")
    add_legend(ax, lines, ncols=3, **BELOW)
    return ax


def learning_rates(
    model: Any,
    X: Any,
    y: Any = None,
    rates: Iterable[Any] | None = None,
    *,
    ax: Axes | None = None,
    **fit_params: Any,
) -> Axes:
    """Fit a copy of the model at each rate, from the same start, and draw the loss curves.

    The legend gives each run's status. A cross marks where a diverged run ends or leaves the plot.

    Parameters
    ----------
    model : LinearRegression, LogisticRegression or SoftmaxRegression
        Its other parameters, such as `max_iter` and `batch_size`, hold for every run.
    X, y
        As for `fit`.
    rates : iterable of numbers or schedules, optional
        By default, five rates from a thousandth of the largest stable one to five times it.
    ax : Axes, optional
        By default, those of a new figure.
    **fit_params
        Passed to `fit`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from gdcore import LinearRegression
    >>> ax = learning_rates(LinearRegression(), [[-1], [0], [1]], [1, 2, 4], [1e-8, 0.1, 2])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['1e-08: stalled', '0.1: converged', '2: diverged']
    """
    rates = _default_rates(model, X, y, fit_params.get("sample_weight")) if rates is None else list(rates)
    if not rates:
        raise ValueError("rates is empty. List some, or leave it out for rates that suit the data.")
    runs = [attempt(copy_of(model, solver="gd", learning_rate=rate), X, y, **fit_params) for rate in rates]
    curves = [(_drawable(record.loss), diagnosis.status) for record, diagnosis in runs]
    # Of a diverged run, only the part near its start has a say in the limits.
    shown = np.concatenate(
        [np.minimum(loss, HEADROOM * loss[0]) if status == "diverged" else loss for loss, status in curves]
    )
    top = np.fmax.reduce(shown)

    ax, lines = axes_or_new(ax), []
    for rate, (loss, status) in zip(rates, curves, strict=True):
        label = f"{_name(rate)}: {status}"
        if status == "diverged":
            end = int(np.argmin(np.append(loss[:-1] <= top, False)))
            loss = np.append(loss[:end], np.fmin(loss[end], top))
            lines += ax.plot(loss, "--X", markevery=[end], markersize=8, label=label)
        else:
            bounces = status == "overshooting"  # thin and behind, or it would hide the others
            lines += ax.plot(loss, label=label, linewidth=0.8 if bounces else None, zorder=2 - bounces / 10)
    _finish(ax, shown)
    add_legend(ax, lines, title="learning rate", ncols=2, **BELOW)
    return ax


def _history_of(source: Any) -> History:
    if isinstance(source, History):
        return source
    if isinstance(source, DivergenceError):
        return source.history
    check_is_fitted(source)
    return source.history_


def _default_rates(model: Any, X: Any, y: Any, sample_weight: Any) -> list[float]:
    """A bad run measures the largest stable rate. A huge step may solve separable classes."""
    for bad_rate in (1e30, 1e-30):
        probe = copy_of(model, solver="gd", learning_rate=bad_rate, max_iter=3, verbose=False)
        if stable := attempt(probe, X, y, sample_weight=sample_weight)[1].largest_stable_rate:
            return [float(f"{share * stable:.2g}") for share in DEFAULT_SHARES]
    raise ValueError("The starting coefficients are already the best, so no rates suggest themselves. Pass rates.")


def _name(rate: Any) -> str:
    if isinstance(rate, Real):
        return f"{float(rate):g}"
    if is_dataclass(rate) and not isinstance(rate, type):
        return f"{type(rate).__name__}({', '.join(map(str, astuple(rate)))})"
    return getattr(rate, "__name__", str(rate))


def _drawable(loss: np.ndarray) -> np.ndarray:
    return np.where(loss < LARGEST_DRAWN, loss, np.nan)


def _finish(ax: Axes, losses: np.ndarray) -> None:
    positive = losses[losses > 0]
    if len(positive) and positive.max() > LOG_RANGE * positive.min():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    label_axes(ax, "iteration", "loss")


GRID = 61  # points a side; each costs a pass over the rows
CONTOURS = 10
REACH = 2.5  # times the start's distance from the minimum: steps further off are left outside the frame
NARROWEST = 8  # the ratio of the columns' sizes that is drawn: in a narrower valley the steps would be one dot
RUN, LANDMARK, SURFACE = "gdcore-run", "gdcore-landmark", "gdcore-surface"  # by which a later call finds its artists
FULL_BATCH = {
    "batch_size": None,
    "momentum": 0.0,
    "early_stopping": False,
    "max_steps": None,
    "verbose": False,
}


def descent_path(model: Any, X: Any, y: Any, *, ax: Axes | None = None, **fit_params: Any) -> Axes:
    """Fit a copy of the model, and draw its coefficients after each step over the contours of the loss.

    Both axes have the same scale, so columns of unlike sizes show as a narrow valley. If one column is over eight
    times the size of the other, its axis is stretched to keep the steps in sight. With ``standardize=True`` the axes
    have the same scale in standardised units, as the steps do. The ticks are always in the units of `coef_`.

    With two columns and an intercept, the contours are those at the best intercept, which with ``standardize=True``
    is that of the centred columns. A run that diverges leaves the frame.

    With a `batch_size`, each mini-batch's step is drawn. To compare runs, pass the axes of one to the next: the frame
    grows to hold them all, the legend lists them all, and the contours are those of the last.

    Parameters
    ----------
    model : a regression with one output, or LogisticRegression with two classes
    X : array or dataframe
        Two columns of numbers, or one if the model has an intercept.
    y : array, series or str
    ax : Axes, optional
        By default, those of a new figure.
    **fit_params
        Passed to `fit`. `coef_init` and `intercept_init` choose the start.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from gdcore import LinearRegression
    >>> ax = descent_path(LinearRegression(learning_rate=0.25), [[-1], [1]], [2, 6])
    >>> ax.lines[0].get_xydata()[:3].tolist()
    [[0.0, 0.0], [1.0, 2.0], [1.5, 3.0]]
    """
    if isinstance(X, Stream):
        raise TypeError("descent_path needs rows in memory, not a Stream. Use read_table.")
    # A step of size 0 shows the starting coefficients, and what "auto" makes of the penalty.
    start = copy_of(model, **FULL_BATCH, solver="gd", learning_rate=0.0, max_iter=1)
    callback = fit_params.pop("callback", None)
    attempt(start, X, y, **fit_params)
    names = _axis_names(start, start._terms.count - len(start._terms.offsets))

    path = [np.append(start.coef_, start.intercept_)]

    def record(state: Any) -> Any:
        if model.batch_size is None:
            path.append(np.append(state.coef, state.intercept))
        return callback and callback(state)

    runner = copy_of(model)
    runner._on_batch = lambda parameters: path.append(parameters[0])
    _, diagnosis = attempt(runner, X, y, callback=record, **fit_params)
    points, weights = np.array(path)[:, :2], fit_params.get("sample_weight")

    l2 = model.l2 if isinstance(model.learning_rate, str) else start.l2_
    best = copy_of(model, **FULL_BATCH, solver="qn", learning_rate="auto", l2=l2, max_iter=1000, tol="auto")
    has_minimum = attempt(best, X, y, sample_weight=weights)[1].status != "separable"
    goal = np.append(best.coef_, best.intercept_) if has_minimum else path[-1]
    objective = _objective(best, X, y, weights)
    units, means = _units(objective, model.standardize), np.zeros(2)
    if model.standardize and model.fit_intercept and len(goal) > 2:
        means = objective.data.moments.mean

    def loss(point: np.ndarray) -> float:
        return objective.evaluate(np.append(point, goal[2:] - (point - goal[:2]) @ means)[None]).loss

    away = (points - goal[:2]) * units
    near = np.abs(away).max(axis=1) <= REACH * np.linalg.norm(away[0])
    ax = axes_or_new(ax)
    earlier = [line for line in ax.lines if line.get_gid() in (RUN, LANDMARK)]
    framed = np.vstack([points[near], goal[:2], *(_in_view(ax, line.get_xydata()) for line in earlier)])
    centre = (framed.min(axis=0) + framed.max(axis=0)) / 2
    radius = (0.7 * np.ptp(framed * units, axis=0).max() or 1) / units
    across, up = np.linspace(centre - radius, centre + radius, GRID).T
    surface = np.array([[loss(np.array([a, b])) for a in across] for b in up])
    if diagnosis.status == "diverged":  # end at the step that leaves: later swings would cross the frame
        inside = (np.abs(points - centre) <= radius).all(axis=1)
        points = points[: np.flatnonzero(inside)[-1] + 2]
    finite = surface[np.isfinite(surface)]  # an exponential may overflow
    # Levels that rise as squares are evenly spaced on a bowl.
    levels = finite.min() + np.ptp(finite) * np.linspace(0, 1, CONTOURS + 2)[1:-1] ** 2

    for contours in [artist for artist in ax.collections if artist.get_gid() == SURFACE]:
        contours.remove()
    ax.contour(across, up, surface, np.unique(levels), colors="0.7", linewidths=0.8).set_gid(SURFACE)
    label = f"{diagnosis.status} after {len(path) - 1:,} step{'s' * (len(path) != 2)}{_settings(model)}"
    style = {"linewidth": 1} if model.batch_size is None else {"linewidth": 0.6, "markersize": 2, "zorder": 1.9}
    ax.plot(*points.T, ".-", label=label, gid=RUN, **style)
    ax.plot(*points[0], "o", color="black", label="start", gid=LANDMARK, zorder=3)
    if has_minimum:
        ax.plot(*goal[:2], "*", color="C3", markersize=12, label="minimum", gid=LANDMARK, zorder=3)
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]], aspect=units[1] / units[0])
    label_axes(ax, *names)
    runs = [line for line in ax.lines if line.get_gid() == RUN]
    landmarks = {line.get_label(): line for line in ax.lines if line.get_gid() == LANDMARK}
    add_legend(ax, [*runs, *landmarks.values()], ncols=2 if runs[1:] else 3, columnspacing=1, **BELOW)
    return ax


def _in_view(ax: Axes, points: Any) -> np.ndarray:
    return points[((ax.viewLim.min <= points) & (points <= ax.viewLim.max)).all(axis=1)]


def _settings(model: Any) -> str:
    """The options that tell one run of gradient descent from another, for a legend."""
    chosen = ", ".join(f"{name}={_name(getattr(model, name))}" for name in descent_options(model))
    return chosen and f"\n{chosen}"


def _axis_names(fitted: Any, columns: int) -> list[str]:
    names = [f"coefficient of {name}" for name in fitted.encoded_feature_names_]
    if (outputs := np.size(fitted.intercept_)) > 1:
        raise ValueError(
            f"descent_path draws two coefficients, but this model has them for {outputs} outputs or classes. "
            "Use LinearRegression with one output, or LogisticRegression with two classes."
        )
    if len(names) != columns:
        raise ValueError("descent_path needs columns of numbers, but some of these are one-hot encoded.")
    if columns != 2 and not (columns == 1 and fitted.fit_intercept):
        raise ValueError(
            f"descent_path draws two coefficients: pass two columns, or one and an intercept. X has {columns}."
        )
    return [*names, "intercept"][:2]


def _objective(fitted: Any, X: Any, y: Any, sample_weight: Any) -> Objective:
    """What the model minimises, as a function of its coefficients followed by its intercept."""
    parts = fitted._open(X, y, sample_weight, None)
    training = fitted._training(X, parts, Context(fitted._fitted, descends=True))
    objective = training.penalised(fitted.l1_, fitted.l2_).objective
    objective.use_double()
    return objective


def _units(objective: Objective, is_standardised: bool) -> np.ndarray:
    """How long a unit of each axis is drawn. The intercept's column has a size of 1."""
    if is_standardised:
        return np.append(objective.data.scales, 1)[:2]
    moments = objective.data.moments
    sizes = np.append(np.hypot(moments.mean, np.sqrt(moments.variance)), 1)[:2]
    return np.maximum(sizes / (NARROWEST * sizes.min() or np.inf), 1)


def copy_of(model: Any, **changes: Any) -> Any:
    """An unfitted copy of the user's model. All copies have the same seed, so their runs start alike."""
    if not isinstance(model, Model):
        raise TypeError(
            f"This plot needs a gdcore model, not {type(model).__name__}. "
            "For a Pipeline, pass its last step and the transformed X."
        )
    seed = 0 if model.random_state is None else clone(model.random_state, safe=False)
    return clone(model).set_params(random_state=seed, **changes)


def attempt(model: Any, X: Any, y: Any, **fit_params: Any) -> tuple[History, Diagnosis]:
    """Fit `model`, with no warning or error for a run that goes badly."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        try:
            model.fit(X, y, **fit_params)
        except DivergenceError as error:
            return error.history, error.diagnosis
    return model.history_, model.diagnosis_
