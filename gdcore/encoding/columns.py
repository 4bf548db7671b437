"""What an estimator learns of its columns at `fit`, and how it turns any later table into numbers."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import sparse

from gdcore._native import scans
from gdcore.encoding.classes import listed
from gdcore.encoding.frames import Table, column_of, float_type, is_frame, names_of, numbers_of
from gdcore.encoding.levels import Level, level_of
from gdcore.encoding.numbering import number
from gdcore.sources.block import Matrix

MOST_COPIED_BYTES = 1 << 32  # a larger array may be a memory map that does not fit in memory
DENSE_GROWTH = 4  # one-hot columns stay dense while they make the table at most this many times wider


@dataclass(frozen=True, eq=False)
class Columns:
    """Encoded columns keep the table's order; a categorical one becomes a column for each level."""

    count: int
    names: tuple[str, ...] | None = None
    levels: dict[int, tuple[Level, ...]] = field(default_factory=dict)  # by position
    fills: np.ndarray | None = None  # for each column: what a missing number becomes

    @cached_property
    def width(self) -> int:
        return self.count + sum(len(levels) - 1 for levels in self.levels.values())

    def name(self, position: int) -> str:
        return f"x{position}" if self.names is None else self.names[position]

    def title(self, position: int) -> str:
        return f"Column {position if self.names is None else self.names[position]!r}"

    @cached_property
    def _firsts(self) -> np.ndarray:
        """Where each column begins once it is encoded."""
        widths = np.ones(self.count, np.int64)
        widths[list(self.levels)] = [len(levels) for levels in self.levels.values()]
        return np.cumsum(widths) - widths

    def encoded_name(self, slot: int) -> str:
        position = int(np.searchsorted(self._firsts, slot, side="right")) - 1
        return self._names_of(position)[slot - self._firsts[position]]

    def encoded_label(self, slot: int) -> str:
        """How a message refers to an encoded column."""
        return repr(self.encoded_name(slot)) if self.names is not None or self.levels else str(slot)

    def encoded_names(self) -> np.ndarray:
        return np.array([name for i in range(self.count) for name in self._names_of(i)], dtype=object)

    def _names_of(self, position: int) -> list[str]:
        name = self.name(position)
        if position not in self.levels:
            return [name]
        return [f"{name}={'<missing>' if level is None else level}" for level in self.levels[position]]

    def match(self, table: Table, owner: str) -> Table:
        """The learnt columns of `table`: by name where both have names, and else by position."""
        names, learnt = names_of(table), self.names
        if is_frame(table) and (names is None) != (learnt is None):  # pandas's numbers are names too
            numbers = tuple(map(str, range(self.count)))
            if set(names or learnt or ()) == set(numbers):
                names, learnt = names or tuple(map(str, table.columns)), learnt or numbers
        if learnt is not None and names is not None and names != learnt:
            given = {name: position for position, name in enumerate(names)}
            if absent := [name for name in learnt if name not in given]:
                raise ValueError(
                    f"X lacks the column {listed(absent)} that {owner} was fitted with. It has {listed(names)}."
                )
            return table[:, [given[name] for name in learnt]]
        if table.shape[1] != self.count:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {self.count} features as input."
            )
        return table

    def encode(self, table: Table, start: int = 0, order: Literal["C", "F"] = "F") -> Matrix:
        """A matched table as numbers. A frame is copied once, in `order`; an array only if it must be."""
        if sparse.issparse(table):
            return self._encode_sparse(table)
        if not self.levels and self.fills is None:
            if not is_frame(table):
                scattered = order == "C" and table.strides[1] != table.itemsize
                return np.ascontiguousarray(table) if scattered and table.nbytes < MOST_COPIED_BYTES else table
            if all(dtype.is_float() for dtype in table.schema.values()):
                by_row = order == "C" and table.implementation.is_polars()
                matrix = table.to_native().to_numpy(order="c") if by_row else table.to_numpy()  # often no copy
                if matrix.dtype in (np.float32, np.float64):
                    return self.encode(matrix, start, order)
        rows, cells = table.shape[0], (self._cells(table, position, start) for position in range(self.count))
        if self.width > DENSE_GROWTH * self.count:
            values, slots = np.empty((rows, self.count)), np.empty((rows, self.count), np.int32)
            for position, (value, slot) in enumerate(cells):
                values[:, position], slots[:, position] = value, slot
            starts = np.arange(0, values.size + 1, self.count, dtype=np.int32 if values.size < 2**31 else np.int64)
            return sparse.csr_array((values.ravel(), slots.ravel(), starts), (rows, self.width))
        numeric = [position for position in range(self.count) if position not in self.levels]
        matrix = np.zeros((rows, self.width), float_type(table, numeric), order)
        for values, slots in cells:
            matrix[np.arange(rows) if np.ndim(slots) else slice(None), slots] = values
        return matrix

    def _cells(self, table: Table, position: int, start: int) -> tuple[Any, Any]:
        """The one value that a column gives each row, and the encoded column where that goes."""
        column, first = column_of(table, position), int(self._firsts[position])
        if position not in self.levels:
            values = self.numbers(table, position, start)
            if self.fills is not None:
                values = values.copy()
                scans.fill_gaps(values, self.fills[position])
            return values, first
        numbered = number(column)
        found = [level_of(value) for value in numbered.values]
        numbers = np.array([self._level_numbers[position].get(level, -1) for level in found], np.int32)
        if unseen := list(dict.fromkeys(level for level, n in zip(found, numbers, strict=True) if n < 0)):
            warnings.warn(
                f"{self.title(position)} has levels that were not seen in training: {listed(unseen)}. "
                "They count as none of the known levels.",
                stacklevel=2,
            )
        ones = numbered.look_up((numbers >= 0).astype(np.float64)) if unseen else 1.0
        return ones, numbered.look_up(np.maximum(numbers, 0) + np.int32(first))

    def numbers(self, table: Table, position: int, start: int) -> np.ndarray:
        advice = "Drop or convert the column. A model can also one-hot encode it, if it is listed in categorical=."
        return numbers_of(column_of(table, position), self.title(position), start, advice)

    @cached_property
    def _level_numbers(self) -> dict[int, dict[Level, int]]:
        return {position: {level: i for i, level in enumerate(levels)} for position, levels in self.levels.items()}

    def _encode_sparse(self, matrix: Matrix) -> Matrix:
        if self.levels:
            raise ValueError("X is sparse, so it cannot have categorical columns. Pass a frame or an array.")
        if self.fills is not None and (gaps := np.flatnonzero(np.isnan(matrix.data))).size:
            matrix = matrix.copy()
            matrix.data[gaps] = self.fills[matrix.indices[gaps]]
        return matrix

    def positions(self, chosen: Sequence[Any] | str | int) -> list[int]:
        """The positions of the columns that `categorical=` lists."""
        positions = []
        for column in [chosen] if isinstance(chosen, str | int) else chosen:
            if self.names is not None and str(column) in self.names:
                positions.append(self.names.index(str(column)))
            elif (
                isinstance(column, int | np.integer)
                and not isinstance(column, bool)
                and -self.count <= column < self.count
            ):
                positions.append(int(column) % self.count)
            else:
                known = f"{self.count} columns with no names" if self.names is None else listed(self.names)
                raise ValueError(f"categorical lists {column!r}, which is no column's name or position. X has {known}.")
        return positions
