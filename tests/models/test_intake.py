import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import probrec as pr
from probrec import fitting
from probrec.core import intake
from tests import grid
from tests.grid import FRAME

from_frame, from_matrix = pr.Interactions.from_frame, pr.Interactions.from_matrix
MOSTLY_ONES = FRAME.assign(value=1 + (FRAME.index % 30 == 0))
OF_COUNTS = [pr.ImplicitMF(), pr.PoissonNMF(), pr.GaussianNMF(masked=False)]
OF_COUNTS += [pr.ItemKNN(implicit=True), pr.ImputedSVD(count_scale=1)]
OF_EITHER = [pr.UserKNN(), pr.ItemKNN(), pr.ImputedSVD(), pr.GaussianNMF()]


@pytest.mark.parametrize("model", OF_EITHER, ids=lambda model: type(model).__name__)
def test_a_model_of_either_kind_follows_the_data_or_refuses(model):
    with pytest.raises(ValueError, match='kind="counts"'):
        grid.quick_fit(model, from_frame(MOSTLY_ONES))
    for kind in ("ratings", "counts"):
        adapted = model.adapt(from_frame(MOSTLY_ONES, kind=kind))
        assert adapted.predicts_ratings == (kind == "ratings")


def test_a_model_of_one_kind_decides_it_and_so_what_is_relevant():
    train, test = pr.split(from_frame(MOSTLY_ONES))
    for model, kind, threshold in (
        (pr.ItemKNN(implicit=True), "counts", 1),
        (pr.GlobalMean(), "ratings", 1.75),
    ):
        fit = grid.quick_fit(model, train)
        assert (fit.data.kind, pr.evaluate(fit, test)["threshold"]) == (kind, threshold)
    popular = grid.quick_fit(pr.Popularity(), train)
    with pytest.raises(ValueError, match=r"threshold=.*kind="):
        pr.evaluate(popular, test)
    assert pr.evaluate(popular, test, threshold=1)["users_skipped"] == 0


@pytest.mark.parametrize("model", OF_COUNTS, ids=lambda model: type(model).__name__)
def test_dense_and_sparse_counts_are_taken_alike(model):
    matrix = grid.data().to_sparse()
    dense, stored = (intake.as_taken(model, from_matrix(m)) for m in (matrix.toarray(), matrix))
    assert dense.kind == "counts"
    pd.testing.assert_frame_equal(dense.to_frame(), stored.to_frame())


@pytest.mark.parametrize("model", [pr.MF(), pr.Biases(), pr.ChoiceAndRating()], ids=repr)
def test_stars_with_0_for_no_rating_are_not_fitted_as_they_stand(model):
    random = np.random.default_rng(0)
    matrix = random.integers(1, 6, (30, 20)) * (random.random((30, 20)) < 0.2)
    with pytest.raises(ValueError, match=r'% of the values are 0.*unrated=0.*kind="ratings"'):
        pr.fit(model, pr.split(from_matrix(matrix))[0])
    assert intake.as_taken(model, from_matrix(matrix, unrated=0)).value.all()
    assert len(intake.as_taken(model, from_matrix(matrix, kind="ratings"))) == matrix.size


def test_a_solver_for_a_model_that_takes_none_is_to_be_left_out():
    with pytest.raises(ValueError, match=r"EASE is computed directly\. Leave the solver out"):
        pr.fit(pr.EASE(), grid.data(), pr.ALS())


def test_a_zero_count_is_not_seen():
    matrix = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1]])
    dense, stored = (
        grid.quick_fit(pr.ImplicitMF(2, 1.0, 0.5), from_matrix(m)).recommend()
        for m in (matrix, sparse.csr_array(matrix))
    )
    assert sorted(dense[["user", "item"]].values.tolist()) == [[0, 1], [0, 2], [1, 2], [2, 0]]
    pd.testing.assert_frame_equal(dense, stored)


def test_a_zero_count_is_neither_popular_nor_known_but_is_an_outcome():
    frame = pd.DataFrame(
        {"user": [1, 2, 3, 1, 2], "item": list("aaabb"), "clicks": [0, 0, 0, 1, 1]}
    )
    fit = grid.quick_fit(pr.Popularity(), from_frame(frame))
    assert fit.recommend([3])["item"].tolist() == ["b", "a"]
    assert fit.predict(frame)["known"].tolist() == [False, False, False, True, True]
    assert len(intake.as_taken(pr.GaussianMF(), from_frame(frame))) == 5
    with pytest.raises(ValueError, match="kind="):
        grid.quick_fit(pr.Popularity(), from_frame(frame.rename(columns={"clicks": "value"})))
    with pytest.raises(ValueError, match="Every count is 0"):
        grid.quick_fit(pr.Popularity(), from_frame(frame[:3]))


@pytest.mark.parametrize(("kind", "expected"), [("counts", 6), ("ratings", 1)])
def test_fold_in_adds_a_count_and_replaces_a_rating(kind, expected):
    cell = FRAME[FRAME["value"] == 5][:1]
    fit = grid.quick_fit(pr.ItemKNN(), from_frame(FRAME, kind=kind))
    folded = fit.fold_in(from_frame(cell.assign(value=1)))
    assert folded.data.to_frame().merge(cell[["user", "item"]])["value"].tolist() == [expected]


@pytest.mark.parametrize(
    "name", ["GlobalMean", "Popularity", "ImputedSVD", "ItemKNN", "ImplicitMF", "PoissonNMF"]
)
def test_repeats_are_fitted_and_ranked_as_their_merged_cells(name):
    """Two rows for each cell, whose mean as ratings or sum as counts is the cell's value."""
    model = grid.MODELS[name]()
    kind = model.kind or "ratings"
    parts = [-0.5, 0.5] if kind == "ratings" else [1 - FRAME["value"], -1]
    twice = pd.concat(FRAME.assign(value=FRAME["value"] + part) for part in parts)
    fits = [
        grid.quick_fit(model, from_frame(frame, kind=kind, scale=(0, 6), context=context))
        for frame, context in ((twice, []), (FRAME, None))
    ]
    pd.testing.assert_frame_equal(*(fit.recommend() for fit in fits))
    tests = from_frame(pd.concat([grid.UNLISTED] * 2), context=[]), from_frame(grid.UNLISTED)
    assert len({pr.evaluate(fits[0], test)["ndcg@10"] for test in tests}) == 1


def test_a_model_of_listed_cells_keeps_repeats_and_lists_none_of_them():
    data = from_frame(pd.concat([FRAME, FRAME[::3]]), context=[])
    fit = grid.quick_fit(pr.Biases(noise_scale=1, bias_scale=0.5), data)
    assert len(fit.data) == len(data)
    listed = fit.recommend(k=50).sort_values(["user", "item"])
    np.testing.assert_array_equal(listed[["user", "item"]], grid.UNLISTED[["user", "item"]])


def test_returns_are_to_be_dropped_or_zeroed():
    data = from_frame(pd.DataFrame({"user": 1, "item": [1, 2, 3], "quantity": [3, -1, 2]}))
    with pytest.raises(ValueError, match=r"returns, drop them with data.take.*clip\(lower=0\).$"):
        grid.quick_fit(pr.ImplicitMF(), data)
    assert grid.quick_fit(pr.Popularity(), data).params["item_popularity"].tolist() == [1, 0, 1]


def test_weights_too_small_to_learn_from_are_refused():
    shares = np.random.default_rng(0).dirichlet(np.ones(len(FRAME)))
    for weight in (shares, 1e-6, 1 / FRAME.groupby("user")["item"].transform("size")):
        with pytest.raises(ValueError, match=r"weight / weight.mean\(\)"):
            grid.quick_fit(pr.GaussianMF(), grid.data(weight=weight), pr.Gibbs())
    assert len(grid.quick_fit(pr.GlobalMean(), grid.data(weight=shares)).data) == len(FRAME)
    intake.check_weights(grid.data(weight=shares / shares.mean()))
    intake.check_weights(pr.reweight(grid.data(), np.where(FRAME.index % 50, 1, 1e-6)))


def test_validation_on_strangers_is_refused():
    strangers = from_frame(FRAME.assign(user=FRAME["user"] + 100))
    with pytest.raises(ValueError, match=r"No validation user.*extend"):
        pr.tune(pr.ImputedSVD(), grid.data(), validation=strangers, progress=False)
    with pytest.raises(ValueError, match="No validation user"):
        grid.quick_fit(pr.GaussianMF(2, 0.6, 0.5, 0.7), grid.data(), validation=strangers)
    new_items = from_frame(FRAME.assign(item=FRAME["item"] + 100))
    with pytest.raises(ValueError, match="Every trial has the same rmse"):
        pr.tune(pr.ImputedSVD(), grid.data(), validation=new_items, progress=False)


def test_validation_is_refused_before_any_setting_is_searched_for(monkeypatch):
    monkeypatch.setattr(fitting, "choose", lambda *_: pytest.fail("The search ran."))
    unknown = from_frame(FRAME.assign(user=FRAME["user"] + 100))
    for model, message in [(pr.MF(), "not stopped early"), (pr.GaussianMF(), "No validation user")]:
        with pytest.raises(ValueError, match=message):
            grid.quick_fit(model, grid.data(), validation=unknown)


@pytest.mark.parametrize("options", [{"context": ["slot"]}, {"duplicates": "sum"}])
def test_a_saved_fit_keeps_context_and_single_events(options, tmp_path):
    log = pd.concat([FRAME, FRAME[::3]]).assign(time=lambda f: np.arange(len(f)), slot="top")
    fit = grid.quick_fit(pr.Biases(noise_scale=1, bias_scale=0.5), from_frame(log, **options))
    fit.save(tmp_path / "fit.npz")
    loaded = pr.load(tmp_path / "fit.npz").data.events()
    assert len(loaded) == len(log)
    pd.testing.assert_frame_equal(loaded.to_frame(), fit.data.events().to_frame())
