"""The public data sets of picks, each divided as its protocol says.

Every protocol returns `(train, test, options)`, for

    pr.evaluate(pr.fit(model, train), test, **options)

With `validation=True` it drops its test part, and divides its training part in the same way.
Constants are set on those parts alone.

PROBREC_DATA names a folder with the sets that `pr.datasets` loads, and with these:

    beauty/sequences.txt           on each line, a user and then their items in order
    beauty/times.txt               the days, in the same places
    beauty/attributes.json         each item's categories and brand (Zhou and others, 2020)
    ml-1m-sequences/sequences.txt  as beauty's (Kang and McAuley, 2018)
    yoochoose/{train,test}.tsv     SessionId, ItemId and Time (Ludewig and Jannach, 2018)
    citeulike-t/users.dat          line n is user n: a count, then items (Wang and others, 2013)
    citeulike-t/mult.dat           line n is item n: a count, then word:count pairs
    citeulike-t/vocabulary.dat     the words
    ml-1m-lists/splits.csv.gz      user, item, and test0 to test4, which mark the test parts of the
                                   five splits of Anelli and others (2022)
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

import probrec as pr

DAY = 86400


class Case(NamedTuple):
    train: pr.Interactions
    test: pr.Interactions
    options: dict


def _path(name):
    return Path(os.environ["PROBREC_DATA"], name)


def _lines(name):
    return [line.split() for line in _path(name).read_text(encoding="utf-8").splitlines()]


def _at(k, *metrics, **options):
    return {"metrics": [f"{metric}@{k}" for metric in metrics], **options}


def _events(data):
    """Each entry as a pick, whatever its value."""
    return pr.Interactions.from_frame(data.to_frame(), value=False, items=data.items)


# The next pick


def _sequences(name, file="sequences"):
    return pr.read(_path(f"{name}/{file}.txt"), layout="lists", ordered=True)


def _last_out(data, validation):
    train, test = pr.split(data, 1, by="latest")
    if validation:
        train, test = pr.split(train, 1, by="latest")
    return Case(train, test, _at(10, "ndcg", "hit"))


def beauty(validation=False):
    """Amazon Beauty, each user's last pick. A day's picks are in the file's order."""
    return _last_out(_sequences("beauty"), validation)


def beauty_attributes(validation=False):
    """The same, with each item's categories and brand as tags."""
    train, test, options = beauty(validation)
    attributes = json.loads(_path("beauty/attributes.json").read_text(encoding="utf-8"))
    tags = {int(item): [f"a{number}" for number in each] for item, each in attributes.items()}
    return Case(train.with_features(items=pd.Series(tags).to_frame("attributes")), test, options)


def beauty_shuffled(validation=False):
    """Amazon Beauty with each day's picks in a random order, since the file's order flatters."""
    picks, days = (
        _sequences("beauty", file).events().to_frame().set_index(["user", "time"])["item"]
        for file in ("sequences", "times")
    )
    frame = pd.DataFrame({"item": picks, "day": days}).sort_index().reset_index()
    frame = frame.sample(frac=1, random_state=0).sort_values(["user", "day"], kind="stable")
    frame = frame[["user", "item"]].assign(time=frame.groupby("user").cumcount())
    return _last_out(pr.Interactions.from_frame(frame), validation)


def ml_1m_sequences(validation=False):
    """MovieLens 1M as the papers on the next item use it, each user's last pick."""
    return _last_out(_sequences("ml-1m-sequences"), validation)


def ml_100k_last(validation=False):
    """MovieLens 100K as events, each user's latest."""
    return _last_out(_events(pr.datasets.movielens_100k()), validation)


def ml_small_last(validation=False):
    """MovieLens latest-small as events, each user's latest."""
    return _last_out(_events(pr.datasets.movielens_small()), validation)


def _sessions(validation):
    """(train, history, test). The test is the last click of each of the last day's sessions."""
    train, later = (pr.read(_path(f"yoochoose/{name}.tsv")) for name in ("train", "test"))
    if validation:
        return pr.split_users(train, test=1, at=train.time.max() - DAY)
    return train, *pr.split(later, 1, by="latest")


def yoochoose(validation=False):
    """The last click of each of the last day's sessions, from its earlier clicks. Repeats count."""
    train, history, test = _sessions(validation)
    return Case(train, test, _at(20, "ndcg", "hit", "mrr", history=history, seen=True))


def yoochoose_each(validation=False):
    """The same sessions' every click but the first, each from those before it."""
    train, history, test = _sessions(validation)
    return Case(train, history.extend(test), _at(20, "ndcg", "hit", "mrr", in_turn=True, seen=True))


# Items and users with no picks


def _kept(ids, validation):
    """Which ids are in use. Validation drops those of the test."""
    return (ids % 5 != 0) | (not validation)


def _cold(picks, side, features, validation):
    """(train, test, the cold ids), which are the multiples of 5, or for validation those plus 1."""
    picks = picks[_kept(picks[side], validation)]
    if not (kept := _kept(features.index, validation)).all():
        features = features[kept]
    cold = features.index[features.index % 5 == int(validation)]
    train, test = picks[~picks[side].isin(cold)], picks[picks[side].isin(cold)]
    if side == "item":
        test = test[test["user"].isin(train["user"])]
    train, test = pr.Interactions.from_frame(train), pr.Interactions.from_frame(test)
    return train.with_features(**{f"{side}s": features.rename_axis(side)}), test, cold


def _ml_100k_picks():
    return pr.datasets.movielens_100k().to_frame()[["user", "item", "time"]]


def citeulike_words():
    """A sparse matrix of how often each article has each word, and the words."""
    words = [" ".join(line) for line in _lines("citeulike-t/vocabulary.dat")]
    articles = _lines("citeulike-t/mult.dat")
    item, word, count = np.transpose(
        [(n, *map(int, pair.split(":"))) for n, line in enumerate(articles) for pair in line[1:]]
    )
    return sparse.csr_matrix((count, (item, word)), (len(articles), len(words))), words


def citeulike_cold(validation=False):
    """A fifth of citeulike-t's articles, known by their words alone, are the only candidates."""
    lines = _lines("citeulike-t/users.dat")
    rows = [(user, int(item)) for user, line in enumerate(lines) for item in line[1:]]
    picks = pd.DataFrame(rows, columns=["user", "item"])
    counts, _ = citeulike_words()
    # SciPy drops rows far more quickly than a frame of 20,000 sparse columns does.
    ids = np.flatnonzero(_kept(np.arange(counts.shape[0]), validation))
    features = pd.DataFrame.sparse.from_spmatrix(counts[ids], ids)
    train, test, cold = _cold(picks, "item", features, validation)
    return Case(train, test, _at(20, "ndcg", "recall", candidates=cold))


def cold_films(validation=False):
    """A fifth of MovieLens 100K's films, known by genres and year, are the only candidates."""
    films = pr.datasets.side_features("ml-100k").items.drop(columns="title")
    train, test, cold = _cold(_ml_100k_picks(), "item", films, validation)
    return Case(train, test, _at(10, "ndcg", "recall", candidates=cold))


def cold_users(validation=False):
    """A fifth of MovieLens 100K's users, known by age, gender and occupation alone."""
    users = pr.datasets.side_features("ml-100k").users
    train, test, _ = _cold(_ml_100k_picks(), "user", users, validation)
    return Case(train, test, _at(10, "ndcg", "recall"))


# Picks held out from anywhere in a history


def _any_pick(train, test, validation, by, k=10):
    if validation:
        train, test = pr.split(train, 0.2, by=by)
    return Case(train, test, _at(k, "ndcg", "recall"))


def gowalla(validation=False):
    """Gowalla's published split."""
    return _any_pick(*pr.datasets.gowalla(), validation, "user", k=20)


def ml_1m_lists(validation=False, number=0):
    """One of five published splits of MovieLens 1M's ratings of 4 or more."""
    frame = pd.read_csv(_path("ml-1m-lists/splits.csv.gz"))
    data, held = pr.Interactions.from_frame(frame[["user", "item"]]), frame[f"test{number}"] > 0
    return _any_pick(data.take(~held), data.take(held), validation, "user")


def lastfm(validation=False):
    """Last.fm's play counts, 80/20 at random."""
    return _any_pick(*pr.split(pr.datasets.lastfm()), validation, "random")


def u1(validation=False):
    """MovieLens 100K's first fold without its times. A rating of 4 or more is relevant."""
    train, test = pr.datasets.movielens_100k_fold(1)
    untimed = pr.Interactions.from_frame(train.to_frame(), time=False, items=train.items)
    return _any_pick(untimed, test, validation, "random")


def u1_timed(validation=False):
    """The same with its times."""
    return _any_pick(*pr.datasets.movielens_100k_fold(1), validation, "random")


def thinned(validation=False, size=4000):
    """`size` of MovieLens 100K's events, a few for each user, scored on the rest."""
    data = pr.Interactions.from_frame(_ml_100k_picks()[["user", "item"]])
    return _any_pick(*pr.split(data, 1 - size / len(data)), validation, "random")
