"""Formats the result of `passviz reduce` as text and as JSON."""

from __future__ import annotations

from rich.text import Text

from passviz.render.documents import Document
from passviz.render.ink import counted, line
from passviz.render.text.fields import INDENT, NODES_LISTED, field_lines
from passviz.render.text.listing import graph_lines
from passviz.tools.check import fault_document
from passviz.tools.reduce.result import Reduction, Repro, exported_graphs, node_count


def reduction_lines(reduced: Reduction) -> list[Text]:
    nodes, culprit = node_count(reduced.trace), reduced.culprit
    lines = field_lines("Fault", reduced.fault.summary)
    lines += field_lines("Pass", line((culprit, "failed"))) if culprit else []
    lines += field_lines("Pattern", reduced.fault.pattern) if reduced.fault.pattern else []
    size = f"{counted(nodes, 'node')} of {reduced.nodes_before:,}"
    size += f", from {reduced.method}" if reduced.method not in (None, "forward") else ""
    lines += field_lines("Model", f"{reduced.model}: {size}" if reduced.model else size)
    if nodes <= NODES_LISTED:
        rows = (row for g in exported_graphs(reduced.trace) for row in graph_lines(g, {}))
        lines += [line(INDENT, row) for row in rows]
    lines += field_lines("Values", _values(reduced))
    lines += _repro_lines("Script", reduced.script, "shows the same fault in a fresh process")
    lines += _repro_lines("Test", reduced.test, "fails because of the same fault")
    versions = reduced.trace.recipe.versions.items()
    lines += field_lines("Versions", ", ".join(f"{name} {number}" for name, number in versions))
    lines += [row for note in reduced.notes for row in field_lines("Note", note)]
    stopped = " The search was interrupted, so a smaller model may exist." * reduced.stopped
    return [*lines, line((f"{counted(reduced.runs, 'run')}.{stopped}", "muted"))]


def _values(reduced: Reduction) -> Text:
    if reduced.keep_values:
        return line(("The weights and inputs are your own, as --keep-values asks.", "warning"))
    if real := ", ".join(_real_tensors(reduced)):
        text = f"The fault needs your real values for {real}. Any other tensors are random."
        return line((text, "warning"))
    return line("All weights and inputs are random. None of yours are in the files.")


def _real_tensors(reduced: Reduction) -> list[str]:
    return [*reduced.real.weights, *reduced.real.inputs]


def _repro_lines(title: str, repro: Repro | None, shown: str) -> list[Text]:
    if repro is None:
        return []
    verdict = {
        True: line(shown),
        False: line(("does NOT show the fault, although `passviz check` does", "warning")),
        None: line("not run"),
    }[repro.verified]
    return field_lines(title, line(f"{repro.path}: ", verdict))


def reduction_document(reduced: Reduction) -> Document:
    return {
        "model": str(reduced.model) if reduced.model else None,
        "script": str(reduced.script.path) if reduced.script else None,
        "verified": reduced.script.verified if reduced.script else None,
        "test": str(reduced.test.path) if reduced.test else None,
        "test_verified": reduced.test.verified if reduced.test else None,
        "method": reduced.method,
        "fault": fault_document(reduced.fault),
        "pass": reduced.culprit,
        "pattern": reduced.fault.pattern,
        "nodes_before": reduced.nodes_before,
        "nodes_after": node_count(reduced.trace),
        "weights": reduced.weights,
        "real_tensors": _real_tensors(reduced),
        "versions": reduced.trace.recipe.versions,
        "runs": reduced.runs,
        "notes": list(reduced.notes),
        "stopped": reduced.stopped,
    }
