"""Generates the code that changes a PT2E quantizer, such as to leave some nodes in float.

The same code is run in the trial and printed to the user.
"""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

import networkx
import torch

from passviz.interpret.frozen import FrozenGraph
from passviz.tools.accuracy.result import FixKind

Scope = Literal["global", "node", "module"]

_FEW, _ROW_WIDTH = 2, 72  # more names than a few get lines of their own
_ANNOTATION = "quantization_annotation"
# XNNPACK, Vulkan and Arm keep these functions beside their quantizers. Only Arm has the second.
_INT8, _INT16 = "get_symmetric_quantization_config", "get_symmetric_a16w8_quantization_config"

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


def float_settings(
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
        yield _for_each(members, "quantizer.set_node_name({}, None)")
    if hasattr(quantizer, "add_discard_nodes"):
        yield f"quantizer.add_discard_nodes(quantizer.discard_nodes | {_literal(members)})"
    yield _DROP_ANNOTATIONS.format(names=_literal(_with_dependents(members, prepared)))


def config_settings(
    quantizer: Any, prepared: FrozenGraph, nodes: Sequence[str], modules: Sequence[str]
) -> Iterator[tuple[FixKind, str, Scope]]:
    """Yield code that sets one of the backend's more accurate configs, and its scope.

    Some apply only to the worst layers, which are given by their nodes and by their modules.
    """
    target = "quantizer"
    if len(parts := getattr(quantizer, "quantizers", [])) == 1 and not hasattr(
        quantizer, "set_global"
    ):
        quantizer, target = parts[0], "quantizer.quantizers[0]"
    homes = (sys.modules[kind.__module__] for kind in type(quantizer).__mro__)
    home = next((each for each in homes if hasattr(each, _INT8)), None)
    if home is None or not hasattr(quantizer, "set_global"):
        return
    specs = [spec for op in prepared.ops for spec in specs_of(op.meta) if hasattr(spec, "dtype")]
    is_dynamic = any(spec.is_dynamic for spec in specs)
    is_16_bit = any(spec.dtype == torch.int16 for spec in specs)

    def config(function: str, dynamic: bool) -> str:
        known = inspect.signature(getattr(home, function)).parameters
        wanted = ("is_per_channel", *["is_dynamic"] * dynamic)
        arguments = ", ".join(f"{name}=True" for name in wanted if name in known)
        return (
            f"from {home.__name__} import (\n    {function},\n)\nbetter = {function}({arguments})\n"
        )

    same = f"{config(_INT16 if is_16_bit else _INT8, is_dynamic)}{target}.set_global(better)"
    if any(0 < (spec.quant_max or 0) < 127 for spec in specs):
        yield "8-bit", same, "global"
    elif not any(spec.qscheme == torch.per_channel_symmetric for spec in specs):
        yield "per-channel", same, "global"
    if is_dynamic or is_16_bit:
        return
    kind: FixKind = "16-bit" if hasattr(home, _INT16) else "dynamic"
    wider = config(_INT16, False) if kind == "16-bit" else config(_INT8, True)
    yield kind, f"{wider}{target}.set_global(better)", "global"
    setter: Scope = "node" if hasattr(quantizer, "set_node_name") else "module"
    names = nodes if setter == "node" else modules
    if names and all(names):
        yield kind, wider + _for_each(names, f"{target}.set_{setter}_name({{}}, better)"), setter


def _for_each(names: Sequence[str], call: str) -> str:
    """Write a call for each name, as a loop if there are many."""
    names = list(dict.fromkeys(names))
    if len(names) <= _FEW:
        return "\n".join(call.format(json.dumps(name)) for name in names)
    return f"for name in {_literal(names, '[]')}:\n    {call.format('name')}"


def _literal(names: Sequence[str], brackets: str = "{}") -> str:
    """Format names as a set or a list, on lines of their own if there are many."""
    rows = [""]
    for name in map(json.dumps, names):
        rows += [""] * (len(rows[-1] + name) > _ROW_WIDTH)
        rows[-1] += f"{name}, "
    if len(names) <= _FEW:
        return brackets[0] + "".join(rows).removesuffix(", ") + brackets[1]
    return "\n".join([brackets[0], *(f"    {row.rstrip()}" for row in rows if row), brackets[1]])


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
