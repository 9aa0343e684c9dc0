"""Addends of the predictor that depend on a cell's time or context."""

from probrec.models.terms.base import Term
from probrec.models.terms.drift import Drift
from probrec.models.terms.group import Group
from probrec.models.terms.linear import Linear

__all__ = ["Drift", "Group", "Linear", "Term"]
