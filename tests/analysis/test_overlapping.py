import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probrec as pr
from probrec.analysis.interpretation import overlap


@pytest.mark.parametrize("side", ["user", "item"])
def test_the_report_counts_what_a_dense_product_does(ratings, side, monkeypatch):
    monkeypatch.setattr(overlap, "_BLOCK_VALUES", 500)
    data = ratings[0].take(ratings[0].user_index != 3)
    listed = (data.to_sparse().toarray() > 0).astype(int)
    listed = listed if side == "user" else listed.T
    listed = listed[listed.any(1)]
    shared = listed @ listed.T
    np.fill_diagonal(shared, 0)
    counts, others = listed.sum(1), ~np.eye(len(listed), dtype=bool)

    for least, row in pr.overlap(data, side).iterrows():
        neighbours = (shared >= least).sum(1)
        assert row["pairs"] == pytest.approx((shared >= least)[others].mean())
        assert row["median_neighbours"] == np.median(neighbours)
        assert row["isolated"] == pytest.approx((neighbours == 0).mean())
        chance = stats.hypergeom.sf(least - 1, listed.shape[1], counts[:, None], counts)
        assert row["if_uniform"] == pytest.approx(chance[others].mean(), abs=0.02)


@pytest.mark.parametrize("side", ["user", "item"])
def test_a_cell_with_several_entries_is_shared_once(ratings, side):
    frame = ratings[0].to_frame()[["user", "item", "value"]]
    thrice = pd.concat([frame.assign(day=day) for day in "abc"])
    repeated = pr.Interactions.from_frame(thrice, context=["day"])
    assert len(repeated) == 3 * len(frame)
    once = pr.Interactions.from_frame(frame)
    pd.testing.assert_frame_equal(pr.overlap(repeated, side), pr.overlap(once, side))


def test_a_sample_of_many_users_finds_the_share_of_pairs():
    user = np.arange(3000)
    data = pr.Interactions.from_frame(pd.DataFrame({"user": user, "item": user % 2, "value": 0}))
    table = pr.overlap(data)
    assert table["pairs"][1] == pytest.approx(1499 / 2999)
    assert table["isolated"][[1, 2]].tolist() == [0, 1]


def test_refusals(ratings):
    with pytest.raises(ValueError, match="two users"):
        pr.overlap(ratings[0].take([0]))
    with pytest.raises(ValueError, match="side must be"):
        pr.overlap(ratings[0], "users")
    with pytest.raises(ValueError, match="must be Interactions"):
        pr.overlap(ratings[0].to_frame())
