"""What models and their parts have in common."""

from collections.abc import Iterable
from typing import Any, Self

from probrec.data import Interactions
from probrec.models.base.columns import Lookup
from probrec.models.base.context import Context, Params
from probrec.ops.settings import Settings


class Component(Settings):
    """A model, or one assumption of one. By default each hook gathers what the parts within say."""

    def parts(self) -> tuple["Component", ...]:
        """The parts that this one is made of."""
        return ()

    def adapt(self, data: Interactions) -> Self:
        """Refuse data that does not suit, and fill in settings that are plain facts of it."""
        return self

    def extras(self, data: Interactions) -> Params:
        """Arrays to compute once from the training data, found later in `Context.extras`."""
        return merged(part.extras(data) for part in self.parts())

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        """The extras for a fold-in: `data` is the training data with more rows or entries."""
        if type(self).extras is not Component.extras:
            return self.extras(data)
        for part in self.parts():
            extras = extras | part.extend_extras(extras, data)
        return extras

    def lookups(self, data: Interactions) -> dict[str, Lookup]:
        """The arrays that a cell takes besides its user and item, given the training data."""
        return merged(part.lookups(data) for part in self.parts())

    def ordinal_levels(self) -> tuple[float, ...]:
        """The values that a cell can take, if the model takes them for ordered levels."""
        return next(filter(None, (part.ordinal_levels() for part in self.parts())), ())

    def units(self, data: Context) -> dict[str, Any]:
        """The typical size of real-valued sites, which scales starts and optimiser steps.

        A site left out gets its prior's standard deviation if it has rows, and 1 otherwise.
        """
        return merged(part.units(data) for part in self.parts())

    def starts(self, data: Context) -> Params:
        """Where sites should start. A site left out starts at its prior's mean."""
        return merged(part.starts(data) for part in self.parts())

    def refusal(self, posterior: bool) -> str | None:
        """Why the model has no posterior, or no point estimate, if it has none."""
        return next(filter(None, (part.refusal(posterior) for part in self.parts())), None)

    def identified(self, names: Iterable[str]) -> list[str]:
        """Those of the sites whose values the data pins down, so that chains agree on them."""
        for part in self.parts():
            names = part.identified(names)
        return list(names)

    def remarks(self, params: Params, data: Context) -> list[str]:
        """What the user of a fit must be told. `params` has a leading axis of draws."""
        return [remark for part in self.parts() for remark in part.remarks(params, data)]


def merged(dictionaries: Iterable[Params]) -> Params:
    """One dictionary with the items of all."""
    return {name: value for dictionary in dictionaries for name, value in dictionary.items()}
