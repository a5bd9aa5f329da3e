"""A graph that ran before a step and raises after it. Fake tensors let many such graphs by."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from passviz.capture.observer import LiveStep
from passviz.probe.plan import Plan
from passviz.probe.replay.meaning import NotComparable
from passviz.probe.replay.meanings import meaning_of
from passviz.probe.replay.run import Stuck, replay
from passviz.probe.validity.conditions import Moments
from passviz.probe.wording import step_text
from passviz.trace import Finding


def stuck_finding(step: LiveStep, stuck: Stuck, plan: Plan, proven: bool = False) -> Finding:
    """A backend's own pass may mean more than eager can run, so it is blamed only where the
    fault is `proven` by what follows."""
    if meaning_of(plan).is_complete and (proven or not step.is_shipped):
        message = f"{step_text(step)} left a graph that no longer runs: {stuck}"
        return Finding("invalid-graph", "error", message, step.id, step.culprit, stuck.op.id)
    message = f"{step_text(step)} left a graph that eager cannot run: {stuck}"
    return Finding("invalid-graph", "note", message, step.id, None, stuck.op.id)


def find_stuck(past: Moments, inputs: Sequence[Any]) -> Finding | None:
    """Walk back from a crash to the last graph that ran."""
    found = None
    for step, plan in reversed(past):
        if plan is None:
            return None
        try:
            replay(plan, inputs)
        except NotComparable:
            return None
        except Stuck as stuck:
            found = stuck_finding(step, stuck, plan) if step else None
        else:
            return found
    return None
