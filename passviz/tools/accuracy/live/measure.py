"""Runs a quantized graph and its float version, and measures each layer's error."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import torch

from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.replay import Replay, replay
from passviz.interpret.samples_file import Sample
from passviz.interpret.tensors import cloned
from passviz.tools.accuracy.live.causes import causes_of
from passviz.tools.accuracy.live.feedback import filled, handed_back
from passviz.tools.accuracy.live.layers import LayerMap, LocalRun, QuantizedLayer, cat_segments
from passviz.tools.accuracy.live.meter import Meter, Score
from passviz.tools.accuracy.live.noise import CatSegments, Noise
from passviz.tools.accuracy.live.pairing import is_dequantize, module_of, source_of
from passviz.tools.accuracy.live.runs import (
    Result,
    State,
    fitting,
    in_order,
    measured_ops,
    result_of,
)
from passviz.tools.accuracy.result import EXACT, LossCause

# A layer whose rounding leaves the outputs this close has not reached them at all. What is left is
# the rounding of float32.
_NO_EFFECT = 120.0


@dataclass
class LayerLoss:
    """One layer's error, accumulated over the samples so far."""

    layer: QuantizedLayer
    calls: list[QuantizedLayer]  # more than the layer itself, for a module that is called again
    accumulated: Noise = field(default_factory=Noise)
    own: Noise = field(default_factory=Noise)
    # The lowest local SQNR on any sample; `causes` come from that sample.
    worst_own: float = EXACT + 1
    causes: tuple[LossCause, ...] = ()
    # The layer's SQNR with only its weights quantized, on the first sample with nonzero inputs.
    weights_sqnr: float | None = None
    adds_noise: bool = False  # false for an op such as a view, which only forwards rounded values
    reads: set[Op] = field(default_factory=set)  # the float ops that its inputs come from
    alone: Score | None = None  # of the model, if only this layer is quantized

    @property
    def is_exercised(self) -> bool:
        return self.alone is None or self.alone.worst < _NO_EFFECT

    @property
    def output_sqnr(self) -> float | None:
        return self.alone.worst if self.alone and self.is_exercised else None


class Measurement:
    """The errors of the layers of a quantized graph, against a float graph with the same layers.

    Raises OpFailed or NotComparable if a graph cannot run.
    """

    def __init__(
        self,
        quantized: FrozenGraph,
        reference: FrozenGraph,
        samples: Sequence[Sample],
        start: State,
        modules: Collection[str],  # the paths of those that were quantized as a whole
    ) -> None:
        self.samples, self.start, self._reference = samples, start, reference
        self.expected: list[Result] = []
        self.actual: list[Result] = []
        constants: dict[Op, Any] = {}
        both = in_order(quantized, samples, start, constants), in_order(reference, samples, start)
        for ours, theirs in zip(*both, strict=True):
            if not self.expected:
                self.map = LayerMap(ours, theirs)
                constants |= self.map.constants
                losses = _losses(self.map.layers, modules)
                self.segments = _output_segments(theirs)
                ends = (op for op in measured_ops(theirs) if op not in reference.outputs)
                self.measured_at = [source_of(op).name for op in ends]
            self.expected.append(result_of(theirs))
            self.actual.append(result_of(ours))
            for loss in losses:
                for layer in loss.calls:
                    self._add(loss, layer, ours, theirs)
        self.pass_through = {loss.layer for loss in losses if not loss.adds_noise}
        self.losses = [loss for loss in losses if loss.adds_noise]

    def _add(self, loss: LayerLoss, layer: QuantizedLayer, ours: Replay, theirs: Replay) -> None:
        run = LocalRun(self.map, layer, theirs.values)
        own = Noise.of(run.expected, run.result)
        loss.own += own
        loss.reads |= run.reads
        # A scalar is often exact in any case.
        weights = (self.map.constants[op] for op in layer.weights)
        is_first = loss.weights_sqnr is None and any(map(_is_matrix, weights))
        if is_first and all(torch.as_tensor(theirs.values[op]).any() for op in run.reads):
            loss.weights_sqnr = Noise.of(run.expected, run.with_weights_alone()).sqnr
        loss.accumulated += Noise.of(run.expected, ours.values[layer.result])
        rounds = layer.rounds_result and (
            layer.is_cat or not torch.equal(ours.values[layer.tail], ours.values[layer.result])
        )
        loss.adds_noise |= bool(rounds or layer.weights or layer.rounded_inputs)
        # An op that adds a mask can look exact by chance, when all the other values round to zero.
        loss.adds_noise |= sum(map(is_dequantize, set(layer.head.inputs))) > 1
        if own.sqnr < loss.worst_own:
            loss.worst_own, loss.causes = own.sqnr, causes_of(run)

    def measure_alone(self, meter: Meter, sequences: Sequence[Sequence[int]]) -> None:
        """Score the float graph with one layer quantized, for each layer. Sort them worst first.

        Each of `sequences` lists samples that run in order, from the initial state.
        """
        start = fitting(self._reference, self.start)
        for sequence in sequences if self.losses else ():
            first = replay(self._reference, self.samples[sequence[0]], state=start)
            for loss in self.losses:
                where, state, before = self.map.pairs[loss.layer.tail], start, list[Any]()
                earlier = takewhile(lambda op: op is not where, self._reference.ops)  # noqa: B023
                known = {op: first.values[op] for op in (*earlier, where)}
                loss.alone = loss.alone or Score(meter)
                for index in sequence:
                    sample = filled(self.samples[index], before)
                    run = self._run_alone(loss, sample, state, known)
                    if _has_new_infinities(result_of(run), meter.expected[index]):
                        run = self._run_alone(loss, sample, state, known, True)
                    state, before, known = {**state, **run.new_state}, handed_back(run), {}
                    loss.alone.add(index, result_of(run))
        self.losses.sort(key=lambda each: (each.output_sqnr is None, each.output_sqnr or 0))

    def _run_alone(
        self,
        loss: LayerLoss,
        sample: Sample,
        state: State,
        known: Mapping[Op, Any],
        saturate: bool = False,
    ) -> Replay:
        """Run the float graph with one layer quantized.

        Rounding can lead to an infinity, as in the log of zero, which the quantized graph clamps
        at its next quantize. With `saturate`, this run does so too.
        """
        ranges = {self.map.pairs[each.tail]: each.range for each in self.map.layers if saturate}
        calls, seen = {self.map.pairs[each.tail]: each for each in loss.calls}, {}

        def steer(op: Op, own: Any) -> Any:
            if op in loss.reads:
                seen[op] = cloned(own)  # the layer itself may write to its input
            if op not in calls:
                ends = ranges.get(op)
                return own.nan_to_num(neginf=ends[0], posinf=ends[1]) if ends else own
            # Keep the float tensor's strides, which later views rely on.
            return torch.empty_like(own).copy_(LocalRun(self.map, calls[op], seen).result)

        return replay(self._reference, sample, steer=steer, state=state, known=known)


def _losses(layers: Sequence[QuantizedLayer], modules: Collection[str]) -> list[LayerLoss]:
    groups: dict[object, list[QuantizedLayer]] = {}
    for layer in layers:
        path = module_of(layer.head)
        groups.setdefault(path if layer.weights and path in modules else layer, []).append(layer)
    return [LayerLoss(calls[0], calls) for calls in groups.values()]


def _is_matrix(value: Any) -> bool:
    return sum(size > 1 for size in getattr(value, "shape", ())) > 1


def _has_new_infinities(actual: Result, expected: Result) -> bool:
    pairs = zip(actual.floats, expected.floats, strict=False)
    return any(a.isfinite().sum() < b.isfinite().sum() for a, b in pairs)


def _output_segments(run: Replay) -> dict[int, CatSegments]:
    segments = (cat_segments(source_of(op), run.values) for op in measured_ops(run))
    return {index: each for index, each in enumerate(segments) if each}
