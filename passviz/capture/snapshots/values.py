"""Describes `meta["val"]` without any operation on a symbolic size that would add a guard."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx.passes.shape_prop import TensorMetadata

from passviz.trace import Value

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_UNBOUNDED = 2**62


def describe_value(value: Any) -> Value | None:
    if type(value) is FakeTensor and not value._has_symbolic_sizes_strides:
        # This is a fast path: nearly every value is dense and contiguous, and tensor queries are
        # slow.
        try:
            described = _described(value.dtype, value.shape, value.stride(), ())
            if described.strides is None:
                return described
        except RuntimeError:  # a sparse or nested tensor
            pass
    if isinstance(value, torch.Tensor):
        return _tensor(value)
    if value is None:
        return None
    if isinstance(value, TensorMetadata):
        sizes, strides = (tuple(map(_expression, each)) for each in (value.shape, value.stride))
        return _described(value.dtype, sizes, strides, ())
    if isinstance(value, (tuple, list)):
        return Value(items=tuple(describe_value(item) or Value(text="None") for item in value))
    if isinstance(value, SYMBOLIC):
        node = value.node
        return Value(text=str(node.expr), ranges=_ranges([node.expr], node.shape_env))
    if isinstance(value, (bool, int, float, str)):
        return Value(text=repr(value))
    return Value(text=type(value).__name__)


def _tensor(tensor: torch.Tensor) -> Value:
    if tensor.is_nested:
        return Value(text="nested tensor")
    shape = tensor.shape
    strides = tensor.stride() if tensor.layout is torch.strided else ()
    if not tensor._has_symbolic_sizes_strides:
        return _described(tensor.dtype, shape, strides, ())
    sizes = tuple(map(_expression, shape))
    symbolic = next((size for size in shape if isinstance(size, torch.SymInt)), None)
    ranges = () if symbolic is None else _ranges(sizes, symbolic.node.shape_env)
    return _described(tensor.dtype, sizes, tuple(map(_expression, strides)), ranges)


def _expression(size: Any) -> Any:
    if not isinstance(size, torch.SymInt):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_number else expression


@lru_cache(maxsize=1 << 14)
def _described(
    dtype: torch.dtype,
    sizes: tuple[Any, ...],
    strides: tuple[Any, ...],
    ranges: tuple[tuple[str, str], ...],
) -> Value:
    return Value(
        str(dtype).removeprefix("torch."),
        _plain(sizes),
        None if _is_contiguous(sizes, strides) else _plain(strides),
        ranges=ranges,
    )


def _plain(sizes: tuple[Any, ...]) -> tuple[int | str, ...]:
    return tuple(size if isinstance(size, int) else str(size) for size in sizes)


def _is_contiguous(sizes: tuple[Any, ...], strides: tuple[Any, ...]) -> bool:
    if not strides or 0 in sizes:
        return True
    expected = 1
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size != 1 and _sampled(stride) != expected:
            return False
        expected *= _sampled(size)
    return True


def _sampled(size: Any) -> Any:
    """Evaluate a size at one fixed point, because equal expressions can be written differently."""
    return size if isinstance(size, int) else size.subs(dict.fromkeys(size.free_symbols, 5040))


def _ranges(sizes: Any, shape_env: Any) -> tuple[tuple[str, str], ...]:
    known = getattr(shape_env, "var_to_range", {})
    symbols = {symbol for size in sizes for symbol in getattr(size, "free_symbols", ())}
    return tuple(sorted((_name(s), _range_text(known[s])) for s in symbols if s in known))


@lru_cache(maxsize=1 << 10)
def _name(symbol: Any) -> str:
    return str(symbol)


@lru_cache(maxsize=1 << 10)
def _range_text(bounds: Any) -> str:
    if bounds.is_bool:
        return "False..True"
    low = "-inf" if bounds.lower < -_UNBOUNDED else bounds.lower
    high = "inf" if bounds.upper > _UNBOUNDED else bounds.upper
    return f"{low}..{high}"
