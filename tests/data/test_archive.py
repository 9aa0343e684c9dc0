import io
import json
from dataclasses import fields
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probrec.data import Interactions, from_arrays, simulate_ratings, split, to_arrays


def assert_survives(data):
    header, arrays = to_arrays(data)
    file = io.BytesIO()
    np.savez(file, **arrays)
    file.seek(0)
    with np.load(file, allow_pickle=False) as stored:
        loaded = from_arrays(json.loads(json.dumps(header, allow_nan=False)), stored)
    for field in fields(data):
        before, after = getattr(data, field.name), getattr(loaded, field.name)
        if isinstance(before, pd.DataFrame):
            pd.testing.assert_frame_equal(after, before, check_exact=True)
        elif isinstance(before, pd.Index):
            pd.testing.assert_index_equal(after, before)
        else:
            np.testing.assert_array_equal(after, before, strict=True)


def test_every_field_and_kind_of_feature():
    frame = simulate_ratings(6, 5, density=0.8).to_frame()
    frame = frame.assign(time=pd.Timestamp("2024-01-01 12:00:00.5"), weight=0.1)
    features = pd.DataFrame(
        {
            "float": [0.1, np.nan, np.inf],
            "int": [1, 2, 3],
            "nullable": pd.array([2**62 + 1, None, 0], dtype="Int64"),
            "bool": [True, False, True],
            "text": ["nan", None, "東京\0"],
            "objects": pd.array(["a", "b", "c"], dtype=object),
            "size": pd.Categorical(["s", None, "l"], ["s", "m", "l"], ordered=True),
            "zoned": pd.to_datetime(["2024-07-01", None, "2024-01-01"]).tz_localize("Europe/Oslo"),
            "duration": pd.to_timedelta([1, 2, None], unit="m"),
            ("odd", 7): [["a", "b"], Decimal("1.10"), pd.NA],
        },
        index=[0, 1, 9],
    )
    data = Interactions.from_frame(frame, scale=(0, 5)).with_features(features, features[[]])
    assert_survives(split(data)[0])
    assert_survives(Interactions.from_frame(frame, value=False).take([]))


scalars = st.integers() | st.text(min_size=1) | st.uuids() | st.dates() | st.binary(min_size=1)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(scalars | st.tuples(scalars, scalars), min_size=1, max_size=5, unique=True))
def test_any_ids(ids):
    data = Interactions.from_matrix(np.eye(len(ids)), users=ids)
    assert data.users.tolist() == ids
    assert_survives(data)


def test_an_id_that_cannot_be_stored():
    with pytest.raises(ValueError, match=r"Cannot store the users.*Fraction.*Convert"):
        to_arrays(Interactions.from_matrix([[1]], users=[Fraction(1, 3)]))


def test_the_documented_format_is_read():
    header = {
        "has_values": True,
        "scale": [1, 5],
        "users": {"array": "users"},
        "items": {"array": "items", "dtype": "object"},
        "user_features": None,
        "item_features": None,
    }
    arrays = {
        "users": np.array([7]),
        "items": np.frombuffer(b'["a", ["tuple", [1, ["bytes", "ff"]]]]', np.uint8),
        "user_index": np.array([0], np.int32),
        "item_index": np.array([1], np.int32),
        "value": np.array([4], np.float32),
    }
    assert from_arrays(header, arrays).to_frame().values.tolist() == [[7, (1, b"\xff"), 4]]
