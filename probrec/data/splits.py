"""Dividing entries into training, validation and test parts.

The parts partition the entries and keep the whole catalogue and its features. Each knows how it
was made, and nothing of which cells went to the others.
"""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from probrec.data.inclusion import inclusion_chances
from probrec.data.interactions import Interactions, require_entries
from probrec.data.part import Part
from probrec.ops.settings import Share, checked


def split(
    data: Interactions,
    test: float = 0.2,
    validation: float | None = None,
    *,
    by: str = "random",
    seed: int = 0,
) -> tuple[Interactions, ...]:
    """(train, test), or (train, validation, test) when `validation` is given.

    Args:
        test, validation: fractions of the whole. With `by="user"` or `"latest"`, an integer is
            a number of entries for each user.
        by: what is held out.
            "random": entries at random.
            "user": a random share of each user's entries; every user keeps one for training.
            "latest": the same, but each user's latest entries.
            "time": the latest entries overall.
            "item": whole items, to test cold start.
            "latest" and "time" divide the single events of counts, so two parts may share a cell.
    """
    checked("by", by, Literal["random", "user", "latest", "time", "item"])
    require_entries("data", data)
    if by in ("time", "latest") and (events := data.events()) is not data:
        return tuple(part.merged() for part in split(events, test, validation, by=by, seed=seed))
    per_user = by in ("user", "latest")
    sizes = {"test": test} if validation is None else {"test": test, "validation": validation}
    for name, size in sizes.items():
        if not (per_user and isinstance(size, Integral) and size > 0):
            checked(name, size, Share)
    if sum(size for size in sizes.values() if size < 1) >= 1:
        raise ValueError(
            "test and validation leave nothing to train on. Their sum must be below 1."
        )

    # Each unit (an entry, or an item) gets a place in a queue; the test part is served first.
    rng = np.random.default_rng(seed)
    rated = np.flatnonzero(data.item_counts) if by == "item" else None
    queue = rng.permutation(len(data) if rated is None else len(rated))
    if by in ("time", "latest"):
        if data.time is None or pd.isna(data.time).any():
            raise ValueError(f'by="{by}" needs a time for every entry. Load the data with time=.')
        queue = queue[data.time[queue].argsort(stable=True)[::-1]]
    totals = data.user_counts if per_user else np.array([len(queue)])
    if per_user:
        queue = queue[data.user_index[queue].argsort(stable=True)]

    # Rounding at random keeps the overall fraction right when users have few entries.
    rounding = rng.random(len(totals)) if per_user else 0.5
    runs = _runs(sizes.values(), totals, rounding, least=0 if per_user else 1)
    parts = np.arange(len(sizes), -1, -1, dtype=np.int8)
    labels = np.empty(len(queue), np.int8)
    labels[queue] = np.repeat(np.tile(parts, len(totals)), runs.ravel())
    if rated is not None:
        labels = labels[rated.searchsorted(np.arange(data.n_items))[data.item_index]]
    if by == "user":
        chances: Any = _chances_by_user(list(sizes.values()), totals)
    else:
        chances = runs.sum(0)[:-1] / len(queue) * (np.nan if by in ("time", "latest") else 1)
    return _parts(data, labels, Part(by, test, validation or 0), chances[::-1])


def kfold(
    data: Interactions, folds: int = 5, validation: float | None = None, seed: int = 0
) -> list[tuple[Interactions, ...]]:
    """For each fold, (train, test) or (train, validation, test). Every entry is tested once.

    `validation` is a fraction of the whole, taken at random from the fold's training entries.
    """
    require_entries("data", data)
    if not isinstance(folds, Integral) or not 2 <= folds <= len(data):
        raise ValueError(f"folds={folds!r} must be an integer from 2 to the {len(data)} entries.")
    if validation is not None:
        checked("validation", validation, Share)
    rng = np.random.default_rng(seed)
    fold_of = rng.permutation(len(data)) % folds
    count = 2 if validation is None else 3
    result = []
    for fold in range(folds):
        labels = np.where(fold_of == fold, count - 1, 0)
        if validation is not None:
            rest = rng.permutation(np.flatnonzero(labels == 0))
            labels[rest[: max(1, round(validation * len(data)))]] = 1
        how = Part("random", 1 / folds, validation or 0)
        result.append(_parts(data, labels, how, np.bincount(labels)[1:] / len(data)))
    return result


def _runs(sizes: Iterable[float], totals: np.ndarray, rounding: Any, least: int) -> np.ndarray:
    """(queues, sizes + 1) how many units of each queue each size gets, and how many are left."""
    left, runs = totals, []
    for size in sizes:
        wanted = size if size >= 1 else (size * totals + rounding).astype(int)
        runs.append(np.clip(wanted, least, np.maximum(left - 1, 0)))
        left = left - runs[-1]
    return np.column_stack([*runs, left])


def _chances_by_user(sizes: list[float], totals: np.ndarray) -> np.ndarray:
    """(sizes, users) the expected share of each user's entries, over the random rounding."""
    jumps = np.sort([-size * totals % 1 for size in sizes], axis=0)
    edges = np.pad(jumps, ((1, 1), (0, 0)), constant_values=(0, 1))
    expected = sum(
        (high - low) * _runs(sizes, totals, (low + high) / 2, least=0).T
        for low, high in itertools.pairwise(edges)
    )
    return np.asarray(expected)[:-1] / np.maximum(totals, 1)


def _parts(
    data: Interactions, labels: np.ndarray, how: Part, chances: np.ndarray
) -> tuple[Interactions, ...]:
    """`chances` has one for each held-out part, or one for each such part and user."""
    names = ("train", "validation", "test") if how.validation else ("train", "test")
    before, active = inclusion_chances(data), data.user_counts > 0
    parts = []
    for label, name in enumerate(names):
        if not (inside := labels == label).any():
            raise ValueError(
                f"{data} is too small for this split: a part would be empty. "
                "Use more data, other fractions or another kind of split."
            )
        chance = pd.Series(before * chances[label - 1], data.users)[active] if label else None
        part = replace(how, holds=(name,), parent=data.part, chance=chance)
        parts.append(replace(data.take(inside), part=part))
    return tuple(parts)
