"""Draws a pattern and the graph side by side, around the place where they differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from passviz.render.ink import Role, counted, line
from passviz.tools.why.result import DrawnOp

_WIDEST = 42
_USERS_DRAWN = 2
_MARKS = {"same": "=", "differs": "≠", "untried": " "}
_ROLES: dict[str, Role] = {"same": "", "differs": "failed", "untried": "muted"}


class _Box(NamedTuple):
    top: str
    middle: str
    bottom: str


def drawing_lines(ops: Sequence[DrawnOp]) -> list[Text]:
    """Return the drawing. Data flows downwards, as in the main diagram."""
    last = max(index for index, op in enumerate(ops) if op.state == "differs") + _USERS_DRAWN
    drawn, hidden = ops[: last + 1], len(ops[last + 1 :])
    left = _column([op.pattern for op in drawn], bool(hidden))
    right = _column([op.graph for op in drawn], bool(hidden))
    width = cell_len(left[0].top)
    lines = [line(("  the pattern".ljust(width + 5) + "the graph", "muted"))]
    for op, wanted, given in zip(drawn, left, right, strict=True):
        role = _ROLES[op.state]
        others = f"──▶ {', '.join(op.other_users)}" if op.other_users else ""
        lines += [
            line((f"{wanted.top}   {given.top}".rstrip(), role)),
            line((f"{wanted.middle} {_MARKS[op.state]} {given.middle}{others}".rstrip(), role)),
            line((f"{wanted.bottom}   {given.bottom}".rstrip(), role)),
        ]
    if hidden:
        lines.append(
            line((f"  ⋮ {counted(hidden, 'more matching op')}, up to the output", "muted"))
        )
    return lines


def _column(labels: Sequence[str], continues: bool) -> list[_Box]:
    width = min(max([*map(cell_len, labels), 9]), _WIDEST)
    boxes = []
    for index, label in enumerate(labels):
        if not label:
            boxes.append(_Box(*[" " * (width + 4)] * 3))
            continue
        text = label if cell_len(label) <= width else f"{set_cell_size(label, width - 1)}…"
        above = "▼" if index and labels[index - 1] else "─"
        below = "┬" if any(labels[index + 1 :]) or continues else "─"
        top, bottom = f"╭─{above}{'─' * width}╮", f"╰─{below}{'─' * width}╯"
        boxes.append(_Box(top, f"│ {set_cell_size(text, width)} │", bottom))
    return boxes
