"""A fingerprint of settings and arrays that is the same in every process."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import optax

from probrec.ops.frozen import Frozen


def fingerprint(*values: object) -> str:
    """A digest of pytrees, their static fields and their optimizers included."""
    digest = hashlib.sha256()
    whole = (Frozen, optax.GradientTransformation, type(None))
    for leaf in jax.tree.leaves(values, is_leaf=lambda x: isinstance(x, whole)):
        if isinstance(leaf, Frozen):
            leaf = f"{type(leaf).__name__} {fingerprint(leaf.fields())}"
        elif isinstance(leaf, optax.GradientTransformation):
            leaf = _program(optax.with_extra_args_support(leaf))
        array = np.asarray(leaf)
        if array.dtype == object:  # Its bytes would be addresses.
            array = np.asarray(repr(array.tolist()))
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()


def _program(optimizer: optax.GradientTransformationExtraArgs) -> str:
    """An optimizer is a pair of closures, so it is identified by the program of one update."""

    def update(x: jax.Array) -> tuple[optax.Updates, optax.OptState]:
        return optimizer.update(x, optimizer.init(x), x, value=x[0], grad=x, value_fn=jnp.sum)

    return str(jax.make_jaxpr(update)(np.ones(2, np.float32)))
