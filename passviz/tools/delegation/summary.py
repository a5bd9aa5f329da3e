"""Groups the ops that stay on the CPU by cause, and ranks them by measured time or by count."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from passviz.analysis.lineage import events
from passviz.analysis.op_times import method_seconds, node_seconds
from passviz.analysis.select import failure
from passviz.tools.delegation.causes import Cause, CauseFinder, Unrefused
from passviz.tools.delegation.decisions import Decisions, NodeRefusal, deciding, is_traced
from passviz.tools.delegation.origins import EarlierStep, earlier_step
from passviz.tools.delegation.program_ops import cpu_nodes, is_delegate_call, is_op, shown_target
from passviz.tools.delegation.stages import partition_stages, stages_of, with_branches
from passviz.tools.delegation.work import estimated_work, op_name
from passviz.trace import Graph, GraphInfo, Node, Step, Trace


@dataclass(frozen=True)
class CpuOp:
    """One node that no delegate took."""

    node: Node
    graph: int
    step: Step  # a step at which a viewer can show the node
    work: int
    splits: bool  # it depends on one partition and feeds another
    refusals: Sequence[NodeRefusal]
    earlier: EarlierStep | None
    seconds: float  # 0 if the program was not timed
    source: str  # the line of the user's model, if there is one


@dataclass(frozen=True)
class OpGroup:
    """The nodes of one method that have the same op and were rejected by the same conditions."""

    method: str
    target: str
    ops: Sequence[CpuOp]  # costliest first
    cause: Cause

    @property
    def work(self) -> int:
        return sum(op.work for op in self.ops)


@dataclass(frozen=True)
class CauseGroup:
    """All the groups that have one cause, costliest first."""

    cause: Cause
    groups: Sequence[OpGroup]

    @property
    def ops(self) -> list[CpuOp]:
        return [op for group in self.groups for op in group.ops]


@dataclass(frozen=True)
class MethodSummary:
    """How much of one method was delegated."""

    name: str
    partitions: int
    delegated_ops: int
    delegated_work: int
    groups: Sequence[OpGroup]
    partitioned: bool  # a partitioner or a backend ran on it
    is_emitted: bool = True  # its ops are those of a finished program

    @property
    def cpu_ops(self) -> int:
        return sum(len(group.ops) for group in self.groups)


@dataclass(frozen=True)
class DelegationSummary:
    """The state of a lowering's methods after all of their partitioners had run."""

    methods: Sequence[MethodSummary]
    status: Literal["done", "failed", "stopped"]
    failed_in: Step | None
    seconds: float | None  # of one call of each method, if all were timed

    @property
    def groups(self) -> list[OpGroup]:
        groups = (group for method in self.methods for group in method.groups)
        return sorted(groups, key=lambda group: _cost(group.ops), reverse=True)

    @property
    def causes(self) -> list[CauseGroup]:
        by_cause: dict[object, list[OpGroup]] = {}
        for group in self.groups:
            # Without a cause in the user's terms, each condition is a cause of its own.
            own = _reasons([deciding(group.ops[0].refusals)]) if not group.cause.text else None
            by_cause.setdefault((group.cause, own), []).append(group)
        causes = (CauseGroup(groups[0].cause, groups) for groups in by_cause.values())
        return sorted(causes, key=lambda cause: _cost(cause.ops), reverse=True)

    @property
    def cpu_seconds(self) -> float | None:
        return self.seconds and sum(op.seconds for group in self.groups for op in group.ops)

    @property
    def partitions(self) -> int:
        return sum(method.partitions for method in self.methods)

    @property
    def cpu_ops(self) -> int:
        return sum(method.cpu_ops for method in self.methods)

    @property
    def delegated_ops(self) -> int:
        return sum(method.delegated_ops for method in self.methods)

    @property
    def cpu_work(self) -> int:
        return sum(group.work for group in self.groups)

    @property
    def work(self) -> int:
        return self.cpu_work + sum(method.delegated_work for method in self.methods)

    @property
    def lacks_reasons(self) -> bool:
        """Whether some reasons are missing that recording again would provide."""
        return any(group.cause.kind == "not-recorded" for group in self.groups)


def summarize(trace: Trace) -> DelegationSummary:
    status = trace.outcome.status if trace.outcome else "stopped"
    methods = (g for g in trace.graphs.values() if g.kind == "method" and trace.in_focus(g))
    # Only Inductor's graphs have a role.
    lowered = [method for method in methods if not method.role]
    timed = method_seconds(trace)
    seconds = node_seconds(trace) if all(method.name in timed for method in lowered) else {}
    summaries = (_method(trace, method, status == "done", seconds) for method in lowered)
    total = sum(timed.values()) if seconds else None
    return DelegationSummary([each for each in summaries if each], status, failure(trace), total)


def _cost(ops: Sequence[CpuOp]) -> tuple[float, int, int]:
    """Return the key that ranks ops: their measured time, or else their count."""
    return sum(op.seconds for op in ops), len(ops), sum(op.work for op in ops)


def _method(
    trace: Trace, method: GraphInfo, is_done: bool, seconds: Mapping[int, float]
) -> MethodSummary | None:
    """Summarize one method, or return None if the lowering ended before it was partitioned."""
    if any(step.kind == "graph" and step.graph == method.id for step in trace.steps):
        whole = trace.histories[method.id].first
        return MethodSummary(method.name, 1, *_ops_and_work([whole]), [], True)
    stages = partition_stages(trace, method.id)
    final = stages_of(trace, method.id, "to_executorch")
    to_edge = stages_of(trace, method.id, "to_edge")
    tagged = stages and stages[0].finished and stages[0].status != "failed"
    if not (final or tagged or (is_done and to_edge)):
        return None
    end = len(trace.delta_graphs)
    position = final[0].span[0] if final else end
    is_emitted = bool(final) and final[0].finished and final[0].status != "failed"
    edge = list(with_branches(trace, method.id, position))
    graphs = list(with_branches(trace, method.id, final[0].span[1])) if is_emitted else edge
    edge_nodes = {node.id: node for graph in edge for node in graph}
    inside = (g for g in trace.graphs.values() if trace.method_of_graph(g.id) == method)
    partitions = [trace.histories[g.id].first for g in inside if g.kind == "partition"]
    delegated = [each for first in partitions for each in _partition_graphs(trace, first)]
    calls = sum(is_delegate_call(node) for graph in graphs for node in graph)
    decisions = Decisions(trace, method.id)
    partitioned = bool(decisions.runs or stages_of(trace, method.id, "partition"))
    partitioned |= bool(stages) and not is_traced(trace)
    shown_at = (stages or to_edge or final)[-1]
    given_at = stages[0].span[0] if partitioned and stages else position
    given = {node.id for graph in with_branches(trace, method.id, given_at) for node in graph}

    def unrefused(node: Node) -> Unrefused:
        if not partitioned:
            return "no-partitioner"
        if node.id not in given:
            return "made-later"
        return "unknown" if is_traced(trace) else "not-recorded"

    is_quantized = any("quantize" in op_name(node) for graph in edge + delegated for node in graph)
    causes = CauseFinder(edge, decisions, is_quantized)
    groups: dict[tuple[str, Cause, object], list[CpuOp]] = {}
    for graph in graphs:
        between = _between_partitions(graph)
        for last in cpu_nodes(graph):
            # A failed lowering may have tagged the node without moving it to a partition yet.
            if not (final or is_done) and "delegation_tag" in dict(last.meta):
                continue
            # Users know the op by the name that it had before it became an out variant.
            node = edge_nodes.get(last.id) or next((e.node for e in events(trace, last.id)), last)
            refusals = decisions.of_node(trace, node)
            until = position if node.id in edge_nodes else end
            earlier = earlier_step(trace, node, method.id, until, decisions)
            step = earlier.step if earlier and node.id not in given else shown_at
            cause = causes.of(
                node, graph, deciding(refusals) if refusals else unrefused(node), earlier
            )
            op = CpuOp(
                node,
                graph.info.id,
                step,
                estimated_work(node, graph),
                node.id in between,
                refusals,
                earlier,
                seconds.get(node.id, 0),
                decisions.model_line(node),
            )
            groups.setdefault((shown_target(node), cause, _reasons(refusals)), []).append(op)
    ranked = [
        OpGroup(method.name, target, sorted(ops, key=lambda op: _cost([op]), reverse=True), cause)
        for (target, cause, _), ops in groups.items()
    ]
    count = max(calls, 0 if final or is_done else len(partitions))
    return MethodSummary(
        method.name, count, *_ops_and_work(delegated), ranked, partitioned or count > 0, is_emitted
    )


def _reasons(refusals: Sequence[NodeRefusal]) -> object:
    """Return the key that groups ops by reason. It ignores the values in the conditions."""
    return tuple(
        (label, each.kind, each.at, each.conditions[-1].facts if each.conditions else each.words)
        for _, label, each in refusals
    )


def _partition_graphs(trace: Trace, first: Graph) -> list[Graph]:
    branches = (node.subgraph for node in first if node.subgraph in trace.graphs)
    return [first, *(trace.histories[graph].first for graph in branches if graph)]


def _ops_and_work(graphs: Iterable[Graph]) -> tuple[int, int]:
    works = [estimated_work(node, graph) for graph in graphs for node in graph if is_op(node)]
    return len(works), sum(works)


def _between_partitions(graph: Graph) -> set[int]:
    """Return the nodes that both depend on a delegate call and feed one."""
    calls = {node.id for node in graph if is_delegate_call(node)}
    after, before = set(calls), set(calls)
    for node in graph:
        if not after.isdisjoint(node.inputs):
            after.add(node.id)
    for node in reversed(list(graph)):
        if node.id in before:
            before.update(node.inputs)
    return after & before
