"""The first stage of fitting `Choice`: from its trials to the choice sets that `Logit` takes."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from probrec.core import Cells, Params
from probrec.models.choice import choice_sets, logit, utilities
from probrec.models.choice.choice_sets import ChoiceSets
from probrec.models.choice.evidence import Evidence
from probrec.models.choice.holding_out import Asked, trials
from probrec.ops import executors
from probrec.ops.backend import compiled, one_blas_thread
from probrec.serving.query import Histories

_SUMMARISED = 1024
"""A source's lift is a mean over so many held-out picks."""


def held_out_picks(evidence: Evidence, seed: int) -> tuple[Cells, Evidence]:
    """The choice sets of all the trials; and the evidence, with the units that they are in."""
    found: list[tuple[np.ndarray, ChoiceSets]] = []
    for trial in trials(evidence, seed):
        if evidence.has_picks(trial.kept):
            estimated = evidence.estimated(trial.kept).within(trial.is_new)
            if not evidence.units:
                estimated = estimated.with_units()
                evidence = dataclasses.replace(evidence, units=estimated.units)
            found += _sets_of(estimated, trial.asked, (seed, len(found)))
    if not found:  # The data are too few to hold any out. One set with no pick gives the prior.
        estimated = evidence.estimated(evidence.data).with_units()
        evidence = dataclasses.replace(evidence, units=estimated.units)
        nothing = sparse.csr_array((1, evidence.data.n_items))
        asked = Asked("any", Histories.of(evidence.data, np.zeros(1, int)), nothing)
        found = _sets_of(estimated, [asked], (seed, 0))

    question = np.concatenate([each for each, _ in found])
    sets = ChoiceSets(*map(np.concatenate, zip(*(each for _, each in found), strict=True)))
    # One user's picks are far from independent, so n of them count as the square root of n. How
    # many a stranger will make is unknown, so all their picks count alike, as in popularity.
    made = sets.made.clip(min=1)
    is_stranger = question % len(logit.HISTORIES) == logit.HISTORIES.index("empty")
    typical = np.where(is_stranger, made[is_stranger].sum() / max(is_stranger.sum(), 1), made)
    weight = (made / made.clip(max=choice_sets.MOST_PICKS) / np.sqrt(typical)).astype(np.float32)
    columns = {"scores": sets.scores, "covariates": sets.covariates, "offset": sets.offset}
    return Cells(question, np.zeros_like(question), sets.picks, weight, columns=columns), evidence


def _sets_of(
    evidence: Evidence, asked: list[Asked], seed: tuple[int, int]
) -> list[tuple[np.ndarray, ChoiceSets]]:
    """The questions and the choice sets of each block of users."""

    def of_block(job: tuple[int, int]) -> tuple[np.ndarray, ChoiceSets]:
        when, histories, picks, among, may_repeat = asked[job[0]]
        rows = slice(job[1], job[1] + evidence.height)
        history = evidence.history(histories.take(rows), when, evidence.height)
        block, random = evidence.block(history), np.random.default_rng([*seed, *job])
        block = block._replace(may_repeat=np.array(block.may_repeat & may_repeat))
        if among is not None:
            block = block._replace(offset=np.where(among, block.offset, -np.inf))
        sets = choice_sets.sampled(block, picks[rows], random)
        return evidence.questions(history, when)[: len(sets.items)].astype(np.int32), sets

    jobs = [
        (number, begin)
        for number, each in enumerate(asked)
        for begin in range(0, each.picks.shape[0], evidence.height)
    ]
    with one_blas_thread():  # The first block is alone, so that its code is compiled once.
        return [*map(of_block, jobs[:1]), *executors.in_threads(of_block, jobs[1:])]


def lifts(weights: np.ndarray, cells: Cells, evidence: Evidence) -> np.ndarray:
    """(..., whens, sources) how much more utility each source gives a held-out pick than it gives
    an available item at random, on average. `weights` are (..., questions, weights)."""
    source_of = np.array([name.partition("/")[0] for name in evidence.names])
    membership = (source_of[:, None] == np.array(list(evidence.sources))).astype(np.float32)
    found = []
    when, kind = np.divmod(cells.user, len(logit.HISTORIES))
    is_telling = cells.value.any(1) & (kind <= logit.HISTORIES.index("newcomer"))
    for number in range(len(logit.WHENS)):
        rows = np.flatnonzero(
            is_telling & ((when == number) | ~np.any(is_telling & (when == number)))
        )
        if not len(rows):
            return np.zeros((*weights.shape[:-2], len(logit.WHENS), len(membership.T)), np.float32)
        random = np.random.default_rng(0)
        rows = np.resize(random.permutation(rows), _SUMMARISED)
        noise = random.gumbel(size=(2, *cells.value[rows].shape))
        logs = np.where(cells.value[rows] > 0, 0, -np.inf), cells.columns["offset"][rows]
        options = (np.stack(logs) + noise).argmax(-1)
        pairs = {n: cells.columns[n][rows, :, options].T for n in ("scores", "covariates")}
        mode = evidence.facts["mode"][number * len(logit.HISTORIES)]
        draws = weights[..., number * len(logit.HISTORIES), :].reshape(-1, weights.shape[-1])
        found.append(np.asarray(compiled(_lifts)(mode, draws, pairs)) @ membership)
    return np.stack(found, 1).reshape(*weights.shape[:-2], len(found), -1)


def _lifts(mode: jax.Array, draws: jax.Array, pairs: Params) -> jax.Array:
    def one(vector: jax.Array) -> jax.Array:
        added = utilities.contributions(vector[:, None, None], pairs["scores"], pairs["covariates"])
        return added.mean(1) @ jnp.array([1, -1], jnp.float32)

    return jax.lax.map(functools.partial(utilities.linearised, one, mode), draws)
