"""`tune`: a search over a model's settings on validation data."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd
from tqdm.auto import tqdm

from probrec.analysis.evaluation.scoring import evaluate
from probrec.autotune import guessed
from probrec.data import Interactions, require_entries, split
from probrec.fitting import fit
from probrec.models.base import Recommender
from probrec.models.intake import as_taken
from probrec.results.validation import require_known_users
from probrec.solvers.base import Solver

_LOWER_IS_BETTER = ("rmse", "mae", "gini", "interval_width")


class Tuned(NamedTuple):
    """The chosen model, not yet fitted to all the data, and a row for each trial."""

    model: Any
    trials: pd.DataFrame


def tune(
    model: Recommender,
    data: Interactions,
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    solver: Solver | None = None,
    validation: Interactions | float = 0.2,
    metric: str | None = None,
    seed: int = 0,
    progress: bool = True,
    **settings: Iterable[Any],
) -> Tuned:
    """Try every combination of some settings, and choose the best on validation data.

    Args:
        grid, **settings: the values to try, as `{"rank": [4, 8]}` or as `rank=[4, 8]`. By default
            half, once and twice the model's rank. Scales left open are chosen in each trial.
        validation: held-out entries, or the share of `data` to hold out: by user or by time if
            `data` was split so, and else at random.
        metric: one of `evaluate`'s; by default "rmse" for ratings and else "ndcg@10".
    """
    require_entries("data", data)
    grid, adapted = {**(grid or {}), **settings}, model.adapt(as_taken(model, data))
    if not grid and (rank := guessed(adapted, as_taken(model, data)).fields().get("rank")):
        grid = {"rank": sorted({max(rank // 2, 1), rank, 2 * rank})}
    if unknown := grid.keys() - model.fields().keys():
        raise ValueError(
            f"{type(model).__name__} has no setting {unknown.pop()!r}. "
            f"It has: {', '.join(model.fields())}."
        )
    grid = {name: list(v) if pd.api.types.is_list_like(v) else [] for name, v in grid.items()}
    if not all(grid.values()):
        raise ValueError("Give each setting a list of the values to try, such as rank=[4, 8].")
    candidates = [
        dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())
    ]
    models = [model.replace(**changes) for changes in candidates]
    if not isinstance(validation, Interactions):
        by = data.part.by if data.part and data.part.by != "item" else "random"
        data, validation = split(data, test=validation, by=by, seed=seed)
    require_entries("validation", validation)
    require_known_users(adapted, data, validation)
    metric = metric or ("rmse" if adapted.predicts_ratings else "ndcg@10")
    name, _, length = metric.partition("@")

    rows = []
    for number in tqdm(range(len(models)), desc="Tuning", disable=not progress):
        result = fit(models[number], data, solver, seed=seed, progress=False)
        scores = evaluate(result, validation, int(length) if length else None)
        if metric not in scores or pd.isna(scores[metric]):
            raise ValueError(
                f"There is no {metric!r} for this model and data. "
                f"Choose from {', '.join(scores.dropna().index)}, or a list metric such as ndcg@10."
            )
        models[number] = result.model
        rows.append(candidates[number] | scores.filter([metric, f"{metric}_se"]).to_dict())
    trials = pd.DataFrame(rows)
    tied = len(trials) > 1 and trials[metric].nunique() == 1
    if tied and scores["unknown"] > len(validation) / 2:
        raise ValueError(
            f"Every trial has the same {metric}, since most validation entries are of users or "
            "items with no training entry. Validate on entries of known ones, or give a share."
        )
    best = trials[metric].argmin() if name in _LOWER_IS_BETTER else trials[metric].argmax()
    return Tuned(models[best], trials)
