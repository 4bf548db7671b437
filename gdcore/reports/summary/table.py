"""The summary that users see, with its tests and intervals, as a frame, text and HTML."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from gdcore.encoding.messages import listed
from gdcore.encoding.terms import Terms
from gdcore.matrices import Moments
from gdcore.reports.summary.contrasts import Contrasts, Outputs
from gdcore.reports.summary.covariance import Errors
from gdcore.reports.summary.estimates import Estimates
from gdcore.reports.summary.profiles import Profiles
from gdcore.reports.summary.request import Request
from gdcore.threads import serial_blas

if TYPE_CHECKING:
    import polars as pl
LABELS = ("output", "term")
MOST_ROWS = 50  # that are printed, which make a page
FIRST_LEVELS = 5  # of each category, in a table that is longer
TEXT_WIDTH = 100  # the notes wrap at about the width of a full table
SMALLEST_P = 1e-300  # a p-value under this is near underflow, and is shown as a bound
NARROW = 0.5  # a column whose whole range is less than this has no change of 1 to speak of
# These stop MathJax, in Jupyter, Colab and VS Code, from reading "$" in a name as the start of a formula.
NO_MATH = "tex2jax_ignore mathjax_ignore"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary:
    """A model's estimates, with their errors. It prints as a table, in a notebook too.

    An interval is ``estimate ± quantile * std_error``, and ``statistic = estimate / std_error``. A figure that
    would not be valid is null or None, and `notes` say why.

    Attributes
    ----------
    table : polars.DataFrame
        `term`, `estimate`, `std_error`, `statistic`, `p_value`, `low` and `high`; `output` first, if there are
        several; and ``ratio = exp(estimate)`` last, under a logit or log link.
    errors : str or None
        "classical", "quasi", "robust", "clustered" or, under an L2 penalty, "posterior".
    level : float
        Of the intervals.
    degrees_of_freedom : float or None
        Of Student's t. None where the normal distribution is used.
    rows : int or None
        Those whose weight is above 0, less any that an infinite coefficient would fit exactly.
    deviance, log_likelihood, aic, dispersion : float or None
        The dispersion is Pearson's, or 1 for Poisson and the classifiers. Tweedie has no likelihood. Under L2,
        the AIC counts the effective number of parameters.
    null_deviance : float or None
        That of an intercept alone, beside any offset or exposure.
    units : dict
        For each number whose usual changes are far from 1, a power of ten near them. The printed ratios are
        for a change of that size. `table` is always for a change of 1.
    curves : dict
        Each curve's effective degrees of freedom, which are 1 for a line. Its row of `table` has only the test that it
        is flat, and `effect` gives its shape.
    references : tuple of str
        The levels from which the others are measured, and the values that were chosen for numbers.
    absorbed : dict
        The count of levels of each column that is absorbed, and so has no terms in the table.
    notes : tuple of str
    title, ratio_name : str
        What the model is, and what its ratios are called, if it has any.

    Examples
    --------
    >>> from gdcore import LinearRegression
    >>> X, y = [[1], [2], [3], [4]], [1, 3, 2, 5]
    >>> summary = LinearRegression().fit(X, y).summary(X, y)
    >>> summary.table["term"].to_list(), summary.degrees_of_freedom, round(summary.deviance, 6)
    (['intercept', 'x0'], 2.0, 2.7)
    """

    table: pl.DataFrame
    title: str
    errors: str | None
    level: float
    degrees_of_freedom: float | None
    ratio_name: str | None
    references: tuple[str, ...]
    absorbed: dict[str, int]
    notes: tuple[str, ...]
    units: dict[str, float]
    curves: dict[str, float | None]
    _estimates: Estimates
    rows: int | None = None
    deviance: float | None = None
    null_deviance: float | None = None
    log_likelihood: float | None = None
    aic: float | None = None
    dispersion: float | None = None

    @property
    def interval_name(self) -> str:
        """Such as "95% confidence interval"."""
        return f"{100 * self.level:.10g}% {'posterior' if self.errors == 'posterior' else 'confidence'} interval"

    @cached_property
    def covariance(self) -> np.ndarray | None:
        """The estimates' covariance, in the order of `table`, with NaN where it is null. None if it has no errors."""
        with serial_blas():
            return self._estimates.covariance()

    @cached_property
    def tests(self) -> pl.DataFrame:
        """A Wald test, for each category, curve or interaction, that its terms are all 0.

        It has `column`, `df`, `statistic` and `p_value`. The statistic is chi-squared, or F for least squares. `df`
        counts the terms that are tested, which are those that are not null; a curve's is its effective number.
        Classes are tested together, and several columns of y each have their rows, by `output`.
        """
        with serial_blas():
            return self._estimates.tests()

    def effect(self, column: str | int, values: ArrayLike | None = None) -> pl.DataFrame:
        """What a column adds to the linear predictor, at each of its levels or along its range: a rating table.

        It is measured from the column's reference, which for a number is 0 unless `summary` was given one. Under a log
        link, a prediction is the intercept's ratio, times each column's `ratio`, times the exposure. An interaction
        multiplies that by the ratio of its own term in `table`, and a column's effect then holds only where the other
        column is at its reference.

        Parameters
        ----------
        column : str or int
            The name or position of a column of X.
        values : array, optional
            Of a number. By default, those that occur. If they are many, even steps and a curve's knots, between which
            linear interpolation of `estimate` is exact.

        Returns
        -------
        polars.DataFrame
            `value`, which is null for missing values; `weight`, the sum of sample weight times exposure over the rows
            at or nearest that value; `estimate`, with its interval from `low` to `high`; and ``ratio =
            exp(estimate)``, under a logit or log link. `output` comes first, if there are several.

        Examples
        --------
        >>> from gdcore import PoissonRegression
        >>> rows = [{"city": "Lima", "years": 10, "claims": 1}, {"city": "Oslo", "years": 4, "claims": 2}]
        >>> effect = PoissonRegression(exposure="years").fit(rows, "claims").summary(rows, "claims").effect("city")
        >>> effect["value"].to_list(), effect["weight"].round(6).to_list(), effect["ratio"].round(6).to_list()
        (['Lima', 'Oslo'], [10.0, 4.0], [1.0, 5.0])
        """
        with serial_blas():
            return self._estimates.effect(column, values)

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def tabulated(
    request: Request,
    terms: Contrasts,
    outputs: Outputs,
    values: np.ndarray,
    errors: Errors | None,
    notes: list[str],
    moments: Moments | None,
) -> Summary:
    """Lay out the estimates, by output and term, with the tests and intervals that their errors give."""
    columns, loss = request.fitted.terms, request.fitted.loss
    profiles = Profiles(columns, request.owner, request.parts, terms.origins)
    estimates = Estimates(
        columns, loss, terms, outputs.names, values, errors, float(request.level), profiles, request.fitted.smoothing
    )
    deviations, statistics = np.sqrt(estimates.variances), np.full(values.shape, np.nan)
    if errors is not None and errors.has_tests:
        np.divide(values, deviations, out=statistics, where=deviations > 0)
    freedom = None if errors is None or errors.freedom is None else float(errors.freedom)
    figures = {
        "estimate": values,
        "std_error": deviations,
        "statistic": statistics,
        "p_value": 2 * special.stdtr(estimates.freedoms, -np.abs(statistics)),
    } | estimates.intervals(values, deviations, estimates.freedoms)
    return Summary(
        table=estimates.table(figures),
        title=request.owner + (f": {outputs.title}" if outputs.title else ""),
        errors=errors and errors.kind,
        level=float(request.level),
        degrees_of_freedom=freedom,
        ratio_name=loss.ratio,
        references=tuple(terms.references),
        absorbed={columns.name(index): columns[index].width for index in terms.absorbed},
        notes=(*_coding_notes(columns, terms), *notes),
        units={} if moments is None else _units(columns, terms, moments),
        curves=estimates.curve_freedoms(),
        _estimates=estimates,
    )


def _coding_notes(columns: Terms, terms: Contrasts) -> Iterator[str]:
    names = ", ".join(f"{_visible(columns.name(index))} ({columns[index].width:,} levels)" for index in terms.absorbed)
    if names:
        yield f"Absorbed, with the intercept: {names}. absorb= chooses such columns."
    if pooled := [columns.name(index) for index in terms.absorbed if None in columns[index].levels]:
        yield f"Missing values share one absorbed level in {listed(pooled)}. If their rows are unrelated, drop them."
    conditions = {index: each for index, each in terms.conditions.items() if index not in terms.absorbed}
    if held := [f"{columns.name(index)!r} at {listed(each)}" for index, each in conditions.items()]:
        yield (
            "Beside an interaction, a column's own terms and effect hold only at the other's reference: "
            f"{'; '.join(held)}. reference= moves that."
        )


def _units(columns: Terms, terms: Contrasts, moments: Moments) -> dict[str, float]:
    """Return the power of ten at or under a wide column's standard deviation, or a narrow one's range."""
    ranges, is_number = moments.highest - moments.lowest, moments.varies
    for index in columns.special:
        is_number[columns.span(index)] = False
    sizes = np.where(ranges < NARROW, ranges, np.maximum(np.sqrt(moments.variance), 1))
    units = np.append(10 ** np.floor(np.log10(np.where(is_number, sizes, 1))), 1)[terms.slots]
    return dict(zip(terms.names[units != 1], units[units != 1].tolist(), strict=True))


def as_text(summary: Summary) -> str:
    columns = []
    for name, cells in _columns(summary).items():
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if name in LABELS else cell.rjust(width) for cell in cells])
    header, *rows = ("  ".join(cells) for cells in zip(*columns, strict=True))
    rule, notes = "-" * len(header), [textwrap.fill(note, TEXT_WIDTH) for note in _notes(summary)]
    return "\n".join([*_heading(summary), "", header, rule, *(row.rstrip() for row in rows), rule, *notes])


def as_html(summary: Summary) -> str:
    columns = _columns(summary)
    sides = ["left" if name in LABELS else "right" for name in columns]

    def line(cells: tuple[str, ...], tag: str) -> str:
        pairs = zip(sides, map(escape, cells), strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align: {side}">{cell}</{tag}>' for side, cell in pairs) + "</tr>"

    header, *rows = zip(*columns.values(), strict=True)
    above, below = ("<br>".join(map(escape, lines)) for lines in (_heading(summary), _notes(summary)))
    table = f"<thead>{line(header, 'th')}</thead><tbody>{''.join(line(row, 'td') for row in rows)}</tbody>"
    return f'<div class="{NO_MATH}"><p>{above}</p><table>{table}</table><p>{below}</p></div>'


def _heading(summary: Summary) -> list[str]:
    figures = {
        "deviance": summary.deviance,
        "null deviance": summary.null_deviance,
        "log-likelihood": summary.log_likelihood,
        "AIC": summary.aic,
        "dispersion": None if summary.dispersion == 1 else summary.dispersion,
    }
    lines = [_visible(summary.title)]
    if summary.rows is not None:
        shown = (f"{name} {value:,.7g}" for name, value in figures.items() if value is not None)
        lines.append("; ".join([f"{summary.rows:,} rows", *shown]))
    if summary.errors is not None:
        freedom = summary.degrees_of_freedom
        student = "" if freedom is None else f"; t with {round(freedom, 1):,.12g} degrees of freedom"
        lines.append(f"{summary.errors.capitalize()} errors; {summary.interval_name}s{student}")
    return lines


def _notes(summary: Summary) -> list[str]:
    notes = [f"Reference levels: {listed(summary.references, 20)}."] if summary.references else []
    if hidden := (count := len(summary.table)) - len(_printed_rows(summary)):
        notes.append(f"{hidden:,} of the {count:,} terms are not shown. They are all in .table.")
    if summary.curves and summary.table["p_value"].is_not_null().any():
        kind = "F" if summary._estimates.loss.is_quadratic else "chi-squared"
        notes.append(f"A curve's statistic is {kind}, and tests that it is flat. effect(column) gives its shape.")
    return [*notes, *summary.notes]


def _printed_rows(summary: Summary) -> np.ndarray:
    """Return the rows that fit on a page. The longest categories are cut first, and then the middle of the table."""
    estimates = summary._estimates
    is_printed = np.tile(estimates.shown, (len(estimates.values), 1))
    for rows in sorted(
        map(estimates.rows_of, [*estimates.columns.categories, *estimates.columns.interactions]), key=len, reverse=True
    ):
        if is_printed.sum() > MOST_ROWS:
            is_printed[:, rows[FIRST_LEVELS:]] = False
    rows = np.flatnonzero(is_printed[:, estimates.shown])
    return np.delete(rows, slice(MOST_ROWS // 2, -MOST_ROWS // 2))


@np.errstate(over="ignore")
def _columns(summary: Summary) -> dict[str, list[str]]:
    """Return each printed column that has figures, header first. Where there is a ratio, the interval is its."""
    import polars as pl

    table, rows = summary.table, _printed_rows(summary)
    shown = table[rows]
    columns = {name: [name, *map(_visible, shown[name])] for name in LABELS if name in table.columns}
    is_curve = [term in summary.curves for term in shown["term"]]
    for row in np.flatnonzero(is_curve).tolist():
        freedom = summary.curves[shown["term"][row]]
        columns["term"][row + 1] += " (curve)" if freedom is None else f" (curve, {freedom:.1f} df)"
    headers = {name: name for name in ("estimate", "std_error", "statistic", "p_value")}
    headers["statistic"] = "z" if summary.degrees_of_freedom is None else "t"
    if summary.ratio_name:
        units = pl.Series("per", [summary.units.get(term, 1.0) for term in shown["term"]])
        logs = {"ratio": "estimate", "low": "low", "high": "high"}
        shown = shown.with_columns(units, **{name: (shown[log] * units).exp() for name, log in logs.items()})
        headers |= {"per": "per"} if (units != 1).any() else {}
        headers |= {"ratio": summary.ratio_name, "low": "ratio low", "high": "ratio high"}
    else:
        headers |= {"low": "low", "high": "high"}
    for name, header in headers.items():
        if name in ("estimate", "per") or table[name].null_count() < len(table):
            columns[name] = [header, *map(partial(_figure, name), shown[name], is_curve)]
    gaps = 2 + np.flatnonzero(np.diff(rows, append=len(table)) > 1)  # after the header, and the row before each
    return {name: np.insert(np.array(cells, object), gaps, "...").tolist() for name, cells in columns.items()}


def _figure(name: str, value: float | None, is_curve: bool = False) -> str:
    if value is None:
        return "" if is_curve else "null"
    if name == "per":
        return "" if value == 1 else f"{value:,.10g}"
    if name == "p_value":
        return f"<{SMALLEST_P}" if value < SMALLEST_P else f"{value:#.3g}"
    if name == "statistic" and abs(value) < 1e6:
        return f"{value:.2f}"
    return f"{value:#.5g}".rstrip(".")


def _visible(name: str) -> str:
    """Spell out any line break or terminal control code in a name."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)
