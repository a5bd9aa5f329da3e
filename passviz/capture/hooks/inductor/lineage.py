"""Links nodes to those of the previous stage, where no copy or retrace shows the link."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import fx

from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.snapshots.identity import Ancestry
from passviz.capture.snapshots.tracked_graph import TrackedGraph


def install(installer: HookInstaller, ancestry: Ancestry) -> None:
    installer.hook(
        "torch._functorch.partitioners:_extract_graph_with_inputs_outputs",
        "the inputs of forward and backward graphs have no history",
        partial(_extracted, ancestry),
    )


def _extracted(
    ancestry: Ancestry, original: Any, joint: fx.Graph, inputs: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Link the new placeholders of a forward or backward graph to the joint graph's nodes."""
    half = original(joint, inputs, *args, **kwargs)
    if descent := ancestry.descent(joint):
        for new, old in zip(half.find_nodes(op="placeholder"), inputs, strict=False):
            if old.op == "placeholder":
                ancestry.nodes[new] = ancestry.of(old)
                ancestry.derive(new, old)
            else:
                ancestry.stands_for(new, [old])
        ancestry.graphs[half] = ancestry.descent(half) or descent
    return half


def link_joint(joint: fx.Graph, pre_grad: TrackedGraph, ancestry: Ancestry) -> None:
    """Set the parents of the joint graph's inputs, and of the nodes that autograd made."""
    if pre_grad.graph is None:
        return
    inputs = pre_grad.graph.find_nodes(op="placeholder")
    forward: dict[int, fx.Node] = {}
    for node in joint.nodes:
        identity = ancestry.of(node)
        index, sequence = input_index(node), node.meta.get("seq_nr")
        if index is not None and index < len(inputs):
            ancestry.stands_for(node, [inputs[index]])
        elif sequence is None:
            continue
        elif identity.parents or identity.id:
            forward.setdefault(sequence, node)
        elif sequence in forward:  # autograd gives a gradient the sequence number of its forward op
            source = ancestry.of(forward[sequence])
            identity.parents = (source,) if source.id else source.parents


def input_index(node: fx.Node) -> int | None:
    """Return the index of the compile input that an AOTAutograd placeholder stands for, if any."""
    described = node.meta.get("desc") if node.op == "placeholder" else None
    return described.idx if type(described).__name__ == "PlainAOTInput" else None  # type: ignore[union-attr]
