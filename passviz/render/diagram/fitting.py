"""Fits a name and a value into the width of a box. The value is the last thing to be cut."""

from __future__ import annotations

from rich.cells import cell_len

from passviz.render.diagram.spans import Line, Span, clipped, width_of

_SHORTEST_HEAD = 7
_SHORTEST_TAIL = 12
_MOST_VALUE_ROWS = 3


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
