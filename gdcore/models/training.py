"""The rows of a fit, encoded: the problem to solve, and the validation loss."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gdcore._native import SQUARED
from gdcore.inputs.encoder import Encoder
from gdcore.inputs.faults import MODEL_REMEDIES, checked_moments
from gdcore.inputs.parts import Part
from gdcore.objective import Objective, Problem
from gdcore.solvers.solver import State
from gdcore.sources.block import Block, Hypothesis
from gdcore.sources.source import Source

MOST_PARAMETERS = 1 << 27  # a gigabyte each for the weights, the gradient and a few more
ABSENT_INTERCEPT = -100.0  # of a class that has no weight: its probability is as good as 0


@dataclass(frozen=True, eq=False)
class Targets:
    """What a model has found y to be."""

    loss: int
    outputs: int
    weight: float  # of all the rows
    rows: int
    flat: bool = False  # a regression's y had one dimension
    labels: np.ndarray | None = None
    totals: np.ndarray | None = None  # each class's weight
    class_weights: np.ndarray | None = None
    soft: bool = False


class Training(NamedTuple):
    problem: Problem
    encoder: Encoder
    targets: Targets

    @classmethod
    def of(
        cls, parts: Source[Part], encoder: Encoder, targets: Targets, l2: float, fit_intercept: bool
    ) -> Training:
        width = encoder.columns.width
        if targets.outputs * (width + 1) > MOST_PARAMETERS:
            raise ValueError(
                f"{targets.outputs:,} outputs of {width:,} columns need more than {MOST_PARAMETERS:,} weights, "
                "which is the limit."
            )
        outputs, totals = targets.outputs, targets.totals
        if encoder.trained is not None and totals is not None:
            outputs, totals = int(encoder.trained.sum()), totals[encoder.trained]
        blocks = parts.map(encoder).stored()
        problem = Problem(
            blocks, targets.loss, outputs, width, l2, fit_intercept,
            lambda: checked_moments(blocks, encoder.columns, MODEL_REMEDIES), totals, targets.soft,
        )  # fmt: skip
        if targets.loss == SQUARED and not (
            problem.target_moments.finite and np.abs(problem.target_moments.mean).max() < 1e150
        ):
            raise ValueError("y has values too large to square; the limit is about 1e150. Scale it down.")
        return cls(problem, encoder, targets)

    def for_every_class(self, parameters: np.ndarray) -> np.ndarray:
        """A class with no weight has no finite optimum, so the default solver leaves it out; this puts it back."""
        if self.encoder.trained is None:
            return parameters
        every = np.zeros((self.targets.outputs, parameters.shape[1]))
        every[:, -1] = ABSENT_INTERCEPT
        every[self.encoder.trained] = parameters
        return every


class Validation:
    """The mean loss of a state's parameters on some other rows, without the penalty."""

    def __init__(self, training: Training, parts: Source[Part]) -> None:
        encoder, targets = (
            replace(training.encoder, trained=None, soft=False, target_name="y_val"),
            training.targets,
        )

        def encode(part: Part) -> Block:
            block = encoder(part)
            if targets.loss == SQUARED and block.y is not None and block.y.shape[1] != targets.outputs:
                raise ValueError(f"y_val has {block.y.shape[1]} columns, but y has {targets.outputs}.")
            return block if block.weights is None else block.take(np.flatnonzero(block.weights))

        blocks = parts.map(encode).stored()
        problem = replace(training.problem, blocks=blocks, outputs=targets.outputs)
        if not problem.extent.weight:
            raise ValueError(
                "There are no rows to validate on. Raise validation_fraction, or pass X_val and y_val."
            )
        checked_moments(blocks, encoder.columns, f"They are among the validation rows. {MODEL_REMEDIES}")
        self._objective = Objective(replace(problem, l2=0.0))
        self._objective.hypothesis = Hypothesis(targets.loss, targets.outputs, double=True)
        self._training = training
        self._last: tuple[np.ndarray | None, float] = None, np.nan

    def __call__(self, state: State) -> float:
        if self._last[0] is not state.parameters:
            parameters = self._training.for_every_class(state.uncentred())
            self._last = state.parameters, self._objective.evaluate(parameters).loss
        return self._last[1]
