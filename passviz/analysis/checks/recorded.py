"""The findings of the live checks, narrowed from a pass to the rewrite at fault."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from passviz.analysis.checks.suspects import touches
from passviz.trace import Finding, Trace


def recorded_findings(trace: Trace) -> Iterator[Finding]:
    for finding in trace.findings:
        if finding.step is None or finding.node is None or finding.culprit is None:
            yield finding
            continue
        start, end = trace.step(finding.step).span
        marks = touches(trace, finding.node, end, start)
        rewrites = {mark.step.id for mark in marks if mark.step.kind == "rewrite"}
        # Where several rewrites had a hand in the node, the trace cannot tell which one erred.
        yield replace(finding, step=rewrites.pop()) if len(rewrites) == 1 else finding
