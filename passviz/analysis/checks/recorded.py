"""The findings of the live checks, each moved to the step that shows it best."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from passviz.analysis.lineage import events
from passviz.trace import Finding, Trace


def recorded_findings(trace: Trace) -> Iterator[Finding]:
    # A later word on the crash or the runtime comes from re-runs, and replaces the earlier.
    latest: dict[object, Finding] = {}
    for index, finding in enumerate(trace.findings):
        if finding.kind == "runtime":
            latest[finding.kind, finding.severity] = finding
        elif finding.kind == "invalid-graph":
            latest.setdefault((finding.kind, finding.step, finding.node), finding)
        elif finding.kind != "crash":
            latest[index] = finding
    for finding in latest.values():
        if finding.node is None:
            yield finding
        elif finding.step is None:
            yield _at_its_partition(trace, finding)
        else:
            yield at_its_rewrite(trace, finding)


def at_its_rewrite(trace: Trace, finding: Finding) -> Finding:
    if finding.step is None or finding.node is None or finding.culprit is None:
        return finding
    start, end = trace.step(finding.step).span
    inside = [event for event in events(trace, finding.node) if start <= event.position < end]
    rewrites = {event.step.id for event in inside if event.step.kind == "rewrite"}
    # Where several rewrites had a hand in the node, the trace cannot tell which one erred.
    return replace(finding, step=rewrites.pop()) if len(rewrites) == 1 else finding


def _at_its_partition(trace: Trace, finding: Finding) -> Finding:
    for step in trace.steps:
        if step.kind == "graph" and step.graph and trace.graphs[step.graph].kind == "partition":
            calls = {node.id for node in trace.before(step) if node.op != "placeholder"}
            if finding.node in calls:
                return replace(finding, step=step.id)
    return finding
