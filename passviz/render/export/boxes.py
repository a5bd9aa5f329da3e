"""The words in a node's box, cut to its fixed width."""

from __future__ import annotations

from collections.abc import Mapping
from textwrap import wrap
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from passviz.analysis.diff import Changed
from passviz.render import labels
from passviz.render.changes import change_lines
from passviz.render.export.folds import FoldedGroup
from passviz.render.export.geometry import BOX_PADDING, LINE_HEIGHT, LINE_LENGTH, NodeBox, TextLine
from passviz.render.export.selection import SelectedNode
from passviz.render.groups import common_start
from passviz.render.labels import Namer
from passviz.trace import Node, Ref, Value
from passviz.trace.change import ARGUMENT_FIELDS, VALUE_FIELDS

FAILED_GLYPH = "✗"

_MOST_DETAILS = 3
_OP_LINES = 4  # of a folded group
_GROUP_VALUES = 3
_GROUP_KINDS = {"matched": "matched, removed", "rewired": "users rewired"}


class StepSide(NamedTuple):
    """What wording a node takes, for the graph before a step or the one after it."""

    name_of: Namer
    later: Mapping[int, Value]  # for nodes that get their meta["val"] only later in the pass

    def value_text(self, node: Node) -> str:
        if node.val is None and node.id in self.later:
            return labels.later_value_text(self.later[node.id])
        return labels.value_text(node.val)


def worded_box(
    item: SelectedNode,
    change: Changed | None,
    failed: bool,
    matched: bool,
    before: StepSide,
    after: StepSide,
) -> NodeBox:
    """The box of a node, not yet placed."""
    node = item.node
    side = before if item.mark == "removed" else after
    if item.group:
        return _group_box(item, item.group, side)
    badge = labels.GLYPHS["matched"] if matched and item.mark != "matched" else ""
    length = LINE_LENGTH - 2 * len(badge)
    lines = _lines(item, node, failed, change, side, length)
    if item.mark == "added":
        lines += _settings(node, after.name_of)
    elif change:
        lines += _details(change, after.name_of, before.name_of)
    earlier = _lines(item, item.before, False, None, before, length) if item.before else lines
    height = _height(max(len(lines), len(earlier)))
    colour = "error" if failed else item.mark
    is_op = node.op not in ("placeholder", "get_attr", "output")
    earlier = earlier if earlier != lines else []
    return NodeBox(node.id, 0, 0, height, item.mark, colour, is_op, lines, earlier, badge)


def _height(lines: int) -> int:
    return LINE_HEIGHT * lines + 2 * BOX_PADDING


def _weights(item: SelectedNode) -> str:
    return f" +{item.weights}w" if item.weights else ""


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
    """`6 add, 6 mul,`: as many to a line as fit, and none split over two."""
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
    heading = " ".join([*glyphs, clipped(name, room) if is_call else _ending(name, room)])
    lines = [TextLine(heading + _weights(item), "error" if failed else item.mark or "text")]
    if node.op == "output":
        return lines
    subtitle = node.binding.role if node.binding and not is_call else labels.printable(node.name)
    if subtitle != name:
        lines.append(TextLine(_ending(subtitle, LINE_LENGTH), "muted"))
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


def _ending(name: str, room: int) -> str:
    """Long names differ at their ends: `aten_convolution_default_12`."""
    return clipped(name if len(name) <= room else "…" + name[1 - room :], room)


def _settings(node: Node, name_of: Namer) -> list[TextLine]:
    """The arguments that are not wires."""
    args, kwargs = node.arguments()
    named = [("", arg) for arg in args] + [(f"{key}=", arg) for key, arg in kwargs.items()]
    text = ", ".join(
        k + labels.argument_text(arg, name_of) for k, arg in named if not _is_wire(arg)
    )
    text = labels.printable(text)
    return [TextLine(line, "text") for line in wrapped(text, LINE_LENGTH, 2)] if text else []


def _is_wire(argument: object) -> bool:
    if isinstance(argument, list):
        return any(map(_is_wire, argument))
    return isinstance(argument, Ref)


def _details(change: Changed, name_of: Namer, old_name_of: Namer) -> list[TextLine]:
    """What neither the wires nor the value show."""
    before, after, fields = change
    told = set(VALUE_FIELDS)
    if (before.call.args, before.call.kwargs) == (after.call.args, after.call.kwargs):
        told |= ARGUMENT_FIELDS
    rest = Changed(before, after, tuple(field for field in fields if field not in told))
    details = change_lines(rest, name_of, old_name_of)
    if len(details) > _MOST_DETAILS:
        details[_MOST_DETAILS - 1 :] = [f"and {len(details) - _MOST_DETAILS + 1} more changes"]
    return [TextLine(text, "changed") for detail in details for text in _fitted(detail)]


def _fitted(detail: str) -> list[str]:
    """`what: old → new` in a few short lines, which keep the part that differs."""
    what, _, rest = detail.partition(": ")
    was, arrow, now = rest.partition(" → ")
    if not arrow or len(detail) <= LINE_LENGTH:
        return wrapped(detail, LINE_LENGTH, 2)
    if max(len(was), len(now)) > LINE_LENGTH - 3:
        was, now = _differing(was, now)
    for lines in ([f"{what}:", f" {was} → {now}"], [f"{what}: {was}", f" → {now}"]):
        if max(map(len, lines)) <= LINE_LENGTH:
            return [clipped(text) for text in lines]
    old = [f"{what}:"] if was == "unset" else [f"{what}:", f"   {was}"]
    return [clipped(text) for text in (*old, f" → {now}")]


def _differing(was: str, now: str) -> tuple[str, str]:
    """Both lists without the items that they start with alike."""
    old, new = was.split(", "), now.split(", ")
    alike = len(common_start([old[:-1], new[:-1]]))
    lead = "…" * bool(alike)
    return lead + ", ".join(old[alike:]), lead + ", ".join(new[alike:])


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
