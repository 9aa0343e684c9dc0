"""Holding out whole users, or sessions, each with a history to answer from and a test."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from probrec.data import timeline
from probrec.data.columns import Table
from probrec.data.inclusion import inclusion_chances
from probrec.data.interactions import Interactions, as_interactions
from probrec.data.part import Part
from probrec.data.splits import split, usual_test
from probrec.data.timeline import Moment
from probrec.ops.settings import Count, Share, checked

_USUAL_SHARE = 0.1


def split_users(
    data: Interactions | Table,
    users: float | None = None,
    test: float | None = None,
    *,
    by: str | None = None,
    at: Moment | None = None,
    seed: int = 0,
) -> tuple[Interactions, ...]:
    """(train, history, test), to see how a model serves users who were not there when it was fit.

    This is strong generalisation. `train` has the entries of the other users, and lacks even the
    ids of the held-out ones. Theirs are divided into a `history` to answer from, and a `test`.

    Args:
        data: the entries to divide, or a frame of them as `from_frame` takes it.
        users: the fraction, or the number, of users to hold out, of those with two entries (or
            baskets) or more. By default a tenth.
        test: the fraction, or the number, of each one's entries (or baskets) to test on. By
            default a fifth, or one basket.
        by: who is held out, and which of their entries are tested.
            "user", the default: users at random, and their entries at random.
            "latest", "basket": users at random, and their latest entries, or baskets.
            "time": the users, or sessions, that start last, and their latest entries. Training
            ends before the first of them starts, as if by `split(at=)`.
        at: in place of `users`, hold out all who start at this moment or later.
        seed: sets every random choice.

    Examples:
        >>> data = pr.simulate_counts(200, 100, 3000)
        >>> train, history, test = pr.split_users(data, users=0.1, test=0.2)
        >>> scores = pr.evaluate(pr.fit(pr.ItemKNN(), train), test, history=history)
    """
    checked("by", by, Literal["user", "latest", "basket", "time"] | None)
    if at is not None and (users is not None or by not in (None, "time")):
        raise ValueError("at= says which users are held out. Leave users= and by= out.")
    data, by = as_interactions("data", data), by or ("user" if at is None else "time")
    how = Part(by, usual_test(by) if test is None else test)
    queue = divisible_users(data, by, seed)
    if at is not None:
        return _from_moment(data, queue, at, how, seed)
    users = checked("users", _USUAL_SHARE if users is None else users, Count | Share)
    number = users if users >= 1 else max(round(users * len(queue)), 1)
    if number > len(queue) or number == np.count_nonzero(data.user_counts):
        raise ValueError(
            f"Cannot hold out {number:,} user(s) and train on others: {len(queue):,} have two "
            f"{'baskets' if by == 'basket' else 'entries'} or more. Lower users=, or use more data."
        )
    if by != "time":
        return with_new_users(data, queue[:number], replace(how, users=number / len(queue)), seed)
    held, cut = last_to_start(data.events(), queue, number)
    return _with_later_users(data, held, cut, replace(how, users=users), seed)


def divisible_users(data: Interactions, by: str, seed: int) -> np.ndarray:
    """In a random order, the users who have enough for both a history and a test."""
    events = data if by == "user" else data.events()
    if by != "user":
        timeline.required_times(events, f'by="{by}"')
    counts = timeline.baskets(events)[1] if by == "basket" else events.user_counts
    return np.random.default_rng([seed, 1]).permutation(np.flatnonzero(counts > 1))


def last_to_start(
    events: Interactions, queue: np.ndarray, number: int
) -> tuple[np.ndarray, pd.Timestamp | float]:
    """So many of some users, and the time at which the first starts. The queue breaks ties."""
    latest = timeline.starts(events).loc[queue].sort_values(kind="stable").iloc[-number:]
    return latest.index.to_numpy(), latest.iloc[0]


def with_new_users(
    data: Interactions, held: np.ndarray, how: Part, seed: int
) -> tuple[Interactions, ...]:
    """(train, history, test), given the positions of the users who are held out."""
    is_held = np.isin(np.arange(data.n_users), held)
    train = data.take(~is_held[data.user_index]).reindex(data.users[~is_held], data.items)
    return _with_records(data, train, is_held, how, seed)


def _from_moment(
    data: Interactions, queue: np.ndarray, at: Moment, how: Part, seed: int
) -> tuple[Interactions, ...]:
    events = data.events()
    cut, *others = timeline.read_moments(at, timeline.shared_times(events, "at="))
    held = queue[timeline.is_from(timeline.starts(events).loc[queue].to_numpy(), cut)]
    if others or not len(held):
        raise ValueError(
            f"at={at!r} must be one moment, from which on some user with two entries starts."
        )
    return _with_later_users(data, held, cut, replace(how, users=1, at=(str(cut),)), seed)


def _with_later_users(
    data: Interactions, held: np.ndarray, cut: pd.Timestamp | float, how: Part, seed: int
) -> tuple[Interactions, ...]:
    """As `with_new_users`, but the other users' entries from the cut on are in no part."""
    events = timeline.ordered_events(data)
    train = events.take(~timeline.is_from(timeline.required_times(events, "A cut"), cut))
    if not len(train):
        raise ValueError(
            f"No entry comes before the held-out users start, at {cut}. Lower users=. If the times "
            'only count within each user, use by="latest".'
        )
    train = timeline.as_known_then(train if events is data else train.merged())
    return _with_records(data, train, np.isin(np.arange(data.n_users), held), how, seed)


def _with_records(
    data: Interactions, train: Interactions, is_held: np.ndarray, how: Part, seed: int
) -> tuple[Interactions, ...]:
    """`train`, and the history and test of the held-out users, each knowing how it was made."""
    history, test = split(data.take(is_held[data.user_index]), how.test, by=how.within, seed=seed)
    how, within = replace(how, parent=data.part), pd.Series(inclusion_chances(test), data.users)
    chance = (how.users * within).where(is_held, 0)[is_held | (data.user_counts == 1)]
    return (
        replace(train, part=how),
        replace(history, part=replace(how, holds=("history",))),
        replace(test, part=replace(how, holds=("test",), chance=chance)),
    )
