"""Each library's columns are read as their owner sees them, in place, and once."""

import datetime
import decimal
import time
import tracemalloc

import dask
import dask.dataframe as dd
import narwhals
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline

import gdcore
from gdcore import LinearRegression, LogisticRegression, SoftmaxRegression


def levels_of(model):
    return [name.partition("=")[2] for name in model.encoded_feature_names_]


def test_pandas_rows_in_two_orders_are_refused_and_both_remedies_work():
    X = pd.DataFrame({"x": [3.0, 1, 2, 4]})
    y, weights, ordered = 2 * X.x, pd.Series([1.0, 2, 3, 4]), X.sort_values("x")
    model = LinearRegression().fit(X, y)
    for call in (
        lambda: LinearRegression().fit(ordered, y),
        lambda: LinearRegression().fit(ordered, y.to_frame()),
        lambda: LinearRegression().partial_fit(ordered, y),
        lambda: LinearRegression().fit(X, y, X_val=ordered, y_val=y),
        lambda: LogisticRegression().fit(ordered, y > 4),
        lambda: model.score(ordered, y),
    ):
        with pytest.raises(ValueError, match=r"X and y hold the same labels in different orders.*y\.loc\[X\.index\]"):
            call()
    for table in (X, X.to_numpy()):
        with pytest.raises(ValueError, match="and sample_weight hold the same labels"):
            LinearRegression().fit(table, y, weights[::-1])
    assert LinearRegression().fit(ordered, y.loc[ordered.index]).coef_ == pytest.approx([2])
    assert LinearRegression().fit(ordered, y.to_numpy()).coef_ == pytest.approx([0.8])
    assert LinearRegression().fit(X.set_axis(list("abcd")), y).coef_ == pytest.approx([2])  # other labels altogether


def test_the_columns_of_a_frame_y_go_by_name(rng):
    X = rng.random((30, 2))
    for frame in (pd.DataFrame, pl.DataFrame, pa.table):
        y, turned = frame({"a": X[:, 0], "b": -X[:, 1]}), frame({"b": -X[:, 1], "a": X[:, 0]})
        model = LinearRegression(warm_start=True).fit(X, y, X_val=X, y_val=turned)
        assert model.score(X, turned) == pytest.approx(1) and model.history_.val_loss[-1] < 1e-20
        np.testing.assert_allclose(model.fit(X, turned).coef_, [[1, 0], [0, -1]], atol=1e-9)
        with pytest.raises(ValueError, match="y lacks the column 'b'"):
            model.score(X, frame({"c": X[:, 1], "a": X[:, 0]}))
    rows = pd.get_dummies(np.where(X[:, 0] > 0.5, "high", "low"))
    assert SoftmaxRegression(l2=1e-4).fit(X, rows).score(X, rows[["low", "high"]]) > 0.9


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "form",
    [
        *("{:.1f}%", "{:.0f} %", "${:,.0f}", "-${:,.2f}", "({:,.2f})", "{:,.0f} €", "₩{:,.0f}", "{:,.0f}", "{:.1f} kg"),
        *("CAD {:.2f}", "{:.2f} Kč", "{:.2f} zł", "kr. {:.2f}", "฿{:,.0f}", "{:,.0f}원", "{:.2f}-", "${:.1f}m"),
    ],
)
def test_amounts_as_text_are_refused_unless_listed(frame, form, rng):
    X, y = frame({"price": [form.format(v) for v in 13.5 * rng.integers(1, 200, 2000)]}), rng.random(2000)
    with pytest.raises(ValueError, match="Column 'price' holds amounts as text"):
        LinearRegression().fit(X, y)
    assert len(LinearRegression(categorical=["price"]).fit(X, y).coef_) == 199


@pytest.mark.parametrize("words", [4, 25])
def test_numbers_as_text_with_some_words_are_refused(words, rng):
    ages = [*map(str, rng.integers(18, 90, 5000 - words)), *("un" + "known" * (i + 1) for i in range(words))]
    with pytest.raises(ValueError, match="Column 'age' holds numbers as text, and among them 'unknown'"):
        LinearRegression().fit(pd.DataFrame({"age": ages}), rng.random(5000))


@pytest.mark.parametrize(
    "levels",
    [
        [str(i) for i in range(40)],
        [*map(str, range(100, 200)), *(f"V{i}" for i in range(8))],
        [f"{i}-{i + 5}%" for i in range(0, 100, 5)],
        [f"{row}{seat}" for row in range(9) for seat in "ABK"],
        ["5%", "10%"],
    ],
)
def test_codes_and_bands_are_categories(levels, rng):
    assert len(LinearRegression().fit(pl.DataFrame({"c": levels * 9}), rng.random(9 * len(levels))).coef_) == len(
        levels
    )


@pytest.mark.parametrize("lazy", [False, True])
def test_an_object_column_is_judged_by_all_its_rows(lazy):
    y = np.r_[np.full(150, 24.5), np.arange(50.0)]
    X = pd.DataFrame({"x": [None] * 150 + list(range(50)), "c": [None] * 150 + ["a"] * 50}, dtype=object)
    with dask.config.set({"dataframe.convert-string": False}):
        model = LinearRegression(missing="mean").fit(dd.from_pandas(X, 4) if lazy else X, y)
    assert model.encoded_feature_names_.tolist() == ["x", "c=a", "c=<missing>"]
    assert model.coef_[0] == pytest.approx(1)


def chunks(values, kind):
    return [pa.array(part, kind) for part in (values[:1], [], values[1:])]


TEXT = {
    "objects": lambda v: pd.DataFrame({"c": pd.Series(v, dtype=object)}),
    "pandas str": lambda v: pd.DataFrame({"c": pd.Series(v, dtype="string[pyarrow]")}),
    "pandas python str": lambda v: pd.DataFrame({"c": pd.Series(v, dtype="string[python]")}),
    "pandas categories": lambda v: pd.DataFrame({"c": pd.Categorical(v, ["unused", *filter(is_word, set(v))])}),
    "pandas strided": lambda v: pd.DataFrame({"c": pd.Categorical(np.repeat(np.array(v, object), 2))})[::2],
    "pandas dictionary": lambda v: pa.table({"c": pa.array(v).dictionary_encode()}).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": lambda v: pl.DataFrame({"c": v}),
    "polars pieces": lambda v: pl.concat([pl.DataFrame({"c": ["cut", *v]})[1:2], pl.DataFrame({"c": v})[1:]]),
    "polars categorical": lambda v: pl.DataFrame({"c": v}, {"c": pl.Categorical}),
    "polars enum": lambda v: pl.DataFrame({"c": v}, {"c": pl.Enum(["unused", *filter(is_word, set(v))])}),
    "narwhals": lambda v: nw.from_native(pl.DataFrame({"c": v})),
    "arrow sliced": lambda v: pa.table({"c": ["cut", None, "cut", *v]}).slice(3),
    "arrow large": lambda v: pa.table({"c": pa.chunked_array(chunks(v, pa.large_string()))}),
    "arrow views": lambda v: pa.table({"c": pa.chunked_array(chunks(v, pa.string_view()))}),
    "arrow dictionary": lambda v: pa.table({"c": pa.array(v).dictionary_encode()}),
    "arrow null in dictionary": lambda v: pa.table({"c": pa.array(v).dictionary_encode("encode")}),
    "arrow dictionaries": lambda v: pa.table(
        {"c": pa.chunked_array([part.dictionary_encode() for part in chunks(v, pa.string())])}
    ),
}


def is_word(value):
    return value is not None


@pytest.mark.parametrize("form", TEXT)
@pytest.mark.parametrize("count", [5, 255, 256, 9000, 65536])
def test_each_row_gets_its_own_level(form, count, rng):
    words = ["", "é\0", "é", *(f"w{i}" + "y" * (i % 23) + "z" * (i % 2) for i in range(count - 4))]
    if form.startswith("pandas") or form == "objects":  # its own hash tables stop at a zero byte
        words[1] = "éé"
    numbers = np.r_[rng.permutation(count), rng.integers(count, size=50)]
    X = TEXT[form](np.array([*sorted(words), None], object)[numbers].tolist())
    model = LinearRegression(categorical=["c"], fit_intercept=False).fit(X, numbers)
    assert levels_of(model) == [*sorted(words), "<missing>"]
    np.testing.assert_allclose(model.coef_, np.arange(count), atol=1e-3)


@pytest.mark.parametrize("form", TEXT)
def test_a_null_is_a_level_of_x_and_an_error_in_y(form):
    X = TEXT[form](["x", None, "z"])
    np.testing.assert_allclose(LinearRegression().fit(X, [0, 10, 5]).predict(X), [0, 10, 5], atol=1e-9)
    for y in (X["c"], X):
        with pytest.raises(ValueError, match=r"y is missing .* row 1"):
            LogisticRegression().fit([[0], [1], [2]], y)
    model = LogisticRegression().fit([[0], [1], [2]], TEXT[form](["z", "z", "x"])["c"])
    assert model.classes_.tolist() == ["x", "z"] and model.predict([[-9], [9]]).tolist() == ["z", "x"]


@pytest.mark.parametrize("form", TEXT)
def test_a_few_rows_of_a_column_with_many_levels(form):
    words = [f"w{i:04}" for i in range(1000)]
    model = LinearRegression(categorical=["c"]).fit(TEXT[form](words), np.arange(1000))
    later = TEXT[form](["w0007", None, "new", *words])[:3]
    with pytest.warns(UserWarning, match=r"not seen in training: ('new', None|None, 'new')\."):
        np.testing.assert_allclose(model.predict(later), [7, 499.5, 499.5], atol=1e-6)


def test_numbers_and_ready_codes_are_not_copied():
    few = pd.DataFrame({"i": np.int16([1, 2, 3]), "b": [True, False, True], "c": pd.Categorical(list("bab")), "f": 0.5})
    model, X = LinearRegression(n_threads=1).fit(few, [1, 2, 3]), few.take(np.arange(1_000_000) % 3)
    tracemalloc.start()
    predictions = model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < predictions.nbytes + len(X) / 2  # the smallest column has a byte a row


def test_a_fit_numbers_a_column_once():
    class Word(str):
        def __hash__(self):
            hashed.append(self)
            return super().__hash__()

    hashed, X = [], pd.DataFrame({"c": pd.Series([Word(letter) for letter in "ab" * 200], dtype=object)})
    LinearRegression(early_stopping=True, missing="mean").fit(X, [0, 1] * 200)
    assert 400 <= len(hashed) < 800


@pytest.mark.parametrize(
    "frame", [lambda data: pd.DataFrame({"k": pd.array(data["k"], "Int64")}), pl.DataFrame, pa.table]
)
def test_large_integers_beside_a_null_stay_apart(frame):
    X = frame({"k": [2**60 + 1, 2**60 + 2, None]})
    model = LinearRegression(categorical=["k"]).fit(X, [1, 2, 3])
    assert levels_of(model) == [str(2**60 + 1), str(2**60 + 2), "<missing>"]
    np.testing.assert_allclose(model.predict(X), [1, 2, 3])


def test_large_integers_in_an_array_stay_apart():
    X = np.array([[2**60 + 1], [2**60 + 2]])
    np.testing.assert_allclose(LinearRegression(categorical=[0]).fit(X, [1, 2]).predict(X), [1, 2])


@pytest.mark.parametrize("frame", [pl.DataFrame, pa.table, lambda data: pd.DataFrame(data).convert_dtypes()])
@pytest.mark.parametrize("options", [{}, {"batch_size": 2, "max_iter": 3, "tol": None}])
def test_nulls_of_every_numeric_type_are_filled(frame, options):
    half = decimal.Decimal("0.5")
    data = {"i": [1, None, 3, 8], "b": [None, True, False, False], "d": [half, 3 * half, None, half], "f": [0.0] * 4}
    filled = np.c_[[1, 4, 3, 8], [1 / 3, 1, 0, 0], [0.5, 1.5, 2.5 / 3, 0.5], [0] * 4]
    model = LinearRegression(missing="mean", random_state=0, **options)
    np.testing.assert_allclose(model.fit(frame(data), [1, 2, 3, 5]).coef_, model.fit(filled, [1, 2, 3, 5]).coef_)


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"c": pd.Categorical(list("abab" + "abcc"))}),
        pl.DataFrame({"c": list("abab" + "abcc")}, {"c": pl.Enum(list("cab"))}),
        pa.table({"c": pa.array(list("abab" + "abcc")).dictionary_encode()}),
    ],
)
def test_partial_fit_learns_the_declared_levels_and_fit_those_that_occur(X):
    y, model = np.array([0, 1, 0, 1, 0, 1, 5, 5.0]), LinearRegression(learning_rate=0.3)
    model.partial_fit(X[:4], y[:4])
    for _ in range(200):
        model.partial_fit(X[4:], y[4:])
    assert levels_of(model) == ["a", "b", "c"]
    np.testing.assert_allclose(model.predict(X), y, atol=1e-6)
    assert levels_of(LinearRegression().fit(X[:4], y[:4])) == ["a", "b"]


def test_warnings_point_at_the_caller():
    X, y = pd.DataFrame({"x": [1.0, 2, 4], "c": list("aba")}), [1, 2, 3]
    model = LinearRegression(learning_rate=0.01).partial_fit(X, y)
    scaled = make_pipeline(gdcore.StandardScaler(), LinearRegression()).fit(X[["x"]], y)
    for call, message in (
        (lambda: model.predict(X.to_numpy()), "X does not have valid feature names, but LinearRegression was fitted"),
        (lambda: scaled.predict([[1]]), "X does not have valid feature names, but StandardScaler was fitted"),
        (lambda: model.score(X.assign(c="z"), y), "not seen in training"),
        (lambda: model.partial_fit(X.assign(new=1), y), "no coefficient for the new column"),
    ):
        with pytest.warns(UserWarning, match=message) as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]


def test_time_is_linear_in_the_columns(rng):
    def seconds(count):
        X = pd.DataFrame(rng.integers(9, size=(5, count))).add_prefix("c").astype({"c0": float})
        model, times = LinearRegression().fit(X, np.arange(5)), []
        for _ in range(5):
            start = time.process_time()
            model.predict(X[:1])
            times.append(time.process_time() - start)
        return min(times)

    assert seconds(3000) < 30 * seconds(300) + 0.02


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_one_error_has_every_problem_and_a_call_that_mends_them(frame, rng):
    X = frame(
        {
            "id": [f"u{i}" for i in range(100)],
            "day": np.arange(100).astype("datetime64[D]"),
            "zone": np.arange(100) % 3,
            "age": [None, *range(99)],
            "empty": np.full(100, np.nan),
        }
    )
    model, y = LinearRegression(categorical=[2]), rng.random(100)
    pattern = r"(?s)4 problems.*'id' looks like identifiers.*'day' holds dates.*'age' has 1 missing.*'empty' has no val"
    with pytest.raises(ValueError, match=pattern) as caught:
        model.fit(X, y)
    eval(str(caught.value).rpartition(": ")[2])
    assert model.encoded_feature_names_.tolist() == ["zone=0", "zone=1", "zone=2", "age"]


def test_the_remedy_for_a_stream_works(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,x,y\n" + "".join(f"u{i},{i or ''},{i}\n" for i in range(50)))
    model = LinearRegression()
    with pytest.raises(ValueError, match="2 problems") as caught:
        model.fit(gdcore.scan_table(path))
    eval(str(caught.value).rpartition(": ")[2].replace("scan_table(...", "gdcore.scan_table(path"))
    assert model.n_features_in_ == 1


def test_the_row_labels_that_arrow_takes_from_pandas_are_no_feature():
    frame = pd.DataFrame({"x": [1.0, 2, 4, 8], "y": [2.0, 4, 8, 16]}, index=[7, 2, 5, 3])
    model = LinearRegression().fit(pa.Table.from_pandas(frame), "y")
    assert list(model.feature_names_in_) == ["x"]
    np.testing.assert_allclose(model.predict(frame), frame.y)


@pytest.mark.parametrize(
    ("column", "after_the_first"),
    [
        (pd.Categorical(["low", "high", "mid", None], ["low", "mid", "unused", "high"]), ["mid", "high", "<missing>"]),
        (pl.Series(["low", "high", "mid", None], dtype=pl.Enum(["low", "mid", "high"])), ["mid", "high", "<missing>"]),
        (pa.DictionaryArray.from_arrays([0, 1, 0, 1], ["low", "high"], ordered=True), ["high"]),
        (pd.cut([1, 7, 20, 30], [0, 5, 10, 100]), ["(5, 10]", "(10, 100]"]),
        (pd.Categorical(["1", "10", "2", "2"]), ["2", "10"]),
    ],
)
def test_a_declared_order_of_levels_is_saved(column, after_the_first, tmp_path):
    frame = {pd.Categorical: pd.DataFrame, pl.Series: pl.DataFrame}.get(type(column), pa.table)
    gdcore.save(LinearRegression(l2=1).fit(frame({"c": column}), [1, 2, 3, 4]), tmp_path / "model")
    terms = gdcore.load(tmp_path / "model").summary().table["term"]
    assert terms.to_list() == ["intercept", *(f"c={level}" for level in after_the_first)]


def test_sparse_dummies_stay_sparse(rng):
    shops, effects, area = rng.permutation(np.arange(50_000) % 500), rng.normal(size=500), rng.random(50_000)
    X = pd.get_dummies(pd.DataFrame({"area": area, "base": area**2, "shop": shops}), columns=["shop"], sparse=True)
    y = 2 * area + area**2 + effects[shops]
    tracemalloc.start()
    model = LinearRegression(offset="base", missing="mean", fit_intercept=False).fit(X, y)
    predictions = model.predict(X[X.columns[::-1]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size
    np.testing.assert_allclose(model.coef_, [2, *effects], atol=1e-3)
    np.testing.assert_allclose(predictions, y, atol=1e-3)


@pytest.mark.parametrize("step", [gdcore.StandardScaler(), gdcore.MinMaxScaler(), gdcore.PCA(2)], ids=str)
def test_transformers_take_sparse_columns_as_they_take_dense_ones(step, rng):
    X = pd.DataFrame(rng.poisson([0.3, 1, 2], (50, 3)).astype(float), columns=list("abc"))
    np.testing.assert_allclose(step.fit_transform(X.astype(pd.SparseDtype(float, 0))), step.fit_transform(X), atol=1e-9)


def test_what_a_sparse_column_leaves_out_is_its_fill_value():
    X = pd.DataFrame({"x": pd.arrays.SparseArray([1.0, 1.0, 2.0, 0.0], fill_value=1.0)})
    assert LinearRegression().fit(X, [3, 3, 6, 0]).coef_ == pytest.approx([3])


DAYS = np.array(["2024-01-05", "2024-02-06", "2024-03-07", "NaT"], "datetime64[D]")
DATES = {
    "nanoseconds": pd.DataFrame({"t": DAYS.astype("datetime64[ns]")}),
    "seconds": pd.DataFrame({"t": DAYS.astype("datetime64[s]")}),
    "zone": pd.DataFrame({"t": pd.to_datetime(DAYS, utc=True).tz_convert("America/Lima")}),
    "objects in a zone": pd.DataFrame({"t": pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Kolkata").astype(object)}),
    "categories": pd.DataFrame({"t": pd.Categorical(DAYS.astype("datetime64[us]"))}),
    "polars": pl.DataFrame({"t": DAYS}),
    "arrow": pa.table({"t": DAYS.astype("datetime64[ms]")}),
    "records": [{"t": day} for day in DAYS.tolist()],
    "text": pl.DataFrame({"t": ["2024-01-05 00:00:00", "2024-02-06T00:00", "2024-03-07", None]}),
}


@pytest.mark.parametrize("fitted", DATES)
def test_dates_are_the_same_levels_in_every_unit_and_library(fitted):
    model = LinearRegression(categorical=["t"]).fit(DATES[fitted], [1, 2, 4, 8])
    for X in DATES.values():
        np.testing.assert_allclose(model.predict(X), [1, 2, 4, 8])


def test_durations_are_the_same_levels_in_every_unit_and_library():
    spans = [datetime.timedelta(days=2), datetime.timedelta(hours=-3), datetime.timedelta(milliseconds=1500)]
    model = LinearRegression(categorical=["t"]).fit(pd.DataFrame({"t": np.array(spans, "m8[ns]")}), [1, 2, 4])
    for X in pl.DataFrame({"t": spans}), [{"t": t} for t in spans], [{"t": pd.Timedelta(t)} for t in spans]:
        np.testing.assert_allclose(model.predict(X), [1, 2, 4])


def test_dates_match_the_levels_of_older_models_which_spell_out_their_unit():
    spelt = [*map(str, DAYS[:3].astype("datetime64[ns]")), None]
    model = LinearRegression(categorical=["t"]).fit(pl.DataFrame({"t": spelt}), [1, 2, 4, 8])
    assert levels_of(model)[:3] == spelt[:3]
    for X in DATES.values():
        np.testing.assert_allclose(model.predict(X), [1, 2, 4, 8])


def test_an_array_of_dates_has_the_same_levels_in_every_unit_and_in_older_models():
    X = DAYS[:3, None].astype("datetime64[ns]")
    model = LinearRegression(categorical=[0]).fit(X, [1, 2, 4])
    np.testing.assert_allclose(model.predict(X.astype("datetime64[s]")), [1, 2, 4])
    np.testing.assert_allclose(model.fit(X.astype(float), [1, 2, 4]).predict(X), [1, 2, 4])


class ArrowStream:
    def __init__(self, table):
        self.__arrow_c_stream__ = table.__arrow_c_stream__


def concatenated(frame):
    return pa.concat_tables([pa.table(frame[:2]), pa.table(frame[2:])])


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["c", "b", "a"])], ids=str)
@pytest.mark.parametrize(
    "form",
    [
        pa.table,
        concatenated,
        lambda frame: pa.table(pl.concat([frame[-1:], frame])).slice(1),
        lambda frame: concatenated(frame).to_reader(),
        lambda frame: ArrowStream(concatenated(frame)),
        narwhals.from_native,
        lambda frame: narwhals.from_native(pd.DataFrame(frame.to_dict(as_series=False))),
    ],
)
def test_arrow_streams_and_wrapped_frames_go_by_name(form, kind):
    frame = pl.DataFrame({"c": pl.Series(["a", "b", "c", None] * 2, dtype=kind), "x": [0, 1, 2, 3, 5, 7, 9, 4]})
    y = np.tile([1, 2, 4, 8], 2) + 3 * frame["x"].to_numpy()
    model = LinearRegression().fit(form(frame), y)
    assert model.encoded_feature_names_.tolist() == ["c=a", "c=b", "c=c", "c=<missing>", "x"]
    np.testing.assert_allclose(model.predict(form(frame["x", "c"])), y)
    assert model.score(form(frame), y) == pytest.approx(1)
    assert LinearRegression().partial_fit(form(frame), y).n_features_in_ == 2


def test_a_few_rows_of_an_arrow_table_with_many_polars_categories():
    table = pa.table(pl.DataFrame({"c": pl.Series([f"s{i}" for i in range(1000)], dtype=pl.Categorical)}))
    model = LinearRegression(categorical=["c"]).fit(table, np.arange(1000))
    np.testing.assert_allclose(model.predict(table.slice(7, 2)), [7, 8], atol=1e-6)


def test_an_arrow_stream_that_has_been_read_says_so():
    reader = pa.table({"x": [1, 2]}).to_reader()
    model = LinearRegression().fit(reader, [1, 2])
    with pytest.raises(ValueError, match="Arrow stream with no rows left"):
        model.predict(reader)


def test_a_factor_for_each_of_many_names_is_the_same_as_a_list_of_them(rng):
    X, factors = pd.DataFrame(rng.random((3, 20_000))).add_prefix("column "), rng.uniform(1, 2, 20_000)
    by_name = dict(zip(X.columns[::-1], factors[::-1], strict=True))
    named, listed = (LinearRegression(l2=1, penalty_factor=each).fit(X, [1, 2, 3]) for each in (by_name, factors))
    np.testing.assert_array_equal(named.coef_, listed.coef_)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_integer_levels_are_named_as_python_spells_them(dtype):
    limits = np.iinfo(dtype)
    ids = sorted({limits.min, limits.min // 3, 0, 9, 10, limits.max})
    X = pd.DataFrame({"id": np.array(ids * 3, dtype)})
    model = gdcore.LinearRegression(categorical=["id"]).fit(X, np.arange(len(X)))
    assert list(model.encoded_feature_names_) == [f"id={each}" for each in ids]
