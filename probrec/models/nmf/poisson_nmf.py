"""Poisson factorization of counts."""

import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.tree_util import Partial
from scipy.special import gammaln, xlogy

from probrec.core import SIDES, Array, Cells, Context, Factors, Params, Side, dot, opposite
from probrec.core.hyperparameters import Open, Path, Survey
from probrec.data import Interactions
from probrec.models.counts import density
from probrec.models.nmf.nonnegative_factors import (
    FLAT_REFUSAL,
    PartsModel,
    flat_prior,
    sample_factors,
)
from probrec.ops.nonnegative import RowLoss
from probrec.ops.sampling import Key
from probrec.ops.settings import Count, Positive

_RANK, _SHAPE, _ENSEMBLE = 10, 1.01, 4
"""The defaults, which `PoissonNMF` explains."""


def _poisson(mean: jax.Array) -> dist.Poisson:
    """Unchecked, since the density is as useful for values that are not whole."""
    return dist.Poisson(mean, validate_args=False)


class PoissonNMF(PartsModel):
    """Each count is a sum of non-negative parts, and a cell with no entry is a count of zero.

        w_uk, h_ik ~ Gamma(shape, rate)
        v_ui ~ Poisson(w_u . h_i), in all cells

    Under a flat prior its MAP is NMF with the generalised Kullback-Leibler divergence,
    sum (v log(v / wh) - v + wh). The Gamma prior adds rate x - (shape - 1) log x for each factor x.

    Args:
        rank: the number of parts; by default 10.
        shape: above 1 it smooths, like shape - 1 more counts for each factor. Below 1 it favours
            sparse factors, and there is no MAP. By default 1.01, which just keeps means above 0.
        rate: by default, that at which the prior expects the data's mean count.
        flat: use a flat prior in place of the Gamma. For point fits only.
        ensemble: how many modes a point fit finds, each from a start of its own. Their factors
            stand side by side, their log joints add up, and their predictions are averaged, which
            gives better lists than any one. By default 4, or 1 if `rank` is given.
        count_scale: fit log2(1 + v / count_scale) in place of v, whose scores only rank. False
            never does. By default it is the median count if the prior is left out and a count
            is over 200 times that, since a few such counts would take all the parts.
    """

    rank: Count | None = None
    shape: Positive | None = None
    rate: Positive | None = None
    flat: bool = False
    ensemble: Count | None = None

    default_solver = "Multiplicative"
    predicts_ratings = False
    kind = "counts"
    score_is_affinity = True
    quadratic: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.flat and (self.shape or self.rate):
            raise ValueError(
                "A flat prior has no shape or rate. Leave those out, or leave out flat."
            )

    @property
    def _members(self) -> int:
        return self.ensemble or 1

    def prior(self, data: Context) -> None:
        for side in SIDES:
            prior = flat_prior() if self.flat else dist.Gamma(self.shape, self.rate)
            sample_factors(data, side, (self.rank or _RANK) * self._members, prior)

    def cell(self, params: Params, user: Array, item: Array) -> dist.Poisson:
        return _poisson(self.affinity(params, user, item))

    def factors(self, params: Params) -> Factors:
        return Factors.of(params | {"user_factors": params["user_factors"] / self._members})

    def log_prob(self, params: Params, cells: Cells) -> jax.Array:
        users, items = params["user_factors"][cells.user], params["item_factors"][cells.item]
        means = dot(*(a.reshape(*a.shape[:-1], self._members, -1) for a in (users, items)))
        return _poisson(means).log_prob(self.target(cells.value)[..., None]).sum(-1)

    def absent(self, params: Params, user: Array, item: Array) -> jax.Array:
        return -Factors.of(params).affinity(user, item)

    def absent_total(self, params: Params, data: Context, key: Key | None) -> jax.Array:
        return -jnp.sum(params["user_factors"].sum(0) * params["item_factors"].sum(0))

    def typical_factor(self, data: Interactions) -> float:
        return math.sqrt(self._mean_target(data) * density(data) / (self.rank or _RANK))

    def adapt(self, data: Interactions) -> Self:
        model = super().adapt(data)
        model = model.replace(ensemble=self._members) if self.rank else model.replace(rank=_RANK)
        if self.flat:
            return model
        model = model if self.shape or self.rate else model._with_count_scale(data)
        shape = self.shape or _SHAPE
        return model.replace(shape=shape, rate=self.rate or shape / model.typical_factor(data))

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        return self._left_out(ensemble=Open(lambda _: _ENSEMBLE, most=_ENSEMBLE))

    def refusal(self, posterior: bool) -> str | None:
        if not posterior:
            return "a Gamma prior of shape below 1 has no mode" if (self.shape or 1) < 1 else None
        if self._members > 1:
            return "an ensemble is of point fits (a posterior needs ensemble=1)"
        return FLAT_REFUSAL if self.flat else None

    # The closed forms, which tests hold to the density above.

    def row_loss(self, params: Params, data: Context, side: Side) -> RowLoss:
        rows, columns = params[f"{side}_factors"], params[f"{opposite(side)}_factors"]
        target = Partial(type(self).target, self)
        loss = RowLoss(
            rows, columns, target, quadratic=False, background=True, groups=self._members
        )
        return loss if self.shape is None else loss.replace(slope=self.rate, count=self.shape - 1)

    def exact_log_likelihood(self, data: Interactions) -> float:
        value = self.target(data.value.astype(float))
        terms = xlogy(value, value) - value - gammaln(value + 1)
        return self._members * float(terms.sum() if data.weight is None else terms @ data.weight)
