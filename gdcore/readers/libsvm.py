"""LIBSVM's text for sparse tables: a label, and then index:value for each cell that is not 0."""

from __future__ import annotations

import io
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from gdcore.readers.arguments import ReadOptions
from gdcore.readers.text.decode import TextFile

_is_row = re.compile(r"[-+.,\deE]+(?:\s+(?:\d+|qid):[-+.\w]+)*").fullmatch
_has_only_times = re.compile(r"\S+(?:\s+[012]?\d:[0-5]\d){1,2}").fullmatch
SAMPLE_LINES = 20


class SparseTextError(ValueError):
    """LIBSVM text was opened as a table of columns."""


def check_not_libsvm(text: str, path: Path) -> None:
    """Raise `SparseTextError` if the start of a file looks like LIBSVM text."""
    lines = [row for line in text.split("\n") if (row := line.partition("#")[0].strip())]
    featured = [line for line in lines if ":" in line][:SAMPLE_LINES]
    if all(map(_is_row, lines[:SAMPLE_LINES] + featured)) and not all(map(_has_only_times, featured)):
        raise SparseTextError(
            f"{path} is LIBSVM text, which cannot be streamed or joined to other formats. "
            "Read it with read_table, which gives a sparse X."
        )


def read_libsvm(paths: list[Path], options: ReadOptions) -> tuple[sparse.csr_array, pl.Series | None]:
    """Read all the files into one sparse matrix, which is as wide as the widest of them."""
    from sklearn.datasets import load_svmlight_file

    usual = ReadOptions(None if options.target is None else -1, dtype=options.dtype, encoding=options.encoding)
    if given := [field.name for field in fields(usual) if getattr(options, field.name) != getattr(usual, field.name)]:
        raise ValueError(f"{paths[0]} is LIBSVM text, whose target is the label on each line. Leave out {given[0]}=.")
    text = io.BytesIO(b"".join(data for path in paths for data, _ in TextFile(path, options).blocks()))
    try:
        X, labels = load_svmlight_file(text, dtype=np.dtype(options.dtype).type)
    except (ValueError, OverflowError) as error:
        files = f"{paths[0]} or a file after it" if len(paths) > 1 else paths[0]
        raise ValueError(
            f"{files} is broken LIBSVM text: {error}. A line needs one label, and then index:value in rising order."
        ) from error
    if max(X.nnz, *X.shape) <= np.iinfo(np.int32).max:  # LIBLINEAR, for one, takes no wider indices
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    y = pl.Series("label", labels)
    whole = y.cast(pl.Int64, strict=False)
    y = whole if whole.cast(pl.Float64).equals(y) else y
    return sparse.csr_array(X), None if options.target is None else y
