"""Likes and thumbs, under names that make them ratings."""

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.core.intake import as_taken

_rng = np.random.default_rng(0)
CELLS = pd.DataFrame(np.argwhere(_rng.random((40, 20)) < 0.5), columns=["user", "item"])
LIKED = (_rng.random(len(CELLS)) < CELLS["item"] / 20).astype(int)


def entries(name, values=LIKED):
    return pr.Interactions.from_frame(CELLS.assign(**{name: values}), value=name)


@pytest.mark.parametrize(
    "model",
    [pr.Popularity(), pr.EASE(), pr.ItemKNN(implicit=True), pr.ImplicitMF(2), pr.Choice()],
    ids=lambda model: type(model).__name__,
)
def test_a_model_of_picks_takes_likes_as_it_takes_clicks(model):
    def results(data):
        train, test = pr.split(data, 0.2)
        fit = pr.fit(model, train, progress=False)
        history = pd.DataFrame({"user": 99, "item": [1, 18], "value": [0, 1]})
        lists = fit.recommend(k=3), fit.recommend(history=history, k=3)
        return pd.concat(lists), pr.evaluate(fit, test, metrics="ndcg@5")

    lists, scores = results(entries("clicked"))
    for data in (entries("liked", LIKED == 1), entries("rating")):
        assert data.kind == "ratings"
        own_lists, own_scores = results(data)
        pd.testing.assert_frame_equal(own_lists, lists)
        pd.testing.assert_series_equal(own_scores, scores)


def test_zeros_stay_for_a_model_of_ratings_and_on_a_wider_scale():
    liked, stars = entries("liked"), entries("rating", LIKED * 5)
    assert len(as_taken(pr.MF(likelihood=pr.likelihoods.Bernoulli()), liked)) == len(CELLS)
    assert len(as_taken(pr.EASE(), stars)) == len(CELLS)
    assert len(as_taken(pr.EASE(), liked, kind="ratings")) == len(CELLS)  # A history of low stars.


def test_a_thumb_down_is_seen_but_neither_popular_nor_relevant():
    train, test = pr.split(entries("thumbs", 2 * LIKED - 1), 1, by="user")
    fit = pr.fit(pr.Popularity(), train)
    assert len(fit.data) == len(train)
    ups = np.bincount(train.item_index[train.value > 0], minlength=20)
    np.testing.assert_array_equal(fit.params["item_popularity"], ups)
    liked = pr.evaluate(fit, test, metrics="ndcg@5", threshold=0.5)
    pd.testing.assert_series_equal(pr.evaluate(fit, test, metrics="ndcg@5"), liked)
