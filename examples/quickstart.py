"""Handwritten digits, with nothing scaled and nothing tuned."""

import time

from sklearn.datasets import load_digits

import gdcore

X_train, X_test, y_train, y_test = gdcore.train_test_split(*load_digits(return_X_y=True), random_state=0)
start = time.perf_counter()
model = gdcore.LogisticRegression().fit(X_train, y_train)
seconds = time.perf_counter() - start
accuracy = model.score(X_test, y_test)
print(model.diagnosis_)
print(
    f"Test accuracy {accuracy:.3f}, trained in {seconds * 1000:.0f} ms with the {gdcore.build_info()['isa']} kernels."
)
