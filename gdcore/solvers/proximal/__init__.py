"""Proximal Newton, for an L1 penalty and for paths of penalties.

newton        the iteration, on a working set of columns
subproblems   the quadratic model with the penalty, minimised on a Gram matrix or by coordinate descent
screening     leaving out the columns that are sure to get no weight
duality_gap   a proven bound on the distance to the minimum
"""
