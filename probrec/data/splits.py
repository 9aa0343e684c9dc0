"""Dividing entries into training, validation and test parts.

The parts share out the entries. Each knows how it was made, and nothing of which cells went to the
others. They keep the catalogues and their features, except before a cut at a given moment.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Literal

import numpy as np
import pandas as pd

from probrec.data import timeline
from probrec.data.columns import Table
from probrec.data.inclusion import inclusion_chances
from probrec.data.interactions import Interactions, as_interactions
from probrec.data.part import IN_TIME, Part
from probrec.data.timeline import Moment
from probrec.ops.settings import Share, checked

Kind = Literal["random", "user", "latest", "basket", "time", "item"]


def split(
    data: Interactions | Table,
    test: float | None = None,
    validation: float | None = None,
    *,
    by: str | None = None,
    at: Moment | Sequence[Moment] | None = None,
    seed: int = 0,
) -> tuple[Interactions, ...]:
    """(train, test), or (train, validation, test) when `validation` is given.

    Args:
        data: the entries to divide, or a frame of them as `from_frame` takes it.
        test, validation: fractions of the whole. With `by="user"`, `"latest"` or `"basket"`, an
            integer is a number for each user. By default the test is a fifth, or one basket.
        by: what is held out.
            "random", the default: entries at random.
            "user": a random share of each user's entries; every user keeps one for training.
            "latest": the same, but each user's latest entries.
            "basket": the same, of baskets. A basket is all of a user's entries at one time.
            "time": the latest entries overall.
            "item": whole items, to test cold start.
            A split in time divides the single events of counts, so two parts may share a cell.
        at: in place of `test` and `by`, the moment from which everything is the test: a date, in
            UTC unless it has a time zone, or a number. `train` then has only the ids with an
            earlier entry or with features. For a validation part give two moments, or
            `validation` as a fraction of the earlier entries.
        seed: sets every random choice.

    Examples:
        >>> train, validation, test = pr.split(pr.simulate_ratings(), test=0.2, validation=0.1)
        >>> days = pd.date_range("2024-01-30", periods=4)
        >>> log = pd.DataFrame({"user": [1, 2, 1, 2], "item": [7, 8, 8, 9], "time": days})
        >>> [part.shape for part in pr.split(log, at="2024-02-01")]
        [(2, 2), (2, 3)]
    """
    checked("by", by, Kind | None)
    data = as_interactions("data", data)
    if at is not None:
        if test is not None or by not in (None, "time"):
            raise ValueError("at= says what the test is. Leave test= and by= out.")
        return _split_at(data, at, checked("validation", validation, Share | None), seed)
    by = by or "random"
    test = usual_test(by) if test is None else test
    if by in IN_TIME and (events := data.events()) is not data:
        return tuple(part.merged() for part in split(events, test, validation, by=by, seed=seed))
    per_user = by in ("user", "latest", "basket")
    sizes = {"test": test} if validation is None else {"test": test, "validation": validation}
    for name, size in sizes.items():
        if not (per_user and isinstance(size, Integral) and size > 0):
            checked(name, size, Share)
    if sum(size for size in sizes.values() if size < 1) >= 1:
        raise ValueError(
            "test and validation leave nothing to train on. Their sum must be below 1."
        )
    if by in IN_TIME:
        (timeline.shared_times if by == "time" else timeline.required_times)(data, f'by="{by}"')

    rng, wanted = np.random.default_rng(seed), list(sizes.values())
    order = rng.permutation(np.count_nonzero(data.item_counts) if by == "item" else len(data))
    # Rounding at random keeps the overall fraction right when users have few entries.
    parts = assign_parts(data, by, wanted, order, rng.random(data.n_users) if per_user else 0.5)
    if by == "user":
        chances = _chances_by_user(wanted, data.user_counts)[::-1]
    else:  # A split in time gives an entry no chance that could be known.
        chances = np.bincount(parts, minlength=len(wanted) + 1)[1:] / len(parts)
        chances *= np.nan if by in IN_TIME else 1
    if by == "item":
        parts = parts[rank_among_rated(data)]
    return labelled_parts(data, parts, Part(by, test, validation or 0), chances)


def usual_test(by: str) -> float:
    """The default size of a test: one basket, or else a fifth."""
    return 1 if by == "basket" else 0.2


def _split_at(
    data: Interactions, at: Moment | Sequence[Moment], validation: float | None, seed: int
) -> tuple[Interactions, ...]:
    """Not even the record of this split says how much comes after the cut."""
    events = timeline.ordered_events(data)
    time = timeline.shared_times(events, "at=")
    moments = timeline.read_moments(at, time)
    if len(moments) + (validation is not None) > 2:
        raise ValueError(
            "at= takes one moment, or two in place of validation=. For more, use kfold(at=)."
        )
    labels = np.sum([timeline.is_from(time, moment) for moment in moments], axis=0)
    if validation is not None:
        is_early = labels == 0
        order = np.random.default_rng(seed).permutation(np.count_nonzero(is_early))
        labels[~is_early] = 2
        labels[is_early] = assign_parts(events.take(is_early), "time", [validation], order, 0.5)
    how = Part("time", 0, validation or 0, at=tuple(map(str, moments)))
    parts = labelled_parts(events, labels, how, np.full(2, np.nan))
    *past, test = parts if events is data else (part.merged() for part in parts)
    return *map(timeline.as_known_then, past), test


def assign_parts(
    data: Interactions,
    by: str,
    sizes: Sequence[float],
    order: np.ndarray,
    rounding: np.ndarray | float,
) -> np.ndarray:
    """The part of each entry, or with `by="item"` of each item that has entries. Training is 0.

    The entries stand in one queue, or in one for each user, with the latest first if `by` is a
    split in time. The test takes the front of each queue, validation the next, training the rest.
    With `by="basket"` a user's baskets stand in the queue.

    Args:
        data, by: as in `split`.
        sizes: of the test, and then of any validation part.
        order: a random order of the entries or items, which breaks all ties.
        rounding: in [0, 1), for each queue or for all. It is added before a size is rounded down.
    """
    if by == "basket":
        number, lengths = timeline.baskets(data)
        ends = _part_sizes(sizes, lengths, rounding, least=0)[:, :-1].cumsum(1)
        later = lengths[data.user_index] - 1 - number
        return (later[:, None] < ends[data.user_index]).sum(1, dtype=np.int8)
    if data.time is not None and by in ("time", "latest"):
        order = order[data.time[order].argsort(stable=True)[::-1]]
    lengths, least = np.array([len(order)]), 1
    if by in ("user", "latest"):
        order = order[data.user_index[order].argsort(stable=True)]
        lengths, least = data.user_counts, 0
    front_to_back = np.tile(np.arange(len(sizes), -1, -1, dtype=np.int8), len(lengths))
    parts = np.empty(len(order), np.int8)
    parts[order] = np.repeat(front_to_back, _part_sizes(sizes, lengths, rounding, least).ravel())
    return parts


def rank_among_rated(data: Interactions) -> np.ndarray:
    """(entries,) the position of each entry's item among the items that have entries."""
    return (np.cumsum(data.item_counts > 0) - 1)[data.item_index]


def _part_sizes(
    sizes: Sequence[float], lengths: np.ndarray, rounding: np.ndarray | float, least: int
) -> np.ndarray:
    """(queues, sizes + 1) how much of each queue each size takes, and the rest: at least one."""
    left, taken = lengths, []
    for size in sizes:
        wanted = size if size >= 1 else (size * lengths + rounding).astype(int)
        taken.append(np.clip(wanted, least, np.maximum(left - 1, 0)))
        left = left - taken[-1]
    return np.column_stack([*taken, left])


def _chances_by_user(sizes: Sequence[float], lengths: np.ndarray) -> np.ndarray:
    """(sizes, users) the expected share of each user's entries, over the random rounding.

    A part's size is floor(size * length + u) for a uniform u, which steps up once, where u is
    -size * length mod 1. So the expectation is a sum over the intervals between those steps.
    """
    steps = np.sort([-size * lengths % 1 for size in sizes], axis=0)
    edges = np.pad(steps, ((1, 1), (0, 0)), constant_values=(0, 1))
    expected = sum(
        (high - low) * _part_sizes(sizes, lengths, (low + high) / 2, least=0).T
        for low, high in itertools.pairwise(edges)
    )
    return np.asarray(expected)[:-1] / np.maximum(lengths, 1)


def labelled_parts(
    data: Interactions, labels: np.ndarray, how: Part, chances: np.ndarray
) -> tuple[Interactions, ...]:
    """The data of each label. `chances` has one for each held-out part, or for it and each user."""
    before, active = inclusion_chances(data), data.user_counts > 0
    parts = []
    for label, name in enumerate(how.names):
        if not (inside := labels == label).any():
            raise ValueError(
                f"{data} is too small for this split: a part would be empty. "
                "Use more data, other sizes, fewer folds or another kind of split."
            )
        chance = pd.Series(before * chances[label - 1], data.users)[active] if label else None
        part = replace(how, holds=(name,), parent=data.part, chance=chance)
        parts.append(replace(data.take(inside), part=part))
    return tuple(parts)
