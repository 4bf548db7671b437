"""A matrix with the bases of curves among its columns, which are never made.

A curve is straight between its knots. So a row needs only the number of its piece and the fraction of the way along
it, and any function of the basis is ``start[piece] + rise[piece] * fraction``. The kernels read those as two
categories, the second with the fractions as its values. A small matrix M takes parameters to theirs, and its transpose
takes sums back: ``(X, 1) = (stored, 1) @ M``.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from scipy import sparse

from gdcore._native import SCORES
from gdcore.matrices.coded import Coded
from gdcore.matrices.matrix import Matrix, Partition
from gdcore.matrices.moments import Moments
from gdcore.matrices.passes import DOUBLE, Arithmetic, Passes, RowInputs
from gdcore.matrices.sparse import Sparse


class Bases:
    """How the columns of a curved matrix are made of the stored ones. All the blocks of a fit share one.

    `tables` has each basis's values at the knots, by the position of its pieces among the stored columns. The curve's
    own column of numbers comes just before that position, and its fractions just after.
    """

    def __init__(self, stored: Coded, tables: dict[int, np.ndarray]) -> None:
        self.tables, empty = tables, stored.take(slice(0))
        kept = [position for position in range(len(stored.levels)) if position not in tables]
        levels = [tables[i - 1].shape[1] if i - 1 in tables else stored.levels[i] for i in kept]
        values = {new: empty.values[old] for new, old in enumerate(kept) if old in empty.values}
        self.layout = Coded([empty.columns[i] for i in kept], levels, 1, values)  # the same kinds of column, no rows
        self.sources = np.full(self.layout.shape[1] + 1, -1)  # the stored column that each is a copy of, if any
        self.blocks: list[tuple[slice, slice, slice, np.ndarray]] = []  # a basis, its pieces, fractions and table
        parts = []
        for new, old in enumerate(kept):
            span, own = self.layout.span(new), stored.span(old)
            if (table := tables.get(old - 1)) is None:
                self.sources[span] = np.arange(own.start, own.stop)
                parts.append(sparse.eye_array(own.stop - own.start))
            else:
                self.blocks.append((span, stored.span(old - 1), own, table))
                parts.append(sparse.coo_array(np.vstack([table[:-1], np.diff(table, axis=0)])))
        self.sources[-1] = stored.shape[1]
        self.matrix = sparse.csr_array(sparse.block_diag([*parts, sparse.eye_array(1)]))
        self.transpose = sparse.csr_array(self.matrix.T)

    def inward(self, parameters: np.ndarray) -> np.ndarray:
        """The stored columns' parameters that give the same linear predictors."""
        return np.ascontiguousarray((self.matrix @ parameters.T).T)

    def outward(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums over the rows of ``(stored, 1)`` into sums over those of ``(X, 1)``."""
        return np.ascontiguousarray((self.transpose @ sums.T).T)

    def stored_shift(self, shift: np.ndarray | None) -> np.ndarray | None:
        """A shift for the stored columns. A basis takes none, since it is made with a mean of 0."""
        if shift is None:
            return None
        out, is_copy = np.zeros(self.sources[-1]), self.sources[:-1] >= 0
        out[self.sources[:-1][is_copy]] = shift[is_copy]
        return out

    def stored_arithmetic(self, arithmetic: Arithmetic) -> Arithmetic:
        return Arithmetic(True, self.stored_shift(arithmetic.shift), self.stored_shift(arithmetic.folded))

    def stored_group(self, group: slice) -> slice:
        return slice(int(self.sources[group.start]), int(self.sources[group.stop - 1]) + 1)

    def stored_factors(self, factors: np.ndarray) -> np.ndarray:
        """Factors of the stored cells' squares that give about the same sum as these of X's."""
        return (self.matrix * self.matrix @ np.append(factors, 0))[:-1]


@final
class Curved(Matrix):
    is_coded, product_seconds = True, Coded.product_seconds

    def __init__(self, stored: Coded, bases: Bases) -> None:
        super().__init__(stored.threads)
        self.stored, self.bases = stored, bases
        self.shape = stored.shape[0], bases.layout.shape[1]
        self.cells, self.groups = stored.cells, bases.layout.groups

    def serial(self) -> Curved:
        return Curved(self.stored.serial(), self.bases)

    def passes(self, loss: Any, arithmetic: Arithmetic, inputs: RowInputs, batch_rows: int = 0) -> Passes:
        return CurvedPasses(self, loss, loss.outputs, arithmetic, inputs)

    def scores(self, parameters: np.ndarray, arithmetic: Arithmetic = DOUBLE) -> np.ndarray:
        return self.stored.scores(self.bases.inward(parameters), self.bases.stored_arithmetic(arithmetic))

    def transpose_dot(self, factors: np.ndarray, arithmetic: Arithmetic = DOUBLE) -> np.ndarray:
        return self.bases.outward(self.stored.transpose_dot(factors, self.bases.stored_arithmetic(arithmetic)))

    def squared_lengths(self, factors: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        return self.stored.squared_lengths(self.bases.stored_factors(factors), self.bases.stored_arithmetic(arithmetic))

    def terms(self, coefficients: np.ndarray, means: np.ndarray) -> np.ndarray:
        bases, stored = self.bases, self.stored
        own_means = bases.stored_shift(means)
        assert own_means is not None
        out = stored.terms(bases.inward(np.append(coefficients, 0))[:-1], own_means)
        for position, (span, *_) in zip(bases.tables, bases.blocks, strict=True):
            out[:, position - 1] += out[:, position] + out[:, position + 1] - coefficients[span] @ means[span]
        return np.delete(out, [position + step for position in bases.tables for step in (0, 1)], axis=1)

    @np.errstate(invalid="ignore", over="ignore")  # which `finite` reports
    def moments(self, weights: np.ndarray | None = None) -> Moments:
        own = self.stored.moments(weights)
        mean, squares, lowest, highest = (
            values[self.bases.sources[:-1]] for values in (own.mean, own.squares, own.lowest, own.highest)
        )
        for span, pieces, fractions, table in self.bases.blocks:
            shares, totals, rises = own.mean[pieces], own.mean[fractions], np.diff(table, axis=0)
            mean[span] = shares @ table[:-1] + totals @ rises
            starts, fraction_squares = table[:-1] - mean[span], own.squares[fractions] + own.weight * totals**2
            within = own.weight * (shares @ starts**2 + 2 * totals @ (starts * rises)) + fraction_squares @ rises**2
            squares[span] = np.maximum(within, 0)
            ends = np.vstack([table[:-1] + rises * end[fractions, None] for end in (own.lowest, own.highest)])
            lowest[span], highest[span] = ends.min(axis=0), ends.max(axis=0)
        return Moments(own.weight, mean, squares, lowest, highest)

    def _partial_gram(
        self, weights: np.ndarray | None, arithmetic: Arithmetic, order: np.ndarray | None, partition: Partition
    ) -> np.ndarray:
        bases = self.bases
        mapping = bases.transpose if partition.core is None else bases.transpose[partition.places]
        places = np.unique(mapping.indices)
        own = Partition(len(places) - 1, places[:-1], tuple(map(bases.stored_group, partition.groups)))
        mapping = mapping[:, places]
        half = (mapping @ self.stored.gram(weights, bases.stored_arithmetic(arithmetic), order, own).T).T
        return np.ascontiguousarray(np.vstack([mapping @ half[: len(places)], half[len(places) :]]))

    def categories(self, groups: Sequence[slice]) -> Coded:
        return self.stored.categories(list(map(self.bases.stored_group, groups)))

    def partitions(self, cells: int) -> list[Partition]:
        return self.bases.layout.partitions(cells)

    def dense_columns(self) -> np.ndarray:
        return self.bases.layout.dense_columns()

    def shiftable(self, moments: Moments) -> np.ndarray:
        return self.centrable

    @property
    def centrable(self) -> np.ndarray:
        return self.bases.layout.centrable

    @property
    def epsilon(self) -> np.ndarray:
        return np.append(self.stored.epsilon, 2.0**-52)[self.bases.sources[:-1]]

    def rounded_columns(self) -> np.ndarray:
        return np.append(self.stored.rounded_columns(), False)[self.bases.sources[:-1]]

    def cell_seconds(self, outputs: int) -> float:
        return self.stored.cell_seconds(outputs)

    def take(self, rows: np.ndarray | slice) -> Curved:
        return Curved(self.stored.take(rows), self.bases)

    def stack(self, others: Sequence[Curved]) -> Curved:
        return Curved(self.stored.stack([other.stored for other in others]), self.bases)

    def column(self, index: int) -> np.ndarray:
        if (source := int(self.bases.sources[index])) >= 0:
            return self.stored.column(source)
        return self.scores(np.eye(1, self.shape[1] + 1, index))[:, 0]

    def cluster_sums(self, clusters: np.ndarray, count: int, factors: np.ndarray) -> list[Any]:
        return [sums @ self.bases.matrix[:-1, :-1] for sums in self.stored.cluster_sums(clusters, count, factors)]

    def to_array(self) -> np.ndarray:
        return np.ascontiguousarray(self.stored.to_array() @ self.bases.matrix[:-1, :-1])

    def arrays(self) -> tuple[Sequence[np.ndarray], Callable[..., Curved]]:
        (arrays, rebuild), bases = self.stored.arrays(), self.bases
        return arrays, lambda *copies: Curved(rebuild(*copies), bases)

    def _transpose(self, shift: np.ndarray | None) -> Sparse:
        product = self.bases.transpose[:-1, :-1] @ self.stored.by_column(self.bases.stored_shift(shift))
        return Sparse(product.sorted_indices(), self.threads)

    def _view(self, kernels: Any) -> Any:
        raise NotImplementedError("The kernels read only the stored columns.")


class CurvedPasses(Passes):
    """Passes over the stored columns, which take and give the parameters of the bases."""

    def __init__(self, X: Curved, loss: Any, outputs: int, arithmetic: Arithmetic, inputs: RowInputs) -> None:
        super().__init__(X.stored, loss, outputs, X.bases.stored_arithmetic(arithmetic), inputs)
        self._bases = X.bases

    def sums(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = super().sums(self._bases.inward(parameters))
        return loss, self._bases.outward(gradient)

    def residuals(self, parameters: np.ndarray) -> np.ndarray:
        return super().residuals(self._bases.inward(parameters))

    def fold_sums(self, parameters: np.ndarray, table: np.ndarray, gradient: bool) -> tuple[np.ndarray, Any]:
        losses, sums = super().fold_sums(self._bases.inward(parameters), table, gradient)
        return losses, self._bases.outward(sums) if gradient else None

    def predict(self, parameters: np.ndarray, prediction: int = SCORES) -> tuple[np.ndarray, bool]:
        return super().predict(self._bases.inward(parameters), prediction)

    def curvatures(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return super().curvatures(self._bases.inward(parameters))

    def rank(
        self, parameters: np.ndarray, factors: np.ndarray, floor: float, start: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return super().rank(self._bases.inward(parameters), self._bases.stored_factors(factors), floor, start)
