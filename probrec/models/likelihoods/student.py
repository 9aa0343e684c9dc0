"""Noise with heavy tails."""

from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.core import Array, Cells, Context, Params, Scalar
from probrec.core.component import root_mean_square
from probrec.data import Interactions
from probrec.models.likelihoods.gaussian import Gaussian
from probrec.ops import sampling
from probrec.ops.sampling import Key
from probrec.ops.settings import Bound


class StudentT(Gaussian):
    """value ~ StudentT(freedom, predictor, noise_scale), so that wild values count for little.

    It is normal noise with a Gamma(freedom / 2, freedom / 2) precision for each entry.

    Args:
        noise_scale, uneven: as in `Gaussian`.
        freedom: the degrees of freedom, above 2 so that there is a variance. None learns them.
    """

    freedom: Annotated[float, Bound(lambda x: x > 2, "a number above 2")] | None = 4.0

    normal: ClassVar[bool] = False
    latent: ClassVar[bool] = True
    mean_is_predictor: ClassVar[bool] = True

    def prior(self, data: Context) -> None:
        super().prior(data)
        freedom: Scalar | None = self.freedom
        if freedom is None:
            freedom = 2 + jnp.exp(numpyro.sample("log_excess_freedom", dist.Normal(1.0, 1.0)))
        numpyro.deterministic("freedom", freedom)

    def cell(
        self, params: Params, predictor: jax.Array, user: Array, item: Array
    ) -> dist.Distribution:
        return dist.StudentT(params["freedom"], predictor, self.scale(params, user, item))

    def working(
        self, params: Params, predictor: jax.Array, cells: Cells, key: Key | None
    ) -> tuple[Scalar, Array]:
        """Given its error e, a precision is Gamma((freedom + 1) / 2, (freedom + e^2) / 2)."""
        error = (cells.value - predictor) / self.scale(params, cells.user, cells.item)
        gamma = jnp.full_like(error, (params["freedom"] + 1) / 2)
        if key is not None:
            _, (gamma,) = sampling.variates(key, [], [gamma])
        return 2 * gamma / (params["freedom"] + error**2), cells.value

    def readings(self, data: Interactions, context: Context) -> np.ndarray:
        """The values, clipped so that wild ones do not set the first guesses."""
        low, high = np.quantile(data.value, [0.1, 0.9])
        return data.value.clip(low - (high - low) / 2, high + (high - low) / 2)

    def misfit(self, predicted: np.ndarray, data: Interactions) -> float:
        """The maximum-likelihood scale, by steps of EM, which converge well within 30."""
        errors, freedom = predicted - data.value, self.freedom or 4.0
        scale = root_mean_square(errors, data.weight)
        for _ in range(30 if scale else 0):
            precisions = (freedom + 1) / (freedom + (errors / scale) ** 2)
            scale = root_mean_square(errors * np.sqrt(precisions), data.weight)
        return scale

    def curvatures(self, params: Params, data: Context) -> Params:
        if self.freedom is not None:
            return {}
        freedom = params["freedom"]  # The information is about 3.5 / (freedom + 1)^4 an entry.
        each = 3.5 * (freedom - 2) ** 2 / (freedom + 1) ** 4
        return {"log_excess_freedom": 1 + 2 * each * data.user_weights.sum()}
