"""`cross_validate`: models by folds by seeds, in a run that can resume."""

import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from probrec.analysis.evaluation import registry
from probrec.analysis.evaluation.folds import Fold, Request, folds_of
from probrec.analysis.evaluation.scoring import evaluate
from probrec.analysis.evaluation.tables import tabled
from probrec.core import Recommender
from probrec.data import Interactions, to_arrays
from probrec.fitting import fit
from probrec.ops import npz
from probrec.ops.digest import fingerprint
from probrec.ops.frozen import Frozen
from probrec.ops.settings import Count, Whole, checked


def cross_validate(
    models: Mapping[Any, Any],
    data: Interactions | None = None,
    folds: Any = 5,
    *,
    by: str | None = None,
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
        folds: how many, or a list of splits: (train, test), (train, history, test) or
            (train, validation, test). Validation items are kept out of the lists.
        by: the kind of folds, as in `kfold`. By default at random or, if `data` is part of a split,
            as that was made.
        seeds: how many times to fit on each fold, with seeds from `seed` up; or the seeds.
        seed: sets the folds.
        checkpoint: a file that holds every finished row. The same call resumes from it, and so does
            one with more models or seeds. A function is known there by its name alone.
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
    given = checked(
        "seeds", list(seeds) if isinstance(seeds, Iterable) else seeds, Count | tuple[Whole, ...]
    )
    seeds = range(seed, seed + given) if isinstance(given, int) else dict.fromkeys(given)
    named, ranks = registry.asked(options.get("metrics"), registry.lengths(options.get("k", 10)))
    divided = folds_of(data, folds, by, seed)
    record = _Record(checkpoint, (divided, options), models)

    rows, runs = [], list(itertools.product(enumerate(divided), seeds, models))
    for (number, fold), each, name in tqdm(runs, "Cross-validating", disable=not progress):
        if (key := repr((name, number, each))) not in record.rows:
            answer = _answer(models[name], fold, each)
            scores = evaluate(
                answer, fold.test, train=fold.train, **fold.arguments(ranks) | options
            )
            record.add(key, _plain_rows(scores))
        run = {"model": name, "fold": number, "seed": each}
        rows += [run | row | {"held_ratio": fold.held_ratio} for row in record.rows[key]]
    place = {name: at for at, name in enumerate(models)}
    rows.sort(key=lambda row: place[row["model"]])
    return tabled(rows, None, bool(named)).copy()  # A plain frame, which `summarize` makes a table.


def _answer(model: Any, fold: Fold, seed: int) -> Any:
    if callable(model):
        cells = fold.test.to_frame().drop(columns="value")
        cells.attrs.clear()  # They hold the sum of the values.
        return model(Request(fold.train, fold.history, cells, seed))
    model, solver = model if isinstance(model, tuple) else (model, None)
    return fit(model, fold.train, solver, seed=seed, progress=False)


def _plain_rows(scores: Any) -> list[dict[str, Any]]:
    if isinstance(scores, pd.Series):
        return [scores.to_dict()]
    return [{"group": str(group), **row} for group, row in scores.to_dict("index").items()]


class _Record:
    """The finished rows, and the file that keeps them along with what they were made from."""

    def __init__(self, path: Any, experiment: Any, models: Mapping[Any, Any]) -> None:
        self.path, self.rows = path, dict[str, list[dict[str, Any]]]()
        if path is None:
            return
        self.identity = {"": _digest(experiment)} | {repr(n): _digest(m) for n, m in models.items()}
        if Path(path).expanduser().exists():
            header, _ = npz.read(path, "a checkpoint of cross_validate")
            stored = header.get("experiment", {"": None})
            if changed := [
                name for name in stored if stored[name] != self.identity.get(name, stored[name])
            ]:
                what = (
                    f"the model {changed[0]} differs"
                    if changed[0]
                    else "its folds or options differ"
                )
                raise ValueError(
                    f"{Path(path).name} is of another experiment: {what}. Name another file, "
                    "or delete that one."
                )
            self.rows, self.identity = header["rows"], stored | self.identity
        self._write()  # A file that cannot be written is refused before any work is done.

    def add(self, key: str, rows: list[dict[str, Any]]) -> None:
        self.rows[key] = rows
        if self.path is not None:
            self._write()

    def _write(self) -> None:
        npz.write(self.path, {"experiment": self.identity, "rows": self.rows}, {})


def _digest(value: Any) -> str:
    """A fingerprint that also reads data and frames, and takes a function's name for it."""
    if isinstance(value, Interactions):
        return fingerprint(to_arrays(value))
    if isinstance(value, Mapping):
        return fingerprint({str(name): _digest(each) for name, each in value.items()})
    if isinstance(value, tuple | list):
        return fingerprint([_digest(each) for each in value])
    if callable(value) and not isinstance(value, Frozen):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return fingerprint(value)
