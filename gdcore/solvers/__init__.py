"""Descent. Solvers see only an objective, and never where its rows live, how they are stored or which loss it has.

solver, driver, history   what a solver is; the loop that runs one, validates, and reports; its record
descent/                  textbook steps, on all the rows or on mini-batches
default                   the choice among the four below
lbfgs/                    preconditioned L-BFGS, for any loss
least_squares/            a quadratic loss, to working precision
proximal/                 proximal Newton, for an L1 penalty
row_space                 a table with more columns than rows, as a square one
line_search, vectors      how far to step; arithmetic on parameters
curvature/                approximate Hessians, and the rows that they are measured on
"""
