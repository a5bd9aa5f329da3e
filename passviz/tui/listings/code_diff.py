"""Shows a step as a unified diff of the graph's code, pairing lines by node id, not by text."""

from __future__ import annotations

from itertools import count

from passviz.analysis.diff import Changed, diff, later_values
from passviz.render.changes import change_lines
from passviz.render.labels import namer, node_line
from passviz.trace import Graph, Trace
from passviz.tui.listings.lines import LazyLines, Line, Listing, line
from passviz.tui.state.navigation import Place

_CONTEXT = 3
_MAX_WRAPPED = 60  # a listing with more lines than this scrolls sideways instead of wrapping
_WIDTH = 300  # how far the pane can scroll sideways

_Row = tuple[str, int]  # a diff sign, and a node id or the number of omitted nodes


def code_diff(trace: Trace, here: Place) -> Listing:
    """Return the diff of a step, or the whole graph if the step changed nothing."""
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
                (text, "added"),
                (_hidden_changes(changed.get(node_id)), "muted"),
                place=place,
                hang=4,
            )
        return line((text, "removed" if sign == "-" else ""), place=place, hang=4)

    lines = LazyLines(len(rows or ids), make)
    first = next((index for index, (sign, _) in enumerate(rows or ()) if sign in "+-"), 0)
    return Listing(
        lines, _WIDTH if len(lines) > _MAX_WRAPPED else None, marks_links=False, top=first
    )


def _old_lines(
    before: Graph, after: Graph, gone: set[int], moved: set[int]
) -> dict[int, list[int]]:
    """Map each position in the new graph to the nodes whose old lines are shown just before it."""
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


def _hidden_changes(change: Changed | None) -> str:
    """Return a comment that lists the differences that a line of code does not show."""
    hidden = ("dialect", "strides", "meta", "value", "position")
    fields = tuple(name for name in change.fields if name in hidden) if change else ()
    if change is None or not fields:
        return ""
    return "  # " + "; ".join(change_lines(change._replace(fields=fields), str))
