"""Gibbs's steps in the cut points of `Ordinal`, and in the predictor's unit, which they share.

None passes over the entries more than once. Each function's `deviates` has standard normal values
of the `deviate_shapes`, and its `predictors` says how to multiply all predictors by one number.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from probrec.core import Cells, Context, Params
from probrec.models.intercept import gaussian_step
from probrec.models.likelihoods.level_sums import LevelSums
from probrec.models.likelihoods.noise import lowest_noise
from probrec.models.likelihoods.ordinal import GAP_SCALE_WIDTH, Ordinal, gap_signs, laid_out
from probrec.models.rescaling import Rescaling
from probrec.ops import metropolis
from probrec.ops.backend import once
from probrec.ops.metropolis import SLICE_DEVIATES, WIDTH

_GAP_SCALE_STEP = 2.0
"""The longest step in the log of `gap_scale`. From a start far below the mode, a slice step lands
as far above it. Any further, and some users' gaps would grow beyond single precision."""


def deviate_shapes(params: Params) -> dict[str, tuple[int, ...]]:
    """By name, the shapes of the standard normal values that the steps take."""
    gaps = len(params["cutpoints"]) - 1
    shapes = {"middle": (), "shared gaps": (gaps, SLICE_DEVIATES), "unit": (SLICE_DEVIATES,)}
    if "user_gaps" in params:
        shapes["own gaps"] = gaps, SLICE_DEVIATES, len(params["user_gaps"])
        shapes |= {"centred": (gaps + 2, SLICE_DEVIATES), "gap scale": (SLICE_DEVIATES,)}
    return shapes


def _unit(ordinal: Ordinal, params: Params, data: Context, predictors: Rescaling) -> Rescaling:
    """The predictors, the middle cut point and any learned noise scale."""
    middle = Rescaling.of_normal("middle_cutpoint", params, ordinal.intercept(data).width)
    if not ordinal.learns_scale():
        return predictors.joined(middle)
    return predictors.joined(middle, Rescaling.of_scale("noise_scale", params, lowest_noise(data)))


def recentred(
    ordinal: Ordinal, params: Params, data: Context, predictors: Rescaling, deviates: Params
) -> Params:
    """The shared gaps and `gap_scale`, given the users' own gaps (Yu and Meng, 2011).

    Where users have many entries, those would hardly move given `user_gaps`, which are differences
    from the shared gaps. If the gaps set the unit, the users' cut points, the noise and all
    predictors are also multiplied by one number. No prediction changes.
    """
    if "user_gaps" not in params:
        return {}
    spanning, scale = ordinal.spanning(data), params["gap_scale"]
    is_rated, gaps = data.user_counts[:, None] > 0, len(params["log_gaps"])
    own, rows = spanning(params["log_gaps"]) + scale * params["user_gaps"], is_rated.sum()
    mean = (is_rated * own).sum(0) / rows
    scatter = (is_rated * (own - mean) ** 2).sum() / scale**2
    unit = _unit(ordinal, params, data, predictors) if ordinal.learns_scale() else Rescaling({})
    of_scale = Rescaling.of_normal("gap_scale", params, GAP_SCALE_WIDTH)
    of_scale = of_scale.joined(Rescaling({}, -rows * gaps, ((scatter / 2, -2),)))

    def log_density(steps: jax.Array) -> tuple[jax.Array, ...]:
        """Of changes in `log_gaps`, in the log of `gap_scale` and in the log of the unit."""
        log_gaps = params["log_gaps"] + steps[:-2]
        errors = (mean + steps[-1] - spanning(log_gaps)) / (scale * jnp.exp(steps[-2]))
        of_gaps = ordinal.gap_prior(data).log_prob(log_gaps) - rows * errors**2 / 2
        return of_gaps, of_scale.log_gain(steps[-2]), unit.log_gain(steps[-1])

    is_free = jnp.array([True] * gaps + [ordinal.gap_scale is None, ordinal.learns_scale()])
    widths = is_free * WIDTH / jnp.sqrt(rows)
    steps = once(metropolis.slice_steps(log_density, widths, deviates["centred"]))
    new = unit.applied(params, steps[-1]) | of_scale.applied(params, steps[-2])
    new["log_gaps"] = params["log_gaps"] + steps[:-2]
    differences = (own + steps[-1] - spanning(new["log_gaps"])) / new["gap_scale"]
    return new | {"user_gaps": jnp.where(is_rated, differences, params["user_gaps"])}


def with_latents(
    ordinal: Ordinal,
    params: Params,
    data: Context,
    predictors: Rescaling,
    cells: Cells,
    latents: tuple[Any, Any, Any],
    deviates: Params,
) -> tuple[Params, jax.Array, jax.Array]:
    """Steps in every site of the cut points, which carry the latent values along; see `LevelSums`.

    Args:
        latents: (entries,) the latent values, their errors and their precisions.

    Returns:
        The parameters, of which the derived ones are stale; the errors; and the number by which
        the predictors have been multiplied.
    """
    levels, is_own = params["levels"], "user_gaps" in params
    index = (cells.value[:, None] > (levels[1:] + levels[:-1]) / 2).sum(1)
    index += cells.user * len(levels) if is_own else 0
    sums = LevelSums.of(params["user_cutpoints" if is_own else "cutpoints"], once(index), *latents)
    shared = ordinal.spanning(data)(params.get("log_gaps", jnp.zeros(0)))

    def cutpoints(params: Params, shared: jax.Array = shared) -> jax.Array:
        own = params["gap_scale"] * params["user_gaps"] if is_own else 0.0
        return laid_out(params["middle_cutpoint"], shared + own)

    middle, variance = params["middle_cutpoint"], ordinal.intercept(data).width ** 2
    gradient, precision = -sums.errors[0].sum() - middle / variance, sums.mass + 1 / variance
    params = params | {
        "middle_cutpoint": middle + gaussian_step(gradient, precision, deviates["middle"])
    }
    if is_own and ordinal.gap_scale is None:
        params = params | _gap_scale_step(params, shared, sums, deviates["gap scale"])

    unit, t = _unit(ordinal, params, data, predictors), jnp.zeros(())
    if "log_gaps" in params:
        changes, own, t = _gap_steps(ordinal, params, data, unit, sums, cutpoints(params), deviates)
        params, shared = params | own | {"log_gaps": params["log_gaps"] + changes}, shared + changes
    error = once(latents[1] + sums.moves(cutpoints(params, shared)))
    if not ordinal.learns_scale():
        t = _expansion(ordinal, params, data, unit, error, latents[2], deviates)
        params = params | {name: params[name] + t for name in params.keys() & {"log_gaps"}}
    return params | unit.applied(params, t), jnp.exp(t) * error, jnp.exp(t)


def _gap_scale_step(
    params: Params, shared: jax.Array, sums: LevelSums, deviates: jax.Array
) -> Params:
    """A slice step in the log of `gap_scale`, with `user_gaps` nearly integrated out.

    Many users together pin the scale s, whether their gaps or their `user_gaps` z are held fixed,
    and even if they say little of s itself. So z moves too. At the shared gaps, let b be the
    slope of a user's log likelihood in a log gap, and h > 0 about its curvature. Then z is nearly

        Normal(s b / (1 + s^2 h), 1 / (1 + s^2 h))

    Each z keeps its standardised value under that normal (Papaspiliopoulos and others, 2007). The
    density is the true one with the Jacobian, so a poor approximation only shortens the step.
    """
    middle, widths = params["middle_cutpoint"], jnp.exp(shared)
    moves = LevelSums.starts_and_widths(widths[:, None] * gap_signs(len(shared)))
    errors = sums.errors_at(laid_out(middle, shared))
    linear, square = jax.vmap(partial(sums.quadratic, errors), out_axes=2)(*moves)
    counts = sums.counts[:, 1:-1]
    slope, curvature = once((counts - linear.sum(1), counts + square.sum(1)))

    def mean_and_sd(scale: jax.Array) -> tuple[jax.Array, jax.Array]:
        sd = jax.lax.rsqrt(1 + scale**2 * curvature)
        return scale * slope * sd**2, sd

    mean, sd = mean_and_sd(params["gap_scale"])
    standardised = once((params["user_gaps"] - mean) / sd)
    prior = Rescaling.of_normal("gap_scale", params, GAP_SCALE_WIDTH)

    def moved(t: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        scale = params["gap_scale"] * jnp.exp(t)
        mean, sd = mean_and_sd(scale)
        return scale, mean + sd * standardised, sd

    def log_density(t: jax.Array) -> tuple[jax.Array, ...]:
        scale, own, sd = moved(t)
        of_entries = sums.log_gain(laid_out(middle, shared + scale * own))
        return prior.log_gain(t), jnp.log(sd) - own**2 / 2, of_entries

    t = metropolis.slice_step(log_density, jnp.zeros(()), _GAP_SCALE_STEP, deviates)
    scale, own, _ = once(moved(once(t)))
    return {"gap_scale": scale, "user_gaps": own}


def _gap_steps(
    ordinal: Ordinal,
    params: Params,
    data: Context,
    unit: Rescaling,
    sums: LevelSums,
    cutpoints: jax.Array,
    deviates: Params,
) -> tuple[jax.Array, Params, jax.Array]:
    """For each gap in turn, a slice step in the shared one and then in every user's.

    If the gaps' sum is fixed, a wider gap is made up for by a change of unit. The other gaps then
    keep their size beside the predictors and the noise, which is what the data pins.

    Returns:
        The changes in `log_gaps`, any new `user_gaps`, and the log of the change of unit.
    """
    start, scale = params["log_gaps"], params.get("gap_scale", 0.0)

    def log_unit(changes: jax.Array) -> jax.Array:
        stretch = jnp.log1p((jax.nn.softmax(start) * jnp.expm1(changes)).sum())
        return -stretch * ordinal.learns_scale()

    def step(carried: tuple[jax.Array, ...], gap: Params) -> tuple[tuple[jax.Array, ...], Params]:
        (errors, changes), width, count = carried, gap["width"], gap["count"]
        linear, square = (a.sum(1) for a in sums.quadratic(errors, *gap["moves"]))
        totals = count.sum(), (width * linear).sum(), (width**2 * square).sum()

        def gain(x: jax.Array, count: jax.Array, linear: jax.Array, square: jax.Array) -> jax.Array:
            """If the gap's log grows by x. The sums are for a change of the gap's own width."""
            return count * x - jnp.expm1(x) * (linear + square * jnp.expm1(x) / 2)

        def of_shared(x: jax.Array) -> tuple[jax.Array, ...]:
            moved = changes + gap["which"] * x
            prior = ordinal.gap_prior(data).log_prob(start + moved)
            return gain(x, *totals), prior, unit.log_gain(log_unit(moved))

        interval = WIDTH / jnp.sqrt(1 + totals[0])
        x = metropolis.slice_step(of_shared, jnp.zeros(()), interval, gap["shared deviates"])
        changes, wider, new = changes + gap["which"] * x, width * jnp.exp(x), {}
        if "own" in gap:
            own, terms = (
                gap["own"],
                (wider * (linear + square * (wider - width)), wider**2 * square),
            )
            new["user_gaps"] = metropolis.slice_step(
                lambda x: gain(scale * (x - own), count, *terms) - x**2 / 2,
                own,
                WIDTH / 2 / jnp.sqrt(1 + count * scale**2),
                gap["own deviates"],
            )
            wider *= jnp.exp(scale * (new["user_gaps"] - own))
        return (errors + (wider - width)[:, None] * sums.weighted(*gap["moves"]), changes), new

    gaps = {
        "which": jnp.eye(len(start)),
        "width": jnp.diff(jnp.atleast_2d(cutpoints)).T,
        "count": sums.counts.T[1:-1],
        "moves": LevelSums.starts_and_widths(jnp.asarray(gap_signs(len(start)))),
        "shared deviates": deviates["shared gaps"],
    }
    if "user_gaps" in params:
        gaps |= {"own": params["user_gaps"].T, "own deviates": deviates["own gaps"]}
    first: tuple[jax.Array, ...] = sums.errors_at(cutpoints), 0 * start
    (_, changes), own = jax.lax.scan(step, first, gaps)
    return once((changes, {name: a.T for name, a in own.items()}, log_unit(changes)))


def _expansion(
    ordinal: Ordinal,
    params: Params,
    data: Context,
    unit: Rescaling,
    error: jax.Array,
    precision: jax.Array,
    deviates: Params,
) -> jax.Array:
    """If the noise sets the unit: the log of a factor for all else (Liu and Wu, 1999)."""
    count, log_gaps = (precision > 0).sum(), params.get("log_gaps", jnp.zeros(0))
    unit = unit.joined(Rescaling.of_normals([], count, (precision * error**2).sum()))

    def log_density(t: jax.Array) -> tuple[jax.Array, ...]:
        return unit.log_gain(t), ordinal.gap_prior(data).log_prob(log_gaps + t)

    width = WIDTH / jnp.sqrt(2 * count)
    return once(metropolis.slice_step(log_density, jnp.zeros(()), width, deviates["unit"]))
