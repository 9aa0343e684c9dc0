"""The textbook rating models, as compositions. They use no time or context."""

from typing import Self

from probrec.data import Interactions
from probrec.models import likelihoods, priors
from probrec.models.assumptions import Assumptions
from probrec.models.composed import Composed
from probrec.models.priors.floored import Floored
from probrec.ops.settings import Positive, Whole


class GaussianMF(Composed):
    """Ratings are a low-rank matrix plus biases and Gaussian noise.

        p_u, q_i ~ Normal(0, prior_scale^2 I)        b_u, b_i ~ Normal(0, bias_scale^2)
        r_ui ~ Normal(mu + b_u + b_i + p_u . q_i, noise_scale^2), in the observed cells

    Its MAP is regularized matrix factorization: squared error plus a ridge penalty of
    lambda = noise_scale^2 / prior_scale^2 on factors and noise_scale^2 / bias_scale^2 on biases.

    Args:
        rank: the length of the factors; by default chosen from the training data.
        noise_scale, prior_scale, bias_scale: a number is fixed. One left out is chosen from the
            training data before a point solver runs, and learned by the others.
        biases: whether users and items have biases. The global mean `mu` is always there.
        weighted: divide each row's prior variance by its number of ratings, which makes the
            penalty lambda times that number ("weighted-lambda").

    Examples:
        >>> pr.solvers_for(pr.GaussianMF(rank=8))
        ['ALS', 'Gibbs', 'MAP', 'NUTS', 'SGD', 'SVI']
    """

    rank: Whole | None = None
    noise_scale: Positive | None = None
    prior_scale: Positive | None = None
    bias_scale: Positive | None = None
    biases: bool = True
    weighted: bool = False

    default_solver = "ALS"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rank == 0 and not self.biases:
            raise ValueError("A model with rank 0 and no biases is GlobalMean(). Use that.")

    def assumptions(self) -> Assumptions:
        prior = priors.Normal(self.prior_scale, self.bias_scale, self.biases, self.weighted)
        return Assumptions(likelihoods.Gaussian(noise_scale=self.noise_scale), prior)


class Biases(GaussianMF):
    """`mu + b_u + b_i` with shrunken biases: `GaussianMF` at rank 0.

    Every user gets the same order of items.

    Args:
        rank: 0, so that there are no factors.
        noise_scale, bias_scale, weighted: as in `GaussianMF`.
        prior_scale, biases: as in `GaussianMF`. They have no use at rank 0.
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
        rank: the length of the factors; by default chosen from the training data.
        directions: how many singular directions of the 0/1 matrix describe what a row rated.
    """

    rank: Whole | None = None
    directions: Whole = 64

    default_solver = "Gibbs"

    def assumptions(self) -> Assumptions:
        return Assumptions(likelihoods.Gaussian(uneven=True), priors.Hierarchical(self.directions))


class OrdinalMF(Composed):
    """A rating is the level in which a noisy affinity falls.

        p_u, q_i ~ Normal(0, prior_scale^2 I)        b_u, b_i ~ Normal(0, bias_scale^2)
        P(r_ui <= level k) = sigmoid(c_k - b_u - b_i - p_u . q_i), with ordered cut points c

    Its MAP minimises the cumulative-logit loss with a ridge penalty of 1 / prior_scale^2.
    `Fit.probabilities` gives each level's probability.

    Args:
        rank: the length of the factors.
        prior_scale, bias_scale: in logits. A number is fixed. One left out is chosen from the
            training data before a point solver runs, and learned by the others.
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
        super().adapt(data)
        return self.replace(levels=likelihoods.Ordinal(levels=self.levels).adapt(data).levels)
