"""`Impressions`: a log of what was shown, with what probability, and what it earned."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from probrec.data import Interactions, require_entries
from probrec.data.cleaning import as_numbers
from probrec.data.columns import brief, plain

_POSITION_NAMES = ("position", "rank", "slot")

_HOW_TO_LOAD = 'Interactions.from_frame(frame, value="reward", context=["propensity"])'


class Impressions(NamedTuple):
    """A log that has been checked.

    Attributes:
        data: an entry for each item shown, whose value is the reward.
        context: `data`'s, without the propensities.
        propensity: (rows,) the probability that the logging policy showed the item there.
        position: the name of the context's column of positions, or None.
    """

    data: Interactions
    context: pd.DataFrame
    propensity: np.ndarray
    position: Hashable

    @classmethod
    def of(cls, log: Interactions, propensity: Hashable, position: Hashable) -> Self:
        """From the arguments of `evaluate_policy`."""
        if not isinstance(log, Interactions):
            raise ValueError(
                f"log must be Interactions, not {type(log).__name__}. Load it as in {_HOW_TO_LOAD}."
            )
        require_entries("log", log)
        if not log.has_values:
            raise ValueError(
                "The log has no rewards. It needs a row for every item shown, with a 0 where that "
                f"earned nothing. Load it as in {_HOW_TO_LOAD}."
            )
        context = pd.DataFrame() if log.context is None else log.context
        column = _column(context, "propensity", propensity)
        if log.weight is not None:
            raise ValueError(
                "The log has weights, but each row must be one item shown once. Repeat the rows, "
                "or load the log with weight=False."
            )
        context = context.drop(columns=[propensity])
        if position is None:
            named = position_columns(context)
            if len(named) > 1 and "position" not in named:
                raise ValueError(f"The position could be any of {named}. Name it with position=.")
            position = "position" if "position" in named else next(iter(named), False)
        if position is not False and _column(context, "position", position).hasnans:
            raise ValueError(f"Some positions in {position!r} are missing. Drop those rows.")
        return cls(log, context, _propensities(column), None if position is False else position)

    @property
    def reward(self) -> np.ndarray:
        """(rows,)"""
        return self.data.value.astype(float)

    @property
    def slot(self) -> np.ndarray:
        """(rows,) a number from 0 for each distinct position."""
        if self.position is None:
            return np.zeros(len(self.data), np.intp)
        return self.context[self.position].factorize()[0]

    def lists(self, k: int) -> np.ndarray:
        """(rows,) a number from 0 for the list that each row was shown in.

        A log does not name its lists. A user's n-th row at each position is taken to be of their
        n-th list or, with no positions, each `k` rows of theirs.
        """
        user, time = self.data.user_index, self.data.time
        keys = pd.Series(joint_codes(user, self.slot))
        if time is not None:
            keys = keys.iloc[time.argsort(kind="stable")]
        number = np.empty(len(user), np.intp)
        number[keys.index] = keys.groupby(keys, sort=False).cumcount() // k
        return joint_codes(user, number)

    def as_ratings(self) -> Interactions:
        """The rewards for a model to learn from. A 0 is then an observation like any other."""
        return dataclasses.replace(self.data, context=self.context, time=None, kind="ratings")


def position_columns(names: Iterable[Hashable]) -> list[Hashable]:
    """Those of some columns that are named like a position in a list."""
    return [name for name in names if plain(name) in _POSITION_NAMES]


def joint_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number from 0 for each distinct pair of two codes, in the order of first appearance."""
    keys, rows = first.astype(np.int64) * (int(second.max()) + 1) + second, np.arange(len(first))
    if keys.max() > 2 * len(keys):
        return pd.factorize(keys)[0]
    earliest = np.full(keys.max() + 1, len(keys))  # A hash table of millions is far slower.
    np.minimum.at(earliest, keys, rows)
    earliest = earliest[keys]
    return (np.cumsum(earliest == rows) - 1)[earliest]


def _column(context: pd.DataFrame, role: str, name: Hashable) -> pd.Series:
    if not pd.api.types.is_hashable(name):
        raise ValueError(f"{role}= takes the name of a column of the log's context.")
    if name not in context:
        raise ValueError(
            f"{role}={name!r} is not among the log's context columns, {brief(context)}. Name one "
            f"of those, or load the log with context=[{name!r}]."
        )
    return context[name]


def _propensities(column: pd.Series) -> np.ndarray:
    values = as_numbers(column, "propensity").to_numpy(float)
    faults = {"missing": np.isnan(values), "0 or less": values <= 0, "above 1": values > 1}
    for fault, is_bad in faults.items():
        if is_bad.any():
            raise ValueError(
                f"{is_bad.sum():,} propensities in {column.name!r} are {fault}; the first is in "
                f"row {is_bad.argmax()}. Each must be the probability, above 0 and at most 1, "
                "with which the logging policy showed the item."
            )
    return values
