"""Formats the labelled rows in which `bisect` and `reduce` print their results."""

from __future__ import annotations

from rich.text import Text

from passviz.render.ink import line
from passviz.render.labels import printable_lines

NODES_LISTED = 20
INDENT = " " * 9


def field_lines(title: str, value: str | Text) -> list[Text]:
    first, *rest = printable_lines(value) if isinstance(value, str) else [value]
    return [line((title.ljust(len(INDENT)), "title"), first), *(line(INDENT, r) for r in rest)]
