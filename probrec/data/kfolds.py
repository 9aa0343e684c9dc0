"""`kfold`: several splits of one kind, in which no entry is tested twice."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Literal

import numpy as np

from probrec.data import timeline
from probrec.data.columns import Table
from probrec.data.interactions import Interactions, as_interactions
from probrec.data.part import IN_TIME, Part
from probrec.data.splits import Kind, labelled_parts, rank_among_rated, split
from probrec.data.timeline import Moment
from probrec.data.user_splits import divisible_users, split_users, with_new_users
from probrec.ops.settings import Count, Share, checked

_USUAL_FOLDS = 5


def kfold(
    data: Interactions | Table,
    folds: int | None = None,
    validation: float | None = None,
    seed: int = 0,
    *,
    by: str | None = None,
    at: Moment | Sequence[Moment] | None = None,
) -> list[tuple[Interactions, ...]]:
    """For each fold, (train, test) or (train, validation, test). No entry is tested twice.

    Args:
        data: the entries to divide, or a frame of them as `from_frame` takes it.
        folds: how many there are; by default five.
        validation: a size as in `split`, which is taken in the same way from the training entries.
        seed: sets every random choice.
        by: what a fold holds out.
            "random" (the default), "item": a share of the entries, or of the items. Every entry is
            tested.
            "user": a share of each user's entries. A user's only entry is never tested.
            "time": rolling folds. The entries are cut into `folds + 1` equal periods, and each
            but the first is tested after training on all before it.
            "latest", "basket": rolling folds of each user's last `folds` entries, or baskets.
            "new_users": a share of the users. A fold is (train, history, test) of `split_users`.
            "later_users": rolling folds of `split_users(by="time")`, which test on last entries.
            If `split_users` made `data`, the last two divide a user's entries as that did.
        at: in place of `folds`, the moments at which rolling folds begin. Each is tested up to the
            next, after training on all before it.

    Examples:
        >>> for train, test in pr.kfold(pr.simulate_ratings(), 3, by="user"):
        ...     scores = pr.evaluate(pr.fit(pr.GlobalMean(), train), test)
    """
    checked("by", by, Kind | Literal["new_users", "later_users"] | None)
    data = as_interactions("data", data)
    if at is not None:
        if folds is not None or by not in (None, "time"):
            raise ValueError("at= gives the folds. Leave folds= and by= out.")
        return _dated_folds(data, at, validation, seed)
    by, folds = by or "random", _USUAL_FOLDS if folds is None else folds
    if not isinstance(folds, Integral) or not 2 <= folds <= len(data):
        raise ValueError(f"folds={folds!r} must be an integer from 2 to the {len(data)} entries.")
    if by == "random":
        return _random_folds(data, folds, checked("validation", validation, Share | None), seed)
    if by in ("new_users", "later_users"):
        if validation is not None:
            raise ValueError(
                f'by="{by}" takes no validation=. Call split_users on a fold\'s training part.'
            )
        return (_new_user_folds if by == "new_users" else _later_user_folds)(data, folds, seed)
    pairs = (_rolling_folds if by in IN_TIME else _dealt_folds)(data, folds, by, seed)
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
        result.append(labelled_parts(data, labels, how, np.bincount(labels)[1:] / len(data)))
    return result


def _dealt_folds(
    data: Interactions, folds: int, by: str, seed: int
) -> list[tuple[Interactions, ...]]:
    """The items, or each user's entries, are dealt to the folds like cards."""
    rng = np.random.default_rng(seed)
    if by == "item":
        dealt = rng.permutation(np.count_nonzero(data.item_counts)) % folds
        fold_of = dealt[rank_among_rated(data)]
        chances = np.bincount(dealt, minlength=folds) / len(dealt)
    else:
        place = np.lexsort((rng.random(len(data)), data.user_index)).argsort()
        dealt = (place + rng.integers(folds, size=data.n_users)[data.user_index]) % folds
        fold_of = np.where(data.user_counts[data.user_index] > 1, dealt, -1)
        chances = np.broadcast_to((data.user_counts > 1) / folds, (folds, data.n_users))
    return [
        labelled_parts(data, fold_of == f, Part(by, 1 / folds), chances[[f]]) for f in range(folds)
    ]


def _rolling_folds(
    data: Interactions, folds: int, by: str, seed: int
) -> list[tuple[Interactions, ...]]:
    """From the last fold back, each is a split of the training part of the one after it."""
    pairs, past = [], data
    for periods in range(folds + 1, 1, -1):
        pairs.append(split(past, 1 / periods if by == "time" else 1, by=by, seed=seed))
        past = replace(pairs[-1][0], part=data.part)
    return pairs[::-1]


def _dated_folds(
    data: Interactions, at: Moment | Sequence[Moment], validation: float | None, seed: int
) -> list[tuple[Interactions, ...]]:
    """As `_rolling_folds`, from given moments."""
    found, past = [], data
    moments = timeline.read_moments(at, timeline.shared_times(data.events(), "at="))
    for moment in moments[::-1]:
        found.append(parts := split(past, validation=validation, at=moment, seed=seed))
        past = replace(
            parts[0] if validation is None else split(past, at=moment)[0], part=data.part
        )
    return found[::-1]


def _new_user_folds(data: Interactions, folds: int, seed: int) -> list[tuple[Interactions, ...]]:
    """The users are dealt to the folds."""
    part = data.part
    by, test = (part.within, part.test_size) if part and part.users else ("user", 0.2)
    queue = divisible_users(data, by, seed)
    if folds > len(queue):
        raise ValueError(f'by="new_users" takes up to {len(queue):,} folds here. Ask for fewer.')
    dealt = (queue[fold::folds] for fold in range(folds))
    return [
        with_new_users(data, held, Part(by, test, users=len(held) / len(queue)), seed)
        for held in dealt
    ]


def _later_user_folds(data: Interactions, folds: int, seed: int) -> list[tuple[Interactions, ...]]:
    """As `_rolling_folds`, of the users in the order in which they start."""
    found, past = [], data
    test = data.part.test_size if data.part and data.part.users else 1
    for periods in range(folds + 1, 1, -1):
        found.append(split_users(past, 1 / periods, test, by="time", seed=seed))
        past = replace(found[-1][0], part=data.part)
    return found[::-1]
