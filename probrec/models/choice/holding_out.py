"""Picks held out of the training data, in each of the ways that a request may ask about.

A pick is evidence for itself, so the weights are learned on picks that the sources never saw. One
trial holds out all kinds at once: some users' last picks, picks from anywhere, whole users and, if
there are features, whole items. Nothing here depends on the order of the entries.
"""

import dataclasses
import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probrec.data import Interactions
from probrec.models.choice.choice_sets import MOST_PICKS
from probrec.models.choice.evidence import Evidence
from probrec.models.choice.logit import WHENS
from probrec.models.choice.unpicked import are_late
from probrec.models.sources.history import is_disliked
from probrec.models.sources.transitions import has_order
from probrec.ops.sampling import ANY_WIDTH, cell_uniforms
from probrec.serving.query import Histories

_SHARE, _CELLS, _NEWCOMERS = 0.1, 0.06, 0.05
"""A trial holds out at most these shares: of the last picks and of the items, of the cells, and of
the users. Its sources are weaker than the fit's, so more would leave the weights too cautious."""

_USUAL, _OTHER, _OF_NEWCOMERS = 6000, 1500, 800
"""The histories to learn from: for the usual question, the other one, and each of a newcomer's."""

_MOST_CELLS, _LEAST_SCALE = 2**29, 0.05
"""Those numbers are scaled down if their users' tables would have more cells, but only so far."""

_FOLDS = 5
"""A fifth of a newcomer's picks is held out at a time, as in the usual test."""

_MOST_STEPS = 6
"""With few users, each of so many last picks is predicted from those before it."""

_ENOUGH, _MOST_TRIALS, _FEWEST_ENTRIES = 6000, 6, 2000
"""Further trials hold out other picks until there are so many, unless the data are a mere toy."""

_ENOUGH_WHOLE = 400
"""With features, they also go on until so many users, or items, have been held out whole. A trial
holds out no more items than that: on validation parts, more made the lists of all items worse."""

Masks = tuple[np.ndarray, np.ndarray]
"""Of the events: those that are known, and those to predict from them."""


class Asked(NamedTuple):
    """Histories, and the (users, items) picks that were held out of them.

    Attributes:
        among: (items,) a mask, if the picks are known to be among those.
        may_repeat: False if they are known to be none of the user's own.
    """

    when: str
    histories: Histories
    picks: sparse.csr_array
    among: np.ndarray | None = None
    may_repeat: bool = True


class Trial(NamedTuple):
    """The entries to estimate the sources from, the items held out whole, and what to predict."""

    kept: Interactions
    is_new: np.ndarray
    asked: list[Asked]


def trials(evidence: Evidence, seed: int) -> Iterator[Trial]:
    """One trial or, of small data, a few."""
    data, picks = evidence.data, 0
    # The number that a trial is expected to hold out whole. Where its share is capped, the true
    # number falls just short in half of all fits, which would then take a second trial.
    users, items = np.count_nonzero(data.user_counts), np.count_nonzero(data.item_counts)
    whole = min(
        _NEWCOMERS * users if evidence.reads("user") else np.inf,
        _SHARE * items if evidence.reads("item") else np.inf,
    )
    for number in range(_MOST_TRIALS if len(data) >= _FEWEST_ENTRIES else 1):
        splitter = _Splitter(evidence, seed, number)
        yield (trial := splitter.trial())
        # A stranger's picks say nothing of most weights.
        picks += sum(each.picks.nnz for each in trial.asked if len(each.histories.item))
        if picks >= _ENOUGH * splitter.scale and (number + 1) * whole >= _ENOUGH_WHOLE:
            return


class _Splitter:
    """Makes one trial. Its masks are of the events, in the order of their users."""

    def __init__(self, evidence: Evidence, seed: int, number: int) -> None:
        self.evidence, self.seed, self.number = evidence, seed, number
        self.data = data = evidence.data
        self.events = data.events()
        self.order = np.argsort(self.events.user_index, kind="stable")
        self.all = Histories.of(self.events)
        self.user, self.item = self.all.row, self.all.item
        self.time = np.zeros(len(self.user)) if self.all.time is None else self.all.time
        self.is_timed, self.usual = has_order(data), WHENS[evidence.facts["when"]]
        self.is_pick = ~is_disliked(self.all.value, evidence.facts["scale"])
        if self.all.weight is not None:
            self.is_pick &= self.all.weight > 0
        has_picks = data.item_counts > 0
        share = min(_ENOUGH_WHOLE / has_picks.sum(), _SHARE)
        self.is_new = self._dealt(np.arange(data.n_items), 0, "item", share) & has_picks
        self.is_new &= evidence.reads("item")
        # A wide item field also reads a share of all the entries for each user.
        effort = (_USUAL + 3 * _OF_NEWCOMERS) * (data.n_items + len(data) // 64)
        self.scale = np.clip(_MOST_CELLS / effort, _LEAST_SCALE, 1)
        share = 2 * _OF_NEWCOMERS * self.scale / np.count_nonzero(data.user_counts)
        self.is_newcomer = self._dealt(np.arange(data.n_users), 0, "user", min(share, _NEWCOMERS))
        self.held = self.is_new[self.item] | self.is_newcomer[self.user]
        self.is_lessened = np.zeros(len(self.user), bool)
        self.asked: list[Asked] = []

    def _uniforms(self, row: np.ndarray, column: np.ndarray | int, use: str) -> np.ndarray:
        """A number for each pair of positions, which is independent of those for other uses."""
        return cell_uniforms(row, column, ANY_WIDTH, self.seed << 32 | zlib.crc32(use.encode()))

    def _dealt(
        self, row: np.ndarray, column: np.ndarray | int, use: str, share: float
    ) -> np.ndarray:
        """A random share. Those of different trials do not overlap."""
        return self._uniforms(row, column, use) // share == self.number

    def trial(self) -> Trial:
        self._ask_both("any", *self._anywhere())
        if self.is_timed:
            steps = self._steps()
            # Further trials would repeat the last picks of the users who stay.
            self._ask_both("next", [] if self.number else self._last_stretch() or steps, steps)
        if self.evidence.facts["repeats"].any() and self.data.event_log is None:
            # A count hides its earlier picks, so the last picks show only which new item is next.
            self.asked = [each._replace(may_repeat=False) for each in self.asked]
            known, picked = self._one_of_the_counts()
            few = (self._a_few(picked)[0] | picked) & known
            self._ask_both("next", [(known, picked)], [(known, picked), (few, picked)])
        if not (self.data.part and self.data.part.within == "time"):  # That has its own strangers.
            self._ask_strangers()
        if self.is_new.any():  # All their picks can say which of the new items a user prefers.
            is_new = self.is_new[self.item]
            self._ask("any", ~is_new, is_new, ~self.is_newcomer, _USUAL * self.scale / 2)
            self.asked[-1] = self.asked[-1]._replace(among=self.is_new)

        is_kept, value = np.zeros(len(self.held), bool), self.events.value.copy()
        is_kept[self.order], value[self.order] = ~self.held, self.all.value - self.is_lessened
        kept = dataclasses.replace(self.events, value=value).take(is_kept)
        return Trial(kept if self.events is self.data else kept.merged(), self.is_new, self.asked)

    def _ask_both(self, when: str, of_trained: list[Masks], of_newcomers: list[Masks]) -> None:
        """Ask the users who stay in the sources, and the newcomers with and without their times."""
        for known, picked in of_trained:
            rows = (_USUAL if when == self.usual else _OTHER) * self.scale / len(of_trained)
            self._ask(when, known, picked, ~self.is_newcomer, rows)
        rows = _OF_NEWCOMERS * self.scale / len(of_newcomers)
        for known, picked in of_newcomers:
            self._ask(when, known, picked, self.is_newcomer, rows)
            if self.is_timed and (when == "any" or self.evidence.facts["repeats"].any()):
                self._ask(when, known, picked, self.is_newcomer, rows / 2, is_ordered=False)

    def _ask_strangers(self) -> None:
        """Predict the newcomers' picks from no history. They may fill several choice sets each."""
        nothing, lots = np.zeros(len(self.user), bool), self._uniforms(self.user, self.item, "set")
        sets = min(math.ceil(len(self.data) / self.data.n_users / MOST_PICKS), _MOST_STEPS)
        for number in range(sets):
            picked, rows = lots * sets // 1 == number, _OF_NEWCOMERS * self.scale / sets
            self._ask("any", nothing, picked, self.is_newcomer, rows)

    def _anywhere(self) -> tuple[list[Masks], list[Masks]]:
        """Random cells, of the users who stay and of the newcomers.

        Newcomers are held out whole anyway, so if they are few each is asked several times.
        """
        held = self._dealt(self.user, self.item, "cell", _CELLS)
        count = math.ceil(_OF_NEWCOMERS * self.scale / max(self.is_newcomer.sum(), 1))
        fold = self._uniforms(self.user, self.item, "fold") * _FOLDS // 1
        folds = [(fold != n, fold == n) for n in range(min(count, _FOLDS - 1))]
        return [(~held, held)], [*folds, self._a_few(fold == _FOLDS - 1)]

    def _ask(
        self,
        when: str,
        known: np.ndarray,
        picked: np.ndarray,
        among: np.ndarray,
        count: float,
        is_ordered: bool = True,
    ) -> None:
        """Hold the `picked` events of some users out, to predict them from the `known` ones."""
        has_picks = np.bincount(self.user[picked & self.is_pick], minlength=len(among)) > 0
        users = np.flatnonzero(among & has_picks)
        lots = self._uniforms(users, len(self.asked), "asked")
        users = np.sort(users[lots.argsort()[: math.ceil(count)]])
        is_asked = np.bincount(users, minlength=len(among))[self.user] > 0
        self.held |= picked & ~known & is_asked

        # An event that is both known and picked is a count, of which one is held out. A large one
        # mostly stays as it is, as in Katz's smoothing: else the largest could never be picked.
        if len(both := np.flatnonzero(known & picked & is_asked)):
            lots = self._uniforms(self.user[both], self.item[both], "lessened")
            self.is_lessened[both] = lots * self.all.value[both] < 2
        histories = self.all._replace(value=self.all.value - (self.is_lessened & picked))
        histories = histories.where(known & is_asked & ~self.is_new[self.item]).take(users)
        targets = self.all.where(picked & is_asked & self.is_pick).take(users)
        amounts = targets.amounts(self.evidence.facts["unit weight"])
        matrix = targets.matrix(amounts, self.data.n_items)
        self.asked.append(
            Asked(when, histories if is_ordered else histories._replace(time=None), matrix)
        )

    def _a_few(self, picked: np.ndarray) -> Masks:
        """A few of each user's other picks, as a newcomer's short history; and the `picked`."""
        sizes = np.diff(self.all.indptr)
        # Their number is uniform on the log scale, from one to all.
        shares = sizes.clip(min=1) ** -self._uniforms(np.arange(len(sizes)), 0, "length")
        return ~picked & (self._uniforms(self.user, self.item, "few") < shares[self.user]), picked

    def _ranks_from_last(self, ties_together: bool) -> np.ndarray:
        """How many of its user's events, or baskets, follow each. Untimed ones are the oldest."""
        time = np.nan_to_num(self.time, nan=np.finfo(float).min)
        order = np.lexsort((self._uniforms(self.user, self.item, "tie"), -time, self.user))
        is_step = np.r_[True, time[order][1:] != time[order][:-1]] | (not ties_together)
        steps, ranks = is_step.cumsum(), np.empty(len(order), int)
        ranks[order] = steps - steps[self.all.indptr[self.user]]
        return ranks

    def _steps(self) -> list[Masks]:
        """For each of the last few baskets, or picks if the test is of picks: before it, and it."""
        ranks = self._ranks_from_last(not (self.data.part and self.data.part.within == "latest"))
        lasts = np.zeros(self.data.n_users, int)
        np.maximum.at(lasts, self.user, ranks)
        users = np.count_nonzero(lasts)
        count = min(
            math.ceil(_USUAL * self.scale / users), _SHARE * lasts.sum() / users, _MOST_STEPS
        )
        return [
            (ranks > step, (ranks == step) & (lasts[self.user] > step))
            for step in range(max(int(count), 1))
        ]

    def _last_stretch(self) -> list[Masks]:
        """If the test has all that followed a cut, or several picks of each user: the like."""
        part = self.data.part
        if part and part.within == "time":
            is_late = are_late(self.time)
            self.held |= is_late
        elif part and part.within == "latest" and part.test != 1:
            sizes = np.diff(self.all.indptr)[self.user]
            wanted = np.minimum(
                part.test * sizes if part.test < 1 else part.test, 2 * _SHARE * sizes
            )
            is_late = (self._ranks_from_last(False) < wanted) & (sizes > 1)
        else:
            return []
        return [(~is_late, is_late)]

    def _one_of_the_counts(self) -> Masks:
        """Any one of the picks that a user's counts add up stands for the next."""
        waits = -np.log(
            self._uniforms(self.user, self.item, f"count {self.number}")
        ) / self.all.value.clip(min=1e-9)
        shortest = np.full(self.data.n_users, np.inf)
        np.minimum.at(shortest, self.user, waits)
        picked = waits == shortest[self.user]
        return ~picked | (self.all.value > 1), picked
