"""Addends of the predictor that depend on a cell's time or context."""

from probrec.models.terms.drift import Drift
from probrec.models.terms.group import Group
from probrec.models.terms.linear import Linear
from probrec.models.terms.term import Term

__all__ = ["Drift", "Group", "Linear", "Term"]
