"""The partitions of several Dask collections, from one graph, so that the work that they share is done once.

A shuffle orders its rows differently at each run. Dask's optimiser would give X a shuffle of its columns and y
another, and so pair rows with other rows' targets: a graph with such a shuffle is therefore run as it was written.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import collections_to_expr
from dask.core import flatten

UNORDERED_SHUFFLES = ("diskshuffle-", "p2pshuffle-", "hashjoinp2p-")  # as Dask names their tasks


class Partitions(NamedTuple):
    keys: list[Any]
    lengths: list[float]  # NaN where unknown


def one_graph(
    collections: Mapping[str, Any], keep_arrays: bool = False
) -> tuple[dict[Any, Any], dict[str, Partitions]]:
    """With `keep_arrays`, arrays are not optimised, which would let go of the futures of a persisted one."""
    collections = {name: _in_whole_rows(collection) for name, collection in collections.items()}
    written = {name: dict(collection.__dask_graph__()) for name, collection in collections.items()}
    shuffles = {name: _shuffles(graph) for name, graph in written.items()}
    arrays = [name for name, collection in collections.items() if isinstance(collection, da.Array)]
    for name in collections.keys() - {"X"}:
        if {"X", name} & {*arrays} and shuffles["X"] and shuffles[name] and not shuffles["X"] & shuffles[name]:
            raise ValueError(
                f"X and {name} come from separate runs of a Dask shuffle (set_index, merge or sort_values), so their "
                "rows may be in different orders. Pass the dataframe's columns without .values or to_dask_array, or "
                "persist the dataframe before taking them."
            )
    graph, keys = {}, {}
    for family in (arrays, [name for name in collections if name not in arrays]):
        if any(shuffles.values()) or (keep_arrays and family is arrays):
            for name in family:
                graph.update(written[name])
                keys[name] = collections[name].__dask_keys__()
        elif family:  # which may fuse a dataframe's partitions into fewer
            plan = collections_to_expr([collections[name] for name in family]).optimize()
            graph.update(plan.__dask_graph__())
            keys.update(zip(family, plan.__dask_keys__(), strict=True))
    lengths = {name: collections[name].chunks[0] if name in arrays else [np.nan] * len(keys[name]) for name in keys}
    return graph, {name: Partitions(list(flatten(keys[name])), list(lengths[name])) for name in collections}


def _in_whole_rows(collection: Any) -> Any:
    if not hasattr(collection, "ndim"):
        raise TypeError(f"gdcore takes Dask arrays and dataframes, not {type(collection).__name__}.")
    if isinstance(collection, da.Array) and any(count > 1 for count in collection.numblocks[1:]):
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def _shuffles(graph: Mapping[Any, Any]) -> set[str]:
    return {key[0] for key in graph if isinstance(key, tuple) and str(key[0]).startswith(UNORDERED_SHUFFLES)}
