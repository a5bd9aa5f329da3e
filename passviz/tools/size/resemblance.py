"""Recognises by its values a weight that is stored again in another dtype or layout.

Quantizing and rounding never swap two values that share a scale. So two tensors hold the same
weight if, in every sampled run of neighbouring values, they put the values in the same order. That
needs no scales, and holds between two quantized forms as well. Two float tensors must also be
equal, up to the rounding of the narrower one.
"""

from __future__ import annotations

import random
import struct
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, permutations
from math import isclose, prod

from passviz.pte.program import BITS, tensor_bytes
from passviz.tools.size.tensors import StoredTensor

_RUN = 8  # quantization groups are multiples of this
_RUNS = 64
_MOST_TENSORS = 200  # only the largest are compared, since the pairs grow quadratically
_FEWEST_VALUES, _MOST_DIMENSIONS = 128, 5
_FORMATS = {"float64": "d", "float32": "f", "float16": "e", "int8": "b", "uint8": "B", "int16": "h"}
_ROUNDING = {"float64": 0.0, "float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}
_LEAST_FLOAT16 = 2**-24


def first_alike(tensors: Sequence[StoredTensor]) -> dict[StoredTensor, StoredTensor]:
    """Map each tensor that holds the weight of a larger or earlier one to that one."""
    found: dict[StoredTensor, StoredTensor] = {}
    distinct: dict[tuple[int, ...], list[_Values]] = {}
    largest = sorted(filter(_is_comparable, tensors), key=lambda tensor: -tensor.data.size)
    for values in map(_Values, largest[:_MOST_TENSORS]):
        earlier = distinct.setdefault(tuple(sorted(values.shape)), [])
        if same := next((each for each in earlier if _are_alike(each, values)), None):
            found[values.tensor] = same.tensor
        else:
            earlier.append(values)
    return found


def _is_comparable(tensor: StoredTensor) -> bool:
    dtype, shape = tensor.form.dtype, tensor.memory_shape
    return (
        dtype in (*_FORMATS, "bfloat16", "int4", "int2")
        and not tensor.form.role
        and prod(shape) >= _FEWEST_VALUES
        and len(shape) <= _MOST_DIMENSIONS
        and tensor_bytes(dtype, shape) == tensor.data.size
    )


class _Values:
    """Reads single values of a stored tensor. Dimensions of size 1 are left out."""

    def __init__(self, tensor: StoredTensor) -> None:
        self.tensor, self.dtype = tensor, tensor.form.dtype
        self.shape = tuple(size for size in tensor.memory_shape if size != 1)
        self._data = tensor.data.read()
        self._runs: dict[object, list[float]] = {}

    def run(self, order: tuple[int, ...], axis: int, number: int) -> list[float]:
        """Return one of the runs along an axis, with the dimensions permuted to `order`."""
        if (key := (order, axis, number)) not in self._runs:
            strides = [prod(self.shape[dim + 1 :]) for dim in order]
            start = _start(tuple(self.shape[dim] for dim in order), axis, number)
            first = sum(index * stride for index, stride in zip(start, strides, strict=True))
            self._runs[key] = [self._at(first + step * strides[axis]) for step in range(_RUN)]
        return self._runs[key]

    def _at(self, index: int) -> float:
        bits = BITS[self.dtype]
        byte, shift = divmod(index * bits, 8)
        if bits < 8:  # packed values are stored with an offset that makes them unsigned
            shift = 8 - bits - shift if self.tensor.high_bits_first else shift
            return self._data[byte] >> shift & (1 << bits) - 1
        if self.dtype == "bfloat16":
            return struct.unpack("<f", b"\0\0" + self._data[byte : byte + 2])[0]
        return struct.unpack_from(f"<{_FORMATS[self.dtype]}", self._data, byte)[0]


@cache
def _start(shape: tuple[int, ...], axis: int, number: int) -> list[int]:
    draw = random.Random(number).randrange
    return [draw(n // _RUN) * _RUN if dim == axis else draw(n) for dim, n in enumerate(shape)]


def _are_alike(a: _Values, b: _Values) -> bool:
    """Try each way to lay `b` over `a`, and each axis along which values may share a scale."""
    return any(
        _runs_agree(a, b, order, axis)
        for order in permutations(range(len(a.shape)))
        if tuple(b.shape[dim] for dim in order) == a.shape
        for axis, size in enumerate(a.shape)
        if size >= _RUN
    )


def _runs_agree(a: _Values, b: _Values, order: tuple[int, ...], axis: int) -> bool:
    own, telling = tuple(range(len(order))), set()
    are_floats = a.dtype in _ROUNDING and b.dtype in _ROUNDING
    for number in range(_RUNS):
        first, second = a.run(own, axis, number), b.run(order, axis, number)
        if are_floats and not _are_close(first, second, a.dtype, b.dtype):
            return False
        pairs = sorted(zip(first, second, strict=True))
        if any(low > high for (_, low), (_, high) in pairwise(pairs)):
            return False
        # Constant and sorted runs, as in masks and position tables, agree by chance.
        if not (_is_sorted(first) or _is_sorted(second)):
            telling.add(tuple(first))
    return len(telling) >= min(_RUNS, prod(a.shape) // _RUN) // 2


def _are_close(first: list[float], second: list[float], *dtypes: str) -> bool:
    relative, absolute = max(map(_ROUNDING.__getitem__, dtypes)), _LEAST_FLOAT16
    pairs = zip(first, second, strict=True)
    return all(isclose(x, y, rel_tol=relative, abs_tol=absolute) for x, y in pairs)


def _is_sorted(run: list[float]) -> bool:
    return sorted(run) in (run, run[::-1])
