"""Looks up the partitioners' stored decisions by node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from passviz.analysis.lineage import events
from passviz.protocol.request import Request
from passviz.tools.delegation.result import PartitionerRun, PartitionerRuns, TracePartitioners
from passviz.trace import Node, Trace
from passviz.trace.conditions import Refusal


class NodeRefusal(NamedTuple):
    """Why one partitioner rejected one node."""

    partitioner: str
    label: str  # its name, with #K if the method had several partitioners of that name
    refusal: Refusal


def deciding(refusals: Sequence[NodeRefusal]) -> NodeRefusal:
    """Return the refusal of the partitioner that came closest to taking a node.

    A test of the node itself says more than a test of the partitioner's own settings, and either
    says more than a missing config. Ties go to the partitioner that ran last.
    """

    def closeness(each: NodeRefusal) -> tuple[bool, bool, bool]:
        refusal = each.refusal
        values = refusal.conditions[-1].values if refusal.conditions else ()
        is_setting = bool(values) and all("self." in name for name, _ in values)
        return refusal.kind in ("declined", "untagged"), not is_setting, bool(refusal.at)

    return max(reversed(refusals), key=closeness)


def asking(request: Request) -> Request:
    """Return the request with the task of recording the partitioners' reasons added."""
    return request.with_task(None if request.recipe.backend == "none" else TracePartitioners())


def is_traced(trace: Trace) -> bool:
    """Return whether the trace was recorded with the partitioners' reasons."""
    return any(result.tool == PartitionerRuns.tool for result in trace.stored_results)


class Decisions:
    """The decisions about one method, in the order in which its partitioners ran."""

    def __init__(self, trace: Trace, method: int) -> None:
        stored = (run for result in trace.results(PartitionerRuns) for run in result.runs)
        own = [run for run in stored if run.method == method]
        self.runs = [run for run in own if not run.before_decomposing]
        self.refusals = _by_node(self.runs)
        # These ops were decomposed because they failed a partitioner's `ops_to_not_decompose`
        # filter.
        self.decomposed = _by_node([run for run in own if run.before_decomposing])
        self._torch_lines = tuple(f"{line}:" for run in self.runs for line in run.torch_lines)

    def model_line(self, node: Node) -> str:
        """Return the node's source line, or nothing if that is a line of torch itself."""
        source = node.origin.source
        return "" if f"{source}:".startswith(self._torch_lines) else source

    def of_node(self, trace: Trace, node: Node) -> list[NodeRefusal]:
        """Return the node's refusals, or those of the rejected op that a later pass replaced."""
        pending, seen = [node], {node.id}
        while pending:
            current = pending.pop(0)
            if current.id in self.refusals:
                return self.refusals[current.id]
            for parent in set(current.parents) - seen:
                seen.add(parent)
                pending += [e.node for e in events(trace, parent)[-1:] if e.event == "removed"]
        return []

    def config_for(self, target: str) -> str | None:
        """Return the name of a partitioner that has a config for this op."""
        op = target.partition(".")[2]
        return next((run.name for run in self.runs if op in run.configs), None)


def _by_node(runs: list[PartitionerRun]) -> dict[int, list[NodeRefusal]]:
    found: dict[int, list[NodeRefusal]] = {}
    totals, seen = Counter(run.name for run in runs), Counter[str]()
    for run in runs:
        seen[run.name] += 1
        label = f"{run.name}#{seen[run.name]}" if totals[run.name] > 1 else run.name
        for refusal, nodes in run.refused:
            for node in nodes:
                found.setdefault(node, []).append(NodeRefusal(run.name, label, refusal))
    return found
