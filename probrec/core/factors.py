"""The biases and factors of a factor model, and the affinities that they give."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from probrec.core.context import Array, Params
from probrec.ops.backend import precision
from probrec.ops.chunks import Blocks, take


def dot(users: Array, items: Array) -> jax.Array:
    """Inner products along the last axis. On (n, 1, K) and (1, m, K) it is one matrix product.

    Args:
        users, items: factors whose leading axes broadcast against each other.
    """
    return jnp.einsum("...k,...k->...", users, items, precision=precision())


class Factors(NamedTuple):
    """The arrays in the affinity, `mean + user_bias + item_bias + user_factors . item_factors`."""

    mean: Any  # ()
    user_bias: Any  # (users,)
    item_bias: Any  # (items,)
    user_factors: Any  # (users, rank)
    item_factors: Any  # (items, rank)

    @classmethod
    def of(cls, params: Params) -> Self:
        """From the sites `global_mean`, `user_bias` and so on; a missing mean or bias is zero."""
        users, items = params["user_factors"], params["item_factors"]
        zeros = users.__array_namespace__().zeros  # NumPy's on the host, to compile nothing.
        return cls(
            params.get("global_mean", zeros((), users.dtype)),
            params.get("user_bias", zeros(len(users), users.dtype)),
            params.get("item_bias", zeros(len(items), users.dtype)),
            users,
            items,
        )

    def affinity(self, user: Array, item: Array) -> jax.Array:
        """The affinity at positions that broadcast against each other."""
        latent = dot(self.user_factors[user], self.item_factors[item])
        return latent + (self.mean + self.user_bias[user]) + self.item_bias[item]

    def of_entries(self, user: jax.Array, item: jax.Array) -> jax.Array:
        """`affinity` for a long list of cells, in blocks whose gathered factors stay in the cache.

        Block j holds the cells j, j + blocks, j + 2 blocks and so on. If the list is divided
        between devices, every block is then divided between them in the same way.
        """
        blocks = -(-len(user) // Blocks.of(self.user_factors.shape[1]).usual)

        def latent(rows: tuple[jax.Array, jax.Array]) -> jax.Array:
            return dot(take(self.user_factors, rows[0]), take(self.item_factors, rows[1]))

        strided = (jnp.pad(a, (0, -len(a) % blocks)).reshape(-1, blocks).T for a in (user, item))
        products = jax.lax.map(latent, tuple(strided)).T.ravel()[: len(user)]
        return products + (self.mean + take(self.user_bias, user)) + take(self.item_bias, item)
