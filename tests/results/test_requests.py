"""`history=`: answers for entries that a fit has not seen."""

import numpy as np
import pandas as pd

from tests import grid
from tests.grid import FRAME, UNLISTED, pairs

NEWCOMER = FRAME[FRAME["user"] == 3].assign(user=100)
MORE = UNLISTED[UNLISTED["user"] == 5][:2]
HISTORY = pd.concat([NEWCOMER, MORE])
CELLS = grid.cells(np.repeat([100, 5, 7, 200], 21), [*range(21)] * 4)


@pairs()
def test_a_history_gives_what_a_fold_in_would_and_changes_nothing(pair):
    fit = pair.fitted
    before = fit.predict(CELLS)
    found, folded = fit.predict(CELLS, history=HISTORY), fit.fold_in(HISTORY).predict(CELLS)
    pd.testing.assert_frame_equal(fit.predict(CELLS), before)
    pd.testing.assert_frame_equal(found[42:63], before[42:63], atol=1e-5)
    assert found["known"].equals(folded["known"])
    if fit.is_posterior or "KNN" in pair.model_name:  # Folded-in entries change similarities.
        assert (found["mean"] - folded["mean"])[:42].abs().mean() < 0.15
    elif pair.model_name not in ("GlobalMean", "Popularity"):
        np.testing.assert_allclose(found["mean"], folded["mean"], atol=2e-3)


@pairs()
def test_lists_leave_out_what_a_history_has_and_ignore_unknown_items(pair):
    fit, strange = pair.fitted, NEWCOMER[:1].assign(item=77)
    lists = fit.recommend(history=pd.concat([HISTORY, strange]), k=50)
    pd.testing.assert_frame_equal(lists, fit.recommend(history=HISTORY, k=50))
    seen = pd.concat([FRAME, HISTORY]).groupby("user")["item"].agg(set)
    assert lists.groupby("user")["item"].agg(set).to_dict() == {
        user: set(range(20)) - seen[user] for user in (5, 100)
    }
    pd.testing.assert_frame_equal(fit.recommend(history=strange), fit.recommend(100))
