"""Post-training quantization, calibrated on a program's example inputs."""

from __future__ import annotations

from typing import Any

import torch
from torch.export import ExportedProgram

from passviz.errors import InputError


def check_can_quantize(program: ExportedProgram) -> None:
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
    with torch.no_grad():
        prepared(*args, **kwargs)
    return torch.export.export(convert_pt2e(prepared), args, kwargs)
