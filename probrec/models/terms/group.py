"""A normal effect for each group of cells."""

import dataclasses
import weakref
from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.core import Context, Lookup, Open, Params, PartContext, Path, Side, Survey
from probrec.core.categories import Categories
from probrec.core.lookups import Index, as_numbers
from probrec.core.padding import GroupEffects
from probrec.data import Interactions, columns_of
from probrec.data.precision import as_known
from probrec.models.intercept import Intercept, gaussian_step
from probrec.models.priors import Prior
from probrec.models.terms.grouping import Grouping
from probrec.models.terms.term import Block
from probrec.ops import metropolis
from probrec.ops.backend import once
from probrec.ops.settings import NonNegative, Positive

_FOUND: weakref.WeakKeyDictionary[Interactions, dict["Group", tuple[Lookup, np.ndarray]]]
_FOUND = weakref.WeakKeyDictionary()
"""Finding the groups sorts the entries, and a fit asks for them several times."""


class Group(Block, GroupEffects):
    """Adds an effect ~ Normal(0, scale^2) for each value of a column.

    The site `effect_of_<name>` has a row for each group in the training data, and a last one with
    no entries. That one stands for every unseen group, and so integrates it out. A learned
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

    def _scale_prior(self, data: Context) -> dist.Distribution:
        return dist.HalfNormal(0.5 * data.spread)

    def prior(self, data: Context) -> None:
        if self.scale is None:
            scale = numpyro.sample(self.scale_site, self._scale_prior(data))
        else:
            scale = numpyro.deterministic(self.scale_site, self.scale)
        counted = jnp.append(self._owners(data) >= 0, True)
        numpyro.sample(self.site, dist.Normal(0.0, scale).expand(counted.shape).mask(counted))

    def value(self, params: Params, encoded: Any) -> jax.Array:
        return params[self.site][encoded]

    def update(
        self,
        params: Params,
        data: Context,
        encoded: Any,
        precision: Any,
        target: Any,
        deviates: Any,
        learn: bool,
        overrelaxation: Any,
    ) -> Params:
        """The scale with the effects integrated out, and then the effects, overrelaxed."""
        scale, groups = params[self.scale_site], len(params[self.site])
        sums = jnp.stack([precision, precision * target], 1)
        mass, pull = jnp.zeros((groups, 2)).at[encoded].add(sums).T

        def addends(free: jax.Array) -> Any:
            ratio = mass * jnp.exp(2 * free)
            evidence = (pull**2 * jnp.exp(2 * free) / (1 + ratio) - jnp.log1p(ratio)) / 2
            return evidence, self._scale_prior(data).log_prob(jnp.exp(free)) + free

        if deviates is None:
            return {self.site: gaussian_step(pull, mass + scale**-2, 0.0)}
        precision = mass + scale**-2
        score = (params[self.site] - pull / precision) * jnp.sqrt(precision)
        if self.scale is None and learn:
            curvature = 1 + 2 * jnp.sum((mass / (mass + (0.2 * data.spread) ** -2)) ** 2)
            scale = jnp.exp(metropolis.walk(addends, jnp.log(scale), curvature, deviates))
        score = jnp.sqrt(1 - overrelaxation**2) * deviates[3:] - overrelaxation * score
        return {self.scale_site: scale, self.site: gaussian_step(pull, mass + scale**-2, score)}

    def trades(self, data: Context) -> int:
        return len(data.counts(self.by)) if self.by else 1

    def traded(
        self,
        params: Params,
        data: PartContext,
        prior: Prior,
        intercept: Intercept | None,
        deviates: Any,
    ) -> Params:
        """The effects for their owners' biases or, if they are shared, for the intercept."""
        owners, deviates = self._owners(data), jnp.zeros(1) if deviates is None else deviates
        real = jnp.append(owners >= 0, False)
        owners, effects = jnp.append(owners, 0), params[self.site]
        sums = real[:, None] * jnp.stack([effects, jnp.ones_like(effects)], 1)
        sums /= params[self.scale_site] ** 2
        if self.by is None and intercept:
            pull, mass = sums.sum(0)
            rise = once(intercept.rise(params, pull, mass, deviates[0]))
            return intercept.raised(params, rise) | {self.site: effects - real * rise}
        if self.by is None or not prior.has_biases():
            return {}
        rows = prior.rows(params, data, self.by)
        pull, mass = jnp.stack(rows.bias_evidence(), 1).at[owners].add(sums).T
        rise = once(gaussian_step(pull, mass, deviates))
        lowered = {self.site: effects - real * rise[owners]}
        return prior.unstack(rows.values.at[:, -1].add(rise), self.by) | lowered

    def units(self, data: Context) -> dict[str, Any]:
        return {self.site: 0.3 * data.spread}

    def starts(self, data: Context) -> Params:
        return {self.scale_site: 0.15 * data.spread}

    def identified(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name != self.site or not self.by]

    # On the host: which groups there are, and which one a cell is in.

    def adapt(self, data: Interactions) -> Self:
        columns_of(data, [self.column])  # for its refusal
        return self

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        scale = Open(lambda settings: 0.2 * survey.noise(settings), trials=4)
        return {} if self.scale else {("scale",): scale}

    def lookups(self, data: Interactions) -> dict[str, Lookup]:
        return {self.site: self._groups(data)[0]}

    def extras(self, data: Interactions) -> Params:
        return {self.owners_extra: self._groups(data)[1]}

    def _owners(self, data: Context) -> jax.Array:
        """(groups,) the position of each group's user or item, or 0 if groups are shared."""
        return jnp.asarray(data.extras[self.owners_extra], int)

    def _groups(self, data: Interactions) -> tuple[Lookup, np.ndarray]:
        """The lookup of the groups that the entries form, and each group's owner."""
        found, unscaled = _FOUND.setdefault(data, {}), self.replace(scale=None)
        if unscaled not in found:
            found[unscaled] = self._find_groups(data)
        return found[unscaled]

    def _find_groups(self, data: Interactions) -> tuple[Lookup, np.ndarray]:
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

        owners = owner(data.user_index, data.item_index) + np.zeros(len(data), int)
        grouping = Grouping(owners, keys(seen), self.gap or 0.0)
        check = None if categories is None else categories.refuse_recoded
        lookup = Lookup(self.column, convert, seen[grouping.first], grouping.alone, self.by, check)
        return lookup, owners[np.append(grouping.first, grouping.alone)]
