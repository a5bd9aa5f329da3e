"""The message of `passviz.assert_clean`."""

from __future__ import annotations

from passviz.analysis.select import node_at
from passviz.tools.check.result import checker_crashed, findings, unchecked
from passviz.trace import Finding, Trace


def why_not_clean(trace: Trace) -> str:
    """An empty string for a lowering that was checked to its end, and has no error."""
    if errors := [finding for finding in findings(trace) if finding.severity == "error"]:
        return "\n\n".join(_described(trace, finding) for finding in errors)
    if not trace.ran("graphs"):
        return (
            "This trace was never checked, so it cannot be called clean. Record it with "
            "passviz.record(check=True), or numerics=True to compare values too."
        )
    if not any(step.kind == "pass" for step in trace.steps):
        return "No pass ran while this trace was recorded, so nothing was checked."
    no_inputs = any(
        c.check == "values" and c.state == "skipped" and not c.steps for c in trace.coverage
    )
    if (
        checker_crashed(trace)
        or no_inputs
        or not (trace.outcome and trace.outcome.status == "done")
    ):
        return "\n  ".join(
            ["The lowering was not checked to its end. Left out:", *unchecked(trace)]
        )
    return ""


def _described(trace: Trace, finding: Finding) -> str:
    step = trace.step(finding.step) if finding.step else None
    node = node_at(trace, finding.node, step) if step and finding.node else None
    at = step and ((step.error.at if step.error else None) or step.at)
    facts = {
        "pass": finding.culprit or "none can be shown to have brought it",
        "method": trace.method_of(finding),
        "node": node and f"{node.name} ({node.target})",
        "line": at,
        "model": node and node.origin.source,
    }
    rows = (f"  {name}: {value}" for name, value in facts.items() if value)
    return "\n".join([f"{finding.kind}: {finding.message}", *rows])
