"""What someone who comes from scikit-learn meets first."""

import numpy as np
import polars as pl
import pytest
from reference import made_up
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import gdcore
from gdcore import LinearRegression, LogisticRegression


@pytest.mark.parametrize(
    ("cls", "name", "advice"),
    [
        (LogisticRegression, "C", "l2=1 / (C * n)"),
        (LogisticRegression, "penalty", "l1=1 / (C * n)"),
        (gdcore.SoftmaxRegression, "alpha", "l2=alpha"),
        (LinearRegression, "alpha", "Ridge's is l2=2 * alpha / n"),
        (LinearRegression, "l1_ratio", "l1=2 * alpha * l1_ratio"),
        (LinearRegression, "n_jobs", "n_threads"),
        (gdcore.PCA, "n_jobs", "n_threads"),
    ],
)
def test_a_parameter_of_scikit_learn_is_answered_with_its_equivalent(cls, name, advice):
    for error, call in ((TypeError, cls), (ValueError, cls().set_params)):
        with pytest.raises(error, match=f"{cls.__name__} has no parameter '{name}'") as caught:
            call(**{name: 1})
        assert advice in str(caught.value)


def test_a_search_gets_the_equivalent_and_a_subclass_may_have_such_a_parameter():
    class Ridge(LinearRegression):
        def __init__(self, alpha=1.0):
            self.alpha = alpha

    assert Ridge(alpha=2).set_params(alpha=3).alpha == 3
    with pytest.raises(ValueError, match=r"l2=1 / \(C \* n\)"):
        GridSearchCV(make_pipeline(LogisticRegression()), {"logisticregression__C": [1]}).fit(*made_up(50, 2, 2))


def test_warnings_point_at_the_callers_line(tmp_path):
    X, y = made_up(60, 2, 2)
    frame = pl.DataFrame(X, ["a", "b"]).with_columns(shop=np.array(["u", "v"])[y])
    model = LogisticRegression().fit(frame, y)
    frame.with_columns(shop=pl.lit("new")).write_csv(path := tmp_path / "new.csv")
    for call in (
        lambda: make_pipeline(gdcore.StandardScaler(), LogisticRegression(max_iter=1)).fit(X, y),
        lambda: LogisticRegression().fit(X, y[:, None]),
        lambda: model.score(frame, y * 2),
        lambda: model.predict(gdcore.scan_table(path, None)),
        lambda: list(model.predict_batches(gdcore.scan_table(path, None))),
        lambda: gdcore.StandardScaler().fit(frame.drop("shop")).transform(X),
    ):
        with pytest.warns(UserWarning) as caught:
            call()
        assert {(w.filename, w.lineno) for w in caught} == {(__file__, call.__code__.co_firstlineno)}


@pytest.mark.parametrize(("cls", "classes"), [(LinearRegression, 0), (LogisticRegression, 2)])
def test_the_bar_of_a_converged_fit_ends_full(cls, classes, capsys):
    model = cls(verbose=True).fit(*made_up(200, 3, classes))
    last = capsys.readouterr().err.split("\r")[-1]
    assert "100%" in last and f"{model.n_iter_}/{model.n_iter_}" in last and "rate=0]" not in last
