"""The record of a fitted model, and the map that applies its coefficients to any table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gdcore.encoding.encoder import checked_moments
from gdcore.encoding.frames import Table
from gdcore.encoding.terms import Terms
from gdcore.matrices import DOUBLE, Arithmetic, Moments, matrix_of
from gdcore.objective import Loss
from gdcore.reports import Diagnosis
from gdcore.selection.path import Path
from gdcore.solvers.driver import History
from gdcore.solvers.online import Earlier
from gdcore.solvers.solver import State
from gdcore.sources.block import Block
from gdcore.sources.source import MemorySource

AS_STORED = Arithmetic()


class Fitted(NamedTuple):
    """All that a fit has learnt. Each fit makes a new record, and `saving` lists the names of its fields in a file."""

    terms: Terms
    coef: np.ndarray
    intercept: Any
    loss: Loss  # which has the link
    classes: Any  # None for a regression
    target_names: tuple[str, ...] | None  # of the columns of a frame y
    precise: bool  # whether float32 rows are predicted in float64
    l2: float
    l1: float
    path: Path | None  # if the penalty was cross-validated
    diagnosis: Diagnosis
    history: History
    state: State  # what a warm start goes on from
    weight_seen: float  # of the rows, over all calls of partial_fit
    measured: Moments | None  # the moments of the encoded training rows, if a fit measured them
    unseen: np.ndarray | None  # outputs x one-hot terms: the coefficient of a new level, if it is not 0
    earlier: Earlier | None = None  # what stands for the rows of the calls to partial_fit that solved
    smoothing: np.ndarray | None = None  # with curves: their ridge on each coefficient, beside the summed loss

    @property
    def moments(self) -> Moments | None:
        return self.measured if self.earlier is None else self.earlier.moments()

    def parameters(self) -> np.ndarray:
        """A new array with a row for each output: its coefficients, and then its intercept."""
        return _joined(self.coef, self.intercept, self.loss.outputs, self.terms.width)

    def effects(self) -> np.ndarray:
        """`parameters` that give the same linear predictor, and in which an unseen level has a coefficient of 0."""
        groups = [self.terms.span(index) for index in self.terms.one_hot]
        return _from_unseen(self.parameters(), groups, self.unseen)


def _joined(coef: np.ndarray, intercept: Any, outputs: int, width: int) -> np.ndarray:
    parameters = np.empty((outputs, width + 1))
    parameters[:, :-1], parameters[:, -1] = coef, intercept
    return parameters


def _from_unseen(parameters: np.ndarray, groups: Sequence[slice], unseen: np.ndarray | None) -> np.ndarray:
    """Measure each category's coefficients from that of an unseen level, in place."""
    if unseen is not None:
        for group, origin in zip(groups, unseen.T, strict=True):
            parameters[:, group] -= origin[:, None]
        parameters[:, -1] += unseen.sum(axis=1)
    return parameters


class LinearMap(NamedTuple):
    """Coefficients and a link to apply to tables. As a snapshot, it keeps a lazy result from changing."""

    owner: str
    terms: Terms
    loss: Loss
    coef: np.ndarray  # a row for each output
    intercept: np.ndarray
    precise: bool
    threads: int
    remedies: str  # for a missing value
    unseen: np.ndarray | None = None

    def apply(self, table: Table, start: int, prediction: int) -> np.ndarray:
        return self.predict(self.encoded(table, start), prediction)

    def encoded(self, table: Table, start: int) -> Block:
        features, offsets = self.terms.read(table, self.owner, start)
        return Block(matrix_of(features, self.threads), start=start, offsets=offsets)

    def predict(self, rows: Block, prediction: int) -> np.ndarray:
        narrow, used = rows.X.narrowed()
        parameters = _joined(self.coef[:, used], self.intercept, self.loss.outputs, narrow.shape[1])
        parameters, block = _from_unseen(parameters, narrow.groups, self.unseen), Block(narrow, offsets=rows.offsets)
        out, finite = block.passes(self.loss, DOUBLE if self.precise else AS_STORED).predict(parameters, prediction)
        if not finite:
            checked_moments(MemorySource(rows), self.terms, self.remedies)
            out, finite = block.passes(self.loss, DOUBLE).predict(parameters, prediction)
            if not finite:
                raise ValueError(
                    f"The linear predictor of {self.owner} overflows on X, or its coefficients are not finite."
                )
        return out
