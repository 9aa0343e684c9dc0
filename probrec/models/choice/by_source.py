"""One of `Choice`'s probabilities, as a sum over the sources and the user's picks."""

import dataclasses

import numpy as np
import pandas as pd

from probrec.models.choice import utilities
from probrec.models.choice.evidence import Evidence
from probrec.models.sources import History
from probrec.ops.backend import compiled
from probrec.serving.scorers.explanations import explanation, part


def explained(
    evidence: Evidence,
    history: History,
    copies: History,
    weights: np.ndarray,
    item: int,
    probability: float,
) -> pd.DataFrame:
    """The base is the probability with no evidence. The sources share out the difference.

    Args:
        history, copies: the user's alone, and in every row of a block.
    """
    scores, covariates = _at(evidence, history, item)
    run = compiled(utilities.contributions, level=0)
    added = np.asarray(run(weights, scores[0], covariates[0]), float)
    base = probability * np.exp(-added.sum())
    added *= (probability - base) / added.sum() if added.sum() else 0

    entries, shares = history.entries, _shares_of_picks(evidence, history, copies, item)
    parts, is_personal = [part("base", base)], shares.any(1)
    for source in evidence.sources:
        own = np.array([name.startswith(f"{source}/") for name in evidence.names])
        if (by_pick := added[own] @ shares[own]).any():
            parts.append(part(source, by_pick, evidence.data.items[entries.item], entries.value))
        if (rest := added[own & ~is_personal].sum()) or not by_pick.any():
            parts.append(part(source, rest))
    return explanation(*parts)


def _at(evidence: Evidence, history: History, item: int) -> list[np.ndarray]:
    """(users, scores) and (users, covariates) those of one item."""
    rows = np.arange(history.n_users)[:, None]
    return [each[..., 0] for each in evidence.block(history).at(rows, np.full_like(rows, item))]


def _shares_of_picks(
    evidence: Evidence, history: History, copies: History, item: int
) -> np.ndarray:
    """(scores, picks) each pick's share of each score; all 0 if the score is not a sum over them.

    The item is scored again with each pick alone, and with none.
    """
    kept, alone = np.r_[history.entries.item, -1], []
    for begin in range(0, len(kept), copies.n_users):
        some = kept[begin : begin + copies.n_users]
        each = dataclasses.replace(copies, only=np.resize(some, copies.n_users))
        alone.append(_at(evidence, each, item)[0][: len(some)])
    scores = np.vstack(alone, dtype=float).T
    gains = scores[:, :-1] - scores[:, -1:]
    totals = gains.sum(1, keepdims=True)
    is_clear = np.abs(totals) > 1e-4 * np.abs(gains).sum(1, keepdims=True)
    return np.divide(gains, totals, np.zeros_like(gains), where=is_clear)
