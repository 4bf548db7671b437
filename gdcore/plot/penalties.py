"""The held-out loss and the weights along the penalty."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gdcore.plot.canvas import BELOW, add_legend, axes_or_new, label_axes

NAMED_WEIGHTS, DRAWN_WEIGHTS = 6, 100


def path(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the mean held-out loss against the penalty, with its standard error, and mark the choice.

    Under L1 the weights are on a second axis, and the first to leave 0 are named. Where both penalties were
    searched, this is the path of `l1` at the chosen `l2`.

    Parameters
    ----------
    model : a model whose penalty was cross-validated, or a Pipeline that ends in one
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
        Those of the loss.

    Examples
    --------
    >>> from gdcore import LinearRegression
    >>> X = np.arange(20.0).reshape(10, 2) ** 2
    >>> path(LinearRegression(l1=[0.1, 1, 10]).fit(X, X[:, 0])).get_xlabel()
    'l1'
    """
    model = model[-1] if isinstance(model, Pipeline) else model
    check_is_fitted(model)
    if (found := getattr(model, "path_", None)) is None:
        raise ValueError('This model has no path. Fit it with l1="cv" or l2="cv", or with a list for either.')
    name, other = ("l1", "l2") if np.ptp(found.l1) or (found.l1[0] and not np.ptp(found.l2)) else ("l2", "l1")
    rows = np.flatnonzero(getattr(found, other) == getattr(model, f"{other}_"))
    rows = rows[np.argsort(-getattr(found, name)[rows])]
    strengths, means, errors = getattr(found, name)[rows], found.val_loss[rows].mean(axis=1), found.standard_error[rows]

    ax, chosen = axes_or_new(ax), getattr(model, f"{name}_")
    marks: list[Artist] = [*ax.plot(strengths, means, ".-", color="black", linewidth=2, label="held-out loss")]
    ax.fill_between(strengths, means - errors, means + errors, color="black", alpha=0.12, linewidth=0)
    marks.append(ax.axvline(chosen, color="black", linestyle=":", label=f"{name} = {chosen:.3g}"))
    if strengths[-1]:
        ax.set_xscale("log")
    elif strengths[0]:
        ax.set_xscale("symlog", linthresh=strengths[strengths > 0][-1])
    label_axes(ax, name, "held-out loss")
    if found.coef is not None:
        marks += _draw_weights(ax, strengths, found.coef[rows], model)
    add_legend(ax, marks, ncols=3, **BELOW)
    return ax


def _draw_weights(ax: Axes, strengths: np.ndarray, coef: Any, model: Any) -> list[Artist]:
    places = coef.indices[np.sort(np.unique(coef.indices, return_index=True)[1])][:DRAWN_WEIGHTS]
    right, names = ax.twinx(), model.encoded_feature_names_
    outputs = getattr(model, "classes_", range(coef.shape[1]))
    marks: list[Artist] = []
    for rank, (place, weights) in enumerate(zip(places, coef[:, places].toarray().T, strict=True)):
        output, column = divmod(int(place), len(names))
        if rank < NAMED_WEIGHTS:
            label = f"{names[column]} ({outputs[output]})" if coef.shape[1] > len(names) else names[column]
            marks += right.plot(strengths, weights, linewidth=1.2, label=label, zorder=3)
        else:
            right.plot(strengths, weights, color="0.75", linewidth=0.6)
    right.set_ylabel("weight")
    ax.set_zorder(right.get_zorder() + 1)
    ax.patch.set_visible(False)
    return marks
