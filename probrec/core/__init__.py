"""All that the solvers, the scorers and the storage know of models."""

from probrec.core import numpyro_model, padding
from probrec.core.capabilities import (
    AllCells,
    Augmented,
    Conjugate,
    Estimable,
    Factored,
    FromHistories,
    PartsBased,
    Selective,
    is_conjugate,
    visits_entries,
)
from probrec.core.component import Component
from probrec.core.context import (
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
from probrec.core.histories import Contributions, Histories, Scorer
from probrec.core.hyperparameters import Open, Path, Survey
from probrec.core.lookups import Lookup
from probrec.core.recommender import Factors, Generative, Recommender, Trial, Validate, dot

__all__ = [
    "SIDES",
    "AllCells",
    "Augmented",
    "Cells",
    "Component",
    "Conjugate",
    "Context",
    "Contributions",
    "Estimable",
    "Factored",
    "Factors",
    "FromHistories",
    "Generative",
    "Histories",
    "Lookup",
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
    "numpyro_model",
    "opposite",
    "padding",
    "select_rows",
    "side_of",
    "visits_entries",
]
