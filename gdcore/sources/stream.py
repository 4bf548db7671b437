"""Rows on disk, visited a part at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import reduce
from typing import Any

import numpy as np

from gdcore.readers.prefetch import prefetched
from gdcore.sources.block import Block, stack
from gdcore.sources.source import Epoch, Item, Result, Source, visiting_order
from gdcore.streams.spool import Spool
from gdcore.streams.stream import windows

WINDOW_CELLS = 1 << 22  # mini-batches are shuffled within this many cells, drawn from all over the files


class StreamSource(Source[Item]):
    def __init__(self, items: Callable[[], Iterator[Item]], directory: str | os.PathLike[str] | None) -> None:
        self._items = items
        self._directory = directory

    def reduce(self, function: Callable[[Item], Result], combine: Callable[[Result, Result], Result]) -> Result:
        return reduce(combine, map(function, self._items()))

    def map(self, function: Callable[[Item], Result]) -> Source[Result]:
        return StreamSource(lambda: map(function, self._items()), self._directory)

    def stored(self) -> Source[Any]:
        spool = Spool(self._directory)
        blocks: Iterator[Any] = self._items()
        views = [_spooled(block, spool) for block in blocks]
        return StreamSource(lambda: (view() for view in views), self._directory)

    def epoch(self, batch_size: int, rng: np.random.Generator | None) -> Epoch:
        blocks: list[Any] = list(self._items())  # views of the cache, which take no memory
        lengths = [len(block) for block in blocks]
        row_cells = max(sum(block.X.cells for block in blocks) // sum(lengths), 1)
        window_rows = max(WINDOW_CELLS // row_cells // batch_size, 1) * batch_size

        def gather(slices: list[tuple[int, int, int]]) -> tuple[Block, np.ndarray]:
            window = stack([blocks[part].take(slice(start, stop)) for part, start, stop in slices])
            return window, visiting_order(len(window), rng)

        with closing(prefetched(map(gather, windows(lengths, window_rows, rng)))) as ready:
            yield from ready


def _spooled(block: Block, spool: Spool) -> Callable[[], Block]:
    """Write to disk the arrays of a block that the cache lacks, and return a function that maps them as a block.

    Each call makes a new block, so that the working memory of a pass is freed after it.
    """
    arrays, rebuild = block.X.arrays()
    arrays, start = [spool.add(array) for array in arrays], block.start
    y, weights, offsets = (None if array is None else spool.add(array) for array in block.row_arrays)
    return lambda: Block(rebuild(*arrays), y, weights, start, offsets)
