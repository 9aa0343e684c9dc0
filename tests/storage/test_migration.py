"""Files that earlier releases saved give the answers that they gave then, and can still be used."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probrec as pr
from probrec.core import SIDES
from probrec.data import encode_features, from_arrays, to_arrays
from probrec.storage import migration
from tests.fixtures import make

FOLDER = Path(make.__file__).parent
NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.json"))
QUICK = (
    "version_1/gaussian_als",
    "version_1/item_knn_counts",
    "version_2/choice_timed",
    "version_2/choice_wide",
    "version_2/mf_point_terms",
)

every_file = pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in NAMES]
)


def load(name):
    return pr.load(FOLDER / f"{name}.npz", make.CLASSES)


def recorded(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


@pytest.mark.parametrize("name", ["point", "posterior", "baseline"])
def test_held_out_entries_get_the_same_means(name):
    means = pd.read_csv(FOLDER / "version_1/predictions.csv").query("fit == @name")
    assert len(means) > 5
    predicted = load(f"version_1/{name}").predict(means)
    np.testing.assert_allclose(predicted["mean"], means["mean"], atol=1e-4)


def test_a_fit_to_codes_and_dates_that_were_read_as_numbers_answers_its_own_file():
    fit, path = load("version_2/codes"), FOLDER / "version_2/codes.csv"
    frame = pd.read_csv(path)
    newcomer = frame[frame["user"] == 0].assign(user=99)
    for each in (fit, fit.fold_in(newcomer)):
        for cells in (frame, pr.read(path, value="rating", context=["kids", "zip"])):
            np.testing.assert_allclose(each.predict(cells)["mean"], frame["mean"], atol=1e-4)
    found = fit.predict(newcomer, history=newcomer)["mean"]
    np.testing.assert_allclose(found, newcomer["mean"], atol=0.02)


def assert_the_same_choices(fit, asked, answers):
    """A user's probabilities are now the old ones over their sum. It takes out what it checks."""
    np.testing.assert_array_equal(asked["best"]()[:, 0], np.array(answers.pop("best"))[:, 0])
    explained = sum(answers.pop("explanation"))
    if fit.choice:  # Its neighbours are now those of the model of choice.
        del answers["similar"]
    else:
        old, new = np.array(answers.pop("mean")), np.array(asked["mean"]())
        sums = old[[0, 1]] / new[[0, 1]]
        assert asked["explanation"]().sum() * sums[1] == pytest.approx(explained, 1e-3)
        # If the newcomer is the first to pick an item, the fit is made again.
        if not fit.data.item_counts[fit.positions(make.NEWCOMER["item"], "item")].all():
            del answers["fold_in"]
    for question in answers.keys() & {"lists", "history", "fold_in"}:
        old, new = (np.reshape(a, (-1, 10)) for a in (answers.pop(question), asked[question]()))
        shares = (a / a.sum(1, keepdims=True) for a in (new, old))
        np.testing.assert_allclose(*shares, 1e-3, err_msg=question)


@every_file
def test_every_answer_is_the_same(name):
    fit = load(name)
    asked, answers = make.questions(fit), recorded(name)
    if name.startswith("version_1"):
        # Its lists were each user's best ten of the whole catalogue.
        asked["lists"] = lambda: fit.recommend([0, 7], seen=True).sort_values([*SIDES])["score"]
        if isinstance(fit.model, pr.MNAR) and fit.data.part:
            del answers["log_joint"]  # Its likelihood was of the held-out cells too.
        if "noise_shape_of_users" in fit.params:
            answers.pop("log_joint", None)  # The noise's shape was fixed, and now has a prior.
    if "population_mean" in fit.params:  # Version 2 gave an anchored fit's summaries priors.
        center, spread, params = fit.context.center, fit.context.spread, fit.params
        slopes = np.dstack([params[name] for name in ("slope", "level_slopes") if name in params])
        answers["log_joint"] -= stats.norm.logpdf(params["population_mean"], center, 2 * spread)
        answers["log_joint"] -= stats.norm.logpdf(slopes, 0, 2 / spread).sum(-1)
    if fit.is_posterior and "history" in answers and not isinstance(fit.model, pr.Choice):
        # A newcomer's rows are drawn afresh, so only their distribution is promised.
        error = np.abs(asked["history"]() - answers.pop("history")).mean()
        assert error < 4 * fit.context.spread / np.sqrt(fit.n_draws) / (4 if fit.choice else 1)
    if name.startswith("version_2") and isinstance(fit.model, pr.Choice | pr.ChoiceAndRating):
        assert_the_same_choices(fit, asked, answers)
    for question, answer in answers.items():
        tolerance = 2e-3 if question in ("fold_in", "history") else 1e-4  # Some are a descent.
        np.testing.assert_allclose(asked[question](), answer, 1e-5, tolerance, err_msg=question)


@every_file
def test_it_folds_in_explains_exports_and_is_saved_again(name, tmp_path):
    fit = load(name)
    cells = make.CELLS.assign(**make.context_of(fit))
    if "explanation" not in recorded(name):  # Version 1 has no record of one, so it is summed.
        score = fit.recommend([3], candidates=[make.FILMS[2]], seen=True)["score"].item()
        if "ordinal" in name:  # It is explained on the latent scale.
            user, item = (
                {part: fit.draws[f"{side}_{part}"][:, row] for part in ("bias", "factors")}
                for side, row in (("user", 3), ("item", 2))
            )
            latent = (user["factors"] * item["factors"]).sum(1)
            score = np.mean(user["bias"] + item["bias"] + latent)
        assert fit.explain(3, make.FILMS[2])["contribution"].sum() == pytest.approx(score, abs=1e-4)
    if fit.is_posterior:
        exported = fit.to_arviz(cells[:4]).posterior["prediction"]
        means = exported.mean(["chain", "draw"])
        if fit.model.predicts_ratings:
            means = means.clip(fit.context.low, fit.context.high)
        np.testing.assert_allclose(means, recorded(name)["mean"][:4], atol=1e-4)
    folded = fit.fold_in(make.newcomer(fit))
    assert folded.predict(make.newcomer(fit))["known"].all()
    for whole in (fit, folded):
        whole.save(tmp_path / "again.npz")
        again = pr.load(tmp_path / "again.npz", make.CLASSES)
        np.testing.assert_equal(again.params, whole.params)
        pd.testing.assert_frame_equal(again.predict(cells), whole.predict(cells))


@pytest.mark.parametrize("dtype", [str, "category"])
def test_barred_features_keep_the_columns_that_were_learned(dtype):
    genres = pd.DataFrame({"genres": ["A|B", "A|C", "B|C", "A"] * 3}, dtype=dtype).rename_axis("id")
    header, arrays = to_arrays(pr.Interactions.from_matrix(np.eye(12)).with_features(items=genres))
    arrays = {f"data/{name}": array for name, array in arrays.items()}
    arrays["context/extras/item_traits"] = np.zeros((12, 4))
    migration._keep_barred_features_whole({"data": {"interactions": header}}, arrays)
    data = from_arrays(header, {name.removeprefix("data/"): a for name, a in arrays.items()})
    expected = pd.get_dummies(genres["genres"]).to_numpy() - 0.25
    np.testing.assert_array_equal(encode_features(data.item_features), expected)
