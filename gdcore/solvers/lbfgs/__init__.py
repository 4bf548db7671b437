"""The default solver: L-BFGS around a preconditioner.

quasi_newton      the iteration, and when it ends
dual_start        where it starts, for sparse rows with millions of weights
pairs             the steps and changes of gradient that correct the preconditioner
preconditioning   which preconditioner to build, and when
damping           extra curvature for a Hessian that is too costly to build often
duality_gap       proven bounds on the distance to the minimum
"""
