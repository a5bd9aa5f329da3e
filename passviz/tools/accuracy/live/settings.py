"""Generates the code that makes a quantizer leave some nodes in float.

The same code is run in the trial and printed to the user.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import networkx

from passviz.interpret.frozen import FrozenGraph

_ANNOTATION = "quantization_annotation"

# This is the last resort. XNNPACK's filter does not apply to `cat`, and some quantizers have no
# setting for excluding nodes.
_DROP_ANNOTATIONS = """\
def annotate(model, annotate=quantizer.annotate):
    annotate(model)
    for node in model.graph.nodes:
        if node.name in {names}:
            node.meta.pop("quantization_annotation", None)
    return model
quantizer.annotate = annotate"""


def specs_of(meta: Mapping[str, Any]) -> list[Any]:
    """Return the quantization specs of a node's inputs and output."""
    annotation = meta.get(_ANNOTATION)
    specs = [*annotation.input_qspec_map.values(), annotation.output_qspec] if annotation else []
    return [spec for spec in specs if spec is not None]


def settings(
    quantizer: Any, heads: Sequence[str], members: Sequence[str], prepared: FrozenGraph
) -> Iterator[str]:
    """Yield alternative settings, those that use the quantizer's own API first.

    `heads` names each layer's main op, and `members` names all of the layers' nodes.
    """
    if hasattr(quantizer, "set_filter_function"):
        wanted = f"node.name not in {_literal(heads)}"
        if getattr(quantizer, "filter_fn", None):
            test = f"lambda node, earlier=quantizer.filter_fn: earlier(node) and {wanted}"
        else:
            test = f"lambda node: {wanted}"
        yield f"quantizer.set_filter_function({test})"
    if hasattr(quantizer, "set_node_name"):
        yield "\n".join(f'quantizer.set_node_name("{name}", None)' for name in members)
    if hasattr(quantizer, "add_discard_nodes"):
        yield f"quantizer.add_discard_nodes(quantizer.discard_nodes | {_literal(members)})"
    yield _DROP_ANNOTATIONS.format(names=_literal(_with_dependents(members, prepared)))


def _literal(names: Sequence[str]) -> str:
    """Format names as a set literal. Node names are identifiers, so they need no escaping."""
    return "{" + ", ".join(f'"{name}"' for name in names) + "}"


def _with_dependents(names: Collection[str], prepared: FrozenGraph) -> list[str]:
    """Return the names, plus the nodes whose scales are shared with or derived from theirs."""
    sharing = networkx.DiGraph()
    sharing.add_nodes_from(names)
    sharing.add_edges_from(
        (source, op.name) for op in prepared.ops for source in _scale_sources(op.meta)
    )
    found = set(names).union(*(networkx.descendants(sharing, name) for name in names))
    return [op.name for op in prepared.ops if op.name in found]


def _scale_sources(meta: Mapping[str, Any]) -> Iterator[str]:
    for spec in specs_of(meta):
        shared = [spec.edge_or_node] if hasattr(spec, "edge_or_node") else []
        for place in (*shared, *getattr(spec, "derived_from", ())):
            yield (place[1] if isinstance(place, tuple) else place).name
