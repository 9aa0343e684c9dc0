"""`Block`: all that the utilities of a few users depend on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import Array


class Block(NamedTuple):
    """The scores and covariates of some users by all the items. The last rows may be padding.

    Attributes:
        scores: by name, arrays of shape (users, items), (items,), or narrower: the rest are 0.
        units: (scores,) in the order of the scores' names.
        covariates: arrays that broadcast to (users, items), as `utilities.utility` takes them.
        offset: (items,) a constant in the utility.
        seen: (users, items) whether each is in the history.
        may_repeat: whether those are available.
    """

    scores: dict[str, Array]
    units: np.ndarray
    covariates: list[np.ndarray]
    offset: np.ndarray
    seen: np.ndarray
    may_repeat: np.ndarray

    def tables(self) -> list[jax.Array]:
        """The scores in their units and their names' order, each of the catalogue's width."""
        tables = [jnp.atleast_2d(self.scores[name]) for name in sorted(self.scores)]
        wide = [jnp.pad(a, ((0, 0), (0, len(self.offset) - a.shape[1]))) for a in tables]
        return [table * (1 / unit) for table, unit in zip(wide, self.units, strict=True)]

    def at(self, rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores, in their units, and the covariates of (users, 1) rows by (users, n) items.

        Each result is (users, scores or covariates, n).
        """

        def picked(table: Array) -> np.ndarray:
            width = table.shape[-1] if table.shape[-1] > 1 else len(self.offset)
            table = np.broadcast_to(np.asarray(table), (len(self.seen), width))
            return table[rows, np.minimum(items, width - 1)] * (items < width)

        scores = np.stack([picked(self.scores[name]) for name in sorted(self.scores)], 1)
        covariates = np.stack([*map(picked, self.covariates)], 1, dtype=np.float32)
        return (scores / self.units[:, None]).astype(np.float32), covariates

    def available(self) -> Array:
        return (~self.seen | self.may_repeat) & (self.offset > -np.inf)
