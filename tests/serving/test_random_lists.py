"""`top_k_probabilities` against the frequencies of repeated requests, and sampled lists."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from probrec.ops import memory
from probrec.serving import list_probabilities
from probrec.serving.scorers import scorer
from tests import grid

PLACE = ["user", "item", "position"]
NEWCOMERS = pd.concat([grid.newcomer(like=n, name=100 + n).to_frame() for n in (3, 4)])
FILTERS = {"candidates": range(12), "exclude": {1: [2, 3]}, "seen": True, "popularity_penalty": 0.5}

USERS = [104, 2, 0, 1, 103]
"""User 0 has seen every item, and 103 and 104 are strangers unless the history tells of them."""


def fitted(name):
    return grid.fitted(name, "Laplace" if name == "Choice" else "Gibbs")


def chances_and_counts(fit, users, k, requests, **options):
    """For each user, item and position: its probability, and how many requests list it."""
    lists = pd.concat(fit.recommend(users, k, seed=seed, **options) for seed in range(requests))
    counts = lists.rename(columns={"rank": "position"}).value_counts(PLACE)
    found = fit.top_k_probabilities(users, k, positions=True, **options)
    chances, counts = found.set_index(PLACE)["probability"].align(counts, fill_value=0)
    np.testing.assert_allclose(chances.groupby(["user", "position"]).sum(), 1, atol=1e-6)
    anywhere = fit.top_k_probabilities(users, k, **options)
    assert anywhere["user"].unique().tolist() == lists["user"].unique().tolist()
    pd.testing.assert_series_equal(
        anywhere.set_index(PLACE[:2])["probability"].sort_index(),
        chances.groupby(PLACE[:2]).sum(),
    )
    return chances, counts


def assert_frequencies_agree(fit, users, k, requests=200, **options):
    chances, counts = chances_and_counts(fit, users, k, requests, **options)
    below = stats.binom.cdf(counts, requests, chances)
    above = stats.binom.sf(counts - 1, requests, chances)
    assert np.minimum(below, above).min() > 0.001 / len(counts)


@pytest.mark.parametrize(
    ("name", "by", "options"),
    [
        ("GaussianMF", "thompson", {}),
        ("Choice", "sample", {}),
        ("Choice", "sample", FILTERS | {"seen": False}),
        ("Choice", "sample", {"history": NEWCOMERS, "requests": 60}),
        ("Choice", "thompson", {"requests": 60}),
        pytest.param("ChoiceAndRating", "sample", {"requests": 60}, marks=pytest.mark.slow),
    ],
)
def test_probabilities_agree_with_the_frequencies_of_repeated_requests(name, by, options):
    assert_frequencies_agree(fitted(name), USERS, 3, by=by, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GaussianMF", FILTERS),
        ("GaussianMF", {"history": NEWCOMERS}),
        pytest.param("ChoiceAndRating", {}, marks=pytest.mark.slow),
    ],
)
def test_one_request_for_each_draw_gives_the_probabilities_exactly(name, options, monkeypatch):
    monkeypatch.setattr(scorer, "user_hashes", lambda users, seed: np.full(len(users), seed))
    fit = fitted(name)
    chances, counts = chances_and_counts(fit, USERS, 3, fit.n_draws, by="thompson", **options)
    np.testing.assert_array_equal(chances, counts / fit.n_draws)


def test_thompson_probabilities_are_shares_of_the_draws(monkeypatch):
    monkeypatch.setattr(list_probabilities, "_BLOCK", 1000)
    fit = fitted("GaussianMF")
    draws = fit.draws
    scores = draws["item_bias"][:, None] + draws["user_factors"] @ draws["item_factors"].mT
    expected = ((-scores).argsort().argsort() < 4).mean(0)
    found, table = fit.top_k_probabilities(k=4, seen=True), np.zeros(fit.data.shape)
    table[grid.positions(fit, found)] = found["probability"]
    np.testing.assert_allclose(table, expected, atol=1e-12)
    assert found["probability"].min() > 0
    assert (found.groupby("user")["probability"].diff().dropna() <= 0).all()


def test_items_that_tie_share_their_positions():
    fit = fitted("GaussianMF")
    bias = np.zeros_like(fit.params["item_bias"])
    bias[..., 7], bias[..., 15:] = 1, -1
    params = fit.params | {"item_bias": bias, "item_factors": 0 * fit.params["item_factors"]}
    tied = dataclasses.replace(fit, params=params)
    found = tied.top_k_probabilities([1], 3, seen=True).set_index("item")["probability"]
    assert found.to_dict() == pytest.approx(dict.fromkeys(range(15), 2 / 14) | {7: 1})
    assert_frequencies_agree(tied, [1], 3, by="thompson", seen=True)


def test_the_first_sampled_item_follows_the_models_probabilities():
    fit = fitted("Choice")
    first = fit.top_k_probabilities(k=1, by="sample")
    assert len(first) == len(grid.UNLISTED)
    np.testing.assert_allclose(first["probability"], fit.predict(first)["mean"], rtol=1e-4)
    lists = fit.recommend(k=3, by="sample", popularity_penalty=1.0)
    np.testing.assert_allclose(lists["score"], fit.predict(lists)["mean"], rtol=1e-4)


def test_strangers_sample_independently_of_each_other():
    fit, strangers = fitted("Choice"), range(1000, 4000)
    chances = fit.top_k_probabilities([1000], 2, by="sample", positions=True)
    lists = fit.recommend(strangers, 2, by="sample").rename(columns={"rank": "position"})
    counts = lists.value_counts(PLACE[1:])[pd.MultiIndex.from_frame(chances[PLACE[1:]])]
    assert stats.chisquare(counts, chances["probability"] * 3000, sum_check=False).pvalue > 0.001


def test_a_sampled_list_depends_on_the_id_and_the_seed_alone():
    fit = fitted("Choice")

    def items(users, k=4, **options):
        lists = fit.recommend(users, k, by="sample", **options)
        return lists["item"][lists["user"] == 500].tolist()

    whole = items([500], 20)
    assert sorted(whole) == list(range(20))
    assert items([3, 500, 9]) == whole[:4] != items([500], seed=1)
    assert items([500], exclude=whole[:2]) == whole[2:6]


def test_a_request_with_nothing_to_list_gives_an_empty_frame():
    for name, by in (("Choice", "sample"), ("GaussianMF", "thompson")):
        for options in ({"users": []}, {"users": [0]}, {"candidates": []}):
            found = fitted(name).top_k_probabilities(by=by, positions=True, **options)
            assert (len(found), list(found)) == (0, [*PLACE, "probability"])
            assert fitted(name).recommend(by=by, **options).empty


def test_what_has_no_such_probabilities_is_refused(monkeypatch):
    point = grid.fitted("GaussianMF", "ALS")
    for call in (point.recommend, point.top_k_probabilities):
        with pytest.raises(ValueError, match="GaussianMF gives none"):
            call(by="sample")
    with pytest.raises(ValueError, match="needs a posterior"):
        point.top_k_probabilities()
    with pytest.raises(ValueError, match="'thompson' or 'sample', not 'mean'"):
        point.top_k_probabilities(by="mean")
    fit = fitted("Choice")
    monkeypatch.setattr(memory, "capacity", lambda on_device: 1e6)
    with pytest.raises(ValueError, match="fewer users"):
        fit.top_k_probabilities(range(1000), 1, by="sample")
