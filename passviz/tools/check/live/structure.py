"""What makes a graph ill formed, node by node. `Graph.lint` stops at the first, and names none."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter

from torch import fx


def structural_faults(module: fx.GraphModule) -> Iterator[tuple[fx.Node | None, str]]:
    """Each faulty node of the graph and its branches, and what is wrong with it."""
    graph = module.graph
    defined: set[fx.Node] = set()
    names: set[str] = set()
    ended = False
    for node in graph.nodes:
        if ended:
            yield node, f"{node.name} comes after the output"
        if node.name in names:
            yield node, f"two nodes are named {node.name}"
        if node.graph is not graph:
            yield node, f"{node.name} belongs to another graph"
        for source in node.all_input_nodes:
            if source not in defined:
                yield node, f"{node.name} reads {source.name}, {_why_undefined(source, graph)}"
        yield from _target_faults(node, module)
        defined.add(node)
        names.add(node.name)
        ended |= node.op == "output"
    if not ended:
        yield None, "the graph has no output"


def _why_undefined(source: fx.Node, graph: fx.Graph) -> str:
    if source.graph is not graph:
        return "which belongs to another graph"
    return "which was erased" if source._erased else "which is not defined until later"


def _target_faults(node: fx.Node, module: fx.GraphModule) -> Iterator[tuple[fx.Node | None, str]]:
    if node.op == "call_function":
        if not callable(node.target):
            yield node, f"the target of {node.name}, {node.target!r}, cannot be called"
    elif not isinstance(node.target, str):
        yield node, f"{node.name} is a {node.op}, but its target is no name"
    elif node.op in ("get_attr", "call_module"):
        try:
            held = attrgetter(node.target)(module)
        except AttributeError:
            yield node, f"{node.name} refers to {node.target}, which the module does not have"
        else:
            if isinstance(held, fx.GraphModule):
                yield from structural_faults(held)
