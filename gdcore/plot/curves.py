"""The loss against the iteration."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple, is_dataclass
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gdcore import DivergenceError, History
from gdcore.plot.canvas import BELOW, add_legend, axes_or_new, label_axes
from gdcore.plot.trials import attempt, copy_of

DEFAULT_SHARES = (0.001, 0.01, 0.1, 0.5, 5.0)  # of the largest stable rate: from too small to too large
HEADROOM = 10  # times the starting loss: enough to see a diverging curve leave
LARGEST_DRAWN = 1e100  # the margins and ticks of a log axis overflow well before float64 does
LOG_RANGE = 20  # losses that span a larger ratio get a log axis
FEW_POINTS = 30  # a curve this short shows its points


def history(model_or_history: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the training loss, the validation loss if there is one, and the rate on a second axis.

    Iteration 0 is the start. The training loss includes the penalty, and the validation loss does not.
    For the default solver, the rate is the share of the Newton step that was taken.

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
    record = _history_of(model_or_history)
    ax, iterations = axes_or_new(ax), np.arange(len(record))
    marker = "." if len(record) <= FEW_POINTS else ""
    lines = ax.plot(iterations, _drawable(record.loss), marker=marker, label="training loss")
    if not np.isnan(record.val_loss).all():  # it is measured after the update
        lines += ax.plot(iterations + 1, _drawable(record.val_loss), marker=marker, label="validation loss")
    if isinstance(model_or_history, DivergenceError):
        ax.set_title(f"diverged at step {model_or_history.step:,}")
    _finish(ax, _drawable(np.append(record.loss, record.val_loss)))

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
    model = source[-1] if isinstance(source, Pipeline) else source
    check_is_fitted(model)
    return model.history_


def _default_rates(model: Any, X: Any, y: Any, sample_weight: Any) -> list[float]:
    """A bad run measures the largest stable rate. A huge step may solve separable classes."""
    for bad_rate in (1e30, 1e-30):
        probe = copy_of(model, solver="gd", learning_rate=bad_rate, max_iter=3, verbose=False)
        if stable := attempt(probe, X, y, sample_weight=sample_weight)[1].largest_stable_rate:
            return [float(f"{share * stable:.2g}") for share in DEFAULT_SHARES]
    raise ValueError("The starting weights are already the best, so no rates suggest themselves. Pass rates.")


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
