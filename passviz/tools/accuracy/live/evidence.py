"""Decides whether a tensor, a module or a graph is quantized."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from passviz.interpret.frozen import Delegate, FrozenGraph, Op

_FAKE_QUANTIZERS = "torchao.quantization.qat.fake_quantizer."  # the module that defines them
_PACKING_DTYPES = (torch.int16, torch.int32, torch.uint16, torch.uint32)
_LARGEST_INDEX = {torch.uint8: 1, torch.int16: 2**12, torch.int32: 2**24}


def is_low_bit(value: Any) -> bool:
    """Return whether a value can be a quantized weight, going by its type and dtype."""
    if not isinstance(value, torch.Tensor) or isinstance(value, FakeTensor):
        return False
    if is_traceable_wrapper_subclass(value):
        return any(is_low_bit(getattr(value, name)) for name in value.__tensor_flatten__()[0])
    if value.dtype in _PACKING_DTYPES:
        return value.ndim > 1
    return value.element_size() == 1 and value.dtype != torch.bool and value.ndim > 0


def can_dequantize(value: Any) -> bool:
    """Return whether a value is a quantized tensor subclass that can give its values as floats."""
    own = getattr(type(value), "dequantize", None)
    return is_traceable_wrapper_subclass(value) and own is not torch.Tensor.dequantize


def dequantized(weight: Any) -> torch.Tensor:
    """Dequantize a tensor subclass, and fold in the input scale that AWQ or SmoothQuant gave it."""
    scale = getattr(weight, "act_pre_scale", None)
    return weight.dequantize() if scale is None else weight.dequantize() * scale


def is_fake_quantizer(module: nn.Module | None) -> bool:
    """Return whether a module simulates quantization for torchao's quantization-aware training."""
    return any(base.__name__ == "FakeQuantizerBase" for base in type(module).__mro__)


def has_low_bit_weights(module: nn.Module) -> bool:
    return any(map(is_low_bit, (*module.parameters(), *module.buffers())))


def has_float_matrix(module: nn.Module) -> bool:
    """Return whether a module has a float weight with data, of the kind that gets quantized."""
    weights = (each for each in module.parameters() if each.ndim > 1 and not each.is_meta)
    return any(each.is_floating_point() and not is_low_bit(each) for each in weights)


def is_quantized(plan: FrozenGraph) -> bool:
    """Return whether a graph, or a partition in it, has a quantized weight or a quantize op."""
    return any(map(_shows_quantization, _all_ops(plan)))


def _all_ops(plan: FrozenGraph) -> Iterator[Op]:
    for op in plan.walk():
        yield op
        if isinstance(op.held, Delegate):
            yield from _all_ops(op.held.plan)


def _shows_quantization(op: Op) -> bool:
    if is_low_bit(op.held):
        return not _is_mask_or_index(op.held)
    # torchao's fake quantization for training is made of plain arithmetic.
    classes = (str(kind) for _, kind in op.meta.get("nn_module_stack", {}).values())
    return "quantize" in op.operator or any(_FAKE_QUANTIZERS in name for name in classes)


def _is_mask_or_index(tensor: torch.Tensor) -> bool:
    """Return whether integers are too small to be a weight, which uses its dtype's whole range."""
    if is_traceable_wrapper_subclass(tensor) or tensor.is_meta or not tensor.numel():
        return False
    largest = _LARGEST_INDEX.get(tensor.dtype)
    return largest is not None and int(tensor.min()) >= -largest and int(tensor.max()) <= largest
