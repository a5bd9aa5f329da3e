"""Finds the runs of a pass, and the pass that a step belongs to."""

from __future__ import annotations

from passviz.trace import Step, Trace


def outermost_pass(trace: Trace, step: Step) -> Step | None:
    passes = [s for s in (step, *trace.ancestors(step)) if s.kind == "pass"]
    return passes[-1] if passes else None


def changing_passes(trace: Trace) -> list[Step]:
    """Return the outermost passes that changed a graph and whose result was kept, in order."""
    return [
        step
        for step in trace.steps
        if step.kind == "pass" and step.status == "changed" and not step.discarded
        if outermost_pass(trace, step) is step
    ]


def runs_of(trace: Trace, name: str | None) -> list[Step]:
    return [step for step in trace.steps if step.kind == "pass" and step.name == name]


def owning_step(trace: Trace, step: Step) -> Step:
    """Return the pass that contains a step, or the step itself if it is outside every pass."""
    return trace.pass_of(step) or step
