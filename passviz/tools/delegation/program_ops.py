"""Tells which nodes of a method become instructions that the CPU runs."""

from __future__ import annotations

from collections.abc import Iterator

from passviz.tools.delegation.work import op_name
from passviz.trace import Graph, Node
from passviz.trace.node import Symbol

_DELEGATE_CALL = "executorch_call_delegate"
# The emitter turns these into entries of the memory plan, and not into instructions.
_PLANNING_OPS = ("alloc", "free")
_MEMORY_VIEW = "view"
_ASSERTS = ("_assert", "sym_constrain_range")


def is_op(node: Node) -> bool:
    return node.is_call and op_name(node) != "getitem"


def is_delegate_call(node: Node) -> bool:
    """Return whether the node calls a partition. Until it is compiled, that is a `call_module`."""
    return op_name(node) == _DELEGATE_CALL or node.op == "call_module"


def cpu_nodes(graph: Graph) -> Iterator[Node]:
    """Yield the ops that the program runs outside its delegates.

    For a graph from before `to_executorch`, this leaves out what that stage always removes: the
    asserts, and the size arithmetic that only they read.
    """
    dropped: set[int] = set()
    for node in reversed(list(graph)):
        users = graph.users[node.id]
        is_dead = is_scalar(node) and bool(users) and dropped.issuperset(users)
        if is_dead or (node.is_call and op_name(node).startswith(_ASSERTS)):
            dropped.add(node.id)
    for node in filter(is_op, graph):
        if not (node.id in dropped or is_delegate_call(node) or _is_planned_away(node)):
            yield node


def is_scalar(node: Node) -> bool:
    """Return whether the node computes a Python number, such as a size."""
    return bool(node.is_call and node.val and node.val.text)


def shown_target(node: Node) -> str:
    """Return the node's op. For `auto_functionalized`, return the mutating op that it wraps."""
    wrapped = node.arguments()[0][:1] if node.target.startswith("auto_functionalized") else []
    return wrapped[0].text if wrapped and isinstance(wrapped[0], Symbol) else node.target


def _is_planned_away(node: Node) -> bool:
    if node.target == _MEMORY_VIEW:
        # A static view shares its base's memory. A dynamic one needs a kernel to set its sizes.
        return all(isinstance(size, int) for size in (node.val and node.val.shape) or ())
    return node.target in _PLANNING_OPS
