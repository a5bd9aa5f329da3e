"""A pass that believes a stale meta["val"] goes wrong through no fault of its own."""

from __future__ import annotations

from passviz.analysis.pass_runs import is_users
from passviz.trace import Finding, Step, Trace
from passviz.trace.coverage import SETTLED

_CONSEQUENCES = ("numerics", "invalid-graph", "stale-meta")


def stale_source(trace: Trace, finding: Finding) -> Finding | None:
    """The earlier finding whose stale meta lay next to this one's node when its pass ran."""
    if finding.kind not in _CONSEQUENCES or finding.severity != "error":
        return None
    if not (finding.step and finding.culprit) or SETTLED in finding.message:
        return None
    step = trace.step(finding.step)
    for stale in trace.findings:
        if stale.kind != "stale-meta" or not stale.step or stale.step >= step.id:
            continue
        source = trace.step(stale.step)
        # Shipped pipelines leave stale meta as a matter of course, and are built to bear it.
        if not stale.culprit or (is_users(trace, step) and not is_users(trace, source)):
            continue
        left = trace.after(source).nodes.get(stale.node or 0)
        found = trace.before(step).nodes.get(stale.node or 0)
        if left and found and left.val and left.val == found.val and found.id in _read(trace, step):
            return stale
    return None


def _read(trace: Trace, step: Step) -> set[int]:
    """The nodes that the step changed or removed, and their operands."""
    edits = (edit for edit in trace.edits(step).values() if edit.is_real)
    touched = [node for edit in edits for node in (edit.before, edit.after) if node]
    return {i for node in touched for i in (node.id, *node.inputs)}
