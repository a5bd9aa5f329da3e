"""Fills the report's HTML template with its data, style sheet and scripts."""

from __future__ import annotations

import gzip
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

import msgspec

from passviz.analysis.select import first_stop
from passviz.outputs import OutputKind
from passviz.render.export import geometry
from passviz.render.export.picture import LATER_LEGEND
from passviz.render.export.report.answers import finding_entries, section_entries
from passviz.render.export.report.node_table import Json, node_table
from passviz.render.export.report.step_pages import StepPages, tree_rows
from passviz.render.export.selection import ExportOptions
from passviz.render.labels import GLYPHS, printable
from passviz.render.steps import step_label, step_summary
from passviz.render.text.titles import run_facts
from passviz.render.theme import COLOURS, Theme
from passviz.tools.check import unchecked
from passviz.trace import Step, Trace

_SCRIPTS = (
    "dom",
    "graphs",
    "query",
    "neighbours",
    "canvas",
    "tree",
    "panel",
    "search",
    "answers",
    "keys",
    "app",
)
_PASSES_WITHOUT_SCRIPTS = 500

REPORT = OutputKind.starting_with(
    "a passviz report", "<!doctype html>.* · passviz</title>\n<style>\n:root".encode()
)


def to_html(
    trace: Trace, step: Step | None, graph: int | None, theme: Theme, options: ExportOptions
) -> bytes:
    """Return the HTML report of a trace, which opens at `step` and `graph`."""
    data = msgspec.json.encode(_data(trace, step or first_stop(trace), graph, options))
    passes = [s for s in trace.steps if s.kind == "pass" and s.status != "unchanged"]
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    page = Template(_asset("page.html")).substitute(
        title=escape(printable(trace.recipe.title)),
        scheme="dark" if theme.dark else "light",
        colours="".join(f"--{name}:{getattr(theme, name)};" for name in COLOURS),
        style=_asset("page.css"),
        passes="".join(
            f"<li>{escape(step_label(each))} {escape(step_summary(trace, each))}</li>\n"
            for each in passes[:_PASSES_WITHOUT_SCRIPTS]
        ),
        # Compressed, the data is a tenth of the size, and base64 cannot be mistaken for markup.
        data=b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode(),
        script=script,
        digest=b64encode(sha256(script.encode()).digest()).decode(),  # allows only this script
    )
    return page.encode()


def _data(trace: Trace, start: Step | None, graph: int | None, options: ExportOptions) -> Json:
    nodes, findings, sections = node_table(trace), finding_entries(trace), [*section_entries(trace)]
    rows = (*findings, *(row for section in sections for row in section["rows"]))
    linked = [
        (start.id if start else 0, graph),
        *((link["step"], link["graph"]) for row in rows if "step" in (link := row["link"] or {})),
        *(run[:2] for run in nodes["appearances"]),
    ]
    steps = StepPages(trace, options, start, linked)
    return {
        "headline": _headline(trace),
        "start": start and {"step": start.id, "graph": graph, "unfolded": options.unfolded},
        "glyphs": {**GLYPHS, "replaced": geometry.REPLACED_BY},
        "laterLegend": LATER_LEGEND,
        "metrics": {
            "boxWidth": geometry.BOX_WIDTH,
            "padding": geometry.BOX_PADDING,
            "lineHeight": geometry.LINE_HEIGHT,
            "lineLength": geometry.LINE_LENGTH,
            "arrow": geometry.ARROW,
        },
        "top": tree_rows(trace, None),
        "steps": steps.pages,
        "drawings": steps.drawings,
        "nodes": nodes,
        "findings": findings,
        "notes": [printable(note) for note in trace.notes],
        "unchecked": unchecked(trace),
        "sections": sections,
    }


def _headline(trace: Trace) -> str:
    parts = run_facts(trace)
    if trace.outcome is None:
        parts.append("the trace is incomplete")
    elif trace.outcome.status != "done":
        parts.append(f"the lowering {trace.outcome.status}")
    return printable(" · ".join(parts))


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")
