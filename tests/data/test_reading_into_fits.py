"""What was read in words, bins or one person's export serves a fit as plain numbers would."""

import numpy as np
import pandas as pd
import pytest

import probrec as pr

WORDS = np.array(["awful", "bad", "ok", "good", "great"])


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    frame = pr.simulate_ratings(40, 20, density=0.5).to_frame()
    frame["value"] = pd.Categorical(WORDS[frame["value"].astype(int) - 1], WORDS, ordered=True)
    path = tmp_path_factory.mktemp("labels") / "fit.npz"
    pr.fit(pr.ItemKNN(), frame).save(path)
    return pr.load(path)


def test_a_history_may_use_the_words_of_a_saved_fit(fit):
    numbers = pd.DataFrame({"user": 99, "item": [1, 2, 3], "value": [5, 1, 4]})
    words = numbers.assign(value=["great", "awful", "good"])
    pd.testing.assert_frame_equal(fit.recommend(history=words), fit.recommend(history=numbers))
    assert fit.fold_in(words).data.value[-3:].tolist() == [5, 1, 4]


def test_one_persons_export_is_a_history(fit, tmp_path):
    (tmp_path / "mine.csv").write_text("Name,Year,Rating\n1,1999,great\n2,2001,awful\n")
    mine = pr.read(tmp_path / "mine.csv", user=False, labels=fit.data.labels)
    named = pd.DataFrame({"user": 99, "item": [1, 2], "value": [5, 1]})
    found, expected = (fit.recommend(history=h).drop(columns="user") for h in (mine, named))
    pd.testing.assert_frame_equal(found, expected)


def test_dates_in_digits_are_dates_in_new_entries_too():
    frame = pd.DataFrame({"user": [1, 2], "item": [1, 2], "date": [20220429, 20220430]})
    later = pr.fit(pr.Popularity(), frame).fold_in(frame[:1].assign(user=3, date=20220501))
    assert np.diff(later.data.time).tolist() == [pd.Timedelta(days=1)] * 2
