"""The block engine: one sweep over a model's blocks of parameters.

ALS takes the mode of each block's conditional distribution, and Gibbs draws from it. Fitting,
fold-in and the joint-distribution test all run `Sweeper.sweep`.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import (
    Augmented,
    Cells,
    Conjugate,
    Context,
    Params,
    Scalar,
    Side,
    numpyro_model,
    opposite,
    visits_entries,
)
from probrec.ops import chunks, executors, memory, regression
from probrec.ops.backend import compiled, on_cpu, optimization_level
from probrec.ops.buckets import bucket
from probrec.ops.frozen import PyTree
from probrec.ops.regression import Basis, Regression, Residuals, RowConditional, Working
from probrec.ops.sampling import Key
from probrec.solvers.layouts import layouts
from probrec.solvers.solver import Problem, add_up

_MANY_FLOATS = 2**22
"""With this many in the rows, freed copies of them are a good share of the peak memory."""

_ALS_SWEEPS = 16
"""About how many sweeps a run of ALS takes, for deciding whether to optimize its code."""

_ENTRY_MULTIPLE = 48
"""Entries are padded to a multiple of this, so that meshes whose size divides it have arrays of
one length, and draw the same random numbers."""


_precompiled: set[int] = set()
"""Hashes of the problems that ALS has compiled for. To go through it again would add 5% to a short
fit. A problem that is wrongly taken for one of these only compiles as it goes."""


class Keys(NamedTuple):
    """A sweep's random keys. A step whose key is None moves toward the mode, and draws nothing."""

    rows: Sequence[Key | None] = (None, None)  # for each side, the key of its rows
    rest: Sequence[Key | None] = (None, None)  # for each side, that of the sites updated after them
    entries: Key | None = None

    @classmethod
    def of(cls, keys: Sequence[Key | None]) -> Self:
        """From a list of `Sweeper.n_keys` keys."""
        *of_sides, entries = keys
        return cls(of_sides[::2], of_sides[1::2], entries)


_TOWARD_MODE = Keys()


class State(NamedTuple):
    """Where a sweep starts. With `working` values, its entry step has been taken in advance."""

    params: Params
    working: Working | None = None


class HalfStep(NamedTuple):
    """The result of solving one side."""

    solved: Params  # all the parameters, with the side's new rows
    rest: Params  # new values for the sites that follow the rows, such as their prior's scale
    misfit: tuple[Scalar, ...]  # terms of minus the working values' log likelihood at `solved`

    @property
    def params(self) -> Params:
        """All the parameters after the half-step."""
        return self.solved | self.rest


class Scored(NamedTuple):
    """A sweep's result, as a solver reports it."""

    state: State  # where the next sweep starts
    params: Params
    objective: float  # minus the log joint of `params`


@dataclasses.dataclass(frozen=True, eq=False)
class Sweeper:
    """A model with its entries laid out, ready to be swept.

    Attributes:
        layouts: the entries by row, for each side that is solved, in order.
        cells: the entries, scattered by the executor, if the model has an entry step.
        cg_steps: of conjugate gradients toward each mode; None solves exactly.
        overrelaxation: see `Gibbs`.
        free: the sites that the entry step may move, each with a mask. None is all.
        gram: replaces the Gram matrix of the other side, if only some of its rows are at hand.
    """

    model: Augmented
    context: Context
    executor: executors.Executor
    layouts: dict[Side, chunks.Layout]
    cells: Cells | None
    cg_steps: int | None = None
    overrelaxation: float = 0.0
    free: Params | None = None
    gram: jax.Array | None = None
    row_floats: int = 0  # in the rows of both sides

    def sweep(
        self, state: State, keys: Keys = _TOWARD_MODE, prior_multiple: float = 1.0
    ) -> HalfStep:
        """The entry step, and then a half-step for each side. Returns the last of those.

        Args:
            prior_multiple: multiplies the precision of the rows' prior.
        """
        params, working = state if state.working else self.begin(state.params, keys.entries)
        for side, *pair in zip(self.layouts, keys.rows, keys.rest, strict=False):
            step = self.half_step(params, side, pair, working, prior_multiple=prior_multiple)
            params = step.params
        return step

    def begin(self, params: Params, key: Key | None = None) -> State:
        """The state after the entry step, if the model has one."""
        return State(params) if self.cells is None else self._entry_step(params, key)[0]

    def _entry_step(self, params: Params, key: Key | None) -> tuple[State, jax.Array]:
        shared = self.model, self.context, params, key, self.free, self.overrelaxation
        return self.executor.whole(visit_entries, shared, self.cells)

    def half_step(
        self,
        params: Params,
        side: Side,
        keys: Sequence[Key | None] = (None, None),
        working: Working | None = None,
        *,
        prior_multiple: float = 1.0,
    ) -> HalfStep:
        """Solve one side's rows with the first key, and update the rest with the second."""
        if self.row_floats > _MANY_FLOATS and on_cpu():
            memory.release_freed()
        given, layout = (self.model, self.context, params), self.layouts[side]
        if self.cg_steps is None:
            prepare = self._compiled(_prepare_exact, "side")
            problem = prepare(*given, keys[0], side, self.overrelaxation, prior_multiple)
        else:
            basis = Basis.of(self._compiled(_moments, "side")(*given, side, prior_multiple))
            prepare = self._compiled(_prepare_cg, "side", "steps")
            problem = prepare(*given, basis, side, self.cg_steps)
        gram = problem.gram if self.gram is None else self.gram
        problem = problem.replace(working=working, gram=gram)
        pieces = self.executor.map(regression.solve_shard, problem, layout.shards)
        del problem  # It holds copies of the rows.
        finish = self._compiled(_finish, "side")
        rows, rest, misfit = finish(*given, keys[1], pieces, layout.slot, side)
        return HalfStep(params | rows, rest, misfit)

    def _compiled(self, function: Callable[..., Any], *static: str) -> Callable[..., Any]:
        """A function of the rows alone, which runs before or after the kernel."""
        if isinstance(self.executor, executors.Inline):
            return function
        level = self.executor.level
        if self.cg_steps:
            level = min(level, optimization_level(self.row_floats, _ALS_SWEEPS))
        return compiled(function, *static, level=level)

    @property
    def n_keys(self) -> int:
        """How many random keys a sweep takes: two for each side, and one for the entries."""
        return 2 * len(self.layouts) + 1

    @classmethod
    def of(
        cls,
        problem: Problem,
        cg_steps: int | None = None,
        overrelaxation: float = 0.0,
        chains: int = 1,
    ) -> Self:
        """For fitting: the entries are divided into shards, and each step is compiled apart."""
        dimension, cells = row_dimension(problem), None
        executor, by_side = layouts(problem, dimension, bool(cg_steps), chains)
        if visits_entries(problem.model):
            cells = Cells.of(problem.data, problem.lookups)
            length = int((problem.whole or problem.context).user_counts.sum(dtype=float))
            cells = executor.scatter(_padded(cells, length, executor.shards))
        given = problem.model, jax.device_put(problem.context), executor, by_side, cells
        return cls(*given, cg_steps, overrelaxation, row_floats=sum(problem.data.shape) * dimension)

    @classmethod
    def inline(
        cls,
        model: Augmented,
        context: Context,
        cells: Cells,
        numbered: dict[Side, chunks.Layout],
        **options: Any,
    ) -> Self:
        """For a few rows, inside one compiled function.

        Args:
            numbered: layouts of one shard that hold each entry's position in `cells`.
            **options: other attributes.
        """
        if visits_entries(model):
            return cls(model, context, executors.Inline(), numbered, cells, **options)

        def with_values(groups: chunks.Groups) -> chunks.Groups:
            value, weight = (chunks.take(a, groups.value) for a in (cells.value, cells.weight))
            return groups._replace(value=value, weight=weight)

        filled = {
            side: layout._replace(shards=[with_values(groups) for groups in layout.shards])
            for side, layout in numbered.items()
        }
        return cls(model, context, executors.Inline(), filled, None, **options)

    def advance(
        self, state: State, keys: Keys = _TOWARD_MODE, prior_multiple: float = 1.0
    ) -> Scored:
        """A sweep and its objective, with no extra pass over the entries.

        Without an entry step, the last half-step has measured the likelihood. With one, the next
        sweep's entry step measures it, and so is taken in advance.
        """
        last = self.sweep(state, keys, prior_multiple)
        if self.cells is None:
            objective = add_up(last.misfit) - float(self._log_prior(last.solved))
            return Scored(State(last.params), last.solved, objective)
        state, log_likelihood = self._entry_step(last.params, keys.entries)
        return Scored(state, last.params, -add_up([log_likelihood, self._log_prior(last.params)]))

    def _log_prior(self, params: Params) -> jax.Array:
        level = optimization_level(self.row_floats, _ALS_SWEEPS)
        return compiled(numpyro_model.log_prior, level=level)(self.model, self.context, params)

    @property
    def is_local(self) -> bool:
        """Whether sweeps can run side by side. A mesh's devices must all take them in one order."""
        return isinstance(self.executor, executors.Threads)

    def precompile_for_als(self, params: Params) -> None:
        """`precompile` with the entries skipped, since a run of ALS is too short to spare a sweep.

        Many rows are left to compile as they go, as two half-steps at once would take more memory.
        """
        leaves, structure = jax.tree.flatten((self.model, params, self.layouts))
        shapes = hash((structure, self.cg_steps, *map(np.shape, leaves)))
        if self.is_local and self.row_floats <= _MANY_FLOATS and shapes not in _precompiled:
            _precompiled.add(shapes)
            layouts = {side: chunks.unused(layout) for side, layout in self.layouts.items()}
            dataclasses.replace(self, layouts=layouts).precompile(params, None)

    def precompile(self, params: Params, key: Key | None, *others: Callable[[], object]) -> None:
        """Run each step of a sweep once, and `others`, so that they compile side by side."""
        if not self.is_local:
            return
        working = None if self.cells is None else Working(self.cells.value, self.cells.weight)
        steps: list[Callable[[], object]] = [partial(self.begin, params, key)]
        steps += [
            partial(self.half_step, params, side, (key, key), working) for side in self.layouts
        ]
        steps += [*others, partial(self._log_prior, params)]
        executors.in_threads(lambda step: step(), steps)


def row_dimension(problem: Problem) -> int:
    """The length of the rows that a conjugate model's conditional describes."""
    model, context = problem.model, problem.context
    params = numpyro_model.shapes(model, context)
    return jax.eval_shape(lambda p: model.conditional(p, context, "user").rows, params).shape[1]


def ridge_penalties(problem: Problem, params: Params, side: Side) -> np.ndarray:
    """(rows, 2) the ridge penalty on each row's first value, a factor, and on its last, a bias."""
    penalties = compiled(_penalties, "side", level=0)
    return np.asarray(penalties(problem.model, problem.context, params, side))


def _penalties(model: Conjugate, context: Context, params: Params, side: Side) -> jax.Array:
    given = model.conditional(params, context, side)
    weight = jnp.ones(len(given.rows)) if given.prior_weight is None else given.prior_weight
    ends = jnp.diag(given.prior_precision)[jnp.array([0, -1])]
    return weight[:, None] * ends / given.terms(context.center)[0]


def _padded(cells: Cells, length: int, shards: int) -> Cells:
    """The entries, then copies of the last that have no weight, to `length` or a little more."""
    multiple = math.lcm(_ENTRY_MULTIPLE, shards)
    padding = math.ceil(bucket(length) / multiple) * multiple - len(cells.user)
    padded = jax.tree.map(lambda a: np.pad(a, (0, padding), "edge"), cells)
    return padded._replace(weight=np.pad(cells.weight, (0, padding)))


def visit_entries(shared: PyTree, cells: Cells) -> tuple[State, jax.Array]:
    """The entry step, and the log likelihood before it."""
    model, context, params, key, free, overrelaxation = shared
    *state, log_likelihood = model.update_entries(params, context, cells, key, free, overrelaxation)
    return State(*state), log_likelihood


def _with_prior_times(given: RowConditional, prior_multiple: float) -> RowConditional:
    return given.replace(prior_precision=prior_multiple * given.prior_precision)


def _prepare_exact(
    model: Conjugate,
    context: Context,
    params: Params,
    key: Key | None,
    side: Side,
    overrelaxation: float,
    prior_multiple: float,
) -> Regression:
    given = _with_prior_times(model.conditional(params, context, side), prior_multiple)
    return Regression.exact(given, key, overrelaxation)


def _moments(
    model: Conjugate, context: Context, params: Params, side: Side, prior_multiple: float
) -> jax.Array:
    given = _with_prior_times(model.conditional(params, context, side), prior_multiple)
    return regression.moments(given, context.counts(opposite(side)))


def _prepare_cg(
    model: Conjugate, context: Context, params: Params, basis: Basis, side: Side, steps: int
) -> Regression:
    """The users' residuals are skipped: the objective needs only those of the last half-step."""
    given, counts = model.conditional(params, context, side), context.counts(opposite(side))
    return Regression.by_steps(given, side == "item", basis, steps, counts)


def _finish(
    model: Conjugate,
    context: Context,
    params: Params,
    key: Key | None,
    pieces: list[PyTree],
    slot: jax.Array,
    side: Side,
) -> tuple[Params, Params, tuple[Scalar, ...]]:
    """From the kernel's results: the side's sites, the other sites' update, and the misfit."""
    solved, residuals = chunks.in_row_order(pieces, slot)
    residuals = residuals or Residuals(*jnp.zeros((3, len(solved))))
    rows = model.unstack(solved, side)
    params = params | rows
    misfit = residuals.squares / 2, -model.conditional(params, context, side).constant
    return rows, model.update_rest(params, context, side, residuals, key), misfit
