"""`sensitivity`: what follows from each assumed slope of selection."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import special
from tqdm.auto import tqdm

from probrec.analysis.evaluation.estimates import Estimate, with_errors
from probrec.analysis.selection import all_cells
from probrec.analysis.selection.propensities import FEW_LEVELS, estimate_propensities
from probrec.core import SIDES, Selective
from probrec.data import Interactions, require_entries
from probrec.data.inclusion import chosen
from probrec.fitting import inner_fit
from probrec.models.base import FactorModel
from probrec.models.named import GaussianMF, OrdinalMF
from probrec.models.selection.mnar import MNAR
from probrec.ops.settings import Count, checked
from probrec.results.fit import Fit
from probrec.serving import predicting
from probrec.serving.cell_request import CellRequest
from probrec.solvers.solver import Solver

_USERS = 250  # whose lists are compared. They give the overlap to about 0.01.
_SHORTLIST = 20  # times k, from the untilted list. Items seldom rise to the top k from lower.

Curve = Callable[[float], np.ndarray]
"""The mean ratings of some cells, as a function of the slope."""


def sensitivity(
    train: Interactions | Fit,
    slopes: Sequence[float],
    *,
    ratings: FactorModel | None = None,
    solver: Solver | None = None,
    test: Interactions | None = None,
    k: int = 10,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Assume each slope of selection, and see which conclusions depend on it.

    The table has no measure of fit to `train`: that cannot choose among the slopes.

    Args:
        train: a fit to self-selected ratings, whose predictions are tilted with no refit. Or the
            ratings themselves, to fit `MNAR` at each slope, so that the factors move too.
        slopes: in probits for each unit of rating. The first is the reference, usually 0.
        ratings: the model in `MNAR`; by default ordinal for up to 12 levels, else Gaussian.
        solver, seed: for each fit of `MNAR`.
        test: ratings to score each slope on. Only ratings of randomly shown items can tell which
            slope is right; held-out self-selected ones always favour 0.
        k: the length of the lists.
        progress: whether to show a progress bar.

    Returns:
        A row for each `slope`: the `population_mean` over all cells beside the `observed_mean`;
        `prediction_change`, the root mean square difference from the reference's predictions in
        random cells; `list_overlap`, the share of the reference's top k that stays there, for up
        to 250 users; and, given `test`, `rmse` and `rmse_se`.

    Examples:
        >>> fit = pr.fit(pr.GaussianMF(rank=2), pr.simulate_selection(150, 80).observed)
        >>> pr.sensitivity(fit, [0, 0.5, 1])["population_mean"].is_monotonic_decreasing
        True
    """
    data = train.data if isinstance(train, Fit) else train
    require_entries("train", data)
    slopes, k = checked("slopes", slopes, tuple[float, ...]), checked("k", k, Count)
    if not slopes:
        raise ValueError("slopes is empty. Give some to compare, such as [0, 0.2, 0.4].")
    if test is not None:
        require_entries("test", test)
        if not test.has_values:
            raise ValueError("test has no ratings to score. Name their column with value=.")
    asked = [all_cells.even_cells(data.users, data.items, data), *([] if test is None else [test])]
    users = data.users[np.random.default_rng(0).permutation(data.n_users)[:_USERS]]

    # Both yield, for each slope: the population mean, the lists, and predictions of `asked`.
    def refitted() -> Iterator[tuple[float, pd.DataFrame, list[np.ndarray]]]:
        has_few = data.levels is not None and len(data.levels) <= FEW_LEVELS
        model = ratings or (OrdinalMF() if has_few else GaussianMF(rank=10))
        for slope in tqdm(slopes, "Slopes", disable=not progress):
            # With one seed, the fits share their random numbers and differ by the slope alone.
            result = inner_fit(MNAR(model, slope), data, solver, seed)
            mean = result.model.population_mean(result.draws, result.context)
            lists = result.recommend(users, k, context=result.typical_context)
            yield mean, lists, [result.predict(cells)["mean"].to_numpy() for cells in asked]

    def tilted(base: Fit) -> Iterator[tuple[float, pd.DataFrame, list[np.ndarray]]]:
        if ratings is not None or solver is not None:
            raise ValueError("A fit has its model and solver. Leave ratings= and solver= out.")
        listed = base.recommend(users, _SHORTLIST * k, context=base.typical_context)[[*SIDES]]
        context = pd.DataFrame(base.typical_context, listed.index)
        of_listed, *of_asked = curves(base, listed.join(context), *asked)
        for slope in slopes:
            means = [predicting.clipped(base, curve(slope)) for curve in of_asked]
            ranked = listed.iloc[np.argsort(-of_listed(slope), stable=True)]
            yield means[0].mean(), ranked.groupby("user", sort=False).head(k), means

    outcomes, rows = list(tilted(train) if isinstance(train, Fit) else refitted()), []
    (_, first_lists, first), observed = outcomes[0], chosen(data)
    for slope, (mean, lists, predictions) in zip(slopes, outcomes, strict=True):
        in_both = lists.merge(first_lists, on=[*SIDES])
        row = {
            "slope": slope,
            "population_mean": mean,
            "observed_mean": np.average(observed.value.astype(float), weights=observed.weight),
            "prediction_change": np.sqrt(np.mean((predictions[0] - first[0]) ** 2)),
            "list_overlap": len(in_both) / len(lists) if len(lists) else np.nan,
        }
        if test is not None:
            squares = Estimate.mean(
                (predictions[1] - test.value) ** 2, test.user_index, test.n_users
            )
            row |= dict(with_errors({"rmse": squares.root()}))
        rows.append(row)
    return pd.DataFrame(rows)


def curves(base: Fit, *cell_sets: Interactions | pd.DataFrame) -> list[Curve]:
    """A `Curve` for each set of cells, with no refit, by Tukey's factorization.

        P(r) = p P(r | rated) + (1 - p) P(r | not rated),    p = P(rated)
        P(r | not rated) is proportional to P(r | rated) exp(-b r)

    b is the slope in logits. With z = Phi^-1(p), d logit(p) / dz = phi(z) / (p (1 - p)), which
    converts the slope in probits. So a cell that was less likely to be rated moves further, and so
    does one whose rating is less certain. A continuous rating is treated as normal, and the tilt
    then lowers its mean by b times its variance.
    """
    base.require_generative("A tilt")
    if base.model.has(Selective) or not base.model.predicts_ratings:
        raise ValueError(
            "A tilt starts from an uncorrected fit to ratings, such as one of MF(), not from "
            f"{type(base.model).__name__}."
        )
    propensities = estimate_propensities(base.data)

    def pooled(moments: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        means, variances = np.array(moments, float)
        return np.column_stack([means.mean(0), means.var(0) + variances.mean(0)])

    def curve(cells: Interactions | pd.DataFrame) -> Curve:
        p = propensities(cells).clip(1e-9, 0.99)  # b is infinite at 0 and 1.
        to_logits = np.exp(-(special.ndtri(p) ** 2) / 2) / np.sqrt(2 * np.pi) / (p * (1 - p))
        if predicting.form_of(base.scorer.draws).levels is None:
            asked = CellRequest.of(base.scorer, cells).cells
            means, variances = base.scorer.draws.map(predicting.moments_of, pooled, asked).T
            return lambda slope: means - (1 - p) * slope * to_logits * variances
        table = base.probabilities(cells).clip(lower=0)
        rated, levels = table.to_numpy(), table.columns.to_numpy()
        logs, of_rated = np.log(rated + 1e-12), p * (rated @ levels)

        def over_levels(slope: float) -> np.ndarray:
            logits = logs - np.outer(slope * to_logits, levels)
            return of_rated + (1 - p) * (special.softmax(logits, axis=1) @ levels)

        return over_levels

    return [curve(cells) for cells in cell_sets]
