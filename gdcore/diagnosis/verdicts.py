"""The status of a run. The history is read first, and only a run that looks wrong pays to be examined."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gdcore._native import SQUARED
from gdcore.diagnosis.advice import Advice, rounded
from gdcore.diagnosis.report import Diagnosis
from gdcore.history import History
from gdcore.solvers.driver import Run
from gdcore.solvers.gradient_descent import RUNAWAY, GradientDescent
from gdcore.solvers.solver import Solver

HORIZON, HORIZON_RUNS = (
    10_000,
    20,
)  # iterations, and lengths of the run: a minimum further off is out of reach
MATERIAL = 0.05  # of the loss, or of what the columns can explain: a gap worth an alarm
NOISY_MATERIAL = 0.25  # the same for mini-batches, which always hover above the minimum
SMALL_CELLS = 1 << 20

LIMITS = ("max_iter", "max_steps")
SEPARABLE = (
    "The classes are separable, wholly or in part, so with l2=0 the loss has no finite minimum and the weights "
    "would grow for ever. These weights are finite, but their probabilities are too sure. Set l2 above 0."
)


def diagnose(solver: Solver, run: Run, label: Callable[[int], str], examine: bool) -> Diagnosis:
    """`label` names a column. Without `examine`, only what has already been seen is reported."""
    diagnosis = None
    if isinstance(solver, GradientDescent):
        if run.ending == "diverged":
            return _diverged(solver, run, label)
        if examine and run.ending in (*LIMITS, "validation"):
            diagnosis = _examine(solver, run, label)
    if diagnosis is None:
        diagnosis = _plain(run)
        if isinstance(solver, GradientDescent) and not solver.steps.automatic and run.ending != "separable":
            diagnosis = replace(diagnosis, suggested_learning_rate=float(run.history.learning_rate[0]))
    if diagnosis.status in ("converged", "stopped", "separable") and not np.isnan(run.history.val_loss[-1]):
        return _with_validation(diagnosis, run, solver.objective.problem.null_model[1])
    return diagnosis


def _plain(run: Run) -> Diagnosis:
    count, loss = len(run.history), run.history.loss[-1]
    where = f"after {count:,} iteration{'s' * (count > 1)}, at a loss of {loss:.6g}"
    if run.ending == "converged":
        return Diagnosis("converged", f"Training converged {where}.")
    if run.ending == "separable":
        return Diagnosis("separable", SEPARABLE)
    if run.ending == "stalled":
        return Diagnosis(
            "stalled",
            f"Training stalled {where}: rounding hides any further fall, and the loss is not proven to be within "
            "tol of its minimum. Drop columns that nearly repeat others, clip extreme values, or raise l2 or tol.",
        )
    cause = {
        "callback": "the callback asked it to",
        "partial_fit": "partial_fit makes one pass",
        "validation": "the validation loss had stopped falling",
        "interrupt": "it was interrupted. With warm_start=True, fit goes on from here",
    }.get(
        run.ending,
        f"it reached {run.ending} before it was shown to be within tol. Raise {run.ending} to go further",
    )
    return Diagnosis("stopped", f"Training stopped {where}: {cause}.")


def _diverged(solver: GradientDescent, run: Run, label: Callable[[int], str]) -> Diagnosis:
    advice = Advice(solver, float(run.history.learning_rate[-2:].max()), label)  # which first checks X
    if not run.state.step and not np.isfinite(run.history.loss[0] + run.history.gradient_norm[0]):
        return Diagnosis(
            "diverged",
            "Training diverged at step 0: the loss overflows at the starting weights. Scale the columns and the "
            "target, pass float64, or leave learning_rate unset.",
        )
    return advice.too_large("diverged", f"Training diverged at step {run.state.step:,}")


def _examine(solver: GradientDescent, run: Run, label: Callable[[int], str]) -> Diagnosis | None:
    objective, history, state = solver.objective, run.history, run.state
    problem, noisy, losses = objective.problem, solver.is_noisy, history.loss
    if state.step <= 2 and not noisy:  # too short to show a trend, so look at where it ended
        losses = np.append(losses, objective.evaluate(state.parameters).loss)
        if not losses[-1] <= RUNAWAY * max(losses[0], problem.zero_loss):
            return _diverged(solver, run, label)
    recent = losses[-max(len(losses) // 4, 2) - 1 :]
    loss, rate, changes = float(losses[-1]), float(history.learning_rate[-1]), np.diff(recent)
    allowance = objective.allowance(loss, solver.minimum.tol)
    horizon = max(HORIZON, HORIZON_RUNS * state.iteration)
    pace = float(-changes.mean()) if len(changes) else np.inf
    rises = changes > (0.05 * loss if noisy else 10 * allowance)
    jumpy = bool(rises.sum() >= max(len(changes) / 10, 1))
    jumpy |= (
        noisy
        and len(losses) > 2
        and loss > 1.5 * max(problem.null_model[1], problem.zero_loss * (problem.loss != SQUARED))
        and loss > 0.5 * losses[0]
    )
    if not (jumpy or (pace * horizon < loss and _looks_stuck(solver, history))):
        return Diagnosis("separable", SEPARABLE) if not noisy and problem.is_separated_at(loss) else None

    advice = Advice(solver, rate, label)
    growing = problem.loss == SQUARED and loss > losses[0] and pace < 0 and rises[-1]
    if growing and rate > advice.stable and not solver.steps.automatic:
        return _diverged(solver, run, label)
    lowest = solver.minimum.search(state)
    level = float(recent.mean()) if jumpy or noisy else loss
    gap, explained = level - lowest, max(problem.null_model[1] - lowest, 0)
    if not noisy and gap <= allowance:
        reached = solver.minimum.is_reached(state, objective.evaluate(state.parameters).loss, allowance)
        return _plain(run._replace(ending="converged")) if reached else None
    if noisy:
        too_large = (
            rate > advice.suggested
            and gap > NOISY_MATERIAL * max(explained, lowest)
            and not solver.steps.automatic
        )
    else:  # a step that swings across the valley gains far less than its slope promises
        swinging = jumpy or pace < 0.01 * rate * history.gradient_norm[-1] ** 2
        too_large = swinging and rate > advice.stable and not solver.steps.automatic
    if too_large:
        span = f"between {recent.min():.3g} and {recent.max():.3g}" if jumpy else f"at {loss:.3g}"
        return advice.too_large("overshooting", f"Training is overshooting, with a loss that bounces {span}")
    if not noisy and problem.is_separated_at(loss):
        return Diagnosis("separable", SEPARABLE)
    decayed = bool(rate < 0.1 * history.learning_rate.max())
    material = gap > MATERIAL * (
        max(explained, lowest) if decayed or noisy else min(max(explained, 0.2 * loss), loss)
    )
    if material and gap > pace * horizon and not jumpy:
        return advice.too_slow(
            f"Training stalled at a loss of {loss:.6g}, where {lowest:.3g} can be reached"
            + (f" but would take over {rounded(gap / pace)} more iterations" if pace > 0 else ""),
            decayed,
        )
    return (
        Diagnosis("separable", SEPARABLE)
        if solver.minimum.verdict == "separable" and solver.steps.tol
        else None
    )


def _looks_stuck(solver: GradientDescent, history: History) -> bool:
    """Given a loss that has flattened: is there no sign that it did so by nearing the minimum?"""
    if solver.is_noisy:
        problem = solver.objective.problem
        affordable = len(history) >= 100 or problem.extent.cells <= SMALL_CELLS
        return affordable or history.loss[-1] > 0.98 * problem.null_model[1]
    norms = history.gradient_norm
    return bool(norms[-1] >= 0.8 * norms[len(norms) * 3 // 4 - 1])


def _with_validation(diagnosis: Diagnosis, run: Run, null_loss: float) -> Diagnosis:
    """Overfitting is a validation loss that climbs while the training loss falls, or that ends far above it."""
    losses, val_losses = run.history.loss, run.history.val_loss
    best, tail = int(val_losses.argmin()), max(len(losses) // 10, 1)
    lowest, final, training = val_losses[best], val_losses[-tail:].min(), losses[-1]
    first = run.state.iteration - len(losses)
    message, climbed = (
        diagnosis.message,
        final > 1.05 * lowest + 0.005 * null_loss and training < losses[best],
    )
    overfitting = bool(climbed or final > 1.5 * training + 0.05 * null_loss)
    if overfitting:
        since = f", up from {lowest:.4g} at iteration {first + best + 1:,}" if climbed else ""
        stopping = "" if run.state.kept is not None else "early_stopping=True, "
        message += (
            f" The model overfits: the training loss is {training:.4g}, but the validation loss is {final:.4g}"
            f"{since}. What helps: a larger l2, {stopping}fewer columns (PCA), or more rows."
        )
    status = diagnosis.status
    if run.state.kept is not None and not np.array_equal(run.state.kept, run.state.uncentred()):
        message += (
            f" The weights of iteration {run.state.kept_iteration:,}, the best on validation, were kept."
        )
        status = "stopped"
    return replace(diagnosis, status=status, message=message, overfitting=overfitting)
