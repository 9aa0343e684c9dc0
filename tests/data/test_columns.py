import pytest

from probrec.data.columns import kind_named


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
