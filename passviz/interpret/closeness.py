"""Whether two values are the same but for rounding, and how far apart they are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from passviz.interpret.text import tensor_text

# The relative error that rewriting a few ops may cost.
RTOL = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}
_MASK = -1e4  # what is below this masks attention, and says nothing of a tensor's scale


@dataclass(frozen=True)
class Tolerance:
    """The error allowed between two values. Bounds that the user left out go by dtype and scale."""

    atol: float | None = None
    rtol: float | None = None
    precision: torch.dtype = torch.float64  # the coarsest float that went into the values
    slack: float = 1.0  # multiplies the bounds that follow the dtype
    operand_scale: float = 1.0  # a result near zero carries the rounding of larger operands
    step: float = 0.0  # of the quantized grid that the values lie on
    adapts: bool = False  # unit dims and the width of integers do not count

    def bound(self, expected: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """The error allowed at each element."""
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
    is_finite: bool = False  # whether those two tell all: no NaN or infinity came or went

    def __str__(self) -> str:
        return self.text


def gap(expected: Any, actual: Any, tolerance: Tolerance) -> Difference | None:
    """None where they agree."""
    if isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        if len(expected) != len(actual):
            return Difference(f"{len(actual)} values where there were {len(expected)}")
        gaps = (gap(a, b, tolerance) for a, b in zip(expected, actual, strict=True))
        return next(filter(None, gaps), None)
    if all(isinstance(value, int | float) for value in (expected, actual)):
        expected, actual = (torch.tensor(float(v), dtype=torch.float64) for v in (expected, actual))
    if not (isinstance(expected, torch.Tensor) and isinstance(actual, torch.Tensor)):
        same = type(expected) is type(actual)
        return None if same else Difference(f"{_kind(actual)} where it was {_kind(expected)}")
    if tolerance.adapts and expected.squeeze().shape == actual.squeeze().shape:
        actual = actual.reshape(expected.shape)
        if {expected.dtype, actual.dtype} == {torch.int32, torch.int64}:
            actual = actual.to(expected.dtype)
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return Difference(f"{_kind(actual)} where it was {_kind(expected)}")
    return None if torch.equal(expected, actual) else _numeric_gap(expected, actual, tolerance)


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
