"""Formats the result of `passviz bisect` as text and as JSON."""

from __future__ import annotations

import shlex

from rich.text import Text

from passviz.analysis.diff import diff
from passviz.analysis.select import node_at
from passviz.render.documents import Document
from passviz.render.ink import counted, line
from passviz.render.text.details import location
from passviz.render.text.fields import INDENT, NODES_LISTED, field_lines
from passviz.render.text.listing import diff_lines
from passviz.render.text.titles import method_label
from passviz.tools.bisect.result import Bisection
from passviz.tools.bisect.suspects import is_outside_passes
from passviz.tools.check import Fault, fault_document
from passviz.trace import Step, Trace

_ANSWERS = {
    "absent": "No fault was found.",
    "no-pass": "The fault stays with every optional pass that might cause it switched off.",
    "comes-and-goes": "The result differs between identical runs, so it cannot be bisected.",
    "cannot-tell": "The trials could not show which pass, if any, is at fault.",
}


def bisection_lines(found: Bisection) -> list[Text]:
    lines = field_lines("Fault", found.fault.summary) if found.fault else []
    if found.culprit:
        lines += field_lines("Pass", line((found.culprit, "failed")))
        if pattern := _pattern(found):
            lines += field_lines("Pattern", line((pattern, "failed")))
    else:
        fault = found.fault if found.answer == "no-pass" else None
        is_sure = fault and (fault.is_in_model or is_outside_passes(found.trace, fault))
        answer = "No pass causes the fault." if is_sure else _ANSWERS[found.answer]
        if found.gaps:
            answer += " Inconclusive: not everything was checked."
        lines.append(line((answer, "title")))
    if found.step:
        if method := method_label(found.trace, found.step):
            lines += field_lines("Method", method)
        lines += _step_lines(found.trace, found.step, found.fault)
    if found.switch:
        tried = f"--switch {shlex.quote(found.switch)} was tried, and avoids it."
        gaps = [f"Not checked, with or without the switch: {gap}" for gap in found.unchecked]
        passed = "The lowering then passes every check" + (" that can be made." if gaps else ".")
        lines += field_lines("Switch", "\n".join([tried, passed, *gaps]))
    elif found.workaround:
        lines += field_lines("Switch", _unsafe_workaround(found))
    elif not found.has_switch:
        lines += field_lines("Switch", f"{found.culprit} cannot be switched off.")
    elif found.why_required:
        lines += field_lines(
            "Switch", f"{found.culprit} is required. Without it:\n{found.why_required}"
        )
    lines += [row for note in found.notes for row in field_lines("Note", note)]
    further = f", and {found.rewrite_runs} more for the rewrite" if found.rewrite_runs else ""
    stopped = " The search was interrupted." * found.stopped
    return [*lines, line((f"{counted(found.runs, 'run')}{further}.{stopped}", "muted"))]


def _pattern(found: Bisection) -> str | None:
    if found.step and found.step.pattern:
        return found.step.pattern
    return found.fault.pattern if found.fault and found.culprit == found.fault.culprit else None


def _unsafe_workaround(found: Bisection) -> str:
    off = ", ".join(found.workaround)
    return f"None is recommended. The fault is gone without {off}, but {found.why_unsafe}"


def _step_lines(trace: Trace, step: Step, fault: Fault | None) -> list[Text]:
    is_rewrite = step.kind == "rewrite"
    lines = field_lines("Rewrite" if is_rewrite else "Step", f"step {step.id}, {step.key}")
    if at := (step.error.at if step.error else None) or step.at:
        lines.append(line(INDENT, location(trace, at)))
    if is_rewrite:
        rows = diff_lines(trace.before(step), trace.after(step), diff(trace, step))
        lines += [line(INDENT, row) for row in rows[:NODES_LISTED]]
        if rows[NODES_LISTED:]:
            lines.append(
                line(INDENT, (f"… `passviz diff --step {step.id}` shows the rest", "muted"))
            )
    elif fault and fault.node and (node := node_at(trace, fault.node, step)):
        lines += field_lines("Node", f"{node.name} ({node.target})")
    return lines


def bisection_document(found: Bisection) -> Document:
    step = found.step
    return {
        "verdict": found.verdict,
        "pass": found.culprit,
        "pattern": _pattern(found) if found.culprit else None,
        "step": step.id if step else None,
        "method": found.trace.method_of(step) if step else None,
        "runs": found.runs,
        "answer": found.answer,
        "fault": fault_document(found.fault),
        "key": step.key if step else None,
        "rewrite": bool(step and step.kind == "rewrite"),
        "rewrite_runs": found.rewrite_runs,
        "switch": found.switch or None,
        "required": not found.has_switch or bool(found.why_required and not found.workaround),
        "notes": [*found.notes, *[_unsafe_workaround(found)] * bool(found.why_unsafe)],
        "stopped": found.stopped,
    }
