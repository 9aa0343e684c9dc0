"""Users and items that come with their features alone, and features that a model cannot use."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import probrec as pr
from probrec.models.base import Baseline, Scorer
from tests import grid

USERS = pd.DataFrame({"age": np.arange(30.0)})
ITEMS = pd.DataFrame({"price": np.arange(20.0)})
PLAIN = pr.simulate_ratings(30, 20, density=0.5)
DATA = PLAIN.with_features(USERS, ITEMS)
NEW = pd.DataFrame({"price": [50.0, 70.0]}, [98, 99])
NEWCOMER = pd.DataFrame({"age": [40.0]}, [77])


class AgeTimesPrice(Baseline):
    predicts_ratings = False
    reads_features = ("user", "item")

    def estimate(self, data):
        features = {"user_age": data.user_features, "item_price": data.item_features}
        return {name: np.nan_to_num(f.to_numpy()[:, 0]) for name, f in features.items()}

    def fold_in(self, params, data, side, rows):
        name = {"user": "user_age", "item": "item_price"}[side]
        values = np.array(params[name])
        values[rows] = self.estimate(data)[name][rows]
        return params | {name: values}

    def score(self, params, user, item):
        return params["user_age"][user] * params["item_price"][item]


@pytest.fixture(scope="module")
def fit():
    return pr.fit(AgeTimesPrice(), DATA)


NO_ROWS = pd.DataFrame({"user": [], "item": []})
WAYS = {
    "keyword": lambda fit: fit.fold_in(items=NEW),
    "polars": lambda fit: fit.fold_in(items=pl.DataFrame({"item": [98, 99], "price": [50, 70]})),
    "frame": lambda fit: fit.fold_in(NEW),
    "frame with ids": lambda fit: fit.fold_in(NEW.reset_index(names="item")),
    "no entries": lambda fit: fit.fold_in(fit.data.take([]).with_features(items=NEW)),
    "no ids": lambda fit: fit.fold_in(pr.Interactions.from_frame(NO_ROWS).with_features(items=NEW)),
    "with entries": lambda fit: fit.fold_in(pd.DataFrame({"user": [1], "item": [98]}), items=NEW),
}


@pytest.mark.parametrize("way", WAYS)
def test_new_items_join_with_their_features_alone(fit, way):
    grown = WAYS[way](fit)
    assert grown.data.item_features["price"].tolist() == [*range(20), 50, 70]
    best = grown.recommend([2], k=2)
    assert (best["item"].tolist(), best["score"].tolist()) == ([99, 98], [140, 100])


def test_a_newcomer_is_served_by_their_features(fit):
    lists = [
        fit.fold_in(users=NEWCOMER).recommend([77], k=2),
        fit.recommend(history=NEWCOMER.reset_index(names="user"), k=2),
        fit.recommend(history=PLAIN.take([]).with_features(users=NEWCOMER), k=2),
    ]
    for best in lists:
        assert best[["user", "item", "score"]].values.tolist() == [[77, 19, 760], [77, 18, 720]]


def test_a_scorer_is_told_the_features_of_just_the_querys_users():
    class ByAge(Scorer):
        def solve_users(self, query, new):
            told.append((new.user_features["age"].to_dict(), query.informed.tolist()))
            return query

        def table(self, query, rows, items):
            return np.zeros((len(rows), 20))[:, items]

    class Model(AgeTimesPrice):
        def scorer(self, fit):
            return ByAge(fit)

    told, others = [], pd.concat([USERS, NEWCOMER])
    pr.fit(Model(), DATA).recommend([77], history=PLAIN.take([0]).with_features(users=others))
    assert told == [({77: 40, PLAIN.user_index[0]: PLAIN.user_index[0]}, [True, True])]


def test_bad_descriptions_are_refused(fit):
    with pytest.raises(ValueError, match=r"new columns, \['cost'\]"):
        fit.fold_in(items=NEW.rename(columns={"price": "cost"}))
    with pytest.raises(ValueError, match="needs entries, or features"):
        fit.fold_in()


def test_a_model_says_which_features_it_does_not_use():
    class ItemsOnly(AgeTimesPrice):
        reads_features = ("item",)

    with pytest.warns(pr.UnusedFeaturesWarning, match="features of users\\.") as caught:
        pr.fit(ItemsOnly(), DATA)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(pr.UnusedFeaturesWarning, match="Popularity .* users and items"):
        fit = pr.fit(pr.Popularity(), DATA)
    with pytest.warns(pr.UnusedFeaturesWarning, match="features of items"):
        assert 99 in fit.fold_in(items=NEW).data.items


def test_trials_and_the_halves_of_a_model_do_not_warn():
    with pytest.warns(pr.UnusedFeaturesWarning) as caught:
        pr.fit(pr.ChoiceAndRating(pr.Popularity(), pr.GaussianMF(2)), DATA, progress=False)
    assert len(caught) == 1
    fit = pr.fit(pr.ChoiceAndRating(AgeTimesPrice(), pr.GaussianMF(2)), DATA, progress=False)
    assert fit.fold_in(items=NEW).choice.params["item_price"][-1] == 70
    assert len(pr.tune(pr.ItemKNN(), DATA, k=[2, 5], folds=2, progress=False)[1]) == 2


def test_a_hierarchical_prior_takes_new_items_by_text_and_vectors():
    """A new item that is described as an old one is has that one's traits."""
    rng, words = np.random.default_rng(0), [f"word{n}" for n in range(12)]
    plots = [" ".join(rng.choice(words, 9)) for _ in range(20)]
    films = pd.DataFrame({"plot": plots, "vector": list(rng.normal(size=(20, 3)))})
    model, data = pr.HierarchicalMF(rank=2), PLAIN.with_features(items=films)
    fit = grid.quick_fit(model, data)
    traits = fit.fold_in(items=films[4:5].set_axis([99])).context.extras["item_traits"]
    assert traits.shape == (21, 3 + 12)
    np.testing.assert_allclose(traits[20], traits[4], atol=1e-6)
