"""Fits on a real cluster of worker processes give the answer of one machine."""

import gc
import os
import pickle
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from reference import gap, made_up

import gdcore
from gdcore import LinearRegression, LogisticRegression, SoftmaxRegression

UNEVEN = (1, 0, 7000, 30, 0, 4969)


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def sorted_table(classes, dtype=np.float64):
    X, y = made_up(12_000, 5, classes)
    return (X * [1, 10, 100, 1e3, 1e4] + 50).astype(dtype)[np.argsort(y)], np.sort(y)


@pytest.mark.parametrize(("model", "classes"), [(LinearRegression, 0), (LogisticRegression, 2), (SoftmaxRegression, 3)])
def test_uneven_empty_and_sorted_partitions_chunked_unlike_y(client, model, classes, dtype):
    X, y = sorted_table(classes, dtype)
    weights = np.arange(12_000.0) % 3
    lazy = da.from_array(X, (UNEVEN, (2, 3))), da.from_array(y, 5000), da.from_array(weights, 1700)
    fitted = model().fit(*lazy)
    assert fitted.converged_ and gap(fitted, X, y, weights) < 1e-6
    assert fitted.score(*lazy) == pytest.approx(fitted.score(X, y, weights))
    predictions = fitted.predict(lazy[0])
    assert predictions.shape == y.shape
    np.testing.assert_allclose(predictions.compute(), fitted.predict(X))


def test_unknown_chunk_sizes_and_gradient_descent(client):
    X, y = made_up(3000, 4, 3)
    rows = da.from_array(X, (700, 4))
    kept = X[:, 0] > -1
    model = SoftmaxRegression(learning_rate=0.5, momentum=0.5, max_iter=5, tol=None)
    expected = model.fit(X[kept], y[kept]).predict_proba(X[kept])
    model.fit(rows[rows[:, 0] > -1], y[kept])
    np.testing.assert_allclose(model.predict_proba(rows[rows[:, 0] > -1]).compute(), expected, atol=1e-12)


def test_dataframes_with_a_class_and_a_level_in_one_partition(client, rng):
    X, y = made_up(4000, 2)
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 2, np.nan, X[:, 1]), "w": rng.random(4000)})
    frame["shop"], frame["y"] = rng.choice(["x", "z"], 4000), np.array(["no", "yes"])[y]
    frame.loc[3990:, "shop"], frame.loc[:5, "y"] = "rare", "maybe"
    lazy, names = dd.from_pandas(frame, 4), ["a", "b", "shop"]
    expected = LogisticRegression(missing="mean", tol=1e-12).fit(frame[names], frame["y"], frame["w"])
    model = LogisticRegression(missing="mean", tol=1e-12).fit(lazy[names], lazy["y"], lazy["w"])
    assert model.encoded_feature_names_.tolist() == ["a", "b", "shop=rare", "shop=x", "shop=z"]
    np.testing.assert_allclose(model.predict_proba(lazy).compute(), expected.predict_proba(frame), atol=1e-5)
    assert model.predict(lazy).compute().tolist() == model.predict(frame).tolist()


@pytest.mark.parametrize("transformer", [gdcore.StandardScaler(), gdcore.MinMaxScaler(), gdcore.PCA(2)])
def test_transformers(client, transformer):
    X, _ = sorted_table(2)
    expected = transformer.fit_transform(X)
    lazy = transformer.fit_transform(da.from_array(X, (UNEVEN, 5)))
    transformer.fit(X[:10])  # a lazy result keeps the fit that it came from
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-8)


def test_a_nan_in_one_partition_is_named(client):
    X, y = sorted_table(2)
    X[9000, 3] = np.nan
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcde")), 4)
    with pytest.raises(ValueError, match=r"Column 'd' of X has 1 missing.* row 9,000"):
        LogisticRegression().fit(frame, y)


def test_the_workers_are_left_empty_and_rows_do_not_travel(client, monkeypatch):
    X = da.random.default_rng(0).standard_normal((200_000, 10), chunks=(25_000, 10))
    received, compute = [], dask.compute
    monkeypatch.setattr("dask.compute", lambda *a, **k: received.append(compute(*a, **k)) or received[-1])
    assert LogisticRegression().fit(X, X[:, 0] > X[:, 1] ** 3).converged_
    assert 0 < len(pickle.dumps(received)) < X.nbytes / 10
    gc.collect()
    deadline = time.monotonic() + 20
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.has_what().values())


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_worker_killed_in_mid_fit_changes_nothing(client):
    X, y = sorted_table(2)
    lazy = da.from_array(X, (1500, 5)), da.from_array(y, 1500)
    expected = LogisticRegression().fit(*lazy).coef_
    workers = client.run(os.getpid)
    busiest = []

    def kill(state):
        if state.iteration == 2:
            held = client.has_what()
            busiest.append(max(held, key=lambda worker: len(held[worker])))
            os.kill(workers[busiest[0]], signal.SIGKILL)

    assert np.array_equal(LogisticRegression().fit(*lazy, callback=kill).coef_, expected) and busiest


def test_without_a_client_it_uses_the_local_scheduler():
    X, y = sorted_table(2)
    lazy = da.from_array(X, (300, 5)), da.from_array(y, 300)  # enough partitions for two levels of sums
    assert gap(LogisticRegression().fit(*lazy), X, y) < 1e-6
    assert LogisticRegression(early_stopping=True, random_state=0).fit(*lazy).history_.val_loss[-1] < np.log(2)
    with pytest.raises(ValueError, match="Mini-batches do not work on Dask"):
        LogisticRegression(batch_size=10).fit(*lazy)
    with pytest.raises(ValueError, match="12,000 rows, but y has 11,999"):
        LogisticRegression().fit(lazy[0], lazy[1][1:])
