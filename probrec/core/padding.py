"""Padding for the sites of groups, so that data with about as many groups shares compiled code.

Each fold of the same data has its own number of sessions, say. A padding row has no entries and no
density. It goes just before the last row, which stays that of any unseen group.
"""

from collections.abc import Callable

import numpy as np

from probrec.core.component import Component
from probrec.core.context import Context, Params
from probrec.ops.backend import shareable
from probrec.ops.buckets import bucket

_FEW_GROUPS = 2**14
"""Up to this many groups cost little beside the entries, so their number is rounded up coarsely."""


def _padded_size(groups: int) -> int:
    return bucket(groups, coarse=_FEW_GROUPS)


def sites(model: Component, params: Params, size: Callable[[int], int] = _padded_size) -> Params:
    """`params`, or draws of them, with `size(n)` rows for groups where there were n."""
    names = [name for name in model.group_sites() if name in params]
    return params | {n: _resized(params[n], size(params[n].shape[-1] - 1)) for n in names}


def context(model: Component, whole: Context, size: Callable[[int], int] = _padded_size) -> Context:
    """The context for which the prior has the shapes that `sites` gives."""

    def resized(owners: np.ndarray) -> np.ndarray:
        groups = size(len(owners))
        return np.append(owners, np.full(groups, -1, owners.dtype))[:groups]

    changed = {name: resized(whole.extras[name]) for name in model.group_sites().values()}
    return whole.replace(extras=whole.extras | changed)


def trimmed(model: Component, params: Params, unpadded: Context) -> Params:
    """`params` without their padding."""
    sizes = {site: len(unpadded.extras[owners]) for site, owners in model.group_sites().items()}
    return params | {site: _resized(params[site], size) for site, size in sizes.items()}


def _resized(site: np.ndarray, groups: int) -> np.ndarray:
    site = np.asarray(site)
    kept, last = site[..., :-1][..., :groups], site[..., -1:]
    padding = np.broadcast_to(last, (*last.shape[:-1], 1 + groups - kept.shape[-1]))
    whole = shareable((*last.shape[:-1], groups + 1), site.dtype)  # The device needs no copy of it.
    return np.concatenate([kept, padding], -1, out=whole)
