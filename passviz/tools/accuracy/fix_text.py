"""Describes the fixes that `accuracy` has tried, with their prices."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from passviz.render.ink import bytes_text, counted, line
from passviz.tools.accuracy.columns import Column, columns_table, gain_cell, gain_text
from passviz.tools.accuracy.result import FixKind, MethodAccuracy, NoFixReason, Price, TriedFix
from passviz.tools.accuracy.text import decibels, listed, metric_name, metric_text

_NO_FIX: dict[NoFixReason, str] = {
    "not-asked": "",
    "quantized-elsewhere": "No fix was tried, because that needs the code that quantizes. Give "
    "passviz the script that quantizes the model.",
    "own-code": "No fix was tried, because passviz found no call to a quantization library that it "
    "could change. Leave the worst layers out where the script quantizes.",
    "nothing-to-try": "No fix was tried, because passviz knows no more accurate setting for these "
    "layers, short of not quantizing them.",
    "trained": "No fix was tried, because the model went through quantization-aware training.",
    "unrepeatable": "No fix was tried: the same quantizer and samples do not give the same result "
    "again, so something else between prepare_pt2e and convert_pt2e affects the model.",
    "trial-failed": "No fix could be tried",
    "no-gain": "No fix that was tried gains 1 dB, so none is suggested.",
    "unsupported": "No fix that gains 1 dB could be lowered and run, so none is suggested.",
}
_CHANGES: dict[FixKind, str] = {
    "float": "float",
    "per-channel": "per-channel scales",
    "dynamic": "dynamic activations",
    "16-bit": "16-bit activations",
    "smaller-groups": "smaller groups",
    "8-bit": "8-bit weights",
    "float-activations": "float activations",
    "skip-pass": "without a pass",
}
_WIDEST_TITLE = 72  # in the list of rejected fixes
_SAME_SIZE = 0.01  # a lowering that is repeated may differ by this much from the real one


def introduction(method: MethodAccuracy) -> str:
    if method.no_fix == "trial-failed":
        return f"{_NO_FIX[method.no_fix]}: {method.error or 'no setting changed the worst layers'}."
    if method.no_fix or not method.fix:
        return _NO_FIX[method.no_fix] if method.no_fix else "The search for a fix was stopped."
    how = "quantized, measured and lowered" if method.price else "quantized and measured"
    return f"Fixes, each of which was {how}:"


def title(fix: TriedFix) -> str:
    if fix.kind == "skip-pass":
        return f"without {_layers(fix)}"
    return _CHANGES[fix.kind] + (f" for {_layers(fix)}" if fix.layers else "")


def _layers(fix: TriedFix) -> str:
    return listed([f"module {name}" if name.isdigit() else name for name in fix.layers])


def comparison(method: MethodAccuracy, width: int) -> list[Text]:
    """Return a table of the unchanged model and the offered fixes."""
    fixes = method.offered_fixes
    sqnrs = [method.worst_sqnr, *(fix.worst_sqnr for fix in fixes)]
    columns = [
        Column(("dB",), [line(decibels(each, "")) for each in sqnrs]),
        Column(("gain",), [line(), *(gain_cell(fix.gain) for fix in fixes)]),
    ]
    for name in method.metrics:
        values = [method.metrics[name], *(fix.metrics.get(name) for fix in fixes)]
        columns.append(Column((metric_name(name),), [line(metric_text(name, v)) for v in values]))
    if method.price:
        rows = [_price_cells(each, method.price) for each in (None, *(f.price for f in fixes))]
        for heading, cells in zip(
            ("file", "memory", "CPU ops", "time"), zip(*rows, strict=True), strict=True
        ):
            columns += [Column((heading,), cells)] * any(cell.plain for cell in cells)
    room = max(width - sum(each.width + 2 for each in columns), 22)
    names = [
        "   as it is",
        *(f"{n}. {_short_title(fix, room - 3)}" for n, fix in enumerate(fixes, 1)),
    ]
    return columns_table([Column(("",), list(map(line, names)), "<"), *columns])


def _short_title(fix: TriedFix, width: int) -> str:
    if len(title(fix)) <= width:
        return title(fix)
    shorter = _CHANGES[fix.kind] + f" for {counted(len(fix.layers), 'layer')}" * bool(fix.layers)
    return textwrap.shorten(shorter, width, placeholder="…")


def _price_cells(price: Price | None, base: Price) -> list[Text]:
    """Return how a price differs from the base, or the base itself if there is no other."""
    if price is None:
        sizes = [bytes_text(base.file_bytes), bytes_text(base.memory_bytes)]
        return [*map(line, sizes), line(str(sum(base.cpu_ops.values()))), line()]
    changes = (
        (price.file_bytes - base.file_bytes, bytes_text),
        (price.memory_bytes - base.memory_bytes, bytes_text),
        (sum(price.cpu_ops.values()) - sum(base.cpu_ops.values()), str),
    )
    cells = [
        line(f"{'-' if by < 0 else '+'}{text(abs(by))}" if by else "same") for by, text in changes
    ]
    if (time := price.slowdown) is None:
        return [*cells, line()]
    return [*cells, line("same" if time.low <= 1 <= time.high else f"×{time.ratio:.2f}")]


def instructions(fix: TriedFix, method: MethodAccuracy) -> str:
    """Return what a fix changes, what that does to the program, and where its code goes."""
    change = f"Use {title(fix)}"
    if fix.kind == "skip-pass":
        change = f"Skip {_layers(fix)}"
    elif fix.kind == "float" and fix.layers:
        change = f"Leave {_layers(fix)} in float"
    where = {
        "quantizer": f"Apply this to your {fix.quantizer} before prepare_pt2e:",
        "prepare": "Put this around your call of prepare_pt2e:",
        "config": f"Give `better` to quantize_ at {fix.at}, as its config:",
        "config-entry": f"In the FqnToConfig at {fix.at}, use `better` for the layers with the "
        "same config as the worst one:",
        "around": "Put this around the statement that quantizes:",
        "option": "Set this in the config of export_llm:",
    }[fix.placement]
    return " ".join([f"{change}.", *_effects(fix.price, method.price), where])


def _effects(price: Price | None, base: Price | None) -> Iterator[str]:
    if not (price and base):
        return
    if (ratio := price.file_bytes / base.file_bytes) >= 1.5:
        yield f"The file becomes {ratio:.1f} times as large."
    if base.delegate_calls and (added := Counter(price.cpu_ops) - Counter(base.cpu_ops)):
        # Moving an op off a delegate also adds quantize ops, which matter less and go last.
        ordered = sorted(added.most_common(), key=lambda each: "quantize" in each[0])
        names = [f"{count} {name.rpartition('::')[2]}" for name, count in ordered]
        yield f"The CPU must now also run {listed(names)}, outside any delegate."


def notes(method: MethodAccuracy) -> Iterator[str]:
    """Yield the fixes that are not offered, and the limits of the figures for those that are."""
    if rejected := [each for each in method.tried_fixes if each.rejection]:
        tried = (f"{_short_title(each, _WIDEST_TITLE)} ({_why_not(each)})" for each in rejected)
        yield f"Also tried: {'; '.join(tried)}."
    if not (fix := method.fix):
        return
    if method.unpriced:
        yield f"The fixes have no price, because {method.unpriced}."
    if method.untimed:
        yield f"They were not timed, because {method.untimed}."
    real, again = method.real_file_bytes, method.price and method.price.file_bytes
    if real and again and abs(real - again) > real * _SAME_SIZE:
        yield (
            f"Your program is {bytes_text(real)}, but repeating its lowering gave "
            f"{bytes_text(again)}, so the prices miss a step of it."
        )
    if 0 < fix.calibrated_on < method.calibrations:
        yield (
            f"The fixes and their gains were calibrated on the first {fix.calibrated_on} of "
            f"{method.calibrations:,} samples."
        )


def _why_not(fix: TriedFix) -> str:
    gain = f"{gain_text(fix.gain)} dB"
    match fix.rejection:
        case "beaten":
            return f"{gain}, no better than one above"
        case "unsupported":
            return f"{gain}, but {textwrap.shorten(fix.error, 110, placeholder='…')}"
        case "out-of-time":
            return f"{gain}, but there was no time to lower it"
    return gain
