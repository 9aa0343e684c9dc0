"""`factors`, `similar_items` and `explain`: from a request's arguments to a frame."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from probrec.core import Side
from probrec.data.ids import Ids, as_ids
from probrec.ops import executors
from probrec.ops.backend import one_blas_thread
from probrec.ops.largest import largest
from probrec.ops.settings import Count, checked
from probrec.serving import factor_draws
from probrec.serving.asked_cells import read_context
from probrec.serving.filters import Lists, precedence
from probrec.serving.fitted import Fitted, cached, in_its_precision
from probrec.serving.new_entries import History, named, read_history, users_with_entries
from probrec.serving.query import When
from probrec.serving.quick_frames import distinct, frame_of, taken
from probrec.serving.scorers.scorer import Scorer

_BLOCK_VALUES = 2**21
"""So many similarities are held by each thread at a time."""


@in_its_precision
def factors(scorer: Scorer, side: Side, given: History | None) -> pd.DataFrame:
    """See `Fit.factors`."""
    checked("side", side, Side)
    draws, history = scorer.draws, read_history(scorer.fit, given)
    if history is not None:
        if side == "item":
            raise ValueError(
                'A history changes no item\'s factors. Ask for factors("user", history=...), or '
                "give items their rows with fit.fold_in."
            )
        draws = scorer.condition(users_with_entries(history), history).draws
    table = factor_draws.aligned(draws, side).mean(0, dtype=float)
    names = [f"factor_{number + 1}" for number in range(table.shape[1])]
    frame = pd.DataFrame(table, getattr(draws.data, f"{side}s").rename(side), names)
    frame.insert(0, "bias", factor_draws.stacked(draws, f"{side}_bias").mean(0, dtype=float))
    return frame


@in_its_precision
def similar(scorer: Scorer, side: Side, asked: Ids | Hashable, k: int) -> pd.DataFrame:
    """See `Fit.similar_items`."""
    fit, k, ids = scorer.fit, checked("k", k, Count), distinct(as_ids(asked, side))
    positions, informed = _known_positions(fit, side, ids), scorer.comparable(side)
    usable, size = np.flatnonzero(informed[positions]), len(informed)
    if len(ids) and not len(usable):
        raise ValueError(
            f"The {side} {ids.tolist()[0]!r} has no training entry, so nothing is known to be "
            "like it. Give it entries with fit.fold_in."
        )

    def nearest(some: np.ndarray) -> Lists:
        table = scorer.similar(side, some)
        table[:, _uninformed(scorer, side)] = table[np.arange(len(some)), some] = -np.inf
        return largest(table, min(k, size), precedence(size))

    height = max(_BLOCK_VALUES // size, 1)
    blocks = [positions[usable[begin : begin + height]] for begin in range(0, len(usable), height)]
    with one_blas_thread():
        # The first block is alone, so that what the scorer keeps is computed once.
        found = [*map(nearest, blocks[:1]), *executors.in_threads(nearest, blocks[1:])]
    nothing = np.empty((0, 1)), np.empty((0, 1), int)
    similarities, neighbours = map(np.concatenate, zip(*found or [nothing], strict=True))
    row, rank = listed = np.nonzero(similarities > -np.inf)
    columns = {
        "query": taken(ids, usable[row]),
        side: taken(getattr(fit.data, f"{side}s"), neighbours[listed]),
        "rank": rank + 1,
        "similarity": similarities[listed].astype(float),
        "entries": fit.context.counts(side)[neighbours[listed]].astype(int),
    }
    return frame_of(columns)


@in_its_precision
def explain(
    scorer: Scorer,
    user: Hashable,
    item: Hashable,
    context: Mapping[str, Any] | None,
    history: History | None,
    when: When | None,
) -> pd.DataFrame:
    """See `Fit.explain`."""
    fit, users = scorer.fit, as_ids([user], "user")
    if history is None:
        _known_positions(fit, "user", users)
    query = scorer.condition(users, named(read_history(fit, history), users))
    (position,) = _known_positions(fit, "item", as_ids([item], "item")).tolist()
    asked = {"context": read_context(fit, context), "when": checked("when", when, When | None)}
    return scorer.explain(query._replace(**asked), position)


def _known_positions(fit: Fitted, side: Side, ids: pd.Index) -> np.ndarray:
    positions = fit.positions(ids, side)
    if (positions < 0).any():
        raise ValueError(
            f"The {side} {ids[positions < 0].tolist()[0]!r} is not in this fit's catalogue. Check "
            f"the id against fit.data.{side}s, or add the {side} with fit.fold_in."
        )
    return positions


@cached
def _uninformed(scorer: Scorer, side: Side) -> np.ndarray:
    return np.flatnonzero(~scorer.comparable(side))
