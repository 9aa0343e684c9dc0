"""Every metric by name, and those that are given when none is named."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from probrec.analysis.evaluation import auc, lists, values, weighted
from probrec.analysis.evaluation.estimates import Estimate
from probrec.analysis.evaluation.sample import Sample
from probrec.analysis.evaluation.task import Task, UnavailableError
from probrec.ops.settings import Count, checked

_OF_ENTRIES: dict[str, Callable[[Sample], Estimate | float]] = {
    "rmse": values.rmse,
    "mae": values.mae,
    "auc": auc.pooled,
    "user_auc": auc.by_user,
    "brier": values.brier,
    "log_loss": values.log_loss,
    "ips_rmse": partial(values.rmse, estimator=weighted.ips),
    "ips_mae": partial(values.mae, estimator=weighted.ips),
    "snips_rmse": partial(values.rmse, estimator=weighted.snips),
    "snips_mae": partial(values.mae, estimator=weighted.snips),
    "dr_rmse": partial(values.rmse, estimator=weighted.doubly_robust),
    "dr_mae": partial(values.mae, estimator=weighted.doubly_robust),
    "log_density": values.log_density,
    "snips_log_density": weighted.snips_log_density,
    "interval_coverage": values.interval_coverage,
    "interval_width": values.interval_width,
    "effective_entries": weighted.effective_entries,
}
_OF_LISTS: dict[str, Callable[[Sample, int], Estimate | float]] = {
    "ndcg": lists.ndcg,
    "graded_ndcg": lists.graded_ndcg,
    "recall": lists.recall,
    "capped_recall": lists.capped_recall,
    "precision": lists.precision,
    "hit": lists.hit,
    "mrr": lists.mrr,
    "map": lists.average_precision,
    "snips_recall": weighted.snips_recall,
    "coverage": lists.coverage,
    "gini": lists.gini,
    "tail_share": lists.tail_share,
    "novelty": lists.novelty,
}
_OF_CLICKS = ("auc", "user_auc", "brier", "log_loss")
_OF_ALL_USERS = ("coverage", "gini", "effective_entries")
_ON_REQUEST = ("graded_ndcg", "capped_recall")
_LOSSES = ("rmse", "mae", "brier", "log_loss", "gini", "interval_width")
_WEIGHTED = re.compile("ips_|snips_|dr_")
_NAME = re.compile(r"(?:(warm|cold|repeat|new)_)?([a-z_]+)(?:@([1-9]\d*))?")


class Metric(NamedTuple):
    """A metric, the length of its lists if it has them, and the entries that it is `among`.

    Those are all, or those of "warm" or "cold" users, or of items that are a "repeat" or "new".
    """

    name: str
    k: int | None = None
    among: str | None = None

    @classmethod
    def named(cls, text: object) -> "Metric | None":
        """The metric of a name such as "warm_ndcg@10", or None if it is no metric's."""
        if not (isinstance(text, str) and (spelled := _NAME.fullmatch(text))):
            return None
        among, name, k = spelled.groups()
        is_known = name in _OF_LISTS or (name in _OF_ENTRIES and not k)
        return cls(name, int(k) if k else None, among) if is_known else None

    def __str__(self) -> str:
        return f"{self.among}_" * bool(self.among) + self.name + f"@{self.k}" * bool(self.k)

    @property
    def is_loss(self) -> bool:
        """Whether lower is better."""
        return self.name.endswith(_LOSSES)

    @property
    def ranks(self) -> bool:
        """Whether it depends on which entries are relevant."""
        return self.k is not None or self.name.endswith("auc")

    def of_each_user(self, sample: Sample) -> np.ndarray:
        """(users,) the metric of each one's entries alone, from one pass over the test."""
        if self.name in _OF_ALL_USERS or self.name.startswith(("ips_", "dr_")):
            raise UnavailableError("it is of all the users together")
        metric = self._replace(name="user_auc") if self.name == "auc" else self
        return cast(Estimate, metric(sample)).own

    def __call__(self, sample: Sample) -> Estimate | float:
        if self.among in ("repeat", "new"):
            sample = sample.within(sample.answers.is_repeat == (self.among == "repeat"))
        elif self.among:
            cold = sample.answers.support["user"][sample.task.test.user_index] == 0
            sample = sample.within(cold == (self.among == "cold"))
        return _OF_LISTS[self.name](sample, self.k) if self.k else _OF_ENTRIES[self.name](sample)


def lengths(k: int | Sequence[int] | None) -> list[int]:
    """The lengths of list that an argument `k` asks for."""
    return [] if k is None else np.ravel(checked("k", k, Count | tuple[Count, ...])).tolist()


def asked(names: str | Iterable[str] | None, ks: list[int]) -> tuple[list[Metric], bool]:
    """The metrics of those names, and whether anything is to be ranked.

    A metric of lists with no "@k" is taken at each of `ks`.
    """
    if names is None:
        return [], bool(ks)
    found = []
    for text in [names] if isinstance(names, str) else names:
        metric = Metric.named(str(text).lower())
        is_bare = metric is not None and metric.name in _OF_LISTS and not metric.k
        if metric is None or (is_bare and not ks):
            raise ValueError(
                f"There is no metric {text!r}. Choose from {', '.join(_OF_ENTRIES)}; or, with a "
                f"length as in ndcg@10, from {', '.join(_OF_LISTS)}."
            )
        found += [metric._replace(k=k) for k in ks] if is_bare else [metric]
    if not found:
        raise ValueError('metrics is empty. Name some, such as ["ndcg@10"], or leave it out.')
    return list(dict.fromkeys(found)), any(metric.ranks for metric in found)


def defaults(task: Task, ks: list[int], any_cold: bool) -> list[Metric]:
    """The metrics to try when none is named.

    Models give cold users much the same list, which hides their differences. So if there are any,
    the warm users' nDCG is given too.
    """
    clicks = task.is_binary and not task.test.value.all()
    found = [Metric(name) for name in _OF_ENTRIES if clicks or name not in _OF_CLICKS]
    for k in ks:
        ndcg, *others = (Metric(name, k) for name in _OF_LISTS if name not in _ON_REQUEST)
        found += [ndcg, *[ndcg._replace(among="warm")] * any_cold, *others]
    return [m for m in found if task.propensities is not None or not _WEIGHTED.match(m.name)]
