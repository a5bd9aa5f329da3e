"""Copies tensors and reads their values, whatever their layout or subclass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

import torch
from torch import fx
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from passviz.capture.snapshots.constants import is_real


def is_plain(value: Any) -> TypeGuard[torch.Tensor]:
    """Return whether a value is an ordinary dense tensor that holds data."""
    return is_real(value) and not (value.is_nested or value.is_quantized)


def storage_of(value: Any) -> int | None:
    """Return a key that is equal for tensors that share memory, or None for other values."""
    return value.untyped_storage()._cdata if is_plain(value) and value.numel() else None


def cloned(value: Any) -> Any:
    """Return a copy of every tensor in a value. Packed mkldnn weights are never written to."""

    def clone(each: Any) -> Any:
        return each.clone() if isinstance(each, torch.Tensor) and not each.is_mkldnn else each

    return fx.node.map_aggregate(value, clone)


def copied_inputs(values: Sequence[Any]) -> list[Any]:
    """Return copies that have the same strides, and share memory where the originals do."""
    storages: dict[int, Any] = {}

    def copy(value: Any) -> Any:
        key = storage_of(value)
        if key is None or value.is_conj() or value.is_neg():
            return cloned(value)
        if key not in storages:
            storages[key] = value.untyped_storage().clone()
        place = value.storage_offset(), value.shape, value.stride()
        # `.data` resets the version counter, which later tells whether the copy was written to.
        return value.detach().new_empty(0).set_(storages[key], *place).data

    return [copy(value) for value in values]


def dense_parts(tensor: torch.Tensor) -> list[torch.Tensor] | None:
    """Return plain tensors that together hold a tensor's values, or None if they cannot be read."""
    if is_plain(tensor):
        return [tensor]
    if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
        return None
    if tensor.is_nested:
        inner = list(tensor.unbind())
    elif is_traceable_wrapper_subclass(tensor):
        inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    elif tensor.is_quantized:
        inner = [tensor.dequantize()]
    elif tensor.layout is not torch.strided:
        inner = [tensor.to_dense()]
    elif type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        inner = [tensor.as_subclass(torch.Tensor)]
    else:
        return None
    parts = [dense_parts(each) for each in inner if isinstance(each, torch.Tensor)]
    return None if None in parts else [part for each in parts for part in each or ()]


def with_strides(value: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """Return a copy of a tensor that has the given strides."""
    result = torch.empty_strided(value.shape, strides, dtype=value.dtype, device=value.device)
    # A dimension with stride 0 holds a single value.
    first = tuple(slice(1) if stride == 0 else slice(None) for stride in strides)
    result[first].copy_(value[first])
    return result


def output_gradient(shape: Sequence[int], like: torch.Tensor, position: int) -> torch.Tensor:
    """Return the gradient to feed into an output. It is random, and the same for every graph."""
    generator = torch.Generator().manual_seed(position + 1)
    values = torch.randn(tuple(shape), generator=generator, dtype=torch.float32)
    return values.to(like.device, like.dtype)
