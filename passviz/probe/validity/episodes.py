"""Follows ill-formed graphs and untrue meta["val"] from the step that brings them to their end.

A fault is held back until the lowering ends, since only then is it known whether it did harm.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from passviz.capture.observer import LiveGraph, LiveStep
from passviz.probe.plan import Plan
from passviz.probe.validity.shaped import changed_outputs
from passviz.probe.validity.shapes import ShapeChecker
from passviz.probe.validity.structure import structural_faults
from passviz.probe.wording import step_text
from passviz.trace import Finding
from passviz.trace.coverage import STILL_THERE
from passviz.trace.finding import FindingKind, Severity
from passviz.trace.writer import TraceWriter

# With a program, with a graph for want of a backend, or before its time.
Ending = Literal["program", "graph", "early"]


class _Fault(NamedTuple):
    node: int | None
    kind: str  # "structure", or the kind of a ShapeFault
    text: str


@dataclass(eq=False)
class _Episode:
    """The faults of one kind that one step brought, and those that later steps derived."""

    step: LiveStep | None  # None for what a graph had when it was first seen
    faults: list[_Fault]
    harm: str | None = None
    repaired_by: LiveStep | None = None


@dataclass
class _State:
    episodes: dict[tuple[int | None, str], _Episode] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list)


class Validity:
    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._shapes = ShapeChecker()
        self._states: dict[int, _State] = {}
        self._episodes: list[_Episode] = []

    def graph_appears(self, graph: LiveGraph, plan: Plan | None) -> None:
        faults, outputs = self._examine(graph, plan)
        inherited = {(f.node, f.kind): e for e in self._episodes for f in e.faults}
        old = _Episode(None, [])
        episodes = {(f.node, f.kind): inherited.get((f.node, f.kind), old) for f in faults}
        self._states[graph.info.id] = _State(episodes, outputs)

    def graph_changes(self, step: LiveStep, graph: LiveGraph, plan: Plan | None) -> None:
        before = self._states[graph.info.id]
        faults, outputs = self._examine(graph, plan)
        # An ill-formed graph has no shapes to check, so its other faults stay as they were.
        hidden = {k: e for k, e in before.episodes.items() if not plan and k[1] != "structure"}
        after = _State(hidden, outputs if plan else before.outputs)
        brought: dict[str, _Episode] = {}
        heirs = _heirs(before, plan) if faults else {}
        for fault in faults:
            key = (fault.node, fault.kind)
            episode = before.episodes.get(key) or heirs.get(key) or heirs.get((None, fault.kind))
            if episode is None:
                episode = brought.setdefault(fault.kind, _Episode(step, []))
                episode.faults.append(fault)
            after.episodes[key] = episode
        if "wrong" in brought and graph.info.kind == "method":
            brought["wrong"].harm = changed_outputs(before.outputs, after.outputs)
        for episode in set(before.episodes.values()) - set(after.episodes.values()):
            episode.repaired_by = step
        self._episodes += brought.values()
        self._states[graph.info.id] = after

    def finish(self, ending: Ending) -> None:
        lasting = {e for state in self._states.values() for e in state.episodes.values()}
        for episode in self._episodes:
            self._writer.finding(_finding(episode, episode in lasting, ending))

    def _examine(self, graph: LiveGraph, plan: Plan | None) -> tuple[list[_Fault], list[Any]]:
        faults = [
            _Fault(graph.id_of(node) if node else None, "structure", text)
            for node, text in structural_faults(graph.module)
        ]
        if plan is None:
            return faults, []
        survey = self._shapes.survey(plan)
        return faults + [_Fault(f.op.id, f.kind, f.text) for f in survey.faults], survey.outputs


def _heirs(before: _State, plan: Plan | None) -> dict[tuple[int | None, str], _Episode]:
    """Where an old fault can resurface without a new one: a step that replaces a faulty node
    copies its meta, and one that works below a wrong shape believes it."""
    if plan is None or not before.episodes:
        return {}
    present = {op.id for op in plan.walk()}
    heirs: dict[tuple[int | None, str], _Episode] = {
        (None, kind): e for (node, kind), e in before.episodes.items() if node not in present
    }
    below = {node: e for (node, kind), e in before.episodes.items() if kind != "missing"}
    for op in plan.walk():
        sources = (below[i.id] for i in (op, *op.inputs) if i.id in below)
        if episode := next(sources, None):
            below[op.id] = heirs[op.id, "wrong"] = heirs[op.id, "rejected"] = episode
    return heirs


def _finding(episode: _Episode, lasts: bool, ending: Ending) -> Finding:
    step, (first, *others) = episode.step, episode.faults
    assert step is not None
    invalid = first.kind in ("structure", "rejected")
    left = "an invalid graph" if invalid else "stale meta"
    lines = [f"{step_text(step)} left {left}: {first.text}."]
    if others:
        lines.append(
            f"Also: {others[0].text}" + f", and {len(others) - 1} more" * (len(others) > 1)
        )
    severity: Severity = "note" if first.kind == "missing" else "warning"
    if episode.harm:
        severity = "error"
        lines.append(f"The model's results change with it: {episode.harm}.")
    if not lasts and episode.repaired_by:
        lines.append(f"It is gone after {episode.repaired_by.name}.")
    elif ending == "early":
        lines.append(STILL_THERE)
        # The retrace that a shipped pass counts on may be what the lowering did not reach.
        severity = severity if step.is_shipped and not invalid else "error"
    elif ending == "program" and step.is_shipped and first.kind in ("missing", "rejected"):
        lines.append("The backend took the graph as it was.")
    else:
        severity = "error"
    kind: FindingKind = "invalid-graph" if invalid else "stale-meta"
    return Finding(kind, severity, "\n".join(lines), step.id, step.culprit, first.node)
