"""`in_turn=True`: each of a user's test events is predicted from all that came before it.

A turn is one user's events at one time. To the metrics it is a user of its own, with its own list.
The fit answers a round at a time: every user's first turn, then every second turn, and so on.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from probrec.analysis.evaluation.answers import Answers, FitAnswers
from probrec.analysis.evaluation.task import Task, Turns
from probrec.core import Side
from probrec.data import Interactions, timeline
from probrec.data.inclusion import picked
from probrec.data.interactions import counts_own_rows, is_ordered, placed_after
from probrec.data.repeats import empty_context
from probrec.ops.ragged import RowIndex
from probrec.results.fit import Fit
from probrec.serving.new_entries import read_history


def task_in_turns(task: Task) -> Task:
    """The task whose test has a user for each turn that is scored.

    A user's first turn is only history if nothing else is known of them.
    """
    if task.propensities is not None:
        raise ValueError("propensities= are for a test that is asked at once. Leave in_turn= out.")
    _require_later(task)
    whole = replace(task, test=(events := task.test.events()), given_listing=task.listing)
    timeline.required_times(events, "in_turn=True")
    step, lengths = timeline.baskets(events)
    is_stranger = FitAnswers(whole, task.fits[0]).support["user"] == 0
    is_scored = (step > 0) | ~is_stranger[events.user_index]
    if not is_scored.any():
        raise ValueError(
            "With in_turn=True a new user's first events are their history, and this test has no "
            "later ones. Give whole sessions, or their earlier events as history=."
        )
    turns = np.maximum(lengths - is_stranger, 0)
    user, scored = np.arange(events.n_users).repeat(turns), events.take(is_scored)
    turn = (turns.cumsum() - turns - is_stranger)[scored.user_index] + step[is_scored]
    ids, index = pd.RangeIndex(len(user)), turn.astype(np.int32)
    test = replace(scored, users=ids, user_index=index, user_features=None)
    entry, log = np.arange(len(task.test)), task.test.event_log
    if log is not None:
        entry = entry.repeat(np.bincount(log["entry"], minlength=len(entry)).clip(min=1))
    record = Turns(whole, step, is_scored, scored, user, entry[is_scored])
    return replace(whole, test=test, turns=record)


def _require_later(task: Task) -> None:
    """Refuse a test whose record shows that a turn would be answered from later events."""
    part, known = task.test.part, task.history
    if part is None:
        return
    if "history" in part.holds:
        if isinstance(known, Interactions) and known.part and "history" in known.part.holds:
            raise ValueError("This test holds its users' history already. Leave history= out.")
    elif part.when == "any":
        raise ValueError(
            f"in_turn=True needs a test that comes after all that is known of its users, and this "
            f"is the {part}, held out at random. Split in time, or give held-out users whole, as "
            "history.extend(test)."
        )


class TurnAnswers(Answers):
    """The answers of a fit that is told each turn's events once it has answered that turn."""

    def __init__(self, task: Task, turns: Turns, fit: Fit) -> None:
        super().__init__(task, fit.data)
        self.turns, self.fit, self.before = turns, fit, FitAnswers(turns.whole, fit)
        self._values: dict[tuple[object, ...], np.ndarray] = {}

    @property
    def when(self) -> str | None:
        return self.fit.scorer.default_when() and (self.task.listing.get("when") or "next")

    def counts(self, side: Side) -> np.ndarray:
        return self.before.counts(side)

    @cached_property
    def is_seen(self) -> np.ndarray:
        step, is_pick = self.turns.step, picked(self.turns.whole.test)
        steps = pd.Series(step if is_pick is None else np.where(is_pick, step, np.inf))
        first = steps.groupby(self.turns.whole.cells, sort=False).transform("min").to_numpy()
        return (self.before.is_seen | (first < step))[self.turns.is_scored]

    @cached_property
    def support(self) -> dict[Side, np.ndarray]:
        turns, known = self.turns, self.before.support
        events, sizes = turns.whole.test, self.task.test.user_counts
        unscored = np.bincount(events.user_index[~turns.is_scored], minlength=events.n_users)
        earlier = pd.Series(sizes).groupby(turns.user).cumsum().to_numpy() - sizes
        return known | {"user": (known["user"] + unscored)[turns.user] + earlier}

    @cached_property
    def _known(self) -> tuple[Interactions, np.ndarray]:
        """The test's events and then the history, and the step of each: -1 for the history."""
        events, step = _repeatable(self.turns.whole.test), self.turns.step
        history = read_history(self.fit, self.task.history)
        if history is None:
            return events, step
        history = _repeatable(history.events())
        if counts_own_rows(events) or (is_ordered(events) and counts_own_rows(history)):
            events = placed_after(history, replace(events, part=None))
        known = events.extend(replace(history, source={}))  # With no source its times stand.
        return known, np.r_[step, np.full(len(history), -1)]

    def _rounds(self, turns: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, FitAnswers]]:
        """For each step that some turns are at: those turns, their entries and their answers."""
        task, (known, known_step) = self.task, self._known
        step = np.empty(task.test.n_users, int)
        step[task.test.user_index] = self.turns.step[self.turns.is_scored]
        by_turn = RowIndex.of(task.test.user_index, task.test.n_users)
        by_user = RowIndex.of(known.user_index, known.n_users)
        listing = {**task.listing, "when": self.when or task.listing.get("when")}
        for number, some in pd.Series(turns).groupby(step[turns]):
            indptr, entries = by_turn.select(own := some.to_numpy())
            users = self.turns.user[own]  # `known` has the test's users in the same positions.
            test = _of_users(self.turns.test, users, entries, np.diff(indptr))
            indptr, rows = by_user.select(users)
            is_earlier = known_step[rows] < number
            lengths = np.diff(np.r_[0, is_earlier.cumsum()][indptr])
            history = _of_users(known, users, rows[is_earlier], lengths)
            round_ = replace(
                task,
                test=test,
                history=history if len(history) else None,
                given_listing=listing,
                given_threshold=task.threshold if task.depth else task.given_threshold,
                turns=None,
            )
            yield own, entries, FitAnswers(round_, self.fit)

    def _gathered(self, name: str, *arguments: object) -> np.ndarray:
        """(..., entries) a property of every round's answers, or what a method of theirs gives."""
        if (key := (name, *arguments)) not in self._values:
            places, pieces = [], []
            for _, entries, answers in self._rounds(np.arange(self.task.test.n_users)):
                found = getattr(answers, name)
                pieces.append(found(*arguments) if callable(found) else found)
                places.append(entries)
            self._values[key] = np.concatenate(pieces, -1)[..., np.concatenate(places).argsort()]
        return self._values[key]

    @property
    def scores(self) -> np.ndarray:
        return self._gathered("scores")

    @property
    def predictions(self) -> np.ndarray:
        self.before.require_values()
        return self.scores

    def bounds(self) -> np.ndarray:
        return self._gathered("bounds")

    def log_density(self, rated: bool | None) -> np.ndarray:
        return self._gathered("log_density", rated)

    def listed(self, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        pieces = [np.zeros((3, 0), np.int32)]
        for turns, _, answers in self._rounds(self.task.ranked):
            user, item, place = answers.listed(k)
            pieces.append(np.array([turns[user], item, place], np.int32))
        turn, item, place = np.concatenate(pieces, 1)
        return turn, item, place

    def tile(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = np.empty((len(users), len(self.items)))
        for turns, _, answers in self._rounds(users):
            scores[users.searchsorted(turns)] = answers.tile(np.arange(len(turns)))[0]
        return scores, ~np.isnan(scores)


def _repeatable(events: Interactions) -> Interactions:
    """The events with a context, which keeps `extend` from merging them."""
    has_context = events.context is not None
    return events if has_context else replace(events, context=empty_context(len(events)))


def _of_users(
    data: Interactions, users: np.ndarray, entries: np.ndarray, lengths: np.ndarray
) -> Interactions:
    """Some entries, `lengths` of each user in turn, on a catalogue of those users alone."""
    index = np.arange(len(users), dtype=np.int32).repeat(lengths)
    return replace(
        data.take(entries), users=data.users[users], user_index=index, user_features=None
    )
