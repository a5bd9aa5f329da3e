"""What `check`, `why`, `bisect` and `reduce` have found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from passviz.analysis.corner.fault import Fault
from passviz.analysis.corner.results import Bisection, Reduction, node_count
from passviz.analysis.timing import Timing
from passviz.analysis.why import Case
from passviz.protocol.why import Answer
from passviz.render.documents import Document
from passviz.trace import Finding


def bisection_document(found: Bisection) -> Document:
    step = found.step
    return {
        "pass": found.culprit,
        "step": step.id if step else None,
        "runs": found.runs,
        "answer": found.answer,
        "fault": _fault_document(found.fault),
        "key": step.key if step else None,
        "rewrite": bool(step and step.kind == "rewrite"),
        "rewrite_runs": found.rewrite_runs,
        "switch": found.switch or None,
        "required": bool(found.required and not found.cure),
        "notes": list(found.notes),
        "stopped": found.stopped,
    }


def reduction_document(reduced: Reduction) -> Document:
    return {
        "model": str(reduced.model),
        "script": str(reduced.script) if reduced.script else None,
        "verified": reduced.verified,
        "fault": _fault_document(reduced.fault),
        "pass": reduced.culprit,
        "nodes_before": reduced.nodes_before,
        "nodes_after": node_count(reduced.trace),
        "weights": reduced.weights,
        "versions": reduced.trace.recipe.versions,
        "runs": reduced.runs,
        "notes": list(reduced.notes),
        "stopped": reduced.stopped,
    }


def _fault_document(fault: Fault | None) -> Document | None:
    return {"kind": fault.kind, "message": fault.summary} if fault else None


def check_document(found: Sequence[Finding], gaps: Sequence[str], timing: Timing) -> Document:
    return {
        "findings": [
            {
                "kind": finding.kind,
                "severity": finding.severity,
                "step": finding.step,
                "pass": finding.culprit,
                "node": finding.node,
                "message": finding.message,
            }
            for finding in found
        ],
        "unchecked": list(gaps),
        "time": {
            "seconds": timing.seconds,
            "idle_seconds": timing.idle_seconds,
            "passes": [asdict(row) for row in timing.passes],
        },
    }


def why_document(case: Case, answer: Answer) -> Document:
    return {
        "pass": case.step.name if case.step else answer.by,
        "node": case.node.id,
        "reason": answer.reason,
        "at": answer.at,
        "name": case.node.name,
        "step": case.step.id if case.step else None,
        "verdict": answer.verdict,
        "conditions": [
            {
                "at": each.at,
                "path": each.path,
                "function": each.function,
                "code": "\n".join(each.code),
                "facts": list(each.facts),
                "values": dict(each.values),
            }
            for each in answer.conditions
        ],
        "details": list(answer.details),
    }
