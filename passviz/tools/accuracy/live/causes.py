"""Finds the cause of a layer's loss by examining its values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace
from torch import Tensor

from passviz.interpret.frozen import Op
from passviz.tools.accuracy.live.layers import LocalRun, cat_segments, static_scale
from passviz.tools.accuracy.live.noise import Noise
from passviz.tools.accuracy.live.pairing import op_kind, source_of
from passviz.tools.accuracy.result import CauseKind, LossCause

_POOR = 30.0  # int8 gives a well-behaved tensor about 40 dB, so only lower SQNRs need a cause
_STRETCH = 8.0  # a range this much wider than the values need costs them three bits
_MOST_OF_THE_NOISE, _SOME_OF_THE_NOISE = 0.5, 0.1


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


class _Shares(NamedTuple):
    """The fractions of a layer's noise that come from rounding each of its parts."""

    weights: float
    inputs: float
    output: float
    weights_sqnr: float  # of the layer, if only its weights are rounded


def causes_of(run: LocalRun) -> tuple[LossCause, ...]:
    """Return the causes that a layer's values show, the one with the most noise first."""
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
    noise = Noise.of(run.expected, run.result)
    # Splitting the noise takes another run of the layer, which a healthy one does not need.
    shares = cache(partial(_noise_shares, run))
    found = []
    for each in filter(lambda each: each.exact.numel(), tensors):
        mask = None if layer.weights and _has_matrix(run) else _mask(each)
        if cause := mask or _outlier_channel(each) or _clipping(each):
            share = shares().inputs if each.name else shares().output
            found.append(replace(cause, noise_share=share))
    if layer.weights and noise.sqnr < _POOR and math.isfinite(noise.error):
        found += filter(None, [_weights(run, shares()), None if found else _inputs(run, shares())])
    found.sort(key=lambda cause: -(cause.noise_share or 0))
    return (
        *found[:1],
        *(each for each in found[1:] if (each.noise_share or 0) >= _SOME_OF_THE_NOISE),
    )


def _noise_shares(run: LocalRun) -> _Shares:
    """Split a layer's noise by rounding first its weights, then its inputs, then its output."""
    with_weights = run.with_weights_alone()
    values = run.expected, with_weights, run.value(run.layer.tail), run.result
    errors = [Noise.of(before, after).error for before, after in pairwise(values)]
    total = sum(errors)
    weights, inputs, output = (error / total if 0 < total < math.inf else 0 for error in errors)
    return _Shares(weights, inputs, output, Noise.of(run.expected, with_weights).sqnr)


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


def _weights(run: LocalRun, shares: _Shares) -> LossCause | None:
    share = shares.weights
    if not share >= _MOST_OF_THE_NOISE:
        return None
    weight = max(run.layer.weights, key=lambda op: run.value(op).numel())
    values, scale = run.value(weight), static_scale(weight)
    cause = LossCause("weight-rounding", "", shares.weights_sqnr, share=share, noise_share=share)
    if scale and values.ndim > 1 and (far := _outlier_channels(values, 0)):
        ratio = far[1] / (float(values[far[2]].abs().max()) or math.inf) or None
        cause = replace(cause, kind="weight-outlier", channel=far[0], dim=0, ratio=ratio)
    return replace(cause, scale=scale)


def _inputs(run: LocalRun, shares: _Shares) -> LossCause | None:
    """Report rounded inputs that no other cause explains, as when the op itself rounds them."""
    if not shares.inputs > _MOST_OF_THE_NOISE:
        return None
    source = source_of(run.layer.head.inputs[0])
    sqnr, values = Noise.of(run.expected, run.result).sqnr, run.value(source)
    cause = LossCause("input-rounding", source.name, sqnr, noise_share=shares.inputs)
    is_activation = not run.is_constant(source) and values.is_floating_point() and values.ndim
    if is_activation and (far := _outlier_channels(values, values.ndim - 1)):
        usual = float(values[..., far[2]].abs().max())
        return replace(cause, channel=far[0], dim=values.ndim - 1, extreme=far[1], usual=usual)
    return cause
