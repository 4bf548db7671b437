"""Time every feature through each kind of input, at a small and a large size, to find the gaps that no race covers.

Run it as a script. Each figure is the milliseconds of the quicker of two calls, and a dash marks what is not supported.
"""

from __future__ import annotations

import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import polars as pl
from scipy import sparse

import gdcore
from gdcore import LogisticRegression

SIZES = 700, 1_300_000
Job = Callable[[tuple[Any, ...], LogisticRegression], Any]  # from the arguments of fit, and a fitted model


def fit_with(kind: Any = LogisticRegression, **options: Any) -> Job:
    return lambda data, _: kind(**options).fit(*data)


JOBS: dict[str, Job] = {
    "fit": fit_with(),
    "linear": fit_with(gdcore.LinearRegression),
    "softmax": fit_with(gdcore.SoftmaxRegression),
    "Poisson": fit_with(gdcore.PoissonRegression),
    "l1": fit_with(l1=1e-3),
    "standardize": fit_with(standardize=True),
    "early stopping": fit_with(early_stopping=True),
    'l2="cv"': fit_with(l2="cv"),
    'l1="cv"': fit_with(l1="cv"),
    "smooth": fit_with(smooth=[0, 1]),
    "interactions": fit_with(interactions=[(0, 13), (12, 13)]),
    "ten steps": fit_with(solver="gd", max_iter=10, tol=None),
    "three epochs": fit_with(batch_size=128, max_iter=3, tol=None),
    "partial_fit": lambda data, _: LogisticRegression().partial_fit(*data),
    "summary": lambda data, model: model.summary(*data),
    "robust summary": lambda data, model: model.summary(*data, cov="robust"),
    "clustered": lambda data, model: model.summary(*data, cluster=13),
    "absorbed": lambda data, model: model.summary(*data, absorb=13),
    "score": lambda data, model: model.score(*data),
    "predict_proba": lambda data, model: np.asarray(model.predict_proba(data[0])),
    "contributions": lambda data, model: model.contributions(data[0]),
}
TRANSFORMERS: dict[str, Job] = {
    "StandardScaler": lambda data, _: gdcore.StandardScaler(with_mean=False).fit(data[0]),
    "MinMaxScaler": lambda data, _: gdcore.MinMaxScaler().fit(data[0]),
    "PCA": lambda data, _: gdcore.PCA(4).fit(data[0]),
}


def inputs(rows: int, has_text: bool, stack: ExitStack) -> dict[str, tuple[Any, ...]]:
    """Twelve numbers in different units, and two categories. Without text, and in a matrix, they are codes."""
    rng = np.random.default_rng(0)
    numbers, codes = rng.standard_normal((rows, 12)), rng.integers([7, 60], size=(rows, 2))
    y = np.sin(numbers[:, 0]) + numbers[:, 1:5].sum(axis=1) / 3 + codes[:, 0] % 2 + rng.logistic(size=rows) > 1
    numbers *= np.geomspace(0.1, 100, 12)
    matrix = np.hstack([numbers, codes])
    shop, town = np.char.add("n", codes.astype(str)).T if has_text else codes.T
    frame = pl.DataFrame(numbers).with_columns(shop=shop, town=town)
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "rows.parquet")
    frame.with_columns(y=y).write_parquet(path)
    table = dd.from_pandas(frame.with_columns(y=y).to_pandas(), npartitions=2).persist()
    return {
        "array": (matrix, y),
        "float32, F": (np.asfortranarray(matrix, np.float32), y),
        "sparse": (sparse.csr_array(matrix), y),
        "Polars": (frame, y),
        "pandas": (frame.to_pandas(), y),
        "stream": (stack.enter_context(gdcore.scan_table(path, target="y")),),
        "Dask": (table.drop(columns="y"), table["y"]),
    }


def milliseconds(job: Job, data: tuple[Any, ...], model: LogisticRegression) -> str:
    times = []
    for _ in range(2):
        start = time.perf_counter()
        try:
            job(data, model)
        except ValueError:
            return "-"
        times.append(time.perf_counter() - start)
    return f"{1000 * min(times):,.1f}"


def main() -> None:
    warnings.simplefilter("ignore")
    for rows, jobs in product(SIZES, (JOBS, TRANSFORMERS)):
        with ExitStack() as stack:
            kinds = inputs(rows, jobs is JOBS, stack)
            models = {kind: LogisticRegression(l2=0).fit(*data) for kind, data in kinds.items()}
            print(f"\n{f'{rows:,} rows':16}", *(f"{kind:>11}" for kind in kinds))
            for name, job in jobs.items():
                print(f"{name:16}", *(f"{milliseconds(job, data, models[kind]):>11}" for kind, data in kinds.items()))


if __name__ == "__main__":
    main()
