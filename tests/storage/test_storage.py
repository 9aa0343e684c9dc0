"""The file format. tests/test_conformance.py takes every model and solver through it."""

import dataclasses
import json
import os
import zipfile
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import probrec as pr
from probrec.models.base import Baseline
from probrec.ops import npz
from probrec.storage import fit_file
from tests import grid


class Shifted(Baseline):
    """A user's own class, with a nested model and settings of many types."""

    inner: Baseline
    shift: float = 0.0
    anything: Any | None = None

    def estimate(self, data):
        return self.inner.estimate(data)

    def score(self, params, user, item):
        return self.inner.score(params, user, item) + self.shift


@pytest.fixture
def fit():
    return grid.fitted("GaussianMF", "ALS")


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    return tmp_path / "fit.npz"


def edit(path, change):
    header, arrays = npz.read(path, "a fit")
    change(header)
    npz.write(path, header, arrays)


def test_every_field_comes_back(fit, tmp_path):
    details = {"notes": ["é"], "slopes": [0.1, None], "nested": {"array": 1, "class": True}}
    fit = dataclasses.replace(fit, seed=2**70, details=details)
    fit.save(tmp_path / "fit.npz")
    loaded = pr.load(tmp_path / "fit.npz")
    assert (loaded.model, loaded.solver) == (fit.model, fit.solver)
    assert (loaded.seed, loaded.details, loaded.stats) == (2**70, details, None)
    pd.testing.assert_frame_equal(loaded.history, fit.history, check_exact=True)
    pd.testing.assert_frame_equal(loaded.trials, fit.trials, check_exact=True)
    pd.testing.assert_frame_equal(loaded.data.to_frame(), fit.data.to_frame())
    for name in ("params", "context"):
        jax.tree.map(
            lambda a, b: np.testing.assert_array_equal(a, b, strict=True),
            getattr(loaded, name),
            getattr(fit, name),
        )


def test_numpy_alone_reads_the_file(fit, path):
    with np.load(path, allow_pickle=False) as file:
        header = json.loads(file["header.json"].tobytes())
        np.testing.assert_array_equal(file["params/item_factors"], fit.params["item_factors"])
    assert (header["format"], header["version"]) == ("probrec fit", 3)
    assert header["libraries"]["jax"] == jax.__version__
    assert header["fit"]["model"]["class"] == "probrec.GaussianMF"
    assert header["fit"]["model"]["fields"]["noise_scale"] == fit.model.noise_scale


@pytest.mark.parametrize("name", ["model", "model.v2", "é" * 127])
def test_the_path_is_used_as_given(fit, tmp_path, name):
    fit.save(str(tmp_path / name))
    assert os.listdir(tmp_path) == [name]
    assert pr.load(str(tmp_path / name)).model == fit.model


def test_a_path_that_cannot_be_written_is_named(fit, tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        fit.save(tmp_path / "absent" / "fit.npz")
    with pytest.raises(ValueError, match="not a regular file"):
        fit.save(tmp_path)
    with pytest.raises(FileNotFoundError):
        pr.load(tmp_path / "absent.npz")


def test_saving_again_keeps_permissions_and_links(fit, path):
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    dataclasses.replace(fit, seed=5).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert pr.load(path).seed == 5


@pytest.mark.parametrize("crash", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_crash_while_saving_leaves_the_previous_file(fit, path, monkeypatch, crash):
    before = path.read_bytes()

    def half_written(file, **arrays):
        file.write(before[:100])
        file.flush()
        assert path.read_bytes() == before  # so a kill at this moment loses nothing either
        raise crash

    monkeypatch.setattr(np, "savez", half_written)
    with pytest.raises(type(crash)):
        fit.save(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_truncated_file_is_a_clear_error(path):
    whole = path.read_bytes()
    for size in np.linspace(0, len(whole) - 1, 20, dtype=int):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            pr.load(path)


def test_a_damaged_byte_is_never_read_as_another_fit(fit, path):
    whole, refused = path.read_bytes(), 0
    for place in range(0, len(whole), 151):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            loaded = pr.load(path)
        except ValueError:
            refused += 1
        else:  # The byte was part of a time stamp or the like.
            np.testing.assert_equal(loaded.params, fit.params)
            assert loaded.model == fit.model
    assert refused > len(whole) / 151 / 2


def _zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", "[1, 2]")


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("user,item,value\n1,2,3\n"),
        lambda path: np.savez(path, factors=np.ones(3)),
        lambda path: np.savez(path, **{"header.json": np.array([{}])}),  # pickled
        lambda path: npz.write(path, {"format": "another program's"}, {}),
        _zip,
    ],
)
def test_a_foreign_file_is_a_clear_error(tmp_path, write):
    write(tmp_path / "other.npz")
    with pytest.raises(ValueError, match="is not a saved probrec fit"):
        pr.load(tmp_path / "other.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h: h.update(version=4), "version 4, which is newer.*Upgrade"),
        (lambda h: h["fit"]["model"].update({"class": "probrec.Later"}), "Later.*Upgrade"),
        (lambda h: h["fit"]["model"]["fields"].update(later=1), "which has later. Upgrade"),
        (lambda h: h["fit"].update(later=1), "which has later. Upgrade"),
        (lambda h: h["fit"].pop("params"), "damaged or incomplete"),
        (lambda h: h["fit"].update(seed={"array": "absent"}), "damaged or incomplete"),
        (lambda h: h["fit"]["model"].update({"class": "collections.Counter"}), "holds no code"),
    ],
)
def test_what_this_version_does_not_know_is_a_clear_error(path, change, message):
    edit(path, change)
    with pytest.raises(ValueError, match=message):
        pr.load(path)


def test_a_setting_added_later_takes_its_default(fit, path):
    edit(path, lambda header: header["fit"]["model"]["fields"].pop("weighted"))
    edit(path, lambda header: header["fit"].pop("details"))
    assert pr.load(path).model == fit.model


def test_a_users_class_loads_only_when_supplied(tmp_path):
    anything = (1, ("a", 2.5), (), None)
    fit = grid.quick_fit(Shifted(pr.GlobalMean(), 0.5, anything), grid.data())
    fit.save(tmp_path / "own.npz")
    with pytest.raises(ValueError, match=r"classes=\[Shifted\]"):
        pr.load(tmp_path / "own.npz")
    with pytest.raises(ValueError, match="must be model or solver classes"):
        pr.load(tmp_path / "own.npz", [fit.model])
    for classes in (Shifted, [Shifted]):
        loaded = pr.load(tmp_path / "own.npz", classes)
        assert loaded.model == fit.model
        pd.testing.assert_frame_equal(loaded.predict(fit.data), fit.predict(fit.data))


def test_a_users_class_is_not_taken_for_a_built_in_one_of_its_name(tmp_path):
    class GlobalMean(pr.GlobalMean):
        pass

    grid.quick_fit(GlobalMean(), grid.data()).save(tmp_path / "own.npz")
    with pytest.raises(ValueError, match="your own class GlobalMean"):
        pr.load(tmp_path / "own.npz")
    assert type(pr.load(tmp_path / "own.npz", GlobalMean).model) is GlobalMean


def test_an_array_is_a_setting_and_a_function_is_not(tmp_path):
    def save(anything):
        grid.quick_fit(Shifted(pr.GlobalMean(), 0, anything), grid.data()).save(tmp_path / "own")

    save(jax.numpy.arange(3.0))
    with pytest.raises(ValueError, match="Cannot save model/anything, which is a function"):
        save(lambda x: x)
    np.testing.assert_array_equal(pr.load(tmp_path / "own", Shifted).model.anything, [0, 1, 2])


def test_a_custom_optimizer_is_noted_and_left_out(fit, path):
    dataclasses.replace(fit, solver=pr.MAP(optax.adam(0.1), steps=7)).save(path)
    pr.load(path).save(path)
    loaded = pr.load(path)
    assert loaded.solver == pr.MAP(steps=7)
    assert sum("custom optimizer" in note for note in loaded.notes) == 1


def test_a_home_folder_is_expanded(fit, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    fit.save("~/fit.npz")
    assert os.listdir(tmp_path) == ["fit.npz"]
    assert pr.load("~/fit.npz").model == fit.model


def test_no_two_of_probrecs_classes_are_saved_under_one_name():
    own = set(filter(fit_file._is_own, fit_file._descendants(fit_file.Settings)))
    assert len({fit_file._name(kind) for kind in own}) == len(own)
