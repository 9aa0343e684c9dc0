"""Figures of fits and of the tables that analyses return.

Each function draws on `ax`, or on a new figure, and returns the axes. Colours and fonts are those
of the current matplotlib style, which is left as it is. Names and ids are never read as TeX.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from probrec.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend
    from matplotlib.transforms import Bbox

_VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}
_GUIDE: dict[str, Any] = {"color": "0.55", "linestyle": "--", "linewidth": 1, "zorder": 1}
_BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}
_ACRONYMS = {"rmse": "RMSE", "mae": "MAE", "ndcg": "nDCG", "mrr": "MRR"}
_MARKERS = "os^Dv<>P"


def history(fit: Fit, column: str = "objective", *, ax: Axes | None = None) -> Axes:
    """A column of `fit.history`, by step.

    Args:
        fit: a fit by an iterative solver.
        column: "objective", or "validation" for the loss that early stopping watched.
        ax: the axes to draw on; by default those of a new figure.
    """
    if not len(fit.history):
        raise ValueError(f"{type(fit.model).__name__} is fitted in one step, so it has no history.")
    _require(fit.history, [column], "a fit made with validation=")
    label = "Validation loss" if column == "validation" else _words(column)
    ax = _axes(ax, f"{type(fit.solver).__name__} step", label)
    ax.plot(fit.history[column], marker="." if len(fit.history) <= 50 else None)
    ax.locator_params(axis="x", integer=True)
    return ax


def validation_curve(
    table: pd.DataFrame,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    *,
    by: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A metric against a setting.

    A band of one standard error is drawn where the table has `{y}_se`. The axis is logarithmic if
    the setting spans a factor of 16 or more.

    Args:
        table: `tune`'s trials, or the result of `checks.rank_curve`.
        x: the setting; by default the table's named index, or else its first column.
        y: the metric, or several; by default the last column that is not a standard error.
        by: a second setting, to draw a line for each of its values.
        ax: the axes to draw on; by default those of a new figure.
    """
    _require(table, [], "tune(...).trials")
    table = table.reset_index(drop=table.index.names == [None])
    x = x or table.columns[0]
    y = y or [name for name in table if not name.endswith("_se")][-1]
    metrics = [y] if isinstance(y, str) else list(y)
    _require(table, [x, *metrics, *([by] if by else [])], "tune(...).trials")
    if table.duplicated([x, by] if by else x).any():
        raise ValueError(f"Several rows have the same {x}. Name the other setting with by=.")
    if table[x].dtype.kind not in "iuf":
        table[x] = table[x].map(str)
    ax = _axes(ax, _words(x), _words(metrics[0]) if len(metrics) == 1 else "")
    lines: list[Artist] = []
    names = []
    for group, rows in table.groupby(by, dropna=False) if by else [(None, table)]:
        for metric in metrics:
            marker = _MARKERS[len(lines) % len(_MARKERS)]
            lines.append(_curve(ax, rows.set_index(x).sort_index(), metric, marker))
            parts = [_words(metric)] * (len(metrics) > 1) + [str(group)] * bool(by)
            names.append(", ".join(parts))
    if by or len(metrics) > 1:
        _legend(ax, lines, names, _words(by or ""))
    settings = np.unique(table[x])
    if settings.dtype.kind not in "iuf":
        ax.set_xticks(settings, settings, **_VERBATIM)
        return ax
    if 0 < 16 * settings[0] <= settings[-1]:
        ax.set_xscale("log")
    if len(settings) <= 8 and (settings[-1] <= 100 * settings[0] or settings.dtype.kind != "f"):
        ax.set_xticks(settings, [f"{setting:.4g}" for setting in settings])
        ax.set_xticks([], minor=True)
    return ax


def calibration(
    table: pd.DataFrame | Mapping[Hashable, pd.DataFrame], *, ax: Axes | None = None
) -> Axes:
    """Intervals' coverage against their probability under the model.

    Args:
        table: the result of `checks.calibration`, or a dictionary of several by name.
        ax: the axes to draw on; by default those of a new figure.
    """
    tables = table if isinstance(table, Mapping) else {"": table}
    for each in tables.values():
        _require(each, ["coverage"], "checks.calibration")
    ax = _axes(ax, "Probability of the interval", "Share of test values covered")
    lines = [
        _curve(ax, each.set_index(each.get("expected", each.index)), "coverage", marker)
        for each, marker in zip(tables.values(), itertools.cycle(_MARKERS))
    ]
    ax.axline((0, 0), slope=1, **_GUIDE)
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02))
    if isinstance(table, Mapping):
        _legend(ax, lines, tables)
    return ax


def residuals(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The residuals' mean and standard deviation by level.

    Args:
        table: the result of `checks.residuals`.
        ax: the axes to draw on; by default those of a new figure.
    """
    _require(table, ["residual", "residual_se", "sd"], "checks.residuals")
    ax = _axes(ax, _words(table.index.name), "Rating less prediction")
    level, mean = table.index, table["residual"]
    points = ax.errorbar(level, mean, table["residual_se"], marker="o", markersize=4, capsize=2)
    color = points.lines[0].get_color()
    band = ax.fill_between(level, mean - table["sd"], mean + table["sd"], color=color, **_BAND)
    ax.axhline(0, **_GUIDE)
    ax.margins(y=0.25)
    _legend(ax, [points, band], ["Mean and standard error", "One standard deviation"])
    return ax


def item_map(
    table: pd.DataFrame,
    names: pd.Series | Mapping[Hashable, object] | None = None,
    groups: pd.Series | Mapping[Hashable, object] | None = None,
    *,
    labelled: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """The items on a plane, larger where they have more entries.

    Args:
        table: the result of `latent.item_map`.
        names: what to call each item id; by default the id itself.
        groups: a group for each item id, such as a genre, to colour by.
        labelled: how many items to name, from the top of the table, skipping those with no room.
        ax: the axes to draw on; by default those of a new figure.
    """
    _require(table, ["x", "y", "entries"], "latent.item_map")
    ax = _axes(ax, "First component", "Second component", size=(6, 5))
    size = 6 + 70 * table["entries"] / table["entries"].max()
    group = table.index.map(pd.Series(groups, dtype=object))
    dots: list[Artist] = []
    titles = []
    for title, rows in table.assign(size=size).groupby(group, dropna=False):
        style: dict[str, Any] = {"marker": _MARKERS[len(dots) % len(_MARKERS)], "linewidths": 0}
        if groups is not None and pd.isna(title):
            title, style["color"] = "Other", "0.7"
        dots.append(ax.scatter(rows["x"], rows["y"], rows["size"], alpha=0.65, **style))
        titles.append(title)
    ax.margins(0.12)
    ax.set_aspect("equal", adjustable="datalim")
    if groups is not None:
        legend = _legend(ax, dots, titles, loc="upper left", bbox_to_anchor=(1, 1))
        for handle in filter(None, legend.legend_handles):
            handle.set(sizes=[30])
    _name_points(ax, table, {} if names is None else dict(names), labelled)
    return ax


def sensitivity(table: pd.DataFrame, y: str = "population_mean", *, ax: Axes | None = None) -> Axes:
    """What each assumed slope of selection implies.

    Args:
        table: the result of `sensitivity`.
        y: the column to draw.
        ax: the axes to draw on; by default those of a new figure.
    """
    _require(table, [y], "sensitivity")
    label = "Mean rating over all cells" if y == "population_mean" else _words(y)
    ax = _axes(ax, "Assumed slope of selection (probits per unit of rating)", label)
    _curve(ax, (table.set_index("slope") if "slope" in table else table).sort_index(), y)
    return ax


def comparison(table: pd.DataFrame, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """One metric, a row for each fit, with 95% intervals.

    Args:
        table: the result of `compare` or `summarize`.
        metric: by default the first column. One such as "rmse_diff" shows the paired differences,
            whose intervals are the ones that say whether two fits differ.
        ax: the axes to draw on; by default those of a new figure.
    """
    _require(table, [metric] if metric else [], "compare")
    metric = metric or table.columns[0]
    name, paired = metric.removesuffix("_diff"), metric.endswith("_diff")
    label = _words(name) + (f" less that of {table[metric].first_valid_index()}" if paired else "")
    ax = _axes(ax, label, "", size=(5, 1 + 0.3 * len(table)))
    places = np.arange(len(table))
    folds = np.asarray(table.get("folds", 1))  # A summary's errors are estimated from its folds.
    reach = np.where(folds > 1, stdtrit(folds - 1, 0.975), 1.96)
    error = reach * table[f"{metric}_se"] if f"{metric}_se" in table else None
    ax.errorbar(table[metric], places, xerr=error, fmt="o", markersize=5, capsize=2)
    ax.set_yticks(places, [str(name) for name in table.index], **_VERBATIM)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=5)  # Small differences have long labels.
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    if paired:
        ax.axvline(0, **_GUIDE)
    return ax


def _require(table: pd.DataFrame, columns: Iterable[str], source: str) -> None:
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"Pass the frame of {source}, not a {type(table).__name__}.")
    if absent := [name for name in columns if name not in table]:
        raise ValueError(
            f"There is no column {absent[0]!r}, only {', '.join(map(str, table))}. "
            f"Name one of those, or use {source}."
        )


def _words(name: Hashable) -> str:
    """A column's name as a label: "test_rmse" is "Test RMSE"."""
    stem, at, length = str(name).partition("@")
    first, *rest = stem.split("_")
    first = _ACRONYMS.get(first, first[:1].upper() + first[1:])
    return " ".join([first, *(_ACRONYMS.get(word, word) for word in rest)]) + at + length


def _axes(ax: Axes | None, x: str, y: str, size: tuple[float, float] = (5, 3.5)) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    # Escaped and not verbatim, so that a label the user sets afterwards may be TeX.
    ax.set(xlabel=x.replace("$", r"\$"), ylabel=y.replace("$", r"\$"))
    return ax


def _curve(ax: Axes, table: pd.DataFrame, column: str, marker: str = "o") -> Artist:
    """A column against the index, in a band of one standard error if the table has it."""
    x, y = table.index.to_numpy(), table[column]
    (line,) = ax.plot(x, y, marker=marker, markersize=4)
    if (error := table.get(f"{column}_se")) is not None:
        ax.fill_between(x, y - error, y + error, color=line.get_color(), **_BAND)
    return line


def _legend(
    ax: Axes, handles: list[Any], names: Iterable[object], title: str = "", **place: Any
) -> Legend:
    # Names are set afterwards: matplotlib would hide one that starts with an underscore.
    legend = ax.legend(
        handles, [" "] * len(handles), title=title, frameon=False, fontsize="small", **place
    )
    for text, name in zip([legend.get_title(), *legend.get_texts()], [title, *names], strict=True):
        text.set(text=str(name), **_VERBATIM)
    return legend


def _name_points(
    ax: Axes, table: pd.DataFrame, names: Mapping[Hashable, object], count: int
) -> None:
    """Label points on their right or left, wherever that covers no label and stays in the axes."""
    ax.figure.draw_without_rendering()  # type: ignore[union-attr]
    style = {"fontsize": "x-small", "va": "center", "textcoords": "offset points", **_VERBATIM}
    style["bbox"] = {"facecolor": ax.get_facecolor(), "alpha": 0.7, "linewidth": 0, "pad": 0.5}
    taken: list[Bbox] = []
    for item, x, y in table[["x", "y"]].head(10 * count).itertuples():
        for shift, anchor in ((5, "left"), (-5, "right")) if len(taken) < count else ():
            label = ax.annotate(str(names.get(item, item)), (x, y), (shift, 0), ha=anchor, **style)
            box = label.get_window_extent().padded(3)
            if ax.bbox.count_contains(box.corners()) == 4 and not box.count_overlaps(taken):
                taken.append(box)
                ax.plot(
                    x, y, ".", color=label.get_color(), markersize=3, scalex=False, scaley=False
                )
                break
            label.remove()
