"""Many small regressions with non-negative coefficients, each over the entries of a sparse row."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from probrec.ops import linalg
from probrec.ops.chunks import Groups, Total, map_groups, take, with_padding_row
from probrec.ops.frozen import Frozen, PyTree

_FLOOR = 1e-10
"""Values stay above this share of the columns' mean, since multiplying cannot make a zero grow."""


class RowLoss(Frozen):
    """The loss of n non-negative rows `z` given m non-negative columns `x`, both of dimension K.

        precision sum_c weight d(target(value), z . x_c)
        + sum_k (ridge z^2 / 2 + slope z - count log z)

    `d` is half the squared error if `quadratic`, else the generalised KL divergence. The first
    sum is over the observed entries and, with `background`, over all other cells at value 0.
    """

    rows: jax.Array  # (n, K): the present values
    columns: jax.Array  # (m, K)
    target: Callable[[jax.Array], jax.Array]  # a jax.tree_util.Partial that keeps 0 at 0
    quadratic: bool
    background: bool
    precision: float | jax.Array = 1.0
    ridge: float | jax.Array = 0.0  # () or (n,)
    slope: float | jax.Array = 0.0  # () or (n,)
    count: float | jax.Array = 0.0  # only if not quadratic
    groups: int = 1  # only if not quadratic: equal runs of coordinates, each with its own loss


class Update(Frozen):
    """A loss as the kernel reads it: padded, and with a precision of 1."""

    loss: RowLoss
    unlisted: jax.Array  # the background: the columns' Gram matrix if quadratic, else their sum
    floor: jax.Array
    sweeps: int | None  # of coordinate descent; None multiplies
    measure: bool  # whether to return each row's divergence before the update


def prepare(loss: RowLoss, sweeps: int | None, measure: bool) -> Update:
    """Set up a multiplicative update or, for a quadratic loss, `sweeps` of coordinate descent."""

    def per_row(penalty: float | jax.Array) -> jax.Array:
        return jnp.append(jnp.broadcast_to(penalty / loss.precision, len(loss.rows)), 0)[:, None]

    columns = loss.columns
    padded = loss.replace(
        rows=with_padding_row(loss.rows),
        columns=with_padding_row(columns),
        precision=1.0,
        ridge=per_row(loss.ridge),
        slope=per_row(loss.slope),
        count=loss.count / loss.precision,
    )
    unlisted = loss.background * (columns.T @ columns if loss.quadratic else columns.sum(0))
    return Update(padded, unlisted, _FLOOR * columns.mean(), sweeps, measure)


class _Block(NamedTuple):
    design: jax.Array  # (chunks, width, K), zero for padding
    value: jax.Array  # (chunks, width)
    weight: jax.Array  # like value, or the scalar 1

    def combine(self, amounts: jax.Array) -> jax.Array:
        return jnp.einsum("cwk,cw->ck", self.design, jnp.broadcast_to(amounts, self.value.shape))


def _sums(update: Update, block: _Block, rows: jax.Array) -> PyTree:
    """Each chunk's terms of the gradient's negative part, its positive part, and the divergence.

    For the fitted value f, an entry's gradient is weight (f - value) x under squared error, and
    weight (1 - value / f) x under KL. The positive part and the divergence leave out what the
    background counts already. For coordinate descent the Hessian replaces the positive part.
    """
    loss, (design, value, weight) = update.loss, block
    if loss.groups > 1:
        alone = update.replace(loss=loss.replace(groups=1))
        groups = zip(*(jnp.split(a, loss.groups, axis=-1) for a in (design, rows)), strict=True)
        sums = [_sums(alone, block._replace(design=x), z) for x, z in groups]
        return jax.tree.map(lambda *a: jnp.hstack(a) if a[0].ndim > 1 else sum(a), *sums)
    fitted = jnp.einsum("cwk,ck->cw", design, rows)
    excess = weight - loss.background
    if loss.quadratic:
        amount = value
        divergence = (weight * (value - fitted) ** 2 - loss.background * fitted**2) / 2
    else:
        amount = value / jnp.maximum(fitted, 1e-30 * jnp.maximum(value, 1))  # It stays finite.
        log_ratio = jnp.log(jnp.where(amount > 0, amount, 1))
        divergence = weight * value * (log_ratio - 1) + excess * fitted
    if loss.background and not weight.ndim:
        positive = None
    elif update.sweeps:
        positive = linalg.gram(design, excess)
    else:
        positive = block.combine(excess * fitted if loss.quadratic else excess)
    negative = block.combine(weight * amount)
    return negative, positive, divergence.sum(1) if update.measure else None


def _coordinate_descent(
    rows: jax.Array, hessian: jax.Array, shift: jax.Array, sweeps: int
) -> jax.Array:
    """Lower `z' hessian z / 2 - shift . z` over z >= 0, one coordinate at a time."""
    rank = rows.shape[1]
    hessian, shift = hessian.transpose(1, 2, 0), shift.T  # rows last, to vectorise over them

    def solve(step: int, rows: jax.Array) -> jax.Array:
        k = step % rank
        curvature = hessian[k, k]
        change = (shift[k] - (hessian[k] * rows).sum(0)) / curvature
        return rows.at[k].set(jnp.where(curvature > 0, jnp.maximum(rows[k] + change, 0), rows[k]))

    return jax.lax.fori_loop(0, sweeps * rank, solve, rows.T).T


def update_shard(update: Update, shard: list[Groups]) -> tuple[jax.Array, jax.Array | None]:
    """The kernel: new values, (slots, K), for one shard's rows, and their old divergences."""
    loss = update.loss

    def load(column: jax.Array, value: jax.Array, weight: jax.Array) -> _Block:
        return _Block(take(loss.columns, column), loss.target(value), weight)

    def solve(row: jax.Array, total: Total) -> tuple[jax.Array, jax.Array | None]:
        rows = take(loss.rows, row)
        ridge, slope = (take(jnp.asarray(table), row) for table in (loss.ridge, loss.slope))
        negative, positive, divergence = total(lambda block, z: _sums(update, block, z), rows)
        positive = 0 if positive is None else positive
        unlisted = rows @ update.unlisted if loss.quadratic else update.unlisted
        if update.measure:
            divergence += (rows * unlisted).sum(1) / (1 + loss.quadratic)
        if update.sweeps:
            hessian = positive + update.unlisted + ridge[..., None] * jnp.eye(rows.shape[1])
            return _coordinate_descent(rows, hessian, negative - slope, update.sweeps), divergence
        # Lee and Seung's update: each value times its gradient's negative over its positive part.
        above = rows * (negative + jnp.maximum(-slope, 0)) + loss.count
        below = positive + unlisted + ridge * rows + jnp.maximum(slope, 0)
        return jnp.maximum(jnp.where(below > 0, above / below, rows), update.floor), divergence

    return map_groups(shard, load, solve)
