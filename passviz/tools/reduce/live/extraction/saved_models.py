"""Saves a script's model as it enters a call, as an exported program or as a plain fx module."""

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
    """Remembers which exported program each recent graph module came from."""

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
    """Save a program, with the inputs from --inputs as its examples if they fit it."""
    saved = copy.copy(program)
    for source in dict.fromkeys((None, inputs)):
        with suppress(InputError):
            flat = model_inputs(program, source)
            saved.example_inputs = pytree.tree_unflatten(flat, program.call_spec.in_spec)
    with path.open("wb") as file:
        torch.export.save(saved, file)


def save_module(module: fx.GraphModule, inputs: Sequence[Any], path: Path) -> bool:
    """Save a module, and return whether it was exported.

    Only a graph of ATen operators is exported, because exporting would change any other.
    """
    spec = getattr(module, "_in_spec", None)
    args, kwargs = pytree.tree_unflatten(inputs, spec) if spec else (tuple(inputs), {})
    if any(isinstance(node.target, torch._ops.OpOverload) for node in module.graph.nodes):
        save_program(torch.export.export(module, args, kwargs), path, None)
        return True
    save_plain(module, inputs, path)
    return False


def save_plain(module: fx.GraphModule, inputs: Sequence[Any], path: Path | str) -> None:
    graph = fx.Graph()  # a new graph has flat inputs, and does not refer to the user's tracer
    graph.output(graph.graph_copy(module.graph, {}))
    with open(path, "wb") as file:
        torch.save((fx.GraphModule(module, graph), tuple(inputs)), file)


def load_plain(path: str) -> tuple[fx.GraphModule, tuple[Any, ...]]:
    """Load a module and its inputs. Unpickling is safe, since this search wrote the file."""
    with open(path, "rb") as file:
        return torch.load(file, weights_only=False)


def operator_names(module: fx.GraphModule) -> set[str]:
    """Return what a module calls. A registered operator is named as in `aten::add`."""
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    calls = (node for graph in graphs for node in graph.nodes if node.op.startswith("call_"))
    return {_operator_name(node.target) for node in calls}


def _operator_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return target._schema.name
    return getattr(target, "_qualified_op_name", None) or getattr(target, "__name__", str(target))
