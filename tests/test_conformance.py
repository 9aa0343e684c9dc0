"""Inputs that break recommender libraries, over every model and solver.

Forms of files are in tests/data/test_reading.py, and damaged ones in tests/storage/test_storage.py.
"""

import contextlib
import inspect
import tracemalloc

import numpy as np
import optax
import pandas as pd
import pytest
from scipy import sparse

import probrec as pr
from probrec.core import Recommender
from probrec.models.base import Baseline
from probrec.serving.scorers import posterior_summary
from probrec.solvers import layouts
from probrec.solvers.solver import Solver
from tests import grid
from tests.grid import FRAME, UNLISTED, pairs

NON_NEGATIVE = ("ImplicitMF", "PoissonNMF", "GaussianNMF")
RANKING = ("ImplicitMF", "PoissonNMF", "Popularity", "EASE", "Choice")
OF_COUNTS = (*RANKING, "GaussianNMF", "ImputedSVD", "UserKNN", "ItemKNN")
RECKLESS = optax.sgd(1e4)
SOME_USERS = [0, 1, 2, 3, 4]


def cheap(pair):
    """Whether new shapes of data take little compiling."""
    return isinstance(pair.model, Baseline) or str(pair) == "GaussianMF-ALS"


def is_ordinal(pair):
    """Then new values need compiling too."""
    return pair.model_name in ("OrdinalMF", "MF")


def takes_new_values(pair):
    """Whether it is a default, and new values need no compiling."""
    return pair.is_default and not is_ordinal(pair)


SCORING_PATHS = {
    "ItemKNN-Direct": "a scorer of ratings",
    "Choice-Laplace": "a scorer of picks",
    "GaussianMF-ALS": "a product of factors",
    "GaussianMF-Gibbs": "the compiled story under every draw",
    "ChoiceAndRating-ALS": "a joined list",
}
"""Ids and filters meet a model only through these, and through a posterior's summary."""

scoring_paths = pairs(lambda pair: str(pair) in SCORING_PATHS, quick=lambda pair: True)


def means(fit, cells=UNLISTED):
    return fit.predict(cells)["mean"].to_numpy()


def lists(fit, users=SOME_USERS, k=50, **options):
    found = fit.recommend(users, k, **options)
    assert np.isfinite(found["score"]).all()
    for _, own in found.groupby("user"):
        assert own["rank"].tolist() == list(range(1, len(own) + 1))
        assert own["score"].is_monotonic_decreasing
    return {user: found["item"][found["user"] == user].tolist() for user in users}


def unseen(user):
    return UNLISTED["item"][UNLISTED["user"] == user].tolist()


def test_the_grid_holds_every_public_model_and_solver():
    def public(kind):
        classes = [getattr(pr, name) for name in pr.__all__]
        classes = [c for c in classes if inspect.isclass(c) and not inspect.isabstract(c)]
        return {c for c in classes if issubclass(c, kind)}

    assert {type(pair.model) for pair in grid.PAIRS} == public(Recommender)
    assert {type(pair.solver) for pair in grid.PAIRS} == public(Solver)
    assert SCORING_PATHS.keys() <= {str(pair) for pair in grid.PAIRS if pair.is_first}


# Faults that are caught as the data is built, so that no model meets them.


@pytest.mark.parametrize(
    ("column", "bad"), [("value", np.nan), ("value", np.inf), ("user", None), ("item", np.nan)]
)
def test_a_missing_value_or_id_is_counted_and_dropped_on_request(column, bad):
    frame = FRAME.astype({column: object if bad is None else float})
    frame.loc[[17, 40, 41], column] = bad
    with pytest.raises(ValueError, match=r'\b3 .*\b17\b.*missing="drop"'):
        pr.Interactions.from_frame(frame)
    kept = pr.Interactions.from_frame(frame, missing="drop").to_frame()
    pd.testing.assert_frame_equal(kept, FRAME.drop([17, 40, 41]).reset_index(drop=True))


def test_a_repeated_cell_is_named_and_events_are_counted():
    frame = pd.DataFrame({"user": [7, 8, 7], "item": ["a", "a", "a"], "value": [1, 2, 4]})
    with pytest.raises(ValueError, match=r"user 7, item 'a'.*last.*mean.*sum"):
        pr.Interactions.from_frame(frame)
    for choice, expected in {"last": 4, "mean": 2.5, "sum": 5}.items():
        merged = pr.Interactions.from_frame(frame, duplicates=choice)
        assert merged.to_sparse().toarray().tolist() == [[expected], [2]]
    events = pr.Interactions.from_frame(frame[["user", "item"]])
    assert events.to_sparse().toarray().tolist() == [[2], [1]]


# Ids and columns


@scoring_paths
def test_a_whole_float_is_its_integer_and_text_is_not(pair):
    fit = pair.fitted
    np.testing.assert_array_equal(means(fit, UNLISTED.astype(float)), means(fit))
    for ask in (
        lambda: fit.predict(UNLISTED.astype({"item": str})),
        lambda: fit.recommend(["1"]),
        lambda: fit.recommend([1], exclude=["1"]),
        lambda: fit.recommend([1], exclude=grid.cells(["1"], [1])),
        lambda: fit.recommend([1], candidates=["1"]),
        lambda: fit.fold_in(grid.newcomer(name="3")),
        lambda: pr.evaluate(fit, pr.Interactions.from_frame(UNLISTED.astype({"user": str}))),
    ):
        with pytest.raises(ValueError, match=r"\(text\) is not of the type.*\(number\)"):
            ask()
    with pytest.raises(ValueError, match=r"1 user id.* missing"):
        fit.predict(grid.cells([1, None], [1, 1]))


TEXT = ["007", "7", "0439X", "NA", "nan", "7.0", "映画", "فيلم", "=1+1", "a\0"]
TEXT += [f"id{n}" for n in range(30 - len(TEXT))]
NUMBERS = [5, -1, 0, 2, 1, *(9 * 10**18 + n for n in range(25))]


@scoring_paths
@pytest.mark.parametrize(("users", "items"), [(TEXT, NUMBERS), (NUMBERS, TEXT)], ids=["a", "b"])
def test_ids_are_distinct_never_positions_and_come_back_as_given(pair, users, items, tmp_path):
    def renamed(frame):
        names = {"user": users, "item": items}
        return frame.assign(**{side: [names[side][n] for n in frame[side]] for side in names})

    data = pr.Interactions.from_frame(renamed(FRAME), users=users, items=items[:20])
    pair.fit(data).save(tmp_path / "fit.npz")
    fit = pr.load(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(
        fit.predict(renamed(UNLISTED)), renamed(pair.fitted.predict(UNLISTED))
    )
    pd.testing.assert_frame_equal(
        fit.recommend(users[:5], 50), renamed(pair.fitted.recommend(SOME_USERS, 50))
    )
    with pytest.raises(ValueError, match="is not of the type"):
        fit.predict(grid.cells([1], [1]))


@scoring_paths
def test_columns_are_found_by_name(pair):
    frame = UNLISTED[["value", "item", "user"]].set_axis(["Rating", "MovieID", "USER"], axis=1)
    np.testing.assert_array_equal(means(pair.fitted, frame), means(pair.fitted))
    with pytest.raises(ValueError, match=r"MovieID.*ItemID"):
        pair.fitted.predict(frame.assign(ItemID=0))


@scoring_paths
def test_test_data_built_apart_is_matched_by_raw_id(pair):
    part = UNLISTED[(UNLISTED["user"] % 7 == 3) & (UNLISTED["item"] > 2)][::-1]
    apart = pr.Interactions.from_frame(part, items=range(25, 2, -1))
    aligned = pr.Interactions.from_frame(part, users=range(30), items=range(20))
    np.testing.assert_allclose(means(pair.fitted, apart), means(pair.fitted)[part.index], 1e-6)
    pd.testing.assert_series_equal(
        pr.evaluate(pair.fitted, apart), pr.evaluate(pair.fitted, aligned), rtol=1e-2
    )


@pairs(every=True)
def test_an_unknown_id_is_predicted_from_the_prior(pair):
    fit = pair.fitted
    cells = grid.cells([*range(30), *[-1] * 20, 99], [*[-1] * 30, *range(20), 99])
    predicted = fit.predict(cells)
    assert not predicted["known"].any()
    assert fit.predict(UNLISTED)["known"].all()
    assert np.isfinite(predicted["mean"]).all()
    if fit.model.predicts_ratings:
        assert predicted["mean"].mean() == pytest.approx(FRAME["value"].mean(), abs=0.5)
    if fit.is_posterior:
        wide, narrow = (fit.predict(c, 0.9, of="mean")["sd"].mean() for c in (cells, FRAME))
        assert wide > narrow


@pairs()
def test_an_unknown_user_gets_a_sound_list_that_is_not_personal(pair):
    found = lists(pair.fitted, [-1, 99])
    assert found[-1] == found[99]
    assert sorted(found[99]) == list(range(20))
    merit = FRAME.groupby("item")["value"].agg("size" if pair.model_name in RANKING else "mean")
    assert merit[found[99][0]] >= merit.nlargest(2).min()


# Lists


@scoring_paths
def test_a_short_list_is_not_padded(pair):
    found = lists(pair.fitted)
    assert found[0] == []
    assert {user: sorted(found[user]) for user in found} == {user: unseen(user) for user in found}
    assert lists(pair.fitted, candidates=[]) == {user: [] for user in SOME_USERS}


@scoring_paths
def test_filters_are_honoured(pair):
    fit, whole = pair.fitted, lists(pair.fitted)
    firsts = grid.cells(SOME_USERS[1:], [whole[user][0] for user in SOME_USERS[1:]])
    assert lists(fit, k=1, exclude=firsts) == {user: whole[user][1:2] for user in whole}
    candidates = [3, 3, 4, 5, 6, 7, 8, 99]
    expected = {user: [item for item in whole[user] if item in {4, 5, 6, 7, 8}] for user in whole}
    assert lists(fit, candidates=candidates, exclude=[3]) == expected


def test_a_posteriors_summary_pads_no_list_and_honours_filters(monkeypatch):
    pair = grid.Pair("GaussianMF", "Gibbs")
    monkeypatch.setattr(posterior_summary, "_FEWEST_SCORES", 0)
    monkeypatch.setattr(posterior_summary, "_COST", 0)
    assert posterior_summary.if_worthwhile(pair.fitted.scorer.draws, 1, 1, {})
    test_a_short_list_is_not_padded(pair)
    test_filters_are_honoured(pair)


@scoring_paths
def test_gaps_in_a_list_are_not_hits_and_users_with_nothing_relevant_are_counted(pair):
    assert len(unseen(1)) < 10
    test = grid.cells([1, 4], [unseen(1)[0], unseen(4)[0]]).assign(value=[5, 1])
    found = pr.evaluate(pair.fitted, pr.Interactions.from_frame(test), threshold=4)
    assert found["precision@10"] == pytest.approx(0.1)
    assert found["recall@10"] == found["hit@10"] == 1
    assert found["users_ranked"] == found["users_skipped"] == 1


# Values


def assert_predicted_as_well_as_one_to_five(pair, low, high):
    unit = (high - low) / 4
    data = grid.data(value=low + unit * (FRAME["value"] - 1))
    model = pair.model
    if pair.model_name == "GaussianNMF":
        model = model.replace(prior_scale=model.prior_scale * unit**0.5)
    if pair.model_name == "MNAR":
        ratings = pr.GaussianMF(2, 0.6 * unit, 0.5 * unit**0.5, 0.7 * unit)
        model = model.replace(ratings=ratings, slope=model.slope / unit)
    fit = grid.quick_fit(model, data, pair.solver)
    predicted = means(fit)
    assert len(fit.data) == len(FRAME)
    assert low <= predicted.min() <= predicted.max() <= high
    error, usual = (
        np.sqrt(np.mean((values - UNLISTED["value"]) ** 2))
        for values in (1 + (predicted - low) / unit, means(pair.fitted))
    )
    assert error < 1.1 * usual
    assert usual < UNLISTED["value"].std() * (1.05 if pair.model_name == "GlobalMean" else 0.8)


@pairs(lambda pair: pair.model_name not in RANKING, quick=takes_new_values)
@pytest.mark.parametrize("high", [4, 100])
def test_a_rating_scale_from_zero(pair, high):
    assert_predicted_as_well_as_one_to_five(pair, 0, high)


@pairs(lambda pair: pair.model_name not in RANKING + NON_NEGATIVE, quick=takes_new_values)
def test_a_rating_scale_around_zero(pair):
    assert_predicted_as_well_as_one_to_five(pair, -10, 10)


def assert_sensible(fit):
    """Every number is finite, and ratings are near the training values even before clipping."""
    assert all(np.isfinite(values).all() for values in fit.params.values())
    entries = fit.data.to_frame()
    cells = pd.concat([entries[["user", "item"]], grid.cells([-1], [-1])])
    predicted = fit.predict(cells, 0.9 if fit.is_posterior else None, of="mean")
    assert np.isfinite(predicted.select_dtypes(float)).all(axis=None)
    scored = entries.merge(fit.recommend(k=50, seen=True))
    assert len(scored) == len(entries)
    assert np.isfinite(scored["score"]).all()
    if fit.model.predicts_ratings:
        assert predicted["mean"].between(entries["value"].min(), entries["value"].max()).all()
    if fit.model.predicts_ratings and fit.choice is None:  # Else a score is a probability.
        error = (scored["score"] - scored["value"]).abs().mean()
        assert error < 0.5 * (entries["value"].max() or 1)


@pairs(quick=takes_new_values)
@pytest.mark.parametrize("value", [0, 4])
def test_equal_ratings(pair, value):
    assert_sensible(pair.fit(grid.data(value=value)))


@pairs(quick=cheap)
def test_one_entry(pair):
    assert_sensible(pair.fit(pr.Interactions.from_frame(FRAME[:1])))


@pairs(quick=lambda pair: isinstance(pair.model, Baseline))
def test_one_user(pair):
    assert_sensible(pair.fit(pr.Interactions.from_frame(FRAME[:20])))


@pairs(quick=cheap)
def test_an_identity_matrix_at_a_rank_above_its_size(pair):
    matrix = sparse.eye_array(10) if pair.model_name in RANKING else np.eye(10)
    model = pair.model if pair.model_name == "Biases" else grid.changed(pair.model, rank=15)
    assert_sensible(grid.quick_fit(model, pr.Interactions.from_matrix(matrix), pair.solver))


@pairs(lambda pair: not is_ordinal(pair))
def test_a_user_and_an_item_whose_ratings_are_all_zero(pair):
    data = grid.data(value=FRAME["value"].where((FRAME["user"] != 3) & (FRAME["item"] != 3), 0))
    model = grid.changed(pair.model, similarity="cosine", center="none")
    assert_sensible(grid.quick_fit(model, data, pair.solver))


@pairs(lambda pair: pair.model_name in NON_NEGATIVE, quick=lambda pair: True)
def test_negative_values_to_a_model_of_counts_name_a_suitable_model(pair):
    with pytest.raises(ValueError, match=r"negative.*GaussianMF"):
        pair.fit(grid.data(value=FRAME["value"] - 3))


@pairs(
    lambda pair: pair.model_name == "OrdinalMF" and pair.solver_name in ("SVI", "MAP", "NUTS"),
    quick=lambda pair: True,
)
def test_hundreds_of_levels_to_the_ordinal_model_name_a_suitable_model(pair):
    for model in (pair.model, pr.MNAR(pair.model, slope=0.1)):
        with pytest.raises(ValueError, match=r"300.*GaussianMF"):
            grid.quick_fit(model, grid.data(value=np.arange(len(FRAME)) % 300), pair.solver)


@pytest.fixture(scope="module")
def plays():
    """(train, test): each user plays mostly one of two genres, up to 350,000 times an item."""
    random = np.random.default_rng(0)
    same_genre = np.arange(80)[:, None] % 2 == np.arange(60) % 2
    played = random.random((80, 60)) < np.where(same_genre, 0.5, 0.02)
    counts = np.ceil(random.lognormal(5, 2, played.shape)).clip(max=350_000)
    train, test = pr.split(pr.Interactions.from_matrix(np.where(played, counts, np.nan)))
    train.value[::200] = 350_000
    return train, test


@pairs(lambda pair: pair.model_name in set(OF_COUNTS) - {"Popularity"})
def test_huge_play_counts_give_good_lists_with_the_default_scales(pair, plays):
    train, test = plays
    fit = grid.quick_fit(grid.changed(type(pair.model)(), rank=2), train, pair.solver)
    popular = grid.quick_fit(pr.Popularity(), train)
    found, floor = (pr.evaluate(f, test)["ndcg@10"] for f in (fit, popular))
    assert found > 1.5 * floor


# Size

OF_CHOICE = {"EASE": (2000, 500), "Choice": (9000, 4000), "ChoiceAndRating": (9000, 4000)}
"""Items, and bytes an entry. EASE holds items by items, and Choice hundreds of numbers a row."""


def assert_linear_memory(pair, users, items, bytes_an_entry):
    """One item has an entry from every user, and one user has one for every item."""
    user, item = np.r_[0:users, 1:items], np.r_[np.zeros(users, int), 1:items]
    frame = grid.cells(user, item).assign(value=1 + user % 5)
    data = pr.Interactions.from_frame(frame)
    model = grid.changed(pair.model, noise_scale=1, prior_scale=0.5, bias_scale=0.5)
    solver = grid.changed(pair.solver, sweeps=2, steps=2, warmup=1, draws=2, batch_size=10**6)
    with at_most(bytes_an_entry * len(data)):
        fit = grid.quick_fit(model, data, solver)
        assert np.isfinite(means(fit, frame[-100:])).all()
        assert len(fit.recommend([5], 3)) == 3


@pairs(
    lambda pair: pair.is_default and pair.model_name not in OF_CHOICE,
    quick=lambda pair: False,
    long=["MF", "MNAR", "OrdinalMF"],
)
def test_an_item_that_a_million_users_rated_takes_linear_memory(pair):
    """A users-by-items array, or users by the longest row, would be 40 GB or more."""
    assert_linear_memory(pair, 10**6, 10**4, 500)


@pairs(lambda pair: pair.model_name in OF_CHOICE, lambda pair: False, long=["ChoiceAndRating"])
def test_an_item_that_100_000_users_picked_takes_linear_memory(pair):
    """Users by items would be twice the bound or more, even at a byte a cell."""
    assert_linear_memory(pair, 10**5, *OF_CHOICE[pair.model_name])


@pairs(lambda pair: "KNN" in pair.model_name)
def test_neighbours_of_60_000_users_of_two_items_take_linear_memory(pair):
    ratings = np.random.default_rng(0).integers(1, 6, (60_000, 2)).astype(float)
    ratings[:200, 1] = np.nan
    data = pr.Interactions.from_matrix(ratings)
    with at_most(2000 * len(data)):  # Users by users would be 120,000 bytes an entry.
        fit = grid.quick_fit(pair.model.replace(min_overlap=1), data)
        assert fit.recommend(range(300))["item"].tolist() == [1] * 200


@contextlib.contextmanager
def at_most(size):
    """Hold NumPy's and Python's peak allocation to so many bytes."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


# Running


@pytest.mark.slow
@pytest.mark.parametrize("solver", pr.solvers_for(pr.Biases())[1:])
def test_every_solver_fits_a_model_with_no_factors(solver):
    expected = means(grid.fitted("Biases", "ALS"))
    np.testing.assert_allclose(means(grid.fitted("Biases", solver)), expected, atol=0.3)


@pairs(
    lambda pair: {"optimizer", "learning_rate"} & pair.solver.fields().keys(),
    quick=lambda pair: str(pair) == "GaussianMF-SGD",
)
def test_a_learning_rate_that_diverges_is_an_error_with_the_remedy(pair):
    solver = grid.changed(pair.solver, optimizer=RECKLESS, learning_rate=50.0)
    with pytest.raises(ValueError, match=r"diverged.*Lower the.* learning rate"):
        grid.quick_fit(pair.fitted.model, grid.data(), solver)


@pairs()
def test_the_same_seed_gives_the_same_result(pair):
    """tests/test_leaks.py holds every other pair to it too."""
    np.testing.assert_equal(pair.fit(grid.data()).params, pair.fitted.params)
    if not isinstance(pair.model, Baseline) and pair.model_name != "Biases":
        assert not np.array_equal(means(pair.fit(grid.data(), seed=1)), means(pair.fitted))


@pairs(lambda pair: pair.solver_name in ("ALS", "Gibbs", "Multiplicative", "HALS"), quick=cheap)
def test_the_same_seed_gives_the_same_result_on_threads(pair, monkeypatch):
    monkeypatch.setattr(layouts, "_ENTRIES_PER_THREAD", 50)
    first, second = (pair.fit(grid.data()) for _ in range(2))
    np.testing.assert_equal(first.params, second.params)


@pytest.mark.arviz
@pairs(every=True)
def test_a_loaded_fit_answers_identically(pair, tmp_path):
    pair.fitted.save(tmp_path / "fit.npz")
    both = pair.fitted, pr.load(tmp_path / "fit.npz")
    interval = 0.9 if both[0].is_posterior else None
    assert len({(fit.model, fit.solver, fit.seed, repr(fit)) for fit in both}) == 1
    cells = grid.cells([3, 4, -1], [-1, 5, 5])
    pd.testing.assert_frame_equal(
        *(fit.predict(cells, interval, of="mean") for fit in both), check_exact=True
    )
    pd.testing.assert_frame_equal(*(fit.recommend([3, -1], 50) for fit in both), check_exact=True)
    np.testing.assert_equal(*(fit.fold_in(grid.newcomer()).params for fit in both))
    if interval:
        first, second = (fit.to_arviz() for fit in both)
        assert first.posterior.equals(second.posterior)
        assert np.isfinite(first.posterior["prediction"]).all()
