"""Normal rows whose learned scale cannot shrink to nothing."""

import dataclasses

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.core import Context, Params, PartContext, Scalar, Side
from probrec.core.hyperparameters import noise_norm
from probrec.data import Interactions
from probrec.models.priors.normal import Normal
from probrec.ops.sampling import Key

_FLOOR = 2.2
"""Over the root of the noise norm, so the penalty, 1 / scale^2, stays under a fifth of that norm.

An entry's gradient in a logit has a standard deviation of about a half, so a penalty of half the
norm would remove every direction that is no stronger than noise. The floor keeps well short of it.
"""


class Floored(Normal):
    """`Normal` in logits, with a learned prior_scale ~ Pareto(floor, 2).

    The floor falls as rows get more entries. On sparse data SVI would otherwise shrink the scale
    until weak but real tastes are lost.
    """

    def scale_site(self, data: PartContext, name: str) -> Scalar:
        if name == "prior_scale" and self.prior_scale is None:
            return numpyro.sample(name, dist.Pareto(data.extras["floor"], 2.0))
        return super().scale_site(data, name)

    def typical_scales(self, data: PartContext) -> Params:
        # Above the floor the precision is uniform, which is an exponential of rate 0.
        return super().typical_scales(data) | {"prior_scale": 0.0}

    def can_rescale(self, name: str) -> bool:
        return name != "prior_scale" and super().can_rescale(name)

    def update(self, params: Params, data: PartContext, side: Side, key: Key | None) -> Params:
        """A draw from the prior without its floor, which is rejected if it falls below that."""
        new = super().update(params, data, side, key)
        if "prior_scale" in new:
            above = new["prior_scale"] > data.extras["floor"]
            new["prior_scale"] = jnp.where(above, new["prior_scale"], params["prior_scale"])
        return new

    def extras(self, data: Interactions) -> Params:
        floor = _FLOOR * noise_norm(dataclasses.replace(data, weight=None)) ** -0.5
        return {"floor": min(floor, 1.0)}

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        return extras

    def units(self, data: Context) -> Params:
        return dict.fromkeys(super().units(data), 1.0)

    def starts(self, data: Context) -> Params:
        """Just inside the floor, where the transform to unconstrained values is finite."""
        return {"prior_scale": 1.1 * data.extras["floor"], "bias_scale": 0.8}
