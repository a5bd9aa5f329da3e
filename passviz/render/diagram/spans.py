"""Pieces of a drawn row, measured in terminal cells, and how they fit the width of a box."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from rich.cells import cell_len, set_cell_size

Ink = Literal[
    "text", "muted", "border", "wire", "accent", "shape", "error", "warning",
    "added", "removed", "changed", "matched", "ghost",
]  # fmt: skip
_SHORTEST_HEAD = 7
_SHORTEST_TAIL = 12
_MOST_VALUE_ROWS = 3


class Span(NamedTuple):
    """A piece of a drawn row, in one colour."""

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


def justified(left: Line, right: Line, width: int) -> Line:
    gap = Span(" " * (width - 1 - width_of(left) - width_of(right)))
    return [*left, gap, *right, Span(" ")]


def spare_room(left: Line, right: Line, width: int) -> int:
    return width - 2 - width_of(left) - width_of(right)


def fitted(head: Line, badges: Line, value: Line, width: int) -> list[Line]:
    """One row if it all fits, and otherwise the value goes below."""
    if spare_room(head + badges, value, width) >= 0:
        return [justified(head + badges, value, width)]
    room = width - 1
    left = clipped(clipped(head, max(room - width_of(badges), _SHORTEST_HEAD)) + badges, room)
    below = [justified([], clipped(part, room - 1), width) for part in _wrapped(value, room - 1)]
    return [justified(left, [], width), *below]


def tail_of(name: Span, excess: int) -> Span:
    """Weights and modules differ at the end of their names, so it is the start that goes."""
    if excess <= 0 or cell_len(name.text[excess + 1 :]) < _SHORTEST_TAIL:
        return name
    return name._replace(text="…" + name.text[excess + 1 :])


def _wrapped(value: Line, width: int) -> list[Line]:
    """Breaks between old and new, and between a tuple's items."""
    if width_of(value) <= width:
        return [value] if value else []
    parts = []
    for span in value:
        first, *items = span.text.strip().replace(", ", ",\n").split("\n")
        rows = [first]
        for index, item in enumerate(items):
            if cell_len(f"{rows[-1]} {item}") <= width:
                rows[-1] += f" {item}"
            elif len(rows) < _MOST_VALUE_ROWS:
                rows.append(item)
            else:
                rows.append(f"… {len(items) - index} more)")
                break
        parts += [[Span(row, span.ink)] for row in rows]
    return parts
