"""A failed lowering: the node in hand, its history, and the step that brought the fault."""

from __future__ import annotations

from collections.abc import Iterator

from passviz.analysis.checks.suspects import node_at, outermost_pass, touches
from passviz.trace import Finding, Step, Trace


def crashes(trace: Trace) -> Iterator[Finding]:
    if trace.outcome is None or trace.outcome.status != "failed":
        return
    failed = [step for step in trace.steps if step.error]
    if not failed:
        yield Finding("crash", "error", f"The lowering failed: {trace.outcome.message}")
        return
    yield _explain(trace, failed[-1])


def _explain(trace: Trace, step: Step) -> Finding:
    error = step.error
    assert error is not None
    running = outermost_pass(trace, step)
    node = node_at(trace, error.node, step) if error.node else None
    headline = f"{(running or step).name} raised {error.type}"
    headline += f" on {node.name}" if node else ""
    lines = [f"{headline}: {error.message}" if error.message else headline]
    if node and (mark := next(touches(trace, node.id, (running or step).span[0]), None)):
        lines.append(f"{node.name} was {'made' if mark.made else 'changed'} by {mark.step.key}")
    return Finding("crash", "error", "\n".join(lines), step.id, None, error.node)
