"""The user's y as numbers, labels or rows of probabilities, and the classes that its labels make."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from gdcore._native import scans
from gdcore.encoding.arrays import FLOATS
from gdcore.encoding.libraries import as_frame, as_series, is_a
from gdcore.encoding.messages import listed, warn
from gdcore.encoding.numbering import Numbered, is_missing
from gdcore.encoding.series import Series

MOST_CLASSES = 100_000
SHARE_ROUNDING = 1e-6  # by which a computed share may pass 0 or 1
ROW_SUM_TOLERANCE = 0.011  # lets through thirds that were typed as 0.33


def target_names(y: Any) -> tuple[str, ...] | None:
    """The names of the columns of y, if it is a frame."""
    if type(y) is np.ndarray or not hasattr(type(y), "columns"):
        return None
    return tuple(map(str, y.column_names if is_a(y, "pyarrow", "Table", "RecordBatch") else y.columns))


def in_learnt_order(y: Any, learnt: tuple[str, ...] | None) -> Any:
    """y with its columns in the `learnt` order, if it is a frame that has those names."""
    names = learnt and target_names(y)
    if not learnt or not names or len(names) != len(learnt) or len(set(learnt)) < len(learnt):
        return y
    if all(name == known or name not in learnt for name, known in zip(names, learnt, strict=True)):
        return y
    if absent := [name for name in learnt if name not in names]:
        raise ValueError(f"y lacks the column {listed(absent)} that the model was fitted to. It has {listed(names)}.")
    return nw.from_native(y).select(nw.nth([names.index(name) for name in learnt])).to_native()


def as_targets(y: Any) -> Any:
    """Any y as a Series or, if it has two dimensions, as an array."""
    if type(y) is not np.ndarray:
        if (series := as_series(y)) is not None:
            return series
        if (frame := as_frame(y, "y")) is not None:
            y = np.stack([series.array() for series in frame.series]).T
        elif isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
            y = np.where(y.mask, np.array(None), y.data)
    array = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if array.dtype.kind == "U" and isinstance(y, list | tuple) and "nan" in array:
        array = np.array(y, dtype=object)  # NumPy would make a label of a NaN among words
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"y must have one dimension or two, and a value in each row; its shape is {array.shape}.")
    return Series(array) if array.ndim == 1 else array


def warn_of_column_vector() -> None:
    warn("A column-vector y was passed when a 1d array was expected. It is taken as one.", DataConversionWarning)


def read_numbers(y: Any, start: int) -> np.ndarray:
    """The y of a regression as finite floats, with a column for each output."""
    advice = "To predict labels, use LogisticRegression."
    if isinstance(y, Series):
        values = y.floats("y", start, advice)[:, None]
    elif y.dtype.kind in "fiub":
        values = y if y.dtype in FLOATS and y.flags.aligned else y.astype(np.float64)
    else:
        values = np.column_stack([Series(column).floats("y", start, advice) for column in y.T])
    if np.count_nonzero(finite := np.isfinite(values)) < values.size:
        row, column = np.argwhere(~finite)[0]
        raise _no_target("inf" if np.isinf(values[row, column]) else "missing (NaN)", start + row)
    return values


def _no_target(what: str, row: int) -> ValueError:
    return ValueError(
        f"y is {what} in row {row:,}. Drop such rows, or read the file with drop_missing=True. "
        "If NA is a label, read the file with null_values=[]."
    )


class Labels(NamedTuple):
    """The class labels of some rows."""

    numbered: Numbered  # for rows of probabilities: their likeliest classes
    from_rows: bool = False
    probabilities: np.ndarray | None = None  # unless every row is one-hot

    @property
    def are_shares(self) -> bool:
        """Whether the labels are numbers from 0 to 1, up to rounding, with fractions among them."""
        values = self.numbered.values
        if values.dtype.kind == "O" and all(isinstance(value, Number) for value in values):  # as from a database
            values = values.astype(np.float64)
        if values.dtype.kind != "f" or values.min() < -SHARE_ROUNDING or values.max() > 1 + SHARE_ROUNDING:
            return False
        return bool((values != values.round()).any())

    def binomial(self) -> Labels:
        """Shares as the probabilities of the classes 0 and 1. Any other labels stay as they are."""
        if not self.are_shares:
            return self
        shares = self.numbered.look_up(self.numbered.values.astype(np.float64).clip(0, 1))
        likeliest = Numbered(np.array([0.0, 1.0]), (shares > 0.5).view(np.uint8), as_met=False)
        return Labels(likeliest, False, np.array([1 - shares, shares]).T)

    def totals(self, weights: np.ndarray | None) -> np.ndarray:
        if self.probabilities is None:
            return self.numbered.totals(weights)
        return self.probabilities.sum(axis=0) if weights is None else weights @ self.probabilities


def read_labels(y: Any, start: int) -> Labels:
    if len(y.shape) == 2 and y.shape[1] > 1:
        return _read_rows(read_numbers(y, start), start)
    numbered = (y if isinstance(y, Series) else Series(y[:, 0])).numbered().in_order_met()
    values = numbered.values
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    faults = []
    if values.dtype.kind in "fmM":
        faults = (~np.isfinite(values)).tolist()
    elif values.dtype.kind in "OT":
        faults = [is_missing(value) for value in values[: MOST_CLASSES + 1]]
    if True in faults:
        code = faults.index(True)
        what = "missing (NaN)" if is_missing(values[code]) else "inf"
        raise _no_target(what, start + int(np.argmax(numbered.codes == code)))
    return Labels(numbered)


def check_class_count(count: int) -> None:
    if count > MOST_CLASSES:
        raise ValueError(
            f"Unknown label type: y has {count:,} different values, and the limit is {MOST_CLASSES:,} classes. "
            "For a continuous target, use LinearRegression."
        )


def _read_rows(rows: np.ndarray, start: int) -> Labels:
    best = np.empty(len(rows), np.int32)
    wrong, one_hot = scans.read_probability_rows(rows, ROW_SUM_TOLERANCE, best)
    if wrong >= 0:
        raise ValueError(
            f"y has {rows.shape[1]} columns, so each row must be one-hot or probabilities that sum to 1, "
            f"but row {start + wrong:,} is {np.array2string(rows[wrong], threshold=10)}."
        )
    probabilities = None if one_hot else rows / rows.sum(axis=1, keepdims=True, dtype=np.float64)
    return Labels(Numbered(np.arange(rows.shape[1]), best.view(np.uint32), as_met=False), True, probabilities)


MOST_FRACTIONAL_CLASSES = 20  # half-star ratings are classes; more fractions than this are a measurement
FEW_ROWS = 20  # among so few, classes that average under two rows are no surprise
MOST_RARE_CLASSES = 1000  # beyond this, classes that average under two rows are identifiers


class Classes(NamedTuple):
    """The classes of a data set, and what their rows weigh."""

    labels: np.ndarray  # sorted
    totals: np.ndarray  # of the rows' weights
    rows: int
    from_rows: bool  # y was one-hot rows or probabilities
    soft: bool  # y was shares, or rows that are not all one-hot

    @classmethod
    def of(cls, found: Labels, weights: np.ndarray | None) -> Classes:
        check_class_count(len(found.numbered.values))
        labels, totals = _grouped(found.numbered.values, found.totals(weights))
        return cls(labels, totals, len(found.numbered.codes), found.from_rows, found.probabilities is not None)

    def merge(self, other: Classes) -> Classes:
        labels, totals = _grouped(np.concatenate([self.labels, other.labels]), np.r_[self.totals, other.totals])
        check_class_count(len(labels))
        return Classes(labels, totals, self.rows + other.rows, self.from_rows, self.soft or other.soft)

    def check_discrete(self) -> None:
        """Refuse labels that cannot be meant as classes, and warn of those that hardly can."""
        count = len(self.labels)
        rare = 2 * count > self.rows and not self.from_rows
        fractional = self.labels.dtype.kind == "f" and (self.labels % 1 != 0).any()
        if not (rare or fractional):
            return
        problem = (
            f"y looks continuous, with {count:,} different values in {self.rows:,} rows ({listed(self.labels, 3)}). "
            "To predict a number, use LinearRegression."
        )
        if (fractional and (rare or count > MOST_FRACTIONAL_CLASSES)) or (rare and count > MOST_RARE_CLASSES):
            raise ValueError(f"Unknown label type: {problem}")
        if rare and self.rows > FEW_ROWS:
            warn(f"{problem} This fit takes each value for a class, and may be slow.")

    def among(self, labels: np.ndarray) -> Classes:
        """The same rows, counted under `labels`, which must include all of theirs."""
        totals = np.zeros(len(labels))
        totals[known_numbers(self.labels, labels, self.from_rows, "y")] = self.totals
        return self._replace(labels=labels, totals=totals)

    def weights(self, class_weight: Any) -> np.ndarray:
        """The factor that `class_weight`, a dict or "balanced", gives to the rows of each class."""
        if not isinstance(class_weight, Mapping):
            even_share = self.totals.sum() / np.count_nonzero(self.totals)
            return np.divide(even_share, self.totals, out=np.zeros_like(self.totals), where=self.totals > 0)
        labels = self.labels.tolist()
        strangers = list(class_weight.keys() - set(labels))
        if strangers and not class_weight.keys() >= set(labels):
            raise ValueError(f"class_weight names {listed(strangers)}, but the classes are {listed(labels)}.")
        factors = np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)
        if not ((factors >= 0) & (factors < np.inf)).all():
            raise ValueError(f"class_weight must be finite and not negative, but it is {class_weight}.")
        return factors


def is_binomial(labels: np.ndarray) -> bool:
    """Whether the classes are 0 and 1, so that a y between them is the share of trials that succeeded."""
    return len(labels) == 2 and labels.dtype.kind in "fiub" and labels.tolist() == [0, 1]


def _grouped(values: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and the sum of the totals of each."""
    try:
        order = values.argsort()
    except TypeError:
        raise ValueError(f"y mixes labels of different types: {listed(values)}. Give them one type.") from None
    labels, totals = values[order], totals[order]
    if np.count_nonzero(same := labels[1:] == labels[:-1]):
        firsts = np.flatnonzero(np.r_[True, ~same])
        return labels[firsts], np.add.reduceat(totals, firsts)
    return labels, totals


def class_numbers(values: np.ndarray, labels: np.ndarray, from_rows: bool) -> np.ndarray:
    """The position of each value among `labels`, or -1. Columns of one-hot rows go by position."""
    if from_rows:
        if len(values) != len(labels):
            raise ValueError(f"y has {len(values)} columns, but there are {len(labels)} classes.")
        return np.arange(len(labels), dtype=np.int32)
    positions = {label: i for i, label in enumerate(labels.tolist())}
    return np.array([positions.get(value, -1) for value in values.tolist()], dtype=np.int32)


def known_numbers(values: np.ndarray, labels: np.ndarray, from_rows: bool, name: str) -> np.ndarray:
    numbers = class_numbers(values, labels, from_rows)
    if -1 in numbers.tolist():
        raise ValueError(f"{name} has the label {listed(values[numbers < 0])}, but the classes are {listed(labels)}.")
    return numbers
