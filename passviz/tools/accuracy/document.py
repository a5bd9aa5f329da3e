"""The JSON that `passviz accuracy --json` prints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict

from passviz.tools.accuracy import fix_text, text
from passviz.tools.accuracy.result import MethodAccuracy, Price, TriedFix, origins_of
from passviz.trace import Trace


def accuracy_document(trace: Trace, methods: Sequence[MethodAccuracy]) -> dict[str, Any]:
    layers = [layer for method in methods for layer in _layers(trace, method)]
    layers.sort(key=lambda layer: (layer["output_sqnr"] is None, layer["output_sqnr"] or 0))
    return {
        "sqnr": min((each.sqnr for each in methods if each.sqnr is not None), default=None),
        "layers": layers,
        "methods": [_method(trace, method) for method in methods],
        "lowering": trace.outcome.status if trace.outcome else None,
    }


def _layers(trace: Trace, method: MethodAccuracy) -> Iterator[dict[str, Any]]:
    origins = origins_of(trace, method)
    for layer in method.layers:
        yield asdict(layer) | {
            "module": layer.module or origins[layer.node].module,
            "share": method.share_of(layer),
            "source": origins[layer.node].source,
            "method": trace.graphs[method.graph].name,
            "causes": [
                asdict(each) | {"text": text.cause_text(each, layer)} for each in layer.causes
            ],
        }


def _method(trace: Trace, method: MethodAccuracy) -> dict[str, Any]:
    name = trace.graphs[method.graph].name
    is_measured = method.state == "measured"
    facts = {k: v for k, v in asdict(method).items() if k not in ("layers", "other_fixes")}
    return {
        "method": name,
        "sqnr": method.sqnr,
        "text": text.headline(name, method)
        if is_measured
        else text.unmeasured(name, method, trace),
        **facts,
        "samples_from": method.samples_from if is_measured else None,
        "lost_slices": list(map(asdict, method.lost_slices)),
        "stages": [asdict(each) | {"share": method.share_of(each)} for each in method.stages],
        "price": _price(method.price),
        "fix": method.fix and _fix(method.fix),
        "fixes": list(map(_fix, method.offered_fixes)),
        "rejected_fixes": [_fix(each) for each in method.tried_fixes if each.rejection],
    }


def _fix(fix: TriedFix) -> dict[str, Any]:
    return asdict(fix) | {"price": _price(fix.price), "text": fix_text.title(fix)}


def _price(price: Price | None) -> dict[str, Any] | None:
    if price is None:
        return None
    return asdict(price) | {"slowdown": price.slowdown and asdict(price.slowdown)}
