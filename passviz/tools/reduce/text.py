"""What `passviz reduce` prints, as text and as JSON."""

from __future__ import annotations

from rich.text import Text

from passviz.render.documents import Document
from passviz.render.ink import counted, line
from passviz.render.text.fields import INDENT, NODES_LISTED, field_lines
from passviz.render.text.listing import graph_lines
from passviz.tools.check import fault_document
from passviz.tools.reduce.result import Reduction, exported_graphs, node_count

_WEIGHTS = {
    "own": "",
    "random": ", random weights and inputs",
    "random-with-real-inputs": ", random weights, but the real inputs, which the fault needs",
}


def reduction_lines(reduced: Reduction) -> list[Text]:
    nodes, culprit = node_count(reduced.trace), reduced.culprit
    lines = field_lines("Fault", reduced.fault.summary)
    lines += field_lines("Pass", line((culprit, "failed"))) if culprit else []
    size = f"{counted(nodes, 'node')} of {reduced.nodes_before:,}{_WEIGHTS[reduced.weights]}"
    lines += field_lines("Model", f"{reduced.model}: {size}")
    if nodes <= NODES_LISTED:
        rows = (row for g in exported_graphs(reduced.trace) for row in graph_lines(g, {}))
        lines += [line(INDENT, row) for row in rows]
    if reduced.script:
        verdict = {
            True: line("shows the same fault in a fresh process"),
            False: line(("does NOT show the fault, though `passviz check` does", "warning")),
            None: line("not run"),
        }[reduced.verified]
        lines += field_lines("Script", line(f"{reduced.script}: ", verdict))
    versions = reduced.trace.recipe.versions.items()
    lines += field_lines(
        "Versions", ", ".join(f"{package} {number}" for package, number in versions)
    )
    lines += [row for note in reduced.notes for row in field_lines("Note", note)]
    stopped = " It was stopped, so a smaller model may do." * reduced.stopped
    return [*lines, line((f"{counted(reduced.runs, 'run')}.{stopped}", "muted"))]


def reduction_document(reduced: Reduction) -> Document:
    return {
        "model": str(reduced.model),
        "script": str(reduced.script) if reduced.script else None,
        "verified": reduced.verified,
        "fault": fault_document(reduced.fault),
        "pass": reduced.culprit,
        "nodes_before": reduced.nodes_before,
        "nodes_after": node_count(reduced.trace),
        "weights": reduced.weights,
        "versions": reduced.trace.recipe.versions,
        "runs": reduced.runs,
        "notes": list(reduced.notes),
        "stopped": reduced.stopped,
    }
