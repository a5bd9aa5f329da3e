"""Finds what could have caused a crash: edits to the current node, and the checks' findings."""

from __future__ import annotations

import re

from passviz.analysis.lineage import Event, events
from passviz.analysis.pass_runs import owning_step
from passviz.tools.check.recorded import recorded_findings
from passviz.trace import Finding, Node, Step, Trace
from passviz.trace.change import ARGUMENT_FIELDS

# Every node changes dialect, and a retrace refreshes shapes: neither makes a pass a suspect.
_MATERIAL = ARGUMENT_FIELDS | {"op", "target", "value"}
_IN_A_CONDITION = re.compile(r", in (requires|ensures)$", re.MULTILINE)
_RAISES = re.compile(r"\n +(raise|assert)\b.*\n(?: +[~^]+\n)?\S")  # in the innermost frame
_ABOUT_META = re.compile(r"\bval\b|\bmeta\b|NoneType")


def marks(trace: Trace, node: int, end: int) -> list[Event]:
    """Return how a node was made and changed before a position in the trace, oldest first."""
    return [
        event
        for event in events(trace, node)
        if event.position < end and event.event in ("made", "changed")
        if not event.step.reverts
        if not any(step.discarded for step in (event.step, *trace.ancestors(event.step)))
    ]


def is_material(event: Event) -> bool:
    return event.event == "made" or bool(_MATERIAL.intersection(event.edit.fields))


def recorded_cause(
    trace: Trace, failed: Step, raiser: Step | None, node: Node | None
) -> Finding | None:
    """Return an unrepaired fault that a live check saw, and that can explain the crash."""
    assert failed.error is not None
    recorded = [each for each in recorded_findings(trace) if (each.step or 0) <= failed.id]
    if _IN_A_CONDITION.search(failed.error.traceback):
        return next((f for f in reversed(recorded) if f.kind == "postcondition"), None)
    near = {node.id, *node.inputs} if node else set()
    # A `raise` or `assert` in a user's pass is no sign of an earlier fault.
    is_deliberate = raiser and raiser.users and _RAISES.search(failed.error.traceback)

    def explains(finding: Finding, step: Step) -> bool:
        if finding.kind == "stale-meta":
            if not finding.unrepaired:
                return False
            if finding.symptom == "missing-val":
                return _misses_meta(failed) and (node is None or _lacks_val(trace, near, step))
            return finding.node in near and (finding.severity == "error" or not is_deliberate)
        if finding.kind != "invalid-graph" or finding.severity == "warning":
            return False
        if finding.severity == "note":
            # An op that eager cannot run is a fault after all, if the lowering trips on it too.
            return node is not None and finding.node == node.id and not is_deliberate
        # Each graph of a compile is made from the one before, faults and all.
        graphs = [(raiser or failed).graph]
        while graphs[-1] and (source := trace.method_of_graph(graphs[-1]).source):
            graphs.append(source)
        on_its_graph = step.graph in graphs
        return finding.node in near or (on_its_graph and not is_deliberate)

    fitting = [f for f in recorded if f.step and explains(f, trace.step(f.step))]
    return max(fitting, key=lambda f: (f.severity == "error", -(f.step or 0)), default=None)


def _misses_meta(failed: Step) -> bool:
    error = failed.error
    if error is None:
        return False
    # Any retrace has "meta" in its outer frames.
    innermost = error.traceback.rpartition('\n  File "')[2].partition("\n")[2]
    return bool(_ABOUT_META.search(innermost))


def _lacks_val(trace: Trace, nodes: set[int], step: Step) -> bool:
    """Return whether the step's pass left any of the nodes without its meta["val"]."""
    edits = trace.edits(owning_step(trace, step))
    return any((edit := edits.get(n)) and edit.after and edit.after.val is None for n in nodes)
