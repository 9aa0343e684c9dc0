"""Multiplying several sites by powers of one number, in a way that changes no prediction.

The data pins each of those sites given the others, so updating them in turn would take hundreds of
sweeps to move along that line. Only the prior depends on the number (Liu and Sabatti, 2000).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from probrec.core import Params, Scalar
from probrec.core.component import merged


class Rescaling(NamedTuple):
    """Each site is multiplied by c = exp(t) to its power. With the Jacobian, the log prior gains

    exponent t - the sum, over the `terms` (a, k), of a (c^k - 1)
    """

    powers: Params
    exponent: Scalar = 0.0
    terms: tuple[tuple[Scalar, float], ...] = ()

    @staticmethod
    def of_normals(
        sites: list[str], count: Scalar, squares: Scalar, power: float = 1
    ) -> "Rescaling":
        """For `count` centred normal or half-normal values, with a sum of standardised squares."""
        return Rescaling(dict.fromkeys(sites, power), power * count, ((squares / 2, 2 * power),))

    @staticmethod
    def of_normal(site: str, params: Params, width: Scalar) -> "Rescaling":
        """For one such value."""
        return Rescaling.of_normals([site], 1.0, (params[site] / width) ** 2)

    @staticmethod
    def of_scale(site: str, params: Params, typical: Scalar, power: float = 1) -> "Rescaling":
        """For a learned `scales.site`. Centred normal values of that scale can follow it freely."""
        return Rescaling({site: power}, -2 * power, (((typical / params[site]) ** 2, -2 * power),))

    def joined(self, *others: "Rescaling") -> "Rescaling":
        """This one and others, of other sites, by the same number."""
        powers, exponents, terms = zip(self, *others, strict=True)
        return Rescaling(merged(powers), sum(exponents), sum(terms, ()))

    def log_gain(self, t: jax.Array) -> jax.Array:
        """The change in the log prior."""
        return self.exponent * t - sum(a * jnp.expm1(k * t) for a, k in self.terms)

    def applied(self, params: Params, t: jax.Array) -> Params:
        """The sites' new values."""
        return {name: params[name] * jnp.exp(power * t) for name, power in self.powers.items()}
