"""A posterior's scores for many users, without a pass over the draws for each cell.

    predictor ~ Normal(m, v)        score = E inverse_link(predictor)

The mean m of the draws' products is nearly of low rank, and so is their variance v: what is left
over is mostly Monte Carlo error. The inverse link, such as an ordinal model's expected level, is
taken at the mean of the other parameters. A summary is used only if it agrees with the draws.
"""

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.core import Cells, Factored, Linked, Params
from probrec.core.lookups import OWN_PICK
from probrec.ops.backend import one_blas_thread
from probrec.ops.largest import largest
from probrec.serving.asked_cells import Columns
from probrec.serving.draws import Draws, score_of
from probrec.serving.filters import Items, precedence
from probrec.serving.scorers.products import Product, item_vectors, user_vectors

_FEWEST_SCORES = 2**25
"""Of all draws. Below this, computing every one takes a moment."""

_COST = 64
"""Making a summary takes about as long as scoring this many cells for each user and each item."""

_LANDMARKS, _VARIANCE_RANK, _VARIANCE_DRAWS = 128, 32, 256
"""The users and items, the rank and the draws for the variance. A score depends on the variance
only to second order, so a rough one will do."""

_CHECKED = 16
"""So many users' best items, and as many for each, are scored both ways."""

_MOST_ERROR = 0.15
"""In posterior standard deviations: the Monte Carlo error of about 45 independent draws."""

_LISTED_CELLS = 2**14
"""So many cells' vectors are gathered at a time, to stay in the cache."""

_NODES, _WEIGHTS = np.array([-1, 0, 1]) * 3**0.5, np.array([1, 4, 1]) / 6  # Gauss-Hermite

_LATEST: MutableMapping[Draws, tuple[str, "Summary | None"]] = weakref.WeakKeyDictionary()
"""The latest context and its summary. Requests at ever new times would otherwise fill memory."""


class Summary(NamedTuple):
    """The moments of every cell's linear predictor.

    Attributes:
        link: the posterior mean, at which the inverse link is taken. None if that is the identity.
    """

    mean: Product
    variance: Product
    link: Draws | None

    def table(self, users: np.ndarray, items: Items, sds: float | None) -> np.ndarray:
        """(users, items) the mean scores, plus `sds` standard deviations."""
        mean = self.mean.table(users, items)
        if self.link is None and sds is None:
            return mean
        item = np.arange(len(self.mean.items))[items]
        return self._scores(users, item, mean, self.variance.table(users, items), sds or 0)

    def listed(self, users: np.ndarray, items: np.ndarray, sds: float | None) -> np.ndarray:
        """(users, k) likewise, of each user's own items."""
        height = max(_LISTED_CELLS // items.shape[1], 1)
        blocks = [slice(begin, begin + height) for begin in range(0, len(users), height)]
        mean, variance = (
            np.vstack([moment.listed(users[block], items[block]) for block in blocks])
            for moment in (self.mean, self.variance)
        )
        return self._scores(users, items, mean, variance, sds or 0)

    def _scores(
        self,
        users: np.ndarray,
        items: np.ndarray,
        mean: np.ndarray,
        variance: np.ndarray,
        sds: float,
    ) -> np.ndarray:
        sd = np.sqrt(np.maximum(variance, 0, out=variance), out=variance)
        if self.link is None:
            return mean + sds * sd
        user, item = (
            np.broadcast_to(a, mean.shape).astype(np.int32).ravel() for a in (users[:, None], items)
        )
        scores = self.link.map(
            _score_moments,
            lambda moments: moments[0][0] + sds * moments[1][0],
            Cells(user, item),
            mean.ravel(),
            sd.ravel(),
            full_batches=True,
        )
        return scores.reshape(mean.shape)


def _score_moments(
    model: Linked, params: Params, key: None, cells: Cells, mean: jax.Array, sd: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The `PerDraw` of a score's mean and standard deviation, given those of its predictor."""
    scores = [model.inverse_link(params, mean + z * sd, cells.user, cells.item) for z in _NODES]
    expected = sum(w * score for w, score in zip(_WEIGHTS, scores, strict=True))
    variance = sum(w * (score - expected) ** 2 for w, score in zip(_WEIGHTS, scores, strict=True))
    return jnp.asarray(expected), jnp.sqrt(variance)


def if_worthwhile(draws: Draws, n_users: int, n_items: int, context: Columns) -> Summary | None:
    """A posterior's summary, if it is accurate and lists of this size repay making it."""
    n_cells = n_users * n_items
    if n_cells * draws.n_draws < _FEWEST_SCORES or n_cells < _COST * sum(draws.data.shape):
        return None
    if not draws.model.has(Factored):
        return None
    key = repr({name: a.tolist() for name, a in context.items()})
    latest = _LATEST.get(draws)
    if latest is None or latest[0] != key:
        with one_blas_thread():
            summary = _summary(draws, context)
        latest = _LATEST[draws] = key, summary if _is_accurate(draws, summary, context) else None
    return latest[1]


def _summary(draws: Draws, context: Columns) -> Summary:
    model, random = draws.model, np.random.default_rng(0)
    users, items = map(np.arange, draws.data.shape)
    columns = draws.cells_in_context(users[:, None], items[None], context).columns
    link, offset, shifts = None, 0.0, np.zeros(draws.n_draws)
    if model.has(Linked):
        means = {
            n: a.mean(0, keepdims=True) for n, a in draws.sites.items() if n not in draws.groups
        }
        link = dataclasses.replace(draws, sites=means, lookups={}, is_posterior=False, source=None)
        # The predictors and their origin wander together, which is no uncertainty about a score.
        origins = np.broadcast_to(model.origin(draws.sites, draws.context), draws.n_draws)
        shifts = origins.mean() - origins
    elif model.predicts_ratings:  # Ratings far from 0 would swamp their variance.
        offset = draws.context.center

    def predictors(numbers: Iterable[int] = range(draws.n_draws)) -> Iterator[Product]:
        for number in numbers:
            params = draws.draw(number)
            parts = model.factors(params)
            left, right = user_vectors(parts), item_vectors(parts)
            left[:, -1] += shifts[number] - offset
            # In one context, a term varies either with the item or with the user.
            for term in model.addends(params, columns).values() if columns else ():
                biases = right[:, -2] if term.shape[1] > 1 else left[:, -1]
                biases += np.ravel(term)
            yield Product(left, right)

    mean = _mean(predictors, draws.n_draws, random)
    numbers = random.permutation(draws.n_draws)[:_VARIANCE_DRAWS]
    variance = _variance(predictors(numbers), len(numbers), mean, random)
    mean.users[:, -1] += offset
    if draws.own_picks is not None:  # Cells with entries get theirs too, but are seldom listed.
        pairs = zip(draws.own_picks, mean, strict=True)
        mean = Product(*(np.hstack([own[:-1], rest], dtype=rest.dtype) for own, rest in pairs))
    return Summary(mean, variance, link)


def _mean(
    predictors: Callable[[], Iterator[Product]], n_draws: int, random: np.random.Generator
) -> Product:
    """The mean of the draws' biases, and that of their factors' products in three times the rank.

    The mean product M is never built. Three passes over the draws multiply a random basis by M',
    M and M' in turn, which finds its leading subspace (Halko, Martinsson and Tropp, 2011).
    """
    first = next(predictors())
    rank = 3 * (first.users.shape[1] - 2)
    biases = [np.zeros((len(vectors), 2), vectors.dtype) for vectors in first]
    image = random.standard_normal((len(first.users), rank)).astype(first.users.dtype)
    for turn, (source, target) in enumerate([(0, 1), (1, 0), (0, 1)]):
        basis = np.linalg.qr(image).Q
        image = np.zeros((len(first[target]), basis.shape[1]), basis.dtype)
        for draw in predictors():
            image += draw[target][:, :-2] @ (draw[source][:, :-2].T @ basis / n_draws)
            if turn < 2:
                biases[source] += draw[source][:, -2:]
    return Product(np.hstack([basis, biases[0] / n_draws]), np.hstack([image, biases[1] / n_draws]))


def _variance(
    predictors: Iterator[Product], n_draws: int, mean: Product, random: np.random.Generator
) -> Product:
    """Every cell's variance, from those of a few users' rows R and a few items' columns C.

    By Nystrom's method it is C pinv(W) R, where W is the block that the two share.
    """
    users, items = (random.permutation(len(vectors))[:_LANDMARKS] for vectors in mean)
    strips: list[tuple[Items, Items]] = [(users, slice(None)), (slice(None), items)]
    centers = [mean.table(*strip) for strip in strips]
    rows, columns = sums = [np.zeros_like(center) for center in centers]
    for draw in predictors:
        for total, center, strip in zip(sums, centers, strips, strict=True):
            deviation = draw.table(*strip)
            deviation -= center
            total += np.square(deviation, out=deviation)
    left, values, right = np.linalg.svd(rows[:, items], full_matrices=False)
    kept = np.flatnonzero(values > 1e-4 * values[0])[:_VARIANCE_RANK]  # The rest is rounding.
    return Product(columns @ right[kept].T / (n_draws * values[kept]), rows.T @ left[:, kept])


def _is_accurate(draws: Draws, summary: Summary, context: Columns) -> bool:
    """Whether it gives the draws' own mean scores at the best items of some users with entries."""
    counts, size = draws.context.user_counts, draws.data.n_items
    users = np.random.default_rng(0).permutation(len(counts))
    users = users[np.argsort(counts[users] == 0, kind="stable")[:_CHECKED]]
    table = summary.mean.table(users, slice(None))
    _, items = largest(table, min(_CHECKED, size), precedence(size))
    cells = draws.cells(users.repeat(items.shape[1]), items.ravel(), context)
    if draws.own_picks is not None:
        cells.columns[OWN_PICK] = Product(*draws.own_picks).listed(users, items).ravel()
    scores = draws.map(score_of, np.transpose, cells)
    errors = summary.listed(users, items, None).ravel() - scores.mean(1)
    return bool(np.mean(errors**2) <= _MOST_ERROR**2 * scores.var(1).mean())
