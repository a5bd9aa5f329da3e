"""Finds fixpoint loops that never converged."""

from __future__ import annotations

from collections.abc import Iterator

from passviz.analysis.loops import cycle, loops
from passviz.trace import Finding, Step, Trace
from passviz.trace.finding import Severity


def unsettled_loops(trace: Trace) -> Iterator[Finding]:
    holders = {step.parent for step in trace.steps if step.loop_end in ("limit", "stopped")}
    for holder in sorted(holders, key=lambda step_id: step_id or 0):
        for iterations in loops(trace, trace.step(holder) if holder else None):
            if iterations[-1].loop_end in ("limit", "stopped"):
                yield from _unsettled(trace, iterations)


def _unsettled(trace: Trace, iterations: list[Step]) -> Iterator[Finding]:
    last = iterations[-1]
    if last.loop_end == "limit" and not _changing(trace, last) and last.status != "changed":
        return  # it went on only because a pass reported a change that it did not make
    names = _active_passes(trace, iterations)
    culprit = names[0] if len(names) == 1 else None
    who = " and ".join(names) or "A loop"
    found = cycle(trace, last)
    if found and found.first.parent == last.parent:
        message = (
            f"{who} {'does' if culprit else 'do'} not converge: the graph repeats every "
            f"{found.length} {last.kind}s, from step {found.first.id} on."
        )
        yield Finding(
            "oscillation",
            "error",
            message,
            found.first.id,
            culprit,
            _first_edited_node(trace, found.first),
        )
    if last.loop_end == "limit":
        # A pass manager is often given a few rounds without being meant to converge.
        severity: Severity = "error" if last.kind == "iteration" else "warning"
        at = f" ({last.at})" if last.at else ""
        message = (
            f"{who} still changed the graph when the loop{at} reached its limit, "
            f"after {len(iterations)} {last.kind}s."
        )
        yield Finding(
            "iteration-limit", severity, message, last.id, culprit, _first_edited_node(trace, last)
        )
    elif not found and len(iterations) > 1:
        message = (
            f"{who} was still looping when it was stopped, after {len(iterations):,} {last.kind}s."
        )
        yield Finding("iteration-limit", "warning", message, last.id, culprit)


def _active_passes(trace: Trace, iterations: list[Step]) -> list[str]:
    """Return the loop's pass or, for a manager, the passes that still changed the graph."""
    if owner := trace.pass_of(iterations[-1]):
        return [owner.name]
    return list(
        dict.fromkeys(
            step.name for iteration in iterations[-2:] for step in _changing(trace, iteration)
        )
    )


def _changing(trace: Trace, iteration: Step) -> list[Step]:
    return [s for s in trace.children(iteration) if s.kind == "pass" and s.status == "changed"]


def _first_edited_node(trace: Trace, iteration: Step) -> int | None:
    edits = trace.edits(iteration).items()
    return next((node for node, edit in edits if edit.after and edit.is_real), None)
