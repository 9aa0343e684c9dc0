"""Laws that hold for any data. Examples keep the shared data's shapes, so they compile nothing."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import probrec as pr
from tests import grid
from tests.grid import FRAME, UNLISTED


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, phases=[Phase.generate])


ID_KINDS = [
    st.integers(-(2**63), 2**63 - 1),
    st.integers(),
    st.text(st.characters(categories="LNPS"), min_size=1),
    st.uuids(),
    st.dates(),
    st.binary(min_size=1),
    st.tuples(st.text(max_size=2), st.integers()),
    st.integers() | st.text("xyz", min_size=1) | st.floats(-1e6, 1e6),
]


def catalogues(size):
    kinds = st.sampled_from(ID_KINDS)
    return kinds.flatmap(lambda ids: st.lists(ids, min_size=size, max_size=size, unique=True))


seeds = st.integers(0, 2**32)


def renamed(frame, **names):
    columns = {side: [ids[n] for n in frame[side]] for side, ids in names.items()}
    return frame.assign(**{side: pd.Series(c, frame.index, object) for side, c in columns.items()})


@pytest.mark.parametrize(
    "model",
    [
        pr.GaussianMF(rank=2, noise_scale=0.6, prior_scale=0.3, bias_scale=0.7),
        pr.ImplicitMF(rank=2, alpha=1.0, prior_scale=0.3),
    ],
    ids=lambda model: type(model).__name__,
)
@examples(8)
@given(catalogues(30), catalogues(20), seeds)
def test_row_order_and_names_do_not_change_the_objective(model, users, items, seed):
    solver = pr.ALS(sweeps=200, tolerance=0)
    shuffled = renamed(FRAME.sample(frac=1, random_state=seed % 2**32), user=users, item=items)
    first, second = (
        grid.quick_fit(model, pr.Interactions.from_frame(frame), solver)
        for frame in (FRAME, shuffled)
    )
    assert second.log_joint() == pytest.approx(first.log_joint(), rel=1e-5)
    assert second.history["objective"].iloc[-1] == pytest.approx(-first.log_joint(), rel=1e-5)


@pytest.mark.parametrize(
    "names",
    [
        ("GaussianMF", "ALS"),
        ("GaussianMF", "Gibbs"),
        ("HierarchicalMF", "Gibbs"),
        ("ImputedSVD", "Direct"),
        ("ItemKNN", "Direct"),
    ],
    ids="-".join,
)
@examples(6)
@given(st.floats(-4, 4), st.floats(-10, 10))
def test_rescaling_ratings_rescales_predictions(names, power, shift):
    unit = 10**power
    fit = grid.Pair(*names).fit(grid.data(value=unit * (FRAME["value"] + shift)))
    expected = grid.fitted(*names).predict(UNLISTED)["mean"]
    np.testing.assert_allclose(fit.predict(UNLISTED)["mean"] / unit - shift, expected, atol=0.01)


@examples(40)
@given(
    st.integers(40, len(FRAME)),
    st.sampled_from(["random", "user", "latest", "time", "item"]),
    st.floats(0.15, 0.45),
    st.none() | st.floats(0.15, 0.45),
    seeds,
)
def test_splits_and_folds_partition_the_entries(size, by, test, validation, seed):
    frame = FRAME[:size].assign(time=np.random.default_rng(seed).integers(10, size=size))
    data = pr.Interactions.from_frame(frame)

    def joined(parts):
        whole = pd.concat([part.to_frame() for part in parts])
        return whole.sort_values(["user", "item"], ignore_index=True)

    parts, folds = pr.split(data, test, validation, by=by, seed=seed), pr.kfold(data, 3, seed=seed)
    for partition in (parts, folds[0], [fold[-1] for fold in folds]):
        pd.testing.assert_frame_equal(joined(partition), frame)
        assert all(part.shape == data.shape for part in partition)


@examples(25)
@given(users=catalogues(30), items=catalogues(20), seed=seeds, unit=st.floats(1e-3, 1e3))
def test_save_and_load_round_trip(tmp_path_factory, users, items, seed, unit):
    frame = renamed(FRAME, user=users, item=items).assign(value=unit * FRAME["value"])
    model = pr.GaussianMF(2, 0.6 * unit, 0.5 * unit**0.5, 0.7 * unit)
    fit = grid.quick_fit(model, pr.Interactions.from_frame(frame), pr.ALS(sweeps=2), seed=seed)
    path = tmp_path_factory.mktemp("fit") / "fit.npz"
    fit.save(path)
    loaded = pr.load(path)
    assert (loaded.model, loaded.seed) == (model, seed)
    assert loaded.data.to_frame()["user"].tolist() == frame["user"].tolist()
    assert loaded.data.to_frame()["item"].tolist() == frame["item"].tolist()
    cells = renamed(UNLISTED, user=users, item=items)
    assert loaded.predict(cells)["known"].all()
    pd.testing.assert_frame_equal(loaded.predict(cells), fit.predict(cells), check_exact=True)


cell_sets = st.sets(st.tuples(st.integers(-1, 7), st.integers(-1, 21)), max_size=150)


@examples(40)
@given(
    st.sampled_from([("GaussianMF", "ALS"), ("Popularity", "Direct"), ("UserKNN", "Direct")]),
    st.lists(st.integers(-1, 6), max_size=8),
    st.sampled_from([1, 10, 50]),
    st.none() | cell_sets,
    cell_sets,
    st.integers(0, 1),
)
def test_lists_hold_no_seen_repeated_or_filtered_item(names, users, k, only, barred, tail_quota):
    def frame(cells):
        return None if cells is None else pd.DataFrame(sorted(cells), columns=["user", "item"])

    found = grid.fitted(*names).recommend(
        users, k, candidates=frame(only), exclude=frame(barred), tail_quota=tail_quota
    )
    seen = set(zip(FRAME["user"], FRAME["item"], strict=True))
    assert set(found["user"]) <= set(users)
    for user in users:
        allowed = {(user, item) for item in range(20)} - seen - barred
        allowed &= allowed if only is None else only
        listed = [(user, item) for item in found["item"][found["user"] == user]]
        assert len(listed) == len(set(listed) & allowed) == min(k, len(allowed))
