"""Side features as a numeric design matrix."""

import numpy as np
import pandas as pd

from probrec.data.feature_columns import floats, is_numeric, tags

MIN_COUNT = 3  # A category seen fewer times says too little to get a column.
MAX_WIDTH = 2000  # The matrix is dense, and models solve systems of its width.


def encode_features(frame: pd.DataFrame, reference: pd.DataFrame | None = None) -> np.ndarray:
    """The frame as (rows, columns) float32, centred on `reference` (by default, on itself).

    Numbers and dates are standardised; booleans and 0/1 columns are only centred. Categories,
    text and tags (a list, or text like "A|B") get a centred indicator for each value seen at least
    `MIN_COUNT` times in `reference`. A missing cell is 0, the reference's mean. The columns depend
    on `reference` alone, so rows that arrive later can be encoded alike. More than `MAX_WIDTH` are
    refused.
    """
    reference = frame if reference is None else reference
    if frame.columns.has_duplicates or reference.columns.has_duplicates:
        raise ValueError("Two feature columns have the same name. Rename or drop one.")
    if absent := [name for name in reference.columns if name not in frame.columns]:
        raise ValueError(f"The features lack the columns {absent}. Add them, even if empty.")
    shares = {name: _shares(seen) for name, seen in reference.items() if not is_numeric(seen)}
    widths = {name: len(shares[name]) if name in shares else 1 for name in reference.columns}
    if (width := sum(widths.values())) > MAX_WIDTH:
        widest = max(widths, key=widths.__getitem__)
        raise ValueError(
            f"The features would take {width:,} columns and the limit is {MAX_WIDTH:,}; {widest!r} "
            f"alone takes {widths[widest]:,}. Drop columns or merge rare categories."
        )
    encoded = np.zeros((len(frame), width), np.float32)
    start = 0
    for name, size in widths.items():
        block = encoded[:, start : start + size]
        start += size
        if name in shares:
            _write_indicators(block, frame[name], shares[name])
        else:
            block[:, 0] = _standardised(frame[name], reference[name])
    return encoded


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
