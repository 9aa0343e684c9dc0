"""What the models with non-negative factors share."""

import abc
import dataclasses
from typing import Literal, Self

import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.core import SIDES, Array, Context, Params, Side, intake
from probrec.data import Interactions
from probrec.models import counts
from probrec.models.base import FactorModel
from probrec.ops.settings import Positive

FLAT_REFUSAL = "a flat prior has no proper posterior"

_HEAVY_TAIL = 200
"""A count this many times the median would take a part for itself."""


def flat_prior() -> dist.Distribution:
    """The same density at every positive number."""
    return dist.ImproperUniform(dist.constraints.positive, (), (), validate_args=False)


def sample_factors(data: Context, side: Side, rank: int, prior: dist.Distribution) -> None:
    """The site of one side's factors."""
    numpyro.sample(f"{side}_factors", prior.expand((len(data.counts(side)), rank)).to_event(2))


class PartsModel(FactorModel):
    """A cell's mean is the inner product of non-negative factors: a sum of parts."""

    count_scale: Positive | Literal[False] | None = dataclasses.field(default=None, kw_only=True)

    @property
    def generative(self) -> bool:  # type: ignore[override]
        return self.count_scale is None or self.count_scale is False

    def target(self, value: Array) -> Array:
        """What the factors are fitted to in a cell of this value."""
        scale = self.count_scale
        return value if scale is None or scale is False else counts.strength(value, scale)

    @abc.abstractmethod
    def typical_factor(self, data: Interactions) -> float:
        """The value at which equal factors would predict the mean."""

    def _mean_target(self, data: Interactions) -> float:
        return float(np.average(self.target(data.value), weights=data.weight)) or 1e-6  # above 0

    def _with_count_scale(self, data: Interactions) -> Self:
        """The model with a `count_scale`, if that was left out and the counts have a heavy tail."""
        typical = counts.typical_count(data)
        heavy = self.count_scale is None and data.value.max() > _HEAVY_TAIL * typical
        return self.replace(count_scale=typical) if heavy else self

    def adapt(self, data: Interactions) -> Self:
        intake.require_non_negative(self, data)
        return self

    def extras(self, data: Interactions) -> Params:
        return {"typical_factor": self.typical_factor(data)}

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        return extras

    def starts(self, data: Context) -> Params:
        return {f"{side}_factors": data.extras["typical_factor"] for side in SIDES}

    def units(self, data: Context) -> Params:
        return {f"{side}_factors": 2.0 for side in SIDES}  # of their logarithms

    def remarks(self, params: Params, data: Context) -> list[str]:
        if self.generative:
            return []
        return [
            f"Counts n were fitted as log2(1 + n / {self.count_scale:.4g}), so the scores only "
            "rank. count_scale=False fits the counts themselves."
        ]
