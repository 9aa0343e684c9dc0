"""`evaluate` and `compare`: fits against test data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probrec.analysis.evaluation import metrics
from probrec.analysis.evaluation.metrics import Estimate
from probrec.analysis.selection.propensities import of_entries
from probrec.data import Interactions, require_entries
from probrec.data.cleaning import cell_keys
from probrec.data.ids import match
from probrec.data.inclusion import inclusion_chances
from probrec.data.kinds import kind_named, require_kind
from probrec.ops.settings import Count, checked
from probrec.results import predicting
from probrec.results.fit import Fit
from probrec.results.ranking import in_tail

Estimates = dict[str, Estimate | float]


def evaluate(
    fit: Fit,
    test: Interactions,
    k: int | Sequence[int] | None = 10,
    *,
    threshold: float | None = None,
    interval: float | None = 0.9,
    propensities: Any = None,
    **listing: Any,
) -> pd.Series:
    """A fit's metrics on test data, with a standard error, `name_se`, over users.

    Args:
        k: the length of the lists, several lengths, or None to skip the lists.
        threshold: the lowest relevant value. By default three quarters of the way up the rating
            scale; for events and counts, every test item is relevant.
        interval: the probability of a posterior's intervals, or None to skip them.
        propensities: each test entry's chance of being rated, in any form that `reweight` takes.
            They add estimates for all cells from a self-selected test: inverse-propensity
            `ips_rmse` and `ips_mae`; self-normalised `snips_rmse`, `snips_mae`, `snips_recall@k`
            and `snips_log_density`; and `effective_entries`, what the weighted test is worth.
        **listing: passed to `Fit.recommend`, such as `exclude=validation`. By default its
            `context` is the latest training time and each column's commonest value.

    Returns:
        `rmse` and `mae` if the model predicts ratings. For a posterior, `log_density` (the mean
        of `Fit.log_density`), `interval_coverage` and `interval_width`. At each k, over the
        users with a relevant item: `ndcg`, `recall`, `precision`, `hit`, `mrr`, `coverage` of the
        catalogue, `gini`, `tail_share` and `novelty` (bits). Then the `threshold`, and counts:
        test `entries`, those `unknown` to the fit and those `also_in_train`; `users_ranked`
        and `users_skipped`.
    """
    threshold = _threshold([fit], test, threshold)
    weight = _inverse(test, propensities)
    return metrics.with_errors(_estimates(fit, test, k, threshold, interval, weight, listing))


def compare(
    fits: Mapping[Any, Fit],
    test: Interactions,
    k: int | Sequence[int] | None = 10,
    *,
    threshold: float | None = None,
    interval: float | None = 0.9,
    propensities: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """A row of `evaluate`'s metrics for each named fit.

    `name_diff` is the difference from the first fit that has the metric, and `name_diff_se` its
    standard error, paired by user. It is usually far smaller than `name_se`. Every `log_density`
    is on the same levels: those of the test and of all the fits.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError('fits must be a dictionary of named fits, such as {"a": fit_a}.')
    threshold = _threshold(list(fits.values()), test, threshold)
    weight = _inverse(test, propensities)
    references: dict[str, Estimate] = {}
    rows, rivals = [], [fit for fit in fits.values() if _has_density(fit)]
    for fit in fits.values():
        estimates = _estimates(fit, test, k, threshold, interval, weight, options, rivals)
        differences: Estimates = {
            f"{name}_diff": estimate.minus(references.setdefault(name, estimate))
            for name, estimate in estimates.items()
            if isinstance(estimate, Estimate)
        }
        rows.append(pd.concat([metrics.with_errors(estimates), metrics.with_errors(differences)]))
    columns = dict.fromkeys(
        name for row in sorted(rows, key=len, reverse=True) for name in row.index
    )
    return pd.DataFrame(rows, pd.Index(list(fits), name="fit", tupleize_cols=False), list(columns))


def _threshold(fits: list[Fit], test: Interactions, given: float | None) -> float:
    """The lowest relevant value, the same for all the fits."""
    require_entries("test", test)
    if not all(isinstance(fit, Fit) for fit in fits):
        raise ValueError("Only a Fit can be evaluated. Call fit(model, data) first.")
    if given is not None:
        return checked("threshold", given, float)
    # A fit to events says nothing about the test's values; a fit to varied values does.
    varied = [fit.data for fit in fits if fit.data.has_values and np.ptp(fit.data.value)]
    said = {data.kind for data in varied if data.kind}
    kind = test.kind or (min(said) if len(said) == 1 else None)
    if said == {"counts"} and not (test.scale or kind_named(test.source.get("value"))):
        kind = "counts"  # A few counts, loaded apart, can look like stars.
    if require_kind(kind, "Without threshold=, which items are relevant") == "counts":
        return float(test.value[test.value > 0].min(initial=np.inf))
    raters = [fit.data for fit in fits if fit.core.predicts_ratings]
    ranges = [d.rating_range or (d.value.min(), d.value.max()) for d in (test, *raters)]
    low, high = test.scale or (float(np.min(ranges)), float(np.max(ranges)))
    return low + 0.75 * (high - low)


def _inverse(test: Interactions, propensities: Any) -> np.ndarray | None:
    """(entries,) one over the chance of being rated and then, by a split, put in the test."""
    if propensities is None:
        return None
    if _keys(test).has_duplicates:
        raise ValueError(
            "propensities= are for data with one entry a cell. Call merged() before splitting."
        )
    chances = inclusion_chances(test)
    # The split's record also has the users of whom the test holds nothing.
    of_all = chances if test.part is None or test.part.chance is None else test.part.chance
    if (never := np.sum(of_all == 0)) or np.isnan(chances[test.user_index]).any():
        cause = (
            f"{never:,} user(s) have too few entries to be held out"
            if never
            else f"that is not known for the {test.part}"
        )
        raise ValueError(
            f"propensities= needs each rating's chance of being in the test, and {cause}. Use "
            'split(by="random") or kfold, or leave propensities= out.'
        )
    return 1 / (chances[test.user_index] * of_entries(test, propensities))


def _estimates(
    fit: Fit,
    test: Interactions,
    k: Any,
    threshold: float,
    interval: float | None,
    weight: Any,
    listing: Any,
    rivals: Sequence[Fit] = (),
) -> Estimates:
    if k is None and listing:
        raise ValueError(f"With k=None there are no lists, so {', '.join(listing)} has no use.")
    _, user, item = fit.cell_positions(test)
    estimates = _rating_estimates(fit, test, interval, weight, rivals) if test.has_values else {}
    relevant = test.value >= np.array(threshold, test.value.dtype)
    relevant[relevant] = ~_keys(test)[relevant].duplicated()  # An item counts once in a list.
    counts = np.bincount(test.user_index[relevant], minlength=test.n_users)
    if k is not None:
        lengths = checked("k", k, Count | tuple[Count, ...])
        for length in np.atleast_1d(lengths).tolist():
            found = _list_estimates(fit, test, relevant, counts, length, weight, listing)
            estimates |= {f"{name}@{length}": value for name, value in found.items()}

    if weight is not None:
        estimates["effective_entries"] = weight.sum() ** 2 / (weight @ weight)
    listed = pd.Index(cell_keys(user, item, fit.data.shape)[(user >= 0) & (item >= 0)])
    return estimates | {
        "threshold": threshold,
        "entries": len(test),
        "unknown": np.sum(~(fit.known(user, "user") & fit.known(item, "item"))),
        "also_in_train": listed.isin(_keys(fit.data)).sum(),
        "users_ranked": np.count_nonzero(counts),
        "users_skipped": np.count_nonzero(test.user_counts) - np.count_nonzero(counts),
    }


def _keys(data: Interactions) -> pd.Index:
    return pd.Index(cell_keys(data.user_index, data.item_index, data.shape))


def _has_density(fit: Fit) -> bool:
    return fit.is_posterior and fit.core.predicts_ratings and fit.core.generative


def _rating_estimates(
    fit: Fit, test: Interactions, interval: float | None, weight: Any, rivals: Sequence[Fit]
) -> Estimates:
    if not fit.core.predicts_ratings:
        return {}
    mean = metrics.averager(test.user_index, test.n_users)
    uncertain = fit.is_posterior and interval is not None
    predicted = fit.predict(test, interval if uncertain else None)
    errors = predicted["mean"].to_numpy() - test.value
    means = {"": mean}
    if weight is not None:
        cells = len({*fit.data.users, *test.users}) * len({*fit.data.items, *test.items})
        means["ips_"] = metrics.averager(test.user_index, test.n_users, weight, cells)
        means["snips_"] = metrics.averager(test.user_index, test.n_users, weight)
    estimates: Estimates = {}
    for name, average in means.items():
        estimates[f"{name}rmse"] = average(errors**2).root()
        estimates[f"{name}mae"] = average(np.abs(errors))
    if _has_density(fit):
        estimates["log_density"] = mean(predicting.log_density(fit, test, None, rivals))
        if weight is not None:  # It stands for all cells, so none is taken to have been chosen.
            of_any = predicting.log_density(fit, test, False, rivals)
            estimates["snips_log_density"] = means["snips_"](of_any)
    if uncertain:
        # In the fit's precision, so that a value at the scale's end counts as inside.
        lower, upper = predicted[["lower", "upper"]].to_numpy(fit.context.low.dtype).T
        value = test.value.astype(lower.dtype)
        estimates["interval_coverage"] = mean((lower <= value) & (value <= upper))
        estimates["interval_width"] = mean(upper - lower)
    return estimates


def _list_estimates(
    fit: Fit,
    test: Interactions,
    relevant: np.ndarray,
    counts: np.ndarray,
    k: int,
    weight: Any,
    listing: Any,
) -> Estimates:
    lists = fit.recommend(test.users[counts > 0], k, **{"context": fit.typical_context} | listing)
    user, item = (
        match(test.users, pd.Index(lists["user"]), "user"),
        fit.positions(lists["item"], "item"),
    )
    tested = match(test.items, fit.data.items, "item")[item]
    listed = pd.Index(np.where(tested < 0, -1, cell_keys(user, tested, test.shape)))
    wanted = _keys(test)[relevant]
    hits = np.zeros((test.n_users, min(k, fit.data.n_items)), bool)
    hits[user, lists["rank"] - 1] = listed.isin(wanted)

    mean, popularity = metrics.averager(user, test.n_users), fit.context.item_counts
    if fit.data.context is not None:  # A cell may repeat, and its user counts once.
        once = ~_keys(fit.data).duplicated()
        popularity = np.bincount(fit.data.item_index[once], minlength=fit.data.n_items)
    estimates = metrics.list_metrics(hits, counts, k)
    if weight is not None:
        owner, weight = test.user_index[relevant], weight[relevant]
        shares = weight / np.bincount(owner, weight)[owner]
        recalled = wanted.isin(listed)
        estimates["snips_recall"] = metrics.averager(owner, test.n_users, shares)(recalled)
    return {
        **estimates,
        **metrics.catalogue_metrics(item, fit.data.n_items),
        "tail_share": mean(in_tail(popularity)[item]),
        "novelty": mean(np.log2(fit.data.n_users / np.maximum(popularity[item], 1))),
    }
