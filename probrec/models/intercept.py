"""The site that moves every predictor alike."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist

from probrec.core import Params


class Intercept(NamedTuple):
    """A site with the prior Normal(center, width^2). A cut point has the `sign` -1."""

    site: str
    center: Any
    width: Any
    sign: int = 1

    @property
    def prior(self) -> dist.Normal:
        return dist.Normal(self.center, self.width)

    def evidence(self, params: Params) -> tuple[Any, Any]:
        """The slope and the curvature of the log prior, as the predictors rise."""
        return self.sign * (self.center - params[self.site]) / self.width**2, self.width**-2

    def rise(self, params: Params, pull: Any, precision: Any, deviate: Any) -> Any:
        """How far to raise the predictors, given the slope and curvature of all else."""
        own_pull, own_precision = self.evidence(params)
        return gaussian_step(pull + own_pull, precision + own_precision, deviate)

    def raised(self, params: Params, rise: Any) -> Params:
        return {self.site: params[self.site] + self.sign * rise}


def gaussian_step(pull: Any, precision: Any, deviate: Any) -> Any:
    """A draw from the normal whose log density has this slope and curvature at 0."""
    return pull / precision + deviate / jnp.sqrt(precision)
