"""Validation entries, held out of the training data as the test entries were out of the whole."""

import dataclasses

import numpy as np

from probrec.core import SIDES, Params, described
from probrec.data import Interactions
from probrec.data.part import IN_TIME, Part
from probrec.data.splits import assign_parts
from probrec.data.timeline import is_from, required_times
from probrec.data.user_splits import divisible_users, last_to_start
from probrec.ops.sampling import cell_uniforms

_FEWEST, _PLENTY = 30, 2000
"""Fewer validation entries cannot rank candidates, and more add little."""

_OF_A_NEWCOMER = 0.2
"""The share of a held-out user's entries to validate on, if the test took a number of them. One
entry of each would rank candidates too noisily."""


def hold_out(data: Interactions, extras: Params, seed: int) -> tuple[Interactions, ...] | None:
    """(kept, validation) or, with held-out users, (kept, history, validation); None if too few.

    Entries of a user or an item that the fit would know nothing of cannot tell candidates apart, so
    they are not validated on. If a kind of split leaves too few others, the next nearest serves.
    """
    timed = data.time is not None and not np.isnan(data.time).any()
    first = data.part or Part("latest", 0)
    nearest = [first.within, "latest" if first.by in IN_TIME else "random", "random"]
    kinds = [Part(by, 0) for by in dict.fromkeys(nearest)]
    for how in [first] * bool(first.users) + kinds:
        if how.by in IN_TIME and not timed:
            continue
        entries = data.events() if how.by in IN_TIME else data
        if how.users:
            masks = _with_held_users(entries, how, seed)
        else:
            masks = [~(held := _is_held(entries, how.by, _share(len(entries)), seed)), held]
        parts = [entries.take(mask) for mask in masks]
        kept, *history, validation = parts if entries is data else (p.merged() for p in parts)
        usable = np.ones(len(validation), bool)
        if validation.weight is not None:
            usable &= validation.weight > 0
        for side in SIDES[1:] if history else SIDES:  # A held-out user is known by their history.
            known = (getattr(kept, f"{side}_counts") > 0) | described(extras, data, side)
            usable &= known[getattr(validation, f"{side}_index")]
        wanted = _FEWEST if how.by == "random" else np.clip(len(validation) / 2, _FEWEST, _PLENTY)
        if usable.sum() >= wanted:
            if not how.users:
                how = Part(how.by, test=float(masks[-1].mean()))
            kept = dataclasses.replace(kept, part=dataclasses.replace(how, parent=data.part))
            return kept, *history, validation.take(usable)
    return None


def _share(count: int) -> float:
    """A tenth of so many entries or users, or up to a fifth of few."""
    return float(np.clip(_PLENTY / max(count, 1), 0.1, 0.2))


def _is_held(data: Interactions, by: str, share: float, seed: int) -> np.ndarray:
    """(entries,) a share of them. It does not depend on their order."""
    user = 0 * data.user_index if by == "item" else data.user_index
    uniform = cell_uniforms(user, data.item_index, data.n_items, seed)
    if by in ("random", "item"):  # Each is held by its own draw, which needs no sorting.
        return uniform < share
    queues = np.arange(1 if by == "time" else data.n_users)
    rounding = cell_uniforms(queues, 0, 1, seed + 1)
    order = np.lexsort((data.value, uniform))
    return assign_parts(data, by, [share], order if by == "user" else order[::-1], rounding) > 0


def _with_held_users(data: Interactions, how: Part, seed: int) -> list[np.ndarray]:
    """Masks of the entries that are kept, and of the held-out users' history and validation."""
    queue = divisible_users(data, how.by, seed)
    number = round(_share(len(queue)) * len(queue))
    users, is_early = queue[:number], np.ones(len(data), bool)
    if how.by == "time" and number:
        users, cut = last_to_start(data, queue, number)
        is_early = ~is_from(required_times(data, "A cut"), cut)
    is_new = np.isin(data.user_index, users)
    is_tested = _is_held(data, how.within, how.test if how.test < 1 else _OF_A_NEWCOMER, seed)
    return [is_early & ~is_new, is_new & ~is_tested, is_new & is_tested]
