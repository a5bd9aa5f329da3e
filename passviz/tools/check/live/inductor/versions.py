"""A graph of Inductor's at one moment, cheap enough to take after every pattern.

Unlike a `FrozenGraph` it may be out of order, as replacements leave it until the stage's sort.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, is_
from typing import Any, NamedTuple

from torch import fx
from torch.utils import _pytree as pytree

from passviz.capture.hooks.inductor.entries import is_lowering_call
from passviz.capture.observer import IdOf


class MalformedGraph(Exception):
    """No order of the graph's nodes can be run."""

    def __init__(self, node_id: int | None, text: str) -> None:
        super().__init__(text)
        self.node_id = node_id


class Instruction(NamedTuple):
    """What a node was. Nodes in its arguments serve only as keys."""

    op: str
    target: Any
    args: Any
    kwargs: Any
    held: Any  # an attribute's value, a module, a subgraph's version, or a `MatchedOps`
    operands: tuple[fx.Node, ...]
    name: str
    id: int | None

    @property
    def label(self) -> str:
        target = getattr(self.target, "__name__", self.target)
        return f"{self.name} ({self.target if hasattr(self.target, 'overloadpacket') else target})"


class MatchedOps(NamedTuple):
    """The ops that a lowering pattern took the place of, which stand in for it in eager."""

    pattern: str
    ops: Mapping[fx.Node, Instruction]
    arguments: Any  # of the pattern's call, as it was made
    result: fx.Node


@dataclass(frozen=True, eq=False)
class GraphVersion:
    """A graph's nodes, in the order that they stood in."""

    instructions: Mapping[fx.Node, Instruction]

    @cached_property
    def order(self) -> list[fx.Node]:
        """As Inductor's stable sort would leave it. Raises MalformedGraph."""
        pending, ready = list(reversed(list(self.instructions))), dict[fx.Node, None]()
        waiting = defaultdict(list)
        while pending:
            node = pending.pop()
            if missing := [n for n in self.instructions[node].operands if n not in ready]:
                waiting[missing[-1]].append(node)
            else:
                ready[node] = None
                pending += reversed(waiting.pop(node, ()))
        for source, (reader, *_) in sorted(
            waiting.items(), key=lambda w: w[0] in self.instructions
        ):
            name, node_id = self.instructions[reader].name, self.instructions[reader].id
            if source not in self.instructions:
                raise MalformedGraph(
                    node_id, f"{name} reads {source.name}, which is not in the graph"
                )
            raise MalformedGraph(node_id, f"{name} waits for nodes that depend on each other")
        if not any(each.op == "output" for each in self.instructions.values()):
            raise MalformedGraph(None, "the graph has no output")
        return list(ready)

    @cached_property
    def placeholders(self) -> list[fx.Node]:
        return [node for node, each in self.instructions.items() if each.op == "placeholder"]

    @cached_property
    def outputs(self) -> list[Any]:
        return pytree.tree_leaves([e.args for e in self.instructions.values() if e.op == "output"])

    @cached_property
    def subgraphs(self) -> set[GraphVersion]:
        own = {e.held for e in self.instructions.values() if isinstance(e.held, GraphVersion)}
        return own.union(*(each.subgraphs for each in own))

    def changes_since(self, before: GraphVersion) -> list[fx.Node]:
        """Its nodes that are new, or that were given another target or other arguments."""
        old = {each.id: each for each in before.instructions.values()}
        return [node for node, each in self.instructions.items() if old.get(each.id) is not each]


class VersionTaker:
    """Takes the versions of one graph, which share all that did not change between them."""

    def __init__(self, id_of: IdOf) -> None:
        self._id_of = id_of
        self._known: dict[fx.Node, Instruction] = {}
        self._latest: dict[fx.Graph, GraphVersion] = {}
        self._lowerings: dict[Any, MatchedOps] = {}  # by the target of the pattern's call

    def take(self, graph: fx.Graph, module: Any) -> GraphVersion:
        """The very same version as last time, where nothing has changed."""
        found = {node: self._instruction(node, module) for node in graph.nodes}
        latest = self._latest.get(graph)
        same_size = latest is not None and len(latest.instructions) == len(found)
        if not (
            latest and same_size and all(map(is_, latest.instructions.values(), found.values()))
        ):
            latest = self._latest[graph] = GraphVersion(found)
        return latest

    def matched(self, name: str, match: Any, node: fx.Node) -> MatchedOps:
        """Call before a lowering pattern erases its match."""
        module = node.graph.owning_module
        ops = {each: self._instruction(each, module) for each in sorted(set(match.nodes))}
        return MatchedOps(name, ops, (tuple(match.args), dict(match.kwargs)), node)

    def stand_in(self, matched: MatchedOps, touched: Sequence[fx.Node]) -> None:
        for node in touched:
            if is_lowering_call(node.target):
                self._lowerings.setdefault(node.target, matched)

    def _instruction(self, node: fx.Node, module: Any) -> Instruction:
        held = None
        if node.op in ("get_attr", "call_module"):
            try:
                held = attrgetter(str(node.target))(module)
            except AttributeError as error:
                held = error  # raised if the node is ever run
            if isinstance(held, fx.GraphModule):
                held = self.take(held.graph, held)
        elif is_lowering_call(node.target):
            held = self._lowerings.get(node.target)
        parts = node.op, node.target, node.args, node.kwargs, held
        known = self._known.get(node)
        if known is None or known.id is None or not all(map(is_, parts, known)):
            operands = tuple(node.all_input_nodes)
            known = self._known[node] = Instruction(*parts, operands, node.name, self._id_of(node))
        return known
