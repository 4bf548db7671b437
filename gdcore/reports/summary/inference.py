"""Which figures are valid for a fit, and the errors, tests and intervals that are."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from gdcore._native import MEANS
from gdcore.encoding.encoder import Encoder
from gdcore.encoding.groups import Groups
from gdcore.encoding.messages import listed, warn
from gdcore.matrices import Partition
from gdcore.objective import Objective, move_origin
from gdcore.reports.summary.absorbed import Absorbed
from gdcore.reports.summary.absorbed_leverage import AbsorbedLeverage
from gdcore.reports.summary.contrasts import Contrasts
from gdcore.reports.summary.covariance import Covariance, Errors
from gdcore.reports.summary.information import Information, centred
from gdcore.reports.summary.optimum import Inform, NotTheOptimum, find_optimum
from gdcore.reports.summary.request import Request
from gdcore.reports.summary.sandwich import Leverage, sandwich
from gdcore.reports.summary.table import Summary, tabulated
from gdcore.sources.block import Block

SAME_WEIGHT = 1e-9  # relatively: sums in another order differ by less
VISIBLE_SHRINKAGE = 0.1  # of an estimate: a penalty that takes less than this gets no note
ALL_BUT_SEPARATED = 0.01  # of the loss of the best constant
OVERDISPERSED = 1.25  # a dispersion at which classical errors are a tenth too small
BY_CHANCE = 1e-3  # the p-value above which so large a dispersion gets no note
# The variance of a term's usual part of a linear predictor, when only rows that are fitted exactly bear on it:
NO_INFORMATION = 1e6
ALONE = "Estimates only: "
NO_OPTIMUM = (
    f"{ALONE}the loss has no finite minimum, since some rows can be fitted exactly, as when classes are separable or "
    "a level's counts are all 0. Merge or drop the levels or columns that do it, or set l2 above 0."
)
SAME_DATA = "Pass the X, y and sample_weight that fit was given, or fit the model to these."


def obstacle(request: Request, stops_early: bool) -> str | None:
    """Say why the fit has no standard errors whatever the data, if that is so."""
    fitted = request.fitted
    if fitted.l1:
        return f"{ALONE}an L1 penalty chooses the terms, so no usual error or test is valid. l1=0 gives them."
    if stops_early:
        return f"{ALONE}early stopping does not end at the optimum. Fit with early_stopping=False."
    if fitted.diagnosis.status == "stopped" and "partial_fit" in str(fitted.diagnosis):
        return f"{ALONE}partial_fit gives no standard errors. For those, call fit on all the rows."
    if fitted.diagnosis.status not in ("converged", "separable"):
        return f"{ALONE}the fit did not converge. {fitted.diagnosis}"
    return None


def without_data(request: Request, reason: str | None) -> Summary:
    terms, outputs = request.terms(), request.outputs()
    estimates = outputs.differences(request.fitted.parameters()) @ terms.contrasts.T
    if request.fitted.diagnosis.status == "separable":
        reason = reason or f"Estimates only. {request.fitted.diagnosis}"
    note = reason or f"{ALONE}for standard errors, pass the data that the model was fitted to."
    return tabulated(request, terms, outputs, estimates, None, [note], request.fitted.moments)


class Inference:
    """Makes a summary from the rows, whose weights in the objective are as the user gave them."""

    _objective: Objective  # of the rows that are not left out
    _parameters: np.ndarray  # that are reported, for that objective's centred columns
    _loss: float  # J there

    def __init__(self, request: Request, objective: Objective, encoder: Encoder) -> None:
        self._request, self._whole = request, objective.centred()
        self._whole.use_double()
        self._outputs, self._notes = request.outputs(encoder.trained), list[str]()
        self._has_class_weights = encoder.class_weights is not None and bool(np.ptp(encoder.class_weights))
        parameters, classes = request.fitted.parameters(), request.fitted.classes
        if encoder.trained is not None and classes is not None:
            parameters = parameters[encoder.trained]
            self._notes.append(f"Left out, having no rows: the class {listed(classes[~encoder.trained])}.")
        if objective.loss.is_coupled:
            parameters -= parameters.mean(axis=0)
        self._fitted, self._all_rows = parameters, _rows_of(objective)
        self._is_quasi = request.errors == "quasi" and not (request.has_dispersion or objective.penalty.l2)

    def estimates_alone(self, reason: str) -> Summary:
        self._objective, self._rows = self._whole, self._all_rows
        self._parameters = move_origin(self._fitted, self._whole.centre)
        self._loss = self._whole.evaluate(self._parameters).loss
        self._notes.insert(0, reason)
        return self._summary(self._request.terms(_occurs(self._whole)), None, self._pearson())

    def with_errors(self, partition: Partition, tol: float, clusters: Sequence[Groups]) -> Summary:
        request, fitted, status = self._request, self._request.fitted, self._request.fitted.diagnosis.status
        if abs((weight := self._whole.data.extent.weight) - fitted.weight_seen) > SAME_WEIGHT * weight:
            raise ValueError(
                f"These are not the data that the model was fitted to: their rows weigh {weight:,.10g} in all, and "
                f"those weighed {fitted.weight_seen:,.10g}. {SAME_DATA}"
            )
        inform: Inform = partial(Information, partition=partition, reference=self._outputs.reference)
        if request.is_projected:
            inform = partial(Absorbed, partition=partition)
        try:
            information, self._parameters, self._loss = find_optimum(
                self._whole, self._fitted, inform, tol, status == "converged"
            )
            self._objective = objective = information.objective
            if not objective.loss.is_canonical and (not request.is_sandwich or objective.penalty.l2):
                information.invert(self._parameters, expected=True)
        except (NotTheOptimum, np.linalg.LinAlgError) as error:
            if status == "separable":
                return self.estimates_alone(f"Estimates only. {fitted.diagnosis}")
            if isinstance(error, np.linalg.LinAlgError):
                return self.estimates_alone(NO_OPTIMUM)
            raise ValueError(
                "These are not the data that the model was fitted to: its coefficients are not their optimum. "
                + SAME_DATA
            ) from None
        self._rows, rank = self._all_rows if objective is self._whole else _rows_of(objective), information.rank()
        # A reference level should have rows, then every class, and for a sandwich more than one row or cluster.
        merits = _occurs(objective) * (1 + 2 * ~information.absent.any(axis=0))
        leverage: Leverage | None = None
        if request.is_sandwich and not information.is_shrunk and self._rows > rank:
            if isinstance(information, Absorbed):
                leverage = AbsorbedLeverage(information, clusters)
            else:
                leverage = Leverage(information, clusters)
            merits += _occurs(leverage.rest) & (leverage.counts > 1)
        terms, pearson = request.terms(merits), self._pearson()
        errors = self._errors(information, terms, self._freedom(rank), pearson, leverage, clusters)
        withheld = self._without_estimate(information, terms)
        if information.is_shrunk and information.basis.vectors.shape[0]:
            self._note_shrinkage(information, terms)
        elif request.errors == "classical" and objective.loss.link == "log" and not request.has_dispersion:
            self._note_overdispersion(self._freedom(rank))
        return self._summary(terms, errors, pearson, withheld, rank, len(information.systems))

    def _without_estimate(self, information: Information, terms: Contrasts) -> np.ndarray:
        """Mark, by output and term, the estimates that are infinite or not identified, and name them in notes."""
        unknown = ~information.basis.identifies(self._objective, terms.contrasts)
        infinite = np.zeros((information.systems.size, len(unknown)), bool)
        if information.absent.any():
            lacking = information.absent @ abs(terms.contrasts[:, :-1]).T > 0
            infinite = (lacking | lacking[self._outputs.reference])[information.systems.ravel()]
            self._notes.append(
                f"No finite estimate, for some classes: {listed(terms.names[infinite.any(axis=0)], 20)}. Each rests on "
                "a level or column in which a class never occurs. Merge such levels, or set l2 above 0."
            )
        if self._objective.loss.is_coupled and self._request.fitted.diagnosis.status == "separable":
            variances = information.inverse.variances(information.basis.coordinates(terms.contrasts))
            sizes = np.append(self._objective.sizes, 1)[terms.slots]
            if (runaway := (variances * sizes**2 > NO_INFORMATION) & ~infinite & ~unknown).any():
                infinite |= runaway
                self._notes.append(
                    f"No finite estimate, for some classes: {listed(terms.names[runaway.any(axis=0)], 20)}. Together "
                    "they set a class apart. Merge their levels, or set l2 above 0."
                )
        if left_out := self._all_rows - self._rows:
            separated = unknown & (unknown.any() and information.identifies_on(self._whole, terms.contrasts))
            infinite[:, separated], unknown = True, unknown & ~separated
            named = f"No finite estimate: {listed(terms.names[separated], 20)}. " if separated.any() else ""
            self._notes.insert(
                0,
                f"{named}{left_out:,} of the rows can be fitted exactly, as when a level's counts are all 0 or its "
                "class is separable. They are left out of all but the null deviance. To keep them, merge levels or set "
                "l2 above 0.",
            )
        if unknown.any():
            others = "other terms and the absorbed columns" if terms.absorbed else "other terms"
            self._notes.append(
                f"Not identified: {listed(terms.names[unknown], 20)}. Each is constant, has no rows, or is a "
                f"combination of {others}. Drop or merge columns or levels until none is."
            )
        return infinite | unknown

    def _note_shrinkage(self, information: Information, terms: Contrasts) -> None:
        """Name the columns that the penalty shrinks. The share lost is about the posterior variance over the prior."""
        columns = self._request.fitted.terms
        with np.errstate(divide="ignore"):  # what is not penalised has a prior of infinite variance
            priors = (terms.contrasts != 0) @ (1 / information.precisions)
        variances = information.inverse.variances(information.basis.coordinates(terms.contrasts))
        shares = variances.max(axis=0) / priors / (1 + self._objective.loss.is_coupled)
        for index in columns.curves:  # which have a penalty of their own
            shares[np.isin(terms.slots, np.arange(columns.width)[columns.span(index)])] = 0
        shrunk = np.argsort(-shares)[: np.count_nonzero(shares > VISIBLE_SHRINKAGE)]
        positions = dict.fromkeys(np.searchsorted(columns.firsts, terms.slots[shrunk], side="right") - 1)
        if positions:
            self._notes.append(
                f"Shrunk by the penalty, by over {VISIBLE_SHRINKAGE:.0%} and up to about {shares.max():.0%}: "
                f"{listed([columns.name(int(position)) for position in positions], 20)}. Each varies little in its "
                "units, has rare levels, or nearly repeats other columns. l2=0 gives estimates that are not shrunk."
            )

    def _note_overdispersion(self, freedom: float) -> None:
        pearson = self._chi_squared()
        if freedom > 0 and pearson > OVERDISPERSED * freedom and special.chdtrc(freedom, pearson) < BY_CHANCE:
            self._notes.append(
                f"Overdispersion: Pearson's dispersion is {pearson / freedom:.3g}, but these errors take it to be 1. "
                f'cov="quasi" makes them {(pearson / freedom) ** 0.5:.3g} times as large; cov="robust" also allows '
                "for it."
            )

    def _freedom(self, rank: float) -> float:
        """Return the residual degrees of freedom. For a dispersion, a row of k classes counts as k - 1."""
        loss = self._objective.loss
        return self._rows * (loss.outputs - 1 if loss.is_coupled and self._is_quasi else 1) - rank

    def _chi_squared(self) -> float:
        """Return Pearson's statistic for counts or classes: the weighted sum of ``(y - mean) ** 2 / mean``."""
        loss, arithmetic, parameters = self._objective.loss, self._objective.arithmetic, self._parameters

        def squares(block: Block) -> float:
            means = block.passes(loss, arithmetic).predict(parameters, MEANS)[0]
            terms = np.square(loss.observed(block) - means) / np.maximum(means, np.finfo(np.float64).tiny)
            return float(terms.sum() if block.weights is None else (block.weights @ terms).sum())

        return self._objective.blocks.reduce(squares, operator.add)

    def _pearson(self) -> np.ndarray:
        """Sum ``residual * residual / curvature`` for each pair of outputs, if the dispersion is estimated."""
        loss, arithmetic, parameters = self._objective.loss, self._objective.arithmetic, self._parameters
        if not self._request.has_dispersion:
            return np.array([[self._chi_squared()]]) if self._is_quasi else np.empty((0, 0))
        if loss.is_quadratic and loss.outputs == 1 and not self._objective.penalty:  # the summed loss tells
            return np.array([[loss.curvature_bound * max(self._loss, 0) * self._objective.data.extent.weight]])
        return self._objective.blocks.reduce(lambda block: block.pearson(loss, arithmetic, parameters), operator.add)

    def _errors(
        self,
        information: Information,
        terms: Contrasts,
        freedom: float,
        pearson: np.ndarray,
        leverage: Leverage | None,
        clusters: Sequence[Groups],
    ) -> Errors | None:
        objective, kind, has_dispersion = self._objective, self._request.errors, pearson.size > 0
        if not information.basis.vectors.shape[0]:  # the absorbed columns leave no term
            return None
        if information.is_shrunk:
            self._notes.append(
                f"With l2={self._request.fitted.l2:.4g} the estimates are shrunk, the errors and intervals are the "
                "posterior's, and there are no p-values. l2=0 gives them."
            )
            if kind != "classical":
                warn(message := f"The errors are not {kind}, which needs a fit with l2=0.")
                self._notes.append(message)
            kind = "posterior"
        is_sandwich = kind in ("robust", "clustered")
        if freedom <= 0 and (is_sandwich or has_dispersion):
            self._notes.append(f"{ALONE}there are no more rows than parameters, so none is left to measure the error.")
            return None
        if self._has_class_weights and not is_sandwich:
            self._notes[:] = [
                f'{ALONE}class_weight makes {kind} errors wrong. Fit without it, or use l2=0 and cov="robust".'
            ]
            return None
        if leverage is not None:
            errors = sandwich(leverage, self._parameters, terms, self._rows, clusters, self._notes)
        else:
            scales = pearson / freedom if has_dispersion else np.ones((1, 1))
            covariance = Covariance(information.inverse, information.basis.coordinates(terms.contrasts), scales)
            errors = Errors(covariance, np.maximum(covariance.variances(), 0), freedom)
        has_noise = self._loss > objective.loss.rounding(objective.data, double=True)
        if is_exact := (has_dispersion or is_sandwich) and not has_noise:
            self._notes.append("The fit is exact but for rounding, which is all that the errors measure: no p-values.")
        if not (has_dispersion or kind == "clustered"):
            errors = errors._replace(freedom=None)
        return errors._replace(kind=kind, has_tests=kind != "posterior" and not is_exact)

    def _summary(
        self,
        terms: Contrasts,
        errors: Errors | None,
        pearson: np.ndarray,
        withheld: np.ndarray | bool = False,
        rank: float | None = None,
        systems: int = 1,
    ) -> Summary:
        """Tabulate the estimates but those `withheld`, with the goodness of fit. `rank` is that of each system."""
        objective, freedom = self._objective, None if rank is None else max(self._freedom(rank), 0)
        estimates = self._outputs.differences(self._parameters) @ centred(terms.contrasts, objective.centre).T
        estimates[withheld] = np.nan
        total = (self._loss - objective.penalty.value(self._parameters)) * objective.data.extent.weight
        loss, whole = objective.loss, self._whole.data
        deviance, likelihood, dispersion, others = loss.goodness(objective.data, total, pearson.diagonal(), freedom)
        if self._is_quasi:
            likelihood, dispersion = None, float(pearson[0, 0]) / freedom if freedom else None
        null_total = loss.best_constant(whole)[1] * whole.extent.weight
        if errors is not None and self._request.fitted.classes is not None and total < ALL_BUT_SEPARATED * null_total:
            self._notes.append(
                "The classes are all but separated: nearly every fitted probability is 0 or 1. The errors are then too "
                "large to test by, so compare the deviance with the null deviance."
            )
        return replace(
            tabulated(self._request, terms, self._outputs, estimates, errors, self._notes, whole.moments),
            rows=self._rows,
            deviance=deviance,
            null_deviance=loss.outputs * null_total if loss.is_quadratic else deviance + 2 * (null_total - total),
            log_likelihood=likelihood,
            aic=None if rank is None or likelihood is None else 2 * (rank * systems + others - likelihood),
            dispersion=dispersion,
        )


def _rows_of(objective: Objective) -> int:
    return objective.blocks.reduce(lambda block: block.weighted_rows, operator.add)


def _occurs(objective: Objective) -> np.ndarray:
    return objective.data.moments.mean > 0
