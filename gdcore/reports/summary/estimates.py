"""What follows from the terms' estimates and covariance: joint tests, and each column's effect."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse, special
from scipy.sparse import linalg

from gdcore.curvature.factors import PivotedCholesky
from gdcore.encoding.term import Curve, Term
from gdcore.encoding.terms import Terms
from gdcore.objective import Loss
from gdcore.reports.summary.contrasts import Contrasts
from gdcore.reports.summary.covariance import Covariance, Errors
from gdcore.reports.summary.profiles import Profile, Profiles

if TYPE_CHECKING:
    import polars as pl
MOST_COVARIED = 8192  # rows of the table, whose covariance takes half a gigabyte
MOST_FACTORED = 1000  # coefficients in a joint test; more are solved for by conjugate gradients
SINGULAR = 1e-11  # a squared pivot of a correlation matrix that is only rounding
WHOLE = 0.05  # of a degree of freedom: a curve's test takes in one more direction only for more than this
SOLVED = 1e-8  # the relative residual of conjugate gradients, whose square is about the statistic's error


@dataclass(frozen=True, eq=False)
class Estimates:
    columns: Terms
    loss: Loss
    terms: Contrasts
    outputs: list[str] | None  # None for a model with only one
    values: np.ndarray  # [output, term]; NaN where there is none
    errors: Errors | None
    level: float
    profiles: Profiles
    smoothing: np.ndarray | None = None  # the ridge on the coefficients of curves

    @property
    def variances(self) -> np.ndarray:
        """By output and term, with NaN where none is valid."""
        return np.where(np.isnan(self.values), np.nan, np.nan if self.errors is None else self.errors.variances)

    @property
    def freedoms(self) -> np.ndarray:
        """The degrees of freedom of each term's t, which are inf for the normal distribution."""
        errors = self.errors
        each = np.inf if errors is None else np.minimum(errors.freedom or np.inf, errors.own_freedom)
        return np.broadcast_to(each, len(self.terms.names))

    @cached_property
    def shown(self) -> np.ndarray:
        """Whether each term has a row in the table. A curve has just one, which holds its test."""
        shown = np.ones(len(self.terms.names), bool)
        for index in self.columns.curves:
            shown[self.rows_of(index)[1:]] = False
        return shown

    def table(self, figures: dict[str, np.ndarray]) -> pl.DataFrame:
        """Lay out figures, which are [output, term]."""
        import polars as pl

        figures = {name: np.array(values) for name, values in figures.items()}
        for index in self.columns.curves:
            row = self.rows_of(index)[0]
            for values in figures.values():
                values[:, row] = np.nan
            tests = [self._curve_test(index, system)[1:] for system in self._systems]
            figures["statistic"][:, row], figures["p_value"][:, row] = np.array(tests, np.float64).T
        names = pl.Series("term", self.terms.names[self.shown].tolist(), pl.String)
        return self.frame(names, {name: values[:, self.shown] for name, values in figures.items()})

    def curve_freedoms(self) -> dict[str, float | None]:
        """Each curve's effective degrees of freedom, in one output."""
        outputs, curves = len(self.values) if self.loss.is_coupled else 1, self.columns.curves
        if self.errors is None:
            return dict.fromkeys(curve.label for curve in curves.values())
        return {curve.label: float(self._influence(index).trace()) / outputs for index, curve in curves.items()}

    @property
    def _systems(self) -> range:
        return range(1 if self.loss.is_coupled else len(self.values))

    @np.errstate(over="ignore")  # of a ratio
    def intervals(self, values: np.ndarray, deviations: np.ndarray, freedoms: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns `low`, `high` and, under a logit or log link, `ratio`."""
        margins = -special.stdtrit(freedoms, (1 - self.level) / 2) * deviations
        ratios = {"ratio": np.exp(values)} if self.loss.ratio else {}
        return {"low": values - margins, "high": values + margins} | ratios

    def frame(self, labels: pl.Series, figures: dict[str, np.ndarray]) -> pl.DataFrame:
        """Lay out figures, which are [output, label], with a row for each output and label."""
        import polars as pl

        outputs = {"output": [name for name in self.outputs for _ in range(len(labels))]} if self.outputs else {}
        repeated = {labels.name: pl.concat([labels] * len(self.values))}
        return pl.DataFrame(outputs | repeated | {name: v.ravel() for name, v in figures.items()}, nan_to_null=True)

    def covariance(self) -> np.ndarray | None:
        if self.errors is None:
            return None
        if self.values.size > MOST_COVARIED:
            raise ValueError(
                f"The covariance of {self.values.size:,} terms is too large; the limit is {MOST_COVARIED:,}. "
                "Their errors are in .table, and each column's joint test is in .tests."
            )
        covariance, is_null = self.errors.covariance, np.isnan(self.variances).ravel()
        first = covariance.matrix(0)
        matrix = np.kron(covariance.scales, first)
        for k in range(1, len(covariance.meats or ())):
            own = slice(k * len(first), (k + 1) * len(first))
            matrix[own, own] = covariance.scales[k, k] * covariance.matrix(k)
        matrix[is_null] = matrix[:, is_null] = np.nan
        if not self.columns.curves:
            return matrix
        is_curve = np.isin(self.terms.slots, self.columns.firsts[list(self.columns.curves)])
        is_curve, shown = (np.tile(marks, len(self.values)) for marks in (is_curve, self.shown))
        matrix[is_curve] = matrix[:, is_curve] = np.nan
        return matrix[np.ix_(shown, shown)]

    def tests(self) -> pl.DataFrame:
        import polars as pl

        tested = {index: term.label for index, term in self.columns.special.items() if term.width}
        tested = {index: label for index, label in tested.items() if index not in self.terms.absorbed}
        names = [""] if self.loss.is_coupled or self.outputs is None else self.outputs
        rows = [
            (name, label, *(self._curve_test if index in self.columns.curves else self._test)(index, system))
            for system, name in enumerate(names)
            for index, label in tested.items()
        ]
        schema = {"output": str, "column": str, "df": int, "statistic": float, "p_value": float}
        schema |= {"df": float} if self.columns.curves else {}
        frame = pl.DataFrame(rows, schema, orient="row")
        return frame if len(names) > 1 else frame.drop("output")

    def _test(self, index: int, system: int) -> tuple[int, float | None, float | None]:
        """Test that a term's rows are all 0, in all of a system's outputs. Those that are null are passed over."""
        rows = self.rows_of(index)
        outputs, errors = slice(None) if self.loss.is_coupled else [system], self.errors
        values, variances = self.values[outputs][:, rows].ravel(), self.variances[outputs][:, rows].ravel()
        if errors is None or not errors.has_tests:
            return int(np.count_nonzero(~np.isnan(values))), None, None
        count, freedom = int(np.count_nonzero(variances > 0)), errors.freedom or np.inf
        if not count or (errors.kind == "clustered" and count > freedom):  # G clusters span only G - 1 directions
            return count, None, None
        if (statistic := _wald(self._covariance_of(index), system, values, variances)) is None:
            return count, None, None
        return count, *self._referred(statistic, count, freedom)

    def _referred(self, statistic: float, count: int, freedom: float) -> tuple[float, float]:
        """Return Wald's statistic, as F for least squares, and its p-value."""
        if self.loss.is_quadratic:
            return statistic / count, float(special.fdtrc(count, freedom, statistic / count))
        return statistic, float(special.chdtrc(count, statistic))

    def _covariance_of(self, index: int) -> Covariance:
        assert self.errors is not None
        return self.errors.covariance.of(sparse.eye_array(len(self.terms.names), format="csr")[self.rows_of(index)])

    def _influence(self, index: int) -> np.ndarray:
        """Return how a curve's coefficients follow those that would fit without its penalty: ``I - H^-1 S``."""
        assert self.smoothing is not None
        inverse, outputs = replace(self._covariance_of(index), meats=None).matrix(0), self.loss.outputs
        shares = np.eye(outputs - 1) - 1 / outputs if self.loss.is_coupled else np.eye(1)
        return np.eye(len(inverse)) - inverse @ np.kron(shares, np.diag(self.smoothing[self.columns.span(index)]))

    def _curve_test(self, index: int, system: int) -> tuple[float | None, float | None, float | None]:
        """Return a curve's effective degrees of freedom, and a test that it is flat.

        The penalty has all but removed most directions, and each would only dilute the test. So it takes those in which
        the curve's values are least certain, as many as ``trace(2 F - F F)`` for the `_influence` F.
        """
        if (errors := self.errors) is None:
            return None, None, None
        outputs, rows = slice(None) if self.loss.is_coupled else [system], self.rows_of(index)
        influence, values, freedom = self._influence(index), self.values[outputs][:, rows], errors.freedom or np.inf
        count = max(int(np.ceil(np.trace(2 * influence - influence @ influence) - WHOLE)), 1)
        effective = float(influence.trace())
        has_too_few_clusters = errors.kind == "clustered" and count > freedom
        if not errors.has_tests or has_too_few_clusters or np.isnan(self.variances[outputs][:, rows]).any():
            return effective, None, None
        sizes = np.tile(np.sqrt(self.columns.curves[index].variances), len(values))
        matrix = errors.covariance.scales[system, system] * self._covariance_of(index).matrix(system)
        variances, directions = np.linalg.eigh(matrix * sizes * sizes[:, None])
        statistic = float(((values.ravel() * sizes) @ directions[:, -count:]) ** 2 @ (1 / variances[-count:]))
        return effective, *self._referred(statistic, count, freedom)

    def rows_of(self, index: int) -> np.ndarray:
        """Return the rows of one output's table that belong to a term of the model."""
        span, slots = self.columns.span(index), self.terms.slots
        return np.flatnonzero((span.start <= slots) & (slots < span.stop))

    def effect(self, column: str | int, values: Any = None, origin: float | None = None) -> pl.DataFrame:
        """Return a column's rating table. A number is measured from its reference, unless it is given an `origin`."""
        if any(column == term.name for term in self.columns.interactions.values()):
            raise ValueError(
                f"{column!r} is an interaction, whose terms are in .table. For one column's effect at another level "
                "or value of the other, pass that to summary in reference=."
            )
        (index,) = self.columns.positions([column], "column", "is")
        if index in self.terms.absorbed:
            raise ValueError(
                f"{self.columns[index].title} is absorbed, so this summary has no effect for it. Its levels' estimates "
                "are in the model's summary() without data, or pass an absorb= that does not list it."
            )
        term, profile = self.columns[index], self.profiles.of(index)
        if term.levels and values is not None:
            raise ValueError(f"{term.title} is categorical, so its effect has every level. Leave out values=.")
        origin = self.terms.origins.get(index, 0.0) if origin is None else origin
        labels, weights, design = _at_levels(term, profile) if term.levels else _along(term, profile, values, origin)
        # Each coefficient counts as its row of the table, and a reference level, which has none, as 0.
        rows = self.rows_of(index)
        places = self.terms.slots[rows] - self.columns.firsts[index], rows
        chosen = sparse.csr_array((np.ones(len(rows)), places), (term.width, len(self.terms.names)))
        combinations = sparse.csr_array(design @ chosen)
        estimates = self.values @ combinations.T
        deviations, freedoms = np.full(estimates.shape, np.nan), np.full(len(labels), np.inf)
        if self.errors is not None:
            variances = self.errors.covariance.of(combinations).variances()
            is_valid = ~np.isnan(self.variances @ combinations.T) & (variances >= 0)
            deviations[is_valid], used = np.sqrt(variances[is_valid]), combinations.tocoo()
            np.minimum.at(freedoms, used.row, self.freedoms[used.col])
        figures = {"weight": np.tile(weights, len(estimates)), "estimate": estimates}
        return self.frame(labels, figures | self.intervals(estimates, deviations, freedoms))


def _at_levels(term: Term, profile: Profile | None) -> tuple[pl.Series, np.ndarray, Any]:
    """Return a category's levels, their weights, and the row of the term's encoded columns for each."""
    import polars as pl

    order = term.level_order
    weights = np.full(term.width, np.nan) if profile is None else profile.weights[order]
    labels = pl.Series("value", [term.levels[number] for number in order], pl.String)
    return labels, weights, sparse.eye_array(term.width, format="csr")[order]


def _along(term: Term, profile: Profile | None, values: Any, origin: float) -> tuple[pl.Series, np.ndarray, Any]:
    """Return values of a number, their weights, and the term's encoded columns there less those at the origin."""
    import polars as pl

    if values is not None:
        values = np.array(values, np.float64).ravel()
        profile = Profile(values, np.full(len(values), np.nan))
    if profile is None:
        raise ValueError(f"{term.title} has no range, as the summary has no rows. Give summary X, or pass values=.")
    filled = np.where(np.isnan(profile.values), np.nan if term.fill is None else term.fill, profile.values)
    if not np.isfinite(filled).all():
        raise ValueError(f"values must be finite numbers for column {term.name!r}.")
    design = term.at(filled) - term.at(np.array([origin])) if isinstance(term, Curve) else (filled - origin)[:, None]
    return pl.Series("value", profile.values, nan_to_null=True), profile.weights, sparse.csr_array(design)


def _wald(covariance: Covariance, system: int, values: np.ndarray, variances: np.ndarray) -> float | None:
    """Return ``b^T V^-1 b`` for the values that have a variance, or None if V is not positive definite."""
    kept, scale = np.flatnonzero(variances > 0), covariance.scales[system, system]
    values, factors = values[kept], variances[kept] ** -0.5
    if len(variances) <= MOST_FACTORED:
        factor = PivotedCholesky(scale * covariance.matrix(system)[np.ix_(kept, kept)], factors, SINGULAR)
        return float(factor.solve(values[None])[0] @ values) if len(factor.strong) == len(kept) else None

    def correlate(vector: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(variances), 1))
        whole[kept, 0] = factors * vector
        product = scale * factors * covariance.times(system, whole)[kept, 0]
        if vector @ product < SINGULAR * (vector @ vector):
            raise np.linalg.LinAlgError
        return product

    correlation = linalg.LinearOperator((len(kept),) * 2, correlate, dtype=np.float64)
    try:
        solution, failed = linalg.cg(correlation, factors * values, rtol=SOLVED, maxiter=2 * len(kept))
    except np.linalg.LinAlgError:
        return None
    return None if failed else float(solution @ (factors * values))
