"""Matrix factorization for ratings that are ordered levels."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from probrec.data import Interactions
from probrec.models import priors
from probrec.models.base import SIDES, Context, FactorModel, Params, Validate
from probrec.ops.search import line_search
from probrec.ops.settings import Positive, Whole

_MOST_LEVELS = 30


def level_counts(levels: np.ndarray, values: np.ndarray, weights: Any = None) -> np.ndarray:
    """(levels,) how many of the values are nearest to each."""
    index = np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
    return np.bincount(index, weights, len(levels))


class OrderedLevels(dist.Distribution):
    """Takes the value `levels[k]` or less with probability `sigmoid(cutpoints[k] - affinity)`."""

    arg_constraints: ClassVar[dict[str, Any]] = {"affinity": constraints.real}  # type: ignore[misc]
    support = constraints.real
    pytree_data_fields = ("affinity", "cutpoints", "levels")

    def __init__(self, affinity: jax.Array, cutpoints: jax.Array, levels: jax.Array) -> None:
        self.affinity, self.cutpoints, self.levels = affinity, cutpoints, levels
        super().__init__(batch_shape=jnp.shape(affinity), validate_args=False)

    @property
    def probs(self) -> jax.Array:
        """(..., levels) the probability of each level."""
        below = jax.nn.sigmoid(self.cutpoints - self.affinity[..., None])
        return jnp.diff(below, prepend=0.0, append=1.0)

    def expect(self, outcomes: Any) -> jax.Array:
        """The expectation of `outcomes[k]`, which may broadcast against the cells, over levels."""
        above: list[Any] = [
            1.0,
            *(jax.nn.sigmoid(self.affinity - cut) for cut in self.cutpoints),
            0.0,
        ]
        terms = (outcome * (above[k] - above[k + 1]) for k, outcome in enumerate(outcomes))
        return sum(terms, jnp.zeros_like(self.affinity))

    @property
    def mean(self) -> jax.Array:
        return self.expect(self.levels)

    @property
    def variance(self) -> jax.Array:
        mean = self.mean
        return self.expect([(level - mean) ** 2 for level in self.levels])

    def index(self, value: Any) -> jax.Array:
        """The position of the level nearest to each value."""
        borders = (self.levels[1:] + self.levels[:-1]) / 2
        return jnp.searchsorted(borders, value, method="compare_all")

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        # sigmoid(a) - sigmoid(b) = sigmoid(a) sigmoid(-b) (1 - exp(b - a)), which keeps the tails.
        edges, k = jnp.pad(self.cutpoints, 1, constant_values=(-1e4, 1e4)), self.index(value)
        log_prob = jnp.log(-jnp.expm1(-jnp.diff(edges)))[k]
        log_prob += jax.nn.log_sigmoid(edges[k + 1] - self.affinity)
        log_prob += jax.nn.log_sigmoid(self.affinity - edges[k])
        is_level = jnp.abs(value - self.levels[k]) <= 1e-5 * jnp.abs(self.levels).max()
        return jnp.where(is_level, log_prob, -jnp.inf)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        latent = self.affinity + jax.random.logistic(key, sample_shape + self.batch_shape)
        return self.levels[jnp.searchsorted(self.cutpoints, latent, method="compare_all")]


class OrdinalMF(FactorModel):
    """A rating is the level in which a noisy affinity falls.

        p_u, q_i ~ Normal(0, prior_scale^2 I)        b_u, b_i ~ Normal(0, bias_scale^2)
        P(r_ui <= level k) = sigmoid(c_k - b_u - b_i - p_u . q_i), with ordered cut points c

    Its MAP minimises the cumulative-logit loss with a ridge penalty of 1 / prior_scale^2.
    `Fit.probabilities` gives each level's probability.

    Args:
        rank: the length of the factors.
        prior_scale, bias_scale: in logits. A number is fixed. One left out is chosen on a
            validation part of the training data by a point solver, and learned by the others.
            A learned `prior_scale` has a floor, which falls as rows get more entries: on sparse
            data SVI would otherwise shrink it until weak but real tastes are lost.
        levels: the possible ratings, at most 30; by default those in the training data.
    """

    rank: Whole = 10
    prior_scale: Positive | None = None
    bias_scale: Positive | None = None
    levels: tuple[float, ...] | None = None

    def prior(self, data: Context) -> None:
        if self.prior_scale is None:
            prior_scale = numpyro.sample("prior_scale", dist.Pareto(data.extras["floor"], 2.0))
        else:
            prior_scale = numpyro.deterministic("prior_scale", self.prior_scale)
        bias_scale = priors.scale("bias_scale", self.bias_scale, 0.4)
        cuts = len(numpyro.deterministic("levels", jnp.array(self.levels))) - 1
        if cuts:
            # The middle cut point and the logarithms of the gaps are normal. Built outwards from
            # the middle, a rare end level's cut point can move without dragging the others.
            middle = numpyro.sample("middle_cutpoint", dist.Normal(0.0, 3.0))
            prior = dist.Normal(jnp.log(4 / cuts), 1.0).expand((cuts - 1,)).to_event(1)
            log_gaps = numpyro.sample("log_gaps", prior) if cuts > 1 else jnp.zeros(0)
            offsets = jnp.pad(jnp.cumsum(jnp.exp(log_gaps)), (1, 0))
            numpyro.deterministic("cutpoints", middle + offsets - offsets[cuts // 2])
        for side in SIDES:
            priors.normal_rows(f"{side}_bias", bias_scale, len(data.counts(side)))
            priors.normal_rows(f"{side}_factors", prior_scale, len(data.counts(side)), self.rank)

    def cell(self, params: Params, user: Any, item: Any) -> OrderedLevels:
        cutpoints = params.get("cutpoints", jnp.zeros(0))
        return OrderedLevels(self.affinity(params, user, item), cutpoints, params["levels"])

    def adapt(self, data: Interactions) -> Self:
        priors.require_values(self, data)
        seen = np.unique(data.value).astype(float)
        levels = seen if self.levels is None else np.unique(self.levels)
        if len(levels) > _MOST_LEVELS:
            raise ValueError(
                f"OrdinalMF takes at most {_MOST_LEVELS} levels, and there are {len(levels):,}. "
                "Use GaussianMF or HierarchicalMF, or round the values."
            )
        strays = [value for value in seen if not np.isclose(value, levels, atol=0).any()]
        if strays:
            raise ValueError(f"The value {strays[0]:g} is not in levels=. Add it, or leave it out.")
        return self.replace(levels=levels)

    def extras(self, data: Interactions) -> Params:
        counts = level_counts(np.array(self.levels), data.value, data.weight)
        shares = (counts / counts.mean() + 0.01) / (1.01 * len(counts))
        # The penalty that suits a fit grows with the noise in the listed cells.
        floor = 2.2 * priors.noise_norm(dataclasses.replace(data, weight=None)) ** -0.5
        return {"level_shares": shares, "floor": min(floor, 1.0)}

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        return extras

    def units(self, data: Context) -> dict[str, Any]:
        return {f"{side}_{part}": 1.0 for side in SIDES for part in ("bias", "factors")}

    def starts(self, data: Context) -> Params:
        below = jnp.cumsum(data.extras["level_shares"])[:-1]
        cutpoints = 1.2 * jax.scipy.special.logit(below)
        starts = {"prior_scale": 1.1 * data.extras["floor"], "bias_scale": 0.8}
        if len(cutpoints):
            starts["middle_cutpoint"] = cutpoints[len(cutpoints) // 2]
            starts["log_gaps"] = jnp.log(jnp.diff(cutpoints))
        return starts

    def settle(self, data: Interactions, validate: Validate) -> Self:
        """Search for the factors' scale. An open bias scale is 0.8 logits."""
        model = self.replace(bias_scale=self.bias_scale or 0.8)
        if self.prior_scale is not None:
            return model
        start = (0.45 * priors.noise_norm(data)) ** -0.5
        best = line_search(lambda sd: validate(model.replace(prior_scale=sd)), start, 1.25, calls=6)
        return model.replace(prior_scale=best)
