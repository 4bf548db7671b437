"""Gradient descent, on all the rows or on mini-batches:

    velocity = momentum * velocity - rate * gradient;  parameters += velocity

With a learning rate given, that is all. With "auto", columns are centred and each gets its own step size.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdcore import _native
from gdcore.objective import CALL_SECONDS, Objective
from gdcore.objective.bounded import bounded
from gdcore.schedules import ReduceOnPlateau
from gdcore.solvers.descent.minimum import Minimum
from gdcore.solvers.descent.pacing import Pace
from gdcore.solvers.descent.rates import automatic_scale, safe_rate
from gdcore.solvers.solver import BURST_SECONDS, State
from gdcore.sources.block import Block

RUNAWAY = 1e6  # times its start: a loss that has diverged, though it is still finite
CHECKS_PER_DOUBLING = 4  # of the iterations, so a run goes on at most a quarter longer than it needs
ONLINE_CALLS = 10  # the automatic rate of partial_fit falls as 1 / sqrt(1 + calls / this)
WARM_UP_ROWS = 20  # ... after rising over this many rows, fewer than which may misjudge a column's spread
PLATEAU_EPOCHS = 2  # with no new low, after which the automatic rate of mini-batches is halved
FLOOR_STEPS = 30  # ... but to no less than this / steps of its start
REMEMBERED = ("velocity", "loss", "first_loss", "epoch", "position", "shape", "plateau", "safe_rate")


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
        self, objective: Objective, start: State, steps: Steps, validation: Callable[[State], float] | None
    ) -> None:
        self.state, self.steps = start, steps
        self.verdict: str | None = None
        self.minimum = Minimum(objective, steps.tol)
        data = objective.data
        rows = data.extent.rows
        self.batch_size = steps.batch_size and min(steps.batch_size, rows)
        self.is_noisy = bool(self.batch_size and self.batch_size < rows)
        self._validation = None if steps.automatic else validation
        memory: dict[str, Any] = {"epoch": 0, "loss": np.inf, "first_loss": np.nan} | start.memory
        self._memory = memory
        if memory.get("shape") != [rows, self.batch_size]:
            memory.update(shape=[rows, self.batch_size], position=0)
        if steps.automatic:
            self.objective, scale, rate = self._automatic(objective)
        else:
            self.objective, rate = objective, steps.learning_rate
            scale = self.objective.free.astype(np.float64)
        self._pace = Pace(rate, memory, FLOOR_STEPS if steps.automatic else 0)
        self._parameters = self._first_parameters(start)
        self._velocity = memory.get("velocity", np.zeros_like(self._parameters)) * (scale > 0)
        batches = rows / (self.batch_size or rows)
        self._stepper = _native.kernels(self.objective.arithmetic.double).Stepper(
            self._parameters,
            self._velocity,
            scale,
            objective.penalty.l2,
            steps.momentum,
            growth=RUNAWAY * batches,  # one batch may hold all that is odd in the rows
            least_loss=objective.loss.at_zero(data),
            first_loss=np.nan if steps.earlier_calls is None else memory["first_loss"],  # a new fit may have new rows
        )
        self._block = data.blocks.in_memory()
        step_seconds = (data.pass_seconds - CALL_SECONDS) / batches + 5e-9 * self._parameters.size + 2e-7
        self._burst = int(BURST_SECONDS / step_seconds) + 1

    def _automatic(self, plain: Objective) -> tuple[Objective, np.ndarray, Any]:
        """The centred objective, a factor for each column's step, and the rate."""
        steps, memory, moments = self.steps, self._memory, plain.data.moments
        if steps.earlier_calls is not None and "moments" in memory:
            moments = memory["moments"].merge(moments)
        objective = plain.centred(moments, wholly=True)
        goes_on = steps.earlier_calls and self.state.step
        steepest = bounded(objective, self.state.about(objective.centre)) if goes_on else bounded(objective)
        scale = automatic_scale(steepest, self.batch_size)
        rate = safe_rate(steepest, scale, self.batch_size, centred=True)[1]
        if steps.earlier_calls is not None:
            rate = min(rate, 1 / steepest.loss.curvature_bound)  # a few rows may all lie near the centre
            if steepest is not objective:  # a rate that followed each call's y would bias the fit, so it rises slowly
                allowed = memory.get("safe_rate", np.inf) * (1 + 1 / (steps.earlier_calls or 1))
                memory["safe_rate"] = rate = min(rate, allowed)
            rate *= min(moments.weight / WARM_UP_ROWS, 1) ** 2 / (1 + steps.earlier_calls / ONLINE_CALLS) ** 0.5
            return objective, scale, rate * (1 - steps.momentum)
        if self.is_noisy:  # noise keeps the loss above its minimum, in proportion to the rate
            return objective, scale, ReduceOnPlateau(rate * (1 - steps.momentum), 0.5, PLATEAU_EPOCHS)
        return objective, scale, rate

    def _first_parameters(self, start: State) -> np.ndarray:
        parameters = start.about(self.objective.centre)
        is_fresh, is_online = not (start.step or parameters.any()), self.steps.earlier_calls is not None
        # With no bound on the curvature, 0 may be too steep a place to start from.
        if not self.steps.automatic or (is_online and not (is_fresh and self.objective.loss.curvature_bound == np.inf)):
            return parameters
        if not is_fresh:
            return parameters * self.objective.free  # a constant column's weight is now in the intercept
        return self.objective.null_model[0].copy()

    def advance(self, iterations: int, steps: int) -> np.ndarray:
        state, tol, memory = self.state, self.steps.tol, self._memory
        stride = max((1 << state.iteration.bit_length()) // (2 * CHECKS_PER_DOUBLING), 1)
        if self.batch_size is not None:
            records, taken = self._epoch(self.batch_size, steps)
        elif self._block is None or self._pace.watches_loss:
            records, taken = self._whole(1)
        else:
            to_check = iterations if tol is None else stride - state.iteration % stride
            records, taken = self._whole(min(iterations, steps, self._burst, to_check))
        state = replace(
            state,
            parameters=self._parameters.copy(),
            centre=self.objective.centre,
            iteration=state.iteration + records.shape[1],
            step=state.step + taken,
        )
        loss, before = float(records[0, -1]), records[0, -2] if records.shape[1] > 1 else memory["loss"]
        if self.verdict is None and not memory["position"]:
            if self._pace.watches_loss:
                self._pace.observe(loss if self._validation is None else self._validation(state))
            if tol is not None and state.iteration % stride == 0 and self._is_within(tol, state, loss, before):
                self.verdict = "converged"
        if np.isnan(memory["first_loss"]):
            memory["first_loss"] = self._stepper.first_loss
        memory.update(self._pace.memory(), velocity=self._velocity.copy(), loss=loss)
        self.state = replace(state, memory={name: memory[name] for name in REMEMBERED if name in memory})
        return records

    def _is_within(self, tol: float, state: State, loss: float, before: float) -> bool:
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
        (loss, gradient), weight = self.objective.sums(self._parameters), self.objective.data.extent.weight
        stepped, loss, norm = self._stepper.step(rates[0], loss / weight, gradient / weight)
        self.verdict = None if stepped else "diverged"
        return np.array([[loss], rates, [norm]]), int(stepped)

    def _descend(self, block: Block, rates: np.ndarray, order: np.ndarray | None) -> tuple[np.ndarray, int]:
        """The records of the steps, a failed one too, and how many succeeded."""
        extent, records = self.objective.data.extent, np.empty((3, len(rates)))
        records[1] = rates
        passes = block.passes(self.objective.loss, self.objective.arithmetic, self.batch_size or 0)
        taken = passes.kernels.descend(
            passes.native, self._stepper, rates, order, extent.weight / extent.rows, records[0], records[2]
        )
        self.verdict = None if taken == len(rates) else "diverged"
        return records[:, : taken + 1], taken

    def _epoch(self, size: int, most_steps: int) -> tuple[np.ndarray, int]:
        """The rest of an epoch, or as much as `most_steps` allows. Each row counts alike in its record."""
        memory, rows = self._memory, self.objective.data.extent.rows
        first = memory["position"]
        last = min(first + most_steps * size, rows)
        sums, taken, first_rate = np.zeros(3), 0, None
        with closing(self._bursts(size, first, last)) as bursts:
            for block, order in bursts:
                sizes = np.minimum(len(order) - np.arange(0, len(order), size), size)
                rates = self._pace.rates(self.state.step + taken, len(sizes))
                first_rate = rates[0] if first_rate is None else first_rate
                if self.steps.automatic:  # its rate is safe for a whole batch; a short one gets its share
                    rates = rates * sizes / size
                records, stepped = self._descend(block, rates, order)
                taken += stepped
                if self.verdict is not None:
                    return records[:, -1:], taken
                sums += records @ sizes
        memory.update(position=last % rows, epoch=memory["epoch"] + (last == rows))
        return np.array([[sums[0] / (last - first)], [first_rate], [sums[2] / (last - first)]]), taken

    def _bursts(self, size: int, first: int, last: int) -> Generator[tuple[Block, np.ndarray], None, None]:
        """The rows from `first` to `last` in this epoch's order, as many at a time as one call should take."""
        rng = np.random.default_rng([self.state.seed, self._memory["epoch"]]) if self.steps.shuffle else None
        with closing(self.objective.blocks.epoch(size, rng)) as blocks:
            for block, order in blocks:
                wanted = order[max(first, 0) : last]
                for start in range(0, len(wanted), self._burst * size):
                    yield block, wanted[start : start + self._burst * size]
                first, last = first - len(order), last - len(order)
                if last <= 0:
                    return
