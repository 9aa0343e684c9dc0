"""`evaluate_policy`: estimates of a new policy's mean reward, from the log of another."""

import warnings
from collections.abc import Hashable
from typing import Annotated, Any

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.analysis.evaluation.estimates import Estimate
from probrec.analysis.policies.impressions import Impressions, joint_codes
from probrec.analysis.policies.policy import Policy, read_policy
from probrec.analysis.policies.reward_models import predicted_rewards
from probrec.core import Recommender
from probrec.data import Interactions
from probrec.data.columns import Table
from probrec.ops.settings import Bound, Count, Whole, checked
from probrec.results.fit import Fit

_Folds = Annotated[int, Bound(lambda x: x >= 2, "a whole number, 2 or more")]

_SHORTFALL = 0.75
"""Lists of two that are taken for lists of one halve the weights. This is half way to that."""


def evaluate_policy(
    policy: Fit | Table,
    log: Interactions,
    propensity: Hashable = "propensity",
    *,
    position: Hashable = None,
    k: int | None = None,
    reward_model: Recommender | Fit | None = None,
    folds: int = 3,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Estimate the mean reward, for each item shown, that a policy would have earned in a log.

        w = q / p, the new policy's probability of a row's item over the logging policy's
        ips = mean(w r)                  snips = sum(w r) / sum(w)
        direct = mean(E_q m)             doubly_robust = direct + mean(w (r - m))

    Here r is the reward and m is a model's prediction of it. An item's reward may depend on its
    position, but not on the rest of the list. The policy must not have been fitted to this log.

    Args:
        policy: a fit, which shows what `recommend` lists. Or a frame of `user`, `item`,
            `probability` and perhaps `position` or `rank`, as `Fit.top_k_probabilities` gives. With
            no `user` it is the same for everyone. It may also have columns of the log's context.
        log: an entry for every item shown, whose value is the reward.
        propensity: the context column with the probability that the logging policy showed the
            item, in its position if there are positions.
        position: the context column of positions; by default one named position, rank or slot.
            False ignores it. For a fit they count from 0 if any is 0, and otherwise from 1.
        k: for a log with no positions, the length of its lists. All probabilities are then those
            of being anywhere in the list. By default 1, or what a frame's probabilities sum to.
        reward_model: a model of values, such as `GaussianMF()`, or a fit of one to other data.
            By default the sum of effects of the position, the user and the item.
        folds: each row's rewards are predicted by a model that was fitted to the other folds.
        seed: sets the folds, and the fits of `reward_model`.
        **options: for a fit, arguments of `recommend`, such as `by="thompson"` or `seen=True`.

    Returns:
        The rows "ips", "snips", "direct" and "doubly_robust", with each one's `value` and its
        standard error `se`, clustered by user. The other columns are the same in every row: `ess`,
        the effective number of rows; `mean_weight`, which should be near 1; and the policy's
        probability of an item that the log never showed, in that position, to anyone
        (`unshown_items`) or to that user (`unshown_cells`).

    Examples:
        >>> shown = pd.DataFrame({"user": range(4), "item": list("abab"), "click": [1, 0, 1, 1]})
        >>> shown["p"] = 0.5
        >>> log = pr.Interactions.from_frame(shown, value="click", context=["p"])
        >>> always_b = pd.DataFrame({"item": ["b"], "probability": [1.0]})
        >>> pr.evaluate_policy(always_b, log, "p").loc["ips", ["value", "ess"]].tolist()
        [0.5, 2.0]
    """
    k, folds = checked("k", k, Count | None), checked("folds", folds, _Folds)
    seed = checked("seed", seed, Whole)
    shown = Impressions.of(log, propensity, position)
    new = read_policy(policy, shown, k, options)
    weight, reward = new.probability / shown.propensity, shown.reward
    if k is None and new.k > 1 and weight.mean() > (1 + new.k) / 2:
        raise ValueError(
            f"The policy's probabilities sum to {new.k}, but the log seems to be of shorter "
            f"lists: the weights average {weight.mean():.3g}, not 1. Divide the probabilities by "
            f"their sum or, if the log's lists do have {new.k} items, pass k={new.k}."
        )
    predicted, direct = predicted_rewards(reward_model, shown, new, folds, seed)

    def mean(values: np.ndarray) -> Estimate:
        return Estimate.mean(values, log.user_index, log.n_users)

    estimates = {
        "ips": mean(weight * reward),
        "snips": Estimate.mean(reward, log.user_index, log.n_users, weight),
        "direct": mean(direct),
        "doubly_robust": mean(direct + weight * (reward - predicted)),
    }
    mean_weight, unshown_cells = mean(weight), _unshown_cells(new, log)
    _warn_of_small_weights(mean_weight, 1 - unshown_cells)
    rows = [(each.value, each.standard_error) for each in estimates.values()]
    return pd.DataFrame(rows, pd.Index(estimates, name="estimator"), ["value", "se"]).assign(
        ess=weight.sum() ** 2 / np.square(weight).sum() if weight.any() else 0.0,
        mean_weight=mean_weight.value,
        unshown_items=_unshown_items(new, log),
        unshown_cells=unshown_cells,
    )


def _warn_of_small_weights(mean_weight: Estimate, shown: float) -> None:
    """The weights average the policy's probability of what the logging policy could show.

    That is at least `shown`, its probability of what the log did show.
    """
    if mean_weight.value + 3 * mean_weight.standard_error < _SHORTFALL * shown:
        warnings.warn(
            f"The weights average {mean_weight.value:.2g}, though the log showed {shown:.0%} of "
            "what the policy would, so the propensities seem too large. If they are of being "
            "anywhere in a list, pass position=False and the lists' length as k=.",
            stacklevel=3,
        )


def _unshown_items(policy: Policy, log: Interactions) -> float:
    """The policy's mean probability of an item that nobody was shown in that position."""
    is_unshown = np.ones((policy.slot.max() + 1, len(policy.items)), bool)
    is_unshown[policy.slot[policy.situation], log.item_index] = False
    mass = policy.mean_of(is_unshown[policy.slot[policy.owner], policy.item])
    return float(mass[policy.situation].mean())


def _unshown_cells(policy: Policy, log: Interactions) -> float:
    """The policy's mean probability of an item that the user was not shown in that situation."""
    own = joint_codes(log.user_index, policy.situation)
    repeats = sparse.csr_array((np.ones(len(log)), (own, log.item_index)))[own, log.item_index]
    mass = np.bincount(own, policy.probability / (policy.k * repeats))
    return float(np.maximum(1 - mass, 0)[own].mean())
