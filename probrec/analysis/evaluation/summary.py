"""Means over folds, with standard errors that allow for the folds' sharing their training data."""

import numpy as np
import pandas as pd
from scipy.special import stdtr

from probrec.analysis.evaluation.registry import Metric
from probrec.analysis.evaluation.tables import Table, stacked, tabled


def corrected_error(by_fold: pd.Series, held_ratio: float) -> float:
    """The standard error of the mean of J folds, by Nadeau and Bengio (2003).

    variance = (1 / J + held_ratio) * the folds' variance
    """
    return float(np.sqrt((1 / max(by_fold.count(), 1) + held_ratio) * by_fold.var()))


def summarize(runs: pd.DataFrame, reference: object = None) -> Table:
    """A row for each model of `cross_validate`'s result, or for each group and model.

    Folds share training data, so their scores are correlated, and more of them cannot make the
    error vanish. With J folds the mean's variance is taken as (1 / J + held_ratio) times that of
    the folds (Nadeau and Bengio, 2003). Seeds bring no new data, so a fold's are averaged first.

    Args:
        runs: that result, or some of its rows.
        reference: the model to take differences from; by default the first that has the metric.

    Returns:
        Each metric's mean and `name_se`; `name_diff` and `name_diff_se`, paired by fold; and
        `name_diff_p`, the two-sided p-value by Student's t with J - 1 degrees of freedom. With one
        fold, `name_se` is over its users. Counts are averaged, and `folds` is J.

    Examples:
        >>> models = {"mean": pr.GlobalMean(), "kNN": pr.ItemKNN()}
        >>> runs = pr.cross_validate(models, pr.simulate_ratings(), 3, k=None, progress=False)
        >>> gain = pr.summarize(runs).loc["kNN", ["rmse_diff", "rmse_diff_se", "rmse_diff_p"]]
    """
    if not (isinstance(runs, pd.DataFrame) and {"model", "fold", "held_ratio"} <= set(runs)):
        raise ValueError(
            "Pass cross_validate's frame, with its columns model, fold and held_ratio."
        )
    keys = ["group", "model"] if "group" in runs else ["model"]
    if reference is not None and reference not in (models := list(runs["model"].unique())):
        raise ValueError(f"reference must be one of {models}, not {reference!r}.")
    runs, rows = runs.drop(columns="seed", errors="ignore"), dict[tuple, dict[str, float]]()
    for group, of_group in runs.groupby(keys[:-1], sort=False) if keys[1:] else [((), runs)]:
        by_fold = {
            model: own.drop(columns=keys).groupby("fold").mean(numeric_only=True)
            for model, own in of_group.groupby("model", sort=False)
        }
        references = [own for model, own in by_fold.items() if reference in (None, model)]
        rows |= {(*group, model): _row(own, references) for model, own in by_fold.items()}
    index = pd.DataFrame(list(rows), columns=keys).set_index(keys).index
    return tabled(stacked(list(rows.values())), index, runs.attrs.get("named", False))


def _row(own: pd.DataFrame, references: list[pd.DataFrame]) -> dict[str, float]:
    """One model's summary, from its scores by fold. The first reference with a metric serves."""
    row = own.mean().to_dict() | {"folds": len(own)}
    ratio = row.pop("held_ratio")
    for name in filter(Metric.named, own):
        base = next((r[name] for r in references if r[name].notna().any()), np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):  # A log density may be -inf.
            gain = own[name] - base
            if len(own) > 1:
                row[f"{name}_se"] = corrected_error(own[name], ratio)
            row[f"{name}_diff"] = gain.mean()
            row[f"{name}_diff_se"] = error = corrected_error(gain, ratio)
            t = np.divide(gain.mean(), error)
            row[f"{name}_diff_p"] = 2 * stdtr(gain.count() - 1, -np.abs(t))
    return row
