"""`Table`: results that print briefly, and export for a paper."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from probrec.analysis.evaluation.registry import Metric
from probrec.data.columns import brief

_HEADLINE = ("rmse", "snips_rmse", "log_density", "auc", "log_loss", "ndcg", "recall", "coverage")
"""The metrics that are printed by default."""

_FEW = 4  # A table with no more metrics than this prints them all, since they fit on a line.

_MOST_ROWS, _END_ROWS = 200, 10  # A longer table, as of users, prints only its first and last rows.

_REMARKS = {
    "users_cold": "users are cold: nothing is known of them, so models can hardly differ on them",
    "also_in_train": "test entries repeat a user and item of the training data or the history",
    "repeats_left_out": "test items are repeats, which lists leave out unless seen=True",
    "when_next": "users' lists are for their next pick",
    "when_any": "users' lists are for a pick from anywhere in their history",
    "predictions_missing": "test entries have no prediction, and get the worst",
    "lists_missing": "users have no list, and score 0",
    "lists_short": "lists are short",
    "listed_seen": "places hold seen items, and are misses",
    "listed_unknown": "places hold unknown items, and are misses",
    "listed_again": "places repeat an item, and are misses",
}
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # After \\, they would be its arguments.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_MARKDOWN = {mark: f"\\{mark}" for mark in "\\`*_[]<>|&~$"}

File = str | os.PathLike[str] | None


class Table(pd.DataFrame):
    """A frame of results that prints its main metrics, each beside its standard error.

    It holds every column. What is derived from it is a plain frame, and `Table(frame)` makes that a
    table again.
    """

    def to_latex(
        self, path: File = None, *, metrics: Iterable[str] | None = None, digits: int = 3
    ) -> str:
        """A `tabular` for the booktabs package, with each metric's best value in bold.

        Args:
            path: a file to write it to as well.
            metrics: the columns to give; by default those that are printed.
            digits: the number of decimals.
        """
        pair, bold = "${} \\pm {}$", "{{\\boldmath\\bfseries {}}}"
        cells = self._in_markup(metrics, digits, _LATEX, pair, bold)
        alignment = ("l" * self.index.nlevels).ljust(cells.shape[1], "r")
        return _written(cells.style.hide().to_latex(column_format=alignment, hrules=True), path)

    def to_markdown(
        self, path: File = None, *, metrics: Iterable[str] | None = None, digits: int = 3
    ) -> str:
        """The same as `to_latex`, as a Markdown table.

        Args:
            path, metrics, digits: as in `to_latex`.
        """
        cells = self._in_markup(metrics, digits, _MARKDOWN, "{} ± {}", "**{}**")
        rule = ["---" if at < self.index.nlevels else "---:" for at in range(cells.shape[1])]
        lines = cells.columns, rule, *cells.to_numpy()
        return _written("".join(f"| {' | '.join(line)} |\n" for line in lines), path)

    def __repr__(self) -> str:
        if not self._main():
            return super().__repr__()
        return "\n".join([self._shown().to_string(), *self._remarks()])

    def _repr_html_(self) -> str | None:
        if not self._main():
            return super()._repr_html_()
        notes = pd.DataFrame(self._remarks()).to_html(header=False, index=False, border=0)
        return self._shown().to_html() + notes

    def _main(self) -> list[str]:
        """The metrics that were asked for by name, or else the usual ones."""
        found = {name: metric for name in self if (metric := Metric.named(name))}
        usual = [name for name, metric in found.items() if metric.name in _HEADLINE]
        return list(found) if self.attrs.get("named") or len(found) <= _FEW else usual

    def _shown(self) -> pd.DataFrame:
        if len(self) > _MOST_ROWS:
            ends = Table(self.iloc[np.r_[:_END_ROWS, -_END_ROWS:0]])
            ends.attrs = self.attrs
            return ends._shown()
        shown = pd.DataFrame({n: self._cells(n, 4, "{} ± {}") for n in self._main()}, self.index)
        if "entries" in self and self["entries"].nunique() > 1:  # The rows are groups.
            shown["entries"] = self["entries"].round().astype("Int64")
        return shown

    def _remarks(self) -> list[str]:
        """A sentence for each count of a fault or of cold users, naming the rows that have it."""
        remarks = [f"These are the ends of {len(self):,} rows."] * (len(self) > _MOST_ROWS)
        for name in self.columns.intersection(list(_REMARKS), sort=False):
            if not len(rows := self[self[name] > 0]):
                continue
            most = rows.iloc[rows[name].argmax()]
            count = "up to " * (rows[name].nunique() > 1) + f"{most[name]:,.0f}"
            if name == "users_cold" and most.get("users_ranked", 0) > 0:
                count += f" of {most['users_ranked']:,.0f} ranked"
            where = ""
            for level in range(rows.index.nlevels):
                if len(labels := rows.index.unique(level)) < len(self.index.unique(level)):
                    more = f" and {len(labels) - _END_ROWS:,} more" * (len(labels) > _END_ROWS)
                    where += f"{', '.join(map(str, labels[:_END_ROWS]))}{more}: "
            remarks.append(f"{where}{count} {_REMARKS[name]}.")
        return [*remarks, f"± is a standard error. See .columns for all {self.shape[1]} columns."]

    def _cells(self, name: str, digits: int, pair: str) -> list[str]:
        """A column as text. `pair` is the format of a value with its standard error."""

        def cell(value: float, error: float) -> str:
            if pd.isna(value):
                return "-"
            text = f"{value:.{digits}f}"
            return text if pd.isna(error) else pair.format(text, f"{error:.{digits}f}")

        return list(map(cell, self[name], self.get(f"{name}_se", np.full(len(self), np.nan))))

    def _is_best(self, name: str) -> np.ndarray:
        """(rows,) whether each has the best finite value of a comparison, or of its group."""
        metric, last = Metric.named(name), self.index.names[-1]
        if metric is None or metric.name == "interval_coverage" or last not in ("fit", "model"):
            return np.zeros(len(self), bool)
        group = self.index.codes[0] if self.index.nlevels > 1 else np.zeros(len(self))
        finite = self[name].where(np.isfinite(self[name]))
        best = finite.groupby(group).transform("min" if metric.is_loss else "max")
        return (finite == best).to_numpy()

    def _in_markup(
        self,
        metrics: Iterable[str] | None,
        digits: int,
        escapes: dict[str, str],
        pair: str,
        bold: str,
    ) -> pd.DataFrame:
        """The index and the metrics as columns of text, given a markup's escapes and formats."""
        names = [metrics] if isinstance(metrics, str) else list(metrics or self._main())
        if absent := [name for name in names if name not in self]:
            raise ValueError(f"There is no column {absent[0]!r}. Choose from {brief(self)}.")

        def text(label: object) -> str:
            return " ".join(str(label).split()).translate(str.maketrans(escapes))

        levels = map(self.index.get_level_values, range(self.index.nlevels))
        columns = [[text(label) for label in level] for level in levels]
        for name in names:
            cells = zip(self._cells(name, digits, pair), self._is_best(name), strict=True)
            columns.append([bold.format(cell) if is_best else cell for cell, is_best in cells])
        header = [text(name or "") for name in (*self.index.names, *names)]
        return pd.DataFrame(zip(*columns, strict=True), columns=header)


class ScoresWithRepeats(pd.Series):
    """Results that print how many repeats the lists left out. A derived series is a plain one."""

    def __repr__(self) -> str:
        count = self.get("repeats_left_out", 0)
        return f"{super().__repr__()}\n{count:,.0f} {_REMARKS['repeats_left_out']}."


def stacked(rows: Sequence[pd.Series | Mapping[str, object]]) -> pd.DataFrame:
    """A frame with every column that any row has."""
    names = (name for row in sorted(rows, key=len, reverse=True) for name in dict(row))
    return pd.DataFrame(rows, columns=list(dict.fromkeys(names)))


def tabled(rows: pd.DataFrame, index: pd.Index, named: bool) -> Table:
    """The rows as a table with this index. `named` says that the user chose the metrics."""
    table = Table(rows.set_axis(index))
    table.attrs["named"] = named
    return table


def _written(text: str, path: File) -> str:
    if path is not None:
        Path(path).write_text(text, encoding="utf-8")
    return text
