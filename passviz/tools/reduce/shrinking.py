"""Chooses which smaller parts of a model to try, starting with the smallest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import networkx as nx

from passviz.analysis.lineage import blame
from passviz.analysis.select import node_at
from passviz.tools.check import Fault
from passviz.tools.reduce.jobs import BranchEdit, Selection
from passviz.tools.reduce.result import exported_graphs
from passviz.trace import Graph, GraphInfo, Node, Trace

_RADII = (0, 1, 2, 4, 8)  # how many edges around the suspect ops to keep


@dataclass(frozen=True)
class Part:
    """A part of a model, given by node ids. An op's `getitem` nodes belong to it."""

    ops: frozenset[int]
    outputs: frozenset[int]  # in addition to the values that none of the ops reads
    substituted: bool = False  # users of a dropped op read one of its inputs, if types allow

    def within(self, other: Part) -> bool:
        return self.ops <= other.ops and self.outputs <= other.outputs


class Shrinker:
    """Proposes smaller parts of one model."""

    def __init__(self, trace: Trace, fault: Fault, method: GraphInfo | None) -> None:
        self._graph = graph = exported_graphs(trace, method)[0]
        self._owner: dict[int, int] = {}  # the op that computes each value, in program order
        for node in graph:
            if node.is_call:
                source = self._owner.get(node.inputs[0]) if _is_getitem(node) else None
                self._owner[node.id] = source or node.id
        returned = (i for node in graph if node.op == "output" for i in node.inputs)
        outputs = frozenset(i for i in returned if i in self._owner)
        self.whole = Part(frozenset(self._owner.values()), outputs)
        self._neighbours = self._op_graph()
        self._suspects = self._ops_at(_suspect_nodes(trace, fault, method))

    def smaller(self, part: Part) -> Iterator[Part]:
        for ops in self._around_suspects(part):
            if ops and ops < part.ops:
                yield self._with(part, ops)
        for ops in _subsets([i for i in self._owner if i in part.ops]):
            yield replace(self._with(part, ops), substituted=True)
            yield self._with(part, ops)
        if part.outputs:
            yield replace(part, outputs=frozenset())
        for output in sorted(part.outputs):
            yield replace(part, outputs=part.outputs - {output})

    def selection(self, part: Part) -> Selection:
        nodes = self._graph.nodes
        kept = [i for i, owner in self._owner.items() if owner in part.ops]
        operands = dict.fromkeys(source for i in kept for source in nodes[i].inputs)
        substitutes = {
            i: substitute
            for i in operands
            if part.substituted and (substitute := self._substitute(i, part))
        }
        # The operand of an op that only has a side effect, such as `y.mul_(3)`, is still an output.
        readers = (i for i in kept if self._graph.users[i])
        read = {substitutes.get(source, source) for i in readers for source in nodes[i].inputs}
        values = [i for i in kept if _is_tensor(nodes[i])]
        # A value that is unused even in the whole model only updates a buffer, and is no output.
        outputs = [
            i for i in values if i in part.outputs or (i not in read and self._graph.users[i])
        ]
        return Selection(
            tuple(nodes[i].name for i in kept),
            tuple(nodes[i].name for i in outputs or values[-1:]),
            tuple((nodes[old].name, nodes[new].name) for old, new in substitutes.items()),
        )

    def _with(self, part: Part, ops: frozenset[int]) -> Part:
        outputs = frozenset(i for i in part.outputs if self._owner[i] in ops)
        return Part(ops, outputs)

    def _substitute(self, dropped: int, part: Part) -> int | None:
        """Return the nearest kept value that a dropped one comes from and that has its type."""
        nodes = self._graph.nodes

        def inputs_if_dropped(node: int) -> Iterator[int]:
            is_dropped = node in self._owner and self._owner[node] not in part.ops
            return iter(nodes[node].inputs if is_dropped else ())

        sources = (i for _, i in nx.generic_bfs_edges(nodes, dropped, inputs_if_dropped))
        kept = (i for i in sources if self._owner.get(i) in part.ops)
        return next((i for i in kept if nodes[i].val == nodes[dropped].val), None)

    def _around_suspects(self, part: Part) -> Iterator[frozenset[int]]:
        """Yield the suspect ops alone, and then with ever more of their neighbours."""
        layers = nx.bfs_layers(self._neighbours.subgraph(part.ops), [*self._suspects & part.ops])
        nearby: frozenset[int] = frozenset()
        for radius, layer in enumerate(islice(layers, max(_RADII) + 1)):
            nearby |= frozenset(layer)
            if radius in _RADII:
                yield nearby

    def _op_graph(self) -> nx.Graph:
        """Return a graph that links two ops if one reads the other, or if they share a weight."""
        links = nx.empty_graph(self.whole.ops)
        for node in self._graph:
            users = [self._owner[i] for i in self._graph.users[node.id] if i in self._owner]
            if node.id in self._owner or node.is_weight:
                nx.add_star(links, [*filter(None, [self._owner.get(node.id)]), *users])
        return links

    def _ops_at(self, ids: Iterable[int]) -> frozenset[int]:
        """Return the ops for these nodes. An input, a weight or a branch counts as its users."""
        users = self._graph.users
        found = (each for i in ids for each in ([i] if i in self._owner else users.get(i, ())))
        return frozenset(self._owner[i] for i in found if i in self._owner)


def fewest_needed(
    groups: Sequence[Sequence[str]], has_fault: Callable[[list[str]], bool]
) -> list[str]:
    """Return the items that a fault needs, given that it shows with all of them and not with none.

    `has_fault` is called with the items to keep. Its last success is for the returned items.
    """
    kept = [item for group in groups for item in group]
    pending = [group for group in reversed(groups) if group]
    while pending:
        group = pending.pop()
        rest = [item for item in kept if item not in group]
        if rest and has_fault(rest):
            kept = rest
        elif half := len(group) // 2:
            pending += [group[half:], group[:half]]
    return kept


def branch_edits(trace: Trace, fault: Fault, method: GraphInfo | None) -> Iterator[BranchEdit]:
    """Yield edits that replace a cond with one of its branches, and then edits that drop ops."""
    graphs = {graph.info.id: graph for graph in exported_graphs(trace, method)}
    suspects = _suspect_nodes(trace, fault, method)
    paths: dict[int, tuple[str, ...]] = {}
    branches: list[Graph] = []
    for graph in graphs.values():
        for node in graph:
            if node.subgraph and node.binding:
                paths[node.subgraph] = (*paths.get(graph.info.id, ()), node.binding.key)
                readers = (graph.nodes[user].target for user in graph.users[node.id])
                if any(target.rpartition(".")[2] == "cond" for target in readers):
                    branches.append(graphs[node.subgraph])
    for graph in sorted(branches, key=lambda each: suspects.isdisjoint(each.nodes)):
        yield BranchEdit(paths[graph.info.id])
    for graph_id, path in paths.items():
        ops = [node for node in graphs[graph_id] if node.is_call and _is_tensor(node)]
        # One op stays, since a branch may not return its operand as it is.
        order = [node.id for node in ops]
        for kept in filter(None, (suspects.intersection(order), *_subsets(order))):
            if dropped := tuple(node.name for node in ops if node.id not in kept):
                yield BranchEdit(path, dropped)


def _subsets(order: list[int]) -> Iterator[frozenset[int]]:
    """Yield the first, last and middle half, and then the whole without ever shorter runs."""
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


def _suspect_nodes(trace: Trace, fault: Fault, method: GraphInfo | None) -> set[int]:
    """Return the original nodes that the fault's node, or those of its rewrite, come from."""
    if fault.step is None:
        return set()
    step = trace.step(fault.step)
    ids = [fault.node, step.current_node, *(step.match.nodes if step.match else ())]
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
    # A graph from `symbolic_trace` has no values, so any of its nodes may be a tensor.
    if node.val is None:
        return not node.target.startswith("aten.") and node.target != "_guards_fn"
    return node.val.dtype is not None
