"""Normal noise, on the values or on their logarithms."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probrec.core import Array, Cells, Context, Open, Params, Path, Scalar, Survey
from probrec.core.component import root_mean_square
from probrec.data import Interactions
from probrec.models import scales
from probrec.models.likelihoods.noise import Noisy, lowest_noise
from probrec.ops.sampling import Key
from probrec.ops.settings import Positive

_FEWEST_REPEATS = 4
"""Fewer equal values than this happen too often by chance to mark a user as constant."""


class Gaussian(Noisy):
    """value ~ Normal(predictor, noise_scale^2), whose mode minimises squared error.

    Args:
        noise_scale: a number is fixed. Left out, it is set from the training data.
        uneven: whether each user and each item has a noise level of their own.
    """

    noise_scale: Positive | None = None

    normal: ClassVar[bool] = True
    latent: ClassVar[bool] = False
    mean_is_predictor: ClassVar[bool] = True

    @property
    def is_homoscedastic_normal(self) -> bool:  # type: ignore[override]
        return not self.uneven

    def learns_scale(self) -> bool:
        return self.noise_scale is None

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        return self._left_out(noise_scale=Open(lambda _: survey.offsets.noise_scale, is_noise=True))

    def prior(self, data: Context) -> None:
        scales.site("noise_scale", self.noise_scale, lowest_noise(data))

    def cell(
        self, params: Params, predictor: jax.Array, user: Array, item: Array
    ) -> dist.Distribution:
        return dist.Normal(predictor, self.scale(params, user, item))

    def working(
        self, params: Params, predictor: jax.Array, cells: Cells, key: Key | None
    ) -> tuple[Scalar, Array]:
        return 1.0, cells.value

    def extras(self, data: Interactions) -> Params:
        constant = _constant_users(data) if self.uneven else np.zeros(0)
        return {"user_constant": constant} if constant.any() else {}

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        if (known := extras.get("user_constant")) is None:
            return {}
        return {"user_constant": np.pad(known, (0, data.n_users - len(known)))}

    def user_extras(self, extras: Params, data: Interactions) -> Params:
        return {name: extras[name] for name in extras.keys() & {"user_constant"}}


def _constant_users(data: Interactions) -> np.ndarray:
    """(users,) whether each has given one value several times, and no other."""
    last = np.zeros(data.n_users, data.value.dtype)
    last[data.user_index] = data.value
    others = np.bincount(data.user_index, data.value != last[data.user_index], data.n_users)
    return (others == 0) & (data.user_counts >= _FEWEST_REPEATS)


class LogNormal(Gaussian):
    """log value ~ Normal(predictor, noise_scale^2), for positive amounts with a heavy tail.

    Args:
        noise_scale, uneven: as in `Gaussian`, on the scale of the logarithms. With `uneven` a value
            has no finite mean, so for users with few entries only the intervals are of use.
    """

    normal: ClassVar[bool] = False

    def cell(
        self, params: Params, predictor: jax.Array, user: Array, item: Array
    ) -> dist.Distribution:
        return dist.LogNormal(predictor, self.scale(params, user, item))

    def working(
        self, params: Params, predictor: jax.Array, cells: Cells, key: Key | None
    ) -> tuple[Scalar, Array]:
        return 1.0, jnp.log(cells.value)

    def adapt(self, data: Interactions) -> Self:
        if data.value.min() <= 0:
            raise ValueError(
                f"LogNormal needs positive values, and the lowest is {data.value.min():g}. "
                "Use likelihood=likelihoods.StudentT() or Gaussian()."
            )
        return self

    def readings(self, data: Interactions, context: Context) -> np.ndarray:
        return np.log(data.value, dtype=float)

    def misfit(self, predicted: np.ndarray, data: Interactions) -> float:
        errors = np.log(predicted / data.value)  # A prediction is a constant times the median.
        return root_mean_square(errors - np.average(errors, weights=data.weight), data.weight)

    def extras(self, data: Interactions) -> Params:
        logs = np.log(data.value, dtype=float)
        spread = logs.std() if np.ptp(logs) else 1.0
        return super().extras(data) | {"log_center": logs.mean(), "log_spread": spread}

    def predictor_scale(self, data: Context) -> tuple[Scalar, Scalar]:
        return data.extras["log_center"], data.extras["log_spread"]
