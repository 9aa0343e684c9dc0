"""`Fold`: one division of the data, and what a model is asked on it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probrec.data import Interactions, as_interactions, kfold
from probrec.data.ids import match
from probrec.data.inclusion import only_picked
from probrec.data.item_filters import Exclusions
from probrec.data.timeline import Moment
from probrec.serving.new_entries import read_like

Folds = int | Iterable[Sequence[Interactions | pd.DataFrame]]
"""A number of folds, or the splits themselves."""


class Fold(NamedTuple):
    """Training and test data, with any history of held-out users or any validation data."""

    train: Interactions
    test: Interactions
    history: Interactions | pd.DataFrame | None = None
    validation: Interactions | None = None

    @classmethod
    def of(cls, split: Sequence[Interactions | pd.DataFrame]) -> "Fold":
        """From a split. A middle part is a history if none of its users was trained on."""
        name = "Each part of a fold"
        train = as_interactions(name, split[0])
        *middle, test = (as_interactions(name, read_like(train, part)) for part in split[1:])
        if not middle:
            return cls(train, test)
        trained, users = (p.users[p.user_counts > 0] for p in (train, *middle))
        are_new = (match(trained, users, "user") < 0).all()
        return cls(train, test, middle[0]) if are_new else cls(train, test, validation=middle[0])

    @property
    def held_ratio(self) -> float:
        """The size of what is held out, over that of the training data."""
        history = 0 if self.history is None else len(self.history)
        return (len(self.test) + history) / len(self.train)

    def arguments(self, options: Mapping[str, Any], ranks: bool) -> dict[str, Any]:
        """The user's `options` for `evaluate`, from `with_filters_read`, with the fold's own.

        `ranks` says whether lists are scored. Those leave out the validation entries, unless they
        may hold seen items, as well as whatever the user excludes. As in the papers on
        leave-last-out, a validation part of what each user did last is the default history.
        """
        arguments, part = dict(options), self.validation and self.validation.part
        if part and part.by in ("latest", "basket"):
            arguments.setdefault("history", self.validation)
        if self.history is not None:
            if options.get("history") is not None:
                raise ValueError("These folds have histories of their own. Leave history= out.")
            arguments["history"] = self.history
        if ranks and self.validation is not None and not options.get("seen"):
            validation = only_picked(self.validation)
            arguments["exclude"] = Exclusions([*options.get("exclude", ()), validation])
        return arguments


class Request(NamedTuple):
    """What `cross_validate` gives a function that stands for another library.

    Attributes:
        train: the entries to learn from.
        history: entries to answer from but not to learn from, as of held-out users; or None.
        cells: the test's rows without their values, to predict, or to list for the users of.
        seed: for the function's own random choices.
    """

    train: Interactions
    history: Interactions | None
    cells: pd.DataFrame
    seed: int


def folds_of(
    data: Interactions | pd.DataFrame | None,
    folds: Folds | None,
    by: str | None,
    at: Moment | Sequence[Moment] | None,
    seed: int,
) -> list[Fold]:
    """The folds that are listed, or those that `kfold` makes of `data`."""
    if isinstance(folds, int | np.integer | None):
        data = as_interactions("data", data)
        by = by or (kind_of_split(data) if at is None else None)
        folds = kfold(data, None if folds is None else int(folds), seed=seed, by=by, at=at)
    elif by is not None or at is not None:
        name = "at" if by is None else "by"
        raise ValueError(f"{name}= is for making folds. With a list of them, leave it out.")
    splits = list(folds) if pd.api.types.is_list_like(folds) else []
    if not (splits and all(isinstance(s, Sequence) and len(s) in (2, 3) for s in splits)):
        raise ValueError(
            "folds must be a number, or a list of splits such as kfold gives. For one split, "
            "pass [(train, test)]."
        )
    return [Fold.of(split) for split in splits]


def kind_of_split(data: Interactions) -> str:
    """The `by=` of the split that made `data`, so that it can be divided in the same way."""
    if data.part is None or data.part.by == "item":
        return "random"
    if data.part.users:
        return "later_users" if data.part.by == "time" else "new_users"
    return data.part.by
