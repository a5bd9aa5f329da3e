"""`torch.compile` with Inductor, for inference. It makes no program: the model is called once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.backends.backend import Backend


def compile_and_call(program: ExportedProgram, inputs: Sequence[Any]) -> None:
    """Compile the program and call it on flat `inputs`, keeping its dynamic sizes dynamic."""
    names = program.graph_signature.user_inputs
    vals = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    for name, value in zip(names, inputs, strict=False):
        for dim, size in enumerate(getattr(vals.get(str(name)), "shape", ())):
            if isinstance(size, torch.SymInt):
                torch._dynamo.maybe_mark_dynamic(value, dim)
    args, kwargs = pytree.tree_unflatten(list(inputs), program.call_spec.in_spec)
    module = program.module(check_guards=False)
    # These hooks only validate the inputs, and Dynamo would compile each as a separate frame.
    module._forward_pre_hooks.clear()
    with torch.no_grad():
        torch.compile(module)(*args, **kwargs)


def lower(program: ExportedProgram, passes: Any) -> None:
    compile_and_call(program, pytree.tree_leaves(program.example_inputs))


@cache
def warm_up() -> None:
    """Compile a trivial function, since importing Inductor and its patterns takes seconds."""
    options: dict[str, Any] = {"fallback_by_default": True, "fx_graph_cache": False}
    torch.compile(lambda x: x.sin(), options=options)(torch.ones(2))
    torch._dynamo.reset()


BACKEND = Backend(lower, warm_up=warm_up)
