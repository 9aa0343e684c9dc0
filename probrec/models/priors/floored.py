"""Normal rows whose learned scale cannot shrink to nothing."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.core import Params, PartContext, Side
from probrec.core.hyperparameters import noise_norm
from probrec.data import Interactions
from probrec.models.priors.normal import Normal


class Floored(Normal):
    """`Normal` in logits, with a learned prior_scale ~ Pareto(floor, 2).

    The floor falls as rows get more entries. On sparse data SVI would otherwise shrink the scale
    until weak but real tastes are lost.
    """

    def scale_site(self, data: PartContext, name: str) -> Any:
        if name == "prior_scale" and self.prior_scale is None:
            return numpyro.sample(name, dist.Pareto(data.extras["floor"], 2.0))
        return super().scale_site(data, name)

    def typical_scales(self, data: PartContext) -> Params:
        # Above the floor the precision is uniform, which is an exponential of rate 0.
        return super().typical_scales(data) | {"prior_scale": 0.0}

    def update(self, params: Params, data: PartContext, side: Side, key: Any) -> Params:
        new = super().update(params, data, side, key)
        if "prior_scale" in new:
            above = new["prior_scale"] > data.extras["floor"]
            new["prior_scale"] = jnp.where(above, new["prior_scale"], params["prior_scale"])
        return new

    def extras(self, data: Interactions) -> Params:
        # The penalty that suits a fit grows with the noise in the observed cells.
        floor = 2.2 * noise_norm(dataclasses.replace(data, weight=None)) ** -0.5
        return {"floor": min(floor, 1.0)}

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        return extras

    def units(self, data: Any) -> dict[str, Any]:
        return dict.fromkeys(super().units(data), 1.0)

    def starts(self, data: Any) -> Params:
        return {"prior_scale": 1.1 * data.extras["floor"], "bias_scale": 0.8}
