"""Hierarchical matrix factorization, the most accurate rating model."""

import math
from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.tree_util import Partial

from probrec.data import Interactions
from probrec.models import covariates, priors
from probrec.models.base import SIDES, Context, FactorModel, Factors, Params, Side, opposite
from probrec.models.gaussian import noisy_value
from probrec.ops import sampling
from probrec.ops.backend import full_precision
from probrec.ops.regression import Residuals, RowConditional
from probrec.ops.settings import Whole

_STEADINESS = {"user": 5.0, "item": 20.0}
"""Shape and rate of the noise weights' prior: users differ in noise more than items do."""

_MEAN_SHRINKAGE = 1.0


class HierarchicalMF(FactorModel):
    """Users and items come from populations that are learned, and so is their noise.

        z_u = [p_u, b_u] ~ Normal(m + B' x_u, L^-1), and likewise for items
        L ~ Wishart;  m, rows of B ~ Normal(0, (l L)^-1);  l ~ Gamma(1/2, 1/2)
        r_ui ~ Normal(mu + b_u + b_i + p_u . q_i, 1 / (tau w_u w_i));  tau, w ~ Gamma

    x_u says which items u rated (not how), and holds u's side features if the data has any.
    It extends Bayesian PMF (Salakhutdinov and Mnih, 2008). It has no MAP: the mode is degenerate.

    Args:
        rank: the length of the factors.
        directions: how many singular directions of the 0/1 matrix describe what a row rated.
    """

    rank: Whole = 16
    directions: Whole = 64

    default_solver = "Gibbs"

    def prior(self, data: Context) -> None:
        numpyro.deterministic("global_mean", data.center)
        numpyro.sample("noise_precision", dist.Exponential(data.spread**2))
        for side in SIDES:
            design, groups = self._design(data, side)
            wishart = dist.Wishart(
                self.rank + 1.0, jnp.diag(self._unit(data) ** -2), validate_args=False
            )
            precision = numpyro.sample(f"precision_of_{side}s", wishart)
            vague = dist.Gamma(0.5, 0.5).expand([groups.max()]).to_event(1)
            shrinkage = _by_column(numpyro.sample(f"shrinkage_of_{side}s", vague), groups)
            root = jnp.linalg.cholesky(jnp.linalg.inv(precision))
            normal = dist.MultivariateNormal(scale_tril=root, validate_args=False)
            coefficients = _rows(f"coefficients_of_{side}s", normal, 0.0, shrinkage)
            weight = self._prior_weight(data, side, precision, coefficients)
            _rows(f"{side}_rows", normal, design @ coefficients, weight)
            weights = dist.Gamma(_STEADINESS[side], _STEADINESS[side])
            numpyro.sample(f"{side}_noise_weight", weights.expand([len(design)]).to_event(1))

    def cell(self, params: Params, user: Any, item: Any) -> dist.Normal:
        weight = params["user_noise_weight"][user] * params["item_noise_weight"][item]
        noise = jax.lax.rsqrt(params["noise_precision"] * weight)
        return dist.Normal(self.affinity(params, user, item), noise)

    def factors(self, params: Params) -> Factors:
        users, items = params["user_rows"], params["item_rows"]
        return Factors(
            params["global_mean"], users[:, -1], items[:, -1], users[:, :-1], items[:, :-1]
        )

    def _unit(self, data: Context) -> jax.Array:
        """(rank + 1,) the size of factors and bias on this rating scale."""
        return jnp.append(jnp.full(self.rank, jnp.sqrt(data.spread)), data.spread)

    def _design(self, data: Context, side: Side) -> tuple[jax.Array, np.ndarray]:
        """[1, x] for each row, and which group each column is in: mean, history or traits."""
        parts = [data.extras[f"{side}_{name}"] for name in ("history", "traits")]
        parts = [jnp.ones((len(parts[0]), 1)), *(part for part in parts if part.shape[1])]
        return jnp.hstack(parts), np.repeat(range(len(parts)), [part.shape[1] for part in parts])

    def _prior_weight(self, data: Context, side: Side, precision: Any, coefficients: Any) -> Any:
        """(rows,) 1, or less for a row with no entries, whose history is only a guess."""
        doubt = data.extras[f"doubt_of_{side}s"]
        effects = coefficients[1 : 1 + len(doubt)]
        unexplained = jnp.sum(doubt[:, None] * (effects @ precision) * effects) / (self.rank + 1)
        return jnp.where(data.counts(side) > 0, 1, 1 / (1 + unexplained))

    def adapt(self, data: Interactions) -> Self:
        priors.require_values(self, data)
        return self

    def extras(self, data: Interactions) -> Params:
        users, items = (covariates.learn_basis(data, side, self.directions) for side in SIDES)
        return self.extend_extras(users | items, data)

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        for side in SIDES:
            extras = covariates.covariates(data, side, extras)
        return extras

    def describes(self, data: Interactions, side: Side) -> np.ndarray:
        features = getattr(data, f"{side}_features")
        return (
            super().describes(data, side)
            if features is None
            else features.notna().any(axis=1).to_numpy()
        )

    def units(self, data: Context) -> dict[str, Any]:
        sites = ("user_rows", "item_rows", "coefficients_of_users", "coefficients_of_items")
        return dict.fromkeys(sites, self._unit(data))

    def starts(self, data: Context) -> Params:
        precision = jnp.diag((0.3 * self._unit(data)) ** -2)
        starts = {"noise_precision": 1.5 / data.spread**2}
        for side in SIDES:
            starts |= {f"precision_of_{side}s": precision}
            starts |= {f"coefficients_of_{side}s": 0.0, f"{side}_rows": 0.0}
        return starts

    def identified(self, names: Iterable[str]) -> list[str]:
        return []  # Rows and populations drift together, by shifts and linear maps.

    def refusal(self, posterior: bool) -> str | None:
        return None if posterior else "its joint mode over populations and rows is degenerate"

    # The closed forms. `check_model` holds them to the story above.

    def conditional(self, params: Params, data: Context, side: Side) -> RowConditional:
        other = params[f"{opposite(side)}_rows"]
        precision, coefficients = (params[f"{n}_of_{side}s"] for n in ("precision", "coefficients"))
        logs = sum(data.weights(s) @ jnp.log(params[f"{s}_noise_weight"]) for s in SIDES)
        logs += data.weights(side).sum() * jnp.log(params["noise_precision"] / (2 * math.pi))
        return RowConditional(
            params[f"{side}_rows"],
            other.at[:, -1].set(1),
            Partial(noisy_value, params["noise_precision"]),
            prior_precision=precision,
            prior_weight=self._prior_weight(data, side, precision, coefficients),
            prior_mean=self._design(data, side)[0] @ coefficients,
            offset=params["global_mean"] + other[:, -1],
            row_precision=params[f"{side}_noise_weight"],
            column_precision=params[f"{opposite(side)}_noise_weight"],
            constant=logs / 2,
        )

    def unstack(self, rows: jax.Array, side: Side) -> Params:
        return {f"{side}_rows": rows}

    def update_rest(
        self, params: Params, data: Context, side: Side, residuals: Residuals, key: Any
    ) -> Params:
        if key is None:
            return {}
        rows, (design, groups) = params[f"{side}_rows"], self._design(data, side)
        steadiness, counts, size = _STEADINESS[side], data.weights(side), self.rank + 1
        member = groups == np.arange(1, groups.max() + 1)[:, None]
        rated = data.counts(side)[:, None] > 0
        gamma_shapes = [
            steadiness + counts / 2,
            1 + counts.sum() / 2,
            sampling.wishart_shapes(size + rated.sum(), size),
            (1 + size * member.sum(1)) / 2,
        ]
        normals, (weight, noise, bartlett, shrinkage) = sampling.variates(
            key, [(size, size), (len(groups), size), rows.shape], gamma_shapes
        )

        squares = residuals.squares / params[f"{side}_noise_weight"]
        weight /= steadiness + squares / 2
        noise /= data.spread**2 + (weight * squares).sum() / params["noise_precision"] / 2

        # The population is a multivariate regression: L with B integrated out, then B, then l.
        # Rows with no entries are integrated out too, and drawn afresh.
        with full_precision():
            ridge = _by_column(params[f"shrinkage_of_{side}s"], groups)
            lower = jnp.linalg.cholesky(design.T @ (rated * design) + jnp.diag(ridge))
            mean = cho_solve((lower, True), design.T @ (rated * rows))
            errors = rated * (rows - design @ mean)
            scatter = jnp.diag(self._unit(data) ** 2) + errors.T @ errors + mean.T * ridge @ mean
            root, inverse = sampling.wishart_root(scatter, normals[0], bartlett)
            coefficients = mean + solve_triangular(lower.T, normals[1], lower=False) @ inverse
            shrinkage /= (1 + member @ ((coefficients @ root) ** 2).sum(1)) / 2
            width = self._prior_weight(data, side, root @ root.T, coefficients)[:, None] ** -0.5
            fresh = design @ coefficients + width * normals[2] @ inverse
            return {
                f"{side}_rows": jnp.where(rated, rows, fresh),
                f"{side}_noise_weight": weight,
                "noise_precision": noise,
                f"precision_of_{side}s": root @ root.T,
                f"coefficients_of_{side}s": coefficients,
                f"shrinkage_of_{side}s": shrinkage,
            }


def _rows(name: str, normal: dist.Distribution, mean: Any, weight: jax.Array) -> jax.Array:
    """A site of rows around `mean`, each with `weight` times the precision of `normal`."""
    move = dist.transforms.AffineTransform(mean, weight[:, None] ** -0.5)
    rows = normal.expand([len(weight)]).to_event(1)
    return numpyro.sample(name, dist.TransformedDistribution(rows, move))


def _by_column(shrinkage: jax.Array, groups: np.ndarray) -> jax.Array:
    return jnp.append(_MEAN_SHRINKAGE, shrinkage)[groups]
