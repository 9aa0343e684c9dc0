import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from probrec.data import Interactions, from_arrays, simulate_counts, split, to_arrays

from_frame, from_matrix = Interactions.from_frame, Interactions.from_matrix
RANDOM = np.random.default_rng(0)
STARS = RANDOM.choice([1, 2, 3, 4, 5], 1000, p=[0.06, 0.11, 0.27, 0.35, 0.21])
PLAYS = np.ceil(RANDOM.lognormal(4, 1.5, 1000))
MOSTLY_ONES = 1 + (RANDOM.random(1000) < 0.03)
JOKES = RANDOM.uniform(-10, 10, 1000).round(2)


def load(values, name="value", **options):
    rows = np.arange(len(values))
    frame = pd.DataFrame({"user": rows // 10, "item": rows % 13, name: values})
    return from_frame(frame, value=name, **options)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (STARS, "ratings"),
        (STARS - 1, "ratings"),
        (STARS * 20, "ratings"),
        (RANDOM.integers(1, 11, 1000) / 2, "ratings"),
        ([4.5, 3, 5], "ratings"),
        (JOKES, "ratings"),
        (PLAYS, "counts"),
        (PLAYS * (STARS > 3), "counts"),
        (np.ones(30), "counts"),
        (MOSTLY_ONES, None),
        (RANDOM.choice([1, 2, 3], 1000, p=[0.5, 0.3, 0.2]), None),
        (np.log1p(PLAYS), None),
        (RANDOM.integers(1, 120, 1000), None),
        (STARS > 3, None),
        (STARS * (JOKES > 5), None),
    ],
)
def test_values_tell_the_kind_only_beyond_doubt(values, kind):
    data = load(values)
    assert data.kind == kind
    assert (kind or "kind unknown") in repr(data)


def test_the_argument_beats_the_name_and_the_name_beats_the_values():
    assert load(STARS, "plays").kind == "counts"
    assert load(PLAYS, "rating").kind == "ratings"
    assert load(STARS, "rating", kind="counts").kind == "counts"
    assert load(MOSTLY_ONES, scale=(1, 5)).kind == "ratings"
    assert load(np.ones(30), "rating").kind == "counts"
    assert "value='plays'" in repr(load(STARS, "plays"))
    with pytest.raises(ValueError, match=r"kind must be .* not 'stars'"):
        load(STARS, kind="stars")
    with pytest.raises(ValueError, match="no value column"):
        from_frame(pd.DataFrame({"user": [1], "item": [1]}), kind="ratings")


def test_dense_and_sparse_counts_are_of_one_kind():
    for matrix in (simulate_counts(60, 40, 600).to_sparse().toarray(), np.eye(3)):
        assert from_matrix(matrix).kind == from_matrix(sparse.csr_array(matrix)).kind == "counts"


@pytest.mark.parametrize(("values", "kind"), [(STARS, "counts"), (PLAYS, "ratings")])
def test_the_kind_is_kept(values, kind):
    data = load(values, kind=kind)
    derived = [*split(data), data.take([0]), data.filter(2, 2), data.extend(load([3]))]
    derived += [from_frame(data.to_frame()), from_arrays(*to_arrays(data))]
    assert {part.kind for part in derived} == {kind}
    assert from_frame(data.to_frame().assign(value=MOSTLY_ONES)).kind is None


@pytest.mark.parametrize(
    ("values", "kind"), [(PLAYS, "counts"), (np.ones(5), "counts"), (MOSTLY_ONES, "ratings")]
)
def test_data_saved_without_a_kind_has_the_one_that_it_was_fitted_as(values, kind):
    header, arrays = to_arrays(load(values))
    del header["kind"]
    assert from_arrays(header, arrays).kind == kind


@pytest.mark.parametrize(
    ("ratings", "code"),
    [(RANDOM.integers(1, 11, 1000), -1), (JOKES, 99), (STARS, -999), (STARS, 255), (STARS, -2)],
)
def test_a_lone_code_off_the_scale_is_refused_until_it_is_explained(ratings, code):
    values = np.where(np.arange(1000) < 30, code, ratings)
    with pytest.raises(ValueError, match=f"30 value.*unrated={code}.*scale="):
        load(values)
    data = load(values, unrated=code)
    np.testing.assert_array_equal(data.value, ratings[30:])
    assert (data.n_users, data.kind) == (100, "ratings")
    assert len(load(values, scale=(values.min(), values.max()))) == 1000


@pytest.mark.parametrize(
    "values",
    [[-1, 0, 1], [-1, 1], [3, -1, 2], STARS - 2, STARS - 3, STARS - 1, [*PLAYS, -1, 99999]],
)
def test_honest_scales_and_counts_have_no_code(values):
    assert len(load(values)) == len(values)


def test_a_code_may_be_text_or_fill_a_matrix():
    assert load(["4", "?", "5"], unrated="?").value.tolist() == [4, 5]
    assert load(["4", "-1.0", "5"], unrated=-1).value.tolist() == [4, 5]
    data = from_matrix([[5, 0, 3], [0, 0, 0]], unrated=0)
    assert (data.value.tolist(), data.shape, data.kind) == ([5, 3], (2, 3), "ratings")
