"""Side features as a numeric design matrix."""

import numpy as np
import pandas as pd

MIN_COUNT = 3  # A category seen fewer times says too little to get a column.
MAX_WIDTH = 2000  # The matrix is dense, and models solve systems of its width.
_NUMERIC = ("integer", "floating", "mixed-integer-float", "boolean", "decimal")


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
    shares = {name: _shares(seen) for name, seen in reference.items() if not _is_numeric(seen)}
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


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biufmM" or pd.api.types.infer_dtype(column.dropna()) in _NUMERIC


def _floats(column: pd.Series) -> np.ndarray:
    try:
        numbers = pd.to_numeric(column.dt.as_unit("s") if column.dtype.kind in "mM" else column)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The feature {column.name!r} must hold numbers ({error}).") from error
    floats = np.where(column.isna(), np.nan, numbers.to_numpy(np.float64, na_value=np.nan))
    if np.isinf(floats).any():
        raise ValueError(f"The feature {column.name!r} has infinite values. Replace them by NaN.")
    return floats


def _standardised(column: pd.Series, reference: pd.Series) -> np.ndarray:
    seen = _floats(reference.dropna())
    if not len(seen) or seen.min() == seen.max():
        return np.zeros(len(column))
    spread = 1 if np.isin(seen, (0, 1)).all() else seen.std()
    return np.nan_to_num((_floats(column) - seen.mean()) / spread)


def _split(cell: object) -> object:
    is_joined = isinstance(cell, str) and "|" in cell
    return list(filter(None, map(str.strip, str(cell).split("|")))) if is_joined else cell


def _tags(column: pd.Series) -> pd.Series:
    """Each value of each row once, indexed by the row's position."""
    tags = column.reset_index(drop=True).astype(object).map(_split).explode().dropna()
    return tags[
        ~pd.DataFrame({"row": tags.index, "tag": pd.factorize(tags)[0]}).duplicated().values
    ]


def _shares(reference: pd.Series) -> pd.Series:
    """For each common category, the share of the described rows that have it."""
    counts = _tags(reference).value_counts(sort=False)
    common = counts[counts >= MIN_COUNT].sort_index(key=lambda values: values.map(str))
    return common / max(reference.notna().sum(), 1)


def _write_indicators(block: np.ndarray, column: pd.Series, shares: pd.Series) -> None:
    block[column.notna().to_numpy()] = -shares.to_numpy(np.float32)
    tags = _tags(column)
    places = shares.index.astype(object).get_indexer(pd.Index(tags, dtype=object))
    block[tags.index[places >= 0], places[places >= 0]] += 1
