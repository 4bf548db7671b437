"""Generalised linear models with L1 and L2 penalties, on fast Cython kernels."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from gdcore import _native, kernels
from gdcore.models import (
    GammaRegression,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
    SoftmaxRegression,
    TweedieRegression,
)
from gdcore.readers import read_table
from gdcore.reports import Diagnosis, DivergenceError
from gdcore.reports.summary.table import Summary
from gdcore.saving import load, save, to_onnx
from gdcore.schedules import (
    CosineDecay,
    ExponentialDecay,
    InverseTimeDecay,
    PiecewiseConstantDecay,
    PolynomialDecay,
    ReduceOnPlateau,
)
from gdcore.solvers.driver import History
from gdcore.streams.stream import Stream, scan_table, train_test_split
from gdcore.threads import thread_count as _thread_count
from gdcore.transformers.pca import PCA
from gdcore.transformers.scalers import MinMaxScaler, StandardScaler

__version__ = "0.3.0"

__all__ = [
    "PCA",
    "CosineDecay",
    "Diagnosis",
    "DivergenceError",
    "ExponentialDecay",
    "GammaRegression",
    "History",
    "InverseTimeDecay",
    "LinearRegression",
    "LogisticRegression",
    "MinMaxScaler",
    "PiecewiseConstantDecay",
    "PoissonRegression",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "SoftmaxRegression",
    "StandardScaler",
    "Stream",
    "Summary",
    "TweedieRegression",
    "build_info",
    "kernels",
    "load",
    "read_table",
    "save",
    "scan_table",
    "to_onnx",
    "train_test_split",
]


def build_info() -> dict[str, Any]:
    """The instruction set in use, those that could be, the default number of threads, and the version.

    Examples
    --------
    >>> "baseline" in build_info()["available_isas"]
    True
    """
    return {
        "isa": _native.ISA,
        "available_isas": list(_native.AVAILABLE_ISAS),
        "threads": _thread_count(None),
        "version": __version__,
    }


def __getattr__(name: str) -> Any:
    if name == "plot":  # which needs Matplotlib, an extra
        return import_module("gdcore.plot")
    raise AttributeError(f"module 'gdcore' has no attribute {name!r}")
