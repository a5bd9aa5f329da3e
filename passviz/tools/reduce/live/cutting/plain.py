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
from passviz.tools.reduce.live.compiled.models import RunFunction, save_compiled
from passviz.tools.reduce.live.cutting.exported import SEED, random_like
from passviz.tools.reduce.live.extraction.saved_models import save_plain

# These set the modes that the ops between them run under, so they stay whatever is cut.
_MODES = (torch.amp._enter_autocast, torch.amp._exit_autocast, torch._C._set_grad_enabled)


def save_plain_cut(
    module: fx.GraphModule, inputs: Sequence[Any], cut: Cut, run: RunFunction | None
) -> None:
    """`run` is that of a model for `torch.compile`."""
    if cut.selection:
        module, inputs = _part(module, _values(module, inputs, run), cut.selection)
    like = partial(random_like, generator=torch.Generator().manual_seed(SEED))
    if cut.random_weights:
        for tensor in (*module.parameters(), *module.buffers()):
            tensor.data = like(tensor)
    if cut.random_inputs:
        inputs = pytree.tree_map_only(
            torch.Tensor, lambda old: like(old).requires_grad_(old.requires_grad), inputs
        )
    if cut.exported:
        with open(cut.path, "wb") as file:
            torch.export.save(torch.export.export(module, tuple(inputs)), file)
    else:
        (save_compiled if run else save_plain)(module, inputs, cut.path)


def _values(
    module: fx.GraphModule, inputs: Sequence[Any], run: RunFunction | None
) -> dict[str, Any]:
    """Each as it was made, since a later op may write to it."""
    values: dict[str, Any] = {}

    class Keeping(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            value = super().run_node(node)
            values[node.name] = pytree.tree_map_only(torch.Tensor, _as_an_input, value)
            return value

    keeping, args = (
        Keeping(copy.deepcopy(module)).run,
        pytree.tree_map_only(torch.Tensor, torch.clone, inputs),
    )
    if run:
        run(keeping, args, False)
    else:
        with torch.no_grad():
            keeping(*args)
    return values


def _as_an_input(value: torch.Tensor) -> torch.Tensor:
    return value.detach().clone().requires_grad_(value.requires_grad)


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
            # A size that is still there to be read stays dynamic.
            if node.op == "get_attr" or (node.target == "size" and str(node.args[0]) in made):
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

    for name, node in nodes.items():
        if name in selection.keep or node.target in _MODES:
            made[name] = copied(node)
    results = tuple(made[name] for name in selection.outputs if nodes[name].target not in _MODES)
    graph.output(results[0] if len(results) == 1 else results)
    return fx.GraphModule(root, graph), inputs
