"""`Policy`: what a new policy would show in place of each row of a log."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.analysis.evaluation.task import require_options
from probrec.analysis.policies.impressions import Impressions, joint_codes, position_columns
from probrec.data.cleaning import as_numbers
from probrec.data.columns import Table, as_frame, brief, candidates
from probrec.data.ids import append_ids, as_ids, locate, match
from probrec.results.fit import Fit

_TOLERANCE = 2e-3
"""On a sum of probabilities: enough for those that were rounded to be written to a file."""


class Policy(NamedTuple):
    """A distribution over the items for each *situation*: a user, a position and a context.

    Attributes:
        situation: (rows,) that of each row of the log.
        probability: (rows,) the policy's probability of showing each row's own item.
        items: the log's catalogue, and then the policy's other items.
        owner, item, share: (entries,) a situation, a position in `items`, and that item's share of
            what the policy shows there. The shares of a situation sum to 1.
        slot: (situations,) `Impressions.slot` of each; all 0 if the policy has no positions.
        k: the length of the lists if their order is ignored, else 1. A share is a probability / k.
    """

    situation: np.ndarray
    probability: np.ndarray
    items: pd.Index
    owner: np.ndarray
    item: np.ndarray
    share: np.ndarray
    slot: np.ndarray
    k: int

    def mean_of(self, values: np.ndarray) -> np.ndarray:
        """(situations,) the policy's mean of some values, one for each of its entries."""
        return np.bincount(self.owner, self.share * values, len(self.slot))


def read_policy(
    policy: Fit | Table, log: Impressions, k: int | None, options: Mapping[str, Any]
) -> Policy:
    """From the arguments of `evaluate_policy`."""
    if k is not None and log.position is not None:
        raise ValueError(f"The log's {log.position!r} gives the lists' length. Leave k= out.")
    if isinstance(policy, Fit):
        return _of_frame(_lists_of_fit(policy, log, k or 1, options), log, k or 1)
    if not hasattr(policy, "columns"):
        raise ValueError(
            'policy must be a Fit, or a frame with the columns "user", "item" and "probability", '
            f"not {type(policy).__name__}."
        )
    if options:
        raise ValueError(f"{next(iter(options))}= is for a policy that is a Fit. Leave it out.")
    return _of_frame(_checked(as_frame(policy), log), log, k)


def _lists_of_fit(fit: Fit, log: Impressions, k: int, options: Mapping[str, Any]) -> pd.DataFrame:
    """The frame of the lists that a fit makes for the log's users, each in their own context."""
    is_random = options.get("by") in ("thompson", "sample")
    require_options(options, Fit.top_k_probabilities if is_random else Fit.recommend)
    given, first = dict(options.get("context") or {}), 1
    if log.position is not None:
        first, k = _first_and_length(log)
        if log.position in fit.columns_read:  # Items are ranked as if each stood first.
            given.setdefault(log.position, first)

    read = [name for name in fit.columns_read if name in log.context and name not in given]
    frames = []
    for context, users in _users_by_context(log, read):
        request = {**options, "context": given | context}
        if is_random:
            lists = fit.top_k_probabilities(users, k, positions=log.position is not None, **request)
        else:
            lists = fit.recommend(users, k, **request).rename(columns={"rank": "position"})
            lists["probability"] = 1.0
        frame = lists[["user", "item", "probability"]].copy()
        if log.position is not None:
            frame[log.position] = lists["position"] + first - 1
        for name, value in context.items():
            frame[name] = value
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def _first_and_length(log: Impressions) -> tuple[int, int]:
    """The number of the first position, 0 or 1, and the length of the log's longest list."""
    positions = np.asarray(log.context[log.position])
    if positions.dtype.kind not in "iuf" or ((positions % 1 != 0) | (positions < 0)).any():
        raise ValueError(
            f"A fit's lists need positions counted from 0 or from 1, and {log.position!r} "
            "holds others. Number them, or give the policy as a frame."
        )
    first = min(int(positions.min()), 1)
    return first, int(positions.max()) - first + 1


def _users_by_context(
    log: Impressions, names: Sequence[Hashable]
) -> Iterator[tuple[dict[Hashable, Any], pd.Index]]:
    """Each combination of values that some context columns have, and the users who met it."""
    user = pd.Series(log.data.user_index)
    if not names:
        yield {}, log.data.users[user.unique()]
        return
    for values, own in user.groupby([log.context[name] for name in names], dropna=False):
        yield dict(zip(names, values, strict=True)), log.data.users[own.unique()]


def _of_frame(frame: pd.DataFrame, log: Impressions, k: int | None) -> Policy:
    keys = [name for name in ("user", *log.context) if name in frame and name != "probability"]
    situation, owner = _situations(frame, log, keys)
    probability = as_numbers(frame["probability"], "probability").to_numpy(float)
    if not ((probability >= 0) & (probability <= 1 + _TOLERANCE)).all():
        raise ValueError("Some of the policy's probabilities are missing, below 0 or above 1.")

    item, names = as_ids(frame["item"], "item").factorize()
    locate(log.data.items, names, "item")  # It refuses ids of another type than the log's.
    items = append_ids(log.data.items, names, "item")
    kept = owner >= 0  # The others are for situations that the log does not have.
    owner, probability = owner[kept], probability[kept]
    item = match(items, names, "item")[item[kept]]
    table = sparse.csr_array((probability, (owner, item)), (situation.max() + 1, len(items)))
    if table.nnz < len(owner):
        twice = pd.Index(joint_codes(owner, item)).duplicated()
        raise ValueError(
            f"The policy has several rows for the item {items[item[twice]].tolist()[0]!r}"
            f"{_where(log, keys, situation == owner[twice][0])}. Give one. If they differ in "
            "another column, the log needs that column as context."
        )

    totals, logged = table.sum(1), table[situation, log.data.item_index]
    k = _length(totals[situation], log, keys, k)
    slot = np.zeros(len(totals), np.intp)
    if log.position in keys:
        slot[situation] = log.slot
    return Policy(situation, logged, items, owner, item, probability / totals[owner], slot, k)


def _checked(frame: pd.DataFrame, log: Impressions) -> pd.DataFrame:
    """A caller's frame, with its positions under the log's name, or without if it has none."""
    if frame.columns.has_duplicates or not {"item", "probability"} <= {*frame}:
        raise ValueError(
            'A policy needs one column each of "item", "probability" and, unless it is the same '
            f'for everyone, "user". It has {brief(frame)}. For fixed lists, add probability=1.'
        )
    spare = [name for name in frame if name not in log.context]
    if "user" not in frame and (misnamed := candidates(spare, "user")):
        raise ValueError(
            f'The policy has {misnamed[0]!r} and no "user", so it would be the same for everyone. '
            "Rename that column, or drop it."
        )
    if log.position is not None:
        named = ["position"] if "position" in frame else position_columns(spare)
        if log.position in frame or not named:
            return frame
        return frame.rename(columns={named[0]: log.position})
    if "position" in frame:
        raise ValueError(
            "The policy has positions and the log has none. Load the log with its positions as "
            "context, and name them with position=. If its propensities are of being anywhere in "
            'the list, sum the policy over "position".'
        )
    return frame.drop(columns=position_columns(frame))


def _situations(
    frame: pd.DataFrame, log: Impressions, keys: list[Hashable]
) -> tuple[np.ndarray, np.ndarray]:
    """The situation of each row of the log, and of each of the frame; -1 if the log lacks it."""
    size = len(log.data)
    codes = np.zeros(size + len(frame), np.int64)
    for key in keys:
        if key == "user":
            own, other = log.data.user_index, locate(log.data.users, frame[key], "user")
        else:
            own, values = log.context[key].factorize(use_na_sentinel=False)
            other = pd.Index(np.asarray(values)).get_indexer(np.asarray(frame[key]))
        codes = joint_codes(codes, np.append(own, other) + 1)
    situation, owner = codes[:size], codes[size:]  # The log's rows came first, and so its codes.
    return situation, np.where(owner <= situation.max(), owner, -1)


def _length(totals: np.ndarray, log: Impressions, keys: list[Hashable], k: int | None) -> int:
    """The whole number that the probabilities sum to, given their sum at each row of the log."""
    if (is_empty := totals == 0).any():
        raise ValueError(
            f"The policy shows nothing{_where(log, keys, is_empty)}, and so in {is_empty.sum():,} "
            "of the log's rows. Drop those rows, or extend the policy: it needs each of the log's "
            "users and positions, counted alike. A fit that has no items left may need seen=True."
        )
    length = k or max(round(np.median(totals)), 1)
    if (is_off := np.abs(totals / length - 1) > _TOLERANCE).any():
        raise ValueError(
            f"The policy's probabilities sum to {totals[is_off][0]:.4g}"
            f"{_where(log, keys, is_off)}, not to {length}. Give every item that it may show, or "
            "divide them by their sum."
        )
    if length > 1 and log.position is not None:
        raise ValueError(
            f"The policy's probabilities sum to {length}, and the log has positions. Give them "
            "for each position, as top_k_probabilities(positions=True) does. If the log's "
            "propensities are of being anywhere in the list, pass position=False."
        )
    return length


def _where(log: Impressions, keys: list[Hashable], is_wrong: np.ndarray) -> str:
    """The situation of the first of some rows of the log, for a message."""
    row = log.data.take([is_wrong.argmax()]).to_frame()
    words = ", ".join(f"{key} {row[key].tolist()[0]!r}" for key in keys)
    return words and f" for {words}"
