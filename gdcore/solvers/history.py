"""The record of a run."""

from __future__ import annotations

import numpy as np

FIELDS = ("loss", "learning_rate", "gradient_norm", "val_loss")


class History:
    """Read-only arrays with an entry for each iteration.

    Attributes
    ----------
    loss
        The objective before the iteration's update. With mini-batches, its mean over the epoch's rows.
    learning_rate
        The rate of the iteration's first update. For ``solver="qn"``, the share of the Newton step taken.
    gradient_norm
        The length of the gradient beside `loss`. With mini-batches, its mean over the epoch's rows.
    val_loss
        The loss on the validation rows after the iteration, without the penalty; NaN if there are none.
    """

    def __init__(self, table: np.ndarray | None = None) -> None:
        self._buffer = np.empty((len(FIELDS), 0)) if table is None else table
        self._length = self._buffer.shape[1]
        self._filled = [self._length]  # shared by the histories that share the buffer

    @property
    def table(self) -> np.ndarray:
        """The four arrays, as rows."""
        view = self._buffer[:, : self._length]
        view.flags.writeable = False
        return view

    loss = property(lambda self: self.table[0])
    learning_rate = property(lambda self: self.table[1])
    gradient_norm = property(lambda self: self.table[2])
    val_loss = property(lambda self: self.table[3])

    def extended(self, table: np.ndarray) -> History:
        """This history and then more iterations, in time that does not grow with its length."""
        length = self._length + table.shape[1]
        if self._filled[0] == self._length and length <= self._buffer.shape[1]:
            longer = History(self._buffer)
            longer._filled = self._filled
        else:
            longer = History(np.empty((len(FIELDS), length + self._length)))
            longer._buffer[:, : self._length] = self.table
        longer._buffer[:, self._length : length] = table
        longer._length = longer._filled[0] = length
        return longer

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[type[History], tuple[np.ndarray]]:
        return History, (self.table.copy(),)

    def __repr__(self) -> str:
        if not self._length:
            return "<History, empty>"
        return f"<History of {self._length:,} iterations, loss {self.loss[0]:.6g} to {self.loss[-1]:.6g}>"
