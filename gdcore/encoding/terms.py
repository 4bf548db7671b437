"""The terms that an estimator learns from its columns at `fit`, by which it turns any later table into numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import combinations, compress, filterfalse, repeat
from typing import Any

import numpy as np
from scipy import sparse

from gdcore._native import scans
from gdcore.encoding.arrays import as_matrix
from gdcore.encoding.frames import Table, float_type, names_of, series_at
from gdcore.encoding.levels import Level, Spellings, by_plain_level, plain_levels, time_in
from gdcore.encoding.messages import listed, warn
from gdcore.encoding.numbering import contiguous, look_up, number, totals
from gdcore.encoding.series import Frame, Order, Series
from gdcore.matrices import Coded, Curved
from gdcore.matrices.curved import Bases

FEATURE = "feature"
OFFSETS = ("offset", "exposure")  # the roles of terms that enter the linear predictor without a coefficient
MOST_COPIED_BYTES = 1 << 32  # a larger array may be a memory map that does not fit in memory
TILE_ROWS = 4096  # of a matrix stored by row and filled by column: so many stay in the cache
PAIR_BASE = 1 << 32  # above any level's number
NOT_SPARSE = "X is sparse, so it cannot have categorical columns, curves or interactions. Pass a frame or an array."
NOT_NUMBERS = "Drop or convert the column. A model can also one-hot encode it, if it is listed in categorical=."


@dataclass(eq=False)
class Term:
    """One part of the linear predictor: a number, a category, an offset or an exposure."""

    name: str | int  # its column's position, if X had no names
    columns: tuple[int, ...]  # the positions of the input columns that it is computed from
    role: str = FEATURE  # or one of OFFSETS
    levels: tuple[Level, ...] = ()  # a category has a coefficient for each
    order: tuple[int, ...] = ()  # the numbers of the levels, if the column's type declares them in another order
    fill: np.floating[Any] | None = None  # what a missing number becomes

    @property
    def width(self) -> int:
        """The number of its coefficients."""
        return (len(self.levels) or 1) if self.role == FEATURE else 0

    @property
    def label(self) -> str:
        """Its name in results, where an unnamed column is x0, x1 and so on."""
        return self.name if isinstance(self.name, str) else f"x{self.name}"

    @property
    def title(self) -> str:
        """Its name at the start of a message."""
        return f"Column {self.name!r}" if self.role == FEATURE else f"The {self.role} (column {self.name!r})"

    @property
    def is_one_hot(self) -> bool:
        """Whether each row takes just one of its coefficients, as it is."""
        return bool(self.levels)

    def encoded_names(self) -> list[str]:
        """A name for each of its coefficients."""
        label = self.label
        return [f"{label}={'<missing>' if level is None else level}" for level in self.levels] or [label] * self.width

    def encode(self, frame: Frame, start: int) -> np.ndarray:
        """A feature's value in each row, which for a category is the number of the row's level."""
        series = frame.series[self.columns[0]]
        if self.levels:
            codes, unseen = self.codes(series)
            if unseen:
                warn(
                    f"{self.title} has levels that were not seen in training: {listed(unseen)}. "
                    "They count as an average level."
                )
            return codes
        values = contiguous(series.numbers(self.title, start, NOT_NUMBERS))
        return values if self.fill is None else _filled(values, self.fill)

    def offsets(self, table: Table, start: int) -> np.ndarray:
        """What an offset or an exposure adds to each row's linear predictor."""
        numbers = series_at(table, self.columns[0]).numbers(self.title, start, "Convert it.")
        values = np.require(numbers, np.float64, ["C", "A"])
        floor, rule = (0.0, "finite and above 0") if self.role == "exposure" else (-np.inf, "finite")
        if not (values.min() > floor and values.max() < np.inf):
            row = int(np.argmin((values > floor) & (values < np.inf)))
            raise ValueError(
                f"{self.title} is {'missing (NaN)' if np.isnan(values[row]) else f'{values[row]:g}'} in row "
                f"{start + row:,}, but it must be {rule}. Correct or drop such rows."
            )
        return np.log(values) if self.role == "exposure" else values

    def with_levels(self, new: tuple[Level, ...]) -> Term:
        """The same category, with more levels after its own."""
        numbers = range(len(self.levels), len(self.levels) + len(new))
        other = replace(self, levels=self.levels + new, order=self.order and (*self.order, *numbers))
        other._level_numbers = self._level_numbers | dict(zip(new, numbers, strict=True))
        other._spellings = by_plain_level(new, self._spellings)
        return other

    def codes(self, series: Series) -> tuple[np.ndarray, list[Level]]:
        """The number of each row's level, or the count of levels for one that is unknown; and those unknown ones."""
        levels, (names, codes) = self.levels, self._levelled(series)
        unknown, dtype = len(levels), np.min_scalar_type(len(levels))
        if names is levels or names == levels[: len(names)]:
            return codes.astype(dtype, copy=False), []
        numbers = list(map(self._level_numbers.get, names, repeat(unknown)))
        table, unseen = np.array(numbers, dtype), []
        if unknown in numbers:
            unseen = [names[i] for i in np.flatnonzero((table == unknown) & (totals(codes, len(names)) > 0)).tolist()]
            if matches := self.matches(unseen):
                table = np.array(list(map(matches.get, names, numbers)), dtype)
                unseen = [name for name in unseen if name not in matches]
        return look_up(codes, table), list(dict.fromkeys(unseen))

    def matches(self, names: Collection[Level]) -> dict[Level, int]:
        """For those of these names, which are no levels, that spell a level in another way: that level's number.

        One file may be read as numbers and the next as text. So a name matches its plain form ("01" matches "1"), and
        a plain name matches the only level that has that form ("1" matches "01").
        """
        numbers, spellings, times = self._level_numbers, self._spellings, self._time_numbers
        found = {name: numbers[plain] for name, plain in plain_levels(names).items() if plain in numbers}
        found |= {name: numbers[spellings[name][0]] for name in spellings.keys() & names if len(spellings[name]) == 1}
        if times:
            found |= {name: times[time] for name in names if (time := time_in(name)) in times}
        return found

    def names_in(self, series: Series) -> dict[Level, None]:
        """The names of the levels that occur in a column, as the keys of a dict."""
        names, codes = self._levelled(series)
        return dict.fromkeys(compress(names, totals(codes, len(names)).tolist()))

    def new_levels(self, names: Collection[Level]) -> tuple[Level, ...]:
        """Those of a batch's names that stand for no level. As in a fit, spellings that occur together stay apart."""
        matches = self.matches(new := list(filterfalse(self._level_numbers.__contains__, names)))
        counts = Counter(matches.values())
        known = {name for name, number in matches.items() if counts[number] == 1 and self.levels[number] not in names}
        return tuple(filterfalse(known.__contains__, new))

    def _levelled(self, series: Series) -> tuple[tuple[Level, ...], np.ndarray]:
        is_times = isinstance(series.native, np.ndarray) and series.native.dtype.kind in "mM"
        if is_times and (self.levels[0] or "").lstrip("-").isdigit():  # older models took an array of dates for counts
            series = Series(series.native.astype(np.float64))
        return series.levelled()

    @cached_property
    def _level_numbers(self) -> dict[Level, int]:
        return dict(zip(self.levels, range(len(self.levels)), strict=True))

    @cached_property
    def _spellings(self) -> Spellings:
        return by_plain_level(self.levels, {})

    @cached_property
    def _time_numbers(self) -> dict[str | None, int]:
        """The numbers of the levels that are dates or durations, which text and older model files spell variously."""
        times = map(time_in, self.levels if time_in(self.levels[0]) is not None else ())
        return {time: number for number, time in enumerate(times) if time is not None}


@dataclass(eq=False, kw_only=True)
class Curve(Term):
    """A number whose effect is straight between `knots`. Its coefficients are a slope, and then those of its bends.

    Each bend is a column of `basis`, which holds its values at the knots. On the rows that the curve was learnt from,
    the bends have means of 0 and are uncorrelated with the number and with each other. The sum of the squares of their
    coefficients is the curve's roughness.
    """

    knots: np.ndarray
    basis: np.ndarray
    variances: np.ndarray  # of the number and of each bend, on those rows

    @property
    def width(self) -> int:
        return len(self.variances)

    def encoded_names(self) -> list[str]:
        return [self.label, *(f"{self.label}~{bend}" for bend in range(1, self.width))]

    def at(self, values: np.ndarray) -> np.ndarray:
        """For a few values of the number, what multiplies each coefficient."""
        pieces, fractions = pieces_of(values, self.knots)
        return np.column_stack([values, self.basis[pieces] + np.diff(self.basis, axis=0)[pieces] * fractions[:, None]])


def pieces_of(values: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The piece between knots that each value lies on, and the fraction of the way along it."""
    pieces, fractions = np.empty(len(values), np.uint8), np.empty(len(values))
    scans.find_pieces(as_doubles(values), knots, pieces, fractions)
    return pieces, fractions


def as_doubles(values: np.ndarray) -> np.ndarray:
    return contiguous(values.astype(np.float64, copy=False))


@dataclass(eq=False, kw_only=True)
class Interaction(Term):
    """The product of two columns: a coefficient for each pair of levels, a slope for each level, or one slope."""

    pairs: np.ndarray | None = None  # of two categories: the `pair_keys` of those that have a coefficient
    sides: tuple[Term, ...] = ()  # the two columns' own terms, which `Terms` fills in

    @property
    def width(self) -> int:
        return max(len(side.levels) or 1 for side in self.sides) if self.pairs is None else len(self.pairs)

    @property
    def title(self) -> str:
        return f"The interaction {self.name!r}"

    @property
    def is_one_hot(self) -> bool:
        return self.pairs is not None

    def side_levels(self) -> tuple[np.ndarray, np.ndarray]:
        """For each side, the number of each coefficient's level, which for a number is 0."""
        if self.pairs is not None:
            return np.divmod(self.pairs, PAIR_BASE)
        first, second = (np.arange(self.width) * bool(side.levels) for side in self.sides)
        return first, second

    def encoded_names(self) -> list[str]:
        first, second = (side.encoded_names() for side in self.sides)
        return [f"{first[a]}:{second[b]}" for a, b in zip(*self.side_levels(), strict=True)]

    def product(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, int, np.ndarray | None]:
        """From its sides' encoded values: its column of a coded matrix, the count of its levels, and their values."""
        if self.pairs is not None:
            keys, codes, _ = number(pair_keys(first, second))
            numbers = map(self._pair_numbers.get, keys.tolist(), repeat(self.width))
            return look_up(codes, np.fromiter(numbers, np.min_scalar_type(self.width))), self.width, None
        if self.sides[0].levels:
            return first, self.width, as_doubles(second)
        if self.sides[1].levels:
            return second, self.width, as_doubles(first)
        with np.errstate(invalid="ignore", over="ignore"):  # which the columns' moments report
            return np.multiply(first, second, dtype=np.float64), 0, None

    @cached_property
    def _pair_numbers(self) -> dict[int, int]:
        return {key: place for place, key in enumerate(np.asarray(self.pairs).tolist())}


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One integer for each row's two level numbers."""
    keys = np.multiply(first, PAIR_BASE, dtype=np.int64)
    return np.add(keys, second, out=keys)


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
            matrix = _filled(matrix, self._feature_fills)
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


def _filled(values: np.ndarray, fills: Any) -> np.ndarray:
    """The values with `fills` in place of NaN. They are copied only if they hold one, which makes their minimum NaN."""
    if values.dtype.kind != "f" or not np.isnan(values.min()):
        return values
    return np.where(np.isnan(values), fills.astype(values.dtype), values)
