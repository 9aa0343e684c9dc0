"""Many small Bayesian regressions on one design, each over the entries of a sparse row."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from probrec.ops import linalg, sampling
from probrec.ops.chunks import Groups, Total, map_groups, take
from probrec.ops.frozen import Frozen, PyTree
from probrec.ops.sampling import Key


class RowConditional(Frozen):
    """The Gaussian conditional of n rows `z` given m columns `x`, both of dimension D.

        z_r ~ Normal(prior_mean_r, (prior_weight_r prior_precision)^-1)
        target - offset_c ~ Normal(z_r . x_c, 1 / (precision row_precision_r column_precision_c))

    for each observed entry, where `terms(value)` gives its precision and target and its weight
    multiplies the precision. With `background`, each other cell has target 0 and precision 1.
    The log likelihood is `constant` less half the sum of precision times squared error.
    """

    rows: jax.Array  # (n, D): the present values
    columns: jax.Array  # (m, D)
    terms: Callable[[jax.Array], tuple[jax.Array, jax.Array]]  # a jax.tree_util.Partial
    prior_precision: jax.Array  # (D, D)
    prior_weight: jax.Array | None = None  # (n,)
    prior_mean: jax.Array | None = None  # (n, D)
    offset: jax.Array | None = None  # (m,)
    row_precision: jax.Array | None = None  # (n,)
    column_precision: jax.Array | None = None  # (m,)
    background: bool = False
    constant: float | jax.Array = 0.0


class Residuals(NamedTuple):
    """Sums over each row's cells, of shape (n,)."""

    errors: jax.Array  # precision times error
    squares: jax.Array  # precision times squared error
    mass: jax.Array  # the precisions of the observed cells


class Working(Frozen):
    """Each entry's working value and weight. A layout then holds positions in these arrays."""

    value: jax.Array
    weight: jax.Array


class Basis(Frozen):
    """Coordinates in which the prior precision is the identity and the columns are uncorrelated.

    The generalized eigenvectors V of the columns' moment G and the prior precision P give
    V' P V = I and a diagonal V' G V, and so V^-1 = V' P. In them each row's system is nearly
    diagonal, and a few steps of CG solve it.
    """

    forward: np.ndarray  # (D, D): a model's row is this times the row in these coordinates
    inverse: np.ndarray
    gram: np.ndarray  # (D,): the diagonal of the columns' moment

    @classmethod
    def of(cls, moments: jax.Array) -> Self:
        """From `moments`, on the host: the matrices are small, and LAPACK is slow to compile."""
        # Values that are not finite are for the solver to report.
        prior, gram = np.nan_to_num(moments)
        spectrum, forward = scipy.linalg.eigh(gram, prior)
        # Below this a value is rounding, and under a weak prior rows would run off along its axis.
        floor = np.finfo(spectrum.dtype).eps * np.abs(spectrum).max()
        return cls(forward, forward.T @ prior, np.maximum(spectrum, floor))


def _shares(column_counts: jax.Array) -> jax.Array:
    return (column_counts / jnp.maximum(column_counts.sum(), 1))[:, None]


def moments(given: RowConditional, column_counts: jax.Array) -> jax.Array:
    """(2, D, D): the prior's precision, and the background's or else a typical observed entry's."""
    weighted = given.columns if given.background else _shares(column_counts) * given.columns
    return jnp.stack([given.prior_precision, given.columns.T @ weighted])


class Regression(Frozen):
    """The kernel's input: a conditional, and how to solve it."""

    given: RowConditional
    gram: jax.Array | np.ndarray  # (D, D): the background's precision; for CG its diagonal
    noise: jax.Array | None = None  # (n, D): normal, to draw instead of taking the mode
    overshoot: float | jax.Array = 1.0  # the step, as a multiple of the step to the mode
    basis: Basis | None = None  # for CG, that of `given`
    steps: int = 0  # of CG
    measure: bool = True  # for CG, whether to return residuals
    typical: float | jax.Array = 0.0  # (D,): for CG, the mean square of an observed entry's column
    working: Working | None = None

    @classmethod
    def exact(cls, given: RowConditional, key: Key | None, overrelaxation: float) -> Self:
        """The exact mode or, given a key, an exact draw.

        With an overrelaxation a (Adler, 1981), a row z whose conditional mean is m becomes
        m - a (z - m) + sqrt(1 - a^2) noise. That is 1 + a times the step to the mode, plus the
        noise. The variance stays, as a^2 + (1 - a^2) = 1, so the conditional is invariant.
        """
        gram = given.columns.T @ given.columns if given.background else 0 * given.prior_precision
        if key is None:
            return cls(given, gram)
        noise = jnp.sqrt(1 - overrelaxation**2) * sampling.normal(key, given.rows.shape)
        return cls(given, gram, noise, 1 + overrelaxation)

    @classmethod
    def by_steps(
        cls, given: RowConditional, measure: bool, basis: Basis, steps: int, counts: jax.Array
    ) -> Self:
        """Some steps of CG from the present rows toward the mode. `counts` are the columns'."""
        given = given.replace(
            rows=given.rows @ basis.inverse.T,
            columns=given.columns @ basis.forward,
            prior_mean=None if given.prior_mean is None else given.prior_mean @ basis.inverse.T,
        )
        typical = (_shares(counts) * given.columns**2).sum(0)
        gram = basis.gram * given.background
        return cls(given, gram, basis=basis, steps=steps, measure=measure, typical=typical)


class _Block(NamedTuple):
    """Gathered entries. Methods take each chunk's row, and most return a sum for each chunk."""

    design: jax.Array  # (chunks, width, D)
    precision: jax.Array  # (chunks, width), zero for padding
    excess: jax.Array  # precision less what the background already counts
    target: jax.Array

    def fitted(self, rows: jax.Array) -> jax.Array:
        return jnp.einsum("cwd,cd->cw", self.design, rows)

    def combine(self, amounts: jax.Array) -> jax.Array:
        return jnp.einsum("cwd,cw->cd", self.design, amounts)

    def gradient(self, rows: jax.Array) -> jax.Array:
        return self.combine(self.precision * self.target - self.excess * self.fitted(rows))

    def weighted_fit(self, rows: jax.Array) -> jax.Array:
        return linalg.sums(self.precision * self.fitted(rows))

    def product(self, rows: jax.Array) -> jax.Array:
        return self.combine(self.excess * self.fitted(rows))

    def curvature(self, rows: jax.Array) -> jax.Array:
        return linalg.sums(self.excess * self.fitted(rows) ** 2)

    def gram(self) -> jax.Array:
        return linalg.gram(self.design, self.excess)

    def residuals(self, rows: jax.Array) -> Residuals:
        fitted = self.fitted(rows)
        error = self.target - fitted
        squares = self.precision * error**2 - (self.precision - self.excess) * fitted**2
        return Residuals(*map(linalg.sums, (self.precision * error, squares, self.precision)))


def _pick(table: jax.Array | None, index: jax.Array, default: float) -> jax.Array:
    return jnp.full(index.shape, default, float) if table is None else take(table, index)


def _block(given: RowConditional, column: jax.Array, value: jax.Array, weight: jax.Array) -> _Block:
    precision, target = given.terms(value)
    listed = column < len(given.columns)
    precision = listed * precision * weight * _pick(given.column_precision, column, 1)
    excess = precision - listed if given.background else precision
    target = target - _pick(given.offset, column, 0)
    return _Block(take(given.columns, column), precision, excess, target)


def row_system(
    given: RowConditional,
    gram: jax.Array | None,
    column: jax.Array,
    value: jax.Array,
    weight: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The first row's precision, (D, D), and each entry's term in its mean, (entries, D).

    A term is the entry's precision times its target and its column. The conditional mean is the
    inverse of the row's precision times the sum of those terms and the prior's. `gram` is the
    background's share of the precision, or None.
    """
    block, first = _block(given, column[None], value[None], weight[None]), jnp.zeros((), int)
    scale = _pick(given.row_precision, first, 1)
    prior = _pick(given.prior_weight, first, 1) * given.prior_precision
    precision = scale * block.gram()[0] + (prior if gram is None else prior + gram)
    return precision, scale * (block.design * (block.precision * block.target)[..., None])[0]


def solve_shard(problem: Regression, shard: list[Groups]) -> tuple[jax.Array, Residuals | None]:
    """The kernel: new values, (slots, D), for one shard's rows, and their residuals if asked."""
    given = problem.given

    def load(column: jax.Array, value: jax.Array, weight: jax.Array) -> _Block:
        if problem.working is not None:
            value, weight = take(problem.working.value, value), take(problem.working.weight, value)
        return _block(given, column, value, weight)

    def solve(row: jax.Array, total: Total) -> tuple[jax.Array, Residuals | None]:
        rows = take(given.rows, row)
        scale = _pick(given.row_precision, row, 1)[:, None]
        weight = _pick(given.prior_weight, row, 1)[:, None]
        deviation = rows if given.prior_mean is None else rows - take(given.prior_mean, row)

        def background(z: jax.Array) -> jax.Array:
            return z @ problem.gram if problem.basis is None else z * problem.gram

        def measured(sums: Residuals, z: jax.Array) -> Residuals:
            errors, squares, precision = (scale[:, 0] * s for s in sums)
            return Residuals(errors, squares + linalg.sums(z * background(z)), precision)

        if problem.basis is None:
            of_entries, gram = total(lambda b, z: (b.gradient(z), b.gram()), rows)
            of_prior = weight * deviation @ given.prior_precision
            gradient = scale * of_entries - of_prior - background(rows)
            prior = weight[..., None] * given.prior_precision + problem.gram
            noise = None if problem.noise is None else take(problem.noise, row)
            system = scale[..., None] * gram + prior
            rows += linalg.cholesky_solve(system, problem.overshoot * gradient, noise)
            return rows, measured(total(_Block.residuals, rows), rows)

        def multiply(z: jax.Array) -> tuple[jax.Array, jax.Array]:
            product, fit = total(lambda b, z: (b.product(z), b.weighted_fit(z)), z)
            return scale * product, fit

        def curvature(z: jax.Array) -> tuple[jax.Array, jax.Array]:
            square, fit = total(lambda b, z: (b.curvature(z), b.weighted_fit(z)), z)
            return scale[:, 0] * square, fit

        def first(b: _Block, z: jax.Array) -> PyTree:
            return b.gradient(z), linalg.sums(b.excess), b.residuals(z) if problem.measure else None

        of_entries, excess, before = total(first, rows)
        gradient = scale * of_entries - weight * deviation - background(rows)
        prior = weight + problem.gram
        diagonal = prior + scale * jnp.maximum(excess, 0)[:, None] * problem.typical
        step, fit, square = linalg.conjugate_gradient(
            multiply, curvature, prior, gradient, diagonal, problem.steps
        )
        if not problem.measure:
            return rows + step, None
        # The residuals after the step d follow from those before it, with no further pass. Errors
        # fall by the weighted fit of d, and squares change by d' A d - 2 gradient . d.
        errors, squares, precision = measured(before, rows + step)
        squares += square - 2 * linalg.sums(scale * of_entries * step)
        errors -= scale[:, 0] * fit
        return rows + step, Residuals(errors, jnp.maximum(squares, 0), precision)

    rows, residuals = map_groups(shard, load, solve)
    return (rows if problem.basis is None else rows @ problem.basis.forward.T), residuals
