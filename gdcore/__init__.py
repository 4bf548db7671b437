"""Linear, logistic and softmax regression by gradient descent, on fast Cython kernels."""

from gdcore.diagnosis import Diagnosis, DivergenceError
from gdcore.history import History
from gdcore.models import LinearRegression, LogisticRegression, SoftmaxRegression
from gdcore.schedules import *
from gdcore.tables import Stream, read_table, scan_table, train_test_split
