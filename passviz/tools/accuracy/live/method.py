"""Measures one quantized method, searches for a fix, and builds the stored result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace
from torch import fx

from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.inputs import inputs_for
from passviz.interpret.replay import OpFailed
from passviz.interpret.semantics.base import NotComparable
from passviz.tools.accuracy.live.measure import Measurement
from passviz.tools.accuracy.live.quantization import Call, Quantization, flattened, frozen
from passviz.tools.accuracy.result import MethodAccuracy, SampleSource, TriedFix

_MOST_SAMPLES = 16
_SAME = 0.5  # quantizing again must reproduce the user's SQNR to within this many decibels


@dataclass(frozen=True)
class QuantizedMethod:
    """Private copies of a method's quantized graph and its float graph."""

    graph: int
    step: int | None
    quantized: fx.GraphModule
    reference: fx.GraphModule | None
    ids: dict[str, int | None] = field(default_factory=dict)
    example: Call | None = None
    quantization: Quantization | None = None  # None if the model was already quantized


def accuracy_of(
    method: QuantizedMethod, from_file: Sequence[Any], trials: int | None
) -> MethodAccuracy:
    source = method.quantization
    if source and source.is_trained:
        from torchao.quantization.pt2e import move_exported_model_to_eval

        for module in (method.quantized, method.reference):
            move_exported_model_to_eval(module)
    plan, reference = frozen(method.quantized, method.ids), frozen(method.reference)
    samples, samples_from = _samples(method, reference, from_file)
    chosen = [samples[i * len(samples) // _MOST_SAMPLES] for i in range(_MOST_SAMPLES)]
    chosen = chosen if len(samples) > _MOST_SAMPLES else list(samples)
    try:
        measured = Measurement(plan, reference, chosen)
    except (OpFailed, NotComparable) as error:
        return MethodAccuracy(method.graph, "failed", method.step, str(error))
    calibrations = source.call_count if source else 0
    result = MethodAccuracy(
        method.graph,
        "measured",
        method.step,
        outputs=tuple(measured.outputs),
        measured_at=tuple(measured.measured_at),
        lost_slices=tuple(measured.meter.lost),
        layers=tuple(loss.result() for loss in measured.losses),
        unpaired=measured.map.unpaired,
        samples=len(chosen),
        samples_given=calibrations if samples_from == "calibration" else len(samples),
        samples_from=samples_from,
        calibrations=calibrations,
    )
    if source is None or source.is_trained:
        return replace(result, no_fix="trained" if source else "quantized-elsewhere")
    if trials == 0 or not measured.losses:
        return replace(result, no_fix="not-asked")
    if source.error:
        return replace(result, no_fix="trial-failed", error=source.error)
    return _with_fix(result, source, measured, reference, trials)


def _samples(
    method: QuantizedMethod, reference: FrozenGraph, from_file: Sequence[Any]
) -> tuple[Sequence[Any], SampleSource]:
    if from_file:
        return from_file, "file"
    if method.quantization and (calls := method.quantization.calls):
        return [flattened(method.reference, call) for call in calls], "calibration"
    if method.example:
        return [flattened(method.quantized, method.example)], "example"
    return [inputs_for(reference, {})], "random"


def _with_fix(
    result: MethodAccuracy,
    source: Quantization,
    measured: Measurement,
    prepared: FrozenGraph,
    trials: int | None,
) -> MethodAccuracy:
    # These import torchao, which is slow and is only needed for a quantized model.
    from passviz.tools.accuracy.live.caching import cached_quantization
    from passviz.tools.accuracy.live.search import LEAST_GAIN, FixSearch
    from passviz.tools.accuracy.live.trials import Requantizer

    requantizer = Requantizer(source, measured, prepared)
    with cached_quantization():
        again = requantizer.unchanged()
        if again is None:
            return replace(result, no_fix="trial-failed", error=requantizer.error)
        if len(source.calls) == source.call_count and abs(again.worst - measured.worst) > _SAME:
            return replace(result, no_fix="unrepeatable")
        search = FixSearch(measured, requantizer, again.worst, trials)
        best = search.run()

    layers = list(result.layers)
    for index, loss in enumerate(measured.losses):
        if own := search.by_layer.get(loss.layer):
            names = tuple(layer.head.name for layer in own.in_float)
            layers[index] = replace(layers[index], gain=search.gain(own), gain_layers=names)
    tried = len(search.tried)
    result = replace(result, layers=tuple(layers), trials=tried, trials_ran_out=search.ran_out)
    if best is None:
        return replace(result, no_fix="trial-failed", error=requantizer.error)
    if search.gain(best) < LEAST_GAIN:
        return replace(result, no_fix="no-gain")
    names = tuple(layer.head.name for layer in best.in_float)
    facts = (search.gain(best), best.sqnr, best.worst, len(source.calls))
    fix = TriedFix(names, best.setting, type(source.quantizer).__name__, *facts)
    return replace(result, fix=fix)
