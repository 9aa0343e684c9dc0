"""`evaluate` and `compare`: fits, and other libraries' results, against test data."""

import contextlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from probrec.analysis.evaluation import frames, registry
from probrec.analysis.evaluation.answers import Answers, FitAnswers
from probrec.analysis.evaluation.estimates import Estimate, with_errors
from probrec.analysis.evaluation.groups import Groups, grouped
from probrec.analysis.evaluation.sample import Sample
from probrec.analysis.evaluation.tables import Table, tabled
from probrec.analysis.evaluation.task import Task, UnavailableError
from probrec.analysis.evaluation.tidying import Results
from probrec.analysis.selection.propensities import Propensities
from probrec.data import Interactions, as_interactions
from probrec.data.joining import merge_labels
from probrec.results.fit import Fit
from probrec.serving.new_entries import is_nameless, read_like

Estimates = dict[str, Estimate | float]
_Given = TypeVar("_Given")


def evaluate(
    fit: Fit | Results,
    test: Interactions | pd.DataFrame,
    k: int | Sequence[int] | None = 10,
    *,
    metrics: str | Sequence[str] | None = None,
    train: Interactions | pd.DataFrame | None = None,
    history: Interactions | pd.DataFrame | None = None,
    groups: Groups = None,
    threshold: float | None = None,
    interval: float | None = 0.9,
    propensities: Propensities | None = None,
    imputation: Fit | None = None,
    **listing: Any,
) -> pd.Series | Table:
    """Metrics on test data, each with a standard error, `name_se`, over users.

    Args:
        fit: a `Fit`, or another library's results: a frame of users and items with a "rank" or a
            "score" for lists, or a "prediction" of each test entry; or a dictionary of lists.
        test: the held-out entries. They are matched by raw id.
        k: the length of the lists, several lengths, or None to skip the lists.
        metrics: the names of those to give, such as `["ndcg@100", "auc"]`. By default the usual
            ones that apply. With "warm_" or "cold_" before it, one is of those users alone. One
            that does not apply is NaN, and if none does, the error says why.
        train: what a frame was made from. It tells which items were seen, and which are popular.
        history: entries of the test's users that were not trained on, as from `split_users`.
        groups: what to give a row for each value of: "cold_users", "cold_items", "activity",
            "popularity", a column or feature of the test, or a label for each of its entries. A
            Series is aligned by its index: that of the test's frame, or ids named "user" or "item".
        threshold: the lowest relevant value. By default three quarters of the way up the rating
            scale. For events, counts and leave-one-out splits, every test item is relevant.
        interval: the probability of a posterior's intervals, or None to skip them.
        propensities: each test entry's chance of being rated, in any form that `reweight` takes.
            They add estimates for all cells from a self-selected test: inverse-propensity
            `ips_rmse` and `ips_mae`; self-normalised `snips_rmse`, `snips_mae`, `snips_recall@k`
            and `snips_log_density`; doubly robust `dr_rmse` and `dr_mae`; and `effective_entries`,
            what the weighted test is worth.
        imputation: for the doubly robust estimates, a fit whose ratings stand in for those of all
            cells. By default a cell's loss is that of the test entries with a like prediction.
        **listing: passed to `Fit.recommend`, such as `exclude=validation` or `candidates=test`. By
            default its `context` is the latest training time and each column's commonest value.

    Returns:
        A series or, with `groups`, a `Table`. Of predictions: `rmse` and `mae`; `auc`, `user_auc`,
        `brier` and `log_loss` for 0s and 1s; a posterior's `log_density`, `interval_coverage` and
        `interval_width`. Of lists, at each k: `ndcg`, `recall`, `precision`, `hit`, `mrr`, `map`,
        `coverage`, `gini`, `tail_share` and `novelty`; if named, `graded_ndcg` and `capped_recall`.
        Then the `threshold`, and counts of the test's entries and users and of a frame's faults.
        For `Choice`, `when_next` or `when_any` counts the users who were asked about that pick. It
        follows the test's split or, if there is none, its times, unless `when=` is given.

    Examples:
        >>> train, test = pr.split(pr.simulate_counts(200, 100, 3000))
        >>> fit = pr.fit(pr.Popularity(), train)
        >>> ours = pr.evaluate(fit, test, metrics=["ndcg@10"])
        >>> theirs = pr.evaluate(fit.recommend(), test, train=train)
        >>> bool(ours["ndcg@10"] == theirs["ndcg@10"])
        True
    """
    options = k, metrics, train, history, groups, threshold, interval, propensities, imputation
    labels, found = _estimates([fit], test, *options, listing)
    rows = [with_errors(estimates) for (estimates,) in found]
    return rows[0] if labels is None else tabled(rows, labels, metrics is not None)


def compare(
    fits: Mapping[Hashable, Fit | Results],
    test: Interactions | pd.DataFrame,
    k: int | Sequence[int] | None = 10,
    *,
    metrics: str | Sequence[str] | None = None,
    train: Interactions | pd.DataFrame | None = None,
    history: Interactions | pd.DataFrame | None = None,
    groups: Groups = None,
    threshold: float | None = None,
    interval: float | None = 0.9,
    propensities: Propensities | None = None,
    imputation: Fit | None = None,
    **listing: Any,
) -> Table:
    """A row of `evaluate`'s metrics for each named fit or frame.

    `name_diff` is the difference from the first row that has the metric, and `name_diff_se` its
    standard error, paired by user. It is usually far smaller than `name_se`. Every `log_density`
    is on the same levels: those of the test and of all the fits. Frames are taken to have been made
    from the first fit's data, unless `train` is given.

    Args:
        fits: by name, anything that `evaluate` takes. The first is the reference.
        test, k, metrics, train, history, groups: as in `evaluate`.
        threshold, interval, propensities, imputation, **listing: as in `evaluate`.

    Examples:
        >>> train, test = pr.split(pr.simulate_counts(200, 100, 3000))
        >>> fits = {"popular": pr.fit(pr.Popularity(), train), "kNN": pr.fit(pr.ItemKNN(), train)}
        >>> latex = pr.compare(fits, test, metrics=["ndcg@10", "recall@20"]).to_latex()
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError('fits must be a dictionary of named fits, such as {"a": fit_a}.')
    options = k, metrics, train, history, groups, threshold, interval, propensities, imputation
    labels, found = _estimates(list(fits.values()), test, *options, listing)
    rows = [row for group in found for row in _paired(group)]
    index = pd.Index(list(fits), name="fit", tupleize_cols=False)
    index = index if labels is None else pd.MultiIndex.from_product([labels, index])
    return tabled(rows, index, metrics is not None)


def _paired(group: list[Estimates]) -> Iterable[pd.Series]:
    """A row for each fit, with its differences from the first that has each metric."""
    references: dict[str, Estimate] = {}
    for estimates in group:
        differences: Estimates = {
            f"{name}_diff": estimate.minus(references.setdefault(name, estimate))
            for name, estimate in estimates.items()
            if isinstance(estimate, Estimate)
        }
        yield pd.concat([with_errors(estimates), with_errors(differences)])


def _estimates(
    scored: list[Fit | Results],
    test: Interactions | pd.DataFrame,
    k: int | Sequence[int] | None,
    metrics: str | Sequence[str] | None,
    train: Interactions | pd.DataFrame | None,
    history: Interactions | pd.DataFrame | None,
    groups: Groups,
    threshold: float | None,
    interval: float | None,
    propensities: Propensities | None,
    imputation: Fit | None,
    listing: dict[str, Any],
) -> tuple[pd.Index | None, list[list[Estimates]]]:
    """The groups' labels and, for each group, the estimates of each thing that is scored."""
    groups, propensities = _beside(test, groups), _beside(test, propensities)
    fits, ks = [each for each in scored if isinstance(each, Fit)], registry.lengths(k)
    if train is not None:
        train = as_interactions("train", train)
    elif fits:
        train = fits[0].data
    test = as_interactions("test", read_like(train, test))
    for fit in fits:
        merge_labels(fit.data.labels, test.labels)  # It refuses labels that disagree.
    is_table = hasattr(history, "columns") or isinstance(history, Interactions | None)
    if not is_table or (isinstance(history, Interactions) and is_nameless(history)):
        raise ValueError('Here a history must name its users. Give a frame with a "user" column.')
    named, ranks = registry.asked(metrics, ks)
    if unused := [name for name in listing if not (ranks and (fits or name in frames.FILTERS))]:
        raise ValueError(f"No fit is asked for lists, so {', '.join(unused)} has no use.")
    depth = max([metric.k or 0 for metric in named] or ks, default=0)
    if named and not any(metric.name.startswith("interval") for metric in named):
        interval = None
    task = Task(
        test, fits, train, history, depth, threshold, interval, propensities, imputation, listing
    )
    answers = [_answers(task, each) for each in scored]
    any_cold = train is not None and not answers[0].support["user"][test.user_counts > 0].all()
    cold_are_grouped = isinstance(groups, str) and groups in ("cold_users", "activity")
    wanted = named or registry.defaults(task, ks, any_cold and not cold_are_grouped)

    codes, labels = np.zeros(len(test), bool), None
    if groups is not None:
        codes, labels = grouped(answers[0], groups)
    found: list[list[Estimates]] = [[] for _ in range(1 if labels is None else len(labels))]
    reasons: dict[str, str] = {}
    while answers:  # Each one's predictions and lists are freed before the next one's are made.
        each = answers.pop(0)
        for code, group in enumerate(found):
            sample, estimates = Sample(each, codes == code), {}
            for metric in wanted:
                try:
                    estimates[str(metric)] = metric(sample)
                except UnavailableError as reason:
                    reasons[str(metric)] = str(reason)
            ranked = any(metric.ranks for metric in wanted if str(metric) in estimates)
            group.append(estimates | _counts(sample, ranked or (bool(fits) and not named)))
    if (named or ks) and not any(str(metric) in row for metric in wanted for row in found[0]):
        name = str(wanted[0]) if named else f"ndcg@{ks[0]}"
        raise ValueError(f"There is no {name} here: {reasons[name]}.")
    blank = dict.fromkeys(map(str, named), np.nan)
    return labels, [[blank | estimates for estimates in group] for group in found]


def _beside(test: Interactions | pd.DataFrame, given: _Given) -> _Given:
    """A Series that shares the index of a test's frame, put in that frame's order."""
    if not (isinstance(given, pd.Series) and isinstance(test, pd.DataFrame)):
        return given
    if given.index.names != test.index.names or not test.index.isin(given.index).all():
        return given
    aligned = given if given.index.equals(test.index) else given.loc[test.index]
    return aligned.reset_index(drop=True)


def _answers(task: Task, scored: Fit | Results) -> Answers:
    if isinstance(scored, Fit):
        return FitAnswers(task, scored)
    if isinstance(scored, Mapping | pd.Series) or hasattr(scored, "columns"):
        return frames.FrameAnswers(task, scored)
    raise ValueError(
        f"Only a Fit, or a frame of lists or predictions, can be evaluated, not "
        f"{type(scored).__name__}. Call fit(model, data) first."
    )


def _counts(sample: Sample, ranks: bool) -> Estimates:
    """The numbers of entries and users behind the metrics, and of any faults in the answers."""
    answers, test, entries = sample.answers, sample.task.test, sample.entries
    present = np.bincount(test.user_index[entries], minlength=test.n_users) > 0
    users = sample.ranked if ranks else present
    counts: Estimates = {"threshold": sample.task.threshold} if ranks else {}
    counts["entries"] = entries.sum()
    if ranks:
        counts |= {"users_ranked": int(users.sum()), "users_skipped": int(np.sum(present & ~users))}
    with contextlib.suppress(UnavailableError):
        cold = {side: support == 0 for side, support in answers.support.items()}
        unknown = cold["user"][test.user_index] | cold["item"][test.item_index]
        counts["unknown"] = np.sum(entries & unknown)
        counts["also_in_train"] = np.sum(entries & answers.is_seen)
        counts["users_cold"] = np.sum(users & cold["user"])
    if answers.when is not None:
        counts[f"when_{answers.when}"] = int(users.sum())
    return counts | answers.faults(entries, users)
