"""The held-out loss of each candidate penalty."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from gdcore.objective import Objective
from gdcore.selection.folds import Folds
from gdcore.selection.passes import GramPasses, RowPasses
from gdcore.selection.path import Path
from gdcore.selection.ranges import l1_range, l2_range
from gdcore.selection.tracers import KernelRidge, Mapper, SeparateTracer, SharingTracer, Tracer
from gdcore.solvers.reductions import screened
from gdcore.solvers.solver import Precision, State

SHARED_SIZE = 1024  # coefficients: under L2 alone, the default solver does better with more
POOL_SECONDS = 1e-3  # of a pass: fits that are this slow repay a thread each
MOST_KEPT = 0.75  # of the columns: one copy serves every fit, and spares each fold its own
SCREENED_SPAN = 0.01  # of the present l1: a scan screens the columns for strengths down to this

Strengths = Sequence[float] | Literal["cv"]
Candidate = tuple[float, float]  # l1 and l2


class Settings(NamedTuple):
    l1: Strengths
    l2: Strengths
    rule: str
    precision: Precision
    max_iter: int
    validation: Callable[[State], float] | None  # the loss on the user's own validation rows, in place of folds
    report: Callable[[], Any]  # is called after each candidate


class Search:
    """The fits run on `_passes.objective`, which may have fewer columns than `objective`."""

    def __init__(self, objective: Objective, folds: Folds, settings: Settings) -> None:
        self.objective = objective = objective.centred()
        self._folds, self._settings, data = folds, settings, objective.data
        self._has_l1 = isinstance(settings.l1, str) or any(settings.l1)
        size = data.columns * (data.outputs if objective.loss.is_coupled else 1)
        self._shares_passes = self._has_l1 or size <= min(SHARED_SIZE, data.extent.rows // 2)
        self._shares_passes |= GramPasses.suits(objective, folds)
        self._passes, self._columns = self._passes_on(objective), np.arange(data.columns)
        self._screened_for = np.inf  # the least l1 for which the columns are enough
        self._tracer: Tracer | None = None
        self._ridge = None
        if not (self._shares_passes or settings.validation) and KernelRidge.suits(objective):
            self._ridge = KernelRidge(self._passes)
        self._mapper: Mapper = map
        self._losses: dict[Candidate, np.ndarray] = {}
        self._coefs: dict[Candidate, Any] = {}  # under L1, the nonzero coefficients of the fit to all the rows
        self._latest: list[np.ndarray] = []  # the parameters of each fit, and those under the best candidate
        self._best: list[np.ndarray] = []
        self._least = np.inf  # the best candidate's mean held-out loss
        self._last: Candidate = (np.inf, np.inf)
        self._unfinished = 0

    @property
    def unfinished(self) -> int:
        """How many fits did not converge."""
        return self._unfinished + (0 if self._tracer is None else self._tracer.unfinished)

    def run(self) -> Path:
        data = self.objective.data
        is_slow = data.pass_seconds * data.outputs > POOL_SECONDS and not isinstance(self._passes, GramPasses)
        with ThreadPoolExecutor(data.threads) as pool:
            self._mapper = pool.map if data.threads > 1 and is_slow and data.blocks.in_memory() else map
            self._explore()
        orders = [
            sorted({pair[axis] for pair in self._losses}, reverse=True) if isinstance(given, str) else given
            for axis, given in enumerate(self._settings[:2])
        ]
        candidates = [(a, b) for a, b in product(*orders) if (a, b) in self._losses]
        strengths, coef = np.array(candidates).T.copy(), None
        if self._has_l1:
            values, places = zip(*(self._coefs[pair] for pair in candidates), strict=True)
            arrays = np.concatenate(values), np.concatenate(places), np.cumsum([0, *map(len, places)])
            coef = sparse.csr_array(arrays, (len(candidates), data.outputs * data.columns))
        return Path(strengths[0], strengths[1], np.array([self._losses[pair] for pair in candidates]), coef)

    def _explore(self) -> None:
        """Try every pair of two lists. Scan a penalty that is "cv" at each strength of the other."""
        objective, (l1, l2, rule) = self.objective, self._settings[:3]
        if isinstance(l1, str):
            of_l1 = l1_range(objective)

            def scan_l1(l2: float) -> np.ndarray:
                return of_l1.search(partial(self._loss, l2=l2), rule)

            if isinstance(l2, str):
                l2_range(objective, is_outer=True).search(scan_l1, "min")
            else:
                for strength in sorted(set(l2), reverse=True):
                    scan_l1(strength)
        elif isinstance(l2, str):
            of_l2 = l2_range(objective, is_outer=False)
            for strength in sorted(set(l1), reverse=True):
                of_l2.search(partial(self._loss, strength), rule)
        else:
            self._evaluate(sorted(set(product(l1, l2)), key=lambda pair: pair[::-1], reverse=True))

    def start(self) -> np.ndarray | None:
        """Parameters near those of the best candidate on all the rows, about the objective's centre."""
        if not self._best:
            return None
        is_whole = len(self._best) > len(self._folds.test)
        return self._widened(self._best[-1] if is_whole else np.mean(self._best, axis=0))

    def _loss(self, l1: float, l2: float) -> np.ndarray:
        self._evaluate([(l1, l2)])
        return self._losses[l1, l2]

    def _evaluate(self, candidates: list[Candidate]) -> None:
        """Fit them in turn. The held-out losses of several are found together, from one copy of each fold's rows."""
        if self._ridge is not None:
            for l1, l2 in candidates:
                self._losses[l1, l2] = self._ridge.held_out(l2)
                self._settings.report()
            return
        tracer, waiting = self._tracer_for(min(l1 for l1, _ in candidates)), {}
        for l1, l2 in candidates:
            if l2 != self._last[1] and l1 != self._last[0] and self._latest:  # a new path
                tracer.start_from([self._passes.objective.null_model[0]] * len(self._latest))
            elif l2 > self._last[1] or l1 > self._last[0]:  # a step back, to beside the best
                tracer.start_from(self._best)
            self._last = l1, l2
            self._latest = waiting[l1, l2] = tracer.solve(l1, l2, self._mapper)
            if len(waiting) == self._passes.most_fits or (l1, l2) == candidates[-1]:
                self._record(waiting)
                waiting = {}
            self._settings.report()

    def _record(self, fits: dict[Candidate, list[np.ndarray]]) -> None:
        if (validation := self._settings.validation) is None:
            losses = self._passes.held_out(list(fits.values()))
        else:
            losses = np.array([[validation(State(self._widened(f[-1]), self.objective.centre))] for f in fits.values()])
        for (candidate, parameters), own in zip(fits.items(), losses, strict=True):
            if not self._best or own.mean() < self._least:
                self._best, self._least = parameters, np.nan_to_num(own.mean(), nan=np.inf)
            self._losses[candidate] = own
            if self._has_l1:
                self._coefs[candidate] = self._nonzero(parameters[-1][:, :-1])

    def _nonzero(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients that are not 0, and their places among all the objective's, flattened."""
        outputs, columns = np.divmod(np.flatnonzero(coef != 0), coef.shape[1])
        return coef[outputs, columns], outputs * self.objective.data.columns + self._columns[columns]

    def _passes_on(self, objective: Objective) -> RowPasses:
        if self._shares_passes:
            objective.use_double()
        return (GramPasses if GramPasses.suits(objective, self._folds) else RowPasses)(objective, self._folds)

    def _tracer_for(self, l1: float) -> Tracer:
        """One on the columns that may get a coefficient under this l1."""
        whole, settings, columns = self.objective, self._settings, self._columns
        if l1 < self._screened_for:
            least = l1 * SCREENED_SPAN if isinstance(settings.l1, str) else min(settings.l1)
            # Each fold standardises by its own scales, so then no one threshold holds but 0.
            self._screened_for = least if whole.penalty.scales is None else 0.0
            weakest = whole.with_penalty(replace(whole.penalty, l1=self._screened_for))
            smaller = screened(weakest, self._passes.emphasis, MOST_KEPT)
            objective, columns = smaller or (whole, np.arange(whole.data.columns))
        if len(columns) != len(self._columns):
            places = np.append(columns, -1)
            self._latest, self._best = (
                [self._widened(p).take(places, 1) for p in fits] for fits in (self._latest, self._best)
            )
            self._passes, self._columns, self._unfinished, self._tracer = (
                self._passes_on(objective),
                columns,
                self.unfinished,
                None,
            )
        if self._tracer is None:
            count = len(self._folds.test) + (self._has_l1 or settings.validation is not None)
            kind = SharingTracer if self._shares_passes else SeparateTracer
            self._tracer = kind(self._passes, count, settings.precision, settings.max_iter)
            if self._latest:
                self._tracer.start_from(self._latest)
        return self._tracer

    def _widened(self, parameters: np.ndarray) -> np.ndarray:
        wide = np.zeros(self.objective.null_model[0].shape)
        wide[:, np.append(self._columns, -1)] = parameters
        return wide
