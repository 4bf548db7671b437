"""Logistic regression, judged on rows that it has not seen."""

from matplotlib import pyplot as plt
from sklearn.datasets import load_breast_cancer

import gdcore

tumours = load_breast_cancer()
X, y = tumours.data, tumours.target_names[tumours.target]
X_train, X_test, y_train, y_test = gdcore.train_test_split(X, y, test_size=0.3, random_state=0)

model = gdcore.LogisticRegression().fit(X_train, y_train)
print(model.diagnosis_)
print(f"30 columns: training {model.score(X_train, y_train):.1%}, test {model.score(X_test, y_test):.1%}")

# Two columns can be drawn.
flat = gdcore.LogisticRegression().fit(X_train[:, :2], y_train)
print(f" 2 columns: test {flat.score(X_test[:, :2], y_test):.1%}")

figure, ax = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
gdcore.plot.decision_boundary(flat, X_test[:, :2], y_test, ax=ax)
ax.set(xlabel=tumours.feature_names[0], ylabel=tumours.feature_names[1], title="The test rows")
figure.savefig("guide-logistic-regression.png")
