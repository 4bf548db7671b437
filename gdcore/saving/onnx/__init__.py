"""Fitted estimators as ONNX graphs that compute in float64.

graph    nodes, constants, inputs and outputs
tables   a table's columns in a graph: inputs, fill values and level numbers
steps    what each estimator computes

They import onnx, which is an extra, so they are themselves imported on first use.
"""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any

from gdcore.saving.files import replacing


def to_onnx(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model, transformer or Pipeline of them as an ONNX file. It needs the extra ``onnx``.

    A model fitted on a frame has a one-dimensional input for each column, by name: double with NaN for missing, or,
    for a categorical column, string with ``""`` for missing. Otherwise the input is one matrix of doubles, ``X``.
    The outputs are ``prediction`` and, for a classifier, ``probabilities``; or a transformer's ``transformed``.

    Parameters
    ----------
    model : estimator
    path : str or path
        The file appears whole or not at all, so a failure leaves an earlier one as it was.

    Examples
    --------
    >>> import gdcore, onnxruntime, pathlib, tempfile
    >>> model = gdcore.LinearRegression().fit([[0], [1]], [1, 3])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     to_onnx(model, path := pathlib.Path(folder, "line.onnx"))
    ...     onnxruntime.InferenceSession(path).run(["prediction"], {"X": [[2.0]]})
    [array([5.])]
    """
    if find_spec("onnx") is None:
        raise ImportError('to_onnx needs the package onnx. Install it with: pip install "gdcore[onnx]"')
    from gdcore.saving.onnx.steps import graph_of

    content = graph_of(model).serialized()
    with replacing(path) as file:
        file.write(content)
