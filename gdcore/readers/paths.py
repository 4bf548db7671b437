"""Which files a source names, what their folders say about their rows, and whether they have changed."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from gdcore.readers.options import as_tuple

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
# Each file, with the values that folders such as shop=Oslo give all its rows.
Files = list[tuple[Path, dict[str, str | None]]]

# What Spark, Dask and Excel leave beside the parts of a table.
_is_clutter = re.compile(r"_(SUCCESS|temporary|(common_)?metadata|(started|committed)_\d+)|.*\.crc|~\$.*").fullmatch
_holds_parts = re.compile(r"(=[^/\\]*|\.parquet)[/\\]?$").search  # of a folder that a glob matches
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def find_files(source: Paths) -> Files:
    """List the files that a path, a folder, a glob or a list of them names. A folder's or a glob's come sorted."""
    paths, roots = [], []
    for item in as_tuple(source):
        if not isinstance(item, str | os.PathLike):
            raise TypeError(f"source must be a path, a glob or a list of them, not {type(item).__name__}.")
        name = os.path.expanduser(item)
        if os.path.isfile(name):
            root, files = os.path.dirname(name), [name]
        elif os.path.isdir(name):
            root, files = name, _parts_in(name)
        else:
            root, files = os.path.dirname(re.split(r"[*?[]", name)[0]), _matching(name)
        roots.append(Path(root).absolute().parts)
        paths += [Path(file).absolute() for file in files]
    if not paths:
        raise ValueError("source is an empty list. Name at least one file.")
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*roots, strict=False))))  # of shared folders
    return [(path, _partition(path.parts[depth:-1])) for path in paths]


def _matching(pattern: str) -> list[str]:
    matches = glob.glob(pattern, recursive=True)
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "No file matches", pattern)
    kept = [match for match in matches if not any(map(_is_clutter, match.split(os.sep)))]
    files = {match for match in kept if os.path.isfile(match) and os.path.getsize(match)}
    for match in kept:
        if "**" not in pattern and _holds_parts(match) and os.path.isdir(match):
            files.update(_matching(os.path.join(glob.escape(match), "**")))
    if not files:
        raise ValueError(f"{pattern} names no regular file with anything in it. Save the table to a file first.")
    return sorted(files)


def _parts_in(folder: str) -> list[str]:
    """The files of a folder that a program wrote as one table. Others, as train.csv and test.csv, may be several."""
    if os.path.isdir(os.path.join(folder, "_delta_log")):
        raise ValueError(f"{folder} is a Delta table, whose files include old rows. Read it with polars.read_delta.")
    files = _matching(os.path.join(glob.escape(folder), "**")) if os.listdir(folder) else []
    first = files[0].removeprefix(folder) if files else ""
    if not first or not (re.search(r"=.*[/\\]|\bpart-\d|\d\.part$", first) or is_parquet(Path(files[0]))):
        raise ValueError(f"{folder} is a folder. Name its files with a glob: {os.path.join(folder, '*.csv')!r}.")
    return files


def _partition(folders: tuple[str, ...]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    return {unquote(key): None if value == NULL_PARTITION else unquote(value) for key, value in pairs}


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(5)
    return start[:4] == b"PAR1" and start[4:] < b" "  # a column could be called PAR1


def fingerprint(path: Path) -> tuple[int, int]:
    """The size and the time of last change, which tell whether a file is still the same."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def check_unchanged(path: Path, before: tuple[int, int]) -> None:
    """Refuse a file that was written to. One that is gone has left its rows as they were."""
    if path.exists() and fingerprint(path) != before:
        raise ValueError(f"{path} has changed since reading began. Read or scan it again once it is complete.")
