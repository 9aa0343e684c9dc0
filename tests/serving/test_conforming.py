"""A request's words, codes and dates are read as those of the training data were."""

import functools

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from tests import grid, log

WORDS = ["awful", "bad", "ok", "good", "great"]
FRAME = grid.FRAME.assign(value=[WORDS[int(value) - 1] for value in grid.FRAME["value"]])
NUMBERS = grid.UNLISTED[grid.UNLISTED["value"] > 1]
TEST = NUMBERS.assign(value=[WORDS[int(value) - 1] for value in NUMBERS["value"]])


def ordered(frame, words):
    return frame.assign(value=pd.Categorical(frame["value"], words, ordered=True))


@functools.cache
def worded():
    return grid.quick_fit(pr.GaussianMF(2, 0.6, 0.5, 0.7), ordered(FRAME, WORDS))


@pytest.mark.parametrize("test", [TEST, ordered(TEST, WORDS[1:])], ids=["words", "fewer words"])
def test_a_frames_words_get_the_numbers_that_they_had_in_training(test):
    fit = worded()
    errors = fit.predict(NUMBERS)["mean"].to_numpy() - NUMBERS["value"]
    assert pr.evaluate(fit, test)["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    np.testing.assert_array_equal(fit.log_density(test), fit.log_density(NUMBERS))
    pd.testing.assert_frame_equal(fit.recommend(history=test), fit.recommend(history=NUMBERS))


def test_entries_that_number_the_words_otherwise_are_refused():
    fit, other = worded(), pr.Interactions.from_frame(ordered(TEST, WORDS[1:]))
    for call in (
        lambda data: pr.evaluate(fit, data),
        lambda data: fit.recommend(history=data),
        fit.log_density,
        fit.fold_in,
        lambda data: grid.quick_fit(fit.model, fit.data, validation=data),
    ):
        with pytest.raises(ValueError, match="The labels differ"):
            call(other)
        call(pr.Interactions.from_frame(TEST, labels=fit.data.labels))


@pytest.mark.parametrize("kind", [int, float, str])
def test_a_code_matches_whether_it_comes_as_text_or_as_a_number(kind):
    frame = log.FRAME.assign(
        kids=log.FRAME["device"].map({"phone": "1", "tablet": "2", "tv": "3+"})
    )
    terms = [pr.terms.Group("kids", scale=0.5)]
    model = pr.MF(1, pr.likelihoods.Gaussian(0.5), pr.priors.Normal(0.6, 0.6), terms)
    fit = grid.quick_fit(model, log.data("amount", frame, ["kids"]), pr.ALS())
    text = frame[frame["kids"] != "3+"][:40]
    typed = text.astype({"kids": kind})
    pd.testing.assert_frame_equal(fit.predict(typed), fit.predict(text))
    found, expected = (fit.predict(text, history=h.assign(user=1)) for h in (typed, text))
    pd.testing.assert_frame_equal(found, expected)
    assert set(fit.fold_in(typed.assign(user=99)).data.context["kids"]) == {"1", "2", "3+"}


def test_a_number_that_two_codes_spell_is_refused():
    frame = log.FRAME.assign(zip=log.FRAME["client"].map({True: "02134", False: "2134"}))
    terms = [pr.terms.Group("zip", scale=0.5)]
    model = pr.MF(1, pr.likelihoods.Gaussian(0.5), pr.priors.Normal(0.6, 0.6), terms)
    fit = grid.quick_fit(model, log.data("amount", frame, ["zip"]), pr.ALS())
    with pytest.raises(ValueError, match="may be any of"):
        fit.predict(frame.assign(zip=2134))


def test_an_untimed_fit_takes_no_column_of_a_history_for_the_time():
    fit, history = grid.fitted("GaussianMF", "ALS"), grid.FRAME[:3].assign(user=99)
    dated = history.assign(added="01/02/2020", watched="03/04/2020")
    pd.testing.assert_frame_equal(fit.recommend(history=dated), fit.recommend(history=history))


def test_ids_that_training_took_as_text_are_text_in_a_history():
    frame = pd.DataFrame({"user": ["NA", "17", "17"], "item": ["N1 N2", "N1 N2", "N3 N4"]})
    fit = grid.quick_fit(pr.Popularity(), pr.Interactions.from_frame(frame, text_ids=True))
    lists = fit.recommend(history=pd.concat([frame[:2], frame[:1]]))
    assert lists[["user", "item"]].to_numpy().tolist() == [["NA", "N3 N4"]]


def test_a_context_column_that_the_model_does_not_read_may_have_gaps():
    terms = [pr.terms.Group("device", scale=0.5)]
    model = pr.MF(1, pr.likelihoods.Gaussian(0.5), pr.priors.Normal(0.6, 0.6), terms)
    fit = grid.quick_fit(model, log.data("amount", context=["device", "slot/page"]), pr.ALS())
    whole = log.FRAME[:5].assign(user=99)[["user", "item", "amount", "when", "device", "slot/page"]]
    gappy, full = fit.fold_in(whole.drop(columns="slot/page")), fit.fold_in(whole)
    pd.testing.assert_frame_equal(gappy.predict(gappy.data), full.predict(full.data))
    request = {"history": whole.assign(user=100), "context": {"device": "tv"}}
    pd.testing.assert_frame_equal(gappy.recommend(**request), full.recommend(**request))
