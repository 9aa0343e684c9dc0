"""What models and their parts have in common."""

from collections.abc import Iterable
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from probrec.core.context import Context, Params
from probrec.core.hyperparameters import Open, Path, Survey
from probrec.core.lookups import Lookup
from probrec.data import Interactions
from probrec.ops.settings import Settings


class Component(Settings):
    """A model, or a part of one: a likelihood, a prior or a term.

    By default each hook calls the same hook of each of its `parts`, and combines the results.
    """

    _declarations: ClassVar[dict[str, tuple[str, ...]]] = {}
    """Attributes that state a fact about some methods, each with the names of those methods.

    In a subclass that overrides one of the methods, the attribute is False unless it is restated.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, methods in cls._declarations.items():
            if cls._overrides(*methods) and not cls._overrides(name):
                setattr(cls, name, False)

    @classmethod
    def _overrides(cls, *names: str) -> bool:
        """Whether the class, or a mixin of it, has its own version of one of these attributes."""
        parent = next(base for base in cls.__bases__ if issubclass(base, Component))
        return any(
            name in vars(cls) or getattr(cls, name, None) is not getattr(parent, name, None)
            for name in names
        )

    def parts(self) -> tuple["Component", ...]:
        """The components that this one is made of."""
        return ()

    def adapt(self, data: Interactions) -> Self:
        """Refuse data that does not suit, and fill in the settings that can be read off it."""
        return self

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """The values that later entries are read as. On a scale of levels, the nearest levels."""
        return self.parts()[0].rounded(values) if self.parts() else values

    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        """The hyperparameters that were left out, for `fit` to choose.

        A part may be built from the fields, and not held in one, as `GaussianMF` builds its prior.
        Its hyperparameters are then the fields of the same names.

        Args:
            survey: a summary of the training data, to make first guesses from.
        """
        places: dict[int, Path] = {}
        for name, value in self.fields().items():
            places[id(value)] = (name,)
            if isinstance(value, tuple):
                places |= {id(part): (name, place) for place, part in enumerate(value)}
        found = {
            (*places.get(id(part), ()), *path): setting
            for part in self.parts()
            for path, setting in part.open_settings(survey).items()
        }
        return {path: setting for path, setting in found.items() if path[0] in self.fields()}

    def _left_out(self, **settings: Open) -> dict[Path, Open]:
        """For `open_settings`: those of these fields that are None."""
        return {(name,): each for name, each in settings.items() if getattr(self, name) is None}

    def readings(self, data: Interactions, context: Context) -> np.ndarray:
        """(entries,) the values on the linear predictor's scale, roughly and up to a constant."""
        return self.parts()[0].readings(data, context) if self.parts() else data.value

    def misfit(self, predicted: np.ndarray, data: Interactions) -> float:
        """The size of the errors on held-out entries, as a noise scale. By default the RMSE."""
        if self.parts():
            return self.parts()[0].misfit(predicted, data)
        return root_mean_square(predicted - data.value, data.weight)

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

    def user_extras(self, extras: Params, data: Interactions) -> Params:
        """The `user_...` extras for a request, in which `data` has only some users' entries.

        `extras` has those users' rows: zeros for a new user, or what `user_traits` gave. If the
        result leaves out a `user_...` extra, each request is answered by a whole fold-in.
        """
        return merged(part.user_extras(extras, data) for part in self.parts())

    def user_traits(self, extras: Params, training: Interactions, features: pd.DataFrame) -> Params:
        """The `user_...` extras of users who have these side features, and no entries yet.

        A request puts these rows in the `extras` that it passes to `user_extras`. If the model has
        the extra `user_traits` and the result leaves it out, the request takes a whole fold-in.

        Args:
            extras: those of the fit, with a row for each of its users.
            training: the fit's data, whose features set the encoding.
            features: a row for each of the users, with the columns of `training.user_features`.
        """
        return merged(part.user_traits(extras, training, features) for part in self.parts())

    def lookups(self, data: Interactions) -> dict[str, Lookup]:
        """The arrays that a cell takes besides its user and item, given the training data."""
        return merged(part.lookups(data) for part in self.parts())

    def group_sites(self) -> dict[str, str]:
        """The sites that have a value for each group of cells, and a last one for unseen groups.

        Each comes with the name of the extra that holds its groups' users or items, and -1 for
        padding. The prior must take the site's length from that, and give the padding no density.
        """
        return merged(part.group_sites() for part in self.parts())

    def units(self, data: Context) -> Params:
        """The typical size of real-valued sites, which scales starts and optimiser steps.

        A site left out gets its prior's standard deviation if it has rows, and 1 otherwise.
        """
        return merged(part.units(data) for part in self.parts())

    def starts(self, data: Context) -> Params:
        """Where sites should start. A site left out starts at its prior's mean."""
        return merged(part.starts(data) for part in self.parts())

    def refusal(self, posterior: bool) -> str | None:
        """Why the model has no posterior, or no point estimate, if it has none.

        Args:
            posterior: whether a posterior is asked for, or a point estimate.
        """
        return next(filter(None, (part.refusal(posterior) for part in self.parts())), None)

    def identified(self, names: Iterable[str]) -> list[str]:
        """Those of the named sites that are identified, so that chains should agree on them."""
        for part in self.parts():
            names = part.identified(names)
        return list(names)

    def remarks(self, params: Params, data: Context) -> list[str]:
        """Notes for the user of a fit. `params` has a leading axis of draws."""
        return [remark for part in self.parts() for remark in part.remarks(params, data)]


def root_mean_square(values: np.ndarray, weights: np.ndarray | None) -> float:
    """The root of the weighted mean of the squares."""
    return float(np.sqrt(np.average(values**2, weights=weights)))


def merged(dictionaries: Iterable[Params]) -> Params:
    """One dictionary with the items of all."""
    return {name: value for dictionary in dictionaries for name, value in dictionary.items()}
