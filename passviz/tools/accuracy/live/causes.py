"""Looks in a layer's values for the reason of its loss. Each test is on the numbers alone."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from passviz.interpret.frozen import Op
from passviz.tools.accuracy.live.layers import LocalRun, join_seams, static_scale
from passviz.tools.accuracy.live.noise import Noise
from passviz.tools.accuracy.live.pairing import kind_of, source_of
from passviz.tools.accuracy.result import CauseKind, LossCause

_POOR = 30.0  # int8 gives a well-behaved tensor about 40 dB, which needs no explaining
_STRETCH = 8.0  # a range this much wider than the values need costs them three bits
_MOST_OF_THE_NOISE = 0.5


@dataclass(frozen=True)
class _Rounded:
    """A tensor before and after it is quantized."""

    name: str
    exact: Tensor
    rounded: Tensor
    dequantize: Op

    def cause(self, kind: CauseKind, victims: Tensor, sqnr: float, **facts: Any) -> LossCause:
        """For values that a wider range than theirs has left few levels."""
        scale, needed = static_scale(self.dequantize), None
        if scale:
            low, high = self.dequantize.args[3:5]
            needed = (max(float(victims.max()), 0) - min(float(victims.min()), 0)) / (high - low)
        usual = float(victims.abs().max())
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
    if layer.is_join and layer.rounds_result and (shared := _shared_scale(run)):
        return (shared,)
    if layer.rounds_result and (endless := _infinite_mask(run)):
        return (endless,)
    found = [
        (None if layer.weights and _has_matrix(run) else _mask(each))
        or _outlier_channel(each)
        or _clipping(each)
        for each in tensors
        if each.exact.numel()
    ]
    return tuple(filter(None, [*found, _weights(run)]))


def _has_matrix(run: LocalRun) -> bool:
    return kind_of(run.layer.head).startswith(("conv", "linear", "addmm", "mm", "matmul"))


def _infinite_mask(run: LocalRun) -> LossCause | None:
    """No range holds an infinity, so it is cut to a number that masks little or nothing."""
    masked = run.expected == -math.inf
    if not masked.any() or masked.shape != run.result.shape:
        return None
    cut = float(run.result[masked].nan_to_num().max())
    sqnr = Noise.of(run.expected, run.result).sqnr
    return LossCause("mask", "", sqnr, usual=cut, scale=static_scale(run.layer.result))


def _mask(tensor: _Rounded) -> LossCause | None:
    """Some values are one huge negative number, give or take what the others amount to."""
    lowest = float(tensor.exact.min())
    masked = tensor.exact <= lowest / 2
    if not -math.inf < lowest < 0 or masked.all():
        return None
    rest = tensor.exact[~masked]
    reach = float(rest.abs().max())
    is_flat = float(tensor.exact[masked].max()) - lowest <= 4 * reach
    if not reach or not is_flat or -lowest < 4 * _STRETCH * reach:
        return None
    sqnr = Noise.of(rest, tensor.rounded[~masked]).sqnr
    return tensor.cause("mask", rest, sqnr, extreme=lowest) if sqnr < _POOR else None


def _shared_scale(run: LocalRun) -> LossCause | None:
    head = run.layer.head
    # Its operands reach it on its own scale, so only the float graph has their true values.
    tensor = _Rounded("", run.expected, run.result, run.layer.result)
    seams = join_seams(head, {op: run.value(op) for op in (head, *head.inputs)})
    assert seams
    dim, sizes = seams
    extreme = float(tensor.exact.abs().max())
    found = []
    pieces = tensor.exact.split(sizes, dim), tensor.rounded.split(sizes, dim)
    for operand, exact, rounded in zip(head.args[0], *pieces, strict=True):
        is_small = exact.numel() and 0 < float(exact.abs().max()) * _STRETCH < extreme < math.inf
        if is_small and (sqnr := Noise.of(exact, rounded).sqnr) < _POOR:
            piece = _Rounded(source_of(operand).name, exact, rounded, tensor.dequantize)
            found.append(piece.cause("shared-scale", exact, sqnr, extreme=extreme))
    return min(found, key=lambda cause: cause.sqnr, default=None)


def _outlier_channel(tensor: _Rounded) -> LossCause | None:
    def candidates() -> Iterator[LossCause]:
        rank = tensor.exact.ndim
        for dim in dict.fromkeys(dim for dim in (rank - 1, 1) if 0 <= dim < rank):
            if far := _far_channels(tensor.exact, dim):
                channel, extreme, usual = far
                rest = tensor.exact.movedim(dim, 0)[usual]
                sqnr = Noise.of(rest, tensor.rounded.movedim(dim, 0)[usual]).sqnr
                if sqnr < _POOR and rest.any():
                    facts = {"extreme": extreme, "channel": channel, "dim": dim}
                    yield tensor.cause("outlier-channel", rest, sqnr, **facts)

    return min(candidates(), key=lambda cause: cause.usual or 0, default=None)


def _far_channels(tensor: Tensor, dim: int) -> tuple[int, float, Tensor] | None:
    """Where the largest channel is far beyond nine in ten: its index and reach, and those nine."""
    size = tensor.shape[dim]
    if size < 3:
        return None
    reaches = tensor.movedim(dim, 0).reshape(size, -1).abs().amax(1).float()
    usual = float(reaches.kthvalue(size - max(1, size // 10)).values)
    extreme = float(reaches.max())
    if not usual * _STRETCH < extreme < math.inf:
        return None
    return int(reaches.argmax()), extreme, reaches <= usual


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
    if scale and values.ndim > 1 and (far := _far_channels(values, 0)):
        usual = float(values[far[2]].abs().max())
        return LossCause(
            "weight-outlier",
            "",
            alone.sqnr,
            far[1],
            usual,
            scale,
            channel=far[0],
            dim=0,
            share=share,
        )
    return LossCause("weight-rounding", "", alone.sqnr, scale=scale, share=share)
