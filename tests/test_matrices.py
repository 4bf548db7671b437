"""Each way of storing a matrix, against plain NumPy on the array that it stands for."""

import pickle

import numpy as np
import pytest
from reference import objective
from scipy import sparse

from gdcore import kernels
from gdcore.matrices import DOUBLE, Arithmetic, Coded, Dense, Partition, Sparse
from gdcore.objective import Sigmoid, Softmax, Squared
from gdcore.sources.block import Block

pytestmark = pytest.mark.usefixtures("isa")

NUMBERS = ["f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]
LAYOUTS = {  # a type for a column of numbers, and a count for a category
    "every type": [*NUMBERS, 3],
    "only categories": [2, 300, 5, 7, 2, 9, 4, 3, 6],
    "one category": [1],
    "mixed": [4, "f8", 700, "i8", 2, "f4"],
}


def coded(rng, layout, rows):
    """With its one-hot array. Some level numbers are past the last level."""
    columns = [
        rng.integers(100, size=rows).astype(kind)
        if isinstance(kind, str)
        else rng.integers(kind + 2, size=rows).astype(np.uint32 if i % 3 == 1 else np.min_scalar_type(kind + 1))
        for i, kind in enumerate(layout)
    ]
    pieces = [c if isinstance(k, str) else np.eye(k + 2)[c, :k] for c, k in zip(columns, layout, strict=True)]
    levels = [0 if isinstance(kind, str) else kind for kind in layout]
    return Coded(columns, levels, threads=2), np.column_stack(pieces).astype(np.float64)


@pytest.fixture(params=[*LAYOUTS, "dense", "sparse"])
def pairs(request, rng):
    """Matrices of several lengths, each beside its array."""
    found = [coded(rng, LAYOUTS.get(request.param, LAYOUTS["every type"]), rows) for rows in (1, 37, 3000)]
    if request.param in LAYOUTS:
        return found
    return [(Dense(X) if request.param == "dense" else Sparse(sparse.csr_array(X)), X) for _, X in found]


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-12 * max(np.abs(theirs).max(), 1))


def test_products_and_moments(pairs, rng):
    for matrix, X in pairs:
        A, weights = np.column_stack([X, np.ones(len(X))]), rng.random(len(X)) * (np.arange(len(X)) % 5 < 4)
        for outputs in (1, 3, 17):
            parameters, factors = rng.standard_normal((outputs, A.shape[1])), rng.standard_normal((len(X), outputs))
            assert_close(matrix.scores(parameters), A @ parameters.T)
            assert_close(matrix.transpose_dot(factors), factors.T @ A)
        moments, mean = matrix.moments(weights), np.average(X, axis=0, weights=weights)
        assert_close(moments.mean, mean)
        assert_close(moments.squares, weights @ (X - mean) ** 2)
        assert_close([moments.lowest, moments.highest], [X[weights > 0].min(axis=0), X[weights > 0].max(axis=0)])
        factors = rng.random(X.shape[1])
        np.testing.assert_allclose(matrix.squared_lengths(factors, DOUBLE), 1 + X**2 @ factors, rtol=1e-6)


@pytest.mark.parametrize("count", [1, 9, 2000])
def test_sums_by_cluster(pairs, count, rng):
    for matrix, X in pairs:
        clusters, factors = rng.integers(count, size=len(X), dtype=np.int32), rng.standard_normal((2, len(X)))
        for sums, row in zip(matrix.cluster_sums(clusters, count, factors), factors, strict=True):
            expected = np.zeros((count, X.shape[1]))
            np.add.at(expected, clusters, row[:, None] * X)
            assert_close(sparse.csr_array(sums).toarray(), expected)


def test_gram_matrices_of_some_rows_and_columns(pairs, rng):
    for matrix, X in pairs:
        weights, order = rng.random(len(X)), rng.permutation(len(X))[: len(X) // 2 + 1]
        shift = rng.random(X.shape[1]) * matrix.shiftable(matrix.moments())
        A = np.column_stack([X - shift, np.ones(len(X))])[order]
        whole, some = (A.T * weights[order]) @ A, np.flatnonzero(rng.random(X.shape[1]) < 0.5)
        for partition in (Partition(X.shape[1]), Partition(len(some), some), *matrix.partitions(0)):
            places = np.arange(len(whole))[partition.places]
            lines = np.concatenate([places, *(np.r_[group] for group in partition.groups)])
            assert_close(matrix.gram(weights, Arithmetic(True, shift), order, partition), whole[np.ix_(lines, places)])


@pytest.mark.parametrize(("kind", "loss"), [("squared", Squared(2)), ("sigmoid", Sigmoid()), ("softmax", Softmax(4))])
def test_the_fused_pass(pairs, kind, loss, rng):
    for matrix, X in pairs:
        y = rng.standard_normal((len(X), 2)) if kind == "squared" else rng.integers(2, size=len(X), dtype=np.int32)
        parameters, weights = rng.standard_normal((loss.outputs, X.shape[1] + 1)) / 100, rng.random(len(X))
        total, sums = Block(matrix, y, weights).passes(loss, DOUBLE).sums(parameters)
        expected, *slopes = objective(kind, X, y, parameters[:, :-1], parameters[:, -1], 0, weights)
        assert total / weights.sum() == pytest.approx(expected, rel=1e-12)
        assert_close(sums / weights.sum(), np.column_stack(slopes))


def test_rows_are_taken_stacked_and_copied(pairs):
    matrix, X = pairs[1]
    arrays, rebuild = matrix.take(slice(None, None, 2)).stack([matrix.take(np.array([5, 3]))]).arrays()
    again = pickle.loads(pickle.dumps(rebuild(*arrays)))
    assert np.array_equal(again.to_array(), np.vstack([X[::2], X[[5, 3]]]))
    assert all(np.array_equal(matrix.column(c), X[:, c]) for c in range(0, X.shape[1], 7))


@pytest.mark.parametrize("classes", [3, 20, 53])
def test_a_wide_sparse_matrix_gives_the_same_gradient_by_column(classes, rng):
    X = sparse.random_array((90, 100_000), density=0.001, format="csr", random_state=rng)
    y, weights, coef = rng.integers(classes, size=90), rng.random(90), rng.standard_normal((classes, 100_000))
    ours = kernels.loss_and_gradient(X, y, coef, np.arange(classes), loss="softmax", sample_weight=weights)
    for found, expected in zip(ours, objective("softmax", X, y, coef, np.arange(classes), 0, weights), strict=True):
        assert_close(found, expected)
