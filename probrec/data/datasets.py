"""Public data sets, from their publishers or from a folder.

Every loader takes `folder`, which defaults to the environment variable PROBREC_DATA. It holds the
unpacked sets under the names in `SOURCES`, or is one such set itself. With no folder named, a set
is downloaded once into the user's cache and checked against its checksum. The publishers'
licences apply; they forbid commercial use.
"""

import csv
import os
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.data.files.reader import read
from probrec.data.interactions import Interactions
from probrec.data.part import Part
from probrec.ops.settings import checked

Folder = str | os.PathLike[str] | None

_GROUPLENS = "https://files.grouplens.org/datasets"
SOURCES = {  # Name: (address, sha256).
    "ml-100k": (
        f"{_GROUPLENS}/movielens/ml-100k.zip",
        "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    ),
    "ml-1m": (
        f"{_GROUPLENS}/movielens/ml-1m.zip",
        "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    ),
    "ml-latest-small": (
        f"{_GROUPLENS}/movielens/ml-latest-small.zip",
        "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
    ),
    "coat": (
        "https://www.cs.cornell.edu/~schnabts/mnar/coat.zip",
        "6073d0b515ed1f6e830e4fead66dc76ad7991a7553eaa58e228b234a9d19daed",
    ),
    "lastfm-2k": (
        f"{_GROUPLENS}/hetrec2011/hetrec2011-lastfm-2k.zip",
        "6738f48195667ff03caaab4d32ca9a3133d8cc026b7c3cdaf6ce1010e913c59c",
    ),
}


class SideFeatures(NamedTuple):
    """Frames indexed by raw id, for `Interactions.with_features`.

    Attributes:
        users, items: the features of each side, where the data set has any.
    """

    users: pd.DataFrame | None
    items: pd.DataFrame


class Coat(NamedTuple):
    """Ratings of coats, self-selected and shown at random.

    Attributes:
        train: ratings of coats that shoppers chose.
        test: ratings of coats that were shown at random.
        propensities: (users, items) an estimate of each cell's chance of being in `train`.
        user_features, item_features: frames indexed by raw id.
    """

    train: Interactions
    test: Interactions
    propensities: np.ndarray
    user_features: pd.DataFrame
    item_features: pd.DataFrame


def movielens_100k(folder: Folder = None) -> Interactions:
    """100,000 ratings of 1,682 films by 943 users, 1 to 5 stars.

    Args:
        folder: where the files are; by default PROBREC_DATA, or else a download.
    """
    return read(_file("ml-100k", "u.data", folder), kind="ratings")


def movielens_100k_fold(n: int, folder: Folder = None) -> tuple[Interactions, Interactions]:
    """(train, test) of a published fold, both on the whole catalogue.

    The folds were cut from a file that is not shuffled across users: the first test holds 38% of
    the ratings of half of them, and none of the others'. So no rating has a known chance of being
    tested, and `evaluate` refuses `propensities=`.

    Args:
        n: the fold, 1 to 5.
        folder: where the files are; by default PROBREC_DATA, or else a download.
    """
    if n not in range(1, 6):
        raise ValueError(f"MovieLens 100K has folds 1 to 5, not {n!r}.")
    train, test = (
        read(_file("ml-100k", f"u{n}.{part}", folder), kind="ratings") for part in ("base", "test")
    )
    return _as_split(train, test, "random", has_chances=False)


def _as_split(
    train: Interactions, test: Interactions, by: str, has_chances: bool
) -> tuple[Interactions, Interactions]:
    """A published split of a fifth, on one catalogue.

    `has_chances` says that a fixed number of each user's entries was drawn at random for the test.
    An entry's chance of being drawn is then the share of its user's entries that were.
    """
    users, items = train.users.union(test.users), train.items.union(test.items)
    train, test = train.reindex(users, items), test.reindex(users, items)
    totals = pd.Series(train.user_counts + test.user_counts, users)
    chance = (test.user_counts / totals)[totals > 0] * (1 if has_chances else np.nan)
    tested = Part(by, test=0.2, holds=("test",), chance=chance)
    return replace(train, part=Part(by, test=0.2)), replace(test, part=tested)


def movielens_1m(folder: Folder = None) -> Interactions:
    """1,000,209 ratings of 3,706 films by 6,040 users, 1 to 5 stars.

    Args:
        folder: where the files are; by default PROBREC_DATA, or else a download.
    """
    return read(_file("ml-1m", "ratings.dat", folder), kind="ratings")


def movielens_small(folder: Folder = None) -> Interactions:
    """MovieLens latest-small: about 100,000 ratings in half stars, 0.5 to 5.

    Args:
        folder: where the files are; by default PROBREC_DATA, or else a download.
    """
    return read(_file("ml-latest-small", "ratings.csv", folder), kind="ratings")


def lastfm(folder: Folder = None) -> Interactions:
    """92,834 play counts of 17,632 artists by 1,892 Last.fm users (HetRec 2011).

    Args:
        folder: where the files are; by default PROBREC_DATA, or else a download.
    """
    return read(_file("lastfm-2k", "user_artists.dat", folder), kind="counts")


def gowalla(folder: Folder = None) -> tuple[Interactions, Interactions]:
    """(train, test) of Wang and others' (2019) split of 29,858 users' check-ins at 40,981 places.

    It is not downloaded. The folder has train.txt and test.txt, with a user and their places on
    each line, or train.npz and test.npz, as SciPy's `save_npz` writes them.

    Args:
        folder: where the files are; by default PROBREC_DATA.
    """

    def load(name: str) -> Interactions:
        path = _file("gowalla", (f"{name}.txt", f"{name}.npz"), folder)
        if path.suffix == ".txt":
            return read(path, layout="lists")
        return replace(
            Interactions.from_matrix(sparse.load_npz(path), kind="counts"), has_values=False
        )

    return _as_split(load("train"), load("test"), "user", has_chances=True)


def coat(folder: Folder = None) -> Coat:
    """290 shoppers' ratings of 300 coats, 1 to 5 stars. A cell may be in both parts.

    Args:
        folder: where the files are; by default PROBREC_DATA, or else a download.
    """
    train, test, propensities = (
        np.loadtxt(_file("coat", f"{name}.ascii", folder))
        for name in ("train", "test", "propensities")
    )
    return Coat(
        Interactions.from_matrix(np.ma.masked_equal(train, 0), kind="ratings"),
        Interactions.from_matrix(np.ma.masked_equal(test, 0), kind="ratings"),
        propensities,
        *side_features("coat", folder),
    )


def side_features(name: str, folder: Folder = None) -> SideFeatures:
    """What a data set says about its users and items.

    Films have a title, a year and a boolean column for each genre; artists have a name. MovieLens
    100K and 1M give each user's age, gender and occupation. Coat's features are all boolean.

    Args:
        name: the data set: a key of `SOURCES`, such as "ml-100k".
        folder: where the files are; by default PROBREC_DATA, or else a download.
    """
    checked("name", name, Literal[*SOURCES])

    def table(member: str, **options: object) -> pd.DataFrame:
        path = _file(name, member, folder)
        return pd.read_csv(path, index_col=0, keep_default_na=False, **options).rename_axis(None)

    if name == "coat":
        return SideFeatures(_coat_features("user", folder), _coat_features("item", folder))
    if name == "lastfm-2k":
        return SideFeatures(None, table("artists.dat", sep="\t", quoting=csv.QUOTE_NONE)[["name"]])
    if name == "ml-latest-small":
        films = table("movies.csv")
        return SideFeatures(None, _films(films["title"], films["genres"].str.get_dummies()))
    if name == "ml-1m":
        form = {"sep": "::", "engine": "python", "encoding": "latin-1"}
        users = table("users.dat", names=["id", "gender", "age", "occupation", "zip"], **form)
        films = table("movies.dat", names=["id", "title", "genres"], **form)
        genres = films["genres"].str.get_dummies()
    else:
        form = {"sep": "|", "encoding": "latin-1"}
        users = table("u.user", names=["id", "age", "gender", "occupation", "zip"], **form)
        names = table("u.genre", header=None, **form).index
        films = table("u.item", names=["id", "title", "released", "video", "url", *names], **form)
        genres = films[names]
    users = users[["age", "gender", "occupation"]]
    users = users.astype({"gender": "category", "occupation": "category"})
    return SideFeatures(users, _films(films["title"], genres))


def _films(titles: pd.Series, genres: pd.DataFrame) -> pd.DataFrame:
    year = titles.str.extract(r".*\((\d{4})\)", expand=False).astype(float)
    return pd.concat([titles, year.rename("year"), genres.astype(bool)], axis=1)


def _coat_features(side: str, folder: Folder) -> pd.DataFrame:
    stem = f"user_item_features/{side}_features"
    names = _file("coat", f"{stem}_map.txt", folder).read_text(encoding="utf-8").splitlines()
    return pd.DataFrame(np.loadtxt(_file("coat", f"{stem}.ascii", folder)) > 0, columns=names)


def _file(name: str, member: str | tuple[str, ...], folder: Folder) -> Path:
    """The path of a set's file, or of the first of several that is there."""
    folder, members = folder or os.environ.get("PROBREC_DATA"), np.atleast_1d(member).tolist()
    if not (folder or name in SOURCES):
        raise ValueError(f"{name} is not downloaded. Name its folder with folder= or PROBREC_DATA.")
    root = Path(folder).expanduser() if folder else _download(name)
    for path in (place / each for place in (root / name, root) for each in members):
        if path.is_file():
            return path
    remedy = "Put it there."
    if name in SOURCES:
        remedy = (
            f"Unpack {SOURCES[name][0]} there, or name no folder (and unset PROBREC_DATA) to "
            "download it."
        )
    raise ValueError(f"{root} has no {name}/{' or '.join(members)}. {remedy}")


def _download(name: str) -> Path:
    import pooch

    url, checksum = SOURCES[name]
    cache = Path(pooch.os_cache("probrec"))
    try:
        pooch.retrieve(
            url,
            known_hash=f"sha256:{checksum}",
            fname=f"{name}.zip",
            path=cache,
            processor=pooch.Unzip(extract_dir=name),
        )
    except (OSError, ValueError) as error:
        raise ValueError(
            f"Could not fetch {url}: {error}\nDownload and unpack it yourself, and name the folder "
            "with folder= or PROBREC_DATA."
        ) from error
    return cache / name
