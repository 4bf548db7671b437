"""The quadratic that stands for the rows of earlier calls to `partial_fit`.

The *core* of the columns keeps its whole Hessian, with a block for each class. Sparse columns and the levels of large
categories keep only the diagonal, so a call need touch only the columns that its rows have. Losses here are sums.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace

import numpy as np

from gdcore.curvature.factors import NO_CURVATURE
from gdcore.matrices import Arithmetic, Moments
from gdcore.objective import Dataset, Loss, Penalty
from gdcore.sources.block import Block

MOST_NUMBERS = 2048  # dense columns in the core, which take some 50 ms to factor
QUICK_CORE = 512  # columns: up to here, levels and sparse columns join the core too
MOST_CORE_CELLS = 1 << 23  # of the classes' blocks; beyond this they share one
NUDGE = 1e-4  # of the intercept, by which the skew is measured
LEAST_SHARE = 0.2  # of the usual curvature, which a rare column of a fit keeps though the later rows lack it
GUESS_ROWS = 10  # the usual curvature of a loss counts as so many rows, beside those that were measured


@dataclass(eq=False)
class Earlier:
    """The quadratic, about the model's present coefficients, and the columns' moments. Its fields are saved.

    A call changes the arrays that are as wide as the model only where its rows have a value.
    """

    core: np.ndarray  # the columns whose whole Hessian is kept
    hessians: np.ndarray  # of the core and the intercept: one, or one for each class
    diagonal: np.ndarray  # for the other columns, with a row for each of `hessians`
    gradient: np.ndarray  # a row for each output, whose last entry is the intercept's
    centre: np.ndarray | None  # from which the dense columns are measured, for the sake of their digits
    sums: np.ndarray  # two rows: each column's weighted sum, and sum of squares
    weight: float  # of the rows
    unmeasured: float  # the weight of the rows of an earlier `fit`, whose Hessian the later rows stand in for
    guess: float  # at the mean curvature of those rows
    refreshed: float  # the weight when every coefficient was last brought up to date with the penalty
    skew: float = 0.0  # how the rows' curvature changes with the intercept, as in `Loss.shifted`
    targets: Moments | None = None  # of y, under a log link

    @classmethod
    def of(cls, data: Dataset, loss: Loss, fit_intercept: bool, moments: Moments) -> Earlier:
        """The quadratic for no rows. `moments` say where to centre the columns."""
        X, width = data.extent.example, data.columns
        core = np.flatnonzero(np.broadcast_to(X.centrable, width))
        centre = moments.mean * X.centrable if fit_intercept and len(core) else None
        if len(core) > MOST_NUMBERS:
            core = core[:0]
        elif width <= QUICK_CORE:
            core = np.arange(width)
        elif X.has_quick_columns:
            core = data.blocks.reduce(lambda block: block.X.dense_columns(), lambda first, _: first)
        for group in sorted(X.groups, key=lambda group: group.stop - group.start):
            if len(core) + group.stop - group.start <= QUICK_CORE:
                core = np.union1d(core, np.arange(group.start, group.stop))
        size = len(core) + 1
        blocks = loss.outputs if loss.is_coupled and loss.outputs * size**2 <= MOST_CORE_CELLS else 1
        arrays = np.zeros((blocks, size, size)), np.zeros((blocks, width)), np.zeros((loss.outputs, width + 1))
        return cls(core, *arrays, centre, np.zeros((2, width)), 0.0, 0.0, 0.0, 0.0)

    def after_fit(
        self, moments: Moments, weight: float, gradient: np.ndarray, data: Dataset, loss: Loss, parameters: np.ndarray
    ) -> Earlier:
        """The quadratic for the rows of a fit, of which only the moments are known. `data` shows their curvature."""
        total, skew = curvature_and_skew(data, loss, Arithmetic(True), parameters)
        rows = GUESS_ROWS * data.extent.weight / data.extent.rows
        curvature = (total + rows * loss.usual_curvature(data, 1 / loss.mean_count)) / (data.extent.weight + rows)
        mean = moments.mean if self.centre is None else moments.mean - self.centre
        sums = weight * np.array([mean, moments.variance + mean**2])
        diagonal = np.tile(curvature * sums[1], (len(self.diagonal), 1))
        diagonal[:, self.core] = 0
        return Earlier(
            self.core, self.hessians, diagonal, gradient, self.centre, sums, weight, weight, curvature, weight, skew
        )

    def with_columns(self, places: np.ndarray) -> Earlier:
        """With new levels, each inserted before the column in its place. They join the core while it has room."""
        core, new = self.core + places.searchsorted(self.core, "right"), places + np.arange(len(places))
        new = new if len(core) == self.sums.shape[1] and len(core) + len(new) <= QUICK_CORE else new[:0]
        at = core.searchsorted(new)
        hessians = np.insert(np.insert(self.hessians, at, 0, axis=1), at, 0, axis=2)
        wider = {name: np.insert(getattr(self, name), places, 0, axis=1) for name in ("diagonal", "gradient", "sums")}
        centre = None if self.centre is None else np.insert(self.centre, places, 0)
        return replace(self, core=np.insert(core, at, new), hessians=hessians, centre=centre, **wider)

    def moments(self, columns: np.ndarray | slice = slice(None)) -> Moments:
        """The columns' ranges are not kept, and are given as four deviations to each side, or as far as 0."""
        mean, squares = self.sums[:, columns] / (self.weight or 1)
        variance, centre = np.maximum(squares - mean**2, 0), 0.0 if self.centre is None else self.centre[columns]
        lowest, highest = np.minimum(mean - 4 * np.sqrt(variance), 0), np.maximum(mean + 4 * np.sqrt(variance), 0)
        return Moments(self.weight, mean + centre, variance * self.weight, lowest + centre, highest + centre)

    def core_hessians(self) -> np.ndarray:
        """Those of all the earlier rows. A fit's are taken to be like the later rows', or at first to be diagonal."""
        if not self.unmeasured:
            return self.hessians
        rows, mean = self.hessians.shape[1] / 10 + 1, np.append(self.sums[0, self.core] / self.weight, 1)
        variances = np.maximum(np.append(self.sums[1, self.core] / self.weight, 1) - mean**2, 0)
        guess = rows * self.guess * (np.diag(variances) + np.outer(mean, mean))
        unmeasured = (self.hessians + guess) / (self.weight - self.unmeasured + rows)
        diagonals = np.einsum("kii->ki", unmeasured)
        np.maximum(diagonals, LEAST_SHARE * self.guess * variances, out=diagonals)
        return self.hessians + self.unmeasured * unmeasured

    def refresh(self, coef: np.ndarray, penalty: Penalty, may_fall: bool) -> None:
        """Move each coefficient outside the core to its minimum, in place, as the penalty has changed with the rows.

        A standardised rare column's penalty `may_fall`. Its coefficient then stays: the slope of rows that are already
        fitted well falls with the penalty, which a diagonal quadratic does not show.
        """
        curvatures, thresholds = self.diagonal + penalty.curvature[:-1], penalty.thresholds[:-1]
        pull = self.diagonal * coef - self.gradient[:, :-1]
        step = shrunk(pull, thresholds) / np.maximum(curvatures, NO_CURVATURE) - coef
        step[:, self.core] = 0
        if self.centre is not None:
            step[:, self.centre != 0] = 0
        stays = may_fall & (step * coef > 0)
        coef += step * ~stays
        self.gradient[:, :-1] += np.where(stays, curvatures, self.diagonal) * step
        self.refreshed = self.weight


def shrunk(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return values - values.clip(-thresholds, thresholds)


def curvature_and_skew(
    data: Dataset, loss: Loss, arithmetic: Arithmetic, parameters: np.ndarray
) -> tuple[float, float]:
    """The rows' total curvature in one output, and the slope of its logarithm in the intercept."""
    nudged = parameters.copy()
    nudged[:, -1] += NUDGE

    def totals(block: Block) -> np.ndarray:
        passes = block.passes(loss, arithmetic)
        return np.array([passes.curvatures(each)[1].sum() for each in (parameters, nudged)])

    here, there = (data.blocks.reduce(totals, operator.add) / loss.outputs).tolist()
    return here, math.log(there / here) / NUDGE if 0 < here < np.inf and there else 0.0
