"""Scores a model's results against those of the float model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch

from passviz.interpret.semantics.base import NotComparable
from passviz.tools.accuracy.live.metrics import Metric
from passviz.tools.accuracy.live.noise import Noise, slice_noise
from passviz.tools.accuracy.live.runs import Result
from passviz.tools.accuracy.result import LostSlice


@dataclass(frozen=True)
class Meter:
    """The float model's results for each sample, and what to measure against them."""

    expected: Sequence[Result]
    lost: Sequence[LostSlice]
    metrics: Mapping[str, Metric]

    def score(self, results: Iterable[Result]) -> Score:
        score = Score(self)
        for index, result in enumerate(results):
            score.add(index, result)
        return score


class Score:
    """The error of a model's results, summed over samples. It keeps no tensors."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._outputs = [Noise() for _ in meter.expected[0].floats]
        self._slices = [Noise() for _ in meter.lost]
        self._metrics: dict[str, list[float]] = {name: [] for name in meter.metrics}

    def add(self, sample: int, actual: Result) -> None:
        expected = self._meter.expected[sample]
        if not expected.floats or len(expected.floats) != len(actual.floats):
            raise NotComparable("the two models do not give the same float outputs")
        pairs = list(zip(expected.floats, actual.floats, strict=True))
        for index, pair in enumerate(pairs):
            self._outputs[index] += Noise.of(*pair)
        for index, lost in enumerate(self._meter.lost):
            self._slices[index] += slice_noise(
                [pairs[lost.output]], lost.dim, lost.start, lost.stop
            )
        for name, metric in self._meter.metrics.items():
            self._metrics[name] += torch.flatten(metric(expected, actual)).tolist()

    @property
    def outputs(self) -> list[float]:
        """The SQNR of each output."""
        return [noise.sqnr for noise in self._outputs]

    @property
    def worst(self) -> float:
        """The lowest SQNR of any output or lost slice."""
        return min(noise.sqnr for noise in (*self._outputs, *self._slices))

    @property
    def metrics(self) -> dict[str, float]:
        """The mean of each metric, leaving out one that is not a finite number."""
        means = {name: sum(each) / len(each) for name, each in self._metrics.items() if each}
        return {name: mean for name, mean in means.items() if math.isfinite(mean)}
