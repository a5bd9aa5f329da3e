"""Turns Dynamo's graph into a model, and keeps that in a file as source and tensors.

A pickled fx module is traced again as it loads, which would fold `torch.full` into a constant.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import fx, nn
from torch.utils import _pytree as pytree

from passviz.tools.reduce.flow_source import needed, unused_name
from passviz.tools.reduce.live.source.model import ModelSource

# A trial script's function. It takes the module, its inputs, and whether to compile it.
RunFunction = Callable[[Any, Any, bool], Any]

_DYNAMO_AFFIXES = re.compile(r"^[lg]_(self_)?|(?<![a-z0-9])(modules|parameters|buffers)_|_+$")


def as_model(traced: fx.GraphModule, given: Sequence[Any]) -> tuple[fx.GraphModule, list[Any]]:
    """Return Dynamo's graph as an ordinary module, with its inputs. Every op keeps its name.

    Dynamo turns weights and dynamic sizes into inputs. They become attributes and calls of `size`.
    """
    graph, inputs = fx.Graph(), []
    values = dict(zip(traced.graph.find_nodes(op="placeholder"), given, strict=True))
    taken = {node.name for node in traced.graph.nodes} | {*dir(nn.Module), "args"}
    made: dict[fx.Node, Any] = {}
    held: dict[str, Any] = {}
    sizes: dict[str, tuple[fx.Node, int]] = {}
    for node in sorted(values, key=lambda each: _rank(values[each])):
        value = values[node]
        name = unused_name(re.sub(r"^(?=\d|$)", "x", _DYNAMO_AFFIXES.sub("", node.name)), taken)
        taken.add(name)
        if isinstance(value, nn.Parameter):
            held[name], made[node] = value, graph.create_node("get_attr", name)
        elif isinstance(value, torch.Tensor):
            inputs.append(value)
            made[node] = graph.placeholder(name)
            for dim, size in enumerate(node.meta.get("example_value", value).shape):
                sizes.setdefault(str(size), (made[node], dim))
        elif isinstance(value, torch.SymInt) and str(value) in sizes:
            made[node] = graph.create_node("call_method", "size", sizes[str(value)], name=name)
        else:
            made[node] = value.node.hint if isinstance(value, torch.SymInt) else value
    for node in traced.graph.nodes:
        if node.target == "_guards_fn":  # of an exported program that AOTInductor is given
            made[node] = None
        elif node.op in ("get_attr", "call_module"):
            held[node.target] = attrgetter(node.target)(traced)
    graph.output(graph.graph_copy(traced.graph, made))
    return fx.GraphModule(held, graph), inputs


def _rank(value: Any) -> int:
    return isinstance(value, nn.Parameter) if isinstance(value, torch.Tensor) else 2


def save_compiled(module: fx.GraphModule, inputs: Sequence[Any], path: Path | str) -> None:
    tensors: list[torch.Tensor] = []

    def stored(tensor: torch.Tensor) -> str:
        tensors.append(tensor.detach())
        return f"_tensors[{len(tensors) - 1}]"

    code = ModelSource("ReducedModel", stored).of_compiled(module, inputs)
    text = "\n".join([code.definition, *code.statements])
    imports = (each.text for each in needed(code.imports, text))
    with open(path, "wb") as file:
        torch.save(("\n".join([*imports, text]), tensors), file)


def load_compiled(path: str) -> tuple[nn.Module, tuple[Any, ...]]:
    """Load a model that this search saved. Its source may use the trial script's definitions."""
    with open(path, "rb") as file:
        text, tensors = torch.load(file, weights_only=False)
    home = sys.modules["reduced_model"] = ModuleType("reduced_model")
    shared = vars(sys.modules["__main__"])
    vars(home).update({k: v for k, v in shared.items() if not k.startswith("__")}, _tensors=tensors)
    exec(compile(text, "reduced_model.py", "exec"), vars(home))
    return home.module, home.args


def run_trial(run: RunFunction, path: str) -> None:
    """Compile and call the model, and run its backward pass so that this is compiled too."""
    results = pytree.tree_leaves(run(*load_compiled(path), True))
    if outputs := [each for each in results if torch.is_tensor(each) and each.requires_grad]:
        torch.autograd.backward(outputs, [torch.randn_like(each) for each in outputs])


class _Traced(BaseException):
    """Carries Dynamo's graph out of the call, which then need not continue."""


def traced_model(run: RunFunction, path: str) -> tuple[fx.GraphModule, list[Any]]:
    """Trace the model as a trial does, so that its nodes have the names in the trial's trace."""

    def backend(traced: fx.GraphModule, given: Sequence[Any]) -> Any:
        raise _Traced(as_model(traced, given))

    def tracing(module: Any, options: Any, **settings: Any) -> Any:
        return original(module, backend=backend, **settings)

    original = torch.compile
    try:
        with patch.object(torch, "compile", tracing):
            run(*load_compiled(path), True)
    except _Traced as traced:
        return traced.args[0]
    raise ValueError("Dynamo finds nothing in it to compile")
