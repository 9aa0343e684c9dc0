"""`Evidence`: the estimated sources of a `Choice`, and what they say of a block of histories."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from probrec.core import Array, Params, Side
from probrec.data import Interactions
from probrec.data.feature_frames import rows_of
from probrec.models.baselines.offsets import relative_weights, unit_weight
from probrec.models.choice import unpicked
from probrec.models.choice.block import Block
from probrec.models.choice.logit import HISTORIES, WHENS
from probrec.models.sources.history import History, Weighing, is_disliked, once_each
from probrec.models.sources.source import Estimates, Source
from probrec.ops.buckets import power_of_two
from probrec.serving.query import Histories

_BLOCK_CELLS, _HEIGHTS = 2**21, (8, 128)
"""One score under all the weighings takes up to 8 MB in a block, within these numbers of users.
Larger blocks are slower, since their memory goes back to the system after each."""

_FARTHEST = 3
"""In standard deviations. Covariates are clipped to it, so that no weight is extrapolated far."""


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """A model's sources, with their estimates from some data.

    Attributes:
        sources, estimates: by the source's name.
        facts: arrays about the data. "picks", "popularity" and "offset" have a value for each item,
            and "inside" for each user. "activity" is a mean and a spread, "scale" the ends of the
            rating scale or empty, and "repeats" says for each of `WHENS` if seen items can be
            picked. "widths" has the number of items that each source knows, "when" the place of the
            usual question, and "mode" the (questions, weights) at the posterior's mode.
        units: each score's root mean square, by its name.
    """

    sources: dict[str, Source]
    weighings: tuple[Weighing, ...]
    data: Interactions
    estimates: dict[str, Estimates] = dataclasses.field(default_factory=dict)
    facts: Params = dataclasses.field(default_factory=dict)
    units: Params = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, sources: Sequence[Source], weighings: tuple[Weighing, ...], data: Interactions
    ) -> Self:
        """With nothing estimated yet."""
        return cls(dict(zip(cls.names_of(sources), sources, strict=True)), weighings, data)

    @staticmethod
    def names_of(sources: Sequence[Source]) -> list[str]:
        """Each one's class, with a number if several have the same."""
        kinds = [type(source).__name__ for source in sources]
        return [
            f"{kind}_{kinds[:place].count(kind) + 1}" if kinds.count(kind) > 1 else kind
            for place, kind in enumerate(kinds)
        ]

    def has_picks(self, data: Interactions) -> bool:
        """Whether there is anything in `data` to estimate the sources from."""
        weight = self.liked(data).weight
        return len(data) > 0 and (weight is None or bool(weight.any()))

    def reestimated(self, data: Interactions) -> Self:
        """The same sources, estimated from more data."""
        return dataclasses.replace(self, data=data).estimated(data).discounted()

    def has_its_scores(self) -> bool:
        """Whether the sources give just the scores that there are units for."""
        return sorted(name for name, _ in self.scores(self.probe())) == self.names

    def probe(self) -> History:
        """A history of one entry."""
        entry = self.data.take([0])
        return self.history(Histories.of(entry, entry.user_index), WHENS[-1], 1)

    def estimated(self, data: Interactions) -> Self:
        """The same sources, estimated from `data`: all of this one's, or a part of it."""
        liked = self.liked(data)
        whole = liked if data is self.data else self.liked(self.data)
        estimates = {
            name: _checked(name, source.estimate_part(liked, whole))
            for name, source in self.sources.items()
        }
        picks = np.bincount(liked.item_index, relative_weights(liked), data.n_items)
        activity = np.bincount(data.user_index, relative_weights(data), data.n_users)
        logs = np.log1p(activity[activity > 0])
        facts = self.facts | {
            "picks": picks.astype(np.float32),
            "inside": activity > 0,
            "activity": np.array([logs.mean(), max(logs.std(), 0.5)]),
            "unit weight": np.array(unit_weight(data)),
            "widths": np.full(len(estimates), data.n_items),
        }
        found = dataclasses.replace(self, data=data, estimates=estimates, facts=facts)
        return found._with_items(np.ones(data.n_items))

    def extended(self, data: Interactions) -> Self:
        """For more data, with no new estimates but of the features of rows that have no picks."""
        estimates, widths, liked = dict(self.estimates), self.facts["widths"].copy(), None
        pairs = [(data.user_features, self.data.user_features)]
        pairs.append((data.item_features, self.data.item_features))
        are_same = all(new is old for new, old in pairs)
        for place, (name, source) in enumerate(() if are_same else self.sources.items()):
            liked = liked or self.liked(data)
            if (more := source.extended(estimates[name], liked)) is not None:
                estimates[name], widths[place] = _checked(name, more), data.n_items
        facts = self.facts | {"widths": widths}
        found = dataclasses.replace(self, data=data, estimates=estimates, facts=facts)
        if data.n_items == self.data.n_items:
            return found
        shares = np.exp(self.facts["offset"] - unpicked.crowding(self.facts["picks"]))
        return found._with_items(np.pad(shares, (0, data.n_items - len(shares)), constant_values=1))

    def liked(self, data: Interactions) -> Interactions:
        """The entries that are no dislikes, unless all are."""
        dislikes = is_disliked(data.value, self.facts["scale"])
        return data.take(~dislikes) if dislikes.any() and not dislikes.all() else data

    def _with_items(self, shares: np.ndarray) -> Self:
        """With the facts of each item, whose probability is multiplied by its one of `shares`."""
        picks = np.pad(self.facts["picks"], (0, len(shares) - len(self.facts["picks"])))
        logs = np.log1p(picks)
        logs -= np.average(logs, weights=picks)
        popularity = logs / max(np.average(logs**2, weights=picks) ** 0.5, 0.5)
        popularity = popularity.clip(-_FARTHEST, _FARTHEST).astype(np.float32)
        offset = (np.log(shares) + unpicked.crowding(picks)).astype(np.float32)
        facts = self.facts | {"picks": picks, "popularity": popularity, "offset": offset}
        return dataclasses.replace(self, facts=facts)

    def within(self, is_new: np.ndarray) -> Self:
        """For a trial: only the items with picks, and those held out whole, are available.

        Any others may be in the catalogue because the test has them, so they must not count.
        """
        offset = np.where((self.facts["picks"] > 0) | is_new, 0, -np.inf).astype(np.float32)
        return dataclasses.replace(self, facts=self.facts | {"offset": offset})

    def discounted(self) -> Self:
        """Allow for the items that have no picks because they are unpopular, and not new."""
        if not self.reads("item"):
            return self
        return self._with_items(unpicked.share_of_new(self.data, self.facts["picks"]))

    def reads(self, side: Side) -> bool:
        """Whether the users, or the items, have features that a source reads."""
        are_read = any(side in source.reads_features for source in self.sources.values())
        return are_read and getattr(self.data, f"{side}_features") is not None

    @property
    def n_covariates(self) -> int:
        return 3 + bool(self.facts["repeats"].any())

    @functools.cached_property
    def names(self) -> list[str]:
        """Those of the scores, in the order of their weights."""
        return sorted(self.units)

    @functools.cached_property
    def _units(self) -> np.ndarray:
        return np.array([self.units[name] for name in self.names], np.float32)

    @property
    def height(self) -> int:
        """The users of a block. Shorter blocks are padded, so that they share compiled code."""
        cells_of_a_user = self.data.n_items * len(self.weighings)
        return int(np.clip(power_of_two(_BLOCK_CELLS / cells_of_a_user) // 2, *_HEIGHTS))

    def history(
        self, events: Histories, when: str, height: int, features: pd.DataFrame | None = None
    ) -> History:
        """Some users' events, padded to so many users."""
        if (count := len(events.user)) < height:
            rows = np.append(np.arange(count), np.full(height - count, -1))
            events = events.take(rows)
            events = events._replace(user=np.where(rows < 0, -1, events.user))
            features = None if features is None else rows_of(features, rows)
        known = self.weighings, self.data, self.facts["scale"], float(self.facts["unit weight"])
        may_repeat = bool(self.facts["repeats"][WHENS.index(when)])
        return History(once_each(events), events, self.data.n_items, *known, may_repeat, features)

    def questions(self, history: History, when: str) -> np.ndarray:
        """(users,) each one's place in `QUESTIONS`."""
        entries, inside = history.entries, self.facts["inside"]
        sizes, user = np.diff(entries.indptr), entries.user
        kind = np.where((user >= 0) & (user < len(inside)) & inside.take(user, mode="clip"), 0, 1)
        if any(weighing.half_life for weighing in self.weighings):
            is_timed = np.zeros(0, bool) if entries.time is None else ~np.isnan(entries.time)
            timed = np.bincount(entries.row[: len(is_timed)], is_timed, len(user))
            kind[(timed == 0) & (sizes > 1)] = HISTORIES.index("unordered")
        kind[sizes == 0] = HISTORIES.index("empty")
        # With no order and no repeats, the next pick is any pick.
        is_any = (kind == HISTORIES.index("unordered")) & (not history.may_repeat)
        return np.where(is_any, WHENS.index("any"), WHENS.index(when)) * len(HISTORIES) + kind

    def block(self, history: History) -> Block:
        """What the sources say of some users, as far as there are weights for it."""
        scores = {name: table for name, table in self.scores(history) if name in self.units}
        if len(scores) < len(self.units):
            absent = sorted(self.units.keys() - scores.keys())
            raise ValueError(f"A source must always give the same scores, and {absent} are absent.")
        entries, seen = history.entries, np.zeros((history.n_users, history.n_items), bool)
        seen[entries.row, entries.item] = True
        (mean, spread), amounts = self.facts["activity"], history.amounts(entries)
        picks = np.bincount(entries.row, amounts, len(seen))
        # Strangers have weights of their own, which their activity would only add to.
        activity = np.where(picks > 0, np.log1p(picks) - mean, 0) / spread
        activity = activity.clip(-_FARTHEST, _FARTHEST).astype(np.float32)[:, None]
        covariates = [activity, self.facts["popularity"], seen][: self.n_covariates - 1]
        rest = self.facts["offset"], seen, np.array(history.may_repeat)
        return Block(scores, self._units, covariates, *rest)

    def with_units(self) -> Self:
        """With each score's root mean square over the available items of a sample of users."""
        users = np.random.default_rng(0).permutation(np.flatnonzero(self.facts["inside"]))
        histories = Histories.of(self.data.events(), users[: _HEIGHTS[1]])
        squares: dict[str, list[float]] = {}
        for begin in range(0, len(histories.user), self.height):
            some = histories.take(slice(begin, begin + self.height))
            history, rows = self.history(some, "next", self.height), len(some.user)
            is_open = np.ones((rows, self.data.n_items), bool)
            is_open[some.row, some.item] = history.may_repeat
            is_open &= self.facts["offset"] > -np.inf
            for name, table in self.scores(history):
                table = np.broadcast_to(np.atleast_2d(np.asarray(table))[:rows], is_open.shape)
                squares.setdefault(name, []).append(
                    np.mean(table**2 * is_open) / max(is_open.mean(), 1e-9)
                )
        units = {name: np.sqrt(np.mean(each), dtype=np.float32) for name, each in squares.items()}
        if faulty := [name for name, unit in units.items() if not np.isfinite(unit)]:
            raise ValueError(f"The score {faulty[0]!r} must be finite, and is not.")
        return dataclasses.replace(
            self, units={n: u if u > 1e-15 else np.float32(1) for n, u in units.items()}
        )

    def scores(self, history: History) -> Iterator[tuple[str, Array]]:
        """Each score of each source, under the name "source/score"."""
        for (name, source), width in zip(self.sources.items(), self.facts["widths"], strict=True):
            tables = source.scores(self.estimates[name], history.of_first(int(width)))
            if not isinstance(tables, dict):
                raise ValueError(f'{name}.scores must return a dictionary, such as {{"a": table}}.')
            for score, table in tables.items():
                yield f"{name}/{score}", _as_table(f"{name}/{score}", table, history.n_users, width)


def _checked(name: str, estimates: Params) -> Estimates:
    if not isinstance(estimates, dict):
        raise ValueError(f"{name}.estimate must return a dictionary of arrays, perhaps empty.")
    checked = Estimates()
    for key, given in estimates.items():
        array: Any = sparse.csr_array(given) if sparse.issparse(given) else np.asarray(given)
        values = array.data if sparse.issparse(array) else array
        if values.dtype.kind not in "biuf" or not np.isfinite(values.sum(dtype=float)):
            raise ValueError(f"{name}.estimate must return finite numbers, and {key!r} has others.")
        checked[key] = array
    return checked


def _as_table(name: str, table: Any, height: int, width: int) -> Array:
    if not isinstance(table, jax.Array):
        table = np.asarray(table.toarray() if sparse.issparse(table) else table, np.float32)
    if table.shape not in ((height, width), (width,)):
        raise ValueError(
            f"The score {name!r} has shape {table.shape}. It must be (history.n_users, "
            f"history.n_items), here {(height, int(width))}, or (history.n_items,)."
        )
    return table
