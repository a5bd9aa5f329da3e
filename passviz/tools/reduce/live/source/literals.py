"""Writes numbers, tensors and torch's own constants as Python expressions."""

from __future__ import annotations

import base64
import math
import zlib
from typing import Any

import torch

from passviz.tools.reduce.flow_source import quoted

_MAX_LISTED = 64  # a tensor with more elements is not readable as a list
_PACKED_BYTES = 1 << 18
_PACKED_WIDTH = 80


class NotExpressible(Exception):
    """Raised for a value that cannot be written as source. The message names the value."""


def literal(value: Any) -> str | None:
    """Return an expression for a simple value, or None for any other. It may use `torch`."""
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f'float("{value}")'
    if kind is str:
        return quoted(value)
    if value is None or value is ... or kind in (bool, int, float, complex, bytes, range):
        return repr(value)
    if kind in (torch.dtype, torch.layout, torch.memory_format, torch.qscheme, torch.Size):
        return str(value)
    if kind is torch.device:
        return f'torch.device("{value}")'
    if isinstance(value, torch._ops.HigherOrderOperator):
        return f"torch.ops.higher_order.{value.__name__}"
    if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return f"torch.ops.{value}"
    return None


def exact_tensor(tensor: torch.Tensor) -> str:
    """Return an expression for a tensor's values. It may use `base64` and `zlib`."""
    tensor = _plain(tensor)
    flat, shape = tensor.reshape(-1), tuple(tensor.shape)
    if flat.numel() == 0:
        return f"torch.empty({shape}{_dtype(tensor)})"
    if flat.numel() > 1 and bool((flat == flat[0]).all()):
        return _with_layout(f"torch.full({shape}, {_number(flat[0])}{_dtype(tensor)})", tensor)
    if flat.numel() <= _MAX_LISTED:
        return _with_layout(f"torch.tensor({_listed(tensor)}{_dtype(tensor)})", tensor)
    packed = zlib.compress(flat.contiguous().view(torch.uint8).numpy().tobytes(), 9)
    if len(packed) > _PACKED_BYTES:
        raise NotExpressible(f"a tensor of shape {list(shape)}, which is too large to write out")
    text = base64.b64encode(packed).decode()
    lines = "".join(
        f'    "{text[at : at + _PACKED_WIDTH]}"\n' for at in range(0, len(text), _PACKED_WIDTH)
    )
    data = f"bytearray(zlib.decompress(base64.b64decode(\n{lines})))"
    return _with_layout(f"torch.frombuffer({data}, dtype={tensor.dtype}).reshape({shape})", tensor)


def random_tensor(tensor: torch.Tensor) -> str:
    """Return an expression for a random tensor with values in about the same range."""
    tensor = _plain(tensor)
    flat, shape = tensor.reshape(-1), tuple(tensor.shape)
    if flat.numel() < 2 or bool((flat == flat[0]).all()) or tensor.is_complex():
        return exact_tensor(tensor)
    sizes = ", ".join(map(str, shape))
    if tensor.dtype == torch.bool:
        return _with_layout(f"torch.rand({sizes}).lt(0.5)", tensor)
    if not tensor.is_floating_point():
        bounds = f"{int(flat.min())}, {int(flat.max()) + 1}"
        return _with_layout(f"torch.randint({bounds}, {shape}, dtype={tensor.dtype})", tensor)
    values = flat.double().nan_to_num(0, 0, 0)
    function, scale = "randn" if (values < 0).any() else "rand", float(values.abs().max())
    scaled = "" if 0.25 <= scale <= 4 else f".mul({float(f'{scale:.1g}'):g})"
    return _with_layout(f"torch.{function}({sizes}{_dtype(tensor)}){scaled}", tensor)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_quantized:
        raise NotExpressible(f"a {type(tensor).__name__} that is not a plain tensor")
    return tensor.detach().cpu()


def _dtype(tensor: torch.Tensor) -> str:
    implied = tensor.dtype == torch.float32
    return "" if implied else f", dtype={tensor.dtype}"


def _with_layout(text: str, tensor: torch.Tensor) -> str:
    if not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last):
        return f"{text}.contiguous(memory_format=torch.channels_last)"
    # A transposed tensor keeps its strides, but a view with gaps or repeats becomes contiguous.
    if not tensor.is_contiguous() and torch.empty_like(tensor).stride() == tensor.stride():
        layout = f"{tuple(tensor.shape)}, {tensor.stride()}{_dtype(tensor)}"
        return f"torch.empty_strided({layout}).copy_({text})"
    return text


def _listed(tensor: torch.Tensor) -> str:
    return f"[{', '.join(map(_listed, tensor))}]" if tensor.dim() else _number(tensor)


def _number(element: torch.Tensor) -> str:
    """Write a number with the fewest digits that give the same value in its dtype."""
    value = element.item()
    if isinstance(value, float) and math.isfinite(value):
        shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        value = next(each for each in shorter if element.new_tensor(each).item() == value)
    return literal(value) or ""
