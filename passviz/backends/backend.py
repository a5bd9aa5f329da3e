"""What passviz needs to know of a backend."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram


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


def is_quantized(program: ExportedProgram) -> bool:
    """Whether it holds quantize or dequantize operators, be it from --quantize or as saved."""
    return any(
        getattr(node.target, "namespace", None) == "quantized_decomposed"
        for node in program.graph.nodes
    )
