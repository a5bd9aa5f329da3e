"""Post-training quantization, calibrated on a program's example inputs."""

from __future__ import annotations

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from passviz.backends.backend import is_quantized
from passviz.errors import InputError
from passviz.worker.dynamic import dynamic_shapes, input_values


def check_can_quantize(program: ExportedProgram) -> None:
    if is_quantized(program):
        raise InputError("The model is quantized already. Drop --quantize.")
    if any(isinstance(value, torch.SymInt) for value in input_values(program)):
        raise InputError(
            "--quantize cannot keep an integer input dynamic. Quantize the model before you save "
            "it, or record your own script with `passviz run`."
        )
    if program.example_inputs is None:
        raise InputError(
            "--quantize calibrates on the model's example inputs, and it was saved without any. "
            "Set `program.example_inputs = (args, kwargs)` before torch.export.save."
        )


def quantize(program: ExportedProgram, quantizer: Any) -> ExportedProgram:
    # This takes a second to import, which a float lowering need not pay.
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    args, kwargs = program.example_inputs
    # Arm's passes cannot retrace the call that checks the guards.
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    _calibrate(prepared, program)
    converted = convert_pt2e(prepared)
    return torch.export.export(converted, args, kwargs, dynamic_shapes=dynamic_shapes(program))


def _calibrate(prepared: torch.nn.Module, program: ExportedProgram) -> None:
    """Run it once, and undo what the model does to its own buffers and inputs."""
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, program.example_inputs)
    # Observers are modules, whose buffers must keep what they learn.
    own = set(program.graph_signature.buffers)
    buffers = [(each, each.clone()) for name, each in prepared.named_buffers() if name in own]
    with torch.no_grad():
        prepared(*args, **kwargs)
        for buffer, before in buffers:
            buffer.copy_(before)
