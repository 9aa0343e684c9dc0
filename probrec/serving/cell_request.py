"""`CellRequest`: the cells that a call asks about, and the query of their users."""

import dataclasses
import functools
from typing import Self

import numpy as np

from probrec.core import Cells, Context, Selective
from probrec.data import Interactions
from probrec.data.ids import match
from probrec.ops.settings import checked
from probrec.serving.asked_cells import AskedCells, read_cells
from probrec.serving.new_entries import Entries, History, is_nameless, named, read_history
from probrec.serving.query import Query, When
from probrec.serving.quick_frames import numbered
from probrec.serving.scorers.scorer import Scorer


@dataclasses.dataclass(frozen=True, eq=False)
class CellRequest:
    """Some cells, ready to be scored.

    Attributes:
        query: of the cells' users. Its `context` has a value for each cell.
        asked: the cells' raw ids.
        row, item: (cells,) positions among the query's users, and in the fit's catalogue or -1.
        entries: the cells with their values, if they were given as `Interactions`.
    """

    scorer: Scorer
    query: Query
    asked: AskedCells
    row: np.ndarray
    item: np.ndarray
    entries: Interactions | None

    @classmethod
    def of(
        cls,
        scorer: Scorer,
        cells: Entries,
        given: History | None = None,
        query: Query | None = None,
    ) -> Self:
        """From a call's arguments. A `query` that has the cells' users replaces the history."""
        history = read_history(scorer.fit, given)
        asked = read_cells(scorer.fit, cells, is_nameless(history))
        if query is None:
            row, users = numbered(asked.user)
            query = scorer.condition(users, named(history, users))
        else:
            row = match(query.users, asked.user, "user")
        item = scorer.fit.positions(asked.item, "item")
        entries = cells if isinstance(cells, Interactions) else None
        return cls(scorer, query._replace(context=asked.columns), asked, row, item, entries)

    @property
    def context(self) -> Context:
        """The summary of the training data."""
        return self.scorer.context

    @functools.cached_property
    def cells(self) -> Cells:
        """As the model takes them, with `query.draws`."""
        return self.query.cells(self.row, self.item)

    def scores(self) -> np.ndarray:
        """(cells,) the unclipped predictions."""
        return self.scorer.cells(self.query, self.row, self.item)

    def about(self, when: When | None) -> Self:
        """The same cells, as the next pick or as any pick."""
        query = self.query._replace(when=checked("when", when, When | None))
        return dataclasses.replace(self, query=query)

    def given_rated(self, rated: bool = True) -> Self:
        """The same cells, as items that their users chose if `rated`."""
        model = self.scorer.fit.model
        if checked("rated", rated, bool) and not model.predicts_ratings:
            raise ValueError(f"{type(model).__name__} predicts no ratings. Leave rated= out.")
        if not (rated and model.has(Selective)):  # Any other model knows of no other ratings.
            return self
        query = self.query._replace(draws=self.query.draws.given_rated())
        return dataclasses.replace(self, query=query)
