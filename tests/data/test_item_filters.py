"""The forms that `candidates=` and `exclude=` take, and which entries count as seen."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import probrec as pr
from probrec.core.intake import as_taken
from probrec.data.inclusion import picked
from probrec.data.item_filters import as_item_filter

ITEMS = pd.Index([0, 1, 30, 31, 32])
PAIRS = pd.DataFrame({"user": [7, 7, 9], "item": [30, 31, 32]})


def read(given, catalogue=ITEMS):
    return as_item_filter("exclude", given, catalogue)


@pytest.mark.parametrize(
    "form", [list, tuple, set, iter, np.array, np.float32, pd.Index, pd.Series, pl.Series]
)
def test_a_flat_collection_is_items_and_a_dictionary_of_them_is_pairs(form):
    assert read(form([30, 31])).tolist() == [30, 31]
    by_user = {7: form([30, 31]), 8: form([]), 9: form([32])}
    pd.testing.assert_frame_equal(read(by_user), PAIRS)


def test_one_id_a_column_and_ids_that_are_tuples_are_items():
    assert read(30).tolist() == [30]
    assert read(PAIRS.loc[[2, 1], "item"]).tolist() == [32, 31]
    editions = pd.Index([("a", 1), ("a", 2)], tupleize_cols=False)
    assert read([("a", 2)], editions).tolist() == [("a", 2)]
    assert len(read({})) == len(read([])) == 0


@pytest.mark.parametrize(
    "given",
    [
        PAIRS.groupby("user")["item"].agg(list),
        PAIRS.groupby("user")["item"].last(),
        PAIRS["item"].value_counts(),
        pd.Series([[30], [31, 32]]),
        pd.Series({7: 30, 9: 32}),
        pl.Series([[30], [31, 32]]),
        [[30, 31], [32]],
        [(7, 30), (9, 32)],
        (PAIRS["user"], PAIRS["item"]),
        [PAIRS, PAIRS],
        pd.MultiIndex.from_frame(PAIRS),
        PAIRS.to_numpy(),
        PAIRS.to_records(index=False),
        sparse.eye_array(5),
        ITEMS > 1,
        (ITEMS > 1).tolist(),
        (ITEMS > 1).astype(int),
        [0.3, 0.9],
        {30: 2, 31: 1},
        {7: {30: 0.5}},
        {7: pd.Series([1, 0], index=[30, 31])},
        {7: pd.Series([2, 1], index=[30, 31], name="score")},
        pd.Series([5, 3, 3], index=[30, 31, 32], name="mine"),
        4 * (ITEMS == 1),
        {7: [(30, 0.5)]},
        True,
        100,
        len,
    ],
)
def test_what_is_not_clearly_items_or_pairs_is_refused(given):
    with pytest.raises(ValueError, match="exclude"):
        read(given)


def test_a_dictionary_gives_each_user_their_own_items():
    fit = pr.fit(pr.Popularity(), pr.simulate_counts(200, 100, 3000))
    own = {0: [30, 31], 1: [32, 33]}
    lists = fit.recommend([0, 1], candidates=own, exclude={1: [33], 2: [30]}, seen=True)
    assert lists.groupby("user")["item"].agg(set).to_dict() == {0: {30, 31}, 1: {32}}


@pytest.mark.parametrize(
    ("column", "options", "zero_is_seen"),
    [
        ("clicked", {}, False),
        ("label", {"kind": "counts"}, False),
        ("label", {"context": []}, False),
        ("label", {"context": [], "kind": "ratings"}, True),
        ("label", {}, True),
        ("liked", {"context": []}, True),
    ],
)
def test_a_zero_is_seen_only_if_it_is_a_rating(column, options, zero_is_seen):
    data = pr.Interactions.from_frame(PAIRS.assign(**{column: [1, 0, 1]}), value=column, **options)
    for each in (data, as_taken(pr.MF(), data)):
        mask = picked(each)
        assert mask is None if zero_is_seen else mask.tolist() == [True, False, True]
