"""How the rows of users and items, their factors and bias, are distributed."""

from probrec.models.priors.hierarchical import Hierarchical
from probrec.models.priors.normal import Normal
from probrec.models.priors.prior import Prior

__all__ = ["Hierarchical", "Normal", "Prior"]
