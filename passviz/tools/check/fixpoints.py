"""Fixpoint loops that never came to rest."""

from __future__ import annotations

from collections.abc import Iterator

from passviz.analysis.loops import cycle, loops
from passviz.trace import Finding, Step, Trace
from passviz.trace.finding import Severity


def unsettled_loops(trace: Trace) -> Iterator[Finding]:
    holders = {step.parent for step in trace.steps if step.loop_end in ("limit", "stopped")}
    for holder in sorted(holders, key=lambda step_id: step_id or 0):
        for turns in loops(trace, trace.step(holder) if holder else None):
            if turns[-1].loop_end in ("limit", "stopped"):
                yield from _unsettled(trace, turns)


def _unsettled(trace: Trace, turns: list[Step]) -> Iterator[Finding]:
    last = turns[-1]
    if last.loop_end == "limit" and not _changing(trace, last) and last.status != "changed":
        return  # it went on only because a pass reported a change that it did not make
    names = _workers(trace, turns)
    culprit = names[0] if len(names) == 1 else None
    who = " and ".join(names) or "A loop"
    found = cycle(trace, last)
    if found and found.first.parent == last.parent:
        message = (
            f"{who} {'goes' if culprit else 'go'} round in circles: the graph is back where it "
            f"was after every {found.length} turns, from step {found.first.id} on."
        )
        yield Finding(
            "oscillation", "error", message, found.first.id, culprit, _hand(trace, found.first)
        )
    if last.loop_end == "limit":
        # A manager is often given a few rounds with no thought of a fixpoint.
        severity: Severity = "error" if last.kind == "iteration" else "warning"
        at = f" ({last.at})" if last.at else ""
        message = (
            f"{who} still changed the graph when the loop{at} reached its limit, "
            f"after {len(turns)} turns."
        )
        yield Finding("iteration-limit", severity, message, last.id, culprit, _hand(trace, last))
    elif not found and len(turns) > 1:
        message = f"{who} was still looping when it was stopped, after {len(turns):,} turns."
        yield Finding("iteration-limit", "warning", message, last.id, culprit)


def _workers(trace: Trace, turns: list[Step]) -> list[str]:
    """The pass that holds the loop; of a manager's, those that were at work to the end."""
    if owner := trace.pass_of(turns[-1]):
        return [owner.name]
    return list(dict.fromkeys(step.name for turn in turns[-2:] for step in _changing(trace, turn)))


def _changing(trace: Trace, turn: Step) -> list[Step]:
    return [s for s in trace.children(turn) if s.kind == "pass" and s.status == "changed"]


def _hand(trace: Trace, turn: Step) -> int | None:
    edits = trace.edits(turn).items()
    return next((node for node, edit in edits if edit.after and edit.is_real), None)
