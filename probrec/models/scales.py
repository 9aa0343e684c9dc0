"""Scale sites, fixed or learned, with their conjugate updates."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.core import Scalar


def site(name: str, fixed: float | None, typical: Scalar) -> Scalar:
    """A scale site: `fixed` if that is a number, else learned.

    A learned scale's precision is exponential with mean 1 / typical^2. That is conjugate, keeps
    the scale from collapsing to zero, and has a heavy tail above.
    """
    if fixed is not None:
        return numpyro.deterministic(name, fixed)
    precision = dist.Exponential(typical**2)
    return numpyro.sample(name, dist.TransformedDistribution(precision, _INVERSE_ROOT))


_INVERSE_ROOT = dist.transforms.PowerTransform(-0.5)


def posterior_shape(count: Scalar) -> Scalar:
    """The Gamma shape of a learned scale's precision, given so many centred normal values."""
    return 1 + count / 2


def drawn(typical: Scalar, squares: Scalar, gamma: Scalar) -> jax.Array:
    """A learned scale, from a Gamma(`posterior_shape`, 1) draw and those values' sum of squares.

    The precision's posterior has the rate typical^2 + squares / 2.
    """
    return jnp.sqrt((typical**2 + squares / 2) / gamma)


def row_weights(counts: jax.Array, weighted: bool) -> jax.Array:
    """(rows,) what multiplies each one's prior precision: its entries if `weighted`, else 1."""
    return jnp.maximum(counts, 1) if weighted else jnp.ones_like(counts)


def normal_rows(name: str, sd: Scalar, *shape: int) -> jax.Array:
    """A site of independent centred normal values."""
    return numpyro.sample(name, dist.Normal(0.0, sd).expand(shape).to_event(len(shape)))
