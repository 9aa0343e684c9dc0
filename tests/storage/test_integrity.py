"""A file whose parts do not belong together, or that would take too much to read, is refused."""

import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

import probrec as pr
from probrec.ops import npz
from tests.fixtures import make
from tests.storage.test_migration import NAMES, load

SOME = ("gaussian_als", "gaussian_gibbs", "popularity", "svd", "item_knn")
OTHERS = ("hierarchical_features", "ordinal_svi", "mnar_gaussian", "poisson", "own_model")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.npz"


def contents(name, path):
    load(f"version_1/{name}").save(path)
    return npz.read(path, "a fit")


def assert_refused(path, header, arrays, match="damaged"):
    """The recorded shapes are made to agree, so that the model's own must tell."""
    npz.write(path, header | {"shapes": {name: a.shape for name, a in arrays.items()}}, arrays)
    with pytest.raises(ValueError, match=match) as refusal:
        pr.load(path, make.CLASSES)
    assert len(str(refusal.value)) < 500


def with_last(array, value):
    changed = array.copy()
    changed.flat[-1] = value
    return changed


def test_no_sound_file_is_refused():
    assert all(len(load(name).data) > 40 for name in NAMES)


@pytest.mark.parametrize(
    "name", [*SOME, *(pytest.param(n, marks=pytest.mark.slow) for n in OTHERS)]
)
def test_any_array_that_is_cut_short_or_not_finite_is_refused(name, path):
    header, arrays = contents(name, path)
    for place, array in arrays.items():
        changes = [array[:-1], array[..., :-1]] if array.ndim and array.size else []
        if place.startswith("context/extras/"):  # Only the model's code knows all of their axes.
            for cut in changes:
                npz.write(path, header, arrays | {place: cut})
                with pytest.raises(ValueError, match="was saved as"):
                    pr.load(path)
            changes = []
        if place.startswith("params"):
            changes += [array[None], array.astype(str), array.astype(complex)]
        if array.dtype.kind == "f" and array.size and place.startswith(("par", "con", "data/v")):
            changes += [with_last(array, np.nan), with_last(array, np.inf)][: 2 - ("high" in place)]
        for changed in changes:
            assert_refused(path, header, arrays | {place: changed})


@pytest.mark.parametrize("name", SOME)
def test_a_parameter_too_few_or_too_many_is_refused(name, path):
    header, arrays = contents(name, path)
    sites = header["fit"]["params"]["dict"]
    for site in list(sites):
        entry = sites.pop(site)
        assert_refused(path, header, arrays)
        sites[site] = entry
    sites["stray"] = {"array": "stray"}
    assert_refused(path, header, arrays | {"stray": arrays[entry["array"]]}, "about stray")


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("gaussian_als", "params/noise_scale", -0.6),
        ("gaussian_als", "params/noise_scale", 0),
        ("gaussian_gibbs", "params/bias_scale", -0.1),
        ("ordinal_svi", "params/prior_scale", -0.1),
        ("ordinal_svi", "params/cutpoints", -9),
        ("hierarchical_gibbs", "params/user_noise_weight", -1),
        ("hierarchical_gibbs", "params/precision_of_users", -50),
        ("poisson", "params/item_factors", -0.1),
        ("nonnegative", "params/item_factors", -0.1),
        ("gaussian_als", "context/spread", -1),
        ("gaussian_als", "context/low", 7),
        ("gaussian_als", "context/user_counts", 0),
        ("gaussian_als", "context/item_weights", -1),
        ("gaussian_als", "data/user_index", 12),
        ("gaussian_als", "data/item_index", -1),
        ("gaussian_als", "data/users", 0),
        ("gaussian_weights", "data/weight", -1),
    ],
)
def test_an_impossible_value_is_refused(name, place, value, path):
    header, arrays = contents(name, path)
    assert_refused(path, header, arrays | {place: with_last(arrays[place], value)})


@pytest.mark.parametrize("rank", [1, 3, 10**12])
def test_settings_that_the_parameters_do_not_suit_are_refused(rank, path):
    header, arrays = contents("gaussian_als", path)
    header["fit"]["model"]["fields"]["rank"] = rank
    assert_refused(path, header, arrays, "factors has shape")


@pytest.mark.parametrize("wrong", [[], "text", -1.5, True, {"dict": []}, {"array": "data/value"}])
def test_a_value_of_the_wrong_type_is_refused(wrong, path):
    header, arrays = contents("gaussian_gibbs", path)
    for key in ("version", "fit"):
        assert_refused(path, header | {key: wrong}, arrays, "damaged|different")
    for key in header["fit"]:
        assert_refused(path, header | {"fit": header["fit"] | {key: wrong}}, arrays)


def test_a_posterior_is_not_taken_for_a_point_estimate(path):
    header, arrays = contents("gaussian_gibbs", path)
    header["fit"] |= {"solver": {"class": "probrec.ALS", "fields": {}}, "stats": None}
    assert_refused(path, header, arrays, "has shape")


def expanding(path, header, arrays):
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez_compressed(path, **{"header.json": text}, **arrays, zeros=np.zeros(4_000_000))


def declaring(shape, descr):
    def write(path, header, arrays):
        start = io.BytesIO()
        npy.write_array_header_1_0(start, {"descr": descr, "fortran_order": False, "shape": shape})
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("huge.npy", start.getvalue())

    return write


def nested(depth):
    def write(path, header, arrays):
        text = json.dumps(header).replace('"seed": 0', f'"seed": {"[" * depth}{"]" * depth}')
        np.savez(path, **{"header.json": np.frombuffer(text.encode(), np.uint8)}, **arrays)

    return write


def bzipped(path, header, arrays):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("more.npy", b"")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (expanding, "would expand to 32 MB, over 20 times"),
        (declaring((10**6, 10**6), "<f4"), "declared shape"),
        (declaring((10**12,), "<U0"), "declared shape"),
        (nested(700), "100 levels deep"),
        (nested(100_000), "damaged"),
        (bzipped, "does not compress this way"),
    ],
)
def test_a_file_beyond_the_limits_is_refused_with_little_memory(write, message, path):
    write(path, *contents("popularity", path))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            pr.load(path)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_a_file_that_was_merely_compressed_loads(path):
    fit = load("version_1/svd")
    fit.save(path)
    with np.load(path) as file:
        arrays = dict(file)
    np.savez_compressed(path, **arrays)
    np.testing.assert_equal(pr.load(path).params, fit.params)


def test_what_could_not_be_read_is_not_written(path):
    with pytest.raises(ValueError, match="100 levels deep"):
        npz.write(path, {"deep": json.loads("[" * 101 + "]" * 101)}, {})
    assert not path.exists()
