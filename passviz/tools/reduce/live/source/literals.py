"""Writes numbers, tensors and torch's own constants as Python expressions."""

from __future__ import annotations

import base64
import math
import zlib
from typing import Any

import torch

LISTED = 64  # elements; a larger tensor is no longer readable as a list
_PACKED_BYTES = 1 << 18
_PACKED_WIDTH = 80


class Unspellable(Exception):
    """A value that source cannot hold. The message names it."""


def literal(value: Any) -> str | None:
    """None for what is no plain value. The expression may use the name `torch`."""
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f'float("{value}")'
    if kind is str:
        return string(value)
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


def string(text: str) -> str:
    """In double quotes where it can be, as formatters have it."""
    spelt = repr(text)
    return spelt if '"' in text or "'" in text else f'"{spelt[1:-1]}"'


def exact_tensor(tensor: torch.Tensor) -> str:
    """It may use the modules `base64` and `zlib` too."""
    tensor = _plain(tensor)
    flat, shape = tensor.reshape(-1), tuple(tensor.shape)
    if flat.numel() == 0:
        return f"torch.empty({shape}{_dtype(tensor)})"
    if flat.numel() > 1 and bool((flat == flat[0]).all()):
        return _laid_out(f"torch.full({shape}, {_number(flat[0])}{_dtype(tensor)})", tensor)
    if flat.numel() <= LISTED:
        return _laid_out(f"torch.tensor({_listed(tensor)}{_dtype(tensor)})", tensor)
    packed = zlib.compress(flat.contiguous().view(torch.uint8).numpy().tobytes(), 9)
    if len(packed) > _PACKED_BYTES:
        raise Unspellable(f"a tensor of shape {list(shape)}, which is too large to write out")
    text = base64.b64encode(packed).decode()
    lines = "".join(
        f'    "{text[at : at + _PACKED_WIDTH]}"\n' for at in range(0, len(text), _PACKED_WIDTH)
    )
    data = f"bytearray(zlib.decompress(base64.b64decode(\n{lines})))"
    return _laid_out(f"torch.frombuffer({data}, dtype={tensor.dtype}).reshape({shape})", tensor)


def drawn_tensor(tensor: torch.Tensor) -> str:
    """Random values in about the same range, unless it is short enough to write out."""
    tensor = _plain(tensor)
    flat, shape = tensor.reshape(-1), tuple(tensor.shape)
    if flat.numel() <= LISTED // 8 or bool((flat == flat[0]).all()) or tensor.is_complex():
        return exact_tensor(tensor)
    if tensor.dtype == torch.bool:
        return _laid_out(f"torch.rand({shape}).lt(0.5)", tensor)
    if not tensor.is_floating_point():
        bounds = f"{int(flat.min())}, {int(flat.max()) + 1}"
        return _laid_out(f"torch.randint({bounds}, {shape}, dtype={tensor.dtype})", tensor)
    low, high = (float(f"{each:.2g}") for each in flat.double().nan_to_num(0, 0, 0).aminmax())
    return _laid_out(f"torch.empty({shape}{_dtype(tensor)}).uniform_({low}, {high})", tensor)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_quantized:
        raise Unspellable(f"a {type(tensor).__name__} that is no plain tensor")
    return tensor.detach().cpu()


def _dtype(tensor: torch.Tensor) -> str:
    implied = tensor.dtype == torch.float32
    return "" if implied else f", dtype={tensor.dtype}"


def _laid_out(text: str, tensor: torch.Tensor) -> str:
    if not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last):
        return f"{text}.contiguous(memory_format=torch.channels_last)"
    # Such as a transposed one. A view with gaps or repeats is written as a plain tensor.
    if not tensor.is_contiguous() and torch.empty_like(tensor).stride() == tensor.stride():
        layout = f"{tuple(tensor.shape)}, {tensor.stride()}{_dtype(tensor)}"
        return f"torch.empty_strided({layout}).copy_({text})"
    return text


def _listed(tensor: torch.Tensor) -> str:
    return f"[{', '.join(map(_listed, tensor))}]" if tensor.dim() else _number(tensor)


def _number(element: torch.Tensor) -> str:
    """With the fewest digits that give the same value in its dtype."""
    value = element.item()
    if isinstance(value, float) and math.isfinite(value):
        shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        value = next(each for each in shorter if element.new_tensor(each).item() == value)
    return literal(value) or ""
