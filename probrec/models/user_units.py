"""A Gibbs step in each user's own unit, under `Ordinal(per_user=True, uneven=True)`.

Stretch a user's cut points, latent values, noise and predictors away from the middle cut point, and
that user's ratings are as likely as before. The ratings pin each of these given the others, so the
unit of a busy user would take tens of sweeps to move, and `gap_scale` would wait for it.
The step needs rows with biases.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from probrec.core import Cells, Params, PartContext, Scalar
from probrec.models.priors import Prior
from probrec.ops import metropolis
from probrec.ops.backend import once

_DAMPING = 1e-4
"""Of a regression's diagonal. With few items and a wide prior, it would be singular in rounding."""


def step(
    prior: Prior,
    params: Params,
    data: PartContext,
    cells: Cells,
    entries: tuple[jax.Array, Scalar, jax.Array, jax.Array],
    deviates: jax.Array,
) -> tuple[Params, jax.Array, jax.Array, jax.Array]:
    """A slice step in the log of each user's unit c (Liu and Sabatti, 2000).

    A user cannot stretch the items' biases, but can nearly make up for them. Let z0 be the row that
    brings all affinities nearest to the middle cut point, and let the user's row z become
    z0 + c (z - z0). The only part of a predictor that is not stretched is then

        r = the affinity at z0 - the middle cut point + the terms

    In standardised form, an entry's error e changes as if it became e + (1 - 1 / c) r. The latent
    values' Jacobian cancels the change in their normalising constants.

    Args:
        entries: (entries,) the affinities, the sum of the terms, the errors and their precisions.
        deviates: (SLICE_DEVIATES, users) standard normal values.

    Returns:
        The parameters, of which the derived ones are stale, and the new affinities, errors and
        precisions.
    """
    affinity, terms, error, precision = entries
    rows = prior.rows(params, data, "user")
    origin, left = _origin(prior, params, data, rows.precision)
    rest = left[cells.item] + terms
    sums = (precision * rest)[:, None] * jnp.stack([error, rest], 1)
    linear, square = jnp.zeros((len(rows.values), 2)).at[cells.user].add(sums).T

    direction = rows.values - origin
    slope, curvature = once(rows.derivatives_along(direction))
    own, scale = params["user_gaps"], params["gap_scale"]
    shape, weights = params["noise_shape_of_users"], params["user_noise_weight"]
    gaps, size, total = own.shape[1], direction.shape[1], once(own.sum(1))

    def log_density(t: jax.Array) -> jax.Array:
        stretch, shrink, shift = jnp.expm1(t), -jnp.expm1(-t), t / scale
        of_entries = -shrink * (linear + shrink * square / 2)
        of_row = size * t + stretch * (slope - stretch * curvature / 2)
        of_gaps = -shift * (total + gaps * shift / 2)
        of_noise = -shape * (2 * t - weights * shrink * (2 - shrink))
        return of_entries + of_row + of_gaps + of_noise

    width = (data.user_counts > 0) * metropolis.WIDTH / 2 / jnp.sqrt(gaps / scale**2 + 2 * size)
    t = once(metropolis.slice_step(log_density, jnp.zeros(len(own)), width, deviates))
    stretch = once(jnp.expm1(t))
    new = prior.unstack(rows.values + stretch[:, None] * direction, "user")
    new["user_gaps"] = own + t[:, None] / scale
    new["user_noise_weight"] = weights / (1 + stretch) ** 2
    stretch = stretch[cells.user]
    return (
        params | new,
        affinity + stretch * (affinity - params["middle_cutpoint"] - left[cells.item]),
        error + stretch * (error + rest),
        precision / (1 + stretch) ** 2,
    )


def _origin(
    prior: Prior, params: Params, data: PartContext, ridge: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """(D,) the row z0, and (items,) how far its affinities are from the middle cut point.

    It is a ridge regression, in which the items weigh as much together as the busiest user's do,
    and `ridge` is the rows' prior precision. Any z0 keeps the step exact, provided that it does not
    depend on what the step moves.
    """
    items = prior.rows(params, data, "item").values
    design = items.at[:, -1].set(1)
    offsets = prior.factors(params).mean + items[:, -1] - params["middle_cutpoint"]
    weighted = design.T * (data.item_counts / data.item_counts.sum() * data.user_counts.max())
    system = (weighted @ design + ridge) * (1 + _DAMPING * jnp.eye(len(ridge)))
    origin = -cho_solve((jnp.linalg.cholesky(system), True), weighted @ offsets)
    return once((origin, offsets + design @ origin))
