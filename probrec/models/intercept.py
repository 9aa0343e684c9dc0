"""The site that shifts every linear predictor by the same amount."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from probrec.core import Params, PartContext, Scalar, Side
from probrec.models.priors import Prior


class Intercept(NamedTuple):
    """A site with the prior Normal(center, width^2).

    Its `sign` is 1 if it is added to the predictor. It is -1 for a cut point, since lowering that
    has the effect of raising the predictor.
    """

    site: str
    center: Scalar
    width: Scalar
    sign: int = 1

    @property
    def is_added(self) -> bool:
        return self.sign > 0

    @property
    def prior(self) -> dist.Normal:
        return dist.Normal(self.center, self.width)

    def shift(self, params: Params, gradient: Scalar, precision: Scalar, deviate: Scalar) -> Scalar:
        """A draw of how far to raise the predictors: `gaussian_step` with this prior's terms."""
        own_gradient = self.sign * (self.center - params[self.site]) / self.width**2
        return gaussian_step(gradient + own_gradient, precision + self.width**-2, deviate)

    def shifted(self, params: Params, shift: Scalar) -> Params:
        """The site's value once the predictors are raised by `shift`."""
        return {self.site: params[self.site] + self.sign * shift}

    def traded(
        self, params: Params, data: PartContext, prior: Prior, side: Side, deviate: Scalar
    ) -> Params:
        """Raise the predictors by t through this site, and take t from each of one side's biases.

        The data fixes only their sum, so updating them in turn mixes slowly. Only the priors depend
        on t.
        """
        rows, rated = prior.rows(params, data, side), data.counts(side) > 0
        gradient, precision = ((rated * each).sum() for each in rows.bias_derivatives())
        shift = self.shift(params, -gradient, precision, deviate)
        lowered = prior.unstack(rows.values.at[:, -1].add(-shift * rated), side)
        return lowered | self.shifted(params, shift)


def gaussian_step(gradient: Scalar, precision: Scalar, deviate: Scalar) -> jax.Array:
    """A draw of x, given a standard normal `deviate`, or its mode, given 0.

    Its log density is `gradient x - precision x^2 / 2`, so its mean is gradient / precision.
    """
    return gradient / precision + deviate / jnp.sqrt(precision)
