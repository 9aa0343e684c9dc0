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


@pytest.mark.parametrize("bits", [8, 16])
def test_a_value_is_within_half_a_step_and_a_positive_one_in_ratio(bits):
    real = np.random.default_rng(0).normal(size=(2, 52, 4)) * [0, 1e-3, 1, 30]
    half = np.ptp(real, axis=(0, 1)) / (2**bits - 1) / 2 + 1e-12
    plain, positive = (rounding.Rounded.of(a, bits).packed(bits) for a in (real, np.exp(real)))
    assert (abs(plain.restored() - real) <= half).all()
    assert (abs(np.log(positive.restored()) - real) <= half).all()


@pytest.mark.parametrize("bits", [2, 4])
def test_a_coarse_grid_keeps_the_mean_and_the_variance_of_heavy_tails(bits):
    real = np.random.default_rng(0).laplace(size=(2, 200, 50)).astype(np.float32)
    coarse = rounding.Rounded.of(real, bits).packed(bits)
    assert coarse.codes.nbytes == real.size * bits / 8
    restored = coarse.restored()
    np.testing.assert_allclose(restored.mean((0, 1)), real.mean((0, 1)), atol=0.03)
    np.testing.assert_allclose(restored.std((0, 1)), real.std((0, 1)), rtol=0.03)
    assert np.corrcoef(restored.ravel(), real.ravel())[0, 1] > 1 - 4.0 ** (1 - bits)
    assert restored.dtype == real.dtype


def test_a_huge_posterior_takes_fewer_bits_in_the_sites_that_the_check_reads(tmp_path, monkeypatch):
    fit = grid.fitted("HierarchicalMF", "Gibbs")
    saved(fit, tmp_path)
    usual = (tmp_path / "fit.npz").stat().st_size
    monkeypatch.setattr(rounding, "_HUGE_VALUES", 0)
    loaded, arrays = saved(fit, tmp_path)
    assert (tmp_path / "fit.npz").stat().st_size < 0.9 * usual
    assert min(arrays[f"params/{side}_rows/codes"].shape[1] for side in ("user", "item")) == 10
    assert arrays["params/coefficients_of_items/codes"].shape[1] == 20
    before, after = (f.predict(grid.UNLISTED, 0.9, of="mean") for f in (fit, loaded))
    assert (abs(after["mean"] - before["mean"]) < before["sd"] / fit.n_draws**0.5).all()
    np.testing.assert_allclose(after["sd"], before["sd"], rtol=0.15)


def test_a_derived_site_is_left_out_and_computed_again(tmp_path):
    fit = grid.fitted("MF", "Gibbs")
    loaded, arrays = saved(fit, tmp_path)
    assert not [name for name in arrays if "user_cutpoints" in name]
    assert list(loaded.params) == list(fit.params)
    np.testing.assert_allclose(*(f.params["user_cutpoints"] for f in (loaded, fit)), atol=0.02)


def test_shortened_extras_are_those_of_half_precision():
    real = np.random.default_rng(0).uniform(1, 100, 1000).astype(np.float32)
    short = rounding.shortened({"real": real, "positions": np.rint(1000 * real)})
    np.testing.assert_array_equal(short["real"], real.astype(np.float16))
    np.testing.assert_array_equal(short["positions"], np.rint(1000 * real))


def test_a_file_is_not_compressed_beyond_what_can_be_read(tmp_path):
    npz.write(tmp_path / "zeros.npz", {}, {"zeros": np.zeros(2**22)}, compress=True)
    assert npz.read(tmp_path / "zeros.npz", "zeros")[1]["zeros"].shape == (2**22,)


@pytest.mark.parametrize("kind", ["<f4", "<f8", "<i4", "<i8", ">f4", "u1"])
def test_a_compressed_file_keeps_every_array_whatever_its_order_and_name(tmp_path, kind):
    array = np.random.default_rng(0).uniform(0, 200, (600, 300)).astype(kind)
    arrays = {"a": array, "a.T": array.T, "a/shuffled_float32": array[::2], "one": array[0, 0, ...]}
    npz.write(tmp_path / "arrays.npz", {}, arrays, compress=True)
    found = npz.read(tmp_path / "arrays.npz", "arrays")[1]
    assert found.keys() == arrays.keys()
    for name, saved in arrays.items():
        np.testing.assert_array_equal(found[name], saved, strict=True)


def test_numpy_alone_reads_a_shuffled_array_and_can_store_it_again(tmp_path):
    values = np.random.default_rng(0).normal(size=(600, 300)).astype("<f4")
    npz.write(tmp_path / "arrays.npz", {}, {"a": values}, compress=True)
    with np.load(tmp_path / "arrays.npz") as file:
        array = file["shuffled_float32/a"]
        np.savez(tmp_path / "again.npz", **file)
    np.testing.assert_array_equal(npz.read(tmp_path / "again.npz", "arrays")[1]["a"], values)
    np.testing.assert_array_equal(np.stack(list(array), -1).view("<f4")[..., 0], values)


@pytest.mark.parametrize("damage", [lambda step: step[:1], lambda step: step * np.nan])
def test_a_damaged_grid_is_refused(damage, tmp_path):
    saved(grid.fitted("GaussianMF", "Gibbs"), tmp_path)
    header, arrays = npz.read(tmp_path / "fit.npz", "a fit")
    step = arrays["params/user_bias/step"] = damage(arrays["params/user_bias/step"])
    header["shapes"]["params/user_bias/step"] = step.shape
    npz.write(tmp_path / "fit.npz", header, arrays)
    with pytest.raises(ValueError, match="damaged"):
        pr.load(tmp_path / "fit.npz")
