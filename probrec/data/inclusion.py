"""How an entry came to be in some data: its user chose to rate it, and a split kept it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from probrec.data.cleaning import cell_keys
from probrec.data.ids import match
from probrec.data.interactions import Interactions
from probrec.data.part import IN_TIME, Part


def chosen(data: Interactions) -> Interactions:
    """The entries that were not shown at random."""
    return data if data.shown is None else replace(data.take(~data.shown), shown=None)


def picked(data: Interactions) -> np.ndarray | None:
    """(entries,) whether each counts as an item that its user has seen; None if all do.

    A rating of 0 is a rating. A count of 0, such as an impression with no click, is no pick.
    """
    are_counts = data.kind == "counts" or (data.kind is None and is_click_log(data))
    return data.value != 0 if are_counts and not data.value.all() else None


def only_picked(data: Interactions) -> Interactions:
    """The entries that `picked` marks."""
    mask = picked(data)
    return data if mask is None else data.take(mask)


def one_for_each_cell(data: Interactions) -> Interactions:
    """The first entry of each cell. Only data with a context may have several."""
    if data.context is None:
        return data
    keys = cell_keys(data.user_index, data.item_index, data.shape)
    return data.take(~pd.Index(keys).duplicated())


def is_click_log(data: Interactions) -> bool:
    """Whether values of unknown kind are clicks: 0s and 1s, with a row for each impression.

    Without context a cell has one value, which could as well be a thumb up or down.
    """
    return data.context is not None and bool(np.isin(data.value, (0, 1)).all())


def are_thumbs(data: Interactions) -> bool:
    """Whether the values are -1 and +1, for thumbs down and up, perhaps with 0 for neither."""
    return data.levels is not None and data.levels.tolist() in ([-1, 1], [-1, 0, 1])


def is_selected_like(train: Interactions, data: Interactions) -> bool:
    """Whether the entries of `data` are among those of `train`, or were held out of them."""
    train, data = chosen(train), chosen(data)
    user = match(train.users, data.users, "user")[data.user_index]
    item = match(train.items, data.items, "item")[data.item_index]
    own = cell_keys(train.user_index, train.item_index, train.shape)
    shared = (user >= 0) & (item >= 0) & np.isin(cell_keys(user, item, train.shape), own)
    if shared.any():  # A random sample may have been split in the same way, and shares some cells.
        return bool(shared.all())
    part = train.part
    while part is not None and not part.is_beside(data.part):
        part = part.parent
    return part is not None


def _splits(data: Interactions) -> Iterator[tuple[Part, np.ndarray, np.ndarray]]:
    """From the last split back: its record, each user's entries after it, and the share it kept."""
    part, counts = data.part, data.user_counts
    while part is not None:
        share = part.share(counts)
        yield part, counts, share
        part, counts = part.parent, counts / share


def kept_shares(data: Interactions) -> tuple[np.ndarray, np.ndarray]:
    """(users,) and (items,): a rated cell is in `data` with the product of its two as its chance.

    They follow from the splits' arguments and `data`'s own entries, so a fit may use them. A split
    in time withholds nothing that had been rated by then. One by item withholds all or nothing,
    and so does one of new users, whom it leaves out of the catalogue.
    """
    data = chosen(data)
    users, items = np.ones(data.n_users), np.ones(data.n_items)
    for part, _, share in _splits(data):
        if part.by in ("random", "user"):
            users *= share
        elif part.by == "item":
            items *= data.item_counts > 0
    return users, items


def rated_share(data: Interactions) -> float:
    """The estimated share of all cells that were rated by choice, kept off 0 and 1."""
    users, items = kept_shares(data)
    cells = data.n_users * items.sum()
    rated = one_for_each_cell(chosen(data)).user_counts @ (1 / users)
    return float((min(rated, cells) + 0.5) / (cells + 1))


def inclusion_chances(data: Interactions) -> np.ndarray:
    """(users,) the chance that the splits put a given entry of each user in `data`.

    It is NaN where there is none, as for a split in time, or where `data` cannot tell it.
    """
    if data.part and (known := data.part.chance) is not None:
        return np.append(known, np.nan)[match(known.index, data.users, "user")]
    chances = np.ones(data.n_users)
    for part, counts, share in _splits(data):
        if part.users and "train" in part.holds:  # Its catalogue has only users who came whole.
            continue
        # A split by user leaves each at least one entry, so one says little of how many there were.
        unknown = part.by in IN_TIME or (part.by == "user" and counts == 1)
        chances *= np.where(unknown, np.nan, share * (part.users or 1))
    return chances
