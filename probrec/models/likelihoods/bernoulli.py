"""Values that are 0 or 1, such as whether something shown was clicked."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import Array, Cells, Context, Params, Scalar
from probrec.data import Interactions
from probrec.models.likelihoods import levels
from probrec.models.likelihoods.levels import Link, OrderedLevels
from probrec.models.likelihoods.likelihood import Likelihood
from probrec.ops.sampling import Key


class Bernoulli(Likelihood):
    """P(value = 1) = F(predictor) in the observed cells. A 0 is an entry; no entry says nothing.

    Args:
        link: F is the normal distribution function ("probit") or the sigmoid ("logit").
    """

    link: Link = "probit"

    def cell(self, params: Params, predictor: jax.Array, user: Array, item: Array) -> OrderedLevels:
        return OrderedLevels(predictor, jnp.zeros(1), jnp.arange(2.0), link=self.link)

    def working(
        self, params: Params, predictor: jax.Array, cells: Cells, key: Key | None
    ) -> tuple[Scalar, Array]:
        return self.cell(params, predictor, cells.user, cells.item).latent(cells.value, key)

    def predictor_scale(self, data: Context) -> tuple[Scalar, Scalar]:
        rate = jnp.clip(data.center, 1e-4, 1 - 1e-4)  # A rate of 0 or 1 has no quantile.
        return levels.quantile(self.link, rate), levels.LATENT_SPREAD[self.link]

    def adapt(self, data: Interactions) -> Self:
        if len(strays := data.value[~np.isin(data.value, (0, 1))]):
            raise ValueError(
                f"Bernoulli needs values of 0 or 1, and {len(strays):,} are not, such as "
                f"{strays[0]:g}. Use likelihoods.Ordinal(), or make them 0 and 1."
            )
        return self
