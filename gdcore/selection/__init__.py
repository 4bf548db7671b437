"""Choosing the penalty by cross-validation. The rows are encoded and measured once, and no fold is copied.

folds     which rows each fit trains on, and which it holds out
passes    the losses of all those fits, from shared passes or from a Gram matrix for each fold
tracing   the fits along a path of penalties, each starting from the last
ranges    the candidates that "cv" stands for
search    their held-out losses
path      the result, and the choice among them
"""
