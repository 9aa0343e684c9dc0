"""Side features as a numeric design matrix."""

import numpy as np
import pandas as pd
from scipy.sparse.linalg import aslinearoperator

from probrec.data import feature_frames
from probrec.data.content import feature_rows
from probrec.data.feature_columns import (
    floats,
    is_numeric,
    is_sparse,
    is_text,
    is_vectors,
    tags,
    vectors,
)
from probrec.ops.spectral import truncated_svd

MIN_COUNT = 3  # A category seen fewer times says too little to get a column.
MAX_WIDTH = 2000  # The matrix is dense, and models solve systems of its width.
_PROSE = 8  # Words in a mean cell. Titles and names have fewer, and stay categories.
_DIRECTIONS = 32  # As many columns as a list of genres takes, so a sweep costs about the same.


def encode_features(frame: pd.DataFrame, reference: pd.DataFrame | None = None) -> np.ndarray:
    """The frame as (rows, columns) float32, centred on `reference` (by default, on itself).

    Numbers, dates and the numbers of vectors are standardised; booleans and 0/1 columns are only
    centred. Categories, short text and tags (a list, or text like "A|B") get a centred indicator
    for each value seen at least `MIN_COUNT` times in `reference`. Long text is summarised by the
    principal components of its TF-IDF, and so are sparse columns and vectors if they would make
    more than `MAX_WIDTH` columns. Any other encoding of that width is refused.

    A missing cell is 0, the reference's mean. The columns depend on `reference` alone, so rows
    that arrive later can be encoded alike.
    """
    reference = frame if reference is None else reference
    if frame.columns.has_duplicates or reference.columns.has_duplicates:
        raise ValueError("Two feature columns have the same name. Rename or drop one.")
    shares, widths, prose, summarisable = {}, {}, [], []
    for name, seen in reference.items():
        if is_sparse(seen.dtype):
            widths[name] = 1
            summarisable.append(name)
        elif is_numeric(seen):
            widths[name] = 1
        elif is_vectors(seen):
            widths[name] = vectors(seen).shape[1]
            summarisable.append(name)
        elif is_text(seen) and seen.dropna().str.split().str.len().mean() >= _PROSE:
            prose.append(name)
        else:
            shares[name] = _shares(seen)
            widths[name] = len(shares[name])
    summarised = prose + summarisable * (sum(widths.values()) > MAX_WIDTH)
    for name in summarised:
        widths.pop(name, None)
    if absent := [name for name in widths if name not in frame.columns]:
        raise ValueError(f"The features lack the columns {absent}. Add them, even if empty.")
    if (width := sum(widths.values())) > MAX_WIDTH:
        widest = max(widths, key=widths.__getitem__)
        raise ValueError(
            f"The features would take {width:,} columns and the limit is {MAX_WIDTH:,}; {widest!r} "
            f"alone takes {widths[widest]:,}. Drop columns or merge rare categories."
        )
    encoded, start, spread_out = np.zeros((len(frame), width), np.float32), 0, set(summarisable)
    for name, size in widths.items():
        block = encoded[:, start : start + size]
        start += size
        if name in shares:
            _write_indicators(block, frame[name], shares[name])
        elif name in spread_out and not is_sparse(reference[name].dtype):
            _write_vectors(block, frame[name], reference[name])
        else:
            block[:, 0] = _standardised(frame[name], reference[name])
    if not summarised:
        return encoded
    return np.hstack([encoded, _components(frame, reference[summarised])], dtype=np.float32)


def _components(frame: pd.DataFrame, reference: pd.DataFrame) -> np.ndarray:
    """The leading principal components of `feature_rows`, with a mean variance of 1."""
    both = feature_frames.stacked(reference, frame)
    is_reference = np.arange(len(both)) < len(reference)
    rows = feature_rows(both, is_reference).astype(float)
    is_known = abs(rows).sum(axis=1) > 0
    if not (seen := rows[is_reference & is_known]).shape[0]:
        return np.zeros((len(frame), 0))
    mean = seen.mean(axis=0)
    offset = aslinearoperator(np.ones((seen.shape[0], 1))) @ aslinearoperator(mean[None])
    _, values, basis = truncated_svd(aslinearoperator(seen) - offset, _DIRECTIONS)
    # A direction's sign is arbitrary, and one with no variance is rounding error.
    basis = (basis * np.sign((basis**3).sum(axis=0)))[:, values > 1e-4]
    spread = np.sqrt((values**2).sum() / seen.shape[0] / max(basis.shape[1], 1))
    components = (rows @ basis - mean @ basis) * is_known[:, None] / spread
    return components[len(reference) :]


def _write_vectors(block: np.ndarray, column: pd.Series, reference: pd.Series) -> None:
    numbers = pd.DataFrame(vectors(pd.concat([reference, column.astype(object)])))
    for at, cells in numbers.items():
        block[:, at] = _standardised(cells[len(reference) :], cells[: len(reference)])


def _standardised(column: pd.Series, reference: pd.Series) -> np.ndarray:
    seen = floats(reference.dropna())
    if not len(seen) or seen.min() == seen.max():
        return np.zeros(len(column))
    spread = 1 if np.isin(seen, (0, 1)).all() else seen.std()
    return np.nan_to_num((floats(column) - seen.mean()) / spread)


def _shares(reference: pd.Series) -> pd.Series:
    """For each common category, the share of the described rows that have it."""
    counts = tags(reference).value_counts(sort=False)
    common = counts[counts >= MIN_COUNT].sort_index(key=lambda values: values.map(str))
    return common / max(reference.notna().sum(), 1)


def _write_indicators(block: np.ndarray, column: pd.Series, shares: pd.Series) -> None:
    block[column.notna().to_numpy()] = -shares.to_numpy(np.float32)
    values = tags(column)
    places = shares.index.astype(object).get_indexer(pd.Index(values, dtype=object))
    block[values.index[places >= 0], places[places >= 0]] += 1
