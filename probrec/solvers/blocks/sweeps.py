"""The block engine. ALS is the mode of each of a sweep's steps, and Gibbs a draw from it."""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import (
    SIDES,
    Cells,
    Context,
    Params,
    Side,
    numpyro_model,
    opposite,
    visits_entries,
)
from probrec.ops import chunks, executors, memory, regression
from probrec.ops.backend import compiled
from probrec.ops.buckets import bucket
from probrec.ops.regression import Basis, Regression, Residuals, RowConditional, Working
from probrec.solvers.layouts import layouts
from probrec.solvers.solver import Problem

KEYS = 5
"""The random keys of a sweep: two for each side, and one for the entries."""

_NO_KEYS = (None,) * KEYS

_MANY_FLOATS = 2**22
"""With this many in the rows, freed copies of them are a good part of the peak memory."""

_FEW_FLOATS = 2**16
"""With fewer, optimizing the prior, or the code around CG's kernel, costs more than it saves."""

_ENTRY_MULTIPLE = 48
"""Entries are padded to a multiple of this and the shards, so most meshes draw the same numbers."""


class State(NamedTuple):
    """Where the next sweep starts."""

    params: Params
    working: Working | None = None


class Sweep(NamedTuple):
    """A sweep's result."""

    state: State
    params: Params  # as solved, before the updates that prepare the next sweep
    objective: float  # minus their log joint


class Sweeper:
    """Holds the entries, and updates in turn the users, the items and what needs the entries.

    Args:
        steps: of conjugate gradients for each mode; None solves exactly.
        overrelaxation: see `Gibbs`.
    """

    def __init__(
        self, problem: Problem, steps: int | None = None, overrelaxation: float = 0.0
    ) -> None:
        self.model, self.context = problem.model, jax.device_put(problem.context)
        self.steps, self.overrelaxation = steps, overrelaxation
        self.entries = float(problem.context.user_counts.sum(dtype=float))
        dimension = row_dimension(self.model, self.context)
        self.executor, self.layouts = layouts(problem, dimension, passes=bool(steps))
        floats = sum(problem.data.shape) * dimension
        self.large = floats > _MANY_FLOATS
        is_slight = self.executor.brief or (steps and floats < _FEW_FLOATS)
        self.compiled = partial(compiled, level=0 if is_slight else 1)
        self.log_prior = compiled(numpyro_model.log_prior, level=int(floats >= _FEW_FLOATS))
        self.cells: Any = None
        if visits_entries(self.model):
            cells = Cells.of(problem.data, problem.lookups)
            length = int((problem.whole or problem.context).user_counts.sum(dtype=float))
            self.cells = self.executor.scatter(_padded(cells, length, self.executor.shards))

    @property
    def is_local(self) -> bool:
        """Whether sweeps can run side by side. A mesh's devices must all take them in one order."""
        return isinstance(self.executor, executors.Threads)

    def begin(self, params: Params, key: Any = None) -> State:
        """The state before the first sweep."""
        return State(params) if self.cells is None else self._entry_step(params, key)[0]

    def rehearse(self, params: Params, key: Any = None) -> None:
        """Run each step of a sweep once, so that they compile side by side."""
        if not self.is_local:
            return
        blank = None if self.cells is None else Working(self.cells.value, self.cells.weight)
        steps: list[Any] = [partial(self.begin, params, key)]
        steps += [partial(self.half_step, params, side, (key, key), blank) for side in SIDES]
        executors.in_threads(operator.call, [*steps, partial(self._log_prior, params)])

    def sweep(self, state: State, keys: Any = _NO_KEYS, stiffness: float = 1.0) -> Sweep:
        """Move every block to its mode or, given `KEYS` random keys, draw it.

        `stiffness` multiplies the rows' prior precision.
        """
        params, working = state
        half_step = partial(self.half_step, working=working, stiffness=stiffness)
        params, due, _ = half_step(params, "user", keys[:2])
        params, due, misfit = half_step(params | due, "item", keys[2:4])
        if working is None:
            return Sweep(State(params | due), params, misfit - float(self._log_prior(params)))
        params |= due
        state, log_likelihood = self._entry_step(params, keys[4])
        return Sweep(state, params, -_total([log_likelihood, self._log_prior(params)]))

    def _entry_step(self, params: Params, key: Any) -> tuple[State, jax.Array]:
        shared = self.model, self.context, params, key, self.overrelaxation
        return self.executor.whole(visit_entries, shared, self.cells)

    def _log_prior(self, params: Params) -> jax.Array:
        return self.log_prior(self.model, self.context, params)

    def half_step(
        self,
        params: Params,
        side: Side,
        keys: Any = (None, None),
        working: Working | None = None,
        *,
        stiffness: float = 1.0,
    ) -> tuple[Params, Params, float]:
        """Take the mode of `side`'s rows or, given two random keys, draw them.

        Returns the new parameters, the update of the other sites that is due next, and minus the
        log likelihood of the working values before that update. CG skips the residuals that this
        needs for the users.
        """
        if self.large:
            memory.release_freed()
        given: tuple[Any, ...] = self.model, self.context, params
        layout = self.layouts[side]
        measure = side == "item" or keys[0] is not None or self.steps is None
        if self.steps is None:
            options = keys[0], side, measure, self.overrelaxation, stiffness
            problem = self.compiled(prepare, "side", "measure")(*given, *options)
        else:
            basis = Basis.of(self.compiled(_moments, "side")(*given, side, stiffness))
            problem = self.compiled(_prepare_steps, "side", "measure", "steps")(
                *given, basis, side, measure, self.steps
            )
        pieces = layout.run(self.executor, regression.solve_shard, problem.replace(working=working))
        del problem
        given += keys[1], pieces, layout.slot, side
        rows, rest, terms = self.compiled(finish, "side")(*given)
        return params | rows, rest, _total(terms)


def _total(terms: Any) -> float:
    return sum(np.sum(np.asarray(term), dtype=float) for term in terms)


def _padded(cells: Cells, length: int, shards: int) -> Cells:
    """With copies of the last entry that have no weight, up to `length` or a little more."""
    length = bucket(length)
    room = length + -length % math.lcm(_ENTRY_MULTIPLE, shards) - len(cells.user)
    padded = jax.tree.map(lambda a: np.pad(a, (0, room), "edge"), cells)
    return padded._replace(weight=np.pad(cells.weight, (0, room)))


def visit_entries(shared: Any, cells: Cells) -> tuple[State, jax.Array]:
    """The step over the entries, and the log likelihood before it."""
    model, context, params, key, overrelaxation = shared
    *state, log_likelihood = model.update_entries(params, context, cells, key, None, overrelaxation)
    return State(*state), log_likelihood


def row_dimension(model: Any, context: Context) -> int:
    """The length of the rows that a conjugate model's conditional describes."""
    params = numpyro_model.shapes(model, context)
    return jax.eval_shape(lambda p: model.conditional(p, context, "user").rows, params).shape[1]


def prepare(
    model: Any,
    context: Context,
    params: Params,
    key: Any,
    side: Side,
    measure: bool = True,
    overrelaxation: float = 0.0,
    stiffness: float = 1.0,
) -> Regression:
    """What the kernel needs to solve one side exactly."""
    given = _stiffened(model.conditional(params, context, side), stiffness)
    return Regression.exact(given, measure, key, overrelaxation)


def _stiffened(given: RowConditional, stiffness: Any) -> RowConditional:
    return given.replace(prior_precision=stiffness * given.prior_precision)


def _moments(model: Any, context: Context, params: Params, side: Side, stiffness: Any) -> jax.Array:
    given = _stiffened(model.conditional(params, context, side), stiffness)
    return regression.moments(given, context.counts(opposite(side)))


def _prepare_steps(
    model: Any,
    context: Context,
    params: Params,
    basis: Basis,
    side: Side,
    measure: bool,
    steps: int,
) -> Regression:
    given, counts = model.conditional(params, context, side), context.counts(opposite(side))
    return Regression.by_steps(given, measure, basis, steps, counts)


def finish(
    model: Any,
    context: Context,
    params: Params,
    key: Any,
    pieces: Any,
    slot: Any,
    side: Side,
) -> tuple[Params, Params, tuple[Any, ...]]:
    """From the kernel's results: the side's sites, the others' update, the misfit's terms."""
    solved, residuals = chunks.in_row_order(pieces, slot)
    residuals = residuals or Residuals(*jnp.zeros((3, len(solved))))
    rows = model.unstack(solved, side)
    params = params | rows
    terms = residuals.squares / 2, -model.conditional(params, context, side).constant
    return rows, model.update_rest(params, context, side, residuals, key), terms
