"""Builds the JSON documents for nodes, graphs and diffs."""

from __future__ import annotations

import math
from typing import Any

from passviz.analysis.diff import Diff, changed_graphs, diff, matched_nodes
from passviz.render.documents import Document
from passviz.render.labels import dim_order
from passviz.trace import Graph, Node, Ref, Step, Symbol, Trace, Value


def graph_document(graph: Graph) -> Document:
    return {"nodes": [node_document(node) for node in graph], "graph": graph.info.id}


def diff_document(trace: Trace, step: Step, graph: int | None) -> Document:
    return {
        **changes_document(diff(trace, step, graph)),
        "matched": [node_document(node) for node in matched_nodes(trace, step, graph)],
        "step": step.id,
        "graph": step.graph if graph is None else graph,
        "changed_graphs": changed_graphs(trace, step),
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
        "dim_order": node.val and dim_order(node.val),
        "module": node.origin.module or None,
        "model_source": node.origin.source or None,
        "subgraph": node.subgraph,
    }


def changes_document(changes: Diff) -> Document:
    return {
        "added": [node_document(node) for node in changes.added],
        "removed": [node_document(node) for node in changes.removed],
        "changed": [
            {"before": node_document(before), "after": node_document(after), "fields": fields}
            for before, after, fields in changes.changed
        ],
    }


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
