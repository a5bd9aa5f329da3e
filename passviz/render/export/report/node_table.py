"""Stores every version of every node, so that the report can rebuild and search any graph state."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import groupby
from typing import Any, Generic, TypeVar

from passviz.analysis.search import (
    appearances,
    parse_query,
    searched_key,
    searched_op,
    searched_tensors,
)
from passviz.render import labels
from passviz.render.export.picture import graph_label
from passviz.render.ink import counted
from passviz.trace import Binding, Call, Node, Origin, Trace, Value

Json = dict[str, Any]
Facts = list[tuple[str, str]]

_INPUT = "\ufdd0"  # a placeholder for a node argument; Unicode reserves it for internal use

_Part = TypeVar("_Part", bound=Hashable)


def node_table(trace: Trace) -> Json:
    """Return the node versions, each graph's history of versions, and the search order."""
    calls, values, origins = _PartPool(_call), _PartPool(_value), _PartPool(_origin)
    bindings, metas = _PartPool(_binding), _PartPool(_meta)

    def version(node: Node) -> tuple[object, ...]:
        return (
            node.id,
            labels.printable(node.name),
            node.inputs,
            calls.index((node.call, node.target if node.is_call else "")),
            values.index(node.val),
            origins.index(node.origin),
            bindings.index(node.binding),
            metas.index(node.meta),
        )

    versions = _PartPool(version)
    graphs = {
        graph: {
            "label": labels.printable(graph_label(trace, history.first.info)),
            "first": list(map(versions.index, history.first)),
            "edits": [
                (
                    position,
                    [versions.index(edit.after) for edit in edits.values() if edit.after],
                    [node_id for node_id, edit in edits.items() if not edit.after],
                )
                for position, edits in zip(history.positions, history.edits, strict=True)
            ],
        }
        for graph, history in trace.histories.items()
    }
    hits = groupby(appearances(trace, parse_query("")), lambda h: (h.step.id, h.graph, h.event))
    runs = [(*place, [versions.index(hit.node) for hit in run]) for place, run in hits]
    return {
        "versions": versions.entries,
        "calls": calls.entries,
        "values": values.entries,
        "origins": origins.entries,
        "bindings": bindings.entries,
        "metas": metas.entries,
        "graphs": graphs,
        "appearances": runs,
    }


def printable_facts(*facts: tuple[str, object]) -> Facts:
    """Return the non-empty facts as printable `(name, text)` pairs."""
    return [
        (labels.printable(name), "\n".join(labels.printable_lines(str(fact))))
        for name, fact in facts
        if fact
    ]


class _PartPool(Generic[_Part]):
    """Stores each distinct part of a node once, in its encoded form, and returns its index."""

    def __init__(self, encode: Callable[[_Part], object]) -> None:
        self.entries: list[object] = []
        self._encode = encode
        self._indices: dict[_Part, int] = {}

    def index(self, part: _Part) -> int:
        index = self._indices.setdefault(part, len(self.entries))
        if index == len(self.entries):
            self.entries.append(self._encode(part))
        return index


def _call(part: tuple[Call, str]) -> Json:
    call, target = part
    node = Node(0, target, call, inputs=(0,) * call.operand_count())
    return {
        "op": labels.printable(target or call.op),
        "short": labels.op_text(node) if target else "",
        "searched": searched_op(node),
        "args": labels.arguments_text(node, lambda _: _INPUT).split(_INPUT),
        "dialect": labels.printable(call.dialect),
    }


def _value(value: Value | None) -> Json:
    return {
        "text": labels.value_text(value),
        "tensors": searched_tensors(value),
        "facts": printable_facts(
            ("strides", value and value.strides and list(value.strides)),
            *(value.ranges if value else ()),
        ),
    }


def _origin(origin: Origin) -> Json:
    return {
        "module": labels.printable(origin.module),
        "facts": printable_facts(("source", origin.source), ("made at", origin.made_at)),
    }


def _meta(meta: tuple[tuple[str, str], ...]) -> Facts:
    return printable_facts(*meta)


def _binding(binding: Binding | None) -> Json:
    constant = binding.constant if binding else None
    return {
        "searched": searched_key(binding),
        "role": binding.role if binding else "",
        "facts": printable_facts(
            ("bound to", binding and f"{binding.role} {binding.key}"),
            ("size", constant and counted(constant.size, "byte")),
        ),
    }
