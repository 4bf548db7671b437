"""From a model's parameters to its penalty."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gdcore.encoding.columns import Columns


def factors_of(penalty_factor: Any, columns: Columns) -> np.ndarray | None:
    """A factor for each encoded column."""
    if penalty_factor is None:
        return None
    if hasattr(penalty_factor, "to_dict") and set(map(str, penalty_factor.index)) <= set(columns.names or ()):
        penalty_factor = penalty_factor.to_dict()  # a pandas Series by column
    try:
        given = penalty_factor.values() if isinstance(penalty_factor, Mapping) else penalty_factor
        factors = np.array(list(given), dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"penalty_factor must be a dict or a list of numbers, not {penalty_factor!r}.") from None
    if not ((factors >= 0) & (factors < np.inf)).all():
        raise ValueError(f"penalty_factor must be finite and not negative, but it is {penalty_factor!r}.")
    if isinstance(penalty_factor, Mapping):
        factors, named = np.ones(columns.count), factors
        factors[columns.positions(list(penalty_factor), "penalty_factor")] = named
    if factors.shape not in ((columns.count,), (columns.width,)):
        raise ValueError(f"penalty_factor has shape {factors.shape}, but X has {columns.count:,} columns.")
    return factors if len(factors) == columns.width else factors.repeat(columns.widths)
