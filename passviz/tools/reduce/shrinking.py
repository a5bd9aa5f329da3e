"""Which smaller part of a model to try next, the boldest first."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from passviz.analysis.lineage import blame
from passviz.analysis.select import node_at
from passviz.tools.check import Fault
from passviz.tools.reduce.jobs import BranchEdit, Selection
from passviz.tools.reduce.result import exported_graphs
from passviz.trace import Graph, GraphInfo, Node, Trace

_RADII = (0, 1, 2, 4, 8)  # in edges, around the nodes that the fault points to


@dataclass(frozen=True)
class Part:
    """A part of a model, by node ids. An op's `getitem`s go with it."""

    ops: frozenset[int]
    outputs: frozenset[int]  # beside the values that none of the ops reads
    bridged: bool = False  # users of a dropped op read what went into it, where types allow

    def within(self, other: Part) -> bool:
        return self.ops <= other.ops and self.outputs <= other.outputs


class Shrinker:
    """Proposes smaller parts of one model."""

    def __init__(self, trace: Trace, fault: Fault, method: GraphInfo | None) -> None:
        self._graph = graph = exported_graphs(trace, method)[0]
        self._owner: dict[int, int] = {}  # the op that gives each value, in program order
        for node in graph:
            if node.is_call:
                source = self._owner.get(node.inputs[0]) if _is_getitem(node) else None
                self._owner[node.id] = source or node.id
        returned = (i for node in graph if node.op == "output" for i in node.inputs)
        outputs = frozenset(i for i in returned if i in self._owner)
        self.whole = Part(frozenset(self._owner.values()), outputs)
        self._hints = self._ops_at(_pointed_to(trace, fault, method))

    def smaller(self, part: Part) -> Iterator[Part]:
        for ops in self._around_hints(part):
            if ops and ops < part.ops:
                yield self._with(part, ops)
        for ops in _subsets([i for i in self._owner if i in part.ops]):
            yield replace(self._with(part, ops), bridged=True)
            yield self._with(part, ops)
        if part.outputs:
            yield replace(part, outputs=frozenset())
        for output in sorted(part.outputs):
            yield replace(part, outputs=part.outputs - {output})

    def selection(self, part: Part) -> Selection:
        nodes = self._graph.nodes
        kept = [i for i, owner in self._owner.items() if owner in part.ops]
        operands = dict.fromkeys(source for i in kept for source in nodes[i].inputs)
        bridges = {i: twin for i in operands if part.bridged and (twin := self._twin(i, part))}
        # An op that is there for its effect, such as `y.mul_(3)`, hands its operand to nobody.
        readers = (i for i in kept if self._graph.users[i])
        read = {bridges.get(source, source) for i in readers for source in nodes[i].inputs}
        values = [i for i in kept if _is_tensor(nodes[i])]
        # What nothing read in the whole model either is there for its effect on a buffer.
        outputs = [
            i for i in values if i in part.outputs or (i not in read and self._graph.users[i])
        ]
        return Selection(
            tuple(nodes[i].name for i in kept),
            tuple(nodes[i].name for i in outputs or values[-1:]),
            tuple((nodes[old].name, nodes[new].name) for old, new in bridges.items()),
        )

    def _with(self, part: Part, ops: frozenset[int]) -> Part:
        outputs = frozenset(i for i in part.outputs if self._owner[i] in ops)
        return Part(ops, outputs)

    def _twin(self, dropped: int, part: Part) -> int | None:
        """The nearest value that went into a dropped one, has its type, and is still computed."""
        nodes = self._graph.nodes
        pending, seen = deque([dropped]), {dropped}
        while pending:
            node = nodes[pending.popleft()]
            owner = self._owner.get(node.id)
            if owner is not None and owner not in part.ops:
                pending += [i for i in node.inputs if i not in seen]
                seen.update(node.inputs)
            elif owner in part.ops and node.id != dropped and node.val == nodes[dropped].val:
                return node.id
        return None

    def _around_hints(self, part: Part) -> Iterator[frozenset[int]]:
        near = self._hints & part.ops
        for radius in range(max(_RADII) + 1):
            if radius in _RADII:
                yield near
            near |= self._neighbours(near) & part.ops

    def _neighbours(self, ops: frozenset[int]) -> frozenset[int]:
        """Those that feed them, read them or share a weight with them."""
        graph = self._graph
        values = [i for i, owner in self._owner.items() if owner in ops]
        operands = [graph.nodes[source] for i in values for source in graph.nodes[i].inputs]
        shared = [node.id for node in operands if node.is_weight]
        linked = [user for i in (*values, *shared) for user in graph.users[i]]
        linked += [node.id for node in operands]
        return frozenset(self._owner[i] for i in linked if i in self._owner)

    def _ops_at(self, ids: Iterable[int]) -> frozenset[int]:
        """An input, a weight or a branch stands for the ops that read it."""
        users = self._graph.users
        found = (each for i in ids for each in ([i] if i in self._owner else users.get(i, ())))
        return frozenset(self._owner[i] for i in found if i in self._owner)


def branch_edits(trace: Trace, fault: Fault, method: GraphInfo | None) -> Iterator[BranchEdit]:
    """Each cond's branches in its place, the suspect ones first. Then fewer ops in each body."""
    graphs = {graph.info.id: graph for graph in exported_graphs(trace, method)}
    hints = _pointed_to(trace, fault, method)
    paths: dict[int, tuple[str, ...]] = {}
    branches: list[Graph] = []
    for graph in graphs.values():
        for node in graph:
            if node.subgraph and node.binding:
                paths[node.subgraph] = (*paths.get(graph.info.id, ()), node.binding.key)
                readers = (graph.nodes[user].target for user in graph.users[node.id])
                if any(target.rpartition(".")[2] == "cond" for target in readers):
                    branches.append(graphs[node.subgraph])
    for graph in sorted(branches, key=lambda each: hints.isdisjoint(each.nodes)):
        yield BranchEdit(paths[graph.info.id])
    for graph_id, path in paths.items():
        ops = [node for node in graphs[graph_id] if node.is_call and _is_tensor(node)]
        # One op stays, since a branch may not return its operand as it is.
        order = [node.id for node in ops]
        suspects = [hints.intersection(order)] if hints.intersection(order) else []
        for kept in (*suspects, *_subsets(order)):
            if dropped := tuple(node.name for node in ops if node.id not in kept):
                yield BranchEdit(path, dropped)


def _subsets(order: list[int]) -> Iterator[frozenset[int]]:
    """Each half, the middle too, and then all but an ever shorter run."""
    count, size = len(order), (len(order) + 1) // 2
    if count < 2:
        return
    for start in (0, count - size, size // 2):
        yield frozenset(order[start : start + size])
    while True:
        size = (size + 1) // 2
        for end in range(count, 0, -size):
            yield frozenset(order[: max(0, end - size)] + order[end:])
        if size == 1:
            return


def _pointed_to(trace: Trace, fault: Fault, method: GraphInfo | None) -> set[int]:
    """The exported nodes that the fault's node, or those of its rewrite, come from."""
    if fault.step is None:
        return set()
    step = trace.step(fault.step)
    ids = [fault.node, step.hand, *(step.match.nodes if step.match else ())]
    nodes = filter(None, (node_at(trace, i, step) for i in ids if i))
    found = {original.id for node in nodes for original in blame(trace, node).originals}
    graphs = {graph.info.id: graph for graph in exported_graphs(trace, method)}
    for node in (node for graph in reversed(graphs.values()) for node in graph):
        if node.subgraph and found & graphs[node.subgraph].nodes.keys():
            found.add(node.id)
    return found


def _is_getitem(node: Node) -> bool:
    return node.target.rpartition(".")[2] == "getitem" and bool(node.inputs)


def _is_tensor(node: Node) -> bool:
    """A graph from `symbolic_trace` does not say, so each of its nodes may be."""
    if node.val is None:
        return not node.target.startswith("aten.") and node.target != "_guards_fn"
    return node.val.dtype is not None
