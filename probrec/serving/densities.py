"""The probability of an observed value, in terms that let any two models be compared.

A value on a scale of levels stands for all that round to it, so a continuous distribution is
scored by its mass between the midpoints. And where being observed depends on the value, that
value is scored given that it was observed.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm

from probrec.core import Array, LevelDistribution, Scalar
from probrec.data import Interactions
from probrec.ops import quadrature, standard_normal

Tilt = Callable[[jax.Array], jax.Array]


def bins(
    data: Interactions, trained: Sequence[Interactions], levels: Sequence[Array] = ()
) -> np.ndarray | None:
    """(2, entries) the ends of the interval that each value stands for; None if it is continuous.

    Args:
        trained: the training data of all the fits that are to be compared.
        levels: the levels of those whose models have their own.
    """
    real = jax.dtypes.canonicalize_dtype(float)
    everything, value = (data, *trained), data.value.astype(real)
    halves_end = 0.5 / np.finfo(real).eps
    is_whole = all(
        (d.value % 1 == 0).all() and np.abs(d.value).max(initial=0) < halves_end for d in everything
    )
    are_counts = is_whole and any(d.kind == "counts" for d in trained) and not len(levels)
    known = [*levels, *(d.levels for d in trained if d.levels is not None)]
    # Any few values are levels of some scale, so a test alone must show that its own recur.
    if len(levels):  # A model of levels has no density, so any value needs an interval.
        known.append(value)
    elif data.levels is not None and (known or len(data) >= 10 * len(data.levels)):
        known.append(data.levels)
    scale = np.unique(np.concatenate([[], *known]).astype(real))
    if not are_counts and len(scale) and np.isin(value, scale).all():
        edges = np.r_[-np.inf, scale[:-1] + np.diff(scale) / 2, np.inf]
        return edges[scale.searchsorted(value) + np.array([[0], [1]])]
    if not is_whole:
        return None
    least = min(d.value.min(initial=1) for d in everything) if are_counts else -np.inf
    return np.stack([np.where(value > least, value - 0.5, -np.inf), value + 0.5])


class Observed(NamedTuple):
    """The distribution of some cells' values, given how they came to be observed.

    Attributes:
        cell: their NumPyro distribution before that. One with `levels` is taken to be discrete.
        tilt: log P(observed | value) - log P(observed), if the value changes the chance.
        floor: where an unobserved cell is a zero: the value that an observed one is above.
    """

    cell: Any
    tilt: Tilt | None = None
    floor: float | None = None

    def log_prob(self, value: jax.Array, *ends: Any) -> jax.Array:
        """The log probability of each value's bin, given its two `ends`; else the log density."""
        cell, tilt = self.cell, self.tilt or jnp.zeros_like
        if ends and isinstance(cell, LevelDistribution):
            return cell.log_prob_between(value, ends[0], ends[1], tilt)
        if quadrature.is_discrete(cell) or not ends:
            return cell.log_prob(value) + tilt(value) - self._log_above_floor()
        low = ends[0] if self.floor is None else jnp.maximum(ends[0], self.floor)
        return _log_mass(cell, low, ends[1], self.tilt) - self._log_above_floor()

    def _log_above_floor(self) -> Scalar:
        if self.floor is None:
            return 0.0
        if isinstance(self.cell, dist.Poisson):  # Its `log_prob` rounds a tiny mean away.
            return jnp.log(-jnp.expm1(-self.cell.rate))
        if quadrature.is_discrete(self.cell):
            return jnp.log(-jnp.expm1(self.cell.log_prob(0)))
        return _log_mass(self.cell, self.floor, jnp.inf)

    def sample(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """A value for each of the cells, which have that shape."""
        if self.tilt is None and self.floor is None:
            return self.cell.expand(shape).sample(key)
        if self.tilt is None and quadrature.is_discrete(self.cell):
            first, second = jax.random.split(key)
            return self._redraw_zeros(second, self.cell.expand(shape).sample(first))
        low = jnp.broadcast_to(-jnp.inf if self.floor is None else self.floor, shape)
        return quadrature.sample(self.cell, low, self.tilt or jnp.zeros_like, key)

    def _redraw_zeros(self, key: jax.Array, counts: jax.Array) -> jax.Array:
        """By inversion. Zeros come from small means, so it takes few steps."""
        log_total = self._log_above_floor()

        def step(state: Any) -> Any:
            count, counts, left = state
            mass = jnp.exp(self.cell.log_prob(count) - log_total)
            rest = jnp.where(mass > 1e-12, left - mass, 0)  # Rounding may leave some for ever.
            return count + 1, jnp.where(left > 0, count, counts), rest

        left = jnp.where(counts == 0, 1 - jax.random.uniform(key, counts.shape), 0)
        return jax.lax.while_loop(lambda state: (state[2] > 0).any(), step, (1, counts, left))[1]


def _log_mass(cell: Any, low: Scalar, high: Scalar, tilt: Tilt | None = None) -> jax.Array:
    """That of a continuous distribution in an interval, with its density times exp(tilt)."""
    if tilt is None and isinstance(cell, dist.Normal):
        a, b = ((end - cell.loc) / cell.scale for end in (low, high))
        # A difference of two nearly equal CDFs would cancel, so there it is density times width.
        narrow = norm.logpdf((a + b) / 2) + jnp.log((high - low) / cell.scale)
        return jnp.where(b - a < 0.01, narrow, standard_normal.log_mass(a, b))
    values, log_masses = quadrature.points(cell, low, high)
    return logsumexp(log_masses + (tilt or jnp.zeros_like)(values), axis=0)
