"""Encoded rows, and what has been measured of them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gdcore.matrices import Dense, Moments
from gdcore.sources.block import Block, Extent
from gdcore.sources.source import Source

CALL_SECONDS = 2e-5  # the Python around a kernel
SMALL_SECONDS = 2e-4  # a pass that costs less is too quick to economise on


class Dataset:
    """The rows of a fit, which serve any number of penalties. Each statistic is computed when first needed."""

    def __init__(
        self,
        blocks: Source[Block],
        outputs: int,
        class_totals: np.ndarray | None = None,
        soft: bool = False,
        explain: Callable[[], object] | None = None,
    ) -> None:
        """`soft` targets are rows of probabilities. `explain` raises the error for a cell that is NaN or inf."""
        self.blocks, self.outputs, self.class_totals = blocks, outputs, class_totals
        self.soft, self._explain = soft, explain
        self.extent = extent = blocks.reduce(Block.extent, Extent.merge)
        self.columns, self.threads = extent.example.shape[1], extent.example.threads
        self.earlier: Moments | None = None  # of the rows of earlier calls to partial_fit, which `moments` includes
        self.noise: np.ndarray | float = 0.0  # the error in each column's cells, if they were computed
        self.constants: dict[Any, tuple[np.ndarray, float]] = {}  # each loss's best, where that takes passes
        # A nominal cost. Solvers weigh such costs and never read a clock, so that fits are repeatable.
        self.pass_seconds = (
            extent.cells * extent.example.cell_seconds(outputs)
            + (extent.rows + 5 * self.columns) * outputs * 1e-9
            + CALL_SECONDS
        )
        self.is_small = self.pass_seconds < SMALL_SECONDS

    def with_blocks(self, blocks: Source[Block]) -> Dataset:
        """The same rows with other columns."""
        return Dataset(blocks, self.outputs, self.class_totals, self.soft, self._explain)

    @cached_property
    def moments(self) -> Moments:
        moments = self.blocks.reduce(Block.moments, Moments.merge)
        if self._explain is not None and not moments.finite:
            self._explain()
        return moments if self.earlier is None else self.earlier.merge(moments)

    @property
    def scales(self) -> np.ndarray:
        """Return what a StandardScaler would divide each column by, with 1 for one-hot columns."""
        return self.moments.scales(self.extent.example.groups)

    @cached_property
    def epsilon(self) -> np.ndarray:
        """The relative rounding that each column's cells may carry."""
        return np.where(self.blocks.reduce(lambda block: block.X.rounded_columns(), operator.or_), 2.0**-23, 2.0**-52)

    @cached_property
    def target_moments(self) -> Moments:
        return self.blocks.reduce(_target_moments, Moments.merge)

    @cached_property
    def offset_moments(self) -> Moments:
        if not self.extent.has_offsets:
            return Moments(self.extent.weight, *np.zeros((4, 1)))
        return self.blocks.reduce(_offset_moments, Moments.merge)


def _offset_moments(block: Block) -> Moments:
    assert block.offsets is not None
    return Dense(block.offsets[:, None], block.X.threads).moments(block.weights)


def _target_moments(block: Block) -> Moments:
    assert block.y is not None
    return Dense(block.y, block.X.threads).moments(block.weights)
