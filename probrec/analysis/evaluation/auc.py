"""AUC: the chance that a relevant entry scores above a rival, with a tie counting half.

The rivals are the test's other entries. If it has none, as with events, they are all the items that
the user could be listed and does not have in the test; those are scored a few users at a time.
"""

from collections.abc import Iterator

import numpy as np

from probrec.analysis.evaluation.metrics import Estimate
from probrec.analysis.evaluation.sample import Sample

_TILE_CELLS = 2**20

Scored = tuple[np.ndarray, np.ndarray]
"""The users and scores of some cells."""


def _contests(sample: Sample) -> Iterator[tuple[Scored, Scored]]:
    """Relevant entries and rivals, for whole users at a time. What has no score loses."""
    for good, rival in (_tiles if sample.task.relevant.all() else _entries)(sample):
        yield (
            (good[0], np.where(np.isnan(good[1]), -np.inf, good[1])),
            (rival[0], np.where(np.isnan(rival[1]), np.inf, rival[1])),
        )


def _entries(sample: Sample) -> Iterator[tuple[Scored, Scored]]:
    user, scores, relevant = (
        sample.task.test.user_index,
        sample.answers.scores,
        sample.task.relevant,
    )
    good, rival = sample.entries & relevant, sample.entries & ~relevant
    yield (user[good], scores[good]), (user[rival], scores[rival])


def _tiles(sample: Sample) -> Iterator[tuple[Scored, Scored]]:
    answers, user, ranked = sample.answers, sample.task.test.user_index, sample.ranked
    order = np.flatnonzero(ranked[user])
    order = order[user[order].argsort(stable=True)]
    owner, users = user[order], np.flatnonzero(ranked)
    is_wanted = np.isin(order, sample.wanted)
    height = max(_TILE_CELLS // len(answers.items), 1)
    for begin in range(0, len(users), height):
        some = users[begin : begin + height]
        own = slice(*owner.searchsorted([some[0], some[-1] + 1]))
        cells = some.searchsorted(owner[own]), answers.tested_item[order[own]]
        scores, is_open = answers.tile(some)
        good = np.where(is_open[cells], scores[cells], np.nan)
        is_open[cells] = False
        rivals = some.repeat(is_open.sum(1)), scores[is_open]
        yield (owner[own][is_wanted[own]], good[is_wanted[own]]), rivals


def pooled(sample: Sample) -> Estimate:
    """Over all pairs. Its standard error is DeLong's, with users as clusters (Obuchowski, 1997)."""
    size, goods = sample.task.test.n_users, [good for good, _ in _contests(sample)]
    user, scores = map(np.concatenate, zip(*goods, strict=True)) if goods else np.zeros((2, 0), int)
    order = scores.argsort()
    user, scores = user[order], scores[order]
    steps, (losses, rivals) = np.zeros(len(scores) + 1), np.zeros((2, size))
    for _, (owner, others) in _contests(sample):
        order = others.argsort()  # which makes the searches several times quicker
        for side in ("left", "right"):  # Between the two lie the ties.
            below = scores.searchsorted(others[order], side)
            np.add.at(steps, below, 0.5)
            losses += np.bincount(owner[order], len(scores) - below, size) / 2
        rivals += np.bincount(owner, minlength=size)
    entries, beaten = np.bincount(user, minlength=size), steps.cumsum()[:-1]
    one = Estimate.ratio(np.bincount(user, beaten, size), entries * rivals.sum())
    other = Estimate.ratio(losses, rivals * len(scores))
    return one.minus(Estimate(0.0, -other.influence))


def _by_user_then_score(scored: Scored) -> np.ndarray:
    """As complex numbers, which NumPy orders by the real part and then by the imaginary."""
    return np.column_stack(scored).astype(float).view(complex).ravel()


def by_user(sample: Sample) -> Estimate:
    """The mean of each user's own, over those who have a relevant entry and a rival."""
    size = sample.task.test.n_users
    wins, pairs = np.zeros((2, size))
    for good, rival in _contests(sample):
        ordered, others = np.sort(_by_user_then_score(good)), _by_user_then_score(rival)
        below = (ordered.searchsorted(others) + ordered.searchsorted(others, "right")) / 2
        entries, owner = np.bincount(good[0], minlength=size), rival[0]
        wins += np.bincount(owner, entries.cumsum()[owner] - below, size)
        pairs += entries * np.bincount(owner, minlength=size)
    return Estimate.ratio(wins / pairs.clip(1), (pairs > 0).astype(float))
