"""Batches of 10 from several files, which are never all in memory at once."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from matplotlib import pyplot as plt

import gdcore

rng = np.random.default_rng(0)

with TemporaryDirectory() as folder:
    for day in range(3):
        a, b = rng.normal(size=(2, 45))
        table = pl.DataFrame({"a": a, "b": b, "y": 2 * a - 3 * b + 5 + rng.normal(scale=0.1, size=45)})
        table.write_csv(Path(folder, f"day-{day}.csv"))

    with gdcore.scan_table(Path(folder, "day-*.csv"), target="y") as stream:
        sizes = [len(y) for _, y in stream.batches(10)]
        print(f"{stream.n_rows} rows in batches of {sizes}")

        # fit draws the batches...
        model = gdcore.LinearRegression(learning_rate=0.02, batch_size=10, max_iter=20, tol=None, random_state=0)
        model.fit(stream)

        # ...or a loop of your own does.
        looped = gdcore.LinearRegression(learning_rate=0.02)
        for epoch in range(20):
            for X, y in stream.batches(10, shuffle=True, random_state=epoch):
                looped.partial_fit(X, y)

for name, fitted in (("fit", model), ("partial_fit", looped)):
    print(f"{name:>11}: y = {fitted.coef_[0]:.2f} a {fitted.coef_[1]:+.2f} b {fitted.intercept_:+.2f}")

figure, ax = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
gdcore.plot.history(looped, ax=ax).set(xlabel="batch", title="The loss of each batch of 10")
figure.savefig("guide-batches-from-files.png")
