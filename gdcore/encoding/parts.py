"""The user's rows in memory, on a stream or on Dask: `open_parts` reads them for a fit, and `map_rows` maps them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from gdcore.encoding.arrays import as_weights
from gdcore.encoding.frames import Table, as_table, float_type, names_of, series_at
from gdcore.encoding.series import Series
from gdcore.encoding.targets import Labels, as_targets, read_labels
from gdcore.encoding.terms import Terms
from gdcore.sources.source import MemorySource, Source, counting_from_here
from gdcore.sources.stream import StreamSource
from gdcore.streams.stream import Stream, as_stored
from gdcore.threads import thread_count


@dataclass(eq=False)
class Part:
    """Consecutive rows, with their columns and labels as the user gave them."""

    X: Table
    y: Any
    weights: np.ndarray | None
    start: int
    named: dict[str, str] = field(default_factory=dict)  # the columns of X that y and sample_weight came from
    _labels: Labels | None = field(default=None, init=False, repr=False)

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any, start: int, mixed: bool) -> Part:
        check_indexes(X=X, y=y, sample_weight=weights)
        table = as_table(X, mixed)
        rows = table.shape[0]
        named = {role: name for role, name in (("y", y), ("sample_weight", weights)) if isinstance(name, str)}
        if isinstance(weights, str):
            weights = column_of(table, weights, "sample_weight").floats("sample_weight", start, "Convert it.")
        if isinstance(y, str):
            y = column_of(table, y, "y")
        elif y is not None and len(y := as_targets(y)) != rows:
            raise ValueError(f"X has {rows:,} rows, but y has {len(y):,}: inconsistent numbers of samples.")
        return cls(table, y, None if weights is None else as_weights(weights, rows, start), start, named)

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __sizeof__(self) -> int:
        """Dask moves a task's input to another worker if it seems small."""
        return 4 * len(self) * int(self.X.shape[1])

    @property
    def labels(self) -> Labels:
        if self._labels is None:
            self._labels = read_labels(self.y, self.start)
        return self._labels

    def weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())


def column_of(table: Table, column: str | int, option: str) -> Series:
    """Return the column of the table that an option, such as y or cluster, gives by name or position."""
    return series_at(table, *Terms.of(table, {}).positions([column], option, "is"))


def input_columns(part: Part, terms: Terms) -> Any:
    """The input columns of a part, as a frame unless it is a sparse matrix."""
    return terms.match(as_table(part.X, mixed=True), "the model")


def check_indexes(**given: Any) -> None:
    """Refuse pandas objects that have the same labels in different orders, since rows are paired by position."""
    pandas = sys.modules.get("pandas")
    kinds = getattr(pandas, "Series", ()), getattr(pandas, "DataFrame", ())
    indexes = [(name, value.index) for name, value in given.items() if isinstance(value, kinds)]
    for (first, index), (name, other) in combinations(indexes, 2):
        if index.equals(other) or len(index) != len(other) or index.nlevels != other.nlevels:
            continue
        if other[:1].isin(index).all() and other.isin(index).all() and index.isin(other).all():
            by_label = f"Pass {name}.loc[{first}.index]" if index.is_unique else "Put them in one order"
            raise ValueError(
                f"The indexes of {first} and {name} hold the same labels in different orders, so their rows do not "
                f"match. {by_label} to pair the rows by label, or pass {name}.to_numpy() to pair them by position."
            )


def check_dask_order(given: dict[str, Any], *, together: bool) -> None:
    """Refuse Dask collections whose rows are not known to be in the order of X's."""
    if any(map(is_dask, given.values())):
        from gdcore.sources.dask import check_pairing

        check_pairing({name: v for name, v in given.items() if not (v is None or np.isscalar(v))}, together)


def is_dask(X: Any) -> bool:
    return "dask" in sys.modules and hasattr(X, "__dask_graph__")


def threads_for(X: Any, n_threads: int | None) -> int:
    """Count the threads for a kernel on X. On Dask the default is 1, as each thread of a worker runs a task."""
    return 1 if n_threads is None and is_dask(X) else thread_count(n_threads)


def open_parts(
    X: Any,
    y: Any = None,
    weights: Any = None,
    *,
    mixed: bool = False,
    needs_y: str | None = None,
) -> Source[Part]:
    """Open X, y and the sample weights as a source of parts.

    `needs_y` is the name of the estimator if it requires y, which is otherwise ignored. `mixed` lets arrays hold text.
    """
    if isinstance(X, str | os.PathLike):
        raise TypeError(f"X is a path. Open it first: read_table({os.fspath(X)!r}), or scan_table for a large file.")
    if isinstance(X, Stream):
        if needs_y and y is not None:
            raise ValueError("A stream carries its own y. Choose it with scan_table(target=...), and pass no y.")
        is_array = not (weights is None or isinstance(weights, str))
        return _stream_parts(X, as_weights(weights, X.n_rows) if is_array else weights, mixed, needs_y)
    if not needs_y:
        y = None
    elif y is None:
        raise ValueError(f"{needs_y} requires y to be passed, but the target y is None.")
    check_dask_order({"X": X, "y": y, "sample_weight": weights}, together=is_dask(X))
    if is_dask(X):
        from gdcore.sources.dask import aligned_source

        return aligned_source(partial(Part.of, mixed=mixed), X, y, weights).stored()
    y, weights = (values.compute() if is_dask(values) else values for values in (y, weights))  # with their indexes
    return MemorySource(Part.of(X, y, weights, 0, mixed))


def _stream_parts(stream: Stream, weights: Any, mixed: bool, needs_y: str | None) -> Source[Part]:
    def parts() -> Iterator[Part]:
        start = 0
        for X, y in as_stored(stream).parts():
            if needs_y and y is None:
                raise ValueError(f"{needs_y} needs a target, but the stream was opened with target=None.")
            if isinstance(weights, str) and weights not in (names_of(as_table(X, mixed)) or ()):
                raise ValueError(
                    f"sample_weight is {weights!r}, but the stream yields no such column. If it is in drop=, take it "
                    "out: a column of weights is never used as a feature."
                )
            stop = start + X.shape[0]
            own = weights[start:stop] if isinstance(weights, np.ndarray) else weights
            yield Part.of(X, y if needs_y else None, own, start, mixed)
            start = stop

    return StreamSource(parts, stream.cache_dir)


def map_rows(
    function: Callable[[Table, int], Any],
    X: Any,
    example: Callable[[type[np.floating[Any]]], np.ndarray],
    *,
    mixed: bool = False,
    keep_stream: bool = False,
) -> Any:
    """Apply ``function(table, position of its first row)``, which gives a row for each row, to all of X.

    The result is an array, which is lazy if X is a Dask collection. Dask must know its dtype and the shape of its rows
    in advance, and takes them from ``example(the float type of X)``. With `keep_stream`, a Stream gives a lazy Stream.
    """

    def apply(rows: Any, start: int) -> Any:
        return function(as_table(rows, mixed), start)

    if isinstance(X, Stream):
        if keep_stream:
            return as_stored(X).map_features(partial(counting_from_here, apply))
        return np.concatenate(open_parts(X, mixed=mixed).collect(lambda part: function(part.X, part.start)))
    if is_dask(X):
        from gdcore.sources.dask import map_lazily

        result = example(float_type(X) if hasattr(type(X), "dtype") else np.float64)  # a dataframe has no one dtype
        return map_lazily(apply, X, result.shape[1:], result.dtype)
    return apply(X, 0)
