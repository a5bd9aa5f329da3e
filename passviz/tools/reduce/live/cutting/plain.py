"""Saves a part of a plain fx module. It is not exported, because that would change its ops."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import fx, nn
from torch.utils import _pytree as pytree

from passviz.tools.reduce.jobs import Cut, ModelTensors, Selection
from passviz.tools.reduce.live.compiled.models import RunFunction, save_compiled
from passviz.tools.reduce.live.cutting.exported import save_reduced
from passviz.tools.reduce.live.cutting.random_values import randomize
from passviz.tools.reduce.live.extraction.saved_models import save_plain

# These set the modes that the ops between them run under, so they stay whatever is cut.
_MODES = (torch.amp._enter_autocast, torch.amp._exit_autocast, torch._C._set_grad_enabled)


def save_plain_cut(
    module: fx.GraphModule, inputs: Sequence[Any], cut: Cut, run: RunFunction | None
) -> ModelTensors:
    """Make the cut. `run` is set if the model is for `torch.compile`."""
    if cut.selection:
        module, inputs = _part(module, _values(module, inputs, run), cut.selection)
    weights = dict([*module.named_parameters(), *module.named_buffers()])
    inputs, tensors = randomize(weights, inputs, cut)
    if cut.exported:
        save_reduced(torch.export.export(module, tuple(inputs)), cut.path)
    else:
        (save_compiled if run else save_plain)(module, inputs, cut.path)
    return tensors


def _values(
    module: fx.GraphModule, inputs: Sequence[Any], run: RunFunction | None
) -> dict[str, Any]:
    """Return each node's value as it was computed, before any later op wrote to it."""
    values: dict[str, Any] = {}

    class Recording(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            value = super().run_node(node)
            values[node.name] = pytree.tree_map_only(torch.Tensor, _as_an_input, value)
            return value

    interpret, args = (
        Recording(copy.deepcopy(module)).run,
        pytree.tree_map_only(torch.Tensor, torch.clone, inputs),
    )
    if run:
        run(interpret, args, False)
    else:
        with torch.no_grad():
            interpret(*args)
    return values


def _as_an_input(value: torch.Tensor) -> torch.Tensor:
    return value.detach().clone().requires_grad_(value.requires_grad)


def _part(
    module: fx.GraphModule, values: dict[str, Any], selection: Selection
) -> tuple[fx.GraphModule, list[Any]]:
    nodes = {node.name: node for node in module.graph.nodes}
    root, graph, substitutes = nn.Module(), fx.Graph(), dict(selection.substitutes)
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
        node = nodes[substitutes.get(node.name, node.name)]
        if node.name not in made:
            value = values[node.name]
            # A size stays dynamic if the tensor that it is read from is kept.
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
