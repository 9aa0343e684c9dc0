"""`Choice`'s blend and link, by maximum likelihood on picks that were held out of a trial fit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from probrec.models.choice import estimation
from probrec.models.choice.blend import NOTHING, SOURCES, Blend
from probrec.models.choice.evidence import ChoiceScorer
from probrec.models.choice.sequence import PROFILES
from probrec.ops import executors
from probrec.ops.backend import one_blas_thread
from probrec.serving.query import Histories

_CANDIDATES, _OTHERS = 100, 64
"""For each user: the items with the highest sums, and a sample of the rest for the link."""

_PICKS = {"blend": 20_000, "link": 6_000}
"""How many held-out picks each is learned from, if scoring their users takes at most `_CELLS`."""

_CELLS, _FEWEST_USERS = 2**29, 500


class Round(NamedTuple):
    """One trial fit, its (users, items) held-out picks, and `Trial.horizon`."""

    scorer: ChoiceScorer
    held: sparse.csr_array
    horizon: float

    def users(self, picks: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Users with about so many held-out picks, users with none, and the first ones' share."""
        data = self.scorer.data
        users = np.random.default_rng(0).permutation(np.flatnonzero(data.user_counts))
        counts = np.diff(self.held.indptr)[users]
        telling, enough = users[counts > 0], counts[counts > 0].cumsum().searchsorted(picks)
        some = telling[: max(min(_CELLS // self.scorer.effort, enough), _FEWEST_USERS)]
        return some, users[counts == 0], len(some) / len(telling)

    def each_block(self, function: Callable[..., Any], users: np.ndarray) -> list[Any]:
        """`function(self, histories, their held-out picks)` for a few of `users` at a time."""
        histories = Histories.of(self.scorer.data, users)

        def call(some: slice) -> Any:
            return function(self, histories.take(some), self.held[users[some]])

        with one_blas_thread():
            return executors.in_threads(call, [*self.scorer.blocks(len(users))])

    def candidates(self, blend: Blend, histories: Histories) -> tuple[np.ndarray, ...]:
        """Some users' sums, -inf for seen and unpicked items; the highest, and their items."""
        table = self.scorer.sums(blend, histories)
        table[histories.row, histories.item] = table[:, self.scorer.shares == 0] = -np.inf
        count = min(_CANDIDATES, table.shape[1])
        items = table.argpartition(-count)[:, -count:].copy()
        return table, np.take_along_axis(table, items, 1), items


def learned(rounds: Sequence[Round], timed: bool, valued: bool) -> Blend:
    """First how to weigh a history, then how much to trust each band of the field, then the link.

    Each step is linear in its weights, given the others.
    """
    usable = np.array([True, valued, *[timed] * (PROFILES - 2)], float)
    sources = SOURCES if timed else SOURCES[:2]
    start = Blend(trend=float(timed))
    parts: list[tuple[str, Any]]
    if usable.sum() > 1:
        shares = usable / usable.sum()
        sizes = {"field": 1.0, "low_rank": 0.3, "after": 0.02, "before": 0.02}
        start = start.replace(**{source: tuple(sizes[source] * shares) for source in sources})
        parts = [(source, place) for source in sources for place in np.flatnonzero(usable)]
        start = _rescaled(rounds, start, parts)
    parts = [("gains", band) for band in range(len(start.gains))]
    blend = _rescaled(rounds, start, [*parts, *((source, slice(None)) for source in sources[1:])])
    return blend.replace(link=_link(rounds, blend))


def _rescaled(rounds: Sequence[Round], blend: Blend, parts: list[tuple[str, Any]]) -> Blend:
    """The blend with the best exponent and multiples of popularity, the trend and each of `parts`.

    A part is some places of one field. Together they must make up the whole sum. The likelihood is
    that of each held-out pick being the one among its user's candidates.
    """
    parts = [*parts, *((name, ()) for name in ("popularity", "trend") if getattr(blend, name))]

    def alone(name: str, places: Any) -> Blend:
        values = np.zeros(np.shape(getattr(blend, name)))
        values[places] = np.array(getattr(blend, name))[places]
        field = {"gains": {"field": blend.field}, "field": {"gains": blend.gains}}.get(name, {})
        return NOTHING.replace(**field, **{name: values})

    singles = [alone(*part) for part in parts]

    def features(trial: Round, histories: Histories, held: Any) -> tuple[np.ndarray, ...]:
        _, sums, items = trial.candidates(blend, histories)
        hits = held[np.arange(len(items))[:, None], items].toarray() * (sums > -np.inf)
        rows = np.flatnonzero(hits.any(1))
        some, items = histories.take(rows), items[rows]
        cells = np.arange(len(rows))[:, None], items
        values = np.stack([trial.scorer.sums(single, some, *cells) for single in singles], -1)
        popularity = np.log(trial.scorer.params["item_picks"][items].clip(min=1))
        return values, popularity, hits[rows], sums[rows] > -np.inf

    found = [b for r in rounds for b in r.each_block(features, r.users(_PICKS["blend"])[0])]
    values, popularity, hits, is_open = map(np.concatenate, zip(*found, strict=True))
    if not hits.any():
        return blend
    lifted = np.array([name not in ("low_rank", "popularity", "trend") for name, _ in parts])
    arrays = values, lifted, popularity, hits, is_open
    multiples, exponent = estimation.multiples(*arrays, blend.exponent)
    changed = {name: np.array(getattr(blend, name)) for name, _ in parts}
    for (name, places), multiple in zip(parts, multiples, strict=True):
        changed[name][places] *= multiple
    return blend.replace(**changed, exponent=exponent)


def _link(rounds: Sequence[Round], blend: Blend) -> tuple[float, ...]:
    """From all held-out picks, the candidates, and a sample of the rest."""

    def sample(trial: Round, histories: Histories, held: Any) -> np.ndarray:
        table, sums, items = trial.candidates(blend, histories)
        (height, width), (picker, picked) = table.shape, held.nonzero()
        rows, chosen = np.arange(height)[:, None], table[picker, picked]
        table[picker, picked] = -np.inf
        sums = np.where(sums > -np.inf, table[rows, items], -np.inf)
        table[rows, items] = -np.inf
        others = np.random.default_rng(histories.user[0]).integers(width, size=(height, _OTHERS))
        activity, parts = np.log1p(trial.scorer.activity(histories)), []
        for row, value, weight, outcome in (
            (picker, chosen, 1, 1),
            (rows, sums, 1, 0),
            (rows, table[rows, others], width / _OTHERS, 0),
        ):
            columns = value, activity[row], weight, outcome, trial.horizon
            parts.append(np.stack(np.broadcast_arrays(*columns))[:, value > -np.inf])
        return np.hstack(parts)

    cells = []
    for trial in rounds:
        telling, idle, share = trial.users(_PICKS["link"])
        few = idle[: len(telling) // 2 + 1]
        for users, weight in ((telling, 1), (few, share * len(idle) / max(len(few), 1))):
            cells += [
                block * [[1], [1], [weight], [1], [1]] for block in trial.each_block(sample, users)
            ]
    table = np.hstack(cells).astype(np.float32)
    return estimation.link(*table) if 0 < table[3].mean() < 1 else blend.link
