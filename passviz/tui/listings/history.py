"""A node's history, with each event a link to its step."""

from __future__ import annotations

from passviz.analysis.lineage import Event, blame
from passviz.render.text.blame import event_details, event_line, origin_lines
from passviz.trace import Node, Trace
from passviz.tui.listings.lines import Line, Listing, line
from passviz.tui.state.place import Place

_MOST_EVENTS = 300


def history_listing(trace: Trace, node: Node) -> Listing:
    found = blame(trace, node)
    lines = list(map(Line, origin_lines(found)))
    if (left_out := len(found.history) - _MOST_EVENTS) > 0:
        lines.append(line((f"… {left_out:,} earlier events, which `passviz blame` lists", "muted")))
    for event in found.history[-_MOST_EVENTS:]:
        lines.append(Line(event_line(trace, event), place_of(event)))
        lines += [line("  ", detail, hang=4) for detail in event_details(trace, event)]
    if not found.history:
        lines.append(line("No step changed it."))
    return Listing(lines, caption=f"the history of {node.name}")


def place_of(event: Event) -> Place:
    return Place(event.step.id, event.graph, event.node.id)
