"""The JSON of `passviz profile`."""

from __future__ import annotations

from collections.abc import Sequence

from passviz.render.documents import Document
from passviz.render.labels import value_text
from passviz.tools.profile.summary import MethodProfile, TimedOp, Total
from passviz.tools.profile.text import verdict_text
from passviz.tools.profile.worth import Worth


def profile_document(methods: Sequence[MethodProfile], worths: Sequence[Worth]) -> Document:
    return {"methods": list(map(_method, methods)), "worth": list(map(_worth, worths))}


def _method(method: MethodProfile) -> Document:
    times = method.times
    return {
        "method": method.name,
        "seconds": times.seconds if times.basis else None,
        "basis": times.basis,
        "problem": times.problem or None,
        "unattributed": method.unattributed if times.basis else None,
        "runs": times.runs,
        "quartiles": list(times.quartiles) if times.runs else None,
        "waited": times.waited,
        "machine": times.machine or None,
        "threads": times.threads,
        "inputs": list(times.inputs),
        "ops": list(map(_op, method.ops)),
        "modules": [{"module": each.name or None, **_total(each)} for each in method.by_module()],
        "causes": [{"cause": each.name, **_total(each)} for each in method.by_cause()],
    }


def _op(op: TimedOp) -> Document:
    node = op.node
    return {
        "node": node and node.name,
        "target": node.target if node else op.time.kernel,
        "module": op.module or None,
        "source": op.source or None,
        "where": op.time.where,
        "seconds": op.time.seconds,
        "share": op.share,
        "made_by": op.made_by and op.made_by.name,
        "reason": op.reason,
        "id": node and node.id,
        "kernel": op.time.kernel,
        "fused": [each.name for each in op.fused],
        "cycles": op.time.cycles,
        "value": value_text(value) if (value := node.val if node else op.time.value) else None,
    }


def _total(total: Total) -> Document:
    return {"seconds": total.seconds, "share": total.share, "ops": len(total.ops)}


def _worth(worth: Worth) -> Document:
    found = worth.slowdown
    figures = {"ratio": found.ratio, "low": found.low, "high": found.high}
    return {
        "pass": worth.name,
        **(dict.fromkeys(figures) if found.problem else figures),
        "method": found.method or None,
        "measurable": worth.is_measurable,
        "results_differ": found.results_differ,
        "verdict": verdict_text(worth),
    }
