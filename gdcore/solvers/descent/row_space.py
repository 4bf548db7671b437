"""Textbook steps on all the rows of a wide table, at a cost that does not depend on its width.

Under L2, a step only rescales the coefficients and adds a mix of the rows. So the steps can be taken on the mix,
through the rows' Gram matrix, and the coefficients are formed once for each burst of steps.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gdcore import _native
from gdcore.matrices import DOUBLE, Dense
from gdcore.matrices.passes import Passes, RowInputs, times_columns
from gdcore.objective import Objective

MOST_ROWS = 512  # the Gram matrix costs a plain step for about every 16 rows
FEW_ROWS = 128  # with which it costs about as much as the rest of a fit
FEWEST_CELLS = 1 << 16  # with fewer, plain steps are done before the Gram matrix is set up
WIDE = 4  # columns a row


def first_step(objective: Objective) -> int | None:
    """The step from which a run uses the Gram matrix, if any. Plain steps have by then cost about as much as it does.

    It does not depend on the length of the run, so that a continued run rounds as an unbroken one does.
    """
    data, penalty, rows = objective.data, objective.penalty, objective.data.extent.rows
    if rows > MOST_ROWS or data.columns < WIDE * rows or data.extent.cells < FEWEST_CELLS:
        return None
    if not (isinstance(data.extent.example, Dense) and penalty.is_isotropic and penalty.scales is None):
        return None
    return max(rows - FEW_ROWS, 0) // 16


class RowSpaceSteps:
    """Moves `arrays`, the parameters and the velocity, as `stepper` would. The rows must be in memory.

    Both are mixes of the rows and of `starts`, which are the rows of the two that were not 0 at the first step.
    `memory` holds the starts and the mixes. That of an earlier fit serves only if it gives the present arrays.
    """

    def __init__(
        self, objective: Objective, stepper: Any, arrays: tuple[np.ndarray, np.ndarray], memory: list[np.ndarray] | None
    ) -> None:
        block = objective.blocks.in_memory()
        assert block is not None
        self._objective, self._block, self._stepper, self._arrays = objective, block, stepper, arrays
        self._columns = Dense(block.X.to_array().T, block.X.threads)  # a tall table, which the kernels read fastest
        self._forming = Passes(self._columns, None, 2 * len(arrays[0]), DOUBLE, RowInputs())
        present = np.vstack(arrays)
        if memory is None:
            used = np.flatnonzero(present[:, :-1].any(axis=1))
            of_rows, of_starts = np.zeros((len(present), len(block))), np.eye(len(present))[:, used]
            self._starts, self._mixes = present[used, :-1], np.column_stack([of_rows, of_starts, present[:, -1]])
        else:
            self._starts, self._mixes = memory[0], memory[1].copy()
        self.is_valid = memory is None or (
            self._mixes.shape == (len(present), len(block) + len(self._starts) + 1)
            and np.array_equal(self._formed(), present)
        )
        if self.is_valid:
            self._gram = self._gram_matrix()
            rows = replace(block, X=Dense(self._gram[: len(block)]))
            self._passes = rows.passes(objective.loss, DOUBLE)

    @property
    def memory(self) -> list[np.ndarray]:
        return [self._starts, self._mixes.copy()]

    @np.errstate(over="ignore", invalid="ignore")  # the kernel then takes no step
    def _gram_matrix(self) -> np.ndarray:
        starts = self._starts
        gram = self._columns.gram(None, DOUBLE)[:-1, :-1]
        if not len(starts):
            return gram.copy()
        across = self._columns.transpose_dot(starts.T)[:, :-1].T
        return np.ascontiguousarray(np.block([[gram, across], [across.T, starts @ starts.T]]))

    def _formed(self) -> np.ndarray:
        """The parameters above the velocity."""
        rows = len(self._block)
        of_rows = np.column_stack([self._mixes[:, :rows], np.zeros(len(self._mixes))])
        formed = times_columns(self._forming, of_rows, self._mixes[:, -1])
        if len(self._starts):
            formed[:, :-1] += self._mixes[:, rows:-1] @ self._starts
        return formed

    def descend(self, rates: np.ndarray, momentum: float) -> np.ndarray:
        """Return the records of the steps taken. The rest, which diverge or need more digits, are for plain steps."""
        objective, wide, outputs = self._objective, self._stepper, len(self._mixes) // 2
        scale = np.append(np.ones(len(self._gram)), objective.fit_intercept)
        stepper = _native.f64.Stepper(
            self._mixes[:outputs], self._mixes[outputs:], scale, objective.penalty.l2, momentum, None,
            wide.growth, wide.least_loss, wide.first_loss,
        )  # fmt: skip
        records = np.array([rates] * 3)
        taken = _native.f64.descend_in_row_space(
            self._passes.native, stepper, rates, self._gram, objective.data.extent.weight, records[0], records[2]
        )
        if taken:
            wide.first_loss = stepper.first_loss
            self._mixes[outputs:] *= bool(momentum)
            self._arrays[0][...], self._arrays[1][...] = self._formed().reshape(2, outputs, -1)
        return records[:, :taken]
