import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.models.priors import covariates
from tests import grid


def test_history_is_the_svd_of_the_centred_indicator_matrix(ratings):
    train = ratings[0]
    listed = (train.to_sparse().toarray() != 0) / np.sqrt(train.user_counts)[:, None]
    left, values, _ = np.linalg.svd(listed - listed.mean(0))
    basis = covariates.learn_basis(train, "user", 5)
    history = covariates.covariates(train, "user", basis)["user_history"]
    np.testing.assert_allclose(train.user_counts @ history, 0, atol=1e-9)
    np.testing.assert_allclose(
        np.abs(history - history.mean(0)), np.abs(left[:, :5] * values[:5]), atol=1e-5
    )


@pytest.mark.slow
def test_side_features_give_unrated_items_personal_predictions():
    random = np.random.default_rng(0)
    items = pd.DataFrame(
        {"genre": random.choice(list("abc"), 60), "year": random.normal(1990, 9, 60)}
    )
    traits = np.column_stack([pd.get_dummies(items["genre"]), (items["year"] - 1990) / 9])
    values = (
        3
        + random.normal(0, 0.7, (80, 4)) @ traits.T.astype(float)
        + random.normal(0, 0.3, (80, 60))
    )
    data = pr.Interactions.from_matrix(np.where(random.random((80, 60)) < 0.5, values, np.nan))
    train, test = pr.split(data, by="item")
    model = pr.HierarchicalMF(rank=4, directions=4)
    blind = pr.fit(model, train, progress=False)
    informed = pr.fit(model, train.with_features(items=items), progress=False)
    assert not informed.predict(test)["known"].any()
    assert pr.evaluate(informed, test)["rmse"] < 0.5 * pr.evaluate(blind, test)["rmse"]


@pytest.mark.slow
def test_features_keep_their_encoding_through_several_fold_ins():
    def films(ids, years, genre):
        return pd.DataFrame({"year": years, "genre": genre}, ids)

    def rated(ids):
        return pr.Interactions.from_frame(pd.DataFrame({"user": 0, "item": ids, "value": 4}))

    known = films(range(21), [*range(1980, 2000), np.nan], ["a", "b"] * 10 + [None])
    first = grid.Pair("HierarchicalMF", "Gibbs").fit(grid.data().with_features(items=known))
    fit = first
    for ids in ([30, 31, 32], [40, 41, 42]):
        fit = fit.fold_in(rated(ids).with_features(items=films(ids, 2020, "new")))
    traits = fit.context.extras["item_traits"]
    np.testing.assert_allclose(traits[:21], first.context.extras["item_traits"], atol=1e-5)
    np.testing.assert_allclose(traits[21:24], traits[24:], atol=1e-5)

    # Film 20 is in the catalogue, but had neither ratings nor features.
    later = fit.fold_in(rated([50]).with_features(items=films([50, 20], 1950, "a")))
    moved = (later.params["item_rows"][:, :, :27] != fit.params["item_rows"]).any(axis=(0, 1, 3))
    assert np.flatnonzero(moved).tolist() == [20]
    with pytest.raises(ValueError, match="trained on have changed"):
        fit.fold_in(rated([50]).with_features(items=films([50, 0], 1950, "a")))
