"""`Answers`: the predictions and lists that are scored, in the form that metrics read."""

import abc
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.analysis.evaluation.task import Task, UnavailableError
from probrec.analysis.evaluation.timing import when_of
from probrec.core import SIDES, Side
from probrec.data import Interactions, cells_of, locate
from probrec.data.cleaning import cell_keys
from probrec.data.columns import as_frame
from probrec.data.ids import append_ids, match
from probrec.data.inclusion import one_for_each_cell, only_picked
from probrec.ops.settings import checked
from probrec.results.fit import Fit
from probrec.serving import predicting
from probrec.serving.cell_request import CellRequest
from probrec.serving.new_entries import read_history, users_with_entries
from probrec.serving.query import Query, When
from probrec.serving.recommending import Listing, all_scores, lists_of


class Lists(NamedTuple):
    """Each ranked user's list.

    Attributes:
        user, item, place: (rows,) positions in the test's users and in `Answers.items`, and ranks
            from 1. No cell has two rows.
        found: (entries,) the place of each test entry's item in its user's list, or 0.
    """

    user: np.ndarray
    item: np.ndarray
    place: np.ndarray
    found: np.ndarray


class Answers(abc.ABC):
    """Predictions and lists for a task. Each is made when a metric first needs it.

    Attributes:
        items: the training catalogue, followed by the items that only the test has.
        tested_item: (entries,) the position in `items` of each test entry's item.
    """

    def __init__(self, task: Task, train: Interactions | None) -> None:
        self.task, self._train = task, train
        self._lists: dict[int, Lists] = {}
        own = task.test.items
        self.items = own if train is None else append_ids(train.items, own, "item")
        self.tested_item = match(self.items, own, "item")[task.test.item_index]

    @property
    def when(self) -> str | None:
        """The pick that a model of choice is asked about, or None for other answers."""
        return None

    @property
    def train(self) -> Interactions:
        if self._train is None:
            raise UnavailableError("it needs the training data, as train=")
        return self._train

    @property
    @abc.abstractmethod
    def scores(self) -> np.ndarray:
        """(entries,) a number for each test entry, higher for the better liked; NaN for none."""

    @property
    @abc.abstractmethod
    def predictions(self) -> np.ndarray:
        """(entries,) predictions of the test's values."""

    @abc.abstractmethod
    def listed(self, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first three fields of `Lists`, down to place `k`."""

    @abc.abstractmethod
    def tile(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(users, items) the scores that lists go by, and whether each item could be listed."""

    def bounds(self) -> np.ndarray:
        """(2, entries) the ends of each value's interval."""
        raise UnavailableError("it needs a posterior and an interval=")

    def log_density(self, rated: bool | None) -> np.ndarray:
        """(entries,) as `Fit.log_density`."""
        raise UnavailableError("it needs a posterior over the values")

    def faults(self, entries: np.ndarray, users: np.ndarray) -> dict[str, np.ndarray | int]:
        """Counts of faults, given masks of some test entries and of their ranked users.

        Each is by user, unless it belongs to none.
        """
        return {}

    def counts(self, side: Side) -> np.ndarray:
        """The training entries of each of the training catalogue's users or items."""
        return getattr(self.train, f"{side}_counts")

    def lists(self, k: int) -> Lists:
        """Lists whose first `k` places are the lists of that length."""
        # With a quota, a short list is not the start of a longer one.
        depth = k if self.task.listing.get("tail_quota") else self.task.depth
        if depth not in self._lists:
            user, item, place = self.listed(depth)
            row = pd.Index(self.key(user, item)).get_indexer(self.tested)
            self._lists[depth] = Lists(user, item, place, np.r_[place, 0][row])
        return self._lists[depth]

    def key(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """A number for each cell of the test's users by `items`, and -1 for any other."""
        keys = cell_keys(user, item, (self.task.test.n_users, len(self.items)))
        return np.where((user < 0) | (item < 0), -1, keys)

    def positions(self, cells: Interactions | pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position in the test's users and in `items`, or -1."""
        users = self.task.test.users
        if isinstance(cells, Interactions):
            user, item = match(users, cells.users, "user"), match(self.items, cells.items, "item")
            return user[cells.user_index], item[cells.item_index]
        # A frame may name its columns as the training data did.
        cells, source = as_frame(cells), (self._train or self.task.test).source
        names = [side if side in cells else source.get(side) for side in SIDES]
        if all(name in cells for name in names):
            cells = cells[names].set_axis(SIDES, axis=1)
        user_ids, item_ids = cells_of(cells)
        return match(users, user_ids, "user"), match(self.items, item_ids, "item")

    @cached_property
    def tested(self) -> np.ndarray:
        """(entries,) the key of each test entry."""
        return self.key(self.task.test.user_index, self.tested_item)

    def cell_mask(self, cells: Interactions | pd.DataFrame) -> sparse.csr_array:
        """(users + 1, items + 1) True in the given cells. Read it with `is_in`.

        The last row and column take the ids that are unknown here, and so belong to position -1.
        """
        shape = self.task.test.n_users + 1, len(self.items) + 1
        user, item = self.positions(cells)
        places = np.mod(user, shape[0], out=user), np.mod(item, shape[1], out=item)
        return sparse.csr_array((np.ones(len(user), bool), places), shape)

    @cached_property
    def seen(self) -> sparse.csr_array:
        """The `cell_mask` of the items that users rated or picked, in training or their history."""
        mask = self.cell_mask(only_picked(self._train or self.task.test.take([])))
        if self.task.history is not None:
            mask = mask + self.cell_mask(self._picks_of_history())
        return mask

    def _picks_of_history(self) -> Interactions | pd.DataFrame:
        """The history without its counts of 0. Its values are of the training data's kind."""
        history, known = self.task.history, self._train or self.task.test
        if isinstance(history, Interactions):
            return only_picked(replace(history, kind=known.kind))
        history = as_frame(history)
        values = [name for name in (known.source.get("value"), "value") if name in history]
        return history[history[values[0]] != 0] if values and known.kind == "counts" else history

    @cached_property
    def is_seen(self) -> np.ndarray:
        """(entries,) whether each test entry's user had already seen its item."""
        return is_in(self.seen, self.task.test.user_index, self.tested_item)

    @property
    def is_repeat(self) -> np.ndarray:
        """`is_seen`, which takes the training data to be sure of."""
        if self._train is None:
            raise UnavailableError(
                "telling repeats from new items needs the training data, as train="
            )
        return self.is_seen

    @cached_property
    def support(self) -> dict[Side, np.ndarray]:
        """How many entries were known of each of the test's users, and of each of its items."""
        test, found = self.task.test, {}
        for side in SIDES:
            ids, used = getattr(test, f"{side}s"), getattr(test, f"{side}_counts") > 0
            found[side] = np.zeros(len(ids), int)
            rows = locate(getattr(self.train, f"{side}s"), ids[used], side)
            found[side][used] = np.r_[self.counts(side), 0][rows]
        if self.task.history is not None:
            user, _ = self.positions(self.task.history)
            found["user"] += np.bincount(user[user >= 0], minlength=test.n_users)
        return found

    @cached_property
    def popularity(self) -> np.ndarray:
        """The number of users who rated or picked each item of the training catalogue."""
        once = one_for_each_cell(only_picked(self.train))
        return self.counts("item") if once is self.train else once.item_counts


def is_in(mask: sparse.csr_array, user: np.ndarray, item: np.ndarray) -> np.ndarray:
    """(cells,) whether each is of a known item, and is True in an `Answers.cell_mask`."""
    user, item = user.copy(), item.copy()  # SciPy cannot index by an array from a pickle.
    return mask[user, item] & (item >= 0) if len(user) else np.zeros(0, bool)


def _has_density(fit: Fit) -> bool:
    return fit.is_posterior and fit.model.predicts_ratings and fit.model.generative


class FitAnswers(Answers):
    """The answers of a fit."""

    def __init__(self, task: Task, fit: Fit) -> None:
        super().__init__(task, fit.data)
        self.fit, self._densities = fit, dict[bool | None, np.ndarray]()
        self._history = read_history(fit, task.history)

    @cached_property
    def _query(self) -> Query:
        task, scorer = self.task, self.fit.scorer
        query = scorer.condition(users_with_entries(task.test), self._history)
        if (usual := scorer.default_when(task.listing.get("seen", False))) is None:
            return query
        given = checked("when", task.listing.get("when"), When | None)
        return query._replace(when=given or when_of(task.test, query, self.fit.data) or usual)

    @property
    def when(self) -> str | None:
        return self._query.when

    @cached_property
    def _request(self) -> CellRequest:
        return CellRequest.of(self.fit.scorer, self.task.test, query=self._query)

    def counts(self, side: Side) -> np.ndarray:
        return self.fit.context.counts(side)  # They include those that other processes hold.

    @cached_property
    def _predicted(self) -> pd.DataFrame:
        task, fit = self.task, self.fit
        is_uncertain = fit.is_posterior and fit.model.predicts_ratings and task.test.has_values
        return predicting.predict(self._request, task.interval if is_uncertain else None)

    @property
    def scores(self) -> np.ndarray:
        return self._predicted["mean"].to_numpy()

    @property
    def predictions(self) -> np.ndarray:
        self.require_values()
        return self.scores

    def require_values(self) -> None:
        """Raise an `UnavailableError` unless the fit can predict the test's values."""
        if not self.fit.model.predicts_ratings:
            raise UnavailableError(f"{type(self.fit.model).__name__} only ranks")
        if not self.task.test.has_values:
            raise UnavailableError("the test has no values")

    def bounds(self) -> np.ndarray:
        self.require_values()
        if "lower" not in self._predicted:
            return super().bounds()
        # In the fit's precision, so that a value at the scale's end counts as inside.
        return self._predicted[["lower", "upper"]].to_numpy(self.fit.context.low.dtype).T

    def log_density(self, rated: bool | None) -> np.ndarray:
        self.require_values()
        if not _has_density(self.fit):
            return super().log_density(rated)
        if rated not in self._densities:
            rivals = list(filter(_has_density, self.task.fits))
            self._densities[rated] = predicting.log_density(self._request, rated, rivals)
        return self._densities[rated]

    def _arguments(self, users: np.ndarray, k: int) -> tuple[Any, ...]:
        """Those of `lists_of`, for some of the test's users."""
        options = {"context": self.fit.typical_context, **self.task.listing}
        options["when"] = self.when or options.get("when")
        query = self._query.of_users(self.task.test.users[users])
        return self.fit.scorer, query, Listing(k, **options)

    def listed(self, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lists = lists_of(*self._arguments(self.task.ranked, k))
        return *self.positions(lists[["user", "item"]]), lists["rank"].to_numpy()

    def tile(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = all_scores(*self._arguments(users, len(self.items)))
        unknown = len(self.items) - scores.shape[1]
        scores = np.pad(scores, ((0, 0), (0, unknown)), constant_values=np.nan)
        return scores, ~np.isnan(scores)
