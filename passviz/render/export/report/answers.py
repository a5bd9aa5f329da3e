"""Builds the report's data for the findings and for each tool's section."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from passviz.analysis.select import failure
from passviz.errors import InputError
from passviz.render import labels
from passviz.render.export.report.node_table import Json
from passviz.render.ink import line
from passviz.render.section import Section, SectionRow
from passviz.render.text.titles import method_label
from passviz.tools import tool_module, tools_with
from passviz.tools.check import findings
from passviz.trace import Finding, Trace

_SECTION_WIDTH = 110  # columns


def finding_entries(trace: Trace) -> list[Json]:
    """Return an entry for each finding. A crash's entry also lists the steps that it made fail."""
    failed, everything = failure(trace), findings(trace)
    broken = [step.id for step in (failed, *trace.ancestors(failed))] if failed else []
    return [
        {
            "severity": found.severity,
            "kind": found.kind,
            "culprit": labels.printable(found.culprit or ""),
            "pattern": labels.printable(found.pattern or ""),
            "method": labels.printable(method_label(trace, found)),
            "message": "\n".join(labels.printable_lines(found.message)),
            "link": _link(trace, found.step, found.graph, _blamed_node(found, everything)),
            "failedSteps": broken if found.kind == "crash" else [],
        }
        for found in everything
    ]


def _blamed_node(found: Finding, everything: list[Finding]) -> int | None:
    """Return the node that a finding's step got wrong. A crash's own node is where it surfaced."""
    causes = (f for f in everything if f.kind != "crash" and f.step == found.step and f.node)
    return next(causes, found).node if found.kind == "crash" and found.culprit else found.node


def section_entries(trace: Trace) -> Iterator[Json]:
    """Yield an entry for each tool that has a `section.py`."""
    for name in tools_with("section"):
        try:
            section = tool_module(name, "section").section(trace, _SECTION_WIDTH)
        except InputError as error:
            section = Section(name, [SectionRow(line((str(error), "failed")))])
        yield {
            "name": name,
            "title": labels.printable(section.title),
            "needsRerun": section.needs_rerun,
            "svg": section.svg,
            "rows": [
                {
                    "parts": _parts(row.text),
                    "drawing": row.drawing,
                    "link": _link(trace, row.step, row.graph, row.node),
                }
                for row in section.rows
            ],
        }


def _link(trace: Trace, step_id: int | None, graph: int | None, node: int | None) -> Json | None:
    """Return the target of a link, looking up the node's graph if it is not given.

    A link that has a node but no step leads to the node's first appearance.
    """
    if step_id is None:
        return {"graph": graph, "node": node} if node else None
    step = trace.step(step_id)
    if node and not graph:
        graphs = dict.fromkeys((step.graph, *trace.touched_graphs(step), *trace.graphs))
        states = (side(step, each) for each in graphs for side in (trace.after, trace.before))
        graph = next((state.info.id for state in states if node in state.nodes), None)
    return {"step": step_id, "graph": graph, "node": node}


def _parts(text: Text) -> list[tuple[str, str]]:
    """Split a line into pieces of text, each with its role."""
    roles = [str(text.style)] * len(text)
    for start, end, style in text.spans:
        roles[start:end] = [str(style)] * len(roles[start:end])
    runs = groupby(zip(text.plain, roles, strict=True), lambda pair: pair[1])
    return [("".join(character for character, _ in run), role) for role, run in runs]
