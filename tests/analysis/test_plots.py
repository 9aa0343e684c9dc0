import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from probrec.analysis import plots
from probrec.analysis.interpretation import checks
from tests import grid

AWKWARD = ["$5 or $10", r"$\nonsense$ <b>", "_hidden"]
TRIALS = pd.DataFrame({"rank": [16, 1, 4], "rmse": [0.9, 1.0, 0.8], "rmse_se": 0.1})
COVERAGE = pd.DataFrame({"coverage": [0.4, 0.8]}, pd.Index([0.5, 0.9], name="interval"))
SCORES = pd.DataFrame({"rmse": [1, 0.9, np.nan], "rmse_se": 0.1, "rmse_diff": [0, -0.1, np.nan]})
PLACES = pd.DataFrame({"x": [0, 1, 2], "y": [0, 1, 0], "entries": [9, 5, 1]})
SLOPES = pd.DataFrame({"slope": [0.4, 0], "population_mean": [2.5, 3.5]})


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def points(line):
    return line.get_xydata().tolist()


def written(ax):
    """The figure as SVG, in which plain text stays a string and TeX does not."""
    with plt.rc_context({"svg.fonttype": "none"}), io.StringIO() as file:
        ax.figure.savefig(file, format="svg")
        return file.getvalue()


def test_history():
    fit = grid.fitted("GaussianMF", "ALS")
    ax = plots.history(fit)
    assert points(ax.lines[0]) == fit.history["objective"].reset_index().to_numpy().tolist()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("ALS step", "Objective")


def test_a_validation_curve_is_sorted_and_banded():
    ax = plots.validation_curve(TRIALS)
    assert points(ax.lines[0]) == [[1, 1.0], [4, 0.8], [16, 0.9]]
    assert (ax.get_xscale(), ax.get_xlabel(), ax.get_ylabel()) == ("log", "Rank", "RMSE")
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((0.7, 1.1))
    assert plots.validation_curve(TRIALS.assign(rank=[0, 1, 32])).get_xscale() == "linear"


def test_a_validation_curve_has_a_line_for_each_group():
    table = pd.concat({"a": TRIALS, "b": TRIALS.assign(rmse=2.0)}, names=["kind", None])
    ax = plots.validation_curve(table.reset_index("kind"), "rank", by="kind")
    assert [line.get_ydata()[0] for line in ax.lines] == [1, 2]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b"]


def test_calibration_residuals_and_sensitivity_show_their_tables():
    assert points(plots.calibration(COVERAGE).lines[0]) == [[0.5, 0.4], [0.9, 0.8]]
    for table in (SLOPES, SLOPES.set_index("slope")):
        assert points(plots.sensitivity(table).lines[0]) == [[0, 3.5], [0.4, 2.5]]
    table = checks.residuals(grid.fitted("GaussianMF", "ALS"), grid.data(), by="rating")
    expected = table["residual"].reset_index()
    np.testing.assert_allclose(points(plots.residuals(table).lines[0]), expected)


def test_a_comparison_has_95_percent_intervals_and_names_its_reference():
    ax = plots.comparison(SCORES.set_axis(["a", "b", "c"]))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b", "c"]
    np.testing.assert_allclose(ax.collections[0].get_segments()[0], [[0.804, 0], [1.196, 0]])
    ax = plots.comparison(SCORES.set_axis(["a", "b", "c"]), "rmse_diff")
    assert ax.get_xlabel() == "RMSE less that of a"


def test_a_maps_names_do_not_collide():
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    table = pd.DataFrame({"x": x, "y": y, "entries": 1})
    ax = plots.item_map(table, table.index.to_series().map("The film number {}".format))
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == 15
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), table[["x", "y"]])


def test_a_map_groups_by_id_and_keeps_the_ungrouped():
    ax = plots.item_map(PLACES, groups={2: "a", 0: "b"})
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b", "Other"]
    assert [dots.get_offsets()[0, 0] for dots in ax.collections] == [2, 0, 1]


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: plots.comparison(SCORES.set_axis(AWKWARD), "rmse_diff", ax=ax),
        lambda ax: plots.calibration(dict.fromkeys(AWKWARD, COVERAGE), ax=ax),
        lambda ax: plots.item_map(PLACES.set_axis(AWKWARD), ax=ax),
        lambda ax: plots.item_map(PLACES, pd.Series(AWKWARD), ax=ax),
        lambda ax: plots.item_map(PLACES, groups=pd.Series(AWKWARD), ax=ax),
        lambda ax: plots.validation_curve(TRIALS.assign(kind=AWKWARD), y="rmse", by="kind", ax=ax),
        lambda ax: plots.validation_curve(TRIALS.assign(rank=AWKWARD), ax=ax),
    ],
)
def test_names_stay_text_on_the_given_axes(draw):
    _, ax = plt.subplots()
    style = dict(plt.rcParams)
    assert draw(ax) is ax
    assert len(plt.get_fignums()) == 1
    assert dict(plt.rcParams) == style
    svg = written(ax)
    for name in AWKWARD:
        assert f">{name.replace('<', '&lt;').replace('>', '&gt;')}</text>" in svg


def test_an_axis_label_is_text_until_the_user_sets_one():
    ax = plots.comparison(SCORES.set_axis(AWKWARD), "rmse_diff")
    assert ">RMSE less that of $5 or $10</text>" in written(ax)
    ax.set_xlabel(r"$\lambda$")
    assert "λ" in written(ax)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.history(grid.fitted("GlobalMean", "Direct")), "no history"),
        (lambda: plots.history(grid.fitted("GaussianMF", "ALS"), "validation"), "validation="),
        (lambda: plots.validation_curve(TRIALS.assign(rank=1)), "by="),
        (lambda: plots.validation_curve(grid.fitted("GaussianMF", "ALS")), "Pass the frame"),
        (lambda: plots.comparison(SCORES, "ndcg@10"), "no column 'ndcg@10'"),
        (lambda: plots.comparison({"a": 1}), "Pass the frame of compare"),
        (lambda: plots.calibration(TRIALS), "checks.calibration"),
        (lambda: plots.item_map(grid.fitted("GaussianMF", "ALS")), "latent.item_map"),
    ],
)
def test_refusals_open_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()
