"""`ChoiceAndRating`: what people pick, and how much they like what they picked."""

from typing import Self

import numpy as np

from probrec.core import Recommender
from probrec.data import Interactions
from probrec.data.kinds import lowest_liked
from probrec.models.base import Model
from probrec.models.choice.choice import Choice
from probrec.models.choice.joint_scorer import JointScorer
from probrec.models.mf import MF
from probrec.models.wrapper import Wrapper
from probrec.serving.fitted import Fitted


class ChoiceAndRating(Wrapper):
    """A user picks an item, and then rates it: a two-part, or hurdle, model.

        P(picks and likes) = P(picks) P(rating >= threshold | picked)

    The two parts share no parameter, so each is fitted as it would be alone. The fit predicts
    ratings, with intervals, as `ratings` does, and ranks by the product. Bounds and Thompson
    sampling use the posterior of the second factor. `fit.choice` is the fit of the first.

    Args:
        choice: the model of picks. With one whose scores are no probabilities, such as `EASE`,
            lists rank by the score times the second factor.
        ratings: a model with a distribution over the ratings. `fit`'s solver is for this one.
        threshold: the lowest rating that counts as liked. By default, as in `evaluate`, three
            quarters of the way up the scale: 4 of 1 to 5. Counts have no scale, and need one given.

    Examples:
        >>> model = pr.ChoiceAndRating(ratings=pr.GaussianMF(rank=2))
        >>> fit = pr.fit(model, pr.simulate_ratings(60, 40, density=0.4))
        >>> fit.explain(0, 1)["factor"].unique().tolist()
        ['choice', 'rating']
    """

    choice: Recommender = Choice()
    ratings: Model = MF()
    threshold: float | None = None

    fitted_apart = "choice"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.choice, Recommender) or self.choice.predicts_ratings:
            raise ValueError(
                f"choice must be a model of picks, like Choice(), not {self.choice!r}."
            )
        ratings = self.ratings
        is_one_model = isinstance(ratings, Model) and not ratings.fitted_apart
        if not (is_one_model and ratings.generative and ratings.predicts_ratings):
            raise ValueError(
                f"ratings must give each rating a probability, like MF(), and {ratings!r} does not."
            )

    def adapt(self, data: Interactions) -> Self:
        low, high = data.rating_range or (data.value.min(), data.value.max())
        if self.threshold is None:
            if data.kind == "counts" and data.scale is None and high > 1:
                raise ValueError(
                    "ChoiceAndRating needs ratings, and these values are counts. Use Choice(), or "
                    "pass the least count that shows liking as threshold=."
                )
            return super().adapt(data).replace(threshold=lowest_liked(float(low), float(high)))
        if data.rating_range and not low < self.threshold <= high:
            raise ValueError(
                f"With threshold={self.threshold:g}, every rating from {low:g} to {high:g} is "
                "liked, or none is. Give one within the scale."
            )
        return super().adapt(data)

    def scorer(self, fit: Fitted) -> JointScorer:
        return JointScorer(fit, self.edge(fit.data))

    def edge(self, data: Interactions) -> float:
        """The value that divides liked from not: between two levels, if `data` has levels."""
        threshold, levels = self.fields()["threshold"], data.levels
        if levels is None:
            return threshold
        liked = levels.searchsorted(threshold - 1e-5 * np.ptp(levels))  # whatever the rounding
        return float(levels[liked - 1 : liked + 1].mean()) if 0 < liked < len(levels) else threshold
