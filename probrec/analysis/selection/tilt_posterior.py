"""Approximate posteriors of the tilt's parameters under their hierarchical normal priors."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from probrec.models.selection.tilted import ROW_WIDTH

_MOST_STEPS = 40  # It only bounds the cost if the steps oscillate.
_TOLERANCE = 1e-3  # A step's squared length in standard errors, negligible beside their 1.
_ROW_SCALES = ROW_WIDTH * np.linspace(0.04, 6, 100)  # A grid that covers the scale's whole prior.


class Mixture(NamedTuple):
    """A mixture of normal distributions. Each field has a leading axis of components."""

    weights: np.ndarray
    means: np.ndarray
    precisions: np.ndarray

    @classmethod
    def posterior(cls, information: np.ndarray, linear: np.ndarray, prior_sds: np.ndarray) -> Self:
        """The posterior of x under equally likely priors Normal(0, diag(prior_sds[k])^2).

        The likelihood is exp(linear . x - x' information x / 2). Under prior k, the posterior has
        precision P = information + diag(prior_sds[k])^-2 and mean m = P^-1 linear. Its weight is
        the marginal likelihood, exp(m . linear / 2) / (sqrt(det P) prod(prior_sds[k])).
        """
        precisions = information + np.eye(len(linear)) / prior_sds[:, None] ** 2
        means = np.linalg.solve(precisions, linear)
        log_evidence = (means @ linear - np.linalg.slogdet(precisions)[1]) / 2
        log_evidence -= np.log(prior_sds).sum(1)
        return cls(special.softmax(log_evidence), means, precisions)

    def sample(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(count, dimensions) draws, and the component that each came from."""
        components = random.choice(len(self.weights), count, p=self.weights)
        noise = random.standard_normal((count, self.means.shape[1], 1))
        # If P = L L', then L'^-1 noise has the covariance P^-1.
        upper = np.linalg.cholesky(self.precisions[components]).mT
        return self.means[components] + np.linalg.solve(upper, noise)[..., 0], components


def laplace(
    gradients_at: Callable[[np.ndarray], np.ndarray], prior_sds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Mixture]:
    """Expand a log likelihood to second order around the posterior mean, by Fisher scoring.

    With G the entries' gradients at x0, the information is estimated by G'G, and the likelihood by
    exp((G'G x0 + G'1) . x - x' G'G x / 2). The posterior under that is a `Mixture`, whose mean is
    the next x0. An optimizer cannot stand in for this: it would find the mode, which under a
    hierarchical prior lies at zero whenever the evidence is weak.

    Args:
        gradients_at: gives (entries, dimensions), the gradient of each entry's log likelihood.
        prior_sds: (components, dimensions) as in `Mixture.posterior`.

    Returns:
        The point of expansion, the information there, and the posterior.
    """
    following = previous_step = np.zeros(prior_sds.shape[1])
    step_size = 1.0
    for _ in range(_MOST_STEPS):
        point = following
        gradients = gradients_at(point)
        information = gradients.T @ gradients
        linear = information @ point + gradients.sum(0)
        posterior = Mixture.posterior(information, linear, prior_sds)
        step = posterior.weights @ posterior.means - point
        if step @ information @ step < _TOLERANCE:
            break
        # Halve the step after an overshoot, and otherwise let it recover slowly. No parameter moves
        # by more than 1 at once, since the expansion only holds nearby.
        has_reversed = step @ information @ previous_step < 0
        step_size = step_size / 2 if has_reversed else min(1.25 * step_size, 1)
        following = point + step_size * step / max(1, np.abs(step).max())
        previous_step = step
    return point, information, posterior


def row_tilts(
    row: np.ndarray,
    gradients: np.ndarray,
    precisions: np.ndarray,
    rows: int,
    count: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """`count` draws of a scale s, and of the effects x ~ Normal(0, s^2) of `rows` rows.

    Each entry gives its row's effect the likelihood exp(gradient x - precision x^2 / 2). With g and
    h the sums of those over a row, the effect's posterior has variance v = 1 / (h + s^-2) and mean
    v g, and the row adds (g^2 s^2 / (1 + h s^2) - log(1 + h s^2)) / 2 to the log likelihood of s.

    In g^2, each entry's own square is replaced by its expectation, the precision. So only pairs of
    entries in one row bear on s, and an underestimated noise is not mistaken for effects.
    """
    gradient, precision = np.bincount(row, gradients, rows), np.bincount(row, precisions, rows)
    squared = gradient**2 - np.bincount(row, gradients**2, rows) + precision
    has_pairs = np.bincount(row, minlength=rows) > 1
    prior_variances = _ROW_SCALES[:, None] ** 2
    ratios = precision[has_pairs] * prior_variances
    by_row = squared[has_pairs] * prior_variances / (1 + ratios) - np.log1p(ratios)
    log_posterior = (by_row.sum(1) - (_ROW_SCALES / ROW_WIDTH) ** 2) / 2
    scales = random.choice(_ROW_SCALES, count, p=special.softmax(log_posterior))
    variances = 1 / (precision + scales[:, None] ** -2)
    noise = random.standard_normal(variances.shape)
    return scales, variances * gradient + np.sqrt(variances) * noise
