"""Writes the code that makes a quantizer leave some nodes in float. What is printed is what ran."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from passviz.interpret.frozen import FrozenGraph

_ANNOTATION = "quantization_annotation"

# XNNPACK's filter does not reach `cat`, and some quantizers have no setting of the kind at all.
_DROP_ANNOTATIONS = """\
def annotate(model, annotate=quantizer.annotate):
    annotate(model)
    for node in model.graph.nodes:
        if node.name in {names}:
            node.meta.pop("quantization_annotation", None)
    return model
quantizer.annotate = annotate"""


def specs_of(meta: Mapping[str, Any]) -> list[Any]:
    """How a quantizer wants a node's inputs and result quantized."""
    annotation = meta.get(_ANNOTATION)
    specs = [*annotation.input_qspec_map.values(), annotation.output_qspec] if annotation else []
    return [spec for spec in specs if spec is not None]


def settings(
    quantizer: Any, heads: Sequence[str], members: Sequence[str], prepared: FrozenGraph
) -> Iterator[str]:
    """The ways to say it, the quantizer's own first. `members` are the layers' every node."""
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
    """The names of fx nodes are identifiers, so they need no escaping."""
    return "{" + ", ".join(f'"{name}"' for name in names) + "}"


def _with_dependents(names: Collection[str], prepared: FrozenGraph) -> list[str]:
    """Also the nodes that take their scales from these, and could not do without."""
    sources = {op.name: set(_scale_sources(op.meta)) for op in prepared.ops}
    found = set(names)
    while more := {name for name, each in sources.items() if each & found} - found:
        found |= more
    return [name for name in sources if name in found]


def _scale_sources(meta: Mapping[str, Any]) -> Iterator[str]:
    for spec in specs_of(meta):
        shared = [spec.edge_or_node] if hasattr(spec, "edge_or_node") else []
        for place in (*shared, *getattr(spec, "derived_from", ())):
            yield (place[1] if isinstance(place, tuple) else place).name
