"""Pieces of a drawn row, measured in terminal cells."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from rich.cells import cell_len, set_cell_size

Ink = Literal[
    "text", "muted", "border", "wire", "accent", "shape", "error", "warning",
    "added", "removed", "changed", "matched", "ghost",
]  # fmt: skip


class Span(NamedTuple):
    text: str
    ink: Ink = "text"
    node: int | None = None  # what a click here selects
    part: Literal["row", "edge", "frame", "wire"] = "row"  # an edge is left of a node's name


Line = list[Span]


def width_of(spans: Iterable[Span]) -> int:
    return sum([len(s.text) if s.text.isascii() else cell_len(s.text) for s in spans])


def clipped(spans: Line, width: int) -> Line:
    """Ends in an ellipsis if it had to be cut."""
    if width_of(spans) <= width:
        return spans
    kept: Line = []
    for span in spans:
        size = cell_len(span.text)
        if size >= width:
            text = set_cell_size(span.text, width - 1) + "…" if width > 0 else ""
            return [*kept, span._replace(text=text)]
        kept.append(span)
        width -= size
    return kept
