"""Rows that come from populations which are learned."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.linalg import cho_solve, solve_triangular

from probrec.core import SIDES, Factors, Params, PartContext, Side
from probrec.data import Interactions
from probrec.models.priors import covariates
from probrec.models.priors.prior import Prior, Rows
from probrec.ops import sampling
from probrec.ops.settings import Whole

_MEAN_SHRINKAGE = 1.0


class Hierarchical(Prior):
    """Each side's rows are a regression on what is known of them before their values.

        z_u = [p_u, b_u] ~ Normal(m + B' x_u, L^-1), and likewise for items
        L ~ Wishart;  m, rows of B ~ Normal(0, (l L)^-1);  l ~ Gamma(1/2, 1/2)

    x_u says which items u rated (not how), and holds u's side features if the data has any.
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
        return self.replace(directions=2 ** round(np.clip(np.log2(2.2 * len(data) / rows), 6, 8)))

    def extras(self, data: Interactions) -> Params:
        directions = self.directions or 0
        users, items = (covariates.learn_basis(data, side, directions) for side in SIDES)
        return self.extend_extras(users | items, data)

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        for side in SIDES:
            extras = covariates.covariates(data, side, extras)
        return extras

    def user_extras(self, extras: Params, data: Interactions) -> Params:
        rated = data.user_counts[:, None] > 0
        history = np.where(rated, covariates.history(data, "user", extras), extras["user_history"])
        return {"user_history": history, "user_traits": extras["user_traits"]}

    def user_traits(self, extras: Params, training: Interactions, features: pd.DataFrame) -> Params:
        return covariates.of_described_users(extras, training, features)

    def units(self, data: Any) -> dict[str, Any]:
        sites = ("user_rows", "item_rows", "coefficients_of_users", "coefficients_of_items")
        return dict.fromkeys(sites, _unit(data))

    def starts(self, data: Any) -> Params:
        precision = jnp.diag((0.3 * _unit(data)) ** -2)
        return dict.fromkeys(self.units(data), 0.0) | {
            f"precision_of_{s}s": precision for s in SIDES
        }

    def identified(self, names: Iterable[str]) -> list[str]:
        # Rows and populations drift together, by linear maps and by shifts that move the intercept.
        own = ("precision_of_", "shrinkage_of_", "coefficients_of_", "user_", "item_")
        return [
            n for n in names if not (n.startswith(own) or "cutpoint" in n or n == "global_mean")
        ]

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

    def update(self, params: Params, data: PartContext, side: Side, key: Any) -> Params:
        """A multivariate regression: L with B integrated out, then B, then l.

        Rows with no entries are integrated out too, and drawn afresh.
        """
        if key is None:
            return {}
        rows, (design, groups), size = params[f"{side}_rows"], _design(data, side), data.rank + 1
        member = groups == np.arange(1, groups.max() + 1)[:, None]
        rated = data.counts(side)[:, None] > 0
        normals, (bartlett, shrinkage) = sampling.variates(
            key,
            [(size, size), (len(groups), size), rows.shape],
            [sampling.wishart_shapes(size + rated.sum(), size), (1 + size * member.sum(1)) / 2],
        )
        ridge = _by_column(params[f"shrinkage_of_{side}s"], groups)
        lower = jnp.linalg.cholesky(design.T @ (rated * design) + jnp.diag(ridge))
        mean = cho_solve((lower, True), design.T @ (rated * rows))
        errors = rated * (rows - design @ mean)
        scatter = jnp.diag(_unit(data) ** 2) + errors.T @ errors + mean.T * ridge @ mean
        root, inverse = sampling.wishart_root(scatter, normals[0], bartlett)
        coefficients = mean + solve_triangular(lower.T, normals[1], lower=False) @ inverse
        shrinkage /= (1 + member @ ((coefficients @ root) ** 2).sum(1)) / 2
        width = _weight(data, side, root @ root.T, coefficients)[:, None] ** -0.5
        fresh = design @ coefficients + width * normals[2] @ inverse
        return {
            f"{side}_rows": jnp.where(rated, rows, fresh),
            f"precision_of_{side}s": root @ root.T,
            f"coefficients_of_{side}s": coefficients,
            f"shrinkage_of_{side}s": shrinkage,
        }


def _unit(data: PartContext) -> jax.Array:
    """(rank + 1,) the size of factors and bias on the predictor's scale."""
    return jnp.append(jnp.full(data.rank, jnp.sqrt(data.spread)), data.spread)


def _design(data: PartContext, side: Side) -> tuple[jax.Array, np.ndarray]:
    """[1, x] for each row, and which group each column is in: mean, history or traits."""
    parts = [data.extras[f"{side}_{name}"] for name in ("history", "traits")]
    parts = [jnp.ones((len(parts[0]), 1)), *(part for part in parts if part.shape[1])]
    return jnp.hstack(parts), np.repeat(range(len(parts)), [part.shape[1] for part in parts])


def _weight(data: PartContext, side: Side, precision: Any, coefficients: Any) -> Any:
    """(rows,) 1, or less for a row with no entries, whose history is only a guess."""
    doubt = data.extras[f"doubt_of_{side}s"]
    effects = coefficients[1 : 1 + len(doubt)]
    unexplained = jnp.sum(doubt[:, None] * (effects @ precision) * effects) / (data.rank + 1)
    return jnp.where(data.counts(side) > 0, 1, 1 / (1 + unexplained))


def _site(name: str, normal: dist.Distribution, mean: Any, weight: jax.Array) -> jax.Array:
    """A site of rows around `mean`, each with `weight` times the precision of `normal`."""
    move = dist.transforms.AffineTransform(mean, weight[:, None] ** -0.5)
    rows = normal.expand([len(weight)]).to_event(1)
    return numpyro.sample(name, dist.TransformedDistribution(rows, move))


def _by_column(shrinkage: jax.Array, groups: np.ndarray) -> jax.Array:
    return jnp.append(_MEAN_SHRINKAGE, shrinkage)[groups]
