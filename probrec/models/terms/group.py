"""A normal effect for each group of cells."""

import dataclasses
import weakref
import zlib
from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from probrec.core import Array, Context, Lookup, Params, PartContext, Scalar, Side
from probrec.core.categories import Categories
from probrec.core.hyperparameters import Open, Path, Survey
from probrec.core.lookups import DRAW_NUMBER, INDEPENDENT_GROUPS, Index, as_numbers, unseen
from probrec.data import Interactions, columns_of
from probrec.data.precision import as_known
from probrec.models.intercept import Intercept, gaussian_step
from probrec.models.priors import Prior
from probrec.models.rescaling import Rescaling
from probrec.models.terms.grouping import Grouping, Sorted
from probrec.models.terms.term import SPARE_DEVIATES, Block
from probrec.ops import metropolis, sampling
from probrec.ops.backend import once
from probrec.ops.settings import NonNegative, Positive

_TYPICAL_SCALE = 0.2
"""In spreads. Context is a small effect: at this scale it explains 4% of the variance."""

_FOUND: weakref.WeakKeyDictionary[Interactions, dict["Group", tuple[Lookup, np.ndarray]]]
_FOUND = weakref.WeakKeyDictionary()
"""Finding the groups sorts the entries, and a fit asks for them several times."""

_Sortings = dict[tuple, Sorted]
"""The entries as earlier blocks have sorted them, by the settings that decide the order."""


class Group(Block):
    """Adds an effect ~ Normal(0, scale^2) for each value of a column.

    The site `effect_of_<name>` has a row for each group in the training data, and a last one with
    no entries, from which a group that is folded in starts. Under a posterior, each unseen group
    has an independent effect from the prior; under a point estimate it has none. A learned
    `scale_of_<name>` is half-normal, so effects that the data does not support shrink away.
    A request with several categories, none of them known, is refused as a change of coding, unless
    new ones are to be expected: dates, the next whole numbers, or ids such as those of sessions.

    Args:
        column: the name of a context column, or "time".
        by: "user" or "item", for an effect for each combination of the two.
        scale: a number is fixed. Left out, it is set from the training data.
        width: for numbers, group them in windows this wide.
        origin: where one of those windows begins; by default at 0.
        gap: for numbers, group those that follow each other within this distance.
        name: for the sites; by default the column's, followed by `_by_user` or `_by_item`.
    """

    by: Side | None = None
    scale: Positive | None = None
    width: Positive | None = dataclasses.field(default=None, kw_only=True)
    origin: float | None = dataclasses.field(default=None, kw_only=True)
    gap: NonNegative | None = dataclasses.field(default=None, kw_only=True)
    name: str | None = dataclasses.field(default=None, kw_only=True)

    @property
    def label(self) -> str:
        return self.name or (f"{self.column}_by_{self.by}" if self.by else self.column)

    @property
    def site(self) -> str:
        return f"effect_of_{self.label}"

    @property
    def scale_site(self) -> str:
        return f"scale_of_{self.label}"

    @property
    def owners_extra(self) -> str:
        return f"owners_of_{self.label}"

    def _scale_prior(self, data: Context) -> dist.HalfNormal:
        return dist.HalfNormal(0.5 * data.spread)  # One column seldom explains most of the spread.

    def prior(self, data: Context) -> None:
        if self.scale is None:
            scale = numpyro.sample(self.scale_site, self._scale_prior(data))
        else:
            scale = numpyro.deterministic(self.scale_site, self.scale)
        counted = jnp.append(self._owners(data) >= 0, True)
        numpyro.sample(self.site, dist.Normal(0.0, scale).expand(counted.shape).mask(counted))

    def value(self, params: Params, encoded: Array) -> jax.Array:
        return params[self.site][encoded]

    def addend(self, params: Params, columns: Params) -> jax.Array:
        seen = super().addend(params, columns)
        if (groups := columns.get(unseen(self.site))) is None:
            return seen
        stream = np.uint32(zlib.crc32(self.site.encode()))
        fresh = sampling.paired_normals(groups, params[DRAW_NUMBER], stream)
        return jnp.where(groups > 0, params[self.scale_site] * fresh, seen)

    def update(
        self,
        params: Params,
        data: Context,
        encoded: Array,
        precision: jax.Array,
        target: jax.Array,
        deviates: jax.Array | None,
        learn: bool,
        overrelaxation: Scalar,
    ) -> Params:
        """The scale s with the effects integrated out, and then the effects, overrelaxed.

        Let a group's entries have the total precision P and the precision-weighted sum G. Its
        effect has the precision P + s^-2 and the mean G over that. Integrating the effect out
        leaves the log likelihood (G^2 s^2 / (1 + P s^2) - log(1 + P s^2)) / 2.
        """
        scale, groups = params[self.scale_site], len(params[self.site])
        sums = jnp.stack([precision, precision * target], 1)
        precision, gradient = jnp.zeros((groups, 2)).at[encoded].add(sums).T

        def log_density(log_scale: jax.Array) -> tuple[jax.Array, jax.Array]:
            variance = jnp.exp(2 * log_scale)
            ratio = precision * variance
            likelihood = (gradient**2 * variance / (1 + ratio) - jnp.log1p(ratio)) / 2
            return likelihood, self._scale_prior(data).log_prob(jnp.exp(log_scale)) + log_scale

        posterior = precision + scale**-2
        if deviates is None:
            return {self.site: gaussian_step(gradient, posterior, 0.0)}
        old = (params[self.site] - gradient / posterior) * jnp.sqrt(posterior)  # standard normal
        if self.scale is None and learn:
            width, spare = metropolis.LOG_SCALE_WIDTH, deviates[:SPARE_DEVIATES]
            scale = jnp.exp(metropolis.slice_step(log_density, jnp.log(scale), width, spare))
        new = jnp.sqrt(1 - overrelaxation**2) * deviates[SPARE_DEVIATES:] - overrelaxation * old
        effects = gaussian_step(gradient, precision + scale**-2, new)
        return {self.scale_site: scale, self.site: effects}

    def within(
        self, params: Params, encoded: Array, others: Array, precision: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """(groups,) the group of another block that holds each, and the share of it that follows.

        If a group's entries have the total precision P, raising their other effect by t lowers its
        conditional mean by the share P s^2 / (1 + P s^2) of t. Integrating it out takes that share
        from the entries' precision. The share is 0 for a group that lies in several of the others.

        Args:
            encoded, others: (entries,) each one's group in this block, and in the other.
        """
        outer = jnp.zeros(len(params[self.site]), others.dtype).at[encoded].set(others)
        terms = jnp.stack([precision, outer[encoded] != others], 1)
        total, strays = jnp.zeros((len(outer), 2)).at[encoded].add(terms).T
        ratio = total * params[self.scale_site] ** 2
        return once((outer, jnp.where(strays > 0, 0, ratio / (1 + ratio))))

    def rescaling(self, params: Params, data: Context) -> Rescaling:
        if self.scale is not None:
            counted = jnp.append(self._owners(data) >= 0, True)
            squares = (counted * params[self.site] ** 2).sum() / self.scale**2
            return Rescaling.of_normals([self.site], counted.sum(), squares)
        of_scale = Rescaling.of_normal(self.scale_site, params, self._scale_prior(data).scale)
        return of_scale.joined(Rescaling({self.site: 1.0}))

    def n_owners(self, data: Context) -> int:
        """How many users or items the groups belong to, or 1 if they are shared."""
        return len(data.counts(self.by)) if self.by else 1

    def recentred(
        self,
        params: Params,
        data: PartContext,
        prior: Prior,
        intercept: Intercept | None,
        deviates: jax.Array | None,
    ) -> Params:
        """Add t to each owner's bias, or to the intercept, and take t from the owner's effects.

        The data fixes only those sums, so updating each in turn mixes slowly. No prediction depends
        on t, and so its conditional is the normal one that the two priors give.
        """
        owners, deviates = self._owners(data), jnp.zeros(1) if deviates is None else deviates
        has_entries = jnp.append(owners >= 0, False)
        owners, effects = jnp.append(owners, 0), params[self.site]
        derivatives = has_entries[:, None] * jnp.stack([effects, jnp.ones_like(effects)], 1)
        derivatives /= params[self.scale_site] ** 2  # each effect's gradient and precision in t
        if self.by is None and intercept:
            gradient, precision = derivatives.sum(0)
            shift = once(intercept.shift(params, gradient, precision, deviates[0]))
            return intercept.shifted(params, shift) | {self.site: effects - has_entries * shift}
        if self.by is None or not prior.has_biases():
            return {}
        rows = prior.rows(params, data, self.by)
        gradient, precision = jnp.stack(rows.bias_derivatives(), 1).at[owners].add(derivatives).T
        shift = once(gaussian_step(gradient, precision, deviates))
        lowered = {self.site: effects - has_entries * shift[owners]}
        return prior.unstack(rows.values.at[:, -1].add(shift), self.by) | lowered

    def units(self, data: Context) -> Params:
        return {self.site: 1.5 * _TYPICAL_SCALE * data.spread}

    def starts(self, data: Context) -> Params:
        return {self.scale_site: 0.75 * _TYPICAL_SCALE * data.spread}

    def identified(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name != self.site or not self.by]

    # On the host: which groups there are, and which one a cell is in.

    def adapt(self, data: Interactions) -> Self:
        columns_of(data, [self.column])  # for its refusal
        return self

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        scale = Open(lambda settings: _TYPICAL_SCALE * survey.noise(settings), trials=4)
        return self._left_out(scale=scale)

    def lookups(self, data: Interactions) -> dict[str, Lookup]:
        return lookups_of([self], data)

    def group_sites(self) -> dict[str, str]:
        return {self.site: self.owners_extra}

    def extras(self, data: Interactions) -> Params:
        return extras_of([self], data)

    def _owners(self, data: Context) -> jax.Array:
        """(groups,) the position of each group's user or item, or 0 if groups are shared."""
        return jnp.asarray(data.extras[self.owners_extra], int)

    def _groups(self, data: Interactions, sortings: _Sortings) -> tuple[Lookup, np.ndarray]:
        """The lookup of the groups that the entries form, and each group's owner."""
        found, unscaled = _FOUND.setdefault(data, {}), self.replace(scale=None)
        if unscaled not in found:
            found[unscaled] = self._find_groups(data, sortings)
        return found[unscaled]

    def _find_groups(self, data: Interactions, sortings: _Sortings) -> tuple[Lookup, np.ndarray]:
        seen = columns_of(data, [self.column])[self.column]
        is_numeric = self.column == "time" or self.width is not None or self.gap is not None
        categories = None if is_numeric else Categories(data, self.column)
        is_float = is_numeric and self.column != "time" and seen.dtype.kind == "f"
        known = np.unique(seen) if is_float else None

        def keys(raw: np.ndarray) -> np.ndarray:
            if categories is not None:
                return categories.codes(raw).astype(float)
            if known is not None and raw.dtype.kind == "f":  # Rounding must not change a window.
                raw = as_known(known, raw)
            numbers = as_numbers(raw, self.column)
            return (numbers - (self.origin or 0)) // self.width if self.width else numbers

        def owner(user: Index, item: Index) -> Index:
            return {None: 0, "user": user, "item": item}[self.by]

        def convert(user: Index, item: Index, raw: np.ndarray) -> np.ndarray:
            return grouping(owner(user, item), keys(raw))

        def regroup(user: Index, item: Index, raw: np.ndarray) -> np.ndarray:
            key = keys(raw) if categories is None else pd.factorize(raw)[0].astype(float)
            owners = owner(user, item) + np.ones(len(key), int)  # An unknown id is -1.
            found = Grouping(Sorted(owners, key), self.gap or 0.0).of_entries
            return np.where(found < 0, len(key) + np.arange(len(key)), found)

        owners = owner(data.user_index, data.item_index) + np.zeros(len(data), int)
        if (kind := (self.column, self.by, self.width, self.origin, is_numeric)) not in sortings:
            sortings[kind] = Sorted(owners, keys(seen))
        grouping = Grouping(sortings[kind], self.gap or 0.0)
        training = weakref.ref(data), grouping.of_entries
        check = None if categories is None else categories.refuse_recoded
        groups = seen[grouping.first], grouping.alone
        lookup = Lookup(self.column, convert, *groups, self.by, check, regroup, training)
        return lookup, owners[np.append(grouping.first, grouping.alone)]


def lookups_of(blocks: Iterable[Group], data: Interactions) -> dict[str, Lookup]:
    """The `lookups` of several blocks. Those that differ only in gap share one sorting."""
    sortings: _Sortings = {}
    return {block.site: block._groups(data, sortings)[0] for block in blocks}


def extras_of(blocks: Iterable[Group], data: Interactions) -> Params:
    """Likewise their `extras`."""
    sortings: _Sortings = {}
    owners: Params = {block.owners_extra: block._groups(data, sortings)[1] for block in blocks}
    return owners and owners | {INDEPENDENT_GROUPS: 1.0}
