import numpy as np
import pytest

import probrec as pr

TRUTH = pr.simulate_selection(150, 80, rank=2, density=0.25)


def test_the_table_follows_the_slope_and_a_random_test_finds_the_true_one():
    table = pr.sensitivity(
        TRUTH.observed,
        [0, 0, 1, 3],
        ratings=pr.GaussianMF(rank=2),
        test=TRUTH.sample(2000),
        progress=False,
    )
    assert table["slope"].tolist() == [0, 0, 1, 3]
    np.testing.assert_allclose(table["observed_mean"], TRUTH.observed.value.mean(), rtol=1e-5)
    assert table.loc[1, ["prediction_change", "list_overlap"]].tolist() == [0, 1]
    moved = table[1:]
    assert (moved["population_mean"].diff()[1:] < 0).all()
    assert (moved["prediction_change"].diff()[1:] > 0).all()
    assert 0.3 < table["list_overlap"][3] < 1
    assert table["rmse"].idxmin() == 2
    assert table["population_mean"][2] == pytest.approx(TRUTH.ratings.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("slopes", "message"), [([], "empty"), (0.3, "sequence"), ([0, "learn"], "finite float")]
)
def test_bad_slopes(slopes, message):
    with pytest.raises(ValueError, match=message):
        pr.sensitivity(TRUTH.observed, slopes)
