"""Gradient descent, on all the rows or on mini-batches:

    velocity = momentum * velocity - rate * gradient;  parameters += velocity

With a learning rate given, that is all. With "auto", the columns are centred and each gets its own step size.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from gdcore import _native
from gdcore._native import GRADIENT
from gdcore.objective import CALL_SECONDS, CentredObjective, Objective, Problem
from gdcore.schedules import ReduceOnPlateau
from gdcore.solvers.minimum import Minimum
from gdcore.solvers.pacing import Pace
from gdcore.solvers.rates import automatic_scale, safe_rate
from gdcore.solvers.solver import State
from gdcore.sources.block import Block
from gdcore.sources.moments import Moments

RUNAWAY = 1e6  # times its start: a loss that has diverged, though it is still finite
BURST_SECONDS = 0.03  # of steps in one call to the kernels
CHECKS_PER_DOUBLING = 4  # of the iterations, so a run goes on at most a quarter longer than it needs
PACKED_CELLS, PACKED_COLUMNS = 1 << 16, 32  # a table this small runs fastest from a copy stored by column
ONLINE_CALLS = 10  # the automatic rate of partial_fit falls as 1 / sqrt(1 + calls / this)


@dataclass(frozen=True)
class Steps:
    learning_rate: Any
    momentum: float
    batch_size: int | None
    shuffle: bool
    tol: float | None
    earlier_calls: float | None = None  # for partial_fit: the weight seen before, in units of this call's

    @property
    def automatic(self) -> bool:
        return isinstance(self.learning_rate, str)


class GradientDescent:
    def __init__(
        self, problem: Problem, start: State, steps: Steps, validation: Callable[[State], float] | None
    ) -> None:
        self.state, self.steps, self._validation = start, steps, validation
        self.verdict: str | None = None
        self.minimum = Minimum(problem, steps.tol)
        self.batch_size = steps.batch_size and min(steps.batch_size, problem.extent.rows)
        self.is_noisy = bool(self.batch_size and self.batch_size < problem.extent.rows)
        memory = start.memory
        self._memory: dict[str, Any] = {name: memory.get(name, 0) for name in ("epoch", "position")}
        self._last_loss = memory.get("loss", np.inf)
        if memory.get("rows") != [problem.extent.rows, self.batch_size]:
            self._memory["position"] = 0
        self._memory["rows"] = [problem.extent.rows, self.batch_size]
        if steps.automatic:
            self.objective, scale, rate = self._automatic(problem)
        else:
            self.objective = Objective(problem)
            scale, rate = self.objective.free.astype(np.float64), steps.learning_rate
        self._pace = Pace(rate, memory)
        self._parameters = start.about(self.objective.centre)
        if steps.automatic and steps.earlier_calls is None:
            untrained = not (start.step or start.parameters.any())
            self._parameters = (
                problem.null_model[0].copy() if untrained else self._parameters * self.objective.free
            )
        self._parameters[:, -1] *= problem.fit_intercept
        self._velocity = memory.get("velocity", np.zeros_like(self._parameters)) * (scale > 0)
        self._kernels = _native.kernels(self.objective.hypothesis.double)
        batches = problem.extent.rows / (self.batch_size or problem.extent.rows)  # one may hold an outlier
        self._stepper = self._kernels.Stepper(
            self._parameters, self._velocity, scale, problem.l2, steps.momentum,
            RUNAWAY * batches, problem.zero_loss, memory.get("first_loss", np.nan),
        )  # fmt: skip
        self._block = problem.blocks.in_memory()
        if self._block is not None and self.batch_size is None and not self._block.sparse:
            if self._block.X.size <= PACKED_CELLS and problem.columns <= PACKED_COLUMNS:
                self._block = replace(self._block, X=np.asfortranarray(self._block.X))
        self._burst = int(BURST_SECONDS / (problem.pass_seconds - 0.9 * CALL_SECONDS) * batches) + 1
        self._burst = min(self._burst, int(BURST_SECONDS / (5e-9 * self._parameters.size + 1e-7)) + 1)

    def _automatic(self, problem: Problem) -> tuple[Objective, np.ndarray, Any]:
        steps, moments = self.steps, problem.moments
        if steps.earlier_calls is not None and "moments" in self.state.memory:
            moments = Moments(*self.state.memory["moments"]).merge(moments)
        self._memory["moments"] = list(astuple(moments))
        objective = CentredObjective(problem, moments)
        scale = automatic_scale(objective, moments, self.batch_size)
        rate = safe_rate(objective, scale, self.batch_size, centred=True)[1]
        if steps.earlier_calls is not None:
            return (
                objective,
                scale,
                rate * (1 - steps.momentum) / np.sqrt(1 + steps.earlier_calls / ONLINE_CALLS),
            )
        if self.is_noisy:  # noise keeps the loss above its minimum, in proportion to the rate
            return objective, scale, ReduceOnPlateau(rate * (1 - steps.momentum), 0.5, patience=PATIENCE[0])
        return objective, scale, rate

    def advance(self, iterations: int, steps: int) -> np.ndarray:
        state, tol = self.state, self.steps.tol
        stride = max((1 << state.iteration.bit_length()) // (2 * CHECKS_PER_DOUBLING), 1)
        if self.batch_size is not None:
            records, taken = self._epoch(self.batch_size, steps)
        else:
            count = (
                1 if self._block is None or self._pace.watches_loss else min(iterations, steps, self._burst)
            )
            records, taken = self._whole(
                count if tol is None else min(count, stride - state.iteration % stride)
            )
        state = replace(
            state,
            parameters=self._parameters.copy(),
            centre=self.objective.centre,
            iteration=state.iteration + records.shape[1],
            step=state.step + taken,
        )
        loss, before = float(records[0, -1]), records[0, -2] if records.shape[1] > 1 else self._last_loss
        self._last_loss = loss
        if self.verdict is None and not self._memory["position"]:
            if self._pace.watches_loss:
                validated = self._validation is not None and not self.steps.automatic
                self._pace.observe(self._validation(state) if validated and self._validation else loss)
            if (
                tol is not None
                and state.iteration % stride == 0
                and self._has_converged(state, loss, before, tol)
            ):
                self.verdict = "converged"
        memory = {"velocity": self._velocity.copy(), "first_loss": self._stepper.first_loss, "loss": loss}
        self.state = replace(state, memory=memory | self._memory | self._pace.memory())
        return records

    def _has_converged(self, state: State, loss: float, before: float, tol: float) -> bool:
        """The cheap signs come first: a loss that still falls by more than tol cannot be within it."""
        allowance = self.objective.allowance(loss, tol)
        if abs(before - loss) > allowance * (100 if self.is_noisy else 1):
            return False
        if not self.is_noisy and not self.minimum.is_reached(state, loss, allowance):
            return False
        return self.minimum.is_reached(state, self.objective.evaluate(state.parameters).loss, allowance)

    def _whole(self, count: int) -> tuple[np.ndarray, int]:
        """Steps on all the rows. In memory, many run in one call."""
        rates = self._pace.rates(self.state.step, count)
        if self._block is not None:
            return self._descend(self._block, rates, None)
        stepped, loss, norm = self._stepper.step(rates[0], *self.objective.means(self._parameters, GRADIENT))
        self.verdict = None if stepped else "diverged"
        return np.array([[loss], rates, [norm]]), int(stepped)

    def _descend(self, block: Block, rates: np.ndarray, order: np.ndarray | None) -> tuple[np.ndarray, int]:
        """The records of the steps, a failed one too, and how many succeeded."""
        extent, records = self.objective.problem.extent, np.empty((3, len(rates)))
        records[1] = rates
        passes = block.passes(self.objective.hypothesis, self.batch_size or 0)
        taken = passes.descend(
            self._stepper, rates, order, extent.weight / extent.rows, records[0], records[2]
        )
        self.verdict = None if taken == len(rates) else "diverged"
        return records[:, : taken + 1], taken

    def _epoch(self, size: int, most_steps: int) -> tuple[np.ndarray, int]:
        """The rest of an epoch, or as much as `most_steps` allows. Each row counts alike in its record."""
        memory, problem = self._memory, self.objective.problem
        rng = np.random.default_rng([self.state.seed, memory["epoch"]]) if self.steps.shuffle else None
        first = memory["position"]
        last = min(first + most_steps * size, problem.extent.rows)
        sums, taken, first_rate, block_start = np.zeros(3), 0, None, 0
        with closing(problem.blocks.epoch(size, rng)) as blocks:  # type: ignore[type-var]
            for block, order in blocks:
                order, block_start = (
                    order[max(first - block_start, 0) : last - block_start],
                    block_start + len(order),
                )
                for start in range(0, len(order), self._burst * size):
                    rows = order[start : start + self._burst * size]
                    sizes = np.minimum(len(rows) - np.arange(0, len(rows), size), size)
                    rates = self._pace.rates(self.state.step + taken, len(sizes))
                    first_rate = rates[0] if first_rate is None else first_rate
                    # The automatic rate is safe for a whole batch; a short one gets its share.
                    records, stepped = self._descend(
                        block, rates * sizes / size if self.steps.automatic else rates, rows
                    )
                    taken += stepped
                    if self.verdict is not None:
                        return records[:, -1:], taken
                    sums += records @ sizes
                if block_start >= last:
                    break
        memory["position"] = last % problem.extent.rows
        memory["epoch"] += not memory["position"]
        return np.array([[sums[0] / (last - first)], [first_rate], [sums[2] / (last - first)]]), taken


PATIENCE = [2]
