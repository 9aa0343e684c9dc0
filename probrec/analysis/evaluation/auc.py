"""AUC: the chance that a positive scores above a negative, with a tie counting half.

The positives are the test's relevant entries, and the negatives its others. If it has no others, as
with events, they are all the items that could be in a user's list and are not in that user's test.
Those are scored a few users at a time.
"""

from collections.abc import Iterator

import numpy as np

from probrec.analysis.evaluation.estimates import Estimate
from probrec.analysis.evaluation.sample import Sample

_TILE_CELLS = 2**20  # scored at once. Their arrays take some tens of megabytes.

Scored = tuple[np.ndarray, np.ndarray]
"""The users and scores of some cells."""


def _batches(sample: Sample) -> Iterator[tuple[Scored, Scored]]:
    """Positives and negatives, for whole users at a time. A cell with no score loses."""
    for positive, negative in (_tiles if sample.task.relevant.all() else _entries)(sample):
        yield (
            (positive[0], np.where(np.isnan(positive[1]), -np.inf, positive[1])),
            (negative[0], np.where(np.isnan(negative[1]), np.inf, negative[1])),
        )


def _entries(sample: Sample) -> Iterator[tuple[Scored, Scored]]:
    user, relevant = sample.task.test.user_index, sample.task.relevant
    scores = sample.answers.scores
    positive, negative = sample.entries & relevant, sample.entries & ~relevant
    yield (user[positive], scores[positive]), (user[negative], scores[negative])


def _tiles(sample: Sample) -> Iterator[tuple[Scored, Scored]]:
    answers, user, ranked = sample.answers, sample.task.test.user_index, sample.ranked
    order = np.flatnonzero(ranked[user])
    order = order[user[order].argsort(stable=True)]
    owner, users = user[order], np.flatnonzero(ranked)
    is_relevant = np.isin(order, sample.relevant)
    height = max(_TILE_CELLS // len(answers.items), 1)
    for begin in range(0, len(users), height):
        some = users[begin : begin + height]
        own = slice(*owner.searchsorted([some[0], some[-1] + 1]))
        cells = some.searchsorted(owner[own]), answers.tested_item[order[own]]
        scores, is_allowed = answers.tile(some)
        positive = np.where(is_allowed[cells], scores[cells], np.nan)
        is_allowed[cells] = False
        negatives = some.repeat(is_allowed.sum(1)), scores[is_allowed]
        yield (owner[own][is_relevant[own]], positive[is_relevant[own]]), negatives


def pooled(sample: Sample) -> Estimate:
    """Over all pairs. Its standard error is DeLong's, with users as clusters (Obuchowski, 1997).

    A user's influence is that of their positives against all negatives, plus that of their
    negatives against all positives. Only the sorted positives are held: each negative is placed
    among them, and is beaten by those above its place.
    """
    size, found = sample.task.test.n_users, [positive for positive, _ in _batches(sample)]
    user, scores = map(np.concatenate, zip(*found, strict=True)) if found else np.zeros((2, 0), int)
    order = scores.argsort()
    user, scores = user[order], scores[order]
    steps, (losses, negatives) = np.zeros(len(scores) + 1), np.zeros((2, size))
    for _, (owner, others) in _batches(sample):
        order = others.argsort()  # which makes the searches several times quicker
        for side in ("left", "right"):  # Between the two lie the ties.
            below = scores.searchsorted(others[order], side)
            np.add.at(steps, below, 0.5)
            losses += np.bincount(owner[order], len(scores) - below, size) / 2
        negatives += np.bincount(owner, minlength=size)
    entries, beaten = np.bincount(user, minlength=size), steps.cumsum()[:-1]
    of_positives = sample.ratio(np.bincount(user, beaten, size), entries * negatives.sum())
    of_negatives = sample.ratio(losses, negatives * len(scores))
    return of_positives.minus(of_negatives._replace(value=0.0, influence=-of_negatives.influence))


def _by_user_then_score(scored: Scored) -> np.ndarray:
    """As complex numbers, which NumPy orders by the real part and then by the imaginary."""
    return np.column_stack(scored).astype(float).view(complex).ravel()


def by_user(sample: Sample) -> Estimate:
    """The mean of each user's own, over those who have a positive and a negative."""
    size = sample.task.test.n_users
    wins, pairs = np.zeros((2, size))
    for positive, negative in _batches(sample):
        ordered, others = np.sort(_by_user_then_score(positive)), _by_user_then_score(negative)
        below = (ordered.searchsorted(others) + ordered.searchsorted(others, "right")) / 2
        entries, owner = np.bincount(positive[0], minlength=size), negative[0]
        wins += np.bincount(owner, entries.cumsum()[owner] - below, size)
        pairs += entries * np.bincount(owner, minlength=size)
    return sample.ratio(wins / pairs.clip(1), (pairs > 0).astype(float))
