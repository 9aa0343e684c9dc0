"""`Content`: the features of items and of users, which are all that is known of new ones."""

from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.core import SIDES, Params
from probrec.data import Interactions
from probrec.data.content import Rows, feature_rows, later_rows
from probrec.data.feature_frames import has_features
from probrec.models.choice.picks import picks
from probrec.models.sources.history import History
from probrec.models.sources.source import (
    Estimates,
    Source,
    Table,
    inverse_power,
    products,
    scaled,
)
from probrec.ops import gram

_PENALTIES = {"item": 4.0, "user": 32.0}
"""The rows of features have unit length, so one ridge penalty suits all data."""

_DIRECTIONS = 256
"""So many of the features' leading directions are exact. The rest share the last one's variance.
On a validation part of articles, 128 lost 0.6% of the nDCG, and 400 gained no more."""

_PRIOR_USERS = 10
"""A ratio of two shares of the users is shrunk toward 1 by adding so many users to each."""

_MOST_DENSE = 32
"""Features are held dense if at least one cell in so many is filled. Products are then quicker."""


class Content(Source):
    """Items with like features are picked by the same users, and like users pick the same items.

    With F the items' features, a history h scores an item f by the cosines h F f', and by the ridge
    regression of h on the features, h F (F'F + penalty I)^-1 f'. Items with no picks are scored
    apart: by that regression of h, of like users' histories and of popularity. An item's picks are
    regressed on the users' features in the same way.
    """

    reads_features = SIDES

    def lacks(self, data: Interactions) -> str | None:
        return "features" if data.item_features is None and data.user_features is None else None

    def estimate(self, data: Interactions) -> Params:
        matrix, found = picks(data), Params()
        if data.item_features is not None:
            counts = matrix.sum(0)
            found |= _of_items(data.item_features, counts)
            multiples = inverse_power(matrix.sum(1), 0.5), inverse_power(counts, 0.25)
            found |= {"picks": scaled(matrix, *multiples), "inward": inverse_power(counts, 0.75)}
        if data.user_features is not None:
            is_known = matrix.sum(1) > 0
            rows = feature_rows(data.user_features, is_known)
            found |= _ridge("user", rows, is_known) | {"user rows": rows, "known": is_known}
            found["totals"] = _compact(matrix.T @ rows)
            found["average"] = rows[is_known].mean(0)
        return found

    def extended(self, estimates: Estimates, data: Interactions) -> Params:
        found = dict(estimates)
        if "item rows" in found:
            counts = np.pad(found["counts"], (0, data.n_items - len(found["counts"])))
            found |= _of_items(data.item_features, counts)
        if "user rows" in found:
            known = np.pad(found["known"], (0, data.n_users - len(found["known"])))
            rows = feature_rows(data.user_features, known)
            if rows.shape[1] != found["totals"].shape[1]:  # Known users' features were changed.
                return self.estimate(data)
            found |= {"user rows": rows, "known": known}
        return found

    def scores(self, estimates: Estimates, history: History) -> dict[str, Table]:
        scores = _by_items(estimates, history) if "item rows" in estimates else {}
        return scores | (_by_users(estimates, history) if "user rows" in estimates else {})

    def similarities(self, estimates: Estimates, items: np.ndarray) -> np.ndarray | None:
        rows = estimates.get("item rows")
        return None if rows is None else _dense(rows[items] @ rows.T).clip(-1, 1)


def _dense(array: Rows) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.toarray()


def _compact(rows: Rows) -> Rows:
    if not isinstance(rows, np.ndarray) and _MOST_DENSE * rows.nnz < rows.shape[0] * rows.shape[1]:
        return sparse.csr_array(rows)
    return _dense(rows)


def _widened(table: np.ndarray, width: int) -> np.ndarray:
    extra = width - table.shape[-1]
    return np.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, extra)]) if extra else table


def _ridge(side: str, rows: Rows, is_known: np.ndarray) -> Params:
    """(F'F + penalty I)^-1 for the known rows F, as rest I - V diag(shrinkage) V'."""
    variances, directions = gram.leading(rows[is_known], _DIRECTIONS)
    precisions = (1 / (np.append(variances, variances[-1:].sum()) + _PENALTIES[side])).astype("f")
    shrinkage = precisions[-1] - precisions[:-1]
    found = {"directions": directions, "shrinkage": shrinkage, "rest": precisions[-1]}
    return {f"{side} {name}": array for name, array in found.items()}


def _regressed(estimates: Params, side: str, sums: np.ndarray) -> np.ndarray:
    """The sums, (..., features), times the inverse that `_ridge` describes."""
    directions = estimates[f"{side} directions"]
    shrunken = sums @ directions * estimates[f"{side} shrinkage"] @ directions.T
    return estimates[f"{side} rest"] * sums - shrunken


def _times(coefficients: np.ndarray, estimates: Estimates, name: str) -> list[Table]:
    """(tables, users, features) coefficients times the named (items, features) array."""
    if not sparse.issparse(estimates[name]):
        return list(products(coefficients, estimates.on_device(name)))
    return [(estimates[name] @ np.ascontiguousarray(each.T)).T for each in coefficients]


def _of_items(features: pd.DataFrame, counts: np.ndarray) -> Params:
    rows, is_known = feature_rows(features, counts > 0), counts > 0
    found = _ridge("item", rows, is_known) | {"counts": counts}
    new = np.flatnonzero(~is_known & has_features(features))
    logs = np.log(counts[is_known])
    expected = rows[new] @ _regressed(found, "item", (logs - logs.mean()) @ rows[is_known])
    sizes = np.log1p((rows[new] != 0).sum(1))  # The cosines of a short text are too large.
    facts = np.zeros((3, len(counts)), np.float32)
    facts[:, new] = (
        np.ones(len(new)),
        expected,
        sizes - np.log1p((rows[is_known] != 0).sum(1)).mean(),
    )
    return found | {
        "item rows": _compact(rows),
        "new": new,
        "new rows": _compact(rows[new]),
        "facts": facts,
    }


def _by_items(estimates: Estimates, history: History) -> dict[str, Table]:
    names, new = [weighing.name for weighing in history.weighings], estimates["new"]
    sums = history.sums(history.weighings, estimates["item rows"])
    both = np.concatenate([sums, _regressed(estimates, "item", sums[:1])])
    tables = _times(both, estimates, "item rows")

    # New items get no cosines. They raise the likelihood, but on validation parts rank worse.
    is_new, expected, sizes = estimates["facts"]
    of_new: Any = [is_new] * (len(names) + 1)
    if len(new):
        tables = [np.asarray(table) * (1 - is_new) for table in tables]
        sums = np.concatenate([sums, _sums_of_like_users(estimates, history)[None]])
        of_new = np.zeros((len(sums), history.n_users, history.n_items), np.float32)
        of_new[..., new] = _times(_regressed(estimates, "item", sums), estimates, "new rows")
    scores = dict(zip([*(f"cosine, {name}" for name in names), "ridge"], tables, strict=True))
    scores |= {
        f"new item, {name}": a for name, a in zip([*names, "like users"], of_new, strict=True)
    }
    return scores | {
        "new item": is_new,
        "new item, popularity": expected,
        "new item, length": sizes,
    }


def _sums_of_like_users(estimates: Estimates, history: History) -> np.ndarray:
    """(users, features) of the items that were picked by the users who share picks with each."""
    matrix, inward, user = estimates["picks"], estimates["inward"], history.entries.user
    own = history.of_first(len(inward)).stacked(history.weighings[:1], inward)
    overlaps = matrix @ own.T.toarray(order="C")
    is_inside = (user >= 0) & (user < len(overlaps))
    overlaps[user[is_inside], is_inside] = 0  # A user is not among their own like users.
    return _widened((matrix.T @ overlaps).T, history.n_items) @ estimates["item rows"]


def _by_users(estimates: Estimates, history: History) -> dict[str, Table]:
    def expected_picks(rows: np.ndarray) -> np.ndarray:
        (table,) = _times(_regressed(estimates, "user", rows[None]), estimates, "totals")
        return _widened(np.asarray(table), history.n_items)

    own = expected_picks(_user_rows(estimates, history))
    usual = estimates.derived("usual", lambda: expected_picks(estimates["average"][None]))
    floor = _PRIOR_USERS / estimates["known"].sum()
    ratio = np.log((own.clip(min=0) + floor) / (usual.clip(min=0) + floor))
    return {
        "picks of like users": own,
        "excess among like users": own - usual,
        "ratio among like users": ratio,
    }


def _user_rows(estimates: Estimates, history: History) -> np.ndarray:
    """(users, features) from the request, or else from training, or else the average user's."""
    user, known = history.entries.user, estimates["user rows"]
    rows = _dense(known[user.clip(0, known.shape[0] - 1)])
    rows = rows * ((user >= 0) & (user < known.shape[0]))[:, None]
    if history.features is not None and (given := has_features(history.features)).any():
        training = cast(pd.DataFrame, history.data.user_features).iloc[: known.shape[0]]
        rows[given] = _dense(later_rows(training, estimates["known"], history.features[given]))
    return np.where(rows.any(1, keepdims=True), rows, estimates["average"]).astype(np.float32)
