"""A slope on a numeric column."""

from typing import Self

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.core import Array, Context, Lookup, Params, Scalar
from probrec.core.lookups import Index, as_numbers
from probrec.data import Interactions, columns_of
from probrec.models.intercept import gaussian_step
from probrec.models.rescaling import Rescaling
from probrec.models.terms.term import Block
from probrec.ops.settings import Positive


class Linear(Block):
    """Adds `coefficient * (x - center)`, where x is a numeric column.

    The site `coefficient_of_<column>` is in units of the predictor for each unit of x. Its prior
    is normal, and lets one `spread` of x move the predictor by twice the predictor's own spread.
    A cell with no time is at the center.

    Args:
        column: the name of a context column, or "time".
        center, spread: by default the mean and standard deviation of x in the training data.
    """

    center: float | None = None
    spread: Positive | None = None

    @property
    def site(self) -> str:
        return f"coefficient_of_{self.label}"

    def _width(self, data: Context) -> Scalar:
        return 2 * data.spread / self.spread

    def prior(self, data: Context) -> None:
        numpyro.sample(self.site, dist.Normal(0.0, self._width(data)))

    def value(self, params: Params, encoded: Array) -> jax.Array:
        return params[self.site] * encoded

    def adapt(self, data: Interactions) -> Self:
        x = as_numbers(columns_of(data, [self.column])[self.column], self.column)
        if self.center is not None and self.spread is not None:
            return self
        if not len(x := x[~np.isnan(x)]):
            raise ValueError("Linear needs times, and the data has none. Load it with time=.")
        center = x.mean() if self.center is None else self.center
        spread = x.std() if np.ptp(x) else 1.0  # Rounding can give a constant a tiny spread.
        return self.replace(center=center, spread=self.spread or spread)

    def lookups(self, data: Interactions) -> dict[str, Lookup]:
        def centred(user: Index, item: Index, raw: np.ndarray) -> np.ndarray:
            return np.nan_to_num(as_numbers(raw, self.column) - self.center)

        return {self.site: Lookup(self.column, centred)}

    def units(self, data: Context) -> Params:
        return {self.site: self._width(data) / 2}

    def rescaling(self, params: Params, data: Context) -> Rescaling:
        return Rescaling.of_normal(self.site, params, self._width(data))

    def update(
        self,
        params: Params,
        data: Context,
        encoded: Array,
        precision: jax.Array,
        target: jax.Array,
        deviates: jax.Array | None,
        learn: bool,
        overrelaxation: Scalar,
    ) -> Params:
        """A regression through the origin, in the unit in which the prior is standard normal."""
        x, deviate = encoded * self._width(data), 0.0 if deviates is None else deviates[0]
        drawn = gaussian_step((precision * x * target).sum(), 1 + (precision * x**2).sum(), deviate)
        return {self.site: drawn * self._width(data)}
