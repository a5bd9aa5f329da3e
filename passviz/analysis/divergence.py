"""Finds the first step after which two runs have different graphs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from passviz.analysis.diff import changed_graphs, meta_only
from passviz.analysis.structure import comparable, same_releases, same_structure
from passviz.analysis.subgraphs import graph_path
from passviz.trace import Graph, Step, Trace


@dataclass(frozen=True)
class Divergence:
    """The step in each run at which their graphs first differ.

    A step is None if that run has no such step. Both are None if the initial graphs differ.
    """

    a: Step | None
    b: Step | None
    reason: str


def first_divergence(a: Trace, b: Trace) -> Divergence | None:
    """Return where two runs first differ, or None if they match so far. Either may be unfinished.

    Steps that change nothing are ignored, so turning off a pass that had no effect is not a
    difference.
    """
    starts = [history.first for trace in (a, b) for history in islice(trace.histories.values(), 1)]
    if len(starts) == 2 and not _same_graph(starts[0], starts[1], a, b):
        return Divergence(None, None, "they start from different graphs")
    run_a, run_b = _Run(a, same_releases(a, b)), _Run(b, same_releases(a, b))
    while True:
        step_a, step_b = next(run_a.effects, None), next(run_b.effects, None)
        if step_a and step_b and step_a.key == step_b.key:
            if reason := _difference(a, step_a, b, step_b):
                return Divergence(step_a, step_b, reason)
        elif step_a and (idle := run_b.no_op_counterpart(a, step_a, before=step_b)):
            return _divergence(a.step(idle[0]), b.step(idle[1]))
        elif step_b and (idle := run_a.no_op_counterpart(b, step_b, before=step_a)):
            return _divergence(a.step(idle[1]), b.step(idle[0]))
        elif step_a and step_b:
            # If only one of the two steps occurs in both runs, the other is the extra one.
            if step_a.key in run_b.by_key and step_b.key not in run_a.by_key:
                return _divergence(None, step_b)
            if step_b.key in run_a.by_key and step_a.key not in run_b.by_key:
                return _divergence(step_a, None)
            if _difference(a, step_a, b, step_b):
                return Divergence(step_a, step_b, "they take different steps")
        else:
            ended = (b if step_a else a).outcome is not None
            return _divergence(step_a, step_b) if ended and (step_a or step_b) else None


def starts_differently(a: Trace, b: Trace) -> bool:
    """Return whether the runs' initial graphs differ for a reason other than their switches.

    Only methods first seen before the runs' steps differ are compared.
    """
    pairs = zip(a.steps, b.steps, strict=False)
    switched = next((x.id for x, y in pairs if (x.key, x.status) != (y.key, y.status)), None)
    firsts = (
        [
            history.first
            for history in trace.histories.values()
            if history.first.info.kind == "method" and (switched is None or history.born < switched)
        ]
        for trace in (a, b)
    )
    return not all(_same_graph(x, y, a, b) for x, y in zip(*firsts, strict=False))


class _Run:
    def __init__(self, trace: Trace, meta_counts: bool) -> None:
        self.by_key = {step.key: step for step in trace.steps}
        self.effects = (
            step for step in _effects(trace, None) if meta_counts or not meta_only(trace, step)
        )

    def no_op_counterpart(
        self, other: Trace, step: Step, before: Step | None
    ) -> tuple[int, int] | None:
        """Find the step here that matches the other run's `step`, or a pass around it, but had no
        effect.

        Returns the ids in the other run and in this one, or None if there is no such step ahead of
        `before`.
        """
        for theirs in (step, *(s for s in other.ancestors(step) if s.kind == "pass")):
            ours = self.by_key.get(theirs.key)
            if ours and ours.finished and ours.status in ("unchanged", "skipped"):
                return (theirs.id, ours.id) if before is None or ours.id < before.id else None
        return None


def _effects(trace: Trace, parent: Step | None) -> Iterator[Step]:
    """Yield the finished innermost passes, and steps outside passes, that changed a graph or
    failed.
    """
    for step in trace.children(parent):
        inside = trace.descendants(step)
        whole = not inside or (step.kind == "pass" and all(s.kind != "pass" for s in inside))
        if not whole:
            yield from _effects(trace, step)
            whole = step.error is not None and not any(s.error for s in inside)
        if whole and step.finished and step.status in ("changed", "failed"):
            yield step


def _difference(a: Trace, step_a: Step, b: Trace, step_b: Step) -> str:
    if step_a.status != step_b.status:
        return _divergence(step_a, step_b).reason
    if step_a.error and step_b.error and step_a.error.type != step_b.error.type:
        return f"it raised {step_a.error.type} in A, and {step_b.error.type} in B"
    left, right = (
        {
            graph_path(trace, graph): trace.after(step, graph)
            for graph in changed_graphs(trace, step)
        }
        for trace, step in ((a, step_a), (b, step_b))
    )
    if left.keys() == right.keys() and all(_same_graph(left[k], right[k], a, b) for k in left):
        return ""
    return "it changed the graph in both, but not in the same way"


def _same_graph(left: Graph, right: Graph, a: Trace, b: Trace) -> bool:
    return same_structure(comparable(left, a, b), comparable(right, a, b))


def _divergence(a: Step | None, b: Step | None) -> Divergence:
    return Divergence(a, b, f"it {_outcome_text(a)} in A, and {_outcome_text(b)} in B")


def _outcome_text(step: Step | None) -> str:
    if step is None:
        return "did not run"
    if step.error:
        return f"raised {step.error.type}"
    if step.skip_reason:
        return f"was skipped ({step.skip_reason})"
    return "changed the graph" if step.status == "changed" else "changed nothing"
