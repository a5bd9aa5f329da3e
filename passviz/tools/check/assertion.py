"""Builds the failure message of `passviz.assert_clean`."""

from __future__ import annotations

from passviz.analysis.select import node_at
from passviz.tools.check.result import findings
from passviz.tools.check.verdict import open_gaps
from passviz.trace import Finding, Trace


def why_not_clean(trace: Trace, allow_unchecked: bool) -> str:
    """Return why the verdict is not "clean", or an empty string if it is."""
    if errors := [finding for finding in findings(trace) if finding.severity == "error"]:
        return "\n\n".join(_described(trace, finding) for finding in errors)
    if allow_unchecked:
        return ""
    if not trace.ran("graphs"):
        return (
            "This trace was never checked, so it cannot be called clean. Record it with "
            "passviz.record(check=True), or numerics=True to compare values too."
        )
    gaps = [f"Not checked: {gap}" for gap in open_gaps(trace)]
    headline = "No error was found, but the check is inconclusive."
    advice = "To accept that, pass allow_unchecked=True."
    return "\n  ".join([headline, *gaps, advice]) if gaps else ""


def _described(trace: Trace, finding: Finding) -> str:
    step = trace.step(finding.step) if finding.step else None
    node = node_at(trace, finding.node, step) if step and finding.node else None
    at = step and ((step.error.at if step.error else None) or step.at)
    facts = {
        "pass": finding.culprit or "no pass could be shown to be at fault",
        "pattern": finding.pattern,
        "method": trace.method_of(finding),
        "node": node and f"{node.name} ({node.target})",
        "line": at,
        "model": node and node.origin.source,
    }
    rows = (f"  {name}: {value}" for name, value in facts.items() if value)
    return "\n".join([f"{finding.kind}: {finding.message}", *rows])
