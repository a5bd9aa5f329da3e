"""The findings of the live checks, each moved to the step that shows it best."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from passviz.analysis.checks.misled import stale_source
from passviz.analysis.lineage import events
from passviz.trace import Finding, Trace


def recorded_findings(trace: Trace) -> Iterator[Finding]:
    seen: set[tuple[int | None, int | None]] = set()
    for index, finding in enumerate(trace.findings):
        if finding.kind == "crash" or _is_amended(finding, trace.findings[index + 1 :]):
            continue
        # Fake tensors and real ones can both find that an op does not take its operands.
        place = (finding.step, finding.node)
        if finding.kind == "invalid-graph":
            if place in seen:
                continue
            seen.add(place)
        if finding.step is None and finding.node is not None:
            yield _at_its_partition(trace, finding)
        elif misleader := stale_source(trace, finding):
            doubt = f"It may have been misled by the stale meta that {misleader.culprit} left."
            yield replace(finding, culprit=None, message=f"{finding.message}\n{doubt}")
        else:
            yield at_its_rewrite(trace, finding)


def _is_amended(finding: Finding, later: Sequence[Finding]) -> bool:
    """What re-runs settle is recorded as the same finding, with more lines."""
    return any(
        f.kind == finding.kind and f.message.startswith(f"{finding.message}\n") for f in later
    )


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
