"""Finds the cause of a layer's loss by examining its values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from torch import Tensor

from passviz.interpret.frozen import Op
from passviz.tools.accuracy.live.layers import LocalRun, cat_segments, static_scale
from passviz.tools.accuracy.live.noise import Noise
from passviz.tools.accuracy.live.pairing import op_kind, source_of
from passviz.tools.accuracy.result import CauseKind, LossCause

_POOR = 30.0  # int8 gives a well-behaved tensor about 40 dB, so only lower SQNRs need a cause
_STRETCH = 8.0  # a range this much wider than the values need costs them three bits
_MOST_OF_THE_NOISE = 0.5


@dataclass(frozen=True)
class _Rounded:
    """A tensor before quantization, and after quantizing and dequantizing it."""

    name: str
    exact: Tensor
    rounded: Tensor
    dequantize: Op

    def cause(self, kind: CauseKind, affected: Tensor, sqnr: float, **facts: Any) -> LossCause:
        """Build the cause for `affected` values, which get few levels of too wide a range."""
        scale, needed = static_scale(self.dequantize), None
        if scale:
            low, high = self.dequantize.args[3:5]
            needed = (max(float(affected.max()), 0) - min(float(affected.min()), 0)) / (high - low)
        usual = float(affected.abs().max())
        return LossCause(
            kind, self.name, sqnr, usual=usual, scale=scale, needed_scale=needed, **facts
        )


def causes_of(run: LocalRun) -> tuple[LossCause, ...]:
    layer = run.layer
    tensors = [
        _Rounded(source_of(op).name, run.value(source_of(op)), run.value(op), op)
        for op in layer.rounded_inputs
    ]
    if layer.rounds_result:
        tensors.insert(0, _Rounded("", run.value(layer.tail), run.result, layer.result))
    if layer.is_cat and layer.rounds_result and (shared := _shared_scale(run)):
        return (shared,)
    if layer.rounds_result and (infinite := _infinite_mask(run)):
        return (infinite,)
    found = [
        (None if layer.weights and _has_matrix(run) else _mask(each))
        or _outlier_channel(each)
        or _clipping(each)
        for each in tensors
        if each.exact.numel()
    ]
    return tuple(filter(None, [*found, _weights(run)]))


def _has_matrix(run: LocalRun) -> bool:
    return op_kind(run.layer.head).startswith(("conv", "linear", "addmm", "mm", "matmul"))


def _infinite_mask(run: LocalRun) -> LossCause | None:
    """Detect a mask of -inf, which quantization clamps to a value that masks little or nothing."""
    masked = run.expected == -math.inf
    if not masked.any() or masked.shape != run.result.shape:
        return None
    cut = float(run.result[masked].nan_to_num().max())
    sqnr = Noise.of(run.expected, run.result).sqnr
    return LossCause("mask", "", sqnr, usual=cut, scale=static_scale(run.layer.result))


def _mask(tensor: _Rounded) -> LossCause | None:
    """Detect a finite mask: values clustered at one negative number far below all the rest."""
    lowest = float(tensor.exact.min())
    masked = tensor.exact <= lowest / 2
    if not -math.inf < lowest < 0 or masked.all():
        return None
    rest = tensor.exact[~masked]
    magnitude = float(rest.abs().max())
    is_flat = float(tensor.exact[masked].max()) - lowest <= 4 * magnitude
    if not magnitude or not is_flat or -lowest < 4 * _STRETCH * magnitude:
        return None
    sqnr = Noise.of(rest, tensor.rounded[~masked]).sqnr
    return tensor.cause("mask", rest, sqnr, extreme=lowest) if sqnr < _POOR else None


def _shared_scale(run: LocalRun) -> LossCause | None:
    head = run.layer.head
    # The inputs arrive already rounded to the shared scale, so only the float graph has their true
    # values.
    tensor = _Rounded("", run.expected, run.result, run.layer.result)
    segments = cat_segments(head, {op: run.value(op) for op in (head, *head.inputs)})
    assert segments
    dim, sizes = segments
    extreme = float(tensor.exact.abs().max())
    found = []
    pieces = tensor.exact.split(sizes, dim), tensor.rounded.split(sizes, dim)
    for operand, exact, rounded in zip(head.args[0], *pieces, strict=True):
        is_small = exact.numel() and 0 < float(exact.abs().max()) * _STRETCH < extreme < math.inf
        if is_small and (sqnr := Noise.of(exact, rounded).sqnr) < _POOR:
            piece = _Rounded(source_of(operand).name, exact, rounded, tensor.dequantize)
            found.append(piece.cause("shared-scale", exact, sqnr, extreme=extreme))
    worst = min(found, key=lambda cause: cause.sqnr, default=None)
    return _without_values(worst) if worst and run.reads_constant else worst


def _without_values(cause: LossCause) -> LossCause:
    """Replace magnitudes that may be a weight's values with their ratio, for storing."""
    ratio = cause.extreme / cause.usual if cause.extreme and cause.usual else None
    return replace(cause, extreme=None, usual=None, needed_scale=None, ratio=ratio)


def _outlier_channel(tensor: _Rounded) -> LossCause | None:
    def candidates() -> Iterator[LossCause]:
        rank = tensor.exact.ndim
        for dim in dict.fromkeys(dim for dim in (rank - 1, 1) if 0 <= dim < rank):
            if far := _outlier_channels(tensor.exact, dim):
                channel, extreme, usual = far
                rest = tensor.exact.movedim(dim, 0)[usual]
                sqnr = Noise.of(rest, tensor.rounded.movedim(dim, 0)[usual]).sqnr
                if sqnr < _POOR and rest.any():
                    facts = {"extreme": extreme, "channel": channel, "dim": dim}
                    yield tensor.cause("outlier-channel", rest, sqnr, **facts)

    return min(candidates(), key=lambda cause: cause.usual or 0, default=None)


def _outlier_channels(tensor: Tensor, dim: int) -> tuple[int, float, Tensor] | None:
    """Detect a channel whose magnitude is far above that of 90% of the channels.

    Return its index, its magnitude and a mask of those ordinary channels, or None.
    """
    size = tensor.shape[dim]
    if size < 3:
        return None
    magnitudes = tensor.movedim(dim, 0).reshape(size, -1).abs().amax(1).float()
    usual = float(magnitudes.kthvalue(size - max(1, size // 10)).values)
    extreme = float(magnitudes.max())
    if not usual * _STRETCH < extreme < math.inf:
        return None
    return int(magnitudes.argmax()), extreme, magnitudes <= usual


def _clipping(tensor: _Rounded) -> LossCause | None:
    scale = static_scale(tensor.dequantize)
    noise = Noise.of(tensor.exact, tensor.rounded)
    if not scale or noise.sqnr >= _POOR:
        return None
    error = (tensor.exact - tensor.rounded).abs().nan_to_num(0, 0, 0)
    clipped = error > scale  # rounding alone moves a value by half a step at most
    cut = Noise.of(tensor.exact[clipped], tensor.rounded[clipped])
    if cut.error < noise.error * _MOST_OF_THE_NOISE:
        return None
    farthest = int(error.argmax())
    extreme, end = (float(each.flatten()[farthest]) for each in (tensor.exact, tensor.rounded))
    share = float(clipped.float().mean())
    return LossCause("clipping", tensor.name, noise.sqnr, extreme, end, scale, share=share)


def _weights(run: LocalRun) -> LossCause | None:
    noise = Noise.of(run.expected, run.result)
    if not run.layer.weights or noise.sqnr >= _POOR or not math.isfinite(noise.error):
        return None
    alone = Noise.of(run.expected, run.with_weights_alone())
    share = min(alone.error / noise.error, 1.0)
    if not share >= _MOST_OF_THE_NOISE:
        return None
    weight = max(run.layer.weights, key=lambda op: run.value(op).numel())
    values, scale = run.value(weight), static_scale(weight)
    if scale and values.ndim > 1 and (far := _outlier_channels(values, 0)):
        usual = float(values[far[2]].abs().max())
        cause = LossCause("weight-outlier", "", alone.sqnr, far[1], usual, scale, share=share)
        return _without_values(replace(cause, channel=far[0], dim=0))
    return LossCause("weight-rounding", "", alone.sqnr, scale=scale, share=share)
