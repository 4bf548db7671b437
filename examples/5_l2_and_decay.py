"""An L2 penalty shrinks the coefficients, and a decaying rate lets noisy steps settle."""

import numpy as np
from matplotlib import pyplot as plt
from sklearn.datasets import load_diabetes

import gdcore

X, y = load_diabetes(return_X_y=True)
X, y = gdcore.StandardScaler().fit_transform(X), (y - y.mean()) / y.std()

sizes = [np.linalg.norm(gdcore.LinearRegression(l2=l2).fit(X, y).coef_) for l2 in (0, 0.1, 1)]
print("Length of the coefficients at l2 = 0, 0.1 and 1:", np.round(sizes, 2))

minimum = gdcore.LinearRegression(l2=0.1).fit(X, y).history_.loss[-1]
print(f"At l2=0.1 the lowest loss is {minimum:.3f}")

decay = gdcore.ExponentialDecay(0.03, decay_steps=280, decay_rate=0.5, staircase=True)  # 28 steps a pass
figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
models = {}
for ax, (name, rate) in zip(axes, {"Constant rate": 0.03, "Exponential decay": decay}.items(), strict=True):
    model = gdcore.LinearRegression(learning_rate=rate, l2=0.1, batch_size=16, max_iter=80, tol=None, random_state=0)
    models[name] = model.fit(X, y)
    print(f"{name}: the last pass has a loss of {model.history_.loss[-1]:.3f}")
    gdcore.plot.history(model, ax=ax).set_title(name)
figure.savefig("guide-l2-and-decay.png", dpi=80)
