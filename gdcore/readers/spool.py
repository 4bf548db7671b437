"""An append-only store of arrays on disk, read back through memory maps."""

from __future__ import annotations

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable

import numpy as np

ALIGNMENT = 64  # a cache line, and the widest vector load
FIRST_SEGMENT_BYTES = 1 << 26  # later segments double the file, so a terabyte needs 15 maps


class _Segment(mmap.mmap):
    """A read-only map of one stretch of a spool's file, which knows where it lies in memory."""

    address: int


# The segments of every spool, for as long as the spool or a view holds them.
_segments: weakref.WeakValueDictionary[int, _Segment] = weakref.WeakValueDictionary()
_segments_lock = threading.Lock()


def _segment_holding(array: np.ndarray) -> _Segment | None:
    address = array.ctypes.data
    with _segments_lock:
        return next((s for s in _segments.values() if 0 <= address - s.address < len(s)), None)


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


class Spool:
    """Arrays in one temporary file that has no name, and so goes even if the process is killed.

    Parameters
    ----------
    directory : path or None
        The folder for the file. None is the system's temporary folder.

    Examples
    --------
    >>> spool = Spool(None)
    >>> view = spool.add(np.arange(3.0))
    >>> view()
    array([0., 1., 2.])
    >>> spool.close()
    """

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        self._directory = tempfile.gettempdir() if directory is None else os.fspath(directory)
        try:
            self._file = tempfile.TemporaryFile(dir=self._directory, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._cannot_write(error) from error
        self._close_file = weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._segments: list[_Segment] = []
        self._segment_start = self._end = self._capacity = 0

    def add(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """Store an array, and return a function that gives a read-only view of it.

        The view has the array's shape, type and order. An array that already lies in a spool is not
        written again.
        """
        if array.dtype.hasobject:
            raise TypeError("A spool cannot hold Python objects.")
        if not array.flags.forc:
            array = np.ascontiguousarray(array)
        shape, dtype, strides = array.shape, array.dtype, array.strides

        def view(segment: _Segment, offset: int) -> np.ndarray:
            return np.ndarray(shape, dtype, segment, offset, strides)

        if (holder := _segment_holding(array)) is not None:
            start = array.ctypes.data - holder.address
            return lambda: view(holder, start)
        index, offset = self._append(array.ravel(order="K").view(np.uint8))
        return lambda: view(self._segment(index), offset)

    def close(self) -> None:
        """Let go of the file. Views stay valid, and its space is freed with the last of them."""
        with self._lock:
            self._close_file()
            self._segments.clear()

    def _segment(self, index: int) -> _Segment:
        with self._lock:
            self._check_open()
            return self._segments[index]

    def _check_open(self) -> None:
        if self._file.closed:
            raise ValueError("The cache is closed.")

    def _append(self, data: np.ndarray) -> tuple[int, int]:
        with self._lock:
            self._check_open()
            try:
                if self._end + data.size >= self._capacity:
                    self._grow(data.size)
                start = self._file.seek(self._end)
                # Written through the file: a full disk would kill a process that wrote through the map.
                unwritten = data.data
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
            except OSError as error:
                raise self._cannot_write(error) from error
            self._end = _round_up(start + data.size, ALIGNMENT)
            return len(self._segments) - 1, start - self._segment_start

    def _grow(self, n_bytes: int) -> None:
        start = self._capacity
        size = _round_up(max(n_bytes, start, FIRST_SEGMENT_BYTES), mmap.ALLOCATIONGRANULARITY)
        self._file.truncate(start + size)  # a hole, which takes no space until it is written
        segment = _Segment(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
        segment.address = np.frombuffer(segment, np.uint8).ctypes.data
        with _segments_lock:
            _segments[segment.address] = segment
        self._segments.append(segment)
        self._segment_start = self._end = start
        self._capacity = start + size

    def _cannot_write(self, error: OSError) -> OSError:
        return OSError(
            error.errno,
            f"Cannot write the cache in {self._directory}: {error.strerror or error}. "
            "Set cache_dir to a writable folder with enough free space.",
        )
