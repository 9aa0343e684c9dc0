"""Each mapping of docs/migrating.md, followed as written, against the library that it maps."""

import numpy as np
import pandas as pd
import pytest
import surprise
import threadpoolctl
from scipy import sparse
from surprise import model_selection

import probrec as pr
from tests import grid

# Continuous values, so that no two neighbours tie.
FRAME = grid.FRAME.assign(
    value=lambda f: 1 + 0.8 * (f.value - np.random.default_rng(0).random(len(f)))
)
DATA = pr.Interactions.from_frame(FRAME, scale=(1, 5))
CLASSIC = {"similarity": "msd", "min_overlap": 1, "shrinkage": 0, "base_weight": 0}
STRANGERS = grid.cells([99, 0, 99], [0, 99, 99])


def dataset(frame=FRAME):
    return surprise.Dataset.load_from_df(frame, surprise.Reader(rating_scale=(1, 5)))


def theirs(algorithm, cells=grid.UNLISTED, frame=FRAME):
    algorithm.fit(dataset(frame).build_full_trainset())
    asked = [(user, item, 0) for user, item in zip(cells["user"], cells["item"], strict=True)]
    return pd.DataFrame(algorithm.test(asked))


def ours(model, solver=None, cells=grid.UNLISTED, data=DATA):
    return grid.quick_fit(model, data, solver).predict(cells)


def distance(first, second):
    return np.sqrt(np.mean((first["mean"] - second["est"]) ** 2))


@pytest.mark.parametrize("kind", [pr.UserKNN, pr.ItemKNN])
@pytest.mark.parametrize(
    ("peer", "center"), [("KNNBasic", "none"), ("KNNWithMeans", "mean"), ("KNNBaseline", "biases")]
)
def test_neighbours_with_surprises_defaults(kind, peer, center):
    """tests/models/test_neighbours.py has the other similarities, `k` and `min_support`."""
    sparse_frame = FRAME[::3]  # Many pairs share only one or two entries.
    options = {"sim_options": {"user_based": kind is pr.UserKNN}, "verbose": False}
    options["bsl_options"] = {"reg_u": 5, "reg_i": 5, "n_epochs": 20}
    expected = theirs(getattr(surprise, peer)(**options), frame=sparse_frame)
    data = pr.Interactions.from_frame(sparse_frame, scale=(1, 5))
    found = ours(kind(center=center, **CLASSIC), data=data)
    known = found["known"]
    assert known.mean() > 0.9
    np.testing.assert_allclose(found["mean"][known], expected["est"][known], atol=1e-5)


def test_shrinkage_damps_by_n_where_surprise_has_n_less_one():
    options = {"name": "pearson_baseline", "shrinkage": 100}
    biases = {"reg_u": 5, "reg_i": 5, "n_epochs": 20}
    peer = surprise.KNNBaseline(sim_options=options, bsl_options=biases, verbose=False)
    theirs(peer)
    model = pr.UserKNN(similarity="residual", shrinkage=100, min_overlap=2)
    found = grid.quick_fit(model, DATA).similar_users(1, k=5)
    listed = DATA.to_sparse().toarray() > 0
    n = (listed[1] & listed[found["user"]]).sum(1)
    expected = peer.sim[1, found["user"]] * (n - 1 + 100) / (n - 1) * n / (n + 100)
    np.testing.assert_allclose(found["similarity"], expected, rtol=1e-4)


def test_known_is_whether_the_training_set_knows_both_ids():
    frame = pd.DataFrame({"user": [0, 0, 1], "item": [0, 1, 2], "value": [1.0, 2, 5]})
    cells, peer = pd.concat([STRANGERS, grid.cells([1], [0])]), surprise.KNNBasic(verbose=False)
    expected = theirs(peer, cells, frame)
    found = ours(pr.UserKNN(center="none", **CLASSIC), None, cells, DATA.from_frame(frame))
    assert found["known"].tolist() == [False, False, False, True]
    assert all(details["was_impossible"] for details in expected["details"])  # no neighbour
    np.testing.assert_allclose(found["mean"], expected["est"], atol=1e-5)


@pytest.mark.slow
def test_baseline_only():
    peer = surprise.BaselineOnly({"reg_u": 4, "reg_i": 4, "n_epochs": 100}, verbose=False)
    cells = pd.concat([grid.UNLISTED, STRANGERS])
    found = ours(pr.Biases(noise_scale=1, bias_scale=4**-0.5), cells=cells)
    assert distance(found, theirs(peer, cells)) < 0.01


@pytest.mark.slow
def test_svd():
    def model(penalty):
        return pr.GaussianMF(1, 1, penalty**-0.5, penalty**-0.5, weighted=True)

    expected = theirs(surprise.SVD(1, n_epochs=3000, lr_all=0.002, reg_all=0.1, random_state=0))
    assert distance(ours(model(0.1), pr.ALS(200, tolerance=0)), expected) < 0.02
    assert distance(ours(model(0.2), pr.ALS(200, tolerance=0)), expected) > 0.04


@pytest.mark.slow
def test_epochs_and_learning_rate():
    """Stopped this early, the result depends on both."""
    model = pr.GaussianMF(2, 1, 0.02**-0.5, 0.02**-0.5, weighted=True)
    expected = theirs(surprise.SVD(2, n_epochs=10, lr_all=0.005, reg_all=0.02, random_state=0))
    assert distance(ours(model, pr.SGD(10, 0.005, decay=False)), expected) < 0.03
    assert distance(ours(model, pr.SGD(10, 0.01, decay=False)), expected) > 0.1


@pytest.mark.slow
def test_nmf():
    model = pr.GaussianNMF(1, noise_scale=1, prior_scale=0.06**-0.5, prior_center=0, weighted=True)
    expected = theirs(surprise.NMF(1, n_epochs=1000, reg_pu=0.06, reg_qi=0.06, random_state=0))
    assert distance(ours(model, pr.Multiplicative(1000, tolerance=0)), expected) < 0.005


def test_splits_have_the_same_sizes():
    _, test = model_selection.train_test_split(dataset(), test_size=0.25, random_state=0)
    assert abs(len(pr.split(DATA, test=0.25)[1]) - len(test)) <= 1
    sizes = [len(test) for _, test in model_selection.KFold(5, random_state=0).split(dataset())]
    assert sorted(len(test) for _, test in pr.kfold(DATA, 5)) == sorted(sizes)


def test_a_grid_search_scores_the_same_settings_alike():
    train, validation = pr.split(DATA)

    class OneSplit:
        def split(self, data):
            entries = validation.to_frame().itertuples(index=False)
            yield dataset(train.to_frame()).build_full_trainset(), list(entries)

        def get_n_folds(self):
            return 1

    settings = {"k": [1, 3, 20]}
    search = model_selection.GridSearchCV(
        surprise.KNNBasic, settings | {"verbose": [False]}, ["rmse"], OneSplit()
    )
    search.fit(dataset())
    model = pr.UserKNN(center="none", **CLASSIC)
    tuned = pr.tune(model, train, settings, validation=validation, progress=False)
    assert tuned.model.k == search.best_params["rmse"]["k"]
    assert tuned.trials["rmse"].min() == pytest.approx(search.best_score["rmse"], rel=1e-5)


COUNTS = sparse.csr_matrix(grid.data().to_sparse(), dtype=np.float32)
ONES = COUNTS.sign()


@pytest.fixture
def als():
    """Makes implicit's ALS, run for five sweeps from a fit's factors."""
    implicit = pytest.importorskip("implicit")

    def run(start, matrix, **options):
        peer = implicit.als.AlternatingLeastSquares(
            2, regularization=4, iterations=5, use_cg=False, use_gpu=False, num_threads=1, **options
        )
        peer.user_factors, peer.item_factors = (
            start.params[f"{side}_factors"].copy() for side in ("user", "item")
        )
        peer.fit(matrix, show_progress=False)
        return peer

    with threadpoolctl.threadpool_limits(1, "blas"):
        yield run


def implicit_fit(matrix, alpha, sweeps, start=None):
    model = pr.ImplicitMF(2, alpha=alpha, prior_scale=4**-0.5)
    solver = pr.ALS(sweeps, tolerance=0, method="exact")
    return grid.quick_fit(model, pr.Interactions.from_matrix(matrix), solver, start=start)


def scores(fit):
    return fit.params["user_factors"] @ fit.params["item_factors"].T


@pytest.mark.slow
@pytest.mark.parametrize(
    ("counts", "alpha", "matrix", "options"),
    [(COUNTS, 2, ONES + 2 * COUNTS, {}), (ONES, 3 - 1, ONES, {"alpha": 3})],
    ids=["confidences", "alpha on ones"],
)
def test_implicits_als(counts, alpha, matrix, options, als):
    start = implicit_fit(counts, alpha, 200)
    peer = als(start, matrix, **options)
    np.testing.assert_allclose(scores(start), peer.user_factors @ peer.item_factors.T, atol=1e-3)


@pytest.mark.slow
def test_implicits_queries(als):
    fit, matrix = implicit_fit(COUNTS, 2, 200), ONES + 2 * COUNTS
    peer = als(fit, matrix)
    for options, peers in (
        ({}, {}),
        ({"exclude": [1, 2, 3]}, {"filter_items": [1, 2, 3]}),
        ({"candidates": range(12)}, {"items": np.arange(12)}),
    ):
        items, values = peer.recommend(5, matrix[5], N=3, **peers)
        found = fit.recommend([5], 3, **options)
        assert found["item"].tolist() == items.tolist()
        np.testing.assert_allclose(found["score"], values, atol=1e-3)

    folded = fit.fold_in(grid.newcomer(like=3)).params["user_factors"][-1]
    np.testing.assert_allclose(folded, peer.recalculate_user(0, matrix[3]), atol=1e-3)
    peer.partial_fit_users([30], matrix[3])
    np.testing.assert_allclose(folded, peer.user_factors[30], atol=1e-3)

    items, cosines = peer.similar_items(4, N=4)
    assert items[0] == 4
    np.testing.assert_allclose(fit.similar_items(4, k=3)["similarity"], cosines[1:], atol=1e-3)

    _, because, _ = peer.explain(5, matrix, 4, N=20)
    found = fit.explain(5, 4).dropna(subset="because").set_index("because")["contribution"]
    assert found.to_dict() == pytest.approx(dict(because), abs=1e-3)


@pytest.mark.filterwarnings("ignore:Method expects CSR input")
def test_implicits_cosine_recommender_when_every_neighbour_is_kept():
    peer = pytest.importorskip("implicit").nearest_neighbours.CosineRecommender(K=20)
    peer.fit(ONES.astype(float), show_progress=False)
    items, values = peer.recommend(5, ONES[5].astype(float), N=3)
    fit = grid.quick_fit(pr.ItemKNN(20, shrinkage=0), pr.Interactions.from_matrix(ONES))
    found = fit.recommend([5], 3)
    assert found["item"].tolist() == items.tolist()
    np.testing.assert_allclose(found["score"], values, rtol=1e-5)
