"""`Fit`: the one result of every model and solver."""

import dataclasses
import functools
import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, TypeAlias, cast

import jax
import numpy as np
import pandas as pd

from probrec.core import SIDES, Cells, Generative, Side, numpyro_model
from probrec.core.feature_use import warn_of_unused
from probrec.data.columns import Table
from probrec.data.ids import Ids
from probrec.data.item_filters import Exclusions, ItemFilter, as_exclusions, as_item_filter
from probrec.ops import display
from probrec.ops.executors import Devices
from probrec.ops.settings import checked
from probrec.results import export
from probrec.serving import inspection, list_probabilities, predicting, recommending
from probrec.serving.cell_request import CellRequest
from probrec.serving.draws import Draws
from probrec.serving.fitted import Fitted, in_its_precision
from probrec.serving.new_entries import Entries, History, no_entries, read_entries, read_like
from probrec.serving.query import When
from probrec.solvers import convergence
from probrec.storage import fit_file

Items: TypeAlias = Hashable | Ids | Mapping[Any, Ids] | Entries
"""The argument `candidates=` or `exclude=`: items for every user, or each user's own."""


class Fit(Fitted):
    """A fitted model: a point estimate or draws from a posterior. `fit` and `load` return one.

    Attributes:
        model: the model, with every setting that was chosen for it filled in.
        solver: the solver that fitted it.
        data: the training data. Row r of a `user_...` parameter belongs to `data.users[r]`.
        context: the summary of the training data that the prior saw.
        params: NumPy arrays by name; a posterior's have the leading axes (chain, draw).
        history: the objective, which solvers lower, by step.
        seed: the seed that `fit` was given.
        stats: a sampler's statistics, each (chain, draw).
        trials: the candidates that were tried for hyperparameters, with their validation loss.
        details: further facts about the fit, as plain JSON values.
        choice: for `ChoiceAndRating`, the fit of its model of choice. The rest is that of ratings.
    """

    def predict(
        self,
        cells: Entries,
        interval: float | None = None,
        of: Literal["rating", "mean"] = "rating",
        *,
        rated: bool = False,
        history: History | None = None,
        when: When | None = None,
    ) -> pd.DataFrame:
        """Predict the values of some cells. For `Choice`, the probability of being the next pick.

        Args:
            cells: `Interactions`, or a frame with user and item columns. A model that reads time or
                context takes those columns too. With no time, `terms.Drift` is integrated out.
            interval: a probability, such as 0.9, to add `sd`, `lower` and `upper`. It needs a
                posterior. The interval is central, and clipped like the mean.
            of: "rating" describes the value itself, noise included; "mean" its expectation.
            rated: whether to take as known that the user chose the item. Otherwise `MNAR` and
                `fit_anchored` predict for one shown at random. Other models see no difference.
            history, when: as in `recommend`.

        Returns:
            A row for each cell, in input order: `user`, `item`, `mean` (clipped to the rating
            scale) and `known` (False where an id has no training entry, so the prior stands in).

        Examples:
            >>> data = pr.simulate_ratings(60, 40, density=0.4)
            >>> fit = pr.fit(pr.GaussianMF(2, 0.6, 0.5, 0.4), data)
            >>> fit.predict(pd.DataFrame({"user": [0, 999], "item": [3, 3]}))["known"].tolist()
            [True, False]
        """
        request = CellRequest.of(self.scorer, cells, history).given_rated(rated)
        return predicting.predict(request.about(when), interval, of)

    def probabilities(
        self, cells: Entries, *, rated: bool = False, history: History | None = None
    ) -> pd.DataFrame:
        """Each level's probability under an ordinal model: a row a cell, a column a level.

        Args:
            cells, rated, history: as in `predict`.
        """
        request = CellRequest.of(self.scorer, cells, history).given_rated(rated)
        return predicting.probabilities(request)

    def log_density(
        self, data: Entries, *, rated: bool | None = None, history: History | None = None
    ) -> np.ndarray:
        """Each entry's log predictive probability, or density if the values are continuous.

        On levels, a continuous model gives its mass between the midpoints, and the tails to the two
        ends. Weights are not used.

        Args:
            data: the entries to score, as `Interactions` or a frame like the training one.
            rated: whether to take as known that the user chose the item, which says something of
                the value under a model of selection or of counts. By default so for counts with no
                zero and, under selection, for the training data and what a split held out of it.
            history: entries to take into account, as in `recommend`.
        """
        request = CellRequest.of(self.scorer, read_like(self.data, data), history)
        return predicting.log_density(request, rated)

    def simulate(
        self, cells: Entries | None = None, seed: int = 0, *, rated: bool | None = None
    ) -> np.ndarray:
        """Values from the posterior predictive distribution, of shape (draws, cells).

        Args:
            cells: as in `predict`; by default the training entries.
            seed: sets every random choice.
            rated: as in `log_density`; for a frame of cells it is False by default.
        """
        request = CellRequest.of(self.scorer, self.data if cells is None else cells)
        return predicting.simulate(request, seed, rated)

    def recommend(
        self,
        users: Ids | Hashable = None,
        k: int = 10,
        *,
        history: History | None = None,
        candidates: Items | None = None,
        exclude: Items | None = None,
        seen: bool = False,
        when: When | None = None,
        by: Literal["mean", "upper", "lower", "thompson", "sample"] = "mean",
        interval: float = 0.9,
        popularity_penalty: float = 0.0,
        tail_quota: int = 0,
        seed: int = 0,
        context: Mapping[str, Any] | None = None,
        devices: Devices | None = None,
    ) -> pd.DataFrame:
        """Each user's best `k` items of the catalogue; fewer if fewer are left.

        A user of whom nothing is known gets the popular items or, for ratings, those that are
        most surely well rated.

        Args:
            users: raw ids; by default all, or those in `history`.
            k: the length of each list.
            history: entries that the fit has not seen, as `Interactions` or a frame like the
                training one. They join any that their users have in training, as in `fold_in`,
                and count as seen. Items that the fit does not know are ignored. The fit is neither
                changed nor copied. A list of items is one user's picks, oldest first.
            candidates, exclude: the only items to list, and items never to list. Either is item
                ids, for every user, or each user's own: as `{user: [item, ...]}`, or as user and
                item pairs in `Interactions` or a frame.
            seen: whether a user's training items may be recommended.
            when: what `Choice` lists: each user's "next" pick, or "any" pick, as if it had been
                held out from anywhere in their history. By default that of the split which made the
                training data, and "next" for unsplit data with times, or with `seen` if users
                repeat picks. Other models see no difference.
            by: the posterior mean; the "upper" or "lower" end of a normal `interval` for the
                mean; "thompson", one random draw of the posterior for each user; or "sample",
                items drawn in turn by the probabilities of `Choice` or `ChoiceAndRating`. The
                last two depend on the user's id and `seed`, so give each request a new seed.
            interval: the probability of the interval whose end "upper" or "lower" takes.
            popularity_penalty: subtract this times log(1 + the item's entries) from each score,
                or from its logarithm with "sample".
            tail_quota: places kept for items outside the most popular 20%.
            seed: also sets the random order of items with equal scores.
            context: a value for each context column that the model reads, and perhaps a "time",
                such as `{"position": 0}`.
            devices: JAX devices to spread the users over.

        Returns:
            `user`, `item`, `rank` (from 1) and `score`, which is not clipped. For many users of a
            posterior, scores come from a summary of the draws, right up to Monte Carlo error.

        Examples:
            >>> fit = pr.fit(pr.ItemKNN(), pr.simulate_counts(200, 100, 3000))
            >>> fit.recommend([0, 1], k=2)[["user", "rank"]].to_numpy().tolist()
            [[0, 1], [0, 2], [1, 1], [1, 2]]
            >>> newcomer = pd.DataFrame({"user": 999, "item": [3, 5], "value": [2, 1]})
            >>> len(fit.recommend(history=newcomer, k=5)), len(fit.recommend(history=[3, 5], k=5))
            (5, 5)
        """
        options = k, by, interval, popularity_penalty, tail_quota, seen, seed, context
        listing = recommending.Listing(*options, *self._filters(candidates, exclude), devices, when)
        return recommending.recommend(self.scorer, users, history, listing)

    def top_k_probabilities(
        self,
        users: Ids | Hashable = None,
        k: int = 10,
        *,
        by: Literal["thompson", "sample"] = "thompson",
        positions: bool = False,
        history: History | None = None,
        candidates: Items | None = None,
        exclude: Items | None = None,
        seen: bool = False,
        when: When | None = None,
        popularity_penalty: float = 0.0,
        context: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """The probability that `recommend`, given a random seed, lists each item for each user.

        These are the propensities to log, and a policy for `evaluate_policy`. They are computed
        exactly, with no simulation.

        Args:
            users, k, by, history, candidates, exclude, seen, when, popularity_penalty, context: as
                in `recommend`.
            positions: give the probability of each position, which is `recommend`'s `rank`.

        Returns:
            `user`, `item`, perhaps `position`, and `probability`, with the likeliest items first
            and no row for one that is never listed. A user's probabilities sum to the length of
            the list, and to 1 in each position.

        Examples:
            >>> fit = pr.fit(pr.Choice(rank=2), pr.simulate_counts(200, 100, 3000), progress=False)
            >>> float(fit.top_k_probabilities([0], k=3, by="sample")["probability"].sum().round(4))
            3.0
        """
        only, barred = self._filters(candidates, exclude)
        listing = recommending.Listing(
            k,
            checked("by", by, Literal["thompson", "sample"]),
            popularity_penalty=popularity_penalty,
            seen=seen,
            context=context,
            candidates=only,
            exclude=barred,
            when=when,
        )
        by_position = checked("positions", positions, bool)
        return list_probabilities.of_request(self.scorer, users, history, listing, by_position)

    def _filters(
        self, candidates: Items | None, exclude: Items | None
    ) -> tuple[ItemFilter | None, Exclusions | None]:
        only = as_item_filter("candidates", candidates, self.data.items)
        return only, None if exclude is None else as_exclusions(exclude, self.data.items)

    def fold_in(
        self,
        data: Entries | None = None,
        side: Side | None = None,
        *,
        users: Table | None = None,
        items: Table | None = None,
    ) -> "Fit":
        """A new fit that also knows `data`, with all other rows and shared parameters unchanged.

        Groups that only those users or items have, such as a newcomer's sessions or a new category,
        are solved too if Gibbs could fit the model. Otherwise they stay integrated out.

        Args:
            data: `Interactions`, or a frame like the training one.
            side: solve for the users of `data`, or for its items. By default: new users, new
                items, and known users who have new entries for known items.
            users, items: features, as `Interactions.with_features` takes them. New ids can join
                with these alone.

        Examples:
            >>> fit = pr.fit(pr.ItemKNN(), pr.simulate_counts(200, 100, 3000))
            >>> newcomer = pd.DataFrame({"user": 999, "item": [3, 5], "value": [2, 1]})
            >>> fit.fold_in(newcomer).data.n_users, fit.data.n_users
            (201, 200)
        """
        features = {"user": users, "item": items}
        given = [which for which in SIDES if features[which] is not None]
        if data is None and not given:
            raise ValueError("fold_in needs entries, or features as users= or items=.")
        folded = self._folded(data, side, users, items)
        warn_of_unused(self.model, [which for which in given if not self.uses_features(which)])
        return folded

    def _folded(
        self, data: Entries | None, side: Side | None, users: Table | None, items: Table | None
    ) -> "Fit":
        new = no_entries(self.data) if data is None else data
        new = read_entries(self.data, new, "fold_in's data")
        if users is not None or items is not None:
            new = new.extend(no_entries(self.data).with_features(users, items))
        grown = self.scorer.fold_in(new, side)
        choice = self.choice and cast(Fit, self.choice)._folded(data, side, users, items)
        fields = {"data": grown.data, "context": grown.context, "choice": choice}
        return dataclasses.replace(self, params=self.as_params(grown.sites), **fields)

    def similar_items(self, item: Ids | Hashable, k: int = 10) -> pd.DataFrame:
        """The `k` items nearest to one item, or to each of a list, by the cosine of the factors.

        Neighbour models use their own similarity. In a list, items with no entries are skipped.

        Args:
            item: a raw id, or a list of them.
            k: how many neighbours to give for each.

        Examples:
            >>> fit = pr.fit(pr.ItemKNN(), pr.simulate_counts(200, 100, 3000))
            >>> fit.similar_items(0, k=3)["similarity"].is_monotonic_decreasing
            True
        """
        return inspection.similar(self.scorer, "item", item, k)

    def similar_users(self, user: Ids | Hashable, k: int = 10) -> pd.DataFrame:
        """Like `similar_items`, for users.

        Args:
            user: a raw id, or a list of them.
            k: how many neighbours to give for each.
        """
        return inspection.similar(self.scorer, "user", user, k)

    def explain(
        self,
        user: Hashable,
        item: Hashable,
        context: Mapping[str, Any] | None = None,
        *,
        history: History | None = None,
        when: When | None = None,
    ) -> pd.DataFrame:
        """One score as a sum of parts: mean, biases, terms, latent part and the user's own items.

        Args:
            user, item: the raw ids of one cell.
            context, history, when: as in `recommend`.

        Examples:
            >>> data = pr.simulate_ratings(60, 40, density=0.4)
            >>> fit = pr.fit(pr.GaussianMF(2, 0.6, 0.5, 0.4), data)
            >>> parts = fit.explain(user=0, item=3)
        """
        return inspection.explain(self.scorer, user, item, context, history, when)

    def factors(self, side: Side = "item", *, history: History | None = None) -> pd.DataFrame:
        """The users' or items' biases and factors, indexed by raw id.

        Args:
            side: "user" or "item".
            history: as in `recommend`. The rows are then those of its users, on the fit's axes.
        """
        return inspection.factors(self.scorer, side, history)

    def to_arviz(
        self,
        cells: Entries | None = None,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        factors: bool = False,
        history: History | None = None,
    ) -> Any:
        """The posterior for ArviZ: identified quantities, sampler statistics and observed data.

        Args:
            cells: where to record `prediction`; by default the cells that `diagnostics` monitors.
            log_likelihood: add each training entry's, as in `log_density`, for `az.loo`.
            posterior_predictive: add simulated training values.
            factors: add the factors, rotated so that the draws agree.
            history: as in `recommend`. The users and entries are then those of the history and
                of `cells`, which are by default the history's.
        """
        options = log_likelihood, posterior_predictive, factors
        return export.to_arviz(self.scorer, cells, history, *options)

    def save(self, path: str | os.PathLike[str], *, exact: bool = False) -> None:
        """Write the whole fit, training entries included, to one file that `load` reads.

        Args:
            path: the file's name, used as given.
            exact: keep every bit of a large posterior. By default its draws are rounded, to as
                little as an eighth of their size. Predictions move by less than their Monte Carlo
                error. A posterior of over 33 million numbers is rounded more coarsely, which can
                widen the interval of a mean by up to a sixth.
        """
        fit_file.write(self, path, exact)

    @in_its_precision
    def log_joint(self) -> float | np.ndarray:
        """The model's log density of the parameters and the data; (chain, draw) for a posterior."""
        if not self.model.has(Generative):
            raise ValueError(
                f"{type(self.model).__name__} is no generative model, so it has no log joint."
            )
        cells = jax.device_put(Cells.of(self.data, self.lookups))
        draws = map(Draws.of(self).draw, range(self.n_draws))
        values = [float(numpyro_model.log_joint(self.model, self.context, d, cells)) for d in draws]
        return np.reshape(values, self.chain_shape) if self.is_posterior else values[0]

    @functools.cached_property
    @in_its_precision
    def diagnostics(self) -> convergence.Diagnostics | None:
        """The convergence check of an MCMC fit; None for other fits."""
        if not self.solver.markov:
            return None
        divergences = int(np.sum((self.stats or {}).get("diverging", 0)))
        return convergence.diagnose(self.model, self.monitored, self.params, divergences)

    @property
    @in_its_precision
    def notes(self) -> list[str]:
        """What a reader of this fit should know."""
        notes = [*self.details.get("notes", []), *self.model.remarks(self.draws, self.context)]
        if self.trials is not None:
            notes.append(
                f"Hyperparameters were chosen on validation entries (trials: {len(self.trials)}, "
                f"steps: {self.trials['steps'].sum():,})."
            )
        notes += self.solver.remarks(self.history)
        return notes + ([] if self.diagnostics is None else [str(self.diagnostics)])

    def __repr__(self) -> str:
        steps = f", {self.history.index[-1]:,} steps" if len(self.history) else ""
        draws = f", {self.n_draws:,} draws" if self.is_posterior else ""
        head = f"Fit({self.model!r} by {type(self.solver).__name__}{steps}{draws})"
        return "\n  ".join([head, repr(self.data), *self.notes])

    def _repr_html_(self) -> str:
        rows = {
            "model": self.model._outline(),
            "solver": repr(self.solver),
            "steps": f"{self.history.index[-1]:,}" if len(self.history) else None,
            "draws": f"{self.n_draws:,}" if self.is_posterior else None,
            "data": self.data._outline(),
            "notes": self.notes,
        }
        return display.table(display.Outline("Fit", rows))


def load(path: str | os.PathLike[str], classes: type | Iterable[type] = ()) -> Fit:
    """Read a saved fit.

    Args:
        path: a file that `Fit.save` wrote.
        classes: the classes of your own model, parts or solver, if the fit used any.

    Examples:
        >>> pr.fit(pr.Popularity(), pr.simulate_counts(200, 100, 3000)).save("popular.npz")
        >>> pr.load("popular.npz").data.shape
        (200, 100)
    """
    fields = fit_file.read(path, classes)
    choice = fields.pop("choice")
    return Fit(**fields, choice=choice and Fit(**choice.__getstate__()))
