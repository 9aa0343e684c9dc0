"""Choice sets: the picks, and a weighted sample of the other available items.

Priority sampling (Duffield, Lund and Thorup, 2007) keeps the items with the largest q / uniform. If
the next largest is T, an item was kept with probability min(1, q / T). With minus the logarithm of
that added to its utility, the set's sum of exp(utility) estimates the whole catalogue's without
bias. q favours items that any source scores highly, so those that matter most are always kept.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from probrec.core import Array
from probrec.models.choice.block import Block
from probrec.ops.backend import compiled
from probrec.ops.largest import largest

_OPTIONS, MOST_PICKS = 64, 16
"""The size of a choice set, and the most of it that picks may take."""

_CLOSED = -1e9
"""The offset of a place that holds no available item. Minus infinity would make NaN."""


class ChoiceSets(NamedTuple):
    """Arrays with a row for each user.

    Attributes:
        items, picks, offset: (users, options) the items, and how often each was picked.
        scores, covariates: (users, scores or covariates, options). Scores are in their units.
        made: (users,) the number of picks. Of more than `MOST_PICKS`, the set has a sample.
    """

    items: np.ndarray
    picks: np.ndarray
    offset: np.ndarray
    scores: np.ndarray
    covariates: np.ndarray
    made: np.ndarray


def sampled(block: Block, picks: sparse.csr_array, random: np.random.Generator) -> ChoiceSets:
    """The sets of a block's first users, who made these picks. Unavailable picks are dropped."""
    (height, width), count = block.seen.shape, picks.shape[0]
    # Each user's uniforms are the same ones, shifted around the unit interval.
    uniforms = random.spawn(1)[0].random((width,), np.float32)  # The width affects nothing else.
    shifts = random.random((height, 1), np.float32)
    priority = np.array(compiled(_priorities)(block, uniforms, shifts))[:count]

    row, item = picks.nonzero()
    is_open = priority[row, item] > 0
    row, item = row[is_open], item[is_open]
    made = np.bincount(row, minlength=count)
    order = np.lexsort((random.random(len(row)), row))
    kept = order[np.arange(len(row)) - row.searchsorted(row) < MOST_PICKS]
    priority[row[kept], item[kept]] = np.inf

    ranked = largest(priority, min(_OPTIONS + 1, width), uniforms)
    priority, items = (np.pad(a, ((0, 0), (0, _OPTIONS + 1 - a.shape[1]))) for a in ranked)
    priority, threshold, items = priority[:, :-1], priority[:, -1:], items[:, :-1]
    rows = np.arange(count)[:, None]
    proposal = priority * _shifted(uniforms[items], shifts[:count])
    rarity = (threshold / proposal.clip(min=1e-30)).clip(min=1)
    offset = np.where(priority > 0, np.log(rarity) + block.offset[items], _CLOSED)
    picked = picks[rows, items].toarray() * (priority == np.inf)
    return ChoiceSets(items, picked.astype("f"), offset.astype("f"), *block.at(rows, items), made)


def _shifted(uniforms: Array, shifts: Array) -> Array:
    total = uniforms + shifts
    return total - (total >= 1) + 1e-7


def _priorities(block: Block, uniforms: jax.Array, shifts: jax.Array) -> jax.Array:
    """q / uniform, or 0 if unavailable. q is 1 plus the squares of the scores that are above 0."""
    proposal = 1 + sum(jnp.maximum(table, 0) ** 2 for table in block.tables())
    return jnp.where(block.available(), proposal / _shifted(uniforms, shifts), 0)
