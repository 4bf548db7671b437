"""From paths to blocks of whole lines in UTF-8."""

from __future__ import annotations

import codecs
import errno
import glob
import gzip
import io
import os
import zlib
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, AnyStr

import numpy as np
from charset_normalizer import from_bytes

from gdcore.readers.options import ReadOptions, as_tuple

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

BLOCK_BYTES = 1 << 24  # Polars reads blocks of this size as fast as a whole file
HEAD_BYTES = 1 << 16  # the first block is read as text to learn the types, so it is small
HEAD_LINES = 20  # ... but has enough lines to show the layout of a very wide table
ENCODING_BYTES = 1 << 20  # the start of a file that is shown to charset-normalizer
LONGEST_LINE_BYTES = 1 << 24  # bounds memory when a file has no line ends
LONGEST_QUOTE_BYTES = 1 << 20  # a quote that is open for longer is plain text, like the inch in 5"

# Offered all that it knows, charset-normalizer often takes a table with few words for a rare code page.
ENCODINGS = ["utf_8", "utf_16", "cp949", "cp1252"]
OTHER_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"BZh91AY": "compressed with bzip2",
    b"\x93NUMPY": "a NumPy file",
    b"ARROW1": "an Arrow file",
    b"%PDF-": "a PDF document",
    (b'{"', b"[{", b"{\n", b"[\n"): "JSON",
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"): "a web page or XML",
}


def find_files(source: Paths) -> list[Path]:
    """List the files that a path, a glob or a list of them names. A glob's come sorted by name."""
    paths = []
    for item in as_tuple(source):
        if not isinstance(item, str | os.PathLike):
            raise TypeError(f"source must be a path, a glob or a list of them, not {type(item).__name__}.")
        name = os.path.expanduser(item)
        if os.path.isdir(name):
            raise ValueError(f"{name} is a folder. Name its files with a glob: {os.path.join(name, '*.csv')!r}.")
        matches = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
        if not matches:
            raise FileNotFoundError(errno.ENOENT, "No file matches", name)
        files = [Path(match).absolute() for match in matches if os.path.isfile(match)]
        if not files:
            raise ValueError(f"{name} is not a regular file. Save the table to a file first.")
        paths += files
    if not paths:
        raise ValueError("source is an empty list. Name at least one file.")
    return paths


def fingerprint(path: Path) -> tuple[int, int]:
    """The size and the time of last change, which tell whether a file is still the same."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def check_unchanged(path: Path, before: tuple[int, int]) -> None:
    """Refuse a file that was written to. One that is gone has left its rows as they were."""
    if path.exists() and fingerprint(path) != before:
        raise ValueError(f"{path} has changed since reading began. Read or scan it again once it is complete.")


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(5)
    return start[:4] == b"PAR1" and start[4:] < b" "  # a column could be called PAR1


def count_byte(data: bytes, character: str) -> int:
    """`bytes.count`, several times faster on a block."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def text_blocks(path: Path, options: ReadOptions) -> Generator[tuple[bytes, int], None, None]:
    """Yield blocks of whole rows, with LF line ends, and how many bytes of the file they have used.

    Bytes that the encoding does not allow come out as invalid UTF-8, for the parser to report
    with their line.
    """
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            start = file.read(ENCODING_BYTES)
            file.seek(0)
            for signature, description in OTHER_FORMATS.items():
                if start.startswith(signature):
                    raise ValueError(f"{path} is {description}. Save the table as CSV or Parquet.")
            encoding = codecs.lookup(options.encoding or _encoding(start, path)).name
            if file is raw and encoding == "utf-8" and b"\r" not in start:
                read = partial(_read_bytes, raw, path)
            else:
                read = partial(_read_text, io.TextIOWrapper(file, encoding, "surrogateescape"), path)
            block = _whole_rows(read, HEAD_BYTES, HEAD_LINES + (options.skip_lines or 0))
            yield block.removeprefix(codecs.BOM_UTF8), raw.tell()
            while block := _whole_rows(read, BLOCK_BYTES, 0):
                yield block, raw.tell()
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a damaged gzip file: {error}") from error
        except UnicodeError as error:
            raise ValueError(f"{path} is cut short, or needs another encoding=: {error}") from error


def _encoding(start: bytes, path: Path) -> str:
    if len(start) == ENCODING_BYTES:
        # Cut at a line end and at an even count, which splits no character in any of the encodings.
        end = max(start.rfind(b"\n"), start.rfind(b"\r"))
        start = start[: end + end % 2] if end > 0 else start
    # Numbers and symbols look like noise to the library, which then takes good UTF-8 for cp1252. These
    # settings make it ignore noise, and go by which of the encodings can decode the bytes.
    match = from_bytes(
        start, steps=1, chunk_size=1, threshold=100.0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ValueError(
            f"{path} is not text in UTF-8, UTF-16, cp949 or cp1252. Pass its encoding, as in encoding='cp1251'."
        )
    return match.encoding


def _read_bytes(file: IO[bytes], path: Path, size: int) -> bytes:
    """`size` bytes and the rest of their last line. Looking ahead for its end saves a copy."""
    start = file.tell()
    file.seek(start + size)
    size += len(_rest_of_line(file, path))
    file.seek(start)
    data = file.read(size)
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _read_text(file: IO[str], path: Path, size: int) -> bytes:
    return (file.read(size) + _rest_of_line(file, path)).encode(errors="surrogatepass")


def _rest_of_line(file: IO[AnyStr], path: Path) -> AnyStr:
    line = file.readline(LONGEST_LINE_BYTES)
    if len(line) == LONGEST_LINE_BYTES:
        raise ValueError(f"{path} has a line of more than {LONGEST_LINE_BYTES >> 20} MB, which is the limit.")
    return line


def _whole_rows(read: Callable[[int], bytes], size: int, least_lines: int) -> bytes:
    """Read about `size` bytes, and on until there are enough lines and no quote is open."""
    pieces = [read(size)]
    if least_lines:
        pieces += islice(iter(partial(read, 0), b""), max(0, least_lines - pieces[0].count(b"\n")))
    n_quotes = sum(count_byte(piece, '"') for piece in pieces if b'"' in piece)
    waited = 0
    while n_quotes % 2 and waited < LONGEST_QUOTE_BYTES and (line := read(0)):
        pieces.append(line)
        n_quotes, waited = n_quotes + line.count(b'"'), waited + len(line)
    block = b"".join(pieces)
    return block + b"\n" if block and not block.endswith(b"\n") else block
