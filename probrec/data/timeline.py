"""Entries in time: which come after a moment, which share a basket, and what was known by then."""

import datetime
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np
import pandas as pd

from probrec.data import cleaning
from probrec.data.feature_frames import has_features
from probrec.data.interactions import Interactions, is_ordered
from probrec.ops.ragged import RowIndex

Moment: TypeAlias = str | float | datetime.date | np.datetime64 | pd.Period
"""A date in any form, or a number in the unit of the data's times."""


def required_times(data: Interactions, what: str) -> np.ndarray:
    """(entries,) the times. A missing one could be on either side of a cut, so it is refused."""
    if data.time is None:
        raise ValueError(
            f"{what} needs a time for every entry. Load the data with time=, or with ordered=True "
            "if the rows are in order."
        )
    if missing := np.count_nonzero(pd.isna(data.time)):
        raise ValueError(
            f"{what} needs a time for every entry, and there are {missing:,} without. Give them "
            "one, or leave them out with data.take(pd.notna(data.time))."
        )
    return data.time


def shared_times(data: Interactions, what: str) -> np.ndarray:
    """`required_times` that compare between users, as places in their own lists do not."""
    time = required_times(data, what)
    if is_ordered(data) and np.count_nonzero(time == 0) > 1:  # Each list starts at 0.
        raise ValueError(
            f"{what} compares different users' times, and these are only places in each user's "
            'own list. Use by="latest".'
        )
    return time


def read_moments(at: Moment | Sequence[Moment], time: np.ndarray) -> list[pd.Timestamp | float]:
    """One moment or several in order, each as a date if `time` holds dates, or else as a number."""
    given = cast(Sequence[Moment], at if pd.api.types.is_list_like(at) else [at])
    moments = [_moment(each, time) for each in given]
    if not (moments and (index := pd.Index(moments)).is_unique and index.is_monotonic_increasing):
        raise ValueError(f"at={at!r} must hold distinct moments, from the earliest to the latest.")
    low, high = pd.Series(time).agg(["min", "max"])
    if not low < moments[0] <= moments[-1] <= high:
        raise ValueError(
            f"at={at!r} leaves nothing to train on, or nothing to test. The times run from {low} "
            f"to {high}: give a moment between them."
        )
    for start, end in itertools.pairwise(moments):
        if not (is_from(time, start) & ~is_from(time, end)).any():
            raise ValueError(f"No entry comes between {start} and {end}. Leave one out of at=.")
    return moments


def _moment(given: Moment, time: np.ndarray) -> pd.Timestamp | float:
    """Dates and epoch seconds stand for each other, and a date with no time zone is in UTC."""
    has_dates, moment = time.dtype.kind == "M", pd.Series([given], name="at")
    try:
        if has_dates or moment.dtype.kind not in "iuf":
            moment = cleaning.as_times(moment)
        if moment.dtype.kind not in "iufM" or cleaning.absent(moment).any():
            raise ValueError
    except (ValueError, TypeError):
        raise ValueError(
            f'at={given!r} is not clearly a moment. Write it like "2024-01-31" or "2024-01-31 '
            '18:30+01:00", or give a number if the times are numbers.'
        ) from None
    if has_dates == (moment.dtype.kind == "M"):
        return moment.item()
    cleaning.require_same_unit(time, moment.to_numpy())
    seconds = cleaning.seconds(moment.to_numpy(), 1).item()
    return pd.Timestamp(seconds, unit="s") if has_dates else seconds


def is_from(time: np.ndarray, moment: pd.Timestamp | float) -> np.ndarray:
    """(entries,) whether each time is the moment or later. pandas compares any two resolutions."""
    return (pd.Series(time, copy=False) >= moment).to_numpy()


def baskets(data: Interactions) -> tuple[np.ndarray, np.ndarray]:
    """(entries,) the number of each one's basket, from 0 for its user's first; and (users,) how
    many baskets each has. A basket is all of a user's entries at one time."""
    time = required_times(data, "A basket")
    order = time.argsort()
    indptr, by_user = RowIndex.of(data.user_index[order], data.n_users).select(slice(data.n_users))
    order = order[by_user]
    user, time = data.user_index[order], time[order]
    is_first = np.r_[True, (time[1:] != time[:-1]) | (user[1:] != user[:-1])]
    begun, numbers = np.r_[0, is_first.cumsum()], np.empty(len(data), np.int64)
    numbers[order] = begun[1:] - 1 - begun[indptr][user]
    return numbers, np.diff(begun[indptr])


def starts(data: Interactions) -> pd.Series:
    """The time of the first entry of each user who has one, by the user's position."""
    return pd.Series(shared_times(data, 'by="time"')).groupby(data.user_index).min()


def ordered_events(data: Interactions) -> Interactions:
    """`data.events()` in the order of their cells.

    A count stands where its latest event stood, so the events' own order would tell of later ones.
    """
    if (events := data.events()) is data:
        return data
    keys = cleaning.cell_keys(events.user_index, events.item_index, events.shape)
    return events.take(keys.argsort(stable=True))


def as_known_then(past: Interactions) -> Interactions:
    """The entries before a cut, with no trace of those after it.

    The catalogues keep the ids that have an entry, followed by those that have only features.
    """
    catalogues = []
    for ids, counts, features in (
        (past.users, past.user_counts, past.user_features),
        (past.items, past.item_counts, past.item_features),
    ):
        known = ids[counts > 0]
        if features is not None:
            described = ids[has_features(features) & (counts == 0)]
            known = known.append(described[described.astype(str).argsort()])
        catalogues.append(ids if known.equals(ids) else known)
    weight = None if past.weight is None else cleaning.compact(past.weight)
    return replace(past, value=cleaning.compact(past.value), weight=weight).reindex(*catalogues)
