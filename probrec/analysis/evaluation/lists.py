"""Metrics of the first k places of lists, over the users who have a relevant item."""

import numpy as np
import pandas as pd

from probrec.analysis.evaluation.estimates import Estimate
from probrec.analysis.evaluation.sample import Sample
from probrec.analysis.evaluation.task import UnavailableError
from probrec.ops import ndcg as discounting
from probrec.serving.recommending import in_tail


def _gains_by_rank(
    sample: Sample, place: np.ndarray, k: int, gain: np.ndarray | bool
) -> np.ndarray:
    """(users, at most k) the gain at each rank, given each relevant item's place or 0."""
    test, shown = sample.task.test, (place > 0) & (place <= k)
    gain = np.broadcast_to(gain, place.shape)
    table = np.zeros((test.n_users, place[shown].max(initial=1)), gain.dtype)
    table[test.user_index[sample.relevant[shown]], place[shown] - 1] = gain[shown]
    return table


def _hits(sample: Sample, k: int, gain: np.ndarray | bool = True) -> np.ndarray:
    return _gains_by_rank(sample, sample.answers.lists(k).found[sample.relevant], k, gain)


def ndcg(sample: Sample, k: int) -> Estimate:
    return sample.mean_by_user(discounting.ndcg(_hits(sample, k), sample.relevant_counts, k))


def graded_ndcg(sample: Sample, k: int) -> Estimate:
    test = sample.task.test
    gain = test.value[sample.relevant].astype(float)
    if (gain <= 0).any():
        raise UnavailableError("a relevant value is its gain, so it needs a threshold above 0")
    best = pd.Series(gain).groupby(test.user_index[sample.relevant]).rank("first", ascending=False)
    ideal = discounting.dcg(_gains_by_rank(sample, best.to_numpy(int), k, gain))
    found = discounting.dcg(_hits(sample, k, gain))
    return sample.mean_by_user(found / np.where(sample.ranked, ideal, 1))


def recall(sample: Sample, k: int) -> Estimate:
    return sample.mean_by_user(_hits(sample, k).sum(1) / sample.relevant_counts.clip(1))


def capped_recall(sample: Sample, k: int) -> Estimate:
    return sample.mean_by_user(_hits(sample, k).sum(1) / sample.relevant_counts.clip(1, k))


def precision(sample: Sample, k: int) -> Estimate:
    return sample.mean_by_user(_hits(sample, k).sum(1) / k)


def hit(sample: Sample, k: int) -> Estimate:
    return sample.mean_by_user(_hits(sample, k).max(1))


def mrr(sample: Sample, k: int) -> Estimate:
    hits = _hits(sample, k)
    return sample.mean_by_user(hits.any(1) / (hits.argmax(1) + 1))


def average_precision(sample: Sample, k: int) -> Estimate:
    hits = _hits(sample, k)
    total = (hits * hits.cumsum(1)) @ (1 / np.arange(1, hits.shape[1] + 1))
    return sample.mean_by_user(total / sample.relevant_counts.clip(1))


def _listed(sample: Sample, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The user and item of every place that holds an item of the training catalogue."""
    size, lists = sample.answers.train.n_items, sample.answers.lists(k)
    kept = sample.ranked[lists.user] & (lists.place <= k) & (lists.item < size)
    return lists.user[kept], lists.item[kept]


def _times_listed(sample: Sample, k: int) -> np.ndarray:
    return np.bincount(_listed(sample, k)[1], minlength=sample.answers.train.n_items)


def coverage(sample: Sample, k: int) -> float:
    return float(np.mean(_times_listed(sample, k) > 0))


def gini(sample: Sample, k: int) -> float:
    """0 if all items are listed equally often, and near 1 if a few take every place."""
    counts = np.sort(_times_listed(sample, k))
    weights = 2 * np.arange(1, len(counts) + 1) - len(counts) - 1
    return weights @ counts / (len(counts) * counts.sum()) if counts.any() else np.nan


def _mean_of_places(sample: Sample, k: int, of_items: np.ndarray) -> Estimate:
    user, item = _listed(sample, k)
    size = sample.task.test.n_users
    return sample.ratio(np.bincount(user, of_items[item], size), np.bincount(user, None, size))


def tail_share(sample: Sample, k: int) -> Estimate:
    return _mean_of_places(sample, k, in_tail(sample.answers.popularity))


def novelty(sample: Sample, k: int) -> Estimate:
    answers = sample.answers
    return _mean_of_places(sample, k, np.log2(answers.train.n_users / answers.popularity.clip(1)))
