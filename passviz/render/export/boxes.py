"""The words in a node's box, cut to its fixed width."""

from __future__ import annotations

from textwrap import wrap

from rich.cells import cell_len, set_cell_size

from passviz.analysis.diff import Changed
from passviz.render import labels
from passviz.render.changes import change_lines
from passviz.render.export.scene import Item
from passviz.render.export.shapes import BOX_PADDING, LINE_HEIGHT, LINE_LENGTH, Box, Line
from passviz.render.groups import common_start
from passviz.render.labels import Namer
from passviz.trace import Node, Ref
from passviz.trace.change import ARGUMENT_FIELDS, VALUE_FIELDS

FAILED_GLYPH = "✗"


_MOST_DETAILS = 3


def worded_box(
    item: Item, change: Changed | None, failed: bool, name_of: Namer, old_name_of: Namer
) -> Box:
    node = item.node
    lines = _lines(item, node, failed, change)
    if item.mark == "added":
        lines += _settings(node, name_of)
    elif change:
        lines += _details(change, name_of, old_name_of)
    earlier = _lines(item, item.before, False, None) if item.before else lines
    height = LINE_HEIGHT * max(len(lines), len(earlier)) + 2 * BOX_PADDING
    is_op = node.op not in ("placeholder", "get_attr", "output")
    return Box(node.id, 0, 0, height, item.mark, failed, is_op, lines, earlier * (earlier != lines))


def _lines(item: Item, node: Node, failed: bool, change: Changed | None) -> list[Line]:
    glyphs = [FAILED_GLYPH] * failed + ([labels.GLYPHS[item.mark]] if item.mark else [])
    badge = f" +{item.weights}w" if item.weights else ""
    name = labels.op_text(node)
    is_call = node.is_call
    room = LINE_LENGTH - 2 * len(glyphs) - len(badge)
    heading = " ".join([*glyphs, clipped(name, room) if is_call else _ending(name, room)]) + badge
    lines = [Line(heading, "error" if failed else item.mark or "text")]
    if node.op == "output":
        return lines
    subtitle = node.binding.role if node.binding and not is_call else labels.printable(node.name)
    if subtitle != name:
        lines.append(Line(_ending(subtitle, LINE_LENGTH), "muted"))
    if node.subgraph is not None and node.val is None:
        return lines
    return lines + _value_lines(node, change, "muted" if item.mark == "removed" else "shape")


def _value_lines(node: Node, change: Changed | None, colour: str) -> list[Line]:
    now = labels.value_text(node.val)
    parts = [now]
    if change and (was := labels.value_text(change.before.val)) != now:
        colour = "changed"
        both = f"{was} → {now}"
        parts = [both] if len(both) <= LINE_LENGTH else [was, f"→ {now}"]
    return [Line(text, colour) for part in parts for text in wrapped(part, LINE_LENGTH, 2)]


def _ending(name: str, room: int) -> str:
    """Long names differ at their ends: `aten_convolution_default_12`."""
    return clipped(name if len(name) <= room else "…" + name[1 - room :], room)


def _settings(node: Node, name_of: Namer) -> list[Line]:
    """The arguments that are not wires."""
    args, kwargs = node.arguments()
    named = [("", arg) for arg in args] + [(f"{key}=", arg) for key, arg in kwargs.items()]
    text = ", ".join(
        k + labels.argument_text(arg, name_of) for k, arg in named if not _is_wire(arg)
    )
    text = labels.printable(text)
    return [Line(line, "text") for line in wrapped(text, LINE_LENGTH, 2)] if text else []


def _is_wire(argument: object) -> bool:
    if isinstance(argument, list):
        return any(map(_is_wire, argument))
    return isinstance(argument, Ref)


def _details(change: Changed, name_of: Namer, old_name_of: Namer) -> list[Line]:
    """What neither the wires nor the value show."""
    before, after, fields = change
    told = set(VALUE_FIELDS)
    if (before.call.args, before.call.kwargs) == (after.call.args, after.call.kwargs):
        told |= ARGUMENT_FIELDS
    rest = Changed(before, after, tuple(field for field in fields if field not in told))
    details = change_lines(rest, name_of, old_name_of)
    if len(details) > _MOST_DETAILS:
        details[_MOST_DETAILS - 1 :] = [f"and {len(details) - _MOST_DETAILS + 1} more changes"]
    return [Line(text, "changed") for detail in details for text in _fitted(detail)]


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
