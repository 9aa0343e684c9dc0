import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probrec as pr
from probrec.ops.largest import largest
from probrec.serving.asked_cells import read_context
from probrec.serving.recommending import in_tail
from probrec.serving.scorers import generative_scorer, posterior_summary, products, scorer, tiles
from tests import grid, log


@pytest.fixture(scope="module")
def fit(counts):
    return pr.fit(pr.ImplicitMF(rank=2, alpha=0.5, prior_scale=0.6), counts[0], progress=False)


def scores_of(fit):
    scores = fit.params["user_factors"] @ fit.params["item_factors"].T
    return np.where(fit.data.to_sparse().toarray() > 0, -np.inf, scores)


def assert_best(fit, lists, scores, k):
    """The lists hold each user's k best finite scores, in order."""
    best = -np.sort(-scores)[:, :k]
    user, rank = np.nonzero(best > -np.inf)
    rows, columns = grid.positions(fit, lists)
    np.testing.assert_array_equal([rows, lists["rank"] - 1], [user, rank])
    np.testing.assert_allclose(
        [lists["score"], scores[rows, columns]], [best[user, rank]] * 2, atol=1e-5
    )
    assert not lists.duplicated(["user", "item"]).any()


@pytest.fixture(params=["one tile", "many tiles", "compiled", "many compiled"])
def route(request, monkeypatch):
    if "many" in request.param:
        monkeypatch.setattr(scorer, "_TILE_CELLS", 16 * 13)
        monkeypatch.setattr(scorer, "_TILE_WIDTH", 13)
        monkeypatch.setattr(tiles, "_limits", lambda posterior: (16 * 13, 13))
        monkeypatch.setattr(tiles, "_RUN", 2)
    if "compiled" in request.param:
        monkeypatch.setattr(products, "of_scores", lambda fit: None)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("k", [3, 1000])
def test_lists_equal_a_dense_sort(fit, k):
    assert_best(fit, fit.recommend(k=k), scores_of(fit), k)


@pytest.mark.usefixtures("route")
def test_filters_by_pair_and_by_item(fit):
    data, marks = fit.data, np.random.default_rng(0).random(fit.data.shape) < 0.3
    user, item = np.nonzero(marks)
    pairs = pd.DataFrame({"user": data.users[user], "item": data.items[item]})
    odd = np.arange(data.n_items) % 2 == 1
    for options, allowed in (
        ({"candidates": pairs, "exclude": data.items[odd]}, marks & ~odd),
        ({"candidates": data.items[odd], "exclude": pairs}, ~marks & odd),
    ):
        assert_best(
            fit, fit.recommend(k=3, **options), np.where(allowed, scores_of(fit), -np.inf), 3
        )


def test_the_popularity_penalty(fit):
    penalised = scores_of(fit) - 0.2 * np.log1p(fit.data.item_counts)
    assert_best(fit, fit.recommend(k=3, popularity_penalty=0.2), penalised, 3)


def test_the_tail_quota_keeps_the_best_list_that_meets_it(fit, counts):
    scores, head = scores_of(fit), np.argsort(-fit.data.item_counts, kind="stable")[:8]
    for row in scores:  # At most one of three places is left for the head.
        row[head[np.argsort(-row[head])[1:]]] = -np.inf
    assert_best(fit, fit.recommend(k=3, tail_quota=2), scores, 3)
    plain, roomy = (pr.evaluate(fit, counts[1], 3, tail_quota=quota) for quota in (0, 3))
    assert roomy["tail_share@3"] > 0.95 > plain["tail_share@3"]
    assert roomy["novelty@3"] > plain["novelty@3"]


def test_a_stranger_gets_popular_items_among_others_lists(fit):
    users = [fit.data.users[3], 10**6, fit.data.users[1]]
    lists = fit.recommend(users, k=3)
    assert lists["user"].unique().tolist() == users
    assert lists["score"][3:6].tolist() == sorted(fit.data.item_counts)[:-4:-1]


@pytest.mark.parametrize("model", [pr.GlobalMean(), pr.Popularity(), pr.ItemKNN(implicit=True)])
def test_ties_favour_no_position_and_follow_the_seed(model):
    """Every item has one rating of 4, so all tie, for a known user and for a stranger."""
    frame = pd.DataFrame({"user": np.arange(400), "item": np.arange(400), "rating": 4})
    fit = pr.fit(model, pr.Interactions.from_frame(frame), progress=False)
    for user in (0, -1):
        lists = [fit.recommend([user], 40, seed=seed)["item"].tolist() for seed in (0, 0, 1, 2, 3)]
        assert lists[0] == lists[1] != lists[2]
        assert stats.kstest(np.ravel(lists[1:]) / 400, "uniform").pvalue > 0.01


def test_ties_at_the_end_of_the_head_favour_no_position():
    tail = in_tail(np.r_[np.ones(990), np.full(10, 2)])
    assert (tail.sum(), tail[-10:].any()) == (800, False)
    assert stats.kstest(np.flatnonzero(~tail[:990]) / 990, "uniform").pvalue > 0.01


@pytest.mark.parametrize("seed", range(30))
def test_the_largest_are_those_of_a_full_sort(seed):
    random = np.random.default_rng(seed)
    width, distinct = random.integers(1, 900), random.choice([2, 30, 10**6])
    table = random.integers(distinct, size=(5, width)).astype(random.choice(["f4", "f8"]))
    table[random.random(table.shape) < random.random((5, 1)) * 1.2] = random.choice(
        [-np.inf, np.nan]
    )
    k, precedence = random.integers(1, min(width, 40) + 1), random.random(width)
    values, columns = largest(table, k, precedence)
    table = np.fmax(table, -np.inf)
    order = np.lexsort((np.broadcast_to(precedence, table.shape), -table))[:, :k]
    np.testing.assert_array_equal(values, np.take_along_axis(table, order, 1))
    np.testing.assert_array_equal(columns[values > -np.inf], order[values > -np.inf])


class Squashed(pr.GaussianMF):
    def score(self, params, user, item):
        return super().score(params, user, item).clip(max=4)


def test_scores_are_taken_for_a_product_only_if_they_are_one():
    for names in (
        ("GaussianMF", "ALS"),
        ("ImplicitMF", "ALS"),
        ("ImputedSVD", "Direct"),
        ("PoissonNMF", "Multiplicative"),
    ):
        assert products.of_scores(grid.fitted(*names).scorer.draws)
    fit = grid.fitted("GaussianMF", "ALS")
    squashed = dataclasses.replace(fit, model=Squashed(**fit.model.fields()))
    assert squashed.recommend()["score"].max() == 4 < fit.recommend()["score"].max()


@pytest.mark.parametrize(
    "options", [{}, {"by": "upper"}, {"popularity_penalty": 0.3}, {"k": 1}], ids=str
)
@pytest.mark.parametrize("name", ["normal", pytest.param("ordinal", marks=pytest.mark.slow)])
def test_a_summary_gives_the_draws_lists_up_to_monte_carlo_error(name, options, monkeypatch):
    fit = grid.fitted("GaussianMF", "Gibbs") if name == "normal" else log.fitted("ordinal Gibbs")
    context = None if name == "normal" else log.USUAL | {"time": log.FRAME["when"][0]}
    options = {"k": 3, "context": context, "seen": True} | options
    exact = fit.recommend(**options | {"k": 100})
    monkeypatch.setattr(posterior_summary, "_FEWEST_SCORES", 0)
    monkeypatch.setattr(posterior_summary, "_COST", 0)
    monkeypatch.setattr(generative_scorer, "_SHORTLIST_SHARE", 1)
    assert posterior_summary.if_worthwhile(
        fit.scorer.draws, *fit.data.shape, read_context(fit, context)
    )
    found = fit.recommend(**options).merge(exact, on=["user", "item"], suffixes=["", "_exact"])
    sd = fit.predict(found[["user", "item"]].assign(**context or {}), 0.9, of="mean")["sd"].mean()
    assert (
        0
        < (found["score"] - found["score_exact"]).abs().mean()
        < sd / 45**0.5 * (1 + ("by" in options))
    )
    best = exact[exact["rank"] <= options["k"]]["score"].mean()
    assert found["score_exact"].mean() == pytest.approx(best, abs=0.005)


def test_a_summary_that_misses_the_draws_is_not_used(monkeypatch):
    fit = grid.fitted("GaussianMF", "Gibbs")
    squashed = dataclasses.replace(fit, model=Squashed(**fit.model.fields()))
    monkeypatch.setattr(posterior_summary, "_FEWEST_SCORES", 0)
    monkeypatch.setattr(posterior_summary, "_COST", 0)
    assert squashed.recommend()["score"].max() == pytest.approx(4)
