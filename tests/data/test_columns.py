import warnings

import pandas as pd
import pytest

from probrec import ConvergenceWarning
from probrec.data import Interactions, cleaning
from probrec.data.kinds import kind_named


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("ratings", ["rating", "Book-Rating", "STARS", "overall", "liked", "rating:float"]),
        ("counts", ["plays", "playCount", "Quantity", "minutes watched", "playtime_forever"]),
        (None, ["value", "score", "weight", "note", 2, "column 3", "rating_count"]),
    ],
)
def test_a_name_may_tell_the_kind(kind, names):
    assert [kind_named(name) for name in names] == [kind] * len(names)


def frame(**columns):
    return pd.DataFrame({"user": [1, 2] * 100, "item": range(200), **columns})


@pytest.mark.parametrize(
    "liked", [[True, False], ["TRUE", "FALSE"], ["Yes", "no"], pd.array([True, False], "boolean")]
)
def test_booleans_are_ones_and_zeros(liked):
    data = Interactions.from_frame(frame()[:2].assign(liked=liked))
    assert (data.value.tolist(), data.kind) == ([1, 0], "ratings")


@pytest.mark.parametrize(
    "column",
    [
        ["like", "dislike"] * 100,
        list("ABCDF") * 40,
        [None] * 199 + [4],
        ["n/a"] * 199 + ["4.5"],
        [f"{n}/200" for n in range(200)],
        [True] * 200,
    ],
)
def test_a_column_that_may_hold_the_values_is_not_dropped(column):
    with pytest.raises(ValueError, match=r"'verdict' holds.*value=False"):
        Interactions.from_frame(frame(verdict=column))
    assert len(Interactions.from_frame(frame(verdict=column), value=False)) == 200


def test_descriptions_do_not_pass_for_values():
    titles = ["300", *(f"film {n}" for n in range(199))]
    described = frame(country=["fr", "nz"] * 100, title=titles, session_id=5, tags=[["a"]] * 200)
    assert not Interactions.from_frame(described).has_values


@pytest.mark.parametrize("unfamiliar", ["show_id", "imdbid", "id", "tconst"])
def test_a_vague_name_does_not_win_beside_an_unfamiliar_id(unfamiliar):
    table = pd.DataFrame({"user": [1], "title": "Up", "rating": 4})
    assert Interactions.from_frame(table).items.tolist() == ["Up"]
    with pytest.raises(ValueError, match=f"'title'.*'{unfamiliar}'.*item="):
        Interactions.from_frame(table.assign(**{unfamiliar: 7}))


def test_typed_names_are_known():
    names = ["user_id:token", "item_id:token", "rating:float", "timestamp:float"]
    data = Interactions.from_frame(pd.DataFrame([[1, 2, 3, 4]], columns=names), user="user_id")
    assert list(data.source.values()) == names


def test_reading_dates_hides_only_the_date_parsers_own_warnings(monkeypatch):
    """Threads share the filters, so a wider one could hide another thread's warning."""
    guess = cleaning.guess_datetime_format

    def guess_and_warn(*arguments):
        warnings.warn("The chains disagree.", ConvergenceWarning, stacklevel=1)
        return guess(*arguments)

    monkeypatch.setattr(cleaning, "guess_datetime_format", guess_and_warn)
    frame = pd.DataFrame({"user": [1, 2], "item": [1, 2], "time": ["31/01/2024", "01/02/2024"]})
    with pytest.warns(ConvergenceWarning) as caught:
        Interactions.from_frame(frame)
    assert {warning.category for warning in caught} == {ConvergenceWarning}
