"""Several variables, and several outputs, are one matrix product.

The quiz and final scores are from Sung Kim's course DeepLearningZeroToAll. The project marks are made up.
"""

import numpy as np
from matplotlib import pyplot as plt

import gdcore

quizzes = np.array([[73, 80, 75], [93, 88, 93], [89, 91, 90], [96, 98, 100], [73, 66, 70]])
final = np.array([152, 185, 180, 196, 142])
project = np.array([81, 88, 93, 95, 70])

model = gdcore.LinearRegression(learning_rate=1e-5, max_iter=2000, tol=None).fit(quizzes, final)
print("Final exam: ", final)
print("predict(X): ", model.predict(quizzes).round(1))
print("X @ w + b:  ", (quizzes @ model.coef_ + model.intercept_).round(1))

# A second output adds a row to coef_. With no learning rate, the fit goes to the minimum.
both = gdcore.LinearRegression().fit(quizzes, np.column_stack([final, project]))
product = quizzes @ both.coef_.T + both.intercept_
print(f"\nTwo outputs: {quizzes.shape} @ {both.coef_.T.shape} -> {product.shape}\n{product.round(1)}")

figure, ax = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
gdcore.plot.history(model, ax=ax).set_xscale("symlog", linthresh=1)
ax.set(xlim=(0, 2000), title="Three quizzes predict the final exam")
figure.savefig("guide-matrix-product.png")
