"""What a sandwich needs to know beside absorbed categories, found by counting rows and clusters as fixest does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gdcore import _native
from gdcore.curvature.pseudo_inverse import score_slices
from gdcore.curvature.schur import Arrowhead
from gdcore.encoding.groups import Groups
from gdcore.encoding.numbering import number
from gdcore.reports.summary.absorbed import Absorbed
from gdcore.reports.summary.covariance import Meat
from gdcore.reports.summary.sandwich import FEW, ClusterSums, Leverage, flags_of, merged_sums
from gdcore.sources.block import Block

PILOT_ROWS = 4096  # spread over a block: they show that most columns are not rare, which spares reading the rest


class Sample(NamedTuple):
    """Enough rows of a column to tell whether it varies within no cluster, one, or more."""

    clusters: np.ndarray
    values: np.ndarray
    changing: int  # the clusters within which it varies, counted up to 2

    def plus(self, other: Sample) -> Sample:
        return _thinned(np.append(self.clusters, other.clusters), np.append(self.values, other.values))


def _thinned(clusters: np.ndarray, values: np.ndarray) -> Sample:
    distinct, places, _ = number(clusters)
    usual = np.empty(len(distinct))
    usual[places] = values
    others = np.flatnonzero(values != usual[places])
    others = others[np.unique(places[others], return_index=True)[1][:2]]
    needed = places[others] if len(others) > 1 else slice(None)
    return Sample(np.append(distinct[needed], clusters[others]), np.append(usual[needed], values[others]), len(others))


class AbsorbedLeverage(Leverage):
    """Finds the columns that set only one row or cluster apart, or change within only one, but not combinations."""

    information: Absorbed

    def __init__(self, information: Absorbed, clusters: Sequence[Groups]) -> None:
        self.information, self.rest, self.singletons = information, information.objective, information.singletons
        self._clusters = clusters
        rows, kept = information.categories.native(double=True)[1], information.kept.view(np.uint8)
        self._nested = [_native.f64.nested_categories(rows, way.codes, kept) for way in clusters]
        self._by_way = [self._count_apart(way.codes) for way in clusters] or [self._count_apart(None)]
        self.counts = np.min(self._by_way, axis=0)
        for way, are_nested in zip(clusters, self._nested, strict=True):
            if np.any(are_nested):  # so each cluster's own constant is absorbed, and only changes within it count
                self.counts[self._changing_in_one(way.codes)] = 1

    def _count_apart(self, codes: np.ndarray | None) -> np.ndarray:
        """Count the clusters, or rows, with each flag's rarer value. Another column gets 1 if it is 0 in all others."""
        objective, kept, core = self.rest, self.information.kept, self.information.partition.core
        assert core is not None
        moments, core = objective.data.moments, core[objective.free[core]]
        is_flag = flags_of(moments)[core]
        columns = np.append(core, core[is_flag])
        usual = np.append(np.where(is_flag, moments.lowest[core], 0), moments.highest[core[is_flag]])

        def apart(block: Block, rows: np.ndarray | slice, column: int, value: float) -> np.ndarray:
            own = slice(block.start, block.start + len(block))
            chosen = (block.X.take(rows).column(column) != value) & kept[own][rows]
            labels = np.arange(own.start, own.stop)[rows] if codes is None else codes[own][rows]
            return number(labels[chosen]).values[:FEW]

        def of_block(block: Block) -> list[np.ndarray]:
            pilot, found = slice(0, None, len(block) // PILOT_ROWS + 1), []
            for column, value in zip(columns, usual, strict=True):
                labels = apart(block, pilot, column, value)
                found.append(labels if len(labels) == FEW else apart(block, slice(None), column, value))
            return found

        found = objective.blocks.reduce(of_block, lambda a, b: [np.union1d(*p)[:FEW] for p in zip(a, b, strict=True)])
        counts, total = np.full(objective.data.columns, np.inf), FEW if codes is None else codes.max() + 1
        np.minimum.at(counts, columns, [len(labels) for labels in found])
        counts[core[~is_flag & (counts[core] > 1)]] = np.inf
        return np.where(counts < min(FEW, total), counts, np.inf)

    def _changing_in_one(self, codes: np.ndarray) -> np.ndarray:
        """Return the columns that vary within just one cluster, as a tax does that only one state has changed."""
        kept, core = self.information.kept, self.information.partition.core
        assert core is not None
        columns = core[self.rest.free[core] & (self.counts[core] > 1)]

        def sample(block: Block, column: int) -> Sample:
            own = slice(block.start, block.start + len(block))
            # The first rows settle it for small clusters, and scattered rows for large ones.
            for rows in slice(PILOT_ROWS), slice(0, None, len(block) // PILOT_ROWS + 1), slice(None):
                chosen = kept[own][rows]
                found = _thinned(codes[own][rows][chosen], block.X.take(rows).column(column)[chosen])
                if found.changing > 1:
                    break
            return found

        found = self.rest.blocks.reduce(
            lambda block: [sample(block, column) for column in columns], lambda a, b: list(map(Sample.plus, a, b))
        )
        return columns[np.array([each.changing for each in found]) == 1]

    def misses_noise(self, terms: Any, directions: np.ndarray) -> np.ndarray:
        return abs(terms[:, :-1]) @ (self.counts <= 1) > 0

    def lone_columns(self, clusters: Groups) -> tuple[np.ndarray, np.ndarray, int]:
        information, kept = self.information, self.information.kept
        way = next(k for k, each in enumerate(self._clusters) if each is clusters)
        is_lone, are_nested = self._by_way[way] <= 1, self._nested[way]
        for group, is_nested in zip(information.groups, are_nested, strict=True):
            is_lone[group] = is_nested
        count = clusters.size if kept.all() else np.count_nonzero(np.bincount(clusters.codes, kept))
        return is_lone, np.zeros((0, 0)), int(count)

    def nested_rank(self, is_lone: np.ndarray) -> int:
        information, free, rank = self.information, self.rest.free, 0
        for group in self.rest.data.extent.example.groups:
            if not is_lone[group][free[group]].all():
                continue
            if group in information.groups:
                rank += max(information.level_counts[information.groups.index(group)] - 1, 0)
            else:
                rank += int(np.sum((group.start <= information.columns) & (information.columns < group.stop)))
        return int(rank)

    def clustered_meats(self, parameters: np.ndarray, clusters: Groups) -> list[Meat]:
        loss, arithmetic, vectors = self.rest.loss, self.rest.arithmetic, self.information.basis.vectors

        def of_block(block: Block) -> ClusterSums:
            distinct, places = clusters.among(block.start, len(block))
            residuals, first = block.passes(loss, arithmetic).residuals(parameters), 0
            gradients = np.zeros((len(residuals), len(distinct), len(vectors)))
            for rows, scores in score_slices(vectors, arithmetic, block):
                own, first = slice(first, first + len(rows)), first + len(rows)
                factors = np.ascontiguousarray(residuals[:, own])
                _native.f64.add_by_cluster(_native.f64.DenseRows(scores), factors, places[own], gradients)
            return ClusterSums(distinct, np.zeros(len(distinct)), np.zeros((len(distinct), 0)), list(gradients))

        sums = merged_sums(self.rest.blocks, clusters, of_block)
        return [Meat(Arrowhead.of(gradients.T @ gradients)) for gradients in sums.gradients]
