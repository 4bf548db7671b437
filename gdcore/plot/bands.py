"""Actual against expected, in bands of rows."""

from __future__ import annotations

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gdcore._native import MEANS
from gdcore.encoding.curves import exposures
from gdcore.encoding.encoder import Encoder
from gdcore.encoding.parts import Part, column_of
from gdcore.encoding.terms import Terms
from gdcore.models.base import Model
from gdcore.plot.canvas import (
    BESIDE,
    MARKERS,
    MISSING,
    add_legend,
    add_weights,
    axes_or_new,
    heaviest,
    label_axes,
    name_places,
)
from gdcore.sources.source import Source


class Rows(NamedTuple):
    """Each row's sample weight times its exposure, and its outcomes for a unit of exposure, as [output, row]."""

    weights: np.ndarray
    actual: np.ndarray
    expected: np.ndarray

    def means(self, output: int, bands: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the weight, and the actual and expected means, of each band. One with no weight has NaN."""
        weights = np.bincount(bands, self.weights)
        divisors = np.where(weights > 0, weights, np.nan)
        actual, expected = (np.bincount(bands, self.weights * each[output]) / divisors for each in self[1:])
        return weights, actual, expected


def calibration(
    model: Model,
    X: Any,
    y: Any = None,
    by: str | int | None = None,
    *,
    sample_weight: Any = None,
    bands: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Draw the actual outcome against the expected one, in bands of the prediction or of a column.

    A band's outcome is ``sum(weight * y) / sum(weight * exposure)``, and bands hold about equal shares of that
    divisor. Of two classes the second is drawn, and of more, each. `class_weight` does not count.

    Parameters
    ----------
    model : a fitted model
    X, y, sample_weight
        As `score` takes them. Rows that the fit has not seen tell the most.
    by : str or int, optional
        A column of X, which need not be a feature. Each level of a category is a band.
    bands : int
        The most bands of a number.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from gdcore import PoissonRegression
    >>> rows = [{"city": "Lima", "years": 10, "claims": 1}, {"city": "Oslo", "years": 4, "claims": 2}]
    >>> ax = calibration(PoissonRegression(exposure="years").fit(rows, "claims"), rows, "claims", by="city")
    >>> ax.lines[0].get_ydata().round(6)
    array([0.1, 0.5])
    """
    if not isinstance(model, Model):
        raise TypeError(
            f"calibration takes one of gdcore's models, not a {type(model).__name__}. Of a Pipeline, pass the last "
            "step, with X as the others transform it."
        )
    if not (isinstance(bands, Integral) and bands > 0):
        raise ValueError(f"bands must be a whole number above 0, not {bands!r}.")
    if not isinstance(by, str | Integral | None):
        raise TypeError(f"by must be the name or position of a column of X, not a {type(by).__name__}.")
    fitted = model._fitted
    parts = model._open(X, y, sample_weight, fitted.target_names)
    rows = _read(model, X, parts)
    names = fitted.target_names or [f"y{k}" for k in range(len(rows.actual))]
    outputs = dict(enumerate(map(str, names if fitted.classes is None else fitted.classes)))
    measure = "mean" if fitted.classes is None else "share"
    if fitted.classes is not None and len(outputs) == 2:
        outputs, measure = {1: outputs[1]}, f"share of {outputs[1]}"
    for term in fitted.terms.offsets.values():
        measure += f" per unit of {term.label}" if term.role == "exposure" else ""
    if by is None:
        ax = axes_or_new(ax)
        _against_prediction(ax, rows, outputs, int(bands))
        label_axes(ax, f"expected {measure}", f"actual {measure}")
    else:
        codes, labels = _bands_of_column(by, parts, fitted.terms, rows.weights, int(bands))
        is_new, ax = ax is None, axes_or_new(ax)
        note = _along_column(ax, rows, outputs, codes, labels, is_new)
        measure += " (dots are actual, and lines expected)" if len(outputs) > 1 else ""
        label_axes(ax, (by if isinstance(by, str) else f"column {by}") + note, measure)
    ax.set_title(type(model).__name__, fontsize="medium")
    return ax


def _read(model: Model, X: Any, parts: Source[Part]) -> Rows:
    fitted = model._fitted
    terms, linear_map = fitted.terms, model._map(fitted, X)
    encoder = Encoder(linear_map.owner, terms, linear_map.threads, labels=fitted.classes)

    def read(part: Part) -> Rows:
        block, sizes = encoder(part), exposures(terms, terms.match(part.X, linear_map.owner), part.start)
        actual, expected = linear_map.loss.observed(block), linear_map.predict(block, MEANS)
        if actual.shape != expected.shape:
            raise ValueError(f"y has {actual.shape[1]} columns, but the model was fitted to {expected.shape[1]}.")
        return Rows(block.row_weights * sizes, actual.T / sizes, expected.T / sizes)

    rows = Rows(*(np.concatenate(pieces, axis=-1) for pieces in zip(*parts.collect(read), strict=True)))
    if not rows.weights.any():
        raise ValueError("The rows' weights must not all be zero.")
    return rows


def _against_prediction(ax: Axes, rows: Rows, outputs: dict[int, str], bands: int) -> None:
    lines = []
    for k, (output, name) in enumerate(outputs.items()):
        # Rounded, so that dividing by the exposures does not part rows that have the same rate.
        fractions, exponents = np.frexp(rows.expected[output])
        rates = np.ldexp(fractions.round(11), exponents)
        _, actual, expected = rows.means(output, np.searchsorted(_tops(rates, rows.weights, bands)[:-1], rates))
        lines += ax.plot(expected, actual, marker=MARKERS[k % len(MARKERS)], ms=4.5, lw=1, label=name)
    low, high = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot([low, high], [low, high], color="0.6", lw=0.8, zorder=1)
    ax.set(xlim=(low, high), ylim=(low, high))
    if len(lines) > 1:
        add_legend(ax, lines)


def _along_column(
    ax: Axes, rows: Rows, outputs: dict[int, str], codes: np.ndarray, labels: list[str], is_new: bool
) -> str:
    """Draw each band's two means, and return what the axis should say of any bands that are left out."""
    weights, lines = np.bincount(codes, rows.weights), []
    count = np.count_nonzero(weights)
    shown = np.flatnonzero(weights)[heaviest(weights[weights > 0])]
    for k, (output, name) in enumerate(outputs.items()):
        _, actual, expected = rows.means(output, codes)
        (dots,) = ax.plot(actual[shown], "o", ms=4.5, color=f"C{k % 10}", label="actual", zorder=3)
        (line,) = ax.plot(expected[shown], "_", ms=10, color=f"C{k % 10}", label="expected")
        ax.plot([np.nan if labels[band] == MISSING else expected[band] for band in shown], lw=0.8, color=f"C{k % 10}")
        if len(outputs) > 1:
            dots.set_label(name)
        lines += [dots] if len(outputs) > 1 else [dots, line]
    name_places(ax, [labels[band] for band in shown], is_new)
    add_weights(ax, np.arange(len(shown)), weights[shown])
    add_legend(ax, lines, **(BESIDE if len(outputs) > 1 else {}))
    return f" (the {len(shown)} heaviest of {count:,} levels)" if len(shown) < count else ""


def _tops(values: np.ndarray, weights: np.ndarray, bands: int) -> np.ndarray:
    """Return the greatest value of each band. Equal values share a band, and few values have one each."""
    distinct, places = np.unique(values[weights > 0], return_inverse=True)
    if len(distinct) <= bands:
        return distinct
    totals = np.bincount(places, weights[weights > 0]).cumsum()
    return np.unique(distinct[[*np.searchsorted(totals, totals[-1] * np.arange(1, bands) / bands), -1]])


def _bands_of_column(
    by: str | int, parts: Source[Part], terms: Terms, weights: np.ndarray, bands: int
) -> tuple[np.ndarray, list[str]]:
    """Return each row's band, and the bands' labels."""
    name = parts.reduce(lambda part: (given := Terms.of(part.X, {}))[given.positions([by], "by", "is")[0]].name, min)
    known = next((term for term in terms.categories.values() if term.name == name), None)
    if known is not None or all(parts.collect(lambda part: column_of(part.X, by, "by").is_text())):
        pieces = parts.collect(lambda part: column_of(part.X, by, "by").levelled())
        learnt = () if known is None else [known.levels[i] for i in known.level_order]
        met = sorted({level for levels, _ in pieces for level in levels}, key=lambda level: (level is None, level))
        numbers = {level: number for number, level in enumerate(dict.fromkeys([*learnt, *met]))}
        codes = [np.array([numbers[level] for level in levels])[own] for levels, own in pieces]
        return np.concatenate(codes), [MISSING if level is None else level for level in numbers]
    title, remedy = f"by (column {name!r})", "Convert it to numbers or text."
    values = np.concatenate(parts.collect(lambda part: column_of(part.X, by, "by").floats(title, part.start, remedy)))
    is_missing = np.isnan(values)
    tops = _tops(values, weights * ~is_missing, bands)
    band, lows = np.where(is_missing, len(tops), np.searchsorted(tops[:-1], values)), np.full(len(tops) + 1, np.inf)
    np.fmin.at(lows, band[weights > 0], values[weights > 0])
    ranges = zip(lows, tops, strict=False)
    return band, [*(f"{low:.7g}" if low == top else f"{low:.7g} to {top:.7g}" for low, top in ranges), MISSING]
