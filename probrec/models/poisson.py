"""Poisson factorization of counts."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.special import gammaln, xlogy

from probrec.data import Interactions
from probrec.models.base import SIDES, Context, Params, Side, Validate, opposite
from probrec.models.parts import FLAT_REFUSAL, PartsModel, active_cells, flat_prior
from probrec.ops.frozen import Positive
from probrec.ops.nonnegative import RowLoss
from probrec.ops.search import line_search


class PoissonNMF(PartsModel):
    """Each count is a sum of non-negative parts, and a cell with no entry is a count of zero.

        w_uk, h_ik ~ Gamma(shape, rate)
        v_ui ~ Poisson(w_u . h_i), in all cells

    Under a flat prior its MAP is NMF with the generalised Kullback-Leibler divergence,
    sum (v log(v / wh) - v + wh). The Gamma prior adds rate x - (shape - 1) log x for each factor x.

    Args:
        rank: the number of parts.
        shape: above 1 it smooths, like shape - 1 more counts for each factor. Below 1 it favours
            sparse factors, and there is no MAP. Left out, it is chosen by nDCG on a validation
            part of the training data.
        rate: by default, that at which the prior expects the data's mean count.
        flat: use a flat prior in place of the Gamma. For point fits only.
    """

    shape: Positive | None = None
    rate: Positive | None = None
    flat: bool = False

    default_solver = "Multiplicative"
    predicts_ratings = False
    learns_scales = False
    quadratic: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.flat and (self.shape or self.rate):
            raise ValueError("A flat prior has no shape or rate. Leave them out, or flat=True.")

    def prior(self, data: Context) -> None:
        for side in SIDES:
            prior = flat_prior() if self.flat else dist.Gamma(self.shape, self.rate)
            self.sample_factors(data, side, prior)

    def cell(self, params: Params, user: Any, item: Any) -> dist.Poisson:
        # Unchecked, since the density is as useful for values that are not whole.
        return dist.Poisson(self.affinity(params, user, item), validate_args=False)

    def absent(self, params: Params, user: Any, item: Any) -> jax.Array:
        return -self.affinity(params, user, item)

    def absent_total(self, params: Params, data: Context, key: jax.Array | None) -> jax.Array:
        return -jnp.sum(params["user_factors"].sum(0) * params["item_factors"].sum(0))

    def mean_value(self, data: Interactions) -> float:
        return float(np.average(data.value, weights=data.weight)) * len(data) / active_cells(data)

    def refusal(self, solver: str, posterior: bool) -> str | None:
        if posterior:
            return FLAT_REFUSAL if self.flat else None
        if self.shape is not None and self.shape < 1:
            return "a Gamma prior of shape below 1 has no mode"
        return None

    def settle(self, data: Interactions, validate: Validate) -> Self:
        """Search for the counts that the prior adds to each factor."""
        if self.flat:
            return self
        typical = self.typical_factor(data)

        def candidate(shape: float) -> Self:
            return self.replace(shape=shape, rate=self.rate or shape / typical)

        if self.shape is not None:
            return candidate(self.shape)
        start = 0.1 * self.mean_value(data) * active_cells(data) / len(data)
        return candidate(1 + line_search(lambda c: validate(candidate(1 + c)), start, 3.0, calls=4))

    # The closed forms, which tests hold to the story above.

    def row_loss(self, params: Params, data: Context, side: Side) -> RowLoss:
        rows, columns = params[f"{side}_factors"], params[f"{opposite(side)}_factors"]
        loss = RowLoss(rows, columns, quadratic=False, background=True)
        return loss if self.shape is None else loss.replace(slope=self.rate, count=self.shape - 1)

    def exact_log_likelihood(self, data: Interactions) -> float:
        value = data.value.astype(float)
        terms = xlogy(value, value) - value - gammaln(value + 1)
        return float(terms.sum() if data.weight is None else terms @ data.weight)
