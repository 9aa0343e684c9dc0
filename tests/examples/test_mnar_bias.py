"""The study at its tiny size. The findings asserted here hold for other seeds too."""

import pytest

import probrec as pr


@pytest.mark.slow
def test_the_findings(study):
    pr.simulate_selection(240, 200).observed.to_frame().to_csv("ratings.csv", index=False)
    tables = study("mnar_bias", 5, "--data", "ratings.csv")

    uniform, selected = (
        tables["classic"].loc[name, "Plain ALS"] for name in ("uniform", "by rating")
    )
    assert uniform["observed_mean"] == pytest.approx(uniform["true_mean"], abs=0.03)
    assert uniform["held_out_rmse"] == pytest.approx(uniform["never_observed_rmse"], abs=0.03)
    assert selected["observed_mean"] > selected["true_mean"] + 0.45
    assert selected["never_observed_rmse"] > selected["held_out_rmse"] + 0.1

    rmse = tables["strength"]["rmse"]
    assert rmse[0, "Joint"] < rmse[0, "Naive"] + 0.005
    assert rmse[1, "Joint"] < min(rmse[1, "Naive"], rmse[1, "IPS"]) - 0.05

    bias = tables["more data"]["bias"].unstack()
    assert (bias["By rating"] > 0.1).all()
    assert (bias["Uniform"].abs() < 0.02).all()

    bias = tables["overcorrection"]["bias"]
    assert bias["Joint"] < -0.1 < 0.05 < bias["Naive"]
    assert abs(bias["Joint, anchored"]) < 0.1
    assert tables["sensitivity"]["population_mean"].is_monotonic_decreasing
