"""Dask collections as partitions of whole rows, with y and the weights cut where X is."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from gdcore.encoding.faults import counting_from_here
from gdcore.sources.dask import DaskSource, task


def _partitions(collection: Any) -> tuple[list[Delayed], list[float]]:
    """The partitions, and their lengths, which may be NaN."""
    if isinstance(collection, da.Array):
        if any(count > 1 for count in collection.numblocks[1:]):
            collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        return list(collection.to_delayed().ravel()), list(collection.chunks[0])
    if not hasattr(collection, "npartitions"):
        raise TypeError(f"gdcore takes Dask arrays and dataframes, not {type(collection).__name__}.")
    return list(collection.to_delayed()), [np.nan] * collection.npartitions


def _count_rows(partition: Any) -> int:
    return int(partition.shape[0])


def _persisted(collection: Any) -> tuple[list[Delayed], list[int]]:
    """The partitions, each computed once, and the positions of their edges."""
    partitions, lengths = _partitions(collection)
    partitions = list(dask.persist(*partitions, optimize_graph=False))
    if np.isnan(lengths).any():
        lengths = list(DaskSource(partitions).collect(_count_rows))
    return partitions, list(accumulate(map(int, lengths), initial=0))


def _join(cuts: list[tuple[int, int]], *partitions: Any) -> np.ndarray:
    return np.concatenate([np.asarray(part)[a:b] for part, (a, b) in zip(partitions, cuts, strict=True)])


def _cut_at(values: Any, name: str, spans: list[tuple[int, int]]) -> list[Any]:
    if values is None or np.isscalar(values):
        return [values] * len(spans)
    if dask.is_dask_collection(values):
        partitions, edges = _persisted(values)
    else:
        values = np.asarray(values)
        partitions, edges = [], [0, len(values)]
    if edges[-1] != spans[-1][1]:
        raise ValueError(f"X has {spans[-1][1]:,} rows, but {name} has {edges[-1]:,}.")
    if not partitions:
        return [task(values[start:stop]) for start, stop in spans]
    pieces = []
    for start, stop in spans:
        first, last = np.searchsorted(edges, [start, stop - 1], side="right") - 1
        inside = [i for i in range(first, last + 1) if edges[i] < edges[i + 1]]
        cuts = [(max(start - edges[i], 0), stop - edges[i]) for i in inside]
        pieces.append(task(_join)(cuts, *(partitions[i] for i in inside)))
    return pieces


def _as_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def aligned_partitions(X: Any, y: Any, weights: Any) -> DaskSource[tuple[Any, Any, Any, int]]:
    """(X, y, weights, position of the first row) for each partition of X that has rows."""
    partitions, edges = _persisted(X)
    if not edges[-1]:
        raise ValueError("X has no rows.")
    filled = [(part, span) for part, span in zip(partitions, pairwise(edges), strict=True) if span[0] < span[1]]
    spans = [span for _, span in filled]
    pieces = zip(filled, _cut_at(y, "y", spans), _cut_at(weights, "sample_weight", spans), strict=True)
    return DaskSource([task(_as_tuple)(part, y, weights, span[0]) for (part, span), y, weights in pieces])


def float_type(X: Any) -> type[np.floating[Any]]:
    return np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64


def map_lazily(function: Callable[[Any, int], np.ndarray], X: Any, tail: tuple[int, ...], dtype: Any) -> da.Array:
    """A Dask array of ``function(partition, its first row's position)``, whose rows have the shape `tail`."""

    def apply(partition: Any, start: float) -> np.ndarray:
        if not partition.shape[0]:
            return np.empty((0, *tail), dtype)
        result = counting_from_here(function, partition) if np.isnan(start) else function(partition, int(start))
        return result.astype(dtype, copy=False)

    partitions, lengths = _partitions(X)
    pieces = zip(map(task(apply), partitions, accumulate(lengths, initial=0)), lengths, strict=True)
    arrays = [da.from_delayed(piece, (length, *tail), dtype) for piece, length in pieces]
    return da.concatenate(arrays, allow_unknown_chunksizes=True)
