"""`Task`: the test and its rules, which are the same for everything that is scored."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probrec.analysis.selection.propensities import Propensities, of_entries
from probrec.data import Interactions
from probrec.data.cleaning import cell_keys
from probrec.data.ids import append_ids
from probrec.data.inclusion import are_thumbs, inclusion_chances
from probrec.data.item_filters import as_exclusions, as_item_filter
from probrec.data.kinds import Kind, kind_named, lowest_liked, require_kind
from probrec.ops.settings import checked
from probrec.results.fit import Fit


class UnavailableError(ValueError):
    """A metric has no meaning for these answers or this test. The message says why."""


def require_options(names: Iterable[str], method: Callable[..., object]) -> None:
    """Refuse any that a caller cannot pass on to a method of `Fit` that makes lists."""
    own = ("self", "users", "k", "positions")
    known = [name for name in inspect.signature(method).parameters if name not in own]
    if strays := [name for name in names if name not in known]:
        raise ValueError(
            f"{strays[0]}= is no option here, nor one that is passed on to {method.__name__}. "
            f"Those are: {', '.join(known)}."
        )


def with_filters_read(options: Mapping[str, Any], catalogue: pd.Index) -> dict[str, Any]:
    """Arguments of `evaluate`, with any `candidates` and `exclude` checked and made reusable."""
    read = dict(options)
    if "candidates" in read:
        read["candidates"] = as_item_filter("candidates", read["candidates"], catalogue)
    if "exclude" in read:
        read["exclude"] = as_exclusions(read["exclude"], catalogue)
    return read


class Turns(NamedTuple):
    """How a test was divided for `in_turn=True`. A turn is one user's events at one time.

    Attributes:
        whole: the task of all the test's events, asked at once.
        step, is_scored: (events,) each one's turn, from 0 within its user; and whether it counts.
        test: the events that are scored, under their users' own ids.
        user: (turns,) the position of each scored turn's user.
        entry: (scored events,) the entry of the given test that each is part of.
    """

    whole: "Task"
    step: np.ndarray
    is_scored: np.ndarray
    test: Interactions
    user: np.ndarray
    entry: np.ndarray


@dataclass(frozen=True, eq=False)
class Task:
    """The arguments of `evaluate`, and what follows from them alone.

    Attributes:
        fits: all those that are scored, which share a threshold and the levels of `log_density`.
        train: what the frames were made from, if that is known.
        depth: the longest list that a metric reads.
        given_threshold, given_listing: `threshold=` and the arguments for `recommend`, as given.
        turns: with `in_turn=True`, what the users of `test` stand for.
    """

    test: Interactions
    fits: Sequence[Fit]
    train: Interactions | None
    history: Interactions | pd.DataFrame | None
    depth: int
    given_threshold: float | None
    interval: float | None
    propensities: Propensities | None
    imputation: Fit | None
    given_listing: Mapping[str, Any]
    turns: Turns | None = None

    @property
    def named_test(self) -> Interactions:
        """The test under its users' own ids."""
        return self.turns.test if self.turns else self.test

    def by_user(self, amounts: np.ndarray) -> np.ndarray:
        """An amount for each user of `test`, added up for each user of `named_test`."""
        turns = self.turns
        return np.bincount(turns.user, amounts, turns.test.n_users) if turns else amounts

    @cached_property
    def listing(self) -> dict[str, Any]:
        """The arguments for `recommend`, with `candidates` and `exclude` as item filters."""
        items = self.test.items
        if self.train is not None:
            items = append_ids(self.train.items, items, "item")
        return with_filters_read(self.given_listing, items)

    @cached_property
    def is_binary(self) -> bool:
        """Whether the values are 0s and 1s, as clicks are."""
        sets = (self.test,) if self.train is None else (self.test, self.train)
        only_0_and_1 = all(((data.value == 0) | (data.value == 1)).all() for data in sets)
        return only_0_and_1 and not all(data.value.all() for data in sets)

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and highest value, of the test and of all that ratings were learned from."""
        rated = [fit.data for fit in self.fits if fit.model.predicts_ratings]
        if self.train is not None and self.train.kind == "ratings":
            rated.append(self.train)
        ranges = [d.rating_range or (d.value.min(), d.value.max()) for d in (self.test, *rated)]
        return self.test.scale or (float(np.min(ranges)), float(np.max(ranges)))

    @cached_property
    def threshold(self) -> float:
        """The lowest relevant value."""
        if self.turns:
            return self.turns.whole.threshold
        if self.given_threshold is not None:
            return checked("threshold", self.given_threshold, float)
        test = self.test
        if self.is_binary:
            return 1.0
        if require_kind(self._kind(), "Without threshold=, which items are relevant") == "counts":
            return float(test.value[test.value > 0].min(initial=np.inf))
        # A thumb down is not relevant, even as a user's one held-out entry.
        if test.part is not None and test.part.is_one_each and not are_thumbs(test):
            return float(test.value.min())
        return lowest_liked(*self.scale)

    def _kind(self) -> Kind | None:
        """Whether the test's values are ratings or counts, with the training data as evidence."""
        test, kinds = self.test, set()
        for data in (self.train, *(fit.data for fit in self.fits)):
            # Training on events says nothing about the test's values. Varied values do.
            if data is not None and data.kind and data.has_values and np.ptp(data.value):
                kinds.add(data.kind)
        is_stated = test.scale or kind_named(test.source.get("value"))
        if kinds == {"counts"} and not is_stated:
            return "counts"  # A few counts, loaded on their own, can look like stars.
        return test.kind or (kinds.pop() if len(kinds) == 1 else None)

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
        """(entries,) one over the probability of being rated and then held out for the test."""
        test = self.test
        if self.propensities is None:
            raise UnavailableError("it needs propensities=")
        if len(np.unique(self.cells)) < len(test):
            raise ValueError(
                "propensities= are for data with one entry a cell. Call merged() before splitting."
            )
        chances = of_all_users = inclusion_chances(test)
        if test.part is not None and test.part.chance is not None:
            of_all_users = test.part.chance  # It also has the users with no test entry.
        if (never := np.sum(of_all_users == 0)) or np.isnan(chances[test.user_index]).any():
            cause = (
                f"{never:,} user(s) have too few entries to be held out"
                if never
                else f"that is not known for this {test.part}"
            )
            raise ValueError(
                f"propensities= needs each rating's chance of being in the test, and {cause}. Make "
                'the test yourself with split(by="random") or kfold, or leave propensities= out.'
            )
        return 1 / (chances[test.user_index] * of_entries(test, self.propensities))
