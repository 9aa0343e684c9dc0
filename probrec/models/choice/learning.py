"""`Choice`'s blend and link, by maximum likelihood on picks that were held out of a trial fit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from probrec.models.base import Histories
from probrec.models.choice.blend import NOTHING, SOURCES, Blend
from probrec.models.choice.evidence import ChoiceScorer
from probrec.models.choice.sequence import PROFILES
from probrec.ops import executors
from probrec.ops.backend import one_blas_thread

_CANDIDATES, _OTHERS = 100, 64
"""For each user: the items with the highest sums, and a sample of the rest for the link."""

_PICKS = {"blend": 20_000, "link": 6_000}
"""How many held-out picks each is learned from, if scoring their users takes at most `_CELLS`."""

_CELLS, _FEWEST_USERS = 2**29, 500

_PRIOR = 2.0
"""The standard deviation of the log of each weight, around where it starts."""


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
    multiples, exponent = _fitted(values, lifted, popularity, hits, is_open, blend.exponent)
    changed = {name: np.array(getattr(blend, name)) for name, _ in parts}
    for (name, places), multiple in zip(parts, multiples, strict=True):
        changed[name][places] *= multiple
    return blend.replace(**changed, exponent=exponent)


def _fitted(
    values: np.ndarray,
    lifted: np.ndarray,
    popularity: np.ndarray,
    hits: np.ndarray,
    is_open: np.ndarray,
    start: float,
) -> tuple[np.ndarray, float]:
    """The multiples and the exponent e, where a candidate is picked in proportion to

    exp(slope asinh(scale (exp(e popularity) values[lifted] + values[~lifted]) . multiples))
    """
    hits = hits / np.sqrt(hits.sum(1, keepdims=True))  # A user's picks are far from independent.
    totals, middle = hits.sum(1, keepdims=True), float(popularity.mean())
    centred, closed = popularity - middle, np.where(is_open, 0, -np.inf).astype("f")
    units = np.where(lifted, np.exp(start * middle), 1)
    units /= np.abs(values @ units).mean() / 3 or 1
    groups = values[..., lifted], values[..., ~lifted]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs, (scale, exponent, slope) = point[3:], point[:3].astype("f")
        weights, lift = (units * np.exp(logs + scale)).astype("f"), np.exp(exponent * centred)
        raised = lift * (groups[0] @ weights[lifted])
        sums = raised + groups[1] @ weights[~lifted]
        root = np.sqrt(1 + sums**2)
        bent = np.copysign(np.log(np.abs(sums) + root), sums)
        chances = special.log_softmax(slope * bent + closed, axis=1)
        excess = totals * np.exp(chances) - hits
        pull, by_log = slope * excess / root, np.empty(len(logs))
        by_log[lifted] = np.tensordot(pull * lift, groups[0]) * weights[lifted]
        by_log[~lifted] = np.tensordot(pull, groups[1]) * weights[~lifted]
        first = [by_log.sum(), np.vdot(pull * raised, centred), np.vdot(excess, bent)]
        return -np.sum(hits[hits > 0] * chances[hits > 0], dtype=float), np.r_[first, by_log]

    origin = np.r_[0, start, 2, np.zeros(len(units))]
    precisions = np.r_[0.1, 25, 1, np.full(len(units), 1 / _PRIOR**2)]
    point = _mode(
        loss, origin, precisions, [(-8, 8), (-1, 1.5), (0.1, 10)] + [(-9, 9)] * len(units)
    )
    multiples = np.exp(point[3:] + np.where(lifted, (start - point[1]) * middle, 0))
    return multiples, float(point[1])


def _link(rounds: Sequence[Round], blend: Blend) -> tuple[float, ...]:
    """By logistic regression on all held-out picks, the candidates and a sample of the rest.

    If a cell's chance of being picked after the whole fit is p, its odds of being held out of a
    trial are p / horizon.
    """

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
    sums, activity, weights, outcomes, horizons = np.hstack(cells).astype("f")
    if not 0 < outcomes.sum() < len(outcomes):
        return blend.link
    middle, offsets = float(np.average(activity, weights=weights)), -np.log(horizons)
    centred, weights = activity - middle, weights / weights[outcomes > 0].mean()

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        a, b, c, d, slope, curve = point.astype("f")
        scaled = sums * np.exp(c + d * centred)
        root = np.sqrt(1 + scaled**2)
        bent = np.copysign(np.log(np.abs(scaled) + root), scaled)
        chances = special.log_expit(a + b * centred + bent * (slope + curve * np.abs(bent)))
        logits = chances + offsets
        excess = weights * (special.expit(logits) - outcomes) * -np.expm1(chances)
        pull = (slope + 2 * curve * np.abs(bent)) * excess * scaled / root
        terms = (
            excess,
            excess * centred,
            pull,
            pull * centred,
            excess * bent,
            excess * bent * np.abs(bent),
        )
        misfit = weights * (np.logaddexp(0, logits) - outcomes * logits)
        return misfit.sum(dtype=float), np.array([term.sum(dtype=float) for term in terms])

    rate = np.average(outcomes, weights=weights)
    spread = np.sqrt(np.average(sums**2, weights=weights)) or 1
    origin = np.array([special.logit(rate), 0, -np.log(spread), 0, 1, 0])
    bounds = [(-40, 10), (-3, 3), (origin[2] - 8, origin[2] + 8), (-3, 3), (0.05, 10), (0, 3)]
    a, b, c, d, *rest = _mode(loss, origin, np.array([0.01, 1, 0.1, 1, 1, 1]), bounds)
    return a - b * middle, b, c - d * middle, d, *rest


def _mode(loss: Any, origin: np.ndarray, precisions: np.ndarray, bounds: Any) -> np.ndarray:
    """The minimum of a loss, which also gives its gradient, under a normal prior."""
    from scipy.optimize import minimize

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(point)
        pull = precisions * (point - origin)
        return (value + pull @ (point - origin) / 2) / size, (gradient + pull) / size

    size = max(loss(origin)[0], 1)
    options = {"maxiter": 80, "ftol": 1e-6, "maxcor": 30}
    with one_blas_thread():
        return minimize(objective, origin, jac=True, bounds=bounds, options=options).x
