"""`Choice`: the default model of what people pick."""

import dataclasses
from typing import Self

import numpy as np
from tqdm.auto import tqdm

from probrec.core import Context, Params, Recommender, Side, intake
from probrec.data import Interactions
from probrec.models.baselines.offsets import unit_weight
from probrec.models.choice import learning
from probrec.models.choice.choice_scorer import ChoiceScorer
from probrec.models.choice.evidence import Evidence
from probrec.models.choice.evidence_arrays import to_extras, with_extras
from probrec.models.choice.logit import PLENTY, WHENS, Logit
from probrec.models.sources import (
    Content,
    ItemField,
    LowRank,
    Popularity,
    Repeats,
    Source,
    Transitions,
    Weighing,
)
from probrec.models.sources.low_rank import RANK
from probrec.models.sources.repeat_picks import picks_of
from probrec.models.sources.transitions import has_order
from probrec.ops.settings import Count, NonNegative, Positive
from probrec.serving.fitted import Fitted
from probrec.solvers import laplace
from probrec.solvers.loop import Loop
from probrec.solvers.solver import Problem, Solution, Solver

_HALF_LIVES = (2.5, 0.6)
"""In picks: the last few, and nearly the last alone."""


class Choice(Recommender):
    """A user's next pick is a draw from a conditional logit over the available items.

        P(u picks i next) = exp(utility_ui) / sum over the available items j of exp(utility_uj)

    The utility weighs the scores that some sources give an item for the user's history. Each source
    is estimated from the training picks. The weights have a posterior, given picks that were held
    out of the sources, and depend on what is asked: the next pick, or one from anywhere in a
    history. So a fit's uncertainty is that of the weights, given the sources.

    Events, counts and ratings all serve. An entry is a pick, unless it is a rating at the bottom of
    the scale. The user's own items are available only if the training data have repeats.

    Args:
        rank, alpha, prior_scale: those of `sources.LowRank`, where it does not give its own. The
            last two are by default set from the size and the density of the data.
        sources: by default all of `pr.sources` that the data can feed.
        weighings: the ways in which sources weigh a history. By default all picks alike and, if the
            data allow, by recency and by value.

    Examples:
        >>> fit = pr.fit(pr.Choice(), pr.simulate_counts(200, 50, 2000))
        >>> [type(source).__name__ for source in fit.model.sources]
        ['ItemField', 'LowRank', 'Repeats', 'Popularity']
        >>> bool(fit.recommend([0], k=50)["score"].sum().round(3) == 1)
        True
    """

    rank: Count = RANK
    alpha: NonNegative | None = None
    prior_scale: Positive | None = None
    sources: tuple[Source, ...] | None = None
    weighings: tuple[Weighing, ...] | None = None

    default_solver = "Laplace"
    predicts_ratings = False
    generative = False
    kind = "counts"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind in (("sources", Source), ("weighings", Weighing)):
            given = getattr(self, name)
            if given is not None and not (given and all(isinstance(each, kind) for each in given)):
                example = "ItemField()" if kind is Source else "Weighing()"
                raise ValueError(
                    f"Choice's {name} must be a list such as [pr.sources.{example}], not {given!r}."
                )

    @property
    def reads_features(self) -> tuple[Side, ...]:  # type: ignore[override]
        sources = self.sources or (Content(),)
        return tuple({side: None for source in sources for side in source.reads_features})

    def check_later(self, data: Interactions) -> None:
        if data.kind == "counts":
            intake.require_non_negative(self, data)

    def adapt(self, data: Interactions) -> Self:
        self.check_later(data)
        for source in self.sources or ():
            if lacking := source.lacks(data):
                raise ValueError(
                    f"The source {type(source).__name__} needs {lacking}, and these data have "
                    "none. Leave it out, or leave sources= out to get those that suit the data."
                )
        repeats = [Repeats()] * _has_repeats(data)
        usual = ItemField(), LowRank(), Transitions(), *repeats, Content(), Popularity()
        sources = self.sources or tuple(source for source in usual if not source.lacks(data))
        weighings = [Weighing(), *map(Weighing, _HALF_LIVES * has_order(data))]
        if data.has_values and np.ptp(data.value):
            weighings.append(Weighing(by="liking" if len(_scale(data)) else "value"))
        model = self.replace(sources=sources, weighings=self.weighings or tuple(weighings))
        if not any(isinstance(source, LowRank) for source in sources):
            return model
        guessed = LowRank(self.rank, self.alpha, self.prior_scale).factorization(data)[0]
        return model.replace(alpha=guessed.alpha, prior_scale=guessed.prior_scale)

    def evidence(self, data: Interactions) -> Evidence:
        """The sources of an adapted model, not yet estimated.

        Args:
            data: the training data.
        """

        def filled(source: Source) -> Source:
            if not isinstance(source, LowRank):
                return source
            # A prior's scale suits the alpha that it was set for.
            names = ("rank", "alpha", "prior_scale") if source.alpha is None else ("rank",)
            return source.replace(**{n: getattr(source, n) or getattr(self, n) for n in names})

        return Evidence.of([*map(filled, self.sources or ())], self.weighings or (), data)

    def solve_in_stages(
        self, problem: Problem, solver: Solver, loop: Loop
    ) -> tuple[Params, Solution]:
        """Learn the weights on held-out picks, and estimate the sources from all the picks.

        Args:
            problem, solver, loop: as in `Solver.solve`.

        Returns:
            The sources' estimates, as the extras of the fit's context; and the weights.
        """
        data, repeats = problem.data, _has_repeats(problem.data)
        is_next = data.part.when == "next" if data.part else has_order(data)
        facts = {"scale": _scale(data), "repeats": np.array([False, repeats])}
        facts |= {"when": np.array(int(is_next)), "unit weight": np.array(unit_weight(data))}
        evidence = dataclasses.replace(self.evidence(data), facts=facts)
        with tqdm(desc="Estimating the sources", total=2, disable=not loop.progress) as bar:
            cells, evidence = learning.held_out_picks(evidence, problem.seed)
            bar.update()
            evidence = evidence.estimated(data).discounted()
            bar.update()

        logit = Logit(
            len(evidence.units),
            evidence.n_covariates,
            repeats or has_order(data),
            min(len(data), PLENTY),
        )
        inner = dataclasses.replace(problem, model=logit, observations=cells, cache={})
        params, history, stats = solver.solve(inner, loop)
        weights = np.asarray(params["weights"], np.float32)
        mode = np.asarray(logit.weights(laplace.mode(inner, loop).point), np.float32)
        evidence = dataclasses.replace(evidence, facts=evidence.facts | {"mode": mode})
        found = {"weights": weights, "lift": learning.lifts(weights, cells, evidence)}
        return to_extras(evidence), Solution(found, history, stats)

    def scorer(self, fit: Fitted) -> ChoiceScorer:
        """What answers the requests to a fit of this model.

        Args:
            fit: the model with its training data and its parameters.
        """
        return ChoiceScorer(fit, with_extras(self.evidence(fit.data), fit.context.extras))

    def extend_extras(self, extras: Params, data: Interactions) -> Params:
        return {}  # The scorer extends them, since it knows which rows are new.

    def remarks(self, params: Params, data: Context) -> list[str]:
        if "lift" not in params:
            return []
        names, lifts = Evidence.names_of(self.sources or ()), params["lift"]
        usual = int(data.extras["facts/when"])
        lines = [
            "Lift by source: the utility that it gives a held-out pick, over that of an item at "
            "random. The uncertainty is that of the weights, given the sources."
        ]
        for when in (usual, 1 - usual)[: 1 + bool(np.ptp(lifts, axis=1).any())]:
            spreads = [f" ± {sd:.2f}" if sd else "" for sd in lifts[:, when].std(0)]
            each = zip(names, lifts[:, when].mean(0), spreads, strict=True)
            shown = ", ".join(f"{name} {mean:.2f}{spread}" for name, mean, spread in each)
            lines.append(f'when="{WHENS[when]}"{" (the default)" * (when == usual)}: {shown}')
        return lines


def _has_repeats(data: Interactions) -> bool:
    return bool(picks_of(data).max() > 1)


def _scale(data: Interactions) -> np.ndarray:
    """The ends of the rating scale, or nothing for other values.

    Unless it is given, it reaches down to 1 at least: in a file of 4s and 5s, 4 is no dislike.
    """
    if data.kind != "ratings" or not np.ptp(data.value):
        return np.zeros(0)
    return np.array(data.scale or (min(data.value.min(), 1), data.value.max()), float)
