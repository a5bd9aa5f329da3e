"""Compares two values, allowing for rounding.

Every comparison in passviz has one of three results. The values are the same (None), they are
different (a description of how), or they cannot be checked (NotComparable is raised).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.tensors import dense_parts, is_plain
from passviz.interpret.text import tensor_text

# The relative error that rewriting a few ops may cost.
RTOL = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}
_MASK = -1e4  # values below this are attention masks, which say nothing of a tensor's scale
_COMPARED_EXACTLY = (str, bytes, type(None), torch.dtype, torch.device, torch.layout, slice)


@dataclass(frozen=True)
class Tolerance:
    """The error allowed between two values. Unset bounds follow from the dtype and the scale."""

    atol: float | None = None
    rtol: float | None = None
    precision: torch.dtype = torch.float64  # the coarsest float that went into the values
    slack: float = 1.0  # multiplies the bounds that follow the dtype
    operand_scale: float = 1.0  # a result near zero carries the rounding of larger operands
    step: float = 0.0  # the distance between neighbouring values, if they are quantized
    adapts: bool = False  # ignore dimensions of size 1, and the width of integers

    @property
    def is_explicit(self) -> bool:
        """Whether the user set a bound, which then allows no exceptions."""
        return self.atol is not None or self.rtol is not None

    def bound(self, expected: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Return the error allowed at each element."""
        is_exact = not (dtype.is_floating_point or dtype.is_complex)
        rtol = max(RTOL.get(dtype.to_real(), 0.1), RTOL.get(self.precision, 0.1))
        rtol = 0.0 if is_exact else min(rtol * self.slack, 0.1)
        sizes = expected.abs().nan_to_num(0.0, 0.0, 0.0)
        atol = self.atol
        if atol is None:
            scale = float(sizes.masked_fill(expected <= _MASK, 0).max())
            atol = rtol * (0.2 * scale + 0.01 * min(self.operand_scale, 1.0))
        return atol + (rtol if self.rtol is None else self.rtol) * sizes


@dataclass(frozen=True)
class Difference:
    """How a value differs from the one expected."""

    text: str
    largest: float = math.inf
    sqnr: float = -math.inf  # in decibels
    is_finite: bool = False  # no NaN or infinity appeared or disappeared

    def __str__(self) -> str:
        return self.text


def gap(expected: Any, actual: Any, tolerance: Tolerance) -> Difference | None:
    """Return how a value differs from the expected one, or None if they agree.

    Raises NotComparable for values whose contents cannot be read.
    """
    if expected is actual:
        return None
    pair = (expected, actual)
    if all(isinstance(value, dict) for value in pair) and expected.keys() == actual.keys():
        return gap(list(expected.values()), [actual[key] for key in expected], tolerance)
    if all(isinstance(value, list | tuple) for value in pair):
        if len(expected) != len(actual):
            return Difference(f"{len(actual)} values where there were {len(expected)}")
        gaps = (gap(a, b, tolerance) for a, b in zip(expected, actual, strict=True))
        return next(filter(None, gaps), None)
    if all(isinstance(value, int | float | complex) for value in pair):
        dtype = torch.complex128 if complex in map(type, pair) else torch.float64
        if all(isinstance(value, int) for value in pair):
            return None if expected == actual else Difference(f"{actual} where it was {expected}")
        expected, actual = (torch.tensor(value, dtype=dtype) for value in pair)
        return _tensor_gap(expected, actual, tolerance)
    if all(isinstance(value, torch.Tensor) for value in pair):
        return _tensor_gap(expected, actual, tolerance)
    if type(expected) is not type(actual):
        return Difference(f"{_kind(actual)} where it was {_kind(expected)}")
    if isinstance(expected, _COMPARED_EXACTLY):
        return None if expected == actual else Difference(f"{actual!r} where it was {expected!r}")
    raise NotComparable(f"values of type {_kind(expected)} cannot be compared")


def distance(expected: Any, actual: Any) -> float:
    """Return the norm of the error. It is infinite unless both are like tensors, equally finite."""
    if not (is_plain(expected) and is_plain(actual)):
        return math.inf
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return math.inf
    wide = torch.complex128 if expected.is_complex() else torch.float64
    a, b = expected.to(wide), actual.to(wide)
    errors = (a - b).abs().masked_fill((a == b) | (a.isnan() & b.isnan()), 0.0)
    return float(errors.nan_to_num(math.inf, math.inf).norm())


def _tensor_gap(
    expected: torch.Tensor, actual: torch.Tensor, tolerance: Tolerance
) -> Difference | None:
    if not (is_plain(expected) and is_plain(actual)):
        was, now = dense_parts(expected), dense_parts(actual)
        # Two subclasses may store equal values in different ways.
        is_alike = type(expected) is type(actual) or torch.Tensor in map(type, (expected, actual))
        if was is None or now is None or not is_alike or len(was) != len(now):
            kinds = " and ".join(dict.fromkeys(type(each).__name__ for each in (expected, actual)))
            raise NotComparable(f"the values of {kinds} tensors cannot be read")
        return gap(was, now, tolerance)
    if tolerance.adapts and expected.squeeze().shape == actual.squeeze().shape:
        actual = actual.reshape(expected.shape)
        if {expected.dtype, actual.dtype} == {torch.int32, torch.int64}:
            actual = actual.to(expected.dtype)
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return Difference(f"{_kind(actual)} where it was {_kind(expected)}")
    actual = actual.to(expected.device)
    try:
        return None if torch.equal(expected, actual) else _numeric_gap(expected, actual, tolerance)
    except RuntimeError:  # packed types such as float4 have no arithmetic
        if torch.equal(*(each.reshape(-1).view(torch.uint8) for each in (expected, actual))):
            return None
        raise NotComparable(
            f"the error between {_kind(expected)} tensors cannot be measured"
        ) from None


def _numeric_gap(
    expected: torch.Tensor, actual: torch.Tensor, tolerance: Tolerance
) -> Difference | None:
    dtype = expected.dtype
    unequal = expected != actual
    expected, actual = (
        (torch.view_as_real(t.resolve_conj()) if t.is_complex() else t).double()
        for t in (expected, actual)
    )
    same = (expected == actual) | (expected.isnan() & actual.isnan())
    errors = (actual - expected).abs().masked_fill(same, 0.0)
    if dtype == torch.int64:
        errors = errors.maximum(unequal.double())  # a double cannot hold every one
    beyond = ~(errors <= tolerance.bound(expected, dtype))
    count, total = int(beyond.sum()), beyond.numel()
    # Rounding can tip a few values onto the next point of a grid; it cannot tip most of them.
    tipped = tolerance.atol is None and float(errors.max()) <= tolerance.step * 1.001
    if count == 0 or (tipped and count <= max(1, total // 3)):
        return None
    finite = errors.isfinite() & expected.isfinite()
    errors, signal = errors[finite], expected[finite & (expected > _MASK)]
    largest = float(errors.max()) if errors.numel() else 0.0
    noise, power = float(errors.square().sum()), float(signal.square().sum())
    sqnr = 10 * math.log10(power / noise) if noise and power else -math.inf
    parts = [f"largest error {largest:.3g}"] if largest else []
    parts += [f"SQNR {sqnr:.1f} dB"] if math.isfinite(sqnr) else []
    for word, test in (("NaN", torch.isnan), ("infinite", torch.isinf)):
        was, now = int(test(expected).sum()), int(test(actual).sum())
        parts += [f"{now} {word} where there were {was}"] if was != now else []
    text = ", ".join([*parts, f"{count:,} of {total:,} values off"])
    return Difference(text, largest, sqnr, bool((finite | same).all()))


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return tensor_text(value.dtype, value.shape)
    return type(value).__name__
