"""Saves a script's model as it enters a call: exported where it can be, else as plain fx."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.capture.patches import Patches
from passviz.errors import InputError
from passviz.interpret.inputs import model_inputs
from passviz.tools.reduce.flow import Form

_REMEMBERED = 64


class Origins:
    """Knows which exported program each of the latest graph modules came from."""

    def __init__(self, patches: Patches) -> None:
        self._known: deque[tuple[Any, ExportedProgram, Form]] = deque(maxlen=_REMEMBERED)
        unlift, held = ExportedProgram.module, ExportedProgram.graph_module

        def module(program: ExportedProgram, /, *args: Any, **kwargs: Any) -> Any:
            made = unlift(program, *args, **kwargs)
            self._known.append((made, program, "module"))
            return made

        def graph_module(program: ExportedProgram) -> Any:
            if not self.of(found := held.fget(program)):
                self._known.append((found, program, "graph_module"))
            return found

        patches.set(ExportedProgram, "module", module)
        patches.set(ExportedProgram, "graph_module", property(graph_module, held.fset))

    def of(self, module: Any) -> tuple[ExportedProgram, Form] | None:
        return next(((p, form) for each, p, form in reversed(self._known) if each is module), None)


def save_program(program: ExportedProgram, path: Path, inputs: str | None) -> None:
    """With the user's inputs as its examples, where they are meant for it."""
    saved = copy.copy(program)
    for source in dict.fromkeys((None, inputs)):
        with suppress(InputError):
            flat = model_inputs(program, source)
            saved.example_inputs = pytree.tree_unflatten(flat, program.call_spec.in_spec)
    with path.open("wb") as file:
        torch.export.save(saved, file)


def save_module(module: fx.GraphModule, inputs: Sequence[Any], path: Path) -> bool:
    """True if it is exported. That would change any graph that is not of ATen operators yet."""
    spec = getattr(module, "_in_spec", None)
    args, kwargs = pytree.tree_unflatten(inputs, spec) if spec else (tuple(inputs), {})
    if any(isinstance(node.target, torch._ops.OpOverload) for node in module.graph.nodes):
        save_program(torch.export.export(module, args, kwargs), path, None)
        return True
    save_plain(module, inputs, path)
    return False


def save_plain(module: fx.GraphModule, inputs: Sequence[Any], path: Path | str) -> None:
    graph = fx.Graph()  # which names no tracer of the user's, and takes its inputs flat
    graph.output(graph.graph_copy(module.graph, {}))
    with open(path, "wb") as file:
        torch.save((fx.GraphModule(module, graph), tuple(inputs)), file)


def load_plain(path: str) -> tuple[fx.GraphModule, tuple[Any, ...]]:
    """Of a file that this very search has written."""
    with open(path, "rb") as file:
        return torch.load(file, weights_only=False)


def custom_operators(program: ExportedProgram | fx.GraphModule) -> set[str]:
    module = getattr(program, "graph_module", program)
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    targets = {
        node.target for graph in graphs for node in graph.nodes if node.op == "call_function"
    }
    names = (getattr(each, "_qualified_op_name", None) or _schema_name(each) for each in targets)
    return {name for name in names if name and not name.startswith(("aten::", "prims::"))}


def _schema_name(target: Any) -> str:
    return target._schema.name if isinstance(target, torch._ops.OpOverload) else ""
