"""`MF`: any likelihood, prior and terms, and the choice of those that are left out."""

from typing import Self

import numpy as np

from probrec.core import Component, Conjugate
from probrec.data import Interactions
from probrec.models import likelihoods, priors, terms
from probrec.models.assumptions import Assumptions
from probrec.models.composed import Composed
from probrec.models.likelihoods import Likelihood
from probrec.models.likelihoods.ordinal import MOST_LEVELS
from probrec.models.priors import Prior
from probrec.models.terms import Term
from probrec.ops.settings import Whole

_HEAVY_SKEW = 2.0
"""The skewness of an exponential distribution. A tail is heavy if it is longer than that one's."""

_RECURRENCES = 10
"""If each value occurs this often on average, the values are levels even if unevenly spaced."""


class MF(Composed):
    """Matrix factorization from parts, each of which is one assumption.

        predictor = mu + b_u + b_i + p_u . q_i + the terms
        value ~ likelihood(predictor)        [p_u, b_u], [q_i, b_i] ~ factor_prior

    With no arguments it is the most accurate model for the data, and `fit.model` shows each choice.

    Args:
        rank: the length of the factors; by default chosen from the training data.
        likelihood: one of `likelihoods`. By default `Bernoulli` for 0s and 1s, `Ordinal` for a
            scale of up to 30 levels, `LogNormal` for positive values with a heavy tail, and else
            `Gaussian`. With weights it is one of the last two. Under the hierarchical prior, cut
            points and noise (but not `LogNormal`'s) differ between users.
        factor_prior: one of `priors`; by default `Hierarchical()`.
        terms: some of `terms`. By default `Drift()` if the data has times; `[]` for none.

    Examples:
        >>> model = pr.MF(rank=8, likelihood=pr.likelihoods.Ordinal(), terms=[pr.terms.Drift()])
        >>> pr.solvers_for(model)
        ['Gibbs', 'NUTS', 'SVI']
        >>> pr.solvers_for(model.replace(factor_prior=pr.priors.Normal()))
        ['Gibbs', 'ALS', 'MAP', 'NUTS', 'SVI']
    """

    rank: Whole | None = None
    likelihood: Likelihood | None = None
    factor_prior: Prior | None = None
    terms: tuple[Term, ...] | None = None

    @property
    def default_solver(self) -> str:  # type: ignore[override]
        return "Gibbs" if self.has(Conjugate) else "SVI"

    def __post_init__(self) -> None:
        super().__post_init__()
        given: list[tuple[str, object, type, str]] = [
            ("likelihood", self.likelihood, Likelihood, "likelihoods.Ordinal()"),
            ("factor_prior", self.factor_prior, Prior, "priors.Normal()"),
            *(("terms", term, Term, '[terms.Linear("position")]') for term in self.terms or ()),
        ]
        for name, part, kind, example in given:
            if not (isinstance(part, kind) or (part is None and name != "terms")):
                raise ValueError(f"MF's {name} must be like {example}, not {part!r}.")
        if self.rank == 0 and not self.assumptions().factor_prior.has_biases():
            raise ValueError("With rank 0 and no biases, users and items have no rows. Keep one.")
        sites = [block.site for block in self.assumptions().blocks]
        if twice := {site for site in sites if sites.count(site) > 1}:
            raise ValueError(
                f"Two terms have the site {twice.pop()!r}. Drop one, or give it a name=."
            )

    def assumptions(self) -> Assumptions:
        likelihood = self.likelihood or likelihoods.Gaussian()
        return Assumptions(likelihood, self.factor_prior or priors.Hierarchical(), self.terms or ())

    def adapt(self, data: Interactions) -> Self:
        super().adapt(data)
        prior = self.assumptions().factor_prior
        has_mode = not prior.refusal(posterior=False)
        likelihood = self.likelihood or _default_likelihood(data, has_mode)
        chosen = _drift(data) if self.terms is None else self.terms
        return self.replace(
            likelihood=likelihood.adapt(data),
            factor_prior=prior.adapt(data),
            terms=[term.adapt(data) for term in chosen],
        )


def _drift(data: Interactions) -> list[Component]:
    if data.time is None or np.isnan(data.time).all():
        return []
    drift = terms.Drift().adapt(data)
    return [drift] if drift.blocks() else []


def _default_likelihood(data: Interactions, has_mode: bool) -> Likelihood:
    """The likelihood for these values. Users differ in it unless the model is to keep its mode."""
    if data.kind == "counts" and (data.value == 1).all():
        raise ValueError(
            "Every value is 1, so the entries only say what was picked, and MF has no liking to "
            "learn. Use Choice or ImplicitMF, or add the 0s of what was shown and not picked."
        )
    # Gibbs draws one latent value for an entry, which cannot be counted a fraction of a time.
    if data.weight is None or np.isin(data.weight, (0, 1)).all():
        levels = _possible_levels(data)
        if levels == (0, 1):
            return likelihoods.Bernoulli()
        is_bounded = data.kind != "counts" or data.scale is not None
        if is_bounded and 1 < len(levels) <= MOST_LEVELS:
            return likelihoods.Ordinal(levels=levels, per_user=not has_mode, uneven=not has_mode)
    value = data.value.astype(float)
    skew = np.mean((value - value.mean()) ** 3) / (value.std() or 1) ** 3
    if value.min() > 0 and skew > _HEAVY_SKEW:
        return likelihoods.LogNormal()
    return likelihoods.Gaussian(uneven=not has_mode)


def _possible_levels(data: Interactions) -> tuple[float, ...]:
    """Every value that can occur, if the data tells: a nearly full grid, or levels that recur."""
    if data.levels is None or len(known := np.union1d(data.levels, data.scale or ())) < 2:
        return ()
    places = (known - known[0]) / np.diff(known).min()
    if places[-1] > 2 * len(known) or not np.allclose(places, places.round(), atol=1e-3):
        return tuple(known) if len(data) >= _RECURRENCES * len(data.levels) else ()
    grid = np.linspace(known[0], known[-1], round(places[-1]) + 1)
    grid[places.round().astype(int)] = known
    return tuple(grid)
