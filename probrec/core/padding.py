"""Padding for the sites of groups, so that data with about as many groups shares compiled code.

Each fold of the same data has its own number of sittings, say. A spare row has no entries and no
density, and stands just before the last row, which stays that of any unseen group.
"""

from collections.abc import Callable

import numpy as np

from probrec.core.component import Component
from probrec.core.context import Context, Params
from probrec.ops.backend import shareable
from probrec.ops.buckets import bucket


def _roomy(groups: int) -> int:
    return bucket(groups, coarse=2**14)


def sites(model: Component, params: Params, size: Callable[[int], int] = _roomy) -> Params:
    """`params`, or draws of them, with `size(n)` rows for groups where there were n."""
    names = [name for name in model.grouped() if name in params]
    return params | {n: _resized(params[n], size(params[n].shape[-1] - 1)) for n in names}


def context(model: Component, data: Context, size: Callable[[int], int] = _roomy) -> Context:
    """The context for which the prior has the shapes that `sites` gives."""

    def resized(owners: np.ndarray) -> np.ndarray:
        return np.append(owners, np.full(size(len(owners)), -1, owners.dtype))[: size(len(owners))]

    changed = {name: resized(data.extras[name]) for name in model.grouped().values()}
    return data.replace(extras=data.extras | changed)


def trimmed(model: Component, params: Params, data: Context) -> Params:
    """`params` without the rows that `data` has no groups for."""
    sizes = {site: len(data.extras[owners]) for site, owners in model.grouped().items()}
    return params | {site: _resized(params[site], size) for site, size in sizes.items()}


def _resized(site: np.ndarray, groups: int) -> np.ndarray:
    site = np.asarray(site)
    kept, last = site[..., :-1][..., :groups], site[..., -1:]
    spare = np.broadcast_to(last, (*last.shape[:-1], 1 + groups - kept.shape[-1]))
    whole = shareable((*last.shape[:-1], groups + 1), site.dtype)  # Draws can be large.
    return np.concatenate([kept, spare], -1, out=whole)
