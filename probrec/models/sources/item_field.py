"""`ItemField`: a Gaussian random field whose covariance is the items' co-occurrence."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from probrec.core import Params
from probrec.data import Interactions
from probrec.models.choice.picks import picks
from probrec.models.sources.history import History
from probrec.models.sources.source import (
    Estimates,
    Source,
    Table,
    inverse_power,
    scaled,
)
from probrec.ops import gram, memory
from probrec.ops.backend import compiled

MOST_EXACT, _CELLS_FOR_AN_ENTRY = 8192, 16
"""The field is an items x items array up to so many items (256 MB), or cells for each entry."""

_DIRECTIONS, _BANDS = 128, (0, 4, 12, 32)
"""The leading directions, and the edges of the bands of them that get a weight of their own."""

_USER_POWER, _ITEM_POWER = 0.3, 0.25
"""A pick is divided by its user's and its item's picks to these powers."""

_OVERHEAD = 300_000
"""What gathering one user's neighbours costs beyond their entries, in entries."""

_NOISE = 2.0
"""The noise's variance over that of the last leading direction."""


class ItemField(Source):
    """A user's picks are a noisy sample of their tastes, which vary together as others' picks do.

        picks = taste + noise,    taste ~ Normal(0, G),    noise ~ Normal(0, c I)
        E[taste | picks] = picks F,    F = G (G + c I)^-1,    G = A'A

    A is the matrix of all picks, with popular items and busy users scaled down. With too many items
    to hold F, its leading directions are exact, and in the rest (G + c I)^-1 is one number, so that
    F there is two products with A. The parts of the score in the leading directions are scores too.
    """

    def estimate(self, data: Interactions) -> Params:
        size = 16.0 * _DIRECTIONS * data.n_items + 100 * len(data)
        remedy = "Drop rare users and items with data.filter."
        memory.require(size, "The item field", remedy, on_device=False)
        matrix = picks(data)
        inward = inverse_power(counts := matrix.sum(0), _ITEM_POWER)
        matrix = scaled(matrix, inverse_power(matrix.sum(1), _USER_POWER), inward)
        variances, directions = gram.leading(matrix, _DIRECTIONS)
        # With few directions, the last is no measure of the noise, but the median is.
        noise = _NOISE * (variances[-1] if len(variances) == _DIRECTIONS else np.median(variances))
        gains = (variances / (variances + noise)).astype(np.float32)
        # A history's weights are multiplied by `inward`, and an item's scores by `outward`.
        found: Params = {"inward": inward, "outward": np.sign(counts)}
        found |= {"directions": directions, "gains": gains}
        if data.n_items <= MOST_EXACT or data.n_items**2 <= _CELLS_FOR_AN_ENTRY * len(data):
            field = gram.precision(matrix, noise)
            np.negative(field, out=field)
            field.flat[:: len(field) + 1] += 1
            return found | {"field": field, "correction": np.zeros(0, np.float32)}
        precision = 1 / (noise + variances[-1])
        missed = (gains - precision * variances).astype(np.float32)
        root = matrix * np.float32(precision**0.5)
        return found | {"root": root, "across": root.T.tocsr(), "correction": missed}

    def scores(self, estimates: Estimates, history: History) -> dict[str, Table]:
        weighings, inward = history.weighings, estimates["inward"]
        if "field" in estimates:
            tastes = history.sums(weighings, estimates["field"], inward)
        else:
            tastes = _times_field(estimates, history.stacked(weighings, inward))
            tastes = tastes.reshape(len(weighings), history.n_users, -1)
        tastes *= estimates["outward"]

        correction = estimates["correction"]
        along = history.sums(
            weighings if len(correction) else weighings[:1], estimates["directions"], inward
        )
        first = estimates.derived(
            "first", lambda: jax.device_put(estimates["directions"][:, : _BANDS[-1]])
        )
        arrays = map(estimates.on_device, ("gains", "correction", "directions", "outward"))
        bands, corrections = compiled(_leading)(along, first, *arrays)
        for taste, missed in zip(tastes, corrections, strict=False):
            taste += np.asarray(missed)
        edges = [*itertools.pairwise(_BANDS), (0, _DIRECTIONS)]
        names = [f"taste, {weighing.name}" for weighing in weighings]
        names += [f"directions {begin + 1} to {end}" for begin, end in edges]
        return dict(zip(names, [*tastes, *bands], strict=True))

    def similarities(self, estimates: Estimates, items: np.ndarray) -> np.ndarray:
        """The correlations under F, which is the covariance that the data explain."""
        directions = estimates["directions"]
        ones = np.ones(len(items), np.float32), items, np.arange(len(items) + 1)
        table = _times_field(estimates, sparse.csr_array(ones, (len(items), len(directions))))
        missed, variances = estimates.derived("diagonal", lambda: _diagonal(estimates))
        table += directions[items] * missed @ directions.T
        multiples = inverse_power(variances, 0.5) * (estimates["outward"] > 0)
        return (table * multiples[items, None] * multiples).clip(-1, 1)


def _leading(
    along: jax.Array,
    first: jax.Array,
    gains: jax.Array,
    correction: jax.Array,
    directions: jax.Array,
    outward: jax.Array,
) -> tuple[list[jax.Array], list[jax.Array]]:
    """The first weighing's score in each band and in all the directions; and each one's correction.

    Args:
        along: (weighings, users, directions) the histories' coordinates.
        first: the directions that are in bands, as an array that is quick to read.
    """
    leading, band = (
        along[:1] * gains,
        np.searchsorted(_BANDS, np.arange(first.shape[1]), "right") - 1,
    )
    masks = np.arange(len(_BANDS) - 1)[:, None, None] == band
    bands = leading[..., : len(band)] * masks @ first.T * outward
    both = jnp.concatenate([leading, along * correction]) if len(correction) else leading
    whole, *corrections = both @ directions.T * outward
    return [*bands, whole], corrections


def _diagonal(estimates: Estimates) -> tuple[np.ndarray, np.ndarray]:
    """What `_times_field` misses of F in each leading direction, and F's diagonal."""
    directions, gains = estimates["directions"], estimates["gains"]
    if "field" in estimates:
        return 0 * gains, estimates["field"].diagonal()
    missed = gains - ((estimates["root"] @ directions) ** 2).sum(0)
    of_leading = np.einsum("ik,ik,k->i", directions, directions, missed)
    return missed, (estimates["root"] ** 2).sum(0) + of_leading


def _entries(matrix: sparse.csr_array, rows: np.ndarray) -> int:
    return int((matrix.indptr[rows + 1] - matrix.indptr[rows]).sum())


def _times_field(estimates: Estimates, rows: sparse.csr_array) -> np.ndarray:
    """(rows, items) the rows times F. If F is not held, the caller corrects its top directions."""
    if "field" in estimates:
        return rows @ estimates["field"]
    root, across = estimates["root"], estimates["across"]
    # For each entry that it reads, a product of two sparse matrices costs about 16 times what one
    # with a dense matrix does, and gathering rows 3 times.
    dense = root.nnz * rows.shape[0]
    if 16 * _entries(across, rows.indices) > dense:
        neighbours = root @ rows.T.toarray(order="C")
    elif 3 * _entries(root, (few := rows @ across).indices) + _OVERHEAD * rows.shape[0] < dense:
        each = (slice(*ends) for ends in itertools.pairwise(few.indptr))
        found = [root[few.indices[own]].T @ few.data[own] for own in each]
        return np.array(found, np.float32).reshape(rows.shape)
    else:
        neighbours = few.T.toarray(order="C")
    return np.ascontiguousarray((across @ neighbours).T)
