"""The automatic rate of mini-batches, and the anchor that takes their noise away.

Plain steps run while each epoch lowers the loss briskly. After that, each epoch begins with a pass over all the rows,
at an anchor, and a batch's gradient is corrected by its own error there (SVRG). The noise then fades as the minimum
nears, with no decay of the rate. The pass also gives J exactly, and the rate is halved if that has risen.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gdcore.objective import Objective
from gdcore.sources.block import Block

BRISK_FALL = 0.03  # of the loss, in an epoch: with less, noise is what holds plain steps back
CUT, REGROWTH = 0.5, 1.1  # of the rate, after an epoch that raised J, and after one that lowered it
ROUNDING = 1e-9  # of J: a smaller rise says nothing of the rate


class Anchoring:
    """A run that `starts_near` the minimum is anchored from its first epoch."""

    def __init__(self, objective: Objective, memory: dict[str, Any], first_share: float, starts_near: bool) -> None:
        self._objective, self._first_share = objective, first_share
        fresh = [CUT if starts_near else 1.0, starts_near, np.inf, 0.0]
        self._share, self._is_anchored, self._last_loss, self._loss_so_far = memory.get("anchoring", fresh)
        self._anchor: np.ndarray | None = memory.get("anchor") if memory["position"] else None
        self._gradient: np.ndarray | None = None

    def share_in(self, epoch: int) -> float:
        """Return the factor on the rate. Apart from any cuts, it doubles each epoch from its first value up to 1."""
        return float(self._share * 2 ** min(np.log2(self._first_share) + epoch, 0))

    def begin(self, parameters: np.ndarray, velocity: np.ndarray) -> None:
        """Get ready for an epoch, or for the rest of one. A `velocity` that has raised J is set to 0."""
        if not self._is_anchored or self._gradient is not None:
            return
        objective, is_new = self._objective, self._anchor is None
        if self._anchor is None:
            self._anchor = parameters.copy()
        total, gradient = objective.sums(self._anchor)
        self._gradient = gradient / objective.data.extent.weight
        if is_new:
            loss = total / objective.data.extent.weight + objective.penalty.value(parameters)
            has_risen = loss > self._last_loss + objective.allowance(loss, ROUNDING)
            self._share, self._last_loss = self._share * CUT if has_risen else min(self._share * REGROWTH, 1), loss
            if has_risen:
                velocity[...] = 0

    def on(self, block: Block, batch_size: int) -> Any:
        """Return the kernels' anchor for these rows, or None while the steps are plain."""
        if self._anchor is None:
            return None
        passes = block.X.passes(self._objective.loss, self._objective.arithmetic, block.inputs, batch_size)
        return passes.kernels.Anchor(passes.native, self._anchor, self._gradient)

    def end(self, loss: float, is_finished: bool) -> None:
        """Take note of some steps, whose part of the epoch's mean loss is `loss`."""
        self._loss_so_far += loss
        if not is_finished:
            return
        loss, self._loss_so_far, self._anchor, self._gradient = self._loss_so_far, 0.0, None, None
        if self._is_anchored:
            return
        if loss < (1 - BRISK_FALL) * self._last_loss:
            self._last_loss = loss
        else:
            self._share, self._is_anchored, self._last_loss = self._share * CUT, True, np.inf

    def memory(self) -> dict[str, Any]:
        standing = {"anchoring": [self._share, self._is_anchored, self._last_loss, self._loss_so_far]}
        return standing if self._anchor is None else standing | {"anchor": self._anchor}
