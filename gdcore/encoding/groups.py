"""The group that each row belongs to, such as its cluster, from a column of X or an array."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gdcore.encoding.levels import Level, level_names, plain_levels
from gdcore.encoding.numbering import Numbered, number, objects
from gdcore.encoding.parts import Part, check_dask_order, check_indexes, column_of, is_dask
from gdcore.encoding.targets import as_targets
from gdcore.sources.source import Source
from gdcore.streams.stream import Stream

NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


class Groups(NamedTuple):
    codes: np.ndarray  # one for each of all the rows
    size: int  # how many groups there are

    def among(self, start: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct groups of some consecutive rows, and each row's index into those groups."""
        if rows == len(self.codes):
            return np.arange(self.size), self.codes
        values, codes, _ = number(self.codes[start : start + rows])
        return values, codes.astype(np.int32)

    def crossed(self, other: Groups) -> Groups:
        """Return the groups of rows that share both a group of these and one of the others."""
        values, codes, _ = number(self.codes.astype(np.int64) * other.size + other.codes)
        return Groups(codes.astype(np.int32), len(values))


def read_clusters(cluster: Any, X: Any, parts: Source[Part]) -> list[Groups]:
    """Number the clusters of one way of clustering, or of each of a pair."""
    if isinstance(cluster, tuple | list) and len(cluster) != (rows := sum(parts.collect(len))):
        are_ways = isinstance(cluster, tuple) or all(isinstance(way, str) or np.ndim(way) for way in cluster)
        if are_ways and len(cluster) in (1, 2):
            return [read_groups(way, X, parts, f"cluster[{k}]") for k, way in enumerate(cluster)]
        if are_ways:
            raise ValueError(
                f"cluster has {len(cluster):,} entries, but X has {rows:,} rows. Give one column's name, a pair of "
                "them for two-way clusters, or one label for each row."
            )
    return [read_groups(cluster, X, parts, "cluster")]


def read_groups(groups: Any, X: Any, parts: Source[Part], option: str) -> Groups:
    """Number the groups, which are given as the name or position of a column of X, or as a label for each row."""
    pieces: Iterable[Numbered]
    if isinstance(X, Stream) and isinstance(groups, str):  # which may be a column that it drops
        pieces = (as_targets(kept[groups]).numbered() for _, kept in X.parts_with([groups]))
    elif isinstance(groups, str | int):
        pieces = parts.collect(lambda part: column_of(part.X, groups, option).numbered())
    else:
        check_indexes(**{"X": X, option: groups})
        check_dask_order({"X": X, option: groups}, together=False)
        labels, rows = groups.compute() if is_dask(groups) else groups, sum(parts.collect(len))
        if np.shape(labels) != (rows,):
            raise ValueError(
                f"{option} has shape {np.shape(labels)}, but X has {rows:,} rows. "
                "Give one column's name, or one label for each row."
                + (" For two ways, give a pair of those, as (first, second)." if option == "cluster" else "")
            )
        pieces = [as_targets(labels).numbered()]
    pieces = [piece.in_order_met() for piece in pieces]
    if len(pieces) == 1 and pieces[0].values.dtype.kind in "iu":  # none is missing, and no two have one name
        return Groups(pieces[0].codes.astype(np.int32), len(pieces[0].values))
    numbers: dict[Level, int] = {}
    codes: list[np.ndarray] = []
    for piece in pieces:
        names = level_names(piece.values)
        if None in names:
            row = sum(map(len, codes)) + int(np.argmax(piece.codes == names.index(None)))
            raise ValueError(f"{option} is missing in row {row:,}. Give such rows a label, or fit without them.")
        codes.append(piece.look_up(np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)))
    found = Groups(np.concatenate(codes), len(numbers))
    return _by_value(found, list(numbers)) if isinstance(X, Stream) and isinstance(groups, str) else found


def _by_value(groups: Groups, names: list[Level]) -> Groups:
    """Join the groups that spell one number, if all are numbers. A column that a stream drops is read as text."""
    if not all(NUMBER.fullmatch(str(name)) for name in names):
        return groups
    plain = plain_levels(names)
    values, codes, _ = number(objects([plain.get(name, name) for name in names]))
    return Groups(codes.astype(np.int32)[groups.codes], len(values))
