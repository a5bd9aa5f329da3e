"""Fixpoint loops that never came to rest."""

from __future__ import annotations

from collections.abc import Iterator

from passviz.trace import Finding, Trace


def unsettled_loops(trace: Trace) -> Iterator[Finding]:
    for step in trace.steps:
        if step.loop_end == "limit":
            owner = trace.pass_of(step)
            name = owner.name if owner else None
            message = f"{name or 'A pass manager'} was still changing the graph at its limit."
            yield Finding("iteration-limit", "warning", message, step.id, name)
