"""The order of rows, or within a line, as the time."""

import pandas as pd
import pytest

import probrec as pr
from probrec.data import Interactions, read, split


def sequences(data):
    events = data.events().to_frame().sort_values("time")
    return events.groupby("user")["item"].agg(list).to_dict()


def test_the_order_of_rows_is_the_time_whatever_the_index_and_the_other_columns():
    frame = pd.DataFrame(
        {"user": list("abaab"), "item": [7, 3, 5, 7, 1], "timestamp": [9, 8, 7, 6, 5]},
        index=[4, 4, 2, 1, 0],
    )
    data = Interactions.from_frame(frame, ordered=True)
    assert sequences(data) == {"a": [7, 5, 7], "b": [3, 1]}
    assert sorted(data.events().time) == [0, 1, 2, 3, 4]


def test_the_rows_of_a_file_are_in_order(tmp_path):
    (path := tmp_path / "log.csv").write_text("user,item,date\n1,9,x\n2,8,x\n1,4,x\n2,9,x\n")
    data = read(path, ordered=True)
    assert data.time.tolist() == [0, 1, 2, 3]
    assert sequences(split(data, 0.5, by="time")[1]) == {1: [4], 2: [9]}
    with pytest.raises(ValueError, match="Leave one out"):
        read(path, time="date", ordered=True)
    with pytest.raises(ValueError, match="no order"):
        read(path, layout="wide", ordered=True)


def test_a_list_is_in_order_and_goes_on_in_its_users_next_line(tmp_path):
    (path := tmp_path / "lists.txt").write_text("1 30 10 20 10\n2 20 30\n1 5\n")
    data = read(path, layout="lists", ordered=True)
    assert sequences(data) == {1: [30, 10, 20, 10, 5], 2: [20, 30]}
    assert sorted(data.events().time) == [0, 0, 1, 1, 2, 3, 4]


def test_entries_that_are_folded_in_come_after_those_of_training():
    old = pd.DataFrame({"user": list("aaab"), "item": [1, 2, 3, 1]})
    new = pd.DataFrame({"user": "a", "item": [5, 4, 5, 1]})
    fit = pr.fit(pr.Popularity(), Interactions.from_frame(old, ordered=True))
    for later in (new, Interactions.from_frame(new, ordered=True)):
        assert sequences(fit.fold_in(later).data) == {"a": [1, 2, 3, 5, 4, 5, 1], "b": [1]}
