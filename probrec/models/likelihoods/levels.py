"""A value that is the level in which a noisy predictor falls."""

from types import ModuleType
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from probrec.core import Array, LevelDistribution, Scalar
from probrec.ops import logistic, sampling, standard_normal
from probrec.ops.sampling import Key

Link = Literal["probit", "logit"]

LATENT_SPREAD = {"probit": 1.2, "logit": 2.0}
"""The typical spread of predictor and noise together, when the noise has scale 1."""

_NOISE: dict[str, ModuleType] = {"probit": standard_normal, "logit": logistic}

_MOST_CURVATURE = {"probit": 1.0, "logit": 0.5}
"""Bounds on minus the second derivative of a level's log probability in the predictor."""

_END = 1e4
"""It stands for an infinite cut point, whose gradients would be NaN."""


def nearest(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The position of the level nearest to each value."""
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, values)


def level_counts(
    levels: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """(levels,) how many of the values are nearest to each."""
    return np.bincount(nearest(levels, values), weights, len(levels))


def quantile(link: Link, share: Scalar) -> jax.Array:
    """The cut point that `share` of the values fall below, if predictors widen the noise by 1.2."""
    inverse = jax.scipy.special.ndtri if link == "probit" else jax.scipy.special.logit
    return 1.2 * inverse(share)


class OrderedLevels(LevelDistribution):
    """A value is `levels[k]` or less with probability `F((cutpoints[k] - affinity) / scale)`.

    F is the normal distribution function for the "probit" link, and the sigmoid for "logit". With
    `row`, each cell has that row of a table of cut points.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"affinity": constraints.real}  # type: ignore[misc]
    pytree_data_fields = ("affinity", "cutpoints", "levels", "scale", "row")
    pytree_aux_fields = ("link",)

    def __init__(
        self,
        affinity: jax.Array,
        cutpoints: jax.Array,
        levels: jax.Array,
        scale: Scalar = 1.0,
        link: Link = "logit",
        row: Array | None = None,
    ) -> None:
        self.affinity, self.cutpoints, self.levels = affinity, cutpoints, levels
        self.scale, self.link, self.row = scale, link, row
        super().__init__(batch_shape=jnp.shape(affinity), validate_args=False)

    @property
    def _cuts(self) -> jax.Array:
        return self.cutpoints if self.row is None else self.cutpoints[self.row]

    @property
    def chances(self) -> list[jax.Array]:
        cuts = (self._cuts[..., k] for k in range(len(self.levels) - 1))
        above = [_NOISE[self.link].cdf((self.affinity - cut) / self.scale) for cut in cuts]
        above = [jnp.ones(self.batch_shape), *above, jnp.zeros(self.batch_shape)]
        return [above[k] - above[k + 1] for k in range(len(self.levels))]

    def _bounds(self, value: Array) -> tuple[jax.Array, jax.Array]:
        """The least and the most standardised noise that would give each value's nearest levels."""
        cuts = jnp.atleast_2d(self.cutpoints)
        edges = jnp.pad(cuts, ((0, 0), (1, 1)), constant_values=(-_END, _END))
        # One table holds the interval of level k at 2k, and that of levels k and k + 1 at 2k + 1.
        places = np.arange(2 * len(self.levels) - 1)
        pairs = jnp.stack([edges[:, places // 2], edges[:, (places + 1) // 2 + 1]], -1)
        first, last = self.nearest(value)
        ends = pairs[0 if self.row is None else self.row, first + last]
        low, high = ends[..., 0], ends[..., 1]
        return (low - self.affinity) / self.scale, (high - self.affinity) / self.scale

    def log_prob(self, value: Array, intermediates: None = None) -> jax.Array:
        return _NOISE[self.link].log_mass(*self._bounds(value))

    def sample(self, key: Key, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        draw = jax.random.normal if self.link == "probit" else jax.random.logistic
        latent = self.affinity + self.scale * draw(key, sample_shape + self.batch_shape)
        return self.levels[(latent[..., None] > self._cuts).sum(-1)]

    def latent(self, value: Array, key: Key | None) -> tuple[Scalar, jax.Array]:
        """`Likelihood.working`: the noisy predictor behind each value (Albert and Chib, 1993).

        With no key: a log probability with slope g and curvature at most c lies above the quadratic
        whose precision is c and whose peak is g / c away.
        """
        noise, (low, high) = _NOISE[self.link], self._bounds(value)
        if key is None:
            precision = _MOST_CURVATURE[self.link]
            slope = jax.grad(lambda shift: noise.log_mass(low - shift, high - shift).sum())
            return precision, self.affinity + self.scale * slope(0 * low) / precision
        shape = *low.shape, 1 if self.link == "probit" else 2
        uniform = sampling.uniform(key, shape)
        error = noise.truncated(low, high, uniform[..., 0])
        precision = 1.0 if self.link == "probit" else noise.precision(error, uniform[..., 1])
        return precision, self.affinity + self.scale * error
