"""Breaks down a lowering's wall time by stage and by pass."""

from __future__ import annotations

from dataclasses import dataclass

from passviz.analysis.pass_runs import outermost_pass
from passviz.trace import Trace


@dataclass(frozen=True)
class PassTime:
    """The wall time of one pass over all its runs."""

    name: str
    runs: int = 0
    seconds: float = 0.0
    idle_runs: int = 0  # the runs that changed nothing
    idle_seconds: float = 0.0


@dataclass(frozen=True)
class Timing:
    """The wall time of a lowering, by stage and by pass."""

    seconds: float  # the whole lowering
    stages: tuple[tuple[str, float], ...]
    passes: tuple[PassTime, ...]  # slowest first

    @property
    def idle_seconds(self) -> float:
        return sum(row.idle_seconds for row in self.passes)


def timing(trace: Trace) -> Timing:
    """Return a lowering's timing. A nested pass counts towards the outer one, so that the rows add
    up.
    """
    rows: dict[str, PassTime] = {}
    for step in trace.steps:
        if step.kind != "pass" or step.status == "skipped":
            continue
        if outermost_pass(trace, step) is not step:
            continue
        row = rows.get(step.name, PassTime(step.name))
        seconds, idle = step.seconds or 0.0, step.status == "unchanged"
        rows[step.name] = PassTime(
            step.name,
            row.runs + 1,
            row.seconds + seconds,
            row.idle_runs + idle,
            row.idle_seconds + seconds * idle,
        )
    top = trace.children(None)
    stages: dict[str, float] = {}
    for step in top:
        if step.kind == "stage":
            stages[step.name] = stages.get(step.name, 0.0) + (step.seconds or 0.0)
    return Timing(
        sum(step.seconds or 0.0 for step in top),
        tuple(stages.items()),
        tuple(sorted(rows.values(), key=lambda row: -row.seconds)),
    )
