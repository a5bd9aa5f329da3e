"""Follows ill-formed graphs and untrue meta["val"] from the step that brings them to their end.

A fault is held back until the lowering ends, since only then is it known whether it did harm.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from passviz.capture.observer import LiveGraph, LiveStep
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.text import step_text
from passviz.tools.check.live.shape_values import changed_outputs
from passviz.tools.check.live.shapes import ShapeChecker
from passviz.tools.check.live.structure import structural_faults
from passviz.trace import Finding
from passviz.trace.finding import FindingKind, Severity
from passviz.trace.writer import TraceWriter

# With a program, with a graph for want of a backend, or before its time.
Ending = Literal["program", "graph", "early"]


class _NodeFault(NamedTuple):
    node: int | None
    kind: str  # "structure", or the kind of a ShapeFault
    text: str
    is_at_other_size: bool = False


@dataclass(eq=False)
class _FaultSpan:
    """The faults of one kind that one step brought, and those that later steps derived."""

    step: LiveStep | None  # None for what a graph had when it was first seen
    faults: list[_NodeFault]
    harm: str | None = None
    repaired_by: LiveStep | None = None


@dataclass
class _State:
    spans: dict[tuple[int | None, str], _FaultSpan] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list)


class ValidityCheck:
    """Checks the form and shapes of every graph after each step, and reports at the end."""

    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._shapes = ShapeChecker()
        self._states: dict[int, _State] = {}
        self._spans: list[_FaultSpan] = []

    def graph_appears(self, graph: LiveGraph, plan: FrozenGraph | None) -> None:
        faults, outputs = self._examine(graph, plan)
        inherited = {(f.node, f.kind): e for e in self._spans for f in e.faults}
        old = _FaultSpan(None, [])
        spans = {(f.node, f.kind): inherited.get((f.node, f.kind), old) for f in faults}
        self._states[graph.info.id] = _State(spans, outputs)

    def size_misleader(self, graph: int) -> LiveStep | None:
        """The step since which the graph holds only at the example's sizes."""
        spans = self._states[graph].spans.values() if graph in self._states else ()
        return next((s.step for s in spans if any(f.is_at_other_size for f in s.faults)), None)

    def graph_changes(
        self,
        step: LiveStep,
        graph: LiveGraph,
        plan: FrozenGraph | None,
        branches: Iterable[Any] = (),
    ) -> None:
        """`branches` are modules of the plan that the graph's own module does not hold yet."""
        before = self._states[graph.info.id]
        faults, outputs = self._examine(graph, plan, branches)
        # An ill-formed graph has no shapes to check, so its other faults stay as they were.
        hidden = {k: e for k, e in before.spans.items() if not plan and k[1] != "structure"}
        after = _State(hidden, outputs if plan else before.outputs)
        brought: dict[str, _FaultSpan] = {}
        heirs = _heirs(before, plan) if faults else {}
        for fault in faults:
            key = (fault.node, fault.kind)
            span = before.spans.get(key) or heirs.get(key) or heirs.get((None, fault.kind))
            if span is None:
                span = brought.setdefault(fault.kind, _FaultSpan(step, []))
                span.faults.append(fault)
            after.spans[key] = span
        if "wrong" in brought and graph.info.kind == "method":
            brought["wrong"].harm = changed_outputs(before.outputs, after.outputs)
        for span in set(before.spans.values()) - set(after.spans.values()):
            span.repaired_by = step
        self._spans += brought.values()
        self._states[graph.info.id] = after

    def finish(self, ending: Ending) -> None:
        lasting = {e for state in self._states.values() for e in state.spans.values()}
        for span in self._spans:
            self._writer.finding(_finding(span, span in lasting, ending))

    def _examine(
        self, graph: LiveGraph, plan: FrozenGraph | None, branches: Iterable[Any] = ()
    ) -> tuple[list[_NodeFault], list[Any]]:
        faults = [
            _NodeFault(graph.id_of(node) if node else None, "structure", text)
            for module in (graph.module, *branches)
            for node, text in structural_faults(module)
        ]
        if plan is None:
            return faults, []
        survey = self._shapes.survey(plan)
        return faults + [_NodeFault(f.op.id, *f[1:]) for f in survey.faults], survey.outputs


def _heirs(before: _State, plan: FrozenGraph | None) -> dict[tuple[int | None, str], _FaultSpan]:
    """Where an old fault can resurface without a new one: a step that replaces a faulty node
    copies its meta, and one that works below a wrong shape believes it."""
    if plan is None or not before.spans:
        return {}
    present = {op.id for op in plan.walk()}
    heirs: dict[tuple[int | None, str], _FaultSpan] = {
        (None, kind): e for (node, kind), e in before.spans.items() if node not in present
    }
    below = {node: e for (node, kind), e in before.spans.items() if kind != "missing"}
    for op in plan.walk():
        sources = (below[i.id] for i in (op, *op.inputs) if i.id in below)
        if span := next(sources, None):
            below[op.id] = heirs[op.id, "wrong"] = heirs[op.id, "rejected"] = span
    return heirs


def _finding(span: _FaultSpan, lasts: bool, ending: Ending) -> Finding:
    step, (first, *others) = span.step, span.faults
    assert step is not None
    invalid = first.kind in ("structure", "rejected")
    left = "an invalid graph" if invalid else "stale meta"
    lines = [f"{step_text(step)} left {left}: {first.text}."]
    if others:
        lines.append(
            f"Also: {others[0].text}" + f", and {len(others) - 1} more" * (len(others) > 1)
        )
    severity: Severity = "note" if first.kind == "missing" else "warning"
    unrepaired = False
    if span.harm:
        severity = "error"
        lines.append(f"The model's results change with it: {span.harm}.")
    if not lasts and span.repaired_by:
        lines.append(f"It is gone after {span.repaired_by.name}.")
    elif ending == "early":
        lines.append("It was still there when the lowering broke off.")
        unrepaired = True
        # The retrace that a shipped pass counts on may be what the lowering did not reach.
        severity = severity if step.is_shipped and not invalid else "error"
    elif ending == "program" and step.is_shipped and first.kind in ("missing", "rejected"):
        lines.append("The backend took the graph as it was.")
    else:
        severity = "error"
    kind: FindingKind = "invalid-graph" if invalid else "stale-meta"
    return Finding(
        kind,
        severity,
        "\n".join(lines),
        step.id,
        step.culprit,
        first.node,
        symptom="missing-val" if first.kind == "missing" else None,
        unrepaired=unrepaired,
    )
