"""The overlap report: whether the data is dense enough for neighbourhood methods."""

import numpy as np
import pandas as pd
from scipy import sparse

from probrec.core import Side
from probrec.data import Interactions, require_entries
from probrec.ops.settings import checked

_SAMPLED_ROWS = 1000  # They give a share of the rows to about 0.015.
_BLOCK_VALUES = 2**22  # pairs are counted at once, which bounds the memory.
_OVERLAPS = (1, 2, 3, 5, 10, 20, 50)


def overlap(data: Interactions, side: Side = "user") -> pd.DataFrame:
    """How many items two users share, or how many users two items.

    Up to 1,000 random rows are compared with all the others, so that time is linear in the
    entries. Rows with no entry are left out.

    Args:
        data: the entries.
        side: whether to compare pairs of "user" or of "item" rows.

    Returns:
        For each least number `shared`: the share of `pairs` that reach it, the share that would
        `if_uniform`, were each row's entries placed at random, a row's `median_neighbours`, and
        the share of rows that are `isolated`, with no such neighbour.
    """
    checked("side", side, Side)
    require_entries("data", data, may_be_empty=True)
    # Booleans add up by "or", so a cell that has several entries counts once.
    cells = data.user_index, data.item_index
    has_entry = sparse.coo_array((np.ones(len(data), bool), cells), data.shape)
    matrix = (has_entry if side == "user" else has_entry.T).tocsr().astype(np.int32)
    matrix = matrix[np.diff(matrix.indptr) > 0]
    (rows, columns), counts, transposed = matrix.shape, np.diff(matrix.indptr), matrix.T.tocsr()
    if rows < 2:
        raise ValueError(f"Overlap needs two {side}s with entries. Use more data.")
    random = np.random.default_rng(0)
    sample = random.choice(rows, min(rows, _SAMPLED_ROWS), replace=False)

    neighbours = []
    for block in np.array_split(sample, min(len(sample), 1 + len(sample) * rows // _BLOCK_VALUES)):
        shared = matrix[block] @ transposed
        reached = [
            np.diff((shared >= least).indptr) - (counts[block] >= least) for least in _OVERLAPS
        ]
        neighbours.append(np.column_stack(reached))
    found = np.vstack(neighbours)

    own = np.resize(sample, 10 * _SAMPLED_ROWS)
    other = (own + random.integers(1, rows, len(own))) % rows
    by_chance = random.hypergeometric(counts[own], columns - counts[own], counts[other])
    table = {
        "pairs": found.mean(0) / (rows - 1),
        "if_uniform": (by_chance[:, None] >= _OVERLAPS).mean(0),
        "median_neighbours": np.median(found, axis=0),
        "isolated": (found == 0).mean(0),
    }
    return pd.DataFrame(table, pd.Index(_OVERLAPS, name="shared"))
