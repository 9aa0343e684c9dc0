import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.models.priors import covariates
from probrec.serving.cell_request import CellRequest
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


def with_the_user_in_the_history(fit, user, item):
    """Dense: the mean predictor, once the item's row has moved by its prior's share of B' dx."""
    extras, rated = fit.context.extras, fit.data.to_sparse().toarray() != 0
    users, items = fit.draws["user_rows"], fit.draws["item_rows"]
    design = np.dstack([users[..., :-1], np.ones(users.shape[:2])])
    gram = design.mT * rated.sum(1) @ design / rated.sum() / fit.draws["noise_scale"][-1] ** 2
    information = np.linalg.eigvals(np.linalg.inv(fit.draws["precision_of_items"]) @ gram).real
    count = rated[:, item].sum()
    change = extras["basis_of_items"][user] / np.sqrt(count + 1) * ~rated[user, item]
    if not count:
        change = change - extras["origin_of_items"]
    moved = change @ fit.draws["coefficients_of_items"][:, 1:] / (1 + count * information.mean())
    means = (design[:, user] * (items[:, item] + moved)).sum(1) + users[:, user, -1]
    return means.mean() + np.mean(fit.draws.get("global_mean", 0))


def test_a_cell_that_is_asked_for_joins_its_items_history_as_a_training_cell_has():
    data = grid.data()
    data = data.take((data.item_index > 1) | ((data.item_index == 1) & (data.user_index < 2)))
    fit = grid.Pair("HierarchicalMF", "Gibbs").fit(data)
    lists = fit.recommend([0, 3, 4], k=20, seen=True, candidates=range(20))
    expected = [with_the_user_in_the_history(fit, *cell) for cell in lists[["user", "item"]].values]
    assert set(lists["item"]) >= {1, 2}
    np.testing.assert_allclose(lists["score"], expected, atol=1e-4)
    np.testing.assert_allclose(fit.predict(lists)["mean"], np.clip(expected, 1, 5), atol=1e-4)
    unrated = fit.explain(3, 0).groupby("part")["contribution"].sum()
    assert unrated.sum() == pytest.approx(with_the_user_in_the_history(fit, 3, 0), abs=1e-4)
    assert abs(unrated["own pick"]) > 1e-3
    unknown = fit.explain(4, 0).groupby("part")["contribution"].sum()["own pick"]
    columns = CellRequest.of(fit.scorer, grid.cells([4, 999], [999, 0])).cells.columns
    assert columns["own pick"] == pytest.approx([unknown, 0])


def test_an_item_that_was_held_out_whole_is_not_taken_for_a_rare_one():
    train, test = pr.split(grid.data(), by="item")
    fit = grid.Pair("HierarchicalMF", "Gibbs").fit(train)
    parts = fit.explain(0, test.items[test.item_index[0]]).set_index("part")["contribution"]
    assert parts.get("own pick", 0) == 0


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
