"""The parts of a composed model, held together."""

from typing import NamedTuple

from probrec.core import Context
from probrec.models.intercept import Intercept
from probrec.models.likelihoods import Likelihood
from probrec.models.priors import Prior
from probrec.models.terms.term import Block, Term


class Assumptions(NamedTuple):
    """What a composed model is made of."""

    likelihood: Likelihood
    factor_prior: Prior
    terms: tuple[Term, ...] = ()

    @property
    def blocks(self) -> list[Block]:
        return [block for term in self.terms for block in term.blocks()]

    def intercept(self, data: Context) -> Intercept | None:
        """The intercept, if sampled. Biases with a learned mean need none, unless terms do."""
        intercept = self.likelihood.intercept(data)
        is_redundant = self.factor_prior.has_mean and not self.terms
        return None if is_redundant and intercept and intercept.is_added else intercept
