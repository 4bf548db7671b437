"""The one loop that runs every solver: limits, validation, early stopping, callbacks and the progress bar."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gdcore.history import History
from gdcore.solvers.solver import Solver, State


@dataclass(frozen=True)
class Watch:
    """What ends a run besides its solver, and who is told of its progress."""

    max_iter: int
    max_steps: int | None = None
    validation: Callable[[State], float] | None = None
    patience: int | None = None  # for early stopping
    callback: Callable[[State, float], Any] | None = None
    verbose: bool = False


class Run(NamedTuple):
    state: State
    history: History
    # The solver's verdict, or max_iter, max_steps, validation, callback or interrupt.
    ending: str = "interrupt"


def progress_bar(verbose: bool, **options: Any) -> Any:
    if not verbose:
        return nullcontext()
    from tqdm.auto import tqdm

    return tqdm(**options)


def drive(solver: Solver, watch: Watch) -> Run:
    """After Ctrl-C it returns the last whole iteration, if there is one, and the caller raises again."""
    start = solver.state
    last_iteration, last_step = (
        start.iteration + watch.max_iter,
        start.step + (watch.max_steps or sys.maxsize),
    )
    one_by_one = watch.validation is not None or watch.callback is not None
    kept, kept_iteration, kept_loss = None, 0, np.inf
    if watch.patience and watch.validation and start.kept is not None:
        kept, kept_iteration = start.kept, start.kept_iteration
        kept_loss = watch.validation(State(kept, np.zeros_like(start.centre)))
    run = Run(start, History())
    try:
        with progress_bar(watch.verbose, total=watch.max_iter, desc="fit") as bar:
            while True:
                state = solver.state
                records = solver.advance(
                    1 if one_by_one else last_iteration - state.iteration, last_step - state.step
                )
                state, table = solver.state, np.full((4, records.shape[1]), np.nan)
                table[:3] = records
                if watch.validation is not None and solver.verdict != "diverged":
                    table[3] = val_loss = watch.validation(state)
                    if watch.patience and val_loss <= kept_loss:
                        kept_iteration = state.iteration if val_loss < kept_loss else kept_iteration
                        kept, kept_loss = state.uncentred(), val_loss
                if kept is not state.kept:
                    state = replace(state, kept=kept, kept_iteration=kept_iteration)
                run = Run(state, run.history.extended(table))
                if bar is not None:
                    shown = {"loss": table[0, -1], "rate": table[1, -1], "val_loss": table[3, -1]}
                    bar.set_postfix(
                        {k: f"{v:.6g}" for k, v in shown.items() if not np.isnan(v)}, refresh=False
                    )
                    bar.update(table.shape[1])
                told_to_stop = (
                    solver.verdict != "diverged" and watch.callback and watch.callback(state, table[0, -1])
                )
                waited = state.iteration - kept_iteration if kept is not None else 0
                for ending, has_come in (
                    (solver.verdict, solver.verdict is not None),
                    ("callback", told_to_stop),
                    ("validation", watch.patience and waited >= watch.patience),
                    ("max_steps", state.step >= last_step),
                    ("max_iter", state.iteration >= last_iteration),
                ):
                    if has_come:
                        return run._replace(ending=str(ending))
    except KeyboardInterrupt:
        if not len(run.history):
            raise
        return run
