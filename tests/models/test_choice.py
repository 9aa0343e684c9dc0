"""EASE and Choice, against dense formulas and on simulations with a known structure."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn.linear_model import Ridge

import probrec as pr
from probrec.models.choice import estimation, field, sequence
from probrec.models.choice.blend import NOTHING, Blend
from probrec.ops import gram, memory
from probrec.serving.query import Histories
from tests.grid import quick_fit

FULL = Blend(
    field=(1, 0.5, 0, 0.7, 0),
    low_rank=(0.3, 0, 0.2, 0, 0),
    after=(0, 0, 0.1, 0, 0),
    before=(0.02, 0, 0, 0, 0),
    gains=(1, 2, 1, 0.5, 1, 1, 3, 0.7),
    exponent=0.1,
    trend=2,
)


def everything(fit):
    users, items = np.indices(fit.data.shape).reshape(2, -1)
    cells = pd.DataFrame({"user": fit.data.users[users], "item": fit.data.items[items]})
    return fit.predict(cells)["mean"].to_numpy().reshape(fit.data.shape)


def dense(data):
    return data.to_sparse().sign().toarray().astype(float)


def ndcg(model, train, test):
    return pr.evaluate(quick_fit(model, train), test, metrics=["ndcg@10"])["ndcg@10"]


@pytest.fixture(scope="module")
def plays():
    frame = pr.simulate_counts(300, 200, 6000, rank=4).to_frame()
    time = np.random.default_rng(0).integers(40, size=len(frame))
    return pr.Interactions.from_frame(frame.assign(time=time), items=range(200), kind="counts")


@pytest.fixture(params=["exact", "sparse"])
def path(request, monkeypatch):
    monkeypatch.setattr(field, "MOST_EXACT", 10**4 if request.param == "exact" else 0)
    return request.param


@given(st.integers(1, 600), st.integers(1, 600), st.floats(0.5, 100))
@settings(max_examples=15, deadline=None, derandomize=True)
def test_the_precision_is_numpys_inverse_from_either_side(height, width, ridge):
    matrix = sparse.random_array((height, width), density=0.05, rng=0, dtype="f", format="csr")
    expected = np.linalg.inv(np.eye(width) + (matrix.T @ matrix).toarray() / ridge)
    found = gram.precision(matrix, ridge)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_the_leading_eigenvalues_are_numpys(plays):
    matrix = dense(plays)
    values, vectors = gram.leading(sparse.csr_array(matrix.astype("f")), 32)
    np.testing.assert_allclose(values[:4], np.linalg.eigvalsh(matrix.T @ matrix)[:-5:-1], 1e-3)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(32), atol=1e-5)


def test_ease_is_each_items_ridge_regression_on_the_others(plays):
    fit, matrix = quick_fit(pr.EASE(20), plays), dense(plays)
    scores = everything(fit)
    for item in (0, 17, 199):
        others = np.delete(matrix, item, 1)
        peer = Ridge(20, fit_intercept=False).fit(others, matrix[:, item])
        np.testing.assert_allclose(scores[:, item], peer.predict(others), atol=1e-4)


def test_eases_neighbours_are_by_partial_correlation(plays):
    matrix = dense(plays)
    precision = np.linalg.inv(matrix.T @ matrix + 20 * np.eye(200))
    partial = -precision[5] / np.sqrt(precision[5, 5] * precision.diagonal())
    found = quick_fit(pr.EASE(20), plays).similar_items(5, 3)
    np.testing.assert_allclose(found["similarity"], np.sort(partial)[:-4:-1], atol=1e-4)


def test_eases_penalty_is_chosen_well(plays):
    train, test = pr.split(plays)
    fixed = [ndcg(pr.EASE(penalty), train, test) for penalty in (1, 30, 100, 300, 10_000)]
    assert ndcg(pr.EASE(), train, test) > 0.95 * max(fixed) > fixed[0]


def test_ease_refuses_a_catalogue_that_is_too_large():
    data = pr.Interactions.from_frame(pd.DataFrame({"user": [0], "item": 0}), items=range(10**6))
    with pytest.raises(ValueError, match=r"4,000.0 GB.*Use Choice"):
        pr.fit(pr.EASE(), data)


@pytest.mark.parametrize("model", [pr.EASE(20), pr.Choice(2, blend=FULL)], ids=["EASE", "Choice"])
def test_memory_is_checked_for_a_fit_and_not_for_a_request(model, plays, monkeypatch):
    fit = quick_fit(model, plays)
    monkeypatch.setattr(memory, "capacity", lambda on_device: 1000)
    assert len(fit.recommend(history=plays.to_frame()[:1].assign(user=900), k=3)) == 3
    with pytest.raises(ValueError, match=f"{type(model).__name__} (on 200 items )?needs about"):
        quick_fit(model, plays)


def log_odds(blend, sums, picks):
    (a, b, c, d, e, f), n = blend.link, np.log1p(picks)[:, None]
    bent = np.arcsinh(sums * np.exp(c + d * n))
    return a + b * n + e * bent + f * bent * np.abs(bent)


def test_the_field_is_the_posterior_mean_of_the_signal(plays, path):
    blend = NOTHING.replace(field=(1, 0, 0, 0, 0), link=(-3, 0.1, 2, -0.2, 1.5, 0.1))
    fit, matrix = quick_fit(pr.Choice(2, blend=blend), plays), dense(plays)
    rows = matrix * matrix.sum(0).clip(min=1) ** -0.25
    scaled = rows * matrix.sum(1, keepdims=True).clip(min=1) ** -0.2
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    last = fit.params["variances"][-1]
    assert last == pytest.approx(values[-128], rel=0.03)
    gains = values / (1.5 * last + (values if path == "exact" else values.clip(min=last)))
    expected = log_odds(blend, rows @ (vectors * gains) @ vectors.T, matrix.sum(1))
    tolerance = 1e-3 if path == "exact" else 0.05
    np.testing.assert_allclose(special.logit(everything(fit)), expected, atol=tolerance)


@pytest.mark.parametrize("picks", [1, 6, 60], ids=["few users", "most users", "most entries"])
def test_the_sparse_field_is_the_same_product_whoever_a_history_reaches(picks):
    matrix = sparse.random_array((300, 200), density=0.1, rng=0, format="csr").sign().astype("f")
    params = field.estimate(matrix) | {"item_field": np.zeros((200, 0))}
    rows = sparse.random_array((4, 200), density=picks / 200, rng=1, dtype="f", format="csr")
    scaled = params["user_scale"][:, None] * matrix.toarray() * params["item_scale"]
    expected = rows @ (scaled.T @ scaled) / (2.5 * params["variances"][-1])
    np.testing.assert_allclose(field.Field(params, matrix).rough(rows), expected, rtol=1e-4)


def test_the_low_rank_part_is_implicit_mf(plays):
    blend = NOTHING.replace(low_rank=(1, 0, 0, 0, 0))
    fit, matrix = quick_fit(pr.Choice(3, 4, 0.3, blend), plays), dense(plays)
    items = fit.params["item_factors"].astype(float)
    peers = [Ridge(0.3**-2, fit_intercept=False).fit(items, row, 1 + 4 * row) for row in matrix[:9]]
    expected = log_odds(blend, np.array([p.predict(items) for p in peers]), matrix[:9].sum(1))
    np.testing.assert_allclose(special.logit(everything(fit)[:9]), expected, atol=1e-3)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1, max_size=30))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_an_age_is_a_rank_among_the_users_own_times(entries):
    frame = pd.DataFrame(entries, columns=["user", "time"]).assign(item=range(len(entries)))
    histories = Histories.of(pr.Interactions.from_frame(frame))
    age = frame.groupby("user")["time"].transform(lambda t: stats.rankdata(-t) - 1.0)
    found = sequence.profiles(histories, np.ones(5, bool))[3]
    np.testing.assert_allclose(found, 2 ** (-age[histories.item] / 4), 1e-5)


def test_lists_predictions_histories_and_explanations_agree(plays, path, tmp_path):
    quick_fit(pr.Choice(2, blend=FULL), plays).save(tmp_path / "fit")
    fit = pr.load(tmp_path / "fit")
    listed = fit.recommend([3, 8, -1], 5)
    np.testing.assert_allclose(fit.predict(listed)["mean"], listed["score"], 1e-4)
    parts = fit.explain(3, listed["item"][0])
    assert parts["contribution"].sum() == pytest.approx(listed["score"][0], 1e-4)
    frame = plays.to_frame()
    twin = frame[frame["user"] == 3].assign(user=900)[::-1]
    assert sorted(parts["because"].dropna()) == sorted(twin["item"])
    folded = fit.fold_in(twin)
    for found in (fit.recommend(history=twin, k=5), folded.recommend([900], 5)):
        np.testing.assert_allclose(found["score"], listed["score"][:5], 1e-4)
    np.testing.assert_allclose(everything(folded)[:-1], everything(fit), 1e-4)


def test_a_new_item_is_listed_for_those_who_would_pick_it(plays, path):
    frame = plays.to_frame()
    item = frame["item"].value_counts().index[20]
    whole, is_it = quick_fit(pr.Choice(2, blend=Blend()), plays), frame["item"] == item
    without = quick_fit(whole.model, pr.Interactions.from_frame(frame[~is_it], kind="counts"))
    folded = without.fold_in(frame[is_it])
    cells = pd.DataFrame({"user": np.setdiff1d(frame["user"], frame["user"][is_it]), "item": item})
    assert np.corrcoef(*(fit.predict(cells)["mean"] for fit in (whole, folded)))[0, 1] > 0.9


def test_the_order_of_the_entries_does_not_matter(plays):
    shuffled = plays.take(np.random.default_rng(0).permutation(len(plays)))
    fits = (quick_fit(pr.Choice(2, blend=FULL), data) for data in (plays, shuffled))
    np.testing.assert_allclose(*map(everything, fits), 1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.1, 0.3])
def test_probabilities_are_calibrated_to_the_split(share):
    train, test = pr.split(pr.simulate_counts(800, 300, 25_000, rank=4), share)
    unseen = dense(train) == 0
    chances, picked = everything(quick_fit(pr.Choice(4), train))[unseen], dense(test)[unseen]
    quarter = np.empty(len(chances), int)  # Each holds a quarter of the expected picks.
    quarter[chances.argsort()] = 3.999 * np.sort(chances).cumsum() / chances.sum()
    np.testing.assert_allclose(np.bincount(quarter, chances), np.bincount(quarter, picked), 0.2)


def test_known_multiples_and_a_known_link_are_recovered():
    random, lifted = np.random.default_rng(0), np.array([True, True, False])
    values, popularity = random.gamma(1, size=(4000, 30, 3)), random.normal(2, 1, (4000, 30))
    sums = np.exp(0.3 * popularity) * (values[..., :2] @ [0.2, 1]) + 2 * values[..., 2]
    best = (2 * np.arcsinh(sums) + random.gumbel(size=sums.shape)).argmax(1)
    hits = np.eye(30)[best]
    found, exponent = estimation.multiples(values, lifted, popularity, hits, hits > -1, 0.0)
    np.testing.assert_allclose([*found / found[1], exponent], [0.2, 1, 2, 0.3], rtol=0.2)

    truth, picks = Blend(link=(-6, 0.3, 1, -0.2, 1, 0.1)), random.integers(1, 50, 4000)
    chances = special.expit(log_odds(truth, sums, picks))
    held = random.random(sums.shape) < chances / (chances + 2)
    columns = np.broadcast_arrays(sums, np.log1p(picks)[:, None], 1.0, held, 2.0)
    fitted = Blend(link=estimation.link(*(a.ravel().astype("f") for a in columns)))
    errors = fitted.probability(sums.copy(), picks[:, None]) - chances
    assert np.abs(errors).mean() < 0.05 * chances.mean()


def test_what_comes_next_is_learned_from_times():
    random = np.random.default_rng(0)
    walks = (random.integers(200, size=(400, 1)) + random.integers(1, 3, (400, 15)).cumsum(1)) % 200
    users, times = np.indices(walks.shape).reshape(2, -1)
    frame = pd.DataFrame({"user": users, "item": walks.ravel(), "time": times})
    train, test = pr.split(pr.Interactions.from_frame(frame), 1, by="latest")
    assert ndcg(pr.Choice(2), train, test) > 0.75  # The best possible is (1 + 0.63) / 2.
    assert ndcg(pr.EASE(20), train, test) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("model", [pr.Choice(), pr.ImplicitMF()], ids=["Choice", "ImplicitMF"])
def test_sparse_events_with_no_tastes_are_ranked_as_well_as_by_popularity(model):
    random, weights = np.random.default_rng(0), 1 / np.arange(5, 505)
    items = random.choice(500, 16_000, p=weights / weights.sum())
    frame = pd.DataFrame({"user": random.integers(1500, size=len(items)), "item": items})
    train, test = pr.split(pr.Interactions.from_frame(frame), 0.6)
    assert ndcg(model, train, test) > 0.93 * ndcg(pr.Popularity(), train, test)


def test_a_fitted_model_is_fitted_again_with_no_search(plays):
    first = quick_fit(pr.Choice(2), plays)
    assert first.model.blend != Blend()
    np.testing.assert_allclose(everything(quick_fit(first.model, plays)), everything(first), 1e-5)


def test_on_sparse_tastes_choice_is_as_good_as_its_low_rank_part():
    train, test = pr.split(pr.simulate_counts(800, 300, 25_000, rank=4), 0.8)
    assert ndcg(pr.Choice(4), train, test) > 0.98 * ndcg(pr.ImplicitMF(4), train, test)
