"""Which figures are valid for a fit, and the errors, tests and intervals that are."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gdcore.encoding.encoder import Encoder
from gdcore.encoding.groups import Groups
from gdcore.encoding.messages import listed, warn
from gdcore.matrices import Partition
from gdcore.objective import Objective, move_origin
from gdcore.reports.summary.arrowhead import Inverse
from gdcore.reports.summary.basis import centred
from gdcore.reports.summary.clusters import ClusterGradients
from gdcore.reports.summary.curvature import Curvature
from gdcore.reports.summary.optimum import NotTheOptimum, exact_optimum
from gdcore.reports.summary.request import Request
from gdcore.reports.summary.table import Summary
from gdcore.reports.summary.terms import Outputs, Terms
from gdcore.sources.block import Block

SAME_WEIGHT = 1e-9  # relatively: sums in another order differ by less
ALONE = "Estimates only: "
NO_OPTIMUM = (
    f"{ALONE}the loss has no finite minimum, since some rows can be fitted exactly, as when classes are separable or "
    "a level's counts are all 0. Merge or drop the levels or columns that do it, or set l2 above 0."
)
SAME_DATA = "Pass the X, y and sample_weight that fit was given, or fit the model to these."


class Errors(NamedTuple):
    values: np.ndarray  # [output, term]; NaN where none is valid
    kind: str
    freedom: float | None  # of Student's t; None for the normal distribution
    has_tests: bool


def obstacle(request: Request, stops_early: bool) -> str | None:
    """Why the fit has no standard errors, whatever the data."""
    fitted = request.fitted
    if fitted.l1:
        return f"{ALONE}an L1 penalty chooses the terms, so no usual error or test is valid. l1=0 gives them."
    if fitted.diagnosis.status == "separable":
        return f"Estimates only. {fitted.diagnosis}"
    if stops_early:
        return f"{ALONE}early stopping does not end at the optimum. Fit with early_stopping=False."
    if fitted.diagnosis.status != "converged":
        return f"{ALONE}the fit did not converge. {fitted.diagnosis}"
    return None


def without_data(request: Request, reason: str | None) -> Summary:
    terms, outputs = request.terms(), request.outputs()
    estimates = outputs.differences(request.fitted.parameters()) @ terms.contrasts.T
    note = reason or f"{ALONE}for standard errors, pass the data that the model was fitted to."
    return _tabulated(request, terms, outputs, estimates, None, [note])


class Inference:
    """A summary from the rows. The objective has their weights as they were given."""

    _loss: float  # J at the parameters

    def __init__(self, request: Request, objective: Objective, encoder: Encoder) -> None:
        self._request, self._objective = request, objective.centred()
        self._objective.use_double()
        self._terms = request.terms(objective.data.moments.mean > 0)
        self._outputs, self._notes = request.outputs(encoder.trained), list[str]()
        self._has_class_weights = encoder.class_weights is not None and bool(np.ptp(encoder.class_weights))
        self._rows = objective.blocks.reduce(lambda block: int(np.count_nonzero(block.row_weights)), operator.add)
        parameters, classes = request.fitted.parameters(), request.fitted.classes
        if encoder.trained is not None and classes is not None:
            parameters = parameters[encoder.trained]
            self._notes.append(f"Left out, having no rows: the class {listed(classes[~encoder.trained])}.")
        if objective.loss.is_coupled:
            parameters -= parameters.mean(axis=0)
        self._parameters = move_origin(parameters, self._objective.centre)
        self._contrasts = centred(self._terms.contrasts, self._objective.centre)

    def estimates_alone(self, reason: str) -> Summary:
        self._notes.insert(0, reason)
        self._loss = self._objective.evaluate(self._parameters).loss
        return self._summary(self._estimates(), None, self._pearson())

    def with_errors(self, partition: Partition, tol: float, clusters: Groups | None) -> Summary:
        objective, fitted = self._objective, self._request.fitted
        if abs((weight := objective.data.extent.weight) - fitted.weight_seen) > SAME_WEIGHT * weight:
            raise ValueError(
                f"These are not the data that the model was fitted to: their rows weigh {weight:,.10g} in all, and "
                f"those weighed {fitted.weight_seen:,.10g}. {SAME_DATA}"
            )
        curvature = Curvature(objective, partition, self._outputs.reference)
        try:
            self._parameters, self._loss, inverse = exact_optimum(curvature, self._parameters, tol)
            if not objective.loss.is_canonical and (self._request.errors == "classical" or objective.penalty):
                inverse = curvature.inverse(self._parameters, expected=True)
        except NotTheOptimum:
            raise ValueError(
                f"These are not the data that the model was fitted to: its weights are not their optimum. {SAME_DATA}"
            ) from None
        except np.linalg.LinAlgError:
            return self.estimates_alone(NO_OPTIMUM)
        rank = float(curvature.systems.shape[1] * curvature.basis.vectors.shape[0])
        if objective.ridge.any():
            rank -= inverse.trace(curvature.ridge)  # the effective number of parameters
        pearson = self._pearson()
        errors = self._errors(curvature, inverse, rank, pearson, clusters)
        estimates, unknown = self._estimates(), ~curvature.basis.identifies(objective, self._terms.contrasts)
        if unknown.any():
            estimates[:, unknown] = np.nan
            self._notes.append(
                f"Not identified: {listed(self._terms.names[unknown], 20)}. Each is constant, has no rows, or is a "
                "combination of other terms. Drop or merge columns or levels until none is."
            )
        return self._summary(estimates, errors, pearson, rank, len(curvature.systems))

    def _estimates(self) -> np.ndarray:
        return self._outputs.differences(self._parameters) @ self._contrasts.T

    def _pearson(self) -> np.ndarray:
        """For each output, if the loss has a dispersion: the sum of ``residual ** 2 / information``."""
        loss, arithmetic, parameters = self._objective.loss, self._objective.arithmetic, self._parameters
        if not loss.has_dispersion:
            return np.empty(0)

        def squares(block: Block) -> np.ndarray:
            information = block.curvatures(loss, arithmetic, parameters, expected=True)
            residuals = block.passes(loss, arithmetic).residuals(parameters)
            ratios = np.divide(residuals, information, out=np.zeros(residuals.shape), where=information > 0)
            return np.einsum("ij,ij->i", ratios, residuals)

        return self._objective.blocks.reduce(squares, operator.add)

    def _errors(
        self, curvature: Curvature, inverse: Inverse, rank: float, pearson: np.ndarray, clusters: Groups | None
    ) -> Errors | None:
        loss, kind, freedom = self._objective.loss, self._request.errors, self._rows - rank
        if self._objective.ridge.any():
            self._notes.append(
                f"With l2={self._request.fitted.l2:.4g} the estimates are shrunk, the errors and intervals are the "
                "posterior's, and there are no p-values. l2=0 gives them."
            )
            if kind != "classical":
                warn(message := f"The errors are not {kind}, which needs a fit with l2=0.")
                self._notes.append(message)
            kind = "posterior"
        is_sandwich = kind in ("robust", "clustered")
        if freedom <= 0 and (is_sandwich or loss.has_dispersion):
            self._notes.append(f"{ALONE}there are no more rows than parameters, so none is left to measure the error.")
            return None
        if self._has_class_weights and not is_sandwich:
            self._notes[:] = [
                f'{ALONE}class_weight makes {kind} errors wrong. Fit without it, or use l2=0 and cov="robust".'
            ]
            return None
        contrasts = self._contrasts @ curvature.basis.vectors.T
        if is_sandwich:
            variances, freedom = self._sandwich(curvature, inverse, contrasts, freedom, clusters)
        else:
            variances = inverse.variances(contrasts) * (pearson[:, None] / freedom if loss.has_dispersion else 1)
        if is_exact := loss.has_dispersion and self._loss <= loss.rounding(self._objective.data, double=True):
            self._notes.append("The fit is exact but for rounding, which is all that the errors measure: no p-values.")
        has_tests = kind != "posterior" and not is_exact
        return Errors(np.sqrt(variances), kind, freedom if loss.is_quadratic else None, has_tests)

    def _sandwich(
        self, curvature: Curvature, inverse: Inverse, contrasts: Any, freedom: float, clusters: Groups | None
    ) -> tuple[np.ndarray, float]:
        """The variances, and their degrees of freedom."""
        if clusters is None:
            meats = (inverse.within(curvature.meat(self._parameters, system)) for system in curvature.systems)
            factor, lone, unit = self._rows / freedom, self._levels_of_one_row(), "row"
        else:
            gradients = ClusterGradients(curvature, self._parameters, clusters)
            if (count := gradients.count) < 2:
                raise ValueError('All the rows are in one cluster. Clustered errors need several; or use cov="robust".')
            meats = (gradients.meat(system, inverse, self._terms.references) for system in curvature.systems)
            factor, lone, unit = count / (count - 1) * (self._rows - 1) / freedom, gradients.support() < 2, "cluster"
            freedom = count - 1
            self._notes.append(f"There are {count:,} clusters.")
        variances = factor * np.vstack([inverse.variances(contrasts, meat) for meat in meats])
        # The gradient of such a column is 0 at the optimum, so the sandwich sees none of its noise.
        lone &= self._objective.free[:-1]
        if (blind := abs(self._terms.contrasts[:, :-1]) @ lone > 0).any():
            variances[:, blind] = np.nan
            self._notes.append(
                f"No valid error: {listed(self._terms.names[blind], 20)}. Each rests on a level or column that only "
                f"one {unit} has. If that is a reference level, choose another."
            )
        return variances, freedom

    def _levels_of_one_row(self) -> np.ndarray:
        data = self._objective.data
        lone = np.zeros(data.columns, bool)
        if groups := data.extent.example.groups:
            counts = data.blocks.reduce(lambda b: b.X.transpose_dot(np.sign(b.row_weights)[:, None])[0], operator.add)
            for group in groups:
                lone[group] = counts[group] == 1
        return lone

    def _summary(
        self,
        estimates: np.ndarray,
        errors: Errors | None,
        pearson: np.ndarray,
        rank: float | None = None,
        systems: int = 1,
    ) -> Summary:
        """`rank` is that of each of the `systems` of outputs."""
        objective, freedom = self._objective, None if rank is None else max(self._rows - rank, 0)
        total = (self._loss - objective.penalty.value(self._parameters)) * objective.data.extent.weight
        deviance, likelihood, dispersion = objective.loss.goodness(objective.data, total, pearson, freedom)
        return replace(
            _tabulated(self._request, self._terms, self._outputs, estimates, errors, self._notes),
            rows=self._rows,
            deviance=deviance,
            log_likelihood=likelihood,
            aic=None if rank is None or likelihood is None else 2 * (rank * systems - likelihood),
            dispersion=dispersion,
        )


@np.errstate(over="ignore")  # of a ratio
def _tabulated(
    request: Request, terms: Terms, outputs: Outputs, estimates: np.ndarray, errors: Errors | None, notes: list[str]
) -> Summary:
    import polars as pl

    nulls, loss, tail = np.full(estimates.shape, np.nan), request.fitted.loss, (1 - float(request.level)) / 2
    deviations = nulls if errors is None else np.where(np.isnan(estimates), np.nan, errors.values)
    statistics = nulls.copy()
    if errors is not None and errors.has_tests:
        np.divide(estimates, deviations, out=statistics, where=deviations > 0)
    if errors is None or errors.freedom is None:
        freedom, tails, quantile = None, special.ndtr(-np.abs(statistics)), -special.ndtri(tail)
    else:
        freedom = float(errors.freedom)
        tails, quantile = special.stdtr(freedom, -np.abs(statistics)), -special.stdtrit(freedom, tail)
    figures = {
        "estimate": estimates,
        "std_error": deviations,
        "statistic": statistics,
        "p_value": 2 * tails,
        "low": estimates - quantile * deviations,
        "high": estimates + quantile * deviations,
    } | ({"ratio": np.exp(estimates)} if loss.ratio else {})
    labels = {} if outputs.names is None else {"output": [name for name in outputs.names for _ in terms.names]}
    labels["term"] = terms.names.tolist() * len(estimates)
    table = pl.DataFrame(labels | {name: values.ravel() for name, values in figures.items()}, nan_to_null=True)
    references = tuple(request.fitted.columns.encoded_name(slot) for slot in terms.references)
    return Summary(
        table=table,
        title=request.owner + (f": {outputs.title}" if outputs.title else ""),
        errors=errors and errors.kind,
        level=float(request.level),
        degrees_of_freedom=freedom,
        ratio_name=loss.ratio,
        references=references,
        notes=tuple(notes),
    )
