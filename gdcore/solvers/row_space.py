"""With more columns than rows, the best weights are a mix of the rows.

So rotate the columns until all but as many as there are rows are zero, and solve that narrow problem. A
rotation changes neither the loss nor the penalty.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gdcore._native import SQUARED
from gdcore.objective import EPSILON, CentredObjective, Problem
from gdcore.solvers.solver import State
from gdcore.sources.block import Block, stack
from gdcore.sources.moments import Moments
from gdcore.sources.source import MemorySource

MOST_ROWS, MOST_CELLS = 4096, 1 << 26
FEW_ROWS = 300  # the rotation costs fewer passes than descent on the wide table would take
UNEVEN_SPREADS = 100.0  # variances that differ this much make that descent slow
REFLECTOR_BLOCK = 32
BURST = 16  # iterations on few rows between rotations back, each of which costs more than an iteration


class RowSpace:
    @staticmethod
    def suits(problem: Problem) -> bool:
        extent = problem.extent
        if extent.sparse or 2 * extent.rows > problem.columns or not 1 < extent.rows <= MOST_ROWS:
            return False
        spreads = np.sort(problem.moments.variance)
        uneven = spreads[-1] > UNEVEN_SPREADS * spreads[len(spreads) // 4]
        return extent.cells <= MOST_CELLS and (problem.loss == SQUARED or extent.rows <= FEW_ROWS or uneven)

    def __init__(self, problem: Problem, start: State, solver_for: Callable[[Problem, State], Any]) -> None:
        self.objective, self.state = CentredObjective(problem), start
        block = problem.blocks.in_memory() or stack(problem.blocks.collect(lambda block: block))
        rows = np.subtract(block.X, self.objective.centre, order="C")
        if block.weights is not None:
            rows[block.weights == 0] = 0
        size = min(REFLECTOR_BLOCK, len(rows))
        self._reflectors, self._factors, _ = lapack.dgeqrt(size, rows.T, overwrite_a=True)
        X = np.tril(self._reflectors[: len(rows)].T)
        sizes = np.abs(X).max(axis=0)
        X[:, sizes <= len(rows) * EPSILON * sizes.max()] = 0  # centred or repeated rows leave only rounding here
        narrow = Block(X, block.y, block.weights, 0, block.threads)
        parameters = start.memory.get("narrow_parameters")
        if (
            parameters is not None
            and parameters.shape[1] == len(rows) + 1
            and np.array_equal(start.centre, self.objective.centre)
        ):
            inner = replace(
                start,
                parameters=parameters,
                centre=start.memory["narrow_centre"],
                memory=start.memory["narrow"],
            )
        else:
            wide = start.about(self.objective.centre)
            weights = lapack.dgemqrt(self._reflectors, self._factors, wide[:, :-1].T, trans="T")[0][: len(rows)]
            inner = replace(
                start,
                parameters=np.column_stack([weights.T, wide[:, -1]]),
                centre=np.zeros(len(rows)),
                memory={},
            )
        self._inner = solver_for(
            replace(
                problem,
                blocks=MemorySource(narrow),
                columns=len(rows),
                measure_columns=lambda: Moments.of(narrow),
            ),
            inner,
        )

    @property
    def verdict(self) -> str | None:
        return self._inner.verdict

    @property
    def loss(self) -> float:
        return self._inner.loss

    def advance(self, iterations: int, steps: int) -> np.ndarray:
        records = self._inner.advance(1, 1)
        burst = min(iterations, steps, BURST) if self._reflectors.shape[1] <= FEW_ROWS else 1
        while self._inner.verdict is None and records.shape[1] < burst:
            records = np.hstack([records, self._inner.advance(1, 1)])
        inner = self._inner.state
        narrow = inner.uncentred()
        weights = np.zeros((len(self._reflectors), len(narrow)), order="F")
        weights[: narrow.shape[1] - 1] = narrow[:, :-1].T
        weights = lapack.dgemqrt(self._reflectors, self._factors, weights, overwrite_c=True)[0]
        self.state = replace(
            inner,
            parameters=np.column_stack([weights.T, narrow[:, -1]]) * self.objective.free,
            centre=self.objective.centre,
            memory={
                "narrow": inner.memory,
                "narrow_parameters": inner.parameters,
                "narrow_centre": inner.centre,
            },
        )
        return records
