"""Every form of X gives the same fit, and bad input an error that says what and where."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import made_up
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

import gdcore
from gdcore import LinearRegression, LogisticRegression, SoftmaxRegression

SOLVERS = [{}, {"learning_rate": 0.01, "max_iter": 20, "tol": None}]
NAMES = ["a", "b", "c"]


def mapped(X, path):
    np.save(path / "X.npy", X)
    return np.load(path / "X.npy", mmap_mode="r")


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)


def unsorted_with_repeats(X):
    rows, columns = X.shape
    halves = np.hstack([X[:, ::-1], X]) / 2
    indices = np.tile([*range(columns)[::-1], *range(columns)], rows)
    return sparse.csr_array((halves.ravel(), indices, np.arange(rows + 1) * 2 * columns), X.shape)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "integers": lambda X: X.astype(np.int8),
    "booleans": lambda X: X.astype(bool),
    "lists": np.ndarray.tolist,
    "big-endian": lambda X: X.astype(">f8"),
    "unaligned": unaligned,
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
    "repeats": unsorted_with_repeats,
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "pandas nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "boolean", 2: "Float64"}),
    "pandas objects": lambda X: pd.DataFrame(X, dtype=object),
    "polars": lambda X: pl.DataFrame(X, NAMES).cast({"a": pl.Int8, "b": pl.Boolean}),
    "arrow": lambda X: pa.table(list(X.T), NAMES),
}


@pytest.mark.parametrize("options", SOLVERS)
@pytest.mark.parametrize("form", [*FORMS, "memory map"])
def test_every_form_gives_the_same_fit_and_is_left_unchanged(form, options, tmp_path):
    X, y = made_up(90, 3)
    X = (X > 0) * 1.0
    expected = LogisticRegression(**options).fit(X, y)
    given = mapped(X, tmp_path) if form == "memory map" else FORMS[form](X.copy())
    before = repr(vars(given)) if sparse.issparse(given) and given.has_canonical_format is False else None
    model = LogisticRegression(**options).fit(given, y)
    np.testing.assert_allclose(model.predict_proba(given), expected.predict_proba(X), atol=1e-12)
    assert before is None or repr(vars(given)) == before
    assert np.array_equal(given.toarray() if sparse.issparse(given) else np.array(given, dtype=float), X)


@pytest.mark.parametrize("options", SOLVERS)
def test_a_large_array_is_not_copied(options):
    X, y = made_up(400_000, 40, dtype=np.float32)
    tracemalloc.start()
    LogisticRegression(**options).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / (10 if options else 4)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array([False, True]),
        np.array([-1.0, 1.0]),
        np.array([0.5, 1.5]),
        np.array([2**62, 2**62 + 1]),
        np.array(["a", "b"], dtype=object),
        np.array(["2020-01-01", "2021-01-01"], dtype="datetime64[ns]"),
    ],
)
@pytest.mark.parametrize("wrap", [np.asarray, pd.Series, lambda y: pl.Series(y.tolist() if y.dtype == object else y)])
def test_labels_of_any_type_come_back_as_they_went_in(labels, wrap):
    X, y = made_up(60, 2)
    model = LogisticRegression().fit(X, wrap(labels[y]))
    expected = LogisticRegression().fit(X, y)
    assert model.predict(X).tolist() == labels[expected.predict(X)].tolist()
    assert model.score(X, wrap(labels[y])) == np.mean(expected.predict(X) == y)


def test_a_column_vector_is_taken_for_y():
    X, y = made_up(60, 2)
    with pytest.warns(DataConversionWarning):
        assert np.array_equal(LogisticRegression().fit(X, y[:, None]).coef_, LogisticRegression().fit(X, y).coef_)
    assert LinearRegression().fit(X, y[:, None]).predict(X).shape == (60, 1)


def test_score_takes_one_hot_rows_and_says_when_labels_do_not_match():
    X, y = made_up(60, 2, 3)
    labels = np.array(["a", "b", "c"])
    model = SoftmaxRegression().fit(X, labels[y])
    assert model.score(X, np.eye(3)[y]) == model.score(X, labels[y]) == np.mean(model.predict(X) == labels[y])
    with pytest.raises(ValueError, match=r"No label.*'a\.'.*'a'"):
        model.score(X, np.char.add(labels, ".")[y])
    with pytest.warns(UserWarning, match="'d'"):
        model.score(X, np.array(["a", "b", "d"])[y])


@pytest.mark.parametrize("options", [*SOLVERS, {"batch_size": 7}, {"early_stopping": True}])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("fault", "word"), [(np.nan, "NaN"), (-np.inf, "inf")])
def test_a_bad_cell_is_named_at_fit_and_at_predict(isa, dtype, options, form, fault, word):
    X, y = made_up(37, 19, dtype=dtype)
    model = LinearRegression().fit(X, y)
    X[[30, 36], 18] = fault
    for call in (lambda: LogisticRegression(**options).fit(form(X), y), lambda: model.predict(form(X))):
        with pytest.raises(ValueError, match=f"Column 18 of X has 2 .*{word}.* row 30"):
            call()


X4, Y4 = np.arange(8.0).reshape(4, 2), [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, (X4, [1, 1, 1, 1]), "only one class: 1"),
        ({}, (X4, Y4, [1, 0, 1, 0]), "only one class: 0"),
        ({}, (X4[:0], []), "0 sample"),
        ({}, (pl.DataFrame(X4)[:0], []), "no rows"),
        ({}, (X4, Y4[:3]), "4 rows, but y has 3"),
        ({}, (X4, [0, 1, np.nan, 1]), "missing .* row 2"),
        ({}, (X4, ["a", "b", "a", None]), "missing .* row 3"),
        ({}, (X4, ["a", np.nan, "a", "b"]), "missing .* row 1"),
        ({}, (X4, pd.Series(["a", "b", pd.NA, "a"], dtype="string")), "missing .* row 2"),
        ({}, (X4, pl.Series(["a", None, "b", "a"])), "missing .* row 1"),
        ({}, (X4, np.array([0, "a", 0, "a"], dtype=object)), "different types"),
        ({}, (X4, [0.1, 0.2, 0.3, 1.4]), "continuous"),
        ({}, (X4, np.eye(2)[Y4]), "SoftmaxRegression"),
        ({}, (X4, Y4, [1, 1, -1, 1]), "sample_weight is -1.0 in row 2"),
        ({}, (X4, Y4, [1, 1]), "sample_weight has shape"),
        ({}, (X4 * 1e200, Y4), "Column 0 .* too large"),
        ({}, (np.ma.masked_equal(X4, 3), Y4), "Column 1 .*NaN"),
        ({"learning_rate": -0.1}, (X4, Y4), "learning_rate must be .* -0.1"),
        ({"learning_rate": "fast"}, (X4, Y4), "learning_rate"),
        ({"l2": np.nan}, (X4, Y4), "l2"),
        ({"momentum": 1.0}, (X4, Y4), "momentum"),
        ({"batch_size": 0}, (X4, Y4), "batch_size"),
        ({"n_threads": 0}, (X4, Y4), "n_threads"),
        ({"solver": "qn", "momentum": 0.5}, (X4, Y4), "takes no momentum"),
        ({"class_weight": {"x": 2}}, (X4, Y4), "class_weight names 'x'"),
    ],
)
def test_bad_input_is_a_value_error_that_leaves_the_model_whole(options, arguments, message):
    model = LogisticRegression().fit(X4, Y4)
    before = {name: value for name, value in vars(model).items() if name not in model.get_params()}
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(*arguments)
    assert all(vars(model)[name] is value for name, value in before.items())


def test_bad_targets_of_the_other_models():
    with pytest.raises(ValueError, match="y is inf in row 3"):
        LinearRegression().fit(X4, [1, 2, 3, np.inf])
    with pytest.raises(ValueError, match="row 1 is 'two'"):
        LinearRegression().fit(X4, ["1", "two", "3", "4"])
    with pytest.raises(ValueError, match="row 2 is"):
        SoftmaxRegression().fit(X4, [[1, 0], [0, 1], [1, 1], [0, 1]])


def test_float32_predictions_stay_float32_and_survive_overflow():
    X, y = made_up(50, 2, dtype=np.float32)
    model = LogisticRegression(learning_rate=1.0, max_iter=50, tol=None).fit(X / 10, y)
    assert model.predict_proba(X).dtype == np.float32
    huge = np.sign(model.coef_).astype(np.float32) * 3e38
    assert model.predict_proba(huge).tolist() == [[0, 1]]


def test_the_public_names_exist():
    assert all(hasattr(gdcore, name) for name in gdcore.__all__)
    assert set(gdcore.build_info()) == {"isa", "available_isas", "threads", "version"}


def tensor(array, methods):
    """An array of another library, which has the given methods of NumPy's and a type that NumPy does not know."""
    members = {
        method: lambda _, *args, name=method, **options: getattr(array, name)(*args, **options) for method in methods
    }
    return type("Tensor", (), members | {"dtype": "tensor.float", "shape": array.shape})()


@pytest.mark.parametrize("methods", [["__array__"], ["__dlpack__", "__dlpack_device__"]], ids=str)
def test_a_float32_tensor_is_read_where_it_lies(methods, rng):
    X = rng.random((20_000, 100), np.float32)
    y = X[:, 0] * 3
    tracemalloc.start()
    predictions = gdcore.LinearRegression().fit(tensor(X, methods), y).predict(tensor(X, methods))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2 and predictions.dtype == np.float32
    np.testing.assert_allclose(predictions, y, atol=1e-3)


def test_float16_becomes_float32(tmp_path, rng):
    X = np.memmap(tmp_path / "X", np.float16, "w+", shape=(50, 3))
    X[:] = rng.random(X.shape)
    y = X.astype(float) @ [1, 2, 3]
    predictions = gdcore.LinearRegression().fit(X, y).predict(X)
    assert predictions.dtype == np.float32
    np.testing.assert_allclose(predictions, y, atol=1e-4)


def test_too_wide_a_matrix_with_an_offset_is_refused_at_no_cost():
    X = sparse.csr_array(([1.0, 2.0], [0, 5], [0, 1, 2]), (2, 2**28))
    tracemalloc.start()
    with pytest.raises(ValueError, match="more than the limit"):
        gdcore.LinearRegression(offset=0).fit(X, [1, 2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7


@pytest.mark.parametrize("form", [list, np.array, pl.Series])
def test_documents_are_sent_to_a_vectoriser_and_not_printed_whole(form):
    with pytest.raises(ValueError, match=r"a good film.*TfidfVectorizer") as caught:
        LogisticRegression().fit(form(["a good film " * 500, "a bad film"]), [1, 0])
    assert len(str(caught.value)) < 300 and "categorical=" not in str(caught.value)


def test_whole_prices_as_classes_get_a_warning_before_the_fit():
    X, model = np.arange(30.0)[:, None], LogisticRegression()
    with warnings.catch_warnings(action="error"):
        with pytest.raises(UserWarning, match=r"16 different values in 30 rows.*LinearRegression"):
            model.fit(X, np.arange(30) % 16 * 1000.0)
        assert not hasattr(model, "coef_")
        model.fit(X, np.arange(30) % 15)


def test_a_narrow_sparse_matrix_is_told_to_resize():
    model, narrow = LinearRegression().fit(sparse.csr_array(np.eye(3)), [1, 2, 3]), sparse.csr_array(np.eye(2))
    with pytest.raises(ValueError, match=r"X\.resize\(\(X\.shape\[0\], 3\)\)"):
        model.predict(narrow)
    narrow.resize((2, 3))
    np.testing.assert_allclose(model.predict(narrow), [1, 2], rtol=1e-5)
