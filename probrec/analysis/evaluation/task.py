"""`Task`: the test and its rules, which are the same for everything that is scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probrec.analysis.selection.given_propensities import of_entries
from probrec.data import Interactions
from probrec.data.cleaning import cell_keys
from probrec.data.inclusion import inclusion_chances
from probrec.data.kinds import kind_named, lowest_liked, require_kind
from probrec.ops.settings import checked
from probrec.results.fit import Fit


class UnavailableError(ValueError):
    """A metric has no meaning for these answers or this test. The message says why."""


@dataclass(frozen=True, eq=False)
class Task:
    """The arguments of `evaluate`, and what follows from them alone.

    Attributes:
        fits: all those that are scored, which share a threshold and the levels of `log_density`.
        train: what the frames were made from, if that is known.
        depth: the longest list that a metric reads.
    """

    test: Interactions
    fits: Sequence[Fit]
    train: Interactions | None
    history: Any
    depth: int
    given_threshold: float | None
    interval: float | None
    propensities: Any
    imputation: Fit | None
    listing: Mapping[str, Any]

    @cached_property
    def is_binary(self) -> bool:
        """Whether the values are 0s and 1s, as clicks are."""
        sets = (self.test,) if self.train is None else (self.test, self.train)
        is_whole = all(((data.value == 0) | (data.value == 1)).all() for data in sets)
        return is_whole and not all(data.value.all() for data in sets)

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and highest value, of the test and of all that ratings were learned from."""
        raters = [fit.data for fit in self.fits if fit.model.predicts_ratings]
        if self.train is not None and self.train.kind == "ratings":
            raters.append(self.train)
        ranges = [d.rating_range or (d.value.min(), d.value.max()) for d in (self.test, *raters)]
        return self.test.scale or (float(np.min(ranges)), float(np.max(ranges)))

    @cached_property
    def threshold(self) -> float:
        """The lowest relevant value."""
        if self.given_threshold is not None:
            return checked("threshold", self.given_threshold, float)
        test, trained = self.test, [self.train, *(fit.data for fit in self.fits)]
        # Training on events says nothing about the test's values; training on varied values does.
        said = {d.kind for d in trained if d and d.kind and d.has_values and np.ptp(d.value)}
        kind = test.kind or (min(said) if len(said) == 1 else None)
        if said == {"counts"} and not (test.scale or kind_named(test.source.get("value"))):
            kind = "counts"  # A few counts, loaded apart, can look like stars.
        if self.is_binary:
            return 1.0
        if require_kind(kind, "Without threshold=, which items are relevant") == "counts":
            return float(test.value[test.value > 0].min(initial=np.inf))
        if test.part is not None and test.part.is_one_each:
            return float(test.value.min())
        return lowest_liked(*self.scale)

    @cached_property
    def relevant(self) -> np.ndarray:
        """(entries,) whether each is relevant."""
        return self.test.value >= np.array(self.threshold, self.test.value.dtype)

    @cached_property
    def ranked(self) -> np.ndarray:
        """The positions of the test's users who have a relevant entry."""
        return np.flatnonzero(np.bincount(self.test.user_index[self.relevant]))

    @cached_property
    def cells(self) -> np.ndarray:
        """(entries,) a number that the entries of one cell share."""
        return cell_keys(self.test.user_index, self.test.item_index, self.test.shape)

    @cached_property
    def weight(self) -> np.ndarray:
        """(entries,) one over the chance of being rated and then, by a split, put in the test."""
        test = self.test
        if self.propensities is None:
            raise UnavailableError("it needs propensities=")
        if len(np.unique(self.cells)) < len(test):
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
        return 1 / (chances[test.user_index] * of_entries(test, self.propensities))
