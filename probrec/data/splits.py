"""Dividing entries into training, validation and test parts.

The parts share out the entries, and keep the catalogues and their features. Each knows how it was
made, and nothing of which cells went to the others.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Literal

import numpy as np
import pandas as pd

from probrec.data.columns import Table
from probrec.data.inclusion import inclusion_chances
from probrec.data.interactions import Interactions, as_interactions
from probrec.data.part import Part
from probrec.ops.settings import Count, Share, checked


def split(
    data: Interactions | Table,
    test: float = 0.2,
    validation: float | None = None,
    *,
    by: str = "random",
    seed: int = 0,
) -> tuple[Interactions, ...]:
    """(train, test), or (train, validation, test) when `validation` is given.

    Args:
        data: the entries to divide, or a frame of them as `from_frame` takes it.
        test, validation: fractions of the whole. With `by="user"` or `"latest"`, an integer is
            a number of entries for each user.
        by: what is held out.
            "random": entries at random.
            "user": a random share of each user's entries; every user keeps one for training.
            "latest": the same, but each user's latest entries.
            "time": the latest entries overall.
            "item": whole items, to test cold start.
            "latest" and "time" divide the single events of counts, so two parts may share a cell.
        seed: sets every random choice.

    Examples:
        >>> train, validation, test = pr.split(pr.simulate_ratings(), test=0.2, validation=0.1)
    """
    checked("by", by, Literal["random", "user", "latest", "time", "item"])
    data = as_interactions("data", data)
    if by in ("time", "latest") and (events := data.events()) is not data:
        return tuple(part.merged() for part in split(events, test, validation, by=by, seed=seed))
    per_user = by in ("user", "latest")
    sizes = {"test": test} if validation is None else {"test": test, "validation": validation}
    for name, size in sizes.items():
        if not (per_user and isinstance(size, Integral) and size > 0):
            checked(name, size, Share)
    if sum(size for size in sizes.values() if size < 1) >= 1:
        raise ValueError(
            "test and validation leave nothing to train on. Their sum must be below 1."
        )

    if by in ("time", "latest") and (data.time is None or pd.isna(data.time).any()):
        raise ValueError(f'by="{by}" needs a time for every entry. Load the data with time=.')

    rng, wanted = np.random.default_rng(seed), list(sizes.values())
    order = rng.permutation(np.count_nonzero(data.item_counts) if by == "item" else len(data))
    # Rounding at random keeps the overall fraction right when users have few entries.
    parts = assign_parts(data, by, wanted, order, rng.random(data.n_users) if per_user else 0.5)
    if by == "user":
        chances = _chances_by_user(wanted, data.user_counts)[::-1]
    else:  # A split in time gives an entry no chance that could be known.
        chances = np.bincount(parts, minlength=len(wanted) + 1)[1:] / len(parts)
        chances *= np.nan if by in ("time", "latest") else 1
    if by == "item":
        parts = parts[_rank_among_rated(data)]
    return _parts(data, parts, Part(by, test, validation or 0), chances)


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

    Args:
        data, by: as in `split`.
        sizes: of the test, and then of any validation part.
        order: a random order of the entries or items, which breaks all ties.
        rounding: in [0, 1), for each queue or for all. It is added before a size is rounded down.
    """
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


def split_users(
    data: Interactions | Table,
    users: float = 0.1,
    test: float = 0.2,
    *,
    by: str = "user",
    seed: int = 0,
) -> tuple[Interactions, ...]:
    """(train, history, test), to see how a model serves users who were not there when it was fit.

    This is strong generalisation. `train` has all the entries of the other users, and lacks even
    the ids of the held-out ones. Theirs are divided into a `history` to answer from, and a `test`.

    Args:
        data: the entries to divide, or a frame of them as `from_frame` takes it.
        users: the fraction, or the number, of users to hold out, of those with two entries or more.
        test: the fraction, or the number, of each one's entries to test on.
        by: "user" takes those at random, and "latest" takes the latest.
        seed: sets every random choice.

    Examples:
        >>> data = pr.simulate_counts(200, 100, 3000)
        >>> train, history, test = pr.split_users(data, users=0.1, test=0.2)
        >>> scores = pr.evaluate(pr.fit(pr.ItemKNN(), train), test, history=history)
    """
    checked("by", by, Literal["user", "latest"])
    data = as_interactions("data", data)
    users, queue = checked("users", users, Count | Share), _divisible_users(data, by, seed)
    number = users if users >= 1 else max(round(users * len(queue)), 1)
    if number > len(queue) or number == np.count_nonzero(data.user_counts):
        raise ValueError(
            f"Cannot hold out {number:,} user(s) and train on others: {len(queue):,} have two "
            "entries or more. Lower users=, or use more data."
        )
    return _with_new_users(data, queue[:number], queue, test, by, seed)


def kfold(
    data: Interactions | Table,
    folds: int = 5,
    validation: float | None = None,
    seed: int = 0,
    *,
    by: str = "random",
) -> list[tuple[Interactions, ...]]:
    """For each fold, (train, test) or (train, validation, test). No entry is tested twice.

    Args:
        data: the entries to divide, or a frame of them as `from_frame` takes it.
        folds: how many there are.
        validation: a size as in `split`, which is taken in the same way from the training entries.
        seed: sets every random choice.
        by: what a fold holds out.
            "random", "item": a share of the entries, or of the items. Every entry is tested.
            "user": a share of each user's entries. A user's only entry is never tested.
            "time": rolling folds. The entries are cut into `folds + 1` equal periods, and each
            but the first is tested after training on all before it.
            "latest": rolling leave-last-out, of each user's last `folds` entries in turn.
            "new_users": a share of the users. A fold is (train, history, test) of `split_users`.

    Examples:
        >>> for train, test in pr.kfold(pr.simulate_ratings(), 3, by="user"):
        ...     scores = pr.evaluate(pr.fit(pr.GlobalMean(), train), test)
    """
    checked("by", by, Literal["random", "user", "latest", "time", "item", "new_users"])
    data = as_interactions("data", data)
    if not isinstance(folds, Integral) or not 2 <= folds <= len(data):
        raise ValueError(f"folds={folds!r} must be an integer from 2 to the {len(data)} entries.")
    if by == "random":
        return _random_folds(data, folds, checked("validation", validation, Share | None), seed)
    if by == "new_users":
        queue = _divisible_users(data, "user", seed)
        if validation is not None or folds > len(queue):
            raise ValueError(
                f'by="new_users" takes up to {len(queue):,} folds here, and no validation=. For '
                "that, call split_users on a fold's training part."
            )
        return [
            _with_new_users(data, queue[f::folds], queue, 0.2, "user", seed) for f in range(folds)
        ]
    pairs = (_rolling_folds if by in ("time", "latest") else _dealt_folds)(data, folds, by, seed)
    if validation is None:
        return pairs
    size, triples = checked("validation", validation, Count | Share), []
    for train, test in pairs:
        # A fraction is of the whole, so it is a larger one of the training part.
        within = size * (1 + len(test) / len(train)) if size < 1 else size
        triples.append((*split(train, within, by=by, seed=seed), test))
    return triples


def _random_folds(
    data: Interactions, folds: int, validation: float | None, seed: int
) -> list[tuple[Interactions, ...]]:
    """The entries are dealt to the folds, and any validation part is drawn from the others."""
    rng = np.random.default_rng(seed)
    fold_of = rng.permutation(len(data)) % folds
    count = 2 if validation is None else 3
    result = []
    for fold in range(folds):
        labels = np.where(fold_of == fold, count - 1, 0)
        if validation is not None:
            rest = rng.permutation(np.flatnonzero(labels == 0))
            labels[rest[: max(1, round(validation * len(data)))]] = 1
        how = Part("random", 1 / folds, validation or 0)
        result.append(_parts(data, labels, how, np.bincount(labels)[1:] / len(data)))
    return result


def _dealt_folds(
    data: Interactions, folds: int, by: str, seed: int
) -> list[tuple[Interactions, ...]]:
    """The items, or each user's entries, are dealt to the folds like cards."""
    rng = np.random.default_rng(seed)
    if by == "item":
        dealt = rng.permutation(np.count_nonzero(data.item_counts)) % folds
        fold_of = dealt[_rank_among_rated(data)]
        chances = np.bincount(dealt, minlength=folds) / len(dealt)
    else:
        place = np.lexsort((rng.random(len(data)), data.user_index)).argsort()
        dealt = (place + rng.integers(folds, size=data.n_users)[data.user_index]) % folds
        fold_of = np.where(data.user_counts[data.user_index] > 1, dealt, -1)
        chances = np.broadcast_to((data.user_counts > 1) / folds, (folds, data.n_users))
    return [_parts(data, fold_of == f, Part(by, 1 / folds), chances[[f]]) for f in range(folds)]


def _rolling_folds(
    data: Interactions, folds: int, by: str, seed: int
) -> list[tuple[Interactions, ...]]:
    """From the last fold back, each is a split of the training part of the one after it."""
    pairs, past = [], data
    for periods in range(folds + 1, 1, -1):
        pairs.append(split(past, 1 / periods if by == "time" else 1, by=by, seed=seed))
        past = replace(pairs[-1][0], part=data.part)
    return pairs[::-1]


def _divisible_users(data: Interactions, by: str, seed: int) -> np.ndarray:
    """In a random order, the users who have enough for both a history and a test."""
    counts = (data.events() if by == "latest" else data).user_counts
    return np.random.default_rng([seed, 1]).permutation(np.flatnonzero(counts > 1))


def _with_new_users(
    data: Interactions, held: np.ndarray, among: np.ndarray, size: float, by: str, seed: int
) -> tuple[Interactions, ...]:
    """(train, history, test), given the users who are held out and those who could have been."""
    is_held, share = np.isin(np.arange(data.n_users), held), len(held) / len(among)
    history, test = split(data.take(is_held[data.user_index]), size, by=by, seed=seed)
    within = pd.Series(inclusion_chances(test), data.users)
    train = data.take(~is_held[data.user_index]).reindex(data.users[~is_held], data.items)
    how = Part(by, size, parent=data.part, users=share)
    chance = (share * within).where(is_held, 0)[is_held | (data.user_counts == 1)]
    return (
        replace(train, part=how),
        replace(history, part=replace(how, holds=("history",))),
        replace(test, part=replace(how, holds=("test",), chance=chance)),
    )


def _rank_among_rated(data: Interactions) -> np.ndarray:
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


def _parts(
    data: Interactions, labels: np.ndarray, how: Part, chances: np.ndarray
) -> tuple[Interactions, ...]:
    """The data of each label. `chances` has one for each held-out part, or for it and each user."""
    names = ("train", "validation", "test") if how.validation else ("train", "test")
    before, active = inclusion_chances(data), data.user_counts > 0
    parts = []
    for label, name in enumerate(names):
        if not (inside := labels == label).any():
            raise ValueError(
                f"{data} is too small for this split: a part would be empty. "
                "Use more data, other fractions or another kind of split."
            )
        chance = pd.Series(before * chances[label - 1], data.users)[active] if label else None
        part = replace(how, holds=(name,), parent=data.part, chance=chance)
        parts.append(replace(data.take(inside), part=part))
    return tuple(parts)
