"""The picture of one step: the words in its boxes, its title and its legend."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from textwrap import wrap

from rich.cells import cell_len, set_cell_size

from passviz.analysis.diff import Changed, Diff, diff
from passviz.render import labels
from passviz.render.export.grid import grids
from passviz.render.export.layout import lay_out
from passviz.render.export.scene import Item, Options, choose
from passviz.render.export.shapes import (
    BOX_PADDING,
    LINE_HEIGHT,
    LINE_LENGTH,
    Box,
    Drawing,
    Line,
    Picture,
)
from passviz.trace import Node, Ref, Step, Trace

FAILED_GLYPH = "✗"

_MOST_DETAILS = 3
_TOLD_BY_THE_VALUE = {"dtype", "shape", "outputs", "val"}


def compose(trace: Trace, step: Step, graph: int | None, options: Options) -> Picture:
    before, after = trace.before(step, graph), trace.after(step, graph)
    change = diff(trace, step, graph)
    hand = step.error.node if step.error else None
    scene = choose(before, after, change, hand, options)
    changes = {each.after.id: each for each in change.changed}
    name_of = labels.namer(after, before)
    boxes = {i: _box(item, changes.get(i), i == hand, name_of) for i, item in scene.items.items()}
    drawing = lay_out(grids(scene.items, options.clusters), boxes)
    place = [
        trace.recipe.title,
        f"graph {after.info.name}",
        f"{len(before):,} → {len(after):,} nodes",
    ]
    captions = [
        Line(f"step {step.id}: {step.key}", "muted"),
        Line(" · ".join(place), "muted"),
        *_remarks(step, change),
    ]
    legend = _legend(change, drawing, any(item.weights for item in scene.items.values()))
    return Picture(title(trace, step), captions, scene.notes, legend, drawing, options.side_by_side)


def title(trace: Trace, step: Step) -> str:
    """`FusePass › iteration 2 › rewrite 1`."""
    owner = trace.pass_of(step)
    if owner is None or owner is step:
        return step.name
    return " › ".join([owner.name, *step.key.removeprefix(f"{owner.key}/").split("/")])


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


def _remarks(step: Step, change: Diff) -> Iterator[Line]:
    if error := step.error:
        where = f" at {error.at}" if error.at else ""
        yield Line(f"{FAILED_GLYPH} {error.type}{where}: {error.message}", "error")
    elif step.skip_reason:
        yield Line(f"skipped: {step.skip_reason}", "warning")
    elif not any(change.counts):
        yield Line("no change to this graph", "text")
    if step.discarded:
        yield Line("the flow discarded this result", "warning")
    if not step.finished:
        yield Line("the trace ends inside this step", "warning")


def _legend(change: Diff, drawing: Drawing, has_weights: bool) -> list[Line]:
    counts = (*change.counts, len(change.matched))
    legend = [
        Line(f"{glyph} {count:,} {mark}", mark if count else "muted")
        for (mark, glyph), count in zip(labels.GLYPHS.items(), counts, strict=True)
    ]
    if any(box.failed for box in drawing.boxes):
        legend.append(Line(f"{FAILED_GLYPH} failed here", "error"))
    if has_weights:
        legend.append(Line("+2w weights folded in", "muted"))
    if any(wire.label for wire in drawing.wires):
        legend.append(Line("0 1 operand order", "muted"))
    return legend


def _box(item: Item, change: Changed | None, failed: bool, name_of: Callable[[int], str]) -> Box:
    node = item.node
    lines = _lines(item, node, failed, change)
    if item.mark == "added":
        lines += _settings(node, name_of)
    elif change:
        lines += _details(change, name_of)
    earlier = _lines(item, item.before, False, None) if item.before else lines
    height = LINE_HEIGHT * max(len(lines), len(earlier)) + 2 * BOX_PADDING
    is_op = node.op not in ("placeholder", "get_attr", "output")
    return Box(node.id, 0, 0, height, item.mark, failed, is_op, lines, earlier * (earlier != lines))


def _lines(item: Item, node: Node, failed: bool, change: Changed | None) -> list[Line]:
    glyphs = [FAILED_GLYPH] * failed + ([labels.GLYPHS[item.mark]] if item.mark else [])
    badge = f" +{item.weights}w" if item.weights else ""
    name = labels.op_text(node)
    heading = clipped(" ".join([*glyphs, name]), LINE_LENGTH - len(badge)) + badge
    lines = [Line(heading, "error" if failed else item.mark or "text")]
    if node.op == "output":
        return lines
    subtitle = node.binding.role if node.binding else labels.printable(node.name)
    if subtitle != name:
        lines.append(Line(_ending(subtitle), "muted"))
    return lines + _value_lines(node, change, "muted" if item.mark == "removed" else "shape")


def _value_lines(node: Node, change: Changed | None, colour: str) -> list[Line]:
    now = labels.value_text(node.val)
    parts = [now]
    if change and (was := labels.value_text(change.before.val)) != now:
        colour = "changed"
        both = f"{was} → {now}"
        parts = [both] if len(both) <= LINE_LENGTH else [was, f"→ {now}"]
    return [Line(text, colour) for part in parts for text in wrapped(part, LINE_LENGTH, 2)]


def _ending(name: str) -> str:
    """Long names differ at their ends: `aten_convolution_default_12`."""
    return name if len(name) <= LINE_LENGTH else clipped("…" + name[1 - LINE_LENGTH :])


def _settings(node: Node, name_of: Callable[[int], str]) -> list[Line]:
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


def _details(change: Changed, name_of: Callable[[int], str]) -> list[Line]:
    """What neither the wires nor the value show."""
    before, after, fields = change
    told = set(_TOLD_BY_THE_VALUE)
    if (before.call.args, before.call.kwargs) == (after.call.args, after.call.kwargs):
        told |= {"inputs", "args", "kwargs"}
    rest = Changed(before, after, tuple(field for field in fields if field not in told))
    details = labels.change_lines(rest, name_of)
    if len(details) > _MOST_DETAILS:
        details[_MOST_DETAILS - 1 :] = [f"and {len(details) - _MOST_DETAILS + 1} more changes"]
    lines = []
    for detail in details:
        was, arrow, now = detail.partition(" → ")
        parts = [was, f"→ {now}"] if arrow and len(detail) > LINE_LENGTH else [detail]
        lines += [Line(text, "changed") for part in parts for text in wrapped(part, LINE_LENGTH, 2)]
    return lines
