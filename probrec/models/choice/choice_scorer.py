"""`Choice`'s scorer: the probability of each available item, for a block of users at a time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from probrec.core import Array, Side
from probrec.data import Interactions
from probrec.data.feature_frames import rows_of
from probrec.models.choice import choice_sets, evidence_arrays, logit, utilities
from probrec.models.choice.block import Block
from probrec.models.choice.by_source import explained
from probrec.models.choice.evidence import Evidence
from probrec.models.choice.picks import PickScorer
from probrec.models.sources import History
from probrec.ops import executors
from probrec.ops.backend import compiled, one_blas_thread
from probrec.ops.linalg import sums
from probrec.serving.draws import Draws
from probrec.serving.filters import Filters, Items
from probrec.serving.fitted import Fitted
from probrec.serving.folding import Unsolved
from probrec.serving.query import EntriesByUser, Query
from probrec.serving.scorers.scorer import Scorer, Shortlist
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem

_DRAWS_FOR_BOUNDS = 100
"""About so many give a list's bounds, whose standard deviations are then within 7%."""


class ChoiceScorer(PickScorer):
    """Scores are probabilities at the posterior mode of the weights."""

    lists_by_probability = True

    def __init__(self, fit: Fitted, evidence: Evidence) -> None:
        super().__init__(fit)
        self.evidence, self.weights = evidence, fit.draws["weights"]
        self.mode = evidence.facts["mode"]
        self.block_cells = evidence.height * fit.data.n_items

    @functools.cached_property
    def entries(self) -> EntriesByUser:
        return EntriesByUser(self.data.events(), self.context.user_counts)

    def default_when(self, seen: bool = False) -> str:
        """Only the next pick can be a repeat, so that is the question of a list that has them."""
        facts = self.evidence.facts
        return "next" if seen and facts["repeats"].any() else logit.WHENS[facts["when"]]

    # Scores.

    def _history(self, query: Query, rows: np.ndarray) -> tuple[History, np.ndarray]:
        """That of some users, padded to a block, and each row's question."""
        when, features = query.when or self.default_when(), query.entries.data.user_features
        is_own = features is None or query.entries is self.entries
        height = self.evidence.height if len(rows) > 1 else 1
        given = None if is_own else rows_of(features, query.slot[rows])
        history = self.evidence.history(query.histories(rows), when, height, given)
        return history, self.evidence.questions(history, when)

    def table(self, query: Query, rows: np.ndarray, items: Items) -> np.ndarray:
        history, questions = self._history(query, rows)
        drawn, block = None, self.evidence.block(history)
        if query.chosen_draw is not None:
            drawn = self.weights[np.resize(query.chosen_draw[rows], len(questions)), questions].T
        table = compiled(_probabilities)(self.mode[questions].T, block, drawn)
        return np.asarray(table)[: len(rows), items].copy()

    def over_draws(
        self,
        query: Query,
        row: np.ndarray,
        item: np.ndarray,
        summary: Callable[[np.ndarray], np.ndarray],
        step: int = 1,
    ) -> np.ndarray:
        """Each draw's probabilities come from a choice set, and are centred on the exact ones."""
        exact, order = self.cells(query, row, item), np.argsort(row, kind="stable")
        order = order[exact[order] > 0]
        # Each choice set holds some of one user's cells.
        place_in_row = np.arange(len(order)) - row[order].searchsorted(row[order])
        is_first = place_in_row % choice_sets.MOST_PICKS == 0
        owner, users, weights = is_first.cumsum() - 1, row[order][is_first], self.weights[::step]
        found = summary(np.zeros((len(weights), 1))).repeat(len(row), 0)

        def fill(block: slice) -> None:
            some = slice(*owner.searchsorted([block.start, block.stop]))
            cells, place = order[some], owner[some] - block.start
            history, questions = self._history(query, users[block])
            shape = history.n_users, history.n_items
            asked = sparse.csr_array((np.ones(len(cells)), (place, item[cells])), shape)
            sets = choice_sets.sampled(
                self.evidence.block(history), asked, np.random.default_rng(0)
            )
            columns = sets.scores, sets.covariates, sets.offset
            shares = compiled(_shares)(self.mode, weights, questions, *columns)
            option = (sets.items[place] == item[cells, None]).argmax(1)
            shares = np.asarray(shares)[:, place, option].astype(float) + 1e-300
            found[cells] = summary((shares / shares.mean(0) * exact[cells]).clip(max=1))

        with one_blas_thread():
            executors.in_threads(fill, list(self.blocks(len(users))))
        return found

    def for_lists(self, query: Query, n_users: int, k: int, filters: Filters) -> Self | Shortlist:
        if query.sds is None:
            return self
        plain, step = query._replace(sds=None), max(len(self.weights) // _DRAWS_FOR_BOUNDS, 1)

        def rescore(rows: np.ndarray, items: np.ndarray, means: np.ndarray) -> np.ndarray:
            listed, bounds = np.nonzero(means > -np.inf), means.copy()
            spread: Any = functools.partial(np.std, axis=0)
            bounds[listed] += query.sds * self.over_draws(
                plain, rows[listed[0]], items[listed], spread, step
            )
            return bounds

        return Shortlist(self, plain, rescore, max(3 * k, choice_sets.MOST_PICKS), is_bound=False)

    def for_strangers(self, query: Query, k: int, filters: Filters) -> Scorer | Shortlist:
        return self.for_lists(query, len(query.users), k, filters)

    # Inspection.

    def similar_items(self, rows: np.ndarray) -> np.ndarray:
        """Those of the first source that knows of any neighbour of the item."""
        table, pending = np.full((len(rows), self.data.n_items), -np.inf), np.arange(len(rows))
        evidence, measures = self.evidence, 0
        for name, width in zip(evidence.sources, evidence.facts["widths"], strict=True):
            known = pending[rows[pending] < width]
            found = evidence.sources[name].similarities(evidence.estimates[name], rows[known])
            if found is not None:
                measures, is_told = measures + 1, found.any(1)
                table[known[is_told], : found.shape[1]] = found[is_told]
                if not len(pending := np.setdiff1d(pending, known[is_told])):
                    break
        if not measures:
            raise ValueError("No source of this Choice compares items. Add ItemField or LowRank.")
        return table

    def explain(self, query: Query, item: int) -> pd.DataFrame:
        first = np.zeros(1, int)
        history, (question,) = self._history(query, first)
        copies = self._history(query, np.zeros(self.evidence.height, int))[0]
        probability = self.cells(query, first, np.array([item])).item()
        return explained(self.evidence, history, copies, self.mode[question], item, probability)

    def posterior_variables(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Each source's lift, and its weights for a user whom the fit knows."""
        evidence, lifts = self.evidence, self.fit.draws["lift"]
        weights = self.weights[:, :: len(logit.HISTORIES)]
        variables = {"lift": (("when", "source"), lifts.copy())}
        coordinates = {"when": list(logit.WHENS), "source": list(evidence.sources)}
        labels = pd.Series(utilities.labels(evidence.names, evidence.n_covariates)).str.partition(
            "/"
        )
        for source, own in labels[2].groupby(labels[0], sort=False):
            variables[source] = ("when", f"{source}_weight"), weights[..., own.index]
            coordinates[f"{source}_weight"] = own.tolist()
        return variables, coordinates

    # New entries.

    def _with_values(self, entries: Interactions) -> Interactions:
        """Among ratings, a pick that comes with none is given the mean, and so is no dislike."""
        if entries.has_values or not len(self.evidence.facts["scale"]):
            return entries
        value = np.full(len(entries), self.context.center)
        return dataclasses.replace(
            entries, value=value, has_values=True, event_log=None, kind="ratings"
        )

    def condition(
        self, users: pd.Index, history: Interactions | None = None, thompson_seed: int | None = None
    ) -> Query:
        history = None if history is None else self._with_values(history)
        return super().condition(users, history, thompson_seed)

    def solve_users(self, query: Query, new: Interactions) -> Query:
        events = query.entries.data.events()
        if new.user_features is not None:
            events = dataclasses.replace(events, user_features=new.user_features)
        if events is query.entries.data:
            return query
        return query._replace(entries=EntriesByUser(events, query.entries.counts))

    def solve(self, problem: Unsolved, side: Side, rows: np.ndarray) -> None:
        """No row has parameters."""

    def fold_in(self, new: Interactions, side: Side | None) -> Draws:
        """Users and described items just join. If an item gets its first picks, the sources are
        estimated again; and the weights too, if they were learned for other scores."""
        grown, old = super().fold_in(self._with_values(new), side), self.evidence
        data, before = grown.data, self.context.item_counts
        gains = grown.context.item_counts - np.pad(before, (0, data.n_items - len(before)))
        has_first = (gains > 0) & (gains == grown.context.item_counts)
        if side == "user" or not (len(new) if side == "item" else has_first.any()):
            extras = evidence_arrays.to_extras(old.extended(data))
        elif (evidence := old.reestimated(data)).has_its_scores():
            extras = evidence_arrays.to_extras(evidence)
        else:
            problem = Problem(grown.model, data, grown.context, self.fit.seed)
            extras, solution = grown.model.solve_in_stages(problem, self.fit.solver, Loop())
            grown = dataclasses.replace(
                grown, sites=dataclasses.replace(self.fit, params=solution.params).draws
            )
        return dataclasses.replace(grown, context=grown.context.replace(extras=extras))

    def check(self) -> None:
        """Raise a `ValueError` if the arrays of a loaded fit do not belong together."""
        evidence_arrays.check(self.evidence, self.fit.draws)


def _probabilities(mode: jax.Array, block: Block, drawn: jax.Array | None = None) -> jax.Array:
    """(users, items), from the (weights, users) posterior mode, or a draw. With no item, all 0."""

    def of(weights: Array) -> jax.Array:
        return utilities.utility(weights[..., None], block.tables(), block.covariates)

    utility = of(mode) if drawn is None else utilities.linearised(of, mode, drawn)
    # Utilities are far within the range of exp, so they need no pass to find their maximum.
    odds = jnp.where(block.available(), jnp.exp((utility + block.offset).clip(-80, 60)), 0)
    return odds * (1 / (sums(odds) + 1e-37))[:, None]


def _shares(
    mode: jax.Array, draws: jax.Array, questions: jax.Array, *columns: jax.Array
) -> jax.Array:
    """(draws, sets, options) the probabilities within some choice sets."""

    def of(weights: Array) -> jax.Array:
        return logit.logits(weights[questions].T[..., None], *columns)

    return jax.lax.map(lambda drawn: jax.nn.softmax(utilities.linearised(of, mode, drawn)), draws)
