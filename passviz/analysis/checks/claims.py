"""Passes whose `modified` is not the truth."""

from __future__ import annotations

from collections.abc import Iterator

from passviz.trace import Finding, Step, Trace


def wrong_claims(trace: Trace) -> Iterator[Finding]:
    idle: dict[str, list[Step]] = {}
    for step in trace.steps:
        if step.kind != "pass" or not step.finished:
            continue
        if step.status == "unchanged" and step.claimed_modified:
            idle.setdefault(step.name, []).append(step)
        elif step.status == "changed" and step.discarded:
            message = f"{step.name} reported no change, so its work was thrown away."
            yield Finding("discarded", "error", message, step.id, step.name)
        elif step.status == "changed" and step.claimed_modified is False:
            message = f"{step.name} changed the graph and reported no change."
            yield Finding("unreported-change", "warning", message, step.id, step.name)
    for name, runs in idle.items():
        count = f" in {len(runs)} runs" if len(runs) > 1 else ""
        message = f"{name} reported a change and made none{count}."
        yield Finding("false-modified", "note", message, runs[0].id, name)
