"""Modes of and draws from a batch of small Gaussians."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from probrec.ops.backend import once

_SMALL_SIZE, _LARGE_BATCH = 25, 64
"""Many small systems are solved twice as fast side by side. At 33 unknowns it gains nothing."""


def gram(design: jax.Array, weight: jax.Array) -> jax.Array:
    """(n, D, D) the weighted sums of outer products of the rows of `design`, (n, width, D)."""
    # XLA's fast batched product wants this layout. It would undo a bare transpose, and would copy
    # an array of three axes once more.
    weighted = jnp.swapaxes(design * weight[..., None], 1, 2)
    return jnp.einsum("cdw,cwe->cde", once(weighted.ravel()).reshape(weighted.shape), design)


def cholesky_solve(
    precision: jax.Array, shift: jax.Array, noise: jax.Array | None = None
) -> jax.Array:
    """The mode `precision^-1 shift` or, given standard normal `noise`, a draw around it.

    Shapes: precision (n, D, D); shift, noise and the result (n, D).

    With precision = U'U, the result is U^-1 (U'^-1 shift + noise), whose covariance is (U'U)^-1.
    Factorizing [precision | shift] gives U and, in the last column, U'^-1 shift.

    It is written out because batched LAPACK calls can deadlock XLA's CPU thread pool when two run
    at once, and are no faster at the usual ranks. The diagonal gains a few roundoff errors, so a
    matrix that is singular in floating point gives a damped step instead of NaN.
    """
    size = shift.shape[1]
    damping = 1 + 8 * jnp.finfo(shift.dtype).eps * jnp.eye(size)
    augmented = jnp.concatenate([precision * damping, shift[..., None]], axis=2)
    if size <= _SMALL_SIZE and len(shift) >= _LARGE_BATCH:
        return _side_by_side(jnp.moveaxis(augmented, 0, -1), 0.0 if noise is None else noise.T).T
    floor = jnp.finfo(shift.dtype).eps * jnp.diagonal(precision, axis1=1, axis2=2)

    def eliminate(j: int, upper: jax.Array) -> jax.Array:
        row = augmented[:, j] - jnp.einsum("nk,nkl->nl", upper[:, :, j], upper)
        pivot = jnp.maximum(row[:, j], floor[:, j])[:, None]
        column = jnp.arange(size + 1)
        row = jnp.where(column > j, row, jnp.where(column == j, pivot, 0))
        return upper.at[:, j].set(row * jax.lax.rsqrt(pivot))

    upper = jax.lax.fori_loop(0, size, eliminate, jnp.zeros_like(augmented))
    whitened = upper[:, :, size] + (0 if noise is None else noise)

    def substitute(done: int, solution: jax.Array) -> jax.Array:
        j = size - 1 - done
        known = (upper[:, j, :size] * solution).sum(1)
        return solution.at[:, j].set((whitened[:, j] - known) / upper[:, j, j])

    return jax.lax.fori_loop(0, size, substitute, jnp.zeros_like(shift))


def _side_by_side(augmented: jax.Array, noise: float | jax.Array) -> jax.Array:
    """`cholesky_solve` with the batch as the last axis, along which every step is elementwise."""
    size, eps = len(augmented), jnp.finfo(augmented.dtype).eps
    column = jnp.arange(size + 1)[:, None]

    def at(array: jax.Array, j: int, axis: int = 0) -> jax.Array:
        return jax.lax.dynamic_index_in_dim(array, j, axis, False, allow_negative_indices=False)

    def eliminate(j: int, upper: jax.Array) -> jax.Array:
        given, above = at(augmented, j), once(at(upper, j, 1))
        products = (above[k] * upper[k] for k in range(size - 1))
        row = once(functools.reduce(jnp.subtract, products, given))
        pivot = jnp.maximum(at(row, j), eps * at(given, j))
        row = jnp.where(column > j, row, jnp.where(column == j, pivot, 0))
        return jax.lax.dynamic_update_index_in_dim(upper, row * once(jax.lax.rsqrt(pivot)), j, 0)

    upper = jax.lax.fori_loop(0, size, eliminate, jnp.zeros_like(augmented))

    def substitute(done: int, values: jax.Array) -> jax.Array:
        """After place j, `values` holds the solution. Up to it, what is left to solve for."""
        j = size - 1 - done
        above = at(upper, j, 1)
        solved = once(at(values, j) / at(above, j))
        return jnp.where(column[:-1] == j, solved, values - above * solved)

    return jax.lax.fori_loop(0, size, substitute, upper[:, size] + noise)


def sums(terms: jax.Array) -> jax.Array:
    """(n,) the row sums of (n, width). On a CPU a product with ones is several times faster."""
    return once(terms) @ once(jnp.ones(terms.shape[1]))


def conjugate_gradient(
    multiply: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    curvature: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    ridge: jax.Array,
    shift: jax.Array,
    diagonal: jax.Array,
    steps: int,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`steps` of preconditioned CG toward `(A + diag(ridge))^-1 shift` from zero, for n systems.

    Args:
        multiply: gives `A x`, (n, D), and the value of some linear function `s(x)`, (n,).
        curvature: gives `x' A x`, (n,), and `s(x)`. The last step needs no more, which saves one
            of its two passes over the data.
        diagonal: the preconditioner, an approximation to the whole matrix's diagonal.

    Returns:
        The solution x, `s(x)` and `x' A x`. The last two take no further pass: `s` and `A` are
        linear, and if the last step is d, then (x + d)' A (x + d) = (A x)'(x + 2 d) + d' A d.
    """

    def ratio(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(b > jnp.finfo(b.dtype).tiny, a / b, 0)[:, None]

    residual, direction = shift, shift / diagonal
    norm = sums(residual * direction)
    solution, image, linear = jnp.zeros_like(shift), jnp.zeros_like(shift), jnp.zeros_like(norm)
    for _ in range(steps - 1):
        product, rate = multiply(direction)
        whole = product + ridge * direction
        length = ratio(norm, sums(direction * whole))
        solution, residual = solution + length * direction, residual - length * whole
        image, linear = image + length * product, linear + length[:, 0] * rate
        previous, norm = norm, sums(residual * (residual / diagonal))
        direction = residual / diagonal + ratio(norm, previous) * direction
    square, rate = curvature(direction)
    length = ratio(norm, square + sums(ridge * direction**2))[:, 0]
    last = length[:, None] * direction
    square = sums(image * (solution + 2 * last)) + length * (length * square)
    return solution + last, linear + length * rate, square
