"""Reading a table from files: `read_table`, and the parsers that streams use too.

`table` joins the files into one table, and `columns` infers the type of each column. `text`, `parquet`, `workbook`
and `libsvm` read one format each. The modules that need Polars are imported on first use.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gdcore.readers.arguments import Keys, Paths, ReadOptions, find_files


def read_table(
    source: Paths,
    target: Keys | None = -1,
    *,
    drop: Keys = (),
    drop_missing: bool = False,
    dtype: DTypeLike = np.float64,
    text: Keys = (),
    header: bool | None = None,
    skip_lines: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    null_values: str | float | Iterable[str | float] | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
) -> tuple[Any, Any]:
    """Read a table from CSV or its relatives, compressed or not, or from Parquet, .xlsx or LIBSVM text.

    Parameters
    ----------
    source : path, folder, glob or list of them
        Several files are matched by column name and read one after another. Folders such as
        ``shop=Oslo`` give a column.
    target : name, position, list of them, or None
        The column or columns for `y`. Positions count the first file's columns from 0.
    drop : name, position or list of them
        Columns to leave out. Their cells may hold anything.
    drop_missing : bool
        Leave out the rows that lack a feature or a target. If that is most of them, a warning names
        the emptiest column.
    dtype : float64 or float32
        The type of the numeric features.
    text : name, position or list of them
        Columns to read as text although they hold numbers.
    header : bool, optional
        Whether the table starts with a row of names. Without one they are column_1, column_2, ...
    skip_lines : int, optional
        The number of lines above the table.
    separator : str, optional
        One character. A space stands for any run of spaces and tabs.
    decimal : {".", ","}, optional
        The decimal mark. The other of the two may separate thousands.
    null_values : str, number or list of them, optional
        The marks for a missing value, in place of the usual ones. An empty cell is always missing.
    encoding : str, optional
        The name of a Python codec.
    sheet : name or position, optional
        The sheet of a workbook, by default the first that has cells and is not hidden.

    Returns
    -------
    X : polars.DataFrame
        Numbers have `dtype`, true and false are Boolean, all else is String. Missing cells are null.
        Whole numbers that `dtype` would round are Int64. Row labels are left out. LIBSVM text
        gives a ``scipy.sparse.csr_array``.
    y : polars.Series, polars.DataFrame or None
        A frame if `target` is a list. Integers stay integers.

    Raises
    ------
    ValueError
        If a file is broken or ambiguous. The message has the line, its text and the remedy.

    Notes
    -----
    The optional arguments are worked out for each file unless they are given. Files with the same
    separator have the same decimal mark.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "flats.csv")
    ...     _ = path.write_text("Flats sold\\narea;floor;price\\n54,5;2;210\\n71;?;305\\n")
    ...     X, y = read_table(path)
    >>> X.rows(), y.to_list()
    ([(54.5, 2.0), (71.0, None)], [210, 305])
    """
    from gdcore.readers.libsvm import SparseTextError, read_libsvm
    from gdcore.readers.table import FileTable, parse

    options = ReadOptions(
        target, drop, drop_missing, dtype, text, header, skip_lines, separator, decimal, null_values, encoding, sheet
    )
    files = find_files(source)
    try:
        return parse(files, options, FileTable.read)
    except SparseTextError:
        pass
    return read_libsvm([path for path, _ in files], options)
