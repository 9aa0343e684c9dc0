"""Side features as rows of unit length, whose dot products say how alike two users or items are.

Each column becomes a block of unit length, so that all count alike:

    a category, tags      an indicator of each value, times its inverse document frequency (IDF)
    free text             TF-IDF of its words
    a number, a date      its quantile, shared between neighbouring bins, so near values overlap
    a vector              centred

Some columns make one block together: all the 0/1 columns, as tags; all the sparse columns, as
counts of words; and floats, or whole numbers, if there are many columns of them, as a vector.

If the blocks of categories, tags and numbers are short, the products of their pairs are added.
That turns their kernel k into (k + k^2) / 2, so that a linear model learns "recent comedies".
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.data import feature_columns as columns
from probrec.data import feature_frames

Rows: TypeAlias = sparse.csr_array | np.ndarray

_BINS = 8  # On validation, 4 bins lost 5% on films by year, and 16 lost 1% on users by age.
_MANY_COLUMNS = 16  # So many columns of numbers are an embedding or a table of counts.
_MOST_PAIRED = 12  # Mean entries in a row. The pairs of more would take over 78 entries a row.


def feature_rows(frame: pd.DataFrame, reference: np.ndarray) -> Rows:
    """A float32 row for each row of `frame`: of unit length, or zero if nothing is known of it.

    The result is a sparse array, or a dense one if vectors fill most of it. It may have no columns.

    Args:
        frame: the features of users or of items.
        reference: (rows,) True for the rows that set the vocabulary, the IDF, the bins and the
            means. A row's encoding depends on those and on itself, and on no other row.
    """
    reference = np.asarray(reference, bool)
    short: list[Rows] = []
    long: list[Rows] = []
    dense: list[Rows] = []
    for is_short, block in _blocks(frame, reference) if reference.any() else ():
        (dense if isinstance(block, np.ndarray) else short if is_short else long).append(block)
    if short:
        long.append(_with_pairs(sparse.hstack(short, "csr"), reference))
    rest = sparse.hstack(long, "csr") if long else sparse.csr_array((len(frame), 0))
    rest = rest.astype(np.float32)
    if sum(block.shape[1] for block in dense) > rest.shape[1]:
        return _unit(np.hstack([*dense, rest.toarray()]))
    return _unit(sparse.hstack([*map(sparse.csr_array, dense), rest], "csr"))


def later_rows(frame: pd.DataFrame, reference: np.ndarray, later: pd.DataFrame) -> Rows:
    """The `feature_rows` of `later`, in the columns that `frame` and `reference` give."""
    both = feature_frames.stacked(frame, later)
    return feature_rows(both, np.pad(reference, (0, len(later))))[len(frame) :]


def _blocks(frame: pd.DataFrame, reference: np.ndarray) -> Iterator[tuple[bool, Rows]]:
    """Each block, and whether it is one of categories, tags or a number."""
    counts: list[pd.Series] = []
    numbers: dict[str, list[np.ndarray]] = {"flags": [], "whole": [], "fractional": []}
    for _, cells in frame.items():
        column = columns.with_dates_typed(cells)
        if columns.is_sparse(column.dtype):
            counts.append(column)
        elif (seen := column[reference].dropna()).empty:
            continue
        elif columns.is_numeric(seen):
            known = (values := columns.floats(column))[reference]
            known = known[~np.isnan(known)]
            if known.min() < known.max():
                kind = "whole" if (known == known.round()).all() else "fractional"
                numbers["flags" if np.isin(known, (0, 1)).all() else kind].append(values)
        elif columns.is_vectors(seen):
            yield False, _centred(columns.vectors(column), reference)
        elif columns.is_text(seen):
            yield False, _tf_idf(_word_counts(column), reference)
        else:
            yield True, _tf_idf(_indicators(column), reference)
    if counts:
        yield False, _weighted(columns.sparse_matrix(counts).tocsr(), reference)
    if flags := numbers.pop("flags"):
        yield True, _tf_idf(_flags(flags), reference)
    for group in numbers.values():
        if len(group) < _MANY_COLUMNS:
            yield from ((True, _soft_bins(values, reference)) for values in group)
        else:
            yield False, _table(np.stack(group, axis=1, dtype=np.float32), reference)


def _indicators(column: pd.Series) -> sparse.csr_array:
    """(rows, values) 1 where a row has a category or a tag. The values are sorted."""
    tags = columns.tags(column)
    codes, values = pd.factorize(tags)
    place = np.argsort(np.argsort([str(value) for value in values], kind="stable"))
    ones = np.ones(len(tags), np.float32)
    return sparse.csr_array((ones, (tags.index, place[codes])), (len(column), len(values)))


def _flags(flags: list[np.ndarray]) -> sparse.csr_array:
    """0/1 columns as tags, with one more for the rows in which none is set."""
    are_set = np.stack([values > 0 for values in flags], axis=1)
    is_known = np.logical_or.reduce([~np.isnan(values) for values in flags])
    return sparse.csr_array(np.c_[are_set, is_known & ~are_set.any(axis=1)], dtype=np.float32)


def _word_counts(column: pd.Series) -> sparse.csr_array:
    """(rows, words) how often each text has each word. The words are sorted."""
    from sklearn.feature_extraction.text import CountVectorizer  # It takes a second to import.

    counter = CountVectorizer(strip_accents="unicode", dtype=np.float32)
    texts = column.astype(object).where(column.notna(), "").map(str)
    if not any(map(counter.build_analyzer(), texts)):
        return sparse.csr_array((len(column), 0), dtype=np.float32)
    return sparse.csr_array(counter.fit_transform(texts))


def _tf_idf(counts: sparse.csr_array, reference: np.ndarray) -> sparse.csr_array:
    """Rows of sqrt(count) times IDF, without the words that under two reference rows have.

    Those count in a row's length before they are dropped. So a block weighs as much as it has in
    common with other rows: a title little, and a unique code nothing.
    """
    frequency = np.bincount(counts[reference].indices, minlength=counts.shape[1])
    idf = 1 + np.log((1 + reference.sum()) / (1 + frequency), dtype=np.float32)
    weights = counts.astype(np.float32)
    weights.data = np.sqrt(weights.data.clip(0)) * idf[weights.indices]
    return _unit(weights)[:, frequency > 1]


def _weighted(matrix: sparse.csr_array, reference: np.ndarray) -> sparse.csr_array:
    """Counts get TF-IDF. Any other numbers are taken to be weighted already."""
    seen = matrix[reference].data
    if (seen > 0).all() and (seen == seen.round()).all():
        return _tf_idf(matrix, reference)
    return _unit(matrix)


def _table(numbers: np.ndarray, reference: np.ndarray) -> Rows:
    """Many columns as one block: as sparse ones if most are 0, and otherwise standardised."""
    seen = numbers[reference]
    if 2 * (seen == 0).sum() > (~np.isnan(seen)).sum():
        return _weighted(sparse.csr_array(np.nan_to_num(numbers)), reference)
    spread = np.nanstd(seen, axis=0)
    return _centred(numbers / np.where(spread > 0, spread, 1), reference)


def _centred(vectors: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Vectors less the reference's mean, at unit length. A missing number is at the mean."""
    seen = vectors[reference]
    mean = np.nansum(seen, axis=0, dtype=float) / np.maximum((~np.isnan(seen)).sum(axis=0), 1)
    return _unit(np.nan_to_num(vectors - mean.astype(np.float32), copy=False))


def _soft_bins(values: np.ndarray, reference: np.ndarray) -> sparse.csr_array:
    """Each value's quantile in the reference, shared linearly between the two nearest bins."""
    rows = np.flatnonzero(~np.isnan(values))
    known, is_seen = values[rows], reference[rows]
    seen = np.sort(known[is_seen])
    quantile = (seen.searchsorted(known) + seen.searchsorted(known, "right")) / (2 * len(seen))
    place = quantile * (_BINS - 1)
    lower = np.minimum(place.astype(int), _BINS - 2)
    shares = np.concatenate([lower + 1 - place, place - lower], dtype=np.float32)
    cells = np.tile(rows, 2), np.concatenate([lower, lower + 1])
    return _unit(sparse.csr_array((shares, cells), (len(values), _BINS)))


def _with_pairs(rows: sparse.csr_array, reference: np.ndarray) -> sparse.csr_array:
    """The rows and, if they are short, the products of pairs. Each row keeps its length."""
    lengths = np.diff(rows.indptr)
    if lengths[reference].mean() > _MOST_PAIRED:
        return rows
    rows.sort_indices()
    # Each entry is paired with itself and with those after it in its row.
    row = np.repeat(np.arange(len(lengths)), lengths)
    partners = rows.indptr[row + 1] - np.arange(rows.nnz)
    first = np.repeat(np.arange(rows.nnz), partners)
    second = first + np.arange(len(first)) - np.repeat(partners.cumsum() - partners, partners)
    unit = _unit(rows).data
    products = rows.data[first] * unit[second] * np.where(first == second, 1, 2**0.5)
    names = rows.indices[first].astype(np.int64) * rows.shape[1] + rows.indices[second]
    names, place = np.unique(names, return_inverse=True)
    pairs = sparse.csr_array((products, (row[first], place)), (len(lengths), len(names)))
    frequency = np.bincount(pairs[reference].indices, minlength=len(names))
    return sparse.hstack([rows, pairs[:, frequency > 1]], "csr") * 0.5**0.5


def _unit(rows: Rows) -> Rows:
    """The rows scaled to unit length. A row of zeros stays."""
    if isinstance(rows, np.ndarray):
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        return rows / np.where(lengths > 0, lengths, 1)[:, None]
    lengths = np.sqrt(rows.power(2).sum(axis=1))
    lengths = np.repeat(np.where(lengths > 0, lengths, 1), np.diff(rows.indptr))
    return sparse.csr_array((rows.data / lengths, rows.indices, rows.indptr), rows.shape)
