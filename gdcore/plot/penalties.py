"""The held-out loss and the coefficients along the penalty."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gdcore.plot.canvas import BELOW, add_legend, axes_or_new

NAMED_LINES, DRAWN_LINES = 6, 100
IN_VIEW = 0.1  # of the chosen penalty: under weaker ones coefficients may grow until they flatten all the rest


def path(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the mean held-out loss against the penalty, with its standard error, and mark the choice.

    Under L1 the axes give their lower half to the coefficients, each times its column's deviation, and the largest
    at the choice are named. Curves, which L1 leaves alone, are not drawn. Where both penalties were searched, this is
    the path of `l1` at the chosen `l2`, and the losses at the other `l2` are thin lines.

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
    >>> path(LinearRegression(l1=[0.1, 1, 10]).fit(X, X[:, 0])).get_ylabel()
    'held-out loss'
    """
    model = model[-1] if isinstance(model, Pipeline) else model
    check_is_fitted(model)
    if (found := getattr(model, "path_", None)) is None:
        raise ValueError('This model has no path. Fit it with l1="cv" or l2="cv", or with a list for either.')
    name, other = ("l1", "l2") if np.ptp(found.l1) or (found.l1[0] and not np.ptp(found.l2)) else ("l2", "l1")
    along, across, means = getattr(found, name), getattr(found, other), found.val_loss.mean(axis=1)
    chosen, fixed, order = getattr(model, f"{name}_"), getattr(model, f"{other}_"), np.argsort(-along)
    rows = order[across[order] == fixed]
    strengths, errors = along[rows], found.standard_error[rows]

    ax = lowest = axes_or_new(ax)
    if strengths[-1]:
        ax.set_xscale("log")
    elif strengths[0]:
        ax.set_xscale("symlog", linthresh=strengths[strengths > 0][-1])
    marks: list[Artist] = [*ax.plot(strengths, means[rows], ".-", color="black", label="held-out loss")]
    ax.fill_between(strengths, means[rows] - errors, means[rows] + errors, color="black", alpha=0.12, linewidth=0)
    choice = f"{name} = {chosen:.3g}" + f", {other} = {fixed:.3g}" * bool(fixed or np.ptp(across))
    marks.append(ax.axvline(chosen, color="black", linestyle=":", label=choice))
    for rank, value in enumerate(np.unique(across[across != fixed])):
        some = order[across[order] == value]
        lines = ax.plot(along[some], means[some], "--", color="0.5", linewidth=0.7, label=f"at another {other}")
        marks += lines[: not rank]
    if means[rows].max() > (top := 2 * (means[rows] + errors)[strengths >= chosen].max()) > 0:
        ax.set_ylim(0, top)  # weak penalties overfit so badly that they would hide the minimum
    ax.set_ylabel("held-out loss")
    if found.coef is not None:
        lowest = _second_axes(ax)
        lowest.axvline(chosen, color="black", linestyle=":")
        marks += _draw_coefficients(lowest, strengths, found.coef[rows], model, chosen)
    if strengths[0] > strengths[-1] == 0:
        ax.set_xlim(left=-strengths[strengths > 0][-1] / 10)
    lowest.set_xlabel(name)
    add_legend(lowest, marks, ncols=3, **BELOW | {"bbox_to_anchor": (0.5, 0), "borderaxespad": 4.5})
    return ax


def _second_axes(ax: Axes) -> Axes:
    """In the lower half of its place, or over it if it is in no grid."""
    if (place := ax.get_subplotspec()) is None:
        return ax.twinx()
    halves = place.subgridspec(2, 1)
    ax.set_subplotspec(halves[0])
    ax.tick_params(axis="x", which="both", labelbottom=False)
    return ax.figure.add_subplot(halves[1], sharex=ax)


def _draw_coefficients(ax: Axes, strengths: np.ndarray, coef: Any, model: Any, chosen: float) -> list[Artist]:
    names, moments = model.encoded_feature_names_, model._fitted.moments
    outputs = getattr(model, "classes_", range(coef.shape[1]))
    places = coef.indices[np.sort(np.unique(coef.indices, return_index=True)[1])]  # in the order that they leave 0
    for span in map(model._terms.span, model._terms.curves):
        places = places[(places % len(names) < span.start) | (places % len(names) >= span.stop)]
    deviations = np.ones(len(places)) if moments is None else np.sqrt(moments.variance[places % len(names)])
    drawn = np.argsort(-np.abs(np.ravel(model.coef_)[places]) * deviations, kind="stable")[:DRAWN_LINES]
    places = places[drawn]
    lines = coef[:, places].toarray().T * deviations[drawn, None]
    marks: list[Artist] = []
    for rank, (place, coefficients) in enumerate(zip(places, lines, strict=True)):
        output, column = divmod(int(place), len(names))
        if rank < NAMED_LINES:
            label = f"{names[column]} ({outputs[output]})" if coef.shape[1] > len(names) else names[column]
            marks += ax.plot(strengths, coefficients, linewidth=1.2, label=label, zorder=3)
        else:
            ax.plot(strengths, coefficients, color="0.75", linewidth=0.6)
    if (seen := np.append(lines[:, strengths >= IN_VIEW * chosen], 0)).any():
        ax.set_ylim(seen.min() - np.ptp(seen) / 20, seen.max() + np.ptp(seen) / 20)
    ax.set_ylabel("weight" if moments is None else "standardised weight")
    return marks
