"""A step as a unified diff of the graph's code. Lines are paired by node identity, not by text."""

from __future__ import annotations

from itertools import count

from passviz.analysis.diff import Changed, diff, later_values
from passviz.render.changes import change_lines
from passviz.render.labels import namer, node_line
from passviz.trace import Graph, Trace
from passviz.tui.listings.lines import LazyLines, Line, Listing, line
from passviz.tui.state.navigation import Place

_CONTEXT = 3
_MOST_WRAPPED = 60  # lines
_WIDTH = 300  # as far as the pane scrolls sideways

_Row = tuple[str, int]  # a sign, and a node's id or the count of nodes left out


def code_diff(trace: Trace, here: Place) -> Listing:
    """Where the step changed nothing, the whole graph."""
    step = trace.step(here.step)
    before, after = trace.before(step, here.graph), trace.after(step, here.graph)
    effect = diff(trace, step, here.graph)
    changed = {change.after.id: change for change in effect.changed}
    gone = {node.id for node in effect.removed} | changed.keys()
    new = {node.id for node in effect.added} | changed.keys()
    moved = {i for i, change in changed.items() if "position" in change.fields}
    ids, later = list(after.nodes), later_values(trace, step, here.graph)
    rows = _hunks(ids, new, _old_lines(before, after, gone, moved)) if gone or new else None

    def make(index: int) -> Line:
        sign, node_id = rows[index] if rows else (" ", ids[index])
        if sign == "⋯":
            return line((f"⋯ {node_id:,} unchanged", "muted"))
        side, other = (before, after) if sign == "-" else (after, before)
        code = node_line(side.nodes[node_id], namer(side, other), later if side is after else None)
        text = f"{sign} {code}"
        place = here._replace(node=node_id)
        if sign == "+":
            return line(
                (text, "added"), (_unseen(changed.get(node_id)), "muted"), place=place, hang=4
            )
        return line((text, "removed" if sign == "-" else ""), place=place, hang=4)

    lines = LazyLines(len(rows or ids), make)
    return Listing(lines, _WIDTH if len(lines) > _MOST_WRAPPED else None, marks_links=False)


def _old_lines(
    before: Graph, after: Graph, gone: set[int], moved: set[int]
) -> dict[int, list[int]]:
    """For a position in the new graph, the nodes whose old lines go ahead of it."""
    old_ids = list(before.nodes)
    was, now = dict(zip(old_ids, count())), dict(zip(after.nodes, count()))
    ahead_of: dict[int, list[int]] = {}
    position = 0
    for node_id in sorted(gone, key=was.__getitem__):
        previous = old_ids[was[node_id] - 1] if was[node_id] else None
        if node_id in now and node_id not in moved:
            position = now[node_id]
        elif previous in now and previous not in moved:
            position = now[previous] + 1
        ahead_of.setdefault(position, []).append(node_id)
    return ahead_of


def _hunks(ids: list[int], new: set[int], old_lines: dict[int, list[int]]) -> list[_Row]:
    spots = {*old_lines, *(index for index, node_id in enumerate(ids) if node_id in new)}
    near = {index for spot in spots for index in range(spot - _CONTEXT, spot + _CONTEXT + 1)}
    rows: list[_Row] = []
    done = 0
    for index in sorted(i for i in near | {len(ids)} if 0 <= i <= len(ids)):
        if index > done:
            rows.append(("⋯", index - done))
        rows += [("-", node_id) for node_id in old_lines.get(index, ())]
        if index < len(ids):
            rows.append(("+" if ids[index] in new else " ", ids[index]))
        done = index + 1
    return rows


def _unseen(change: Changed | None) -> str:
    """The differences that a line of code does not show, as a comment."""
    hidden = ("dialect", "strides", "meta", "value", "position")
    fields = tuple(name for name in change.fields if name in hidden) if change else ()
    if change is None or not fields:
        return ""
    return "  # " + "; ".join(change_lines(change._replace(fields=fields), str))
