"""Reading the latent space: what the factors stand for, and whether to believe them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import scipy
from scipy.sparse.linalg import aslinearoperator

from probrec.core import Side
from probrec.ops.settings import Count, checked
from probrec.ops.spectral import truncated_svd
from probrec.results.fit import Fit
from probrec.serving.factor_draws import directions

_ACTIVE_SHARE = 0.05  # This and the next define two of the measures of `parts`.
_NULL_SHARE = 0.001
_MOST_CELLS = 100_000  # They give the mean number of active factors to about 0.01.
_RANDOM_LISTS = 200  # They give the concentration by chance to about 0.01.


def _loadings(fit: Fit, side: Side = "item") -> pd.DataFrame:
    """The factors without the bias."""
    loadings = fit.factors(side).drop(columns="bias")
    if loadings.empty:
        raise ValueError(f"{type(fit.model).__name__} has rank 0. Fit a model of rank 1 or more.")
    return loadings


def _learned(fit: Fit) -> pd.DataFrame:
    """The loadings of the items that have entries or features."""
    return _loadings(fit)[fit.informed("item")]


def top_items(fit: Fit, k: int = 10) -> pd.DataFrame:
    """Each factor's `k` items of highest loading: `factor`, `item`, `rank` and `loading`.

    A non-negative factor is a part that can be named. A signed one is an arbitrary axis.

    Args:
        fit: a fit that has factors.
        k: how many items to give for each factor.
    """
    k = checked("k", k, Count)
    lists = [
        column.nlargest(k).rename("loading").reset_index().assign(factor=name)
        for name, column in _learned(fit).items()
    ]
    table = pd.concat(lists)
    table["rank"] = table.index + 1
    return table[["factor", "item", "rank", "loading"]].reset_index(drop=True)


def parts(fit: Fit, labels: pd.Series | pd.DataFrame | None = None, k: int = 20) -> pd.Series:
    """How far the factors are separate parts, and not a blend.

    Args:
        fit: a fit that has factors.
        labels: an outside description, indexed by item id: a series with a label for each item,
            or a frame with a boolean column for each label. Its other columns are ignored.
        k: how many of a factor's top items to compare with the labels.

    Returns:
        `active_factors`: how many factors give 5% or more of the latent part, in size, in an
        average training cell. `null_loadings`: the share of item loadings under 0.1% of their
        factor's largest. With labels, `concentration`: the share of a factor's top items that
        have their commonest label, and `concentration_by_chance`: the same for random items.
    """
    data, random = fit.data, np.random.default_rng(0)
    users, items = (_loadings(fit, side).abs().to_numpy() for side in ("user", "item"))
    cells = random.choice(len(data), min(len(data), _MOST_CELLS), replace=False)
    terms = users[data.user_index[cells]] * items[data.item_index[cells]]
    active = (terms > 0) & (terms >= _ACTIVE_SHARE * terms.sum(1, keepdims=True))
    known = fit.informed("item")
    measures = {
        "active_factors": active.sum(1).mean(),
        "null_loadings": np.mean(items[known] <= _NULL_SHARE * items[known].max(0)),
    }
    if labels is not None:
        has_label = _label_table(fit, labels)
        top = fit.positions(top_items(fit, k)["item"], "item").reshape(items.shape[1], -1)
        pool = np.flatnonzero(known)
        chance = [random.choice(pool, top.shape[1], replace=False) for _ in range(_RANDOM_LISTS)]
        for name, lists in (("concentration", top), ("concentration_by_chance", chance)):
            measures[name] = np.mean([has_label[listed].mean(0).max() for listed in lists])
    return pd.Series(measures)


def _label_table(fit: Fit, labels: pd.Series | pd.DataFrame) -> np.ndarray:
    """(items, labels) whether each item of the catalogue has each label."""
    if not isinstance(labels, pd.Series | pd.DataFrame):
        raise ValueError("labels must be a pandas Series or DataFrame indexed by item id.")
    table = pd.get_dummies(labels) if isinstance(labels, pd.Series) else labels.select_dtypes(bool)
    rows = fit.positions(table.index, "item")
    has_label = np.zeros((fit.data.n_items, table.shape[1]), bool)
    has_label[rows[rows >= 0]] = table.fillna(False).to_numpy(bool)[rows >= 0]
    if not has_label.any():
        raise ValueError(
            "No item of the fit has a label. Index labels by item id and, in a frame, make the "
            "label columns boolean with .astype(bool)."
        )
    return has_label


def stability(fits: Iterable[Fit]) -> pd.DataFrame:
    """Whether the first fit's item factors recur in the others, such as fits from other seeds.

    Args:
        fits: two or more fits that have factors.

    Returns:
        A row for each factor, averaged over the other fits. `matched` is its cosine with its
        partner when factors are paired one to one, signs aside. `spanned` is its cosine with the
        best combination of the other fit's factors. Where only `spanned` is near 1, the space is
        stable and its axes are not.
    """
    tables = [_learned(fit) for fit in fits]
    if len(tables) < 2 or len({table.shape[1] for table in tables}) > 1:
        raise ValueError(
            "Give a list of two or more fits of the same rank, such as from other seeds."
        )
    shared = pd.concat(tables, axis=1, join="inner").to_numpy()
    if not len(shared):
        raise ValueError("The fits have no item in common. Fit them to the same catalogue.")
    lengths = np.linalg.norm(shared, axis=0)
    first, *others = np.hsplit(shared / np.where(lengths > 0, lengths, 1), len(tables))
    matched, spanned = [], []
    for other in others:
        cosines = np.abs(first.T @ other)
        matched.append(cosines[scipy.optimize.linear_sum_assignment(cosines, maximize=True)])
        spanned.append(np.linalg.norm(other @ np.linalg.lstsq(other, first)[0], axis=0))
    means = {"matched": np.mean(matched, axis=0), "spanned": np.mean(spanned, axis=0)}
    return pd.DataFrame(means, tables[0].columns.rename("factor"))


def item_map(fit: Fit, n: int | None = None) -> pd.DataFrame:
    """The items on a plane, near each other where `similar_items` finds them similar.

    These are the first two principal components of the factors scaled to unit length. Lengths are
    left out because they mostly track the number of entries.

    Args:
        fit: a fit that has factors.
        n: map only the `n` items with the most entries, whose factors are the surest.

    Returns:
        `x`, `y` and `entries`, indexed by item, the item with the most entries first.
    """
    counts = fit.context.item_counts
    order = np.argsort(-counts, kind="stable")
    rows = order[fit.informed("item")[order]][: checked("n", n, Count | None)]
    vectors = directions(fit.scorer.draws, "item")[rows].astype(float)
    vectors -= vectors.mean(0)
    left, values, _ = truncated_svd(aslinearoperator(vectors), 2)
    x, y = np.pad(left * values, ((0, 0), (0, 2 - len(values)))).T
    columns = {"x": x, "y": y, "entries": counts[rows].astype(int)}
    return pd.DataFrame(columns, fit.data.items.take(rows).rename("item"))
