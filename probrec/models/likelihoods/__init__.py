"""How a value is distributed around its predictor. Subclass `Likelihood` for one of your own."""

from probrec.models.likelihoods.bernoulli import Bernoulli
from probrec.models.likelihoods.gaussian import Gaussian, LogNormal
from probrec.models.likelihoods.likelihood import Likelihood
from probrec.models.likelihoods.ordinal import Ordinal
from probrec.models.likelihoods.student import StudentT

__all__ = ["Bernoulli", "Gaussian", "Likelihood", "LogNormal", "Ordinal", "StudentT"]
