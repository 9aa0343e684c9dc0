"""Fold-in: solve a few rows of one side from their entries, with all other parameters fixed.

The functions here share these arguments:

- `draws`: the parameters, with a leading axis of draws; one for a point estimate.
- `cells`: the rows' entries, cut into chunks of equal width that each belong to one row.
- `listed`: (chunks, width) which of the cells are entries, and not padding.
- `random`: a key and (draws,) numbers to fold into it, or None for a point estimate.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from probrec.core import (
    AllCells,
    Augmented,
    Cells,
    Context,
    Generative,
    Params,
    Side,
    numpyro_model,
    opposite,
    side_of,
    visits_entries,
)
from probrec.ops import sampling
from probrec.ops.backend import jit
from probrec.ops.chunks import Groups, Layout
from probrec.ops.frozen import PyTree
from probrec.ops.sampling import Key
from probrec.solvers.blocks.sweeps import Keys, State, Sweeper
from probrec.solvers.gradient.descent import Descent
from probrec.solvers.gradient.map import negative_log_joint
from probrec.solvers.gradient.svi import FLIPS, MeanField, negative_elbo
from probrec.solvers.gradient.target import Target

Random = tuple[Key, jax.Array] | None

_SWEEPS_FOR_OWN_SITES = 5
"""A row and a site of its own, such as its noise scale, depend on each other only weakly."""

_SWEEPS_FOR_DRAW, _SWEEPS_FOR_MODE = 20, 300
"""With working values, each sweep moves a row only a part of the way. A draw need only forget its
start, but a mode must be reached to several digits."""

_LBFGS_STEPS, _SVI_STEPS, _SVI_RATE = 150, 200, 0.15
"""A row has few parameters, each of about unit size, so it takes fewer and longer steps than a
whole fit does."""

_GUIDES = 8
"""Two of SVI's antithetic fours, within which the first-order errors cancel."""


def columns_of(listed: jax.Array) -> jax.Array:
    """(chunks, width) each entry's column: its own position, or one past the last for padding."""
    return jnp.where(listed, jnp.arange(listed.size).reshape(listed.shape), listed.size)


def _each_draw(solve: Callable[..., Params], random: Random, *arrays: PyTree) -> Params:
    """`solve(key, *arrays)` for each draw, or with no key for a point estimate."""
    if random is None:
        solved = solve(None, *jax.tree.map(lambda a: a[0], arrays))
        return jax.tree.map(lambda a: a[None], solved)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(*random)
    return jax.vmap(solve)(keys, *arrays)


def _one_block(context: Context, cells: Cells, listed: jax.Array, side: Side) -> Layout:
    """The entries' positions, laid out for the row kernel as one group of one block."""
    rows = jnp.arange(len(context.counts(side)))
    block = Groups(
        column=columns_of(listed)[None, None],
        value=jnp.arange(listed.size, dtype=jnp.int32).reshape(1, 1, *listed.shape),
        weight=None,
        owner=getattr(cells, side).reshape(listed.shape)[None, None, :, 0],
        row=rows[None],
        used=1,
    )
    return Layout([block], rows)


def by_conditional(
    model: Augmented,
    context: Context,
    draws: Params,
    cells: Cells,
    listed: jax.Array,
    random: Random,
    groups: Params,
    grams: jax.Array | None,
    side: Side,
) -> Params:
    """The rows' mode or a draw of them, by the block engine's sweeps over one side.

    Args:
        groups: for each site of groups that is solved too, a mask of those groups.
        grams: (draws, D, D) the Gram matrix of the whole other side, if unobserved cells count.
    """
    free = {name: True for name in draws if side_of(name) == side} | groups
    layouts = {side: _one_block(context, cells, listed, side)}

    def solve(key: Key | None, params: Params, gram: jax.Array | None) -> Params:
        sweeper = Sweeper.inline(model, context, cells, layouts, free=free, gram=gram)
        row_sites = model.unstack(model.conditional(params, context, side).rows, side)

        def sweep(number: int, own: Params) -> Params:
            subkey = None if key is None else jax.random.fold_in(key, number)
            keys = Keys.of(sampling.split(subkey, sweeper.n_keys))
            last = sweeper.sweep(State(params | own), keys)
            # The update of the rest may rescale both sides together, but here one side is fixed.
            return {name: (last.solved if name in row_sites else last.params)[name] for name in own}

        if visits_entries(model):
            sweeps = _SWEEPS_FOR_MODE if key is None else _SWEEPS_FOR_DRAW
        else:
            sweeps = _SWEEPS_FOR_OWN_SITES if free.keys() - row_sites.keys() else 1
        return jax.lax.fori_loop(0, sweeps, sweep, {name: params[name] for name in free})

    return _each_draw(solve, random, draws, grams)


class _PaddedTarget(Target):
    """A padded batch's log joint.

    Where unobserved cells count, padding adds to their sum too. `overcounted` holds the cells that
    it adds, with how many times too often as their weight, and those terms are taken out again.
    """

    overcounted: list[Any]  # the fields of `Cells`, since a tuple would be static

    def log_density(self, free: Params, *arguments: Any, **named: Any) -> jax.Array:
        total = super().log_density(free, *arguments, **named)
        if not self.model.has(AllCells):
            return total
        cells = Cells(*self.overcounted)
        absent = cast(AllCells, self.model).absent(self.constrain(free), cells.user, cells.item)
        return total - cells.weight @ absent


@functools.partial(jit, static_argnames=("side", "shares_guide"))
def by_descent(
    model: Generative,
    context: Context,
    draws: Params,
    cells: Cells,
    listed: jax.Array,
    random: Random,
    spare: int,
    side: Side,
    shares_guide: bool,
) -> Params:
    """The rows' mode, or a draw from a mean-field approximation, for a model with no conditional.

    Args:
        spare: how many copies of its last row pad the other side.
        shares_guide: whether one approximation serves all the draws, as for the rows of a fit by
            SVI. It has the mean and the variance of the mixture of those under a few draws.
            Otherwise each draw has its own.
    """
    names = [name for name in numpyro_model.sampled(model, context) if side_of(name) == side]
    rows, other = jnp.arange(len(context.counts(side))), opposite(side)
    last_column = jnp.full_like(rows, len(context.counts(other)) - 1)
    # Each padding entry took an `absent` term out, and each spare column put one in for each row.
    overcounted = Cells(
        **{side: jnp.append(getattr(cells, side), rows)},
        **{other: jnp.append(getattr(cells, other), last_column)},
        weight=jnp.append(listed.ravel() - 1.0, jnp.full(len(rows), spare, float)),
    )

    def target_of(params: Params) -> Target:
        fixed = {name: a for name, a in params.items() if name not in names}
        return _PaddedTarget(model, context, fixed, list(overcounted))

    def descended(key: Key | None, params: Params) -> PyTree:
        start, target = numpyro_model.initial(model, context, {}), target_of(params)
        variables = target.unconstrain(params | {name: start[name] for name in names})
        if key is None:
            descent = Descent(Partial(negative_log_joint), optax.lbfgs(), 0.0, _LBFGS_STEPS)
        else:
            descent = Descent(Partial(negative_elbo), None, _SVI_RATE, _SVI_STEPS)
            variables = MeanField.around(variables)
        for_steps = jax.random.split(jax.random.key(0) if key is None else key)[0]
        state = descent.begin(variables, cells)
        return descent.advance(state, target, cells, for_steps, descent.steps, None)[0][0]

    def own_sites(params: Params, free: Params) -> Params:
        solved = target_of(params).constrain(free)
        return {name: a for name, a in solved.items() if side_of(name) == side}

    def solve(key: Key | None, params: Params) -> Params:
        found = descended(key, params)
        return own_sites(params, found if key is None else found.draw(jax.random.split(key)[1]))

    if random is None or not shares_guide:
        return _each_draw(solve, random, draws)
    key, numbers = random
    first, some = jax.tree.map(lambda a: a[:_GUIDES], (numbers, draws))
    guides = cast(MeanField, _each_draw(descended, (key, first), some))
    # The row's mean moves with the other side's draw, which adds to its variance.
    variance = jnp.exp(2 * guides.log_sd).mean(0) + guides.mean.var(0)
    guide = MeanField(guides.mean.mean(0), jnp.log(variance) / 2, guides.sites)
    signs = jnp.array([flip[side] for flip in FLIPS])[numbers % len(FLIPS)]

    def drawn(key: Key, params: Params, sign: jax.Array) -> Params:
        return own_sites(params, guide.draw(jax.random.split(key)[1], sign))

    return _each_draw(drawn, (key, numbers // len(FLIPS)), draws, signs)
