"""`sensitivity`: what follows from each assumed slope of selection."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from probrec.analysis.evaluation.scoring import evaluate
from probrec.data import Interactions, require_entries
from probrec.fitting import fit
from probrec.models.base import FactorModel
from probrec.models.selection.mnar import MNAR, rating_model
from probrec.ops.settings import Count, checked
from probrec.solvers.base import Solver

_CELLS = 2**14
_USERS = 1000


def sensitivity(
    train: Interactions,
    slopes: Sequence[float],
    *,
    ratings: FactorModel | None = None,
    solver: Solver | None = None,
    test: Interactions | None = None,
    k: int = 10,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Fit `MNAR` at each slope, and see which conclusions depend on it.

    The table has no measure of fit to `train`: that cannot choose among the slopes.

    Args:
        slopes: in probits for each unit of rating. The first is the reference, usually 0.
        ratings: the rating model; by default ordinal for up to 12 levels, else Gaussian.
        test: ratings to score each fit on. Only ratings of randomly shown items can tell which
            slope is right; held-out self-selected ones always favour 0.
        k: the length of the lists.

    Returns:
        A row for each `slope`: the `population_mean` over all cells beside the `observed_mean`;
        `prediction_change`, the root mean square difference from the reference's predictions in
        random cells; `list_overlap`, the share of the reference's top k that stays there, for up
        to 1,000 users; and, given `test`, `rmse` and `rmse_se`.
    """
    require_entries("train", train)
    slopes, k = checked("slopes", slopes, tuple[float, ...]), checked("k", k, Count)
    if not slopes:
        raise ValueError("slopes is empty. Give some to compare, such as [0, 0.2, 0.4].")
    ratings = rating_model(train) if ratings is None else ratings
    random = np.random.default_rng(0)
    user, item = random.integers(train.shape, size=(_CELLS, 2)).T
    cells = pd.DataFrame({"user": train.users[user], "item": train.items[item]})
    users = train.users[random.permutation(train.n_users)[:_USERS]]

    rows, reference = [], None
    for slope in tqdm(slopes, "Slopes", disable=not progress):
        # With one seed, the fits share their random numbers and differ by the slope alone.
        result = fit(MNAR(ratings, slope), train, solver, seed=seed, progress=False)
        usual = result.typical_context
        means = result.predict(cells.join(pd.DataFrame(usual, cells.index)))["mean"]
        lists = result.recommend(users, k, context=usual)[["user", "item"]]
        reference = reference or (means, lists)
        row = {
            "slope": slope,
            "population_mean": result.model.population_mean(result.draws, result.context),
            "observed_mean": float(result.context.center),
            "prediction_change": np.sqrt(np.mean((means - reference[0]) ** 2)),
            "list_overlap": len(lists.merge(reference[1])) / len(lists) if len(lists) else np.nan,
        }
        if test is not None:
            row |= dict(evaluate(result, test, None, interval=None)[["rmse", "rmse_se"]])
        rows.append(row)
    return pd.DataFrame(rows)
