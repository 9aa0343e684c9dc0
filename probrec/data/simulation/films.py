"""Ratings of films that people chose by their own tastes."""

import numpy as np
import pandas as pd

from probrec.data.interactions import Interactions
from probrec.ops import memory
from probrec.ops.settings import Count, Whole, checked

GENRES = ["Action", "Comedy", "Drama", "Horror", "Romance", "Western"]


def simulate_films(
    n_users: int = 600, n_films: int = 400, seed: int = 0
) -> tuple[Interactions, pd.DataFrame]:
    """Ratings of 1 to 5, and a frame with each film's title and a boolean column for each genre.

    People watch what is popular in the genres they like. A rating depends on the film's quality,
    on the liking for its genre, and on a second taste that plays no part in the choice.

    Args:
        n_users, n_films: the catalogues' sizes. About one cell in seven is rated.
        seed: of the random numbers.
    """
    n_users, n_films = checked("n_users", n_users, Count), checked("n_films", n_films, Count)
    seed = checked("seed", seed, Whole)
    memory.require(64.0 * n_users * n_films, "This simulation", "Make it smaller.", on_device=False)
    random = np.random.default_rng(seed)
    genre = np.arange(n_films) % len(GENRES)
    liking = random.normal(size=(n_users, len(GENRES)))[:, genre]
    style = random.normal(size=(n_users, 2)) @ random.normal(size=(2, n_films))
    fame, activity = random.normal(size=n_films), random.normal(size=(n_users, 1))
    watched = random.logistic(size=liking.shape) < -3 + 1.2 * (liking + fame) + 0.7 * activity
    quality = 0.1 * fame + random.normal(0, 0.4, n_films)
    rating = 3.1 + quality + random.normal(0, 0.35, (n_users, 1)) + 0.5 * liking + 0.25 * style
    rating = np.rint(random.normal(rating, 0.6)).clip(1, 5)

    films = pd.get_dummies(np.take(GENRES, genre))
    films["title"] = [f"{GENRES[g]} {1 + film // len(GENRES)}" for film, g in enumerate(genre)]
    return Interactions.from_matrix(np.where(watched, rating, np.nan), kind="ratings"), films
