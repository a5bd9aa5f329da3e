"""Traces the nodes in a program's layout back to the weights of the exported model."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from passviz.analysis.lineage import Event, events
from passviz.trace import Node, Step, Trace

_TINY_BYTES = 8  # the checksum of so small a weight is too short to identify it
_MOST_FOLDED_NODES = 200  # the limit on nodes searched behind a folded constant
# To export a quantized weight, torchao splits it into `fc.parametrizations.weight.original0` etc.
_PARAMETRIZED = re.compile(r"\bparametrizations\.(\w+)\.original0?$")


class NodePlace(NamedTuple):
    """The step and the graph in which a viewer can show a node's final version."""

    step: int | None = None
    graph: int | None = None
    node: int | None = None


def element_count(node: Node) -> int | None:
    shape = node.val.shape if node.val else None
    sizes = [size for size in shape or () if isinstance(size, int)]
    return prod(sizes) if shape is not None and len(sizes) == len(shape) else None


def weight_bytes(node: Node) -> int:
    """Return a weight's size, or 0 if the recorder could not read it."""
    return node.binding.constant.size if node.binding and node.binding.constant else 0


def weight_identity(node: Node) -> tuple[str, int]:
    """Return a key that is equal for tied weights.

    Weights that are filled with one value, such as all zeros, are often equal without being tied,
    so those are keyed by name instead of by checksum.
    """
    constant = node.binding.constant if node.binding else None
    if constant is None or constant.size <= _TINY_BYTES:
        return _key(node), -1
    # Traces of formats 1 and 2 store the lowest and highest value instead of `uniform`.
    is_uniform = constant.uniform or (constant.low and constant.low == constant.high)
    return (_key(node), -1) if is_uniform else (constant.digest, constant.size)


def _key(node: Node) -> str:
    key = node.binding.key if node.binding and node.binding.key else node.name
    return _PARAMETRIZED.sub(r"\1", key)


class NodeIndex:
    """The last version of each node of a trace, and the weights of the model as it was exported."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.nodes: dict[int, Node] = {}
        self.graphs: dict[int, int] = {}
        self._exported: dict[int, Node] = {}
        self._tied: dict[tuple[str, int], list[Node]] = defaultdict(list)
        self._replaced: dict[int, int] = {}  # maps a node to the operand that it first replaced
        self._last_steps = {s.graph: s.id for s in trace.steps if s.kind != "stage"}
        for graph, history in trace.histories.items():
            for node in (*history.first, *(put for delta in history.deltas for put in delta.put)):
                self.nodes[node.id], self.graphs[node.id] = node, graph
            for node in history.first if history.first.info.kind == "method" else ():
                if node.is_weight:
                    self._exported[node.id] = node
                    self._tied[weight_identity(node)].append(node)
            for edit in (edit for batch in history.edits for edit in batch.values()):
                if edit.before and edit.after and edit.before.inputs != edit.after.inputs:
                    self._note_rewiring(edit.before.inputs, edit.after.inputs)

    def place(self, node_id: int | None) -> NodePlace:
        if node_id is None or node_id not in self.nodes:
            return NodePlace()
        graph = self.graphs[node_id]
        if node_id in self.trace.final(graph).nodes:
            return NodePlace(self._last_steps.get(graph), graph, node_id)
        history = events(self.trace, node_id)
        return NodePlace(history[-1].step.id if history else None, graph, node_id)

    def users(self, node: Node) -> list[Node]:
        graph = self.trace.final(self.graphs[node.id])
        return [graph.nodes[user] for user in graph.users.get(node.id, ())]

    def lineage(self, node: Node) -> list[Node]:
        """Return the weights that this one was derived from, earliest first, ending with itself."""
        line = [node]
        while line[0].id not in self._exported:
            earlier = self._made_from(line[0])
            if earlier is None or any(earlier.id == each.id for each in line):
                break
            line.insert(0, earlier)
        return line

    def original(self, node: Node) -> Node | None:
        """Return the exported model's weight that this one was derived from."""
        return self._exported.get(self.lineage(node)[0].id)

    def model_name(self, node: Node) -> str:
        """Return the weight's name in the model. For a tied one, prefer the module that uses it."""
        original = self.original(node)
        if original is None:
            return _key(node)
        modules = {user.origin.module for user in self.users(node)}
        names = map(_key, (original, *self._tied[weight_identity(original)]))
        return next((n for n in names if n.rpartition(".")[0] in modules), _key(original))

    def history(self, node: Node) -> Iterator[Event]:
        """Yield the events that created or changed the weight's lineage, oldest first."""
        for each in self.lineage(node):
            yield from (e for e in events(self.trace, each.id) if e.event in ("made", "changed"))

    def partitioning(self, graph: int) -> Step | None:
        """Return the step that created a partition."""
        first = self.trace.histories[graph].first
        moves = (e for node in first if node.is_call for e in events(self.trace, node.id))
        return next((move.step for move in moves if move.event == "delegated"), None)

    def _note_rewiring(self, before: tuple[int, ...], after: tuple[int, ...]) -> None:
        gone, come = set(before) - set(after), set(after) - set(before)
        for old, new in zip(before, after, strict=False):
            if old in gone and new in come:
                self._replaced.setdefault(new, old)

    def _made_from(self, node: Node) -> Node | None:
        if node.id in self._replaced and (found := self._largest_weight(self._replaced[node.id])):
            return found
        # A partition's copy of a weight has the same value, but sometimes has no parent.
        if copied := self._tied.get(weight_identity(node)):
            return next((each for each in copied if _key(each) == _key(node)), copied[0])
        # A node's parents include everything that its rewrite removed, so accept only a unique
        # match.
        parents = (self.nodes[i] for i in node.parents if i in self.nodes)
        alike = (p for p in parents if element_count(p) in (None, element_count(node)))
        weights = {w.id: w for parent in alike if (w := self._largest_weight(parent.id))}
        return next(iter(weights.values())) if len(weights) == 1 else None

    def _largest_weight(self, node_id: int) -> Node | None:
        """Return the largest weight that a node is computed from, or None if it needs any input."""
        pending, seen, weights = [node_id], {node_id}, []
        while pending:
            node = self.nodes.get(pending.pop(0))
            if node is None or len(seen) > _MOST_FOLDED_NODES:
                return None
            if node.is_weight:
                weights.append(node)
            elif not node.is_call:
                return None
            pending += [i for i in dict.fromkeys(node.inputs) if i not in seen]
            seen.update(node.inputs)
        return max(weights, key=lambda weight: element_count(weight) or 0, default=None)
