"""What the validation loss adds to a diagnosis."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gdcore.reports.diagnosis import Diagnosis
from gdcore.solvers.driver import Run

# Each is a factor, and then a margin in units of the loss of a model that ignores X.
CLIMB = 1.05, 0.005  # of the validation loss above its own lowest
EXCESS = 1.5, 0.05  # of the validation loss above the training loss


def with_validation(diagnosis: Diagnosis, run: Run, null_loss: float) -> Diagnosis:
    state, losses, val_losses = run.state, run.history.loss, run.history.val_loss
    best = int(val_losses.argmin())
    lowest, training = val_losses[best], losses[-1]
    final = val_losses[-max(len(losses) // 10, 1) :].min()  # which looks past the noise of mini-batches
    climbed = final > CLIMB[0] * lowest + CLIMB[1] * null_loss and training < losses[best]
    overfitting = bool(climbed or final > EXCESS[0] * training + EXCESS[1] * null_loss)
    status, message, subject = diagnosis.status, diagnosis.message, "The model"
    if state.kept is not None and not np.array_equal(state.kept, state.uncentred()):
        message = message.replace("Training converged", "Training stopped at its minimum")
        message += f" The weights of iteration {state.kept_iteration:,}, the best on validation, were kept."
        status, subject = "stopped", "Beyond there the model"
    if overfitting:
        iteration = state.iteration - len(losses) + best + 1
        since = f", up from {lowest:.4g} at iteration {iteration:,}" if climbed else ""
        stopping = "early_stopping=True, " if state.kept is None else ""
        message += (
            f" {subject} overfits: the training loss is {training:.4g}, but the validation loss is "
            f"{final:.4g}{since}. What helps: a larger l2, {stopping}fewer columns (PCA), or more rows."
        )
    return replace(diagnosis, status=status, message=message, overfitting=overfitting)
