"""Descent. Solvers see only an objective, and never where its rows live.

solver, driver                what a solver is; the loop that runs one, validates, and reports
gradient_descent, pacing      textbook steps; the rate of each
rates                         the largest stable rate, and the automatic one
quasi_newton, line_search     the default: L-BFGS, and how far it steps
curvature, preconditioners    which approximate Hessian to build, and when; the Hessians
sample                        the rows that stand in for all when curvature is measured
stopping                      a bound on the distance to the minimum
least_squares, gram_inverse   squared error, whose curvature is constant, to working precision
row_space                     a table with more columns than rows, as a square one
minimum                       the best solver for a problem, as a yardstick for gradient descent
"""
