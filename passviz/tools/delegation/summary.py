"""Groups the ops that stay on the CPU by op and reason, and ranks them by estimated work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from passviz.analysis.select import failure
from passviz.tools.delegation.decisions import Decisions, NodeRefusal, is_traced
from passviz.tools.delegation.origins import EarlierStep, earlier_step
from passviz.tools.delegation.stages import partition_stages, stages_of, with_branches
from passviz.tools.delegation.work import estimated_work, op_name
from passviz.trace import Graph, GraphInfo, Node, Step, Trace

_DELEGATE_CALL = "executorch_call_delegate"

# Why an op that is on the CPU has no refusal.
Unrefused = Literal["no-partitioner", "made-later", "not-recorded", "unknown"]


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


@dataclass(frozen=True)
class OpGroup:
    """The nodes of one method that have the same op and were rejected by the same conditions."""

    method: str
    target: str
    ops: Sequence[CpuOp]  # costliest first
    unrefused: Unrefused | None

    @property
    def work(self) -> int:
        return sum(op.work for op in self.ops)


@dataclass(frozen=True)
class MethodSummary:
    """How much of one method was delegated."""

    name: str
    partitions: int
    delegated_ops: int
    delegated_work: int
    groups: Sequence[OpGroup]
    partitioned: bool  # a partitioner or a backend ran on it

    @property
    def cpu_ops(self) -> int:
        return sum(len(group.ops) for group in self.groups)


@dataclass(frozen=True)
class DelegationSummary:
    """The state of a lowering's methods after all of their partitioners had run."""

    methods: Sequence[MethodSummary]
    status: Literal["done", "failed", "stopped"]
    failed_in: Step | None

    @property
    def groups(self) -> list[OpGroup]:
        groups = (group for method in self.methods for group in method.groups)
        return sorted(groups, key=lambda group: (-group.work, -len(group.ops)))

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
        return any(group.unrefused == "not-recorded" for group in self.groups)


def summarize(trace: Trace) -> DelegationSummary:
    status = trace.outcome.status if trace.outcome else "stopped"
    methods = (g for g in trace.graphs.values() if g.kind == "method" and trace.in_focus(g))
    # Only Inductor's graphs have a role.
    lowered = (method for method in methods if not method.role)
    summaries = (_method(trace, method, status == "done") for method in lowered)
    return DelegationSummary([each for each in summaries if each], status, failure(trace))


def _method(trace: Trace, method: GraphInfo, is_done: bool) -> MethodSummary | None:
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
    position = final[0].span[0] if final else len(trace.delta_graphs)
    graphs = list(with_branches(trace, method.id, position))
    inside = (g for g in trace.graphs.values() if trace.method_of_graph(g.id) == method)
    partitions = [trace.histories[g.id].first for g in inside if g.kind == "partition"]
    delegated = [each for first in partitions for each in _partition_graphs(trace, first)]
    calls = sum(_is_delegate_call(node) for graph in graphs for node in graph)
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

    groups: dict[tuple[str, Unrefused | None, object], list[CpuOp]] = {}
    for graph in graphs:
        between = _between_partitions(graph)
        for node in filter(_is_op, graph):
            # A failed lowering may have tagged the node without moving it to a partition yet.
            is_tagged = not (final or is_done) and "delegation_tag" in dict(node.meta)
            if is_tagged or _is_delegate_call(node):
                continue
            refusals = decisions.of_node(trace, node)
            earlier = earlier_step(trace, node, method.id, position, decisions)
            step = earlier.step if earlier and node.id not in given else shown_at
            work, splits = estimated_work(node, graph), node.id in between
            key = node.target, None if refusals else unrefused(node), _reasons(refusals)
            op = CpuOp(node, graph.info.id, step, work, splits, refusals, earlier)
            groups.setdefault(key, []).append(op)
    ranked = [
        OpGroup(method.name, target, sorted(ops, key=lambda op: -op.work), why)
        for (target, why, _), ops in groups.items()
    ]
    count = max(calls, 0 if final or is_done else len(partitions))
    return MethodSummary(
        method.name, count, *_ops_and_work(delegated), ranked, partitioned or count > 0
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
    works = [estimated_work(node, graph) for graph in graphs for node in graph if _is_op(node)]
    return len(works), sum(works)


def _is_op(node: Node) -> bool:
    return node.is_call and op_name(node) != "getitem"


def _is_delegate_call(node: Node) -> bool:
    """Return whether the node calls a partition. Until it is compiled, that is a `call_module`."""
    return op_name(node) == _DELEGATE_CALL or node.op == "call_module"


def _between_partitions(graph: Graph) -> set[int]:
    """Return the nodes that both depend on a delegate call and feed one."""
    calls = {node.id for node in graph if _is_delegate_call(node)}
    after, before = set(calls), set(calls)
    for node in graph:
        if not after.isdisjoint(node.inputs):
            after.add(node.id)
    for node in reversed(list(graph)):
        if node.id in before:
            before.update(node.inputs)
    return after & before
