"""The meaning of Arm's graphs.

Arm folds quantize and dequantize nodes into the `meta` of their neighbours, which leaves float ops
that read and write integers. Here that quantization is applied again around each op.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from passviz.capture.observer import LiveStep
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.semantics.base import BackendSemantics, OpCall, ValueOf

_INPUTS, _OUTPUTS = "input_qparams", "output_qparams"
# A quantized elu has dummy arguments, and keeps the real ones in meta.
_ELU_ARGUMENTS = ("alpha", "scale", "input_scale")
_MOVES_THE_BOUNDARY = "NormalizeDelegateIOLayoutPass"


class ArmSemantics(BackendSemantics):
    """Runs Arm's graphs, with the quantization that is folded into `meta`."""

    is_complete = False
    adapts_results = True

    def __init__(self, plan: FrozenGraph) -> None:
        super().__init__(plan)
        self.is_valid_between_rewrites = not has_folded_ops(plan)
        # Some ops are annotated and yet keep their quantize nodes.
        self._unfolded = {op.inputs[0] for op in plan.walk() if op.quantizes}

    def follows_its_op(self, op: Op) -> bool:
        return super().follows_its_op(op) and not _is_folded(op)

    def run(self, op: Op, value_of: ValueOf, call: OpCall) -> Any:
        args, kwargs = op.arguments(value_of)
        if op.operator == "aten::elu" and "float_alpha" in op.meta:
            args, kwargs = args[:1], {name: op.meta[f"float_{name}"] for name in _ELU_ARGUMENTS}
        if not _is_folded(op) or not op.operator.startswith("aten::"):
            return call(args, kwargs)
        scales = op.meta.get(_INPUTS) or {}
        args = [_dequantized(arg, scales.get(index)) for index, arg in enumerate(args)]
        result = next(iter((op.meta.get(_OUTPUTS) or {}).values()), None)
        if result is None or op in self._unfolded:
            return call(args, kwargs)
        if kwargs.get("dtype") == result.dtype:
            kwargs = {**kwargs, "dtype": torch.float32}
        return result.quantize_value(call(args, kwargs))

    def excuse(self, step: LiveStep, before: FrozenGraph) -> str | None:
        if step.name == _MOVES_THE_BOUNDARY:
            return "it turns the layout of the delegate's inputs and outputs into permutes"
        if step.is_shipped and (has_folded_ops(before) or has_folded_ops(self.plan)):
            return "it rewrites ops whose quantization is folded, in a way that is not modelled"
        return None


def has_folded_ops(plan: FrozenGraph) -> bool:
    return any(map(_is_folded, plan.walk()))


def _is_folded(op: Op) -> bool:
    return bool(op.meta.get(_INPUTS) or op.meta.get(_OUTPUTS))


def _is_integer(value: Any) -> bool:
    is_tensor = isinstance(value, torch.Tensor)
    return is_tensor and not value.is_floating_point() and value.dtype != torch.bool


def _dequantized(argument: Any, scale: Any) -> Any:
    def unfold(value: Any) -> Any:
        return scale.dequantize_value(value) if _is_integer(value) else value

    return argument if scale is None else fx.node.map_aggregate(argument, unfold)
