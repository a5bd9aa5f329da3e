"""Edits a program's control flow in place, by inlining a branch or dropping ops from a body."""

from __future__ import annotations

from typing import Any

import networkx as nx
import torch
from torch import fx
from torch.export import ExportedProgram

from passviz.tools.reduce.jobs import BranchEdit


def edit_branch(program: ExportedProgram, edit: BranchEdit) -> None:
    root = program.graph_module
    body = root.get_submodule(".".join(edit.path))
    parent = root.get_submodule(".".join(edit.path[:-1]))
    if edit.dropped:
        _drop(body, set(edit.dropped))
    else:
        # The signature names the program's outputs, which may be the cond's.
        with root._set_replace_hook(program.graph_signature.get_replace_hook()):
            _inline(parent, edit.path[-1])


def _inline(parent: fx.GraphModule, name: str) -> None:
    graph, body = parent.graph, parent.get_submodule(name)
    (cond,) = graph.find_nodes(op="get_attr", target=name)[0].users
    values = dict(zip(body.graph.find_nodes(op="placeholder"), cond.args[3], strict=True))
    with graph.inserting_before(cond):
        for node in body.graph.find_nodes(op="get_attr"):
            setattr(parent, f"{name}_{node.target}", getattr(body, node.target))
            values[node] = graph.get_attr(f"{name}_{node.target}")
        results = graph.graph_copy(body.graph, values)
    for item in list(cond.users):
        item.replace_all_uses_with(results[item.args[1]])
        graph.erase_node(item)
    _erase_with_operands(cond)


def _drop(body: fx.GraphModule, names: set[str]) -> None:
    """Replace each named node with an earlier value of the same type, if there is one."""
    graph = body.graph
    for node in [node for node in graph.nodes if node.name in names]:
        if (substitute := _substitute(node)) is None:
            continue
        output = graph.output_node()
        if output in node.users and (substitute.op == "placeholder" or output in substitute.users):
            continue  # a body may return neither an operand, nor one value twice
        node.replace_all_uses_with(substitute)
        _erase_with_operands(node)


def _substitute(node: fx.Node) -> fx.Node | None:
    edges = nx.generic_bfs_edges(node.graph.nodes, node, lambda each: iter(each.all_input_nodes))
    return next((source for _, source in edges if _type_of(source) == _type_of(node)), None)


def _type_of(node: fx.Node) -> Any:
    val = node.meta.get("val")
    return (val.dtype, str(val.shape)) if isinstance(val, torch.Tensor) else node


def _erase_with_operands(node: fx.Node) -> None:
    pending = [node]
    for each in pending:
        if not (each._erased or each.users) and (each is node or not each.is_impure()):
            pending += each.all_input_nodes
            each.graph.erase_node(each)
