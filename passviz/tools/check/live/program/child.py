"""Runs calls on ExecuTorch's runtime. This runs in a child process, so it imports little."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch


@dataclass(frozen=True)
class RuntimeCall:
    """One call of a method."""

    method: str
    inputs: Sequence[Any]
    # What to put into buffers first, each by its position among the outputs.
    start: Mapping[int, torch.Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class RuntimeProgram:
    """A .pte, and what it needs to run."""

    pte: bytes
    data: bytes | None = None  # its .ptd
    backends: frozenset[str] = frozenset()
    operators: frozenset[str] = frozenset()  # those that its user would link in


def run_calls(
    program: RuntimeProgram, calls: Sequence[RuntimeCall], libraries: Sequence[str]
) -> str | list[list[Any]]:
    """Return the outputs of each call, or what the runtime lacks. `libraries` may hold kernels."""
    runtime = import_module("executorch.extension.pybindings.portable_lib")
    import_module("executorch.kernels.quantized")
    for path in libraries:
        if program.operators - set(runtime._get_operator_names()):
            with suppress(OSError):
                torch.ops.load_library(path)
    if lacking := [name for name in program.backends if not runtime._is_available(name)]:
        return min(lacking)
    if kernels := program.operators - set(runtime._get_operator_names()):
        return f"kernel for {min(kernels)}"
    with tempfile.NamedTemporaryFile() as file:
        file.write(program.data or b"")
        file.flush()
        data = {"data_path": file.name} if program.data else {}
        loaded = runtime._load_program_from_buffer(
            program.pte, program_verification=runtime.Verification.InternalConsistency, **data
        )
        # Loading a method sets its buffers, which others may share, so all load before any runs.
        methods = {name: loaded.load_method(name) for name in {call.method: 0 for call in calls}}
        return [_run(methods[call.method], call) for call in calls]


def _run(method: Any, call: RuntimeCall) -> list[Any]:
    if call.start:
        in_place = method.get_outputs(clone_outputs=False)
        for position, value in call.start.items():
            in_place[position].copy_(value)
    return _copies(method(_copies(call.inputs)))


def _copies(values: Iterable[Any]) -> list[Any]:
    return [v.detach().clone() if isinstance(v, torch.Tensor) else v for v in values]
