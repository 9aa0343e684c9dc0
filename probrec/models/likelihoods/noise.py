"""The size of the noise: one scale, and perhaps a weight for each user and each item."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.models import scales
from probrec.models.base import SIDES, Context, Params, Side
from probrec.models.likelihoods.base import Likelihood, Noise
from probrec.ops import metropolis, sampling
from probrec.ops.regression import Residuals

_TYPICAL_SHAPE = {"user": 5.0, "item": 20.0}
"""Users differ in noise more than items do."""


def _shape_prior(side: Side) -> dist.Distribution:
    """Above 1, so that the noise of a row with no entries has a finite variance."""
    above_one = dist.transforms.AffineTransform(1.0, 1.0, domain=dist.constraints.positive)
    excess = dist.LogNormal(jnp.log(_TYPICAL_SHAPE[side] - 1), 1.0)
    return dist.TransformedDistribution(excess, above_one)


class Noisy(Likelihood):
    """A likelihood whose noise has the scale `noise_scale / sqrt(w_u w_i)`.

        w_u ~ Gamma(a, a), with a learned shape a, and likewise w_i; or all w are 1

    The shape is learned because users who always give one rating would otherwise pull the shared
    scale down, and narrow everyone else's intervals.
    """

    uneven: bool = dataclasses.field(default=False, kw_only=True)

    def learns_scale(self) -> bool:
        """Whether `noise_scale` is a sampled site."""
        return False

    def prior(self, data: Context) -> None:
        for side in SIDES if self.uneven else ():
            shape = numpyro.sample(f"noise_shape_of_{side}s", _shape_prior(side))
            weights = dist.Gamma(shape, shape).expand([len(data.counts(side))])
            numpyro.sample(f"{side}_noise_weight", weights)

    def noise(self, params: Params) -> Noise:
        weights = (params.get(f"{side}_noise_weight") for side in SIDES)
        return Noise(params.get("noise_scale", 1.0) ** -2, *weights)

    def scale(self, params: Params, user: Any, item: Any) -> Any:
        """The noise's scale at positions that broadcast against each other."""
        if self.uneven:
            return jax.lax.rsqrt(self.noise(params).at(user, item))
        return params.get("noise_scale", 1.0)

    def starts(self, data: Context) -> Params:
        shapes = {f"noise_shape_of_{side}s": _TYPICAL_SHAPE[side] for side in SIDES}
        return shapes | {"noise_scale": 0.7 * data.spread}

    def refusal(self, posterior: bool) -> str | None:
        return "the joint mode of uneven noise is degenerate" if self.uneven > posterior else None

    def curvatures(self, params: Params, data: Context) -> Params:
        return {n: c for n, c in super().curvatures(params, data).items() if "noise_" not in n}

    def update(
        self, params: Params, data: Context, side: Side, residuals: Residuals, key: jax.Array
    ) -> Params:
        if not (self.uneven or self.learns_scale()):
            return {}
        new, counts, squares = {}, data.weights(side), residuals.squares
        shape = params.get(f"noise_shape_of_{side}s")
        for_scale = scales.posterior_shape(counts.sum())
        (jolts,), (for_scale, *for_weights) = sampling.variates(
            key, [(3,)], [for_scale, *([] if shape is None else [shape + counts / 2])]
        )
        if self.uneven:
            squares = squares / params[f"{side}_noise_weight"]
            weights = new[f"{side}_noise_weight"] = for_weights[0] / (shape + squares / 2)
            new[f"noise_shape_of_{side}s"] = _next_shape(side, shape, weights, jolts)
            squares *= weights
        if self.learns_scale():
            total = squares.sum() * params["noise_scale"] ** 2
            new["noise_scale"] = scales.drawn(typical_noise(data), total, for_scale)
        return new


def typical_noise(data: Context) -> Any:
    """The low end of a learned noise scale's plausible range."""
    return 0.2 * data.spread


def _next_shape(side: Side, shape: Any, weights: jax.Array, jolts: jax.Array) -> jax.Array:
    rows, evidence = len(weights), jnp.sum(jnp.log(weights) + 1 - weights)

    def addends(free: jax.Array) -> Any:
        a = 1 + jnp.exp(free)
        normalizer = a * (jnp.log(a) - 1) - jax.lax.lgamma(a)
        return rows * normalizer, a * evidence, _shape_prior(side).log_prob(a) + free

    return 1 + jnp.exp(metropolis.walk(addends, jnp.log(shape - 1), 1 + 0.3 * rows, jolts))
