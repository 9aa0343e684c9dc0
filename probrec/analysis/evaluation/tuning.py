"""`tune`: a search over a model's settings on validation data."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from probrec.analysis.evaluation import registry
from probrec.analysis.evaluation.folds import Fold, Folds, folds_of, kind_of_split
from probrec.analysis.evaluation.scoring import evaluate
from probrec.analysis.evaluation.summary import corrected_error
from probrec.analysis.evaluation.task import with_filters_read
from probrec.autotune import guessed
from probrec.autotune.search import replaced
from probrec.core import Component, Path, Recommender
from probrec.core.intake import as_taken
from probrec.data import Interactions, as_interactions, split, split_users
from probrec.data.timeline import Moment
from probrec.fitting import inner_fit
from probrec.ops.settings import Count, checked
from probrec.serving.new_entries import read_like
from probrec.serving.validation import require_known_users
from probrec.solvers.solver import Solver

_VALIDATION_SHARE = 0.2  # The default, as in `split`.


class Range(NamedTuple):
    """The values from `low` to `high`, for `tune` to search with Optuna.

    Args:
        low, high: the ends. If both are integers, so are the values.
        log: whether to search on a log scale, as suits a penalty.
    """

    low: float
    high: float
    log: bool = False


class Tuned(NamedTuple):
    """The chosen model, not yet fitted to all the data, and a row for each trial."""

    model: Recommender
    trials: pd.DataFrame


def tune(
    model: Recommender,
    data: Interactions | pd.DataFrame,
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    solver: Solver | None = None,
    validation: Interactions | pd.DataFrame | float | None = None,
    history: Interactions | pd.DataFrame | None = None,
    folds: Folds | None = None,
    by: str | None = None,
    at: Moment | Sequence[Moment] | None = None,
    metric: str | None = None,
    options: Mapping[str, Any] | None = None,
    trials: int = 30,
    seed: int = 0,
    progress: bool = True,
    **settings: Iterable[Any],
) -> Tuned:
    """Try some settings of a model, and choose the best on validation data.

    Args:
        model: it gives the settings that are not tried. Any left out are chosen in each trial.
        data: the training data.
        grid, **settings: the values to try, as `{"rank": [4, 8]}` or as `rank=[4, 8]`. By default
            half, once and twice the model's rank. A part's setting is named by its path:
            "ratings.rank", "terms.0.scale", or `ratings__rank=`. Every combination is tried, unless
            one is a `Range`.
        solver: as in `fit`.
        validation: held-out entries, or the share of `data` to hold out in the way that it was
            itself split, and else at random. By default a fifth, or what leave-last-out took.
        history: the known entries of the users of `validation`, if they are not in `data`.
        folds: in place of `validation`, a number of folds or a list of splits to average over, as
            in `cross_validate`.
        by: another kind of validation than that of the data's own split, as in `kfold`.
        at: the moment from which on to validate, or several for rolling folds, as in `kfold`.
        metric: one of `evaluate`'s; by default "rmse" for ratings and else "ndcg". Lists have
            the length in its name, or else the `k` of `options`, or 10.
        options: further arguments of `evaluate`, such as `{"threshold": 3}`.
        trials: how many Optuna makes, if there is a `Range`.
        seed: for the split, the fits and the search.
        progress: whether to show a progress bar.

    Examples:
        >>> data = pr.simulate_counts(200, 100, 3000)
        >>> model, trials = pr.tune(pr.ItemKNN(), data, k=[5, 50], folds=3, progress=False)
    """
    data = as_interactions("data", data)
    taken = as_taken(model, data)
    space, adapted = {**(grid or {}), **settings}, model.adapt(taken)
    if not space and (rank := guessed(adapted, taken).fields().get("rank")):
        space = {"rank": sorted({max(rank // 2, 1), rank, 2 * rank})}
    space = {name: _values(values) for name, values in space.items()}
    ends = {name: v[:2] if isinstance(v, Range) else v for name, v in space.items()}
    combinations = [dict(zip(ends, c, strict=True)) for c in itertools.product(*ends.values())]
    for changes in combinations:  # A bad value is refused before any fit.
        _with_settings(model, changes)
    divided = _folds(data, validation, history, folds, by, at, seed)
    for fold in divided:
        if fold.history is None:
            require_known_users(adapted, fold.train, fold.test)
    options = with_filters_read(options or {}, data.items)
    metric = metric or ("rmse" if adapted.predicts_ratings else "ndcg")
    (goal, *others), ranks = registry.asked([metric], registry.lengths(options.get("k")) or [10])
    if others or "metrics" in options or options.get("groups") is not None:
        raise ValueError(
            'Trials are compared by one number. Name it with metric=, as in "ndcg@20", and leave '
            "metrics and groups out of options."
        )
    models, rows, losses, unknown_shares = [], [], [], []

    def loss(changes: dict[str, Any]) -> float:
        """Run one trial, and record it."""
        candidate, scores = _with_settings(model, changes), []
        for fold in divided:
            result = inner_fit(candidate, fold.train, solver, seed)
            arguments = fold.arguments(options, ranks)
            scores.append(evaluate(result, fold.test, metrics=str(goal), **arguments))
        table = pd.DataFrame(scores)
        if table[str(goal)].isna().any():
            raise ValueError(f"There is no {goal} on these validation entries. Hold out more.")
        row = table.filter([str(goal), f"{goal}_se"]).mean().to_dict()
        if len(divided) > 1:
            ratio = np.mean([fold.held_ratio for fold in divided])
            row[f"{goal}_se"] = corrected_error(table[str(goal)], float(ratio))
        models.append(result.model)
        rows.append(changes | row)
        losses.append(row[str(goal)] * (1 if goal.is_loss else -1))
        unknown_shares.append(table["unknown"].sum() / table["entries"].sum())
        bar.update()
        return losses[-1]

    has_range = any(isinstance(values, Range) for values in space.values())
    total = checked("trials", trials, Count) if has_range else len(combinations)
    with tqdm(desc="Tuning", total=total, disable=not progress) as bar:
        if has_range:
            _search(space, loss, total, seed)
        else:
            for changes in combinations:
                loss(changes)
    if len(losses) > 1 and len(set(losses)) == 1 and unknown_shares[0] > 0.5:
        raise ValueError(
            f"Every trial has the same {goal}, since most validation entries are of users or "
            "items with no training entry. Validate on entries of known ones, or give a share."
        )
    return Tuned(models[np.argmin(losses)], pd.DataFrame(rows))


def _with_settings(model: Recommender, changes: Mapping[str, Any]) -> Recommender:
    """The model with some settings changed. A part is replaced before the settings within it."""
    paths = {_path(name): value for name, value in changes.items()}
    direct = {str(path[0]): value for path, value in paths.items() if len(path) == 1}
    for name in direct:
        _require_setting(model, (name,))
    model = model.replace(**direct)
    for path in sorted((path for path in paths if len(path) > 1), key=len):
        _require_setting(model, path)
        model = replaced(model, path, paths[path])
    return model


def _values(given: Range | Iterable[Any]) -> Range | list[Any]:
    """The checked values to try for one setting."""
    if isinstance(given, Range):
        are_numbers = all(isinstance(end, Real) and math.isfinite(end) for end in given[:2])
        if not (are_numbers and (0 if given.log else -math.inf) < given.low < given.high):
            raise ValueError(f"{given} needs low < high and, on a log scale, low above 0.")
        return given
    is_list = pd.api.types.is_list_like(given) and not isinstance(given, Mapping | pd.DataFrame)
    if not (values := list(given) if is_list else []):
        raise ValueError("Give each setting a list of the values to try, such as rank=[4, 8].")
    return values


def _path(name: str) -> Path:
    return tuple(
        int(step) if step.isdigit() else step for step in name.replace("__", ".").split(".")
    )


def _require_setting(holder: object, path: Path) -> None:
    for at, step in enumerate(path):
        within: Mapping[Any, object] = holder.fields() if isinstance(holder, Component) else {}
        within = dict(enumerate(holder)) if isinstance(holder, tuple) else within
        if step not in within:
            owner = ".".join(map(str, path[:at])) or type(holder).__name__
            remedy = (
                f"It has: {', '.join(map(str, within))}" if within else "Give the model that part"
            )
            raise ValueError(f"{owner} has no setting {step!r}. {remedy}.")
        holder = within[step]


def _folds(
    data: Interactions,
    validation: Interactions | pd.DataFrame | float | None,
    history: Interactions | pd.DataFrame | None,
    folds: Folds | None,
    by: str | None,
    at: Moment | Sequence[Moment] | None,
    seed: int,
) -> list[Fold]:
    """The folds to validate on. Unless they are given, `data` is split as it was itself made."""
    has_entries = isinstance(validation, Interactions) or hasattr(validation, "columns")
    if history is not None and not has_entries:
        raise ValueError("history= goes with the entries in validation=. Give both, or neither.")
    if folds is not None or at is not None:
        if validation is not None:
            raise ValueError(
                f"Give {'at' if folds is None else 'folds'}= or validation=, not both."
            )
        return folds_of(data, folds, by, at, seed)
    if has_entries:
        if by is not None:
            raise ValueError("by= is for making a validation part. With one given, leave it out.")
        return [Fold(data, as_interactions("validation", read_like(data, validation)), history)]
    share, own = cast(float | None, validation), kind_of_split(data)
    by, part = by or own, data.part if by in (None, own) else None
    if by in ("new_users", "later_users"):
        usual = ("user", None) if by == "new_users" else ("time", 1)  # As in `kfold`.
        by, test = (part.by, part.test_size) if part else usual
        users = _VALIDATION_SHARE if share is None else share
        return [Fold.of(split_users(data, users, test, by=by, seed=seed))]
    per_user = part.test_size if part and part.test >= 1 else None
    return [Fold.of(split(data, per_user if share is None else share, by=by, seed=seed))]


def _search(
    space: Mapping[str, Any], loss: Callable[[dict[str, Any]], float], trials: int, seed: int
) -> None:
    """Call `loss` at the points that Optuna's tree-structured Parzen estimator proposes."""
    try:
        import optuna
    except ImportError as error:
        raise ImportError("A Range needs Optuna. Run pip install optuna.") from error

    def suggest(trial: optuna.Trial, name: str, values: Range | list[object]) -> object:
        if not isinstance(values, Range):
            return values[trial.suggest_categorical(name, range(len(values)))]
        is_whole = isinstance(values.low, Integral) and isinstance(values.high, Integral)
        ask: Callable[..., float] = trial.suggest_int if is_whole else trial.suggest_float
        return ask(name, values.low, values.high, log=values.log)

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    optuna.logging.set_verbosity(verbosity)
    for _ in range(trials):
        trial = study.ask()
        study.tell(trial, loss({name: suggest(trial, name, v) for name, v in space.items()}))
