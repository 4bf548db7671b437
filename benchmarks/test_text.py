"""Single L2 fits of the newsgroups and a tiny table, against LIBLINEAR on a problem that it has already converted."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import datasets
import numpy as np
import pytest
from limits import extra_memory
from scipy import sparse
from solvers import CLOSE, loosest, objective

import gdcore

liblinear = pytest.importorskip("liblinear.liblinearutil")
DUAL, NEWTON = "-s 7", "-s 0 -m 2"


@cache
def halves(cells: str) -> tuple[Any, np.ndarray, Any]:
    """Return X, y and LIBLINEAR's copy of them."""
    X, y = datasets.halves()
    if cells == "counts":
        X = sparse.load_npz(datasets._reference("text/newsgroups_counts.npz")).astype(np.float64)
    return X, y, liblinear.problem(y, X)


@pytest.mark.parametrize(
    ("cells", "C", "solver"), [("tf-idf", 1, DUAL), ("tf-idf", 100, NEWTON), ("counts", 1, NEWTON)]
)
def test_halves(race: Any, cells: str, C: float, solver: str) -> None:
    """`solver` is the faster of LIBLINEAR's two. It fits no intercept, so it is held to its own objective."""
    X, y, problem = halves(cells)
    l2 = 1 / (C * len(y))
    ours = gdcore.LogisticRegression(l2=l2).fit(X, y)
    tight = partial(gdcore.LogisticRegression, l2=l2, tol=1e-9)
    gap = objective(ours, X, y, l2) / objective(tight().fit(X, y), X, y, l2) - 1
    assert ours.converged_ and gap < CLOSE
    least = objective(tight(fit_intercept=False).fit(X, y), X, y, l2)

    def train(tol: float) -> Any:
        return liblinear.train(problem, f"{solver} -c {C} -e {tol} -q")

    def gap_of(model: Any) -> float:
        coef = np.ctypeslib.as_array(model.w, (X.shape[1],)) * (1 if model.get_labels()[0] else -1)
        return (np.logaddexp(0, (1 - 2 * y) * (X @ coef)).mean() + l2 / 2 * coef @ coef) / least - 1

    tol, peer_gap = loosest(train, gap_of)
    work = f"logistic, newsgroups in two halves, {cells}, C = {C}"
    peers = {f"LIBLINEAR {solver} -e {tol:g} (gap {peer_gap:.0e})": partial(train, tol)}
    result = race(work, lambda: ours.fit(X, y), peers, target=1.5, rounds=3, headline=work)
    result.notes += [f"gap {gap:.0e}", extra_memory(lambda: ours.fit(X, y), X)]


def test_a_tiny_table(race: Any) -> None:
    X, y = datasets.made_up(200, 5, dtype=np.float64)
    ours, problem = gdcore.LogisticRegression(), liblinear.problem(y, sparse.csr_matrix(X))
    peers = {"LIBLINEAR": partial(liblinear.train, problem, "-s 0 -e 1e-4 -q")}
    work = "logistic, 200 x 5"
    race(work, lambda: ours.fit(X, y), peers, rounds=15, headline=f"{work} (synthetic)")
