import numpy as np
import pandas as pd
import pytest
import surprise

import probrec as pr
from probrec.models.baselines import voting
from tests import grid

# Continuous values, so that no two neighbours tie.
FRAME = grid.FRAME.assign(value=lambda f: f.value + np.random.default_rng(0).random(len(f)))
FRAME = FRAME.rename(columns={"value": "rating"})
DATA = pr.Interactions.from_frame(FRAME)
DENSE = FRAME.pivot(index="user", columns="item", values="rating").to_numpy()
CLASSIC = {"shrinkage": 0, "min_overlap": 1, "base_weight": 0}
BOTH = pytest.mark.parametrize("kind", [pr.UserKNN, pr.ItemKNN])


def means(model, data=DATA, cells=grid.UNLISTED):
    return grid.quick_fit(model, data).predict(cells)["mean"].to_numpy()


@BOTH
@pytest.mark.parametrize(
    ("similarity", "name"),
    [("cosine",) * 2, ("pearson",) * 2, ("msd",) * 2, ("residual", "pearson_baseline")],
)
@pytest.mark.parametrize(
    ("center", "peer"),
    [("none", "KNNBasic"), ("mean", "KNNWithMeans"), ("biases", "KNNBaseline")],
)
def test_predictions_are_surprises(kind, similarity, name, center, peer):
    options = {"name": name, "user_based": kind is pr.UserKNN, "min_support": 4, "shrinkage": 0}
    biases = {"reg_u": 5, "reg_i": 5, "n_epochs": 20}
    algorithm = getattr(surprise, peer)(5, sim_options=options, bsl_options=biases, verbose=False)
    data = surprise.Dataset.load_from_df(FRAME, surprise.Reader())
    algorithm.fit(data.build_full_trainset())
    cells = grid.UNLISTED[["user", "item"]].to_numpy()
    expected = [algorithm.predict(*cell, clip=False).est for cell in cells]
    found = means(kind(5, similarity, center, **CLASSIC | {"min_overlap": 4}))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("center", "expected"), [("none", 2.364), ("mean", 2.664)])
def test_the_worked_predictions(center, expected):
    """Neighbours of similarity 0.9 and 0.2, of mean 3, gave 2 and 4; the user has mean 3.3."""

    def neighbour(cosine, rating):
        shared = [cosine, np.sqrt(1 - cosine**2)]
        return [*shared, rating, 12 - rating - sum(shared)]

    matrix = np.array([[6.6, 0, np.nan, np.nan], neighbour(0.9, 2), neighbour(0.2, 4)])
    model = pr.UserKNN(similarity="cosine", center=center, **CLASSIC)
    found = means(model, pr.Interactions.from_matrix(matrix, kind="ratings"), grid.cells([0], [2]))
    assert found == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize("similarity", ["centered", "adjusted", "vector"])
def test_the_other_similarities_and_their_damping(side, similarity):
    rows = DENSE if side == "user" else DENSE.T
    if similarity != "vector":
        rows = rows - np.nanmean(rows, axis=int(similarity == "centered"), keepdims=True)
    listed, rows = np.isfinite(rows) * 1.0, np.nan_to_num(rows)
    overlap = listed @ listed.T
    squares = rows**2 @ (np.ones_like(listed) if similarity == "vector" else listed).T
    expected = rows @ rows.T / np.sqrt(squares * squares.T)
    expected *= overlap / (overlap + 4) * np.minimum(overlap, 9) / 9
    expected[(overlap < 6) | np.eye(len(rows), dtype=bool)] = -np.inf
    model = pr.ItemKNN(40, similarity, shrinkage=4, significance=9, min_overlap=6, negative=True)
    fit = grid.quick_fit(model, DATA)
    found = fit.scorer.similar(side, np.arange(len(rows)))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("shared", "similarity"), [(1, "cosine"), (2, "pearson")])
def test_one_or_two_shared_items_do_not_make_twins(shared, similarity):
    matrix = np.array([[1, 2, np.nan], [4, 5, 5]])[:, 2 - shared :]
    data = pr.Interactions.from_matrix(matrix)
    naive = grid.quick_fit(pr.UserKNN(similarity=similarity, **CLASSIC), data)
    assert naive.similar_users(0)["similarity"].tolist() == pytest.approx([1])
    assert grid.quick_fit(pr.UserKNN(similarity=similarity), data).similar_users(0).empty


def test_an_opposite_user_votes_against_on_request():
    data = pr.Interactions.from_matrix(np.array([[2, 3, 4, np.nan], [5, 4, 1, 2]]))
    model, cell = pr.UserKNN(40, "pearson", "mean"), grid.cells([0], [3])
    assert means(model, data, cell) == pytest.approx(3)
    assert means(model.replace(negative=True), data, cell) == pytest.approx(4)


@BOTH
def test_counts_score_by_the_sum_of_their_nearest(kind, counts):
    train = counts[0]
    rows = np.log2(1 + train.to_sparse().toarray() / np.median(train.value))
    rows = rows if kind is pr.UserKNN else rows.T
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
    votes = (unit @ unit.T * (1 - np.eye(len(rows))))[:, :, None] * (rows > 0)
    nearest = np.argsort(-votes, axis=1)[:, :3]
    expected = np.take_along_axis(votes * rows, nearest, axis=1).sum(1)
    fit = grid.quick_fit(kind(3, shrinkage=0), train)
    found = fit.scorer.table(
        fit.scorer.condition(train.users), np.arange(train.n_users), slice(None)
    )
    np.testing.assert_allclose(found if kind is pr.UserKNN else found.T, expected, atol=1e-5)
    assert not fit.model.predicts_ratings


@BOTH
@pytest.mark.parametrize("center", ["none", "mean", "biases"])
def test_lists_explanations_and_blocks_of_any_size_agree(kind, center, monkeypatch):
    data = pr.Interactions.from_frame(FRAME.assign(weight=np.arange(len(FRAME)) % 3))
    fit = grid.quick_fit(kind(4, center=center), data)
    listed = fit.recommend(k=20)
    monkeypatch.setattr(voting, "_BLOCK_VALUES", 100)
    np.testing.assert_allclose(fit.predict(listed)["mean"], listed["score"], rtol=1e-6)
    for cell in listed[::40].itertuples():
        parts = fit.explain(cell.user, cell.item)
        assert parts["contribution"].sum() == pytest.approx(cell.score, rel=1e-6)
        assert len(parts) <= 1 + 4


@BOTH
def test_an_entry_of_weight_zero_is_left_out(kind):
    data = pr.Interactions.from_frame(FRAME.assign(weight=np.arange(len(FRAME)) % 4 > 0))
    np.testing.assert_allclose(means(kind(), data), means(kind(), DATA.take(data.weight > 0)))


@BOTH
def test_a_new_user_is_served_and_the_old_rows_stay(kind):
    fit = grid.quick_fit(kind(), DATA.take(DATA.user_index != 3))
    folded = fit.fold_in(pr.Interactions.from_frame(FRAME[FRAME["user"] == 3]))
    np.testing.assert_array_equal(folded.params["item_bias"], fit.params["item_bias"])
    cells = pd.DataFrame({"user": 3, "item": range(20)})
    np.testing.assert_allclose(folded.predict(cells)["mean"], means(kind(), DATA, cells), atol=0.1)


def test_settings_that_do_not_suit_the_data_are_refused():
    events = pr.Interactions.from_frame(FRAME[["user", "item"]])
    with pytest.raises(ValueError, match="needs ratings"):
        pr.fit(pr.ItemKNN(center="mean"), events)
    with pytest.raises(ValueError, match="Leave center"):
        pr.fit(pr.ItemKNN(center="mean", implicit=True), DATA)


@BOTH
@pytest.mark.parametrize("options", [{}, {"negative": True}, {"implicit": True}], ids=str)
def test_tied_neighbours_are_the_same_however_scores_are_asked_for(kind, options, monkeypatch):
    def scores():
        fit = grid.quick_fit(kind(3, **options), grid.data(value=1.0 + (grid.FRAME["value"] > 3)))
        lists = fit.recommend(k=20, seen=True).sort_values(["user", "item"])
        np.testing.assert_allclose(
            fit.predict(lists)["mean"], lists["score"].clip(*ends), atol=1e-5
        )
        return lists["score"]

    ends = (None, None) if "implicit" in options else (1, 2)
    options = {"implicit": False} | options
    kept = scores()
    monkeypatch.setattr(voting, "_MOST_KEPT", 0)
    np.testing.assert_allclose(scores(), kept, atol=1e-5)
