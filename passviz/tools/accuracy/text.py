"""The messages of `passviz accuracy`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passviz.render.ink import counted
from passviz.tools.accuracy.result import (
    EXACT,
    LayerAccuracy,
    LossCause,
    LostSlice,
    MethodAccuracy,
    NoFixReason,
    TriedFix,
)
from passviz.trace import Trace

_NAMED = 6
_NEAR_WORST = 3.0  # in decibels, so a layer with half the noise of the worst is still named
_NO_FIX: dict[NoFixReason, str] = {
    "not-asked": "",
    "quantized-elsewhere": "No fix was tried, because that needs the quantizer. Give passviz the "
    "script that quantizes the model.",
    "trained": "No fix was tried, because the model went through quantization-aware training.",
    "unrepeatable": "No fix was tried: quantizing again with the same quantizer and samples gave a "
    "different result, so something else between prepare_pt2e and convert_pt2e affects the model.",
    "trial-failed": "No fix could be tried",
    "no-gain": "Leaving the worst layers in float gains less than 1 dB, so no fix is suggested.",
}


def decibels(value: float | None, unit: str = " dB") -> str:
    if value is None:
        return ""
    if abs(value) >= EXACT:
        return "exact" if value > 0 else f"-inf{unit}"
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


def worst_layers(method: MethodAccuracy) -> list[LayerAccuracy]:
    """Return the layers that degrade the outputs about as much as the worst one does."""
    measured = [(each, each.output_sqnr) for each in method.layers if each.output_sqnr is not None]
    return [
        layer for layer, sqnr in measured if sqnr <= measured[0][1] + _NEAR_WORST and sqnr < EXACT
    ]


def headline(name: str, method: MethodAccuracy) -> str:
    which = " in its worst output" * (len(method.outputs) > 1)
    text = f"{name} has an SQNR of {decibels(method.sqnr)}{which}"
    if method.worst_sqnr >= EXACT:
        return f"{name} gives exactly the float model's outputs."
    if method.lost_slices:
        lost = min(method.lost_slices, key=lambda each: each.sqnr)
        text += f", but {slice_text(lost, method)} has only {decibels(lost.sqnr)}"
    if worst := [layer.name for layer in worst_layers(method)]:
        text += f". The worst {'layers are' if worst[1:] else 'layer is'} {listed(worst)}"
    return f"{text}."


def slice_text(lost: LostSlice, method: MethodAccuracy) -> str:
    output = f"output {lost.output}" if len(method.outputs) > 1 else "output"
    return f"{output}[{':, ' * lost.dim}{lost.start}:{lost.stop}]"


def no_methods(trace: Trace) -> str:
    if any(graph.role for graph in trace.graphs.values()):
        return (
            "This is a run of torch.compile in which nothing went through prepare_pt2e, so there "
            "is no quantization to measure. `passviz check --numerics` compares it with eager."
        )
    return "No method was recorded, so there is nothing to measure."


def unmeasured(name: str, method: MethodAccuracy, trace: Trace) -> str:
    if method.state == "failed":
        return f"{name} is quantized, but could not be measured: {method.error}."
    if method.state == "no-reference":
        return (
            f"{name} was quantized before passviz saw it, so there is no float model to compare "
            "it with. Save the float model too, and add --against FLOAT.pt2."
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
    return f"{name} is not quantized, so it loses nothing to quantization.{advice}"


def cause_text(cause: LossCause) -> str:
    tensor = f"its input {cause.tensor}" if cause.tensor else "its output"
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


def fix_text(fix: TriedFix, method: MethodAccuracy) -> str:
    what = "the worst slice" if method.lost_slices else "the output"
    what = "the worst output" if len(method.outputs) > 1 and not method.lost_slices else what
    change = f"from {decibels(fix.worst_sqnr - fix.gain, '')} to {decibels(fix.worst_sqnr)}"
    fewer = fix.calibrated_on < method.calibrations
    how = f" on the first {fix.calibrated_on} of {method.calibrations:,} samples" * fewer
    return (
        f"Leaving {listed(fix.layers)} in float improves {what} {change}, measured by quantizing "
        f"again{how}. Apply this to your {fix.quantizer} before prepare_pt2e:"
    )


def no_fix_text(method: MethodAccuracy) -> str:
    text = _NO_FIX[method.no_fix] if method.no_fix else ""
    if method.no_fix == "trial-failed":
        return f"{text}: {method.error or 'no setting left the worst layers in float'}."
    return text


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
    if method.measured_at:
        yield f"No output is a float, so the SQNR is measured at {listed(method.measured_at)}."
    if method.unpaired:
        yield f"Not measured: {counted(method.unpaired, 'layer')} not found in the float model."
    if untried := sum(layer.output_sqnr is None for layer in method.layers):
        yield f"The effect on the outputs was not measured for {counted(untried, 'layer')}."
    if method.trials_ran_out:
        yield f"The search ended after {counted(method.trials, 'setting')}. --trials N tries more."
