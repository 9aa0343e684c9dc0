"""Each source of `Choice`, and the weighing of a history, against dense formulas."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.linear_model import Ridge

import probrec as pr
from probrec.data import feature_rows
from probrec.models.sources import History, Weighing, item_field
from probrec.models.sources.history import once_each
from probrec.models.sources.source import Estimates
from probrec.serving.query import Histories
from tests.picks import dense, shoppers, timed_plays

PLAIN = Weighing(normalised=False)


def history_of(data, weighings=(PLAIN,), scale=(), users=None):
    events = Histories.of(data.events(), users)
    known = data.n_items, weighings, data, np.array(scale), 1.0, True
    return History(once_each(events), events, *known)


def scores_of(source, data, weighings=(PLAIN,), users=None):
    estimates = Estimates(source.estimate(data))
    tables = source.scores(estimates, history_of(data, weighings, users=users))
    return estimates, {
        name: table.toarray() if sparse.issparse(table) else np.asarray(table)
        for name, table in tables.items()
    }


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1, max_size=30))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_an_age_is_a_rank_among_the_users_own_times(entries):
    frame = pd.DataFrame(entries, columns=["user", "time"]).assign(item=range(len(entries)))
    history = history_of(pr.Interactions.from_frame(frame))
    weights = 2 ** (
        -frame.groupby("user")["time"].transform(lambda t: stats.rankdata(-t) - 1.0) / 4
    )
    lengths = (weights**2).groupby(frame["user"]).transform("sum") ** 0.5
    np.testing.assert_allclose(history.matrix(Weighing(4, None, False)).sum(0), weights, 1e-5)
    np.testing.assert_allclose(history.matrix(Weighing(4)).sum(0), weights / lengths, 1e-5)


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=30))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_each_item_stands_once_at_its_latest_time(rows):
    frame = pd.DataFrame(rows, columns=["user", "item", "time"])
    entries = history_of(pr.Interactions.from_frame(frame, users=range(4), items=range(4))).entries
    found = sorted(zip(entries.row, entries.item, entries.time, entries.value, strict=True))
    expected = frame.groupby(["user", "item"])["time"].agg(["max", "size"]).reset_index()
    np.testing.assert_array_equal(found, expected)


def test_an_untimed_pick_is_the_latest_only_at_the_end_of_a_history():
    frame = pd.DataFrame({"user": 0, "item": range(4), "time": [1, 9, 2, 9]})
    data = pr.Interactions.from_frame(frame)
    data = dataclasses.replace(data, time=np.array([1, np.nan, 2, np.nan]))
    weights = history_of(data).weights(Weighing(1, None, False))
    np.testing.assert_allclose(weights, [1 / 4, 1 / 8, 1 / 2, 1])


def test_a_dislike_counts_only_against_its_like():
    frame = pd.DataFrame({"user": 0, "item": range(4), "rating": [0.5, 1.5, 2.75, 4.5]})
    history = history_of(pr.Interactions.from_frame(frame), scale=(0.5, 5))
    np.testing.assert_allclose(history.weights(PLAIN), [0, 0, 1, 1])
    np.testing.assert_allclose(history.weights(Weighing(by="liking")), [-0.5, -0.46, 0, 0.5], 0.01)


@pytest.mark.parametrize("is_exact", [True, False])
def test_the_field_is_the_posterior_mean_of_the_tastes(is_exact, monkeypatch):
    if not is_exact:
        monkeypatch.setattr(item_field, "MOST_EXACT", 0)
        monkeypatch.setattr(item_field, "_CELLS_FOR_AN_ENTRY", 0)
    matrix, source = dense(timed_plays()), pr.sources.ItemField()
    estimates, scores = scores_of(source, timed_plays())
    rows = matrix * matrix.sum(0).clip(min=1) ** -0.25
    scaled = rows * matrix.sum(1, keepdims=True).clip(min=1) ** -0.3
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    gains = values / (2 * values[-128] + (values if is_exact else values.clip(min=values[-128])))
    field = vectors * gains @ vectors.T
    np.testing.assert_allclose(scores["taste, all alike"], rows @ field, atol=0.01)
    leading = rows @ (vectors[:, -4:] * gains[-4:]) @ vectors[:, -4:].T
    np.testing.assert_allclose(scores["directions 1 to 4"], leading, atol=0.01)
    picked = matrix.any(0)
    correlations = field[5, picked] / np.sqrt(field[5, 5] * field.diagonal()[picked])
    found = source.similarities(estimates, np.array([5]))[0, picked]
    np.testing.assert_allclose(found, correlations, atol=0.02)


@pytest.mark.parametrize("picks", [1, 6, 60], ids=["few users", "most users", "most entries"])
def test_the_sparse_field_is_the_same_product_whoever_a_history_reaches(picks, monkeypatch):
    monkeypatch.setattr(item_field, "_OVERHEAD", 0)
    root = sparse.random_array((300, 200), density=0.1, rng=0, format="csr", dtype="f")
    rows = sparse.random_array((4, 200), density=picks / 200, rng=1, dtype="f", format="csr")
    found = item_field._times_field({"root": root, "across": root.T.tocsr()}, rows)
    np.testing.assert_allclose(found, (rows @ root.T @ root).toarray(), rtol=1e-4)


@pytest.mark.parametrize(("rank", "scale", "items"), [(3, 0.3, 200), (64, 1000, 30)])
def test_the_low_rank_row_is_a_weighted_ridge_regression(rank, scale, items):
    """With a rank above the items and next to no prior, the system is all but singular."""
    data = timed_plays().take(timed_plays().item_index < items).reindex(range(300), range(items))
    estimates, scores = scores_of(pr.sources.LowRank(rank, 4, scale), data, users=np.arange(9))
    factors, rows = estimates["factors"].astype(float), dense(data)[:9]
    ridge = Ridge(scale**-2, fit_intercept=False, solver="svd")
    expected = [ridge.fit(factors, row, 1 + 4 * row).predict(factors) for row in rows]
    np.testing.assert_allclose(scores["preference, all alike"], expected, atol=0.02)
    units = factors / np.linalg.norm(factors, axis=1, keepdims=True).clip(min=1e-30)
    units *= data.item_counts[:, None] > 0
    np.testing.assert_allclose(scores["cosine, all alike"], rows @ units @ units.T, atol=1e-3)


def test_transitions_count_what_followed_by_its_lag():
    frame = timed_plays().to_frame()[["user", "item"]].sample(frac=1, random_state=0)
    data = pr.Interactions.from_frame(frame, items=range(200), ordered=True)
    counts = np.zeros((200, 200))
    for _, own in frame.groupby("user"):
        items = own["item"].to_numpy()
        for lag in range(1, 17):
            counts[items[:-lag], items[lag:]] += lag**-0.75
    _, scores = scores_of(pr.sources.Transitions(), data)
    np.testing.assert_allclose(scores["after, all alike"], dense(data) @ np.log1p(counts), 1e-4)
    roots = data.item_counts.clip(min=1) ** -0.5
    around = roots[:, None] * (counts + counts.T / 2) * roots
    np.testing.assert_allclose(scores["around, all alike"], dense(data) @ around, 1e-4)


def test_repeats_are_each_items_share_of_the_users_baskets():
    frame = shoppers(20)
    data = pr.Interactions.from_frame(frame, items=range(200))
    _, scores = scores_of(pr.sources.Repeats(), data, (PLAIN, Weighing(2)))
    counts = pd.crosstab(frame["user"], frame["item"]).reindex(columns=range(200), fill_value=0)
    np.testing.assert_allclose(scores["share"], counts / 11, 1e-5)
    np.testing.assert_allclose(scores["count"], np.log(counts.clip(lower=1)), 1e-5)


def test_popularity_sees_an_item_rise():
    frame = timed_plays().to_frame()
    frame.loc[frame["item"] == 7, "time"] = 39
    data = pr.Interactions.from_frame(frame, items=range(200))
    _, scores = scores_of(pr.sources.Popularity(), data)
    np.testing.assert_allclose(scores["share"], data.item_counts / len(data))
    assert scores["rise lately"].argmax() == 7


def test_content_is_ridge_regression_on_either_sides_features():
    random, plays = np.random.default_rng(0), timed_plays()
    items = pd.DataFrame({"genre": random.choice([*"abcde"], 200), "year": random.random(200)})
    users = pd.DataFrame({"job": random.choice([*"xyz"], 300)})
    data = plays.take(plays.item_index % 5 > 0).with_features(users, items)
    _, scores = scores_of(pr.sources.Content(), data)
    picks, is_warm, is_active = dense(data), data.item_counts > 0, data.user_counts > 0

    rows = feature_rows(items, is_warm).toarray()
    expected = Ridge(4, fit_intercept=False).fit(rows[is_warm], picks.T[is_warm]).predict(rows).T
    np.testing.assert_allclose(scores["new item, all alike"], expected * ~is_warm, atol=1e-3)
    np.testing.assert_allclose(scores["ridge"], expected * is_warm, atol=1e-3)
    rows = feature_rows(users, is_active).toarray()
    expected = Ridge(32, fit_intercept=False).fit(rows[is_active], picks[is_active]).predict(rows)
    np.testing.assert_allclose(scores["picks of like users"], expected, atol=1e-4)
