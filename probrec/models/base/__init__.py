"""All that solvers know of models."""

from probrec.models.base import room, story
from probrec.models.base.capabilities import (
    AllCells,
    Augmented,
    Conjugate,
    Factored,
    FromHistories,
    PartsBased,
    Selective,
    is_conjugate,
    visits_entries,
)
from probrec.models.base.columns import Lookup
from probrec.models.base.component import Component
from probrec.models.base.context import (
    SIDES,
    Cells,
    Context,
    Params,
    Side,
    Space,
    described,
    opposite,
    select_rows,
    side_of,
)
from probrec.models.base.histories import Contributions, Histories, Scorer
from probrec.models.base.model import (
    Baseline,
    FactorModel,
    Factors,
    Model,
    Recommender,
    Trial,
    Validate,
    dot,
)
from probrec.models.base.survey import Open, Path, Survey

__all__ = [
    "SIDES",
    "AllCells",
    "Augmented",
    "Baseline",
    "Cells",
    "Component",
    "Conjugate",
    "Context",
    "Contributions",
    "FactorModel",
    "Factored",
    "Factors",
    "FromHistories",
    "Histories",
    "Lookup",
    "Model",
    "Open",
    "Params",
    "PartsBased",
    "Path",
    "Recommender",
    "Scorer",
    "Selective",
    "Side",
    "Space",
    "Survey",
    "Trial",
    "Validate",
    "described",
    "dot",
    "is_conjugate",
    "opposite",
    "room",
    "select_rows",
    "side_of",
    "story",
    "visits_entries",
]
