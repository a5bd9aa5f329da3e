"""Saves a part of a plain fx module, whose own ops must stay as they are, with its real inputs."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import fx, nn
from torch.utils import _pytree as pytree

from passviz.tools.reduce.jobs import Cut, Selection
from passviz.tools.reduce.live.cutting.exported import SEED, random_like
from passviz.tools.reduce.live.extraction.saved_models import save_plain


def save_plain_cut(module: fx.GraphModule, inputs: Sequence[Any], cut: Cut) -> None:
    if cut.selection:
        module, inputs = _part(module, _values(module, inputs), cut.selection)
    like = partial(random_like, generator=torch.Generator().manual_seed(SEED))
    if cut.random_weights:
        for tensor in (*module.parameters(), *module.buffers()):
            tensor.data = like(tensor)
    if cut.random_inputs:
        inputs = pytree.tree_map_only(torch.Tensor, like, inputs)
    if cut.exported:
        with open(cut.path, "wb") as file:
            torch.export.save(torch.export.export(module, tuple(inputs)), file)
    else:
        save_plain(module, inputs, cut.path)


def _values(module: fx.GraphModule, inputs: Sequence[Any]) -> dict[str, Any]:
    """Each as it was made, since a later op may write to it."""
    values: dict[str, Any] = {}

    class Keeping(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            value = super().run_node(node)
            values[node.name] = pytree.tree_map_only(torch.Tensor, torch.clone, value)
            return value

    with torch.no_grad():
        Keeping(copy.deepcopy(module)).run(*copy.deepcopy(inputs))
    return values


def _part(
    module: fx.GraphModule, values: dict[str, Any], selection: Selection
) -> tuple[fx.GraphModule, list[Any]]:
    nodes = {node.name: node for node in module.graph.nodes}
    root, graph, bridges = nn.Module(), fx.Graph(), dict(selection.bridges)
    made: dict[str, Any] = {}
    inputs: list[Any] = []

    def copied(node: fx.Node) -> fx.Node:
        new = graph.node_copy(node, operand)
        if node.op in ("get_attr", "call_module"):
            new.target = node.target.replace(".", "_")
            held = attrgetter(node.target)(module)
            is_buffer = isinstance(held, torch.Tensor) and not isinstance(held, nn.Parameter)
            (root.register_buffer if is_buffer else partial(setattr, root))(new.target, held)
        return new

    def operand(node: fx.Node) -> Any:
        node = nodes[bridges.get(node.name, node.name)]
        if node.name not in made:
            value = values[node.name]
            if node.op == "get_attr":
                made[node.name] = copied(node)
            elif any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(value)):
                name = node.name if node.op == "placeholder" else f"from_{node.name}"
                first = next((each for each in graph.nodes if each.op != "placeholder"), None)
                with graph.inserting_before(first or graph._root):
                    made[node.name] = graph.placeholder(name)
                inputs.append(value)
            else:
                made[node.name] = value
        return made[node.name]

    for name in selection.keep:
        made[name] = copied(nodes[name])
    results = tuple(made[name] for name in selection.outputs)
    graph.output(results[0] if len(results) == 1 else results)
    return fx.GraphModule(root, graph), inputs
