"""Robust and clustered variances, with fixest's corrections for a small sample.

A sandwich cannot see noise that the fit absorbs whatever y is. A row of leverage 1, such as the only one of its level,
always has a residual of 0, and a column that sets one cluster apart has a gradient of 0 in every cluster. `Leverage`
finds both by fitting random targets by least squares, which does not depend on how a column is coded.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gdcore.curvature.factors import PivotedCholesky
from gdcore.curvature.schur import Arrowhead
from gdcore.encoding.groups import Groups
from gdcore.encoding.messages import listed
from gdcore.encoding.numbering import totals
from gdcore.matrices import Moments
from gdcore.matrices.sparse import summing_matrix
from gdcore.objective import Objective
from gdcore.reports.summary.contrasts import Contrasts
from gdcore.reports.summary.covariance import Covariance, Errors, Meat
from gdcore.reports.summary.information import FLAT, Basis, Information, Inverse
from gdcore.reports.summary.optimum import without_rows
from gdcore.sources.block import Block
from gdcore.sources.source import Source

FEW = 10  # rows or clusters: a term that fewer set apart gets degrees of freedom of its own
MOST_GRADIENT_CELLS = 1 << 27  # of the clusters' gradients, which are held whole: a gigabyte
SEED = 0x6D2B79F5  # not one that a user's columns are likely to be drawn from
TARGETS = 2  # one alone would have a residual of about 0, by chance, in some row of ten million
ZERO = 1e-7  # of a residual or gradient of the usual size: more than rounding leaves
NULL_PIVOT = 1e-12  # squared, on a unit diagonal: far under what the basis leaves of a real direction
LEAST_SHARE = 1e-9  # of a term's variance: less is rounding


def sandwich(
    leverage: Leverage,
    parameters: np.ndarray,
    terms: Contrasts,
    rows: int,
    clusters: Sequence[Groups],
    notes: list[str],
) -> Errors:
    """Return robust errors, or clustered ones, and add to the `notes` what qualifies them.

    Rows of leverage 1 count in neither the rows, the rank nor the clusters, and nested levels not in the rank. Of two
    ways of clustering, the one with fewer clusters gives the correction and the degrees of freedom.
    """
    information, singletons = leverage.information, leverage.singletons
    contrasts, outputs = information.basis.coordinates(terms.contrasts), information.systems.shape[1]
    rows, rank = rows - singletons, information.rank() - outputs * singletons
    if singletons:
        notes.append(f"Rows that have a parameter to themselves do not count towards the errors: {singletons:,}.")
    if not clusters:
        unit, factor, freedom = "row", rows / (rows - rank), rows - rank
        invalid = leverage.misses_noise(terms.contrasts, np.zeros((0, 0)))
        meats = _robust_meats(information, parameters)
    else:
        lone, directions, counts = zip(*map(leverage.lone_columns, clusters), strict=True)
        is_lone, count = np.any(lone, axis=0), min(counts)
        if count < 2:
            raise ValueError('All the rows are in one cluster. Clustered errors need several; or use cov="robust".')
        notes.append(f"There are {' and '.join(f'{each:,}' for each in counts)} clusters.")
        rank -= outputs * leverage.nested_rank(is_lone)
        unit, factor, freedom = "cluster", count / (count - 1) * (rows - 1) / (rows - rank), count - 1
        invalid = abs(terms.contrasts[:, :-1]) @ is_lone > 0
        invalid[~invalid] = leverage.misses_noise(terms.contrasts[np.flatnonzero(~invalid)], np.vstack(directions))
        meats = _multiway_meats(leverage, parameters, clusters)
    scales = np.where(np.eye(len(meats), dtype=bool), factor, np.nan)
    covariance = Covariance(information.inverse, contrasts, scales, meats)
    variances = np.where(invalid, np.nan, covariance.variances())
    if len(clusters) > 1 and (negative := variances < 0).any():
        variances[negative] = np.nan
        notes.append(
            f"No valid error: {listed(terms.names[negative.any(axis=0)], 20)}. The two-way variance of each is "
            "negative, as it can be with few clusters. Cluster one way."
        )
    if invalid.any():
        has_reference = (terms.contrasts[np.flatnonzero(invalid)] < 0).nnz  # which is what a difference takes away
        notes.append(
            f"No valid error: {listed(terms.names[invalid], 20)}. Each rests on a level or column that sets only one "
            f"{unit} apart, and its noise can be measured only from several."
            + (" If that is a reference level, choose another." if has_reference else "")
        )
    own_freedom, used = np.full(len(invalid), np.inf), sparse.coo_array(terms.contrasts[:, :-1])
    np.minimum.at(own_freedom, used.row[used.data != 0], np.maximum(leverage.counts[used.col[used.data != 0]] - 1, 1))
    if (rare := (own_freedom < np.inf) & ~invalid).any():
        tested = np.minimum(own_freedom, freedom)
        each = (f"{listed(terms.names[rare & (tested == count)])} on {count:.3g}" for count in np.unique(tested[rare]))
        notes.append(
            f"Tested on few degrees of freedom: {'; '.join(each)}. Each rests on a level or flag that fewer than {FEW} "
            f"{unit}s have, so its error is itself uncertain."
        )
    return Errors(covariance, np.maximum(variances, 0), freedom, own_freedom)


def flags_of(moments: Moments) -> np.ndarray:
    """Mark the columns that have two values."""
    widest = (moments.highest - moments.mean) * (moments.mean - moments.lowest)  # the variance, if it has two values
    return moments.varies & np.isclose(moments.variance, widest, 1e-9, 0)


def _flag_counts(objective: Objective, clusters: Groups | None) -> np.ndarray:
    """Count the rows or clusters with each two-valued column's rarer value. Others, and large counts, get inf."""
    blocks, moments = objective.blocks, objective.data.moments
    flags, counts = np.flatnonzero(flags_of(moments)), np.full(len(moments.mean), np.inf)
    low, step = moments.lowest[flags], (moments.highest - moments.lowest)[flags]
    if not len(flags):
        return counts
    if clusters is None:
        summed = blocks.reduce(lambda b: b.X.transpose_dot(np.sign(b.row_weights)[:, None])[0], operator.add)
        count, high = summed[-1], np.round((summed[flags] - summed[-1] * low) / step)
        counts[flags] = np.minimum(high, count - high)
    else:
        sums = cluster_sums(blocks, clusters, lambda block: np.sign(block.row_weights)[None])
        count, sizes = np.count_nonzero(sums.weights), sparse.csr_array(sums.residuals)
        raised = sparse.coo_array(sparse.csr_array(sums.gradients[0][:, flags]) - sizes @ sparse.csr_array(low[None]))
        high = np.round(raised.data / step[raised.col])  # the rows of a cluster that have the higher value
        with_high = np.bincount(raised.col, high > 0, len(flags))
        only_high = np.bincount(raised.col, high >= np.maximum(sums.residuals[raised.row, 0], 1), len(flags))
        counts[flags] = np.minimum(with_high, count - only_high)
    return np.where(counts < min(FEW, count), counts, np.inf)


def check_affordable(clusters: Groups, dense: int) -> None:
    """Raise if the clusters' gradients are too large, for `dense` coefficients outside the largest category."""
    if clusters.size * dense > MOST_GRADIENT_CELLS:
        raise ValueError(
            f"{clusters.size:,} clusters times {dense:,} coefficients exceed the limit of {MOST_GRADIENT_CELLS:,}. "
            'Use larger clusters or fewer columns. If nearly every row is a cluster of its own, use cov="robust".'
        )


class ClusterSums(NamedTuple):
    """Sums over some rows, for each of the `clusters` that those rows are in."""

    clusters: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray  # [cluster, output]
    gradients: list[Any]  # for each output: [cluster, column], dense or sparse

    def core(self, output: int, basis: Basis) -> np.ndarray:
        """Return one output's gradients in the core coordinates of the basis."""
        slopes, intercepts = basis.vectors[: basis.size, :-1], basis.vectors[: basis.size, [-1]].toarray()[:, 0]
        summed = self.gradients[output] @ slopes.T
        summed = summed.toarray() if sparse.issparse(summed) else summed
        summed += np.outer(self.residuals[:, output], intercepts - slopes @ basis.centre)
        return summed


def _stacked(pieces: Sequence[Any]) -> Any:
    if any(map(sparse.issparse, pieces)):
        return sparse.vstack([sparse.csr_array(piece) for piece in pieces])
    return np.vstack(pieces)


def _merged(pieces: list[ClusterSums]) -> ClusterSums:
    if len(pieces) == 1:
        return pieces[0]
    clusters, weights, residuals, gradients = zip(*pieces, strict=True)
    distinct, places = np.unique(np.concatenate(clusters), return_inverse=True)
    mixer = summing_matrix(places, len(distinct), np.ones(len(places)))
    summed = [mixer @ _stacked(each) for each in zip(*gradients, strict=True)]
    return ClusterSums(distinct, mixer @ np.concatenate(weights), mixer @ np.vstack(residuals), summed)


def cluster_sums(blocks: Source[Block], clusters: Groups, residuals_of: Callable[[Block], np.ndarray]) -> ClusterSums:
    """Sum each cluster's gradients. `residuals_of` gives a block's weighted residuals, a row for each output."""

    def of_block(block: Block) -> ClusterSums:
        distinct, places = clusters.among(block.start, len(block))
        residuals, codes, count = residuals_of(block), places.view(np.uint32), len(distinct)
        summed = np.column_stack([totals(codes, count, np.ascontiguousarray(row)) for row in residuals])
        gradients = block.X.cluster_sums(places, count, residuals)
        return ClusterSums(distinct, totals(codes, count, block.weights), summed, gradients)

    return merged_sums(blocks, clusters, of_block)


def merged_sums(blocks: Source[Block], clusters: Groups, of_block: Callable[[Block], ClusterSums]) -> ClusterSums:
    """Add up the blocks' sums."""

    def combine(first: list[ClusterSums], second: list[ClusterSums]) -> list[ClusterSums]:
        pieces = first + second  # merged only now and then, or each block would cost as much as all the clusters
        return [_merged(pieces)] if sum(len(piece.clusters) for piece in pieces) > 2 * clusters.size else pieces

    return _merged(blocks.reduce(lambda block: [of_block(block)], combine))


def _robust_meats(information: Information, parameters: np.ndarray) -> list[Meat]:
    return [Meat(information.robust_meat(parameters, system)) for system in information.systems]


def _multiway_meats(leverage: Leverage, parameters: np.ndarray, clusters: Sequence[Groups]) -> list[Meat]:
    """Return each system's meat. That of two ways is the sum of theirs, less that of their intersections."""
    information, ways = leverage.information, [leverage.clustered_meats(parameters, way) for way in clusters]
    if len(clusters) == 2:
        both = clusters[0].crossed(clusters[1])
        if both.size == len(both.codes):
            overlaps = _robust_meats(information, parameters)
        else:
            check_affordable(both, information.systems.size * information.basis.size)
            overlaps = leverage.clustered_meats(parameters, both)
        ways.append([meat.negated() for meat in overlaps])
    return [reduce(Meat.plus, meats) for meats in zip(*ways, strict=True)]


class Leverage:
    """Finds the noise that a fit absorbs. `singletons` counts the rows of leverage 1, and `rest` lacks them."""

    def __init__(self, information: Information, clusters: Sequence[Groups]) -> None:
        self.information, objective, basis = information, information.objective, information.basis
        self._objective, self._basis = objective, basis
        if objective.loss.is_quadratic:  # its Hessian is a multiple of the Gram matrix, and so serves for it
            self._inverse, self._multiple = information.inverse, objective.loss.curvature_bound
        else:
            gram = objective.blocks.reduce(lambda block: basis.gram(block, block.row_weights), Arrowhead.plus)
            gram = gram.plus(information.prior()) if information.is_penalised else gram
            self._inverse, self._multiple = Inverse(gram, FLAT, objective.data.threads), 1.0
        self._first_residuals = residuals = self._residuals(0)

        def is_singleton(block: Block) -> np.ndarray:
            return (np.square(residuals(block)) @ np.ones(TARGETS) < ZERO**2) & (block.row_weights > 0)

        self._is_singleton = is_singleton
        self.singletons = objective.blocks.reduce(lambda block: int(is_singleton(block).sum()), operator.add)
        self.rest = without_rows(objective, is_singleton) if self.singletons else objective
        by_way = [_flag_counts(self.rest, way) for way in clusters]
        self.counts = np.min(by_way, axis=0) if clusters else _flag_counts(self.rest, None)

    def _solve(self, targets: Callable[[Block], np.ndarray]) -> np.ndarray:
        """Return ``inv(X^T W X) @ X^T @ targets`` in the coordinates of the basis, with a row for each target."""
        arithmetic = self._objective.arithmetic
        sums = self._objective.blocks.reduce(lambda b: b.X.transpose_dot(targets(b), arithmetic), operator.add)
        return self._inverse.solve(self._multiple * sums @ self._basis.vectors.T)

    def _residuals(self, draw: int) -> Callable[[Block], np.ndarray]:
        """Fit one draw of random targets, and return a function that gives a block's residuals."""
        solution = self._solve(lambda block: _targets(block, draw) * block.row_weights[:, None])
        parameters, arithmetic = np.ascontiguousarray(solution @ self._basis.vectors), self._objective.arithmetic
        return lambda block: _targets(block, draw) - block.X.scores(parameters, arithmetic)

    def misses_noise(self, terms: Any, directions: np.ndarray) -> np.ndarray:
        """Whether each of these contrasts moves with a singleton's y, or along these directions of the basis."""
        contrasts, is_singleton, moves = self._basis.coordinates(terms), self._is_singleton, []
        if self.singletons:
            solution = self._solve(lambda b: _targets(b, 0) * (is_singleton(b) * np.sqrt(b.row_weights))[:, None])
            moves.append(contrasts @ solution.T / self._multiple**0.5)
        if len(directions):
            lengths = np.sqrt(np.vecdot(directions @ self._inverse.core, directions))
            mixtures = np.random.default_rng(SEED).uniform(1, 2, (TARGETS, len(lengths))) / lengths @ directions
            moves.append(contrasts[:, : self._basis.size] @ mixtures.T)
        if not moves:
            return np.zeros(contrasts.shape[0], bool)
        squares = np.square(np.hstack(moves)).sum(axis=1) / LEAST_SHARE
        least = (contrasts * contrasts) @ (1 / self._inverse.diagonal) / np.maximum((contrasts != 0).sum(axis=1), 1)
        invalid = squares > least  # which bounds the variance from below, and spares most terms a solve
        invalid[invalid] = squares[invalid] > self._inverse.variances(contrasts[np.flatnonzero(invalid)])[0]
        return invalid

    def lone_columns(self, clusters: Groups) -> tuple[np.ndarray, np.ndarray, int]:
        """Find the columns, and the directions in the core, that have no gradient in any cluster; and count clusters.

        One draw's gradients span no more directions than there are clusters, so draws go on while they add some.
        """
        data, size = self.rest.data, self._basis.size
        mean_weight = data.extent.weight / data.extent.rows
        meat, squares, directions = np.zeros((size, size)), np.zeros(data.columns), np.zeros((size + 1, size))
        scale = (self._inverse.core.diagonal() / self._multiple / mean_weight) ** -0.5
        for draw in range(size + 1):
            residuals = self._residuals(draw) if draw else self._first_residuals
            sums = cluster_sums(data.blocks, clusters, partial(_weighted, residuals, mean_weight))
            for k, gradients in enumerate(sums.gradients):
                core = sums.core(k, self._basis)
                meat += core.T @ core
                squares += (gradients * gradients).sum(axis=0)
            earlier = len(directions)
            directions = PivotedCholesky(meat.copy(), scale, NULL_PIVOT).weak_directions()
            if len(directions) in (0, earlier):
                break
        columns = (squares <= ZERO**2 * data.extent.rows * data.moments.variance) & self.rest.free[:-1]
        return columns, directions, int(np.count_nonzero(sums.weights))

    def nested_rank(self, is_lone: np.ndarray) -> int:
        """Count the parameters, besides the intercept, of the categories that have each level within one cluster."""
        rest, nested = self.rest, np.zeros(len(is_lone) + 1, bool)
        groups = [g for g in rest.data.extent.example.groups if np.array_equal(is_lone[g], rest.free[g])]
        for group in groups:
            nested[group] = is_lone[group]
        if len(groups) < 2:
            return max(int(nested.sum()) - 1, 0)
        nested[-1] = True
        basis = Basis(rest.replaced(held=rest.held | ~nested), self._basis.partition, is_refined=True)
        return int(basis.vectors.shape[0]) - 1

    def clustered_meats(self, parameters: np.ndarray, clusters: Groups) -> list[Meat]:
        """Return each system's sum over clusters of ``g g^T``, for a cluster's gradient g."""
        information = self.information
        objective, basis, inverse = information.objective, information.basis, information.inverse
        loss, arithmetic, meats = objective.loss, objective.arithmetic, []
        sums = cluster_sums(objective.blocks, clusters, lambda b: b.passes(loss, arithmetic).residuals(parameters))
        for system in information.systems:
            core = np.hstack([sums.core(output, basis) for output in system])
            levels = [sparse.csc_array(sums.gradients[output][:, basis.levels]) for output in system]
            for k, each in enumerate(levels):
                core -= each @ inverse.means[:, k]
            cross = np.stack([each.T @ core for each in levels], axis=1)
            by_level = np.arange(len(system) * len(basis.levels)).reshape(len(system), -1).T.ravel()
            joins = ((1.0, sparse.hstack(levels, "csc")[:, by_level]),) if len(by_level) else ()
            meats.append(Meat(Arrowhead(core.T @ core, cross, np.zeros(inverse.blocks.shape)), joins))
        return meats


def _targets(block: Block, draw: int) -> np.ndarray:
    return np.random.default_rng([SEED, draw, block.start]).random((len(block), TARGETS))


def _weighted(residuals: Callable[[Block], np.ndarray], unit: float, block: Block) -> np.ndarray:
    return residuals(block).T * (block.row_weights / unit)
