"""How the rows of users and items, their factors and bias, are distributed."""

from probrec.models.priors.base import Prior
from probrec.models.priors.hierarchical import Hierarchical
from probrec.models.priors.normal import Normal

__all__ = ["Hierarchical", "Normal", "Prior"]
