"""The default solver for an objective."""

from __future__ import annotations

from functools import partial

from gdcore.objective import Objective
from gdcore.solvers.lbfgs.quasi_newton import QuasiNewton
from gdcore.solvers.least_squares.refinement import LeastSquares
from gdcore.solvers.proximal.newton import ProximalNewton
from gdcore.solvers.proximal.screening import Screened, screened
from gdcore.solvers.row_space import RowSpace
from gdcore.solvers.solver import DEFAULT_TOL, Optimiser, Precision, State

POLISHED_CELLS = 1 << 20  # up to here, users compare digits with other programs
POLISHED_PRODUCTS = 1 << 26  # of cells and outputs: with more, those digits would take seconds


def default_solver(objective: Objective, start: State, tol: float | str | None) -> Optimiser:
    """`tol` is a number, "auto", or None to go on for as long as J falls."""
    data = objective.data
    cells = data.extent.rows * (data.columns - sum(g.stop - g.start - 1 for g in data.extent.example.groups))
    small = cells <= POLISHED_CELLS and cells * data.outputs <= POLISHED_PRODUCTS
    precision = Precision(tol if isinstance(tol, float) else DEFAULT_TOL, tol is None or (tol == "auto" and small))
    objective = objective.centred()
    if (smaller := screened(objective)) is not None:
        return Screened(objective, start, *smaller, partial(_for_screened, precision=precision))
    return _for_screened(objective, start, precision)


def _for_screened(objective: Objective, start: State, precision: Precision) -> Optimiser:
    if objective.penalty.l1:
        return ProximalNewton(objective, start, precision)
    if RowSpace.suits(objective):
        return RowSpace(objective, start, partial(_for_tall, precision=precision))
    return _for_tall(objective, start, precision)


def _for_tall(objective: Objective, start: State, precision: Precision) -> Optimiser:
    if (partition := LeastSquares.partition_for(objective)) is not None:
        return LeastSquares(objective, partition, start, precision)
    return QuasiNewton(objective, start, precision)
