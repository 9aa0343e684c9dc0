"""The baselines that every method must beat."""

from typing import ClassVar, Self

import jax.numpy as jnp

from probrec.core import Array, Params, intake
from probrec.data import Interactions
from probrec.data.inclusion import are_thumbs
from probrec.models.base import Baseline
from probrec.models.baselines import offsets


def _everywhere(score: Array, user: Array, item: Array) -> Array:
    return jnp.broadcast_to(score, jnp.broadcast_shapes(user.shape, item.shape))


class GlobalMean(Baseline):
    """Predicts the weighted mean of the training ratings in every cell."""

    axes: ClassVar = {"global_mean": ()}
    kind = "ratings"

    def adapt(self, data: Interactions) -> Self:
        intake.require_values(self, data)
        return self

    def estimate(self, data: Interactions) -> Params:
        return {"global_mean": offsets.mean_value(data)}

    def score(self, params: Params, user: Array, item: Array) -> Array:
        return _everywhere(params["global_mean"], user, item)


class Popularity(Baseline):
    """Ranks items by their number of distinct users. It predicts no rating."""

    predicts_ratings = False
    axes: ClassVar = {"item_popularity": ("item",)}

    def estimate(self, data: Interactions) -> Params:
        has_sign = data.kind == "counts" or are_thumbs(data)  # Not returns, nor thumbs down.
        picks = data.take(data.value > 0) if has_sign else data
        return {"item_popularity": picks.item_counts}

    def score(self, params: Params, user: Array, item: Array) -> Array:
        return _everywhere(params["item_popularity"][item], user, item)
