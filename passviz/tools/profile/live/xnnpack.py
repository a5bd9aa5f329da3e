"""Finds the node behind each op that XNNPACK times. Its events have a name, but no debug handle."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from passviz.capture.observer import IdOf
from passviz.capture.patches import Patches

# XNNPACK may run a serialized op with one of these operators, besides the one of its own name.
_RUNS_AS = {
    "conv": ("convolution", "fullyconnected"),
    "depthwiseconv": ("convolution", "fullyconnected"),
    "convtranspose": ("deconvolution",),
    "avgpooling": ("averagepooling",),
    "globalavgpooling": ("mean",),
    "fullyconnected": ("dynamicfullyconnected",),
    "batchmatrixmultiply": ("fullyconnected", "dynamicfullyconnected"),
    "concatenate": ("copy",),
    "reshape": ("copy",),
    "transpose": ("copy", "reshape"),
    "multiply": ("square",),
    "div": ("divide",),
    "gelu": ("approxgelu",),
    "sin": ("sine",),
    "cos": ("cosine",),
}
_NOT_PART_OF_KIND = re.compile(r"^XNN|Static|2[dD]$|\d$| ")


class SerializedOp(NamedTuple):
    """One op of a serialized XNNPACK graph."""

    kind: str
    node: int | None


class XnnpackWatcher:
    """Notes which node each op was serialized for, and passes on each blob with its ops."""

    def __init__(
        self, patches: Patches, id_of: IdOf, found: Callable[[bytes, list[SerializedOp]], None]
    ) -> None:
        self._patches, self._id_of, self._found = patches, id_of, found
        self._nodes: dict[int, int | None] = {}  # by the position of the op in the current graph
        patches.after_import("executorch.backends.xnnpack.xnnpack_preprocess", self._hook)

    def _hook(self, module: ModuleType) -> None:
        self._patches.intercept(module.get_node_visitors, self._visitors)
        self._patches.intercept(module.serialize_xnnpack_binary, self._serialize)

    def _visitors(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        visitors, self._nodes = original(*args, **kwargs), {}
        for visitor in visitors.values():  # these are new objects, for one partition
            visitor.define_node = partial(self._define, visitor.define_node)
        return visitors

    def _define(self, define: Any, node: Any, graph: Any, /, *args: Any, **kwargs: Any) -> None:
        before = len(graph.xnodes)
        define(node, graph, *args, **kwargs)
        self._nodes |= dict.fromkeys(range(before, len(graph.xnodes)), self._id_of(node))

    def _serialize(self, original: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        blob = original(graph, *args, **kwargs)
        kinds = (op_kind(type(each.xnode_union).__name__) for each in graph.xnodes)
        self._found(blob, [SerializedOp(k, self._nodes.get(i)) for i, k in enumerate(kinds)])
        return blob


def operator_name(event: str) -> str:
    """Return an event's name without the counter that XNNPACK appends."""
    return event.partition(" #")[0]


def candidates(ops: Sequence[SerializedOp], events: Sequence[str]) -> list[list[SerializedOp]]:
    """Return the ops that each event may stand for.

    XNNPACK keeps the order of the ops, but merges some and inserts others. So the two lists are
    aligned by kind, and an event's candidates are its partners in all the best alignments.
    """
    kinds = np.array([op_kind(operator_name(name).partition(" (")[0]) for name in events])
    fits = np.array([np.isin(kinds, (op.kind, *_RUNS_AS.get(op.kind, ()))) for op in ops], bool)
    fits = fits.reshape(len(ops), len(events))
    before, after = _longest_matches(fits), _longest_matches(fits[::-1, ::-1])[::-1, ::-1]
    best = fits & (before[:-1, :-1] + 1 + after[1:, 1:] == before[-1, -1])
    return [[ops[i] for i in np.flatnonzero(column)] for column in best.T]


def _longest_matches(fits: np.ndarray) -> np.ndarray:
    """Return the length of the longest common subsequence of each pair of prefixes."""
    lengths = np.zeros((fits.shape[0] + 1, fits.shape[1] + 1), np.int32)
    for i, row in enumerate(fits):
        matched = np.maximum(lengths[i, 1:], lengths[i, :-1] + row)
        lengths[i + 1, 1:] = np.maximum.accumulate(matched)
    return lengths


def op_kind(name: str) -> str:
    return _NOT_PART_OF_KIND.sub("", name).lower()
