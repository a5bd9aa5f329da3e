"""Computes signal-to-noise ratios over several samples, for tensors and for slices of outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

import torch
from torch import Tensor

from passviz.tools.accuracy.result import EXACT, NEARLY_EXACT, LostSlice

Outputs = Sequence[Sequence[Tensor]]  # by sample
Pairs = Sequence[tuple[Tensor, Tensor]]  # one output of the float model and of the other, by sample
CatSegments = tuple[int, Sequence[int]]  # a `cat`'s dimension, and its inputs' sizes along it

# A slice counts as lost if its SQNR is under _LOST, and is _BELOW decibels under its output's.
_LOST, _BELOW = 15.0, 20.0
# Without these limits, a few near-zero values in any output would count as a lost slice.
_FEWEST_VALUES, _MOST_RUNS, _LEAST_SHARE = 8, 4, 0.01


@dataclass
class Noise:
    """The summed power of a signal and of its error, ignoring non-finite reference values."""

    signal: float = 0.0
    error: float = 0.0

    @classmethod
    def of(cls, reference: Tensor, value: Tensor) -> Noise:
        signal, error = _powers(reference, value)
        return cls(float(signal.sum()), float(error.sum()))

    def __add__(self, other: Noise) -> Noise:
        return Noise(self.signal + other.signal, self.error + other.error)

    @property
    def sqnr(self) -> float:
        if self.error == 0:
            return EXACT
        if self.signal == 0 or not math.isfinite(self.error):
            return -EXACT
        ratio = 10 * (math.log10(self.signal) - math.log10(self.error))
        return max(-EXACT, min(NEARLY_EXACT, ratio))


def _powers(reference: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    if reference.shape != value.shape:  # a data-dependent size differs
        value = torch.full_like(reference, math.nan)
    reference, finite = reference.double(), reference.isfinite()
    signal, error = reference.square(), (value - reference).square_()
    return (signal, error) if finite.all() else (signal.where(finite, 0), error.where(finite, 0))


def lost_slices(
    expected: Outputs, actual: Outputs, segments: Mapping[int, CatSegments]
) -> list[LostSlice]:
    """Return the slices of the outputs whose SQNR is far below that of the whole output."""
    return [
        lost
        for index in range(len(expected[0]))
        for lost in _lost_slices(
            index,
            [(a[index], b[index]) for a, b in zip(expected, actual, strict=True)],
            segments.get(index),
        )
    ]


def slice_noise(pairs: Pairs, dim: int, start: int, stop: int) -> Noise:
    cut = (*[slice(None)] * dim, slice(start, stop))
    return sum((Noise.of(a[cut], b[cut]) for a, b in pairs), Noise())


def _lost_slices(index: int, pairs: Pairs, segments: CatSegments | None) -> list[LostSlice]:
    whole = sum((Noise.of(*pair) for pair in pairs), Noise()).sqnr
    limit = min(_LOST, whole - _BELOW)
    shapes = [tensor.shape for pair in pairs for tensor in pair]
    fixed = [dim for dim, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) == 1]

    def lost(dim: int, runs: Sequence[tuple[int, int]]) -> list[LostSlice]:
        parts = [(run, slice_noise(pairs, dim, *run)) for run in runs]
        return [
            LostSlice(index, dim, *run, noise.sqnr)
            for run, noise in parts
            if noise.signal and noise.sqnr < limit
        ]

    if segments and segments[0] in fixed:
        ends = list(accumulate(segments[1]))
        if found := lost(segments[0], list(zip([0, *ends], ends, strict=False))):
            return found
    by_dim = [lost(dim, _poor_runs(pairs, dim, limit)) for dim in fixed]
    return max(
        by_dim,
        key=lambda found: sum((s.stop - s.start) / shapes[0][s.dim] for s in found),
        default=[],
    )


def _poor_runs(pairs: Pairs, dim: int, limit: float) -> list[tuple[int, int]]:
    """Return the ranges of indices along `dim` whose SQNRs are all below `limit`."""
    pairs = [pair for pair in pairs if pair[0].numel()]
    size = pairs[0][0].shape[dim] if pairs else 0
    if size < 2 or (values := sum(a.numel() for a, _ in pairs) // size) < _FEWEST_VALUES:
        return []
    signal, error, nonzero = (
        sum(tensor.movedim(dim, 0).reshape(size, -1).sum(1) for tensor in column)
        for column in zip(*((*_powers(a, b), a != 0) for a, b in pairs), strict=True)
    )
    poor = torch.logical_and(signal < error * 10 ** (limit / 10), nonzero * 2 > values).tolist()
    groups = [list(run) for is_poor, run in groupby(range(size), poor.__getitem__) if is_poor]
    if len(groups) > _MOST_RUNS or sum(poor) < size * _LEAST_SHARE:
        return []
    return [(run[0], run[-1] + 1) for run in groups if _varies(pairs, dim, run)]


def _varies(pairs: Pairs, dim: int, run: Sequence[int]) -> bool:
    """Return whether a slice has enough different values. An input of zeros may repeat just one."""
    values = torch.cat([a.narrow(dim, run[0], len(run)).flatten() for a, _ in pairs])
    return len(values.unique()) >= _FEWEST_VALUES
