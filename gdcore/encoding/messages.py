"""What errors and warnings share."""

from __future__ import annotations

import sys
import warnings
from typing import Any

import numpy as np

_BETWEEN = {"gdcore", "sklearn", "joblib", "functools", "contextlib"}  # packages between a user's call and a warning


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into gdcore, however deep this is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _BETWEEN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listed(labels: Any, most: int = 6) -> str:
    shown = ", ".join(repr(label.item() if isinstance(label, np.generic) else label) for label in labels[:most])
    return shown + (f" and {len(labels) - most:,} more" if len(labels) > most else "")
