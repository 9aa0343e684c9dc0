"""Another library's lists or predictions, read so that no fault in them raises a score.

A place that holds a seen, unknown or repeated item is a miss. A user with no list has no hits. A
test entry with no prediction gets the worst one. Ties fall in a random order.
"""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.analysis.evaluation.answers import Answers, is_in
from probrec.analysis.evaluation.task import Task, UnavailableError
from probrec.analysis.evaluation.tidying import Results, tidy
from probrec.core import SIDES
from probrec.data import columns_of
from probrec.data.ids import as_ids, locate, match
from probrec.data.inclusion import only_picked
from probrec.data.item_filters import ItemFilter
from probrec.serving.filters import precedence

FILTERS = ("candidates", "exclude", "seen", "seed")
"""The arguments of `recommend` that apply to a frame too."""

# Rows with scores are predictions, not lists, if the test chose them. That shows in two ways.
_MOSTLY_TESTED = 0.9  # This share of the rows are test cells. No real list is so good.
_NEARLY_ALL = 0.99  # Or, as with sampled negatives, the rows hold this share of the test
_FEW_CELLS = 0.25  # in under this share of all its users' cells.
_SMALL_TEST = 100  # Long lists could cover a smaller test by chance.


def _located(catalogue: pd.Index, ids: pd.Series, side: str) -> np.ndarray:
    """Positions, with -1 for an unknown id and for a blank, with which lists are often padded."""
    codes, distinct = ids.factorize()
    return np.r_[match(catalogue, as_ids(distinct, side), side), -1][codes]


class FrameAnswers(Answers):
    """The answers in a frame."""

    def __init__(self, task: Task, given: Results) -> None:
        super().__init__(task, None if task.train is None else only_picked(task.train))
        frame, self._details = tidy(given, task.test, self.items)
        self.frame = frame.reset_index(drop=True)
        self.user = _located(task.test.users, self.frame["user"], "user")
        self.item = _located(self.items, self.frame["item"], "item")
        self.keys = self.key(self.user, self.item)
        if (self.keys < 0).all():
            raise ValueError(
                "No row of the frame has a user of the test and a known item. Give raw ids, not "
                "positions, and check that the two columns are not swapped."
            )

    @cached_property
    def _filters(self) -> list[tuple[bool, sparse.csr_array | np.ndarray]]:
        """For each filter, whether it excludes, and a mask of its items or of its cells."""
        filters = [(True, self._mask(each)) for each in self.task.listing.get("exclude", ())]
        if (candidates := self.task.listing.get("candidates")) is not None:
            filters.append((False, self._mask(candidates)))
        return filters

    def _mask(self, given: ItemFilter) -> sparse.csr_array | np.ndarray:
        if isinstance(given, pd.Index):
            return np.isin(range(len(self.items)), locate(self.items, given, "item"))
        return self.cell_mask(given)

    def _is_filtered(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Whether the filters leave each cell out. An unknown item stays, as a miss."""
        is_out = np.zeros(len(user), bool)
        for excludes, mask in self._filters:
            is_named = mask[item] if mask.ndim == 1 else is_in(mask, user, item)
            is_out |= is_named if excludes else ~is_named
        return is_out & (item >= 0)

    def _is_barred(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Whether each cell may not be listed because its user has seen the item."""
        return is_in(self.seen, user, item) & (not self.task.listing.get("seen"))

    @cached_property
    def _number(self) -> str | None:
        """The name of the column that gives each row a number, higher for the better liked."""
        return next((name for name in ("prediction", "score") if name in self.frame), None)

    @cached_property
    def _predicts(self) -> bool:
        """Whether the rows were chosen by the test, so that as lists they would score too well."""
        if "prediction" in self.frame or "rank" in self.frame or "score" not in self.frame:
            return "prediction" in self.frame
        is_tested, test = pd.Index(self.keys).isin(self.tested), self.task.test
        unseen = (self.keys >= 0) & ~is_in(self.seen, self.user, self.item)
        hits, rows = is_tested.sum(), np.sum(is_tested | unseen)
        all_cells = np.count_nonzero(test.user_counts) * len(self.items)
        covers_test = hits > _NEARLY_ALL * max(len(test), _SMALL_TEST)
        return hits > _MOSTLY_TESTED * rows or (covers_test and rows < _FEW_CELLS * all_cells)

    @cached_property
    def _given(self) -> np.ndarray:
        """(entries,) the frame's number for each test entry, or NaN.

        Entries that are alike in cell, context and time take the matching rows in turn. That is in
        the order of the frame's index, if it holds the entries' row numbers.
        """
        keys, wanted = self._matching_keys()
        labels = self._details.index.to_numpy()
        are_row_numbers = (
            labels.dtype.kind in "iu"
            and ((labels >= 0) & (labels < len(wanted))).all()
            and (wanted[labels] == keys).all()
        )
        order = np.lexsort((labels, keys)) if are_row_numbers else keys.argsort(stable=True)
        keys, turn = keys[order], pd.Series(wanted).groupby(wanted).cumcount()
        first, end = keys.searchsorted(wanted), keys.searchsorted(wanted, "right")
        numbers = self.frame[self._number].to_numpy()[order[np.minimum(first + turn, end - 1)]]
        return np.where((end > first) & np.isfinite(numbers), numbers, np.nan)

    def _matching_keys(self) -> tuple[np.ndarray, np.ndarray]:
        """A key for each row and for each test entry, equal where cell, context and time agree."""
        test, given, size = self.task.test, self._details, len(self.keys)
        cells = pd.Series(np.r_[self.keys, self.tested])
        both = pd.concat([given, test.context], join="inner", ignore_index=True)
        by = [column for name, column in both.items() if name != "time"]

        def has_tested_repeats() -> bool:
            is_repeat = np.r_[cells[:size].duplicated(), cells[size:].duplicated()]
            return bool(cells[is_repeat].isin(self.tested).any())

        # Only repeats need their times. Otherwise a time may as well be that of the request.
        if "time" in given and has_tested_repeats():
            ours = columns_of(test, ["time"])["time"]
            theirs = columns_of(self.frame[[*SIDES]].assign(time=given["time"].array), ["time"])
            if not pd.Index(theirs["time"]).isin(ours).any():
                raise ValueError(
                    "No time in the frame is one of the test's. Give the times as the test has "
                    "them, or drop their column to match repeated cells in order."
                )
            by.append(np.r_[theirs["time"], ours])
        keys = cells.groupby([cells, *by], dropna=False, observed=True).ngroup() if by else cells
        return keys.to_numpy()[:size], keys.to_numpy()[size:]

    @property
    def scores(self) -> np.ndarray:
        if not (self._predicts or (self._number and np.isnan(self._given).mean() < 0.5)):
            raise UnavailableError("the frame has lists, and no score for most test entries")
        return self._given

    @property
    def predictions(self) -> np.ndarray:
        if not (self._predicts and self.task.test.has_values):
            raise UnavailableError('it needs a test with values, and a column "prediction"')
        ends = np.r_[self.task.scale, self._given]
        low, high = np.nanmin(ends), np.nanmax(ends)
        worst = np.where(self.task.test.value > (low + high) / 2, low, high)
        return np.where(np.isnan(self._given), worst, self._given)

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """The ranked users' lists, in order, with each row's place and its faults."""
        frame, task = self.frame, self.task
        if "rank" in frame:
            order = frame["rank"].to_numpy()
            order = order + (np.nanmin(order, initial=1) == 0)  # Ranks may start from 0.
        elif self._number:
            order = -frame[self._number].to_numpy()
        else:
            order = np.arange(len(frame))
        rows = pd.DataFrame({"user": self.user, "item": self.item, "order": order})
        rows["score"] = frame[self._number] if self._number else -order
        if self._predicts and "rank" not in frame:
            if task.listing.get("candidates") is None:
                raise UnavailableError(
                    "the frame predicts the test's own cells, which as lists would be "
                    'flattered. Give lists with a "rank", or rank those cells by candidates=test'
                )
            # An irrelevant entry with no prediction gets its worst place, which is the first.
            lacking = np.isnan(self._given) & ~task.relevant
            cells = {"user": task.test.user_index[lacking], "item": self.tested_item[lacking]}
            rows = pd.concat([rows, pd.DataFrame(cells).assign(order=-np.inf, score=np.inf)])
        rows = rows[rows["user"].isin(task.ranked) & rows["order"].notna()]
        tie_break = np.r_[precedence(len(self.items), task.listing.get("seed", 0)), -1]
        rows = rows.iloc[np.lexsort((tie_break[rows["item"]], rows["order"], rows["user"]))]
        user, item, order = (rows[name].to_numpy() for name in ("user", "item", "order"))
        turn = np.arange(len(user)) - user.searchsorted(user)  # From 0, within each user.
        place = turn + 1
        if "rank" in frame:  # A gap in the ranks stays a gap.
            skipped = pd.Series(order.clip(max=2**31).astype(int) - place).groupby(user).cummax()
            place += skipped.to_numpy().clip(0)
        out = self._is_filtered(user, item)  # The lists close up over these rows.
        place -= pd.Series(out).groupby(user).cumsum().to_numpy()
        rows = rows.assign(
            place=place,
            listed_seen=self._is_barred(user, item),
            listed_unknown=item < 0,
            listed_again=pd.Index(self.key(user, item)).duplicated() & (item >= 0),
            listed_tied=(turn > 0) & (order == np.roll(order, 1)),
        )
        return rows[~out]

    @cached_property
    def _usable(self) -> pd.DataFrame:
        """The rows of the lists that could be hits."""
        faults = self._rows[["listed_seen", "listed_unknown", "listed_again"]]
        return self._rows[~faults.any(axis=1)]

    def listed(self, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = self._usable[self._usable["place"] <= k]
        return rows["user"].to_numpy(), rows["item"].to_numpy(), rows["place"].to_numpy()

    def tile(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        begin, end = self._usable["user"].searchsorted([users[0], users[-1] + 1])
        rows = self._usable.iloc[begin:end]
        rows = rows[rows["user"].isin(users)]
        cells = users.searchsorted(rows["user"]), rows["item"].to_numpy()
        scores = np.full((len(users), len(self.items)), np.nan)
        scores[cells[0]] = -np.finfo(float).max  # Items that a list lacks tie below all it has.
        scores[cells] = rows["score"]
        user, item = (a.ravel() for a in np.meshgrid(users, range(len(self.items)), indexing="ij"))
        closed = (self._is_filtered(user, item) | self._is_barred(user, item)).reshape(scores.shape)
        if self._train is not None:  # As for a fit, an item that was not known is no easy negative.
            closed[:, self._train.n_items :] = True
            closed[cells] = False
        return scores, ~closed

    def faults(self, entries: np.ndarray, users: np.ndarray) -> dict[str, np.ndarray | int]:
        found: dict[str, np.ndarray | int] = {"rows_unused": int(np.sum(self.user < 0))}
        if self._predicts:
            found["rows_unused"] = max(len(self.frame) - int(np.isfinite(self._given).sum()), 0)
            missing = entries & np.isnan(self._given)
            found["predictions_missing"] = np.bincount(
                self.task.test.user_index, missing, len(users)
            )
        if self._lists:
            rows = self._rows[users[self._rows["user"]] & (self._rows["place"] <= self.task.depth)]
            lengths = np.bincount(rows["user"], minlength=len(users))
            found["lists_missing"] = users & (lengths == 0)
            found["lists_short"] = (lengths > 0) & (lengths < self.task.depth)
            for name, is_faulty in rows.filter(like="listed_").items():
                found[name] = np.bincount(rows["user"], is_faulty, len(users))
        return found
