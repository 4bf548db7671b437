"""Linear, logistic and softmax regression by gradient descent."""
