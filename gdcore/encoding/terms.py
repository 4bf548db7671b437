"""The terms that an estimator learns from its columns at `fit`, by which it turns any later table into numbers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from gdcore.encoding.arrays import as_matrix
from gdcore.encoding.frames import Table, float_type, names_of
from gdcore.encoding.messages import listed, warn
from gdcore.encoding.series import Frame, Order
from gdcore.encoding.term import FEATURE, NOT_NUMBERS, OFFSETS, Curve, Interaction, Term, filled, pieces_of
from gdcore.matrices import Coded, Curved
from gdcore.matrices.curved import Bases

MOST_COPIED_BYTES = 1 << 32  # a larger array may be a memory map that does not fit in memory
TILE_ROWS = 4096  # of a matrix stored by row and filled by column: so many stay in the cache
NOT_SPARSE = "X is sparse, so it cannot have categorical columns, curves or interactions. Pass a frame or an array."


@dataclass(eq=False)
class Terms:
    """The list of an estimator's terms, in the order of their coefficients. It is never changed once it is made.

    The input columns are those that a prediction needs. Term i is that of input column i, and any term of several
    columns follows those. Only the `special` terms are stored, because a sparse matrix may have too many plain numeric
    columns to keep an object for each. The others are made when they are asked for.
    """

    count: int  # of the input columns
    names: tuple[str, ...] | None = None  # of the input columns
    special: dict[int, Term] = field(default_factory=dict)  # by index, in rising order
    fills: np.ndarray | None = None  # for each input column, what a missing number becomes
    # For a y or a sample_weight that `fit` took from X by name: the column's position in that X, and its name.
    fit_only: dict[str, tuple[int, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.categories: dict[int, Term] = {}
        self.offsets: dict[int, Term] = {}
        self.curves: dict[int, Curve] = {}
        self.interactions: dict[int, Interaction] = {}
        self.width = self.count  # the number of coefficients
        self.special = dict(self.special)
        for index, term in self.special.items():
            if isinstance(term, Curve):
                fill = None if self.fills is None else self.fills[index]
                self.special[index] = self.curves[index] = replace(term, fill=fill)
            elif isinstance(term, Interaction):
                sides = tuple(self[column] for column in term.columns)
                self.special[index] = self.interactions[index] = replace(term, sides=sides)
            elif term.levels:
                self.categories[index] = term
            elif term.role in OFFSETS:
                self.offsets[index] = term
            self.width += self.special[index].width - (index < self.count)
        self.is_coded = bool(self.categories or self.curves or self.interactions)
        self.one_hot = {index: term for index, term in self.special.items() if term.is_one_hot}
        self._bases: Bases | None = None

    def with_terms(self, terms: Mapping[int, Term]) -> Terms:
        """The list with these terms added, or put in the place of others."""
        return replace(self, special=dict(sorted({**self.special, **terms}.items()))) if terms else self

    @staticmethod
    def of(table: Table, roles: Mapping[str, Any]) -> Terms:
        """The terms of a table of numbers. `roles` has the name or position of each column that is no feature."""
        given = Terms(table.shape[1], names_of(table))
        if not roles:
            return given
        positions = {role: given.positions([column], role, "is")[0] for role, column in roles.items()}
        for first, second in combinations(sorted(positions.keys() - {"sample_weight"}), 2):
            if positions[first] == positions[second]:
                raise ValueError(f"Column {roles[first]!r} is both the {first} and the {second}. Give each its own.")
        if len(set(positions.values())) == given.count:
            raise ValueError(
                f"X has no column besides its {' and '.join(roles)}. To fit an intercept alone, add a constant column."
            )
        offsets = {position: role for role, position in positions.items() if role in OFFSETS}
        dropped = set(positions.values()) - offsets.keys()
        special = {}
        for position, role in sorted(offsets.items()):
            index = position - sum(other < position for other in dropped)
            special[index] = Term(given[position].name, (index,), role)
        names = given.names and tuple(name for i, name in enumerate(given.names) if i not in dropped)
        fit_only = {
            role: (position, given.name(position)) for role, position in positions.items() if position in dropped
        }
        return Terms(given.count - len(dropped), names, special, None, fit_only)

    def __len__(self) -> int:
        return max(self.count, max(self.special, default=0) + 1)

    def __getitem__(self, index: int) -> Term:
        if index in self.special:
            return self.special[index]
        name = index if self.names is None else self.names[index]
        return Term(name, (index,), fill=None if self.fills is None else self.fills[index])

    def __iter__(self) -> Iterator[Term]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def features(self) -> list[Term]:
        """The terms that have coefficients. Encoding lists them only for a frame, which has an object a column too."""
        return [term for term in self if term.role == FEATURE]

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of each term's coefficients."""
        widths = np.ones(len(self), np.int64)
        widths[list(self.special)] = [term.width for term in self.special.values()]
        return widths

    @cached_property
    def firsts(self) -> np.ndarray:
        """The place of each term's first coefficient."""
        return np.cumsum(self.widths) - self.widths

    def span(self, index: int) -> slice:
        """The places of one term's coefficients."""
        first = int(self.firsts[index])
        return slice(first, first + int(self.widths[index]))

    def name(self, index: int) -> str:
        return self[index].label

    def encoded_names(self) -> np.ndarray:
        return np.array([name for term in self for name in term.encoded_names()], dtype=object)

    def encoded_name(self, slot: int) -> str:
        """The name of the coefficient in this place."""
        term, number = self._locate(slot)
        if type(term) is Term and term.levels:  # which may be millions, so only this one is named
            term, number = replace(term, levels=(term.levels[number],)), 0
        return term.encoded_names()[number]

    def encoded_label(self, slot: int) -> str:
        """How a message refers to the coefficient in this place."""
        return repr(self.encoded_name(slot) if self.is_coded else self._locate(slot)[0].name)

    def _locate(self, slot: int) -> tuple[Term, int]:
        """The term that owns a coefficient, and the coefficient's number within it."""
        index = int(slot)
        for start, term in self.special.items():
            if start <= index < start + term.width:
                return term, index - start
            if start <= index:
                index -= term.width - 1
        return self[index], 0

    def positions(
        self, chosen: Sequence[Any] | str | int, option: str = "categorical", verb: str = "lists"
    ) -> list[int]:
        """The indices of the features that an option lists, by their names or their positions in the X of `fit`."""
        names, roles = list(self.names or ()), {name: role for role, (_, name) in self.fit_only.items()}
        for position, name in sorted(set(self.fit_only.values())):
            names.insert(position, name)
        indices, count = [], len(names) or self.count
        for column in [chosen] if isinstance(chosen, str | int) else chosen:
            name = str(column)
            if name not in self._indices and name not in roles:
                if isinstance(column, bool) or not (isinstance(column, int | np.integer) and -count <= column < count):
                    known = f"{count} feature(s) with no names" if self.names is None else listed(self.names)
                    raise ValueError(
                        f"{option} {verb} {column!r}, which is no column's name or position. X has {known}."
                    )
                name = names[column] if names else name
            if (role := roles.get(name)) is None:
                indices.append(self._indices[name] if names else int(column) % count)
                role = self[indices[-1]].role
            if role != FEATURE:
                raise ValueError(f"{option} {verb} {column!r}, which is the {role}, and no feature. Leave it out.")
        return indices

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names or ())}

    def read(self, table: Table, owner: str, start: int, order: Order = "F") -> tuple[Any, np.ndarray | None]:
        """The encoded features of any table, and what its offset and exposure add to each row's linear predictor."""
        table, offsets = self.match(table, owner), None
        if self.offsets:
            offsets = reduce(np.add, [term.offsets(table, start) for term in self.offsets.values()])
        if self.is_sparse_frame(table):
            return self._encode_sparse(as_sparse(table, self.features, start)), offsets
        return self.encode(table, start, order), offsets

    def match(self, table: Table, owner: str) -> Table:
        """The input columns of `table`. They are found by name where both have names, and else by position."""
        names, learnt = names_of(table), self.names
        labels = table.labels if isinstance(table, Frame) else None
        if labels is not None and (names is None) != (learnt is None):  # pandas's numbers are names too
            numbers = tuple(map(str, range(self.count)))
            if set(names or learnt or ()) == set(numbers):
                names, learnt = names or tuple(map(str, labels)), learnt or numbers
        if learnt is not None and names is not None and names != learnt:
            given = {name: position for position, name in enumerate(names)}
            if absent := [name for name in learnt if name not in given]:
                raise ValueError(
                    f"X lacks the column {listed(absent)} that {owner} was fitted with. It has {listed(names)}."
                )
            return table.select([given[name] for name in learnt])
        if learnt is None and names is not None and not table.is_ordered:
            raise ValueError(f"X is records, but {owner} was fitted without column names. Pass rows of values.")
        if table.shape[1] != self.count:
            message = f"X has {table.shape[1]} features, but {owner} is expecting {self.count} features as input."
            if sparse.issparse(table) and table.shape[1] < self.count:
                message += (
                    " If it lacks only empty columns at the end, as a LIBSVM file may, "
                    f"widen it with X.resize((X.shape[0], {self.count}))."
                )
            raise ValueError(message)
        if learnt is not None and names is None:
            warn(
                f"X does not have valid feature names, but {owner} was fitted with feature names. "
                f"Its columns are taken for {listed(learnt)}, in that order."
            )
        return table

    def is_sparse_frame(self, table: Table) -> bool:
        """Whether a matched table is a frame of numbers, most of whose features are stored as sparse columns."""
        if self.is_coded or not isinstance(table, Frame):
            return False
        return 2 * sum(series.is_sparse for series in table.series) > self.width

    def encode(self, table: Table, start: int = 0, order: Order = "F") -> Any:
        """The features of a matched table. A frame of numbers is copied once, in `order`; an array only if needed."""
        if self.is_coded and isinstance(table, np.ndarray):
            table = Frame.of_array(table)
        if not isinstance(table, Frame):
            matrix = _without(table, self.offsets) if self.offsets else table
            return self._encode_array(matrix, order) if isinstance(matrix, np.ndarray) else self._encode_sparse(matrix)
        if self.is_coded:
            return self._encode_coded(table, start)
        numbers = table.select([term.columns[0] for term in self.features]) if self.offsets else table
        dtype, *others = {series.dtype for series in numbers.series}
        if dtype is not None and not others and (whole := numbers.whole(dtype, order)) is not None:
            return self._encode_array(as_matrix(whole), order)
        matrix = np.empty(numbers.shape, float_type(numbers), order)
        columns: Iterable[np.ndarray] = (term.encode(table, start) for term in self.features)
        tile = len(matrix)
        if order == "C":
            columns, tile = list(columns), TILE_ROWS
        for first in range(0, len(matrix), tile):
            for slot, values in enumerate(columns):
                matrix[first : first + tile, slot] = values[first : first + tile]
        return matrix

    def _encode_coded(self, frame: Frame, start: int) -> Coded | Curved:
        columns: list[np.ndarray] = []
        inputs: dict[int, np.ndarray] = {}  # each input column, encoded
        levels, values, tables = [], {}, {}
        for term in self.features:
            if isinstance(term, Interaction):
                column, count, own = term.product(*(inputs[index] for index in term.columns))
                if own is not None:
                    values[len(columns)] = own
            else:
                column, count = term.encode(frame, start), len(term.levels)
                inputs[term.columns[0]] = column
            columns.append(column)
            levels.append(count)
            if isinstance(term, Curve):
                tables[len(columns)] = term.basis
                known = frame.series[term.columns[0]].pieces
                found = known[1:] if known and known[0] is term.knots else pieces_of(column, term.knots)
                pieces, values[len(columns) + 1] = found
                columns += [pieces, pieces]
                levels += [len(term.knots) - 1] * 2
        matrix = Coded(columns, levels, 1, values)
        if not tables:
            return matrix
        self._bases = self._bases or Bases(matrix, tables)
        return Curved(matrix, self._bases)

    def _encode_array(self, matrix: np.ndarray, order: Order) -> np.ndarray:
        if self.fills is not None:
            matrix = filled(matrix, self._feature_fills)
        scattered = order == "C" and matrix.strides[1] != matrix.itemsize
        return np.ascontiguousarray(matrix) if scattered and matrix.nbytes < MOST_COPIED_BYTES else matrix

    def _encode_sparse(self, matrix: Any) -> Any:
        if self.is_coded:
            raise ValueError(NOT_SPARSE)
        if self.fills is not None and (gaps := np.flatnonzero(np.isnan(matrix.data))).size:
            matrix = matrix.copy()
            matrix.data[gaps] = self._feature_fills[matrix.indices[gaps]]
        return matrix

    @cached_property
    def _feature_fills(self) -> np.ndarray:
        return np.delete(np.asarray(self.fills), list(self.offsets))


def as_sparse(frame: Frame, terms: Iterable[Term], start: int) -> Any:
    """The columns of these numeric terms as a CSR matrix."""
    chosen = [(term, frame.series[term.columns[0]]) for term in terms]
    rows, values = zip(*(series.nonzeros(term.title, start, NOT_NUMBERS) for term, series in chosen), strict=True)
    data = np.concatenate(values, dtype=float_type(frame.select([term.columns[0] for term, _ in chosen])))
    starts = np.cumsum([0, *map(len, rows)])
    return as_matrix(sparse.csc_array((data, np.concatenate(rows), starts), (frame.shape[0], len(chosen))))


def _without(matrix: Any, dropped: Collection[int]) -> Any:
    """A matrix without a few of its columns. An array is not copied if they are at its edges."""
    first, stop = 0, matrix.shape[1]
    while first in dropped:
        first += 1
    while stop - 1 in dropped:
        stop -= 1
    if stop - first + len(dropped) == matrix.shape[1]:
        return matrix[:, first:stop]
    return matrix[:, np.delete(np.arange(matrix.shape[1]), list(dropped))]
