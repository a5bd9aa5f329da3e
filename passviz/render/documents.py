"""What `--json` prints. People script against these keys: add to them, never rename them."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any

from msgspec import structs

from passviz.analysis.compare import Comparison
from passviz.analysis.diff import Diff, changed_graphs, diff, matched_nodes
from passviz.analysis.lineage import Blame
from passviz.analysis.passes import pass_rows, unknown_switches
from passviz.trace import Graph, Node, Ref, Step, Symbol, Trace, Value

Document = dict[str, Any]


def steps_document(trace: Trace) -> Document:
    return {
        "steps": [_step(trace, step) for step in trace.steps],
        "graphs": [structs.asdict(info) for info in trace.graphs.values()],
        "outcome": trace.outcome and structs.asdict(trace.outcome),
        "notes": list(trace.notes),
    }


def graph_document(graph: Graph) -> Document:
    return {"nodes": [node_document(node) for node in graph], "graph": graph.info.id}


def diff_document(trace: Trace, step: Step, graph: int | None) -> Document:
    return {
        **_changes(diff(trace, step, graph)),
        "matched": [node_document(node) for node in matched_nodes(trace, step, graph)],
        "step": step.id,
        "graph": step.graph if graph is None else graph,
        "changed_graphs": changed_graphs(trace, step),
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
    return {"passes": passes, "unknown": list(unknown_switches(trace))}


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


def comparison_document(comparison: Comparison) -> Document:
    parting = comparison.parting
    return {
        "parting": parting
        and {"a": _place(parting.a), "b": _place(parting.b), "reason": parting.reason},
        "same_program": comparison.same_program,
        "settings": {name: {"a": a, "b": b} for name, (a, b) in comparison.settings.items()},
        "a": asdict(comparison.a),
        "b": asdict(comparison.b),
        "graphs": [{"name": path, **_changes(g.diff)} for path, g in comparison.graphs.items()],
        "only_in_a": comparison.only_in_a,
        "only_in_b": comparison.only_in_b,
    }


def node_document(node: Node) -> Document:
    args, kwargs = node.arguments()
    value = _value(node.val or Value())
    return {
        "id": node.id,
        "name": node.name,
        "op": node.op,
        "target": node.target,
        "inputs": list(dict.fromkeys(node.inputs)),
        "args": _argument(args),
        "kwargs": _argument(kwargs),
        "dtype": value["dtype"],
        "shape": value["shape"],
        "outputs": value.get("outputs"),
        "meta": dict(node.meta),
        "made_at": node.origin.made_at,
        "strides": node.val and node.val.strides,
        "module": node.origin.module or None,
        "model_source": node.origin.source or None,
        "subgraph": node.subgraph,
    }


def _step(trace: Trace, step: Step) -> Document:
    changes, error = diff(trace, step), step.error
    before, after = trace.sizes(step)
    return {
        "id": step.id,
        "parent": step.parent,
        "key": step.key,
        "graph": step.graph,
        "kind": step.kind,
        "name": step.name,
        "status": step.status,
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
        "loop_end": step.loop_end,
        "discarded": step.discarded,
        "finished": step.finished,
        "notes": step.notes,
    }


def _changes(changes: Diff) -> Document:
    return {
        "added": [node_document(node) for node in changes.added],
        "removed": [node_document(node) for node in changes.removed],
        "changed": [
            {"before": node_document(before), "after": node_document(after), "fields": fields}
            for before, after, fields in changes.changed
        ],
    }


def _place(step: Step | None) -> Document | None:
    if step is None:
        return None
    return {"step": step.id, "key": step.key, "name": step.name, "status": step.status}


def _value(value: Value) -> Document:
    outputs = {} if value.items is None else {"outputs": [_value(item) for item in value.items]}
    return {"dtype": value.dtype, "shape": value.shape, **outputs}


def _argument(argument: Any) -> Any:
    if isinstance(argument, Ref):
        return {"node": argument.id}
    if isinstance(argument, Symbol):
        return argument.text
    if isinstance(argument, list):
        return [_argument(item) for item in argument]
    if isinstance(argument, dict):
        return {key: _argument(item) for key, item in argument.items()}
    if isinstance(argument, float) and not math.isfinite(argument):
        return str(argument)
    return argument
