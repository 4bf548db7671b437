"""A stream is one more source of rows: everything gives what it gives in memory."""

import gc

import numpy as np
import polars as pl
import pytest
from reference import gap, made_up
from sklearn.pipeline import make_pipeline

import gdcore
from gdcore import LinearRegression, LogisticRegression, SoftmaxRegression


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("gdcore.streams.cache.PART_BYTES", 40_000)
    monkeypatch.setattr("gdcore.sources.stream.WINDOW_CELLS", 8_000)


def write(folder, frame, files=3):
    for i, piece in enumerate(frame.iter_slices(-(-len(frame) // files))):
        piece.write_csv(folder / f"{i}.csv")
    return str(folder / "*.csv")


def table(classes, rows=9000, scale=1.0):
    X, y = made_up(rows, 4, classes)
    return pl.DataFrame(X * [1, scale, 1, 1 / scale] + (scale - 1), list("abcd")).with_columns(y=y)


@pytest.mark.parametrize(("model", "classes"), [(LinearRegression, 0), (LogisticRegression, 2), (SoftmaxRegression, 3)])
def test_the_default_fit_reaches_the_same_optimum(model, classes, tmp_path, dtype):
    files = write(tmp_path, table(classes, scale=1000.0).sort("y"))
    X, y = gdcore.read_table(files, dtype=dtype)
    stream, weights = gdcore.scan_table(files, dtype=dtype), np.arange(9000.0) % 3
    fitted = model().fit(stream, sample_weight=weights)
    assert fitted.converged_ and gap(fitted, X.to_numpy(), y.to_numpy(), weights) < 1e-6
    assert fitted.score(stream) == pytest.approx(fitted.score(X, y))
    np.testing.assert_allclose(fitted.predict(stream), fitted.predict(X))


@pytest.mark.parametrize(
    "options",
    [{"learning_rate": 0.1, "momentum": 0.5}, {"solver": "gd"}, {"learning_rate": 0.1, "batch_size": 70}],
)
def test_gradient_descent_takes_the_same_steps(options, tmp_path):
    files = write(tmp_path, table(3))
    model = SoftmaxRegression(shuffle=False, max_iter=3, tol=None, **options)
    expected = model.fit(*gdcore.read_table(files)).history_.loss
    np.testing.assert_allclose(model.fit(gdcore.scan_table(files)).history_.loss, expected, rtol=1e-12)


@pytest.mark.parametrize("shops", [3, 300])
def test_levels_and_means_are_learnt_from_every_file(shops, tmp_path, rng):
    frame = table(2).with_columns(
        pl.when(pl.col("a") < 1).then("a"),
        shop=pl.Series([f"s{i}" for i in np.sort(rng.integers(shops, size=9000))]),
        y=pl.col("y").replace_strict({0: "no", 1: "yes"}),
    )
    files = write(tmp_path, frame)
    model = LogisticRegression(missing="mean", class_weight="balanced", tol=1e-12)
    expected = model.fit(*gdcore.read_table(files, "y")).coef_
    np.testing.assert_allclose(model.fit(gdcore.scan_table(files, "y")).coef_, expected, atol=1e-4)
    model.set_params(batch_size=100, max_iter=30, tol=None, random_state=0).fit(gdcore.scan_table(files, "y"))
    np.testing.assert_allclose(model.coef_[0, :4], expected[0, :4], atol=0.05)
    with pytest.raises(ValueError, match=f"'a' of X has {frame['a'].null_count():,} missing"):
        LogisticRegression().fit(gdcore.scan_table(files, "y"))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_file_for_each_class_in_shuffled_batches(order, tmp_path):
    frame = table(2)
    for label in order:
        frame.filter(y=label).write_csv(tmp_path / f"{label}.csv")
    stream = gdcore.scan_table([tmp_path / f"{label}.csv" for label in order])
    model = LogisticRegression(learning_rate=0.05, batch_size=50, max_iter=4, tol=None, random_state=0).fit(stream)
    assert gap(model, frame.drop("y").to_numpy(), frame["y"].to_numpy()) < 2e-3


def test_a_pipeline_of_transformers_stays_lazy(tmp_path):
    files = write(tmp_path, table(2, scale=50.0))
    pipeline = make_pipeline(
        gdcore.MinMaxScaler(), gdcore.StandardScaler(), gdcore.PCA(3), LogisticRegression(tol=1e-13)
    )
    X, y = gdcore.read_table(files)
    expected = pipeline.fit(X, y).predict_proba(X)
    stream = gdcore.scan_table(files)
    np.testing.assert_allclose(pipeline.fit(stream).predict_proba(stream), expected, atol=1e-6)
    pipeline.set_output(transform="pandas").fit(stream)
    assert isinstance(pipeline[:-1].transform(stream), gdcore.Stream)
    assert pipeline.score(stream) == pytest.approx(pipeline.score(X, y))


def test_early_stopping_on_a_split_and_on_held_out_rows(tmp_path):
    train, test = gdcore.train_test_split(gdcore.scan_table(write(tmp_path, table(0))), random_state=0)
    model = LinearRegression(learning_rate=0.05, batch_size=20, early_stopping=True, patience=2, random_state=0)
    model.fit(train, X_val=test)
    targets = pl.concat([y for _, y in test.parts()]).to_numpy()
    assert np.mean((model.predict(test) - targets) ** 2) == pytest.approx(model.history_.val_loss.min())
    assert model.fit(train).n_iter_ < 50 and model.history_.val_loss.min() == pytest.approx(0.25, rel=0.2)


@pytest.mark.parametrize("keep", [(), ["id"]])
def test_predict_batches_keeps_columns_beside_predictions(keep, tmp_path):
    frame = table(2).with_columns(y=pl.col("y").replace_strict({0: "no", 1: "yes"})).with_row_index("id")
    stream = gdcore.scan_table(write(tmp_path, frame), drop=["id"])
    model = LogisticRegression().fit(stream)
    batches = list(model.predict_batches(stream, keep=keep))
    result = pl.concat(batches)
    assert len(batches) > 1 and result.columns == [*keep, "prediction", "probability_no", "probability_yes"]
    assert result["prediction"].to_list() == model.predict(frame).tolist()
    np.testing.assert_allclose(result["probability_yes"], model.predict_proba(frame)[:, 1])
    assert not keep or result["id"].to_list() == list(range(9000))


def test_verbose_shows_the_bytes_read_and_a_stream_needs_its_own_target(tmp_path, capsys):
    files = write(tmp_path, table(2))
    LogisticRegression(verbose=True).fit(gdcore.scan_table(files))
    assert "read: 100%" in capsys.readouterr().err
    with pytest.raises(ValueError, match="target=None"):
        LogisticRegression().fit(gdcore.scan_table(files, None))
    with pytest.raises(ValueError, match="carries its own y"):
        LogisticRegression().fit(gdcore.scan_table(files), np.zeros(9000))


def test_a_fit_keeps_no_cache_open(tmp_path):
    psutil = pytest.importorskip("psutil")
    files = write(tmp_path, table(2))
    (cache := tmp_path / "cache").mkdir()
    gc.disable()
    try:
        model = LogisticRegression().fit(gdcore.scan_table(files, cache_dir=cache))
        mapped = [area.path for area in psutil.Process().memory_maps() if str(cache) in area.path]
    finally:
        gc.enable()
    assert model.converged_ and not mapped and not list(cache.iterdir())


@pytest.mark.parametrize("text", [False, True])
def test_a_fit_reads_the_cache_without_polars_and_writes_no_second_copy(text, tmp_path, monkeypatch, rng):
    frame = table(0).with_columns(shop=rng.choice(["c", "a", "b"], 9000)) if text else table(0)
    files = write(tmp_path, frame)
    expected = LinearRegression().fit(*gdcore.read_table(files, "y"))
    stream = gdcore.scan_table(files, "y")
    stream.load()
    monkeypatch.delattr("gdcore.streams.cache.Cache.read")
    monkeypatch.delattr("gdcore.streams.spool.Spool._grow")
    np.testing.assert_allclose(LinearRegression().fit(stream).predict(stream), expected.predict(frame), atol=1e-9)
    if not text:
        scaled = np.vstack([X for X, _ in gdcore.StandardScaler().fit_transform(stream).parts()])
        np.testing.assert_allclose(scaled.std(axis=0), 1)


def test_a_dropped_column_of_weights_is_explained(tmp_path):
    stream = gdcore.scan_table(write(tmp_path, table(0).with_columns(w=1.0)), target="y", drop="w")
    with pytest.raises(ValueError, match="If it is in drop=, take it out"):
        LinearRegression().fit(stream, sample_weight="w")


@pytest.mark.parametrize("spelling", ["{}.0", "0{}"])
def test_a_dropped_column_of_clusters_may_spell_its_numbers_in_two_ways(tmp_path, spelling):
    frame, clinics = table(0, 2000), np.arange(2000) % 9
    spelt = [spelling.format(k) if row >= 1000 else str(k) for row, k in enumerate(clinics)]
    stream = gdcore.scan_table(write(tmp_path, frame.with_columns(clinic=pl.Series(spelt)), 2), "y", drop="clinic")
    model = LinearRegression().fit(stream)
    expected = model.summary(frame, "y", cluster=clinics).table["std_error"]
    np.testing.assert_allclose(model.summary(stream, cluster="clinic").table["std_error"], expected)
