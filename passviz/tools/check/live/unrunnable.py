"""A graph that ran before a step and raises after it. Fake tensors let many such graphs by."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from passviz.capture.observer import LiveStep
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.replay import OpFailed, replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.text import step_text
from passviz.tools.check.live.conditions import GraphHistory
from passviz.trace import Finding


def unrunnable_finding(
    step: LiveStep, stuck: OpFailed, plan: FrozenGraph, proven: bool = False
) -> Finding:
    """A backend's own pass may mean more than eager can run, so it is blamed only where the
    fault is `proven` by what follows."""
    if semantics_of(plan).is_complete and (proven or not step.is_shipped):
        message = f"{step_text(step)} left a graph that no longer runs: {stuck}"
        return Finding("invalid-graph", "error", message, step.id, step.culprit, stuck.op.id)
    message = f"{step_text(step)} left a graph that eager cannot run: {stuck}"
    return Finding("invalid-graph", "note", message, step.id, None, stuck.op.id)


def find_unrunnable(past: GraphHistory, inputs: Sequence[Any]) -> Finding | None:
    """Walk back from a crash to the last graph that ran."""
    found = None
    for step, plan in reversed(past):
        if plan is None:
            return None
        try:
            replay(plan, inputs)
        except NotComparable:
            return None
        except OpFailed as stuck:
            found = unrunnable_finding(step, stuck, plan) if step else None
        else:
            return found
    return None
