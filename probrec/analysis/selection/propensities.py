"""Propensities, each cell's probability of being rated: estimating them, and weighting by them."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from probrec.core import SIDES
from probrec.data import Interactions, cells_of, kfold, locate, per_entry, require_entries
from probrec.data.columns import Table, as_frame
from probrec.data.inclusion import chosen, is_selected_like, kept_shares, rated_share
from probrec.fitting import fit
from probrec.models.choice.choice import Choice
from probrec.ops.settings import Share, checked
from probrec.solvers.direct import Direct

Method = Literal["logistic", "popularity", "choice", "naive_bayes"]

PropensityFunction = Callable[[Interactions], np.ndarray]
Propensities: TypeAlias = PropensityFunction | Table | pd.Series | np.ndarray | Sequence[float]

_EFFECT_SCALE = 1.0  # The prior standard deviation of a user's or an item's effect, in logits.
FEW_LEVELS = 12  # Half stars have 10 levels. Ratings with more values count as continuous.
_RATINGS_PER_BIN = 30  # They give a bin's share of the anchor a relative error of about 20%.
_FOLDS = 8  # Each fold's model sees most picks, and is nearly as sharp as one that sees them all.


def estimate_propensities(
    data: Interactions,
    method: Method | None = None,
    *,
    anchor: Interactions | None = None,
) -> PropensityFunction:
    """A function from entries to their propensities, for `reweight` and `evaluate`.

    It allows for the share that a split held out, so one estimate serves all its parts.

    Args:
        data: self-selected entries.
        method: by default "naive_bayes" if there is an anchor, else "logistic".
            "logistic": sigmoid(a + a_u + a_i), fitted to which of all the cells are rated.
            "popularity": the share of the users who rated the item.
            "choice": `Choice`'s probability, which also knows tastes. It is cross-fitted in eight
            folds, so that no entry's propensity has seen that entry.
            "naive_bayes": P(value | rated) P(rated) / P(value), with P(value) from the anchor.
            It alone sees selection by the rating itself. Continuous values are put in bins.
        anchor: ratings of randomly shown items.
    """
    checked("method", method, Method | None)
    require_entries("data", data)
    if method is not None and (method == "naive_bayes") != (anchor is not None):
        raise ValueError(
            'anchor=, a sample of ratings of randomly shown items, goes with method="naive_bayes" '
            "and with no other. Give both, or neither."
        )
    if anchor is not None:
        return _by_value(chosen(data), anchor)
    data = chosen(data).merged()
    kept_users, kept_items = kept_shares(data)
    # The share of each user's ratings that splits kept. An unknown id, at -1, gets that of all.
    kept = np.append(kept_users, len(data) / (data.user_counts @ (1 / kept_users)))
    if method == "choice":
        return _by_choice(data, kept)
    data = data.reindex(data.users, data.items[kept_items > 0])  # A held-out item is unknown.
    if method != "popularity":
        return _by_logistic(data, kept)
    counts = np.append(data.item_counts, 0) + 0.5  # Jeffreys' prior
    shares = np.minimum(counts / kept[-1] / (data.n_users + 1), 1)
    if not kept_items.all():  # An unknown item was then held out, and is of average popularity.
        shares[-1] = shares[:-1].mean()
    return lambda entries: shares[locate(data.items, cells_of(entries)[1], "item")]


def _by_logistic(data: Interactions, kept: np.ndarray) -> PropensityFunction:
    """The posterior mode of P(rated) = sigmoid(a + a_u + a_i), with a fixed at the overall logit.

    At the mode, each user's number of ratings is its expectation plus a_u / prior variance, and
    likewise each item's. Users with equal counts therefore have equal effects, so there is one
    equation for each distinct count, and no array of users by items.
    """
    from scipy.optimize import root  # It is slow to import.

    user_counts, users = np.unique(data.user_counts, return_counts=True)
    item_counts, items = np.unique(data.item_counts, return_counts=True)
    counts = np.append(user_counts, item_counts)
    intercept = special.logit((len(data) + 0.5) / (data.n_users * data.n_items + 1))

    def relative_errors(effects: np.ndarray) -> np.ndarray:
        rated = special.expit(intercept + np.add.outer(*np.split(effects, [len(users)])))
        expected = np.append(rated @ items, users @ rated)
        return (expected + effects / _EFFECT_SCALE**2 - counts) / (counts + 1)

    # Where few cells are rated, an effect is about the log of its count over the average count.
    averages = np.repeat(len(data) / np.array(data.shape), [len(users), len(items)])
    start = np.log((counts + 1) / (averages + 1))
    solution = root(relative_errors, start, method="df-sane", options={"fatol": 1e-6})
    of_users, of_items = np.split(solution.x, [len(users)])
    user_effects = _effects_by_row(data.user_counts, pd.Series(of_users, user_counts))
    item_effects = _effects_by_row(data.item_counts, pd.Series(of_items, item_counts))

    def by_logistic(entries: Interactions) -> np.ndarray:
        user_ids, item_ids = cells_of(entries)
        user, item = locate(data.users, user_ids, "user"), locate(data.items, item_ids, "item")
        in_training = special.expit(intercept + user_effects[user] + item_effects[item])
        return np.minimum(in_training / kept[user], 1)

    return by_logistic


def _effects_by_row(counts: np.ndarray, by_count: pd.Series) -> np.ndarray:
    """(rows + 1,) each row's effect. An unknown id gets that of a row with no ratings, or 0."""
    return by_count.reindex(np.append(counts, 0), fill_value=0).to_numpy()


def _by_choice(data: Interactions, kept: np.ndarray) -> PropensityFunction:
    """Each entry's propensity comes from a fit to the folds that do not hold it."""
    cells = data.user_index, data.item_index
    picks = Interactions(data.users, data.items, *cells, np.ones(len(data)), has_values=False)
    fits, expected = [], []
    folds = pd.Series(-1, pd.MultiIndex.from_arrays(cells))
    for fold, (train, test) in enumerate(kfold(picks, _FOLDS)):
        fits.append(fit(Choice(), train, Direct(), progress=False))
        # The picks that a user has in the fold, given those outside it. The last is a stranger's.
        # If all users have equally many, the slope is negative, and would give the fold away.
        known, held = np.append(train.user_counts, 0), test.user_counts
        slope = max(np.cov(known[:-1], held, bias=True)[0, 1] / (known[:-1].var() or 1), 0)
        expected.append((held.mean() + slope * (known - known[:-1].mean())).clip(min=1 / _FOLDS))
        folds.loc[pd.MultiIndex.from_arrays([test.user_index, test.item_index])] = fold

    def by_choice(entries: Interactions) -> np.ndarray:
        frame = pd.DataFrame(dict(zip(SIDES, cells_of(entries), strict=True)))
        user, item = (fits[0].positions(frame[side], side) for side in SIDES)
        fold = folds.reindex(pd.MultiIndex.from_arrays([user, item])).to_numpy()
        fold, held = np.where(np.isnan(fold), (user + item) % _FOLDS, fold), np.zeros(len(user))
        for number in np.unique(fold).astype(int):
            own = fold == number
            shares = fits[number].predict(frame[own])["mean"].to_numpy()
            held[own] = np.minimum(expected[number][user[own]] * shares, 1)
        # `held` is the probability of being in one of K folds, given that the cell is in no other:
        # held = (p / K) / (1 - p (K - 1) / K). This is its inverse.
        rated = _FOLDS * held / (1 + (_FOLDS - 1) * held)
        return np.clip(rated / kept[user], 0.5 / (data.n_users * data.n_items), 1)

    return by_choice


def _by_value(data: Interactions, anchor: Interactions) -> PropensityFunction:
    """P(rated | r) = P(rated) P(r | rated) / P(r), with P(r) from the anchor."""
    require_anchor(data, anchor)
    levels = np.unique(np.append(data.value, anchor.value).astype(np.float32))
    borders = (levels[1:] + levels[:-1]) / 2
    if len(levels) > FEW_LEVELS:
        bins = int(np.clip(len(anchor) // _RATINGS_PER_BIN, 2, FEW_LEVELS))
        borders = np.quantile(anchor.value, np.arange(1, bins) / bins)

    def shares(sample: Interactions) -> np.ndarray:
        """Under Jeffreys' prior, which keeps an empty bin's share above 0."""
        counts = np.bincount(borders.searchsorted(sample.value), minlength=len(borders) + 1) + 0.5
        return counts / counts.sum()

    by_bin = np.minimum(rated_share(data) * shares(data) / shares(anchor), 1)
    return lambda entries: by_bin[borders.searchsorted(entries.value)]


def reweight(
    data: Interactions, propensities: Propensities, clip: float | None = None
) -> Interactions:
    """`data` with inverse-propensity weights, so that a fit to it aims at all cells alike.

    No weight exceeds entries^(1/4) times the median, which bounds the variance that rare entries
    add. The weights are then scaled to a mean square of 1. So the weighted data carries as much
    noise as the unweighted, and the more uneven the weights, the more a fit relies on its prior.
    They replace any weights that the data had.

    Args:
        data: self-selected entries.
        propensities: a result of `estimate_propensities`; a number for each entry; a (users,
            items) array in the order of the catalogues; or a frame matched by raw id, either wide
            or with columns `user`, `item` and `propensity`. A Series is matched by its index,
            which is that of `data.to_frame()`, or ids under the name "user", "item" or both.
        clip: raise smaller propensities to this, which trades variance for bias.
    """
    require_entries("data", data)
    floor = checked("clip", clip, Share | None) or 0
    weight = 1 / np.maximum(of_entries(data, propensities), floor)
    weight = np.minimum(weight, np.median(weight) * len(data) ** 0.25)
    return dataclasses.replace(data, weight=weight / np.sqrt(np.mean(weight**2)))


def of_entries(data: Interactions, propensities: Propensities) -> np.ndarray:
    """(entries,) the propensity of each entry, from any of the forms that `reweight` takes."""
    given = propensities(data) if callable(propensities) else propensities
    if isinstance(given, pd.Series):
        given = per_entry.in_entry_order("propensities", given, data)
    elif hasattr(given, "columns"):
        given = per_entry.from_table("propensities", "propensity", as_frame(given), data)
    values = np.asarray(given)
    if values.shape == data.shape:
        values = values[data.user_index, data.item_index]
    if values.shape != (len(data),) or values.dtype.kind not in "fiu":
        raise ValueError(
            f"propensities must be numbers of shape ({len(data)},), one for each entry, or "
            f"{data.shape}, users by items; not {values.dtype} of shape {values.shape}. "
            "A frame or a result of estimate_propensities will do too."
        )
    if len(invalid := np.flatnonzero(~((values > 0) & (values <= 1)))):
        user, item = (ids.tolist()[0] for ids in cells_of(data.take(invalid[:1])))
        raise ValueError(
            f"{len(invalid):,} propensities are missing, or not above 0 and at most 1; the first "
            f"is {values[invalid[0]]:g}, for user {user!r} and item {item!r}. Give each entry's "
            "probability of being rated, not its inverse."
        )
    return values.astype(float)


def require_anchor(data: Interactions, anchor: Interactions) -> None:
    """Refuse an anchor that cannot be compared with `data`, and warn of a self-selected one."""
    require_entries("anchor", anchor)
    if not (data.has_values and anchor.has_values):
        raise ValueError("The data and the anchor both need ratings. Name a column with value=.")
    if anchor.value.max() < data.value.min() or anchor.value.min() > data.value.max():
        raise ValueError(
            f"The anchor's values, {anchor.value.min():g} to {anchor.value.max():g}, lie outside "
            f"the data's, {data.value.min():g} to {data.value.max():g}. Put both on one scale."
        )
    if is_selected_like(data, anchor):  # A true random sample may have been split alike by chance.
        warnings.warn(
            "The anchor seems to be training data, or held out of it. If so it is self-selected "
            "too, and corrects nothing. Give ratings of randomly shown items, or use sensitivity.",
            stacklevel=4,
        )
