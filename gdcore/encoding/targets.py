"""The user's y: numbers, labels, or rows of probabilities."""

from __future__ import annotations

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from scipy import sparse

from gdcore._native import scans
from gdcore.encoding.frames import numbers_of
from gdcore.encoding.numbering import Numbered, is_missing, number

MOST_CLASSES = 100_000
ROW_SUM_TOLERANCE = 0.011  # lets through thirds that were typed as 0.33


def as_targets(y: Any) -> Any:
    """A narwhals series, or an array with one or two dimensions."""
    if type(y) is np.ndarray and y.ndim == 1:
        return y
    if nw.dependencies.is_into_series(y):
        return nw.from_native(y, series_only=True)
    if nw.dependencies.is_into_dataframe(y):
        y = nw.from_native(y, eager_only=True).to_numpy()
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        y = np.where(y.mask, np.array(None), y.data)
    array = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if array.dtype.kind == "U" and isinstance(y, list | tuple) and "nan" in array:
        array = np.array(y, dtype=object)  # NumPy would make a label of a NaN among words
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"y must have one dimension or two, and a value in each row; its shape is {array.shape}.")
    return array


def read_numbers(y: Any, start: int) -> np.ndarray:
    """Finite floats, a column for each output."""
    advice = "To predict labels, use LogisticRegression."
    if len(y.shape) == 1:
        values = numbers_of(y, "y", start, advice)[:, None]
    elif y.dtype in (np.float32, np.float64):
        values = y
    else:
        values = np.column_stack([numbers_of(column, "y", start, advice) for column in y.T])
    values = np.require(values, requirements="A")
    if not (np.isfinite(values.min()) and np.isfinite(values.max())):
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise _no_target("inf" if np.isinf(values[row, column]) else "missing (NaN)", start + row)
    return values


def _no_target(what: str, row: int) -> ValueError:
    return ValueError(f"y is {what} in row {row:,}. Drop such rows, or read the file with drop_missing=True.")


class Labels(NamedTuple):
    numbered: Numbered  # for rows of probabilities: their likeliest classes
    from_rows: bool = False
    probabilities: np.ndarray | None = None  # unless every row is one-hot

    def totals(self, weights: np.ndarray | None) -> np.ndarray:
        if self.probabilities is None:
            return self.numbered.totals(weights)
        return self.probabilities.sum(axis=0) if weights is None else weights @ self.probabilities


def read_labels(y: Any, start: int) -> Labels:
    if len(y.shape) == 2 and y.shape[1] > 1:
        return _read_rows(read_numbers(y, start), start)
    numbered = number(y[:, 0] if len(y.shape) == 2 else y)
    values = numbered.values
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if values.dtype.kind in "fmM":
        faults = ~np.isfinite(values)
    else:
        faults = np.array([is_missing(value) for value in values[:MOST_CLASSES]])
    if faults.any():
        code = int(faults.argmax())
        what = "missing (NaN)" if is_missing(values[code]) else "inf"
        raise _no_target(what, start + int(np.argmax(numbered.codes == code)))
    check_class_count(len(values))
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
    return Labels(Numbered(np.arange(rows.shape[1]), best), True, probabilities)
