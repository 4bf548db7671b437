"""`partial_fit` at a given rate on a few rows of a wide sparse matrix, at about the cost of those rows.

The steps run on the columns that the rows hold. All the others only shrink under L2, and alike, so one empty column
stands for them, with their length as its coefficient.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gdcore.fitted import Fitted
from gdcore.matrices import Sparse
from gdcore.models.online import COPIED_SIZE
from gdcore.models.training import Training
from gdcore.objective import Objective
from gdcore.reports.verdicts import diagnose
from gdcore.solvers.descent.gradient_descent import DescentSettings, GradientDescent
from gdcore.solvers.driver import Watch, drive
from gdcore.solvers.solver import State
from gdcore.sources.source import MemorySource


def stepped_narrowly(training: Training, steps: DescentSettings) -> Fitted | None:
    """Return the record after these steps, or None if they need every column, as does a report of trouble."""
    previous, objective = training.context.previous, training.objective
    block, penalty = objective.blocks.in_memory(), objective.penalty
    if previous is None or steps.automatic or steps.momentum or not penalty.is_isotropic or penalty.scales is not None:
        return None
    if block is None or not isinstance(block.X, Sparse) or (narrowed := block.X.narrowed())[0] is block.X:
        return None
    (X, used), coef = narrowed, np.array(previous.coef, np.float64, ndmin=2, copy=None)
    X.csr.resize(len(block), X.shape[1] + 1)
    data = objective.data.with_blocks(MemorySource(replace(block, X=Sparse(X.csr, X.threads))))
    own, length = coef[:, used], np.zeros(len(coef))
    if penalty.l2:
        length = np.sqrt(np.maximum([row @ row - part @ part for row, part in zip(coef, own, strict=True)], 0))
    parameters = np.column_stack([own, length, np.atleast_1d(previous.intercept) * objective.fit_intercept])
    last = previous.state
    memory = {name: value for name, value in last.memory.items() if name not in ("velocity", "factored")}
    start = State(parameters, np.zeros(data.columns), last.iteration, last.step, last.seed, memory)
    solver = GradientDescent(Objective(data, objective.loss, penalty, objective.fit_intercept), start, steps, None)
    run = drive(solver, Watch(max_iter=1))
    if run.ending != "max_iter":
        return None
    if (diagnosis := diagnose(solver, run._replace(ending="partial_fit"), str)).status != "stopped":
        return None

    state, intercept = run.state, run.state.parameters[:, -1].copy()
    if coef.size <= COPIED_SIZE or not coef.flags.writeable:
        coef = coef.copy()
    if length.any():
        coef *= (state.parameters[:, -2] / np.where(length, length, 1))[:, None]
    coef[:, used] = state.parameters[:, :-2]
    return previous._replace(
        coef=coef[0] if training.targets.flat else coef,
        intercept=intercept[0] if training.targets.flat else intercept,
        precise=True,
        l2=penalty.l2,
        l1=0.0,
        path=training.path,
        diagnosis=diagnosis,
        history=previous.history.extended(run.history.table),
        state=replace(State.without_parameters(state.iteration, state.step, state.seed), memory=state.memory),
        weight_seen=training.weight_seen,
        measured=previous.moments,
        earlier=None,
    )
