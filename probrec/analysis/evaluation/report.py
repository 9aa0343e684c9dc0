"""`Report`: the rows of `evaluate` and `compare`, with their metrics, differences and counts."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pandas as pd

from probrec.analysis.evaluation.answers import Answers
from probrec.analysis.evaluation.estimates import Estimate, with_errors
from probrec.analysis.evaluation.registry import Metric
from probrec.analysis.evaluation.sample import Sample
from probrec.analysis.evaluation.tables import stacked
from probrec.analysis.evaluation.task import UnavailableError

Rows = tuple[pd.Index | None, pd.DataFrame]
"""The groups' labels, if there are any; and for each group, a row for each of the answers."""

Estimates = dict[str, Estimate | float]
_Value = TypeVar("_Value")


@dataclass
class Report:
    """Scores some answers. It empties their list, to free each before the next one's are made.

    Attributes:
        is_named: whether the user chose the metrics. One that does not apply then has a column.
        is_paired: whether to give each row's differences from the first that has each metric.
        available, reasons: the metrics that applied to some row, and why others did not.
    """

    metrics: list[Metric]
    is_named: bool
    is_paired: bool
    available: set[str] = field(default_factory=set)
    reasons: dict[str, str] = field(default_factory=dict)

    def by_group(self, answers: list[Answers], codes: np.ndarray, labels: pd.Index | None) -> Rows:
        """Each group takes a pass over the test. `codes` has each entry's group."""
        found: list[list[Estimates]] = [[] for _ in range(1 if labels is None else len(labels))]
        while answers:
            each = answers.pop(0)
            for code, group in enumerate(found):
                values, counts = self._scores(Sample(each, codes == code), Metric.__call__)
                totals = {name: float(np.sum(count)) for name, count in counts.items()}
                group.append(dict.fromkeys(self._blanks, np.nan) | values | totals)
        return labels, stacked([row for group in found for row in self._with_errors(group)])

    def by_user(self, answers: list[Answers]) -> Rows:
        """All users take one pass. A single user has no standard error."""
        test, frames, references = answers[0].task.named_test, [], dict[str, np.ndarray]()
        users = np.flatnonzero(test.user_counts)
        users = users[test.users[users].factorize(sort=True)[0].argsort()]
        while answers:
            sample = Sample(answers.pop(0), np.ones(len(test), bool))
            values, counts = self._scores(sample, Metric.of_each_user)
            columns = dict.fromkeys(self._blanks, np.nan) | values | counts
            columns |= {f"{name}_se": np.nan for name in values}
            for name, own in values.items() if self.is_paired else ():
                with np.errstate(invalid="ignore"):  # A log density may be -inf.
                    columns[f"{name}_diff"] = own - references.setdefault(name, own)
            columns |= {f"{name}_diff_se": np.nan for name in values if self.is_paired}
            frames.append(pd.DataFrame(columns, dtype=float).iloc[users].reset_index(drop=True))
        return test.users[users].rename("user"), pd.concat(frames).sort_index(kind="stable")

    @property
    def _blanks(self) -> Iterable[str]:
        return map(str, self.metrics if self.is_named else ())

    def _scores(
        self, sample: Sample, score: Callable[[Metric, Sample], _Value]
    ) -> tuple[dict[str, _Value], dict[str, np.ndarray | float]]:
        """The metrics that apply to a sample, and its counts."""
        values = {}
        for metric in self.metrics:
            try:
                values[str(metric)] = score(metric, sample)
            except UnavailableError as reason:
                self.reasons[str(metric)] = str(reason)
        self.available.update(values)
        ranks = any(metric.ranks for metric in self.metrics if str(metric) in values)
        lists = any(metric.k for metric in self.metrics if str(metric) in values)
        ranks |= bool(sample.task.fits) and not self.is_named
        return values, _counts(sample, ranks, lists)

    def _with_errors(self, group: list[Estimates]) -> Iterator[pd.Series]:
        references: dict[str, Estimate] = {}
        for estimates in group:
            differences: Estimates = {
                f"{name}_diff": estimate.minus(references.setdefault(name, estimate))
                for name, estimate in estimates.items()
                if self.is_paired and isinstance(estimate, Estimate)
            }
            row = with_errors(estimates)
            yield pd.concat([row, with_errors(differences)]) if differences else row


def _counts(sample: Sample, ranks: bool, lists: bool) -> dict[str, np.ndarray | float]:
    """By user, the numbers of entries and users behind the metrics, and of any faults.

    Args:
        ranks, lists: whether any metric depends on which entries are relevant, and on lists.
    """
    answers, task, test = sample.answers, sample.task, sample.task.test

    def entries(mask: np.ndarray | bool) -> np.ndarray:
        return task.by_user(np.bincount(test.user_index[sample.entries & mask], None, test.n_users))

    def users(mask: np.ndarray) -> np.ndarray:
        return task.by_user(mask) > 0

    present = np.bincount(test.user_index[sample.entries], minlength=test.n_users) > 0
    asked = sample.ranked if ranks else present
    counts: dict[str, np.ndarray | float] = {"threshold": task.threshold} if ranks else {}
    counts["entries"] = entries(True)
    if task.turns:
        counts["turns"] = task.by_user(asked)
    if ranks:
        counts |= {"users_ranked": users(asked), "users_skipped": users(present) & ~users(asked)}
    with contextlib.suppress(UnavailableError):
        cold = {side: support == 0 for side, support in answers.support.items()}
        counts["unknown"] = entries(cold["user"][test.user_index] | cold["item"][test.item_index])
        counts["also_in_train"] = entries(answers.is_seen)
        if lists and not task.listing.get("seen"):
            repeats = test.user_index[sample.relevant[answers.is_seen[sample.relevant]]]
            counts["repeats_left_out"] = task.by_user(np.bincount(repeats, None, test.n_users))
        counts["users_cold"] = users(asked & cold["user"])
    if answers.when is not None:
        counts[f"when_{answers.when}"] = users(asked)
    return counts | answers.faults(sample.entries, asked)
