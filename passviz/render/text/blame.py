"""Formats a node's history as text."""

from __future__ import annotations

from rich.text import Text

from passviz.analysis.diff import Changed, Mark
from passviz.analysis.lineage import Blame, Event, EventKind, replacements
from passviz.analysis.pass_runs import owning_step
from passviz.analysis.subgraphs import destinations
from passviz.render.changes import change_lines
from passviz.render.ink import line
from passviz.render.labels import GLYPHS, namer, value_text
from passviz.render.steps import step_label
from passviz.render.text.details import location
from passviz.trace import Node, Trace

_MARKS: dict[EventKind, Mark] = {
    "made": "added",
    "changed": "changed",
    "delegated": "matched",
    "removed": "removed",
}
_ORIGINALS_SHOWN = 8
_DETAIL_WIDTH = 200  # longer details are truncated; `passviz diff` prints them in full


def blame_lines(trace: Trace, blame: Blame) -> list[Text]:
    node = blame.node
    lines = [line((node.name, "title"), f": {_description(node)}", (f"  node {node.id}", "muted"))]
    lines += [line(), *origin_lines(blame), line()]
    width = len(str(len(trace.steps)))
    for event in blame.history:
        lines.append(line((f"{event.step.id:>{width}} ", "muted"), event_line(trace, event)))
        lines += [line(" " * (width + 3), detail) for detail in event_details(trace, event)]
    return lines if blame.history else [*lines, line("No step changed it.")]


def event_line(trace: Trace, event: Event) -> Text:
    """Format an event, as in `+ BroadcastArgsPass made repeat: f32[1,4] = aten.repeat.default`."""
    mark = _MARKS[event.event]
    owner = owning_step(trace, event.step)
    what = f": {_description(event.node)}" if event.event == "made" else ""
    if event.event == "removed" and (made := replacements(trace, event)):
        what = f", replaced by {', '.join(each.node.name for each in made)}"
    if event.event == "delegated":
        partition = destinations(trace)[event.node.id]
        what = f" to {partition.name}" + (f" ({partition.backend})" if partition.backend else "")
    return line(
        (f"{GLYPHS[mark]} ", mark),
        (step_label(owner), "title"),
        (f" {event.event} ", mark),
        event.node.name + what,
        ("  (result discarded)" if owner.discarded else "", "warning"),
    )


def origin_lines(blame: Blame) -> list[Text]:
    lines = [line(("Model source: ", "muted"), blame.model_source or "unknown")]
    for node in blame.originals[:_ORIGINALS_SHOWN]:
        module = f"  in {node.origin.module}" if node.origin.module else ""
        exported = f"{node.name}: {_description(node)}"
        lines.append(line(("Exported as:  ", "muted"), exported, (module, "muted")))
    if len(blame.originals) > _ORIGINALS_SHOWN:
        lines.append(line((f"… and {len(blame.originals) - _ORIGINALS_SHOWN:,} more", "muted")))
    return lines


def event_details(trace: Trace, event: Event) -> list[Text]:
    details: list[Text] = []
    edit = event.edit
    if edit.before and edit.after:
        graphs = trace.before(event.step, event.graph), trace.after(event.step, event.graph)
        change = Changed(edit.before, edit.after, edit.fields)
        details += map(line, change_lines(change, namer(*reversed(graphs)), namer(*graphs)))
    for detail in details:
        detail.truncate(_DETAIL_WIDTH, overflow="ellipsis")
    return details + ([location(trace, event.at)] if event.at else [])


def _description(node: Node) -> str:
    return f"{value_text(node.val)} = {node.target if 'call_' in node.op else node.op}"
