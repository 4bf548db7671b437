"""Reading a table, and fitting from files that are not read into memory."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import SGDClassifier
from solvers import objective
from vowpalwabbit import Workspace

import gdcore

FILES, ROWS = 8, 10**6  # of 28 columns and a label: 2.1 GB in all

# Prints the most memory that a fit holds, not counting pages mapped from files.
MEASURE = """
import sys, threading, time, gdcore
def anonymous():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("RssAnon"))
fit = threading.Thread(target=lambda: gdcore.LogisticRegression().fit(gdcore.scan_table(sys.argv[1:])))
fit.start()
peak = 0
while fit.is_alive():
    peak = max(peak, anonymous())
    time.sleep(0.01)
print(peak // 1024)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    folder = tmp_path_factory.mktemp("logs")
    X, y = datasets.made_up(FILES * ROWS, 28, correlation=0.9)
    for i, frame in enumerate(pl.DataFrame(X).with_columns(y=y).iter_slices(ROWS)):
        frame.write_csv(folder / f"{i}.csv", float_precision=6)
    yield folder
    shutil.rmtree(folder)


def fit(folder: Path) -> Any:
    return gdcore.LogisticRegression().fit(gdcore.scan_table(folder / "*.csv"))


def test_read_table(race: Any, folder: Path) -> None:
    path = folder / "0.csv"
    peers = {"polars.read_csv": lambda: pl.read_csv(path)}
    race("read_table, 1,000,000 x 29", lambda: gdcore.read_table(path), peers, target=1 / 1.3, rounds=9)
    assert gdcore.read_table(path)[0].equals(pl.read_csv(path).drop("y"))


def test_a_fit_beside_a_bare_scan(race: Any, folder: Path) -> None:
    scan = pl.scan_csv(folder / "*.csv").sum()
    peers = {"one Polars scan": lambda: scan.collect(engine="streaming")}
    result = race("default fit from 2.1 GB of CSV", lambda: fit(folder), peers, target=1 / 4, rounds=3)
    if sys.platform == "linux":
        for count in (2, FILES):
            paths = [str(folder / f"{i}.csv") for i in range(count)]
            peak = subprocess.check_output([sys.executable, "-c", MEASURE, *paths], text=True).strip()
            result.notes.append(f"{peak} MB for {count} files")


def test_a_fit_beside_online_learners(race: Any, folder: Path) -> None:
    """Each makes one pass. Vowpal Wabbit gets the rows in its own text format, which is not timed."""
    paths, text, models = sorted(folder.glob("*.csv")), folder / "rows.vw", {}
    with text.open("wb") as file:
        for path in paths:
            frame = pl.read_csv(path, infer_schema=False)
            cells = [pl.format(f"{i}:{{}}", name) for i, name in enumerate(frame.columns[:-1])]
            label = pl.col("y").replace_strict({"0": "-1 |", "1": "1 |"})
            frame.select(label, *cells).write_csv(file, include_header=False, separator=" ", quote_style="never")

    def sgd() -> None:
        model = models["SGDClassifier"] = SGDClassifier("log_loss", alpha=1 / (FILES * ROWS), average=True)
        model.set_params(learning_rate="constant", eta0=0.01)
        for path in paths:
            for chunk in pd.read_csv(path, chunksize=200_000):
                model.partial_fit(chunk.iloc[:, :-1].to_numpy(), chunk["y"].to_numpy(), classes=[0, 1])

    def wabbit() -> None:
        learner = Workspace(arg_list=["--quiet", "--loss_function=logistic", "-d", str(text)])
        intercept = learner.predict("|")
        coef = [learner.predict(f"| {i}:1") - intercept for i in range(28)]
        models["Vowpal Wabbit"] = SimpleNamespace(coef_=np.array(coef), intercept_=intercept)
        learner.finish()

    def ours() -> None:
        models["gdcore"] = fit(folder)

    peers = {"pandas and SGDClassifier": sgd, "Vowpal Wabbit": wabbit}
    result = race(
        "the same, beside online learners", ours, peers, target=1, rounds=1, headline="fit from 2 GB of CSV (synthetic)"
    )
    X, y = gdcore.read_table(paths, dtype=np.float32)
    X, y = X.to_numpy(), y.to_numpy()
    result.notes += [f"{name} ends at {objective(model, X, y, 1 / len(y)):.7f}" for name, model in models.items()]


def test_a_thousand_small_files(race: Any, tmp_path: Path) -> None:
    X, y = datasets.made_up(200_000, 10)
    for i, frame in enumerate(pl.DataFrame(X).with_columns(y=y).iter_slices(200)):
        frame.write_csv(tmp_path / f"{i:04}.csv")
    peers = {"polars.read_csv alone": lambda: pl.read_csv(tmp_path / "*.csv")}
    race("default fit from 1,000 CSV files of 200 rows", lambda: fit(tmp_path), peers)
