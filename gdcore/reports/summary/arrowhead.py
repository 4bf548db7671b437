"""Symmetric matrices ``[[C, B^T], [B, D]]`` over the coordinates of a `Basis`, for each of k coupled outputs.

C is dense. D has a k by k block for each level and is otherwise 0, since a row has only one level. Neither D nor
the inverse is ever formed whole: the levels are eliminated, which leaves the Schur complement ``C - B^T D^-1 B``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from gdcore.solvers.least_squares.pseudo_inverse import PivotedCholesky


@dataclass(eq=False)
class Arrowhead:
    core: np.ndarray  # C: [output and core coordinate, the same]
    cross: np.ndarray  # B: [level, output, output and core coordinate]
    blocks: np.ndarray  # D: [level, output, output]
    # Clusters join levels, so their D is not 0 elsewhere. Its blocks between each other level and the reference level
    # are all of those that a term needs.
    reference: tuple[int, np.ndarray] | None = None

    @classmethod
    def of(cls, outputs: int, gram: Callable[[int, int], tuple[np.ndarray, np.ndarray]]) -> Arrowhead:
        """From what `Basis.gram` gives for each pair of outputs."""
        for a, b in combinations_with_replacement(range(outputs), 2):
            columns, diagonal = gram(a, b)
            size, levels = columns.shape[1], len(diagonal)
            if not b:
                core, cross = np.empty((outputs, size, outputs, size)), np.empty((levels, outputs, outputs, size))
                blocks = np.empty((levels, outputs, outputs))
            core[a, :, b] = core[b, :, a] = columns[:size]
            cross[:, a, b] = cross[:, b, a] = columns[size:]
            blocks[:, a, b] = blocks[:, b, a] = diagonal
        size *= outputs
        return cls(core.reshape(size, size), cross.reshape(levels, outputs, size), blocks)

    def __add__(self, other: Arrowhead) -> Arrowhead:
        return Arrowhead(self.core + other.core, self.cross + other.cross, self.blocks + other.blocks)


class Inverse:
    """Of an arrowhead H. It raises LinAlgError if a squared pivot, on a unit diagonal, is under `weak`."""

    def __init__(self, matrix: Arrowhead, weak: float) -> None:
        self._outputs, sizes = matrix.blocks.shape[1], matrix.core.diagonal()
        self._size = len(sizes) // self._outputs
        np.linalg.cholesky(matrix.blocks)
        if not (sizes > 0).all():
            raise np.linalg.LinAlgError("A column has no curvature.")
        self._blocks = np.linalg.inv(matrix.blocks)  # D^-1
        self.means = self._blocks @ matrix.cross  # D^-1 B: the core's mean in each level
        self._solve_core: Callable[[np.ndarray], np.ndarray] = np.copy
        if self._size:
            factor = PivotedCholesky(sizes**-0.5, weak, matrix.core - _inner(matrix.cross, self.means))
            if len(factor.weak_directions()):
                raise np.linalg.LinAlgError("Columns depend on one another.")
            self._solve_core = factor.solve

    def solve(self, lines: np.ndarray) -> np.ndarray:
        """For one right-hand side, which has a line for each output."""
        levels = lines[:, self._size :].T[:, :, None]
        core = self._solve_core(lines[:, : self._size].reshape(1, -1) - _inner(levels, self.means))
        levels = self._blocks @ levels - self.means @ core.T
        return np.hstack([core.reshape(self._outputs, self._size), levels[:, :, 0].T])

    def trace(self, matrix: Arrowhead) -> float:
        """Of ``H^-1 @ matrix``."""
        return float(np.trace(self._solve_core(self.within(matrix).core)) + np.vdot(self._blocks, matrix.blocks))

    def variances(self, contrasts: Any, meat: Arrowhead | None = None) -> np.ndarray:
        """``c H^-1 c`` or the sandwich ``c H^-1 meat H^-1 c``, for each output and each sparse row c.

        The meat's core is measured `within` levels.
        """
        size, levels = self._size, contrasts[:, self._size :]
        variances, blocks = np.empty((self._outputs, contrasts.shape[0])), self._blocks
        if meat is not None:
            cross, blocks = self._blocks @ meat.cross, self._blocks @ meat.blocks @ self._blocks
        for k, line in enumerate(variances):
            reduced = -(levels @ self.means[:, k])
            reduced[:, k * size : (k + 1) * size] += contrasts[:, :size].toarray()
            solved = self._solve_core(reduced)
            partner = reduced if meat is None else solved @ meat.core + 2 * (levels @ cross[:, k])
            line[:] = np.einsum("ij,ij->i", solved, partner) + (levels * levels) @ blocks[:, k, k]
            if meat is not None and meat.reference is not None:
                level, shared = meat.reference
                shared = (self._blocks @ shared @ self._blocks[level])[:, k, k]
                line += 2 * (levels @ shared) * levels[:, [level]].toarray()[:, 0]
        return np.maximum(variances, 0)

    def within(self, matrix: Arrowhead) -> Arrowhead:
        """A sum over rows, for a core that is measured from its mean in each level."""
        cross = matrix.cross - matrix.blocks @ self.means
        core = matrix.core - _inner(self.means, cross) - _inner(matrix.cross, self.means)
        return Arrowhead(core, cross, matrix.blocks)


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The sum over levels and outputs of their outer products."""
    return np.tensordot(left, right, axes=([0, 1], [0, 1]))
