"""Validation entries, held out of the training data as the test entries were out of the whole."""

import dataclasses

import numpy as np

from probrec.core import SIDES, Params, described
from probrec.data import Interactions
from probrec.data.part import Part
from probrec.data.splits import assign_parts
from probrec.ops.sampling import cell_uniforms

_FEWEST, _PLENTY = 30, 2000
"""Fewer validation entries cannot rank candidates, and more add little."""


def hold_out(
    data: Interactions, extras: Params, seed: int
) -> tuple[Interactions, Interactions] | None:
    """The entries to fit and those to validate on, or None if there are too few.

    Entries of a user or an item that the fit would know nothing of cannot tell candidates apart, so
    they are not validated on. If a kind of split leaves too few others, the next nearest serves.
    """
    timed = data.time is not None and not np.isnan(data.time).any()
    first = data.part.by if data.part else "latest"
    for by in dict.fromkeys([first, "latest" if first == "time" else "random", "random"]):
        if (by_time := by in ("time", "latest")) and not timed:
            continue
        entries = data.events() if by_time else data
        held = _is_held(entries, by, seed)
        kept, validation = (entries.take(some) for some in (~held, held))
        if entries is not data:
            kept, validation = kept.merged(), validation.merged()
        usable = np.ones(len(validation), bool)
        if validation.weight is not None:
            usable &= validation.weight > 0
        for side in SIDES:
            known = (getattr(kept, f"{side}_counts") > 0) | described(extras, data, side)
            usable &= known[getattr(validation, f"{side}_index")]
        wanted = _FEWEST if by == "random" else np.clip(len(validation) / 2, _FEWEST, _PLENTY)
        if usable.sum() >= wanted:
            how = Part(by, test=float(held.mean()), parent=data.part)
            return dataclasses.replace(kept, part=how), validation.take(usable)
    return None


def _is_held(data: Interactions, by: str, seed: int) -> np.ndarray:
    """A tenth of the entries, or up to a fifth of few. It does not depend on their order."""
    share = np.clip(_PLENTY / len(data), 0.1, 0.2)
    user = 0 * data.user_index if by == "item" else data.user_index
    uniform = cell_uniforms(user, data.item_index, data.n_items, seed)
    if by in ("random", "item"):  # Each is held by its own draw, which needs no sorting.
        return uniform < share
    queues = np.arange(1 if by == "time" else data.n_users)
    rounding = cell_uniforms(queues, 0, 1, seed + 1)
    order = np.lexsort((data.value, uniform))
    return assign_parts(data, by, [share], order if by == "user" else order[::-1], rounding) > 0
