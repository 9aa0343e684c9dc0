"""`Sample`: the answers on some of the test entries, which is what a metric is a function of."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from probrec.analysis.evaluation.answers import Answers
from probrec.analysis.evaluation.estimates import Estimate
from probrec.analysis.evaluation.task import Task


@dataclass(frozen=True, eq=False)
class Sample:
    """Some `answers`, and a mask of the test's `entries` to score them on."""

    answers: Answers
    entries: np.ndarray

    @property
    def task(self) -> Task:
        return self.answers.task

    def within(self, entries: np.ndarray) -> Self:
        """The sample's entries that are True in another mask too."""
        return replace(self, entries=self.entries & entries)

    def mean(self, values: np.ndarray, weight: np.ndarray | None = None) -> Estimate:
        """The sample's mean, given a value and perhaps a weight for each of the test's entries."""
        test, some = self.task.named_test, self.entries
        weight = None if weight is None else weight[some]
        return Estimate.mean(values[some], test.user_index[some], test.n_users, weight)

    @cached_property
    def relevant(self) -> np.ndarray:
        """The positions of the relevant entries. Of those in one cell, only the highest counts."""
        test, rows = self.task.test, np.flatnonzero(self.entries & self.task.relevant)
        if test.context is None:
            return rows
        rows = rows[np.argsort(-test.value[rows], stable=True)]
        return np.sort(rows[~pd.Index(self.task.cells[rows]).duplicated()])

    @cached_property
    def relevant_counts(self) -> np.ndarray:
        """(users,) the number of each one's relevant items."""
        test = self.task.test
        return np.bincount(test.user_index[self.relevant], minlength=test.n_users)

    @cached_property
    def ranked(self) -> np.ndarray:
        """(users,) whether each has a relevant item."""
        return self.relevant_counts > 0

    def mean_by_user(self, values: np.ndarray) -> Estimate:
        """The mean over the ranked users of a value for each of the test's users."""
        return self.ratio(np.where(self.ranked, values, 0), self.ranked.astype(float))

    def ratio(self, totals: np.ndarray, sizes: np.ndarray) -> Estimate:
        """`Estimate.ratio` of amounts for each of the test's users. One's turns are one cluster."""
        return Estimate.ratio(self.task.by_user(totals), self.task.by_user(sizes))
