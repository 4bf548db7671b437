"""Rows on Dask's workers. Only the results of `reduce` come back to the client."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any
from uuid import uuid4

import dask
import numpy as np
from dask.delayed import Delayed

from gdcore.sources.source import Epoch, Item, Result, Source

FAN_IN = 16  # results combined by one task: 4,096 partitions make a tree three deep


class DaskSource(Source[Item]):
    def __init__(self, items: list[Delayed]) -> None:
        self._items = items

    def reduce(self, function: Callable[[Item], Result], combine: Callable[[Result, Result], Result]) -> Result:
        def fold(*results: Result) -> Result:
            return reduce(combine, results)

        level = self._apply(function)
        while len(level) > 1:
            level = [task(fold)(*level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
        return dask.compute(level[0], optimize_graph=False)[0]

    def map(self, function: Callable[[Item], Result]) -> Source[Result]:
        return DaskSource(self._apply(function))

    def stored(self) -> Source[Item]:
        return DaskSource(list(dask.persist(*self._items, optimize_graph=False)))

    def epoch(self, batch_size: int, rng: np.random.Generator | None) -> Epoch:
        raise ValueError(
            "Mini-batches do not work on Dask collections, where each step would wait for the whole cluster. "
            "Leave batch_size unset: the default solver needs only a few passes."
        )

    def _apply(self, function: Callable[[Item], Any]) -> list[Delayed]:
        return list(map(task(function), self._items))


def task(function: Callable[..., Any]) -> Callable[..., Delayed]:
    """`function`, delayed. Its name is random, which spares Dask from hashing the arrays that it holds."""
    return dask.delayed(function, name=f"gdcore-{uuid4().hex}", pure=False, traverse=False)
