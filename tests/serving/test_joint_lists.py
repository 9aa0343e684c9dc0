"""ChoiceAndRating's lists, against the product of its two fits' own predictions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probrec as pr
from tests import grid

CHOICE = pr.Choice(rank=2)
CELLS = grid.cells(*np.indices((30, 20)).reshape(2, -1))


def joined(name, choice=CHOICE, **settings):
    pair = next(p for p in grid.PAIRS if p.model_name == name and p.is_default)
    model = pr.ChoiceAndRating(choice, pair.model, **settings)
    return grid.quick_fit(model, grid.data(), pair.solver), pair.fitted


def assert_ranks_by(fit, scores, **options):
    unseen = CELLS.assign(score=scores).merge(grid.UNLISTED[["user", "item"]])
    best = unseen.sort_values(["user", "score"], ascending=[True, False]).groupby("user").head(2)
    listed = fit.recommend(k=2, **options)
    np.testing.assert_allclose(listed["score"], best["score"], rtol=1e-4, atol=1e-6)


def picking(fit):
    return fit.choice.predict(CELLS)["mean"].to_numpy()


@pytest.fixture(scope="module")
def ordinal():
    return joined("MF")


def test_ratings_are_predicted_as_by_the_rating_model(ordinal):
    pd.testing.assert_frame_equal(*(fit.predict(grid.UNLISTED, 0.9) for fit in ordinal))


def test_lists_are_by_picking_times_liking(ordinal):
    fit, alone = ordinal
    product = picking(fit) * alone.probabilities(CELLS)[[4, 5]].sum(axis=1).to_numpy()
    assert_ranks_by(fit, product)
    penalty = 0.3 * np.log1p(fit.data.item_counts[CELLS["item"]])
    assert_ranks_by(fit, product - penalty, popularity_penalty=0.3)


def test_a_shortlist_grows_until_it_holds_the_best():
    data = pr.simulate_ratings(60, 300, rank=2, density=0.1)
    fit = grid.quick_fit(pr.ChoiceAndRating(CHOICE, pr.GaussianMF(2), threshold=5), data)
    whole = fit.recommend(k=300)
    pd.testing.assert_frame_equal(
        fit.recommend(k=1), whole[whole["rank"] == 1].reset_index(drop=True)
    )


@pytest.mark.parametrize("choice", [CHOICE, pr.EASE(5), pr.Popularity()], ids=str)
def test_a_continuous_model_likes_what_rounds_to_the_threshold_or_more(choice):
    fit, alone = joined("GaussianMF", choice, threshold=3)
    means = CELLS.merge(alone.recommend(k=20, seen=True))["score"]
    liked, picked = stats.norm.sf(2.5, means, alone.model.noise_scale), picking(fit)
    assert_ranks_by(fit, np.where(picked > 0, picked * liked, picked))


def test_bounds_and_thompson_sampling_are_of_liking(ordinal):
    def scores(by, seed=0):
        return CELLS.merge(ordinal[0].recommend(k=20, seen=True, by=by, seed=seed))["score"]

    lower, mean, upper = map(scores, ("lower", "mean", "upper"))
    assert ((lower <= mean) & (mean <= upper) & (upper < picking(ordinal[0]) + 1e-6)).all()
    draws = np.array([scores("thompson", seed) for seed in range(30)])
    assert np.abs(draws.mean(0) - mean).mean() < 0.3 * draws.std(0).mean()
    inside = (lower > 0) & (upper < 0.999 * picking(ordinal[0]))  # The others' bounds are clipped.
    width = (upper - lower)[inside].sum() / draws.std(0)[inside].sum()
    assert width == pytest.approx(2 * 1.645, rel=0.2)


def test_an_explanation_has_both_factors(ordinal):
    fit, alone = ordinal
    factors = dict([*fit.explain(4, 7).groupby("factor")])
    score = fit.recommend([4], candidates=[7], seen=True)["score"].item()
    choice, rating = (factors[name]["probability"].iloc[0] for name in ("choice", "rating"))
    assert choice * rating == pytest.approx(score, 1e-4)
    assert factors["choice"]["contribution"].sum() == pytest.approx(choice)
    np.testing.assert_allclose(
        factors["rating"]["contribution"], alone.explain(4, 7)["contribution"]
    )


def test_a_history_reaches_both_factors():
    fit, history = grid.fitted("ChoiceAndRating", "ALS"), grid.newcomer()
    expected = fit.recommend([3], 4)["score"]
    for found in (fit.recommend(history=history, k=4), fit.fold_in(history).recommend([100], 4)):
        np.testing.assert_allclose(found["score"], expected, rtol=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"choice": pr.MF()}, "model of picks"),
        ({"ratings": pr.ItemKNN()}, "each rating a probability"),
        ({"threshold": 7}, "within the scale"),
    ],
)
def test_unsuitable_parts_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        pr.fit(pr.ChoiceAndRating(**settings), grid.data())


def test_counts_have_no_threshold_of_their_own():
    plays = pr.Interactions.from_frame(grid.FRAME, kind="counts")
    with pytest.raises(ValueError, match=r"counts. Use Choice\(\), or.*threshold="):
        pr.fit(pr.ChoiceAndRating(), plays)
    assert pr.ChoiceAndRating(threshold=2).adapt(plays).threshold == 2
