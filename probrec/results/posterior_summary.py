"""A posterior's scores for many users, without a pass over the draws for each cell.

    predictor ~ Normal(m, v)        score = E response(predictor)

The mean m of the draws' products is nearly of low rank, and so is their variance v: what is left
over is mostly Monte Carlo error. The response, such as an ordinal model's expected level, is taken
at the mean of the other parameters. A summary is used only if it passes a check against the draws.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from probrec.core import Cells, Factored, Params
from probrec.models.composed import Composed
from probrec.ops.backend import one_blas_thread
from probrec.ops.largest import largest
from probrec.results import predicting
from probrec.results.filters import precedence
from probrec.results.fitted import Fitted, cached
from probrec.results.products import Product, item_vectors, user_vectors
from probrec.solvers.direct import Direct

_FEWEST_SCORES = 2**25
"""Of all draws. Below this, computing every one takes a moment."""

_COST = 64
"""Making a summary takes about as long as scoring this many cells for each user and each item."""

_LANDMARKS, _VARIANCE_RANK, _VARIANCE_DRAWS = 128, 32, 256

_CHECKED = 16
"""So many users' best items, and as many for each, are scored both ways."""

_MOST_ERROR = 0.15
"""In posterior standard deviations: the Monte Carlo error of about 45 independent draws."""

_NODES, _WEIGHTS = np.array([-1, 0, 1]) * 3**0.5, np.array([1, 4, 1]) / 6  # Gauss-Hermite


class Summary(NamedTuple):
    """The predictors' moments, and a point estimate to respond with; None if they are scores."""

    mean: Product
    variance: Product
    response: Fitted | None

    def table(self, users: np.ndarray, items: Any, sds: float | None) -> np.ndarray:
        """(users, items) the mean scores, plus so many standard deviations."""
        mean = self.mean.table(users, items)
        if self.response is None and sds is None:
            return mean
        item = np.arange(len(self.mean.items))[items]
        return self._scores(users, item, mean, self.variance.table(users, items), sds)

    def listed(self, users: np.ndarray, items: np.ndarray, sds: float | None) -> np.ndarray:
        """(users, k) likewise, of each user's own items."""
        height = max(2**14 // items.shape[1], 1)
        blocks = [slice(begin, begin + height) for begin in range(0, len(users), height)]
        mean, variance = (
            np.vstack([moment.listed(users[b], items[b]) for b in blocks]) for moment in self[:2]
        )
        return self._scores(users, items, mean, variance, sds)

    def _scores(self, users: Any, items: Any, mean: Any, variance: Any, sds: Any) -> np.ndarray:
        sd = np.sqrt(np.maximum(variance, 0, out=variance), out=variance)
        if self.response is None:
            return mean + (sds or 0) * sd
        cells = (
            np.broadcast_to(a, mean.shape).astype(np.int32).ravel() for a in (users[:, None], items)
        )
        return predicting.over_draws(
            self.response,
            _response,
            lambda found: found[0][0] + (sds or 0) * found[1][0],
            Cells(*cells),  # type: ignore[arg-type]
            mean.ravel(),
            sd.ravel(),
            full=True,
        ).reshape(mean.shape)


def _composed(model: Any) -> Composed | None:
    """The model, or the one that it wraps, if that says what its likelihood is."""
    return next((each for each in (model, *model.parts()) if isinstance(each, Composed)), None)


def _response(model: Any, params: Params, key: Any, cells: Cells, mean: Any, sd: Any) -> Any:
    """The `PerDraw` of a score's mean and standard deviation, given its predictor's."""
    cell = _composed(model).assumptions().likelihood.cell  # type: ignore[union-attr]
    scores = [cell(params, mean + node * sd, cells.user, cells.item).mean for node in _NODES]
    total = sum(w * score for w, score in zip(_WEIGHTS, scores, strict=True))
    return total, sum(w * (s - total) ** 2 for w, s in zip(_WEIGHTS, scores, strict=True)) ** 0.5


def if_worthwhile(fit: Fitted, users: int, items: int, context: Any) -> Summary | None:
    """The summary, if the fit has a sound one and lists of this size repay making it."""
    cells = users * items
    if not fit.is_posterior or cells * fit.n_draws < _FEWEST_SCORES:
        return None
    if cells < _COST * sum(fit.data.shape) or not fit.model.has(Factored):
        return None
    latest, context = _latest(fit), dict(context or {})
    if (kept := latest.get("kept")) is None or kept[0] != context:
        with one_blas_thread():
            brief = _summary(fit, context)
        kept = latest["kept"] = context, brief if _is_sound(fit, brief, context) else None
    return kept[1]


@cached
def _latest(fit: Fitted) -> dict[str, Any]:
    """Where the summary for the latest context is kept. Times would make no end of others."""
    return {}


def _summary(fit: Fitted, context: Any) -> Summary:
    (users, items), random = fit.data.shape, np.random.default_rng(0)
    columns = fit.columns_at(context, np.arange(users)[:, None], np.arange(items)[None])
    composed, response, draws = _composed(fit.model), None, fit.draws
    shifts = np.zeros(fit.n_draws)
    if composed and not (likelihood := composed.assumptions().likelihood).normal:
        means = {name: a.mean(0) for name, a in draws.items() if name not in fit.groups}
        response = dataclasses.replace(fit, params=means, solver=Direct())
        vars(response)["lookups"] = {}
        # Predictors and cut points wander together, which is no doubt about a score.
        if (level := likelihood.intercept(composed.space(fit.context))) and level.sign < 0:
            shifts = means[level.site] - draws[level.site]

    def each(numbers: Any = range(fit.n_draws)) -> Iterator[Product]:
        for number in numbers:
            draw = {name: a[number] for name, a in draws.items()}
            parts = fit.model.factors(draw)
            left, right = user_vectors(parts), item_vectors(parts)
            left[:, -1] += shifts[number] - origin
            for added in fit.model.addends(draw, columns).values() if columns else ():
                (right[:, -2] if added.shape[1] > 1 else left[:, -1])[:] += np.ravel(added)
            yield Product(left, right)

    origin = fit.context.center if response is None and fit.model.predicts_ratings else 0
    mean = _compressed(each, fit.n_draws, random)
    numbers = random.permutation(fit.n_draws)[:_VARIANCE_DRAWS]
    variance = _variance(each(numbers), len(numbers), mean, random)
    mean.users[:, -1] += origin
    return Summary(mean, variance, response)


def _compressed(each: Any, count: int, random: np.random.Generator) -> Product:
    """The draws' mean: its biases, and its factors' product by a randomized SVD (Halko, 2011)."""
    first = next(each())
    rank = 3 * (first.users.shape[1] - 2)
    ends = [np.zeros((len(a), 2), a.dtype) for a in first]
    found = random.standard_normal((len(first.users), rank)).astype(first.users.dtype)
    for turn, (near, far) in enumerate([(0, 1), (1, 0), (0, 1)]):
        basis = np.linalg.qr(found).Q
        found = np.zeros((len(first[far]), basis.shape[1]), basis.dtype)
        for draw in each():
            found += draw[far][:, :-2] @ (draw[near][:, :-2].T @ basis / count)
            if turn < 2:
                ends[near] += draw[near][:, -2:]
    return Product(np.hstack([basis, ends[0] / count]), np.hstack([found, ends[1] / count]))


def _variance(draws: Any, count: int, mean: Product, random: np.random.Generator) -> Product:
    """From the variances in some users' rows and some items' columns, by Nystrom's method."""
    users, items = (random.permutation(len(a))[:_LANDMARKS] for a in mean)
    strips = (users, slice(None)), (slice(None), items)
    centers = [mean.table(*strip) for strip in strips]
    rows, columns = sums = [np.zeros_like(center) for center in centers]
    for draw in draws:
        for total, center, strip in zip(sums, centers, strips, strict=True):
            away = draw.table(*strip)
            away -= center
            total += np.square(away, out=away)
    left, values, right = np.linalg.svd(rows[:, items], full_matrices=False)
    kept = np.flatnonzero(values > 1e-4 * values[0])[:_VARIANCE_RANK]
    return Product(columns @ right[kept].T / (count * values[kept]), rows.T @ left[:, kept])


def _is_sound(fit: Fitted, brief: Summary, context: Any) -> bool:
    users = np.random.default_rng(0).permutation(np.flatnonzero(fit.informed("user")))[:_CHECKED]
    size = fit.data.n_items
    _, items = largest(brief.mean.table(users, slice(None)), min(_CHECKED, size), precedence(size))
    user, item = users.repeat(items.shape[1]), items.ravel()
    cells = Cells(user, item, columns=fit.columns_at(context, user, item))
    cells = cells._replace(columns={n: np.resize(a, len(user)) for n, a in cells.columns.items()})
    scores = predicting.over_draws(fit, predicting.score_of, np.transpose, cells)
    errors = brief.listed(users, items, None).ravel() - scores.mean(1)
    return bool(np.mean(errors**2) <= _MOST_ERROR**2 * scores.var(1).mean())
