"""The partitions of several Dask collections, from one graph, so that the work that they share is done once.

A shuffle orders its rows differently at each run. Dask's optimiser would give X a shuffle of its columns and y
another, and so pair rows with other rows' targets: a graph with such a shuffle is therefore run as it was written.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import collections_to_expr, is_dask_collection
from dask.core import flatten, istask
from dask.task_spec import Alias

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
    is_shuffled = any(map(_shuffles, written.values()))
    arrays = [name for name, collection in collections.items() if isinstance(collection, da.Array)]
    graph, keys = {}, {}
    for family in (arrays, [name for name in collections if name not in arrays]):
        if is_shuffled or (keep_arrays and family is arrays):
            for name in family:
                graph.update(written[name])
                keys[name] = collections[name].__dask_keys__()
        elif family:  # which may fuse a dataframe's partitions into fewer
            plan = collections_to_expr([collections[name] for name in family]).optimize()
            graph.update(plan.__dask_graph__())
            keys.update(zip(family, plan.__dask_keys__(), strict=True))
    lengths = {name: collections[name].chunks[0] if name in arrays else [np.nan] * len(keys[name]) for name in keys}
    return graph, {name: Partitions(list(flatten(keys[name])), list(lengths[name])) for name in collections}


def check_shuffles(given: Mapping[str, Any], together: bool) -> None:
    """Refuse what did not go through the same shuffles as X. Unless computed `together`, none are the same."""
    if len(given) < 2:
        return
    shuffles = {name: _shuffles(v.__dask_graph__()) if is_dask_collection(v) else set() for name, v in given.items()}
    of_X = shuffles.pop("X", set())
    for name, own in shuffles.items():
        if (own != of_X) if together else (own or of_X):
            raise ValueError(
                f"X and {name} do not come from one run of a Dask shuffle (set_index, merge or sort_values), so their "
                f"rows may be in different orders. Pass {name} as the name of a column of X, or persist the dataframe "
                f"whole and then take both X and {name} from it."
            )


def _in_whole_rows(collection: Any) -> Any:
    if not hasattr(collection, "ndim"):
        raise TypeError(f"gdcore takes Dask arrays and dataframes, not {type(collection).__name__}.")
    if isinstance(collection, da.Array) and any(count > 1 for count in collection.numblocks[1:]):
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def _shuffles(graph: Mapping[Any, Any]) -> set[str]:
    """Those that are yet to run. A persisted one keeps its name, but its keys stand for results."""
    keys = (key for key in graph if isinstance(key, tuple) and str(key[0]).startswith(UNORDERED_SHUFFLES))
    return {key[0] for key in keys if istask(graph[key]) and not isinstance(graph[key], Alias)}
