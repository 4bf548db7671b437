"""Races between gdcore and its peers, and the table of ratios at the end."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import pytest
from report import Result, draw, table
from threadpoolctl import threadpool_limits

import gdcore

RESULTS: list[Result] = []
THREADS = gdcore.build_info()["threads"]
PAUSE = 0.12  # seconds, for the last contestant's threads to stop spinning
SHORT = 0.04  # a call that takes less is timed in a loop
LONG = 8  # a peer that takes more seconds is timed once
SLOWER = 1.5  # a peer this many times slower than the best gets no further turns


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--chart", help="write a chart of the headline ratios to this PNG file")
    parser.addoption("--results", help="write every figure to this JSON file")


def restore_threads() -> None:
    """LIBLINEAR's serial solvers leave OpenMP on one thread, for the whole process."""
    threadpool_limits(THREADS, "openmp")


def seconds(call: Callable[[], Any], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


@pytest.fixture
def race(benchmark: Any) -> Callable[..., Result]:
    """Times `ours` under pytest-benchmark. Before each of its rounds, every peer takes a turn."""

    def run(
        work: str,
        ours: Callable[[], Any],
        peers: dict[str, Callable[[], Any]],
        *,
        target: float | None = None,
        rounds: int = 5,
        known: dict[str, float] | None = None,  # a first time for peers that have already run
        headline: str | None = None,
    ) -> Result:
        first = {name: (known or {}).get(name) or seconds(call) for name, call in peers.items()}
        repeats = {name: int(SHORT / took) + 1 for name, took in first.items()}
        cutoff = min(SLOWER * min(first.values(), default=0), LONG)
        close = [name for name in peers if first[name] <= max(cutoff, 5 * SHORT)]
        turns: dict[str, list[float]] = {name: [] for name in peers}
        restore_threads()
        our_repeats = 1 if seconds(ours) > 10 * SHORT else int(SHORT / seconds(ours)) + 1  # after a warm-up

        def peers_turn() -> None:
            for name in close:
                time.sleep(PAUSE)
                turns[name].append(seconds(peers[name], repeats[name]))
            restore_threads()
            time.sleep(PAUSE)

        benchmark.pedantic(seconds, setup=lambda: peers_turn() or ((ours, our_repeats), {}), rounds=rounds)
        times = {name: median(turns[name] or [first[name]]) for name in peers}
        RESULTS.append(Result(work, benchmark.stats["median"] / our_repeats, times, target, headline))
        return RESULTS[-1]

    return run


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not RESULTS:
        return
    terminalreporter.section(f"gdcore {gdcore.build_info()}")
    terminalreporter.write_line(table(RESULTS))
    if path := config.getoption("--results"):
        Path(path).write_text(json.dumps([vars(result) for result in RESULTS], indent=1))
    if path := config.getoption("--chart"):
        draw([result for result in RESULTS if result.headline], path)
