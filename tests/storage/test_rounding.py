"""A large posterior is saved in fewer bits, and answers as it did."""

import dataclasses

import numpy as np
import pytest

import probrec as pr
from probrec.ops import npz
from probrec.storage import rounding
from tests import grid


@pytest.fixture(autouse=True)
def every_site_of_rows_is_large(monkeypatch):
    monkeypatch.setattr(rounding, "_LARGE_BYTES", 1000)


def saved(fit, folder, **options):
    fit.save(folder / "fit.npz", **options)
    return pr.load(folder / "fit.npz"), npz.read(folder / "fit.npz", "a fit")[1]


def test_answers_move_by_a_small_part_of_their_monte_carlo_error(tmp_path):
    fit = grid.fitted("HierarchicalMF", "Gibbs")
    loaded, arrays = saved(fit, tmp_path)
    assert arrays["params/user_rows/codes"].dtype == np.uint8
    assert (arrays["params/precision_of_users"] == fit.params["precision_of_users"]).all()
    before, after = (f.predict(grid.UNLISTED, 0.9, of="mean") for f in (fit, loaded))
    assert (abs(after["mean"] - before["mean"]) < 0.1 * before["sd"] / fit.n_draws**0.5).all()
    np.testing.assert_allclose(after["sd"], before["sd"], rtol=0.01)
    assert loaded.diagnostics == pytest.approx(fit.diagnostics, rel=0.05)

    again, _ = saved(loaded, tmp_path)
    assert sum("rounded" in note for note in again.notes) == 1
    for name, draws in loaded.params.items():
        np.testing.assert_allclose(again.params[name], draws, rtol=1e-5, atol=1e-6, strict=True)


def test_exact_keeps_every_bit(tmp_path):
    fit = grid.fitted("HierarchicalMF", "Gibbs")
    loaded, _ = saved(fit, tmp_path, exact=True)
    assert all((loaded.params[name] == draws).all() for name, draws in fit.params.items())
    with pytest.raises(ValueError, match="exact must be True or False"):
        fit.save(tmp_path / "fit.npz", exact="yes")


@pytest.mark.parametrize(("shift", "kinds"), [(100, {np.uint16}), (50_000, set())])
def test_sites_that_are_far_less_sure_than_predictions_get_more_bits(shift, kinds):
    fit = grid.fitted("GaussianMF", "Gibbs")
    ridge = np.random.default_rng(0).normal(0, shift, (2, 20, 1)).astype(np.float32)
    moved = {
        "user_bias": fit.params["user_bias"] + ridge,
        "item_bias": fit.params["item_bias"] - ridge,
    }
    sites = rounding.rounded_sites(dataclasses.replace(fit, params=fit.params | moved))
    assert {site.codes.dtype.type for site in sites.values()} == kinds


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_a_value_is_within_half_a_step_and_a_positive_one_in_ratio(kind):
    real = np.random.default_rng(0).normal(size=(2, 50, 4)) * [0, 1e-3, 1, 30]
    half = np.ptp(real, axis=(0, 1)) / np.iinfo(kind).max / 2 + 1e-12
    assert (abs(rounding.Rounded.of(real, kind).restored() - real) <= half).all()
    assert (abs(np.log(rounding.Rounded.of(np.exp(real), kind).restored()) - real) <= half).all()


@pytest.mark.parametrize("damage", [lambda step: step[:1], lambda step: step * np.nan])
def test_a_damaged_grid_is_refused(damage, tmp_path):
    saved(grid.fitted("GaussianMF", "Gibbs"), tmp_path)
    header, arrays = npz.read(tmp_path / "fit.npz", "a fit")
    step = arrays["params/user_bias/step"] = damage(arrays["params/user_bias/step"])
    header["shapes"]["params/user_bias/step"] = step.shape
    npz.write(tmp_path / "fit.npz", header, arrays)
    with pytest.raises(ValueError, match="damaged"):
        pr.load(tmp_path / "fit.npz")
