"""The code in the manual runs, and what it asserts holds. The guide's is run with the examples."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference import made_up
from sklearn import linear_model
from sklearn.base import clone

import gdcore

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]}
ROWS, TIGHT, NEWTON = 200, {"tol": 1e-12, "max_iter": 100_000}, {"tol": 1e-12, "solver": "newton-cholesky"}


@pytest.mark.parametrize(
    "name",
    ["README.md", "api.md", "migrating.md", "model-file.md", "scaling.md", "serving.md", "summary.md", "tables.md"],
)
def test_the_python_blocks_run(name, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", PAGES[name].read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "page.py").write_text("\n".join(blocks), encoding="utf-8")
    result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert blocks and result.returncode == 0 and "ConvergenceWarning" not in result.stderr, result.stderr


def test_the_summary_in_the_manual_is_what_its_code_prints(capsys):
    code, shown = re.findall(r"```\w+\n(.*?)```", PAGES["summary.md"].read_text(encoding="utf-8"), re.DOTALL)[:2]
    exec(code, {})
    assert capsys.readouterr().out == shown


def test_links_lead_somewhere():
    for page in PAGES.values():
        for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_has_every_public_name_and_parameter():
    reference = PAGES["api.md"].read_text(encoding="utf-8")
    names = {*gdcore.__all__, *gdcore.kernels.__all__, *(f"plot.{name}" for name in gdcore.plot.__all__)}
    names |= {*gdcore.LogisticRegression().get_params(), *gdcore.TweedieRegression().get_params()}
    assert [name for name in names - {"Diagnosis", "History"} if name not in reference] == []


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (linear_model.Ridge(alpha=3), gdcore.LinearRegression(l2=2 * 3 / ROWS)),
        (linear_model.Lasso(alpha=0.1, **TIGHT), gdcore.LinearRegression(l1=2 * 0.1)),
        (linear_model.ElasticNet(alpha=0.1, l1_ratio=0.3, **TIGHT), gdcore.LinearRegression(l1=0.06, l2=0.14)),
        (linear_model.PoissonRegressor(alpha=0.1, **NEWTON), gdcore.PoissonRegression(l2=0.1)),
        (linear_model.GammaRegressor(alpha=0.1, **NEWTON), gdcore.GammaRegression(l2=0.1)),
        (linear_model.TweedieRegressor(power=1.3, alpha=0.1, **NEWTON), gdcore.TweedieRegression(power=1.3, l2=0.1)),
    ],
)
def test_the_regressions_are_scikit_learns_under_the_conversions_given(theirs, ours):
    X, y = made_up(ROWS, 4, 0)
    np.testing.assert_allclose(ours.fit(X, abs(y)).coef_, theirs.fit(X, abs(y)).coef_, atol=1e-7)
    if isinstance(ours, gdcore.LinearRegression):
        Y, halved = np.c_[y, X[:, 0] - y], clone(ours).set_params(l1=ours.l1_ / 2, l2=ours.l2_ / 2)
        np.testing.assert_allclose(halved.fit(X, Y).coef_, theirs.fit(X, Y).coef_, atol=1e-7)


@pytest.mark.parametrize("classes", [2, 3])
def test_an_elastic_net_classifier_is_scikit_learns_under_the_conversion_given(classes):
    X, y = made_up(ROWS, 4, classes)
    theirs = linear_model.LogisticRegression(C=0.2, l1_ratio=0.3, solver="saga", **TIGHT)
    if theirs.get_params().get("penalty") == "l2":  # older versions need to be told
        theirs.set_params(penalty="elasticnet")
    ours = gdcore.LogisticRegression(l1=0.3 / (0.2 * ROWS), l2=0.7 / (0.2 * ROWS))
    np.testing.assert_allclose(ours.fit(X, y).coef_, theirs.fit(X, y).coef_, atol=1e-7)


@pytest.mark.skipif(not (ROOT / "src").exists(), reason="the tests were copied out of the checkout")
def test_the_files_that_the_architecture_names_exist():
    for name in re.findall(r"`([\w/]+(?:\.(?:py|pxi|pyx|h)|/))`", PAGES["architecture.md"].read_text(encoding="utf-8")):
        assert any((ROOT / folder / name).exists() for folder in ("", "gdcore", "gdcore/solvers", "src")), name
