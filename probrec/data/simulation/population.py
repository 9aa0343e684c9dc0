"""A simulation of self-selection that keeps the truth about every cell."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy import special

from probrec.data.interactions import Interactions
from probrec.ops import memory
from probrec.ops.settings import Count, NonNegative, Share, checked

Mechanism = Literal["uniform", "probit", "logistic", "popularity", "preference", "extremes"]

_LOGITS_PER_PROBIT = 1.7  # sigmoid(1.7 x) is within 0.01 of Phi(x).


class Population(NamedTuple):
    """Every rating, and the part of them that people chose to give.

    Attributes:
        observed: the self-selected ratings. Ids are row and column numbers.
        ratings: (users, items) every cell's rating.
        preferences: (users, items) the ratings without their noise and rounding.
        propensities: (users, items) each cell's chance of being observed.
    """

    observed: Interactions
    ratings: np.ndarray
    preferences: np.ndarray
    propensities: np.ndarray

    def unobserved(self) -> Interactions:
        """The ratings that nobody gave."""
        missing = np.ones(self.ratings.shape, bool)
        missing[self.observed.user_index, self.observed.item_index] = False
        return _entries(self.ratings, np.flatnonzero(missing))

    def sample(self, size: int, seed: int = 0) -> Interactions:
        """The ratings of cells shown at random, observed or not: an anchor, or a fair test."""
        if checked("size", size, Count) > self.ratings.size:
            raise ValueError(f"size={size:,} is more than the {self.ratings.size:,} cells.")
        cells = np.random.default_rng(seed).choice(self.ratings.size, size, replace=False)
        return _entries(self.ratings, cells)


def simulate_selection(
    n_users: int = 800,
    n_items: int = 400,
    mechanism: Mechanism = "probit",
    slope: float = 1.0,
    *,
    rank: int = 5,
    density: float = 0.15,
    noise: float = 0.3,
    biases: float = 0.0,
    exposure: float = 0.0,
    stars: bool = False,
    seed: int = 0,
) -> Population:
    """A full matrix of ratings, of which a mechanism reveals some. Memory is users x items.

        preference = 3 + user bias + item bias + user factors . item factors (of sd 0.6)
        rating = preference + noise * Normal(0, 1)
        P(observed) = Phi(a + user exposure + item exposure + slope * driver)

    Args:
        n_users, n_items: the shape of the matrix.
        mechanism: the driver. "uniform": none. "probit": the rating. "logistic": the rating,
            through sigmoid(1.7 x) in place of Phi(x). "preference": the preference. "popularity":
            a standard normal score for each item, whose correlation with its bias is 0.7.
            "extremes": the rating's distance from 3.
        slope: the strength of selection, in probits for each unit of the driver.
        rank: the length of the factors.
        density: the share of observed cells, which sets `a`. It is met exactly, so that studies
            over seeds and mechanisms compile each fit once.
        noise: the standard deviation of a rating around its preference.
        biases, exposure: the standard deviations of those user and item effects.
        stars: round the ratings to the levels 1 to 5.
        seed: sets every random choice.

    Examples:
        >>> truth = pr.simulate_selection(150, 80)
        >>> bool(truth.observed.value.mean() > truth.ratings.mean() + 0.3)
        True
    """
    for name, size in (("n_users", n_users), ("n_items", n_items), ("rank", rank)):
        checked(name, size, Count)
    for name, scale in (("noise", noise), ("biases", biases), ("exposure", exposure)):
        checked(name, scale, NonNegative)
    checked("mechanism", mechanism, Mechanism)
    slope, density = checked("slope", slope, float), checked("density", density, Share)
    remedy = "Use fewer users or items, or simulate_ratings, which keeps no full truth."
    memory.require(36 * n_users * n_items, "The full truth", remedy, on_device=False)
    rng = np.random.default_rng(seed)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    popularity = normal(1, n_items)
    item_bias = (popularity + normal(1, n_items)) / 2**0.5
    preferences = 0.6 / rank**0.5 * normal(n_users, rank) @ normal(rank, n_items)
    preferences += 3 + biases * (normal(n_users, 1) + item_bias)
    ratings = preferences + noise * normal(n_users, n_items)
    if stars:
        ratings = ratings.round().clip(1, 5)

    drivers = {"uniform": 0, "popularity": popularity, "preference": preferences}
    driver = np.abs(ratings - 3) if mechanism == "extremes" else drivers.get(mechanism, ratings)
    probits = exposure * (normal(n_users, 1) + normal(1, n_items))
    probits += slope * driver

    def link(x: np.ndarray) -> np.ndarray:
        return special.expit(_LOGITS_PER_PROBIT * x) if mechanism == "logistic" else special.ndtr(x)

    some = rng.choice(probits.ravel(), 2**20) if probits.size > 2**20 else probits
    reach = float(np.abs(some).max()) + 40  # Beyond this, every chance is 0 or 1.
    base = scipy.optimize.brentq(
        lambda a: link(a + some).mean() - density, -reach, reach, xtol=1e-5
    )
    propensities = link(base + probits)
    # Pareto sampling: a fixed number of cells, each with very nearly its propensity.
    draws = special.logit(rng.random(ratings.shape, np.float32).clip(1e-9))
    entries = max(round(density * ratings.size), 1)
    observed = np.sort(
        (draws - special.logit(propensities)).argpartition(entries - 1, None)[:entries]
    )
    return Population(_entries(ratings, observed), ratings, preferences, propensities)


def _entries(ratings: np.ndarray, cells: np.ndarray) -> Interactions:
    """The ratings at flat positions, on the whole catalogue."""
    user, item = (index.astype(np.int32) for index in np.unravel_index(cells, ratings.shape))
    users, items = (pd.Index(np.arange(size)) for size in ratings.shape)
    return Interactions(users, items, user, item, ratings[user, item], kind="ratings")
