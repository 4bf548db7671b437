"""The moments of the values that are present, for the scalers, which skip NaN.

Where values are missing, a `Moments` has a weight for each column.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gdcore._native import scans
from gdcore.encoding.columns import Columns
from gdcore.encoding.faults import PLAIN_REMEDIES, checked_moments
from gdcore.matrices import Moments
from gdcore.sources.block import Block
from gdcore.sources.source import Source


def present_moments(block: Block) -> Moments:
    """Only a block with NaN or inf pays for a second pass."""
    if (moments := block.moments()).finite:
        return moments
    kernels, rows = block.X.native(double=True)
    lines = np.empty((5, block.X.shape[1]))
    kernels.present_moments(rows, block.weights, lines)
    return Moments(*lines)


def merge_present(a: Moments, b: Moments) -> Moments:
    """`Moments.merge`, column by column. Where one has no values, it takes the other's mean and range."""

    def filled(own: Moments, other: Moments) -> Moments:
        lines = (own.mean, own.lowest, own.highest), (other.mean, other.lowest, other.highest)
        mean, lowest, highest = np.where(own.weight > 0, *lines)
        return Moments(own.weight, mean, own.squares, lowest, highest)

    return filled(a, b).pooled(filled(b, a))


def refuse_infinities(blocks: Source[Block], columns: Columns) -> None:
    """A ValueError that names the first column with an inf, or with values too large to square, if there is one."""

    def filled(block: Block) -> Block:
        (cells, *indices), rebuild = block.X.arrays()
        scans.fill_gaps((cells := cells.copy()).reshape(-1), 0.0)
        return replace(block, X=rebuild(cells, *indices))

    checked_moments(blocks.map(filled), columns, PLAIN_REMEDIES)
