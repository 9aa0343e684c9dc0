"""Gaussian probabilistic matrix factorization."""

import math
from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.tree_util import Partial

from probrec.data import Interactions
from probrec.models import priors
from probrec.models.base import SIDES, Context, FactorModel, Params, Side, Validate, opposite
from probrec.ops import sampling
from probrec.ops.regression import Residuals, RowConditional
from probrec.ops.search import line_search
from probrec.ops.settings import Positive, Whole

_MEAN_WIDTH = 10.0
"""The prior standard deviation of the global mean, in spreads of the training values."""


def noisy_value(precision: Any, value: jax.Array) -> tuple[Any, jax.Array]:
    """A rating's precision and target in a row's regression."""
    return precision, value


class GaussianMF(FactorModel):
    """Ratings are a low-rank matrix plus biases and Gaussian noise.

        p_u, q_i ~ Normal(0, prior_scale^2 I)        b_u, b_i ~ Normal(0, bias_scale^2)
        r_ui ~ Normal(mu + b_u + b_i + p_u . q_i, noise_scale^2), in the listed cells

    Its MAP is regularized matrix factorization: squared error plus a ridge penalty of
    lambda = noise_scale^2 / prior_scale^2 on factors and noise_scale^2 / bias_scale^2 on biases.

    Args:
        rank: the length of the factors.
        noise_scale, prior_scale, bias_scale: a number is fixed. One left out is chosen on a
            validation part of the training data by a point solver, and learned by the others.
        biases: whether users and items have biases. The global mean `mu` is always there.
        weighted: divide each row's prior variance by its number of ratings, which makes the
            penalty lambda times that number ("weighted-lambda").
    """

    rank: Whole = 16
    noise_scale: Positive | None = None
    prior_scale: Positive | None = None
    bias_scale: Positive | None = None
    biases: bool = True
    weighted: bool = False

    default_solver = "ALS"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.rank or self.biases):
            raise ValueError("A model with rank 0 and no biases is GlobalMean(). Use that.")

    def prior(self, data: Context) -> None:
        typical = self._typical_scales(data)
        scales = {name: priors.scale(name, getattr(self, name), typical[name]) for name in typical}
        numpyro.sample("global_mean", dist.Normal(data.center, _MEAN_WIDTH * data.spread))
        for side in SIDES:
            shrink = jax.lax.rsqrt(self._prior_weight(data, side))
            if self.biases:
                priors.normal_rows(f"{side}_bias", scales["bias_scale"] * shrink, len(shrink))
            sd = scales.get("prior_scale", 1.0) * shrink[:, None]
            priors.normal_rows(f"{side}_factors", sd, len(shrink), self.rank)

    def cell(self, params: Params, user: Any, item: Any) -> dist.Normal:
        return dist.Normal(self.affinity(params, user, item), params["noise_scale"])

    def _prior_weight(self, data: Context, side: Side) -> jax.Array:
        counts = data.counts(side)
        return jnp.maximum(counts, 1) if self.weighted else jnp.ones_like(counts)

    def _typical_scales(self, data: Context) -> dict[str, Any]:
        """The scales this model has, each with the low end of its plausible range."""
        scales = {"noise_scale": 0.2 * data.spread}
        if self.rank:
            scales["prior_scale"] = 0.3 * jnp.sqrt(data.spread)
        if self.biases:
            scales["bias_scale"] = 0.2 * data.spread
        return scales

    def units(self, data: Context) -> dict[str, Any]:
        linear = dict.fromkeys(("global_mean", "user_bias", "item_bias"), data.spread)
        return linear | dict.fromkeys(("user_factors", "item_factors"), jnp.sqrt(data.spread))

    def starts(self, data: Context) -> Params:
        rows = sum(self._prior_weight(data, side).mean() for side in SIDES) / 2
        return {
            "noise_scale": 0.7 * data.spread,
            "prior_scale": 0.35 * jnp.sqrt(data.spread * rows),
            "bias_scale": 0.4 * data.spread * jnp.sqrt(rows),
        }

    def adapt(self, data: Interactions) -> Self:
        priors.require_values(self, data)
        return self

    def identified(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not name.endswith("_factors")]

    # The closed forms. `check_model` holds them to the story above.

    def conditional(self, params: Params, data: Context, side: Side) -> RowConditional:
        other = opposite(side)
        rows, columns = params[f"{side}_factors"], params[f"{other}_factors"]
        offset = jnp.full(len(columns), params["global_mean"])
        scales = jnp.full(self.rank, params.get("prior_scale", 1.0))
        if self.biases:
            rows = jnp.column_stack([rows, params[f"{side}_bias"]])
            columns = jnp.column_stack([columns, jnp.ones(len(columns))])
            offset += params[f"{other}_bias"]
            scales = jnp.append(scales, params["bias_scale"])
        noise = params["noise_scale"]
        return RowConditional(
            rows,
            columns,
            Partial(noisy_value, noise**-2),
            prior_precision=jnp.diag(scales**-2),
            prior_weight=self._prior_weight(data, side) if self.weighted else None,
            offset=offset,
            constant=-data.weights(side).sum() * jnp.log(noise * math.sqrt(2 * math.pi)),
        )

    def unstack(self, rows: jax.Array, side: Side) -> Params:
        bias = {f"{side}_bias": rows[:, -1]} if self.biases else {}
        return {f"{side}_factors": rows[:, : self.rank], **bias}

    def update_rest(
        self, params: Params, data: Context, side: Side, residuals: Residuals, key: Any
    ) -> Params:
        jolts, new = jnp.zeros(2), {}
        if key is not None:
            gammas = self._scale_posteriors(params, data, residuals)
            (jolts,), drawn = sampling.variates(key, [(2,)], [a for a, _ in gammas.values()])
            new = {n: jnp.sqrt(gammas[n][1] / g) for n, g in zip(gammas, drawn, strict=True)}
        elif side == "user":
            new = priors.balanced(params, *(self._prior_weight(data, s) for s in SIDES))
        now, mean = params | new, params["global_mean"]
        vague = (_MEAN_WIDTH * data.spread) ** -2

        def step(pull: Any, precision: Any, jolt: Any) -> jax.Array:
            precision += vague
            return (pull - vague * (mean - data.center)) / precision + jolt / jnp.sqrt(precision)

        errors = residuals.errors.sum() * params["noise_scale"] ** 2
        precision = now["noise_scale"] ** -2
        mean += step(precision * errors, precision * data.weights(side).sum(), jolts[0])
        if self.biases:
            # Trade mean for bias. Predictions stay put, so the step above would take ages to.
            bias, rated = params[f"{side}_bias"], data.counts(side) > 0
            precision = rated * self._prior_weight(data, side) / now["bias_scale"] ** 2
            shift = step(precision @ bias, precision.sum(), jolts[1])
            mean += shift
            new[f"{side}_bias"] = bias - rated * shift
        return new | {"global_mean": mean}

    def _scale_posteriors(self, params: Params, data: Context, residuals: Residuals) -> Params:
        def evidence(name: str) -> tuple[Any, Any]:
            if name == "noise_scale":
                return data.user_weights.sum(), residuals.squares.sum() * params[name] ** 2
            site = "factors" if name == "prior_scale" else "bias"
            rows = [(params[f"{s}_{site}"], self._prior_weight(data, s)) for s in SIDES]
            return sum(a.size for a, _ in rows), sum((w @ a**2).sum() for a, w in rows)

        return {
            name: priors.scale_posterior(typical, *evidence(name))
            for name, typical in self._typical_scales(data).items()
            if getattr(self, name) is None
        }

    def settle(self, data: Interactions, validate: Validate) -> Self:
        """Search for each open penalty in turn. The noise scale is the validation error."""
        used = {"prior_scale": self.rank > 0, "bias_scale": self.biases}
        unset = [name for name in used if used[name] and getattr(self, name) is None]
        if self.noise_scale is not None and not unset:
            return self
        spread = float(Context.of(data).spread)
        weight = 1.0 if data.weight is None else float(data.weight.mean())
        penalties = {
            "prior_scale": 0.7 * spread * priors.noise_norm(data),
            "bias_scale": 5 * weight,
        }
        if self.weighted:
            typical_count = len(data) / np.sqrt(data.n_users * data.n_items)
            penalties = {name: penalty / typical_count for name, penalty in penalties.items()}
        searched = unset if self.noise_scale is not None else [name for name in used if used[name]]
        errors = []

        def candidate(noise: float, names: list[str]) -> Any:
            scales = {name: noise / math.sqrt(penalties[name]) for name in names}
            return self.replace(noise_scale=noise, **scales)

        for name, factor, calls in (("prior_scale", 1.5, 8), ("bias_scale", 3.0, 4)):

            def error(penalty: float, name: str = name) -> float:
                penalties[name] = penalty
                errors.append(validate(candidate(self.noise_scale or spread, searched)))
                return errors[-1]

            if name in searched:
                penalties[name] = line_search(error, penalties[name], factor, calls)
        return candidate(self.noise_scale or max(min(errors), 1e-3 * spread), unset)
