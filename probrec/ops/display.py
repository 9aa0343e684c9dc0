"""Notebook displays. Every name and value is escaped here, so users' text stays text."""

import html
from collections.abc import Mapping
from typing import NamedTuple

_CELL = 'style="text-align: left; vertical-align: top"'


class Outline(NamedTuple):
    """A title over named rows. A row holds an outline, a list of lines, or a value to print."""

    title: str
    rows: Mapping[str, object]


def table(outline: Outline) -> str:
    """The outline as an HTML table. Rows that hold None or an empty list are left out."""
    rows = "".join(
        f"<tr><th {_CELL}>{_content(name)}</th><td {_CELL}>{_content(value)}</td></tr>"
        for name, value in outline.rows.items()
        if value not in (None, [])
    )
    title = f'<tr><th colspan="2" {_CELL}>{_content(outline.title)}</th></tr>'
    # Notebooks typeset what stands between dollar signs, except within these classes.
    return f'<table class="tex2jax_ignore mathjax_ignore"><thead>{title}</thead>{rows}</table>'


def _content(value: object) -> str:
    if isinstance(value, Outline):
        return table(value)
    if isinstance(value, list):
        return "".join(f"<div>{_content(line)}</div>" for line in value)
    return html.escape(str(value))
