"""Formats graphs and diffs as lines of code."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from rich.text import Text

from passviz.analysis.diff import Diff, Mark
from passviz.analysis.match_folds import MatchFold
from passviz.render.changes import change_lines
from passviz.render.ink import counted, line
from passviz.render.labels import GLYPHS, LATER, Namer, layout_text, namer, node_line, value_text
from passviz.render.step_graph import order_with_ghosts
from passviz.trace import Graph, Node, Value

_LABEL_WIDTH = 90


def graph_lines(
    graph: Graph, marks: Mapping[int, Mark], later: Mapping[int, Value] | None = None
) -> list[Text]:
    """Format a graph with one line per node. `later` is the result of `later_values`."""
    name_of, width, later = namer(graph), _id_width(graph), later or {}
    lines = [_node_row(node, marks.get(node.id), name_of, width, later) for node in graph]
    return lines + _legend(later.keys() & graph.nodes.keys())


def diff_lines(
    before: Graph,
    after: Graph,
    diff: Diff,
    with_ids: bool = True,
    folds: Sequence[MatchFold] = (),
    later: Mapping[int, Value] | None = None,
) -> list[Text]:
    """Format the marked nodes in program order, with removed nodes at their old positions."""
    old_name, new_name, later = namer(before, after), namer(after, before), later or {}
    width = max(_id_width(before), _id_width(after)) if with_ids else 0
    changes = {change.after.id: change for change in diff.changed}
    fold_of = {member: fold for fold in folds for member in fold.members}
    lines = []
    for node_id in order_with_ghosts(before, after, before.nodes.keys() - after.nodes.keys()):
        node = after.nodes.get(node_id) or before.nodes[node_id]
        if fold := fold_of.get(node.id):
            lines += _fold_rows(fold, before, width) if node.id == fold.members[-1] else []
        elif mark := diff.marks.get(node.id):
            name_of = old_name if mark == "removed" else new_name
            lines.append(_node_row(node, mark, name_of, width, later))
        if node.id in changes:
            details = change_lines(changes[node.id], new_name, old_name)
            lines += [line(" " * (width + 5), (detail, "changed")) for detail in details]
    return lines + _legend(later.keys() & diff.marks.keys())


def _fold_rows(fold: MatchFold, before: Graph, width: int) -> list[Text]:
    head = f"{GLYPHS['removed']} {'▸':>{width}} {fold.label(_LABEL_WIDTH)}"
    rows = [line((head, "removed"), (f"  to {fold.partition.name}" if fold.partition else "", ""))]
    for word, ids in (("inputs", fold.inputs), ("outputs", fold.outputs)):
        nodes = [before.nodes[i] for i in ids if i in before.nodes]
        named = [f"{n.name}: {value_text(n.val)}" for n in nodes if not n.is_weight]
        if weights := len(nodes) - len(named):
            named.append(counted(weights, "weight"))
        if named:
            rows.append(line(" " * (width + 5), (f"{word} ", "muted"), ", ".join(named)))
    return rows


def _legend(known_later: Collection[int]) -> list[Text]:
    text = (
        f'{LATER} marks a value that is not in meta["val"]: it is set later, or was seen in a run.'
    )
    return [line(), line((text, "muted"))] if known_later else []


def _node_row(
    node: Node, mark: Mark | None, name_of: Namer, width: int, later: Mapping[int, Value]
) -> Text:
    row = line(
        (f"{GLYPHS[mark] if mark else ' '} ", mark or ""),
        (f"{node.id:>{width}} " if width else "", "muted"),
        (node_line(node, name_of, later), mark if mark and mark != "changed" else ""),
    )
    layout = "" if node.op == "output" else layout_text(node.val)
    remarks = ", ".join(filter(None, (layout, node.origin.made_at if mark == "added" else None)))
    return line(row, (f"  # {remarks}", "muted")) if remarks else row


def _id_width(graph: Graph) -> int:
    return len(str(max(graph.nodes, default=0)))
