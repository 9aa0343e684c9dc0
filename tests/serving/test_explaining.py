import dataclasses

import numpy as np
import pytest

import probrec as pr
from probrec.serving import inspection
from tests import grid

GAUSSIAN = pr.GaussianMF(rank=2, noise_scale=0.5, prior_scale=0.8, bias_scale=0.4)


@pytest.fixture(scope="module")
def point():
    return grid.fitted("GaussianMF", "ALS")


@pytest.fixture(scope="module")
def posterior():
    return grid.fitted("GaussianMF", "Gibbs")


def with_params(fit, **params):
    return dataclasses.replace(fit, params=fit.params | params)


def cosines(vectors):
    unit = vectors / np.linalg.norm(vectors.astype(float), axis=-1, keepdims=True)
    return unit @ unit.mT


def as_matrix(table, side):
    return table.pivot(index="query", columns=side, values="similarity").to_numpy()


def hollow(matrix):
    return np.where(np.eye(len(matrix)), np.nan, matrix)


def rotated_draws(fit, posterior):
    """A posterior whose draws are all `fit`, each turned by its own angle."""
    shape = posterior.params["global_mean"].shape
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(*shape, 2, 2))).Q
    params = {name: np.broadcast_to(a, shape + a.shape) for name, a in fit.params.items()}
    turned = {name: params[name] @ turns for name in ("user_factors", "item_factors")}
    return dataclasses.replace(posterior, params=params | turned)


def because(table):
    return table.dropna(subset="because").set_index("because")["contribution"].sort_index()


@pytest.mark.parametrize("side", ["user", "item"])
def test_neighbours_are_dense_cosines_in_order(point, side, monkeypatch):
    monkeypatch.setattr(inspection, "_BLOCK_VALUES", 300)
    table = getattr(point, f"similar_{side}s")(getattr(point.data, f"{side}s"), k=1000)
    expected = hollow(cosines(point.params[f"{side}_factors"]))
    np.testing.assert_allclose(as_matrix(table, side), expected, atol=1e-6)
    for _, rows in table.groupby("query"):
        assert rows["similarity"].is_monotonic_decreasing
        assert rows["rank"].tolist() == list(range(1, len(expected)))
    assert (table["entries"] == grid.FRAME[side].value_counts()[table[side]].to_numpy()).all()


def test_a_posterior_averages_cosines(posterior):
    expected = hollow(cosines(posterior.draws["item_factors"]).mean(0))
    table = posterior.similar_items(range(20), k=19)
    np.testing.assert_allclose(as_matrix(table, "item"), expected, atol=1e-5)


def test_tiny_and_zero_factors_have_cosines(point):
    factors = point.params["item_factors"] * np.float32(1e-30)
    factors[3] = 0
    table = with_params(point, item_factors=factors).similar_items(0, k=19).set_index("item")
    expected = point.similar_items(0, k=19).set_index("item")["similarity"]
    assert table["similarity"][3] == 0
    np.testing.assert_allclose(table["similarity"].drop(3), expected.drop(3), atol=1e-6)


def test_raw_ids_and_unrated_items():
    frame = grid.FRAME.assign(item=grid.FRAME["item"].map("<b>${}".format))
    frame = frame[frame["item"] != "<b>$19"]
    items = [f"<b>${number}" for number in range(20)]
    fit = grid.quick_fit(GAUSSIAN, pr.Interactions.from_frame(frame, items=items))
    table = fit.similar_items("<b>$0", k=50)
    assert set(table["item"]) == set(items[1:19])
    assert "<b>" not in table._repr_html_()
    assert fit.factors().index.tolist() == items
    assert set(because(fit.explain(0, "<b>$1")).index) == set(items[:19])
    assert fit.similar_items(items, k=1)["query"].tolist() == items[:19]
    with pytest.raises(ValueError, match="no training entry"):
        fit.similar_items("<b>$19")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.similar_items(99), "99 is not in this fit's catalogue"),
        (lambda fit: fit.similar_users(-1), "-1 is not in this fit's catalogue"),
        (lambda fit: fit.similar_items(0, k=0), "k must be"),
        (lambda fit: fit.explain(0, 99), "99 is not in this fit's catalogue"),
        (lambda fit: fit.factors("items"), "side must be"),
        (lambda fit: grid.fitted("Biases", "ALS").similar_items(0), "rank 0"),
        (lambda fit: grid.fitted("Popularity", "Direct").factors(), "has no factors"),
    ],
)
def test_refusals(point, call, message):
    with pytest.raises(ValueError, match=message):
        call(point)


def test_factors_are_the_parameters_by_id(point):
    table = point.factors("user")
    assert table.columns.tolist() == ["bias", "factor_1", "factor_2"]
    expected = np.column_stack([point.params["user_bias"], point.params["user_factors"]])
    np.testing.assert_array_equal(table, expected)


def test_draws_are_aligned_before_they_are_averaged(point, posterior):
    turned = rotated_draws(point, posterior)
    users, items = (turned.factors(side).drop(columns="bias") for side in ("user", "item"))
    expected = point.params["user_factors"] @ point.params["item_factors"].T
    np.testing.assert_allclose(users @ items.T, expected, atol=1e-4)
    np.testing.assert_allclose(because(turned.explain(1, 2)), because(point.explain(1, 2)), 0, 1e-5)


def test_the_worked_score_of_4_04(point):
    fit = with_params(
        point,
        global_mean=np.float32(3.4),
        user_bias=np.full(30, -0.5, np.float32),
        item_bias=np.full(20, 0.4, np.float32),
        user_factors=np.tile(np.float32([0.9, 0.1]), (30, 1)),
        item_factors=np.tile(np.float32([0.8, 0.2]), (20, 1)),
    )
    parts = fit.explain(1, 2).groupby("part")["contribution"].sum().to_dict()
    expected = {"mean": 3.4, "user bias": -0.5, "item bias": 0.4, "latent": 0.74}
    assert parts == pytest.approx(expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_rating_contributes_what_a_dense_ridge_regression_says(weighted):
    weight = np.random.default_rng(0).uniform(0.5, 2, len(grid.FRAME))
    data = grid.data(weight=weight) if weighted else grid.data()
    fit = grid.quick_fit(GAUSSIAN.replace(weighted=weighted), data)
    own, params = data.to_frame().query("user == 4"), fit.params
    weight = own["weight"].to_numpy() if weighted else np.ones(len(own))
    design = np.column_stack([params["item_factors"], np.ones(20)])[own["item"]]
    penalty = np.diag(0.5**2 / np.array([0.8, 0.8, 0.4]) ** 2) * (len(own) if weighted else 1)
    errors = own["value"].to_numpy() - params["global_mean"] - params["item_bias"][own["item"]]
    hat = np.linalg.inv(design.T * weight @ design + penalty) @ design.T * weight
    table = fit.explain(4, 7)
    np.testing.assert_allclose(
        because(table), params["item_factors"][7] @ hat[:2] * errors, atol=1e-5
    )
    listed = table.dropna(subset="because")
    assert dict(listed[["because", "value"]].values) == dict(own[["item", "value"]].values)
    assert listed["contribution"].abs().is_monotonic_decreasing


def test_an_implicit_score_splits_exactly_among_the_users_items():
    fit = grid.fitted("ImplicitMF", "ALS")
    fit = fit.fold_in(fit.data, "user")  # ALS solves the items last.
    counts = fit.data.to_sparse().toarray()[4]
    items, confidence = fit.params["item_factors"].astype(float), 1 + counts
    inverse = np.linalg.inv(items.T * confidence @ items + np.eye(2) / 0.5**2)
    table = fit.explain(4, 7)
    expected = (items[7] @ inverse @ items.T * confidence)[counts > 0]
    np.testing.assert_allclose(because(table), expected, atol=1e-5)
    score = fit.predict(grid.cells([4], [7]))["mean"].item()
    assert because(table).sum() == pytest.approx(score, abs=1e-5)


def test_a_hierarchical_rating_contributes_its_effect_on_the_conditional_mean():
    fit = grid.fitted("HierarchicalMF", "Gibbs")
    own = grid.FRAME.query("user == 4")
    expected = []
    for draw in ({name: a[n] for name, a in fit.draws.items()} for n in range(fit.n_draws)):
        rows = draw["item_rows"].astype(float)
        design = np.column_stack([rows[:, :2], np.ones(20)])[own["item"]]
        precision = draw["noise_scale"] ** -2 * draw["user_noise_weight"][4]
        precision = precision * draw["item_noise_weight"][own["item"]]
        inverse = np.linalg.inv(design.T * precision @ design + draw["precision_of_users"])
        errors = own["value"].to_numpy() - draw["global_mean"] - rows[own["item"], 2]
        expected.append(rows[7, :2] @ (inverse @ design.T)[:2] * precision * errors)
    np.testing.assert_allclose(because(fit.explain(4, 7)), np.mean(expected, 0), atol=1e-5)


@grid.pairs(where=lambda pair: pair.is_default and pair.model_name != "ChoiceAndRating")
def test_the_parts_sum_to_the_score(pair):
    fit = grid.fitted(pair.model_name, pair.solver_name)
    table = fit.explain(4, 7)
    assert table.columns.tolist() == ["part", "because", "value", "contribution"]
    expected = fit.recommend([4], candidates=[7], seen=True)["score"].item()
    if "cutpoints" in fit.params and "user_rows" in fit.params:
        users, items = fit.draws["user_rows"][:, 4], fit.draws["item_rows"][:, 7]
        expected = np.mean((users * items)[:, :-1].sum(1) + users[:, -1] + items[:, -1])
    elif "cutpoints" in fit.params:  # An ordinal model's parts are in logits.
        draws = fit.draws
        latent = (draws["user_factors"][:, 4] * draws["item_factors"][:, 7]).sum(1)
        expected = np.mean(latent + draws["user_bias"][:, 4] + draws["item_bias"][:, 7])
    assert table["contribution"].sum() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("model", [pr.UserKNN, pr.ItemKNN])
def test_a_neighbourhood_gives_its_own_similarities_and_votes(model):
    settings = {"similarity": "cosine", "center": "none", "shrinkage": 0, "min_overlap": 1}
    fit, side = grid.quick_fit(model(k=100, **settings), grid.data()), model.side
    matrix = fit.data.to_sparse().toarray().astype(float)
    matrix, row, column = (matrix, 4, 7) if side == "user" else (matrix.T, 7, 4)
    lengths = np.sqrt(matrix**2 @ (matrix > 0).T)  # over the co-rated entries
    similarity = (matrix @ matrix.T / lengths / lengths.T)[row]

    table = getattr(fit, f"similar_{side}s")(row, k=100)
    assert len(table) == len(matrix) - 1
    np.testing.assert_allclose(table["similarity"], similarity[table[side]], atol=1e-6)

    voters = np.setdiff1d(np.flatnonzero(matrix[:, column]), row)
    table = fit.explain(4, 7).dropna().sort_values("because")
    assert table["because"].tolist() == voters.tolist()
    assert table["value"].tolist() == matrix[voters, column].tolist()
    votes = similarity[voters] * matrix[voters, column] / similarity[voters].sum()
    np.testing.assert_allclose(table["contribution"], votes, atol=1e-6)
