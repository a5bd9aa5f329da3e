"""Measures one quantized method, and builds the stored result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.inputs import inputs_for
from passviz.interpret.replay import OpFailed, replay
from passviz.interpret.samples_file import Sample
from passviz.interpret.semantics.base import NotComparable
from passviz.tools.accuracy.live.feedback import fed_back, marked, may_continue
from passviz.tools.accuracy.live.measure import LayerLoss, Measurement
from passviz.tools.accuracy.live.meter import Meter, Score
from passviz.tools.accuracy.live.metrics import Metric
from passviz.tools.accuracy.live.noise import lost_slices
from passviz.tools.accuracy.live.pairing import module_of
from passviz.tools.accuracy.live.runs import Result, State, in_order, results, state_names, work_of
from passviz.tools.accuracy.live.versions import QuantizedMethod, versions_of
from passviz.tools.accuracy.live.watching.pt2e import flattened
from passviz.tools.accuracy.result import (
    EXACT,
    LayerAccuracy,
    MethodAccuracy,
    SampleSource,
    StageKind,
    StageLoss,
)

# How much work, in the units of `work_of`, goes into the samples and into the runs with one layer
# quantized. The second is about 20 s of one core.
_SAMPLES_WORK, _ALONE_WORK = 10**9, 3 * 10**10
_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 256
_FEWEST_IN_SEQUENCE = 3  # with fewer, a model's state has hardly any effect
_ONLY_ROUNDING = 80.0  # a step that keeps this many decibels has only reordered float arithmetic


class MeasuredMethod:
    """The measurements of one method. Raises OpFailed or NotComparable if a graph cannot run."""

    def __init__(
        self, method: QuantizedMethod, from_file: Sequence[Sample], metrics: Mapping[str, Metric]
    ) -> None:
        self.method, self.versions = method, versions_of(method)
        original, unquantized, quantized, final, _ = self.versions
        self._given, self._samples_from = self._candidates(from_file)
        first = replay(unquantized, self._given[0])
        self._state, work = state_names(first), work_of(first)
        # Every version starts from the state that the quantized model has, as calibration left it.
        start = {name: op.held for op, name in final.buffers.items() if name in first.new_state}
        may_feed_back = any(may_continue(first, each) for each in self._given[1:_FEWEST_SAMPLES])
        del first
        most = min(max(_SAMPLES_WORK // work, _FEWEST_SAMPLES), _MOST_SAMPLES)
        sequence = self._with_feedback(most, start) if may_feed_back else []
        self._state_inputs = [final.inputs[index].name for index in fed_back(sequence)]
        samples = sequence if self._state_inputs else self._chosen(most)
        modules = method.export.swaps if method.export else ()
        self.layers = layers = Measurement(quantized, unquantized, samples, start, modules)

        self._expected = layers.expected if original is unquantized else self._results(original)
        self._actual = layers.actual if final is quantized else self._results(final)
        self.score = Meter(self._expected, (), metrics).score(self._actual)  # checks their outputs
        expected, actual = ([e.floats for e in side] for side in (self._expected, self._actual))
        self.meter = Meter(self._expected, lost_slices(expected, actual, layers.segments), metrics)
        if self.meter.lost:
            self.score = self.meter.score(self._actual)
        self._sequences = self._sequences_within(_ALONE_WORK // (work * len(layers.losses) or 1))
        layers.measure_alone(replace(self.meter, expected=layers.expected), self._sequences)

    def score_of(self, plan: FrozenGraph) -> Score:
        """Score another quantization of the method, on the same samples."""
        return self.meter.score(results(plan, self.layers.samples, self.layers.start))

    def _results(self, plan: FrozenGraph) -> list[Result]:
        return list(results(plan, self.layers.samples, self.layers.start))

    def _candidates(self, from_file: Sequence[Sample]) -> tuple[Sequence[Sample], SampleSource]:
        source = self.method.quantization
        if from_file:
            return from_file, "file"
        if source and source.calls and source.prepared:
            return [flattened(source.prepared, call) for call in source.calls], "calibration"
        if self.method.example:
            return [self.method.example], "example"
        return [inputs_for(self.versions.unquantized, {})], "random"

    def _with_feedback(self, most: int, start: State) -> Sequence[Sample]:
        """Return the first samples, with a marker for each input that the previous call returned.

        The user may have collected them from the float model or from the quantized one.
        """
        samples, plans = self._given[:most], (self.versions.original, self.versions.final)
        found = (marked(samples, in_order(plan, samples, start)) for plan in plans)
        return max(found, key=lambda each: len(fed_back(each)))

    def _chosen(self, most: int) -> Sequence[Sample]:
        """Return the first samples if each builds on those before, and else an even spread."""
        given = self._given
        if self._state or len(given) <= most:
            return given[:most]
        return [given[i * len(given) // most] for i in range(most)]

    def _sequences_within(self, most: int) -> list[Sequence[int]]:
        """Choose the samples on which to quantize each layer alone, at most `most` if possible."""
        indices = range(len(self.layers.samples))
        if self._state or self._state_inputs:
            return [indices[: max(most, _FEWEST_IN_SEQUENCE)]]
        count = min(max(most, 1), len(indices))
        return [[i * len(indices) // count] for i in range(count)]

    def result(self) -> MethodAccuracy:
        method, layers = self.method, self.layers
        if method.export and not method.against and _are_unrelated(layers.losses):
            return MethodAccuracy(method.graph, "no-reference", method.step, _UNRELATED)
        source = method.quantization
        calibrations = source.call_count if source else 0
        is_calibration = self._samples_from == "calibration"
        return MethodAccuracy(
            method.graph,
            "measured",
            method.step,
            outputs=tuple(self.score.outputs),
            measured_at=tuple(layers.measured_at),
            lost_slices=tuple(self.meter.lost),
            layers=tuple(map(self._layer, layers.losses)),
            unpaired=layers.map.unpaired,
            samples=len(layers.samples),
            samples_given=calibrations if is_calibration else len(self._given),
            samples_from=self._samples_from,
            calibrations=calibrations,
            stages=tuple(each for each in self._stages() if each.output_sqnr < _ONLY_ROUNDING),
            metrics=self.score.metrics,
            layer_samples=sum(map(len, self._sequences)),
            state_buffers=tuple(self._state),
            state_inputs=tuple(self._state_inputs),
            were_rounded_before=not method.against and _were_rounded_before(layers.losses),
            has_new_weights=bool(source and source.has_new_weights and not method.against),
        )

    def module_of(self, loss: LayerLoss) -> str | None:
        """Return the path of the quantized module that a layer is, if it is one."""
        export, path = self.method.export, module_of(loss.layer.head)
        return path if export and loss.layer.weights and path in export.swaps else None

    def _layer(self, loss: LayerLoss) -> LayerAccuracy:
        head = loss.layer.head
        # A layer that the samples do not reach can be without error, which is not to be exact.
        sqnrs = (noise.sqnr for noise in (loss.accumulated, loss.own))
        accumulated, own = (each if each < EXACT or loss.is_exercised else None for each in sqnrs)
        return LayerAccuracy(
            self.method.ids.find(head),
            head.name,
            str(head.overload or getattr(head.target, "__name__", head.target)),
            accumulated,
            own,
            loss.output_sqnr,
            loss.layer.scale,
            loss.causes,
            module=self.module_of(loss) or "",
            exercised=loss.is_exercised,
            metrics=loss.alone.metrics if loss.alone and loss.is_exercised else {},
        )

    def _stages(self) -> Iterator[StageLoss]:
        original, unquantized, quantized, final, _ = self.versions
        if unquantized is not original:
            score = self.meter.score(self.layers.expected)
            kind: StageKind = "source-transformations" if self.method.export else "preparing"
            name, step = self._preparing_step(score.worst)
            yield StageLoss(kind, name, step, score.worst, score.metrics)
        if final is not quantized:
            score = replace(self.meter, expected=self.layers.actual).score(self._actual)
            name = "reference_representation_rewrite"
            yield StageLoss("reference-representation", name, None, score.worst, score.metrics)

    def _preparing_step(self, sqnr: float) -> tuple[str, int | None]:
        """Return the first step after which the float graph has about all of its error."""
        source = self.method.quantization
        for step in self.versions.steps if sqnr < _ONLY_ROUNDING else ():
            try:
                if self.score_of(step.after).worst < sqnr + 3:
                    return step.name, step.id
            except (OpFailed, NotComparable):
                break  # this step or a later one may be at fault, so name none
        if self.method.export or not source:
            return "source_transform", None
        return "prepare_qat_pt2e" if source.is_trained else "prepare_pt2e", None


_UNRELATED = (
    "its weights do not resemble the float ones that they replaced, as happens when a quantized "
    "checkpoint is loaded after quantizing"
)


def _were_rounded_before(losses: Sequence[LayerLoss]) -> bool:
    """Return whether most weights lose nothing, as when GPTQ has overwritten the float ones."""
    sqnrs = [e.weights_sqnr for e in losses if e.weights_sqnr is not None]
    return sum(sqnr > _ONLY_ROUNDING for sqnr in sqnrs) * 2 > len(sqnrs)


def _are_unrelated(losses: Sequence[LayerLoss]) -> bool:
    """Return whether most weights are further from their float versions than zeros would be."""
    weighted = [loss.own.sqnr for loss in losses if loss.layer.weights]
    return sum(sqnr < 0 for sqnr in weighted) * 2 > len(weighted)
