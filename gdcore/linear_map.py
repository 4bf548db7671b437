"""Fitted parameters applied to the rows of any table."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gdcore.encoding.columns import Columns
from gdcore.encoding.faults import checked_moments
from gdcore.encoding.frames import Table
from gdcore.sources.block import Block, Hypothesis
from gdcore.sources.source import MemorySource


class LinearMap(NamedTuple):
    """A snapshot, so that a lazy result does not change when its estimator is fitted again."""

    owner: str
    columns: Columns
    hypothesis: Hypothesis
    parameters: np.ndarray
    threads: int
    remedies: str  # for a missing value

    def apply(self, table: Table, start: int, link: int) -> np.ndarray:
        X = self.columns.encode(self.columns.match(table, self.owner), start)
        block, hypothesis = Block(X, None, None, start, self.threads), self.hypothesis
        out, finite = block.predict(hypothesis, self.parameters, link)
        if not finite:
            checked_moments(MemorySource(block), self.columns, self.remedies)
            double = Hypothesis(hypothesis.loss, hypothesis.outputs, True, hypothesis.shift)
            out, finite = block.predict(double, self.parameters, link)
            if not finite:
                raise ValueError(f"The scores of {self.owner} overflow on X, or its weights are not finite.")
        return out
