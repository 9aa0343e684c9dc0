"""The part of a sweep that visits the entries: terms, a likelihood's own sites, working values.

Each function draws from a conditional or, given None for its randomness, moves toward its mode.
"""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution
from numpyro.distributions.transforms import biject_to

from probrec.core import Cells, Params, PartContext, Side, numpyro_model, side_of
from probrec.models.likelihoods import Likelihood
from probrec.ops import metropolis, sampling
from probrec.ops.backend import once
from probrec.ops.regression import Working
from probrec.ops.standard_normal import cdf

if TYPE_CHECKING:
    from probrec.models.composed import Assumptions


def update(
    parts: "Assumptions",
    params: Params,
    data: PartContext,
    cells: Cells,
    key: Any,
    free: Params | None,
    overrelaxation: Any,
) -> tuple[Params, Working, jax.Array]:
    """See `Augmented.update_entries`."""
    likelihood = parts.likelihood
    blocks = [block for block in parts.blocks if free is None or block.site in free]
    traded = blocks if free is None else []
    own: dict[Side | None, list[str]] = {}
    for name in likelihood.curvatures(params, data):
        if free is None or name in free:
            own.setdefault(side_of(name), []).append(name)

    shapes: list[tuple[int, ...]] = [(block.trades(data),) for block in traded] + [()]
    shapes += [metropolis.noise_shape(_stacked(params, names).shape) for names in own.values()]
    shapes += [(params[block.site].size + 3,) for block in blocks]
    keys = sampling.split(key, 2)
    deviates = iter(
        [None] * len(shapes) if key is None else sampling.variates(keys[0], shapes, [])[0]
    )

    for block in traded:
        others = parts.factor_prior, parts.intercept(data)
        params = params | block.traded(params, data, *others, next(deviates))
    params = params | numpyro_model.run_prior(likelihood, data, lambda name, _: params[name]).params
    predictor = parts.factor_prior.factors(params).of_entries(cells.user, cells.item)
    addends = {b.site: b.value(params, cells.columns[b.site]) for b in parts.blocks}
    whole = once(predictor + sum(addends.values()))
    turn, own_deviates = next(deviates), [next(deviates) for _ in own]
    moves = [
        functools.partial(_moved, likelihood, data, cells, whole, names, noise)
        for names, noise in zip(own.values(), own_deviates, strict=True)
    ]
    if key is not None and len(moves) > 1:  # Each passes over the entries, so they take turns.
        moves = [functools.partial(jax.lax.switch, (len(moves) * cdf(turn)).astype(int), moves)]
    log_likelihoods = [] if moves else [_log_likelihoods(likelihood, params, whole, cells).sum()]
    for move in moves:
        params, before = move(params)
        log_likelihoods.append(before)

    weight, target = likelihood.working(params, whole, cells, keys[1])
    weight, error = cells.weight * weight, once(target - whole)
    precision = weight * likelihood.noise(params).at(cells.user, cells.item)
    for block in blocks:
        encoded, wanted = cells.columns[block.site], error + addends[block.site]
        how = next(deviates), free is None, overrelaxation
        new = block.update(params, data, encoded, precision, wanted, *how)
        if free is not None:
            new = {block.site: jnp.where(free[block.site], new[block.site], params[block.site])}
        params = params | once(new)
        error = wanted - block.value(params, encoded)
    return params, Working(predictor + error, weight), log_likelihoods[0]


def _log_likelihoods(likelihood: Likelihood, params: Params, predictor: Any, cells: Cells) -> Any:
    cell = likelihood.cell(params, predictor, cells.user, cells.item)
    return cells.weight * cell.log_prob(cells.value)


def _stacked(arrays: Params, names: list[str]) -> jax.Array:
    """(rows, D) sites of one side, or shared ones as one row, side by side."""
    rows = len(arrays[names[0]]) if side_of(names[0]) else 1
    return jnp.hstack([jnp.reshape(arrays[name], (rows, -1)) for name in names])


def _moved(
    likelihood: Likelihood,
    data: PartContext,
    cells: Cells,
    predictor: jax.Array,
    names: list[str],
    deviates: Any,
    params: Params,
) -> tuple[Params, jax.Array]:
    """A Langevin step in `names`, which share a side or have none; the log likelihood before it."""
    side, sites = (
        side_of(names[0]),
        numpyro_model.run_prior(likelihood, data, lambda n, _: params[n]).sites,
    )
    free = {name: biject_to(sites[name]["fn"].support).inv(params[name]) for name in names}

    def run(values: jax.Array) -> tuple[Params, list[jax.Array]]:
        sizes, priors = [_stacked(free, [name]).shape[1] for name in names], []
        pieces = dict(zip(names, jax.lax.split(values, sizes, axis=1), strict=True))

        def choose(name: str, fn: Distribution) -> jax.Array:
            if name not in pieces:
                return params[name]
            transform, piece = biject_to(fn.support), pieces[name].reshape(free[name].shape)
            value = transform(piece)
            priors.append(
                0 * piece if deviates is None else transform.log_abs_det_jacobian(piece, value)
            )
            return value

        done = numpyro_model.run_prior(likelihood, data, choose)
        # A shared site may be the parent of any other. Rows have no children.
        counted = [
            s for n, s in done.sites.items() if s["type"] == "sample" and (n in names or not side)
        ]
        return done.params, priors + [site["fn"].log_prob(site["value"]) for site in counted]

    def density(values: jax.Array) -> tuple[Any, Any]:
        new, priors = run(values)
        terms = _log_likelihoods(likelihood, params | new, predictor, cells)
        guesses = likelihood.curvatures(params | new, data)
        guesses = {n: jnp.broadcast_to(_like(guesses[n], free[n]), free[n].shape) for n in names}
        return (terms, priors), _stacked(guesses, names)

    def by_row(addends: Any) -> Any:
        if side is None:
            return metropolis.total(addends)
        total = jnp.zeros(len(data.counts(side))).at[getattr(cells, side)].add(addends[0])
        return total + sum(prior.reshape(len(total), -1).sum(1) for prior in addends[1])

    moved, (terms, _) = metropolis.langevin(density, _stacked(free, names), deviates, by_row)
    return params | run(once(moved))[0], terms.sum()


def _like(guess: Any, site: jax.Array) -> jax.Array:
    """A guess for each row, given the site's trailing axes."""
    return jnp.reshape(guess, jnp.shape(guess) + (1,) * (site.ndim - jnp.ndim(guess)))
