"""`MNAR`: a rating model, and the chance that each rating is given."""

import math
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import ndtri

from probrec.core import SIDES, Array, Cells, Context, LevelDistribution, Params, Recommender
from probrec.core.capabilities import AllCells, Factored, Linked, Selective
from probrec.data import Interactions
from probrec.data.cleaning import cell_keys, has_repeats
from probrec.data.inclusion import chosen, kept_shares, rated_share
from probrec.models import scales
from probrec.models.base import FactorModel, Model
from probrec.models.composed import Composed
from probrec.models.likelihoods import Ordinal
from probrec.models.selection.distributions import Levels, Reweighted
from probrec.models.selection.probit import Selection
from probrec.models.wrapper import Wrapper
from probrec.ops import sums
from probrec.ops.backend import jit
from probrec.ops.sampling import Key
from probrec.ops.settings import Count, Positive

_MEAN_DRAWS = 32
"""The population mean varies little between draws, and each takes a pass over sampled cells."""

_FEWEST_SAMPLED_CELLS, _SAMPLED_CELLS_PER_ROW = 2**15, 8
"""Every user and item needs a few cells in each step. Fewer cells in all would save little time."""

_NO_SLOPE = """MNAR needs slope=: how much a higher rating raises the chance of being rated. \
Self-selected ratings alone cannot tell. There are three honest routes:
  an anchor, a small sample of ratings of randomly shown items: fit_anchored(train, anchor)
  known propensities: fit(model, reweight(train, propensities))
  a sensitivity curve over assumed slopes: sensitivity(train, slopes=[0, 0.2, 0.4])
To assume one slope, give a number. slope="learn" is for simulations and deliberate use."""


def require_rating_model(model: object, who: str) -> None:
    """Refuse all but a factor model of the observed ratings that has no selection of its own."""
    if not isinstance(model, FactorModel) or model.has(AllCells) or model.has(Selective):
        given = type(model).__name__ if isinstance(model, Recommender) else repr(model)
        raise ValueError(
            f"{who} wraps a model of the observed ratings, such as MF(), GaussianMF() or "
            f"OrdinalMF(), not {given}."
        )


class MNAR(Wrapper):
    """Every cell has a rating, and the chance that we see it depends on that rating.

        r_ui ~ the model `ratings`, in all cells
        a_u ~ Normal(0, activity_scale^2)        a_i ~ Normal(0, popularity_scale^2)
        P(cell is rated | r_ui) = Phi(a + a_u + a_i + slope (r_ui - c)), c the training mean

    Its MAP is the rating model's loss plus a probit loss on which cells are rated, with the
    missing ratings integrated out. A split that keeps a share q of the ratings multiplies the
    chance of an entry by q. An anchor's ratings count as known, but not given by choice.
    Predictions are for an item shown at random, not for one that the user chose to rate.

    Args:
        ratings: a model of ratings, such as `MF()`, `GaussianMF()` or your own. Cells that are
            neither normal nor ordinal are integrated numerically, which is slower. Terms add
            nothing to a cell that nobody rated.
        slope: in probits for each unit of rating; it has no default. Around `OrdinalMF` it may be
            a sequence, with one slope for each step between adjacent levels. "learn" infers it
            from the shape that `ratings` assumes, which on real data can go badly wrong.
        activity_scale, popularity_scale: in probits. They are wide and not learned, so that how
            often a row is rated says little about how well: a quota, say, must not level biases.
        sampled_cells: about how many cells a step of SVI or of MAP with Adam looks at, to estimate
            the sum over all. By default it grows with the numbers of users and items.
    """

    ratings: FactorModel
    slope: float | Literal["learn"] | tuple[float, ...] | None = None
    activity_scale: Positive = 0.5
    popularity_scale: Positive = 0.5
    sampled_cells: Count | None = None

    default_solver = "SVI"
    keeps = (Factored, Linked)
    _traced = ("slope",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rating_model(self.ratings, "MNAR")
        if self.slope is None:
            raise ValueError(_NO_SLOPE)

    @property
    def _learns_slope(self) -> bool:
        return isinstance(self.slope, str)

    @property
    def takes_repeats(self) -> bool:  # type: ignore[override]
        """Merging drops the context, so if a term reads that, repeats are refused instead."""
        blocks = self.ratings.assumptions().blocks if isinstance(self.ratings, Composed) else ()
        return any(block.column != "time" for block in blocks)

    @property
    def score_is_affinity(self) -> bool:  # type: ignore[override]
        return self.ratings.score_is_affinity

    def prior(self, data: Context) -> None:
        self.ratings.prior(data)
        numpyro.deterministic("pivot", data.center)
        if self._learns_slope:
            numpyro.sample("slope", dist.Normal(0.0, 2 / data.spread))
        else:
            numpyro.deterministic("slope", jnp.asarray(self.slope))
        numpyro.sample("exposure", dist.Normal(0.0, 3.0))  # A probit of -3 is one cell in 700.
        scales.normal_rows("user_exposure", self.activity_scale, data.n_users)
        scales.normal_rows("item_exposure", self.popularity_scale, data.n_items)
        for side in SIDES:
            numpyro.deterministic(f"{side}_withheld", data.extras[f"{side}_withheld"])

    def selection(self, params: Params, user: Array, item: Array, **columns: Array) -> Selection:
        """The chances of being rated, at positions that broadcast against each other."""
        exposure = params["exposure"] + params["user_exposure"][user]
        exposure = exposure + params["item_exposure"][item]
        kept = (1 - params["user_withheld"][user]) * (1 - params["item_withheld"][item])
        rating = self.ratings.cell(params, user, item, **columns)
        return Selection(rating, exposure, params["slope"], params["pivot"], kept)

    def log_prob(self, params: Params, cells: Cells) -> jax.Array:
        observed = True if cells.shown is None else ~cells.shown
        selected = cells.apply(self.selection, params).log_given(cells.value, observed)
        return self.ratings.log_prob(params, cells) + selected

    def log_tilt(self, params: Params, cells: Cells) -> jax.Array:
        return cells.apply(self.selection, params).log_tilt(cells.value, cells.shown)

    def given_rated(self) -> Model:
        return _Rated(**self.fields())

    def absent(self, params: Params, user: Array, item: Array) -> jax.Array:
        return self.selection(params, user, item).log_absent()

    def absent_total(self, params: Params, data: Context, key: Key | None) -> jax.Array:
        return self._total(lambda user, item: self.absent(params, user, item), data, key)

    def _total(self, term: sums.Term, data: Context, key: Key | None) -> jax.Array:
        # A fold-in, whose context has a few rows, samples the same share of its cells.
        whole = math.prod(data.extras["whole"].shape[:2])
        groups = whole // (self.sampled_cells or whole)
        return sums.total(term, (data.n_users, data.n_items), key, groups)

    def adapt(self, data: Interactions) -> Self:
        if self.ratings.own_columns():
            raise ValueError(
                "MNAR also models the cells that nobody rated, which have no time or context. "
                "Give it a model whose cell needs none, or MF with terms."
            )
        ratings = self.ratings.adapt(data)
        ordinal = [part for part in ratings.parts() if isinstance(part, Ordinal)]
        steps = len(ordinal[0].levels or ()) - 1 if ordinal else -1
        if isinstance(self.slope, tuple) and len(self.slope) != steps:
            raise ValueError(
                f"slope has {len(self.slope)} values. Give one number or, around an ordinal "
                "model, one for each step between adjacent levels"
                f"{f' ({steps} here)' if steps >= 0 else ''}."
            )
        enough = max(_FEWEST_SAMPLED_CELLS, _SAMPLED_CELLS_PER_ROW * sum(data.shape))
        return self.replace(ratings=ratings, sampled_cells=self.sampled_cells or enough)

    def extras(self, data: Interactions) -> Params:
        return super().extras(data) | _selection_extras(data)

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        own, known = _selection_extras(data), extras["user_withheld"]
        own["user_withheld"] = np.pad(known, (0, data.n_users - len(known)))  # Newcomers are whole.
        return self.ratings.extend_extras(extras, data) | own | {"whole": extras["whole"]}

    def user_extras(self, extras: Params, data: Interactions) -> Params:
        kept = {name: extras[name] for name in ("user_withheld", "user_probit")}
        return self.ratings.user_extras(extras, data) | kept

    def units(self, data: Context) -> Params:
        probits = dict.fromkeys(("exposure", "user_exposure", "item_exposure"), 0.5)
        return self.ratings.units(data) | probits | {"slope": 1 / data.spread}

    def starts(self, data: Context) -> Params:
        rows = {f"{side}_exposure": data.extras[f"{side}_probit"] for side in SIDES}
        return self.ratings.starts(data) | rows | {"exposure": data.extras["base_probit"]}

    def population_mean(self, draws: Params, data: Context) -> float:
        """The mean rating of all cells, rated or not. `draws` has a leading axis of draws."""
        stride = 1 | len(draws["slope"]) // _MEAN_DRAWS  # odd, as SVI's draws come in fours
        return float(self._mean_score({name: a[::stride] for name, a in draws.items()}, data))

    @jit
    def _mean_score(self, draws: Params, data: Context) -> jax.Array:
        def one(arguments: tuple[Params, jax.Array]) -> jax.Array:
            params, key = arguments
            total = self._total(lambda u, i: self.score(params, u, i) - data.center, data, key)
            return data.center + total / data.n_users / data.n_items

        keys = jax.random.split(jax.random.key(0), len(draws["slope"]))
        return jax.lax.map(one, (draws, keys)).mean()

    def remarks(self, params: Params, data: Context) -> list[str]:
        remarks = [
            f"The fit implies a population mean of {self.population_mean(params, data):.3g}, "
            f"beside an observed mean of {data.extras['observed_mean']:.3g}."
        ]
        if self._learns_slope:
            remarks.append(
                f"The learned slope, {np.mean(params['slope']):.3g}, rests on the assumed "
                "distribution of the ratings, and on real data can be far off. Check it with "
                "fit_anchored or sensitivity."
            )
        return self.ratings.remarks(params, data) + remarks


class _Rated(MNAR):
    """`MNAR`'s parameters, read as P(r | rated)."""

    score = Model.score  # type: ignore[assignment]

    def cell(self, params: Params, user: Array, item: Array, **columns: Array) -> dist.Distribution:
        selection = self.selection(params, user, item, **columns)
        if not isinstance(rating := selection.rating, LevelDistribution):
            return Reweighted(rating, selection.log_tilt)
        logs = [rating.log_prob(level) + selection.log_tilt(level) for level in rating.levels]
        return Levels(rating.levels, [jnp.exp(log) for log in logs])


def _selection_extras(data: Interactions) -> Params:
    """The share of each row's ratings that a split withheld, and its rated share in probits."""
    if has_repeats(cell_keys(data.user_index, data.item_index, data.shape)):
        raise ValueError(
            "Under MNAR a cell is rated once, and entries with context cannot be merged. Keep one "
            "entry for each cell, or leave out the terms that read context."
        )
    data = chosen(data)
    (users, items), base = kept_shares(data), ndtri(rated_share(data))

    def probits(counts: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return ndtri((np.minimum(counts, cells) + 0.5) / (cells + 1)) - base

    return {
        "base_probit": base,
        "observed_mean": data.value.mean(),
        "user_withheld": 1 - users,
        "item_withheld": 1 - items,
        "user_probit": probits(data.user_counts, users * items.sum()),
        "item_probit": probits(data.item_counts, users.sum()) * items,
        "whole": np.zeros((*data.shape, 0)),  # Only its shape is read, which compiled code knows.
    }
