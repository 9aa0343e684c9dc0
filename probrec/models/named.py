"""The textbook rating models, as compositions. They use no time or context."""

import math
from typing import Any, Self

import numpy as np

from probrec.data import Interactions
from probrec.models import likelihoods, priors, scales
from probrec.models.base import Context, Validate
from probrec.models.composed import Assumptions, Composed
from probrec.models.priors.floored import Floored
from probrec.ops.search import line_search
from probrec.ops.settings import Positive, Whole


class GaussianMF(Composed):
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

    def assumptions(self) -> Assumptions:
        prior = priors.Normal(self.prior_scale, self.bias_scale, self.biases, self.weighted)
        return Assumptions(likelihoods.Gaussian(noise_scale=self.noise_scale), prior)

    def adapt(self, data: Interactions) -> Self:
        scales.require_values(self, data)
        return self

    def settle(self, data: Interactions, validate: Validate) -> Self:
        """Search for each open penalty in turn. The noise scale is the validation error."""
        used = {"prior_scale": self.rank > 0, "bias_scale": self.biases}
        unset = [name for name in used if used[name] and getattr(self, name) is None]
        if self.noise_scale is not None and not unset:
            return self
        spread = float(Context.of(data).spread)
        weight = 1.0 if data.weight is None else float(data.weight.mean())
        penalties = {
            "prior_scale": 0.7 * spread * scales.noise_norm(data),
            "bias_scale": 5 * weight,
        }
        if self.weighted:
            typical_count = len(data) / np.sqrt(data.n_users * data.n_items)
            penalties = {name: penalty / typical_count for name, penalty in penalties.items()}
        searched = unset if self.noise_scale is not None else [name for name in used if used[name]]
        errors = []

        def candidate(noise: float, names: list[str]) -> Any:
            chosen = {name: noise / math.sqrt(penalties[name]) for name in names}
            return self.replace(noise_scale=noise, **chosen)

        for name, factor, calls in (("prior_scale", 1.5, 8), ("bias_scale", 3.0, 4)):

            def error(penalty: float, name: str = name) -> float:
                penalties[name] = penalty
                errors.append(validate(candidate(self.noise_scale or spread, searched)))
                return errors[-1]

            if name in searched:
                penalties[name] = line_search(error, penalties[name], factor, calls)
        return candidate(self.noise_scale or max(min(errors), 1e-3 * spread), unset)


class Biases(GaussianMF):
    """`mu + b_u + b_i` with shrunken biases: `GaussianMF` at rank 0.

    Every user gets the same order of items.
    """

    rank: Whole = 0


class HierarchicalMF(Composed):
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

    def assumptions(self) -> Assumptions:
        return Assumptions(likelihoods.Gaussian(uneven=True), priors.Hierarchical(self.directions))

    def adapt(self, data: Interactions) -> Self:
        scales.require_values(self, data)
        return self


class OrdinalMF(Composed):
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

    def assumptions(self) -> Assumptions:
        likelihood = likelihoods.Ordinal(levels=self.levels, link="logit")
        return Assumptions(likelihood, Floored(self.prior_scale, self.bias_scale))

    def adapt(self, data: Interactions) -> Self:
        scales.require_values(self, data)
        return self.replace(levels=likelihoods.Ordinal(levels=self.levels).adapt(data).levels)

    def settle(self, data: Interactions, validate: Validate) -> Self:
        """Search for the factors' scale. An open bias scale is 0.8 logits."""
        model = self.replace(bias_scale=self.bias_scale or 0.8)
        if self.prior_scale is not None:
            return model
        start = (0.45 * scales.noise_norm(data)) ** -0.5
        best = line_search(lambda sd: validate(model.replace(prior_scale=sd)), start, 1.25, calls=6)
        return model.replace(prior_scale=best)
