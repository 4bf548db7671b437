"""Stock prices diverge as they are, and train once they are scaled to [0, 1].

The table is from Sung Kim's course DeepLearningZeroToAll, rounded to cents.
"""

import numpy as np
import polars as pl
from matplotlib import pyplot as plt
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline

import gdcore

X = pl.DataFrame(
    {
        "open": [828.66, 823.02, 819.93, 816.00, 819.36, 819.00, 811.70, 809.51],
        "high": [833.45, 828.07, 824.40, 820.96, 823.00, 823.00, 815.25, 816.66],
        "volume": [908100, 1828100, 1438100, 1008100, 1188100, 1198100, 1098100, 1398100],
        "low": [828.35, 821.66, 818.98, 815.49, 818.47, 816.00, 809.78, 804.54],
    }
)
close = np.array([831.66, 828.07, 824.16, 819.24, 818.98, 820.45, 813.67, 809.56])

try:
    gdcore.LinearRegression(learning_rate=1e-5).fit(X, close)
except gdcore.DivergenceError as error:
    print(f"Raw: {error}\n")

# The same steps as on standardised columns, with the coefficients in the columns' own units.
inside = gdcore.LinearRegression(learning_rate=0.17, standardize=True, tol=None).fit(X, close)
print(f"With standardize=True: R squared {inside.score(X, close):.3f}\n")

# The pipeline scales the columns. The wrapper scales the target, and turns predictions back into dollars.
descent = gdcore.LinearRegression(learning_rate=0.3, tol=None)
model = TransformedTargetRegressor(make_pipeline(gdcore.MinMaxScaler(), descent), transformer=gdcore.MinMaxScaler())
dollars = model.fit(X, close).predict(X)
print("Scaled:")
for actual, predicted in zip(close, dollars, strict=True):
    print(f"  closed at ${actual:.2f}, predicted ${predicted:.2f}")

# Why it matters, with two coefficients. Both runs start from the same predictions, and get 30 steps.
two = X.select("open", pl.col("volume") / 10_000).select(pl.all() - pl.all().mean())
standardised = two.select(pl.all() / pl.all().std(ddof=0))
start = np.array([0, 0.4])
runs = {
    "Unlike sizes": (two, 0.0012, start),
    "Standardised": (standardised, 0.3, start * two.to_numpy().std(axis=0)),
}
figure, axes = plt.subplots(1, 2, figsize=(8.4, 3.9), layout="constrained")
for ax, (title, (table, rate, coef)) in zip(axes, runs.items(), strict=True):
    steps = gdcore.LinearRegression(learning_rate=rate, max_iter=30, fit_intercept=False)
    gdcore.plot.descent_path(steps, table, close - close.mean(), ax=ax, coef_init=coef)
    ax.set_title(f"{title}, rate {rate}")
figure.savefig("guide-scaling.png", dpi=72)
