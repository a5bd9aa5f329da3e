"""Finds the nodes that each part of a finished program's files belongs to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace
from torch import fx

from passviz.capture.observer import IdOf
from passviz.pte.program import File, Program, Span
from passviz.tools.size.layout import first_copies, stored_parts
from passviz.tools.size.result import StoredPart

# Maps each named-data key to the nodes that it was stored for, and whether it is their value.
DataOwners = dict[str, dict[int, bool]]
_Nodes = dict[Span | None, list[int | None]]


def parts_with_nodes(
    manager: Any, program: Program, id_of: IdOf, owners: DataOwners
) -> Iterator[StoredPart]:
    weights: _Nodes = defaultdict(list)
    serves: _Nodes = defaultdict(list)
    labels: dict[Span | None, str] = {}
    for span, node in _constant_nodes(manager, program):
        weights[span].append(id_of(node))
        labels.setdefault(span, node.name)
    for key, span in program.named_data.items():
        for node_id, is_value in owners.get(key, {}).items():
            (weights if is_value else serves)[span].append(node_id)
    delegates: _Nodes = defaultdict(list)
    for stored, node in _delegate_nodes(manager, program):
        delegates[stored].append(id_of(node))
    for at, part in stored_parts(program):
        own, served, calls = (
            tuple(dict.fromkeys(filter(None, each.get(at, ()))))
            for each in (weights, serves, delegates)
        )
        label = "" if own or served else labels.get(at, part.label)
        yield replace(part, label=label, weights=own, serves=served, delegates=calls)


def _constant_nodes(manager: Any, program: Program) -> Iterator[tuple[Span, fx.Node]]:
    # A constant method has no graph.
    for method in (each for each in program.methods if each.name in manager.methods):
        placeholders = manager.exported_program(method.name).graph.find_nodes(op="placeholder")
        nodes = (node for node in placeholders if getattr(node.meta.get("spec"), "const", False))
        # Placeholders are emitted first and in order. Other tensors are views of them or have no
        # node.
        spans = (tensor.data for tensor in method.tensors.values() if tensor.data)
        for span, node in zip(spans, nodes, strict=False):
            if node.meta["spec"].nbytes() == span.size:
                yield span, node


def _delegate_nodes(manager: Any, program: Program) -> Iterator[tuple[Span | None, fx.Node]]:
    """Yield each delegate's node with its blob, and with each piece of its named data."""
    blobs = list(dict.fromkeys(each.blob for m in program.methods for each in m.delegates))
    graphs = (manager.exported_program(name).graph_module for name in sorted(manager.methods))
    compiled = {}
    for node, delegate in (each for graph in graphs for each in _delegates(graph)):
        file = File("", [delegate.processed_bytes])
        compiled[Span(file, 0, file.size)] = node
        store = delegate.named_data_store_output
        for keys in (store.pte_data, *store.external_data.values()) if store else ():
            yield from ((program.named_data.get(key), node) for key in keys)
    copies = first_copies([*blobs, *compiled])
    for span, node in compiled.items():
        yield copies.get(span), node


def _delegates(module: fx.GraphModule) -> Iterator[tuple[fx.Node, Any]]:
    for node in module.graph.find_nodes(op="get_attr"):
        held = getattr(module, str(node.target), None)
        if isinstance(held, fx.GraphModule):
            yield from _delegates(held)
        elif hasattr(held, "processed_bytes"):
            yield node, held
