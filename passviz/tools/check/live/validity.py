"""Follows ill-formed graphs and stale meta["val"] from the step that introduces them.

A fault is reported only when the lowering ends, since only then is it known whether it did harm.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from passviz.capture.observer import LiveGraph, LiveStep
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.text import step_text
from passviz.interpret.value_types import changed_outputs
from passviz.tools.check.live.shapes import ShapeChecker
from passviz.tools.check.live.structure import structural_faults
from passviz.trace import Finding
from passviz.trace.finding import FindingKind, Severity
from passviz.trace.writer import TraceWriter

# A lowering ends with a program, with a graph if there is no backend, or early if it fails.
Ending = Literal["program", "graph", "early"]


class Rules(NamedTuple):
    """What a framework repairs by itself, so that its passes need not."""

    sorts_nodes: bool = False
    recomputes_meta: bool = False


class _NodeFault(NamedTuple):
    node: int | None
    kind: str  # "structure", or the kind of a ShapeFault
    text: str
    is_at_other_size: bool = False


@dataclass(eq=False)
class _FaultSpan:
    """The faults of one kind that one step introduced, and those that follow from them."""

    step: LiveStep | None  # None for what a graph had when it was first seen
    faults: list[_NodeFault]
    rules: Rules
    harm: str | None = None
    repaired_by: LiveStep | None = None


@dataclass
class _State:
    rules: Rules
    spans: dict[tuple[int | None, str], _FaultSpan] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list)


class ValidityCheck:
    """Checks the form and shapes of every graph after each step, and reports at the end."""

    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._shapes = ShapeChecker()
        self._states: dict[int, _State] = {}
        self._spans: list[_FaultSpan] = []

    def graph_appears(self, graph: LiveGraph, plan: FrozenGraph | None, rules: Rules) -> None:
        faults, outputs = self._examine(graph, plan, rules)
        inherited = {(f.node, f.kind): e for e in self._spans for f in e.faults}
        old = _FaultSpan(None, [], rules)
        spans = {(f.node, f.kind): inherited.get((f.node, f.kind), old) for f in faults}
        self._states[graph.info.id] = _State(rules, spans, outputs)
        self._states.pop(graph.info.source or 0, None)  # its faults last only in this graph

    def size_specializer(self, graph: int) -> LiveStep | None:
        """Return the step since which a graph is valid only at the example's sizes."""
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
        before = self._states.get(graph.info.id)
        if before is None:
            return
        faults, outputs = self._examine(graph, plan, before.rules, branches)
        # An ill-formed graph has no shapes to check, so its other faults stay as they were.
        hidden = {k: e for k, e in before.spans.items() if not plan and k[1] != "structure"}
        after = _State(before.rules, hidden, outputs if plan else before.outputs)
        introduced: dict[str, _FaultSpan] = {}
        derived = _inherited_faults(before, plan) if faults else {}
        for fault in faults:
            key = (fault.node, fault.kind)
            span = before.spans.get(key) or derived.get(key) or derived.get((None, fault.kind))
            if span is None:
                span = introduced.setdefault(fault.kind, _FaultSpan(step, [], before.rules))
                span.faults.append(fault)
            after.spans[key] = span
        if "wrong" in introduced and graph.info.kind == "method":
            introduced["wrong"].harm = changed_outputs(before.outputs, after.outputs)
        for span in set(before.spans.values()) - set(after.spans.values()):
            span.repaired_by = step
        self._spans += introduced.values()
        self._states[graph.info.id] = after

    def finish(self, ending: Ending) -> None:
        lasting = {e for state in self._states.values() for e in state.spans.values()}
        for span in self._spans:
            if found := _finding(span, span in lasting, ending):
                self._writer.finding(found)

    def _examine(
        self, graph: LiveGraph, plan: FrozenGraph | None, rules: Rules, branches: Iterable[Any] = ()
    ) -> tuple[list[_NodeFault], list[Any]]:
        faults = [
            _NodeFault(graph.id_of(node) if node else None, "structure", text)
            for module, own in ((graph.module, graph.graph), *((each, None) for each in branches))
            for node, text in structural_faults(module, rules.sorts_nodes, own)
        ]
        if plan is None:
            return faults, []
        survey = self._shapes.survey(plan)
        return faults + [_NodeFault(f.op.id, *f[1:]) for f in survey.faults], survey.outputs


def _inherited_faults(
    before: _State, plan: FrozenGraph | None
) -> dict[tuple[int | None, str], _FaultSpan]:
    """Return the places where an old fault can show again without being a new one.

    A step that replaces a faulty node copies its meta, and the users of a wrong shape trust it.
    """
    if plan is None or not before.spans:
        return {}
    present = {op.id for op in plan.walk()}
    derived: dict[tuple[int | None, str], _FaultSpan] = {
        (None, kind): e for (node, kind), e in before.spans.items() if node not in present
    }
    below = {node: e for (node, kind), e in before.spans.items() if kind != "missing"}
    for op in plan.walk():
        sources = (below[i.id] for i in (op, *op.inputs) if i.id in below)
        if span := next(sources, None):
            below[op.id] = derived[op.id, "wrong"] = derived[op.id, "rejected"] = span
    return derived


def _finding(span: _FaultSpan, lasts: bool, ending: Ending) -> Finding | None:
    step, (first, *others) = span.step, span.faults
    assert step is not None
    invalid, is_missing = first.kind in ("structure", "rejected"), first.kind == "missing"
    is_routine = span.rules.recomputes_meta and step.is_shipped and not (invalid or span.harm)
    if is_routine and (not lasts or (is_missing and ending != "early")):
        return None
    left = "an invalid graph" if invalid else "stale meta"
    lines = [f"{step_text(step)} left {left}: {first.text}."]
    if others:
        lines.append(
            f"Also: {others[0].text}" + f", and {len(others) - 1} more" * (len(others) > 1)
        )
    severity: Severity = "note" if is_missing else "warning"
    unrepaired = False
    if span.harm:
        severity = "error"
        lines.append(f"The model's results change with it: {span.harm}.")
    if not lasts:
        repair = f"after {span.repaired_by.name}" if span.repaired_by else "in the next graph"
        lines.append(f"It is gone {repair}.")
    elif ending == "early":
        lines.append("It was still there when the lowering failed.")
        unrepaired = True
        # The lowering may not have reached the retrace that a framework's own pass relies on.
        severity = severity if is_missing or (step.is_shipped and not invalid) else "error"
    elif is_missing:
        lines.append("No later step needed it.")
    elif is_routine or (ending == "program" and step.is_shipped and first.kind == "rejected"):
        lines.append("The backend accepted the graph as it was.")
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
        symptom="missing-val" if is_missing else None,
        unrepaired=unrepaired,
    )
