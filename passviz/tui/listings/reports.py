"""Builds the drawer's listings: node history, run comparison, printed output and tool sections."""

from __future__ import annotations

from pathlib import Path

from rich.text import Text

from passviz.analysis.compare import compare
from passviz.analysis.divergence import Divergence, first_divergence
from passviz.analysis.lineage import Event, blame, events
from passviz.analysis.subgraphs import last_step_of
from passviz.files import tail
from passviz.render.section import Section, SectionRow
from passviz.render.text.blame import event_details, event_line, origin_lines
from passviz.render.text.compare import brief_lines, divergence_lines
from passviz.session.recipes import names_code
from passviz.tools import tool_module, tools_with
from passviz.tools.check import open_gaps
from passviz.tools.check.progress import errors_change
from passviz.trace import Node, Trace
from passviz.tui.listings.lines import LazyLines, Line, Listing, line, tinted
from passviz.tui.state.navigation import Place

_MAX_EVENTS = 300
_CAPTION = "A is the previous run, B is this run"
_MAX_LINES = 1000
_TAIL_BYTES = 1 << 18


def history_listing(trace: Trace, node: Node) -> Listing:
    found = blame(trace, node)
    lines = list(map(Line, origin_lines(found)))
    if (left_out := len(found.history) - _MAX_EVENTS) > 0:
        lines.append(line((f"… {left_out:,} earlier events, which `passviz blame` lists", "muted")))
    for event in found.history[-_MAX_EVENTS:]:
        lines.append(Line(event_line(trace, event), place_of(event)))
        lines += [line("  ", detail, hang=4) for detail in event_details(trace, event)]
    if not found.history:
        lines.append(line("No step changed it."))
    return Listing(lines, caption=f"the history of {node.name}")


def place_of(event: Event) -> Place:
    return Place(event.step.id, event.graph, event.node.id)


def comparison_listing(a: Trace, b: Trace) -> Listing:
    totals = {name: tool_module(name, "section").totals for name in tools_with("section")}
    comparison = compare(a, b, totals)
    lines = brief_lines(comparison)
    if change := errors_change(a, b):
        lines.insert(0, change + ", but not everything was checked" * bool(open_gaps(b)))
    return _linked(list(map(Line, lines)), comparison.divergence)


def divergence_listing(a: Trace, b: Trace) -> Listing | None:
    """List the first difference between the runs while B is running, if there is one yet."""
    divergence = first_divergence(a, b)
    if divergence is None:
        return None
    rest = line(("The totals and the final graphs follow when the run ends.", "muted"))
    return _linked([*map(Line, divergence_lines(divergence)), rest], divergence)


def _linked(lines: list[Line], divergence: Divergence | None) -> Listing:
    if divergence and divergence.b:
        headline, place = divergence_lines(divergence)[0], Place(divergence.b.id)
        lines = [Line(row.text, place) if row.text == headline else row for row in lines]
    return Listing(lines[:_MAX_LINES], caption=_CAPTION)


def output_listing(log_path: Path | None) -> Listing:
    if log_path is None:
        return Listing(
            [line(("Traces do not store printed output. Press r to run again.", "muted"))]
        )
    try:
        with log_path.open("rb") as log:
            rows = tail(log, _TAIL_BYTES).splitlines()
            skipped = log.tell() > _TAIL_BYTES
    except OSError:
        return Listing([line(("The output of that run is gone.", "muted"))])
    if not rows:
        return Listing([line(("The passes have printed nothing.", "muted"))])
    lines = LazyLines(len(rows), lambda i: line(Text.from_ansi(rows[i]).plain.expandtabs()))
    caption = f"the last {_TAIL_BYTES >> 10} KiB" if skipped else ""
    return Listing(lines, max(map(len, rows)) + 2, len(rows) - 1, caption)


def section_listing(trace: Trace, section: Section, rerun_action: str) -> Listing:
    """List a tool's result. If the trace lacks the tool's data, add a line that offers to record
    it.
    """
    lines, last = [], None
    for row in section.rows:
        target = row.step, row.graph, row.node
        indent = len(row.text.plain) - len(row.text.plain.lstrip())
        # Of consecutive rows with the same target, only the first is a link. Diagram rows do not
        # wrap.
        place = None if target == last else _row_place(trace, row)
        lines.append(Line(row.text, place, indent + 2, Text() if row.drawing else None))
        last = target
    if section.needs_rerun and names_code(trace.recipe):
        offer = Line(
            tinted("Press enter to run the lowering again and record the missing data", "key")
        )
        lines.insert(1, offer._replace(action=rerun_action))
        return Listing(lines, cursor=1, caption=section.title)
    return Listing(lines, caption=section.title)


def _row_place(trace: Trace, row: SectionRow) -> Place | None:
    """Return the target of a row. Without a step, it is the last step with its node or graph."""
    if row.step is not None:
        return Place(row.step, row.graph, row.node)
    if not trace.steps or (row.graph is None and row.node is None):
        return None
    history = events(trace, row.node) if row.node is not None else []
    own = [event for event in history if row.graph in (None, event.graph)]
    if own and own[-1].edit.after is None:
        return place_of(own[-1])
    return Place(last_step_of(trace, row.graph).id, row.graph, row.node)
