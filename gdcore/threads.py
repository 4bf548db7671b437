"""How many threads the kernels use, and keeping BLAS's threads out of their way."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from numbers import Integral

import joblib
from threadpoolctl import ThreadpoolController

from gdcore._native import cpu

MOST_THREADS = 128  # a pass has no more chunks than this

_forked = False
_blas_owner = threading.Lock()


def _after_fork() -> None:
    """GNU OpenMP waits for ever on threads that the child has not inherited, so a child stays serial."""
    global _forked, _blas_owner
    _forked, _blas_owner = True, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _cores() -> int:
    return int(joblib.cpu_count())  # which heeds a container's quota, as OpenMP does not


def thread_count(n_threads: int | None) -> int:
    """The threads for a kernel. None and -1 mean every core that OMP_NUM_THREADS and threadpoolctl allow."""
    if n_threads is None or n_threads == -1:
        limit = cpu.thread_limit()
        n_threads = limit if "OMP_NUM_THREADS" in os.environ else min(limit, _cores())
    elif not isinstance(n_threads, Integral) or n_threads < 1:
        raise ValueError(f"n_threads must be a positive integer, -1 or None, not {n_threads!r}.")
    return min(int(n_threads), MOST_THREADS) if cpu.OPENMP and not _forked else 1


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Idle BLAS threads spin on the cores that the next pass needs, and their number changes the rounding.

    The limit holds for the whole process, so of several fits at once, only the first sets and lifts it.
    """
    owner = _blas_owner
    if not owner.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        owner.release()
