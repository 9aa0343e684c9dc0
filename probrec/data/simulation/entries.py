"""Simulated ratings and play counts with long-tailed activity and popularity.

Time and memory are linear in the entries: the users-by-items matrix is never built.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from probrec.data.cleaning import compact
from probrec.data.interactions import Interactions
from probrec.data.kinds import Kind
from probrec.ops import memory
from probrec.ops.settings import Count, checked

_BLOCK = 250_000  # Entries drawn at a time.
_HEAVY = 8  # A user with more than one item in this many gets a score for every item.

Block = tuple[np.ndarray, np.ndarray, np.ndarray]


def simulate_ratings(
    n_users: int = 300,
    n_items: int = 200,
    rank: int = 4,
    density: float = 0.15,
    noise: float = 0.5,
    levels: Sequence[float] | None = (1, 2, 3, 4, 5),
    seed: int = 0,
) -> Interactions:
    """Ratings from a biased low-rank model; which cells are seen does not depend on them.

        rating = 3.3 + user bias + item bias + user factors . item factors + noise * Normal(0, 1)

    The biases have standard deviation 0.4 and the product 0.8. The range 1 to 5 is then
    stretched over `levels` and each rating goes to the nearest.

    Args:
        n_users, n_items: the shape of the matrix.
        rank: the length of the factors.
        density: the share of cells that are observed.
        noise: the standard deviation of the noise.
        levels: the possible ratings, or None for continuous ones.
        seed: sets every random choice.

    Examples:
        >>> pr.simulate_ratings().levels.tolist()
        [1.0, 2.0, 3.0, 4.0, 5.0]
    """
    checked("n_users", n_users, Count)
    checked("n_items", n_items, Count)
    checked("rank", rank, Count)
    if not 0 < density <= 1 or not noise >= 0:
        raise ValueError(f"Need 0 < density <= 1 and noise >= 0, not {density} and {noise}.")
    grid = None if levels is None else np.unique(np.asarray(levels, dtype=np.float64))
    if grid is not None and len(grid) < 2:
        raise ValueError("levels needs at least two values, or None for continuous ratings.")
    entries = max(1, round(density * n_users * n_items))
    _require_memory(n_users + n_items, rank, entries)
    rng = np.random.default_rng(seed)
    user_bias, item_bias = (rng.normal(0, 0.4, n) for n in (n_users, n_items))
    spread = (0.8**2 / rank) ** 0.25
    user_factors, item_factors = (rng.normal(0, spread, (n, rank)) for n in (n_users, n_items))
    popularity = rng.lognormal(0, 1.2, (1, n_items))

    def blocks() -> Iterator[Block]:
        for user, item in _cells(rng, np.ones((n_users, 1)), popularity, entries):
            rating = np.einsum("nk,nk->n", user_factors[user], item_factors[item])
            rating += 3.3 + user_bias[user] + item_bias[item] + rng.normal(0, noise, len(user))
            if grid is not None:
                stretched = grid[0] + (rating - 1) / 4 * (grid[-1] - grid[0])
                rating = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, stretched)]
            yield user, item, rating

    dtype = np.dtype(np.float32) if grid is None else compact(grid).dtype
    return _assemble(blocks(), n_users, n_items, entries, dtype, "ratings")


def simulate_counts(
    n_users: int, n_items: int, entries: int, rank: int = 8, seed: int = 0
) -> Interactions:
    """Heavy-tailed play counts in exactly `entries` distinct cells.

    Users and items are sparse mixtures of `rank` genres. A user picks an item in proportion to
    its popularity times their shared genres, and plays a better match more often.

    Args:
        n_users, n_items: the shape of the matrix.
        entries: the number of observed cells.
        rank: the number of genres.
        seed: sets every random choice.

    Examples:
        >>> len(pr.simulate_counts(200, 100, 3000))
        3000
    """
    checked("n_users", n_users, Count)
    checked("n_items", n_items, Count)
    checked("entries", entries, Count)
    checked("rank", rank, Count)
    if entries > n_users * n_items:
        raise ValueError(f"{entries:,} entries do not fit {n_users:,} x {n_items:,} cells.")
    _require_memory(n_users + n_items, rank, entries)
    rng = np.random.default_rng(seed)
    tastes, genres = (
        0.98 * rng.dirichlet(np.full(rank, 1 / rank), n) + 0.02 / rank for n in (n_users, n_items)
    )
    appeal = genres.T * rng.lognormal(0, 1.2, n_items)
    appetite = rng.normal(1.5, 0.6, n_users)

    def blocks() -> Iterator[Block]:
        for user, item in _cells(rng, tastes, appeal, entries):
            match = rank * np.einsum("nk,nk->n", tastes[user], genres[item])
            yield user, item, np.ceil(np.sqrt(match) * rng.lognormal(appetite[user], 1.3))

    return _assemble(blocks(), n_users, n_items, entries, np.dtype(np.float32), "counts")


def _require_memory(rows: int, rank: int, entries: int) -> None:
    size = 16.0 * (entries + rows * (rank + 2))
    what = f"Simulating {entries:,} entries"
    memory.require(size, what, "Ask for fewer entries, users or items.", on_device=False)


def _assemble(
    blocks: Iterator[Block], n_users: int, n_items: int, entries: int, dtype: np.dtype, kind: Kind
) -> Interactions:
    user_index, item_index = np.empty(entries, np.int32), np.empty(entries, np.int32)
    value = np.empty(entries, dtype)
    start = 0
    for block in blocks:
        place = slice(start, start + len(block[0]))
        user_index[place], item_index[place], value[place] = block
        start = place.stop
    users, items = pd.Index(np.arange(n_users)), pd.Index(np.arange(n_items))
    return Interactions(users, items, user_index, item_index, value, kind=kind)


def _activity(rng: np.random.Generator, n_users: int, n_items: int, entries: int) -> np.ndarray:
    """(users,) long-tailed counts that sum to `entries`, each at least 1 if there are enough."""
    weights = rng.lognormal(0, 1, n_users)
    counts = np.full(n_users, int(entries >= n_users))
    while left := entries - counts.sum():
        weights[counts == n_items] = 0
        counts = np.minimum(counts + rng.multinomial(left, weights / weights.sum()), n_items)
    return counts


def _cells(
    rng: np.random.Generator, tastes: np.ndarray, appeal: np.ndarray, entries: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Distinct (user, item) cells in row-major order, a block of users at a time.

    Each user draws without replacement from tastes (users, genres) @ appeal (genres, items).
    """
    n_users, n_items = len(tastes), appeal.shape[1]
    counts = _activity(rng, n_users, n_items, entries)
    appeal = appeal / appeal.sum(axis=1, keepdims=True)
    cumulative = appeal.cumsum(axis=1)[:, :-1]
    cuts = np.searchsorted(counts.cumsum(), np.arange(_BLOCK, entries, _BLOCK))
    for users in np.split(np.arange(n_users), cuts):
        wanted = counts[users]
        heavy = wanted * _HEAVY > n_items
        keys = [_redraw(rng, tastes[users], cumulative, np.where(heavy, 0, wanted))]
        for row in np.flatnonzero(heavy):  # An exponential race: redrawing would take too long.
            arrival = rng.exponential(size=n_items) / (tastes[users[row]] @ appeal)
            keys.append(row * n_items + arrival.argpartition(wanted[row] - 1)[: wanted[row]])
        rows, items = np.divmod(np.sort(np.concatenate(keys)), n_items)
        yield users[rows], items


def _redraw(
    rng: np.random.Generator, tastes: np.ndarray, cumulative: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Keys (row * items + item) of `wanted` distinct items a row, drawing again after repeats."""
    n_items = cumulative.shape[1] + 1
    keys = np.array([np.iinfo(np.int64).max])  # A sentinel, so that every search lands on a key.
    while len(rows := np.flatnonzero(wanted)):
        by_genre = rng.multinomial(wanted[rows], tastes[rows]).T
        drawn = np.concatenate(
            [
                np.repeat(rows, n) * n_items + edges.searchsorted(rng.random(n.sum()))
                for n, edges in zip(by_genre, cumulative, strict=True)
            ]
        )
        drawn.sort()
        places = keys.searchsorted(drawn)
        new = (np.diff(drawn, prepend=-1) > 0) & (keys[places] != drawn)
        keys = np.insert(keys, places[new], drawn[new])
        wanted = wanted - np.bincount(drawn[new] // n_items, minlength=len(wanted))
    return keys[:-1]
