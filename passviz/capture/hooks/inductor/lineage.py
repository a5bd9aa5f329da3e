"""Identity across stages, for the nodes that are neither copied nor made while another is run."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import fx

from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.snapshots.identity import Ancestry
from passviz.capture.snapshots.tracked_graph import TrackedGraph


def install(places: HookInstaller, ancestry: Ancestry) -> None:
    places.hook(
        "torch._functorch.partitioners:_extract_graph_with_inputs_outputs",
        "the inputs of forward and backward graphs have no history",
        partial(_extracted, ancestry),
    )


def _extracted(
    ancestry: Ancestry, original: Any, joint: fx.Graph, inputs: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """The partitioner makes a new placeholder for each input and each saved value."""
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
    """Gives parents to the joint graph's inputs, and to the nodes that autograd made."""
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
        elif sequence in forward:  # autograd gives a gradient the number of its forward op
            source = ancestry.of(forward[sequence])
            identity.parents = (source,) if source.id else source.parents


def input_index(node: fx.Node) -> int | None:
    """Which input of the compile a placeholder of AOTAutograd's is, where it is exactly one."""
    described = node.meta.get("desc") if node.op == "placeholder" else None
    return described.idx if type(described).__name__ == "PlainAOTInput" else None  # type: ignore[union-attr]
