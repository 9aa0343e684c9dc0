"""How times and context become groups and histories, on the host."""

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.core import Cells
from probrec.models.terms.grouping import Grouping, Sorted
from tests import log
from tests.log import FRAME


def spans(owner, key, gap):
    """(owner, low, high) of each group, by walking through the sorted entries."""
    found = []
    for own, at in sorted((o, k) for o, k in zip(owner, key, strict=True) if not np.isnan(k)):
        if found and found[-1][0] == own and at - found[-1][2] <= gap:
            found[-1][2] = at
        else:
            found.append([own, at, at])
    return found


@pytest.mark.parametrize("seed", range(40))
def test_a_cell_is_in_its_owners_nearest_group_within_the_gap(seed):
    random = np.random.default_rng(seed)
    size, gap = random.integers(1, 30), random.choice([0, 1, 2.5, 40])
    owner, key = random.integers(4, size=size), random.integers(-10, 10, size).astype(float)
    key[random.random(size) < random.choice([0, 0.3, 1], p=[0.5, 0.4, 0.1])] = np.nan
    grouping, groups = Grouping(Sorted(owner, key), gap), spans(owner, key, gap)

    def nearest(own, at):
        away = [(max(a - at, at - b, 0), n) for n, (o, a, b) in enumerate(groups) if o == own]
        return min((pair for pair in away if pair[0] <= gap), default=(0, -1))[1]

    owners, keys = np.arange(-1, 6), np.r_[np.arange(-14, 14, 0.5), np.nan]
    expected = [[nearest(own, at) for at in keys] for own in owners]
    np.testing.assert_array_equal(grouping(owners[:, None], keys[None]), expected)
    assert [[owner[n], key[n]] for n in grouping.first] == [group[:2] for group in groups]
    assert grouping.of_entries.tolist() == list(map(nearest, owner, key))
    assert grouping.alone.tolist() == np.flatnonzero(np.isnan(key)).tolist()


def groups_of(model, data):
    return Cells.of(data, model.adapt(data).lookups(data)).columns


@pytest.mark.parametrize(
    "convert",
    [
        lambda seconds: seconds / 86_400,
        lambda seconds: (seconds - seconds.min()) / 3600,
        lambda seconds: seconds * 10**9,
        lambda seconds: pd.to_datetime(seconds, unit="s"),
        lambda seconds: pd.to_datetime(seconds, unit="s").astype(str),
    ],
)
def test_times_in_any_unit_form_the_same_groups(convert):
    # Whole seconds put many pauses exactly at a gap, and many times at a window's edge.
    pauses = np.random.default_rng(0).choice([0, 7, 7, 7, 7, 7, 14, 70, 2100, 2800], len(FRAME))
    seconds = 1_700_000_000 + pd.Series(pauses).groupby(FRAME["user"]).cumsum().clip(0, 14_000)
    expected, found = (
        groups_of(pr.MF(1), log.data(frame=FRAME.assign(when=when)))
        for when in (seconds, convert(seconds))
    )
    assert len(expected) >= 4
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("name", ["a b", 7, "user_kind", "date", "é/ü"])
@pytest.mark.parametrize(
    "values",
    [
        ["a", "b"],
        [False, True],
        [0.5, 1e9],
        pd.Categorical(["a", "b"], ["c", "b", "a"]),
        pd.array([1, 2], "Int64"),
        pd.to_datetime(["2020-01-01", "2021-01-01"]),
    ],
)
def test_context_of_any_name_and_type(name, values):
    codes = FRAME["client"].to_numpy(int)
    frame = FRAME[["user", "item", "stars", "when"]].copy()
    frame[name] = pd.Series(values).take(codes).array
    data, group = log.data(frame=frame, context=[name]), pr.terms.Group(name)
    np.testing.assert_array_equal(groups_of(group, data)[group.site], codes)


def test_a_history_counts_a_repeated_cell_once():
    prior = pr.priors.Hierarchical(3)
    once = log.data(frame=FRAME.drop_duplicates(["user", "item"]))
    for name, expected in prior.extras(once).items():
        np.testing.assert_allclose(prior.extras(log.data())[name], expected, atol=1e-6)


def test_context_of_another_type_than_in_training_is_named():
    group = pr.terms.Group("shelf")
    lookup = group.lookups(log.data(frame=FRAME.assign(shelf="7"), context=["shelf"]))[group.site]
    assert lookup.encode(0, 0, np.array([7])).tolist() == [0]  # The same code, read as a number.
    lookup = group.lookups(log.data(frame=FRAME.assign(shelf="A"), context=["shelf"]))[group.site]
    with pytest.raises(ValueError, match=r"'shelf' held values like 'A'.* like 7\. Convert"):
        lookup.encode(0, 0, np.array([7]))
