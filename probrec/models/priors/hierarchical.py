"""Rows that come from populations which are learned."""

from collections.abc import Iterable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.linalg import cho_solve, solve_triangular

from probrec.core import SIDES, Factors, Params, PartContext, Scalar, Side, side_of
from probrec.data import Interactions
from probrec.models.priors import covariates, own_pick
from probrec.models.priors.prior import Prior, Rows
from probrec.models.rescaling import Rescaling
from probrec.ops import sampling
from probrec.ops.sampling import Key
from probrec.ops.settings import Whole

_MEAN_SHRINKAGE = 1.0
"""The l of the mean m, which is not learned: its prior counts as one row."""

_DIRECTIONS_PER_ENTRY = 2.2
"""Of a typical row: longer rows reveal more directions. From about 40 entries it gives 128."""

_OVERRELAXATION = 0.85
"""Of the coefficients, as in `Gibbs`. Rows with few entries and the coefficients hold each other
still, and overrelaxation speeds such a pair only if both have it."""

_POPULATION_SITES = {
    f"{n}_of_{s}s" for n in ("precision", "shrinkage", "coefficients") for s in SIDES
}


class Hierarchical(Prior):
    """Each side's rows are a regression on what is known of them before their values.

        z_u = [p_u, b_u] ~ Normal(m + B' x_u, L^-1), and likewise for items
        L ~ Wishart;  m, rows of B ~ Normal(0, (l L)^-1);  l ~ Gamma(1/2, 1/2)

    x_u says which items u rated (not how), and holds u's side features if the data has any.
    A cell that is asked for joins its item's x, as every training cell has.
    It extends Bayesian PMF (Salakhutdinov and Mnih, 2008). The joint mode is degenerate.

    Args:
        directions: how many singular directions of the 0/1 matrix describe what a row rated. By
            default 64, and up to 256 where rows have many entries.
    """

    directions: Whole | None = None

    has_mean: ClassVar[bool] = True

    def prior_of(self, data: PartContext, side: Side, shared: Params) -> None:
        design, groups = _design(data, side)
        scale = jnp.diag(_unit(data) ** -2)
        wishart = dist.Wishart(data.rank + 1.0, scale, validate_args=False)
        precision = numpyro.sample(f"precision_of_{side}s", wishart)
        vague = dist.Gamma(0.5, 0.5).expand([groups.max()]).to_event(1)
        shrinkage = _by_column(numpyro.sample(f"shrinkage_of_{side}s", vague), groups)
        root = jnp.linalg.cholesky(jnp.linalg.inv(precision))
        normal = dist.MultivariateNormal(scale_tril=root, validate_args=False)
        coefficients = _site(f"coefficients_of_{side}s", normal, 0.0, shrinkage)
        weight = _weight(data, side, precision, coefficients)
        _site(f"{side}_rows", normal, design @ coefficients, weight)

    def factors(self, params: Params) -> Factors:
        users, items = params["user_rows"], params["item_rows"]
        mean = params.get("global_mean", np.zeros((), users.dtype))
        return Factors(mean, users[:, -1], items[:, -1], users[:, :-1], items[:, :-1])

    def adapt(self, data: Interactions) -> Self:
        if self.directions is not None:
            return self
        rows = np.count_nonzero(data.user_counts) + np.count_nonzero(data.item_counts)
        exponent = np.log2(_DIRECTIONS_PER_ENTRY * len(data) / rows)
        return self.replace(directions=2 ** round(np.clip(exponent, 6, 8)))  # Few sizes compile.

    def extras(self, data: Interactions) -> Params:
        directions = self.directions or 0
        users, items = (covariates.learn_basis(data, side, directions) for side in SIDES)
        return self.extend_extras(users | items, data)

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        for side in SIDES:
            extras = covariates.covariates(data, side, extras)
        return own_pick.extended(extras, data)

    def own_picks(
        self, draws: Params, extras: Params, data: Interactions, precision: float
    ) -> Params:
        return own_pick.learn(draws, extras, data, precision)

    def user_extras(self, extras: Params, data: Interactions) -> Params:
        rated = data.user_counts[:, None] > 0
        history = np.where(rated, covariates.history(data, "user", extras), extras["user_history"])
        kept = {name: extras[name] for name in extras.keys() & {"user_traits", "user_own_pick"}}
        return {"user_history": history} | kept

    def user_traits(self, extras: Params, training: Interactions, features: pd.DataFrame) -> Params:
        return covariates.of_described_users(extras, training, features)

    def units(self, data: PartContext) -> Params:  # type: ignore[override]
        sites = ("user_rows", "item_rows", "coefficients_of_users", "coefficients_of_items")
        return dict.fromkeys(sites, _unit(data))

    def starts(self, data: PartContext) -> Params:  # type: ignore[override]
        precision = jnp.diag((0.3 * _unit(data)) ** -2)  # Rows explain a part of the spread.
        precisions = {f"precision_of_{side}s": precision for side in SIDES}
        return dict.fromkeys(self.units(data), 0.0) | precisions

    def identified(self, names: Iterable[str]) -> list[str]:
        # A linear map or a shift of the rows and their populations changes no prediction.
        return [name for name in names if not (side_of(name) or name in _POPULATION_SITES)]

    def refusal(self, posterior: bool) -> str | None:
        return None if posterior else "its joint mode over populations and rows is degenerate"

    def rows(self, params: Params, data: PartContext, side: Side) -> Rows:
        precision, coefficients = (params[f"{n}_of_{side}s"] for n in ("precision", "coefficients"))
        weight = _weight(data, side, precision, coefficients)
        return Rows(
            params[f"{side}_rows"], precision, weight, _design(data, side)[0] @ coefficients
        )

    def unstack(self, rows: jax.Array, side: Side) -> Params:
        return {f"{side}_rows": rows}

    def rescaling(self, params: Params, data: PartContext) -> Rescaling:
        """The users' whole rows and the items' biases, with their populations.

        The densities of rows and coefficients then cancel with their Jacobians, which leaves L's.
        """
        return _rescaling(params, data, np.ones(data.rank + 1), np.eye(data.rank + 1)[-1])

    def factor_rescaling(self, params: Params, data: PartContext) -> Rescaling | None:
        """Both sides' factors by the root of the number, likewise."""
        power = np.append(np.full(data.rank, 0.5), 0)
        return _rescaling(params, data, power, power) if data.rank else None

    def update(self, params: Params, data: PartContext, side: Side, key: Key | None) -> Params:
        """A multivariate regression: L, then B, overrelaxed, then l.

        For rows Z, the design X and A = X'X + diag(l), B has the mean M = A^-1 X'Z, and its columns
        have the covariance A^-1 times L^-1. L is Wishart, with one more degree of freedom for each
        row of Z and of B, and E'E + B' diag(l) B added to its inverse scale, where E = Z - X B.
        Each l is gamma, given the squares of its rows of B. Rows with no entries are integrated
        out, and redrawn.
        """
        if key is None:
            return {}
        rows, (design, groups), size = params[f"{side}_rows"], _design(data, side), data.rank + 1
        member = groups == np.arange(1, groups.max() + 1)[:, None]
        rated = data.counts(side)[:, None] > 0
        freedom = size + rated.sum() + len(groups)
        (wishart_noise, coefficient_noise, row_noise), (bartlett, shrinkage) = sampling.variates(
            key,
            [(size, size), (len(groups), size), rows.shape],
            [
                sampling.wishart_shapes(freedom, size),
                (1 + size * member.sum(1)) / 2,
            ],
        )
        ridge = _by_column(params[f"shrinkage_of_{side}s"], groups)
        lower = jnp.linalg.cholesky(design.T @ (rated * design) + jnp.diag(ridge))
        mean = cho_solve((lower, True), design.T @ (rated * rows))
        old = params[f"coefficients_of_{side}s"]
        errors = rated * (rows - design @ old)
        scatter = jnp.diag(_unit(data) ** 2) + errors.T @ errors + old.T * ridge @ old
        root, inverse = sampling.wishart_root(scatter, wishart_noise, bartlett)
        noise = solve_triangular(lower.T, coefficient_noise, lower=False) @ inverse
        coefficients = (
            mean - _OVERRELAXATION * (old - mean) + (1 - _OVERRELAXATION**2) ** 0.5 * noise
        )
        shrinkage /= (1 + member @ ((coefficients @ root) ** 2).sum(1)) / 2
        width = _weight(data, side, root @ root.T, coefficients)[:, None] ** -0.5
        fresh = design @ coefficients + width * row_noise @ inverse
        return {
            f"{side}_rows": jnp.where(rated, rows, fresh),
            f"precision_of_{side}s": root @ root.T,
            f"coefficients_of_{side}s": coefficients,
            f"shrinkage_of_{side}s": shrinkage,
        }


def _rescaling(params: Params, data: PartContext, *of_columns: np.ndarray) -> Rescaling:
    """For each side, (rank + 1,) the power of each column. Those that are not 0 are equal."""
    sides = []
    for side, power in zip(SIDES, of_columns, strict=True):
        powers: Params = dict.fromkeys([f"{side}_rows", f"coefficients_of_{side}s"], power)
        powers[f"precision_of_{side}s"] = -np.add.outer(power, power)
        trace = ((power > 0) * _unit(data) ** 2 * params[f"precision_of_{side}s"].diagonal()).sum()
        sides.append(Rescaling(powers, -len(power) * power.sum(), ((trace / 2, -2 * power.max()),)))
    return Rescaling.joined(*sides)


def _unit(data: PartContext) -> jax.Array:
    """(rank + 1,) the size of factors and bias on the predictor's scale."""
    return jnp.append(jnp.full(data.rank, jnp.sqrt(data.spread)), data.spread)


def _design(data: PartContext, side: Side) -> tuple[jax.Array, np.ndarray]:
    """[1, x] for each row, and which group each column is in: mean, history or traits."""
    parts = [data.extras[f"{side}_{name}"] for name in ("history", "traits")]
    parts = [jnp.ones((len(parts[0]), 1)), *(part for part in parts if part.shape[1])]
    return jnp.hstack(parts), np.repeat(range(len(parts)), [part.shape[1] for part in parts])


def _weight(
    data: PartContext, side: Side, precision: jax.Array, coefficients: jax.Array
) -> jax.Array:
    """(rows,) what multiplies each one's precision: 1, or less for a row with no entries.

    Its history is only a guess. An error of variance v in one direction, whose coefficients are b,
    adds v b b' to the row's covariance. On average that is v b'L b / (rank + 1) times L^-1.
    """
    variances = data.extras[f"doubt_of_{side}s"]
    effects = coefficients[1 : 1 + len(variances)]
    unexplained = jnp.sum(variances[:, None] * (effects @ precision) * effects) / (data.rank + 1)
    return jnp.where(data.counts(side) > 0, 1, 1 / (1 + unexplained))


def _site(name: str, normal: dist.Distribution, mean: Scalar, weight: jax.Array) -> jax.Array:
    """A site of rows around `mean`, each with `weight` times the precision of `normal`."""
    move = dist.transforms.AffineTransform(mean, weight[:, None] ** -0.5)
    rows = normal.expand([len(weight)]).to_event(1)
    return numpyro.sample(name, dist.TransformedDistribution(rows, move))


def _by_column(shrinkage: jax.Array, groups: np.ndarray) -> jax.Array:
    """The l of each column of the design."""
    return jnp.append(_MEAN_SHRINKAGE, shrinkage)[groups]
