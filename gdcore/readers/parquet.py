"""One Parquet file, block by block."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from gdcore.readers.columns import Column, TypedRows

BLOCK_CELLS = 1 << 23  # 64 MB of floats: a row group is decoded again for each block that it spans


class ParquetFile:
    """`header` has the names of its columns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._scan = pl.scan_parquet(path, glob=False)
        with self._naming_the_file():
            self.header = self._scan.collect_schema().names()

    def blocks(self, columns: list[Column]) -> Generator[tuple[TypedRows, int], None, None]:
        """Yield the rows, typed by a column for each name, and about how many bytes they have used."""
        size, step = self._path.stat().st_size, max(1, BLOCK_CELLS // len(columns))
        with self._naming_the_file():
            n_rows = self._scan.select(pl.len()).collect().item()
            for start in range(0, n_rows, step):
                frame = self._scan.slice(start, step).collect()
                rows = {
                    column: column.take_declared(values.alias(""), lambda row: str(self._path))
                    for column, values in zip(columns, frame, strict=True)
                }
                yield rows, size * (start + frame.height) // n_rows

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{self._path} is a damaged Parquet file: {error}") from error
