"""From paths to blocks of whole lines in UTF-8."""

from __future__ import annotations

import codecs
import errno
import glob
import gzip
import os
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from gdcore.tables.options import as_tuple

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

BLOCK_BYTES = 1 << 24  # Polars reads blocks of this size as fast as a whole file
HEAD_BYTES = 1 << 16  # the first block is read as text to learn the types, so it is small
HEAD_LINES = 20  # ... but has enough lines to show the layout of a very wide table
ENCODING_BYTES = 1 << 20  # the start of a file that is shown to charset-normalizer
LONGEST_ROW_BYTES = 1 << 24  # bounds memory when a file has no line ends
LONGEST_QUOTE_BYTES = 1 << 20  # how long a block waits for a quote to close
NUL_SHARE = 0.2  # more than this is a binary file, or UTF-16 without its mark

# Offered all that it knows, charset-normalizer often takes a table with few words for a rare code page.
ENCODINGS = ["utf_8", "utf_16", "cp949", "cp1252"]
OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"BZh91AY": "compressed with bzip2",
    b"\x93NUMPY": "a NumPy file",
    b"ARROW1": "an Arrow file",
    b"%PDF-": "a PDF document",
}


def find_files(source: Source) -> list[Path]:
    """List the files that a path, a glob or a list of them names. A glob's come sorted by name."""
    paths = []
    for item in as_tuple(source):
        if not isinstance(item, str | os.PathLike):
            raise TypeError(f"source must be a path, a glob or a list of them, not {type(item).__name__}.")
        name = os.path.expanduser(item)
        if os.path.isdir(name):
            raise ValueError(
                f"{name} is a folder. Name its files with a glob: {os.path.join(name, '*.csv')!r}."
            )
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


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(5)
    return start[:4] == b"PAR1" and start[4:] < b" "  # a column could be called PAR1


def count_byte(data: bytes, character: str) -> int:
    """`bytes.count`, several times faster on a block."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def text_blocks(path: Path, encoding: str | None) -> Generator[tuple[bytes, int], None, None]:
    """Yield blocks of whole rows, with LF line ends, and how many bytes of the file they have used.

    Bytes that the encoding does not allow come out as invalid UTF-8, for the parser to report
    with their line.
    """
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            for block in _whole_rows(_utf8_reader(file, encoding, path), path):
                yield block, raw.tell()
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a damaged gzip file: {error}") from error


def _utf8_reader(file: BufferedIOBase, encoding: str | None, path: Path) -> Callable[[int], bytes]:
    start = file.read(ENCODING_BYTES)
    file.seek(0)
    for signature, description in OTHER_FORMATS.items():
        if start.startswith(signature):
            raise ValueError(f"{path} is {description}. Save the table as CSV, gzipped CSV or Parquet.")
    codec = codecs.lookup(encoding or _encoding(start, path))
    if codec.name in ("ascii", "utf-8", "utf-8-sig"):
        return file.read
    decoder = codec.incrementaldecoder("replace")

    def read(size: int) -> bytes:
        data = file.read(size)
        return decoder.decode(data, final=not data).encode().replace("\ufffd".encode(), b"\xff")

    return read


def _encoding(start: bytes, path: Path) -> str:
    if len(start) == ENCODING_BYTES:
        # End on a line, so as not to split a character. In UTF-16 that takes an even count.
        end = max(start.rfind(b"\n"), start.rfind(b"\r")) + 1 or len(start)
        start = start[: end + (end % 2 if b"\0" in start else 0)]
    # Numbers and separators look like noise to the library, so it is told to put up with any.
    matches = from_bytes(start, cp_isolation=ENCODINGS, threshold=1.0, preemptive_behaviour=False)
    names = [name for match in matches for name in match.could_be_from_charset]
    name = "utf_8" if "utf_8" in names else next(iter(names), None)
    if name is None or (name != "utf_16" and count_byte(start, "\0") > NUL_SHARE * len(start)):
        raise ValueError(
            f"{path} is not text in UTF-8, cp949, cp1252 or UTF-16 with a byte-order mark. Pass its "
            "encoding, as in encoding='utf-16-le'."
        )
    return name


def _whole_rows(read: Callable[[int], bytes], path: Path) -> Iterator[bytes]:
    rest, size, least_lines = b"", HEAD_BYTES, HEAD_LINES
    data = read(size).removeprefix(codecs.BOM_UTF8)
    while data:
        while data.endswith(b"\r") and (following := read(2)):  # keep CR LF together
            data += following
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = data.rfind(b"\n") + 1
        if not end and len(rest) - rest.rfind(b"\n") + len(data) > LONGEST_ROW_BYTES:
            raise ValueError(
                f"{path} has a line of more than {LONGEST_ROW_BYTES >> 20} MB, which is the limit."
            )
        block = b"".join([rest, memoryview(data)[:end]])
        cut = _outside_quotes(block) if end else 0
        if not cut or (least_lines and cut < BLOCK_BYTES and block.count(b"\n", 0, cut) < least_lines):
            rest, size = block + data[end:], min(2 * size, BLOCK_BYTES)
        else:
            yield block[:cut]
            rest, size, least_lines = block[cut:] + data[end:], BLOCK_BYTES, 0
        data = read(size)
    if rest:
        yield rest if rest.endswith(b"\n") else rest + b"\n"


def _outside_quotes(block: bytes) -> int:
    """The end of the last line that has an even number of quotes before it.

    If there is none near the end of the block, the odd quote is plain text, like the inch in 5".
    """
    end = len(block)
    odd = b'"' in block and count_byte(block, '"') % 2 == 1
    while odd and end > max(0, len(block) - LONGEST_QUOTE_BYTES):
        start = block.rfind(b"\n", 0, end - 1) + 1
        odd ^= block.count(b'"', start, end) % 2 == 1
        end = start
    return len(block) if odd else end
