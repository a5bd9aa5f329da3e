"""Writes the text in a picture's boxes, shortened to fit their fixed width."""

from __future__ import annotations

from collections.abc import Mapping
from textwrap import wrap
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from passviz.analysis.diff import Changed
from passviz.render import labels
from passviz.render.changes import change_rows
from passviz.render.export.folds import FoldedGroup
from passviz.render.export.geometry import BOX_PADDING, LINE_HEIGHT, LINE_LENGTH, NodeBox, TextLine
from passviz.render.export.selection import SelectedNode
from passviz.render.ink import counted
from passviz.render.labels import Namer
from passviz.render.step_graph import StepGraph
from passviz.trace import Node, Value

FAILED_GLYPH = "✗"

_OP_LINES = 4  # lines for listing the ops of a folded group
_GROUP_VALUES = 3
_GROUP_KINDS = {"matched": "matched, removed", "rewired": "users rewired"}


class StepSide(NamedTuple):
    """The names and values with which to label nodes, either before or after a step."""

    name_of: Namer
    later: Mapping[int, Value]  # values that the pass puts in meta["val"] only later

    def value_text(self, node: Node) -> str:
        return labels.node_value_text(node, self.later)


def node_box(item: SelectedNode, view: StepGraph, before: StepSide, after: StepSide) -> NodeBox:
    """Return the box for a node, with its text and height but no position yet."""
    box = _plain_box(item, view, before, after)
    heat = view.heat_of(box.members or (box.node,))
    if heat is None:
        return box
    lines = [*box.lines, TextLine(clipped(heat.label), heat.colour)]
    height = max(box.height, _height(len(lines)))
    return box._replace(
        height=height, lines=lines, lines_before=box.lines_before or box.lines, heat=heat
    )


def _plain_box(item: SelectedNode, view: StepGraph, before: StepSide, after: StepSide) -> NodeBox:
    node = item.node
    side = before if item.mark == "removed" else after
    if item.group:
        return _group_box(item, item.group, side)
    change, failed = view.changed.get(node.id), node.id == view.failed
    badge = labels.GLYPHS["matched"] if node.id in view.matched and item.mark != "matched" else ""
    length = LINE_LENGTH - 2 * len(badge)
    lines = _lines(item, node, failed, change, side, length)
    if not change or labels.constants_text(change.before) == labels.constants_text(node):
        lines += _constant_arguments(node, bool(item.mark))
    if change:
        lines += [TextLine(clipped(row), "changed") for row in change_rows(change, LINE_LENGTH)]
    earlier = lines
    if item.before:
        earlier = _lines(item, item.before, False, None, before, length)
        earlier += _constant_arguments(item.before, bool(item.mark))
    height = _height(max(len(lines), len(earlier)))
    colour = "error" if failed else item.mark
    is_op = node.op not in ("placeholder", "get_attr", "output")
    earlier = earlier if earlier != lines else []
    return NodeBox(node.id, 0, 0, height, item.mark, colour, is_op, lines, earlier, badge)


def _height(lines: int) -> int:
    return LINE_HEIGHT * lines + 2 * BOX_PADDING


def _weights(item: SelectedNode, room: int = 0) -> str:
    """Return the badge for a box's weights, as a word if that fits in `room` cells."""
    if not item.weights:
        return ""
    word = f" +{counted(item.weights, 'weight')}"
    return word if len(word) <= room else f" +{item.weights}w"


def _group_box(item: SelectedNode, group: FoldedGroup, side: StepSide) -> NodeBox:
    mark = "matched" if group.kind == "matched" else item.mark or "changed"
    kind = _GROUP_KINDS.get(group.kind, group.kind)
    heading = f"{labels.GLYPHS[mark]} {sum(count for _, count in group.ops):,} {kind}"
    lines = [TextLine(heading + _weights(item), mark)]
    if group.destination:
        lines.append(TextLine(clipped(labels.printable(f"to {group.destination}")), "accent"))
    lines += [TextLine(text, "text") for text in _op_lines(group)]
    values = list(dict.fromkeys(map(side.value_text, group.outputs)))
    if len(values) > _GROUP_VALUES:
        values[_GROUP_VALUES - 1 :] = [f"and {len(values) - _GROUP_VALUES + 1} more shapes"]
    lines += [TextLine(clipped(value), "shape") for value in values]
    height = _height(len(lines))
    return NodeBox(group.id, 0, 0, height, item.mark, mark, True, lines, (), "", group.members)


def _op_lines(group: FoldedGroup) -> list[str]:
    """Return a group's op counts, such as `6 add, 6 mul`, wrapped between items."""
    lines: list[str] = []
    for name, count in group.ops:
        part = labels.printable(f"{count} {name},")
        if lines and cell_len(f"{lines[-1]} {part}") < LINE_LENGTH:
            lines[-1] += f" {part}"
        else:
            lines.append(part)
    lines, more = lines[:_OP_LINES], len(lines) > _OP_LINES
    lines[-1] = lines[-1].removesuffix(",") + "…" * more
    return list(map(clipped, lines))


def _lines(
    item: SelectedNode,
    node: Node,
    failed: bool,
    change: Changed | None,
    side: StepSide,
    heading_length: int,
) -> list[TextLine]:
    glyphs = [FAILED_GLYPH] * failed + ([labels.GLYPHS[item.mark]] if item.mark else [])
    name = labels.op_text(node)
    is_call = node.is_call
    room = heading_length - 2 * len(glyphs) - len(_weights(item))
    heading = " ".join([*glyphs, clipped(name, room) if is_call else _truncate_start(name, room)])
    lines = [
        TextLine(
            heading + _weights(item, heading_length - cell_len(heading)),
            "error" if failed else item.mark or "text",
        )
    ]
    if node.op == "output":
        return lines
    subtitle = node.binding.role if node.binding and not is_call else labels.printable(node.name)
    if subtitle != name:
        lines.append(TextLine(_truncate_start(subtitle, LINE_LENGTH), "muted"))
    if node.subgraph is not None and node.val is None:
        return lines
    colour = "muted" if item.mark == "removed" else "shape"
    return lines + _value_lines(node, side.value_text(node), change, colour)


def _value_lines(node: Node, now: str, change: Changed | None, colour: str) -> list[TextLine]:
    parts = [now]
    if change and (was := labels.value_text(change.before.val)) != labels.value_text(node.val):
        colour = "changed"
        both = f"{was} → {now}"
        parts = [both] if len(both) <= LINE_LENGTH else [was, f"→ {now}"]
    return [TextLine(text, colour) for part in parts for text in wrapped(part, LINE_LENGTH, 2)]


def _truncate_start(name: str, room: int) -> str:
    """Shorten a name from the start, since names like `aten_add_tensor_12` differ at the end."""
    return clipped(name if len(name) <= room else "…" + name[1 - room :], room)


def _constant_arguments(node: Node, is_marked: bool) -> list[TextLine]:
    text = labels.constants_text(node)
    lines = wrapped(text, LINE_LENGTH, 3 if is_marked else 1) if text else []
    return [TextLine(line, "text") for line in lines]


def clipped(text: str, length: int = LINE_LENGTH) -> str:
    return text if cell_len(text) <= length else set_cell_size(text[:length], length - 1) + "…"


def wrapped(text: str, length: int, most: int) -> list[str]:
    if cell_len(text) <= length:
        return [text]
    text = text[: length * (most + 1)]
    lines = wrap(text, length * len(text) // max(len(text), cell_len(text)), break_on_hyphens=False)
    if len(lines) > most:
        lines[most - 1 :] = [lines[most - 1][: length - 1] + "…"]
    return [clipped(line, length) for line in lines]
