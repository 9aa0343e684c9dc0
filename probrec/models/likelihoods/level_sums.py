"""The density of cut points, if the latent values move with them.

Given its latent values, a cut point is trapped between the nearest two. With them integrated out,
each trial of it takes a pass over the entries. So each latent value keeps its relative place f
within its level, or in an end level its distance from the cut point:

    latent = the level's start + f (the level's width)

Their normal density is then a quadratic in the cut points, times each width to the power of its
number of entries, which is the Jacobian. One pass gives all the sums that this needs.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from probrec.ops.backend import once
from probrec.ops.chunks import take

_NARROWEST = 1e-7
"""Two cut points that are any closer are equal in single precision."""


class LevelSums(NamedTuple):
    """Sums over the entries of each user, or of all users, in each level.

    Attributes:
        starts, widths: (rows, levels) where the levels were.
        index, place: (entries,) each one's flat position in those, and its f.
        counts: (rows, levels) the numbers of entries.
        precisions: (3, rows, levels) the sums of w, w f and w f^2, for the precision w.
        errors: (2, rows, levels) those of w e and w e f, for the latent value's error e.
    """

    starts: jax.Array
    widths: jax.Array
    index: jax.Array  # type: ignore[assignment]
    place: jax.Array
    counts: jax.Array
    precisions: jax.Array
    errors: jax.Array

    @classmethod
    def of(
        cls,
        cuts: jax.Array,
        index: jax.Array,
        latent: jax.Array,
        error: jax.Array,
        precision: jax.Array,
    ) -> Self:
        """From the cut points, and arrays of shape (entries,). A precision of 0 is no entry."""
        starts, widths = once(cls.starts_and_widths(cuts))
        start, width = take(starts.ravel(), index), take(widths.ravel(), index)
        place = once(jnp.where(width > 0, (latent - start) / width, 0).clip(0, 1))
        terms = [precision * a for a in (1, place, place**2, error, error * place)]
        stacked = jnp.stack([1.0 * (precision > 0), *terms], 1)
        sums = once(jnp.zeros((starts.size, 6)).at[index].add(stacked).T.reshape(6, *starts.shape))
        return cls(starts, widths, index, place, sums[0], sums[1:4], sums[4:])

    @staticmethod
    def starts_and_widths(cuts: jax.Array) -> tuple[jax.Array, jax.Array]:
        """(rows, levels) from (rows, levels - 1). An end level is its cut point, with no width."""
        cuts = jnp.atleast_2d(cuts)
        starts = jnp.hstack([cuts[:, :1], cuts])
        return starts, jnp.hstack([cuts, cuts[:, -1:]]) - starts

    @property
    def mass(self) -> jax.Array:
        """The sum of all the precisions."""
        return self.precisions[0].sum()

    def weighted(self, shift: jax.Array, stretch: jax.Array) -> jax.Array:
        """The sums of w d and of w d f, if each latent value moves by d = shift + f stretch."""
        return self.precisions[:2] * shift + self.precisions[1:] * stretch

    def quadratic(
        self, errors: jax.Array, shift: jax.Array, stretch: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Likewise the sums of w e d and of w d^2, given those of some `errors`."""
        moved = self.weighted(shift, stretch)
        return errors[0] * shift + errors[1] * stretch, moved[0] * shift + moved[1] * stretch

    def _changes(self, cuts: jax.Array) -> tuple[jax.Array, jax.Array]:
        starts, widths = self.starts_and_widths(cuts)
        return starts - self.starts, widths - self.widths

    def errors_at(self, cuts: jax.Array) -> jax.Array:
        """What `errors` would be under other cut points."""
        return self.errors + self.weighted(*self._changes(cuts))

    def log_gain(self, cuts: jax.Array) -> jax.Array:
        """(rows, levels) how much other cut points add to the log density."""
        widths = self.starts_and_widths(cuts)[1]
        ratios = jnp.maximum(widths, _NARROWEST) / jnp.maximum(self.widths, _NARROWEST)
        linear, square = self.quadratic(self.errors, *self._changes(cuts))
        return self.counts * jnp.log(ratios) - linear - square / 2

    def moves(self, cuts: jax.Array) -> jax.Array:
        """(entries,) how far other cut points move each latent value."""
        shift, stretch = (take(a.ravel(), self.index) for a in once(self._changes(cuts)))
        return shift + self.place * stretch
