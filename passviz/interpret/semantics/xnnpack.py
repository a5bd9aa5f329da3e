"""XNNPACK keeps fused activations and layouts in `meta`. This reads them as its serializer does.

In eager, channels-last only changes strides. In XNNPACK the data really is permuted, so an op
that is unaware of it works on other axes. Values here keep their NCHW shape, and are permuted
around each op that would see them so.
"""

from __future__ import annotations

from typing import Any

import torch

from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.semantics.base import BackendSemantics, OpCall, ValueOf
from passviz.interpret.sizes import memory_format

_LAYOUT, _ACTIVATION = "XNN_NHWC_NODE", "XNN_FUSED_ACTIVATION"
_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


_TAKES_ACTIVATION = _aten("convolution add sub mul linear")
# These read their first operand as NHWC, whatever it is.
_ALWAYS_NHWC = _aten("convolution upsample_bilinear2d mean max_pool2d amax max avg_pool2d prelu")
# The serializer translates the axes of these by the node's tag.
_TRANSLATED = _aten("cat slice_copy permute_copy constant_pad_nd view_copy")


class XnnpackSemantics(BackendSemantics):
    """Runs XNNPACK's graphs, with the activations and layouts that are in `meta`."""

    def __init__(self, plan: FrozenGraph) -> None:
        super().__init__(plan)
        self._has_layouts = any(_LAYOUT in op.meta for op in plan.ops)
        self.is_valid_between_rewrites = not self._has_layouts
        self._nhwc: dict[Op, bool] = {}
        for op in plan.ops if self._has_layouts else ():
            self._nhwc[op] = self._holds_nhwc(op)

    def run(self, op: Op, value_of: ValueOf, call: OpCall) -> Any:
        if op.operator == "aten::_to_copy":
            # New strides would mean nothing here, and would change eager's rounding.
            args, kwargs = op.arguments(value_of)
            value = call(args, {**kwargs, "memory_format": torch.preserve_format})
        elif not self._has_layouts or not op.overload or _is_transparent(op):
            value = super().run(op, value_of, call)
        else:
            value = self._in_layout(op, value_of, call)
        bounds = op.meta.get(_ACTIVATION)
        if bounds is not None and op.operator in _TAKES_ACTIVATION:
            value = value.clamp(float(bounds.output_min), float(bounds.output_max))
        return value

    def result(self, op: Op, value: Any, first: Op | None) -> Any:
        if not self._has_layouts or first is None:
            return value
        expects_nhwc = memory_format(first.meta.get("val")) is torch.channels_last
        return _reread(value, self._nhwc[op], expects_nhwc)

    def _holds_nhwc(self, op: Op) -> bool:
        if _is_transparent(op) and op.inputs:
            return self._nhwc[op.inputs[0]]
        if op.operator == "aten::_to_copy":
            return op.kwargs.get("memory_format") == torch.channels_last
        return op.operator in _ALWAYS_NHWC or bool(op.meta.get(_LAYOUT))

    def _in_layout(self, op: Op, value_of: ValueOf, call: OpCall) -> Any:
        nhwc = self._nhwc[op]

        def as_read(source: Op) -> Any:
            value, stored = value_of(source), self._nhwc[source]
            if op.operator in _ALWAYS_NHWC:
                return _reread(value, stored, True) if source is op.inputs[0] else value
            if op.operator in _TRANSLATED:
                return _reread(value, stored, nhwc)
            return _permuted(value, stored, _TO_NHWC)

        value = call(*op.arguments(as_read))
        knows_layout = op.operator in _ALWAYS_NHWC or op.operator in _TRANSLATED
        return value if knows_layout else _permuted(value, nhwc, _TO_NCHW)


def _is_transparent(op: Op) -> bool:
    """Return whether an op keeps its operand's layout, as quantize nodes and getitem do."""
    return op.operator.startswith(("quantized_decomposed::", "torchao::", "quant::")) or (
        op.kind == "call_function" and op.overload is None
    )


def _permuted(value: Any, wanted: bool, order: tuple[int, ...]) -> Any:
    is_image = isinstance(value, torch.Tensor) and value.dim() == 4
    return value.permute(order) if wanted and is_image else value


def _reread(value: Any, stored_nhwc: bool, read_nhwc: bool) -> Any:
    """Return the same memory, read in a layout that may not be the one it was written in."""
    if stored_nhwc == read_nhwc:
        return value
    shape = getattr(_permuted(value, read_nhwc, _TO_NHWC), "shape", None)
    memory = _permuted(value, stored_nhwc, _TO_NHWC)
    return value if shape is None else _permuted(memory.reshape(shape), read_nhwc, _TO_NCHW)
