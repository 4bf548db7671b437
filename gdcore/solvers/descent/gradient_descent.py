"""Gradient descent, on all the rows or on mini-batches:

    velocity = momentum * velocity - rate * gradient;  parameters += velocity

Under L1 the parameters are then soft-thresholded by ``rate * l1``, and the velocity is the whole move. With a learning
rate given, that is all. Under "auto", or to standardise them, columns are centred and each gets its own step size.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from gdcore import _native
from gdcore.objective import CALL_SECONDS, Objective, move_origin
from gdcore.objective.objective import bounded
from gdcore.solvers.default import default_solver
from gdcore.solvers.descent import sparse_steps
from gdcore.solvers.descent.anchoring import Anchoring
from gdcore.solvers.descent.rates import Pace, automatic_scale, brisk_steps, safe_rate, textbook_scale
from gdcore.solvers.descent.row_space import RowSpaceSteps, first_step
from gdcore.solvers.solver import BURST_SECONDS, DEFAULT_TOL, Optimiser, State
from gdcore.sources.block import Block

RUNAWAY = 1e6  # times its start: a loss that has diverged, though it is still finite
CHECKS_PER_DOUBLING = 4  # of the iterations, so a run goes on at most a quarter longer than it needs
ONLINE_CALLS = 10  # the automatic rate of partial_fit falls as 1 / sqrt(1 + calls / this)
WARM_UP_ROWS = 20  # ... after rising over this many rows, fewer than which may misjudge a column's spread
FITTED_GAIN = 2.0  # after a fit to n rows, a new row moves the model at most this / n of the way to fitting it
COMMON = 0.1  # mean ** 2 / variance, from which a column is in so many batches that sparse steps still centre it
REMEMBERED = ("loss", "first_loss", "epoch", "position", "shape", "plateau", "safe_rate", "fitted_rows", "row_space")
FEWEST_ITERATIONS, FEWEST_IF_SMALL = 10, 50  # that a search may take, however short the run


class Minimum:
    """The minimum of J, against which a run is judged. The default solver seeks it only as far as is asked."""

    def __init__(self, objective: Objective, tol: float | None) -> None:
        self._objective = objective
        self.tol = DEFAULT_TOL if tol is None else tol
        self._solver: Optimiser | None = None

    @property
    def verdict(self) -> str | None:
        return None if self._solver is None else self._solver.verdict

    def search(self, state: State, below: float = -np.inf) -> float:
        """Return the lowest J found by a search that is no longer than the run, and ends once J is under `below`."""
        if self._solver is None:
            self._solver = default_solver(self._objective, State(state.parameters, state.centre), self.tol / 20)
        solver = self._solver
        limit = max(FEWEST_IF_SMALL if self._objective.data.is_small else FEWEST_ITERATIONS, state.iteration)
        while solver.verdict is None and not solver.loss < below and solver.state.iteration < limit:
            solver.advance(1, 1)
        return solver.loss

    def is_reached(self, state: State, loss: float, allowance: float) -> bool:
        """Whether `loss`, which is J at `state` or above it, is proven to be within `allowance`."""
        if loss <= allowance:
            return True
        lowest = self.search(state, below=loss - allowance)
        return self.verdict == "converged" and loss - lowest <= 0.95 * allowance


class DescentSettings(NamedTuple):
    learning_rate: Any
    momentum: float
    batch_size: int | None
    shuffle: bool
    tol: float | None
    earlier_calls: float | None = None  # for partial_fit: the weight seen before, in units of this call's
    on_batch: Callable[[np.ndarray], None] | None = None  # gets the uncentred parameters after each mini-batch

    @property
    def automatic(self) -> bool:
        return isinstance(self.learning_rate, str)


class GradientDescent:
    def __init__(
        self, objective: Objective, start: State, steps: DescentSettings, validation: Callable[[State], float] | None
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
        if steps.earlier_calls is None:
            memory.pop("fitted_rows", None)
        else:  # the first of a run of calls counts the rows that came before it
            memory.setdefault("fitted_rows", steps.earlier_calls * rows)
        size = self.batch_size or rows
        is_sparse = self.is_noisy and sparse_steps.is_worthwhile(objective, size, steps.momentum, steps.automatic)
        shares = sparse_steps.steps_per_value(objective, size) if is_sparse and steps.automatic else None
        self._anchoring: Anchoring | None = None
        if steps.automatic:
            self.objective, self.scale, rate, self._momentum = self._automatic(objective, shares)
        else:
            self.objective, self.scale = objective.standardised(), textbook_scale(objective)
            rate, self._momentum = steps.learning_rate, steps.momentum
        self.pace = Pace(rate, memory)
        self._parameters = self._first_parameters(start)
        self._velocity = (
            memory["velocity"] * (self.scale > 0) if "velocity" in memory else np.zeros(start.parameters.shape)
        )
        batches = rows / (self.batch_size or rows)
        self._stepper = _native.kernels(self.objective.arithmetic.double).Stepper(
            self._parameters,
            self._velocity,
            self.scale,
            objective.penalty.l2,
            self._momentum,
            _elastic_net(objective, self.scale),
            RUNAWAY * batches,  # one batch may hold all that is odd in the rows
            objective.loss.at_zero(data),
            np.nan if steps.earlier_calls is None else memory["first_loss"],  # a new fit may have new rows
        )
        self._block = data.blocks.in_memory()
        is_plain = not (steps.automatic or self.batch_size) and steps.earlier_calls is None and self._block is not None
        self._row_space_step = first_step(objective) if is_plain else None
        self._row_space, mixes = None, memory.pop("row_space", None)
        if mixes is not None and self._row_space_step is not None:
            self._row_space = self._row_space_steps(mixes)
        step_seconds = (data.pass_seconds - CALL_SECONDS) / batches + 2e-7
        self._sparse = None
        if is_sparse:
            self._sparse = sparse_steps.SparseSteps(self.objective, self._stepper, self._parameters, self.scale, shares)
            if "factored" in memory:
                self._sparse.resume(*memory["factored"])
            self._burst = int((BURST_SECONDS + 1e-8 * self._parameters.size) / step_seconds) + 1
        else:
            self._burst = int(BURST_SECONDS / (step_seconds + 5e-9 * self._parameters.size)) + 1
        if steps.on_batch is not None:
            self._burst = 1

    def _automatic(self, plain: Objective, shares: np.ndarray | None) -> tuple[Objective, np.ndarray, float, float]:
        """The centred objective, a factor for each column's step, the rate, and the momentum. It sets any anchor."""
        steps, memory, moments = self.steps, self._memory, plain.data.moments
        objective = plain.centred(wholly=moments.mean**2 > COMMON * moments.variance if shares is not None else True)
        goes_on = steps.earlier_calls and self.state.step
        steepest = bounded(objective, self.state.about(objective.centre)) if goes_on else bounded(objective)
        scale = automatic_scale(steepest, self.batch_size, shares)
        if self.batch_size and self.is_noisy and steps.earlier_calls is None:
            rate, momentum, first_share = brisk_steps(steepest, scale, self.batch_size, shares, steps.momentum)
            starts_near = bool(self.state.step) and "anchoring" not in memory
            self._anchoring = Anchoring(objective, memory, first_share, starts_near)
            return objective, scale, rate, momentum
        rate = safe_rate(steepest, scale, self.batch_size, centred=True)[1]
        if steps.earlier_calls is not None:
            rate = min(rate, 1 / steepest.loss.curvature_bound)  # a few rows may all lie near the centre
            if steepest is not objective:  # a rate that followed each call's y would bias the fit, so it rises slowly
                allowed = memory.get("safe_rate", np.inf) * (1 + 1 / (steps.earlier_calls or 1))
                memory["safe_rate"] = rate = min(rate, allowed)
            rate *= min(moments.weight / WARM_UP_ROWS, 1) ** 2 / (1 + steps.earlier_calls / ONLINE_CALLS) ** 0.5
            if self.batch_size and steps.earlier_calls:
                rate = min(rate, self._rate_after_fit(steepest, self.batch_size))
            rate *= 1 - steps.momentum
        return objective, scale, rate, steps.momentum

    def _rate_after_fit(self, objective: Objective, batch_size: int) -> float:
        """The highest rate whose noise spares a model that `fit` left, or inf if partial_fit made it all."""
        rows = self._memory["fitted_rows"]
        return FITTED_GAIN * batch_size / (rows * objective.loss.curvature_bound) if rows else np.inf

    def _first_parameters(self, start: State) -> np.ndarray:
        parameters = start.about(self.objective.centre)
        is_fresh, is_online = not (start.step or parameters.any()), self.steps.earlier_calls is not None
        # With no bound on the curvature, 0 may be too steep a place to start from.
        if not self.steps.automatic or (is_online and not (is_fresh and self.objective.loss.curvature_bound == np.inf)):
            return parameters
        if not is_fresh:
            return parameters * self.objective.free  # a constant column's coefficient is now in the intercept
        return self.objective.null_model[0].copy()

    def parameters(self) -> np.ndarray:
        """Return a copy of the latest parameters."""
        return self._parameters.copy() if self._sparse is None else self._sparse.settled()

    def advance(self, iterations: int, steps: int) -> np.ndarray:
        state, tol, memory = self.state, self.steps.tol, self._memory
        stride = max((1 << state.iteration.bit_length()) // (2 * CHECKS_PER_DOUBLING), 1)
        if self.batch_size is not None:
            records, taken = self._epoch(self.batch_size, steps)
        elif self._block is None or self.pace.watches_loss:
            records, taken = self._whole(1)
        else:
            to_check = iterations if tol is None else stride - state.iteration % stride
            records, taken = self._whole(min(iterations, steps, self._burst, to_check))
        iteration, step = state.iteration + records.shape[1], state.step + taken
        remembered: dict[str, Any] = {}
        parameters = self.parameters()
        state = State(
            parameters, self.objective.centre, iteration, step, state.seed, remembered, state.kept, state.kept_iteration
        )
        loss, before = float(records[0, -1]), records[0, -2] if records.shape[1] > 1 else memory["loss"]
        if self.verdict is None and not memory["position"]:
            if self.pace.watches_loss:
                self.pace.observe(loss if self._validation is None else self._validation(state))
            if tol is not None and state.iteration % stride == 0 and self._is_within(tol, state, loss, before):
                self.verdict = "converged"
        if np.isnan(memory["first_loss"]):
            memory["first_loss"] = self._stepper.first_loss
        memory.update(self.pace.memory(), loss=loss)
        remembered.update({name: memory[name] for name in REMEMBERED if name in memory})
        if self._momentum:
            remembered["velocity"] = self._velocity.copy()
        for part in (self._anchoring, self._sparse):
            remembered.update({} if part is None else part.memory())
        self.state = state
        return records

    def _is_within(self, tol: float, state: State, loss: float, before: float) -> bool:
        """Whether J is proven within `tol` of its minimum. A loss that still moves by more is not."""
        allowance = self.objective.allowance(loss, tol)
        if abs(before - loss) > allowance * (100 if self.is_noisy else 1):
            return False
        if not self.is_noisy and not self.minimum.is_reached(state, loss, allowance):
            return False
        return self.minimum.is_reached(state, self.objective.evaluate(state.parameters).loss, allowance)

    def _whole(self, count: int) -> tuple[np.ndarray, int]:
        """Steps on all the rows. In memory, many run in one call."""
        if self._row_space_step is not None and (wait := self._row_space_step - self.state.step) >= 0:
            self._row_space = None if wait else self._row_space_steps(None)
            count = min(count, wait or count)
        rates = self.pace.rates(self.state.step, count)
        if self._block is not None:
            if self._row_space is None:
                return self._descend(self._block, rates, None)
            records = self._row_space.descend(rates, self.steps.momentum)
            if (taken := records.shape[1]) == count:
                self._memory["row_space"] = self._row_space.memory
                return records, taken
            self._row_space = None
            self._memory.pop("row_space", None)
            rest, stepped = self._descend(self._block, rates[taken:], None)
            return np.hstack([records, rest]), taken + stepped
        (loss, gradient), weight = self.objective.sums(self._parameters), self.objective.data.extent.weight
        stepped, loss, norm = self._stepper.step(rates[0], loss / weight, gradient / weight)
        self.verdict = None if stepped else "diverged"
        return np.array([[loss], rates, [norm]]), int(stepped)

    def _row_space_steps(self, memory: list[np.ndarray] | None) -> RowSpaceSteps | None:
        self._velocity *= bool(self.steps.momentum)  # a saved run has none without it
        steps = RowSpaceSteps(self.objective, self._stepper, (self._parameters, self._velocity), memory)
        return steps if steps.is_valid else None

    def _descend(self, block: Block, rates: np.ndarray, order: np.ndarray | None) -> tuple[np.ndarray, int]:
        """Take a step at each rate. Return their records, with any that failed, and how many succeeded."""
        extent, records = self.objective.data.extent, np.empty((3, len(rates)))
        records[1] = rates
        passes = block.passes(self.objective.loss, self.objective.arithmetic, self.batch_size or 0)
        anchor = None if self._anchoring is None else self._anchoring.on(block, self.batch_size or 0)
        arguments = rates, order, extent.weight / extent.rows, records[0], records[2], anchor
        if self._sparse is None:
            taken = passes.kernels.descend(passes.native, self._stepper, *arguments)
        else:
            taken = self._sparse.native.descend(passes.native, *arguments)
        self.verdict = None if taken == len(rates) else "diverged"
        return records[:, : taken + 1], taken

    def _epoch(self, size: int, most_steps: int) -> tuple[np.ndarray, int]:
        """The rest of an epoch, or as much as `most_steps` allows. Each row counts alike in its record."""
        memory, rows = self._memory, self.objective.data.extent.rows
        first = memory["position"]
        last = min(first + most_steps * size, rows)
        sums, taken, first_rate = np.zeros(3), 0, None
        if self._anchoring is not None:
            self._anchoring.begin(self._parameters, self._velocity)
        share = 1.0 if self._anchoring is None else self._anchoring.share_in(memory["epoch"])
        with closing(self._bursts(size, first, last)) as bursts:
            for block, order in bursts:
                sizes = np.minimum(len(order) - np.arange(0, len(order), size), size)
                rates = share * self.pace.rates(self.state.step + taken, len(sizes))
                first_rate = rates[0] if first_rate is None else first_rate
                if self.steps.automatic:  # its rate is safe for a whole batch; a short one gets its share
                    rates = rates * sizes / size
                records, stepped = self._descend(block, rates, order)
                taken += stepped
                if self.verdict is not None:
                    return records[:, -1:], taken
                sums += records @ sizes
                if self.steps.on_batch is not None:
                    self.steps.on_batch(move_origin(self.parameters(), -self.objective.centre))
        if self._anchoring is not None:
            self._anchoring.end(float(sums[0]) / rows, last == rows)
        if self._sparse is not None and last == rows:
            self._sparse.end_epoch(float(first_rate or 0) * rows / size)
        memory.update(position=last % rows, epoch=memory["epoch"] + (last == rows))
        return np.array([[sums[0] / (last - first)], [first_rate], [sums[2] / (last - first)]]), taken

    def _bursts(self, size: int, first: int, last: int) -> Generator[tuple[Block, np.ndarray], None, None]:
        """The rows from `first` to `last` in this epoch's order, as many at a time as one call should take."""
        rng = np.random.default_rng([self.state.seed, self._memory["epoch"]]) if self.steps.shuffle else None
        with closing(self.objective.blocks.epoch(size, rng)) as blocks:
            for block, order in blocks:
                stop, span = min(last, len(order)), self._burst * size
                for start in range(max(first, 0), stop, span):
                    yield block, order[start : min(start + span, stop)]
                first, last = first - len(order), last - len(order)
                if last <= 0:
                    return


def _elastic_net(objective: Objective, scale: np.ndarray) -> np.ndarray | None:
    """Return the Stepper's curvatures, thresholds and gradient scales by column, or None for a plain L2."""
    penalty = objective.penalty
    if not penalty.l1 and penalty.factors is None and penalty.scales is None:
        return None
    return np.array([penalty.curvature, penalty.thresholds, textbook_scale(objective) * (scale > 0)])
