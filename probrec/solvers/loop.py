"""The one loop that every solver runs: progress, history, stopping and checkpoints."""

import dataclasses
import math
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeVar

import jax
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from probrec.core import Params, Scalar
from probrec.ops import npz, processes
from probrec.ops.digest import fingerprint
from probrec.ops.frozen import PyTree

State = TypeVar("State")

_PATIENCE = 5
"""Checks in a row without a new best validation loss before stopping."""


class Position(NamedTuple):
    """How far a run has come. One value, so that an interrupt never sees half a step."""

    state: PyTree
    best: PyTree  # the state with the lowest validation loss, or None
    history: list[list[float]]  # rows of step, objective and perhaps validation loss
    finished: bool


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A file that holds a run's position. `fingerprint` identifies model, solver, seed and data."""

    path: str | os.PathLike[str]
    fingerprint: str
    seconds: ClassVar[float] = 60.0  # between two saves

    def save(self, position: Position) -> None:
        leaves = jax.tree.leaves((position.state, position.best))
        arrays = {str(number): np.asarray(leaf) for number, leaf in enumerate(leaves)}
        header = {
            "checkpoint": self.fingerprint,
            "history": position.history,
            "finished": position.finished,
        }
        # Nothing but a checksum can tell whether a state is valid.
        npz.write(self.path, header | {"seal": fingerprint(repr(header), arrays)}, arrays)

    def save_if_possible(self, position: Position) -> None:
        """Save, or warn if the disk is full or the folder is gone. The run goes on."""
        try:
            self.save(position)
        except (OSError, ValueError) as error:
            warnings.warn(
                f"The checkpoint {self.path} could not be written ({error}). The fit is not "
                "affected; keep it with fit.save().",
                stacklevel=2,
            )

    def resume(self, start: Position) -> Position:
        """The saved position, or `start` if there is no file yet."""
        if not Path(self.path).expanduser().exists():
            self.save(start)  # A path that cannot be written should fail now, not hours in.
            return start
        header, arrays = npz.read(self.path, "a probrec checkpoint")
        expected, template = jax.tree.flatten((start.state, start.best))
        shapes = {str(number): np.shape(leaf) for number, leaf in enumerate(expected)}
        fits = shapes == {name: array.shape for name, array in arrays.items()}
        if header.get("checkpoint") != self.fingerprint or not fits:
            raise ValueError(
                f"{self.path} is not a checkpoint of this model, solver, seed and data. "
                "Give another path, or delete the file to start again."
            )
        checksum = header.pop("seal", None)
        if checksum != fingerprint(repr(header), arrays):
            raise ValueError(f"{self.path} has changed since it was written. Delete it.")
        state, best = jax.tree.unflatten(template, [arrays[name] for name in shapes])
        return Position(state, best, header["history"], header["finished"])


@dataclasses.dataclass(frozen=True)
class Loop:
    """Calls a solver's compiled steps from Python, so Ctrl-C can stop it between any two calls.

    Attributes:
        validate: the loss of some parameters on validation data, to stop early by.
        is_shared: whether several processes run it together. The first then decides when all stop.
    """

    progress: bool = False
    validate: Callable[[Params], float] | None = None
    checkpoint: Checkpoint | None = None
    is_shared: bool = False

    def preliminary(self) -> "Loop":
        """A loop for a short run before the main one, with no validation and no checkpoint."""
        return Loop(self.progress, is_shared=self.is_shared)

    def run(
        self,
        label: str,
        advance: Callable[[State, int, int], tuple[State, Scalar]],
        state: State,
        steps: int,
        *,
        stride: int = 1,
        tolerance: float = 0.0,
        relative: bool = False,
        params: Callable[[State], Params] | None = None,
        until: Callable[[State, int], bool] | None = None,
        remedy: str = "Use a stronger prior, or rescale the values.",
    ) -> tuple[State, pd.DataFrame]:
        """Take up to `steps` steps and return the last state and the history.

        Args:
            advance: `(state, done, count)` takes `count` steps, at most `stride`, and returns the
                state and the objective. Its randomness must depend on its arguments alone, and
                the state must be a pytree of arrays, for a checkpoint to resume the same run.
            tolerance: stop once the objective moves by less than this in a step, twice running.
            relative: whether `tolerance` is a share of all the gains since the first step.
            params: a state's parameters, for `validate`. Then the best state is returned.
            until: `(state, done)` says whether to stop.
            remedy: what to advise if the objective stops being finite.
        """
        validating = self.validate is not None and params is not None
        position = Position(state, state if validating else None, [], False)
        del state  # It can be large.
        if self.checkpoint:
            position = self.checkpoint.resume(position)
        done = int(position.history[-1][0]) if position.history else 0
        saved = time.monotonic()
        # A run that stops itself seldom comes near `steps`, so a time remaining would mislead.
        total = None if until or tolerance else steps
        title = label if total else f"{label} (at most {steps:,} steps)"
        try:
            with tqdm(desc=title, total=total, initial=done, disable=not self.progress) as bar:
                while done < steps and not position.finished:
                    count = min(stride, steps - done)
                    state, objective = advance(position.state, done, count)
                    done += count
                    row = [int(done), processes.agreed(float(objective), self.is_shared)]
                    if not math.isfinite(row[1]):
                        raise ValueError(f"{label} diverged by step {done}. {remedy}")
                    if self.validate and params:
                        row.append(float(self.validate(params(state))))
                    history = [*position.history, row]
                    waited = _since_best(history) if validating else 0
                    finished = (
                        waited >= _PATIENCE
                        or _has_converged(history, tolerance, relative)
                        or (
                            until is not None
                            and processes.agreed(until(state, done), self.is_shared)
                        )
                    )
                    best = state if validating and not waited else position.best
                    position = Position(state, best, history, bool(finished))
                    bar.set_postfix(objective=f"{row[1]:.6g}", refresh=False)
                    bar.update(count)
                    if self.checkpoint and time.monotonic() - saved > self.checkpoint.seconds:
                        self.checkpoint.save_if_possible(position)
                        saved = time.monotonic()
                bar.total = done
        finally:
            if self.checkpoint:
                self.checkpoint.save_if_possible(position)
        columns = ["step", "objective", "validation"][: 2 + validating]
        frame = pd.DataFrame(position.history, columns=columns).set_index("step")
        return position.best if validating else position.state, frame


def _since_best(history: list[list[float]]) -> int:
    return len(history) - 1 - int(np.argmin([row[2] for row in history]))


def _has_converged(history: list[list[float]], tolerance: float, relative: bool) -> bool:
    if len(history) < 3:
        return False
    steps, changes = np.diff(history[-3:], axis=0).T[:2]
    unit = history[0][1] - history[-1][1] if relative else 1
    return bool((np.abs(changes) < tolerance * unit * steps).all())
