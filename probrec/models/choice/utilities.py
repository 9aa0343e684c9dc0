"""An item's utility, as a function of the weights and the sources' scores.

With s_k the sources' scores in units of their root mean square, and x the covariates of a cell,

    t = asinh(exp(d activity) sum_k v_k s_k)
    utility = log sigmoid(a + b activity + (e . x) t + f t |t|) + sum_k (w_k . x) g(s_k)

The first term pools the evidence, so that one strong source is enough. The second multiplies it, so
that sources which agree count for more. asinh and g are linear near 0, and logarithmic beyond.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from probrec.core import Array

COVARIATES = ("", " by activity", " by popularity", " if seen")
LINK = ("level", "level by activity", "scale by activity", "curve")
"""The names of a, b, d and f."""

Stack = Any
"""Arrays that broadcast against each other: a list of them, or one with a leading axis."""


def _asinh(values: jax.Array) -> jax.Array:
    """asinh, by the functions that XLA vectorises."""
    return jnp.sign(values) * jnp.log(jnp.abs(values) + jnp.sqrt(1 + values**2))


def compressed(scores: jax.Array) -> jax.Array:
    """g: the linear spline through log(1 + s) at s = 0, 1, 3, 7, ..., and its mirror image below 0.

    A float's bits, read as an integer, are just that spline of its base-2 logarithm (Mitchell,
    1962). They cost nothing, where logarithms would take most of a request's time.
    """
    bits = jax.lax.bitcast_convert_type(1 + jnp.abs(scores).astype(jnp.float32), jnp.int32)
    return jnp.copysign((bits - (127 << 23)).astype(jnp.float32) * (math.log(2) / 2**23), scores)


class Weights(NamedTuple):
    """One vector of weights in its pieces. Any further axes broadcast against the cells."""

    shares: Array  # v: (scores, ...)
    own: Array  # w: (scores, covariates, ...)
    slope: Array  # e: (covariates, ...)
    link: Array  # a, b, d and f: (4, ...)

    @classmethod
    def of(cls, vector: Array, n_scores: int) -> "Weights":
        covariates = (len(vector) - len(LINK) - n_scores) // (n_scores + 1)
        end = n_scores * (1 + covariates)
        own = vector[n_scores:end].reshape(n_scores, covariates, *vector.shape[1:])
        return cls(vector[:n_scores], own, vector[end : -len(LINK)], vector[-len(LINK) :])


def labels(scores: Sequence[str], n_covariates: int) -> list[str]:
    """The name of each weight, which begins with that of its score or with "pooled/"."""
    by = COVARIATES[:n_covariates]
    names = [f"{score}: share" for score in scores]
    names += [f"{score}: weight{covariate}" for score in scores for covariate in by]
    return names + [f"pooled/{name}" for name in (*(f"slope{each}" for each in by), *LINK)]


def _dot(weights: Array, covariates: Stack) -> jax.Array:
    return weights[0] + sum(w * x for w, x in zip(weights[1:], covariates, strict=True))


def pooled(weights: Weights, total: Any, covariates: Stack) -> jax.Array:
    """The utility's first term, from the sum of the scores times their shares."""
    level, level_by_activity, scale_by_activity, curve = weights.link
    bent = _asinh(total * jnp.exp(scale_by_activity * covariates[0]))
    slope = _dot(weights.slope, covariates) + curve * jnp.abs(bent)
    log_odds = level + level_by_activity * covariates[0] + slope * bent
    return jnp.minimum(log_odds, 0) - jnp.log(1 + jnp.exp(-jnp.abs(log_odds)))


def _own(weights: Weights, scores: jax.Array, covariates: Stack) -> jax.Array:
    return _dot(jnp.moveaxis(weights.own, 1, 0), covariates) * compressed(scores)


def utility(vector: Array, scores: Stack, covariates: Stack) -> jax.Array:
    """The utility of some cells.

    Args:
        vector: (weights, ...) where the further axes broadcast against the cells.
        scores: (scores, ...) in their units.
        covariates: the user's activity, the item's popularity and perhaps whether it was seen.
    """
    weights = Weights.of(vector, len(scores))
    if isinstance(scores, list):  # Tables are too large to stack. This way XLA fuses their sums.
        total = sum(v * s for v, s in zip(weights.shares, scores, strict=True))
        own = sum(
            _dot(w, covariates) * compressed(s) for w, s in zip(weights.own, scores, strict=True)
        )
    else:
        total = (weights.shares * scores).sum(0)
        own = _own(weights, scores, covariates).sum(0)
    return pooled(weights, total, covariates) + own


def contributions(vector: Array, scores: jax.Array, covariates: Stack) -> jax.Array:
    """(scores, ...) what each adds to the utility of having no evidence at all.

    The pooled term's gain is shared out in proportion to the scores' parts of its sum.
    """
    weights = Weights.of(vector, len(scores))
    parts = weights.shares * scores
    total = parts.sum(0)
    total = jnp.where(jnp.abs(total) < 0.01, 0.01, total)  # The ratio would be lost in rounding.
    gain = pooled(weights, total, covariates) - pooled(weights, 0 * total, covariates)
    return _own(weights, scores, covariates) + parts * gain / total


def linearised(function: Callable[[Any], jax.Array], center: Array, weights: Array) -> jax.Array:
    """The value at `weights` of a function's first-order expansion around `center`."""
    center = jnp.asarray(center, weights.dtype)
    value, change = jax.jvp(function, (center,), (weights - center,))
    return value + change
