"""Builds the JSON documents for steps, switches, loops, node histories and comparisons."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from msgspec import structs

from passviz.analysis.compare import Comparison, Figures
from passviz.analysis.diff import diff, meta_only
from passviz.analysis.insertions import Insertion
from passviz.analysis.lineage import Blame
from passviz.analysis.loops import all_loops
from passviz.analysis.metrics import Metric, gate_verdict
from passviz.analysis.passes import pass_rows, switch_rows, unknown_switches
from passviz.render.documents import Document
from passviz.render.documents.graphs import changes_document, node_document
from passviz.trace import Step, Trace


def steps_document(trace: Trace) -> Document:
    return {
        "steps": [_step(trace, step) for step in trace.focused_steps],
        "graphs": [structs.asdict(info) for info in trace.graphs.values()],
        "outcome": trace.outcome and structs.asdict(trace.outcome),
        "notes": list(trace.notes),
    }


def switches_document(trace: Trace) -> Document:
    passes = [
        {
            "name": row.name,
            "enabled": row.enabled,
            "rule": row.rule,
            "required": row.required,
            "switchable": row.switchable,
            "runs": len(row.runs),
            "runs_off": row.runs_off,
            "seconds": row.seconds,
            **row.effect._asdict(),
        }
        for row in pass_rows(trace)
    ]
    patterns = [
        {"name": row.name, "pass": row.within, "enabled": row.enabled, "rule": row.rule}
        | {"matched": row.matched, "applied": row.applied}
        for row in switch_rows(trace)
        if row.within
    ]
    return {"passes": passes, "patterns": patterns, "unknown": list(unknown_switches(trace))}


def blame_document(trace: Trace, blame: Blame) -> Document:
    history = [
        {
            "step": event.step.id,
            "pass": owner.name if (owner := trace.pass_of(event.step)) else None,
            "event": event.event,
            "at": event.at,
            "key": event.step.key,
            "node": event.node.id,
            "name": event.node.name,
            "fields": event.edit.fields,
        }
        for event in blame.history
    ]
    return {"history": history, "model_source": blame.model_source, "node": blame.node.id}


def comparison_document(comparison: Comparison, metrics: Sequence[Metric]) -> Document:
    divergence = comparison.divergence
    return {
        "metrics": {
            each.name: {
                "before": _number(each.before),
                "after": _number(each.after),
                "limit": each.limit and each.limit.text,
                "exceeded": each.exceeded,
            }
            for each in metrics
        },
        "gate": gate_verdict(metrics) if any(each.limit for each in metrics) else None,
        "parting": divergence
        and {"a": _place(divergence.a), "b": _place(divergence.b), "reason": divergence.reason},
        "same_program": comparison.same_program,
        "settings": {name: {"a": a, "b": b} for name, (a, b) in comparison.settings.items()},
        "a": asdict(comparison.a),
        "b": asdict(comparison.b),
        "graphs": [
            {"name": path, **changes_document(g.diff)} for path, g in comparison.graphs.items()
        ],
        "tools": {
            tool: {"a": _figures(a), "b": _figures(b)} for tool, (a, b) in comparison.tools.items()
        },
        "only_in_a": comparison.only_in_a,
        "only_in_b": comparison.only_in_b,
    }


def loops_document(trace: Trace) -> Document:
    return {
        "loops": [
            {
                "name": turns[0].loop or None,
                "pass": owner.name if (owner := trace.pass_of(turns[0])) else None,
                "method": trace.method_of(turns[0]),
                "at": turns[0].at,
                "turns": [turn.id for turn in turns],
                "end": turns[-1].loop_end,
            }
            for turns in all_loops(trace)
        ]
    }


def insertions_document(trace: Trace, found: Iterable[Insertion]) -> Document:
    return {
        "inserted": [
            {
                "step": step.id,
                "key": step.key,
                "pass": owner.name if (owner := trace.pass_of(step)) else None,
                "method": trace.method_of(step),
                "graph": graph,
                "node": node_document(node),
            }
            for step, graph, node in found
        ]
    }


def _figures(figures: Figures) -> Document:
    return {name: _number(number) for name, number in figures.items()}


def _number(number: float | None) -> float | str | None:
    """Write a non-finite metric as a string. JSON has no infinity, the SQNR of an exact result."""
    return number if number is None or math.isfinite(number) else str(number)


def _step(trace: Trace, step: Step) -> Document:
    changes, error = diff(trace, step), step.error
    before, after = trace.sizes(step)
    return {
        "id": step.id,
        "parent": step.parent,
        "key": step.key,
        "graph": step.graph,
        "method": trace.method_of(step),
        "kind": step.kind,
        "name": step.name,
        "status": step.status,
        "meta_only": meta_only(trace, step),
        "claimed_modified": step.claimed_modified,
        "seconds": step.seconds,
        "nodes_before": before,
        "nodes_after": after,
        **changes.counts._asdict(),
        "matched": len(changes.matched),
        "skip_reason": step.skip_reason,
        "error": error
        and {"type": error.type, "message": error.message, "at": error.at, "node": error.node},
        "at": step.at,
        "pattern": step.pattern or None,
        "loop": step.loop or None,
        "turn": step.turn or None,
        "turns": step.turns or None,
        "loop_end": step.loop_end,
        "discarded": step.discarded,
        "finished": step.finished,
        "notes": step.notes,
    }


def _place(step: Step | None) -> Document | None:
    if step is None:
        return None
    return {"step": step.id, "key": step.key, "name": step.name, "status": step.status}
