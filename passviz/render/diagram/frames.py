"""Draws the border of a box, with its input ports, module name and delegation tag."""

from __future__ import annotations

from collections.abc import Sequence

from passviz.render.diagram.boxes import Box
from passviz.render.diagram.options import OUTLET
from passviz.render.diagram.rows import BoxRow, RowWriter
from passviz.render.diagram.spans import Ink, Line, Span, clipped, tail_of, width_of
from passviz.render.groups import delegate_tag, shared_module
from passviz.render.labels import printable


def framed(
    box: Box, rows: Sequence[BoxRow], ports: Sequence[int], is_read: bool, writer: RowWriter
) -> list[Line]:
    first, last = rows[0].node, box.members[-1] if box.kind == "run" else rows[-1].node
    is_ghost = writer.view.ghosts.issuperset(box.members)
    across, down = "╌╎" if is_ghost else "─│"
    ink, width = _ink(box, writer), writer.width

    def border(corners: str, joints: dict[int, str], label: Span, node: int) -> Line:
        stem = "".join(joints.get(x, across) for x in range(1, max(joints, default=0) + 2))
        room = width - len(stem) - 3
        label = tail_of(label, width_of([label]) - room)
        words = clipped([label], room) if label.text and room >= 4 else []
        words = [Span(f" {word.text} ", word.ink, node, "frame") for word in words]
        rule = stem.ljust(width - width_of(words) - 1, across)
        start, end = corners[0] + rule, across + corners[1]
        return [Span(start, ink, node, "frame"), *words, Span(end, ink, node, "frame")]

    lines = [border("╭╮", dict.fromkeys(ports, "┴"), _title(box, writer), first)]
    above = None
    for node, spans in rows:
        edge = Span(down, ink, node, "frame" if node == above else "edge")
        above = node
        inside = [Span(span.text, span.ink, node, "row", span.heat) for span in spans if span.text]
        lines.append([edge, *inside, Span(down, ink, node, "frame")])
    return [*lines, border("╰╯", {OUTLET: "┬"} if is_read else {}, _footer(box, writer), last)]


def _ink(box: Box, writer: RowWriter) -> Ink:
    """Return the border's colour. It is a mark's colour only if every member has that mark."""
    if fold := writer.folds.get(box.members[0]):
        return "matched" if fold.match and fold.match.kind == "matched" else "border"
    marks = {writer.view.marks.get(member) for member in box.members}
    return (marks.pop() if len(marks) == 1 else None) or "border"


def _title(box: Box, writer: RowWriter) -> Span:
    if box.kind == "unused":
        return Span("unused", "warning")
    if fold := writer.folds.get(box.members[0]):
        return Span("" if fold.match else f"{len(fold.members):,} nodes", "muted")
    nodes = [writer.roles.flow.nodes[member] for member in box.members]
    if all(node.op == "placeholder" for node in nodes):
        return Span("input", "muted")
    module = shared_module(node.origin.module for node in nodes if node.origin.module)
    return Span(printable(module), "muted")


def _footer(box: Box, writer: RowWriter) -> Span:
    tag = delegate_tag(writer.roles.flow.nodes[box.members[0]]) if box.kind == "run" else ""
    return Span(f"⚑ {printable(tag)}" if tag else "", "accent")
