"""One column's effect, over the weight of the data."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from gdcore.plot.canvas import (
    BESIDE,
    MARKERS,
    MISSING,
    add_legend,
    add_weights,
    as_ratios,
    axes_or_new,
    heaviest,
    label_axes,
    name_places,
    use_ratios,
)
from gdcore.plot.estimates import by_output
from gdcore.reports.summary.profiles import GRID_POINTS, MOST_VALUES
from gdcore.reports.summary.table import Summary


def effect(summary: Summary, column: str | int, *, ax: Axes | None = None) -> Axes:
    """Draw ``summary.effect(column)``, with its intervals, over the weight of the data. Ratios are drawn if it has any.

    A number is measured from its reference. If it was given none and 0 is outside its range, it is measured from about
    its median. The axes say so, and say where the effect of a column in an interaction holds.

    Parameters
    ----------
    summary : Summary
        From a model's `summary`, with data.
    column : str or int
        The name or position of a column of X.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from gdcore import PoissonRegression
    >>> rows = [{"city": "Lima", "claims": 1}, {"city": "Oslo", "claims": 2}]
    >>> effect(PoissonRegression().fit(rows, "claims").summary(rows, "claims"), "city").get_ylabel()
    'rate ratio, with its 95% confidence interval'
    """
    if not isinstance(summary, Summary):
        raise TypeError(f"effect takes a summary, not a {type(summary).__name__}. Pass model.summary(X, y).")
    outputs, name = by_output(summary.effect(column)), column if isinstance(column, str) else f"column {column}"
    measure, values, weights = summary.ratio_name or "estimate", outputs[0]["value"], outputs[0]["weight"].to_numpy()
    is_new, ax, is_number = ax is None, axes_or_new(ax), values.dtype.is_numeric()
    estimates, terms = summary._estimates, summary._estimates.terms
    (index,) = estimates.columns.positions([column])
    if is_number:
        places = values.drop_nulls().to_numpy()
        totals, origin = weights[: len(places)].cumsum(), terms.origins.get(index, 0.0)
        if index not in terms.origins and not places[0] <= 0 <= places[-1]:
            origin = float(places[totals.searchsorted(totals[-1] / 2)])
            outputs = by_output(estimates.effect(column, origin=origin))
        measure += f" against {origin:,.6g}"
        if values.has_nulls():
            name += f" ({weights[-1] / weights.sum():.1%} of the weight is missing, and counts as the mean)"
        shown = np.arange(len(places))
    else:
        shown = heaviest(weights)
        places, is_null = np.arange(len(shown)), np.all([rows["estimate"].is_null() for rows in outputs], axis=0)
        levels = values.fill_null(MISSING).to_list()
        name_places(ax, [levels[i] + (" (no estimate)" if is_null[i] else "") for i in shown], is_new)
        if len(shown) < len(values):
            name += f" (the {len(shown)} {'heaviest' if summary.rows else 'first'} of {len(values):,} levels)"
    ax.axhline(1 if summary.ratio_name else 0, color="0.6", lw=0.8)
    lines = []
    for k, rows in enumerate(outputs):
        figures = rows[shown].select("estimate", "low", "high").to_numpy().T
        centre, low, high = as_ratios(figures) if summary.ratio_name else figures
        colour, label = f"C{k % 10}", rows["output"][0] if len(outputs) > 1 else None
        if is_number:
            ax.fill_between(places, low, high, color=colour, alpha=0.25, lw=0)
            lines += ax.plot(places, centre, color=colour, label=label)
        else:
            own = places + 0.7 * ((k + 0.5) / len(outputs) - 0.5)
            ax.vlines(own, low, high, color=colour, lw=1.5)
            lines += ax.plot(own, centre, MARKERS[k % len(MARKERS)], color=colour, ms=4.5, label=label)
    if is_number and all(rows["estimate"].has_nulls() for rows in outputs):
        name += " (no estimate)"
    if index in terms.conditions:
        name += f", where {' and '.join(terms.conditions[index])}"
    if summary.ratio_name:
        ax.set_yscale("log")
    add_weights(ax, *_as_bars(places, weights[shown]))
    if summary.ratio_name:
        use_ratios(ax.yaxis)
    label_axes(ax, name, measure + (f", with its {summary.interval_name}" if summary.errors else ""))
    ax.set_title(summary.title, parse_math=False, fontsize="medium")
    if len(outputs) > 1:
        add_legend(ax, lines, **BESIDE)
    return ax


def _as_bars(places: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Share the weights out among even steps, if places are so crowded that their bars would hide one another."""
    if (np.diff(places) >= np.ptp(places) / MOST_VALUES).all():
        return places, weights
    even, step = np.linspace(places[0], places[-1], GRID_POINTS, retstep=True)
    reaches = np.minimum(np.diff(places), step) / 2  # of the rows that are nearest to each place
    before, after = np.append(0, reaches), np.append(reaches, 0)
    shares = (even[:, None] + step / 2 - places + before) / (before + after)
    return even, np.diff(shares.clip(0, 1) @ weights, prepend=0)
