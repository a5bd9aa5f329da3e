"""Defines the styled pieces of a diagram row, and fits them to a box's width in terminal cells."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from rich.cells import cell_len, set_cell_size

from passviz.render.heat import NodeHeat

Ink = Literal[
    "text", "muted", "border", "wire", "accent", "shape", "error", "warning",
    "added", "removed", "changed", "matched", "ghost",
]  # fmt: skip
_SHORTEST_HEAD = 7
_SHORTEST_TAIL = 12
_MAX_VALUE_ROWS = 3


class Span(NamedTuple):
    """A piece of a diagram row that has one colour."""

    text: str
    ink: Ink = "text"
    node: int | None = None  # the node that a click here selects
    # An "edge" is the border cell to the left of a node's name, where the cursor is drawn.
    part: Literal["row", "edge", "frame", "wire"] = "row"
    heat: NodeHeat | None = None  # if set, it gives the span its colour and tints the node's row


Line = list[Span]


def width_of(spans: Iterable[Span]) -> int:
    return sum([len(s.text) if s.text.isascii() else cell_len(s.text) for s in spans])


def clipped(spans: Line, width: int) -> Line:
    """Truncate the spans to `width`, ending with an ellipsis if anything was removed."""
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


def justified(left: Line, right: Line, width: int) -> Line:
    gap = Span(" " * (width - 1 - width_of(left) - width_of(right)))
    return [*left, gap, *right, Span(" ")]


def spare_room(left: Line, right: Line, width: int) -> int:
    return width - 2 - width_of(left) - width_of(right)


def fitted(head: Line, badges: Line, value: Line, width: int) -> list[Line]:
    """Return a node's name, badges and value on one row, or with the value below if they do not
    fit.
    """
    if spare_room(head + badges, value, width) >= 0:
        return [justified(head + badges, value, width)]
    room = width - 1
    left = clipped(clipped(head, max(room - width_of(badges), _SHORTEST_HEAD)) + badges, room)
    below = [justified([], clipped(part, room - 1), width) for part in _wrapped(value, room - 1)]
    return [justified(left, [], width), *below]


def tail_of(name: Span, excess: int) -> Span:
    """Shorten a name by `excess` cells from the start, since weight and module names differ at the
    end.
    """
    if excess <= 0 or cell_len(name.text[excess + 1 :]) < _SHORTEST_TAIL:
        return name
    return name._replace(text="…" + name.text[excess + 1 :])


def _wrapped(value: Line, width: int) -> list[Line]:
    """Wrap a value, breaking between the old and new shapes and between the items of a tuple."""
    if width_of(value) <= width:
        return [value] if value else []
    parts = []
    for span in value:
        first, *items = span.text.strip().replace(", ", ",\n").split("\n")
        rows = [first]
        for index, item in enumerate(items):
            if cell_len(f"{rows[-1]} {item}") <= width:
                rows[-1] += f" {item}"
            elif len(rows) < _MAX_VALUE_ROWS:
                rows.append(item)
            else:
                rows.append(f"… {len(items) - index} more)")
                break
        parts += [[Span(row, span.ink)] for row in rows]
    return parts
