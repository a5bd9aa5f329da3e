"""Finds every ill-formed node of a graph. `Graph.lint` stops at the first, and names no node."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter

from torch import fx

from passviz.interpret.frozen import BrokenGraph, runnable_order

NodeFaults = Iterator[tuple[fx.Node | None, str]]


def structural_faults(
    module: fx.GraphModule, any_order: bool, graph: fx.Graph | None = None
) -> NodeFaults:
    """Yield each faulty node of a graph and its branches, with what is wrong with it.

    With `any_order`, a node may come before its operands, as long as the graph can be sorted.
    """
    graph = graph or module.graph
    defined: set[fx.Node] = set()
    if any_order:
        with suppress(BrokenGraph):
            defined.update(runnable_order({node: node.all_input_nodes for node in graph.nodes}))
    names: set[str] = set()
    ended = False
    for node in graph.nodes:
        if ended and not any_order:
            yield node, f"{node.name} comes after the output"
        if node.name in names:
            yield node, f"two nodes are named {node.name}"
        if node.graph is not graph:
            yield node, f"{node.name} belongs to another graph"
        for source in node.all_input_nodes:
            if source not in defined:
                yield node, f"{node.name} reads {source.name}, {_why_undefined(source, graph)}"
        yield from _target_faults(node, module, any_order)
        defined.add(node)
        names.add(node.name)
        ended |= node.op == "output"
    if not ended:
        yield None, "the graph has no output"


def _why_undefined(source: fx.Node, graph: fx.Graph) -> str:
    if source.graph is not graph:
        return "which belongs to another graph"
    return "which was erased" if source._erased else "which is not defined until later"


def _target_faults(node: fx.Node, module: fx.GraphModule, any_order: bool) -> NodeFaults:
    if node.op == "call_function":
        if not callable(node.target):
            yield node, f"the target of {node.name}, {node.target!r}, cannot be called"
    elif not isinstance(node.target, str):
        yield node, f"{node.name} is a {node.op}, but its target is not a string"
    elif node.op in ("get_attr", "call_module"):
        try:
            held = attrgetter(node.target)(module)
        except AttributeError:
            yield node, f"{node.name} refers to {node.target}, which the module does not have"
        else:
            if isinstance(held, fx.GraphModule):
                yield from structural_faults(held, any_order)
