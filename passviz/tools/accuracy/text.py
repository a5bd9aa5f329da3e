"""The messages of `passviz accuracy`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from passviz.render.ink import counted
from passviz.tools.accuracy.result import (
    EXACT,
    NEARLY_EXACT,
    Accuracy,
    LayerAccuracy,
    LossCause,
    LostSlice,
    MethodAccuracy,
    StageLoss,
)
from passviz.trace import Trace

_NAMED = 6
_NEAR_WORST = 3.0  # in decibels, so a layer with half the noise of the worst is still named
_SOME_GAIN = 0.3  # in decibels
_MOST_WORST = 3  # with more layers near the worst than this, the loss counts as spread
_ADDS_UP = 1.5  # decibels by which the layers' summed noise may miss the model's
_ROUNDED_BEFORE = (
    " Most weights lose nothing, so they seem to have been rounded before they were quantized, as "
    "GPTQ does. That loss was not measured. Use --against FLOAT.pt2 to include it."
)


def decibels(value: float | None, unit: str = " dB") -> str:
    if value is None:
        return ""
    if abs(value) >= EXACT:
        return "exact" if value > 0 else f"-inf{unit}"
    if value >= NEARLY_EXACT:
        return f">{NEARLY_EXACT:.0f}{unit}"
    return f"{round(value, 1) + 0:.1f}{unit}"  # adding zero drops the sign of -0.0


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def listed(names: Sequence[str]) -> str:
    shown = list(names)
    if len(names) > _NAMED:
        shown = [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def layer_name(layer: LayerAccuracy) -> str:
    """Return what the user calls a layer: its module if that was quantized, and else its node."""
    if layer.module.rpartition(".")[2].isdigit():
        return f"{layer.name} (module {layer.module})"
    return layer.module or layer.name


def percent(share: float | None) -> str:
    return "" if share is None else "<1%" if share < 0.005 else f"{share:.0%}"


def metric_text(name: str, value: float | None) -> str:
    if value is None:
        return "n/a"
    return (
        f"{value:.1%}" if name == "top1" else f"{value:.4f}" if name == "cosine" else f"{value:.4g}"
    )


def metric_name(name: str) -> str:
    return {"top1": "top-1", "kl": "KL"}.get(name, name)


def worst_layers(method: MethodAccuracy) -> list[LayerAccuracy]:
    """Return the layers that degrade the outputs about as much as the worst one does.

    If any layer was tried in float, only those count whose fix gained something. The first row
    also counts if it could not be tried.
    """
    layers = [each for each in method.layers if each.output_sqnr is not None]
    if any(each.gain is not None for each in layers):
        untried = [each for each in layers[:1] if each.gain is None]
        layers = untried + [each for each in layers if (each.gain or 0) >= _SOME_GAIN]
    limit = (layers[0].output_sqnr or 0) + _NEAR_WORST if layers else 0
    return [each for each in layers if (each.output_sqnr or 0) <= limit]


def headline(name: str, method: MethodAccuracy) -> str:
    return _verdict(name, method) + _ROUNDED_BEFORE * method.were_rounded_before


def _verdict(name: str, method: MethodAccuracy) -> str:
    if method.worst_sqnr >= EXACT:
        return f"{name} gives exactly the float model's outputs on the samples measured."
    which = f" in output {method.outputs.index(min(method.outputs))}" * (len(method.outputs) > 1)
    text = f"{name} has an SQNR of {decibels(method.sqnr)}{which}"
    if method.metrics:
        each = (f"{metric_name(k)} {metric_text(k, v)}" for k, v in method.metrics.items())
        text += f" ({', '.join(each)})"
    if method.lost_slices:
        lost = min(method.lost_slices, key=lambda each: each.sqnr)
        text += f", but {slice_text(lost, method)} has only {decibels(lost.sqnr)}"
    return f"{text}.{_blame(method)}"


def _blame(method: MethodAccuracy) -> str:
    stage = min(method.stages, key=lambda each: each.output_sqnr, default=None)
    if stage and all(
        (method.share_of(stage) or 0) >= (method.share_of(e) or 0) for e in method.layers
    ):
        return f" The main cause is {stage_name(stage)}, and not a layer's rounding."
    if not (worst := worst_layers(method)):
        tried = any(each.gain is not None for each in method.layers)
        return " No layer that was tried gains anything from being left in float." * tried
    if len(worst) > _MOST_WORST or len(worst) == len(method.layers) > 1:
        share = percent(method.share_of(worst[0]))
        return f" The loss is spread over the layers. {layer_name(worst[0])} has the most, {share}."
    names = listed(list(dict.fromkeys(map(layer_name, worst))))
    share = percent(sum(method.share_of(each) or 0 for each in worst))
    subject = "layers are" if worst[1:] else "layer is"
    text = f" The worst {subject} {names}, with {share} of the noise."
    if (first := method.layers[0]) not in worst:
        more = f"{layer_name(first)} has {percent(method.share_of(first))}"
        text += f" {more}, but leaving it in float gains nothing."
    return text


def stage_name(stage: StageLoss) -> str:
    return "other source transformations" if stage.kind == "source-transformations" else stage.name


def stage_text(stage: StageLoss) -> str:
    left = f"That alone leaves {decibels(stage.output_sqnr)}."
    match stage.kind:
        case "preparing":
            return f"It changes the float model's results before anything is quantized. {left}"
        case "source-transformations":
            return (
                "export_llm changes the results in another way than by quantizing weights, such as "
                f"with a quantized KV cache or a narrower dtype. {left}"
            )
    return f"Its integer arithmetic gives other results than the quantized graph. {left}"


def slice_text(lost: LostSlice, method: MethodAccuracy) -> str:
    output = f"output {lost.output}" if len(method.outputs) > 1 else "output"
    return f"{output}[{':, ' * lost.dim}{lost.start}:{lost.stop}]"


def no_methods(trace: Trace) -> str:
    if any(each.unexported for each in trace.results(Accuracy)):
        return (
            "The script quantizes a model, but its accuracy was not measured, because passviz got "
            "no exported graph of it. Call torch.export.export on it in the script."
        )
    if any(graph.role for graph in trace.graphs.values()):
        return (
            "This is a run of torch.compile in which passviz saw no model being quantized, so "
            "there is nothing to measure. `passviz check --numerics` compares it with eager."
        )
    return "No method was recorded, so there is nothing to measure."


def unmeasured(name: str, method: MethodAccuracy, trace: Trace) -> str:
    if method.state == "failed":
        return f"{name} is quantized, but could not be measured: {method.error}."
    if method.state == "wraps":
        return f"{name} wraps a quantized model that is measured above, without this wrapper."
    if method.state == "no-reference":
        why = method.error or "it was that way when passviz first saw it"
        return (
            f"{name} has quantized weights or ops, but there is no float model to compare it with: "
            f"{why}. Save the float model too, and add --against FLOAT.pt2."
        )
    is_model = bool(trace.recipe.model or trace.recipe.sample)
    has_failed = trace.outcome and trace.outcome.status == "failed"
    if has_failed and method.step is None and (trace.recipe.quantize or not is_model):
        return f"The lowering failed before {name} was quantized, so there is nothing to measure."
    if method.state == "unconverted":
        return f"{name} was prepared for quantization but never converted."
    if method.step is not None:
        return f"{name} is not quantized: the quantizer annotated nothing in it."
    advice = " Add --quantize." * is_model
    return f"{name} is not quantized: it has no low-bit weights and no quantize ops.{advice}"


def cause_text(cause: LossCause, layer: LayerAccuracy) -> str:
    given = "its input" if layer.module else f"its input {cause.tensor}"
    tensor = given if cause.tensor else "its output"
    extreme, usual, sqnr = number(cause.extreme), number(cause.usual), decibels(cause.sqnr)
    scale = f"The scale is {number(cause.scale)}, but" if cause.scale else ""
    needed = number(cause.needed_scale)
    match cause.kind:
        case "mask" if cause.extreme is None:
            return (
                f"Its mask of -inf cannot be quantized, and is clamped to {usual}. "
                f"The other values have an SQNR of {sqnr}."
            )
        case "mask":
            need = (
                f"{scale} the unmasked values need {needed}. Their"
                if scale
                else "The unmasked values'"
            )
            return f"A mask of {extreme} stretches the range of {tensor}. {need} SQNR is {sqnr}."
        case "shared-scale" if cause.ratio:
            return (
                f"Its inputs share one scale, but their range is {number(cause.ratio)} times that "
                f"of {cause.tensor}, whose SQNR is {sqnr}."
            )
        case "shared-scale":
            need = f" {scale} {cause.tensor} needs {needed}." if scale else ""
            return (
                f"Its inputs share one scale. They reach {extreme}, while {cause.tensor} only "
                f"reaches {usual}.{need} Its SQNR is {sqnr}."
            )
        case "outlier-channel":
            need = f" {scale} they need {needed}." if scale else ""
            return (
                f"Outlier: channel {cause.channel} (dim {cause.dim}) of {tensor} reaches "
                f"{extreme}, while most channels stay within {usual}.{need} Their SQNR is {sqnr}."
            )
        case "clipping":
            return (
                f"Clipping: {_percent(cause.share)} of {tensor} lies outside the calibrated range, "
                f"and {extreme} is clamped to {usual}. Its SQNR is {sqnr}."
            )
        case "input-rounding":
            text = f"Rounding {tensor} causes {_percent(cause.noise_share)} of the layer's noise."
            outlier = f" Channel {cause.channel} reaches {extreme}, while most stay within {usual}."
            return text + outlier * (cause.channel is not None)
        case "weight-outlier":
            # Older traces store the two magnitudes, which are weight values and are not shown.
            ratio = cause.ratio or (cause.usual and (cause.extreme or 0) / cause.usual)
            larger = f"{number(ratio)} times" if ratio else "far"
            return (
                f"Its weight is quantized per tensor, and channel {cause.channel} is {larger} "
                f"larger than most. The weight causes {_percent(cause.share)} of the layer's noise."
            )
    return f"Rounding its weights causes {_percent(cause.share)} of the layer's noise."


def _percent(share: float | None) -> str:
    return f"{(share or 0) * 100:.3g}%"


def caveats(method: MethodAccuracy, is_script: bool) -> Iterator[str]:
    """Yield notes on which samples the figures come from, and on what was not measured."""
    more = "Use --inputs FILE to measure on other samples"
    if method.samples_from == "calibration" and method.samples_given == 1:
        more = more if is_script else "Use --calibration FILE to give real samples"
        yield f"Only one input was used, both to calibrate and to measure. {more}."
    elif method.samples_from in ("example", "random"):
        yield f"Only one {method.samples_from} input was used. {more}."
    else:
        part = f"{method.samples} of " * (method.samples < method.samples_given)
        samples = f"{part}the {counted(method.samples_given, 'sample')}"
        if method.samples_from == "calibration":
            yield f"Measured on {samples} used for calibration. {more}."
        else:
            alone = " The model was calibrated on only one." * (method.calibrations == 1)
            yield f"Measured on {samples} given.{alone}"
    has_state = bool(method.state_buffers or method.state_inputs)
    if has_state and method.samples > 1:
        yield f"They ran in order, each with the {_state(method)} that the one before left."
    elif has_state:
        yield f"One call says little about a model that keeps {_state(method)}, so give a sequence."
    if method.layer_samples and method.layer_samples < method.samples:
        part = f"{'the first ' * has_state}{method.layer_samples} of these samples"
        yield f"To save time, the shares and the figures for one layer alone come from {part}."
    if idle := [layer_name(each) for each in method.layers if not each.exercised]:
        example = " (one token on an empty cache attends only to itself)" * has_state
        yield (
            f"Not rated: {listed(idle)}. The outputs do not depend on "
            f"{'their' if idle[1:] else 'its'} rounding for these samples{example}."
        )
    if method.summed_noise and method.layer_samples == method.samples:
        summed = -10 * math.log10(method.summed_noise)
        if abs(summed - method.worst_sqnr) > _ADDS_UP:
            yield (
                f"The rows' noise adds up to {decibels(summed)}, and the model has "
                f"{decibels(method.worst_sqnr)}, so their errors interact or a cause has no row."
            )
    if method.has_new_weights:
        yield (
            "The weights changed between prepare_pt2e and convert_pt2e, so the float model has the "
            "new ones. Use --against FLOAT.pt2 to compare with another."
        )
    if method.measured_at:
        yield f"No output is a float, so the SQNR is measured at {listed(method.measured_at)}."
    if method.unpaired:
        yield f"Not measured: {counted(method.unpaired, 'layer')} not found in the float model."
    if untried := sum(each.exercised and each.output_sqnr is None for each in method.layers):
        yield f"The effect on the outputs was not measured for {counted(untried, 'layer')}."
    if method.trials_ran_out:
        yield f"The search ended after {counted(method.trials, 'setting')}. --trials N tries more."


def _state(method: MethodAccuracy) -> str:
    buffers = [counted(len(method.state_buffers), "buffer")] * bool(method.state_buffers)
    return f"state ({listed([*buffers, *method.state_inputs])})"
