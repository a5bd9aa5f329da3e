"""Finds passes whose `modified` result does not match what they did."""

from __future__ import annotations

from collections.abc import Iterator

from passviz.analysis.diff import total_counts
from passviz.analysis.pass_runs import outermost_pass
from passviz.trace import Finding, Step, Trace
from passviz.trace.change import VAL_FIELDS
from passviz.trace.finding import Severity

_ANNOTATIONS = VAL_FIELDS | {"meta"}


def wrong_claims(trace: Trace) -> Iterator[Finding]:
    idle: dict[str, list[Step]] = {}
    for step in trace.steps:
        if step.kind != "pass" or not step.finished:
            continue
        if step.status == "unchanged" and step.claimed_modified:
            # Edits that cancel out are still edits, and only the outermost pass's result counts.
            worked = any(inner.status == "changed" for inner in trace.children(step))
            if not worked and outermost_pass(trace, step) is step:
                idle.setdefault(step.name, []).append(step)
        elif step.status == "changed" and (step.discarded or step.claimed_modified is False):
            yield from _unreported(trace, step)
    for name, runs in idle.items():
        count = f", in {len(runs)} runs" if len(runs) > 1 else ""
        message = f"{name} reported a change and made none{count}."
        yield Finding("false-modified", "note", message, runs[0].id, name)


def _unreported(trace: Trace, step: Step) -> Iterator[Finding]:
    edits = [edit for g in trace.touched_graphs(step) for edit in trace.edits(step, g).items()]
    real = [(node, edit) for node, edit in edits if edit.is_real]
    refreshed = all(edit.fields and {*edit.fields} <= VAL_FIELDS for _, edit in real)
    if refreshed and not step.users:
        return  # its retrace has repaired a meta["val"] that another pass left stale
    rewritten = [node for node, edit in real if not edit.fields or {*edit.fields} - _ANNOTATIONS]
    node = next(iter(rewritten or [node for node, _ in real]), None)
    added, removed, changed = total_counts(trace, step)
    what = f"{added} added, {removed} removed, {changed} changed" if rewritten else "only meta"
    severity: Severity
    if not step.discarded:
        severity = "warning" if rewritten else "note"
        message = f"{step.name} changed the graph ({what}) and reported no change."
        yield Finding("unreported-change", severity, message, step.id, step.name, node)
        return
    denied = step.claimed_modified is False
    severity = "error" if rewritten and denied else "note"
    why = "reported no change" if denied else "returned a new graph"
    message = f"{step.name} {why}, and its work ({what}) was thrown away."
    yield Finding("discarded", severity, message, step.id, step.name, node)
