"""A model's predictions of the rewards, for the direct and the doubly robust estimates."""

import numpy as np
import pandas as pd

from probrec.analysis.policies.impressions import Impressions, joint_codes
from probrec.analysis.policies.policy import Policy
from probrec.core import Recommender
from probrec.core.biases import BiasRegression
from probrec.data import Interactions
from probrec.fitting import fit
from probrec.models.baselines.offsets import means
from probrec.ops.ragged import RowIndex, owners
from probrec.results.fit import Fit

_BLOCK = 2**20
"""About so many cells are predicted at a time, which bounds memory."""

Predictions = tuple[np.ndarray, np.ndarray]
"""For some rows of a log: the reward of the item that was shown, and the policy's mean reward."""


def predicted_rewards(
    model: Recommender | Fit | None, log: Impressions, policy: Policy, folds: int, seed: int
) -> Predictions:
    """For every row, from a `Fit` as it is, or from a model that was fitted to the other folds.

    A list's rows stay in one fold, since what it shows in one position it cannot show in another.
    """
    unfitted = model.model if isinstance(model, Fit) else model
    if model is not None and not (isinstance(unfitted, Recommender) and unfitted.predicts_ratings):
        raise ValueError(
            "reward_model must be a model of values, such as GaussianMF(), or a fit of one, not "
            f"{unfitted!r}."
        )
    if isinstance(model, Fit):
        return _by_fit(model, log, policy, np.arange(len(log.data)))
    lists = log.lists(policy.k)
    if not lists.any():
        raise ValueError("The log holds one list, and cross-fitting needs at least two.")
    fold = (np.random.default_rng(seed).permutation(lists.max() + 1) % folds)[lists]
    shown, mean = np.empty((2, len(fold)))
    for number in range(fold.max() + 1):
        rows, is_training = np.flatnonzero(fold == number), fold != number
        if model is None:
            shown[rows], mean[rows] = _by_biases(log, policy, is_training, rows)
        else:
            fitted = fit(model, log.as_ratings().take(is_training), seed=seed, progress=False)
            shown[rows], mean[rows] = _by_fit(fitted, log, policy, rows)
    return shown, mean


def _by_biases(
    log: Impressions, policy: Policy, is_training: np.ndarray, rows: np.ndarray
) -> Predictions:
    """The position's mean reward, plus shrunken effects of the user and of the item.

    The policy's mean of such a sum needs one pass over the policy, however many users share it.
    """
    user, item, slot = log.data.user_index, log.data.item_index, log.slot
    reward, ones = log.reward[is_training], np.ones(is_training.sum())
    level = reward.mean()
    level += means(slot[is_training], slot.max() + 1, reward - level, ones)
    rest, base = reward - level[slot[is_training]], level[slot[rows]]
    item_effects = np.zeros(len(policy.items))
    if spread := rest.std():
        cells = Interactions(
            log.data.users, policy.items, user[is_training], item[is_training], rest
        )
        regression = BiasRegression(cells, rest / spread, ones)
        scales = regression.empirical_bayes()
        biases = regression.ridge((scales.noise_scale / scales.bias_scale) ** 2)
        base, item_effects = base + spread * biases["user"][user[rows]], spread * biases["item"]
    mean_effect = policy.mean_of(item_effects[policy.item])[policy.situation[rows]]
    return base + item_effects[item[rows]], base + mean_effect


def _by_fit(fitted: Fit, log: Impressions, policy: Policy, rows: np.ndarray) -> Predictions:
    """The policy's items are predicted once for each distinct user, situation and context."""
    context = log.context[[name for name in fitted.columns_read if name in log.context]]

    def predict(rows: np.ndarray, item: np.ndarray) -> np.ndarray:
        ids = {"user": log.data.users[log.data.user_index[rows]], "item": policy.items[item]}
        cells = context.iloc[rows].reset_index(drop=True).assign(**ids)
        return fitted.predict(cells)["mean"].to_numpy()

    alike = joint_codes(log.data.user_index[rows], policy.situation[rows])
    for _, column in context.iloc[rows].items():
        alike = joint_codes(alike, column.factorize(use_na_sentinel=False)[0])
    distinct = rows[~pd.Index(alike).duplicated()]
    index, found = RowIndex.of(policy.owner, len(policy.slot)), []
    block = index.lengths[policy.situation[distinct]].cumsum() // _BLOCK
    for some in np.split(distinct, np.flatnonzero(np.diff(block)) + 1):
        indptr, entries = index.select(policy.situation[some])
        row = owners(indptr)
        values = predict(some[row], policy.item[entries])
        found.append(np.bincount(row, policy.share[entries] * values))
    return predict(rows, log.data.item_index[rows]), np.concatenate(found)[alike]
