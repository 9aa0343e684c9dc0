"""`Choice`: the default model of what people pick."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from probrec.core import Open, Params, Path, Survey
from probrec.data import Interactions, columns_of
from probrec.models.base import Model, Trial
from probrec.models.baselines.offsets import relative_weights
from probrec.models.choice import field, learning, sequence
from probrec.models.choice.blend import Blend
from probrec.models.choice.evidence import ChoiceScorer, LowRank
from probrec.models.choice.picks import FromPicks, picks
from probrec.models.implicit import ImplicitMF
from probrec.ops import memory
from probrec.ops.settings import Count, NonNegative, Positive
from probrec.serving.fitted import Fitted


class _LowRankPart(ImplicitMF):
    def open_settings(self, survey: Survey) -> dict[Path, Open]:
        """The penalty's guess follows `alpha`, and is as good as a search would find."""
        found = super().open_settings(survey)
        return {p: o if p == ("alpha",) else o._replace(trials=0) for p, o in found.items()}


class Choice(FromPicks):
    """A user's picks are a noisy sample of their tastes, which vary together as others' picks do.

        picks = taste + noise,    taste ~ Normal(0, the items' co-occurrence)
        s_ui = E[taste_i | u's picks] + p_u . q_i + successions + popularity
        P(u picks i) = a rising function of s_ui

    The first term is an item field as in `EASE`, with popular items and busy users scaled down, and
    a variance of its own for each band of its leading directions. It is exact up to 8,192 items;
    with more, memory is linear in the entries and the rows. The second is `ImplicitMF`'s. With
    times, recent picks can count more, and so can the items that others picked next or picked
    lately. Events, counts and ratings all serve: each entry is a pick, and its value may weigh it.

    `predict` gives the probability that a cell which is not in the user's history is among the next
    picks: as many as the split held out or, for unsplit data, a quarter as many again. A cell
    of the history has seen its own pick, and gets too high a one: for propensities, cross-fit.

    Args:
        rank: the length of p and q.
        alpha, prior_scale: as in `ImplicitMF`, with every count taken as 1. Left out, they are
            chosen by that part's own nDCG on a validation part of the training data.
        blend: the weight of each source and the link to a probability. By default they maximise
            the likelihood of picks that are held out of the training data.

    Examples:
        >>> fit = pr.fit(pr.Choice(), pr.simulate_counts(200, 50, 2000))
        >>> fit.recommend([0], k=3)["score"].between(0, 1).all()
        np.True_
    """

    rank: Count = 64
    alpha: NonNegative | None = None
    prior_scale: Positive | None = None
    blend: Blend | None = None

    axes = field.AXES | {"item_factors": ("item", "rank"), "item_trend": ("item",)}

    reads_features = ("user", "item")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.blend, Blend | None):
            raise ValueError(f"Choice's blend must be a fitted model's, not {self.blend!r}.")

    def stages(self, data: Interactions) -> dict[str, tuple[Model, Interactions]]:
        # Here, since `estimate` comes only after the search and the sweeps of ALS.
        size = 16.0 * (field.BANDS[-1] * data.n_items + self.rank * sum(data.shape))
        remedy = "Drop rare users and items with data.filter, or use a lower rank."
        memory.require(size + 100 * len(data), "Fitting Choice", remedy, on_device=False)
        kept = relative_weights(data) > 0
        cells = data.user_index[kept], data.item_index[kept]
        events = Interactions(data.users, data.items, *cells, np.ones(len(cells[0]), np.float32))
        model = _LowRankPart(self.rank, self.alpha, self.prior_scale, "linear")
        return {"low_rank": (model, events)}

    def estimate(self, data: Interactions, *, low_rank: Params) -> Params:  # type: ignore[override]
        factors = np.asarray(low_rank["item_factors"], np.float32)
        return field.estimate(picks(data)) | {"item_factors": factors, "item_trend": _trend(data)}

    def item_rows(self, params: Params, data: Interactions, rows: np.ndarray) -> Params:
        factors, matrix = params["item_factors"], picks(data)
        for side in (matrix, matrix.T.tocsr()):  # One sweep of ALS.
            given = LowRank(factors, self)
            factors = given.rows(side.indptr, side.indices, np.ones_like(side.data))
        own = {"item_factors": factors, "item_trend": _trend(data)}
        return field.extended(params, matrix, rows) | own

    def scorer(self, fit: Fitted) -> ChoiceScorer:
        return ChoiceScorer(fit)

    def calibrated(self, data: Interactions, trials: Iterable[Trial]) -> Self:
        if self.blend is not None:
            return self
        rounds = [learning.Round(t.fit.scorer, picks(t.held_out), t.horizon) for t in trials]
        if not rounds:
            return self.replace(blend=Blend())
        timed = data.time is not None and len(np.unique(data.time)) > 1
        return self.replace(blend=learning.learned(rounds, timed, np.ptp(data.value) > 0))


def _trend(data: Interactions) -> np.ndarray:
    time = None if data.time is None else columns_of(data, ["time"])["time"]
    return sequence.trend(data.item_index, time, relative_weights(data), data.n_items)
