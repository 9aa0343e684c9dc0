"""The study at its tiny size. The findings asserted here hold for other seeds too."""

import pytest

import probrec as pr


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.filterwarnings("ignore::probrec.ConvergenceWarning")
def test_the_findings(study):
    pr.simulate_selection(160, 120).observed.to_frame().to_csv("ratings.csv", index=False)
    tables = study("mnar_bias", 4, "--data", "ratings.csv")

    uniform, selected = (row for _, row in tables["hidden error"].iterrows())
    assert uniform["observed_mean"] == pytest.approx(uniform["true_mean"], abs=0.03)
    assert uniform["held_out_rmse"] == pytest.approx(uniform["rmse"], abs=0.03)
    assert selected["observed_mean"] > selected["true_mean"] + 0.45
    assert selected["rmse"] > selected["held_out_rmse"] + 0.1

    rmse, bias = (tables["corrections"][name].unstack() for name in ("rmse", "bias"))
    assert (rmse["Anchored"] < rmse["Uncorrected"] + 0.005).all()
    assert rmse["Anchored"]["By the rating"] < rmse["Uncorrected"]["By the rating"] - 0.1
    assert (bias["Anchored"].abs() < 0.15).all()
    assert bias["Uncorrected"]["By expectation"] > 0.05

    assert tables["plan"]["interval_width"].is_monotonic_decreasing
    assert tables["sensitivity"]["population_mean"].is_monotonic_decreasing
