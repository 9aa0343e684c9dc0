"""All that solvers know of models."""

from probrec.models.base import story
from probrec.models.base.capabilities import (
    AllCells,
    Conjugate,
    Factored,
    Neighbourhood,
    PartsBased,
)
from probrec.models.base.context import (
    SIDES,
    Cells,
    Context,
    Params,
    Side,
    opposite,
    select_rows,
    side_of,
)
from probrec.models.base.model import (
    Baseline,
    FactorModel,
    Factors,
    Model,
    Recommender,
    Validate,
    dot,
)

__all__ = [
    "SIDES",
    "AllCells",
    "Baseline",
    "Cells",
    "Conjugate",
    "Context",
    "FactorModel",
    "Factored",
    "Factors",
    "Model",
    "Neighbourhood",
    "Params",
    "PartsBased",
    "Recommender",
    "Side",
    "Validate",
    "dot",
    "opposite",
    "select_rows",
    "side_of",
    "story",
]
