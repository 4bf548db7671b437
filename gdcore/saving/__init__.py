"""Saved models: one ``.npz`` of arrays and JSON. Loading runs no code from the file.

archive      the file, read within limits
files        writing one whole or not at all
values       Python values as JSON that refers to arrays
estimators   what each estimator stores, and the checks on what comes back
migrations   earlier versions of that
onnx         the same estimators as graphs for other runtimes
"""

from gdcore.saving.archive import load, save
from gdcore.saving.onnx import to_onnx

__all__ = ["load", "save", "to_onnx"]
