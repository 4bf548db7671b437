"""Two one-thread workers, on rows that they already hold."""

from __future__ import annotations

import pickle
import time
from collections.abc import Iterator
from typing import Any

import dask
import dask.array as da
import datasets
import pytest
from dask_ml.linear_model import LogisticRegression
from distributed import Client, wait
from solvers import CLOSE, objective

import gdcore

ROWS, PARTITIONS = 4 * 10**6, 8


@pytest.fixture(scope="module")
def data() -> Iterator[tuple[datasets.Data, tuple[da.Array, da.Array]]]:
    X, y = datasets.made_up(ROWS, 100, correlation=0.9)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:

        def spread(array: Any) -> da.Array:
            pieces = array.reshape(PARTITIONS, -1, *array.shape[1:])
            workers = list(client.scheduler_info()["workers"])
            futures = [client.scatter(piece, workers=[workers[i % 2]], hash=False) for i, piece in enumerate(pieces)]
            return da.concatenate([da.from_delayed(f, pieces.shape[1:], array.dtype) for f in futures]).persist()

        lazy = spread(X), spread(y)
        wait(lazy)
        yield (X, y), lazy


def test_beside_dask_ml(race: Any, data: Any) -> None:
    (X, y), lazy = data
    ours = gdcore.LogisticRegression()
    least, models = objective(gdcore.LogisticRegression(tol=1e-9).fit(X, y), X, y, 1 / ROWS), {}
    for solver, tolerances in (("newton", (1e-1, 1e-2, 1e-3, 1e-4)), ("lbfgs", (1e3, 1e2, 10, 1, 1e-1, 1e-4))):
        for tol in tolerances:
            model = LogisticRegression(solver=solver, tol=tol, max_iter=200)
            start = time.perf_counter()
            if objective(model.fit(*lazy), X, y, 1 / ROWS) <= least * (1 + CLOSE):
                models[f"dask-ml {solver} (tol {tol:g})"] = model, time.perf_counter() - start
                break
    peers = {name: lambda model=model: model.fit(*lazy) for name, (model, _) in models.items()}
    options = {"target": 5, "rounds": 3, "known": {name: took for name, (_, took) in models.items()}}
    race("logistic on Dask, 4,000,000 x 100", lambda: ours.fit(*lazy), peers, **options)
    assert objective(ours, X, y, 1 / ROWS) <= least * (1 + CLOSE)


def test_beside_a_fit_in_memory(race: Any, data: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    local, lazy = data
    model = gdcore.LogisticRegression()
    peers = {"gdcore in memory": lambda: model.fit(*local)}
    result = race("the same, beside a fit in memory", lambda: model.fit(*lazy), peers, target=1 / 3)
    received, compute = [], dask.compute
    monkeypatch.setattr(dask, "compute", lambda *a, **k: received.append(compute(*a, **k)) or received[-1])
    model.fit(*lazy)
    sizes = sorted(len(pickle.dumps(value)) for value in received)
    result.notes.append(f"{len(sizes)} rounds, {model.n_iter_} of them steps; bytes to the client: {sizes}")


def test_many_small_partitions(race: Any, data: Any) -> None:
    """Nearly all of this is Dask's scheduling."""
    X, y = (array[:400_000] for array in data[0])
    lazy = [array[:400_000].rechunk({0: 1000}).persist() for array in data[1]]
    wait(lazy)
    model = gdcore.LogisticRegression()
    peers = {"gdcore in memory": lambda: model.fit(X, y)}
    race("logistic on Dask, 400 partitions of 1,000 rows", lambda: model.fit(*lazy), peers, rounds=1)
