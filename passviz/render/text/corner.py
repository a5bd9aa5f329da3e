"""What `passviz bisect` and `passviz reduce` print."""

from __future__ import annotations

import shlex

from rich.text import Text

from passviz.analysis.corner.fault import Fault
from passviz.analysis.corner.results import Bisection, Reduction, exported_graphs, node_count
from passviz.analysis.diff import diff
from passviz.analysis.select import node_at
from passviz.render.ink import counted, line
from passviz.render.labels import printable_lines
from passviz.render.text.details import location
from passviz.render.text.listing import diff_lines, graph_lines
from passviz.trace import Step, Trace

_ANSWERS = {
    "absent": "The fault is absent.",
    "no-pass": "The fault is there with every pass off that might bring it and can be spared.",
    "comes-and-goes": "The fault comes and goes, so it cannot be bisected.",
    "cannot-tell": "It cannot be told which pass brings the fault.",
}
_WEIGHTS = {
    "own": "",
    "random": ", random weights and inputs",
    "random-with-real-inputs": ", random weights, but the real inputs, which the fault needs",
}
_NODES_LISTED = 20
_INDENT = " " * 9


def bisection_lines(found: Bisection) -> list[Text]:
    lines = _field("Fault", found.fault.summary) if found.fault else []
    if found.culprit:
        lines += _field("Pass", line((found.culprit, "failed")))
    else:
        lines.append(line((_ANSWERS[found.answer], "title")))
    if found.step:
        lines += _step_lines(found.trace, found.step, found.fault)
    if found.cure:
        lines += _field("Switch", f"--switch {shlex.quote(found.switch)} was tried, and avoids it.")
    elif found.required:
        lines += _field("Switch", f"{found.culprit} is required. Without it:\n{found.required}")
    lines += [row for note in found.notes for row in _field("Note", note)]
    further = f", and {found.rewrite_runs} more for the rewrite" if found.rewrite_runs else ""
    stopped = " It was stopped before it had finished." * found.stopped
    return [*lines, line((f"{counted(found.runs, 'run')}{further}.{stopped}", "muted"))]


def reduction_lines(reduced: Reduction) -> list[Text]:
    nodes, culprit = node_count(reduced.trace), reduced.culprit
    lines = _field("Fault", reduced.fault.summary)
    lines += _field("Pass", line((culprit, "failed"))) if culprit else []
    size = f"{counted(nodes, 'node')} of {reduced.nodes_before:,}{_WEIGHTS[reduced.weights]}"
    lines += _field("Model", f"{reduced.model}: {size}")
    if nodes <= _NODES_LISTED:
        rows = (row for g in exported_graphs(reduced.trace) for row in graph_lines(g, {}))
        lines += [line(_INDENT, row) for row in rows]
    if reduced.script:
        verdict = {
            True: line("shows the same fault in a fresh process"),
            False: line(("does NOT show the fault, though `passviz check` does", "warning")),
            None: line("not run"),
        }[reduced.verified]
        lines += _field("Script", line(f"{reduced.script}: ", verdict))
    versions = reduced.trace.recipe.versions.items()
    lines += _field("Versions", ", ".join(f"{package} {number}" for package, number in versions))
    lines += [row for note in reduced.notes for row in _field("Note", note)]
    stopped = " It was stopped, so a smaller model may do." * reduced.stopped
    return [*lines, line((f"{counted(reduced.runs, 'run')}.{stopped}", "muted"))]


def _step_lines(trace: Trace, step: Step, fault: Fault | None) -> list[Text]:
    is_rewrite = step.kind == "rewrite"
    lines = _field("Rewrite" if is_rewrite else "Step", f"step {step.id}, {step.key}")
    if at := (step.error.at if step.error else None) or step.at:
        lines.append(line(_INDENT, location(trace, at)))
    if is_rewrite:
        rows = diff_lines(trace.before(step), trace.after(step), diff(trace, step))
        lines += [line(_INDENT, row) for row in rows[:_NODES_LISTED]]
        if rows[_NODES_LISTED:]:
            lines.append(line(_INDENT, (f"… `passviz diff --step {step.id}` has it all", "muted")))
    elif fault and fault.node and (node := node_at(trace, fault.node, step)):
        lines += _field("Node", f"{node.name} ({node.target})")
    return lines


def _field(title: str, value: str | Text) -> list[Text]:
    first, *rest = printable_lines(value) if isinstance(value, str) else [value]
    return [line((title.ljust(len(_INDENT)), "title"), first), *(line(_INDENT, r) for r in rest)]
