"""The message of `passviz.assert_clean`."""

from __future__ import annotations

from passviz.analysis.select import node_at
from passviz.tools.check.compared import Compared
from passviz.tools.check.result import (
    checker_crashed,
    compared_steps,
    findings,
    is_cut_short,
    unchecked,
)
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
    if checker_crashed(trace) or is_cut_short(trace):
        trouble = "The lowering was not checked to its end."
    else:
        trouble = _values_left_out(trace)
    return trouble and "\n  ".join([f"{trouble} Left out:", *unchecked(trace)])


def _values_left_out(trace: Trace) -> str:
    """A backend's late steps may be beyond eager, but not the pass under test, nor all steps."""
    gaps = [c for c in trace.coverage if c.check in ("values", "graphs") and c.state == "skipped"]
    names = {name for gap in gaps for name in gap.steps}
    if own := [step.name for step in trace.steps if step.users and step.name in names]:
        return f"What {own[0]} did could not be checked."
    gaps = [gap for gap in gaps if gap.check == "values"]
    unrun = any(not gap.steps for gap in gaps) or (gaps and not compared_steps(trace)[0])
    changed = any(step.kind == "pass" and step.status == "changed" for step in trace.steps)
    tallies = trace.results(Compared)
    if unrun or (tallies and changed and not any(each.steps for each in tallies)):
        return "Values were asked for, and none were compared."
    return ""


def _described(trace: Trace, finding: Finding) -> str:
    step = trace.step(finding.step) if finding.step else None
    node = node_at(trace, finding.node, step) if step and finding.node else None
    at = step and ((step.error.at if step.error else None) or step.at)
    facts = {
        "pass": finding.culprit or "none can be shown to have brought it",
        "pattern": finding.pattern,
        "method": trace.method_of(finding),
        "node": node and f"{node.name} ({node.target})",
        "line": at,
        "model": node and node.origin.source,
    }
    rows = (f"  {name}: {value}" for name, value in facts.items() if value)
    return "\n".join([f"{finding.kind}: {finding.message}", *rows])
