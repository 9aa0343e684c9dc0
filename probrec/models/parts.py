"""What the stories with non-negative factors share."""

import abc
from typing import Any, Self

import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.data import Interactions
from probrec.models import priors
from probrec.models.base import SIDES, Context, FactorModel, Params, Side
from probrec.ops.frozen import Count

FLAT_REFUSAL = "a flat prior has no proper posterior"


def flat_prior() -> dist.Distribution:
    """The same density at every positive number."""
    return dist.ImproperUniform(dist.constraints.positive, (), (), validate_args=False)


def active_cells(data: Interactions) -> int:
    """The cells of the users and items that have an entry."""
    return int(np.count_nonzero(data.user_counts)) * int(np.count_nonzero(data.item_counts))


class PartsModel(FactorModel):
    """A cell's mean is the inner product of non-negative factors: a sum of parts."""

    rank: Count = 16

    @abc.abstractmethod
    def mean_value(self, data: Interactions) -> float:
        """The mean of the cells that the model describes."""

    def typical_factor(self, data: Interactions) -> float:
        """The value at which equal factors would predict the mean."""
        return float(np.sqrt((self.mean_value(data) or 1e-6) / self.rank))

    def sample_factors(self, data: Context, side: Side, prior: dist.Distribution) -> None:
        """The site of one side's factors."""
        shape = len(data.counts(side)), self.rank
        numpyro.sample(f"{side}_factors", prior.expand(shape).to_event(2))

    def adapt(self, data: Interactions) -> Self:
        priors.require_non_negative(self, data)
        return self

    def extras(self, data: Interactions) -> Params:
        return {"typical_factor": self.typical_factor(data)}

    def extend_extras(self, extras: Params, before: Interactions, data: Interactions) -> Params:
        return extras

    def starts(self, data: Context) -> Params:
        return {f"{side}_factors": data.extras["typical_factor"] for side in SIDES}

    def units(self, data: Context) -> dict[str, Any]:
        return {f"{side}_factors": 2.0 for side in SIDES}  # of their logarithms
