"""`evaluate` and `compare`: fits, and other libraries' results, against test data."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from probrec.analysis.evaluation import frames, registry
from probrec.analysis.evaluation.answers import Answers, FitAnswers
from probrec.analysis.evaluation.groups import Groups, grouped
from probrec.analysis.evaluation.report import Report, Rows
from probrec.analysis.evaluation.tables import ScoresWithRepeats, Table, tabled
from probrec.analysis.evaluation.task import Task, require_options
from probrec.analysis.evaluation.tidying import Results
from probrec.analysis.evaluation.turns import TurnAnswers, task_in_turns
from probrec.analysis.selection.propensities import Propensities
from probrec.data import Interactions, as_interactions
from probrec.data.joining import merge_labels
from probrec.ops.settings import checked
from probrec.results.fit import Fit
from probrec.serving.new_entries import is_nameless, read_like

_Given = TypeVar("_Given")


def evaluate(
    fit: Fit | Results,
    test: Interactions | pd.DataFrame,
    k: int | Sequence[int] | None = 10,
    *,
    metrics: str | Sequence[str] | None = None,
    train: Interactions | pd.DataFrame | None = None,
    history: Interactions | pd.DataFrame | None = None,
    in_turn: bool = False,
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
            ones that apply. With "warm_" or "cold_" before it, one is of those users alone; with
            "repeat_" or "new_", of the items that the user had, or had not, picked before. One
            that does not apply is NaN, and if none does, the error says why.
        train: what a frame was made from. It tells which items were seen, and which are popular.
        history: entries of the test's users that were not trained on, as from `split_users`.
        in_turn: whether to predict each of a user's test events from all that came before it, as
            with the clicks of a session. Events at one time are one turn. A new user's first turn
            is only history. Metrics of lists are then means over the turns.
        groups: what to give a row for each value of: "user", "repeats", "cold_users", "cold_items",
            "activity", "popularity", a column or feature of the test, or a label for each of its
            entries. A Series is aligned by its index: that of the test's frame, or ids named "user"
            or "item".
        threshold: the lowest relevant value. By default three quarters of the way up the rating
            scale. For events, counts and leave-one-out splits, every test item is relevant.
        interval: the probability of a posterior's intervals, or None to skip them.
        propensities: each test entry's chance of being rated, in any form that `reweight` takes.
            They add estimates for all cells from a self-selected test: inverse-propensity
            `ips_rmse` and `ips_mae`; self-normalised `snips_rmse`, `snips_mae`, `snips_recall@k`
            and `snips_log_density`; doubly robust `dr_rmse` and `dr_mae`; and `effective_entries`,
            the effective sample size of the weighted test.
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
        For `Choice`, `when_next` or `when_any` counts the users whose lists are for that pick. It
        follows the test's split or, if there is none, its times, unless `when=` is given.
        `repeats_left_out` counts the relevant items that no list could hold, since their users
        had them already. If there are any, the printed result says so. `seen=True` lists them.

    Examples:
        >>> train, test = pr.split(pr.simulate_counts(200, 100, 3000))
        >>> fit = pr.fit(pr.Popularity(), train)
        >>> ours = pr.evaluate(fit, test, metrics=["ndcg@10"])
        >>> theirs = pr.evaluate(fit.recommend(), test, train=train)
        >>> bool(ours["ndcg@10"] == theirs["ndcg@10"])
        True
    """
    asked = k, metrics, train, history, in_turn, groups
    options = *asked, threshold, interval, propensities, imputation
    labels, rows = _rows([fit], test, *options, listing, is_paired=False)
    if labels is not None:
        return tabled(rows, labels, metrics is not None)
    scores = rows.iloc[0].rename(None)
    return ScoresWithRepeats(scores) if scores.get("repeats_left_out") else scores


def compare(
    fits: Mapping[Hashable, Fit | Results],
    test: Interactions | pd.DataFrame,
    k: int | Sequence[int] | None = 10,
    *,
    metrics: str | Sequence[str] | None = None,
    train: Interactions | pd.DataFrame | None = None,
    history: Interactions | pd.DataFrame | None = None,
    in_turn: bool = False,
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
        test, k, metrics, train, history, in_turn, groups: as in `evaluate`.
        threshold, interval, propensities, imputation, **listing: as in `evaluate`.

    Examples:
        >>> train, test = pr.split(pr.simulate_counts(200, 100, 3000))
        >>> fits = {"popular": pr.fit(pr.Popularity(), train), "kNN": pr.fit(pr.ItemKNN(), train)}
        >>> latex = pr.compare(fits, test, metrics=["ndcg@10", "recall@20"]).to_latex()
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError('fits must be a dictionary of named fits, such as {"a": fit_a}.')
    asked = k, metrics, train, history, in_turn, groups
    options = *asked, threshold, interval, propensities, imputation
    labels, rows = _rows(list(fits.values()), test, *options, listing, is_paired=True)
    index = pd.Index(list(fits), name="fit", tupleize_cols=False)
    index = index if labels is None else pd.MultiIndex.from_product([labels, index])
    return tabled(rows, index, metrics is not None)


def _rows(
    scored: list[Fit | Results],
    test: Interactions | pd.DataFrame,
    k: int | Sequence[int] | None,
    metrics: str | Sequence[str] | None,
    train: Interactions | pd.DataFrame | None,
    history: Interactions | pd.DataFrame | None,
    in_turn: bool,
    groups: Groups,
    threshold: float | None,
    interval: float | None,
    propensities: Propensities | None,
    imputation: Fit | None,
    listing: dict[str, Any],
    is_paired: bool,
) -> Rows:
    """The groups' labels and, for each group, a row for each thing that is scored."""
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
    require_options(listing, Fit.recommend)
    depth = max([metric.k or 0 for metric in named] or ks, default=0)
    if named and not any(metric.name.startswith("interval") for metric in named):
        interval = None
    task = Task(
        test, fits, train, history, depth, threshold, interval, propensities, imputation, listing
    )
    if checked("in_turn", in_turn, bool):
        if len(fits) < len(scored):
            raise ValueError(
                "A frame cannot answer in turn. Give a Fit, or make each turn a user of its own."
            )
        task = task_in_turns(task)
    answers = [_answers(task, each) for each in scored]
    is_tested, name = task.test.user_counts > 0, groups if isinstance(groups, str) else None
    any_cold = train is not None and not answers[0].support["user"][is_tested].all()
    wanted = named or registry.defaults(
        task, ks, any_cold and name not in ("cold_users", "activity")
    )
    report = Report(wanted, is_named=bool(named), is_paired=is_paired)

    if name == "user":
        table = report.by_user(answers)
    else:
        whole = np.zeros(len(task.test), bool), None
        table = report.by_group(
            answers, *(whole if groups is None else grouped(answers[0], test, groups))
        )
    if (named or ks) and not report.available:
        name = str(wanted[0]) if named else f"ndcg@{ks[0]}"
        raise ValueError(f"There is no {name} here: {report.reasons[name]}.")
    return table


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
        return TurnAnswers(task, task.turns, scored) if task.turns else FitAnswers(task, scored)
    if isinstance(scored, Mapping | pd.Series) or hasattr(scored, "columns"):
        return frames.FrameAnswers(task, scored)
    raise ValueError(
        f"Only a Fit, or a frame of lists or predictions, can be evaluated, not "
        f"{type(scored).__name__}. Call fit(model, data) first."
    )
