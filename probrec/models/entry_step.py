"""The step of a sweep that visits the entries: terms, a likelihood's own sites, working values.

Each function draws from a conditional or, given None for its randomness, moves toward its mode.
"""

import functools
from typing import Any, cast

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution
from numpyro.distributions.transforms import biject_to

from probrec.core import (
    SIDES,
    Array,
    Cells,
    Params,
    PartContext,
    Scalar,
    Side,
    numpyro_model,
    side_of,
)
from probrec.models import cutpoint_steps, user_units
from probrec.models.assumptions import Assumptions
from probrec.models.likelihoods import Likelihood, Ordinal
from probrec.models.rescaling import Rescaling
from probrec.models.terms import Group
from probrec.models.terms.term import SPARE_DEVIATES, Block
from probrec.ops import metropolis, sampling
from probrec.ops.backend import once
from probrec.ops.regression import Working
from probrec.ops.sampling import Key
from probrec.ops.standard_normal import cdf

_LogDensity = tuple[jax.Array, list[jax.Array]]
"""The terms of a log density: each entry's log likelihood, and those of the prior."""


def update(
    parts: Assumptions,
    params: Params,
    data: PartContext,
    cells: Cells,
    key: Key | None,
    free: Params | None,
    overrelaxation: Scalar,
) -> tuple[Params, Working, jax.Array]:
    """See `Augmented.update_entries`."""
    likelihood, prior, is_fitting = parts.likelihood, parts.factor_prior, free is None
    blocks = [block for block in parts.blocks if free is None or block.site in free]
    groups = [block for block in blocks if is_fitting and isinstance(block, Group)]
    own_sites: dict[Side | None, list[str]] = {}
    for name in likelihood.curvatures(params, data):
        if free is None or name in free:
            own_sites.setdefault(side_of(name), []).append(name)
    ordinal = _with_own_steps(parts, params, data) if is_fitting and key is not None else None
    own_sites = {} if ordinal else own_sites

    # All the normal deviates come from one call of the generator, which compiles far sooner.
    shapes: dict[Any, tuple[int, ...]]
    shapes = {group.owners_extra: (group.n_owners(data),) for group in groups} | {"turn": ()}
    shapes["factors"] = (metropolis.SLICE_DEVIATES,)
    if ordinal:
        shapes |= cutpoint_steps.deviate_shapes(params) | {"biases": (len(SIDES),)}
        if "user_gaps" in params and ordinal.uneven and prior.has_biases():
            shapes["user units"] = metropolis.SLICE_DEVIATES, len(params["user_gaps"])
    shapes |= {s: metropolis.noise_shape(_stacked(params, n).shape) for s, n in own_sites.items()}
    shapes |= {block.site: (params[block.site].size + SPARE_DEVIATES,) for block in blocks}
    deviates_key, working_key = sampling.split(key, 2)
    deviates = dict.fromkeys(shapes)
    if key is not None:
        normals, _ = sampling.variates(deviates_key, list(shapes.values()), [])
        deviates = dict(zip(shapes, normals, strict=True))

    # 1. Moves that change no prediction. They may move cut points, so those are derived again.
    for group in groups:
        noise = deviates[group.owners_extra]
        params = params | group.recentred(params, data, prior, parts.intercept(data), noise)
    if ordinal:
        params = _recentred_cutpoints(ordinal, parts, params, data, deviates)
    params = _derived(likelihood, params, data)
    affinity = prior.factors(params).of_entries(cells.user, cells.item)
    addends = {b.site: b.value(params, cells.columns[b.site]) for b in parts.blocks}
    predictor = once(affinity + sum(addends.values()))

    # 2. The likelihood's own sites. Each move passes over the entries, so a sampler picks just one.
    moves = [
        functools.partial(_langevin_step, likelihood, data, cells, predictor, names, deviates[side])
        for side, names in own_sites.items()
    ]
    if key is not None and len(moves) > 1:
        turn = (len(moves) * cdf(jnp.asarray(deviates["turn"]))).astype(int)
        moves = [functools.partial(jax.lax.switch, turn, moves)]
    before = [] if moves else [_log_likelihoods(likelihood, params, predictor, cells).sum()]
    for move in moves:
        params, log_likelihood = move(params)
        before.append(log_likelihood)

    # 3. The working values. The cut points and the users' units move with them.
    weight, target = likelihood.working(params, predictor, cells, working_key)
    weight, error = cells.weight * weight, once(target - predictor)
    precision = weight * likelihood.noise(params).at(cells.user, cells.item)
    if ordinal:
        given = ordinal, params, data, _rescaling(parts, params, data), cells
        latents = predictor + error, error, precision
        params, error, factor = once(cutpoint_steps.with_latents(*given, latents, deviates))
        affinity, addends = jax.tree.map(lambda a: factor * a, (affinity, addends))
        precision = precision / factor**2 if ordinal.learns_scale() else precision
        if (noise := deviates.get("user units")) is not None:
            entries = affinity, sum(addends.values()), error, precision
            moved = user_units.step(prior, params, data, cells, entries, noise)
            params, affinity, error, precision = once(moved)
        params = _derived(likelihood, params, data)

    # 4. The size of the factors. Short rows are nearly draws from their prior, and hold it still.
    if is_fitting and key is not None and (size := prior.factor_rescaling(params, data)):
        factors = prior.factors(params)
        biases = factors.mean + factors.user_bias[cells.user] + factors.item_bias[cells.item]
        products = once(affinity - biases)
        t = _log_size(size, products, error, precision, deviates["factors"])
        params, change = params | size.applied(params, t), jnp.expm1(t) * products
        affinity, error = once((affinity + change, error - change))

    # 5. Each term in turn, as a regression on what the others leave of the working values.
    for earlier, block in zip([None, *blocks], blocks, strict=False):
        site, encoded = block.site, cells.columns[block.site]
        target, informative, finer = error + addends[site], precision, None
        if key is not None and _may_nest(earlier, block, groups):
            finer, inner = cast(Group, earlier), cells.columns[cast(Group, earlier).site]
            outer, shares = finer.within(params, inner, encoded, precision)
            informative = precision * (1 - shares[inner])
            target += ((shares > 0) * params[finer.site])[inner]
        new = block.update(
            params, data, encoded, informative, target, deviates[site], is_fitting, overrelaxation
        )
        if free is not None:
            new = {site: jnp.where(free[site], new[site], params[site])}
        new = once(new)
        if finer:
            lowered = once(shares * (new[site] - params[site])[outer])
            new[finer.site], error = params[finer.site] - lowered, error + lowered[inner]
        params = params | new
        error = once(error + addends[site] - block.value(params, encoded))
    return params, Working(affinity + error, weight), before[0]


def _log_size(
    size: Rescaling, products: jax.Array, error: Array, precision: jax.Array, deviates: Any
) -> jax.Array:
    """A step in the log of a multiple of the factors and their prior (Yu and Meng, 2011)."""
    linear, square = once(((precision * products * error).sum(), (precision * products**2).sum()))

    def log_density(t: jax.Array) -> tuple[jax.Array, ...]:
        return size.log_gain(t), jnp.expm1(t) * (linear - jnp.expm1(t) * square / 2)

    return once(metropolis.slice_step(log_density, jnp.zeros(()), 1.0, deviates))


def _may_nest(earlier: Block | None, block: Block, groups: list[Group]) -> bool:
    """Whether two blocks group one column, as those of `Drift` do from the finest up.

    They then compete for the same variation. So the later is drawn with the effects of the earlier
    integrated out, and those follow it; see `Group.within`.
    """
    are_groups = all(any(each is group for group in groups) for each in (earlier, block))
    return are_groups and earlier is not None and earlier.column == block.column


def _recentred_cutpoints(
    ordinal: Ordinal, parts: Assumptions, params: Params, data: PartContext, deviates: Params
) -> Params:
    """The parameters after the moves of the cut points that change no prediction."""
    prior = parts.factor_prior
    if prior.has_biases() and not prior.has_mean:  # With a mean, where they lie is of no interest.
        for side, deviate in zip(SIDES, deviates["biases"], strict=True):
            traded = ordinal.intercept(data).traded(params, data, prior, side, deviate)
            params = params | once(traded)
    predictors = _rescaling(parts, params, data)
    return params | once(cutpoint_steps.recentred(ordinal, params, data, predictors, deviates))


def _with_own_steps(parts: Assumptions, params: Params, data: PartContext) -> Ordinal | None:
    """The likelihood, if `cutpoint_steps` can draw its sites. They need every part's rescaling."""
    likelihood = parts.likelihood
    if not (isinstance(likelihood, Ordinal) and likelihood.has_own_steps and "cutpoints" in params):
        return None
    return likelihood if all(_rescalings(parts, params, data)) else None


def _rescalings(parts: Assumptions, params: Params, data: PartContext) -> list[Rescaling | None]:
    of_blocks = (block.rescaling(params, data) for block in parts.blocks)
    return [parts.factor_prior.rescaling(params, data), *of_blocks]


def _rescaling(parts: Assumptions, params: Params, data: PartContext) -> Rescaling:
    """How to multiply every predictor by one number."""
    return Rescaling.joined(*filter(None, _rescalings(parts, params, data)))


def _derived(likelihood: Likelihood, params: Params, data: PartContext) -> Params:
    """The parameters, with the likelihood's deterministic sites computed again."""
    return params | numpyro_model.run_prior(likelihood, data, lambda name, _: params[name]).params


def _log_likelihoods(
    likelihood: Likelihood, params: Params, predictor: jax.Array, cells: Cells
) -> jax.Array:
    cell = likelihood.cell(params, predictor, cells.user, cells.item)
    return cells.weight * cell.log_prob(cells.value)


def _stacked(arrays: Params, names: list[str]) -> jax.Array:
    """(rows, D) sites of one side, or shared ones as one row, side by side."""
    rows = len(arrays[names[0]]) if side_of(names[0]) else 1
    return jnp.hstack([jnp.reshape(arrays[name], (rows, -1)) for name in names])


def _langevin_step(
    likelihood: Likelihood,
    data: PartContext,
    cells: Cells,
    predictor: jax.Array,
    names: list[str],
    deviates: jax.Array | None,
    params: Params,
) -> tuple[Params, jax.Array]:
    """A step in the sites `names`, which share a side or have none; the log likelihood before it.

    It is taken in their unconstrained values. A draw counts the transform's Jacobian, but a step
    toward the mode does not, since the mode that is wanted is that of the constrained values.
    """
    side = side_of(names[0])
    sites = numpyro_model.run_prior(likelihood, data, lambda name, _: params[name]).sites
    start = {name: biject_to(sites[name]["fn"].support).inv(params[name]) for name in names}
    widths = [_stacked(start, [name]).shape[1] for name in names]

    def constrained(values: jax.Array) -> tuple[Params, list[jax.Array]]:
        """The likelihood's sites at these values, and the terms of their log prior."""
        pieces, jacobians = dict(zip(names, jax.lax.split(values, widths, 1), strict=True)), []

        def choose(name: str, fn: Distribution) -> jax.Array:
            if name not in pieces:
                return params[name]
            transform, piece = biject_to(fn.support), pieces[name].reshape(start[name].shape)
            value = transform(piece)
            if deviates is not None:
                jacobians.append(transform.log_abs_det_jacobian(piece, value))
            return value

        run = numpyro_model.run_prior(likelihood, data, choose)
        # Any site's prior may depend on a shared site, but none depends on rows.
        counted = [
            s for n, s in run.sites.items() if s["type"] == "sample" and (n in names or not side)
        ]
        return run.params, jacobians + [site["fn"].log_prob(site["value"]) for site in counted]

    def density(values: jax.Array) -> tuple[_LogDensity, jax.Array]:
        new, priors = constrained(values)
        terms = _log_likelihoods(likelihood, params | new, predictor, cells)
        curvatures = likelihood.curvatures(params | new, data)
        return (terms, priors), _stacked({n: _like(curvatures[n], start[n]) for n in names}, names)

    def by_row(density: _LogDensity) -> jax.Array:
        if side is None:
            return metropolis.total(density)
        terms, priors = density
        total = jnp.zeros(len(data.counts(side))).at[getattr(cells, side)].add(terms)
        return total + sum(prior.reshape(len(total), -1).sum(1) for prior in priors)

    moved, (terms, _) = metropolis.langevin(density, _stacked(start, names), deviates, by_row)
    return params | constrained(once(moved))[0], terms.sum()


def _like(array: Scalar, site: jax.Array) -> jax.Array:
    """An array, which has some of the site's leading axes, in the site's shape."""
    trailing = tuple(range(jnp.ndim(array), site.ndim))
    return jnp.broadcast_to(jnp.expand_dims(array, trailing), site.shape)
