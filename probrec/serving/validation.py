"""The loss of a fit on entries held out of it, to choose settings and to stop early by."""

import numpy as np
import pandas as pd

from probrec.core import Recommender, described
from probrec.data import Interactions, cells_of, locate
from probrec.ops.ndcg import ndcg
from probrec.serving.cell_request import CellRequest
from probrec.serving.fitted import Fitted
from probrec.serving.predicting import clipped
from probrec.serving.recommending import Listing, recommend

MOST_USERS = 3000
"""Lists for more would cost more than the trial fit, and hardly sharpen the choice."""

_DEPTH = 20
"""Longer lists than the usual ten have more hits, and so a less noisy nDCG."""


def require_known_users(model: Recommender, data: Interactions, validation: Interactions) -> None:
    """Refuse validation on strangers alone, who get the same answers whatever was learned."""
    users = locate(data.users, validation.users[validation.user_counts > 0], "user")
    users = users[users >= 0]
    if not (
        data.user_counts[users].any()
        or described(model.extras(data), data, "user", model.reads_features)[users].any()
    ):
        raise ValueError(
            "No validation user has a training entry, so validation cannot tell a good fit from "
            "a bad one. Move part of each one's history to the training data: history, rest = "
            'split(validation, by="user"), then data.extend(history).'
        )


def validation_loss(
    fit: Fitted, held_out: Interactions, history: Interactions | None = None
) -> float:
    """The model's `misfit` if it predicts ratings; else minus the nDCG@20 of the held-out items.

    Args:
        history: the known entries of users who were held out whole.
    """
    if fit.model.predicts_ratings:
        predicted = clipped(fit, CellRequest.of(fit.scorer, held_out, history).scores())
        return fit.model.misfit(predicted, held_out)
    user, item = cells_of(held_out)
    frame = pd.DataFrame({"user": user, "item": item})[held_out.value > 0].drop_duplicates()
    relevant = frame["user"].value_counts(sort=False)
    relevant = relevant.iloc[:: 1 + len(relevant) // MOST_USERS]
    listing = Listing(_DEPTH, context=fit.typical_context)
    hits = recommend(fit.scorer, relevant.index, history, listing).merge(frame)
    marks = np.zeros((len(relevant), _DEPTH), bool)
    marks[relevant.index.get_indexer(hits["user"]), hits["rank"] - 1] = True
    return -float(ndcg(marks, relevant.to_numpy(), _DEPTH).sum() / max(len(relevant), 1))
