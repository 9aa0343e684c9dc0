"""`cross_validate`: models by folds by seeds, in a run that can resume."""

import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from probrec.analysis.evaluation import registry
from probrec.analysis.evaluation.checkpoints import Checkpoint, Rows
from probrec.analysis.evaluation.folds import Fold, Folds, Request, folds_of
from probrec.analysis.evaluation.scoring import evaluate
from probrec.analysis.evaluation.tables import stacked
from probrec.analysis.evaluation.task import with_filters_read
from probrec.core import Recommender
from probrec.data import Interactions
from probrec.data.timeline import Moment
from probrec.fitting import fit
from probrec.ops.settings import Count, Whole, checked
from probrec.serving.new_entries import read_entries
from probrec.solvers.solver import Solver

Method = Recommender | tuple[Recommender, Solver] | Callable[[Request], object]


def cross_validate(
    models: Mapping[Hashable, Method],
    data: Interactions | pd.DataFrame | None = None,
    folds: Folds | None = None,
    *,
    by: str | None = None,
    at: Moment | Sequence[Moment] | None = None,
    seeds: int | Iterable[int] = 1,
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Fit and `evaluate` each model on each fold, with each seed. `summarize` takes the result.

    Args:
        models: by name, a model, a (model, solver) pair, or a function for another library. That is
            given a request with `train`, `history`, the test's `cells` without their values and a
            `seed`, and returns a frame that `evaluate` takes, or a `Fit`.
        data: what to divide, if `folds` is a number.
        folds: how many, by default five; or a list of splits: (train, test), (train, history, test)
            or (train, validation, test). Validation items are kept out of the lists, unless
            `seen=True`. Those of a split by "latest" or "basket" are the users' history too,
            unless `history=` is given, even as None.
        by: the kind of folds, as in `kfold`. By default at random or, if `data` is part of a split,
            as that was made.
        at: in place of `folds`, the moments at which rolling folds begin, as in `kfold`.
        seeds: how many times to fit on each fold, with seeds from `seed` up; or the seeds.
        seed: sets the folds.
        checkpoint: a file that holds every finished row. The same call resumes from it, and so does
            one with more models or seeds. A model or function whose settings changed is refused.
        progress: whether to show a progress bar.
        **options: passed to `evaluate`, such as `metrics=` and `groups=`.

    Returns:
        A row for each `model`, `fold` and `seed`, and for each `group` if there are any. It has
        `evaluate`'s results, and `held_ratio`, the held-out entries over the training ones.

    Examples:
        >>> models = {"popular": pr.Popularity(), "kNN": pr.ItemKNN()}
        >>> data = pr.simulate_counts(200, 100, 3000)
        >>> runs = pr.cross_validate(models, data, folds=3, progress=False)
        >>> table = pr.summarize(runs)
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError('models must be a dictionary of named models, such as {"MF": MF()}.')
    for name, model in models.items():
        is_ours = isinstance(model[0] if isinstance(model, tuple) else model, Recommender)
        if not is_ours and (isinstance(model, type) or not callable(model)):
            raise ValueError(
                f"{name!r} must be a model such as MF(), a (model, solver) pair or a function, "
                f"not {type(model).__name__}."
            )
    seeds = list(seeds) if isinstance(seeds, Iterable) and not isinstance(seeds, Mapping) else seeds
    given = checked("seeds", seeds, Count | tuple[Whole, ...])
    if not given:
        raise ValueError("seeds is empty. Give some, or how many to use.")
    seeds = range(seed, seed + given) if isinstance(given, int) else dict.fromkeys(given)
    named, ranks = registry.asked(options.get("metrics"), registry.lengths(options.get("k", 10)))
    divided = folds_of(data, folds, by, at, seed)
    options = with_filters_read(options, divided[0].train.items)
    saved = None if checkpoint is None else Checkpoint(checkpoint, (divided, options), models)

    rows, runs = [], list(itertools.product(enumerate(divided), seeds, models))
    for (number, fold), run_seed, name in tqdm(runs, "Cross-validating", disable=not progress):
        compute = partial(_scores, models[name], fold, run_seed, fold.arguments(options, ranks))
        scores = saved.rows(name, f"{number} {run_seed}", compute) if saved else compute()
        run = {"model": name, "fold": number, "seed": run_seed}
        rows += [run | row | {"held_ratio": fold.held_ratio} for row in scores]
    place = {name: at for at, name in enumerate(models)}
    rows.sort(key=lambda row: place[row["model"]])
    table = stacked(rows)
    table.attrs["named"] = bool(named)  # It stays a plain frame, which `summarize` makes a table.
    return table


def _scores(model: Method, fold: Fold, seed: int, arguments: Mapping[str, Any]) -> Rows:
    """Fit a model, or call a function, on one fold, and evaluate the result."""
    if callable(model):
        cells = fold.test.to_frame().drop(columns="value")
        cells.attrs.clear()  # They hold the sum of the test's values.
        if (history := arguments.get("history")) is not None:
            history = read_entries(fold.train, history, "history")
        answer = model(Request(fold.train, history, cells, seed))
    else:
        model, solver = model if isinstance(model, tuple) else (model, None)
        answer = fit(model, fold.train, solver, seed=seed, progress=False)
    scores = evaluate(answer, fold.test, train=fold.train, **arguments)
    if isinstance(scores, pd.Series):
        return [scores.to_dict()]
    return [{"group": str(group), **row} for group, row in scores.to_dict("index").items()]
