"""The `Backend` interface, and helpers that the flows use to inspect a program."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from torch import fx
from torch.export import ExportedProgram

Programs: TypeAlias = ExportedProgram | dict[str, ExportedProgram]  # or several methods by name


@dataclass(frozen=True)
class Backend:
    """A built-in or registered lowering flow, with its quantizer."""

    # Takes the program and the user's `transform_passes` (None if there are none). Returns the
    # result of `to_executorch`, or None if the flow makes no program.
    lower: Callable[[ExportedProgram, Any], Any]
    quantizer: Callable[[], Any] | None = None  # makes a configured PT2E quantizer
    needs_quantized: bool = False  # the backend only handles quantized operators
    warm_up: Callable[[], object] | None = None  # fills caches that do not depend on the model
    forks: bool = True  # False if a vendor's library may not survive a fork during the flow
    takes_methods: bool = False  # `lower` also takes a dict of programs, by method name
    # Converts a program to the form that the quantizer's patterns expect.
    before_quantizing: Callable[[ExportedProgram], ExportedProgram] | None = None


def as_methods(programs: Programs) -> dict[str, ExportedProgram]:
    return programs if isinstance(programs, dict) else {"forward": programs}


def is_quantized(programs: Programs) -> bool:
    """Return whether any method contains quantize or dequantize operators."""
    return not {"quantized_decomposed", "torchao"}.isdisjoint(_namespaces(programs))


def has_torchao_operators(programs: Programs) -> bool:
    """Return whether any method contains the operators that torchao's `quantize_` inserts.

    They have no kernels, so any that are not delegated must be fused.
    """
    return "torchao" in _namespaces(programs)


def _namespaces(programs: Programs) -> Iterator[str | None]:
    for program in as_methods(programs).values():
        for module in program.graph_module.modules():
            if isinstance(module, fx.GraphModule):
                yield from (getattr(node.target, "namespace", None) for node in module.graph.nodes)
