"""The kernels on every instruction set, against central differences and plain NumPy."""

import numpy as np
import pytest
from reference import objective
from scipy import sparse, special

from gdcore import kernels
from gdcore.matrices import Arithmetic, matrix_of

pytestmark = pytest.mark.usefixtures("isa")

LOSSES = [("squared", 1), ("squared", 3), ("sigmoid", 1), ("softmax", 2), ("softmax", 7), ("softmax", 19)]
# Every remainder of 16 lanes in both directions, and sizes that cross tiles, spans and chunks.
SHAPES = [(17 + (5 * n) % 48, n) for n in range(1, 49)]
SHAPES += [(1, 1), (1, 40), (3, 2), (700, 3), (530, 67), (300, 150), (40, 1100), (9000, 33)]


def problem(rng, kind, outputs, rows, columns, dtype=np.float64):
    X = rng.standard_normal((rows, columns)).astype(dtype)
    y = rng.standard_normal((rows, outputs)) if kind == "squared" else rng.integers(max(outputs, 2), size=rows)
    return X, y, rng.standard_normal((outputs, columns)) / np.sqrt(columns), rng.standard_normal(outputs)


def assert_same(got, expected, dtype):
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(
            ours,
            theirs,
            rtol=0,
            atol=100 * np.finfo(dtype).eps * np.abs(theirs).max() + 5 * np.finfo(dtype).eps,
        )


@pytest.mark.parametrize(("kind", "outputs"), LOSSES)
def test_gradient_matches_central_differences(rng, kind, outputs):
    for rows, columns in SHAPES[:48]:
        X, y, coef, intercept = problem(rng, kind, outputs, rows, columns)
        options = {"loss": kind, "l2": 0.3, "sample_weight": rng.random(rows)}
        _, *slopes = kernels.loss_and_gradient(X, y, coef, intercept, **options)
        along = rng.standard_normal(coef.shape), rng.standard_normal(outputs)
        ahead, behind = (
            kernels.loss_and_gradient(X, y, coef + h * along[0], intercept + h * along[1], **options)[0]
            for h in (1e-6, -1e-6)
        )
        slope = np.vdot(slopes[0], along[0]) + slopes[1] @ along[1]
        assert (ahead - behind) / 2e-6 == pytest.approx(slope, abs=1e-7)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(("kind", "outputs"), LOSSES)
def test_loss_gradient_and_scores_match_numpy_for_every_remainder(rng, dtype, kind, outputs, layout):
    for rows, columns in SHAPES:
        X, y, coef, intercept = problem(rng, kind, outputs, rows, columns, dtype)
        X[X < -0.5] = 0
        weights = rng.random(rows) if rows % 2 else None
        got = kernels.loss_and_gradient(layout(X), y, coef, intercept, loss=kind, l2=0.1, sample_weight=weights)
        assert_same(got, objective(kind, X, y, coef, intercept, 0.1, weights), dtype)
        assert_same([kernels.hypothesis(layout(X), coef, intercept)], [X @ coef.T + intercept], dtype)


@pytest.mark.parametrize("shape", [(8192, 16), (9001, 21), (4500, 41)])
@pytest.mark.parametrize(("kind", "outputs"), LOSSES)
def test_long_tables_stored_by_column(rng, dtype, kind, outputs, shape):
    X, y, coef, intercept = problem(rng, kind, outputs, *shape, dtype)
    for size in (1e-3, 1):  # near 0, the product that stands for many rows' logarithms is at its largest
        got = kernels.loss_and_gradient(np.asfortranarray(X), y, size * coef, size * intercept, loss=kind)
        assert_same(got, objective(kind, X, y, size * coef, size * intercept), dtype)
    assert_same([kernels.hypothesis(np.asfortranarray(X), coef, intercept)], [X @ coef.T + intercept], dtype)


@pytest.mark.parametrize("columns", [2, 5, 40])
@pytest.mark.parametrize("view", [np.s_[::2, 1:], np.s_[::-1, ::-1], np.s_[:, ::2], np.s_[5:, :-1]])
def test_strided_views_are_read_rightly(rng, dtype, view, columns):
    X = rng.standard_normal((150, columns + 1)).astype(dtype)[view]
    _, y, coef, intercept = problem(rng, "softmax", 3, *X.shape)
    got = kernels.loss_and_gradient(X, y, coef, intercept, loss="softmax")
    assert_same(got, objective("softmax", X, y, coef, intercept), dtype)


def test_softmax_takes_rows_of_probabilities_and_a_thousand_classes(rng, dtype):
    X, _, coef, intercept = problem(rng, "softmax", 1000, 300, 70, dtype)
    y = rng.dirichlet(np.ones(1000), size=300)
    got = kernels.loss_and_gradient(X, y, coef, intercept, loss="softmax")
    assert_same(got, objective("softmax", X, y, coef, intercept), dtype)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_moments_and_gram_match_numpy(rng, dtype, layout):
    for rows, columns in SHAPES:
        X, weights = rng.standard_normal((rows, columns)).astype(dtype), rng.random(rows)
        X[X < -0.5] = 0
        matrix, exact = matrix_of(layout(X), threads=2), X.astype(np.float64)
        moments, mean = matrix.moments(weights), np.average(exact, axis=0, weights=weights)
        expected = mean, weights @ (exact - mean) ** 2, X.min(axis=0), X.max(axis=0)
        assert_same((moments.mean, moments.squares, moments.lowest, moments.highest), expected, np.float64)
        shift = np.full(columns, 0.0 if layout is sparse.csr_array else 0.5)
        for order in (None, rng.permutation(rows)[: rows // 2 + 1]):
            taken = slice(None) if order is None else order
            A = np.column_stack([exact - shift, np.ones(rows)])[taken]
            for double in (False, True):
                gram = matrix.gram(weights, Arithmetic(double, shift), order)
                assert_same([gram], [(A.T * weights[taken]) @ A], np.float64 if double else dtype)


def test_extreme_scores_keep_their_digits(dtype):
    probabilities = kernels.softmax(np.array([-1000, -1001, -1002], dtype))
    np.testing.assert_allclose(probabilities, [0.66524096, 0.24472847, 0.09003057], rtol=1e-6)
    X = np.ones((1, 1), dtype)
    assert kernels.loss_and_gradient(X, [0], [1000.0], loss="sigmoid")[0] == 1000
    assert kernels.loss_and_gradient(X, [1], [[1000.0], [0.0]], loss="softmax")[0] == 1000
    assert kernels.loss_and_gradient(X, [1], [40.0], loss="sigmoid")[0] == pytest.approx(np.exp(-40), rel=1e-5, abs=0)


def test_sigmoid_and_softmax_are_within_a_few_roundings_of_scipy(rng, dtype):
    scores = np.linspace(-60, 60, 4001).astype(dtype)
    rtol = 4 * np.finfo(dtype).eps
    np.testing.assert_allclose(kernels.sigmoid(scores), special.expit(scores.astype(np.longdouble)), rtol=rtol)
    assert kernels.sigmoid(np.array([-np.inf, np.inf], dtype)).tolist() == [0, 1]
    assert np.isnan(kernels.sigmoid(np.array([np.nan], dtype))).all()
    scores = rng.standard_normal((2, 70, 5)).astype(dtype)
    np.testing.assert_allclose(kernels.softmax(scores), special.softmax(scores, axis=-1), rtol=4 * rtol)


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_nan_or_inf_is_detected_in_every_lane(dtype, fault):
    for rows, columns in [(19, 3), (18, 17), (1, 35)]:
        for cell in np.ndindex(rows, columns):
            X = np.ones((rows, columns), dtype, order="CF"[sum(cell) % 2])
            assert kernels.all_finite(X)
            X[cell] = fault
            assert not kernels.all_finite(X)
            assert not matrix_of(X).moments().finite
            for kind, outputs in (("squared", 1), ("sigmoid", 1), ("softmax", 3)):
                coef = np.ones((outputs, columns))
                assert not np.isfinite(kernels.loss_and_gradient(X, np.ones(rows), coef, loss=kind)[0])


def test_l2_update_follows_its_formula_and_refuses_overflow(rng, dtype):
    coef, gradient = rng.standard_normal((2, 3, 21)).astype(dtype)
    updated = kernels.l2_update(coef, gradient, 0.1, l2=0.5)
    assert updated.dtype == dtype
    assert_same([updated], [coef - 0.1 * (gradient + 0.5 * coef)], dtype)
    with pytest.raises(FloatingPointError):
        kernels.l2_update(coef, gradient * np.nan, 0.1)


@pytest.mark.parametrize(
    ("arguments", "loss", "message"),
    [
        (([0, 1], [1.0]), "sigmoid", "y has shape"),
        (([0, 1, 0], [1.0, 2.0]), "sigmoid", "coef has shape"),
        (([0, 1, 0], [1.0], [0.0, 0.0]), "sigmoid", "intercept has shape"),
        (([0, 1, 2], [1.0]), "sigmoid", "between 0 and 1"),
        (([0, 1, 2], [[1.0], [1.0]]), "softmax", "y is 2 in row 2"),
        (([0, -1, 1], [[1.0], [1.0]]), "softmax", "y is -1 in row 1"),
        (([0, 1, 1], [[1.0], [1.0]]), "sigmoid", "one output"),
        (([0, 1, 1], [1.0]), "hinge", "loss must be"),
    ],
)
def test_wrong_shapes_and_labels_are_refused(arguments, loss, message):
    with pytest.raises(ValueError, match=message):
        kernels.loss_and_gradient(np.ones((3, 1)), *arguments, loss=loss)
