"""Many small Bayesian regressions on one design, each over the entries of a sparse row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from probrec.ops import linalg
from probrec.ops.backend import compiled, full_precision, precision
from probrec.ops.chunks import Groups, Total, map_groups, take, with_padding_row
from probrec.ops.frozen import Frozen


class RowConditional(Frozen):
    """The Gaussian conditional of n rows `z` given m columns `x`, both of dimension D.

        z_r ~ Normal(prior_mean_r, (prior_weight_r prior_precision)^-1)
        target - offset_c ~ Normal(z_r . x_c, 1 / (precision row_precision_r column_precision_c))

    for each listed entry, where `terms(value)` gives its precision and target and its weight
    multiplies the precision. With `background`, each other cell has target 0 and precision 1.
    The log likelihood is `constant` less half the sum of precision times squared error.
    """

    rows: jax.Array  # (n, D): the present values
    columns: jax.Array  # (m, D)
    terms: Callable[[jax.Array], tuple[Any, Any]]  # a jax.tree_util.Partial
    prior_precision: jax.Array  # (D, D)
    prior_weight: jax.Array | None = None  # (n,)
    prior_mean: jax.Array | None = None  # (n, D)
    offset: jax.Array | None = None  # (m,)
    row_precision: jax.Array | None = None  # (n,)
    column_precision: jax.Array | None = None  # (m,)
    background: bool = False
    constant: Any = 0.0


class Residuals(NamedTuple):
    """Sums over each row's cells, of shape (n,)."""

    errors: jax.Array  # precision times error
    squares: jax.Array  # precision times squared error


class Regression(Frozen):
    """A conditional as the kernel reads it. Each table has one more row, for padding."""

    padded: RowConditional
    gram: Any  # (D, D): the background's share of each precision, if there is a background
    typical: Any  # (D, D): the mean outer product of a listed entry's column
    measure: bool  # whether to return residuals
    noise: jax.Array | None = None  # (n + 1, D): normal, to draw instead of taking the mode
    overshoot: Any = 1.0  # how many times to go the way to the mode
    steps: int | None = None  # of CG, for which `gram` and `typical` are diagonals
    basis: Any = None  # for CG, `T` and `T^-1`: a model's row is `T` times the kernel's


def prepare(
    given: RowConditional,
    column_counts: jax.Array,
    key: jax.Array | None = None,
    measure: bool = False,
    overrelaxation: float = 0.0,
) -> Regression:
    """Set up the exact mode or, given a key, an exact draw.

    An overrelaxed draw (Adler, 1981) has the correlation `-overrelaxation` with the present
    value, and leaves the conditional distribution invariant all the same.
    """
    share = (column_counts / jnp.maximum(column_counts.sum(), 1))[:, None]
    with full_precision():
        typical = given.columns.T @ (share * given.columns)
        gram = given.columns.T @ given.columns if given.background else 0 * typical
    tables = ("rows", "columns", "prior_mean", "offset", "row_precision", "column_precision")
    padded = {
        name: with_padding_row(table)
        for name in tables
        if (table := getattr(given, name)) is not None
    }
    if given.prior_weight is not None:
        padded["prior_weight"] = jnp.append(given.prior_weight, 1)
    problem = Regression(given.replace(**padded), gram, typical, measure)
    if key is None:
        return problem
    noise = jnp.sqrt(1 - overrelaxation**2) * jax.random.normal(key, padded["rows"].shape)
    return problem.replace(noise=noise, overshoot=1 + overrelaxation)


def for_conjugate_gradients(problem: Regression, steps: int) -> Regression:
    """The problem, to be solved by `steps` of CG instead. It cannot be called under `jit`.

    CG works in the basis where the prior precision is the identity and the columns are
    uncorrelated. There each row's system is nearly diagonal, and a few steps solve it.
    """
    given = problem.padded
    prior, gram, typical = (
        np.asarray(a, float) for a in (given.prior_precision, problem.gram, problem.typical)
    )
    # Values that are not finite pass through, for the solver to report.
    _, basis = scipy.linalg.eigh(np.nan_to_num(gram if given.background else typical), prior)
    gram, typical = (np.maximum((a @ basis * basis).sum(0), 0) for a in (gram, typical))
    gram, typical, basis, inverse = (
        a.astype(given.rows.dtype) for a in (gram, typical, basis, basis.T @ prior)
    )
    given = given.replace(columns=compiled(_product)(given.columns, basis))
    return Regression(given, gram, typical, problem.measure, steps=steps, basis=[basis, inverse])


def _product(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, precision=precision())


class _Block(NamedTuple):
    design: jax.Array  # (chunks, width, D)
    precision: jax.Array  # (chunks, width), zero for padding
    excess: jax.Array  # precision less what the background already counts
    target: jax.Array

    def fitted(self, rows: jax.Array) -> jax.Array:
        return jnp.einsum("cwd,cd->cw", self.design, rows)

    def combine(self, amounts: jax.Array) -> jax.Array:
        return jnp.einsum("cwd,cw->cd", self.design, amounts)

    def pull(self, rows: jax.Array) -> jax.Array:
        return self.combine(self.precision * self.target - self.excess * self.fitted(rows))

    def gram(self) -> jax.Array:
        # XLA's fast batched product wants this layout, and would undo a bare transpose.
        weighted = jnp.swapaxes(self.design * self.excess[..., None], 1, 2)
        return jnp.einsum("cdw,cwe->cde", jax.lax.optimization_barrier(weighted), self.design)

    def residuals(self, rows: jax.Array) -> Residuals:
        fitted = self.fitted(rows)
        error = self.target - fitted
        squares = self.precision * error**2 - (self.precision - self.excess) * fitted**2
        return Residuals((self.precision * error).sum(1), squares.sum(1))


def solve_shard(problem: Regression, shard: list[Groups]) -> tuple[jax.Array, Residuals | None]:
    """The kernel: new values, (slots, D), for one shard's rows, and their residuals if asked."""
    given = problem.padded

    def pick(table: jax.Array | None, index: jax.Array, default: float) -> jax.Array:
        return jnp.full(index.shape, default, float) if table is None else take(table, index)

    def load(column: jax.Array, value: jax.Array, weight: jax.Array) -> _Block:
        precision, target = given.terms(value)
        listed = column < len(given.columns) - 1
        precision = listed * precision * weight * pick(given.column_precision, column, 1)
        excess = precision - listed if given.background else precision
        target = target - pick(given.offset, column, 0)
        return _Block(take(given.columns, column), precision, excess, target)

    def solve(row: jax.Array, total: Total) -> tuple[jax.Array, Residuals | None]:
        def row_of(table: jax.Array) -> jax.Array:
            return (
                take(table, row) if problem.basis is None else take(table, row) @ problem.basis[1].T
            )

        rows = row_of(given.rows)
        scale = pick(given.row_precision, row, 1)[:, None]
        weight = pick(given.prior_weight, row, 1)[:, None]
        away = rows if given.prior_mean is None else rows - row_of(given.prior_mean)

        def background(z: jax.Array) -> jax.Array:
            return z @ problem.gram if problem.steps is None else z * problem.gram

        if problem.steps is None:
            pull, gram = total(lambda b, z: (b.pull(z), b.gram()), rows)
            gradient = scale * pull - weight * away @ given.prior_precision - background(rows)
            prior = weight[..., None] * given.prior_precision + problem.gram
            noise = None if problem.noise is None else take(problem.noise, row)
            system = scale[..., None] * gram + prior
            rows += linalg.cholesky_solve(system, problem.overshoot * gradient, noise)
        else:
            pull, mass = total(lambda b, z: (b.pull(z), b.excess.sum(1, keepdims=True)), rows)
            prior = weight + problem.gram

            def multiply(z: jax.Array) -> jax.Array:
                listed = total(lambda b, z: b.combine(b.excess * b.fitted(z)), z)
                return scale * listed + prior * z

            def curvature(z: jax.Array) -> jax.Array:
                listed = total(lambda b, z: (b.excess * b.fitted(z) ** 2).sum(1), z)
                return scale[:, 0] * listed + (prior * z**2).sum(1)

            gradient = scale * pull - weight * away - background(rows)
            diagonal = prior + scale * jnp.maximum(mass, 0) * problem.typical
            rows += linalg.conjugate_gradient(
                multiply, curvature, gradient, diagonal, problem.steps
            )

        residuals = None
        if problem.measure:
            errors, squares = total(_Block.residuals, rows)
            unlisted = (rows * background(rows)).sum(1)
            residuals = Residuals(scale[:, 0] * errors, scale[:, 0] * squares + unlisted)
        return (rows if problem.basis is None else rows @ problem.basis[0].T), residuals

    with full_precision():
        return map_groups(shard, load, solve)
