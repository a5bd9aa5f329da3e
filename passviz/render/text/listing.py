"""Graphs and diffs as lines of code."""

from __future__ import annotations

from collections.abc import Mapping

from rich.text import Text

from passviz.analysis.diff import Diff, Mark
from passviz.render.changes import change_lines
from passviz.render.ink import line
from passviz.render.labels import GLYPHS, Namer, namer, node_line
from passviz.trace import Graph, Node


def graph_lines(graph: Graph, marks: Mapping[int, Mark]) -> list[Text]:
    name_of = namer(graph)
    width = _id_width(graph)
    return [_node_row(node, marks.get(node.id), name_of, width) for node in graph]


def diff_lines(before: Graph, after: Graph, diff: Diff, with_ids: bool = True) -> list[Text]:
    """The marked nodes in program order, with the removed ones where they stood."""
    old_name, new_name = namer(before, after), namer(after, before)
    width = max(_id_width(before), _id_width(after)) if with_ids else 0
    changes = {change.after.id: change for change in diff.changed}
    lines = []
    for node in _both_in_order(before, after):
        if mark := diff.marks.get(node.id):
            lines.append(_node_row(node, mark, old_name if mark == "removed" else new_name, width))
        if node.id in changes:
            details = change_lines(changes[node.id], new_name, old_name)
            lines += [line(" " * (width + 5), (detail, "changed")) for detail in details]
    return lines


def _both_in_order(before: Graph, after: Graph) -> list[Node]:
    removed_after: dict[int | None, list[Node]] = {}
    survivor = None
    for node in before:
        if node.id in after.nodes:
            survivor = node.id
        else:
            removed_after.setdefault(survivor, []).append(node)
    nodes = removed_after.get(None, [])
    for node in after:
        nodes += [node, *removed_after.get(node.id, ())]
    return nodes


def _node_row(node: Node, mark: Mark | None, name_of: Namer, width: int) -> Text:
    row = line(
        (f"{GLYPHS[mark] if mark else ' '} ", mark or ""),
        (f"{node.id:>{width}} " if width else "", "muted"),
        (node_line(node, name_of), mark if mark and mark != "changed" else ""),
    )
    if mark == "added" and node.origin.made_at:
        return line(row, (f"  # {node.origin.made_at}", "muted"))
    return row


def _id_width(graph: Graph) -> int:
    return len(str(max(graph.nodes, default=0)))
