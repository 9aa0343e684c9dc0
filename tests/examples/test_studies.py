"""Each study at its tiny size. The findings asserted here hold for other seeds too."""

from pathlib import Path

import numpy as np
import pytest

import probrec as pr

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::probrec.ConvergenceWarning")]


@pytest.mark.long
def test_prior_strength(study):
    tables = study("prior_strength", 4)
    training, test = (
        tables["plain lambda"][f"{part}_rmse"].squeeze() for part in ("training", "test")
    )
    penalty, rmse = (tables["choosing lambda"][name] for name in ("lambda", "test_rmse"))
    assert (training.diff().dropna() > -0.005).all()
    assert test.iloc[0] > test.min() + 0.1
    assert test.min() < rmse["Biases only"] - 0.05
    assert test.iloc[-1] == pytest.approx(rmse["Biases only"], abs=0.002)
    assert penalty.filter(like="weighted").item() <= penalty.filter(like="plain").item() / 10
    assert rmse["Learned prior, posterior mean"] < test.min()

    beliefs = tables["prior beliefs and intervals"]
    assert beliefs["off_scale"]["Weak"] > 0.5 > 0.15 > beliefs["off_scale"]["Learned"]
    assert beliefs["coverage_90"]["Learned"] == pytest.approx(0.9, abs=0.04)
    assert beliefs["coverage_90"]["Strong"] < 0.75

    decay = tables["weight decay"].droplevel("decay")["test_rmse"]
    assert decay["AdamW"] == pytest.approx(decay["none"], abs=0.005)
    assert max(decay["Adam"], decay["prior"]) < decay["none"] - 0.01


@pytest.mark.long
def test_assumptions(study):
    # At this size both splits lay their entries out alike, so only drift compiles twice.
    table = study("assumptions", 1)["held-out scores"]
    gain = table.groupby("split")[["log_density", "rmse"]].diff()
    score, error = (gain[name].unstack("split") for name in gain)
    assert (score.loc["+ ordinal"] > 0.1).all()
    assert (error.loc["+ ordinal"].abs() < 0.03).all()
    assert (score.loc["+ uneven noise"] > 0).all()
    assert (error.loc["+ learned populations"] < 0).all()
    assert score["random"]["+ drift"] > 0.04 > score["temporal"]["+ drift"] > -0.02
    assert (table["interval_coverage"].drop("PMF", level="model") > 0.9).all()


def test_feedback_loop(study):
    tables = study("feedback_loop", 1)
    later = tables["once the random ratings have left the window"]
    assert later["items"][["Greedy", "Thompson", "Random"]].is_monotonic_increasing
    bias = later["bias"].abs()
    assert bias["Greedy"] > max(0.4, 1.5 * bias["Thompson"], 3 * bias["Greedy, with an anchor"])
    assert max(bias["Random"], *tables["one fit to all the ratings"]["bias"].abs()) < 0.06
    earned = tables["all rounds"]["earned"]
    assert earned["Greedy"] > earned["Thompson"] > earned["Random"] + 0.3

    robust = tables["off-policy estimates"].xs("doubly_robust", level="estimator")
    errors = (robust["value"] - robust["true"]) / robust["se"]
    assert abs(errors["Thompson"]) < 2 < errors["Random"]
    assert robust["mean_weight"]["Random"] < 0.6 < robust["mean_weight"]["Greedy"]


@pytest.mark.long
def test_rmse_vs_ranking(study):
    table = study("rmse_vs_ranking", 1)["mean over splits"]
    rmse, hits = table["rmse"], table["hit@10"]
    ladder = ["MF by ALS", "Biases", "SVD, mean fill", "Global mean", "SVD, zero fill"]
    assert rmse[ladder].is_monotonic_increasing
    assert rmse["SVD, zero fill"] > 2 * rmse["Global mean"]
    assert rmse[["Popularity", "Poisson NMF", "Implicit MF"]].isna().all()
    assert hits[["SVD, zero fill", "Poisson NMF", "Implicit MF"]].min() > hits["MF by ALS"] + 0.1
    assert rmse.idxmin() == table["ndcg@10"].idxmax() == "Choice and rating"


def test_benchmark_table(study):
    ndcg = study("benchmark_table", 1)["means over folds"]["ndcg@10"]
    assert ndcg[["Choice", "Choice & rating", "ALS (implicit)"]].min() > ndcg["Popularity"]
    assert "Choice \\& rating & " in Path("benchmark_table.tex").read_text("utf-8")
    assert f"| EASE | {ndcg['EASE']:.3f} ± " in Path("benchmark_table.md").read_text("utf-8")


@pytest.mark.arviz
def test_posterior_diagnostics(study):
    tables = study("posterior_diagnostics", 2)
    r_hat = tables["convergence"]["median_r_hat"]
    assert r_hat["raw item factors"] > 1.2
    assert r_hat[["aligned item factors", "predictions"]].max() < 1.03
    assert tables["model choice"]["elpd"].idxmax() == "Ordinal"
    check = tables["predictive check"]
    reproduced = check["observed"].between(check["lower"], check["upper"])
    assert reproduced["Ordinal"].all()
    assert not reproduced["Gaussian"].all()


def test_latent_space(study):
    tables = study("latent_space", 2)
    neighbours = tables["neighbours"].reset_index()
    genres = [neighbours[column].str.split().str[0] for column in ("query", "item")]
    assert np.mean(genres[0] == genres[1]) > 1 / 6

    watched, rated = (tables["parts"].iloc[row] for row in (0, 1))
    assert watched["active_factors"] < rated["active_factors"] - 1
    assert watched["null_loadings"] > rated["null_loadings"] + 0.2
    assert watched["concentration"] > max(rated["concentration"], 0.7)

    digits = tables["digits"]
    assert digits["negative_pixels"]["NMF"] == 0 < digits["negative_pixels"]["PCA"]
    likeness = digits["cosine_with_nearest_stroke"]
    assert likeness["NMF"] > likeness["PCA"] + 0.1

    few, many = tables["new users"].loc[3], tables["new users"].loc[30]
    assert many["test_rmse"] < few["test_rmse"]
    assert many["latent_sd"] > 1.5 * few["latent_sd"]
    assert many["shared_with_biases_list"] < few["shared_with_biases_list"]


def test_latent_space_of_a_file_with_awkward_ids(study):
    frame = pr.simulate_films(100, 60, seed=0)[0].to_frame()
    frame["item"] = frame["item"].map(r"$\film<{}$".format)
    frame.to_csv("ratings.csv", index=False)
    tables = study("latent_space", 2, "--data", "ratings.csv")
    assert tables["neighbours"]["item"].isin(frame["item"]).all()
    assert "concentration" not in tables["parts"]


def test_custom_model(study):
    tables = study("custom_model", 1)
    student = tables["errors"].loc[0.1, "Student-t"]
    assert student["rmse_diff"] < -3 * student["rmse_diff_se"]
    width = tables["intervals"]["width"]
    assert (width["Student-t"] < width["Gaussian"]).all()
    assert tables["a list from the saved fit"]["score"].is_monotonic_decreasing
