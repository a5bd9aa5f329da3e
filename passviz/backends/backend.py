"""What passviz needs to know of a backend, and what the flows ask of a program."""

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

    # Takes the program and the user's `transform_passes` (None without any), and gives what
    # `to_executorch` returns, or None where the flow makes no program.
    lower: Callable[[ExportedProgram, Any], Any]
    quantizer: Callable[[], Any] | None = None  # makes a configured PT2E quantizer
    needs_quantized: bool = False  # it leaves float operators alone
    warm_up: Callable[[], object] | None = None  # fills caches that no model affects
    forks: bool = True  # False where a vendor's library may not survive a fork in mid-flow
    takes_methods: bool = False  # `lower` also takes a dict of programs, by method name
    # Brings a program into the form that the quantizer matches.
    before_quantizing: Callable[[ExportedProgram], ExportedProgram] | None = None


def as_methods(programs: Programs) -> dict[str, ExportedProgram]:
    return programs if isinstance(programs, dict) else {"forward": programs}


def is_quantized(programs: Programs) -> bool:
    """Whether it holds quantize or dequantize operators, be it from --quantize or as saved."""
    return not {"quantized_decomposed", "torchao"}.isdisjoint(_namespaces(programs))


def has_torchao_operators(programs: Programs) -> bool:
    """Those of `quantize_`. They have no kernels, so what no delegate takes must be fused."""
    return "torchao" in _namespaces(programs)


def _namespaces(programs: Programs) -> Iterator[str | None]:
    for program in as_methods(programs).values():
        for module in program.graph_module.modules():
            if isinstance(module, fx.GraphModule):
                yield from (getattr(node.target, "namespace", None) for node in module.graph.nodes)
