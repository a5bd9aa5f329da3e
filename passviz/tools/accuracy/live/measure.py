"""Runs a quantized graph and its float version, and measures each layer's error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.replay import Replay, replay
from passviz.interpret.semantics.base import NotComparable
from passviz.tools.accuracy.live.causes import causes_of
from passviz.tools.accuracy.live.layers import LayerMap, LocalRun, QuantizedLayer, cat_segments
from passviz.tools.accuracy.live.noise import CatSegments, Noise, OutputMeter
from passviz.tools.accuracy.live.pairing import is_dequantize, source_of
from passviz.tools.accuracy.result import EXACT, LayerAccuracy, LossCause

Sample = Sequence[Any]

# Measuring a layer's effect on the outputs takes one run of the model per sample. These two limit
# the number of runs.
_MAX_OUTPUT_RUNS, _MAX_OUTPUT_LAYERS = 64, 200


@dataclass
class LayerLoss:
    """One layer's error, accumulated over the samples so far."""

    layer: QuantizedLayer
    accumulated: Noise = field(default_factory=Noise)
    own: Noise = field(default_factory=Noise)
    # The lowest local SQNR on any sample; `causes` come from that sample.
    worst_own: float = EXACT + 1
    causes: tuple[LossCause, ...] = ()
    adds_noise: bool = False  # false for an op such as a view, which only forwards rounded values
    output_sqnr: float | None = None  # of the model, if only this layer is quantized

    def result(self) -> LayerAccuracy:
        head = self.layer.head
        target = str(head.overload or getattr(head.target, "__name__", head.target))
        facts = (
            self.accumulated.sqnr,
            self.own.sqnr,
            self.output_sqnr,
            self.layer.scale,
            self.causes,
        )
        return LayerAccuracy(head.id, head.name, target, *facts)


class Measurement:
    """The errors of one quantized graph. Raises OpFailed or NotComparable if it cannot run."""

    def __init__(
        self, quantized: FrozenGraph, reference: FrozenGraph, samples: Sequence[Sample]
    ) -> None:
        self._plans, self._samples = (quantized, reference), samples
        expected, self._outputs = {}, {}
        for index, sample in enumerate(samples):
            ours, theirs = self._both(sample)
            if index == 0:
                self.map = LayerMap(ours, theirs)
                losses = [LayerLoss(layer) for layer in self.map.layers]
                segments = _output_segments(theirs)
                ends = _measured_ops(theirs)
                self.measured_at = [
                    source_of(op).name for op in ends if op not in theirs.plan.outputs
                ]
            expected[index], self._outputs[index] = _float_outputs(theirs), _float_outputs(ours)
            if not expected[index] or len(expected[index]) != len(self._outputs[index]):
                raise NotComparable("the two models do not give the same float outputs")
            for loss in losses:
                self._add(loss, ours, theirs)
        self.meter = OutputMeter(expected, self._outputs, segments)
        self.outputs = self.meter.output_sqnrs(self._outputs)
        self.worst = self.meter.worst(self._outputs)
        self.pass_through = {loss.layer for loss in losses if not loss.adds_noise}
        self.losses = [loss for loss in losses if loss.adds_noise]  # the worst first
        self._measure_output_sqnr()
        self.losses.sort(
            key=lambda loss: (loss.output_sqnr is None, loss.output_sqnr, loss.own.sqnr)
        )

    def score(self, plan: FrozenGraph) -> tuple[float, float]:
        """Return another quantization's SQNR for its worst output, and worst output or slice."""
        outputs, weights = {}, dict[Op, Any]()
        for index, sample in enumerate(self._samples):
            run = replay(plan, sample, known=weights)
            outputs[index], weights = _float_outputs(run), _dequantized_weights(run)
        return min(self.meter.output_sqnrs(outputs)), self.meter.worst(outputs)

    def _both(self, sample: Sample) -> tuple[Replay, Replay]:
        return replay(self._plans[0], sample), replay(self._plans[1], sample)

    def _add(self, loss: LayerLoss, ours: Replay, theirs: Replay) -> None:
        layer = loss.layer
        run = LocalRun(self.map, layer, ours, theirs)
        own = Noise.of(run.expected, run.result)
        loss.own += own
        loss.accumulated += Noise.of(run.expected, ours.values[layer.result])
        rounds = layer.rounds_result and (
            layer.is_cat or not torch.equal(ours.values[layer.tail], ours.values[layer.result])
        )
        loss.adds_noise |= bool(rounds or layer.weights or layer.rounded_inputs)
        # An op that adds a mask can look exact by chance, when all the other values round to zero.
        loss.adds_noise |= sum(map(is_dequantize, set(layer.head.inputs))) > 1
        if own.sqnr < loss.worst_own:
            loss.worst_own, loss.causes = own.sqnr, causes_of(run)

    def _measure_output_sqnr(self) -> None:
        """Substitute each layer's quantized output into the float graph, on the worst samples."""
        likeliest = sorted(self.losses, key=lambda loss: (not loss.causes, loss.own.sqnr))
        outputs: dict[int, dict[int, list[Tensor]]] = {}
        losses = likeliest[:_MAX_OUTPUT_LAYERS]
        count = max(1, _MAX_OUTPUT_RUNS // max(1, len(losses)))
        worst_first = sorted(self._outputs, key=lambda i: self.meter.worst({i: self._outputs[i]}))
        for index in worst_first[:count] if losses else ():
            ours, theirs = self._both(self._samples[index])
            for number, loss in enumerate(losses):
                result = LocalRun(self.map, loss.layer, ours, theirs).result
                steered = _with_value(theirs, self.map.pairs[loss.layer.tail], result)
                outputs.setdefault(number, {})[index] = _float_outputs(steered)
                if len(outputs[number]) == min(count, len(worst_first)):
                    loss.output_sqnr = self.meter.worst(outputs.pop(number))


def _with_value(run: Replay, where: Op, value: Tensor) -> Replay:
    """Run the graph again from `where`, with that op's result replaced by `value`."""

    def steer(op: Op, own: Any) -> Any:
        # Keep the float tensor's strides, which later views rely on.
        return torch.empty_like(own).copy_(value) if op is where else own

    earlier = takewhile(lambda op: op is not where, run.plan.ops)
    known = {op: run.values[op] for op in (*earlier, where)}
    return replay(run.plan, run.inputs, steer=steer, known=known)


def _dequantized_weights(run: Replay) -> dict[Op, Any]:
    """Return the dequantized weights, which can be reused for every sample."""
    ops = (op for op in run.plan.ops if op.dequantizes)
    return {op: run.values[op] for op in ops if all(i.kind == "get_attr" for i in op.inputs)}


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _measured_ops(run: Replay) -> list[Op]:
    """Return the float outputs or, if there are none, the last floats before them (logits)."""
    outputs = [op for op in run.plan.outputs if isinstance(op, Op)]
    if floats := [op for op in outputs if _is_float(run.values[op])]:
        return floats
    ends = []
    for op in outputs:
        while op.inputs and not _is_float(run.values[op]):
            op = op.inputs[0]
        ends += [op] * _is_float(run.values[op])
    return list(dict.fromkeys(ends))


def _float_outputs(run: Replay) -> list[Tensor]:
    # An output may have been mutated through a view after its op ran.
    last = dict(zip(run.plan.outputs, run.outputs, strict=True))
    return [last.get(op, run.values[op]) for op in _measured_ops(run)]


def _output_segments(run: Replay) -> dict[int, CatSegments]:
    segments = (cat_segments(source_of(op), run.values) for op in _measured_ops(run))
    return {index: each for index, each in enumerate(segments) if each}
