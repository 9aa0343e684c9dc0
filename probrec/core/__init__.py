"""All that the solvers, the scorers and the storage know of models."""

from probrec.core import numpyro_model, padding
from probrec.core.capabilities import (
    AllCells,
    Augmented,
    Conjugate,
    Estimable,
    Factored,
    Linked,
    PartsBased,
    Selective,
    TwoStage,
    visits_entries,
)
from probrec.core.component import Component
from probrec.core.context import (
    SIDES,
    Array,
    Cells,
    Context,
    Params,
    PartContext,
    Scalar,
    Side,
    opposite,
    side_of,
)
from probrec.core.factors import Factors, dot
from probrec.core.feature_use import described
from probrec.core.hyperparameters import Open, Path, Survey
from probrec.core.level_distribution import LevelDistribution
from probrec.core.lookups import Lookup
from probrec.core.recommender import Generative, Recommender
