"""Nothing that is fitted depends on which cells a split held out."""

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.data import to_arrays
from tests import grid
from tests.grid import FRAME, UNLISTED, pairs


def training_part(seed):
    """`grid.FRAME` as the training part of a real split, with test cells that `seed` picks."""
    extra = UNLISTED.sample(round(len(FRAME) / 4), random_state=seed)
    rows = pd.concat([FRAME, extra], ignore_index=True)
    # A random split picks rows by their places, so the extra cells are put in those places.
    places = pr.split(pr.Interactions.from_frame(rows.assign(time=rows.index)))
    rows.index = np.concatenate([part.time for part in places])
    train, test = pr.split(pr.Interactions.from_frame(rows.sort_index()))
    pd.testing.assert_frame_equal(train.to_frame(), FRAME)
    pd.testing.assert_frame_equal(test.to_frame(), extra.reset_index(drop=True))
    return train


@pytest.fixture(scope="module")
def twins():
    return training_part(0), training_part(1)


@pairs(every=True)
def test_a_fit_is_the_same_whichever_cells_were_held_out(pair, twins):
    first, second = (pair.fit(train) for train in twins)
    assert first.model == second.model
    np.testing.assert_equal(first.params, second.params)
    np.testing.assert_equal(first.context.fields(), second.context.fields())
    pd.testing.assert_frame_equal(first.recommend(), second.recommend(), check_exact=True)


def test_the_training_part_holds_nothing_else_of_the_test(twins):
    np.testing.assert_equal(*map(to_arrays, twins))
    assert all(train.part.chance is None for train in twins)


def test_propensities_are_the_same(twins):
    anchor = pr.Interactions.from_frame(UNLISTED)
    for options in ({}, {"method": "popularity"}, {"anchor": anchor}):
        first, second = (pr.estimate_propensities(train, **options) for train in twins)
        np.testing.assert_array_equal(first(anchor), second(anchor))


@pytest.mark.real_data
def test_mnar_does_not_list_the_held_out_coats(data_folder):
    train, test = pr.split(pr.datasets.coat(data_folder).train)
    fit = pr.fit(pr.MNAR(pr.GaussianMF(rank=10), slope=0.5), train, progress=False)
    assert pr.evaluate(fit, test, interval=None)["ndcg@10"] < 0.2  # The test's cells give 0.34.


@pytest.mark.slow
def test_searches_are_the_same(twins):
    pair, anchor = grid.Pair("MNAR", "SVI"), pr.Interactions.from_frame(UNLISTED)
    options = {"solver": pair.solver, "progress": False}

    def searched(train):
        anchored = pr.fit_anchored(train, anchor, ratings=pair.model.ratings, **options)
        curve = pr.sensitivity(train, [0, 0.5], ratings=pair.model.ratings, **options)
        tuned = pr.tune(pair.model, train, slope=[0.0, 0.5], **options)
        return anchored.params, curve.to_numpy(), tuned.trials.to_numpy()

    np.testing.assert_equal(*map(searched, twins))


def futures(kind):
    """Two logs that agree before time 100, and in nothing after it.

    The second has users and items that the first lacks, and values that need double precision.
    """
    random, logs = np.random.default_rng(0), []
    past = FRAME[["user", "item", "value"]].assign(time=random.integers(100, size=len(FRAME)))
    for seed, size in ((1, 60), (2, 150)):
        random = np.random.default_rng(seed)
        ids = {side: random.integers(-5 * seed, 40, size) for side in ("user", "item")}
        later = pd.DataFrame(ids).assign(value=2 + seed / 2.5**seed, time=100 + np.arange(size))
        log = pd.concat([later, past], ignore_index=True)
        if kind == "ratings":
            log = log.drop_duplicates(["user", "item"], keep="last")
        data = pr.Interactions.from_frame(log, value=kind == "ratings" and "value", kind=kind)
        logs.append(data.with_features(items=pd.DataFrame({"year": range(50)})))
    return logs


@pytest.mark.parametrize("kind", ["ratings", "counts"])
@pytest.mark.parametrize(
    "cut",
    [
        lambda data: pr.split(data, at=100)[:1],
        lambda data: pr.split(data, at=[80, 100])[:2],
        lambda data: pr.split(data, validation=0.2, at=100)[:2],
        lambda data: pr.split_users(data, at=100)[:1],
        lambda data: pr.kfold(data, at=[80, 100])[1][:1],
    ],
)
def test_the_parts_before_a_cut_hold_nothing_of_what_comes_after(cut, kind):
    first, second = ([to_arrays(part) for part in cut(data)] for data in futures(kind))
    np.testing.assert_equal(first, second)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::probrec.core.feature_use.UnusedFeaturesWarning")
@pytest.mark.parametrize(("model", "kind"), [(pr.GaussianMF(2), "ratings"), (pr.EASE(), "counts")])
def test_no_fitted_value_depends_on_anything_after_the_cut(model, kind):
    first, second = (pr.fit(model, pr.split(d, at=100)[0], progress=False) for d in futures(kind))
    assert first.model == second.model
    np.testing.assert_equal(first.params, second.params)
    np.testing.assert_equal(first.context.fields(), second.context.fields())
    pd.testing.assert_frame_equal(first.recommend(), second.recommend(), check_exact=True)
