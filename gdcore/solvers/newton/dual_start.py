"""A start for sparse rows with millions of coefficients, such as the tf-idf of texts in many classes.

There a step of L-BFGS costs more in sweeps over the coefficients than in its pass. Dual coordinate ascent touches only
the coefficients of each row's stored values. It needs few epochs if L2 outweighs any one row's curvature.
"""

from __future__ import annotations

import numpy as np

from gdcore.matrices import Passes
from gdcore.objective import Objective

FEWEST_COEFFICIENTS = 1 << 17
MOST_CONDITION = 4.0  # a usual row's curvature over the penalty's
MARGIN = 0.1  # of tol: one more epoch costs less than a step that would mend a near miss
CONSTANT = 0.25  # of a usual row's squared length: the intercept's column


def dual_start(objective: Objective, tol: float) -> np.ndarray:
    """Parameters near the minimum, or those of the null model where the method does not suit."""
    data, loss, penalty, block = objective.data, objective.loss, objective.penalty, objective.blocks.in_memory()
    parameters = objective.null_model[0]
    if block is None or not block.X.has_quick_columns or parameters.size < FEWEST_COEFFICIENTS:
        return parameters
    length = float(objective.spread.sum())
    if not penalty.is_isotropic or not 0 < loss.curvature_bound * length < MOST_CONDITION * penalty.l2 * len(block):
        return parameters
    passes = Passes(block.X, loss, loss.outputs, objective.arithmetic, block.inputs, 1)
    parameters = parameters.copy()
    rate, constant = 1 / (penalty.l2 * data.extent.weight), CONSTANT * length * objective.fit_intercept
    passes.kernels.ascend_dual(passes.native, rate, loss.curvature_bound, constant, MARGIN * tol, parameters)
    return parameters
