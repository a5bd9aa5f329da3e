"""Reads ExecuTorch's passes, results, ops and tensor specs.

Its classes are recognized by name, because importing ExecuTorch into a program that does not use it
would take seconds and could change what the program does.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from functools import lru_cache
from math import prod
from typing import Any

PASS_BASE_NAMES = ("ExportedProgramPassBase",)  # base classes of passes, besides fx's
BASE_PASS_NAMES = ("ExportPass",)  # these can be run directly, but contain no pass author's code
# A pass overrides these methods to handle nodes during a retrace.
NODE_HANDLERS = (
    "call_operator",
    "call_getitem",
    "call_sym",
    "call_cond",
    "call_map",
    "call_while",
    "call_scan",
    "call_delegate",
)
# The fields of a result that hold its graph.
RESULT_FIELDS = ("exported_program", "tagged_exported_program")
LOWERING_FUNCTIONS = frozenset(
    {"to_edge", "to_edge_transform_and_lower", "to_backend", "to_executorch", "prepare_pt2e"}
)
# Frames in these folders are never part of the model.
SOURCE_FOLDERS = ("torchao", "executorch/exir", "executorch/backends")
PASS_RUNNER_FILES = tuple(
    os.path.join("executorch", "exir", name) for name in ("pass_base.py", "pass_manager.py")
)
# Every retrace rewrites these keys, or the partitioner uses them for temporary data.
SCRATCH_META = frozenset(
    {
        "debug_handle",
        "submodule_program",
        "submodule_output_node",
        "toplevel_input_specs_to_delete",
        "toplevel_output_specs_to_delete",
    }
)

_DIALECTS = {"EdgeOpOverload": "edge", "BackendOpOverload": "backend"}
_USUAL_IN_A_SPEC = {
    "const": "False",
    "alignment": "16",
    "requires_grad": "False",
    "layout": "torch.strided",
    "is_sparse": "False",
    "lifetime": "[None, None]",
    "storage_base_offset": "0",
    "shape_dynamism": "TensorShapeDynamism.STATIC",
    "device": "DeviceType.CPU",
    "device_index": "0",
}


def adapted_pass(runnable: Any) -> Any:
    """Return the pass inside an adapter, such as Arm's, or None."""
    adapts = type(runnable).__name__ == "_ExportedProgramGraphPassAdapter"
    return runnable.graph_pass if adapts else None


def is_pipeline(subject: Any) -> bool:
    """Return whether a pass is really a whole pipeline. Such a pass gets no step, because it would
    be blamed for the passes inside it."""
    return type(subject).__name__ == "_CortexMLoweringPass"


def entry_methods(kind: type) -> tuple[str, ...]:
    """Return the methods that run a pass of this class, besides `__call__` and `call`."""
    return ("run",) if any(base.__name__ == "MemoryPlanningPass" for base in kind.__mro__) else ()


def takes_program(runnable: Any) -> bool:
    """Return whether a pass or manager takes the exported program instead of its graph module."""
    names = ("ExportedProgramPassBase", "ExportedProgramPassManager")
    return any(kind.__name__ in names for kind in type(runnable).__mro__)


def program_result(program: Any, modified: bool) -> Any:
    """Build the result of a pass that was given an exported program."""
    return sys.modules["executorch.exir.pass_base"].ExportedProgramPassResult(program, modified)


def passes_required_after(subject: Any) -> Iterable[type]:
    """Return the passes that must run after this one, as Arm's passes declare them."""
    return getattr(subject, "_passes_required_after", None) or ()


def dialect_op(target: Any) -> tuple[Any, str]:
    """Return the torch op behind a target, and its dialect. Other targets have the dialect ""."""
    dialect = _DIALECTS.get(type(target).__name__, "")
    return (target._op if dialect else target), dialect


def unwrapped_proxy(result: Any) -> Any:
    """Return a node's result without the wrapper that a retrace puts around fx's proxy."""
    wraps = type(result).__name__ == "ProxyValue"
    return getattr(result, "proxy_or_node", None) if wraps else result


def delegated_program(module: Any) -> Any:
    """Return the partition that a delegate was compiled from, or None for any other module."""
    return vars(module).get("_original_exported_program") if hasattr(module, "backend_id") else None


def special_text(kind: type, fields: dict[str, str]) -> str | None:
    """Return a short text for a TensorSpec, or None for any other object in `meta`.

    Every node gets a TensorSpec, and its default fields would hide what memory planning sets.
    """
    if kind.__name__ != "TensorSpec":
        return None
    shape = fields.pop("shape", "")
    tensor = fields.pop("scalar_type", "").removeprefix("torch.") + shape.replace(" ", "")
    usual = _USUAL_IN_A_SPEC | _contiguous_layout(shape)
    unusual = (f"{k}={v}" for k, v in fields.items() if v not in ("None", usual.get(k)))
    return f"Spec({', '.join([tensor, *unusual])})"


@lru_cache(maxsize=1 << 12)
def _contiguous_layout(shape: str) -> dict[str, str]:
    sizes = [size for size in shape.strip("[]").split(", ") if size]
    layout = {"dim_order": repr(list(range(len(sizes))))}
    if all(map(str.isdecimal, sizes)):
        layout["stride"] = repr([prod(map(int, sizes[i + 1 :])) for i in range(len(sizes))])
    return layout
